import { yieldIfDue } from "../files.ts";
import { type Git, type RawPath, readable } from "../git/git.ts";
import { type ChangedFile, type ChangeSet, isPending, isToLand } from "./change-set.ts";
import { formsOf } from "./conversions.ts";
import { holdsChange, textOf } from "./merge.ts";
import { idOf, idOfBytes, isSameVersion, type Version, type VersionStore, versionAt } from "./versions.ts";

const LOG_BLOB_IDS = ["log", "--raw", "--no-abbrev", "--no-renames", "--no-show-signature", "--format="];
const MAX_COMMITS_READ = 10;
const EMPTY_ID = idOfBytes(Buffer.alloc(0));
const UNCLEAR = Symbol("unclear");

/** Reads from the checkout how much of a change set it holds, because the user may have merged or reverted it by hand. */
export class AppliedReader {
  readonly #set: ChangeSet;
  readonly #store: VersionStore;
  readonly #git: () => Git;
  readonly #filters: Git | undefined;
  readonly #sinceOption: string;
  #log: Promise<string | undefined> | undefined;

  /** `filters` is a git whose filters may be run. `since` is the time at which the run was created. */
  constructor(set: ChangeSet, store: VersionStore, git: () => Git, filters: Git | undefined, since: number) {
    this.#set = set;
    this.#store = store;
    this.#git = git;
    this.#filters = filters;
    this.#sinceOption = `--since=@${Math.floor(since / 1000) - 1}`;
  }

  /**
   * `unconfirmed` are the files that are recorded as applied, but show the change neither now nor in a commit. The
   * `hidden` files stay as recorded.
   */
  async read(hidden?: Set<RawPath>): Promise<{ changeSet: ChangeSet; unconfirmed: RawPath[] }> {
    const set = this.#set;
    const files: ChangedFile[] = [];
    const unconfirmed: RawPath[] = [];
    for (const file of set.files) {
      await yieldIfDue();
      const landed = hidden?.has(file.path) ? file.landed : await this.#sideInCheckout(file);
      const isAsRecorded = landed === file.landed || (!isPending(file) && (await this.#wasCommitted(file)));
      const isInDoubt = !isAsRecorded && landed === UNCLEAR && file.tip && file.landed !== file.base;
      // A user who has committed another version of the same lines has decided on them.
      if (isInDoubt && !(await this.#committedIdOf(file.path))) unconfirmed.push(file.path);
      const takenBack = !isPending(file) && landed === file.base ? "seen" : undefined;
      files.push(isAsRecorded || landed === UNCLEAR ? file : { ...file, landed, takenBack });
    }
    if (files.every((file, index) => file === set.files[index])) return { changeSet: set, unconfirmed };
    const isGone = set.state !== "unapplied" && files.every(({ base, landed }) => base === landed);
    const state = isGone ? "undone" : files.some(isToLand) ? "unapplied" : "applied";
    return { changeSet: { ...set, files, state }, unconfirmed };
  }

  async #sideInCheckout(file: ChangedFile): Promise<Version | typeof UNCLEAR> {
    const { path, base, tip, landed } = file;
    const { root } = this.#set;
    const found = await versionAt(root, path);
    const sides = [landed, tip, base];
    const index = sides.includes(found) ? sides.indexOf(found) : sides.findIndex((side) => isSameVersion(side, found));
    if (index >= 0) return sides[index];
    if (!found) return base;
    const hasChange = await this.#holdsChange(file, textOf(root, path, found));
    if (hasChange !== undefined) return hasChange ? tip : base;
    return landed !== base && (await this.#isFromBeforeRun(path)) ? base : UNCLEAR;
  }

  /** Whether a file is as in a commit from before the run, which means that git has thrown the change away. */
  async #isFromBeforeRun(path: RawPath): Promise<boolean> {
    const id = await this.#committedIdOf(path);
    return id !== undefined && !(await this.#isInLog(id));
  }

  /** The id of a file that is as it is in HEAD. */
  async #committedIdOf(path: RawPath): Promise<string | undefined> {
    const id = await this.#filters?.maybe(["hash-object", "--", readable(path)]);
    return id && id === (await this.#git().maybe(["rev-parse", `HEAD:./${readable(path)}`])) ? id : undefined;
  }

  /** A change that was committed counts as applied, even if the file has changed again. */
  async #wasCommitted(file: ChangedFile): Promise<boolean> {
    if (!file.tip) return false;
    // Any empty file has the id of every other.
    if (idOf(file.tip) !== EMPTY_ID && (await this.#isInLog(idOf(file.tip)))) return true;
    const name = readable(file.path);
    if (!(await this.#log)?.includes(name)) return false;
    const git = this.#git();
    const commits = await git.maybe(["rev-list", "--reverse", this.#sinceOption, "HEAD", "--", name]);
    for (const commit of commits?.match(/\w+/g)?.slice(0, MAX_COMMITS_READ) ?? []) {
      const bytes = await git
        .bytes(["cat-file", this.#filters ? "--filters" : "blob", `${commit}:./${name}`])
        .catch(() => undefined);
      if (await this.#holdsChange(file, bytes?.toString("latin1"))) return true;
    }
    return false;
  }

  async #holdsChange({ path, base, tip }: ChangedFile, text: string | undefined): Promise<boolean | undefined> {
    for await (const texts of formsOf({ path, from: base, to: tip, store: this.#store }, text, this.#filters)) {
      const hasChange = holdsChange(texts, text);
      if (hasChange !== undefined) return hasChange;
    }
    return undefined;
  }

  async #isInLog(id: string): Promise<boolean> {
    this.#log ??= this.#git().maybe([...LOG_BLOB_IDS, this.#sinceOption]);
    return new RegExp(`${id} [AMT]\\t`).test((await this.#log) ?? "");
  }
}

import { accessSync, constants, readdirSync, type Stats } from "node:fs";
import { DeputyError } from "../../core/errors.ts";
import { LARGEST_SAVED_BYTES } from "../../core/protocol/workspace.ts";
import { childOf, covers, fitsIn, gitFolderOf, parentOf, parentsOf, statsOf, yieldIfDue } from "../files.ts";
import { Generated } from "../generated.ts";
import { onDisk, type RawPath } from "../git/git.ts";
import { ignoredUnder, type Project } from "../git/ignore.ts";
import type { Scan } from "./backup.ts";

/** How much of each kind of file is saved, the smallest first. */
const BUDGETS = { source: 2 * 2 ** 30, ignored: 256 * 2 ** 20, git: 256 * 2 ** 20 };
const MOST_ENTRIES = 500_000;
/** Each command costs a look at every saved file, so ignored ones are bounded in number too. */
const MOST_IGNORED = { inOneFolder: 10_000, inAll: 30_000 };
/** Each is a mount. Beyond this, a folder stands for those in it. */
const MOST_LOCKED = 100;

type Kind = keyof typeof BUDGETS;

/** What is left out of a backup. */
export interface LeftOut {
  /** Dependency and build folders, and what the run itself made that is too large. They stay writable. */
  unsaved: RawPath[];
  /** The user's files and folders that are too large. They must not be changed. */
  locked: RawPath[];
  /** The ignored files and folders that are saved. */
  ignored: RawPath[];
  /** What remains of each budget. */
  room: Record<Kind | "ignoredEntries", number>;
}

export const nothingLeftOut = (): LeftOut => ({
  unsaved: [],
  locked: [],
  ignored: [],
  room: { ...BUDGETS, ignoredEntries: MOST_IGNORED.inAll },
});

/** The part of a project that a run can write. */
export interface Area {
  project: Project;
  /** The run's folder, and everything that is scanned. */
  cwd: RawPath;
  tops: RawPath[];
  /** The project's git folder, and in a linked worktree its own after that. */
  gitDirs: RawPath[];
  /** For what is neither saved nor locked, such as another writer's files. */
  skips(path: RawPath, isFolder: boolean): boolean;
}

export const isInGit = ({ gitDirs }: Area, path: RawPath): boolean =>
  gitFolderOf(path) !== undefined || gitDirs.some((gitDir) => `${path}/`.startsWith(`${gitDir}/`));

/** One look at an area, which decides for each entry that is new to the backup whether it is saved. */
export class Selection {
  /** The run's own files that have become too large to save. */
  readonly tooLarge: RawPath[] = [];
  readonly #area: Area;
  readonly #root: string;
  readonly #leftOut: LeftOut;
  readonly #isKnown: (path: RawPath) => boolean;
  readonly #generated: Generated;
  readonly #passed: Set<RawPath>;
  readonly #entries: Scan["entries"] = new Map();
  readonly #unreadable: RawPath[] = [];
  readonly #fresh: { path: RawPath; size: number; kind: Kind }[] = [];
  readonly #excess: RawPath[] = [];
  readonly #repositories = new Map<RawPath, RawPath>([["", ""]]);
  readonly #ignored = new Map<RawPath, (path: RawPath) => boolean>();

  /** `leftOut` is added to. */
  constructor(area: Area, leftOut: LeftOut, isKnown: (path: RawPath) => boolean) {
    this.#area = area;
    this.#root = area.project.root;
    this.#leftOut = leftOut;
    this.#isKnown = isKnown;
    this.#generated = new Generated(this.#root);
    this.#passed = new Set([...leftOut.unsaved, ...leftOut.locked]);
  }

  /** `isOwn`: what has changed since the last look is the run's doing. */
  async scan(isOwn: boolean): Promise<Scan> {
    const { room, unsaved, locked } = this.#leftOut;
    for (const top of this.#area.tops) await this.#visit(top, undefined);
    for (const { path, size, kind } of this.#fresh.sort((a, b) => a.size - b.size)) {
      if (size <= Math.min(room[kind], LARGEST_SAVED_BYTES) && this.#canRead(path)) room[kind] -= size;
      else if (this.#entries.delete(path)) this.#excess.push(path);
    }
    if (isOwn) {
      // A file that has outgrown the limit is saved this once more, so that the change to it can be undone.
      this.tooLarge.push(...this.#excess.filter((path) => !this.#entries.has(path) && !isInGit(this.#area, path)));
      for (const path of this.#excess) unsaved.push(path);
    } else if (this.#excess.length > 0) {
      this.#leftOut.locked = this.#gathered([...locked, ...this.#excess]);
      const isLocked = covers(this.#leftOut.locked);
      for (const path of this.#entries.keys()) if (isLocked(path)) this.#entries.delete(path);
    }
    // A file that is no longer saved has not been deleted.
    return { entries: this.#entries, isUnseen: covers([...this.#unreadable, ...(isOwn ? unsaved : [])]) };
  }

  /** `kind` is given inside a folder that is new as a whole. */
  async #visit(path: RawPath, outer: Kind | undefined): Promise<void> {
    const stats = this.#passed.has(path) ? undefined : statsOf(this.#root, path);
    if (!stats || !(stats.isFile() || stats.isDirectory() || stats.isSymbolicLink())) return;
    if (this.#area.skips(path, stats.isDirectory())) return;
    const kind = this.#isKnown(path) ? undefined : await this.#admit(path, stats, outer);
    if (kind === false) return;
    if (!kind && stats.size > LARGEST_SAVED_BYTES) this.#excess.push(path);
    this.#entries.set(path, stats);
    if (!stats.isDirectory()) return;
    if (this.#entries.size > MOST_ENTRIES)
      throw new DeputyError(
        `${this.#root} holds more than ${MOST_ENTRIES} files, which is too many to keep an undo for. Narrow the run with --cwd or --files.`,
      );
    await yieldIfDue();
    for (const name of this.#namesIn(path)) await this.#visit(childOf(path, name), kind);
  }

  /** False for an entry that is left out. */
  async #admit(path: RawPath, stats: Stats, outer: Kind | undefined): Promise<Kind | false> {
    const { cwd, tops } = this.#area;
    const { room, unsaved } = this.#leftOut;
    const isInherited = outer === "git" || outer === "ignored";
    const kind = isInherited ? outer : await this.#kindOf(path);
    if (kind === "ignored" && this.#generated.folderOf(path, cwd, stats.isDirectory())) {
      unsaved.push(path);
      return false;
    }
    if (kind === "ignored" && !isInherited) this.#leftOut.ignored.push(path);
    if (!stats.isDirectory()) this.#fresh.push({ path, size: stats.size, kind });
    else if (kind === "ignored" && !isInherited && !tops.includes(path)) {
      const most = Math.min(MOST_IGNORED.inOneFolder, room.ignoredEntries);
      const left = { entries: most, bytes: Infinity };
      const isGenerated = (inner: RawPath): boolean => this.#generated.folderOf(inner, cwd) !== undefined;
      if (!fitsIn(left, this.#root, path, isGenerated)) {
        this.#excess.push(path);
        return false;
      }
      room.ignoredEntries -= most - left.entries;
    }
    return kind;
  }

  async #kindOf(path: RawPath): Promise<Kind> {
    if (isInGit(this.#area, path)) return "git";
    if (this.#area.tops.includes(path)) return "source";
    const top = this.#repositoryOf(parentOf(path));
    // The worker may have broken the repository.
    const listed = (): Promise<RawPath[] | undefined> => ignoredUnder(this.#area.project, top).catch(() => undefined);
    if (!this.#ignored.has(top)) {
      const paths = await listed();
      this.#ignored.set(top, paths ? covers(paths) : (one) => this.#generated.has(one, this.#area.cwd));
    }
    return this.#ignored.get(top)?.(path) ? "ignored" : "source";
  }

  #repositoryOf(folder: RawPath): RawPath {
    const top =
      this.#repositories.get(folder) ??
      (statsOf(this.#root, childOf(folder, ".git")) ? folder : this.#repositoryOf(parentOf(folder)));
    this.#repositories.set(folder, top);
    return top;
  }

  #namesIn(folder: RawPath): string[] {
    try {
      return readdirSync(onDisk(this.#root, folder), "latin1");
    } catch {
      this.#unreadable.push(folder);
      return [];
    }
  }

  #canRead(path: RawPath): boolean {
    try {
      if (this.#entries.get(path)?.isFile()) accessSync(onDisk(this.#root, path), constants.R_OK);
      return true;
    } catch {
      return false;
    }
  }

  /** Git's objects are never gathered: a commit needs its new ones in the real folder at once. */
  #gathered(paths: RawPath[]): RawPath[] {
    const { tops } = this.#area;
    const mayStandIn = (folder: RawPath): boolean =>
      !tops.includes(folder) && folder !== "" && (!isInGit(this.#area, folder) || /\/lfs(\/|$)/.test(folder));
    for (let locked = paths; ; ) {
      const groups = Map.groupBy(
        locked.flatMap((path) => parentsOf(path).filter(mayStandIn)),
        (folder) => folder,
      );
      const fullest = Math.max(0, ...[...groups.values()].map(({ length }) => length));
      // The deepest folder that holds a good part of them takes the fewest other files with it.
      const [folder] =
        [...groups]
          .filter(([, { length }]) => length > 1 && length >= fullest / 4)
          .sort(([a], [b]) => b.length - a.length)[0] ?? [];
      if (locked.length <= MOST_LOCKED || folder === undefined) return locked;
      locked = [folder, ...locked.filter((path) => !path.startsWith(`${folder}/`))];
    }
  }
}

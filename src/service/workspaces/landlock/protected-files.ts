import { chmodSync } from "node:fs";
import { join } from "node:path";
import { jobActivityOf } from "../../../guard/sandbox/processes.ts";
import { coalesce, withLock } from "../../../system/locks.ts";
import { type Difference, type Version, VersionStore } from "../../../workspace/changes/versions.ts";
import { overwrite } from "../../../workspace/changes/write-files.ts";
import {
  changeTimeIn,
  childOf,
  covers,
  isFile,
  namesIn,
  parentOf,
  stampFrom,
  statsInside,
  statsOf,
} from "../../../workspace/files.ts";
import { Git, onDisk, type RawPath } from "../../../workspace/git/git.ts";
import { JsonFile } from "../json-file.ts";

/** All paths here are relative to the top of the filesystem, because a git folder can lie outside the project. */
export interface Watched {
  tops: RawPath[];
  /** Folders whose content is not watched. */
  skipped: RawPath[];
  /** The git folders of other worktrees, each with the `.git` file that leads to it. */
  worktrees?: Record<RawPath, RawPath>;
}

/** The user's work in another worktree changes these, so they are put back only if its whole git folder is removed. */
const WORKTREE_STATE = ["HEAD", "index", "gitdir", "locked"];

const stateOf = (folders: RawPath[]): RawPath[] =>
  folders.flatMap((folder) => WORKTREE_STATE.map((name) => childOf(folder, name)));

/** A name in `folder` for a version of `path` that does not replace an earlier one. */
function freeName(folder: string, path: RawPath, count = 1): RawPath {
  const name = count === 1 ? path : `${path}.${count}`;
  return statsOf(folder, name) ? freeName(folder, path, count + 1) : name;
}

type Files = Record<RawPath, { stamp: string; version: Version }>;

/** Git's controls are checked before each of Deputy's git commands, and so they have a lock of their own. */
type Kind = "git controls" | "project config";

export interface Restoring {
  run: string;
  /** Where the versions that are taken out are kept. */
  output: string;
  /** The time after which none of the run's commands was running, so that later changes are the user's. */
  deadline(): number;
  /** The paths that have become protected since they were saved. All that is in them is new. */
  laterTops?(): RawPath[];
  /** The version that a changed file is to have: the saved one, the present one, or a part of the change. */
  versionAfter(change: Difference, store: VersionStore): Promise<Version>;
  onRestored(paths: RawPath[]): void;
}

interface Saved extends Watched {
  files: Files;
  isWatching: boolean;
  /** Set if only jobs are running: what they had done when the last check began. */
  activity?: string;
}

/** Saves protected files before a command and puts them back after it, since Landlock cannot close them in a project. */
export class ProtectedFiles {
  static readonly #watching = {
    "git controls": new Set<ProtectedFiles>(),
    "project config": new Set<ProtectedFiles>(),
  };
  readonly #kind: Kind;
  readonly #all: Set<ProtectedFiles>;
  readonly #saved: JsonFile<Saved>;
  readonly #store: VersionStore;
  readonly #restoring: Restoring;

  constructor(kind: Kind, folder: string, restoring: Restoring) {
    const name = join(folder, kind === "git controls" ? "controls" : "protected");
    this.#kind = kind;
    this.#all = ProtectedFiles.#watching[kind];
    this.#saved = new JsonFile(`${name}.json`);
    this.#store = new VersionStore(name);
    this.#restoring = restoring;
  }

  static {
    const all = ProtectedFiles.#watching["git controls"];
    Git.prepare = () => (all.size > 0 ? coalesce("git controls", () => ProtectedFiles.#restoreAll(all)) : undefined);
  }

  static async #restoreAll(all: Set<ProtectedFiles>): Promise<void> {
    for (const one of all) await one.#restore().catch(console.error);
  }

  watch(watched: Watched): Promise<void> {
    return withLock(this.#kind, async () => {
      // Another run's command may have changed the same files, and its versions must not be saved as the user's.
      await ProtectedFiles.#restoreAll(this.#all);
      const saved = this.#saved.get();
      this.#saved.set(
        saved?.isWatching
          ? { ...saved, activity: undefined }
          : { ...watched, files: await this.#scan(watched, saved?.files), isWatching: true },
      );
      this.#all.add(this);
    });
  }

  /** While the run has jobs, the files stay watched. */
  async restore(hasJobs = false): Promise<void> {
    if (!this.#saved.get()?.isWatching) return;
    await withLock(this.#kind, async () => {
      const activity = hasJobs ? jobActivityOf(this.#restoring.run) : undefined;
      if (!hasJobs) this.#all.delete(this);
      await this.#restore();
      this.#saved.set({ ...(this.#saved.get() as Saved), isWatching: hasJobs, activity });
    });
  }

  /** Whether the run has only had jobs since the last check, and none of them has run. */
  #hasSlept(): boolean {
    const { activity } = this.#saved.get() ?? {};
    return activity !== undefined && activity === jobActivityOf(this.#restoring.run);
  }

  async #restore(): Promise<void> {
    const saved = this.#saved.get();
    if (!saved) return;
    const { output, deadline, laterTops, versionAfter, onRestored } = this.#restoring;
    const store = this.#store;
    // A worker's `git worktree remove` cannot remove the checkout, but goes on to remove its git folder.
    const worktrees = Object.entries(saved.worktrees ?? {});
    const orphaned = worktrees.flatMap(([folder, link]) => (!statsOf("/", folder) && statsOf("/", link) ? folder : []));
    const tops = [...new Set([...saved.tops, ...(laterTops?.() ?? [])])];
    const isSpared = covers([
      // If the folder around them is gone, as after the user's `git worktree remove`, there is nothing left to protect.
      ...tops.filter((top) => !statsOf("/", parentOf(top)) && !orphaned.includes(parentOf(top))),
      ...stateOf(worktrees.flatMap(([folder]) => (orphaned.includes(folder) ? [] : folder))),
    ]);
    const now = await this.#scan({ ...saved, tops }, saved.files);
    const changes = Object.keys({ ...saved.files, ...now })
      .map((path): Difference => ({ path, from: saved.files[path]?.version, to: now[path]?.version }))
      .filter(({ path, from, to }) => from !== to && !(changeTimeIn(now[path]?.stamp ?? "") > deadline()))
      .filter(({ path }) => !isSpared(path));
    if (changes.length === 0) return;
    const isUsers = [this, ...this.#all].every((one) => one.#hasSlept());
    const restored: RawPath[] = [];
    for (const change of changes) {
      const { path, to } = change;
      const version = isUsers ? to : await versionAfter(change, store);
      if (version) saved.files[path] = { stamp: "", version };
      else delete saved.files[path];
      if (version === to) continue;
      if (to) await overwrite(output, [{ path: freeName(output, path), to, store }]);
      await overwrite("/", [{ path, to: version, store }]);
      restored.push(path);
    }
    this.#saved.set({ ...saved, tops });
    if (restored.length > 0) onRestored(restored);
  }

  async #scan({ tops, skipped, worktrees = {} }: Watched, known: Files = {}): Promise<Files> {
    const files: Files = {};
    const paths = [...new Set([...tops, ...stateOf(Object.keys(worktrees))])];
    for (const path of paths) {
      const stats = statsInside("/", path);
      if (!stats || (stats.isDirectory() && skipped.includes(path))) continue;
      const stamp = stampFrom(stats);
      if (isFile(stamp))
        files[path] = known[path]?.stamp === stamp ? known[path] : { stamp, version: await this.#store.add("/", path) };
      if (!stats.isDirectory()) continue;
      // Make an unreadable folder readable, or a new file in it would be missed.
      if (stats.uid === process.getuid?.() && (stats.mode & 0o700) !== 0o700)
        chmodSync(onDisk("/", path), stats.mode | 0o700);
      paths.push(...namesIn("/", path).map((name) => childOf(path, name)));
    }
    return files;
  }
}

import { chmodSync } from "node:fs";
import { join } from "node:path";
import { withLock } from "../../../system/locks.ts";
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
import { onDisk, type RawPath } from "../../../workspace/git/git.ts";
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

export interface Restoring {
  /** Where the versions that are taken out are kept. */
  output: string;
  /** The time after which none of the run's commands was running, so that later changes are the user's. */
  deadline(): number;
  /** Whether git made this change from the user's own commits. */
  isFromSwitch(path: RawPath): Promise<boolean>;
  onRestored(paths: RawPath[]): void;
}

/** Saves protected files before a command and puts them back after it, since Landlock cannot close them in a project. */
export class ProtectedFiles {
  static readonly #watching = new Set<ProtectedFiles>();
  readonly #saved: JsonFile<Watched & { files: Files; isWatching: boolean }>;
  readonly #store: VersionStore;
  readonly #restoring: Restoring;

  constructor(folder: string, restoring: Restoring) {
    this.#saved = new JsonFile(join(folder, "protected.json"));
    this.#store = new VersionStore(join(folder, "protected"));
    this.#restoring = restoring;
  }

  watch(watched: Watched): Promise<void> {
    return withLock("protected files", async () => {
      // Another run's command may have changed the same files, and its versions must not be saved as the user's.
      for (const other of ProtectedFiles.#watching) await other.#restore().catch(console.error);
      const { files, isWatching } = this.#saved.get() ?? {};
      if (!isWatching) this.#saved.set({ ...watched, files: await this.#scan(watched, files), isWatching: true });
      ProtectedFiles.#watching.add(this);
    });
  }

  /** While the run has jobs, the files stay watched. */
  async restore(hasJobs = false): Promise<void> {
    const saved = this.#saved.get();
    if (!saved?.isWatching) return;
    await withLock("protected files", async () => {
      if (!hasJobs) ProtectedFiles.#watching.delete(this);
      await this.#restore();
      this.#saved.set({ ...saved, isWatching: hasJobs });
    });
  }

  async #restore(): Promise<void> {
    const saved = this.#saved.get();
    if (!saved) return;
    const { output, deadline, isFromSwitch, onRestored } = this.#restoring;
    const store = this.#store;
    // A worker's `git worktree remove` cannot remove the checkout, but goes on to remove its git folder.
    const worktrees = Object.entries(saved.worktrees ?? {});
    const orphaned = worktrees.flatMap(([folder, link]) => (!statsOf("/", folder) && statsOf("/", link) ? folder : []));
    const isSpared = covers([
      // If the folder around them is gone, as after the user's `git worktree remove`, there is nothing left to protect.
      ...saved.tops.filter((top) => !statsOf("/", parentOf(top)) && !orphaned.includes(parentOf(top))),
      ...stateOf(worktrees.flatMap(([folder]) => (orphaned.includes(folder) ? [] : folder))),
    ]);
    const now = await this.#scan(saved, saved.files);
    const changes = Object.keys({ ...saved.files, ...now })
      .map((path): Difference => ({ path, from: now[path]?.version, to: saved.files[path]?.version }))
      .filter(({ path, from, to }) => from !== to && !(changeTimeIn(now[path]?.stamp ?? "") > deadline()))
      .filter(({ path }) => !isSpared(path));
    const restored: RawPath[] = [];
    // The order of `tops` puts git's own files first, so that git never runs with the worker's config.
    const placeOf = ({ path }: Difference): number => saved.tops.findIndex((top) => covers([top])(path));
    for (const { path, from, to } of changes.sort((a, b) => placeOf(a) - placeOf(b))) {
      if (await isFromSwitch(path)) continue;
      if (from) await overwrite(output, [{ path: freeName(output, path), to: from, store }]);
      await overwrite("/", [{ path, to, store }]);
      restored.push(path);
    }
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

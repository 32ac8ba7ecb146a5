import { constants, copyFileSync, linkSync, type Stats, utimesSync } from "node:fs";
import { copyFile } from "node:fs/promises";
import { join } from "node:path";
import { formatList } from "../../../core/text/text.ts";
import { jobActivityOf } from "../../../guard/sandbox/processes.ts";
import { SMALL_FILE_BYTES } from "../../../workspace/changes/versions.ts";
import { findClone } from "../../../workspace/copies/clone.ts";
import {
  childOf,
  fitsIn,
  makeParents,
  moveTree,
  namesIn,
  parentsOf,
  statsInside,
  statsOf,
  yieldIfDue,
} from "../../../workspace/files.ts";
import { onDisk, type RawPath, readable } from "../../../workspace/git/git.ts";
import type { WorkspaceContext } from "../context.ts";
import { JsonFile } from "../json-file.ts";

/** Every command rescans the kept files, so a folder with more stays closed. */
const MAX_ENTRIES = 200_000;
/** Copying takes time, also for small files. Past this budget a file gets a hard link. */
const COPIES = { bytes: 2 ** 30, leastForOne: 2 ** 16 };
/** The stamp of a file that the run has made, and may therefore change. */
const OWN = "";

/** It leaves out the time of change, which making a hard link alters. */
const stampOf = ({ ino, size, mtimeMs }: Stats): string => `${ino}:${size}:${mtimeMs}`;

interface Kept {
  /** The locked paths that are kept whole, and those that cannot be. */
  open: RawPath[];
  closed: RawPath[];
  stamps: Record<RawPath, string>;
  isWatching: boolean;
  /** Set if only jobs are running: what they had done when the files were kept. */
  activity?: string;
}

/**
 * Keeps aside the files that are too large for the backup, so that the shell can have them open. Landlock could close
 * them only together with the folders above, in which no file could then be made.
 */
export class LargeFiles {
  readonly #root: string;
  readonly #aside: string;
  readonly #output: string;
  readonly #context: WorkspaceContext;
  readonly #kept: JsonFile<Kept>;

  /** `output` gets the old version of a file that has changed. */
  constructor(context: WorkspaceContext, root: string, folder: string, output: string) {
    this.#context = context;
    this.#root = root;
    this.#aside = join(folder, "large");
    this.#output = output;
    this.#kept = new JsonFile(join(folder, "large.json"));
  }

  get open(): RawPath[] {
    return this.#kept.get()?.open ?? [];
  }

  /** The files that the run has made in locked folders. */
  get made(): RawPath[] {
    return Object.entries(this.#kept.get()?.stamps ?? {}).flatMap(([path, stamp]) => (stamp === OWN ? path : []));
  }

  async keep(locked: RawPath[], activity?: string): Promise<void> {
    if (locked.length === 0) return;
    const before = this.#kept.get();
    const kept: Kept = { open: [], closed: before?.closed ?? [], stamps: {}, isWatching: true, activity };
    const canClone = await findClone(this.#root, this.#context.probeFolder);
    let room = canClone ? Infinity : COPIES.bytes;
    const keepAll = async (top: RawPath): Promise<void> => {
      for (const [path, stats] of await this.#filesIn([top])) {
        const cost = Math.max(stats.size, COPIES.leastForOne);
        const isCopied = stats.isFile() && cost <= room;
        if (isCopied) room -= cost;
        const known = before?.stamps[path];
        if (known !== OWN && known !== stampOf(stats)) await this.#putAside(path, stats, isCopied);
        kept.stamps[path] = known === OWN ? OWN : stampOf(stats);
      }
    };
    for (const top of locked.filter((path) => !kept.closed.includes(path))) {
      const fits = before?.open.includes(top) || fitsIn({ entries: MAX_ENTRIES, bytes: Infinity }, this.#root, top);
      const isKept =
        fits &&
        (await keepAll(top).then(
          () => true,
          () => false,
        ));
      (isKept ? kept.open : kept.closed).push(top);
    }
    this.#kept.set(kept);
  }

  /**
   * Puts back what was removed since `keep`. A changed file stays, as it may be a database in use. Files made after
   * `deadline` are the user's, and so is every change while the jobs of `run` sleep. Returns warnings.
   */
  async restore(run: string, deadline: number): Promise<string[]> {
    const kept = this.#kept.get();
    if (!kept?.isWatching) return [];
    if (kept.activity !== undefined && kept.activity === jobActivityOf(run)) {
      this.#kept.set({ ...kept, isWatching: false });
      return [];
    }
    const now = await this.#filesIn(kept.open);
    const [removed, changed, lost]: [RawPath[], RawPath[], RawPath[]] = [[], [], []];
    for (const [path, { ctimeMs }] of now) if (!(ctimeMs > deadline)) kept.stamps[path] ??= OWN;
    for (const [path, stamp] of Object.entries(kept.stamps)) {
      const stats = now.get(path) ?? statsInside(this.#root, path);
      const old = stamp === OWN || (stats && stampOf(stats) === stamp) ? undefined : statsOf(this.#aside, path);
      if (!old) continue;
      const isLost = old.ino === stats?.ino && old.dev === stats.dev;
      // A file or link that has taken the place of its folder must stay too.
      const isReplaced =
        stats || parentsOf(path).some((parent) => statsOf(this.#root, parent)?.isDirectory() === false);
      const target = isReplaced ? this.#output : this.#root;
      (isLost ? lost : isReplaced ? changed : removed).push(path);
      // Only the first version is kept, because each is large.
      if (!isLost && !statsOf(target, path)) {
        makeParents(target, path);
        moveTree(onDisk(this.#aside, path), onDisk(target, path));
      }
      delete kept.stamps[path];
    }
    this.#kept.set({ ...kept, isWatching: false });
    const say = (paths: RawPath[], what: string): string[] =>
      paths.length > 0 ? [`These are too large for an undo, and ${what}: ${formatList(paths.map(readable))}`] : [];
    return [
      ...say(removed, "were removed during a command, so they were put back"),
      ...say(changed, `changed during a command. What they held before is under ${this.#output}`),
      ...say(lost, "were written into during a command. Deputy has no copy of what they held before"),
    ];
  }

  async #putAside(path: RawPath, { size, atime, mtime }: Stats, isCopied: boolean): Promise<void> {
    const [from, to] = [onDisk(this.#root, path), onDisk(this.#aside, path)];
    await yieldIfDue();
    makeParents(this.#aside, path);
    this.#context.trash.add(to);
    if (!isCopied) return linkSync(from, to);
    await (size > SMALL_FILE_BYTES ? copyFile : copyFileSync)(from, to, constants.COPYFILE_FICLONE);
    utimesSync(to, atime, mtime);
  }

  async #filesIn(tops: RawPath[]): Promise<Map<RawPath, Stats>> {
    const files = new Map<RawPath, Stats>();
    const paths = tops.filter((top) => statsInside(this.#root, top));
    for (const path of paths) {
      await yieldIfDue();
      const stats = statsOf(this.#root, path);
      if (stats?.isDirectory()) for (const name of namesIn(this.#root, path)) paths.push(childOf(path, name));
      else if (stats?.isFile() || stats?.isSymbolicLink()) files.set(path, stats);
    }
    return files;
  }
}

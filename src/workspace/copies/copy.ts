import { once } from "node:events";
import { chmodSync, constants, lstatSync, lutimesSync, mkdirSync } from "node:fs";
import { copyFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { Worker } from "node:worker_threads";
import { packageRoot } from "../../system/locations.ts";
import { withLock } from "../../system/locks.ts";
import { SMALL_FILE_BYTES } from "../changes/versions.ts";
import {
  type FolderCache,
  isFile,
  isFolder,
  type Listing,
  listFiles,
  makeParents,
  parentOf,
  stampAt,
  stampFrom,
  statsInside,
  yieldIfDue,
} from "../files.ts";
import { onDisk, type RawPath } from "../git/git.ts";
import type { Trash } from "../trash.ts";
import type { Clone } from "./clone.ts";
import { type CopyFile, copyAtOnce, copyEntry, type Stamps } from "./copy-entry.ts";

/** Fewer files are copied in less time than a thread takes to start. */
const FILES_PER_THREAD = 1000;
const THREADS = Math.min(availableParallelism(), 8);
let threadsStarted = 0;

/** For each entry of a copy: the stamp of its source, or "" if it has none, and its own stamp. */
export type Manifest = Map<RawPath, Stamps>;

/**
 * An exact copy of a folder. It keeps the files' dates, so that build caches stay valid, and uses stamps to find
 * changes on either side.
 */
export class Copy {
  path: string;
  readonly manifest: Manifest;
  readonly #trash: Trash;
  readonly #folders: FolderCache = new Map();

  constructor(path: string, trash: Trash, manifest: Manifest = new Map()) {
    this.path = path;
    this.#trash = trash;
    this.manifest = manifest;
  }

  /** Copies the new and changed entries. `isExact` is false if the source has changed since it was listed. */
  async update(root: string, entries: Listing, clone?: Clone): Promise<{ copied: RawPath[]; isExact: boolean }> {
    await this.#remove(this.manifest.keys(), (path) => entries.get(path) !== this.manifest.get(path)?.[0]);
    const ready = new Set([""]);
    /** The folders that were made just now, in which nothing can be in the way. */
    const empty = new Set(mkdirSync(this.path, { recursive: true }) ? [""] : []);
    const missing = [...entries.keys()].filter((path) => !this.manifest.has(path));
    const forThreads: RawPath[] = [];
    const copied: RawPath[] = [];
    let isExact = true;
    const record = (path: RawPath, stamps: Stamps | undefined): void => {
      const listed = entries.get(path) ?? "";
      isExact &&= stamps?.[0] === listed;
      if (!stamps) return;
      // Copies of one source share its stamps, which saves memory and makes them quick to compare.
      this.manifest.set(path, stamps[0] === listed ? [listed, stamps[1]] : stamps);
      copied.push(path);
    };
    const usesThreads = !clone && missing.length >= FILES_PER_THREAD;
    for (const path of missing) {
      if (usesThreads && isFile(entries.get(path)) && empty.has(parentOf(path))) {
        forThreads.push(path);
        continue;
      }
      await yieldIfDue();
      if (!ready.has(parentOf(path))) makeParents(this.path, path);
      ready.add(parentOf(path));
      const kept = empty.has(parentOf(path)) ? undefined : this.#makeRoom(root, path);
      const stamps = kept ?? (await copyEntry(root, this.path, path, copierOf(clone)));
      if (isFolder(stamps?.[1])) ready.add(path);
      if (isFolder(stamps?.[1]) && !kept) empty.add(path);
      record(path, stamps);
    }
    for (const [place, stamps] of (await copyInThreads(root, this.path, forThreads)).entries())
      record(forThreads[place] ?? "", stamps);
    return { copied, isExact };
  }

  /** What the copy holds now. The folders in `closed` are not entered. */
  list(closed: RawPath[] = []): Promise<Listing> {
    return listFiles(this.path, closed, { folders: this.#folders, stampOf: (path) => this.manifest.get(path)?.[1] });
  }

  /** The files that were added, changed or deleted in the copy. */
  changesIn(listing: Listing): RawPath[] {
    const changed: RawPath[] = [];
    for (const [path, stamp] of listing)
      if (isFile(stamp) && this.manifest.get(path)?.[1] !== stamp) changed.push(path);
    for (const [path, [, own]] of this.manifest) if (isFile(own) && !isFile(listing.get(path))) changed.push(path);
    return changed;
  }

  /** Accepts the differences between two listings as the copy's baseline, so that they do not count as changes. */
  adopt(before: Listing, now: Listing): void {
    for (const [path, stamp] of now) if (before.get(path) !== stamp) this.manifest.set(path, ["", stamp]);
    for (const path of before.keys()) if (!now.has(path)) this.manifest.delete(path);
  }

  /** The copy's baseline: its entries without the worker's changes. */
  get listing(): Listing {
    return new Map([...this.manifest].map(([path, [, own]]) => [path, own]));
  }

  /** Gives a file today's date, which does not count as a change. False if there is no such file. */
  touch(path: RawPath): boolean {
    const stats = statsInside(this.path, path);
    if (!stats?.isFile()) return false;
    const entry = this.manifest.get(path);
    lutimesSync(onDisk(this.path, path), new Date(), new Date());
    if (entry?.[1] === stampFrom(stats)) entry[1] = stampFrom(lstatSync(onDisk(this.path, path)));
    return true;
  }

  /** Removes what is not as it was copied, or is unwanted. The next `update` makes the copy whole again. */
  async revert(listing: Listing, isUnwanted?: (path: RawPath) => boolean): Promise<void> {
    const isChanged = (path: RawPath): boolean => listing.get(path) !== this.manifest.get(path)?.[1];
    await this.#remove(listing.keys(), (path) => isChanged(path) || isUnwanted?.(path) === true);
    for (const path of this.manifest.keys()) if (!listing.has(path)) this.manifest.delete(path);
  }

  async #remove(paths: Iterable<RawPath>, shouldRemove: (path: RawPath) => boolean): Promise<void> {
    const gone = new Set<RawPath>();
    for (const path of paths) {
      const isGone = gone.size > 0 && gone.has(parentOf(path));
      if (!isGone && !shouldRemove(path)) continue;
      gone.add(path);
      this.manifest.delete(path);
      this.#folders.delete(path);
      if (!isGone && statsInside(this.path, path)) this.#trash.add(onDisk(this.path, path));
      await yieldIfDue();
    }
  }

  /** Removes what is in an entry's place. A folder stays if the entry is one too, and then its stamps are returned. */
  #makeRoom(root: string, path: RawPath): Stamps | undefined {
    const own = stampAt(this.path, path);
    const source = own && stampAt(root, path);
    if (source && isFolder(source) && isFolder(own)) return [source, own];
    if (source) this.#trash.add(onDisk(this.path, path));
    return undefined;
  }
}

/** A large file is copied without blocking the service. */
const copierOf =
  (clone: Clone | undefined): CopyFile =>
  (from, to, stats) => {
    if (clone && tryToClone(clone, from, to)) return chmodSync(to, stats.mode);
    return stats.size > SMALL_FILE_BYTES ? copyFile(from, to, constants.COPYFILE_EXCL) : copyAtOnce(from, to, stats);
  };

/** Cloning fails for a file on another mount, and for a name that is not UTF-8. */
function tryToClone(clone: Clone, from: string | Buffer, to: string | Buffer): boolean {
  try {
    clone(from.toString(), to.toString());
    return true;
  } catch {
    return false;
  }
}

/** Shares the files among the cores. Node's own threads are no help, as waking one costs more than copying a small file. */
async function copyInThreads(root: string, target: string, all: RawPath[]): Promise<(Stamps | undefined)[]> {
  const count = Math.min(THREADS, Math.ceil(all.length / FILES_PER_THREAD));
  const size = Math.ceil(all.length / count);
  const parts = Array.from({ length: count }, (_, place) =>
    withLock(`copy thread ${threadsStarted++ % THREADS}`, async (): Promise<(Stamps | undefined)[]> => {
      const workerData = { root, target, paths: all.slice(place * size, (place + 1) * size) };
      const thread = new Worker(join(packageRoot(), "dist", "copy-thread.cjs"), { workerData, execArgv: [] });
      return (await once(thread, "message"))[0];
    }),
  );
  // After an error the caller removes the copy, so no thread may still be writing to it.
  await Promise.allSettled(parts);
  return (await Promise.all(parts)).flat();
}

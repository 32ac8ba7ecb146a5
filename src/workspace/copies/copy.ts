import {
  chmodSync,
  constants,
  copyFileSync,
  lstatSync,
  lutimesSync,
  mkdirSync,
  readlinkSync,
  type Stats,
  symlinkSync,
} from "node:fs";
import { copyFile } from "node:fs/promises";
import pMap from "p-map";
import { codeOf } from "../../core/errors.ts";
import { SMALL_FILE_BYTES } from "../changes/versions.ts";
import {
  type FolderCache,
  fileAt,
  isFile,
  isFolder,
  isMissing,
  type Listing,
  listFiles,
  makeParents,
  parentOf,
  type Stamp,
  stampFrom,
  statsInside,
  statsOf,
  yieldIfDue,
} from "../files.ts";
import { onDisk, type RawPath } from "../git/git.ts";
import type { Trash } from "../trash.ts";
import type { Clone } from "./clone.ts";

/** From this many files on, Node's threads copy them, so that more than one core does the work. */
const MANY_FILES = 200;
const COPIES_AT_ONCE = 16;

/** For each entry of a copy: the stamp of its source, or "" if it has none, and its own stamp. */
export type Manifest = Map<RawPath, [source: Stamp, own: Stamp]>;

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
    mkdirSync(this.path, { recursive: true });
    const missing = [...entries.keys()].filter((path) => !this.manifest.has(path));
    const ready = new Set([""]);
    const copied: RawPath[] = [];
    let isExact = true;
    // Each entry is begun in order, and a folder is made at once, so that it is there before its files.
    const copyOne = async (path: RawPath): Promise<void> => {
      if (!ready.has(parentOf(path))) makeParents(this.path, path);
      ready.add(parentOf(path));
      const stats = statsOf(root, path);
      const isCopied = stats !== undefined && (await this.#copy(root, path, stats, clone, missing.length));
      const stamp = isCopied ? stampFrom(stats) : undefined;
      const listed = entries.get(path) ?? "";
      isExact &&= stamp === listed;
      if (!stamp) return;
      // Copies of one source share its stamps, which saves memory and makes them quick to compare.
      this.manifest.set(path, [stamp === listed ? listed : stamp, stampFrom(lstatSync(fileAt(this.path, path)))]);
      if (isFolder(stamp)) ready.add(path);
      copied.push(path);
    };
    await pMap(missing, (path) => copyOne(path).then(yieldIfDue), { concurrency: COPIES_AT_ONCE });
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

  /** False for a file that has gone, or that the user cannot read. */
  async #copy(root: string, path: RawPath, stats: Stats, clone: Clone | undefined, count: number): Promise<boolean> {
    const [from, to] = [fileAt(root, path), fileAt(this.path, path)];
    const existing = statsOf(this.path, path);
    if (existing?.isDirectory() && stats.isDirectory()) return true;
    if (existing) this.#trash.add(to);
    try {
      if (stats.isDirectory()) mkdirSync(to, stats.mode | 0o700);
      else if (stats.isSymbolicLink()) symlinkSync(readlinkSync(from, "buffer"), to);
      else if (!stats.isFile()) return false;
      else if (clone && tryToClone(clone, from, to)) chmodSync(to, stats.mode);
      else if (stats.size > SMALL_FILE_BYTES || count >= MANY_FILES) await copyFile(from, to, constants.COPYFILE_EXCL);
      else copyFileSync(from, to, constants.COPYFILE_EXCL);
      lutimesSync(to, stats.atimeMs / 1000, stats.mtimeMs / 1000);
      return true;
    } catch (error) {
      if (isMissing(error) || codeOf(error) === "EACCES") return false;
      throw error;
    }
  }
}

/** Cloning fails for a file on another mount, and for a name that is not UTF-8. */
function tryToClone(clone: Clone, from: string | Buffer, to: string | Buffer): boolean {
  try {
    clone(from.toString(), to.toString());
    return true;
  } catch {
    return false;
  }
}

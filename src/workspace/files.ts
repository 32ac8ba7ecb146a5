import { execFile } from "node:child_process";
import {
  chmodSync,
  cpSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  renameSync,
  rmSync,
  type Stats,
  statSync,
} from "node:fs";
import { dirname } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { promisify } from "node:util";
import { codeOf } from "../core/errors.ts";
import { tryOr } from "../system/files.ts";
import { ignoresSpelling, listedName } from "../system/spelling.ts";
import { onDisk, type RawPath, rawOf, readable } from "./git/git.ts";

/** Git and some filesystems keep whole seconds, so a second change to something this new can leave its time as it was. */
export const TOO_NEW_MS = 2000;
const IF_PRESENT = { throwIfNoEntry: false } as const;
const SLICE_MS = 10;
let sliceBegan = 0;

/** Await this in long loops of synchronous file calls, which are much faster than async ones but block the service. */
export function yieldIfDue(): Promise<void> | undefined {
  if (performance.now() - sliceBegan < SLICE_MS) return undefined;
  return nextTurn().then(() => {
    sliceBegan = performance.now();
  });
}

/** A fingerprint of a file's state or a folder's identity. It starts with `d` (folder), `f` (file or link) or `x`. */
export type Stamp = string;

/** The entries of a tree. A folder comes before what it holds. */
export type Listing = Map<RawPath, Stamp>;

export function stampFrom(stats: Stats): Stamp {
  if (stats.isDirectory()) return `d${stats.ino}:${stats.birthtimeMs}:${stats.mode}`;
  // Unlike a template, `join` makes one flat string, which is smaller and quicker to compare.
  return [`${stats.isFile() || stats.isSymbolicLink() ? "f" : "x"}${stats.ino}`, stats.size, stats.ctimeMs].join(":");
}

/** NaN for a folder. */
export const changeTimeIn = (stamp: Stamp): number =>
  isFile(stamp) ? Number(stamp.slice(stamp.lastIndexOf(":") + 1)) : Number.NaN;
export const sizeIn = (stamp: Stamp): number =>
  isFile(stamp) ? Number.parseInt(stamp.slice(stamp.indexOf(":") + 1), 10) : 0;

export const isFolder = (stamp: Stamp | undefined): boolean => stamp?.[0] === "d";
export const isFile = (stamp: Stamp | undefined): boolean => stamp?.[0] === "f";

export const childOf = (folder: RawPath, name: string): RawPath => (folder === "" ? name : `${folder}/${name}`);
export const parentOf = (path: RawPath): RawPath => path.slice(0, Math.max(0, path.lastIndexOf("/")));
/** The git folder that a path is, or lies in. */
export const gitFolderOf = (path: RawPath): RawPath | undefined => /^(.*?\/)??\.git(?=\/|$)/is.exec(path)?.[0];
export const nameOf = (path: RawPath): string => path.slice(path.lastIndexOf("/") + 1);

/** The folders above a path, the nearest first and the top ("") last. */
export function parentsOf(path: RawPath): RawPath[] {
  return path === "" ? [] : [parentOf(path), ...parentsOf(parentOf(path))];
}

/** Tests whether a path is one of these, or lies in one of them. */
export function covers(paths: Iterable<RawPath>): (path: RawPath) => boolean {
  const all = new Set([...paths].map((path) => path.replace(/\/$/, "")));
  return (path) => all.size > 0 && (all.has(path) || parentsOf(path).some((parent) => all.has(parent)));
}

/** Like `onDisk`, but quicker in long loops: an ASCII path needs no conversion. */
export const fileAt = (root: string, path: RawPath): string | Buffer =>
  /^[ -~]+$/.test(path) ? `${root}/${path}` : onDisk(root, path);

/** Undefined for what is gone or cannot be reached. */
export function statsOf(root: string, path: RawPath): Stats | undefined {
  return tryOr(undefined, () => lstatSync(fileAt(root, path), IF_PRESENT));
}

export function stampAt(root: string, path: RawPath): Stamp | undefined {
  const stats = statsOf(root, path);
  return stats && stampFrom(stats);
}

/** Empty for a folder that is gone or cannot be read. */
export function namesIn(root: string, folder: RawPath): string[] {
  return tryOr([], () => readdirSync(fileAt(root, folder), "latin1"));
}

/** Like `statsOf`, but never follows a link in the path. A worker can put links anywhere in its own files. */
export function statsInside(root: string, path: RawPath): Stats | undefined {
  const isReachable = parentsOf(path).every((parent) => parent === "" || statsOf(root, parent)?.isDirectory());
  return isReachable ? statsOf(root, path) : undefined;
}

/** Whether the path, or a folder above it, is found only because the filesystem ignores how names are spelled. */
export function isMisspelled(root: string, path: RawPath, stats = statsOf(root, path)): boolean {
  if (!stats || path === "") return false;
  const file = `${root}/${readable(path)}`;
  if (!ignoresSpelling(file, stats)) return false;
  return listedName(file) !== readable(nameOf(path)) || isMisspelled(root, parentOf(path));
}

/** Like `statsInside`, but does not take `README` for `Readme`, so that such a rename is a deletion and an addition. */
export function statsAsSpelled(root: string, path: RawPath): Stats | undefined {
  const stats = statsInside(root, path);
  return stats && !isMisspelled(root, path, stats) ? stats : undefined;
}

/** The path as its folders list it. */
export function listedPath(root: string, path: RawPath): RawPath {
  return path && childOf(listedPath(root, parentOf(path)), rawOf(listedName(`${root}/${readable(path)}`)));
}

/** What each folder held when it was last read. That stays true for as long as the folder has the same change time. */
export type FolderCache = Map<RawPath, { ino: number; ctimeMs: number; paths: RawPath[] }>;

/** What makes listing a tree again quicker. */
interface Earlier {
  folders: FolderCache;
  stampOf(path: RawPath): Stamp | undefined;
}

/** Lists one of Deputy's own folders recursively. The folders in `closed` are listed but not entered. */
export async function listFiles(root: string, closed: RawPath[] = [], earlier?: Earlier): Promise<Listing> {
  const listing: Listing = new Map();
  const settledAt = Date.now() - TOO_NEW_MS;
  const pathsIn = (folder: RawPath, { ino, ctimeMs }: Stats): RawPath[] => {
    const known = earlier?.folders.get(folder);
    if (known?.ino === ino && known.ctimeMs === ctimeMs) return known.paths;
    const paths = readdirSync(fileAt(root, folder), "latin1").map((name) => childOf(folder, name));
    if (ctimeMs < settledAt) earlier?.folders.set(folder, { ino, ctimeMs, paths });
    return paths;
  };
  const enter = async (folder: RawPath, own: Stats): Promise<void> => {
    for (const path of pathsIn(folder, own)) {
      const stats = lstatSync(fileAt(root, path), IF_PRESENT);
      if (!stats) continue;
      // The same string takes no more memory, and is quick to compare again.
      const [stamp, old] = [stampFrom(stats), earlier?.stampOf(path)];
      listing.set(path, stamp === old ? old : stamp);
      if (!stats.isDirectory() || closed.includes(path)) continue;
      // Make an unreadable folder readable, or its files would look deleted.
      if ((stats.mode & 0o700) !== 0o700) chmodSync(fileAt(root, path), stats.mode | 0o700);
      await yieldIfDue();
      await enter(path, stats);
    }
  };
  await enter("", statSync(root));
  return listing;
}

/** Whether a tree fits in the budget `left`, which this reduces. It stops as soon as the budget is spent. */
export function fitsIn(
  left: { entries: number; bytes: number },
  root: string,
  path: RawPath,
  skips?: (path: RawPath) => boolean,
): boolean {
  if (skips?.(path)) return true;
  const stats = statsOf(root, path);
  left.bytes -= stats?.isFile() ? stats.size : 0;
  left.entries--;
  if (left.entries < 0 || left.bytes < 0) return false;
  const names = stats?.isDirectory() ? namesIn(root, path) : [];
  return names.length <= left.entries && names.every((name) => fitsIn(left, root, childOf(path, name), skips));
}

/** Makes the folders above a path. Whatever else stands in their place, such as a link, is removed. */
export function makeParents(root: string, path: RawPath): void {
  mkdirSync(root, { recursive: true });
  for (const parent of parentsOf(path).reverse().slice(1)) {
    if (statsOf(root, parent)?.isDirectory()) continue;
    rmSync(onDisk(root, parent), { force: true });
    mkdirSync(onDisk(root, parent));
  }
}

/** Removes folders of any size in another process. Overlays and Go leave folders that even their owner cannot empty. */
export async function removeTrees(paths: string[]): Promise<void> {
  const script = 'rm -rf -- "$@" 2>/dev/null || { chmod -R -- u+rwX "$@"; rm -rf -- "$@"; }';
  await promisify(execFile)("/bin/sh", ["-c", script, "sh", ...paths], { cwd: dirname(paths[0] ?? "/"), env: {} });
}

export const isMissing = (error: unknown): boolean => ["ENOENT", "ENOTDIR"].includes(codeOf(error) ?? "");

/** Moves a file or folder to a new place, on any filesystem. */
export function moveTree(from: string | Buffer, to: string | Buffer): void {
  try {
    renameSync(from, to);
  } catch (error) {
    if (codeOf(error) !== "EXDEV") throw error;
    cpSync(String(from), String(to), { recursive: true, preserveTimestamps: true, verbatimSymlinks: true });
  }
}

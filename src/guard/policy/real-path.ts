import { existsSync, lstatSync, readlinkSync, realpathSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";

/** Where a path leads, also when its end does not exist yet, or is a link to something that does not. */
export function realPathOf(path: string, folders?: Map<string, string>, depth = 0): string {
  if (!folders) return existsSync(path) ? realpathSync.native(path) : realPathOf(path, new Map());
  const parent = dirname(path);
  if (parent === path) return path;
  // Most paths of a policy share their folders, and most do not exist.
  if (!folders.has(parent))
    folders.set(parent, existsSync(parent) ? realpathSync.native(parent) : realPathOf(parent, folders, depth));
  const plain = join(folders.get(parent) ?? parent, basename(path));
  try {
    const stats = lstatSync(plain, { throwIfNoEntry: false });
    if (!stats) return plain;
    if (existsSync(plain)) return realpathSync.native(plain);
    return depth < 40 ? realPathOf(resolve(dirname(plain), readlinkSync(plain)), folders, depth + 1) : plain;
  } catch {
    return plain;
  }
}

/** The same, among files that are not where their paths say. `place` names a path as the worker should know it. */
export function realPathAmong(
  files: { place(path: string): string; locate(path: string): string },
  path: string,
): string {
  let links = 0;
  const follow = (folder: string, name: string): string => {
    const plain = files.place(join(folder, name));
    const target = linkAt(files.locate(plain));
    if (target === undefined) return plain;
    if (++links > 40) throw new Error(`${path} leads through too many links.`);
    return target.split("/").reduce(follow, target.startsWith("/") ? "/" : folder);
  };
  return path.split("/").reduce(follow, "/");
}

function linkAt(path: string): string | undefined {
  try {
    return lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink() ? readlinkSync(path) : undefined;
  } catch {
    return undefined;
  }
}

let latest = { at: -1, folders: new Map<string, string>(), paths: new Map<string, string>() };

/** Resolves paths as they were at some moment after `time`, so attempts that start together share the work. */
export function realPathsSince(time: number): (path: string) => string {
  if (latest.at < time) latest = { at: performance.now(), folders: new Map(), paths: new Map() };
  const { folders, paths } = latest;
  return (path) => {
    const real = paths.get(path) ?? realPathOf(path, folders);
    paths.set(path, real);
    return real;
  };
}

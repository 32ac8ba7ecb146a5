import { existsSync, lstatSync, readlinkSync, realpathSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { tryOr } from "../../system/files.ts";
import { ignoresSpelling, listedName } from "../../system/spelling.ts";

const MAX_LINKS = 40;

/** Like `realpath`, but also works for a path that does not exist and for a dangling link. */
export function realPathOf(path: string, folders?: Map<string, string>, depth = 0): string {
  if (!folders) return existsSync(path) ? realpathSync.native(path) : realPathOf(path, new Map());
  const parent = dirname(path);
  if (parent === path) return path;
  // Cache parent folders: most paths of a policy share them.
  if (!folders.has(parent))
    folders.set(parent, existsSync(parent) ? realpathSync.native(parent) : realPathOf(parent, folders, depth));
  const plain = join(folders.get(parent) ?? parent, basename(path));
  try {
    const stats = lstatSync(plain, { throwIfNoEntry: false });
    if (!stats) return plain;
    if (existsSync(plain)) return realpathSync.native(plain);
    return depth < MAX_LINKS ? realPathOf(resolve(dirname(plain), readlinkSync(plain)), folders, depth + 1) : plain;
  } catch {
    return plain;
  }
}

/** Resolves a worker's path when its files are stored elsewhere, as in a private copy. */
export function realPathInView(
  view: { toWorkerPath(path: string): string; locate(path: string): string },
  path: string,
): string {
  let links = 0;
  const follow = (folder: string, name: string): string => {
    const plain = view.toWorkerPath(join(folder, name));
    const located = view.locate(plain);
    const stats = tryOr(undefined, () => lstatSync(located, { throwIfNoEntry: false }));
    // Rules compare paths as text, so ~/library must become ~/Library.
    const listed = stats && ignoresSpelling(located, stats) && listedName(located);
    if (listed && listed !== basename(located)) return follow(dirname(plain), listed);
    const target = stats?.isSymbolicLink() && tryOr(undefined, () => readlinkSync(located));
    if (!target) return plain;
    links++;
    if (links > MAX_LINKS) throw new Error(`${path} leads through too many links.`);
    return target.split("/").reduce(follow, target.startsWith("/") ? "/" : folder);
  };
  return path.split("/").reduce(follow, "/");
}

let cache = { at: -1, folders: new Map<string, string>(), paths: new Map<string, string>() };

/** Returns a cached resolver whose results are no older than `time`, so attempts that start together share it. */
export function realPathsSince(time: number): (path: string) => string {
  if (cache.at < time) cache = { at: performance.now(), folders: new Map(), paths: new Map() };
  const { folders, paths } = cache;
  return (path) => {
    const real = paths.get(path) ?? realPathOf(path, folders);
    paths.set(path, real);
    return real;
  };
}

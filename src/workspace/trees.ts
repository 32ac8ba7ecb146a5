import { accessSync, constants, lstatSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Change } from "../core/run.ts";
import { type Git, onDisk, type RawPath, readable } from "./git.ts";

/** A mode and an object id, as in "100644 e69de29…". Undefined where there is no such file. */
export type Version = string | undefined;

export interface Difference {
  path: RawPath;
  from: Version;
  to: Version;
}

export async function differences(git: Git, from: string, to: string): Promise<Difference[]> {
  const fields = await git.list(["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", from, to]);
  const version = (mode = "", id = ""): Version => (mode === "000000" ? undefined : `${mode} ${id}`);
  return fields.flatMap((header, index) => {
    if (index % 2 === 1) return [];
    const [fromMode, toMode, fromId, toId] = header.slice(1).split(" ");
    return [{ path: fields[index + 1] ?? "", from: version(fromMode, fromId), to: version(toMode, toId) }];
  });
}

export function changeOf({ path, from, to }: Difference): Change {
  return { path: readable(path), status: from === undefined ? "added" : to === undefined ? "deleted" : "modified" };
}

/** The user's own index is never touched. */
export async function withScratchIndex<T>(git: Git, work: (git: Git, index: string) => Promise<T>): Promise<T> {
  const folder = mkdtempSync(join(tmpdir(), "deputy-index-"));
  const index = join(folder, "index");
  return await work(git.with({ GIT_INDEX_FILE: index }), index).finally(() =>
    rmSync(folder, { recursive: true, force: true }),
  );
}

export function setVersions(git: Git, files: [RawPath, Version][]): Promise<void> {
  return git.feed(
    ["update-index", "-z", "--index-info"],
    files.flatMap(([path, version]) => (version ? [`${version}\t${path}`] : [])),
  );
}

/** A tree of only these files. */
export function treeOf(git: Git, files: [RawPath, Version][]): Promise<string> {
  return withScratchIndex(git, async (scratch) => {
    await setVersions(scratch, files);
    return await scratch.text(["write-tree"]);
  });
}

export interface StageLimits {
  maxFileBytes: number;
  maxNewBytes: number;
}

/**
 * Brings an index up to date with the files, adds those of `candidates` that it lacks, and gives its tree. `skipped` are
 * the candidates that could not be taken. `git add` would do, but it runs git inside nested repositories, whose config a
 * worker can write.
 */
export async function stage(
  git: Git,
  candidates: RawPath[],
  limits?: StageLimits,
): Promise<{ tree: string; skipped: RawPath[] }> {
  const [known, fields] = await Promise.all([
    git.list(["ls-files", "-z"]),
    git.list(["diff-files", "-z", "--name-status", "--ignore-submodules=all"]),
  ]);
  const touched = fields.flatMap((status, index) =>
    index % 2 === 0 ? [{ status, path: fields[index + 1] ?? "" }] : [],
  );
  const tracked = new Set(known);
  const skipped: RawPath[] = [];
  let newBytes = 0;
  const fresh = [...new Set(candidates)].filter((path) => {
    const size = tracked.has(path) ? "gone" : sizeOf(onDisk(git.cwd, path));
    if (size === "gone") return false;
    if (size === "unusable" || size > (limits?.maxFileBytes ?? Infinity)) return !skipped.push(path);
    newBytes += size;
    return true;
  });
  if (limits && newBytes > limits.maxNewBytes) throw new Error(`it holds more than ${limits.maxNewBytes / 2 ** 30} GB`);

  const pathsOf = (deleted: boolean): RawPath[] =>
    touched.filter(({ status }) => (status === "D") === deleted).map(({ path }) => path);
  await git.feed(["update-index", "-z", "--force-remove", "--stdin"], pathsOf(true));
  await git.feed(["update-index", "-z", "--add", "--remove", "--replace", "--stdin"], [...pathsOf(false), ...fresh]);
  return { tree: await git.text(["write-tree"]), skipped };
}

function sizeOf(path: Buffer): number | "gone" | "unusable" {
  try {
    const stats = lstatSync(path, { throwIfNoEntry: false });
    if (!stats) return "gone";
    if (stats.isSymbolicLink()) return 0;
    accessSync(path, constants.R_OK);
    return stats.isFile() ? stats.size : "unusable";
  } catch {
    return "unusable";
  }
}

/** Folders and files that a build or an install makes again. */
export const DISPOSABLE =
  /(^|\/)(node_modules|bower_components|vendor|\.?venv|\.tox|__pycache__|\.(pytest|mypy|ruff)_cache|[^/]+\.egg-info|dist|build|out|target|obj|coverage|\.(cache|next|nuxt|turbo|parcel-cache|svelte-kit|gradle|nyc_output))(\/|$)|\.(pyc|o|class|tsbuildinfo)$|(^|\/)\.(DS_Store|eslintcache|coverage)$/;

export function ignoredIn(git: Git): Promise<RawPath[]> {
  return git.list([
    "ls-files",
    "-z",
    "--others",
    "--ignored",
    "--exclude-standard",
    "--directory",
    "--no-empty-directory",
  ]);
}

export const reversed = (changes: Difference[]): Difference[] =>
  changes.map(({ path, from, to }) => ({ path, from: to, to: from }));

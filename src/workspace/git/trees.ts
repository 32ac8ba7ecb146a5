import { accessSync, constants, lstatSync, mkdtempSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { folded, ignoresSpelling } from "../../system/spelling.ts";
import { type Difference, modeOf, type Version, type VersionStore, withMode } from "../changes/versions.ts";
import { isMisspelled, yieldIfDue } from "../files.ts";
import { type Git, onDisk, type RawPath, readable } from "./git.ts";

export async function differences(git: Git, from: string, to: string): Promise<Difference[]> {
  const fields = await git.list(["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", from, to]);
  const version = (mode = "", id = ""): Version => (mode === "000000" ? undefined : `${mode} ${id}`);
  return fields.flatMap((header, index) => {
    if (index % 2 === 1) return [];
    const [fromMode, toMode, fromId, toId] = header.slice(1).split(" ");
    return [{ path: fields[index + 1] ?? "", from: version(fromMode, fromId), to: version(toMode, toId) }];
  });
}

export const isSubmodule = (version: Version): boolean => version?.startsWith("160000") === true;
export const touchesSubmodule = ({ from, to }: Difference): boolean => isSubmodule(from) || isSubmodule(to);

export const sideOf = (changes: Difference[], side: "from" | "to"): [RawPath, Version][] =>
  changes.map((change) => [change.path, change[side]]);

/** The submodules in an index, each with its version. */
export async function submodulesIn(git: Git): Promise<Map<RawPath, string>> {
  const entries = (await git.list(["ls-files", "-z", "--stage"])).filter(isSubmodule);
  return new Map(entries.map((entry) => [entry.slice(entry.indexOf("\t") + 1), entry.split(" ", 2).join(" ")]));
}

export async function withTempFolder<T>(work: (folder: string) => Promise<T>): Promise<T> {
  const folder = mkdtempSync(join(tmpdir(), "deputy-git-"));
  return await work(folder).finally(() => rm(folder, { recursive: true, force: true }));
}

/** Calls `work` with a git that uses a temporary index, so the user's index is never touched. */
export function withScratchIndex<T>(git: Git, work: (git: Git, index: string) => Promise<T>): Promise<T> {
  return withTempFolder((folder) => work(git.with({ GIT_INDEX_FILE: join(folder, "index") }), join(folder, "index")));
}

/** Leaves out the files that have no version. */
function setVersions(git: Git, files: [RawPath, Version][]): Promise<void> {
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

/** Stores files as git would check them out, through its filters, and gives their versions in the same order. */
export function checkOut(git: Git, files: [RawPath, Version][], store: VersionStore): Promise<Version[]> {
  if (!files.some(([, version]) => version)) return Promise.resolve(files.map(() => undefined));
  return withScratchIndex(git, async (scratch, index) => {
    await setVersions(scratch, files);
    await scratch.bytes(["checkout-index", "--all", `--prefix=${index}.files/`]);
    const versions: Version[] = [];
    for (const [path, version] of files) {
      await yieldIfDue();
      const stored = version && (await store.add(`${index}.files`, path));
      versions.push(stored && withMode(stored, modeOf(version)));
    }
    return versions;
  });
}

/** Stores both sides of git's differences as files. */
export async function storeDifferences(git: Git, changes: Difference[], store: VersionStore): Promise<Difference[]> {
  const [from = [], to = []] = await Promise.all(
    (["from", "to"] as const).map((side) => checkOut(git, sideOf(changes, side), store)),
  );
  return changes.map(({ path }, position) => ({ path, from: from[position], to: to[position] }));
}

interface StageLimits {
  maxFileBytes: number;
  maxNewBytes: number;
}

/**
 * Updates an index from the files, adds the new `candidates`, and returns its tree. `skipped` are candidates that could
 * not be added, and `stored` are the files that were read again. This avoids `git add`, which runs git inside nested
 * repositories, whose config a worker can write.
 */
export async function stage(
  git: Git,
  candidates: RawPath[] | Promise<RawPath[]>,
  limits?: StageLimits,
): Promise<{ tree: string; skipped: RawPath[]; stored: RawPath[] }> {
  const [offered, known, fields] = await Promise.all([
    candidates,
    git.list(["ls-files", "-z"]),
    git.list(["diff-files", "-z", "--name-status", "--ignore-submodules=all"]),
  ]);
  const touched = fields.flatMap((status, index) =>
    index % 2 === 0 ? [{ status, path: fields[index + 1] ?? "" }] : [],
  );
  const tracked = new Set(offered.length > 0 ? known : []);
  const skipped: RawPath[] = [];
  let newBytes = 0;
  const fresh: RawPath[] = [];
  for (const path of new Set(offered)) {
    const size = tracked.has(path) ? "gone" : sizeOf(onDisk(git.cwd, path));
    if (size === "gone") continue;
    if (size === "unusable" || size > (limits?.maxFileBytes ?? Infinity)) skipped.push(path);
    else {
      fresh.push(path);
      newBytes += size;
    }
  }
  if (limits && newBytes > limits.maxNewBytes) throw new Error(`it holds more than ${limits.maxNewBytes / 2 ** 30} GB`);

  // Git still finds a file under its old name if only the name's case has changed.
  const [sample] = fresh;
  const isLoose = sample && ignoresSpelling(join(git.cwd, readable(sample)), lstatSync(git.cwd));
  const newNames = new Set(isLoose ? fresh.map((path) => folded(readable(path))) : []);
  const renamed = new Set(
    isLoose ? known.filter((path) => newNames.has(folded(readable(path))) && isMisspelled(git.cwd, path)) : [],
  );
  const pathsOf = (deleted: boolean): RawPath[] =>
    touched.filter(({ status, path }) => (status === "D") === deleted && !renamed.has(path)).map(({ path }) => path);
  await git.feed(["update-index", "-z", "--force-remove", "--stdin"], [...pathsOf(true), ...renamed]);
  await git.feed(["update-index", "-z", "--add", "--remove", "--replace", "--stdin"], [...pathsOf(false), ...fresh]);
  return { tree: await git.text(["write-tree"]), skipped, stored: [...touched.map(({ path }) => path), ...fresh] };
}

function sizeOf(path: Buffer): number | "gone" | "unusable" {
  try {
    const stats = lstatSync(path, { throwIfNoEntry: false });
    if (!stats) return "gone";
    if (stats.isSymbolicLink()) return 0;
    if (stats.isDirectory()) return "gone";
    accessSync(path, constants.R_OK);
    return stats.isFile() ? stats.size : "unusable";
  } catch {
    return "unusable";
  }
}

export function ignoredIn(git: Git): Promise<RawPath[]> {
  const wholeFolders = ["--directory", "--no-empty-directory"];
  return git.list(["ls-files", "-z", "--others", "--ignored", "--exclude-standard", ...wholeFolders]);
}

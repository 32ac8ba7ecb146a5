import { chmodSync, lstatSync, readdirSync, type Stats, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { type Git, GitError, onDisk, type RawPath, rawOf, readable } from "./git.ts";
import { type Difference, differences, setVersions, treeOf, type Version, withScratchIndex } from "./trees.ts";

export type Transplanted = { conflicts: string[] } | { written: Difference[] };

/**
 * Makes changes in the working tree, all or none. A file that is no longer as the change found it is a conflict, unless
 * `merge` is set and the two edits touch different lines. No index but a scratch one is touched.
 */
export function transplant(repository: Git, changes: Difference[], merge: boolean): Promise<Transplanted> {
  return withScratchIndex(repository, async (git, index) => {
    const removed = new Set(changes.filter(({ to }) => !to).map(({ path }) => path));
    const blocked = changes.filter(({ path, to }) => to && isBlocked(git.cwd, path, removed));
    if (blocked.length > 0) return { conflicts: blocked.map(({ path }) => readable(path)) };

    // Starting from the old versions lets git read line ends as it did for those.
    await setVersions(
      git,
      changes.map(({ path, from }) => [path, from]),
    );
    const expected = await git.text(["write-tree"]);
    const present = changes.map(({ path }) => path).filter((path) => kindAt(git.cwd, path) === "file");
    const absent = changes.map(({ path }) => path).filter((path) => kindAt(git.cwd, path) !== "file");
    await git.feed(["update-index", "-z", "--force-remove", "--stdin"], absent);
    await git.feed(["update-index", "-z", "--add", "--replace", "--stdin"], present);
    const current = await git.text(["write-tree"]);
    const drifted = new Map((await differences(git, expected, current)).map(({ path, to }) => [path, to]));

    const wanted: [RawPath, Version][] = [];
    const conflicts: string[] = [];
    for (const change of changes) {
      const found = drifted.has(change.path) ? drifted.get(change.path) : change.from;
      const isClean = found === change.from || found === change.to;
      const merged = !isClean && merge ? await mergeFile(git, change, found, dirname(index)) : undefined;
      if (isClean || merged) wanted.push([change.path, merged ?? change.to]);
      else conflicts.push(readable(change.path));
    }
    if (conflicts.length > 0) return { conflicts };

    const target = await treeOf(git, wanted);
    const modes = present.map((path) => [path, lstatSync(onDisk(git.cwd, path))] as const);
    await git.bytes(["read-tree", "-m", "-u", current, target]).catch(async (error) => {
      await rollBack(git, current, target);
      throw error;
    });
    for (const [path, before] of modes) keepPermissions(git.cwd, path, before);
    const written = await differences(git, current, target);
    // Git only warns about a file that it cannot remove.
    const stuck = written.find(({ path, to }) => !to && kindAt(git.cwd, path) === "file");
    if (!stuck) return { written };
    await rollBack(git, current, target);
    throw new GitError(`Cannot remove ${readable(stuck.path)}, so nothing was changed.`, "service");
  });
}

/** Git knows only whether a file is executable, and would leave a private one readable by all. */
function keepPermissions(root: string, path: RawPath, before: Stats): void {
  const now = kindAt(root, path) === "file" ? lstatSync(onDisk(root, path)) : undefined;
  if (!now?.isFile() || !before.isFile() || now.mode === before.mode) return;
  const executable = now.mode & 0o100 ? (before.mode & 0o444) >> 2 : 0;
  chmodSync(onDisk(root, path), (before.mode & 0o666) | executable);
}

/** Only files that are in the new state, or half written and gone, are put back. */
async function rollBack(git: Git, current: string, target: string): Promise<void> {
  await git.bytes(["read-tree", target]);
  await git.maybe(["read-tree", "--reset", "-u", current]);
}

/** What is at a path, following no link on the way. */
function kindAt(root: string, path: RawPath): "file" | "folder" | "nothing" {
  const parent = dirname(path);
  if (parent !== "." && kindAt(root, parent) !== "folder") return "nothing";
  const stats = lstatSync(onDisk(root, path), { throwIfNoEntry: false });
  return stats ? (stats.isDirectory() ? "folder" : "file") : "nothing";
}

/** A file stands where a folder is needed, or a folder with files in it where the file should go. */
function isBlocked(root: string, path: RawPath, removed: Set<RawPath>): boolean {
  for (let parent = dirname(path); parent !== "."; parent = dirname(parent)) {
    if (kindAt(root, parent) === "file" && !removed.has(parent)) return true;
  }
  if (kindAt(root, path) !== "folder") return false;
  const inside = readdirSync(join(root, readable(path)), { recursive: true, withFileTypes: true });
  return inside.some(
    (entry) => !entry.isDirectory() && !removed.has(rawOf(join(entry.parentPath, entry.name).slice(root.length + 1))),
  );
}

async function mergeFile(git: Git, { from, to }: Difference, found: Version, folder: string): Promise<Version> {
  const sides = [found, from, to].map((version) => version?.split(" ") ?? []);
  if (!sides.every(([mode]) => mode?.startsWith("100"))) return undefined;
  const files = ["found", "from", "to"].map((name) => join(folder, name));
  for (const [index, [, id = ""]] of sides.entries())
    writeFileSync(files[index] ?? "", await git.bytes(["cat-file", "blob", id]));
  if ((await git.maybe(["merge-file", "--quiet", ...files])) === undefined) return undefined;
  const [foundMode, fromMode, toMode] = sides.map(([mode]) => mode);
  return `${toMode === fromMode ? foundMode : toMode} ${await git.text(["hash-object", "-w", "--no-filters", files[0] ?? ""])}`;
}

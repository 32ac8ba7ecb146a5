import { randomUUID } from "node:crypto";
import { lchownSync, readdirSync, renameSync, rmdirSync, rmSync } from "node:fs";
import { DeputyError, messageOf } from "../core/errors.ts";
import { childOf, makeParents, parentOf, parentsOf, statsInside, yieldIfDue } from "./files.ts";
import { type Git, type GitError, onDisk, type RawPath, readable } from "./git.ts";
import {
  type Difference,
  idOf,
  isLink,
  isSameVersion,
  modeOf,
  type Version,
  type VersionStore,
  versionAt,
  withMode,
} from "./versions.ts";

/** A difference, with the store that holds both its versions. */
export type Edit = Difference & { store: VersionStore };

export type Transplanted = { conflicts: string[] } | { written: Difference[] };

/**
 * Makes edits in a folder, all or none. A file that is no longer as the edit found it is a conflict, unless `merger` is
 * given and the two touch different lines.
 */
export async function transplant(root: string, edits: Edit[], merger?: () => Git): Promise<Transplanted> {
  const removed = new Set(edits.filter(({ to }) => !to).map(({ path }) => path));
  const steps: Edit[] = [];
  const conflicts: string[] = [];
  for (const edit of edits) {
    await yieldIfDue();
    const found = await versionAt(root, edit.path);
    const wanted =
      edit.to && isBlocked(root, edit.path, removed) ? CONFLICT : await outcomeOf(root, edit, found, merger);
    if (wanted === CONFLICT) conflicts.push(readable(edit.path));
    else if (wanted !== found) steps.push({ ...edit, from: found, to: wanted });
  }
  if (conflicts.length > 0) return { conflicts };

  const begun: Edit[] = [];
  try {
    for (const step of removalsFirst(steps)) {
      await put(root, step);
      begun.push(step);
    }
  } catch (error) {
    const reversed = begun.map((step) => ({ ...step, from: step.to, to: step.from }));
    for (const step of removalsFirst(reversed)) await put(root, step);
    throw new DeputyError(`Nothing was changed, because a file could not be written: ${messageOf(error)}`, "service");
  }
  return { written: steps.map(({ path, from, to }) => ({ path, from, to })) };
}

/** Gives files these versions, whatever they hold. It is for a workspace, not for the user's files. */
export async function overwrite(root: string, edits: Omit<Edit, "from">[]): Promise<void> {
  for (const edit of removalsFirst(edits)) {
    if (statsInside(root, edit.path)?.isDirectory() && edit.to) rmSync(onDisk(root, edit.path), { recursive: true });
    await put(root, edit);
  }
}

/** A file may take the place of a folder, and a folder that of a file. */
function removalsFirst<T extends { to: Version }>(steps: T[]): T[] {
  return [...steps.filter(({ to }) => !to), ...steps.filter(({ to }) => to)];
}

const CONFLICT = Symbol("conflict");

async function outcomeOf(
  root: string,
  { path, from, to, store }: Edit,
  found: Version,
  merger?: () => Git,
): Promise<Version | typeof CONFLICT> {
  if (isSameVersion(found, from)) return to && withMode(to, modeAfter(found, from, to));
  if (isSameVersion(found, to)) return found;
  if (!merger || !found || !from || !to || [found, from, to].some(isLink)) return CONFLICT;
  const mode = modeAfter(found, from, to);
  if (idOf(found) === idOf(from)) return withMode(to, mode);
  await store.add(root, path);
  if (idOf(from) === idOf(to) || idOf(found) === idOf(to)) return withMode(found, mode);
  const merged = await mergeVersions({ from, to, store }, found, merger());
  return merged?.isClean ? merged.version : CONFLICT;
}

/** Makes an edit on top of another stored version. A conflict is marked in the text. Undefined unless all three are text. */
export async function mergeVersions(
  { from, to, store }: Omit<Edit, "path">,
  found: Version,
  git: Git,
): Promise<{ version: string; isClean: boolean } | undefined> {
  if (!found || !from || !to || [found, from, to].some(isLink)) return undefined;
  const files = [found, from, to].map((version) => store.fileOf(version));
  const labels = ["checkout", "base", "worker"].flatMap((label) => ["-L", label]);
  const { output, status } = await git.bytes(["merge-file", "--quiet", "--stdout", ...labels, ...files]).then(
    (bytes) => ({ output: bytes, status: 0 }),
    (error: GitError) => error,
  );
  // Up to 127, the status is the number of conflicts.
  if (!output || (status ?? 255) > 127) return undefined;
  return { version: store.addBytes(output, modeAfter(found, from, to).toString(8)), isClean: status === 0 };
}

/** A file keeps its own permissions, apart from those that the edit changes. A private file stays private. */
function modeAfter(found: Version, from: Version, to: string): number {
  if (isLink(to)) return modeOf(to);
  if (!found || isLink(found)) return modeOf(to) & ~process.umask();
  const changed = modeOf(from) ^ modeOf(to);
  const mode = (modeOf(found) & ~changed) | (modeOf(to) & changed);
  return mode & ~(changed & 0o111 & ~((mode & 0o444) >> 2));
}

/** A file is replaced in one step, so a build that reads it meanwhile sees the old one or the new. */
async function put(root: string, { path, to, store }: Omit<Edit, "from">): Promise<void> {
  await yieldIfDue();
  const before = statsInside(root, path);
  if (!to) return before && !before.isDirectory() ? remove(root, path) : undefined;
  if (before?.isDirectory()) removeEmptyFolder(root, path);
  makeParents(root, path);
  const draft = onDisk(root, childOf(parentOf(path), `.deputy-${randomUUID()}`));
  try {
    await store.write(to, draft);
    if (before && process.getuid?.() === 0) lchownSync(draft, before.uid, before.gid);
    renameSync(draft, onDisk(root, path));
  } catch (error) {
    rmSync(draft, { force: true });
    throw new Error(`${readable(path)} (${messageOf(error).split(",")[0]})`);
  }
}

/** As git does, it also removes the folders that this leaves empty. */
function remove(root: string, path: RawPath): void {
  rmSync(onDisk(root, path));
  try {
    for (const parent of parentsOf(path).slice(0, -1)) rmdirSync(onDisk(root, parent));
  } catch {
    // The folder holds something else.
  }
}

function removeEmptyFolder(root: string, path: RawPath): void {
  for (const name of readdirSync(onDisk(root, path), "latin1")) removeEmptyFolder(root, childOf(path, name));
  rmdirSync(onDisk(root, path));
}

/** A file stands where a folder is needed, or a folder with files in it where the file should go. */
function isBlocked(root: string, path: RawPath, removed: Set<RawPath>): boolean {
  const stays = (inner: RawPath): boolean =>
    statsInside(root, inner)?.isDirectory()
      ? readdirSync(onDisk(root, inner), "latin1").some((name) => stays(childOf(inner, name)))
      : !removed.has(inner);
  const isFileInTheWay = (parent: RawPath): boolean =>
    statsInside(root, parent)?.isDirectory() === false && stays(parent);
  return parentsOf(path).some(isFileInTheWay) || (statsInside(root, path)?.isDirectory() === true && stays(path));
}

import {
  chmodSync,
  close,
  constants,
  lchownSync,
  mkdirSync,
  openSync,
  readdirSync,
  renameSync,
  rmdirSync,
  rmSync,
} from "node:fs";
import { DeputyError, messageOf } from "../../core/errors.ts";
import { tryOr } from "../../system/files.ts";
import {
  childOf,
  isFile,
  isMisspelled,
  listedPath,
  makeParents,
  parentOf,
  parentsOf,
  type Stamp,
  stampAt,
  statsInside,
  statsOf,
  yieldIfDue,
} from "../files.ts";
import { onDisk, type RawPath, readable } from "../git/git.ts";
import { type Merge, modeAfter } from "./merge.ts";
import {
  type Difference,
  idOf,
  isLink,
  isSameVersion,
  type Version,
  type VersionStore,
  versionAt,
  withMode,
} from "./versions.ts";

/** One fixed name is enough, as files are written one at a time. It also lets recovery find a crash's leftover. */
const TEMP_NAME = ".deputy-draft";

/** A difference, with the store that holds both its versions. */
export type Edit = Difference & { store: VersionStore };

/** A planned edit. `stamp` identifies the file's state when the plan was made. */
export type Step = Edit & { stamp?: Stamp };

/** A folder's permissions before and after. Undefined where there is no such folder. */
export interface FolderEdit {
  path: RawPath;
  from?: number;
  to?: number;
}

/** Plans how to make the edits in a folder. A file that has changed since its edit was made is merged. */
export async function planSteps(
  root: string,
  edits: Edit[],
  merge?: Merge,
): Promise<{ steps: Step[]; conflicts: Edit[] }> {
  const removed = new Set(edits.filter(({ to }) => !to).map(({ path }) => path));
  const steps: Step[] = [];
  const conflicts: Edit[] = [];
  for (const edit of edits) {
    await yieldIfDue();
    const stamp = stampAt(root, edit.path);
    const found = await versionAt(root, edit.path);
    const wanted =
      edit.to && isBlocked(root, edit.path, removed) ? CONFLICT : await outcomeOf(root, edit, found, merge);
    if (wanted === CONFLICT) conflicts.push(edit);
    else if (wanted !== found) steps.push({ ...edit, from: found, to: wanted, stamp: found && stamp });
  }
  return { steps, conflicts };
}

/** Takes all the steps or none. */
export async function applySteps(root: string, steps: Step[], folders: FolderEdit[] = []): Promise<void> {
  const taken: Edit[] = [];
  try {
    await write(root, steps, folders, taken);
  } catch (error) {
    await write(root, taken.map(reversed), folders.map(reversed));
    throw new DeputyError(`Nothing was changed, because a file could not be written: ${messageOf(error)}`, "service");
  }
}

/** Finishes the steps that a crash interrupted. A file that the user has changed since is left alone. */
export async function finishSteps(root: string, steps: Edit[], folders: FolderEdit[]): Promise<void> {
  for (const folder of new Set(steps.map(({ path }) => parentOf(path))))
    if (statsInside(root, childOf(folder, TEMP_NAME))) rmSync(onDisk(root, childOf(folder, TEMP_NAME)));
  await applySteps(root, (await planSteps(root, steps)).steps, folders);
}

/** Writes these versions over whatever is there. Use it only on a workspace, never on the user's files. */
export async function overwrite(root: string, edits: Omit<Edit, "from">[]): Promise<void> {
  for (const { path, to } of edits)
    if (to && statsInside(root, path)?.isDirectory()) rmSync(onDisk(root, path), { recursive: true });
  await write(root, edits, []);
}

export const reversed = <T extends { from?: unknown; to?: unknown }>(edit: T): T => ({
  ...edit,
  from: edit.to,
  to: edit.from,
  stamp: undefined,
});

/** Removals come first: a file may take the place of a folder, and a folder that of a file. */
async function write<T extends Omit<Step, "from">>(
  root: string,
  steps: T[],
  folders: FolderEdit[],
  taken: T[] = [],
): Promise<void> {
  const wanted = folders.filter(({ to }) => to !== undefined).sort((a, b) => a.path.length - b.path.length);
  const stays = new Set(wanted.map(({ path }) => path));
  const take = async (step: T): Promise<void> => {
    await yieldIfDue();
    if (isFile(step.stamp) && step.stamp !== stampAt(root, step.path))
      throw new Error(`${readable(step.path)} (it changed meanwhile)`);
    if (step.to) await replaceFile(root, step.path, step.to, step.store);
    else remove(root, step.path, stays);
    taken.push(step);
  };
  const modeAt = (path: RawPath): number | undefined => {
    const stats = statsInside(root, path);
    return stats?.isDirectory() ? stats.mode & 0o7777 : undefined;
  };

  const changing = wanted.filter(({ path, from, to }) => from !== to && modeAt(path) === from);
  // While its files are written, a folder has its final permissions plus full access for its owner.
  for (const { path, from, to = 0 } of changing) if (from !== undefined) chmodSync(onDisk(root, path), to | 0o700);
  for (const step of steps) if (!step.to) await take(step);
  for (const { path, to = 0 } of changing) {
    if (statsOf(root, path) || parentsOf(path).some((parent) => statsOf(root, parent)?.isDirectory() === false))
      continue;
    mkdirSync(onDisk(root, path), { recursive: true, mode: to | 0o700 });
    copyOwner(parentOf(path), root, path);
  }
  for (const step of steps) if (step.to) await take(step);
  for (const { path, to = 0 } of changing.toReversed())
    if (modeAt(path) !== undefined) chmodSync(onDisk(root, path), to);
  for (const { path, to } of folders)
    if (to === undefined && modeAt(path) !== undefined) removeIfEmpty(root, path, stays);
}

const CONFLICT = Symbol("conflict");

async function outcomeOf(root: string, edit: Edit, found: Version, merge?: Merge): Promise<Version | typeof CONFLICT> {
  const { path, from, to, store } = edit;
  if (isSameVersion(found, from)) return to && withMode(to, modeAfter(found, from, to));
  if (isSameVersion(found, to)) return found;
  if (!merge || !found || !from || !to || [found, from, to].some(isLink)) return CONFLICT;
  const mode = modeAfter(found, from, to);
  if (idOf(found) === idOf(from)) return withMode(to, mode);
  await store.add(root, path);
  if (idOf(from) === idOf(to) || idOf(found) === idOf(to)) return withMode(found, mode);
  const merged = await merge(edit, found);
  return merged?.isClean ? merged.version : CONFLICT;
}

/** A file is replaced in one step, so a build that reads it meanwhile sees the old one or the new. */
async function replaceFile(root: string, path: RawPath, version: string, store: VersionStore): Promise<void> {
  if (statsInside(root, path)?.isDirectory()) removeEmptyFolder(root, path);
  makeParents(root, path);
  const temp = childOf(parentOf(path), TEMP_NAME);
  try {
    if (statsOf(root, temp)) rmSync(onDisk(root, temp));
    await store.write(version, onDisk(root, temp));
    const old = statsOf(root, path);
    copyOwner(old ? path : parentOf(path), root, temp);
    (old?.isFile() ? renameOver : renameSync)(onDisk(root, temp), onDisk(root, path));
  } catch (error) {
    rmSync(onDisk(root, temp), { force: true });
    throw new Error(`${readable(path)} (${messageOf(error).split(",")[0]})`);
  }
}

/** Freeing the old file's blocks can wait for the disk. That happens when it is closed, which another thread does. */
function renameOver(from: Buffer, to: Buffer): void {
  const old = tryOr(undefined, () => openSync(to, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK));
  try {
    renameSync(from, to);
  } finally {
    if (old !== undefined) close(old, () => {});
  }
}

/** When root writes a file, it keeps the owner of `source`, so that the user does not lose access. */
function copyOwner(source: RawPath, root: string, path: RawPath): void {
  const stats = process.getuid?.() === 0 ? statsOf(root, source) : undefined;
  if (stats && stats.uid + stats.gid > 0) lchownSync(onDisk(root, path), stats.uid, stats.gid);
}

/** Removes a file and, as git does, the folders that this leaves empty. */
function remove(root: string, path: RawPath, stays: Set<RawPath>): void {
  if (statsInside(root, path)?.isDirectory() !== false) return;
  rmSync(onDisk(root, path));
  removeIfEmpty(root, parentOf(path), stays);
}

function removeIfEmpty(root: string, folder: RawPath, stays: Set<RawPath>): void {
  try {
    for (let path = folder; path !== "" && !stays.has(path); path = parentOf(path)) rmdirSync(onDisk(root, path));
  } catch {
    // The folder holds something else.
  }
}

function removeEmptyFolder(root: string, path: RawPath): void {
  for (const name of readdirSync(onDisk(root, path), "latin1")) removeEmptyFolder(root, childOf(path, name));
  rmdirSync(onDisk(root, path));
}

/**
 * Whether a file is where a parent folder must go, or a non-empty folder is where the file must go. So is anything that
 * has one of their names in another spelling.
 */
function isBlocked(root: string, path: RawPath, removed: Set<RawPath>): boolean {
  const stays = (inner: RawPath): boolean =>
    statsInside(root, inner)?.isDirectory()
      ? readdirSync(onDisk(root, inner), "latin1").some((name) => stays(childOf(inner, name)))
      : !removed.has(inner);
  return [path, ...parentsOf(path)].some((one) => {
    const stats = statsInside(root, one);
    if (stats && isMisspelled(root, one, stats)) return stays(listedPath(root, one));
    return stats?.isDirectory() === (one === path) && stays(one);
  });
}

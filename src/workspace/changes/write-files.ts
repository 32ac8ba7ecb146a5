import { chmodSync, lchownSync, mkdirSync, readdirSync, renameSync, rmdirSync, rmSync } from "node:fs";
import { DeputyError, messageOf } from "../../core/errors.ts";
import {
  childOf,
  isFile,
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

/** Files are written one at a time, so one name does for all, and a draft that a crash left can be found. */
const DRAFT = ".deputy-draft";

/** A difference, with the store that holds both its versions. */
export type Edit = Difference & { store: VersionStore };

/** An edit of a file as it is now, which `stamp` identifies. */
export type Step = Edit & { stamp?: Stamp };

/** A folder's permissions before and after. Undefined where there is no such folder. */
export interface FolderEdit {
  path: RawPath;
  from?: number;
  to?: number;
}

/** Works out what edits come to in a folder. A file that is no longer as its edit found it has to be merged. */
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
    else if (wanted !== found) steps.push({ ...edit, from: found, to: wanted, stamp });
  }
  return { steps, conflicts };
}

/** Takes all the steps or none. */
export async function takeSteps(root: string, steps: Step[], folders: FolderEdit[] = []): Promise<void> {
  const taken: Edit[] = [];
  try {
    await write(root, steps, folders, taken);
  } catch (error) {
    await write(root, taken.map(reversed), folders.map(reversed));
    throw new DeputyError(`Nothing was changed, because a file could not be written: ${messageOf(error)}`, "service");
  }
}

/** Takes those steps that a crash came before. A file that is at neither end has been changed since, and stays. */
export async function finishSteps(root: string, steps: Edit[], folders: FolderEdit[]): Promise<void> {
  for (const folder of new Set(steps.map(({ path }) => parentOf(path))))
    if (statsInside(root, childOf(folder, DRAFT))) rmSync(onDisk(root, childOf(folder, DRAFT)));
  await takeSteps(root, (await planSteps(root, steps)).steps, folders);
}

/** Gives files these versions, whatever they hold. It is for a workspace, not for the user's files. */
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
    if (step.to) await put(root, step.path, step.to, step.store);
    else remove(root, step.path, stays);
    taken.push(step);
  };
  const modeAt = (path: RawPath): number | undefined => {
    const stats = statsInside(root, path);
    return stats?.isDirectory() ? stats.mode & 0o7777 : undefined;
  };

  const changing = wanted.filter(({ path, from, to }) => from !== to && modeAt(path) === from);
  // Until its files are in, a folder must be open to its owner, and to nobody whom it will be closed to.
  for (const { path, from, to = 0 } of changing) if (from !== undefined) chmodSync(onDisk(root, path), to | 0o700);
  for (const step of steps) if (!step.to) await take(step);
  for (const { path, to = 0 } of changing) {
    if (statsOf(root, path) || parentsOf(path).some((parent) => statsOf(root, parent)?.isDirectory() === false))
      continue;
    mkdirSync(onDisk(root, path), { recursive: true, mode: to | 0o700 });
    takeOwnerOf(parentOf(path), root, path);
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
async function put(root: string, path: RawPath, version: string, store: VersionStore): Promise<void> {
  if (statsInside(root, path)?.isDirectory()) removeEmptyFolder(root, path);
  makeParents(root, path);
  const draft = childOf(parentOf(path), DRAFT);
  try {
    if (statsOf(root, draft)) rmSync(onDisk(root, draft));
    await store.write(version, onDisk(root, draft));
    takeOwnerOf(statsOf(root, path) ? path : parentOf(path), root, draft);
    renameSync(onDisk(root, draft), onDisk(root, path));
  } catch (error) {
    rmSync(onDisk(root, draft), { force: true });
    throw new Error(`${readable(path)} (${messageOf(error).split(",")[0]})`);
  }
}

/** Root's writes must not take a user's files from them. */
function takeOwnerOf(model: RawPath, root: string, path: RawPath): void {
  const stats = process.getuid?.() === 0 ? statsOf(root, model) : undefined;
  if (stats && stats.uid + stats.gid > 0) lchownSync(onDisk(root, path), stats.uid, stats.gid);
}

/** As git does, it also removes the folders that this leaves empty. */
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

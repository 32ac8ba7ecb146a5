import { join, relative } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { Change } from "../../core/run/run.ts";
import { type RawPath, rawOf, readable } from "../git/git.ts";
import { type GitChange, mergeGitChanges, mergeMoves } from "../git/ref-changes.ts";
import { mergeByLine } from "./merge.ts";
import { type Difference, isSameVersion, type Version, type VersionStore } from "./versions.ts";
import type { FolderEdit } from "./write-files.ts";

/** One file of a change set. `landed` is the version that the checkout was last given, or else `base`. */
export interface ChangedFile {
  path: RawPath;
  base?: string;
  tip?: string;
  landed?: string;
  /** Earlier bases that undo cannot restore, because the user has since edited the same lines as the run. */
  formerBases?: string[];
  /** The applied runs that started from this change, and changed the same file. */
  overwrittenBy?: string[];
  /** Set if the last of them left the file as it was before this change. */
  isRevertedOnTop?: true;
  /** Set if the change had landed, and the user has taken it back by hand. An apply skips it while it `stays-out`. */
  takenBack?: "seen" | "stays-out";
}

/** `files` are the changes inside the git folder. */
export type RepositoryChange = GitChange & { files: Difference[] };

/** What a run changed. It is stored in the run's record, and the versions in the run's folder. */
export interface ChangeSet {
  /** The folder of the checkout that the paths are relative to. */
  root: string;
  files: ChangedFile[];
  state: "applied" | "unapplied" | "undone";
  /** For a run with a branch: the last commit that `files` include. */
  commit?: string;
  /** For a writer in place, by absolute path: its changes to folders, and to each git folder. */
  folders?: FolderEdit[];
  repositories?: Record<RawPath, RepositoryChange>;
}

export type Direction = "apply" | "undo";

export const emptyChangeSet = (root: string): ChangeSet => ({ root, files: [], state: "unapplied" });

export const isPending = ({ tip, landed }: ChangedFile): boolean => tip !== landed;

export const staysOut = ({ takenBack }: ChangedFile): boolean => takenBack === "stays-out";
export const isToLand = (file: ChangedFile): boolean => isPending(file) && !staysOut(file);

/** Whether git seems to have thrown these changes away. It leaves new files, so they count only if there are no others. */
export function isThrownAway(files: ChangedFile[], isGone: (file: ChangedFile) => boolean): boolean {
  const old = files.filter(({ base }) => base);
  return files.length > 0 && (old.length > 0 ? old : files).every(isGone);
}

/** Decides whether the next apply leaves out what the user has taken back. It never leaves out the whole set. */
export function withTakenBack(set: ChangeSet, isWanted: boolean): ChangeSet {
  if (!set.files.some(({ takenBack }) => takenBack)) return set;
  const lands = isWanted || isThrownAway(set.files, ({ base, landed }) => base === landed);
  const files = set.files.map(
    (file): ChangedFile => ({ ...file, takenBack: file.takenBack && (lands ? "seen" : "stays-out") }),
  );
  return { ...set, files, state: set.state === "undone" ? "undone" : files.some(isToLand) ? "unapplied" : "applied" };
}

/** The set's changes, from base to tip. */
export function differencesOf({ files }: ChangeSet): Difference[] {
  return files.filter(({ base, tip }) => base !== tip).map(({ path, base, tip }) => ({ path, from: base, to: tip }));
}

/** What an apply or an undo has to do to the checkout. */
export function stepsTo({ files }: ChangeSet, direction: Direction): Difference[] {
  return files
    .filter((file) => !staysOut(file))
    .map(({ path, base, tip, landed }) => ({ path, from: landed, to: direction === "apply" ? tip : base }))
    .filter(({ from, to }) => from !== to);
}

/** Records an apply or an undo. The files in `left` were not written. */
export function afterLanding(set: ChangeSet, direction: Direction, left?: Set<RawPath>): ChangeSet {
  const files = set.files.map((file) =>
    left?.has(file.path) || (direction === "apply" && staysOut(file))
      ? file
      : { ...file, landed: direction === "apply" ? file.tip : file.base, takenBack: undefined },
  );
  return { ...set, files: files.filter(isWorthKeeping), state: direction === "apply" ? "applied" : "undone" };
}

export const hasChanges = ({ files, folders = [], repositories = {} }: ChangeSet): boolean =>
  files.length + folders.length + Object.keys(repositories).length > 0;

/** Drops the changes that the user has undone, for an attempt that starts again from the checkout. */
export function withoutUndone(set: ChangeSet): ChangeSet {
  if (set.state !== "undone") return set;
  const files = set.files.flatMap((file) =>
    file.base !== file.landed ? file : file.formerBases ? { ...file, tip: file.base } : [],
  );
  return { root: set.root, files, state: files.length > 0 ? "applied" : "unapplied" };
}

/** Adds changes with paths relative to `folder`. Someone else's edits between two changes stay out of the set. */
export function withChanges(
  set: ChangeSet,
  folder: string,
  changes: Difference[],
  origin: ChangeOrigin,
  store: VersionStore,
): ChangeSet {
  if (changes.length === 0) return set;
  const fits = changes.every(({ path }) => isWithin(rawOf(set.root), join(rawOf(folder), path)));
  const root = fits ? set.root : folder;
  const moved = (from: string, path: RawPath): RawPath => relative(rawOf(root), join(rawOf(from), path));
  const files = new Map(set.files.map((file) => [moved(set.root, file.path), file]));
  for (const change of changes) {
    const path = moved(folder, change.path);
    const earlier = files.get(path);
    const continuesEarlier =
      earlier && (isSameVersion(earlier.tip, change.from) || (origin === "private" && isPending(earlier)));
    const before = continuesEarlier ? earlier : rebaseOnOutsideEdit(earlier, change.from, store);
    const landed = origin === "checkout" ? change.to : before.landed;
    files.set(path, { ...before, path, tip: change.to, landed, takenBack: undefined });
  }
  const kept = [...files].map(([path, file]) => ({ ...file, path })).filter(isWorthKeeping);
  kept.sort((a, b) => (a.path < b.path ? -1 : 1));
  return { ...set, root, files: kept, state: kept.some(isToLand) || kept.length === 0 ? "unapplied" : "applied" };
}

/** Keeps the old versions of files whose changes an undo leaves alone, because they may be the user's. */
export function withFormerBases(set: ChangeSet, folder: string, changes: Difference[]): ChangeSet {
  const listed = new Set(set.files.map(({ path }) => path));
  const more = changes.flatMap(({ path: inFolder, from }): ChangedFile[] => {
    const path = relative(rawOf(set.root), join(rawOf(folder), inFolder));
    return from && !listed.has(path) ? [{ path, base: from, tip: from, landed: from, formerBases: [from] }] : [];
  });
  return more.length > 0 ? { ...set, files: [...set.files, ...more], state: "applied" } : set;
}

/** For a file that someone else has edited: the new base is `found` with the run's earlier change reverted. */
export function rebaseOnOutsideEdit(
  earlier: ChangedFile | undefined,
  found: Version,
  store: VersionStore,
): Omit<ChangedFile, "path"> {
  if (!earlier || isSameVersion(earlier.base, found) || earlier.base === earlier.landed)
    return { base: found, landed: found, formerBases: earlier?.formerBases };
  const merged = mergeByLine({ from: earlier.landed, to: earlier.base, store }, found);
  const former = [...(earlier.formerBases ?? []), ...(merged?.isClean || !earlier.base ? [] : [earlier.base])];
  return { base: merged?.version ?? found, landed: found, formerBases: former.length > 0 ? former : undefined };
}

/** Adds what a writer in place did besides changing files. */
export function withOtherChanges(
  set: ChangeSet,
  later: Required<Pick<ChangeSet, "folders" | "repositories">>,
): ChangeSet {
  const joined = <T extends FolderEdit | Difference>(earlier: T[] = [], more: T[]): T[] => {
    const all = new Map(earlier.map((edit) => [edit.path, edit]));
    for (const edit of more) all.set(edit.path, mergeMoves(all.get(edit.path), edit));
    return [...all.values()].filter(({ from, to }) => from !== undefined || to !== undefined);
  };
  const repositories = { ...set.repositories };
  for (const [gitDir, change] of Object.entries(later.repositories)) {
    const earlier = repositories[gitDir];
    repositories[gitDir] = { ...mergeGitChanges(earlier, change), files: joined(earlier?.files, change.files) };
  }
  const next = { ...set, folders: joined(set.folders, later.folders), repositories };
  return set.files.length === 0 && hasChanges(next) ? { ...next, state: "applied" } : next;
}

type ChangeOrigin = "checkout" | "private";

export const isWorthKeeping = ({ base, tip, landed, formerBases }: ChangedFile): boolean =>
  base !== tip || landed !== tip || formerBases !== undefined;

export const versionsOf = ({ base, tip, landed, formerBases = [] }: ChangedFile): Version[] => [
  base,
  tip,
  landed,
  ...formerBases,
];

export function versionsIn({ files, repositories = {} }: ChangeSet): Version[] {
  const inGit = Object.values(repositories).flatMap((change) => change.files.flatMap(({ from, to }) => [from, to]));
  return [...files.flatMap(versionsOf), ...inGit];
}

export function changeOf({ path, from, to }: Difference): Change {
  return { path: readable(path), status: from === undefined ? "added" : to === undefined ? "deleted" : "modified" };
}

/** The list that a caller is shown, relative to the run's folder. */
export function changesIn(set: ChangeSet, cwd: string): Change[] {
  return differencesOf(set)
    .map(changeOf)
    .map((change) => ({ ...change, path: relative(cwd, join(set.root, change.path)) }));
}

/** Makes the checkout's version `found` the base of a file, after `tip` was merged with it. */
export function rebased(set: ChangeSet, path: RawPath, found: Version, tip: Version): ChangeSet {
  const files = set.files.map((file) => (file.path === path ? { ...file, base: found, landed: found, tip } : file));
  return { ...set, files: files.filter(isWorthKeeping) };
}

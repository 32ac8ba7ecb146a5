import { join, relative } from "node:path";
import { isWithin } from "../core/paths.ts";
import type { Change } from "../core/run.ts";
import { type RawPath, rawOf, readable } from "./git.ts";
import { type Difference, isSameVersion, type Version } from "./versions.ts";

/** One file of a change set. `landed` is the version that the checkout was last given, or else `base`. */
export interface ChangedFile {
  path: RawPath;
  base?: string;
  tip?: string;
  landed?: string;
}

/** What a run changed. It is stored in the run's record, and the versions in the run's folder. */
export interface ChangeSet {
  /** The folder of the checkout that the paths are relative to. */
  root: string;
  files: ChangedFile[];
  state: "applied" | "unapplied" | "undone";
  /** For a run with a branch: the commit of it that `files` are up to date with. */
  commit?: string;
}

export type Direction = "apply" | "undo";

export const emptyChangeSet = (root: string): ChangeSet => ({ root, files: [], state: "unapplied" });

export const isPending = ({ tip, landed }: ChangedFile): boolean => tip !== landed;

/** From the base to the tip. */
export function differencesOf({ files }: ChangeSet): Difference[] {
  return files.filter(({ base, tip }) => base !== tip).map(({ path, base, tip }) => ({ path, from: base, to: tip }));
}

/** What an apply or an undo has to do to the checkout. */
export function stepsTo({ files }: ChangeSet, direction: Direction): Difference[] {
  return files
    .map(({ path, base, tip, landed }) => ({ path, from: landed, to: direction === "apply" ? tip : base }))
    .filter(({ from, to }) => from !== to);
}

export function afterLanding(set: ChangeSet, direction: Direction): ChangeSet {
  const files = set.files.map((file) => ({ ...file, landed: direction === "apply" ? file.tip : file.base }));
  return { ...set, files: files.filter(matters), state: direction === "apply" ? "applied" : "undone" };
}

/** For a worker that starts from the checkout: what the user has taken back is no longer part of its work. */
export function withoutUndone(set: ChangeSet): ChangeSet {
  return set.state === "undone" ? emptyChangeSet(set.root) : set;
}

/**
 * Adds changes, whose paths are relative to `folder`. A change to a file that someone else has changed since the run last did
 * starts afresh, so an undo spares that edit.
 */
export function withChanges(set: ChangeSet, folder: string, changes: Difference[], where: Place): ChangeSet {
  if (changes.length === 0) return set;
  const fits = changes.every(({ path }) => isWithin(rawOf(set.root), join(rawOf(folder), path)));
  const root = fits ? set.root : folder;
  const moved = (from: string, path: RawPath): RawPath => relative(rawOf(root), join(rawOf(from), path));
  const files = new Map(set.files.map((file) => [moved(set.root, file.path), file]));
  for (const change of changes) {
    const path = moved(folder, change.path);
    const earlier = files.get(path);
    const goesOn = earlier && (isSameVersion(earlier.tip, change.from) || (where === "private" && isPending(earlier)));
    const { base, landed } = goesOn ? earlier : { base: change.from, landed: change.from };
    files.set(path, { path, base, tip: change.to, landed: where === "checkout" ? change.to : landed });
  }
  const kept = [...files].map(([path, file]) => ({ ...file, path })).filter(matters);
  kept.sort((a, b) => (a.path < b.path ? -1 : 1));
  return { ...set, root, files: kept, state: kept.some(isPending) || kept.length === 0 ? "unapplied" : "applied" };
}

/** Where changes were made. */
export type Place = "checkout" | "private";

const matters = ({ base, tip, landed }: ChangedFile): boolean => base !== tip || landed !== tip;

export const versionsIn = ({ files }: ChangeSet): Version[] => files.flatMap((one) => [one.base, one.tip, one.landed]);

export function changeOf({ path, from, to }: Difference): Change {
  return { path: readable(path), status: from === undefined ? "added" : to === undefined ? "deleted" : "modified" };
}

/** The list that a caller is shown, relative to the run's folder. */
export function changesIn(set: ChangeSet, cwd: string): Change[] {
  return differencesOf(set)
    .map(changeOf)
    .map((change) => ({ ...change, path: relative(cwd, join(set.root, change.path)) }));
}

/** Takes in that a file's tip now holds the checkout's version `found`, with whatever the user did to that. */
export function rebased(set: ChangeSet, path: RawPath, found: Version, tip: Version): ChangeSet {
  const files = set.files.map((file) => (file.path === path ? { path, base: found, landed: found, tip } : file));
  return { ...set, files: files.filter(matters) };
}

import { readFileSync } from "node:fs";
import { diffArrays } from "diff";
import { statsOf } from "../files.ts";
import { type Git, type GitError, onDisk, type RawPath } from "../git/git.ts";
import { isLink, isSameVersion, modeOf, type Version, type VersionStore } from "./versions.ts";

const MAX_TEXT_BYTES = 16 * 2 ** 20;
const DIFF_LIMIT_MS = 1000;

/** One conflict that Deputy has marked, with the lines of the checkout and those of the worker. */
export const CONFLICT = /^<{7} checkout\r?\n([\s\S]*?)^={7}\r?\n([\s\S]*?)^>{7} worker\b\r?\n?/gm;

/** A change from one stored version to another. */
interface Delta {
  from: Version;
  to: Version;
  store: VersionStore;
}

interface Merged {
  version: string;
  isClean: boolean;
}

/** Applies a delta on top of the stored version `found`. Undefined unless all three versions are text. */
export type Merge = (
  delta: Delta & { path: RawPath },
  found: Version,
) => Promise<Merged | undefined> | Merged | undefined;

/** Merges as git does: changes to neighbouring lines conflict, and conflicts are marked in the text. */
export async function mergeWithGit(delta: Delta, found: Version, git: Git): Promise<Merged | undefined> {
  const { from, store } = delta;
  const merged = await mergeFiles(delta, found, git);
  const text = merged?.isClean === false ? storedText(store, found) : undefined;
  if (!text?.match(CONFLICT) || storedText(store, from)?.match(CONFLICT)) return merged;
  // The file has the conflict of a run that this change builds on. Changing that run's side keeps markers from nesting.
  const [ours, theirs, neither] = ["$1", "$2", "=======\n"].map((side) =>
    store.addBytes(Buffer.from(text.replace(CONFLICT, side), "latin1"), modeOf(found).toString(8)),
  );
  const onTop = await mergeFiles(delta, theirs, git);
  return onTop?.isClean ? await mergeFiles({ from: neither, to: onTop.version, store }, ours, git) : merged;
}

async function mergeFiles({ from, to, store }: Delta, found: Version, git: Git): Promise<Merged | undefined> {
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

/** Puts a change on top of `found`, to show a worker its conflicts. A file that one side lacks counts as empty. */
export async function mergeForWorker(
  { from, to, store }: Delta,
  found: Version,
  git: Git,
): Promise<Merged | undefined> {
  if ([from, to].some((one) => isSameVersion(found, one))) return undefined;
  const [ours, base, theirs] = [found, from, to].map((one) => one ?? store.addBytes(Buffer.alloc(0), "100644"));
  return await mergeWithGit({ from: base, to: theirs, store }, ours, git);
}

/** The merge for undo: only changes to the same lines conflict, and there the lines of `found` win. */
export function mergeByLine({ from, to, store }: Delta, found: Version): Merged | undefined {
  const [base, ours, theirs] = [from, found, to].map((version) => storedText(store, version));
  const merged = mergeTexts(base, ours, theirs);
  if (!merged || !to) return undefined;
  const version = store.addBytes(Buffer.from(merged.text, "latin1"), modeAfter(found, from, to).toString(8));
  return { version, isClean: merged.isClean };
}

/** True if a text holds all of a change, false if it holds none, and undefined if that is unclear. */
export function holdsChange([before, after]: (string | undefined)[], text: string | undefined): boolean | undefined {
  if (text !== undefined && text === after && before !== after) return true;
  const [applied, reverted] = [mergeTexts(before, text, after), mergeTexts(after, text, before)];
  if (!applied || !reverted || before === after) return undefined;
  if (applied.isClean && applied.text === text) return true;
  if (reverted.isClean && reverted.text === text) return false;
  return applied.isClean === reverted.isClean ? undefined : reverted.isClean;
}

export const storedText = (store: VersionStore, version: Version): string | undefined =>
  version && textOf(store.fileOf(version), "", version);

/** Reads a file as latin1. Undefined for a link, a binary file or one that is too large to merge. */
export function textOf(folder: string, name: string, version: Version): string | undefined {
  const size = version && !isLink(version) ? statsOf(folder, name)?.size : undefined;
  if (size === undefined || size > MAX_TEXT_BYTES) return undefined;
  const text = readFileSync(onDisk(folder, name), "latin1");
  return text.includes("\0") ? undefined : text;
}

/** Replaces the lines from `start` up to `end` with `text`. */
interface Hunk {
  start: number;
  end: number;
  text: string;
}

export function mergeTexts(
  base?: string,
  ours?: string,
  theirs?: string,
): { text: string; isClean: boolean } | undefined {
  if (base === undefined || ours === undefined || theirs === undefined) return undefined;
  const lines = linesOf(base);
  const [own, other] = [ours, theirs].map((text) => hunksOf(lines, linesOf(text)));
  if (!own || !other) return undefined;
  const overlap = (a: Hunk, b: Hunk): boolean =>
    (a.start < b.end && b.start < a.end) || (a.start === b.start && a.end === b.end);
  const isSame = (a: Hunk, b: Hunk): boolean => a.start === b.start && a.end === b.end && a.text === b.text;
  const fresh = other.filter((hunk) => !own.some((one) => isSame(one, hunk)));
  const taken = fresh.filter((hunk) => !own.some((one) => overlap(one, hunk)));
  let text = "";
  let at = 0;
  for (const hunk of [...own, ...taken].sort((a, b) => a.start - b.start || a.end - b.end)) {
    text += lines.slice(at, hunk.start).join("");
    // A last line that has no line end would run into the next.
    if (hunk.text !== "" && text !== "" && !text.endsWith("\n")) return { text: ours, isClean: false };
    text += hunk.text;
    at = hunk.end;
  }
  return { text: text + lines.slice(at).join(""), isClean: taken.length === fresh.length };
}

const linesOf = (text: string): string[] => text.match(/[^\n]*\n|[^\n]+/g) ?? [];

function hunksOf(before: string[], after: string[]): Hunk[] | undefined {
  const parts = diffArrays(before, after, { timeout: DIFF_LIMIT_MS });
  const hunks: Hunk[] = [];
  let at = 0;
  for (const { added, removed, value } of parts ?? []) {
    if ((added || removed) && hunks.at(-1)?.end !== at) hunks.push({ start: at, end: at, text: "" });
    if (!added) at += value.length;
    const hunk = hunks.at(-1);
    if (hunk && removed) hunk.end = at;
    if (hunk && added) hunk.text += value.join("");
  }
  return parts && hunks;
}

/** The file's own permissions, with only the bits that the change flips. A private file stays private. */
export function modeAfter(found: Version, from: Version, to: string): number {
  if (isLink(to) || !found || isLink(found)) return modeOf(to);
  const changed = modeOf(from) ^ modeOf(to);
  const mode = (modeOf(found) & ~changed) | (modeOf(to) & changed);
  return mode & ~(changed & 0o111 & ~((mode & 0o444) >> 2));
}

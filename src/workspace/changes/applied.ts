import { yieldIfDue } from "../files.ts";
import type { Git } from "../git/git.ts";
import { type ChangedFile, type ChangeSet, isPending } from "./change-set.ts";
import { holdsChange, textOf } from "./merge.ts";
import { idOf, isSameVersion, type Version, type VersionStore, versionAt } from "./versions.ts";

/**
 * Reads from the checkout's files how much of a change set they hold. The user may have merged it by hand, or thrown it away.
 * `git` and `since` say where to look for a version that was committed and has moved on from there.
 */
export async function readApplied(
  set: ChangeSet,
  store: VersionStore,
  git: () => Git,
  since: number,
): Promise<ChangeSet> {
  let history: Promise<string | undefined> | undefined;
  const wasCommitted = async (version: Version): Promise<boolean> => {
    history ??= git().maybe([
      "log",
      `--since=@${Math.floor(since / 1000) - 1}`,
      "--raw",
      "--no-abbrev",
      "--no-renames",
      "--no-show-signature",
      "--format=",
    ]);
    return version !== undefined && (await history)?.includes(`${idOf(version)} `) === true;
  };
  const files: ChangedFile[] = [];
  for (const file of set.files) {
    await yieldIfDue();
    const landed = await landedIn(set.root, file, store);
    const isHistory = landed !== file.landed && !isPending(file) && (await wasCommitted(file.tip));
    files.push(landed === file.landed || isHistory ? file : { ...file, landed });
  }
  if (files.every((file, place) => file === set.files[place])) return set;
  const isGone = set.state !== "unapplied" && files.every(({ base, landed }) => base === landed);
  return { ...set, files, state: isGone ? "undone" : files.some(isPending) ? "unapplied" : "applied" };
}

/** Where the file cannot tell, as when its changed lines have been changed again, the record stands. */
async function landedIn(root: string, { path, base, tip, landed }: ChangedFile, store: VersionStore): Promise<Version> {
  const found = await versionAt(root, path);
  const ends = [landed, tip, base];
  const place = ends.includes(found) ? ends.indexOf(found) : ends.findIndex((end) => isSameVersion(end, found));
  if (place >= 0) return ends[place];
  const isThere = holdsChange({ from: base, to: tip, store }, textOf(root, path, found));
  return isThere === undefined ? landed : isThere ? tip : base;
}

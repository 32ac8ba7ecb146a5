import { yieldIfDue } from "../files.ts";
import type { Git } from "../git/git.ts";
import { type ChangedFile, type ChangeSet, isPending } from "./change-set.ts";
import { holdsChange, textOf } from "./merge.ts";
import { idOf, isSameVersion, type Version, type VersionStore, versionAt } from "./versions.ts";

const LOG_BLOB_IDS = ["log", "--raw", "--no-abbrev", "--no-renames", "--no-show-signature", "--format="];

/**
 * Updates a change set from the checkout's files, because the user may have merged or reverted it by hand. Git's log
 * after `since` shows versions that were committed and then changed again.
 */
export async function readApplied(
  set: ChangeSet,
  store: VersionStore,
  git: () => Git,
  since: number,
): Promise<ChangeSet> {
  let history: Promise<string | undefined> | undefined;
  const wasCommitted = async (version: Version): Promise<boolean> => {
    history ??= git().maybe([...LOG_BLOB_IDS, `--since=@${Math.floor(since / 1000) - 1}`]);
    return version !== undefined && (await history)?.includes(`${idOf(version)} `) === true;
  };
  const files: ChangedFile[] = [];
  for (const file of set.files) {
    await yieldIfDue();
    const landed = await versionInCheckout(set.root, file, store);
    const isHistory = landed !== file.landed && !isPending(file) && (await wasCommitted(file.tip));
    files.push(landed === file.landed || isHistory ? file : { ...file, landed });
  }
  if (files.every((file, index) => file === set.files[index])) return set;
  const isGone = set.state !== "unapplied" && files.every(({ base, landed }) => base === landed);
  return { ...set, files, state: isGone ? "undone" : files.some(isPending) ? "unapplied" : "applied" };
}

/** Which side of the change the checkout holds. If that is unclear, the recorded version is returned. */
async function versionInCheckout(
  root: string,
  { path, base, tip, landed }: ChangedFile,
  store: VersionStore,
): Promise<Version> {
  const found = await versionAt(root, path);
  const candidates = [landed, tip, base];
  const index = candidates.includes(found)
    ? candidates.indexOf(found)
    : candidates.findIndex((end) => isSameVersion(end, found));
  if (index >= 0) return candidates[index];
  const hasChange = holdsChange({ from: base, to: tip, store }, textOf(root, path, found));
  return hasChange === undefined ? landed : hasChange ? tip : base;
}

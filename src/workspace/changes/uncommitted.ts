import { isAncestor, UNCOMMITTED_WORK } from "../git/branch.ts";
import type { Git } from "../git/git.ts";
import { differences, isSubmodule, storeDifferences } from "../git/trees.ts";
import { type ChangeSet, rebased } from "./change-set.ts";
import { holdsChange, storedText } from "./merge.ts";
import { isSameVersion, type VersionStore } from "./versions.ts";

/**
 * A worktree starts with the user's uncommitted work as a commit. A worker that leaves that behind, with a reset or a
 * checkout, has not asked for it to be deleted. So its changes to those files count from the user's last commit.
 */
export async function sparingUncommittedWork(
  set: ChangeSet,
  git: Git,
  { base, head }: { base: string; head: string },
  store: VersionStore,
): Promise<ChangeSet> {
  // The output of a set-up command can lie on top of it.
  const log = await git.text(["log", "-2", "--first-parent", "--no-show-signature", "--format=%H %P %s", base]);
  const [, work, parent] = new RegExp(`^(\\w+) (\\w+) ${UNCOMMITTED_WORK}$`, "m").exec(log) ?? [];
  if (!work || !parent || (await isAncestor(git, work, head))) return set;

  const files = new Map(set.files.map((file) => [file.path, file]));
  const own = (await differences(git, parent, work)).filter(
    ({ path, from, to }) => files.has(path) && ![from, to].some(isSubmodule),
  );
  let spared = set;
  for (const { path, from: committed, to: uncommitted } of await storeDifferences(git, own, store)) {
    const { base: before, landed, tip } = files.get(path) ?? {};
    const isStillThere = committed
      ? holdsChange({ from: committed, to: uncommitted, store }, storedText(store, tip))
      : tip !== undefined;
    if (before === landed && !isStillThere)
      spared = rebased(spared, path, isSameVersion(tip, committed) ? tip : committed, tip);
  }
  return spared;
}

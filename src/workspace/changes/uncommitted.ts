import { isAncestor, isStartingWork } from "../git/branch.ts";
import type { Git, RawPath } from "../git/git.ts";
import { differences, storeDifferences, touchesSubmodule } from "../git/trees.ts";
import { type ChangeSet, rebased } from "./change-set.ts";
import { holdsChange, storedText } from "./merge.ts";
import { isSameVersion, type Version, type VersionStore } from "./versions.ts";

/** Whether a file lost its uncommitted work as a side effect of the worker's commands. `tip` is its version now. */
export type IsSideEffect = (path: RawPath, tip: Version, committed: Version) => boolean;

/**
 * A worktree starts with the user's uncommitted work, and that of earlier runs, as commits. If the worker resets past
 * them or restores files from another one, applying its changes must not delete that work. So those files are compared
 * with the commit before it.
 */
export async function preserveUncommittedWork(
  set: ChangeSet,
  git: Git,
  { base, head }: { base: string; head: string },
  store: VersionStore,
  isSideEffect: IsSideEffect,
): Promise<ChangeSet> {
  // Look at three commits, because a set-up command's output may be committed on top of those two.
  const args = ["log", "-3", "--first-parent", "--no-show-signature", "--format=%H %P %s", base];
  const log = await git.remember(args.join(), () => git.text(args));
  let spared = set;
  for (const [, work = "", parent = "", subject = ""] of log.matchAll(/^(\w+) (\w+) (.*)/gm)) {
    if (!isStartingWork(subject)) continue;
    const wasReset = !(await isAncestor(git, work, head));
    const files = new Map(spared.files.map((file) => [file.path, file]));
    const own = (await differences(git, parent, work)).filter(
      (change) => files.has(change.path) && !touchesSubmodule(change),
    );
    for (const { path, from: committed, to: uncommitted } of await storeDifferences(git, own, store)) {
      const { base: before, landed, tip } = files.get(path) ?? {};
      const isStillThere = committed
        ? holdsChange(
            [committed, uncommitted].map((version) => storedText(store, version)),
            storedText(store, tip),
          )
        : tip !== undefined;
      if (before === landed && !isStillThere && (wasReset || isSideEffect(path, tip, committed)))
        spared = rebased(spared, path, isSameVersion(tip, committed) ? tip : committed, tip);
    }
  }
  return spared;
}

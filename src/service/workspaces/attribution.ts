import type { Stats } from "node:fs";
import { isFolderVersion } from "../../workspace/changes/backup.ts";
import type { RepositoryChange } from "../../workspace/changes/change-set.ts";
import type { Difference } from "../../workspace/changes/versions.ts";
import type { RawPath } from "../../workspace/git/git.ts";
import { isInProgress } from "../../workspace/git/ref-changes.ts";

/**
 * Splits changes at the time by which a crashed run's commands had ended. A file that was changed later is the user's,
 * but the run may have changed it first, so it is returned in `mixed`. A deletion has no time, and counts as the run's.
 */
export function splitAtDeadline(
  changes: Difference[],
  entries: Map<RawPath, Stats>,
  deadline: number,
): { own: Difference[]; late: Difference[]; mixed: Difference[] } {
  const { own = [], late = [] } = Object.groupBy(changes, ({ path }) =>
    (entries.get(path)?.ctimeMs ?? 0) > deadline ? "late" : "own",
  );
  return { own, late, mixed: late.filter(({ from }) => from && !isFolderVersion(from)) };
}

/** For a repository that the user has worked in too. Restoring what was deleted can take nothing from them. */
export function onlyDeletions(change: RepositoryChange): RepositoryChange {
  return {
    ...change,
    refs: Object.fromEntries(Object.entries(change.refs).filter(([, { to }]) => !to)),
    staged: {},
    files: change.files.filter(({ path, to }) => !to && !isInProgress(path)),
  };
}

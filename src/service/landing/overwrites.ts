import { join } from "node:path";
import { type ChangedFile, type ChangeSet, type Direction, isThrownAway } from "../../workspace/changes/change-set.ts";
import { isSameVersion, versionAt } from "../../workspace/changes/versions.ts";
import { type RawPath, rawOf } from "../../workspace/git/git.ts";
import type { RunRecord } from "../runs/record.ts";
import type { Runs } from "../runs/runs.ts";
import { withSources } from "../runs/stack.ts";

const byFullPath = ({ root, files }: ChangeSet): Map<RawPath, ChangedFile> =>
  new Map(files.map((file) => [join(rawOf(root), file.path), file]));

/**
 * Notes on the runs that a stacked run started from which of their files it has overwritten. The checkout no longer
 * shows whether those runs' changes to them have landed.
 */
export function noteOverwrites(runs: Runs, { id, worktree }: RunRecord, set: ChangeSet, direction: Direction): void {
  if (!worktree?.stacked) return;
  const { runs: sources, absorbed = [] } = worktree.stacked;
  const own = byFullPath(set);
  for (const source of withSources(runs, [...sources, ...absorbed]).map((one) => runs.get(one))) {
    const { changeSet } = source;
    if (!changeSet) continue;
    const files = changeSet.files.map((file) => {
      const top = own.get(join(rawOf(changeSet.root), file.path));
      if (!top) return file;
      const all = [
        ...(file.overwrittenBy ?? []).filter((other) => other !== id),
        ...(direction === "apply" ? [id] : []),
      ];
      const isReverted = all.length > 0 && isSameVersion(direction === "apply" ? top.tip : top.base, file.base);
      return { ...file, overwrittenBy: all.length > 0 ? all : undefined, isRevertedOnTop: isReverted || undefined };
    });
    if (files.some((file, index) => file !== changeSet.files[index]))
      runs.emit(source, { type: "changes", changeSet: { ...changeSet, files } });
  }
}

/** The files of a change set of which the checkout has the version of a run that has overwritten them. */
export async function hiddenIn(
  runs: Runs,
  set: ChangeSet,
  read: (upper: RunRecord, own: ChangeSet) => Promise<ChangeSet>,
): Promise<Set<RawPath>> {
  const hidden = new Set<RawPath>();
  for (const id of new Set(set.files.flatMap(({ overwrittenBy = [] }) => overwrittenBy))) {
    const upper = runs.lookUp(id);
    if (!upper?.changeSet) {
      for (const path of await hiddenByCleaned(set, id)) hidden.add(path);
      continue;
    }
    const current = await read(upper, upper.changeSet);
    const onTop = byFullPath(current);
    for (const { path, base } of set.files.filter(({ overwrittenBy }) => overwrittenBy?.includes(id))) {
      const top = onTop.get(join(rawOf(set.root), path));
      const found = await versionAt(set.root, path);
      // A file that is as before both runs shows the later one's work only if the rest of that work is there too.
      const isReverted =
        isSameVersion(found, base) && !(current.state === "applied" && isSameVersion(found, top?.landed));
      if (top && top.landed !== top.base && !isReverted) hidden.add(path);
    }
  }
  return hidden;
}

/** Once the run on top has been cleaned, only the set's other files can tell its revert from a reset. */
async function hiddenByCleaned({ root, files }: ChangeSet, id: string): Promise<RawPath[]> {
  const gone = new Set<ChangedFile>();
  for (const file of files) if (isSameVersion(await versionAt(root, file.path), file.base)) gone.add(file);
  const isReset = isThrownAway(
    files.filter((file) => !file.isRevertedOnTop),
    (file) => gone.has(file),
  );
  return files
    .filter((file) => file.overwrittenBy?.includes(id) && (!gone.has(file) || (file.isRevertedOnTop && !isReset)))
    .map(({ path }) => path);
}

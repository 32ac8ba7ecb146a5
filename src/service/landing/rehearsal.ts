import { join, relative } from "node:path";
import { stepsTo, withTakenBack } from "../../workspace/changes/change-set.ts";
import { type Version, versionAt } from "../../workspace/changes/versions.ts";
import { type Edit, overwrite, planSteps } from "../../workspace/changes/write-files.ts";
import { type RawPath, rawOf, readable } from "../../workspace/git/git.ts";
import { withTempFolder } from "../../workspace/git/trees.ts";
import type { WorkspaceContext } from "../workspaces/context.ts";
import { ConflictLog } from "./conflicts.ts";
import { type Changed, mergeForApply, toApply } from "./land.ts";

/** What merging one run's unapplied work into a folder came to. The paths of the edits are relative to the project. */
export interface MergedRun {
  record: Changed;
  edits: Edit[];
  /** Undefined if the work was left out: it conflicts in `conflicts`, or builds on work that was left out. */
  written: Edit[] | undefined;
  conflicts: string[];
  log: ConflictLog;
}

interface MergeOptions {
  /** Leaves out what the user has taken back from the runs. A landing has recorded that beforehand. */
  keepsOut?: boolean;
  beforeEach?(edits: Edit[]): Promise<void>;
}

/** Merges each run's work into a private folder that stands for the project, whole or not at all. */
export async function mergeRuns(
  context: WorkspaceContext,
  { project, folder }: { project: string; folder: string },
  records: Changed[],
  { keepsOut, beforeEach }: MergeOptions,
): Promise<MergedRun[]> {
  const merged: MergedRun[] = [];
  const leftOut = new Set<string>();
  for (const record of records) {
    const current = await toApply(context, record, record.changeSet);
    const changeSet = keepsOut ? withTakenBack(current, false) : current;
    const store = context.runs.folderOf(record.id).versions;
    const inner = rawOf(relative(project, changeSet.root));
    const edits = stepsTo(changeSet, "apply").map((step) => ({ ...step, path: join(inner, step.path), store }));
    const log = new ConflictLog();
    const merge = mergeForApply(record, changeSet.root, log);
    const inRun = (path: RawPath): RawPath => relative(`/${inner}`, `/${path}`);
    await beforeEach?.(edits);
    const plan = record.worktree?.stacked?.runs.some((id) => leftOut.has(id))
      ? undefined
      : await planSteps(folder, edits, (edit, found) => merge({ ...edit, path: inRun(edit.path) }, found));
    const conflicts = plan?.conflicts.map(({ path }) => readable(inRun(path))) ?? [];
    const written = conflicts.length === 0 ? plan?.steps.map(({ stamp: _, ...edit }) => edit) : undefined;
    if (written) await overwrite(folder, written);
    else leftOut.add(record.id);
    merged.push({ record, edits, written, conflicts, log });
  }
  return merged;
}

/** What applying some runs in order would do to a project. */
export interface Rehearsal {
  /** The runs that would land, each with what it would write. */
  landed: { record: Changed; edits: Edit[] }[];
  conflicting: MergedRun[];
  /** Whether the project's files that the runs touch are still as the rehearsal found them. */
  isCurrent(): Promise<boolean>;
}

/** Applies the runs to a scratch folder that holds only the files that they touch. A run is left out with its sources. */
export function rehearse(
  context: WorkspaceContext,
  project: string,
  records: Changed[],
  leftOut: ReadonlySet<string>,
): Promise<Rehearsal> {
  return withTempFolder(async (folder) => {
    const found = new Map<RawPath, Version>();
    const wanted = records.filter(
      ({ id, worktree }) => ![id, ...(worktree?.stacked?.runs ?? [])].some((one) => leftOut.has(one)),
    );
    const merged = await mergeRuns(context, { project, folder }, wanted, {
      async beforeEach(edits) {
        for (const { path, store } of edits.filter((edit) => !found.has(edit.path))) {
          found.set(path, await store.add(project, path));
          if (found.get(path)) await overwrite(folder, [{ path, to: found.get(path), store }]);
        }
      },
    });
    return {
      landed: merged.flatMap(({ record, written }) => (written ? { record, edits: written } : [])),
      conflicting: merged.filter(({ conflicts }) => conflicts.length > 0),
      async isCurrent() {
        for (const [path, version] of found) if ((await versionAt(project, path)) !== version) return false;
        return true;
      },
    };
  });
}

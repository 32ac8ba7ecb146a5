import { existsSync } from "node:fs";
import { join } from "node:path";
import { DeputyError } from "../../core/errors.ts";
import type { HeldBack } from "../../core/protocol/landing.ts";
import { labelOf, type Outcome } from "../../core/run/run.ts";
import { isLocked, withLock } from "../../system/locks.ts";
import { differencesOf, hasChanges } from "../../workspace/changes/change-set.ts";
import { patchOf } from "../../workspace/changes/patch.ts";
import { type RawPath, readable } from "../../workspace/git/git.ts";
import type { RunRecord } from "../runs/record.ts";
import { reduce } from "../runs/reducer.ts";
import type { Runs } from "../runs/runs.ts";
import type { WriteLocks } from "../runs/write-locks.ts";
import type { Needs } from "../services.ts";
import { encryptSecretFiles } from "../workspaces/secret-files.ts";
import type { Workspaces } from "../workspaces/workspaces.ts";
import { type Changed, toApply } from "./land.ts";

function requireOutcome(record: RunRecord): Outcome {
  if (record.status.state === "ended") return record.status.verdict.outcome;
  throw new DeputyError(`Run ${labelOf(record)} has not ended. Wait for it, or cancel it.`);
}

/** Locks an ended run, so that an apply, an undo, a clean and a resume cannot overlap. */
export function withEndedRun<T>(runs: Runs, id: string, work: (record: RunRecord) => Promise<T>): Promise<T> {
  return withEndedRuns(runs, [id], ([record]) => work(record as RunRecord));
}

export function withEndedRuns<T>(runs: Runs, ids: string[], work: (records: RunRecord[]) => Promise<T>): Promise<T> {
  return withLock(
    ids.map((id) => `run ${id}`),
    async () => {
      const records = ids.map((id) => runs.get(id));
      for (const record of records) requireOutcome(record);
      return await work(records).finally(() => {
        for (const { id, changeSet } of records) encryptSecretFiles(changeSet, runs.folderOf(id).versions);
      });
    },
  );
}

/** The runs that have changes, with their change sets up to date. */
export async function changedAmong(workspaces: Workspaces, records: RunRecord[]): Promise<Changed[]> {
  for (const record of records.filter(
    ({ id, worktree, format1 }) => (worktree ?? format1) || existsSync(workspaces.folderOf(id)),
  ))
    await workspaces.changesOf(record);
  return records.filter((record): record is Changed => Boolean(record.changeSet && hasChanges(record.changeSet)));
}

export const isDone = (record: RunRecord): boolean => requireOutcome(record) === "done";

/** Groups consecutive runs that changed different files of one folder, because those can land in one write. */
function unitsOf(records: Changed[]): [Changed, ...Changed[]][] {
  const units: [Changed, ...Changed[]][] = [];
  let taken = new Set<RawPath>();
  for (const record of records) {
    const { root, files } = record.changeSet;
    const last = units.at(-1);
    const joins = last?.[0].changeSet.root === root && !files.some(({ path }) => taken.has(path));
    if (last && joins) last.push(record);
    else {
      units.push([record]);
      taken = new Set();
    }
    for (const { path } of files) taken.add(path);
  }
  return units;
}

export const isRewrite = ({ plan }: RunRecord): boolean => plan.rewrite !== undefined;

/** The runs in the order in which they land. Rewrites land in one write, so a conflict in one keeps them all out. */
export function landingUnitsOf(records: Changed[]): Changed[][] {
  const rewrites = unitsOf(records.filter(isRewrite));
  return records.flatMap((record) => (isRewrite(record) ? rewrites.filter(([first]) => first === record) : [[record]]));
}

/** Whether undoing these runs in one write does the same as undoing each, as long as none conflicts. */
export function canUndoAtOnce(records: Changed[]): boolean {
  const hasOnlyFiles = (record: Changed): boolean =>
    !record.worktree && !isRewrite(record) && !hasChanges({ ...record.changeSet, files: [] });
  return records.length > 1 && records.every(hasOnlyFiles) && unitsOf(records).length === 1;
}

export function diffAll(
  { runs, workspaces }: Needs<"runs" | "workspaces">,
  ids: string[],
  isGroup: boolean,
  stat?: boolean,
): Promise<Buffer> {
  return withEndedRuns(runs, ids, async (records) => {
    const patches: Buffer[] = [];
    for (const unit of unitsOf(await changedAmong(workspaces, isGroup ? records.filter(isDone) : records))) {
      const edits = unit.flatMap(({ id, changeSet }) =>
        differencesOf(changeSet).map((change) => ({ ...change, store: runs.folderOf(id).versions })),
      );
      patches.push(await patchOf(edits, unit[0].gitEnv, stat));
    }
    return Buffer.concat(patches);
  });
}

/**
 * Updates `applied` and `unapplied` from the checkout's files, for a run that needs an apply. A dry run stores nothing,
 * and returns a copy of the record.
 */
export async function refreshApplied(
  { runs, workspaces }: Needs<"runs" | "workspaces">,
  record: RunRecord,
  isDryRun = false,
): Promise<RunRecord> {
  if (record.format1 && !isDryRun) await workspaces.use(record, async () => {});
  const { changeSet: set, worktree, plan } = record;
  if (!set || !(worktree || plan.rewrite !== undefined || set.state === "unapplied")) return record;
  const changeSet = await toApply(workspaces, record, set);
  if (isDryRun) return reduce(record, { type: "changes", changeSet });
  if (changeSet !== set) runs.emit(record, { type: "changes", changeSet });
  return record;
}

export function refuseBusyFiles(writeLocks: WriteLocks, root: string, changes: { path: RawPath }[]): void {
  const writer = writeLocks.workingOn(changes.map(({ path }) => join(root, readable(path))));
  if (writer) throw new DeputyError(`Run ${labelOf(writer)} is working on these files. Wait for it, or cancel it.`);
}

export const landingLabelOf = (record: RunRecord): string => record.batch?.file ?? labelOf(record);

export const heldBackOf = (record: RunRecord, why: Omit<HeldBack, "run" | "label">): HeldBack => ({
  run: record.id,
  label: landingLabelOf(record),
  ...why,
  isUnresolvable: isRewrite(record) || record.worktree?.reserved || undefined,
});

export const absorbedBy = (runs: Runs, { worktree }: RunRecord): RunRecord[] =>
  (worktree?.stacked?.absorbed ?? []).flatMap((id) => runs.lookUp(id) ?? []);

/** A run cannot land without the runs that it is stacked on. */
export function heldWithSource(record: RunRecord, held: HeldBack[]): HeldBack | undefined {
  const source = record.worktree?.stacked && held.find(({ run }) => record.worktree?.stacked?.runs.includes(run));
  return source && heldBackOf(record, { reason: "stack", detail: `It builds on ${source.label}.` });
}

/** Like `refreshApplied`, for a caller that only looks. It does not wait for a landing, whose check can take long. */
export async function refreshIfFree(parts: Needs<"runs" | "workspaces">, id: string): Promise<void> {
  if (!isLocked(`run ${id}`))
    await withEndedRun(parts.runs, id, (record) => refreshApplied(parts, record)).catch(() => {});
}

import { existsSync } from "node:fs";
import { join } from "node:path";
import { realFolder } from "../../config/config-paths.ts";
import { DeputyError, messageOf } from "../../core/errors.ts";
import type { Landing } from "../../core/protocol/api.ts";
import { labelOf, type Outcome } from "../../core/run/run.ts";
import { listOf } from "../../core/text/text.ts";
import { withLock } from "../../system/locks.ts";
import { type ChangeSet, type Direction, differencesOf, hasChanges } from "../../workspace/changes/change-set.ts";
import { patchOf } from "../../workspace/changes/patch.ts";
import { type RawPath, readable } from "../../workspace/git/git.ts";
import type { Engine } from "../runs/lifecycle.ts";
import type { RunRecord } from "../runs/record.ts";
import { sealSecretFiles } from "../workspaces/secret-files.ts";
import { storeChangeSet } from "../workspaces/workspace.ts";
import { changeSetNow, land } from "./land.ts";

type Changed = RunRecord & { changeSet: ChangeSet };

function requireOutcome(record: RunRecord): Outcome {
  if (record.status.state === "ended") return record.status.verdict.outcome;
  throw new DeputyError(`Run ${labelOf(record)} has not ended. Wait for it, or cancel it.`);
}

/** One thing at a time happens to an ended run: an apply, an undo, a clean or a resume. */
export function withEndedRun<T>(engine: Engine, id: string, work: (record: RunRecord) => Promise<T>): Promise<T> {
  return withEndedRuns(engine, [id], ([record]) => work(record as RunRecord));
}

function withEndedRuns<T>(engine: Engine, ids: string[], work: (records: RunRecord[]) => Promise<T>): Promise<T> {
  const { ledger } = engine.workshop;
  return withLock(
    ids.map((id) => `run ${id}`),
    async () => {
      const records = ids.map((id) => ledger.get(id)).filter(requireOutcome);
      return await work(records).finally(() => {
        for (const { id, changeSet } of records) sealSecretFiles(changeSet, ledger.folderOf(id).versions);
      });
    },
  );
}

/** The runs that have changes, with their change sets up to date. */
async function changedAmong({ workshop }: Engine, records: RunRecord[], onlyDone: boolean): Promise<Changed[]> {
  const counting = records.filter((record) => !onlyDone || requireOutcome(record) === "done");
  for (const record of counting.filter(
    ({ id, worktree, format1 }) => (worktree ?? format1) || existsSync(workshop.workspaces.folderOf(id)),
  ))
    await workshop.workspaces.use(record, (workspace) => workspace.changes());
  return counting.filter((record): record is Changed => Boolean(record.changeSet && hasChanges(record.changeSet)));
}

/** Neighbours that changed different files of one folder, which can be taken together. */
function groupsOf(records: Changed[]): [Changed, ...Changed[]][] {
  const groups: [Changed, ...Changed[]][] = [];
  let taken = new Set<RawPath>();
  for (const record of records) {
    const { root, files } = record.changeSet;
    const last = groups.at(-1);
    const joins = last?.[0].changeSet.root === root && !files.some(({ path }) => taken.has(path));
    if (last && joins) last.push(record);
    else {
      groups.push([record]);
      taken = new Set();
    }
    for (const { path } of files) taken.add(path);
  }
  return groups;
}

export function diffAll(engine: Engine, ids: string[], isBatch: boolean): Promise<Buffer> {
  const { ledger } = engine.workshop;
  return withEndedRuns(engine, ids, async (records) => {
    const patches: Buffer[] = [];
    for (const runs of groupsOf(await changedAmong(engine, records, isBatch))) {
      const edits = runs.flatMap(({ id, changeSet }) =>
        differencesOf(changeSet).map((change) => ({ ...change, store: ledger.folderOf(id).versions })),
      );
      patches.push(await patchOf(edits, runs[0].gitEnv));
    }
    return Buffer.concat(patches);
  });
}

/**
 * `apply` brings runs' changes into the caller's checkout, and `undo` takes them back. Rewrites land all together or not at
 * all. Each other run lands whole or not at all.
 */
export function landAll(engine: Engine, ids: string[], isBatch: boolean, direction: Direction): Promise<Landing> {
  const applies = direction === "apply";
  return withEndedRuns(engine, applies ? ids : ids.toReversed(), async (records) => {
    const changed = await changedAmong(engine, records, isBatch && applies);
    const untracked = records.find((record) => !record.changed && !record.changeSet && !(isBatch && applies));
    if (untracked)
      throw new DeputyError(`The changes of run ${labelOf(untracked)} could not be recorded. Its warnings say why.`);
    for (const [root, runs] of Map.groupBy(changed, ({ changeSet }) => changeSet.root)) {
      realFolder(root);
      refuseBusyFiles(
        engine,
        root,
        runs.flatMap(({ changeSet }) => changeSet.files),
      );
    }

    const isRewrite = ({ plan }: RunRecord): boolean => plan.rewrite !== undefined;
    const units = [
      ...changed.filter((run) => !isRewrite(run)).map((run) => [run]),
      ...groupsOf(changed.filter(isRewrite)),
    ];
    const landings: Landing[] = [];
    for (const runs of units) {
      const asConflict = (error: unknown): Landing => {
        if (units.length === 1) throw error;
        const paths = runs.flatMap((run) => run.changed?.map(({ path }) => path) ?? []);
        return { changed: [], conflicts: paths, notes: [`Run ${listOf(runs.map(labelOf))}: ${messageOf(error)}`] };
      };
      landings.push(await land(engine.workshop.workspaces, runs, direction).catch(asConflict));
    }
    const notes = landings.flatMap((one) => one.notes ?? []);
    return {
      changed: landings.flatMap((one) => one.changed),
      conflicts: landings.flatMap((one) => one.conflicts),
      ...(notes.length > 0 && { notes }),
    };
  });
}

/** Brings `applied` and `unapplied` in line with the checkout's files, for a run whose work lands by being applied. */
export async function refreshApplied({ workshop }: Engine, record: RunRecord, isDryRun = false): Promise<void> {
  const { workspaces } = workshop;
  if (record.format1 && !isDryRun) await workspaces.use(record, async () => {});
  const { changeSet: set, worktree, plan } = record;
  if (set && (worktree || plan.rewrite !== undefined || set.state === "unapplied")) {
    const now = await changeSetNow(workspaces, record, set);
    if (isDryRun) record.changeSet = now;
    else if (now !== set) storeChangeSet(workshop, record, now);
  }
}

export function refuseBusyFiles(engine: Engine, root: string, changes: { path: RawPath }[]): void {
  const writer = engine.turns.workingOn(changes.map(({ path }) => join(root, readable(path))));
  if (writer) throw new DeputyError(`Run ${labelOf(writer)} is working on these files. Wait for it, or cancel it.`);
}

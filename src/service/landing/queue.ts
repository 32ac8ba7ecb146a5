import { existsSync } from "node:fs";
import { DeputyError, messageOf } from "../../core/errors.ts";
import { type ApplySettings, combined, type HeldBack, type Landing } from "../../core/protocol/landing.ts";
import { labelOf } from "../../core/run/run.ts";
import { formatList } from "../../core/text/text.ts";
import { maskerFor } from "../../guard/secrets/masker.ts";
import { withLock } from "../../system/locks.ts";
import { type Direction, staysOut } from "../../workspace/changes/change-set.ts";
import { readable } from "../../workspace/git/git.ts";
import type { Call } from "../api/call.ts";
import type { RunRecord } from "../runs/record.ts";
import type { Runs } from "../runs/runs.ts";
import { isBuiltOnLatest, passedOnBy, withSources } from "../runs/stack.ts";
import { reasonToRefuseApply } from "../runs/view.ts";
import type { Needs } from "../services.ts";
import { rootOf } from "../workspaces/run-paths.ts";
import { CombinedCheck } from "./combined-check.ts";
import { commitRun } from "./commit.ts";
import { ConflictLog, unresolvedIn } from "./conflicts.ts";
import {
  absorbedBy,
  canUndoAtOnce,
  changedAmong,
  heldBackOf,
  heldWithSource,
  isDone,
  isRewrite,
  landingLabelOf,
  landingUnitsOf,
  refuseBusyFiles,
  withEndedRuns,
} from "./ended-runs.ts";
import { type Changed, land, settleTakenBack, toApply } from "./land.ts";

export type QueueParts = Needs<"paths" | "runs" | "workspaces" | "writeLocks" | "settings" | "portConflicts">;

/** `named` are the runs that the caller has named one by one. The others are members of a group. */
export interface Selection {
  ids: string[];
  named: ReadonlySet<string>;
}

/** `key` is the same for all the calls of one apply. `isRetry`: some of the runs have just landed, and their checks still count. */
type Request = ApplySettings & Pick<Call, "caller" | "origin" | "signal"> & { key?: string; isRetry?: boolean };

const projectOf = ({ worktree, plan, gitEnv }: RunRecord): string =>
  worktree?.repository.root ?? rootOf(plan.cwd, gitEnv);

/** Brings runs' changes into their checkouts, in order. One landing at a time has a project. */
export function applyAll(parts: QueueParts, { ids, named }: Selection, request: Request): Promise<Landing> {
  const { runs, workspaces } = parts;
  const counts = (record: RunRecord): boolean =>
    named.has(record.id) || isDone(record) || Boolean(reasonToRefuseApply(record));
  const passedOn = (id: string): string[] => passedOnBy(runs.get(id));
  const all = withSources(
    runs,
    ids.flatMap((id) => [...passedOn(id), id]),
  );
  return withEndedRuns(runs, all, async (records) => {
    requireTracked(records.filter(({ id }) => named.has(id)));
    const sources = new Set(
      withSources(
        runs,
        records.filter(counts).flatMap(({ id, worktree }) => worktree?.stacked?.runs ?? passedOn(id)),
      ),
    );
    const changed = await changedAmong(
      workspaces,
      records.filter((record) => counts(record) || sources.has(record.id)),
    );
    // A retry names the runs that have just landed only for their checks.
    const wanted = new Set(request.isRetry ? ids.slice(-1) : ids);
    for (const record of changed) await settleTakenBack(workspaces, record, wanted.has(record.id));
    const stacked = changed.filter(({ worktree }) => worktree?.stacked);
    const heldBack = await heldAmong(parts, changed, stacked, request);
    const refused = ids.length === 1 && heldBack.find(({ run, reason }) => reason === "needs-force" && named.has(run));
    if (refused)
      throw new DeputyError(
        `Run ${labelOf(runs.get(refused.run))} was not applied. ${refused.detail} Resume it, or apply it with --force.`,
      );
    const held = new Set(heldBack.map(({ run }) => run));
    const notes = records
      .filter((source) => stacked.some((upper) => isBuiltOnLatest(upper, source) === false))
      .map((source) => `${labelOf(source)} was resumed after another of these runs had started from its work.`);
    const landings: Partial<Landing>[] = [{ heldBack, notes: [...notes, ...changed.flatMap(describeTakenBack)] }];
    for (const [project, queue] of Map.groupBy(
      changed.filter(({ id }) => !held.has(id)),
      projectOf,
    ))
      landings.push(await withLock(`landing ${project}`, () => applyInProject(parts, project, queue, request)));
    return combined(landings);
  });
}

/** Takes runs' changes back, the last first. */
export function undoAll(parts: QueueParts, ids: string[]): Promise<Landing> {
  return withEndedRuns(parts.runs, ids.toReversed(), async (records) => {
    requireTracked(records);
    const changed = await changedAmong(parts.workspaces, records);
    return await withLock([...new Set(changed.map((record) => `landing ${projectOf(record)}`))], () =>
      landInOrder(parts, changed, "undo"),
    );
  });
}

/** Lands the rest of a queue that a crash has interrupted. It had passed its check. */
export async function finishInterruptedQueues(parts: QueueParts): Promise<void> {
  for (const [key, { ids, direction }] of Object.entries(parts.settings.all("landing"))) {
    parts.settings.set("landing", key, undefined);
    const records = ids.flatMap((id) => parts.runs.store.get(id) ?? []);
    await landInOrder(parts, await changedAmong(parts.workspaces, records), direction);
  }
}

/** The runs that may not land beside `others`, and those that are stacked on them. */
async function heldAmong(
  parts: QueueParts,
  records: Changed[],
  others: Changed[],
  settings: ApplySettings,
): Promise<HeldBack[]> {
  const heldBack: HeldBack[] = [];
  for (const record of records) {
    const held = (await heldUnchecked(parts, record, others, settings)) ?? heldWithSource(record, heldBack);
    if (held) heldBack.push(held);
  }
  return heldBack;
}

/** Holds back a run that may not land, whatever the checkout is like. */
async function heldUnchecked(
  { workspaces, runs }: QueueParts,
  record: Changed,
  others: Changed[],
  { force, markers }: ApplySettings,
): Promise<HeldBack | undefined> {
  const files = markers ? [] : unresolvedIn(record.changeSet, runs.folderOf(record.id).versions);
  const refusal = force ? undefined : (refusalAmong(record, others) ?? refusalOfAbsorbed(runs, record));
  if ((files.length === 0 && !refusal) || (await toApply(workspaces, record, record.changeSet)).state === "applied")
    return undefined;
  return heldBackOf(
    record,
    refusal
      ? { reason: "needs-force", detail: refusal }
      : { reason: "conflict", files, detail: "Its files still hold conflict markers." },
  );
}

/** Why a run needs force, given the runs that land with it. */
function refusalAmong(record: RunRecord, others: Changed[]): string | undefined {
  const { status, plan } = record;
  const refusal = reasonToRefuseApply(record);
  // Work that failed its check is mended by a run on top of it that has passed the same check.
  const mends = (upper: Changed): boolean =>
    isBuiltOnLatest(upper, record) === true &&
    isDone(upper) &&
    plan.verify.every((one) => upper.plan.verify.includes(one));
  const hasFailedCheck = status.state === "ended" && status.verdict.endReason === "verification-failed";
  if (refusal) return hasFailedCheck && others.some(mends) ? undefined : refusal;
  return !isDone(record) && others.some((upper) => isBuiltOnLatest(upper, record) === false)
    ? "It was resumed after another run had started from its work, and did not finish."
    : undefined;
}

/** Work that conflicted has become part of this run, and needs force as it would by itself. */
function refusalOfAbsorbed(runs: Runs, record: Changed): string | undefined {
  const failed = absorbedBy(runs, record).find(
    (source) => isBuiltOnLatest(record, source) && refusalAmong(source, [record]),
  );
  return failed && `It holds the work of ${labelOf(failed)}. ${reasonToRefuseApply(failed)}`;
}

function describeTakenBack(record: Changed): string[] {
  const names = record.changeSet.files.filter(staysOut).map(({ path }) => readable(path));
  return names.length > 0
    ? [
        `These changes of ${labelOf(record)} were taken back, and stay out unless you apply it again: ${formatList(names)}`,
      ]
    : [];
}

function requireTracked(records: RunRecord[]): void {
  const untracked = records.find((record) => !record.changed && !record.changeSet);
  if (untracked)
    throw new DeputyError(`The changes of run ${labelOf(untracked)} could not be recorded. Its warnings say why.`);
}

async function applyInProject(
  parts: QueueParts,
  project: string,
  queue: Changed[],
  request: Request,
): Promise<Landing> {
  const { settings, workspaces } = parts;
  const { key, origin, signal } = request;
  requireWritable(parts, queue);
  const { passing, ...checked } = await selectPassing(parts, project, queue, request);
  signal.throwIfAborted();

  // What a plain undo takes back is noted first, so that it is right after a crash.
  const last = settings.get("last-landing", origin);
  const ids = new Set(last?.key === key ? last?.ids : []);
  for (const record of passing)
    if (
      record.changeSet.state !== "applied" ||
      record.worktree?.stacked?.runs.some((id) => ids.has(id)) ||
      (await toApply(workspaces, record, record.changeSet)).state !== "applied"
    )
      ids.add(record.id);
  const isRepeat = ids.size === 0 && queue.every(({ id }) => last?.ids.includes(id));
  if (!isRepeat) settings.set("last-landing", origin, { key, ids: [...ids] });
  const landing = combined([await landInOrder(parts, passing, "apply", request), checked]);
  // A conflict keeps all the rewrites out, and `conflicts` names the files that are to blame.
  const rewrites = new Set(queue.filter(isRewrite).map(({ id }) => id));
  const listed = landing.heldBack?.filter(({ run, reason }) => reason !== "conflict" || !rewrites.has(run));
  return combined([{ ...landing, heldBack: listed }]);
}

/** A run that has failed its check does not land without the run that mends it. What is left then is checked again. */
async function selectPassing(
  parts: QueueParts,
  project: string,
  queue: Changed[],
  request: Request,
): ReturnType<CombinedCheck["select"]> {
  const selected = await new CombinedCheck(parts, project, queue, request).select();
  const { passing, verification: _, ...outcome } = selected;
  const heldBack = passing.length < queue.length ? await heldAmong(parts, passing, passing, request) : [];
  if (heldBack.length === 0) return selected;
  const left = passing.filter(({ id }) => !heldBack.some(({ run }) => run === id));
  const again = await selectPassing(parts, project, left, { ...request, isRetry: true });
  return { passing: again.passing, ...combined([{ heldBack }, outcome, again]) };
}

function requireWritable({ writeLocks }: QueueParts, records: Changed[]): void {
  for (const [root, inRoot] of Map.groupBy(records, ({ changeSet }) => changeSet.root)) {
    if (!existsSync(root))
      throw new DeputyError(`The run worked in ${root}, which was moved or deleted. Move it back, and try again.`);
    refuseBusyFiles(
      writeLocks,
      root,
      inRoot.flatMap(({ changeSet }) => changeSet.files),
    );
  }
}

/** Rewrites land all together or not at all. Each other run lands whole or not at all. */
async function landInOrder(
  parts: QueueParts,
  records: Changed[],
  direction: Direction,
  request?: Request,
): Promise<Landing> {
  const { workspaces, settings, paths } = parts;
  requireWritable(parts, records);
  const units = landingUnitsOf(records);
  const key = records[0]?.id ?? "";
  if (units.length > 1) settings.set("landing", key, { ids: records.map(({ id }) => id), direction });
  // One write is quicker. If it fails, it changes nothing, and the runs are undone one by one.
  const isOneWrite = direction === "undo" && canUndoAtOnce(records);
  const atOnce = isOneWrite ? await land(workspaces, records, direction).catch(() => undefined) : undefined;
  const landings: Partial<Landing>[] = atOnce?.conflicts.length === 0 ? [atOnce] : [];
  const uncommitted = new Set<string>();
  for (const unit of landings.length > 0 ? [] : units) {
    const waiting = unit[0]?.worktree?.stacked && heldWithSource(unit[0], combined(landings).heldBack ?? []);
    if (waiting) {
      landings.push({ heldBack: [waiting] });
      continue;
    }
    const log = new ConflictLog(request?.markers);
    const holding = (why: Omit<HeldBack, "run" | "label">): HeldBack[] =>
      direction === "apply" ? unit.map((record) => heldBackOf(record, why)) : [];
    try {
      const landing = await land(workspaces, unit, direction, log);
      const { conflicts: files } = landing;
      const mask = (text: string): string =>
        maskerFor(paths.agentDir, unit[0]?.plan.cwd ?? "", request?.caller.env ?? {}).mask(text);
      const heldBack = files.length > 0 ? holding(log.describe(files, mask)) : [];
      landings.push({ ...landing, heldBack, marked: files.length > 0 ? [] : log.marked });
      // Each run is committed before the next lands, so that a hook sees only that run's files.
      for (const record of request?.commit && files.length === 0 ? unit : []) {
        const commit = record.worktree?.stacked?.runs.some((id) => uncommitted.has(id))
          ? { commits: [{ run: landingLabelOf(record), error: "It builds on a run that is not committed." }] }
          : await commitRun(parts, record, request?.caller.env ?? {});
        if (commit.commits?.some(({ error }) => error)) uncommitted.add(record.id);
        landings.push(commit);
      }
    } catch (error) {
      if (units.length === 1) throw error;
      landings.push({
        conflicts: unit.flatMap((run) => run.changed?.map(({ path }) => path) ?? []),
        heldBack: holding({ reason: "error", detail: messageOf(error) }),
        notes: [`Run ${formatList(unit.map(labelOf))}: ${messageOf(error)}`],
      });
    }
  }
  if (units.length > 1) settings.set("landing", key, undefined);
  return combined(landings);
}

import { hash } from "node:crypto";
import pMap from "p-map";
import { configPathsOf } from "../../config/config-paths.ts";
import { DeputyError, isUsageError, messageOf } from "../../core/errors.ts";
import type { Batch, BatchRequest, Caller } from "../../core/protocol/api.ts";
import { projectOf } from "../../system/locations.ts";
import { withLock } from "../../system/locks.ts";
import { yieldIfDue } from "../../workspace/files.ts";
import {
  type AdmissionParts,
  abandonPlanned,
  type PlannedRun,
  Planning,
  planRun,
  queueIsFull,
  startPlanned,
} from "../runs/admission.ts";
import { nameKey } from "../runs/names.ts";
import type { RunRecord } from "../runs/record.ts";
import { isRewriteStale } from "../runs/rewrites.ts";
import type { Runs } from "../runs/runs.ts";
import { filesOf, memberFor } from "./batch-members.ts";
import { groupIdOf } from "./group-id.ts";

const PLANNED_AT_ONCE = 8;
const FILES_BETWEEN_QUEUE_CHECKS = 500;

/** What became of one file. */
type Member = { file: string } & ({ id: string; existed: boolean } | { planned: PlannedRun } | { error: string });

/**
 * Starts one run for each file, in one step. A file that is refused does not stop the others. When a batch is run again,
 * a file whose run is done or going keeps it, and any other gets a new one with today's settings. If `signal` aborts before the runs are stored, none is.
 */
export function startBatch(
  parts: AdmissionParts,
  caller: Caller,
  key: string,
  request: BatchRequest,
  signal: AbortSignal,
): Promise<Batch> {
  const { runs, paths, lifecycle } = parts;
  const origin = projectOf(caller.cwd);
  const files = filesOf(caller, request);
  const { name = "", cwd: folder } = request.submission;
  const { cwd } = configPathsOf(paths.agentDir, caller, folder);
  const group = groupIdOf(origin, name);
  const planning = new Planning();
  const planned: PlannedRun[] = [];
  /** The first run that the queue had no room for, after which no more are planned. */
  let overflow: PlannedRun | undefined;
  /** What stops the whole batch. */
  let failure: unknown;

  async function plan(file: string, place: number): Promise<Member> {
    // Only earlier files are planned at this point, so the files that the queue takes are the first ones.
    if (place % FILES_BETWEEN_QUEUE_CHECKS === 0) overflow ??= planned[lifecycle.countFitting(planned)];
    const fullAt = overflow;
    await yieldIfDue();
    const repeated = runs.store.idByKey(`${key}.${place}`);
    if (repeated) return { file, id: repeated, existed: false };
    const submission = await memberFor(file, caller, request);
    const fingerprint = hash("sha256", JSON.stringify([submission.task, submission.rewrite, cwd]));
    const earlier = runs.lookUp(runs.store.groups.currentRun(group, file) ?? "");
    if (earlier && earlier.fingerprint !== fingerprint) {
      failure = new DeputyError(
        `The batch "${name}" has another task. Choose another name, or run "deputy clean ${name}".`,
      );
      throw failure;
    }
    if (earlier && stillCounts(runs, earlier)) return { file, id: earlier.id, existed: true };
    if (fullAt) return { file, error: queueIsFull(fullAt) };
    const identity = { key: `${key}.${place}`, planning, fingerprint, group, batch: { name, file } };
    const run = await planRun(parts, caller, submission, identity);
    planned.push(run);
    return { file, planned: run };
  }

  return withLock(nameKey(origin, name), async () => {
    if (runs.store.idByName(name, origin))
      throw new DeputyError(`The name "${name}" belongs to a run. Choose another.`);
    const planOrRefuse = async (file: string, place: number): Promise<Member> => {
      try {
        return failure || signal.aborted ? { file, error: "" } : await plan(file, place);
      } catch (error) {
        if (!isUsageError(error)) failure = error;
        return { file, error: messageOf(error) };
      }
    };
    const members = await pMap(files, planOrRefuse, { concurrency: PLANNED_AT_ONCE });
    const taken = members.flatMap((member) => ("planned" in member ? member.planned : []));
    if (signal.aborted) failure ??= signal.reason;
    const excess = taken.splice(failure ? 0 : lifecycle.countFitting(taken));
    await Promise.all([startPlanned(parts, taken, signal), abandonPlanned(parts, excess)]);
    if (failure) throw failure;
    return batchOf(name, members, new Set(excess));
  });
}

function stillCounts(runs: Runs, record: RunRecord): boolean {
  const { status } = record;
  return (status.state !== "ended" || status.verdict.outcome === "done") && !isRewriteStale(runs, record);
}

function batchOf(name: string, members: Member[], excess: Set<PlannedRun>): Batch {
  const batch: Batch = { name, runs: [], earlier: 0, refused: [] };
  for (const member of members) {
    const { file } = member;
    if ("error" in member) batch.refused.push(member);
    else if ("id" in member) batch.runs.push(member.id);
    else if (excess.has(member.planned)) batch.refused.push({ file, error: queueIsFull(member.planned) });
    else batch.runs.push(member.planned.record.id);
    if ("existed" in member && member.existed) batch.earlier++;
  }
  if (batch.runs.length === 0) throw new DeputyError(batch.refused[0]?.error ?? "");
  return batch;
}

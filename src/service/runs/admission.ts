import { writeFileSync } from "node:fs";
import { DeputyError, messageOf } from "../../core/errors.ts";
import type { Caller, Submission } from "../../core/protocol/api.ts";
import type { EventBody } from "../../core/run/events.ts";
import { splitSecrets } from "../../core/variables.ts";
import { projectOf } from "../../system/locations.ts";
import { createBranches, deleteBranch, type StartingPoint } from "../../workspace/git/branch.ts";
import type { Needs } from "../services.ts";
import type { RunInput } from "../store/run-folder.ts";
import type { NewRun } from "../store/store.ts";
import { Isolation } from "../workspaces/isolation.ts";
import { gitEnvOf, planWorktree } from "../workspaces/plan-worktree.ts";
import { RunWorktree, type WorktreeOwner } from "../workspaces/run-worktree.ts";
import { type Environment, envSnapshotOf } from "./environment.ts";
import { executorFor } from "./executor.ts";
import { type GroupContext, type PrepareParts, prepare } from "./prepare.ts";
import { newRecord, type RunRecord } from "./record.ts";

export type AdmissionParts = PrepareParts & Needs<"lifecycle">;

/** A run that has passed its checks and has its folder, but is not stored yet. */
export interface PlannedRun extends NewRun {
  environment: Environment;
  maxQueued: number;
  /** Set until its branch is created, which is done for a whole group at once. */
  start?: StartingPoint;
}

/** What the runs of one submission share while they are planned. */
export class Planning {
  readonly takenIds = new Set<string>();
  /** By repository and revision. Looking at the checkout once is enough for them all. */
  readonly starts = new Map<string, Promise<StartingPoint>>();
}

export interface Identity extends Pick<RunRecord, "fingerprint" | "group" | "place" | "batch"> {
  /** Makes a repeated request harmless. */
  key: string;
  planning: Planning;
}

/** The first step of a submission. It ends in `startPlanned` or in `abandonPlanned`. */
export async function planRun(
  parts: AdmissionParts,
  caller: Caller,
  submission: Submission,
  { key, planning, ...identity }: Identity,
  group?: GroupContext,
): Promise<PlannedRun> {
  const { runs, executors } = parts;
  const { plan, task, reservation, session, warnings, config, ...prepared } = await prepare(
    parts,
    caller,
    submission,
    group,
  );
  const id = reservation?.id ?? runs.newId(planning.takenIds);
  const [origin, gitEnv] = [projectOf(caller.cwd), gitEnvOf(caller)];
  const { plain, secrets } = splitSecrets(submission.env);
  const after = prepared.after.map((run) => run.id);
  const worktree =
    reservation?.worktree ?? (prepared.wantsWorktree ? await planWorktree(parts, id, plan.cwd, gitEnv) : undefined);
  const draft = newRecord({
    ...{ ...identity, id, origin, plan, gitEnv, after, worktree },
    name: submission.name,
    caller: `${origin} ${caller.id}`,
    variables: { ...reservation?.variables, ...plain },
    secretVariables: Object.keys(secrets),
    awaited: after,
    reservedFiles: reservation && [reservation.note, reservation.log],
  });

  try {
    const { inputs } = prepared;
    const admitting = executorFor(executors, plan).admit?.({ record: draft, worktree, task, inputs }, caller);
    const admitted = (await admitting) ?? { plan, inputs };
    // A run that comes after others starts from what they leave, so its base is fixed when it starts.
    const needsBase = worktree && !worktree.base && after.length === 0 && !plan.stack;
    const start = needsBase ? await sharedStart(parts, { ...draft, worktree }, caller, planning) : undefined;
    if (worktree && start) Object.assign(worktree, { base: start.base, saved: start.base });
    const input = { key, task, attachments: admitted.inputs };
    const record = withFolder(parts, { ...draft, plan: admitted.plan }, input, warnings);
    if (session) storing(parts, () => writeFileSync(runs.folderOf(id).session, session, { mode: 0o600 }));
    const environment = { caller, secrets };
    return { record, start, environment, snapshot: envSnapshotOf(environment), maxQueued: config.maxQueued };
  } catch (error) {
    await abandonPlanned(parts, [{ record: draft }]);
    throw error;
  }
}

/** Writes a new run's folder, and gives its record after its first events. */
export function withFolder(
  parts: AdmissionParts,
  draft: RunRecord,
  input: RunInput,
  warnings: string[],
  ...events: EventBody[]
): RunRecord {
  const warned = warnings.map((text) => ({ type: "warning" as const, text }));
  const queued = { type: "queued", attempt: 1, cause: "start" } as const;
  return storing(parts, () => parts.runs.createFolder(draft, input, [queued, ...warned, ...events]));
}

function sharedStart(
  { workspaces }: Needs<"workspaces">,
  owner: RunRecord & WorktreeOwner,
  caller: Caller,
  { starts }: Planning,
): Promise<StartingPoint> {
  const { plan, worktree } = owner;
  const { root } = worktree.repository;
  const key = JSON.stringify([root, plan.base, plan.workspace, plan.guard]);
  const start =
    starts.get(key) ??
    new Isolation(workspaces, plan, root, caller.env)
      .copying()
      .then((copying) => new RunWorktree(workspaces, owner).findStart(plan.base, copying));
  starts.set(key, start);
  return start;
}

export const queueIsFull = ({ maxQueued }: PlannedRun): string =>
  `The queue is full: maxQueued is ${maxQueued}. Wait for some runs, or raise it in deputy.json.`;

/** Stores and queues all the runs, or abandons them all. */
export async function startPlanned(parts: AdmissionParts, planned: PlannedRun[], signal?: AbortSignal): Promise<void> {
  const excess = planned[parts.lifecycle.countFitting(planned)];
  try {
    if (excess) throw new DeputyError(queueIsFull(excess));
    const trees = planned.flatMap(({ record: { worktree: tree }, start }) => (tree && start ? { tree, start } : []));
    for (const run of planned) run.start = undefined;
    if (trees.length > 0) await createBranches(trees, planned[0]?.record.gitEnv ?? {});
    signal?.throwIfAborted();
    storing(parts, () => parts.runs.add(planned));
  } catch (error) {
    await abandonPlanned(parts, planned);
    throw error;
  }
  await parts.lifecycle.start(planned);
}

export async function abandonPlanned(
  { runs }: Needs<"runs">,
  planned: Pick<PlannedRun, "record" | "start">[],
): Promise<void> {
  for (const { record, start } of planned) {
    const { id, worktree, gitEnv } = record;
    runs.folderOf(id).removeUnstored();
    if (worktree?.base && !worktree.reserved && !start) await deleteBranch(worktree, gitEnv);
  }
}

function storing<T>({ paths }: Needs<"paths">, write: () => T): T {
  try {
    return write();
  } catch (error) {
    throw new DeputyError(
      `Cannot store the run in ${paths.state}, so it was not started: ${messageOf(error)}`,
      "service",
    );
  }
}

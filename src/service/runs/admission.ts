import { writeFileSync } from "node:fs";
import { DeputyError, messageOf } from "../../core/errors.ts";
import type { Caller, Submission } from "../../core/protocol/api.ts";
import { splitSecrets } from "../../core/variables.ts";
import { projectOf } from "../../system/locations.ts";
import { deleteBranch } from "../../workspace/git/branch.ts";
import type { Needs } from "../services.ts";
import type { NewRun } from "../store/store.ts";
import { Isolation } from "../workspaces/isolation.ts";
import { gitEnvOf, planWorktree } from "../workspaces/reservations.ts";
import { RunWorktree } from "../workspaces/run-worktree.ts";
import { type Environment, envSnapshotOf } from "./environment.ts";
import { executorFor } from "./executor.ts";
import { type GroupContext, type PrepareParts, prepare } from "./prepare.ts";
import { newRecord, type RunRecord } from "./record.ts";

export type AdmissionParts = PrepareParts & Needs<"workspaces" | "lifecycle">;

/** A run that has passed its checks and has its folder and its branch, but is not stored yet. */
export interface PlannedRun extends NewRun {
  environment: Environment;
  maxQueued: number;
}

interface Identity extends Pick<RunRecord, "fingerprint" | "group" | "batch"> {
  /** Makes a repeated request harmless. */
  key: string;
  /** The ids of the runs that are planned with it. */
  takenIds: Set<string>;
}

/** The first step of a submission. It ends in `startPlanned` or in `discardPlanned`. */
export async function planRun(
  parts: AdmissionParts,
  caller: Caller,
  submission: Submission,
  { key, takenIds, ...identity }: Identity,
  group?: GroupContext,
): Promise<PlannedRun> {
  const { runs, workspaces, executors } = parts;
  const { plan, task, reservation, session, warnings, config, ...prepared } = await prepare(
    parts,
    caller,
    submission,
    group,
  );
  const id = reservation?.id ?? runs.newId(takenIds);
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
    const candidate = { record: draft, worktree, task, inputs: prepared.inputs };
    const admitted = (await executorFor(executors, plan).admit?.(candidate, caller)) ?? {
      plan,
      inputs: prepared.inputs,
    };
    // A run that comes after others starts from what they leave, so its base is fixed when it starts.
    if (worktree && !worktree.base && after.length === 0) {
      const copying = await new Isolation(workspaces, plan, worktree.repository.root, caller.env).copying();
      await new RunWorktree(workspaces, { ...draft, worktree }).fixBase(plan.base, copying);
    }
    const record = storing(parts, () => {
      const created = runs.createFolder(
        { ...draft, plan: admitted.plan },
        { key, task, attachments: admitted.inputs },
        [
          { type: "queued", attempt: 1, cause: "start" },
          ...warnings.map((text) => ({ type: "warning" as const, text })),
        ],
      );
      if (session) writeFileSync(runs.folderOf(id).session, session, { mode: 0o600 });
      return created;
    });
    const environment = { caller, secrets };
    return { record, environment, snapshot: envSnapshotOf(environment), maxQueued: config.maxQueued };
  } catch (error) {
    await discardPlanned(parts, [{ record: draft }]);
    throw error;
  }
}

/** How many runs like this one the queue can take. */
export function roomFor({ lifecycle }: Needs<"lifecycle">, { record, environment, maxQueued }: PlannedRun): number {
  return lifecycle.roomFor(record, environment, maxQueued);
}

export const queueIsFull = ({ maxQueued }: PlannedRun): string =>
  `The queue is full: maxQueued is ${maxQueued}. Wait for some runs, or raise it in deputy.json.`;

/** Stores and queues all the runs, or discards them all. */
export async function startPlanned(parts: AdmissionParts, planned: PlannedRun[]): Promise<void> {
  const [first] = planned;
  try {
    if (first && planned.length > roomFor(parts, first)) throw new DeputyError(queueIsFull(first));
    storing(parts, () => parts.runs.add(planned));
  } catch (error) {
    await discardPlanned(parts, planned);
    throw error;
  }
  await parts.lifecycle.start(planned);
}

export async function discardPlanned({ runs }: Needs<"runs">, planned: Pick<PlannedRun, "record">[]): Promise<void> {
  for (const { id, worktree, gitEnv } of planned.map(({ record }) => record)) {
    runs.folderOf(id).discard();
    if (worktree && !worktree.reserved) await deleteBranch(worktree, gitEnv);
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

import { hash } from "node:crypto";
import { configPathsOf } from "../../config/config-paths.ts";
import { DeputyError } from "../../core/errors.ts";
import type { Caller, Conversation, Submission } from "../../core/protocol/api.ts";
import { splitSecrets } from "../../core/variables.ts";
import { projectOf } from "../../system/locations.ts";
import { withLock } from "../../system/locks.ts";
import { isContest, planContest } from "../contests/plan-contest.ts";
import { groupIdOf } from "../groups/group-id.ts";
import { orderOf } from "../groups/order.ts";
import type { Needs } from "../services.ts";
import { type AdmissionParts, abandonPlanned, type PlannedRun, Planning, planRun, startPlanned } from "./admission.ts";
import { nameKey } from "./names.ts";
import type { RunRecord } from "./record.ts";
import type { Runs } from "./runs.ts";

export interface Submitted {
  record: RunRecord;
  /** Its name was taken by this very run. */
  existed: boolean;
}

/**
 * Starts one run, or several as a group: all of them or none. A request that is repeated, or a run that is submitted again
 * by name, gives the first one.
 */
export function submit(
  parts: AdmissionParts,
  caller: Caller,
  key: string,
  submissions: Submission[],
  asGroup?: { conversation?: Conversation },
): Promise<Submitted[]> {
  const { runs, settings } = parts;
  const origin = projectOf(caller.cwd);
  const group = asGroup ? groupIdOf(origin, key) : undefined;
  const order = orderOf(submissions);
  const shared = new Planning();
  const planned = new Map<number, PlannedRun[]>();
  const byName = new Map<string, Promise<Submitted>>();

  async function plan(submission: Submission, place: number): Promise<Submitted> {
    const ownKey = group ? `${key}.${place}` : key;
    const repeated = runs.store.idByKey(ownKey);
    if (repeated) return { record: runs.get(repeated), existed: false };
    const siblings = new Map<string, RunRecord>();
    for (const name of submission.after ?? []) {
      const sibling = byName.get(name);
      if (sibling) siblings.set(name, (await sibling).record);
    }
    const fingerprint = fingerprintOf(parts, caller, submission);
    const { name, existing } = claimName(runs, origin, submission, fingerprint);
    if (existing) return { record: existing, existed: true };
    const identity = {
      key: ownKey,
      planning: shared,
      fingerprint,
      group,
      place: submissions.length > 1 ? place : undefined,
    };
    const planner = isContest(submission) ? planContest : planRun;
    const own = [await planner(parts, caller, { ...submission, name }, identity, { ...asGroup, siblings })].flat();
    planned.set(place, own);
    return { record: (own[0] as PlannedRun).record, existed: false };
  }

  const locks = [key, ...submissions.flatMap(({ name }) => name ?? [])].map((name) => nameKey(origin, name));
  return withLock(locks, async () => {
    const planning: Promise<Submitted>[] = [];
    for (const place of order) {
      const submission = submissions[place] as Submission;
      planning[place] = plan(submission, place);
      if (submission.name) byName.set(submission.name, planning[place]);
    }
    const results = await Promise.allSettled(planning);
    // In this order the first failure is the cause of any that follow from it.
    const failed = order.find((place) => results[place]?.status === "rejected");
    if (failed !== undefined) {
      await abandonPlanned(parts, [...planned.values()].flat());
      const { reason } = results[failed] as PromiseRejectedResult;
      throw refusalOfMember(reason, failed, submissions.length);
    }

    await startPlanned(
      parts,
      order.flatMap((place) => planned.get(place) ?? []),
    );
    for (const [place, [run]] of planned) {
      const { record } = run as PlannedRun;
      const asked = submissions[place]?.name;
      if (asked) settings.set("namesake", nameKey(origin, asked), record.name === asked ? undefined : record.id);
    }
    return await Promise.all(planning);
  });
}

/** Says which of several members a refusal is about. */
export function refusalOfMember(error: unknown, place: number, count: number): unknown {
  if (count === 1 || !(error instanceof DeputyError)) return error;
  return new DeputyError(`Nothing was started. tasks[${place}]: ${error.message}`, error.kind, { cause: error.cause });
}

function fingerprintOf({ paths }: Needs<"paths">, caller: Caller, submission: Submission): string {
  if (!submission.name) return "";
  const { cwd } = configPathsOf(paths.agentDir, caller, submission.cwd);
  const env = splitSecrets(submission.env).plain;
  return hash("sha256", JSON.stringify({ ...submission, pipedAt: undefined, cwd, env }));
}

/** The name that a new run gets, or the run that has it and is the same. */
function claimName(
  runs: Runs,
  origin: string,
  { name, fromParent }: Submission,
  fingerprint: string,
): { name?: string; existing?: RunRecord } {
  if (!name) return {};
  if (!fromParent && runs.store.groups.find(name, origin))
    throw new DeputyError(`The name "${name}" belongs to a batch. Choose another.`);
  const namesake = runs.store.idByName(name, origin);
  if (!namesake) return { name };
  if (fromParent) return { name: `${name}-${runs.newId().slice(0, 4)}` };
  if (runs.get(namesake).fingerprint === fingerprint) return { existing: runs.get(namesake) };
  const cure = `Choose another name, resume that run, or run "deputy clean ${name}".`;
  throw new DeputyError(
    `The name "${name}" belongs to run ${namesake}, which has another task or other settings. ${cure}`,
  );
}

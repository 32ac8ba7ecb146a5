import { applyPacket } from "../../config/packet.ts";
import { DeputyError } from "../../core/errors.ts";
import type { Caller, Submission } from "../../core/protocol/api.ts";
import { budgetOf } from "../../core/run/budget.ts";
import type { ContestPlan, Plan } from "../../core/run/plan.ts";
import { projectOf } from "../../system/locations.ts";
import {
  type AdmissionParts,
  abandonPlanned,
  type Identity,
  type PlannedRun,
  planRun,
  withFolder,
} from "../runs/admission.ts";
import { nameKey } from "../runs/names.ts";
import { type GroupContext, type PrepareParts, prepare } from "../runs/prepare.ts";
import { newRecord } from "../runs/record.ts";
import type { Needs } from "../services.ts";
import { judgeSubmission } from "./judge.ts";

const MAX_CANDIDATES = 100;

export const isContest = ({ bestOf, models, score, judge }: Submission): boolean =>
  (bestOf ?? models ?? score ?? judge) !== undefined;

/** Each candidate's submission. The models take turns. */
export function candidatesOf({ bestOf, models, judge, name, ...submission }: Submission): Submission[] {
  const count = bestOf ?? models?.length;
  const { score, model, worktree, rewrite } = submission;
  const mistake =
    (count === undefined && `--${judge ? "judge" : "score"} picks among candidates, so it needs --best-of.`) ||
    (!(count && count >= 2 && count <= MAX_CANDIDATES) &&
      `A contest has 2 to ${MAX_CANDIDATES} candidates. Give --best-of, or several --models.`) ||
    (models && count && models.length > count && `--best-of ${count} is too few for ${models.length} models.`) ||
    (models && model && "--model and --models contradict each other. Give one.") ||
    (score && judge && "--score and --judge each pick the winner. Give one.") ||
    (!(score ?? judge ?? applyPacket(submission).verify?.length) &&
      "A contest needs a way to pick the winner. Give --verify, --score or --judge.") ||
    ((worktree === false || rewrite) && "Candidates work in worktrees, so a contest cannot be in place or a rewrite.");
  if (mistake) throw new DeputyError(mistake);
  return Array.from({ length: count ?? 0 }, (_, place) => ({
    ...submission,
    model: models?.[place % models.length] ?? model,
    isCandidate: true,
  }));
}

/** Refuses a contest whose judge could not start, or whose candidates leave nothing to check. Gives the judge's plan. */
export async function prepareJudge(
  parts: PrepareParts,
  caller: Caller,
  submission: Submission,
  { cwd, remote, access, agent: candidate }: Plan,
): Promise<{ settings: ContestPlan["judge"]; chain: Plan["chain"] } | undefined> {
  const { judge: agent, approve } = submission;
  if (!agent && access !== "write")
    throw new DeputyError(`${candidate} changes no files, so only a judge can pick among its answers. Give --judge.`);
  if (!agent) return undefined;
  const settings = { ...budgetOf([submission]), agent, cwd, approve, remote: remote && true, on: remote?.label };
  const { plan } = await prepare(parts, caller, judgeSubmission(settings, ["any"])).catch((error) => {
    throw error instanceof DeputyError ? new DeputyError(`The judge: ${error.message}`, error.kind) : error;
  });
  return { settings, chain: plan.chain };
}

/** A name for a member, unless something else has it. */
export function freeName(
  { runs, settings }: Needs<"runs" | "settings">,
  origin: string,
  name: string,
): string | undefined {
  const { store } = runs;
  const owner = store.idByName(name, origin) ?? store.groups.find(name, origin);
  return (owner ?? settings.get("reservation", nameKey(origin, name))) ? undefined : name;
}

/** Plans a contest and its candidates, all or none. The contest comes first. */
export async function planContest(
  parts: AdmissionParts,
  caller: Caller,
  submission: Submission,
  { key, planning, ...identity }: Identity,
  group: GroupContext,
): Promise<PlannedRun[]> {
  const { name } = submission;
  const origin = projectOf(caller.cwd);
  if (name && parts.settings.get("reservation", nameKey(origin, name)))
    throw new DeputyError(`"${name}" is reserved for one run, so a contest cannot have that name.`);
  const id = parts.runs.newId(planning.takenIds);
  const results = await Promise.allSettled(
    candidatesOf(submission).map((candidate, place) => {
      const named = { ...candidate, name: freeName(parts, origin, `${name ?? id}.${place + 1}`) };
      return planRun(parts, caller, named, { key: `${key}.${place}`, planning, fingerprint: "", group: id }, group);
    }),
  );
  const candidates = results.flatMap((result) => (result.status === "fulfilled" ? result.value : []));
  try {
    for (const result of results) if (result.status === "rejected") throw result.reason;
    const { record: first, environment, snapshot, maxQueued } = candidates[0] as PlannedRun;
    const judge = await prepareJudge(parts, caller, submission, first.plan);
    const plan: Plan = {
      ...first.plan,
      ...{ access: "none", instructions: "", tools: [], verify: [] },
      ...{ scope: undefined, score: undefined, schema: undefined, remote: undefined, baseRun: undefined },
      // After a crash the contest waits for its judge's logins, and not for those of its candidates.
      chain: judge?.chain ?? [{ ...first.plan.chain[0], login: [] }],
      // A run that comes after the contest builds on this.
      stack: first.plan.scope ? [id] : first.plan.stack,
      contest: { candidates: candidates.map(({ record }) => record.id), judge: judge?.settings },
    };
    const draft = newRecord({
      ...identity,
      id,
      name,
      origin,
      plan,
      gitEnv: first.gitEnv,
      caller: first.caller,
      variables: first.variables,
      secretVariables: first.secretVariables,
    });
    const warnings = new Set(candidates.flatMap(({ record }) => record.progress.warnings));
    const { task } = applyPacket(submission);
    const record = withFolder(parts, draft, { key, task, attachments: [] }, [...warnings]);
    return [{ record, environment, snapshot, maxQueued }, ...candidates];
  } catch (error) {
    await abandonPlanned(parts, candidates);
    throw error;
  }
}

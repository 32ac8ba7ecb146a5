import { DeputyError } from "../../core/errors.ts";
import type { Run } from "../../core/run/run.ts";
import { statusOf } from "../../core/text/describe-run.ts";
import { oneLine } from "../../core/text/text.ts";

export const ACTIONS = ["set_plan", "add", "update", "remove", "clear"] as const;
export const STATUSES = ["pending", "in_progress", "done", "blocked"] as const;
export const MODES = ["direct-ownership", "assisted-recon", "partitioned-execution", "guarded-recovery"] as const;
const MAX_STEPS = 100;

interface Step {
  id: string;
  text: string;
  status: (typeof STATUSES)[number];
  owner?: string;
  verification?: string;
  /** What the model says that it observed. */
  result?: string;
  /** The run that carries out the step. */
  jobId?: string;
  /** What Deputy saw of that run. */
  run?: { result: string; isUnchecked: boolean };
}

export interface OwnerPlan {
  goal?: string;
  mode?: (typeof MODES)[number];
  steps: Step[];
  /** The last number used as an id, so that a removed step's id is not reused. */
  lastNumber: number;
}

export interface PlanChange extends Pick<OwnerPlan, "goal" | "mode"> {
  action: (typeof ACTIONS)[number];
  steps?: Partial<Step>[];
}

export const NO_PLAN: OwnerPlan = { steps: [], lastNumber: 0 };

export function applyChange(plan: OwnerPlan, { action, goal, mode, steps: given = [] }: PlanChange): OwnerPlan {
  if (action === "clear") return NO_PLAN;
  if (given.length === 0 && !(action === "update" && (goal || mode))) throw new DeputyError(`${action} needs steps.`);
  const kept = action === "set_plan" ? NO_PLAN : plan;
  const steps = new Map(kept.steps.map((step) => [step.id, step]));
  let { lastNumber } = kept;
  for (const step of given) {
    const known = steps.get(step.id ?? "");
    if (action === "update" || action === "remove") {
      if (!known)
        throw new DeputyError(
          `There is no step "${step.id ?? ""}". The ids: ${[...steps.keys()].join(", ") || "none"}.`,
        );
      if (action === "remove") steps.delete(known.id);
      else steps.set(known.id, updated(known, step));
      continue;
    }
    if (known) throw new DeputyError(`There is a step "${known.id}" already. Update it, or leave out the id.`);
    if (!step.text) throw new DeputyError("A new step needs a text.");
    let { id } = step;
    while (!id || (!step.id && (steps.has(id) || given.some((other) => other.id === id)))) id = String(++lastNumber);
    steps.set(id, { status: "pending", ...step, text: step.text, id });
  }
  if (steps.size > MAX_STEPS) throw new DeputyError(`A plan may have ${MAX_STEPS} steps. Merge some.`);
  return { goal: goal ?? kept.goal, mode: mode ?? kept.mode, steps: [...steps.values()], lastNumber };
}

/** A result is dropped when the step is taken up again or gets another check, because it no longer describes it. */
function updated(known: Step, change: Partial<Step>): Step {
  const { status, verification } = { ...known, ...change };
  const isReopened = status !== known.status && (known.status === "done" || known.status === "blocked");
  const isStale = isReopened || verification !== known.verification;
  return { ...known, ...(isStale && { result: undefined }), ...change };
}

const lacksResult = ({ status, verification, result, run }: Step): boolean =>
  status === "done" && Boolean(verification) && !result && (!run || run.isUnchecked);

/** Refuses a change that leaves a step done with nothing to show for its verification. A stored plan may have such steps. */
export function requireResults(before: OwnerPlan, after: OwnerPlan): void {
  const stored = before.steps.filter(lacksResult).map(({ id }) => id);
  const step = after.steps.find((one) => lacksResult(one) && !stored.includes(one.id));
  if (step)
    throw new DeputyError(
      `Nothing was changed. Step ${step.id} needs the verification "${step.verification}". Carry it out, and give what you observed as result when you mark the step done.`,
    );
}

/** Updates steps from their runs. A step cannot be done before its run is, whatever the model says. */
export function withRunResults(plan: OwnerPlan, runs: Run[]): OwnerPlan {
  const steps = plan.steps.map((step): Step => {
    const run = runs.find(({ id }) => id === step.jobId);
    if (!run) return step;
    const checks = run.verification.map(
      ({ command, exitCode }) => `${command} ${exitCode === 0 ? "passed" : `failed (${exitCode})`}`,
    );
    const hasEnded = run.state === "ended";
    const result = `run ${statusOf(run)}${hasEnded ? `, ${checks.join(", ") || "not verified"}` : ""}`;
    const whenDone = step.status === "done" ? "done" : "in_progress";
    const status = !hasEnded ? "in_progress" : run.outcome === "done" ? whenDone : "blocked";
    return { ...step, status, run: { result, isUnchecked: hasEnded && run.outcome === "done" && checks.length === 0 } };
  });
  return { ...plan, steps };
}

export function describeStep({ id, status, text, owner, verification, result, jobId, run }: Step): string {
  // The model's word counts only where Deputy has no evidence of its own.
  const seen = [run?.result, (!run || run.isUnchecked) && result].filter(Boolean).join("; ");
  const notes = [owner, jobId && `jobId ${jobId}`, verification && `verify: ${verification}`, seen && `seen: ${seen}`];
  return oneLine([`${id} [${status}] ${text}`, ...notes].filter(Boolean).join(" · "), 400);
}

export function planTitle({ goal, mode = MODES[0], steps }: OwnerPlan): string {
  const done = steps.filter(({ status }) => status === "done").length;
  return steps.length === 0
    ? "There is no plan."
    : oneLine(`Plan${goal ? `: ${goal}` : ""} (${mode}, ${done} of ${steps.length} done)`);
}

/** The plan as the model sees it, without the finished steps. */
export function describeRemaining(plan: OwnerPlan): string {
  return [planTitle(plan), ...plan.steps.filter(({ status }) => status !== "done").map(describeStep)].join("\n");
}

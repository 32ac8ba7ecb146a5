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
  result?: string;
  /** The run that carries out the step. `result` then comes from that run, not from the model. */
  jobId?: string;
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
      else steps.set(known.id, { ...known, ...step });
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
    return { ...step, result, status: !hasEnded ? "in_progress" : run.outcome === "done" ? whenDone : "blocked" };
  });
  return { ...plan, steps };
}

export function describeStep({ id, status, text, owner, verification, result, jobId }: Step): string {
  const notes = [
    owner,
    jobId && `jobId ${jobId}`,
    verification && `verify: ${verification}`,
    result && `seen: ${result}`,
  ];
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

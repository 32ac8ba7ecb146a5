import type { WantedModels } from "../../config/models.ts";
import { DeputyError, messageOf } from "../../core/errors.ts";
import type { Submission } from "../../core/protocol/api.ts";
import type { Check } from "../../core/protocol/setup.ts";
import { type Plan, selectsAny } from "../../core/run/plan.ts";
import { type OtherRunner, RUNNER_TITLES, runnerModel } from "../../core/run/runner.ts";
import { looksSecret, pick, type Variables } from "../../core/variables.ts";

/** Refuses a program that is missing or logged out. */
export async function runnerChain(
  runner: OtherRunner,
  { candidates: [wanted], thinking }: WantedModels,
  env: Variables,
  cwd: string,
): Promise<Plan["chain"]> {
  const { findInstalled } = await import("../../runners/programs.ts");
  const { model, variables } = findInstalled(runner, env, cwd);
  const login = Object.keys(pick(variables, (name, value) => env[name] === value && looksSecret(name, value)));
  return [{ model: runnerModel(runner, wanted ?? model), thinking, login }];
}

/** Refuses what the caller has asked for and a runner cannot honour. */
export function requireRunnerSettings(runner: OtherRunner, call: Partial<Submission>): void {
  const hasLevel =
    runner === "codex" || !/\b(off|minimal)$/.test(call.thinking ?? /:\w+$/.exec(call.model ?? "")?.[0] ?? "");
  const refusal = [
    !hasLevel && "has no thinking level below low",
    call.tools && runner === "codex" && "does everything through its shell, so it takes no --tools",
    call.maxSilenceMs !== undefined && "times its own requests, so it takes no --max-silence",
    call.retry && "retries its own requests, so it takes no retry settings",
    call.rewrite !== undefined && "cannot do a rewrite, which has no tools",
    (call.session || call.fork) && "cannot go on from another conversation",
  ].find(Boolean);
  if (refusal) throw new DeputyError(`${RUNNER_TITLES[runner]} ${refusal}.`);
}

/** Refuses a plan whose limits a runner cannot keep. Gives warnings about what it only goes without. */
export function checkRunnerPlan(runner: OtherRunner, plan: Omit<Plan, "chain">): string[] {
  const title = RUNNER_TITLES[runner];
  const refusal = [
    plan.access === "none" && "always sees the project, so it cannot be a worker without tools",
    !plan.guard.network && "reaches its model from inside the sandbox, and this run's network is closed",
    plan.remote && "runs with this machine's login, so it cannot be remote",
  ].find(Boolean);
  if (refusal) throw new DeputyError(`${title} ${refusal}.`);
  return [plan.skills, plan.extensions].some(selectsAny)
    ? [`${title} gets none of the skills, extensions and MCP servers that ${plan.agent} has in Pi.`]
    : [];
}

/** For `deputy doctor`. A program that cannot be used is a fault only if an agent needs it. */
export async function checkRunner(name: OtherRunner, env: Variables, cwd: string, isNeeded: boolean): Promise<Check> {
  const { findInstalled } = await import("../../runners/programs.ts");
  try {
    const { path, loginKind } = findInstalled(name, env, cwd);
    return { name, status: "ok", detail: `${path}, logged in with ${loginKind}` };
  } catch (error) {
    const detail = isNeeded ? messageOf(error) : `no agent needs it. ${messageOf(error)}`;
    return { name, status: isNeeded ? "error" : "ok", detail };
  }
}

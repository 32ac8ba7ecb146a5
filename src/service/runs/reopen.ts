import { modelLimitsOf } from "../../config/agent-models.ts";
import { loadAgents } from "../../config/agents.ts";
import { loadConfig } from "../../config/config.ts";
import { configPathsOf } from "../../config/config-paths.ts";
import { loadSubagentsSettings } from "../../config/formats/subagents-settings.ts";
import { type ModelLimits, wantedModels } from "../../config/models.ts";
import { runnerModelOf } from "../../config/runners.ts";
import { DeputyError } from "../../core/errors.ts";
import type { Caller, ResumeSettings } from "../../core/protocol/api.ts";
import { budgetOf } from "../../core/run/budget.ts";
import { hasMembers, type Plan } from "../../core/run/plan.ts";
import { labelOf } from "../../core/run/run.ts";
import { pick, splitSecrets } from "../../core/variables.ts";
import { withLock } from "../../system/locks.ts";
import { contestOf } from "../contests/members.ts";
import { resolveChain } from "../hosts/resolve-chain.ts";
import type { Needs } from "../services.ts";
import { envSnapshotOf } from "./environment.ts";
import { executorFor } from "./executor.ts";
import type { RunRecord } from "./record.ts";
import { requireMachine, withOptOut } from "./requirements.ts";
import { requireRunnerSettings, runnerChain } from "./runners.ts";
import type { NewEvent } from "./runs.ts";

export type ReopenParts = Needs<"paths" | "runs" | "settings" | "hosts" | "lifecycle" | "executors">;

/** Gives an ended run another attempt, in the environment of whoever asks. False if someone else did so first. */
export function reopen(
  parts: ReopenParts,
  caller: Caller,
  { id, key, cause, waitsForApply }: { id: string; key: string; cause: "steer" | "resume"; waitsForApply?: boolean },
  settings: ResumeSettings,
): Promise<boolean> {
  const { runs, lifecycle } = parts;
  return withLock(`run ${id}`, async () => {
    const { plan } = runs.get(id);
    const guard = await guardFor(parts, caller, runs.get(id), settings);
    const chain = hasMembers(plan) ? plan.chain : await chainFor(parts, caller, runs.get(id), settings);
    const record = runs.get(id);
    if (record.status.state !== "ended") return false;
    if (runs.live.has(id))
      throw new DeputyError(`The end of run ${labelOf(record)} is not on disk yet. Free some space first.`, "service");

    if (settings.score && !record.plan.score)
      throw new DeputyError(`Run ${labelOf(record)} is not a candidate that is scored, so it takes no --score.`);

    const { text, env } = settings;
    const { plain, secrets } = splitSecrets(env);
    const lost = record.secretVariables.filter((name) => !(name in { ...caller.env, ...env }));
    const events: NewEvent[] = [
      {
        ...{ type: "resumed", key, chain, guard, verify: settings.verify, score: settings.score, waitsForApply },
        budget: budgetOf([settings, record.plan.budget]),
        variables: { ...pick(record.variables, (name) => !(name in secrets)), ...plain },
        secretVariables: [...new Set([...record.secretVariables, ...Object.keys(secrets)])],
      },
    ];
    if (text?.trim()) events.push({ type: "message", id: key, text });
    events.push({ type: "queued", attempt: record.attempt + 1, cause });
    if (lost.length > 0)
      events.push({ type: "warning", text: `Secrets are not stored, so this attempt lacks ${lost.join(", ")}.` });

    const environment = { caller, secrets };
    runs.store.saveEnvSnapshot(id, envSnapshotOf(environment));
    runs.emit(record, ...events);
    await lifecycle.start([{ record, environment }]);
    // A contest goes on with its winner, and with any member while it has none.
    const contest = contestOf(runs, record);
    if (contest && runs.hasEnded(contest.id) && (contest.progress.won?.winner ?? id) === id)
      await reopen(parts, caller, { id: contest.id, key, cause }, { env });
    return true;
  });
}

/** Refuses an attempt that this machine cannot work on, and gives its sandbox settings. */
async function guardFor(
  { paths, executors }: ReopenParts,
  caller: Caller,
  { plan, worktree, variables, gitEnv }: RunRecord,
  { env: given, verify = plan.verify }: ResumeSettings,
): Promise<Plan["guard"]> {
  if (executorFor(executors, plan).isDetached) return plan.guard;
  const env = { ...caller.env, ...variables, ...given };
  const guard = await withOptOut(paths, plan, env);
  await requireMachine(paths, { plan: { ...plan, guard, verify }, worktree, gitEnv }, env);
  return guard;
}

/** The run's own chain is resolved again too, since this caller's logins may differ. */
async function chainFor(
  parts: ReopenParts,
  caller: Caller,
  { plan, variables }: RunRecord,
  settings: ResumeSettings,
): Promise<Plan["chain"]> {
  if (plan.runner) {
    requireRunnerSettings(plan.runner, settings);
    const env = { ...caller.env, ...variables, ...settings.env };
    return await runnerChain(plan.runner, runnerModelOf(plan.runner, [settings, plan.chain[0]]), env, plan.cwd);
  }
  const where = configPathsOf(parts.paths.agentDir, caller, plan.cwd, plan.trust);
  const limits = (): ModelLimits =>
    modelLimitsOf({ subagents: loadSubagentsSettings(where), agents: loadAgents(where).agents }, plan.agent, true);
  const wanted = settings.model
    ? { ...wantedModels(loadConfig(where).config, parts.settings.presetIn(where.cwd), [settings]), ...limits() }
    : {
        candidates: plan.chain.map(({ model, thinking }) => (thinking ? `${model}:${thinking}` : model)),
        fallbacks: [],
        thinking: settings.thinking,
        ceiling: settings.thinking && limits().ceiling,
      };
  const otherModels = await executorFor(parts.executors, plan).models?.(caller, plan);
  return (await resolveChain(parts, caller, plan, wanted, { otherModels })).chain;
}

import { randomUUID } from "node:crypto";
import { loadConfig } from "../../config/config.ts";
import { configPathsOf } from "../../config/config-paths.ts";
import type { AttemptSpec } from "../../core/protocol/host.ts";
import { type Budget, defaultTurnCap } from "../../core/run/budget.ts";
import { type Plan, type PromptParts, termsOf } from "../../core/run/plan.ts";
import { spentOf } from "../../core/run/progress.ts";
import type { Variables } from "../../core/variables.ts";
import type { Resources } from "../resources.ts";
import type { Environment } from "../runs/environment.ts";
import { givenVariablesOf, type RunRecord, workFolderOf } from "../runs/record.ts";
import { describeLackingWork } from "../runs/stack.ts";
import type { Settings } from "../store/settings.ts";

const LOST_VARIABLES = "A restart took these variables out of your shell, so do nothing that depends on them:";

export type OpenWorkspace = Pick<AttemptSpec, "paths" | "hasPrivateFiles" | "notes">;

export function shellEnvOf(record: RunRecord, { caller, secrets }: Environment): Variables {
  return { ...caller.env, ...record.variables, ...secrets };
}

export function budgetFor({ history }: Pick<Resources, "history">, { budget, agent }: Plan): Budget {
  return { ...budget, maxTurns: budget.maxTurns ?? defaultTurnCap(history.mostTurns(agent)) };
}

function maskKeyOf(settings: Settings): string {
  const stored = settings.get("mask-key", "id");
  if (stored) return stored;
  const key = randomUUID();
  settings.set("mask-key", "id", key);
  return key;
}

/** All that a host needs to carry out a run's current attempt. */
export function specOf(
  { runs, history, paths, settings }: Pick<Resources, "runs" | "history" | "paths" | "settings">,
  record: RunRecord,
  environment: Environment,
  workspace: OpenWorkspace,
): AttemptSpec {
  const { id, plan, progress, cause } = record;
  const warn = (text: string): void => runs.emit(record, { type: "warning", text });
  const terms = termsOf(plan, record.worktree !== undefined);
  const prompt = (): PromptParts => ({
    task: runs.store.task(id),
    inputs: runs.store.attachments(id).filter((input) => !("original" in input)),
    earlier: runs.store.earlierResults(id),
    terms,
  });
  const folder = runs.folderOf(id);
  const hasTask = record.attempt > 1 && folder.hasSession() && progress.taskDelivered;
  if (progress.taskDelivered && !hasTask)
    warn("The run's Pi session was gone, so the worker began again from the task.");

  const lacking = describeLackingWork(runs, record);
  if (lacking) warn(`${lacking}. Apply them first, or use a worktree.`);
  const recovering = cause === "recovery" || cause === "requeue";

  return {
    ...workspace,
    run: id,
    plan: { ...plan, cwd: workFolderOf(record) },
    given: givenVariablesOf(record),
    choice: record.choice,
    sessionFile: folder.session,
    prompt: hasTask ? undefined : prompt(),
    maskKey: maskKeyOf(settings),
    inbox: record.inbox,
    env: shellEnvOf(record, environment),
    notes: [
      ...(environment.lost?.length ? [`${LOST_VARIABLES} ${environment.lost.join(", ")}`] : []),
      ...workspace.notes,
      ...(lacking ? [lacking] : []),
    ],
    budget: budgetFor({ history }, plan),
    spent: spentOf(progress),
    repliesSeen: progress.replies,
    search:
      (plan.tools.includes("web_search") &&
        loadConfig(configPathsOf(paths.agentDir, environment.caller, plan.cwd, plan.trust)).config.webSearch) ||
      {},
    hasReported: progress.report !== undefined,
    recovering,
    crashed: cause === "recovery",
    wrapping: record.order === "wrap",
    question: progress.question,
  };
}

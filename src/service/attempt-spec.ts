import { defaultTurnCap } from "../core/budget.ts";
import type { AttemptSpec } from "../core/host-protocol.ts";
import { composePrompt, type Prompt } from "../core/plan.ts";
import { spentOf } from "../core/progress.ts";
import { WORKER_VARIABLE } from "../core/variables.ts";
import type { Environment } from "./imprint.ts";
import type { RunRecord } from "./record.ts";
import type { Workshop } from "./workshop.ts";

/** All that a host needs to carry out a run's current attempt. */
export function specOf(
  { ledger, history }: Workshop,
  record: RunRecord,
  { caller, secrets, lost = [] }: Environment,
): AttemptSpec {
  const { id, plan, progress } = record;
  const prompt = (): Prompt =>
    composePrompt(ledger.store.task(id), ledger.store.attachments(id), ledger.store.earlierResults(id));
  const folder = ledger.folderOf(id);
  const hasTask = record.attempt > 1 && folder.hasSession() && progress.taskDelivered;
  if (progress.taskDelivered && !hasTask) {
    ledger.note(record, {
      type: "warning",
      text: "The run's Pi session was gone, so the worker began again from the task.",
    });
  }
  return {
    plan,
    lostVariables: lost,
    choice: record.choice,
    sessionFile: folder.session,
    prompt: hasTask ? undefined : prompt(),
    inbox: record.inbox,
    env: { ...caller.env, ...record.variables, ...secrets, [WORKER_VARIABLE]: id },
    budget: { ...plan.budget, maxTurns: plan.budget.maxTurns ?? defaultTurnCap(history.mostTurns(plan.agent)) },
    spent: spentOf(progress),
    repliesSeen: progress.replies,
    recovering: record.cause === "recovery",
    wrapping: record.order === "wrap",
  };
}

import type { RunEvent } from "../../core/run/events.ts";
import { describeFailures, describeWeakening } from "../../core/run/mend-messages.ts";
import type { Plan } from "../../core/run/plan.ts";
import { reduceProgress } from "../../core/run/progress.ts";
import type { Verdict } from "../../core/run/run.ts";
import { afterLanding, type ChangeSet, changesIn } from "../../workspace/changes/change-set.ts";
import type { Worktree } from "../../workspace/git/branch.ts";
import { hasStarted, type RunFields, type RunRecord } from "./record.ts";

const KEYS_REMEMBERED = 20;
/** A run that worked this many turns before its host died is not one that keeps killing hosts. */
const TURNS_TO_CLEAR = 10;

/** Events that are too large or too private for the run's log. The record is saved with each instead. */
export type PrivateEvent =
  | ({ type: "resumed"; key: string } & Pick<RunRecord, "variables" | "secretVariables"> &
      Pick<Plan, "chain" | "budget"> &
      Partial<Pick<Plan, "guard" | "verify" | "score" | "waitsForApply">>)
  | { type: "predecessor-done"; id: string }
  | { type: "model-chosen"; choice: number }
  | { type: "host-died"; turnsInAttempt: number }
  | { type: "worktree"; worktree: Worktree }
  | { type: "changes"; changeSet: ChangeSet | undefined }
  | { type: "changes-unknown" }
  | { type: "migrated"; part: "format1" | "checkpoint" }
  | { type: "executor-state"; state: unknown }
  | { type: "broke-check"; check: RunRecord["brokeCheck"] }
  | { type: "finished"; verdict: Verdict };

const PRIVATE_TYPES: Record<PrivateEvent["type"], true> = {
  resumed: true,
  "predecessor-done": true,
  "model-chosen": true,
  "host-died": true,
  worktree: true,
  changes: true,
  "changes-unknown": true,
  migrated: true,
  "executor-state": true,
  "broke-check": true,
  finished: true,
};

export const isPrivate = (event: { type: string }): event is PrivateEvent => event.type in PRIVATE_TYPES;

/**
 * A run after one more event. This is the only definition of how a run changes: live work, recovery and copies of a run on
 * other machines all use it. It has no clock and no I/O.
 */
export function reduce(record: RunRecord, event: RunEvent | PrivateEvent): RunRecord {
  if (isPrivate(event)) return { ...record, ...privateChanges(record, event) };
  return { ...record, ...loggedChanges(record, event), progress: reduceProgress(record.progress, event) };
}

function loggedChanges(record: RunRecord, event: RunEvent): Partial<RunFields> | undefined {
  switch (event.type) {
    case "queued":
      // A new record is at its first attempt already, and format 1 saved each later one before logging it.
      if (event.attempt <= record.attempt) return undefined;
      return {
        ...(event.cause === "escalation" && escalated(record)),
        ...(event.cause === "resume" && record.plan.step?.isShared && { resumes: (record.resumes ?? 0) + 1 }),
        attempt: event.attempt,
        cause: event.cause,
        status: { state: "queued" },
        executorState: event.remoteSeq ? record.executorState : undefined,
      };
    case "started":
      return { status: { state: "running" }, choice: placeOf(event.model, record) };
    case "left":
      return { choice: placeOf(event.to, record) };
    case "message":
      return { inbox: [...record.inbox, { id: event.id, text: event.text }], handled: withKey(record, event.id) };
    case "delivered":
      return { inbox: record.inbox.filter(({ id }) => id !== event.message) };
    case "wrap":
      return { order: record.order ?? "wrap" };
    case "cancel":
      return { order: "cancel" };
    case "ended": {
      const { outcome, endReason, error } = event;
      return {
        status: { state: "attempt-ended", verdict: { outcome, endReason, error }, hadStarted: hasStarted(record) },
      };
    }
    case "applied":
    case "undone": {
      const direction = event.type === "applied" ? "apply" : "undo";
      return (
        record.changeSet && withChangeSet(record, afterLanding(record.changeSet, direction, new Set(event.skipped)))
      );
    }
    default:
      return undefined;
  }
}

function privateChanges(record: RunRecord, event: PrivateEvent): Partial<RunFields> {
  switch (event.type) {
    case "resumed":
      return {
        plan: {
          ...record.plan,
          chain: event.chain,
          budget: event.budget,
          guard: event.guard ?? record.plan.guard,
          verify: event.verify ?? record.plan.verify,
          score: event.score ?? record.plan.score,
          waitsForApply: event.waitsForApply,
        },
        choice: 0,
        variables: event.variables,
        secretVariables: event.secretVariables,
        handled: withKey(record, event.key),
        order: undefined,
        hostDeaths: 0,
        progress: { ...record.progress, warnings: [], ...(event.verify && { verification: [] }) },
      };
    case "predecessor-done":
      return { awaited: record.awaited.filter((id) => id !== event.id) };
    case "model-chosen":
      return { choice: event.choice };
    case "host-died":
      return { hostDeaths: (event.turnsInAttempt >= TURNS_TO_CLEAR ? 0 : record.hostDeaths) + 1 };
    case "worktree":
      return { worktree: { ...event.worktree } };
    case "changes":
      return withChangeSet(record, event.changeSet);
    case "changes-unknown":
      return { changed: undefined };
    case "migrated":
      return { [event.part]: undefined };
    case "broke-check":
      return { brokeCheck: event.check };
    case "executor-state":
      return { executorState: event.state };
    case "finished":
      return { status: { state: "ended", verdict: event.verdict, endedAt: record.progress.lastEventAt } };
  }
}

/** The escalation's chain takes over in the same session, and is shown what failed. */
function escalated({ plan, inbox, attempt, progress, status }: RunRecord): Partial<RunFields> {
  if (!plan.escalation) return {};
  const reason = "verdict" in status ? status.verdict.endReason : undefined;
  const text =
    reason === "loop"
      ? "The last calls went in circles, with the same results each time. Find another way, and finish the task."
      : reason === "weakened-tests"
        ? describeWeakening(progress.testChanges ?? [])
        : describeFailures(progress.verification);
  return {
    plan: { ...plan, chain: plan.escalation, escalation: undefined },
    choice: 0,
    inbox: [...inbox, { id: `escalation-${attempt}`, text }],
  };
}

/** A model that is not in the chain leaves the run where it is. */
function placeOf(model: string | undefined, { plan, choice }: RunRecord): number {
  const place = plan.chain.findIndex((one) => one.model === model);
  return place < 0 ? choice : place;
}

function withKey({ handled }: RunRecord, key: string): string[] {
  return [...handled.filter((one) => one !== key), key].slice(-KEYS_REMEMBERED);
}

function withChangeSet({ plan }: RunRecord, changeSet: ChangeSet | undefined): Partial<RunFields> {
  return { changeSet, changed: changeSet ? changesIn(changeSet, plan.cwd) : [] };
}

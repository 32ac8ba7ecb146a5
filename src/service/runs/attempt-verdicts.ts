import { isDiskFull, messageOf } from "../../core/errors.ts";
import type { Stop } from "../../core/protocol/host.ts";
import { unfinishedVerdict, verdictOnEvidence, verdictOnReply } from "../../core/run/answer-verdict.ts";
import { type Budget, LIMIT_NAMES, type Limit } from "../../core/run/budget.ts";
import type { AttemptCause } from "../../core/run/events.ts";
import { type EndReason, INTERRUPTIONS, type Verdict } from "../../core/run/run.ts";
import { formatDuration } from "../../core/text/duration.ts";
import type { FallbackReason } from "../../scheduler/capacity.ts";
import { hasStarted, type RunRecord } from "./record.ts";

const HOST_DEATHS_TO_FAIL = 5;
/** A step whose changes conflict with those of another step is sent back to resolve that. */
const MAX_CONFLICT_ROUNDS = 4;
const ESCALATES: EndReason[] = ["verification-failed", "weakened-tests", "loop"];

export const CANCELLED: Verdict = { outcome: "cancelled", endReason: "cancelled" };

/** Ends an attempt but not its run. */
export function interrupted(endReason: (typeof INTERRUPTIONS)[number], error: string): Verdict {
  return { outcome: "partial", endReason, error };
}

function isInterruption({ endReason, outcome }: Verdict): boolean {
  return outcome === "partial" && (INTERRUPTIONS as readonly EndReason[]).includes(endReason);
}

export function atLimit(limit: Limit, { maxTurns, maxToolCalls, maxCost, maxTimeMs = 0 }: Budget): Verdict {
  const amount = {
    "turn-cap": maxTurns,
    "tool-call-cap": maxToolCalls,
    "cost-cap": `$${maxCost}`,
    "wall-clock": formatDuration(maxTimeMs),
  }[limit];
  return {
    outcome: "partial",
    endReason: limit,
    error: `The run reached its limit on ${LIMIT_NAMES[limit]} (${amount}). Resume it to go on.`,
  };
}

/** The verdict when Deputy itself could not go on. */
export function verdictOnError(record: RunRecord, error: unknown, endReason: EndReason = "internal-error"): Verdict {
  return isDiskFull(error)
    ? diskFull(messageOf(error))
    : unfinishedVerdict(record.progress, endReason, messageOf(error));
}

export function diskFull(cause = ""): Verdict {
  const error = `The disk is full. Free some space, then resume the run. (${cause})`;
  return { outcome: "failed", endReason: "disk-full", error };
}

export function verdictOnStop(
  record: RunRecord,
  stop: Stop,
  budget: Budget,
  gaveUp: FallbackReason | undefined,
): Verdict {
  switch (stop.reason) {
    case "prompt-rejected":
      return verdictOnError(record, stop.error, stop.reason);
    case "wrap-ignored":
      return {
        outcome: "partial",
        endReason: stop.reason,
        error: "The worker kept calling tools when told to wrap up.",
      };
    case "loop":
      return { outcome: "partial", endReason: stop.reason, error: stop.error };
    case "guard-stopped":
      return { outcome: "failed", endReason: stop.reason, error: stop.error };
    case "idle":
    case "halted":
      break;
    default:
      return atLimit(stop.reason, budget);
  }
  const verdict = verdictOnReply(record.progress, record.order === "wrap");
  if (verdict.endReason !== "model-error") return verdictOnEvidence(verdict, record.progress, record.plan);
  // Pi also turns failures of its own into error replies, and those have no cause from the scheduler.
  if (!gaveUp || gaveUp.error !== verdict.error) return verdict;
  if (gaveUp.cause === "silence") return { outcome: "partial", endReason: "silence", error: gaveUp.error };
  return { ...verdict, error: `${gaveUp.cause}: ${gaveUp.error}` };
}

/** An interruption becomes the end of the run if it was cancelled meanwhile, or keeps happening. */
export function finalVerdict(record: RunRecord, verdict: Verdict): Verdict {
  if (!isInterruption(verdict)) return verdict;
  if (record.order === "cancel") return CANCELLED;
  if (record.hostDeaths < HOST_DEATHS_TO_FAIL) return verdict;
  return {
    ...verdict,
    outcome: "failed",
    error: `${verdict.error} That is ${record.hostDeaths} times under this run, which had the last ones to itself.`,
  };
}

/** Why the run gets another attempt, if it does. */
export function nextCause(record: RunRecord, verdict: Verdict): AttemptCause | undefined {
  // An attempt that never began has interrupted nothing, so the next one has the same job.
  if (isInterruption(verdict) && !hasStarted(record)) return record.cause;
  if (isInterruption(verdict)) return verdict.endReason === "requeued" ? "requeue" : "recovery";
  if (ESCALATES.includes(verdict.endReason) && record.plan.escalation && !record.order) return "escalation";
  if (
    verdict.endReason === "not-applied" &&
    verdict.outcome === "partial" &&
    record.plan.step?.isShared &&
    !record.order
  )
    return (record.resumes ?? 0) < MAX_CONFLICT_ROUNDS ? "resume" : undefined;
  // A steer can cross with the worker's last word.
  return verdict.outcome === "done" && record.inbox.length > 0 && record.order !== "cancel" ? "steer" : undefined;
}

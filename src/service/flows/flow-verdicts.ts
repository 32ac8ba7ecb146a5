import { DEFAULT_MAX_STEPS, type FlowScript, totalOf } from "../../core/run/flow.ts";
import type { Verdict } from "../../core/run/run.ts";
import { plural } from "../../core/text/text.ts";
import type { RunRecord } from "../runs/record.ts";

/** A result is part of its run's record, which is read and written whole. */
const MAX_RESULT_MB = 16;
const MAX_RESULT_DEPTH = 200;

export const scriptError = (error: string): Verdict => ({ outcome: "failed", endReason: "script-error", error });

export function atStepCap({ id }: RunRecord, { maxSteps, fromParent }: FlowScript): Verdict {
  const canRaise = maxSteps < DEFAULT_MAX_STEPS && !fromParent;
  const advice = canRaise ? ` To go on, run it again with --name ${id} and a higher --max-steps.` : "";
  const error = `The flow reached its limit of ${plural(maxSteps, "step")}. Those that were done are kept.${advice}`;
  return { outcome: "partial", endReason: "step-cap", error };
}

const fitsIn = (levels: number, value: unknown): boolean =>
  Object(value) !== value || (levels > 0 && Object.values(value as object).every((one) => fitsIn(levels - 1, one)));

/** What a script has returned, as it is printed, or the verdict on a result that cannot be stored. */
export function textOfResult(value: unknown): string | Verdict {
  if (!fitsIn(MAX_RESULT_DEPTH, value))
    return scriptError(`What the script returned is nested more than ${MAX_RESULT_DEPTH} levels deep.`);
  const text = typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? "");
  if (text.length <= MAX_RESULT_MB * 2 ** 20) return text;
  return scriptError(`What the script returned is above the limit of ${MAX_RESULT_MB} MB.`);
}

/** What a flow says of a step that has ended. A flow's `changed` lacks the changes of one that was not done. */
export function warningsFrom({ id }: RunRecord, { status, changeSet, changed, progress }: RunRecord): string[] {
  const isDone = status.state === "ended" && status.verdict.outcome === "done";
  if (isDone || changeSet?.state !== "applied" || !changed?.length) return progress.warnings;
  const text = `Steps that were not done have left changes in your files. "deputy logs ${id}" names the steps, and "deputy undo ${id}" takes back all of the flow's changes.`;
  return [...progress.warnings, text];
}

/** For a flow whose script has returned. */
export function verdictOnReturn({ progress: { flow } }: RunRecord): Verdict {
  const { done, failed } = totalOf(flow?.phases ?? []);
  if (done > 0 || failed === 0) return { outcome: "done", endReason: "idle" };
  return { outcome: "partial", endReason: "steps-failed", error: `No step was done. The first: ${flow?.failures[0]}` };
}

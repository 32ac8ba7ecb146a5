import type { CodemodeOutcome } from "@earendil-works/pi-codemode";
import type { StepEnd } from "../../core/run/flow.ts";
import { answersOf, type EndedRun } from "../../core/run/run.ts";
import { standInFor } from "../contests/members.ts";
import type { RunRecord } from "../runs/record.ts";
import type { Runs } from "../runs/runs.ts";
import type { Call, StepCall } from "./calls.ts";
import type { StepReply } from "./dialect.ts";
import type { Answered } from "./journal.ts";

/** The event that says how a step has ended. */
export function stepEndOf(runs: Runs, { key, label, phase }: StepCall, record: RunRecord, isReused?: true): StepEnd {
  const { outcome, error, turns, toolCalls, models } = runs.viewOf(record) as EndedRun;
  const holder = outcome === "done" ? standInFor(runs, record) : undefined;
  return {
    ...{ type: "step-ended", key, label, phase, run: record.id, attempt: record.attempt, outcome, error, isReused },
    writer: holder?.changed?.length ? holder.id : undefined,
    effort: isReused ? undefined : { turns, toolCalls, models },
  };
}

/** What the script gets for an answer in its journal. An attempt's record never changes, so neither does this. */
export function outcomeOf(runs: Runs, call: Call, answer: Answered): CodemodeOutcome {
  if (answer.type === "call-ended")
    return answer.error === undefined ? { ok: true, value: answer.value } : { ok: false, message: answer.error };
  const { run: id, attempt = 1, label, error } = answer;
  if (!id) return { ok: false, message: `The step "${label}" could not start: ${error}` };
  const run = runs.folderOf(id).readAttempt(attempt) ?? (runs.viewOf(runs.get(id)) as EndedRun);
  const text = answersOf(run).newest;
  const plain = run.outcome !== "done" ? null : run.hasSchema ? run.report : text;
  const isWhole = call.type === "step" && call.isWhole;
  const value = isWhole ? { ...run, task: undefined, text, replyAt: undefined } : plain;
  return { ok: true, value: { id, outputTokens: run.usage.output, value } satisfies StepReply };
}

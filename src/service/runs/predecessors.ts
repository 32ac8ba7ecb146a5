import { textOf } from "../../core/run/progress.ts";
import { labelOf, type Verdict } from "../../core/run/run.ts";
import { oneLine } from "../../core/text/text.ts";
import { standInFor } from "../contests/members.ts";
import { essentialVariablesOf, type RunRecord } from "./record.ts";
import type { Runs } from "./runs.ts";

/**
 * Takes the results of the runs that a run comes after, as soon as they are done, so that resuming one later changes
 * nothing. Gives a verdict if one has ended otherwise.
 */
export function collectEarlierResults(runs: Runs, record: RunRecord): Verdict | undefined {
  for (const id of record.awaited) {
    const earlier = runs.lookUp(id);
    if (!earlier)
      return {
        outcome: "blocked",
        endReason: "after-failed",
        error: `It comes after ${id}, which has been cleaned away.`,
      };
    if (earlier.status.state !== "ended") continue;
    const [label, { outcome }] = [labelOf(earlier), earlier.status.verdict];
    if (outcome !== "done") {
      const error = `It comes after ${label}, which ended as ${outcome}. Resume that run, then this one.`;
      return { outcome: "blocked", endReason: "after-failed", error };
    }
    if (id !== record.plan.baseRun)
      runs.store.saveEarlierResult(record.id, record.after.indexOf(id), {
        label,
        text: textOf(standInFor(runs, earlier).progress),
      });
    runs.emit(record, { type: "predecessor-done", id });
  }
  return undefined;
}

/** What a run waits for before an executor gets it. */
export function describeHold(record: RunRecord, earlier: RunRecord | undefined, writer: RunRecord | undefined): string {
  if (earlier) return `run ${labelOf(earlier)}`;
  if (writer)
    return `run ${labelOf(writer)}, which may write the same files (a narrower \`files\`, or \`worktree\`, would let it start)`;
  const names = oneLine(essentialVariablesOf(record).join(", "), 200);
  if (names === "") return "its caller to reconnect";
  return `its caller's credentials: run any deputy command with the values that it had for ${names}`;
}

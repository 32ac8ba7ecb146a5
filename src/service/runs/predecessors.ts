import { textOf } from "../../core/run/progress.ts";
import { labelOf, type Verdict } from "../../core/run/run.ts";
import { oneLine } from "../../core/text/text.ts";
import { essentialVariablesOf, type RunRecord } from "./record.ts";
import type { Runs } from "./runs.ts";

/**
 * Takes the results of the runs that a run comes after, as soon as they are done, so that resuming one later changes
 * nothing. Gives a verdict if one has ended otherwise.
 */
export function collectEarlierResults(ledger: Runs, record: RunRecord): Verdict | undefined {
  for (const id of record.awaited) {
    const earlier = ledger.live.get(id) ?? ledger.store.get(id);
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
    const branch = earlier.worktree?.base ? `\n\n(Its changes are on the git branch ${earlier.worktree.branch}.)` : "";
    ledger.store.saveEarlierResult(record.id, record.after.indexOf(id), {
      label,
      text: textOf(earlier.progress) + branch,
    });
    record.awaited = record.awaited.filter((other) => other !== id);
    ledger.save(record);
  }
  return undefined;
}

/** What a run waits for before the scheduler sees it. */
export function describeHold(record: RunRecord, earlier: RunRecord | undefined, writer: RunRecord | undefined): string {
  if (earlier) return `run ${labelOf(earlier)}`;
  if (writer)
    return `run ${labelOf(writer)}, which may write the same files (a narrower \`files\`, or \`worktree\`, would let it start)`;
  const names = oneLine(essentialVariablesOf(record).join(", "), 200);
  if (names === "") return "its caller to reconnect";
  return `its caller's credentials: run any deputy command with the values that it had for ${names}`;
}

import { type Fleet, type RunRow, TREND_DAYS } from "../../../core/protocol/fleet.ts";
import type { Run } from "../../../core/run/run.ts";
import { detailOf, statusOf } from "../../../core/text/describe-run.ts";
import { oneLine } from "../../../core/text/text.ts";
import { yieldIfDue } from "../../../workspace/files.ts";
import { dayOf } from "../../store/history.ts";
import type { Handler } from "../call.ts";
import { overdueRuns } from "./watch.ts";

const DAY_MS = 86_400_000;
/** A live run's clock and its reason to wait change with no event, so the oldest are always sent. */
const LIVE_ALWAYS_SENT = 300;

export const fleet: Handler<"fleet", "runs" | "lifecycle" | "history"> = async (parts, { since = "" }) => {
  const { live, store, feed } = parts.runs;
  const changed = feed.since(since);
  const overdue = new Set(overdueRuns(parts).map(({ id }) => id));
  const result: Fleet = { cursor: feed.cursor, isWhole: !changed, runs: [], gone: [] };
  for (const id of changed ? new Set([...changed, ...overdue, ...live.keys().take(LIVE_ALWAYS_SENT)]) : store.ids()) {
    const record = parts.runs.lookUp(id);
    if (record) result.runs.push(rowOf(parts.lifecycle.view(record), record.origin, overdue.has(id)));
    else result.gone.push(id);
    await yieldIfDue();
  }
  return result;
};

function rowOf(run: Run, project: string, isOverdue: boolean): RunRow {
  const { id, name, batch, file, agent, model, turns, elapsedMs } = run;
  const task = oneLine([run.step?.phase ?? [], run.task].flat().join(": "), 200);
  return {
    ...{ id, name: name ?? batch, project, agent, model, turns, elapsedMs },
    task: file && !task.includes(file) ? oneLine(`${file}: ${task}`, 300) : task,
    standing: statusOf(run),
    detail: oneLine(detailOf(run) ?? "", 200) || undefined,
    isWaiting: run.state === "running" ? run.isWaiting : undefined,
    need: isOverdue ? "overdue" : needOf(run),
    cost: run.usage.cost,
    createdAt: Date.parse(run.createdAt),
    endedAt: run.state === "ended" ? Date.parse(run.endedAt) : undefined,
  };
}

/** Why a run needs a person. A failure counts for a day, since nothing marks it as dealt with. */
function needOf(run: Run): RunRow["need"] {
  if (run.state !== "ended") return run.state === "asking" && !run.contest ? "asking" : undefined;
  if (run.lost) return undefined;
  const { outcome, endedAt } = run;
  if ((outcome === "failed" || outcome === "blocked") && Date.now() - Date.parse(endedAt) < DAY_MS) return outcome;
  // A contest's winner has a row of its own, and so have a flow's steps.
  return run.unapplied === true && !run.contest && !run.flow && outcome !== "cancelled" ? "not applied" : undefined;
}

export const trends: Handler<"trends", "dispatcher" | "history"> = ({ dispatcher, history }) => {
  return {
    samples: Object.fromEntries(dispatcher.samples.byModel),
    spending: history.spendingSince(dayOf(Date.now() - (TREND_DAYS - 1) * DAY_MS)),
  };
};

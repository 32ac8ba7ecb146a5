import { type Fleet, type RunRow, SEARCHED_IN_PAGE } from "../../../core/protocol/fleet.ts";
import type { Run } from "../../../core/run/run.ts";
import { detailOf, statusOf } from "../../../core/text/describe-run.ts";
import { DAY_MS } from "../../../core/text/duration.ts";
import { oneLine } from "../../../core/text/text.ts";
import { projectOf } from "../../../system/locations.ts";
import { yieldIfDue } from "../../../workspace/files.ts";
import { contestOf, isLive, membersOf, ownerOf } from "../../contests/members.ts";
import { runningChecks } from "../../landing/combined-check.ts";
import type { RunRecord } from "../../runs/record.ts";
import type { Runs } from "../../runs/runs.ts";
import type { Handler } from "../call.ts";
import { overdueRuns } from "./watch.ts";

/** A live run's clock and its reason to wait change with no event, so the oldest are always sent. */
const LIVE_ALWAYS_SENT = 300;

type Parts = "runs" | "lifecycle" | "history" | "settings" | "dispatcher";

export const fleet: Handler<"fleet", Parts> = async (parts, { since = "" }) => {
  const { runs, lifecycle, settings, dispatcher } = parts;
  const { live, store, feed } = runs;
  const changed = feed.since(since);
  const overdue = new Set(overdueRuns(parts).map(({ id }) => id));
  const dismissed = settings.all("dismissed");
  const projects = new Map<string, string>();
  dispatcher.refresh();
  const result: Fleet = {
    ...{ cursor: feed.cursor, isWhole: !changed, runs: [], gone: [] },
    ...{ checks: [...runningChecks], configError: dispatcher.configError },
  };
  const ids = new Set(changed ? [...changed, ...overdue, ...live.keys().take(LIVE_ALWAYS_SENT)] : store.ids());
  for (const id of ids) {
    const record = runs.lookUp(id);
    await yieldIfDue();
    if (!record) {
      result.gone.push(id);
      continue;
    }
    if (changed) for (const other of rowsChangedBy(runs, record)) ids.add(other.id);
    const { cwd } = record.plan;
    const project = projects.get(cwd) ?? projectOf(cwd);
    projects.set(cwd, project);
    const run = lifecycle.view(record);
    const need = overdue.has(id) ? "overdue" : needOf(run, contestOf(runs, record));
    const isDismissed = need !== "asking" && dismissed[id] === dismissalOf(record);
    result.runs.push({ ...rowOf(run, record), project, need: isDismissed ? undefined : need });
  }
  return result;
};

/** A contest or a flow shows its members' changes, and a contest's end decides which candidates have lost. */
function rowsChangedBy(runs: Runs, record: RunRecord): RunRecord[] {
  const candidates = record.plan.contest && !isLive(record) ? membersOf(runs, record) : [];
  return [ownerOf(runs, record) ?? [], candidates].flat();
}

function rowOf(run: Run, { progress }: RunRecord): Omit<RunRow, "project"> {
  const { id, name, batch, file, agent, model, turns, elapsedMs, group, step, changed, unapplied, undone } = run;
  const task = oneLine(run.task, SEARCHED_IN_PAGE);
  return {
    ...{ id, name, batch, agent, model, turns, elapsedMs, group, phase: step?.phase, seq: progress.seq },
    task: file && !task.startsWith(file) ? oneLine(`${file}: ${task}`, 300) : task,
    kind: run.contest ? "contest" : run.flow && "flow",
    stackedOn: run.stackedOn?.at(-1),
    lost: run.lost,
    changes: unapplied ? "unapplied" : undone ? "undone" : changed?.length ? "applied" : undefined,
    standing: statusOf(run),
    detail: oneLine(detailOf(run) ?? "", 200) || undefined,
    isWaiting: run.state === "running" ? run.isWaiting : undefined,
    cost: run.usage.cost,
    createdAt: Date.parse(run.createdAt),
    endedAt: run.state === "ended" ? Date.parse(run.endedAt) : undefined,
  };
}

/** Why a run needs a person. A failure counts for a day, or until it is dismissed. */
function needOf(run: Run, contest: RunRecord | undefined): RunRow["need"] {
  if (run.state !== "ended") return run.state === "asking" && !run.contest ? "asking" : undefined;
  if (run.lost || (contest && isLive(contest))) return undefined;
  const { outcome, endedAt } = run;
  if ((outcome === "failed" || outcome === "blocked") && Date.now() - Date.parse(endedAt) < DAY_MS) return outcome;
  // A contest's winner has a row of its own, and so have a flow's steps.
  return run.unapplied === true && !run.contest && !run.flow && outcome !== "cancelled" ? "not applied" : undefined;
}

/** A dismissal holds until the run ends or starts again. */
const dismissalOf = ({ attempt, status }: RunRecord): string => `${attempt} ${status.state === "ended"}`;

export const dismiss: Handler<"dismiss", "runs" | "settings"> = ({ runs, settings }, params) => {
  const known = new Set(runs.store.ids());
  for (const id of Object.keys(settings.all("dismissed"))) if (!known.has(id)) settings.set("dismissed", id, undefined);
  for (const id of params.runs.filter((one) => known.has(one))) {
    settings.set("dismissed", id, dismissalOf(runs.get(id)));
    runs.feed.add(id);
  }
  return null;
};

export const searchTasks: Handler<"searchTasks", "runs"> = async ({ runs: { store } }, { words }) => {
  const found = words.map((word) => ({ word: word.toLowerCase(), ids: [] as string[] }));
  for (const id of store.idsWithTaskOver(SEARCHED_IN_PAGE - 1)) {
    const task = store.task(id).toLowerCase();
    for (const { word, ids } of found) if (task.includes(word)) ids.push(id);
    await yieldIfDue();
  }
  return found.map(({ ids }) => ids);
};

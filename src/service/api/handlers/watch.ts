import { setTimeout as sleep } from "node:timers/promises";
import type { KindFilter, Overdue } from "../../../core/protocol/api.ts";
import { modelPattern } from "../../../scheduler/pools.ts";
import { belongsTo, type RunRecord } from "../../runs/record.ts";
import type { Needs } from "../../services.ts";
import type { History } from "../../store/history.ts";
import { type Handler, idsOf, within } from "../call.ts";

const LOOK_EVERY_MS = 200;

/** The attempt in which a run was first reported as overdue, and when. */
const reported = new WeakMap<RunRecord, { attempt: number; at: number }>();

function matcherOf({ agent, model = "*" }: KindFilter): (kind: Required<KindFilter>) => boolean {
  const patterns = [model, `*/${model}`].map(modelPattern);
  return (kind) =>
    (agent ?? kind.agent).toLowerCase() === kind.agent.toLowerCase() && patterns.some((one) => one.test(kind.model));
}

export const stats: Handler<"stats", "history"> = ({ history }, filter) => history.stats().filter(matcherOf(filter));

/** Waits until some runs are past the 90th percentile of their agent and model. Empty if the time runs out first. */
export const watch: Handler<"watch", "runs" | "lifecycle" | "history"> = (parts, params, call) => {
  const { runs } = parts;
  const { timeoutMs, here, again } = params;
  const named = params.runs?.length ? new Set(idsOf(runs, params.runs, call.origin)) : undefined;
  const isOfKind = matcherOf(params);
  const startedAt = performance.now();
  const reportOn = (record: RunRecord): number | undefined =>
    reported.get(record)?.attempt === record.attempt ? reported.get(record)?.at : undefined;
  // Watches that wait at the same time all hear of a run.
  const isWanted = (record: RunRecord): boolean =>
    (again || (reportOn(record) ?? Infinity) > startedAt) &&
    (!here || belongsTo(record, call.origin)) &&
    (!named || named.has(record.id) || named.has(record.group ?? ""));
  return within(timeoutMs, call.signal, async (signal) => {
    while (!call.signal.aborted) {
      const overdue = overdueRuns(parts).filter((run) => isOfKind(run) && isWanted(runs.get(run.id)));
      for (const record of overdue.map(({ id }) => runs.get(id)))
        reported.set(record, { attempt: record.attempt, at: reportOn(record) ?? performance.now() });
      if (overdue.length > 0 || signal.aborted) return overdue;
      await sleep(LOOK_EVERY_MS, undefined, { signal }).catch(() => {});
    }
    return [];
  });
};

export function overdueRuns({ runs, lifecycle, history }: Needs<"runs" | "lifecycle" | "history">): Overdue[] {
  const usualByKind = new Map<string, ReturnType<History["usualMost"]>>();
  const running = [...runs.live.values()].filter(({ status, plan }) => status.state === "running" && !plan.isProbe);
  return running.flatMap((record) => {
    const run = lifecycle.view(record);
    if (run.state !== "running") return [];
    const kind = `${run.agent}\n${run.model}`;
    if (!usualByKind.has(kind)) usualByKind.set(kind, history.usualMost(run.agent, run.model));
    const usual = usualByKind.get(kind);
    const isOverdue = usual && (run.turns > usual.turns || run.elapsedMs > usual.ms);
    return isOverdue ? [{ ...run, usual: { turns: usual.turns, elapsedMs: usual.ms } }] : [];
  });
}

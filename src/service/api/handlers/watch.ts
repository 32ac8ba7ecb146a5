import { setTimeout as sleep } from "node:timers/promises";
import type { Overdue } from "../../../core/protocol/api.ts";
import type { Needs } from "../../services.ts";
import type { History } from "../../store/history.ts";
import { type Handler, within } from "../call.ts";

const LOOK_EVERY_MS = 200;

/** Waits until some runs are past the 90th percentile of their agent and model. Empty if the time runs out first. */
export const watch: Handler<"watch", "runs" | "lifecycle" | "history"> = (parts, { timeoutMs }, call) =>
  within(timeoutMs, call.signal, async (signal) => {
    for (;;) {
      const overdue = overdueRuns(parts);
      if (overdue.length > 0 || signal.aborted) return overdue;
      await sleep(LOOK_EVERY_MS, undefined, { signal }).catch(() => {});
    }
  });

export function overdueRuns({ runs, lifecycle, history }: Needs<"runs" | "lifecycle" | "history">): Overdue[] {
  const usualByKind = new Map<string, ReturnType<History["usualMost"]>>();
  const running = [...runs.live.values()].filter(({ status }) => status.state === "running");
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

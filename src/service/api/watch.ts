import { setTimeout as sleep } from "node:timers/promises";
import type { Overdue } from "../../core/protocol/api.ts";
import type { Engine } from "../runs/lifecycle.ts";
import type { History } from "../store/history.ts";

const LOOK_EVERY_MS = 200;

/** Waits until some runs are past the 90th percentile of their agent and model. Empty if `signal` aborts first. */
export async function watchForOverdue(engine: Engine, signal: AbortSignal): Promise<Overdue[]> {
  for (;;) {
    const overdue = overdueRuns(engine);
    if (overdue.length > 0 || signal.aborted) return overdue;
    await sleep(LOOK_EVERY_MS, undefined, { signal }).catch(() => {});
  }
}

export function overdueRuns(engine: Engine): Overdue[] {
  const { ledger, history } = engine.workshop;
  const usualByKind = new Map<string, ReturnType<History["usualMost"]>>();
  return [...engine.supervisors.keys(), ...engine.pulses.keys()].flatMap((id) => {
    if (ledger.get(id).status.state !== "running") return [];
    const run = engine.view(ledger.get(id));
    if (run.state !== "running") return [];
    const kind = `${run.agent}\n${run.model}`;
    if (!usualByKind.has(kind)) usualByKind.set(kind, history.usualMost(run.agent, run.model));
    const usual = usualByKind.get(kind);
    const isOverdue = usual && (run.turns > usual.turns || run.elapsedMs > usual.ms);
    return isOverdue ? [{ ...run, usual: { turns: usual.turns, elapsedMs: usual.ms } }] : [];
  });
}

import type { RunEvent } from "../../core/run/events.ts";
import { spentOf } from "../../core/run/progress.ts";
import { REPORT_TOOL } from "../../core/run/report.ts";
import type { RunLookup } from "../contests/members.ts";
import type { RunRecord } from "../runs/record.ts";
import { effortOf } from "./flow-view.ts";

/** What a flow may still spend under its cap on cost. `live` are its steps whose cost it has not yet counted. */
export class Allowance {
  readonly #runs: RunLookup;
  readonly #flow: RunRecord;
  readonly #live: ReadonlyMap<string, unknown>;
  #dearestStep: number | undefined;

  constructor(runs: RunLookup, flow: RunRecord, live: ReadonlyMap<string, unknown>) {
    this.#runs = runs;
    this.#flow = flow;
    this.#live = live;
  }

  get isSpent(): boolean {
    return this.#left() <= 0;
  }

  /** Only as many steps work at once as the rest of the money pays for, at the price of the dearest so far. */
  get paysForAnother(): boolean {
    const [left, { size }] = [this.#left(), this.#live];
    return left > 0 && (left === Infinity || size === 0 || (size + 1) * (this.#dearestStep ?? Infinity) <= left);
  }

  noteEndOf(step: RunRecord): void {
    const { cost, output } = effortOf(this.#runs, step).usage;
    // A step that got no reply says nothing about prices.
    if (cost > 0 || output > 0) this.#dearestStep = Math.max(this.#dearestStep ?? 0, cost);
  }

  #left(): number {
    const runs = this.#runs;
    const { maxCost } = this.#flow.plan.budget;
    if (!maxCost) return Infinity;
    const costs = this.#live.keys().map((id) => effortOf(runs, runs.get(id)).usage.cost);
    return costs.reduce((left, cost) => left - cost, maxCost - spentOf(this.#flow.progress).cost) - 1e-9;
  }
}

/** Whether a step is about to spend more. One that has just answered is paid for, and is not worth cancelling. */
export const spendsMoreAfter = (event?: RunEvent): boolean =>
  (event?.type === "tool_end" && event.tool !== REPORT_TOOL) ||
  event?.type === "mend" ||
  event?.type === "member-ended";

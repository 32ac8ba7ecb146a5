import type { Spending } from "../../core/protocol/fleet.ts";
import type { KindStats } from "../../core/protocol/setup.ts";
import type { EndedRun, Outcome } from "../../core/run/run.ts";
import type { Sql } from "./sql.ts";

/** Fewer finished runs than this say nothing about what is usual. */
const ENOUGH_RUNS = 5;
const RECENT_RUNS = 1000;

export const THIS_MACHINE = "";

export const dayOf = (time: number): string => new Date(time).toISOString().slice(0, 10);

export interface Spend {
  model: string;
  /** Empty for a run in no named pool. */
  pool: string;
  agent: string;
  cost: number;
}

interface PastRun {
  id: string;
  agent: string;
  model: string;
  outcome: Outcome | "left";
  turns: number;
  ms: number;
  cost: number;
}

/** Figures about ended runs and about spending. They are small, and outlive the runs themselves. */
export class History {
  readonly #sql: Sql;

  constructor(sql: Sql) {
    this.#sql = sql;
  }

  /** A run that is resumed counts once, as it last ended. For a model that it used and left, it counts as not done. */
  add({ id, agent, model, models, outcome, turns, elapsedMs }: EndedRun): void {
    for (const use of models.filter((one) => one.model === model || one.usage.output > 0)) {
      const row = [
        id,
        agent,
        use.model,
        use.model === model ? outcome : "left",
        turns,
        Math.round(elapsedMs),
        use.usage.cost,
      ];
      this.#sql.run("INSERT OR REPLACE INTO history VALUES (?, ?, ?, ?, ?, ?, ?)", ...row);
    }
  }

  mostTurns(agent: string): number | undefined {
    const sql = "SELECT max(turns) FROM history WHERE agent = ? AND outcome = 'done'";
    return this.#sql.column<number | null>(sql, agent)[0] ?? undefined;
  }

  /** The 90th percentiles of the latest finished runs of an agent on a model. */
  usualMost(agent: string, model: string): { turns: number; ms: number } | undefined {
    const sql =
      "SELECT turns, ms FROM history WHERE agent = ? AND model = ? AND outcome = 'done' ORDER BY rowid DESC LIMIT ?";
    const runs = this.#sql.rows<PastRun>(sql, agent, model, RECENT_RUNS);
    return runs.length < ENOUGH_RUNS
      ? undefined
      : { turns: percentile(runs, "turns", 90), ms: percentile(runs, "ms", 90) };
  }

  stats(): KindStats[] {
    const all = this.#sql.rows<PastRun>("SELECT * FROM history ORDER BY agent, model");
    return [...Map.groupBy(all, (run) => `${run.agent}\n${run.model}`).values()].map((runs) => ({
      agent: runs[0]?.agent ?? "",
      model: runs[0]?.model ?? "",
      runs: runs.length,
      successRate: runs.filter((run) => run.outcome === "done").length / runs.length,
      turns: { median: percentile(runs, "turns", 50), p95: percentile(runs, "turns", 95) },
      elapsedMs: { median: percentile(runs, "ms", 50), p95: percentile(runs, "ms", 95) },
      cost: runs.reduce((total, run) => total + run.cost, 0),
    }));
  }

  addSpend(day: string, { model, pool, agent, cost }: Spend, machine = THIS_MACHINE): void {
    const sql = "INSERT INTO spend VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET cost = cost + excluded.cost";
    this.#sql.run(sql, day, machine, model, pool, agent, cost);
  }

  replaceSpend(day: string, machine: string, rows: Spend[]): void {
    this.#sql.transaction(() => {
      this.#sql.run("DELETE FROM spend WHERE day = ? AND machine = ?", day, machine);
      for (const row of rows) this.addSpend(day, row, machine);
    });
  }

  /** Without a machine, that of all. */
  spendOn(day: string, machine?: string): Spend[] {
    const sql = "SELECT model, pool, agent, cost FROM spend WHERE day = ? AND machine = coalesce(?, machine)";
    return this.#sql.rows(sql, day, machine ?? null);
  }

  spendingSince(day: string): Spending[] {
    const sql = "SELECT day, model, agent, sum(cost) AS cost FROM spend WHERE day >= ? GROUP BY day, model, agent";
    return this.#sql.rows(sql, day);
  }
}

/** By nearest rank, so it is always a value that occurred. */
function percentile(runs: PastRun[], figure: "turns" | "ms", percent: number): number {
  const sorted = runs.map((run) => run[figure]).sort((a, b) => a - b);
  return sorted[Math.ceil((sorted.length * percent) / 100) - 1] ?? 0;
}

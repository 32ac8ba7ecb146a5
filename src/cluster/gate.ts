import type { ProjectLimits } from "../core/run/plan.ts";
import type { Capacity } from "../scheduler/capacity.ts";
import type { Pool } from "../scheduler/pools.ts";
import type { ExternalLimits } from "../service/runs/environment.ts";
import type { LockedJob } from "./job-queue.ts";
import { awaitSlot, type PoolSlots, poolsOn, slotQueue } from "./limits.ts";
import type { Route } from "./protocol.ts";
import type { RedisServer } from "./redis-server.ts";
import type { SharedSpending } from "./spending.ts";

/** More than any cluster has in flight. */
const NO_LIMIT = 1_000_000;

export interface GateOptions {
  server: RedisServer;
  spending: SharedSpending;
  capacity: Capacity;
  runSlots: PoolSlots;
  route(): Route;
  /** The project that the run belongs to on this node. */
  project: string;
  /** Resolves when the server has all of the run so far. */
  save(): Promise<void>;
}

/** No request leaves a node before the last turn is saved and the cluster's pools have room for it. */
export class ClusterGate implements ExternalLimits {
  waitingFor: string | undefined;
  readonly limits: ProjectLimits;
  readonly #options: GateOptions;

  constructor(options: GateOptions) {
    this.#options = options;
    // The submitter can change its limits while the run works.
    this.limits = {
      path: options.project,
      get pools() {
        return options.route().limits;
      },
    };
  }

  async pass(model: string, over: AbortSignal): Promise<boolean> {
    const { server, spending, capacity, runSlots, route, save } = this.#options;
    const pools = poolsOn(route(), model);
    const budgets = pools.filter(({ dailyCost }) => dailyCost !== undefined);
    const slots: LockedJob[] = [];
    const leave = async (): Promise<void> => {
      // Whoever gets the slot next must know what this request cost.
      if (budgets.length > 0) await spending.publish();
      await Promise.all(slots.splice(0).map((slot) => slot.release()));
    };
    const take = async (
      kind: "requests" | "cost",
      pool: Pool,
      limit: () => Promise<number> | number,
    ): Promise<void> => {
      this.waitingFor = `a request slot in the cluster's pool ${pool.name}`;
      const slot = await awaitSlot(server, slotQueue(kind, pool), limit, over);
      if (slot) slots.push(slot);
    };

    try {
      await save();
      this.waitingFor = `a place on ${model} in the cluster's pools`;
      await runSlots.moveTo(pools, over);
      for (const pool of pools.filter(({ requests }) => requests))
        await take("requests", pool, () => pool.requests ?? 0);
      for (const pool of budgets) await take("cost", pool, () => this.#affordable(pool, model));
      if (budgets.length > 0) await spending.exchange();
      return !capacity.spentBudget(budgets);
    } finally {
      this.waitingFor = undefined;
      if (over.aborted) leave().catch(console.error);
      else over.addEventListener("abort", () => leave().catch(console.error));
    }
  }

  /** As many requests as what is left of a budget pays for. One of unknown cost goes alone. */
  async #affordable(pool: Pool, model: string): Promise<number> {
    const { spending, capacity } = this.#options;
    await spending.exchange();
    const left = (pool.dailyCost ?? 0) - capacity.spend.sum(pool);
    return Math.min(
      NO_LIMIT,
      Math.max(1, Math.floor(left / (capacity.health(model).highestRequestCost ?? Infinity)) || 1),
    );
  }
}

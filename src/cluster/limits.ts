import type { Config } from "../config/config.ts";
import type { PoolRule, PoolRules } from "../core/run/plan.ts";
import type { Capacity } from "../scheduler/capacity.ts";
import { type Pool, poolOf } from "../scheduler/pools.ts";
import type { RunRecord } from "../service/runs/record.ts";
import type { Settings } from "../service/store/settings.ts";
import { withLock } from "../system/locks.ts";
import type { LockedJob } from "./job-queue.ts";
import { CHANNELS, digestOf, type Route } from "./protocol.ts";
import type { RedisServer } from "./redis-server.ts";

const RECHECK_MS = 1000;

/** The pools of the submitting machine. `maxConcurrent` and its kin are each machine's own, and stay behind. */
export function limitsOf(settings: Settings, { pools = {} }: Config, { plan }: RunRecord): PoolRules {
  const set = settings.all("pool");
  const here = settings.get("project-pools", plan.project?.path ?? "") ?? {};
  const projects = plan.project?.pools ?? {};
  const ruleOf = (name: string): PoolRule => {
    const users = { ...pools[name], ...set[name] };
    const project = name in projects ? { ...projects[name], ...set[name], ...here[name] } : {};
    const both = (["runs", "requests", "dailyCost"] as const).filter((key) => key in users && key in project);
    const least = both.map((key) => [key, Math.min(users[key] ?? 0, project[key] ?? 0)]);
    return { ...users, ...project, ...Object.fromEntries(least) };
  };
  return Object.fromEntries(
    Object.keys({ ...pools, ...projects, ...set })
      .sort()
      .map((name) => [name, ruleOf(name)]),
  );
}

/** Sorted by name, so that those who take slots in several never wait for each other in a circle. */
export function poolsOn({ limits, pool }: Route, model: string): Pool[] {
  return Object.entries(limits)
    .map(([name, rule]) => poolOf(name, rule))
    .filter((one) => one.covers({ model, pool }));
}

/** Why no run of a route can start today, if none can. */
export function spentBudgetOf(route: Route, capacity: Capacity): string | undefined {
  const spent = route.chain.map((model) => capacity.spentBudget(poolsOn(route, model)));
  return spent.includes(undefined) ? undefined : spent[0]?.error;
}

export const slotQueue = (kind: "runs" | "requests" | "cost", { name }: Pool): string =>
  `${kind}-${digestOf(name.toLowerCase())}`;

/** Waits for a slot. Of a machine's waiters only the first asks the server. Undefined if `signal` aborts first. */
export function awaitSlot(
  server: RedisServer,
  name: string,
  limit: () => Promise<number> | number,
  signal: AbortSignal,
): Promise<LockedJob | undefined> {
  return withLock(name, async () => {
    while (!signal.aborted) {
      const freed = Promise.withResolvers<void>();
      const timer = setTimeout(freed.resolve, RECHECK_MS);
      const stopListening = server.listen(CHANNELS.queues, (queue) => queue === name && freed.resolve());
      try {
        const slot = await server.queue(name).takeSlot(await limit());
        if (slot) return slot;
        await freed.promise;
      } finally {
        clearTimeout(timer);
        stopListening();
      }
    }
    return undefined;
  });
}

/** A run's places in the pools that limit runs. They follow it from one model to the next. */
export class PoolSlots {
  readonly #server: RedisServer;
  readonly #locked = new Map<string, LockedJob>();

  constructor(server: RedisServer) {
    this.#server = server;
  }

  /** Takes all or none, without waiting. Gives the pool that is full. */
  async tryFor(pools: Pool[]): Promise<Pool | undefined> {
    for (const pool of pools.filter(({ runs }) => runs)) {
      const slot = await this.#server.queue(slotQueue("runs", pool)).takeSlot(pool.runs ?? 0);
      if (!slot) return await this.release(false).then(() => pool);
      this.#locked.set(pool.name, slot);
    }
    return undefined;
  }

  async moveTo(pools: Pool[], signal: AbortSignal): Promise<void> {
    await this.release(true, pools);
    for (const pool of pools.filter(({ runs, name }) => runs && !this.#locked.has(name))) {
      const slot = await awaitSlot(this.#server, slotQueue("runs", pool), () => pool.runs ?? 0, signal);
      if (signal.aborted || this.#locked.has(pool.name)) await slot?.release();
      else if (slot) this.#locked.set(pool.name, slot);
    }
  }

  async release(announces: boolean, kept: Pool[] = []): Promise<void> {
    const going = [...this.#locked].filter(
      ([name, slot]) => slot.lost.signal.aborted || !kept.some((pool) => pool.name === name),
    );
    for (const [name] of going) this.#locked.delete(name);
    await Promise.all(going.map(([, slot]) => slot.release(announces)));
  }
}

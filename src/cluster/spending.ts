import { TREND_DAYS } from "../core/protocol/fleet.ts";
import type { Needs } from "../service/services.ts";
import { dayOf, THIS_MACHINE } from "../service/store/history.ts";
import { coalesce } from "../system/locks.ts";
import { KEYS } from "./protocol.ts";
import type { RedisServer } from "./redis-server.ts";

/** Each machine publishes its own totals for the day and stores the others', so every scheduler counts them all. */
export class SharedSpending {
  readonly #parts: Needs<"history" | "dispatcher">;
  readonly #server: RedisServer;
  readonly #machine: string;
  /** By day and machine, as last stored here. */
  readonly #known = new Map<string, string>();

  constructor(parts: Needs<"history" | "dispatcher">, server: RedisServer, machine: string) {
    this.#parts = parts;
    this.#server = server;
    this.#machine = machine;
  }

  async publish(): Promise<void> {
    const day = dayOf(Date.now());
    const own = JSON.stringify(this.#parts.history.spendOn(day, THIS_MACHINE));
    const { redis } = this.#server;
    await Promise.all([
      redis.hset(KEYS.spend(day), this.#machine, own),
      redis.expire(KEYS.spend(day), TREND_DAYS * 86_400),
    ]);
  }

  exchange(): Promise<void> {
    return coalesce(`spending ${this.#server.name}`, async () => {
      const day = dayOf(Date.now());
      const [, all] = await Promise.all([this.publish(), this.#server.redis.hgetall(KEYS.spend(day))]);
      const changed = Object.entries(all).filter(
        ([machine, rows]) => machine !== this.#machine && this.#known.get(machine) !== day + rows,
      );
      for (const [machine, rows] of changed) {
        this.#parts.history.replaceSpend(day, machine, JSON.parse(rows));
        this.#known.set(machine, day + rows);
      }
      if (changed.length > 0) this.#parts.dispatcher.recountSpend();
    });
  }
}

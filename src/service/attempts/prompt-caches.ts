import { randomUUID } from "node:crypto";
import type { SharedPrefix } from "../../core/protocol/host.ts";
import { steadyNow } from "../../system/clock.ts";

/** Providers keep a prefix for five minutes after its last use. */
const KEPT_MS = 4 * 60_000;
/** A model that thinks in silence has read its prompt by then. */
export const LONGEST_WAIT_MS = 5000;
/** OpenAI sends more than about 15 requests a minute under one key to other machines, which lack the prefix. */
const WORKERS_PER_KEY = 4;

interface Cache {
  key: string;
  workers: number;
  usedAt: number;
  filled: Promise<void>;
}

/** A worker's use of a cache. The first worker has `fill`, which it calls when its reply begins or fails. */
export type CacheUse = { key: string } & ({ fill(): void } | { filled: Promise<void> });

/** Workers that start together would each pay to cache the same prompt, so one goes first and the rest read its cache. */
export class PromptCaches {
  readonly #byPrefix = new Map<string, Cache>();

  use({ digest, isKeyed }: SharedPrefix): CacheUse {
    const now = steadyNow();
    const cache = this.#byPrefix.get(digest);
    if (cache && now - cache.usedAt < KEPT_MS && !(isKeyed && cache.workers >= WORKERS_PER_KEY)) {
      Object.assign(cache, { workers: cache.workers + 1, usedAt: now });
      return { key: cache.key, filled: cache.filled };
    }
    for (const [other, { usedAt }] of this.#byPrefix) if (now - usedAt >= KEPT_MS) this.#byPrefix.delete(other);
    const { promise: filled, resolve: fill } = Promise.withResolvers<void>();
    setTimeout(fill, LONGEST_WAIT_MS).unref();
    const key = randomUUID();
    this.#byPrefix.set(digest, { key, workers: 1, usedAt: now, filled });
    return { key, fill };
  }
}

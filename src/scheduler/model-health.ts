import { type FailureCause, LONGEST_WAIT_MS } from "../core/run/failure.ts";
import { LearnedLimit } from "./learned-limit.ts";

/** With another model to go to, a run leaves one that would keep it waiting for longer. */
export const PATIENCE_WITH_FALLBACK_MS = 25_000;
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 8000;
/** Refusals further apart than this are separate spells. */
const SPELL_GAP_MS = 2 * 60_000;
const LONGEST_COOLDOWN_MS = 60 * 60_000;
const COOLDOWN_MS: Partial<Record<FailureCause, number>> = {
  transient: 15_000,
  capacity: 30_000,
  auth: 60_000,
  "no-model": 2 * 60_000,
  quota: 10 * 60_000,
};
const EVERY_ACCOUNT = "*";

export interface Cooldown {
  cause: FailureCause;
  error: string;
  until: number;
}

/** What is known of one model. A pause holds back every request. A cooldown only turns away runs that have another model. */
export class ModelHealth {
  readonly slots: LearnedLimit;
  pausedUntil = 0;
  /** Requests that were already waiting at this time have waited long enough. */
  hopeless: { at: number; error: string } | undefined;
  /** The dearest request so far, as a guess at those in flight. */
  dearestRequest: number | undefined;
  refusals = 0;
  /** How often it has been heard to answer. */
  answers = 0;
  /** The first refusal since it was last heard to answer. */
  unheardSince: number | undefined;
  /** The requests that have found it unreachable since then. */
  readonly turnedAway = new Set<object>();
  #spell: { since: number; pauses: number } | undefined;
  readonly #cooldowns = new Map<string, Cooldown>();

  constructor(rememberedLimit?: number) {
    this.slots = new LearnedLimit(rememberedLimit);
  }

  /** Without an account, any account's. One caller's bad key or spent quota says nothing of another's. */
  cooldown(now: number, account?: string): Cooldown | undefined {
    const all =
      account === undefined
        ? [...this.#cooldowns.values()]
        : [EVERY_ACCOUNT, account].map((key) => this.#cooldowns.get(key));
    return all.find((cooldown) => cooldown !== undefined && cooldown.until > now);
  }

  coolDown(cause: FailureCause, error: string, account: string, now: number, waitMs?: number): void {
    const usual = COOLDOWN_MS[cause];
    if (usual === undefined) return;
    const until = now + Math.min(LONGEST_COOLDOWN_MS, Math.max(usual, waitMs ?? 0));
    this.#cooldowns.set(cause === "capacity" || cause === "transient" ? EVERY_ACCOUNT : account, {
      cause,
      error,
      until,
    });
  }

  /** The model has begun to answer a request. */
  served(account: string): void {
    this.answers++;
    this.unheardSince = undefined;
    this.turnedAway.clear();
    this.#spell = undefined;
    this.#cooldowns.delete(EVERY_ACCOUNT);
    this.#cooldowns.delete(account);
  }

  /** `alone`: the model is serving nobody, so there is no freed slot to wait for. `jitter` is between 0 and 1. */
  refused(refusal: { error: string; waitMs?: number; alone: boolean }, now: number, jitter: number): void {
    this.unheardSince ??= now;
    if (now - this.pausedUntil > SPELL_GAP_MS) this.#spell = undefined;
    let backoff = 0;
    if (refusal.alone) {
      this.#spell ??= { since: now, pauses: 0 };
      backoff = Math.min(LONGEST_PAUSE_MS, FIRST_PAUSE_MS * 2 ** this.#spell.pauses++) * (1 - jitter / 4);
    }
    this.pausedUntil = Math.max(this.pausedUntil, now + Math.max(backoff, refusal.waitMs ?? 0));

    const unserved = this.pausedUntil - (this.#spell?.since ?? now);
    if (unserved > PATIENCE_WITH_FALLBACK_MS)
      this.coolDown("capacity", refusal.error, EVERY_ACCOUNT, now, this.pausedUntil - now);
    if (unserved > LONGEST_WAIT_MS) this.hopeless = { at: now, error: refusal.error };
  }

  clear(): void {
    this.#cooldowns.clear();
    this.#spell = undefined;
    this.pausedUntil = 0;
  }
}

import { type FailureCause, LONGEST_WAIT_MS } from "../core/run/failure.ts";
import { LearnedLimit } from "./learned-limit.ts";

/** A run that has a fallback model waits no longer than this for its current one. */
export const LONGEST_WAIT_WITH_FALLBACK_MS = 25_000;
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 8000;
/** Refusals further apart than this start a new streak, which resets the backoff. */
const STREAK_GAP_MS = 2 * 60_000;
const LONGEST_COOLDOWN_MS = 60 * 60_000;
const COOLDOWN_MS: Partial<Record<FailureCause, number>> = {
  transient: 15_000,
  capacity: 30_000,
  auth: 60_000,
  "no-model": 2 * 60_000,
  quota: 10 * 60_000,
};
const EVERY_ACCOUNT = "*";

interface Cooldown {
  cause: FailureCause;
  error: string;
  until: number;
}

/** One model's recent behaviour. A pause delays every request. A cooldown only diverts runs that have a fallback. */
export class ModelHealth {
  readonly slots: LearnedLimit;
  pausedUntil = 0;
  /** Set when the model has refused for too long. Requests that began before `at` fall back or give up. */
  waitTimeout: { at: number; error: string } | undefined;
  /** The highest cost of a request so far. It is the estimate for requests in flight. */
  highestRequestCost: number | undefined;
  refusals = 0;
  /** How many times the model has been seen to answer. */
  answers = 0;
  /** The time of the first refusal since the model last answered. */
  refusingSince: number | undefined;
  /** The requests that got a gateway error since the model last answered. */
  readonly gatewayFailures = new Set<object>();
  #streak: { since: number; pauses: number } | undefined;
  readonly #cooldowns = new Map<string, Cooldown>();

  constructor(rememberedLimit?: number) {
    this.slots = new LearnedLimit(rememberedLimit);
  }

  /** Cooldowns are per account, as one caller's bad key says nothing of another's. No `account` means any. */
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
    const key = cause === "capacity" || cause === "transient" ? EVERY_ACCOUNT : account;
    this.#cooldowns.set(key, { cause, error, until });
  }

  /** The model has begun to answer a request. */
  served(account: string): void {
    this.answers++;
    this.refusingSince = undefined;
    this.gatewayFailures.clear();
    this.#streak = undefined;
    this.#cooldowns.delete(EVERY_ACCOUNT);
    this.#cooldowns.delete(account);
  }

  /** `alone`: the model is serving nobody, so there is no freed slot to wait for. `jitter` is between 0 and 1. */
  refused(refusal: { error: string; waitMs?: number; alone: boolean }, now: number, jitter: number): void {
    this.refusingSince ??= now;
    if (now - this.pausedUntil > STREAK_GAP_MS) this.#streak = undefined;
    let backoff = 0;
    if (refusal.alone) {
      this.#streak ??= { since: now, pauses: 0 };
      backoff = Math.min(LONGEST_PAUSE_MS, FIRST_PAUSE_MS * 2 ** this.#streak.pauses++) * (1 - jitter / 4);
    }
    this.pausedUntil = Math.max(this.pausedUntil, now + Math.max(backoff, refusal.waitMs ?? 0));

    const unservedMs = this.pausedUntil - (this.#streak?.since ?? now);
    if (unservedMs > LONGEST_WAIT_WITH_FALLBACK_MS)
      this.coolDown("capacity", refusal.error, EVERY_ACCOUNT, now, this.pausedUntil - now);
    if (unservedMs > LONGEST_WAIT_MS) this.waitTimeout = { at: now, error: refusal.error };
  }

  clear(): void {
    this.#cooldowns.clear();
    this.#streak = undefined;
    this.pausedUntil = 0;
  }
}

import { ACCOUNT_FAULTS, COOLDOWN_MS, type FailureCause, LONGEST_WAIT_MS } from "../core/run/failure.ts";
import { LearnedLimit } from "./learned-limit.ts";
import { LearnedRate } from "./learned-rate.ts";
import { LimitLearner } from "./limit-learner.ts";

/** A run that has a fallback model waits no longer than this for its current one. */
export const LONGEST_WAIT_WITH_FALLBACK_MS = 25_000;
const FIRST_PAUSE_MS = 250;
const USUAL_PAUSE_MS = 8000;
const LONGEST_PAUSE_MS = 30_000;
/** By cause: how long a model may serve nobody before callers are told, and before runs give up. */
const PATIENCE = {
  capacity: { noticeMs: 90_000, giveUpMs: LONGEST_WAIT_MS },
  outage: { noticeMs: 5000, giveUpMs: 12 * 3_600_000 },
};
/** Runs wait for a weekly allowance, but not for a monthly one. */
const LONGEST_CLOSURE_MS = 8 * 86_400_000;
/** With the backoff between them, this many missed reopenings take about a day. */
const MAX_CLOSURES = 36;
/** Refusals further apart than this start a new streak, which resets the backoff. */
const STREAK_GAP_MS = 2 * 60_000;
const LONGEST_COOLDOWN_MS = 60 * 60_000;
const EVERY_ACCOUNT = "*";

interface Cooldown {
  cause: FailureCause;
  error: string;
  until: number;
  /** For an allowance that returns at `until`: how many times in a row it was found spent. No request goes till then. */
  closures?: number;
}

interface Refusal {
  cause: keyof typeof PATIENCE;
  error: string;
  waitMs?: number;
  /** The model is serving nobody. */
  isUnserved: boolean;
  backsOff: boolean;
}

/** One model's recent behaviour. A pause delays every request. A cooldown only diverts runs that have a fallback. */
export class ModelHealth {
  readonly slots: LearnedLimit;
  readonly rate = new LearnedRate();
  readonly learner: LimitLearner;
  pausedUntil = 0;
  /** Set when the pause has become long enough to tell callers of it. `isStated`: the provider named its end. */
  longPause: { cause: Refusal["cause"]; isStated: boolean } | undefined;
  /** Set when the model has refused for too long. Requests that began before `at` fall back or give up. */
  waitTimeout: { at: number; cause: FailureCause; error: string } | undefined;
  /** The highest cost of a request so far. It is the estimate for requests in flight. */
  highestRequestCost: number | undefined;
  refusals = 0;
  /** The highest number among the requests that the model has begun to answer. */
  lastAnswered = 0;
  /** The number of the last request that found nothing listening. */
  lastUnreached = 0;
  /** The request in flight that tries a server that was down, or may be crashing it. Such requests go one at a time. */
  suspect: object | undefined;
  /** The time of the first refusal since the model last answered. */
  refusingSince: number | undefined;
  /** The requests that got a gateway error since the model last answered. */
  readonly gatewayFailures = new Set<object>();
  #streak: { cause: Refusal["cause"]; since: number; pauses: number } | undefined;
  readonly #cooldowns = new Map<string, Cooldown>();

  constructor(rememberedLimit?: number) {
    this.slots = new LearnedLimit(rememberedLimit);
    this.learner = new LimitLearner(this.slots, this.rate);
  }

  get isDown(): boolean {
    return this.#streak?.cause === "outage";
  }

  /** Cooldowns are per account, as one caller's bad key says nothing of another's. No `account` means any. */
  cooldown(now: number, account?: string): Cooldown | undefined {
    const all =
      account === undefined
        ? [...this.#cooldowns.values()]
        : [EVERY_ACCOUNT, account].map((key) => this.#cooldowns.get(key));
    return all.find((cooldown) => cooldown !== undefined && cooldown.until > now);
  }

  /** The cooldown of an allowance that is spent until a known time. No `account` means any. */
  closure(now: number, account?: string): Cooldown | undefined {
    const all = account === undefined ? [...this.#cooldowns.values()] : [this.#cooldowns.get(account)];
    return all.find((cooldown) => cooldown?.closures && cooldown.until > now);
  }

  /** Closes the model to an account whose allowance is spent. Returns when it reopens, unless that is too far off. */
  close(error: string, account: string, now: number, waitMs: number): number | undefined {
    const current = this.closure(now, account);
    if (current) return current.until;
    const { closures = 0 } = this.#cooldowns.get(account) ?? {};
    if (waitMs > LONGEST_CLOSURE_MS || closures >= MAX_CLOSURES) return undefined;
    // Back off from a provider that keeps naming a time and then refuses again.
    const until = now + Math.max(waitMs, Math.min(LONGEST_COOLDOWN_MS, 1000 * 2 ** closures));
    this.#cooldowns.set(account, { cause: "quota", error, until, closures: closures + 1 });
    return until;
  }

  coolDown(cause: FailureCause, error: string, account: string, now: number, waitMs?: number): void {
    const usual = COOLDOWN_MS[cause];
    if (usual === undefined) return;
    const until = now + Math.min(LONGEST_COOLDOWN_MS, Math.max(usual, waitMs ?? 0));
    const key = ACCOUNT_FAULTS.includes(cause) ? account : EVERY_ACCOUNT;
    if (!this.closure(now, key)) this.#cooldowns.set(key, { cause, error, until });
  }

  /** The model has begun to answer a request. */
  served(number: number, account: string, now: number): void {
    this.lastAnswered = Math.max(this.lastAnswered, number);
    this.refusingSince = undefined;
    this.gatewayFailures.clear();
    this.#streak = undefined;
    this.longPause = undefined;
    this.#cooldowns.delete(EVERY_ACCOUNT);
    // A reply that was under way when the allowance ran out does not show that it is back.
    if (!this.closure(now, account)) this.#cooldowns.delete(account);
  }

  /** Delays every request. `jitter` is between 0 and 1. */
  pause({ cause, error, waitMs = 0, isUnserved, backsOff }: Refusal, now: number, jitter: number): void {
    this.refusingSince ??= now;
    // A long gap is an idle service or a sleep, and neither counts as time spent waiting.
    if (now - this.pausedUntil > STREAK_GAP_MS) this.#streak = undefined;
    const streak = this.#streak ?? { cause, since: now, pauses: 0 };
    if (cause === "outage") streak.cause = cause;
    if (isUnserved) this.#streak = streak;
    const longest = Math.min(LONGEST_PAUSE_MS, Math.max(USUAL_PAUSE_MS, (now - streak.since) / 20));
    // Requests that fail together lengthen the pause once.
    const isNew = backsOff && now >= this.pausedUntil;
    const backoff = isNew ? Math.min(longest, FIRST_PAUSE_MS * 2 ** streak.pauses++) * (1 - jitter / 4) : 0;
    this.pausedUntil = Math.max(this.pausedUntil, now + Math.max(backoff, waitMs));

    const unservedMs = this.pausedUntil - streak.since;
    const { noticeMs, giveUpMs } = PATIENCE[streak.cause];
    this.longPause = unservedMs > noticeMs ? { cause: streak.cause, isStated: waitMs > noticeMs } : undefined;
    if (unservedMs > LONGEST_WAIT_WITH_FALLBACK_MS)
      this.coolDown(cause, error, EVERY_ACCOUNT, now, this.pausedUntil - now);
    if (unservedMs > giveUpMs) this.waitTimeout = { at: now, cause, error };
  }

  clear(): void {
    this.#cooldowns.clear();
    this.#streak = undefined;
    this.longPause = undefined;
    this.pausedUntil = 0;
  }
}

import { NEAR } from "../../core/run/budget.ts";
import { LONGEST_TIMER_MS } from "../../core/text/duration.ts";

export interface ClockListener {
  /** A stretch that does not count has ended. */
  onWaited(ms: number): void;
  onNear(): void;
  onOver(): void;
}

/** Shorter waits are not logged, since every request spends a moment on its way through the service. */
const NOTABLE_WAIT_MS = 25;

/** Measures an attempt's working time against its limit. It stands still while the worker waits. */
export class RunClock {
  readonly #limitMs: number | undefined;
  readonly #listener: ClockListener;
  #usedMs: number;
  #runningSince: number | undefined = Date.now();
  #waitingSince: number | undefined;
  /** Not known until the first request is sent. */
  #factor = Infinity;
  #timers: NodeJS.Timeout[] = [];

  constructor(limitMs: number | undefined, usedMs: number, listener: ClockListener) {
    this.#limitMs = limitMs;
    this.#usedMs = usedMs;
    this.#listener = listener;
    this.#arm();
  }

  get waitingForMs(): number {
    return this.#waitingSince === undefined ? 0 : Date.now() - this.#waitingSince;
  }

  /** `since` may lie in the past: the time that a failed request took is given back. */
  pause(since = Date.now()): void {
    if (this.#runningSince === undefined) return;
    this.#waitingSince = Math.max(since, this.#runningSince);
    this.#usedMs += this.#waitingSince - this.#runningSince;
    this.#runningSince = undefined;
    this.#arm();
  }

  /** On a slow tier the limit is `factor` times as long. */
  resume(factor = this.#factor): void {
    const waited = this.waitingForMs;
    this.#factor = factor;
    this.#runningSince ??= Date.now();
    this.#waitingSince = undefined;
    if (waited >= NOTABLE_WAIT_MS) this.#listener.onWaited(waited);
    this.#arm();
  }

  stop(): void {
    this.resume();
    this.#runningSince = undefined;
    this.#arm();
  }

  #arm(): void {
    for (const timer of this.#timers) clearTimeout(timer);
    if (!this.#limitMs || this.#runningSince === undefined) return;
    const used = this.#usedMs + Date.now() - this.#runningSince;
    const limit = this.#limitMs * this.#factor;
    const at = (share: number, ring: () => void): NodeJS.Timeout =>
      setTimeout(ring, Math.min(Math.max(0, limit * share - used), LONGEST_TIMER_MS));
    this.#timers = [at(NEAR, this.#listener.onNear), at(1, this.#listener.onOver)];
  }
}

import { setTimeout as sleep } from "node:timers/promises";
import type { RequestOrder, RequestUpdate } from "../../core/protocol/host.ts";
import { DEFAULT_SILENCE_MS } from "../../core/run/budget.ts";
import type { EventBody } from "../../core/run/events.ts";
import type { FallbackReason } from "../../scheduler/capacity.ts";
import { type Request, targetOf } from "../../scheduler/request.ts";
import type { Decision } from "../../scheduler/scheduler.ts";
import { awakeNow, steadyNow } from "../../system/clock.ts";
import type { ExternalLimits } from "../runs/environment.ts";
import type { Dispatcher, RunDemand } from "./dispatcher.ts";
import type { CacheUse } from "./prompt-caches.ts";
import type { RunClock } from "./run-clock.ts";

const GATE_RETRY_MS = 1000;

export interface BrokerOptions {
  demand: RunDemand;
  dispatcher: Dispatcher;
  clock: RunClock;
  emit(event: EventBody): void;
  send(order: RequestOrder): void;
}

interface Ask {
  number: number;
  request: Request;
  summary: boolean;
  sentAt: number;
  /** Aborts when the request no longer needs what a gate gave it. */
  release?: AbortController;
}

/** Carries one attempt's model requests between its host and the scheduler. */
export class RequestBroker {
  /** Why the worker's last request for a turn came to nothing. */
  gaveUp: FallbackReason | undefined;
  readonly #options: BrokerOptions;
  readonly #asks = new Map<number, Ask>();
  #cache: CacheUse | undefined;
  /** The request that has waited for another worker to fill the cache. */
  #held: number | undefined;

  constructor(options: BrokerOptions) {
    this.#options = options;
  }

  receive(update: RequestUpdate): void {
    const { dispatcher, clock } = this.#options;
    const ask = this.#asks.get(update.ask);
    if (update.type !== "request" && this.#cache && "fill" in this.#cache) this.#cache.fill();
    if (update.type === "request") {
      clock.pause();
      const cache = update.prefix && dispatcher.promptCaches.use(update.prefix);
      this.#cache ??= cache;
      if (cache && "filled" in cache) {
        this.#held = update.ask;
        void cache.filled.then(() => this.#held === update.ask && this.#queue(update));
      } else this.#queue(update);
    } else if (!ask && update.ask === this.#held) {
      this.#held = undefined;
      clock.resume();
    } else if (ask && update.type === "heard") {
      dispatcher.scheduler.heard(ask.request, steadyNow(), update.allowances);
    } else if (ask && update.type === "settled") {
      this.#settle(ask, update);
    }
  }

  #queue({ ask: number, summary, routed }: RequestUpdate & { type: "request" }): void {
    const { demand, dispatcher } = this.#options;
    const request = dispatcher.scheduler.queueRequest(demand, steadyNow(), routed);
    this.#asks.set(number, { number, request, summary, sentAt: 0 });
    dispatcher.decideSoon();
  }

  follow(decision: Decision<RunDemand> & { type: "send" | "retry" | "give-up" }): void {
    const { demand, emit, send } = this.#options;
    const ask = this.#asks.values().find(({ request }) => request === decision.request);
    if (!ask) return;
    if (decision.type === "retry") {
      const { model, cause, error, delayMs } = decision;
      emit({ type: "retry", model, cause, error, delayMs });
    } else if (decision.type === "send") {
      if (demand.gate) void this.#sendThrough(demand.gate, ask, decision.timeFactor);
      else this.#send(ask, decision.timeFactor);
    } else {
      const { reason } = decision;
      if (!ask.summary) this.gaveUp = reason;
      if (reason.cause !== "overflow")
        emit({ type: "left", model: targetOf(ask.request), cause: reason.cause, error: reason.error });
      this.#close(ask);
      send({ type: "refuse", ask: ask.number, error: reason.error });
    }
  }

  /** The attempt is over. */
  close(): void {
    this.#held = undefined;
    for (const ask of this.#asks.values()) ask.release?.abort();
  }

  #send(ask: Ask, timeFactor: number): void {
    const { demand, clock, send } = this.#options;
    if (!ask.summary) clock.resume(timeFactor);
    ask.sentAt = awakeNow();
    const silenceMs = (demand.record.plan.budget.maxSilenceMs ?? DEFAULT_SILENCE_MS) * timeFactor;
    send({ type: "send", ask: ask.number, choice: demand.choice, silenceMs, cacheKey: this.#cache?.key });
  }

  async #sendThrough(gate: ExternalLimits, ask: Ask, timeFactor: number): Promise<void> {
    const { demand, dispatcher } = this.#options;
    const release = new AbortController();
    ask.release = release;
    const mayGo = await gate.pass(targetOf(ask.request), release.signal).catch(() => sleep(GATE_RETRY_MS, false));
    if (release.signal.aborted) return;
    if (mayGo) return this.#send(ask, timeFactor);
    release.abort();
    dispatcher.scheduler.drop(ask.request);
    ask.request = dispatcher.scheduler.queueRequest(demand, steadyNow(), ask.request.routed);
    dispatcher.decideSoon();
  }

  #settle(ask: Ask, { result, usage, address }: RequestUpdate & { type: "settled" }): void {
    const { demand, dispatcher, clock, emit } = this.#options;
    const { request } = ask;
    const model = request.sent?.model ?? targetOf(request);
    if (result === "served") dispatcher.scheduler.succeeded(request, usage, steadyNow(), address);
    else if (result === "dropped") dispatcher.scheduler.drop(request);
    else dispatcher.scheduler.failed(request, { ...result, address }, steadyNow(), Math.random());
    if (typeof result === "string") this.#close(ask);
    else clock.pause(ask.sentAt);
    dispatcher.decideSoon();

    // A turn's usage comes with its reply.
    const isReply = result === "served" && !ask.summary;
    if (!isReply && Object.values(usage).some((amount) => amount > 0)) emit({ type: "spent", model, usage });
    dispatcher.spend(demand, model, usage.cost);
    ask.release?.abort();
  }

  #close(ask: Ask): void {
    this.#asks.delete(ask.number);
    if (this.#asks.size === 0) this.#options.clock.resume();
  }
}

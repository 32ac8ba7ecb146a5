import { setTimeout as sleep } from "node:timers/promises";
import type { RequestOrder, RequestUpdate } from "../../core/protocol/host.ts";
import { DEFAULT_SILENCE_MS } from "../../core/run/budget.ts";
import type { EventBody } from "../../core/run/events.ts";
import type { LeaveReason } from "../../scheduler/capacity.ts";
import { type Request, targetOf } from "../../scheduler/request.ts";
import type { Decision } from "../../scheduler/scheduler.ts";
import type { Gate } from "../runs/executor.ts";
import type { Dispatcher, RunDemand } from "./dispatcher.ts";
import type { RunClock } from "./run-clock.ts";

const GATE_RETRY_MS = 1000;

export interface BrokerOptions {
  demand: RunDemand;
  dispatcher: Dispatcher;
  clock: RunClock;
  note(event: EventBody): void;
  send(order: RequestOrder): void;
}

interface Ask {
  number: number;
  request: Request;
  summary: boolean;
  sentAt: number;
  /** Aborts when the request no longer needs what a gate gave it. */
  passage?: AbortController;
}

/** Carries one attempt's model requests between its host and the scheduler. */
export class RequestBroker {
  /** Why the worker's last request for a turn came to nothing. */
  gaveUp: LeaveReason | undefined;
  readonly #links: BrokerOptions;
  readonly #asks = new Map<number, Ask>();

  constructor(links: BrokerOptions) {
    this.#links = links;
  }

  hear(news: RequestUpdate): void {
    const { demand, dispatcher, clock } = this.#links;
    const ask = this.#asks.get(news.ask);
    if (news.type === "request") {
      clock.pause();
      const request = dispatcher.scheduler.ask(demand, Date.now(), news.routed);
      this.#asks.set(news.ask, { number: news.ask, request, summary: news.summary, sentAt: 0 });
      dispatcher.soon();
    } else if (ask && news.type === "heard") {
      dispatcher.scheduler.heard(ask.request);
    } else if (ask && news.type === "settled") {
      this.#settle(ask, news);
    }
  }

  follow(decision: Decision<RunDemand> & { type: "send" | "retry" | "give-up" }): void {
    const { demand, dispatcher, note, send } = this.#links;
    const ask = this.#asks.values().find(({ request }) => request === decision.request);
    if (!ask) return;
    if (decision.type === "retry") {
      const { model, cause, error, delayMs } = decision;
      note({ type: "retry", model, cause, error, delayMs });
    } else if (decision.type === "send") {
      const gate = dispatcher.gates.get(demand.record.id);
      if (gate) void this.#sendThrough(gate, ask, decision.timeFactor);
      else this.#send(ask, decision.timeFactor);
    } else {
      const { leaving } = decision;
      if (!ask.summary) this.gaveUp = leaving;
      if (leaving.cause !== "overflow")
        note({ type: "left", model: targetOf(ask.request), cause: leaving.cause, error: leaving.error });
      this.#close(ask);
      send({ type: "refuse", ask: ask.number, error: leaving.error });
    }
  }

  /** The attempt is over. */
  close(): void {
    for (const ask of this.#asks.values()) ask.passage?.abort();
  }

  #send(ask: Ask, timeFactor: number): void {
    const { demand, clock, send } = this.#links;
    if (!ask.summary) clock.resume(timeFactor);
    ask.sentAt = Date.now();
    const silenceMs = (demand.record.plan.budget.maxSilenceMs ?? DEFAULT_SILENCE_MS) * timeFactor;
    send({ type: "send", ask: ask.number, choice: demand.choice, silenceMs });
  }

  async #sendThrough(gate: Gate, ask: Ask, timeFactor: number): Promise<void> {
    const { demand, dispatcher } = this.#links;
    const passage = new AbortController();
    ask.passage = passage;
    const mayGo = await gate.pass(targetOf(ask.request), passage.signal).catch(() => sleep(GATE_RETRY_MS, false));
    if (passage.signal.aborted) return;
    if (mayGo) return this.#send(ask, timeFactor);
    passage.abort();
    dispatcher.scheduler.drop(ask.request);
    ask.request = dispatcher.scheduler.ask(demand, Date.now(), ask.request.routed);
    dispatcher.soon();
  }

  #settle(ask: Ask, { result, usage }: RequestUpdate & { type: "settled" }): void {
    const { demand, dispatcher, clock, note } = this.#links;
    const { request } = ask;
    const model = request.sent?.model ?? targetOf(request);
    if (result === "served") dispatcher.scheduler.succeeded(request, usage.cost);
    else if (result === "dropped") dispatcher.scheduler.drop(request);
    else dispatcher.scheduler.failed(request, result, Date.now(), Math.random());
    if (typeof result === "string") this.#close(ask);
    else clock.pause(ask.sentAt);
    dispatcher.soon();

    // A turn's usage comes with its reply.
    const isReply = result === "served" && !ask.summary;
    if (!isReply && Object.values(usage).some((amount) => amount > 0)) note({ type: "spent", model, usage });
    dispatcher.spend(demand, model, usage.cost);
    ask.passage?.abort();
  }

  #close(ask: Ask): void {
    this.#asks.delete(ask.number);
    if (this.#asks.size === 0) this.#links.clock.resume();
  }
}

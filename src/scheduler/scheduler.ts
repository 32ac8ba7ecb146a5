import type { Failure, FailureCause } from "../core/run/failure.ts";
import { admit } from "./admission.ts";
import { Capacity, claimOf, type Demand, type LeaveReason, laneOf, modelOf } from "./capacity.ts";
import { FairQueue } from "./fair-queue.ts";
import type { Claim, Pool } from "./pools.ts";
import { type Reaction, type Request, type Ruling, react, rule, targetOf } from "./request.ts";

/** Stands for the model of a run that has left one and has no place on the next yet. */
const BETWEEN_MODELS = "";

export type Decision<D> = { demand: D } & (
  | { type: "start" }
  | { type: "fallback"; from: string; leaving: LeaveReason }
  | { type: "send"; request: Request; timeFactor: number }
  | { type: "retry"; request: Request; model: string; cause: FailureCause; error: string; delayMs: number }
  | { type: "give-up"; request: Request; leaving: LeaveReason }
  | { type: "park"; request: Request; leaving: LeaveReason }
);

/** Decides which runs start and which requests are sent. It has no clock, no chance and no I/O of its own. */
export class Scheduler<D extends Demand> {
  readonly capacity = new Capacity();
  /** When time alone may change the next decision. */
  wakeAt = Infinity;
  readonly #queue = new FairQueue<D>();
  readonly #working = new Map<Demand, { claim: Claim; requests: Set<Request> }>();
  readonly #waiting = new FairQueue<Request>();
  /** Requests that are backing off. */
  readonly #resting = new Set<Request>();
  #decisions: Decision<D>[] = [];
  #tickets = 0;

  /** Nothing waits. */
  get isIdle(): boolean {
    return this.#queue.size + this.#waiting.size + this.#resting.size === 0;
  }

  enqueue(demand: D, ticket: number): void {
    this.#queue.add(demand, { caller: demand.caller, lane: laneOf(demand), ticket });
  }

  /** Frees all that a run holds or waits for. */
  remove(demand: D): void {
    this.#queue.delete(demand);
    const working = this.#working.get(demand);
    if (!working) return;
    for (const request of working.requests) this.drop(request);
    this.capacity.runs.add(working.claim, -1);
    this.#working.delete(demand);
  }

  /** A working run wants a reply from its model. */
  ask(demand: D, now: number, routed?: string): Request {
    const request = {
      demand,
      routed,
      ticket: ++this.#tickets,
      since: now,
      choice: demand.choice,
      retries: 0,
      silences: 0,
      refusals: 0,
      notBefore: 0,
    };
    this.#working.get(demand)?.requests.add(request);
    this.#wait(request);
    return request;
  }

  /** The first token of the reply has come. */
  heard({ sent, demand }: Request): void {
    if (sent) this.capacity.health(sent.model).served(demand.account);
  }

  succeeded(request: Request, cost: number): void {
    const { sent } = request;
    this.heard(request);
    this.drop(request);
    if (!sent) return;
    const health = this.capacity.health(sent.model);
    health.dearestRequest = Math.max(health.dearestRequest ?? 0, cost);
    health.slots.succeeded(
      sent.departure,
      Iterator.from(this.#waiting.items()).some((other) => targetOf(other) === sent.model),
    );
  }

  failed(request: Request, failure: Failure, now: number, jitter: number): void {
    const { sent } = request;
    if (!sent) return;
    const othersServed = this.#land(request);
    // Another request of the run has moved it on already.
    if (request.choice !== request.demand.choice) this.#wait(request);
    else
      this.#follow(
        request,
        react(request, { ...sent, othersServed, failure }, this.capacity, now, jitter),
        sent.model,
        failure.text,
      );
  }

  /** The worker no longer wants the reply. */
  drop(request: Request): void {
    this.#land(request);
    this.#waiting.delete(request);
    this.#resting.delete(request);
    this.#working.get(request.demand)?.requests.delete(request);
  }

  /** Requests come first, so that a run that falls back gets a free place before a new run does. */
  decide(now: number): Decision<D>[] {
    this.wakeAt = Infinity;
    for (const request of this.#resting) {
      if (request.notBefore > now) this.wakeAt = Math.min(this.wakeAt, request.notBefore);
      else this.#wait(request);
    }
    for (let next = this.#nextRequest(now); next; next = this.#nextRequest(now)) this.#follow(...next);
    for (let started = true; started; ) started = this.#startNext(now);
    return this.#decisions.splice(0);
  }

  /** Undefined for a run that is not waiting. */
  waitingFor(demand: D, now: number): string | undefined {
    const requests = this.#working.get(demand)?.requests;
    if (!requests) {
      const admission = admit(demand, this.capacity, now);
      return "waitingFor" in admission ? admission.waitingFor : undefined;
    }
    const request = requests.values().find(({ sent }) => !sent);
    if (!request) return undefined;
    if (this.#resting.has(request)) return `another try at ${targetOf(request)}`;
    const ruling = this.#rule(request, now);
    return ruling.type === "wait" ? ruling.waitingFor : undefined;
  }

  /** The queued runs and waiting requests that would use a pool. */
  waitingIn(pool: Pick<Pool, "covers">): number {
    const runs = [...this.#queue.items()].map((demand) => claimOf(demand, modelOf(demand)));
    const requests = [...this.#waiting.items(), ...this.#resting].map((request) =>
      claimOf(request.demand, targetOf(request)),
    );
    return [...runs, ...requests].filter((claim) => pool.covers(claim)).length;
  }

  #rule(request: Request, now: number): Ruling {
    const seated = this.#working.get(request.demand)?.claim.model !== BETWEEN_MODELS;
    return rule(request, seated, this.capacity, now);
  }

  #nextRequest(now: number): [Request, Exclude<Ruling, { type: "wait" }>] | undefined {
    return this.#waiting.take((request) => {
      const ruling = this.#rule(request, now);
      if (ruling.type !== "wait") return ruling;
      this.wakeAt = Math.min(this.wakeAt, ruling.until ?? Infinity);
      return undefined;
    });
  }

  #startNext(now: number): boolean {
    const [demand, admission] =
      this.#queue.take((queued) => {
        const ruling = admit(queued, this.capacity, now);
        return "choice" in ruling ? ruling : undefined;
      }) ?? [];
    if (!demand || !admission) return false;
    demand.choice = admission.choice;
    const claim = claimOf(demand, modelOf(demand));
    this.#working.set(demand, { claim, requests: new Set() });
    this.capacity.runs.add(claim, 1);
    this.#decisions.push({ type: "start", demand });
    for (const { model, ...leaving } of admission.passedOver)
      this.#decisions.push({ type: "fallback", demand, from: model, leaving });
    return true;
  }

  #follow(
    request: Request,
    next: Reaction | Exclude<Ruling, { type: "wait" }>,
    model = targetOf(request),
    error = "",
  ): void {
    const demand = request.demand as D;
    if (next.type === "send") {
      this.#seat(demand, modelOf(demand));
      request.sent = { model, departure: this.capacity.health(model).slots.depart() };
      this.capacity.requests.add(claimOf(demand, model), 1);
      const factors = this.capacity.poolsFor(demand, model).flatMap((pool) => pool.timeFactor ?? []);
      this.#decisions.push({
        type: "send",
        demand,
        request,
        timeFactor: factors.length > 0 ? Math.max(...factors) : 1,
      });
    } else if (next.type === "retry") {
      // One that is refused again and again lets others try first.
      if (request.refusals > 1) request.ticket = ++this.#tickets;
      this.#resting.add(request);
      this.#decisions.push({ ...next, demand, request, model, error });
    } else if (next.type === "leave") {
      const from = modelOf(demand);
      demand.choice = next.choice;
      this.#seat(demand, BETWEEN_MODELS);
      for (const other of this.#working.get(demand)?.requests ?? []) if (!other.sent) this.#wait(other);
      this.#decisions.push({ type: "fallback", demand, from, leaving: next.leaving });
    } else {
      this.drop(request);
      this.#decisions.push({ ...next, demand, request });
    }
  }

  #wait(request: Request): void {
    const { demand, ticket } = request;
    if (request.choice !== demand.choice) {
      Object.assign(request, {
        choice: demand.choice,
        routed: undefined,
        retries: 0,
        silences: 0,
        refusals: 0,
        firstFailure: undefined,
      });
    }
    this.#resting.delete(request);
    this.#waiting.delete(request);
    const lane = `${laneOf(demand)} ${request.routed} ${this.#working.get(demand)?.claim.model}`;
    this.#waiting.add(request, { caller: demand.caller, lane, ticket });
  }

  /** Frees the request's slot. Gives how many other requests its model was serving meanwhile. */
  #land(request: Request): number {
    const { sent, demand } = request;
    if (!sent) return 0;
    request.sent = undefined;
    this.capacity.requests.add(claimOf(demand, sent.model), -1);
    return this.capacity.health(sent.model).slots.arrive(sent.departure);
  }

  #seat(demand: Demand, model: string): void {
    const working = this.#working.get(demand);
    if (!working || working.claim.model === model) return;
    this.capacity.runs.add(working.claim, -1);
    working.claim = claimOf(demand, model);
    this.capacity.runs.add(working.claim, 1);
  }
}

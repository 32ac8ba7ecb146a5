import { type Capacity, type Demand, type FallbackReason, modelOf, type Wait } from "./capacity.ts";
import type { Slot } from "./learned-limit.ts";
import { LONGEST_WAIT_WITH_FALLBACK_MS } from "./model-health.ts";

/** A request's failures on one model. */
interface Tries {
  retries: number;
  silences: number;
  refusals: number;
  /** How often a later request was answered between two of them, and how many have come since one last was. */
  passedOver: number;
  unanswered: number;
  /** How often a later request was answered after a failure that was not a refusal. */
  failedAlone: number;
  wasRefused?: boolean;
  backoffMs: number;
  /** How often the server came back and then went down under this request, and the last try that it dropped. */
  crashes: number;
  lastLost?: number;
  /** The model's count of refusals at the first of them. */
  first?: { at: number; refusals: number };
  lastNumber?: number;
}

export const NO_TRIES: Tries = {
  retries: 0,
  silences: 0,
  refusals: 0,
  passedOver: 0,
  unanswered: 0,
  failedAlone: 0,
  backoffMs: 0,
  crashes: 0,
};

export interface Sent {
  model: string;
  slot: Slot;
  /** Its place among all the requests that were sent to the model. */
  number: number;
}

/** One model request of a worker, across all its retries and fallbacks. */
export interface Request {
  demand: Demand;
  ticket: number;
  since: number;
  /** The model that a virtual model chose for it. */
  routed?: string;
  /** The index in the chain of the model that `tries` applies to. */
  choice: number;
  tries: Tries;
  notBefore: number;
  /** Set while the request is in flight. */
  sent?: Sent;
}

export function targetOf(request: Request): string {
  return request.routed ?? modelOf(request.demand);
}

export type RequestAction =
  | { type: "send" }
  | ({ type: "wait" } & Wait)
  | { type: "fallback"; choice: number; reason: FallbackReason }
  /** Requeues the run, at `choice`, because its budgets or allowances are spent or its next model's pool is full. */
  | { type: "park"; choice: number; reason: FallbackReason }
  | { type: "give-up"; reason: FallbackReason };

/** Chooses a waiting request's next action. `hasRunSlot` is false for a run that is between models. */
export function nextAction(request: Request, hasRunSlot: boolean, capacity: Capacity, now: number): RequestAction {
  const { demand } = request;
  const model = targetOf(request);
  const health = capacity.health(model);
  const pools = capacity.poolsFor(demand, model);

  const spent = capacity.barrier(demand, model, now);
  const reason = spent ?? health.cooldown(now, demand.account);
  if (reason) {
    const next = demand.choice + 1;
    const choice = spent ? capacity.bestChoice(demand, next, now) : capacity.firstUsableChoice(demand, next, now);
    if (choice !== undefined) return { type: "fallback", choice, reason };
    // The queue does not know which model a virtual one will choose, and would start the run again at once.
    if (spent?.pause && request.routed) return { ...spent, type: "wait" };
    // An earlier model that is spent too may be the first to come back.
    const isLeft = (earlier: string): boolean => !capacity.barrier(demand, earlier, now);
    if (spent) return { type: "park", choice: demand.chain.slice(0, demand.choice).findLastIndex(isLeft) + 1, reason };
  }
  if (health.waitTimeout && request.since <= health.waitTimeout.at) {
    return fallBackOrGiveUp(request, health.waitTimeout, capacity, now);
  }

  const lackOfPlace = hasRunSlot
    ? undefined
    : capacity.runLimitReached(capacity.poolsFor(demand, modelOf(demand)).filter((pool) => pool.byModel));
  if (lackOfPlace)
    return { type: "park", choice: demand.choice, reason: { cause: "no-place", error: `It waits for ${lackOfPlace}` } };
  if (health.pausedUntil > now || (health.isDown && health.suspect)) {
    const trouble = health.longPause?.cause === "outage" ? "cannot be reached" : "is refusing requests";
    return {
      type: "wait",
      waitingFor: `${model}, which ${trouble}`,
      until: health.pausedUntil > now ? health.pausedUntil : undefined,
      pause: health.longPause && { isStated: health.longPause.isStated && health.pausedUntil > now },
    };
  }
  if (request.tries.crashes > 0 && health.suspect)
    return { type: "wait", waitingFor: `${model}, which keeps going down` };
  const { nextAt } = health.rate;
  if (nextAt > now)
    return { type: "wait", waitingFor: `the rate limit of ${model}`, until: nextAt, pause: health.longPause };
  if (health.slots.isFull) {
    const waitingFor = `a request slot: ${model} serves ${health.slots.limit} at once`;
    // The requests that hold the slots may have stalled, so fall back if the model keeps refusing.
    const choice =
      health.refusingSince === undefined ? undefined : capacity.firstUsableChoice(demand, demand.choice + 1, now);
    if (choice === undefined) return { type: "wait", waitingFor };
    const until = Math.max(health.refusingSince ?? 0, request.since) + LONGEST_WAIT_WITH_FALLBACK_MS;
    const stalled = { cause: "capacity", error: "It refused requests, and sent no token to any other." };
    return now < until ? { type: "wait", waitingFor, until } : { type: "fallback", choice, reason: stalled };
  }

  for (const pool of pools) {
    if (pool.requests !== undefined && capacity.requests.sum(pool) >= pool.requests) {
      return { type: "wait", waitingFor: `a request slot: pool ${pool.name} allows ${pool.requests} at once` };
    }
    if (pool.dailyCost === undefined) continue;
    // Count the estimated cost of requests in flight. With no estimate yet, only one request is sent at a time.
    const pending = capacity.requests.sum(pool, (claim) => capacity.health(claim.model).highestRequestCost ?? Infinity);
    if (capacity.spend.sum(pool) + pending >= pool.dailyCost) {
      return { type: "wait", waitingFor: `the cost of other requests in pool ${pool.name}` };
    }
  }
  return { type: "send" };
}

export function fallBackOrGiveUp(
  { demand }: Request,
  reason: FallbackReason,
  capacity: Capacity,
  now: number,
): Extract<RequestAction, { type: "fallback" | "give-up" }> {
  const next = demand.choice + 1;
  if (next >= demand.chain.length) return { type: "give-up", reason };
  return { type: "fallback", choice: capacity.bestChoice(demand, next, now) ?? next, reason };
}

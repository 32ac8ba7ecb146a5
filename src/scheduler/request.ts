import { classify, type Failure, type FailureCause, LONGEST_WAIT_MS, waitOf } from "../core/run/failure.ts";
import { type Capacity, type Demand, type FallbackReason, modelOf } from "./capacity.ts";
import type { Slot } from "./learned-limit.ts";
import { LONGEST_WAIT_WITH_FALLBACK_MS } from "./model-health.ts";

const LONGEST_BACKOFF_MS = 60_000;
/** Silence gets few retries, because each try takes the whole silence limit. */
const MAX_SILENT_RETRIES = 2;
const REFUSALS_TO_GIVE_UP = 10;
/** After this many refusals from a model that serves others, the request is at fault, not the model's capacity. */
const REFUSALS_TO_BLAME_REQUEST = 4;
const GATEWAY_STATUSES = [502, 503, 504];
const REQUESTS_TO_SHOW_OUTAGE = 2;

/** One model request of a worker, across all its retries and fallbacks. */
export interface Request {
  demand: Demand;
  ticket: number;
  since: number;
  /** The model that a virtual model chose for it. */
  routed?: string;
  /** The index in the chain of the model that the counters below apply to. */
  choice: number;
  retries: number;
  silences: number;
  refusals: number;
  firstFailure?: { at: number; answers: number };
  notBefore: number;
  /** Set while the request is in flight. */
  sent?: { model: string; slot: Slot };
}

export function targetOf(request: Request): string {
  return request.routed ?? modelOf(request.demand);
}

export type RequestAction =
  | { type: "send" }
  | { type: "wait"; waitingFor: string; until?: number }
  | { type: "fallback"; choice: number; reason: FallbackReason }
  /** Requeues the run, because its budgets are spent or its next model's pool is full. */
  | { type: "park"; reason: FallbackReason }
  | { type: "give-up"; reason: FallbackReason };

/** Chooses a waiting request's next action. `hasRunSlot` is false for a run that is between models. */
export function nextAction(request: Request, hasRunSlot: boolean, capacity: Capacity, now: number): RequestAction {
  const { demand } = request;
  const model = targetOf(request);
  const health = capacity.health(model);
  const pools = capacity.poolsFor(demand, model);

  const spent = capacity.spentBudget(pools);
  const reason = spent ?? health.cooldown(now, demand.account);
  if (reason) {
    const next = demand.choice + 1;
    const choice = spent ? capacity.bestChoice(demand, next, now) : capacity.firstUsableChoice(demand, next, now);
    if (choice !== undefined) return { type: "fallback", choice, reason };
    if (spent) return { type: "park", reason };
  }
  if (health.waitTimeout && request.since <= health.waitTimeout.at) {
    return fallBackOrGiveUp(request, { cause: "capacity", error: health.waitTimeout.error }, capacity, now);
  }

  const lackOfPlace = hasRunSlot
    ? undefined
    : capacity.runLimitReached(capacity.poolsFor(demand, modelOf(demand)).filter((pool) => pool.byModel));
  if (lackOfPlace) return { type: "park", reason: { cause: "no-place", error: `It waits for ${lackOfPlace}` } };
  if (health.pausedUntil > now)
    return { type: "wait", waitingFor: `${model}, which is refusing requests`, until: health.pausedUntil };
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

export type FailureAction =
  { type: "retry"; cause: FailureCause; delayMs: number } | Extract<RequestAction, { type: "fallback" | "give-up" }>;

/** Updates the model's health after a failure, and chooses the request's next action. `jitter` is from 0 to 1. */
export function handleFailure(
  request: Request,
  failed: { model: string; slot: Slot; othersServed: number; failure: Failure },
  capacity: Capacity,
  now: number,
  jitter: number,
): FailureAction {
  const { model, slot, othersServed, failure } = failed;
  const { demand } = request;
  const health = capacity.health(model);
  // If a model that has worked gives gateway errors to several requests, it is down for a while, not broken.
  const isGatewayError = GATEWAY_STATUSES.includes(failure.status ?? 0) && health.answers > 0;
  if (isGatewayError && health.gatewayFailures.size < REQUESTS_TO_SHOW_OUTAGE) health.gatewayFailures.add(request);
  const isOutage = isGatewayError && health.gatewayFailures.size >= REQUESTS_TO_SHOW_OUTAGE;
  const cause = isOutage ? "capacity" : classify(failure, othersServed > 0);
  const reason = { cause: failure.silent ? "silence" : cause, error: failure.text };
  const waitMs = waitOf(failure);
  request.firstFailure ??= { at: now, answers: health.answers };
  const failingFor = now - request.firstFailure.at;

  const hasFallback = capacity.firstUsableChoice(demand, demand.choice + 1, now) !== undefined;

  // On overflow, Pi compacts the conversation and sends a new request.
  if (cause === "overflow") return { type: "give-up", reason };

  if (cause === "capacity") {
    health.refusals++;
    request.refusals++;
    const isRequestAtFault =
      request.refusals >= REFUSALS_TO_BLAME_REQUEST && health.answers > request.firstFailure.answers;
    if (isRequestAtFault) {
      const backoff = Math.min(LONGEST_BACKOFF_MS, 250 * 2 ** (request.refusals - REFUSALS_TO_BLAME_REQUEST));
      request.notBefore = now + Math.max(waitMs ?? 0, backoff);
    } else {
      health.slots.refused(slot, othersServed, Boolean(waitMs));
      health.refused({ error: failure.text, waitMs, alone: othersServed === 0 }, now, jitter);
    }
    const longestWaitMs = isRequestAtFault && hasFallback ? LONGEST_WAIT_WITH_FALLBACK_MS : LONGEST_WAIT_MS;
    if (request.refusals < REFUSALS_TO_GIVE_UP || failingFor < longestWaitMs) {
      return { type: "retry", cause, delayMs: Math.round(Math.max(now, health.pausedUntil, request.notBefore) - now) };
    }
  } else if (cause === "transient") {
    const { maxRetries, baseDelayMs } = demand.retry;
    const backoff = Math.min(LONGEST_BACKOFF_MS, baseDelayMs * 2 ** request.retries) * (1 - jitter / 2);
    const delayMs = Math.round(Math.max(backoff, waitMs ?? 0));
    const tooSlow = hasFallback && failingFor + delayMs > LONGEST_WAIT_WITH_FALLBACK_MS;
    if (failure.silent) request.silences++;
    request.retries++;
    if (request.retries <= maxRetries && request.silences <= MAX_SILENT_RETRIES && !tooSlow) {
      request.notBefore = now + delayMs;
      return { type: "retry", cause, delayMs };
    }
  }

  // The refusals before a spent quota were not about concurrency, so forget the limit learned from them.
  if (cause === "quota") health.slots.forget();
  // Cool the model down only if no other request has succeeded meanwhile.
  if (othersServed === health.slots.inFlight) health.coolDown(cause, failure.text, demand.account, now, waitMs);
  return fallBackOrGiveUp(request, reason, capacity, now);
}

function fallBackOrGiveUp(
  { demand }: Request,
  reason: FallbackReason,
  capacity: Capacity,
  now: number,
): Extract<RequestAction, { type: "fallback" | "give-up" }> {
  const next = demand.choice + 1;
  if (next >= demand.chain.length) return { type: "give-up", reason };
  return { type: "fallback", choice: capacity.bestChoice(demand, next, now) ?? next, reason };
}

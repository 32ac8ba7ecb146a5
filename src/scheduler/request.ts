import { classify, type Failure, type FailureCause, LONGEST_WAIT_MS, waitOf } from "../core/run/failure.ts";
import { type Capacity, type Demand, type LeaveReason, modelOf } from "./capacity.ts";
import type { Departure } from "./learned-limit.ts";
import { type ModelHealth, PATIENCE_WITH_FALLBACK_MS } from "./model-health.ts";

const LONGEST_BACKOFF_MS = 60_000;
/** Each silent try has already cost a whole silence budget. */
const MAX_SILENT_RETRIES = 2;
const REFUSALS_TO_GIVE_UP = 10;
/** A request that is refused this often, by a model that has served others meanwhile, is itself what is refused. */
const REFUSALS_TO_SINGLE_OUT = 4;

/** One reply that a worker wants, through all the tries and models that it takes. */
export interface Request {
  demand: Demand;
  ticket: number;
  since: number;
  /** The model that a virtual model chose for it. */
  routed?: string;
  /** The place in the chain that the counts below are about. */
  choice: number;
  retries: number;
  silences: number;
  refusals: number;
  firstFailure?: { at: number; answers: number };
  notBefore: number;
  /** Set while it is in flight. */
  sent?: { model: string; departure: Departure };
}

export function targetOf(request: Request): string {
  return request.routed ?? modelOf(request.demand);
}

export type Ruling =
  | { type: "send" }
  | { type: "wait"; waitingFor: string; until?: number }
  | { type: "leave"; choice: number; leaving: LeaveReason }
  /** The run goes back to the queue, where it holds nothing: its budgets are spent, or its next model has no place. */
  | { type: "park"; leaving: LeaveReason }
  | { type: "give-up"; leaving: LeaveReason };

/** What becomes of a waiting request now. `seated`: its run has its place in the pools of its model. It changes nothing. */
export function rule(request: Request, seated: boolean, capacity: Capacity, now: number): Ruling {
  const { demand } = request;
  const model = targetOf(request);
  const health = capacity.health(model);
  const pools = capacity.poolsFor(demand, model);

  const spent = capacity.spentBudget(pools);
  const leaving = spent ?? health.cooldown(now, demand.account);
  if (leaving) {
    const choice = capacity[spent ? "bestChoice" : "firstSoundChoice"](demand, demand.choice + 1, now);
    if (choice !== undefined) return { type: "leave", choice, leaving };
    if (spent) return { type: "park", leaving };
  }
  if (health.hopeless && request.since <= health.hopeless.at) {
    return leaveOrGiveUp(request, { cause: "capacity", error: health.hopeless.error }, capacity, now);
  }

  const lackOfPlace = seated
    ? undefined
    : capacity.lackOfPlace(capacity.poolsFor(demand, modelOf(demand)).filter((pool) => pool.byModel));
  if (lackOfPlace) return { type: "park", leaving: { cause: "no-place", error: `It waits for ${lackOfPlace}` } };
  if (health.pausedUntil > now)
    return { type: "wait", waitingFor: `${model}, which is refusing requests`, until: health.pausedUntil };
  if (health.slots.isFull) {
    const waitingFor = `a request slot: ${model} serves ${health.slots.limit} at once`;
    // The requests that hold the slots may have stalled.
    const choice =
      health.unheardSince === undefined ? undefined : capacity.firstSoundChoice(demand, demand.choice + 1, now);
    if (choice === undefined) return { type: "wait", waitingFor };
    const until = Math.max(health.unheardSince ?? 0, request.since) + PATIENCE_WITH_FALLBACK_MS;
    const stalled = { cause: "capacity", error: "It refused requests, and sent no token to any other." };
    return now < until ? { type: "wait", waitingFor, until } : { type: "leave", choice, leaving: stalled };
  }

  for (const pool of pools) {
    if (pool.requests !== undefined && capacity.requests.sum(pool) >= pool.requests) {
      return { type: "wait", waitingFor: `a request slot: pool ${pool.name} allows ${pool.requests} at once` };
    }
    if (pool.dailyCost === undefined) continue;
    // Requests in flight are about to cost something too. One of unknown cost goes alone.
    const pending = capacity.requests.sum(pool, (claim) => capacity.health(claim.model).dearestRequest ?? Infinity);
    if (capacity.spend.sum(pool) + pending >= pool.dailyCost) {
      return { type: "wait", waitingFor: `the cost of other requests in pool ${pool.name}` };
    }
  }
  return { type: "send" };
}

export type Reaction =
  { type: "retry"; cause: FailureCause; delayMs: number } | Extract<Ruling, { type: "leave" | "give-up" }>;

/** Learns from a failure, and says what the request does next. `jitter` is between 0 and 1. */
export function react(
  request: Request,
  failed: { model: string; departure: Departure; othersServed: number; failure: Failure },
  capacity: Capacity,
  now: number,
  jitter: number,
): Reaction {
  const { model, departure, othersServed, failure } = failed;
  const { demand } = request;
  const health = capacity.health(model);
  const cause = isOutage(request, failure, health) ? "capacity" : classify(failure, othersServed > 0);
  const leaving = { cause: failure.silent ? "silence" : cause, error: failure.text };
  const waitMs = waitOf(failure);
  request.firstFailure ??= { at: now, answers: health.answers };
  const failingFor = now - request.firstFailure.at;

  const hasFallback = capacity.firstSoundChoice(demand, demand.choice + 1, now) !== undefined;

  // Pi compacts the conversation and asks again.
  if (cause === "overflow") return { type: "give-up", leaving };

  if (cause === "capacity") {
    health.refusals++;
    const isSingledOut = ++request.refusals >= REFUSALS_TO_SINGLE_OUT && health.answers > request.firstFailure.answers;
    if (isSingledOut) {
      request.notBefore =
        now +
        Math.max(waitMs ?? 0, Math.min(LONGEST_BACKOFF_MS, 250 * 2 ** (request.refusals - REFUSALS_TO_SINGLE_OUT)));
    } else {
      health.slots.refused(departure, othersServed, Boolean(waitMs));
      health.refused({ error: failure.text, waitMs, alone: othersServed === 0 }, now, jitter);
    }
    const patience = isSingledOut && hasFallback ? PATIENCE_WITH_FALLBACK_MS : LONGEST_WAIT_MS;
    if (request.refusals < REFUSALS_TO_GIVE_UP || failingFor < patience) {
      return { type: "retry", cause, delayMs: Math.round(Math.max(now, health.pausedUntil, request.notBefore) - now) };
    }
  } else if (cause === "transient") {
    const { maxRetries, baseDelayMs } = demand.retry;
    const backoff = Math.min(LONGEST_BACKOFF_MS, baseDelayMs * 2 ** request.retries) * (1 - jitter / 2);
    const delayMs = Math.round(Math.max(backoff, waitMs ?? 0));
    const tooSlow = hasFallback && failingFor + delayMs > PATIENCE_WITH_FALLBACK_MS;
    if (failure.silent) request.silences++;
    if (request.retries++ < maxRetries && request.silences <= MAX_SILENT_RETRIES && !tooSlow) {
      request.notBefore = now + delayMs;
      return { type: "retry", cause, delayMs };
    }
  }

  // The refusals that led up to a spent quota were not about a limit after all.
  if (cause === "quota") health.slots.forget();
  // If other requests have succeeded meanwhile, the fault lies with this one.
  if (othersServed === health.slots.inFlight) health.coolDown(cause, failure.text, demand.account, now, waitMs);
  return leaveOrGiveUp(request, leaving, capacity, now);
}

/** A model that was working and now turns several requests away at its gateway is down for a while, not broken. */
function isOutage(request: Request, { status }: Failure, health: ModelHealth): boolean {
  if (![502, 503, 504].includes(status ?? 0) || health.answers === 0) return false;
  if (health.turnedAway.size < 2) health.turnedAway.add(request);
  return health.turnedAway.size >= 2;
}

function leaveOrGiveUp(
  { demand }: Request,
  leaving: LeaveReason,
  capacity: Capacity,
  now: number,
): Extract<Ruling, { type: "leave" | "give-up" }> {
  const next = demand.choice + 1;
  if (next >= demand.chain.length) return { type: "give-up", leaving };
  return { type: "leave", choice: capacity.bestChoice(demand, next, now) ?? next, leaving };
}

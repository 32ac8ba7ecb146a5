import {
  ACCOUNT_FAULTS,
  classify,
  connectionOf,
  type Failure,
  type FailureCause,
  LONGEST_WAIT_MS,
  limitNamedBy,
  waitOf,
} from "../core/run/failure.ts";
import type { Capacity } from "./capacity.ts";
import { LONGEST_WAIT_WITH_FALLBACK_MS, type ModelHealth } from "./model-health.ts";
import { fallBackOrGiveUp, type Request, type RequestAction, type Sent } from "./request.ts";

const FIRST_BACKOFF_MS = 100;
const LONGEST_BACKOFF_MS = 60_000;
/** Silence gets few retries, because each try takes the whole silence limit. */
const MAX_SILENT_RETRIES = 2;
const REFUSALS_TO_GIVE_UP = 10;
/** After this many refusals of one request, they are no longer put down to chance or to the model's limits. */
const REFUSALS_TO_BLAME = 4;
const GATEWAY_STATUSES = [502, 503, 504];
const REQUESTS_TO_SHOW_OUTAGE = 2;
const CRASHES_TO_BLAME = 3;

export type FailureAction =
  | { type: "retry"; cause: FailureCause; delayMs: number; place?: "first" | "last" }
  | Extract<RequestAction, { type: "fallback" | "park" | "give-up" }>;

/** One failed try of a request. */
export interface Failed extends Sent {
  failure: Failure;
  /** How many other requests the model served meanwhile. */
  othersServed: number;
  now: number;
  /** From 0 to 1. */
  jitter: number;
}

/** Updates the model's health after a failure, and chooses the request's next action. */
export function handleFailure(request: Request, failed: Failed, capacity: Capacity): FailureAction {
  const { model, othersServed, failure, now, jitter } = failed;
  const { demand, tries } = request;
  const health = capacity.health(model);
  tries.first ??= { at: now, refusals: health.refusals };
  const wasPassedOver = health.lastAnswered > (tries.lastNumber ?? Infinity);
  tries.lastNumber = failed.number;
  tries.passedOver += wasPassedOver ? 1 : 0;
  tries.unanswered = wasPassedOver ? 1 : tries.unanswered + 1;
  tries.failedAlone += wasPassedOver && !tries.wasRefused ? 1 : 0;

  const cause = causeOf(request, failed, capacity);
  tries.wasRefused = cause === "capacity" || cause === "quota";
  const reason = { cause: failure.silent ? "silence" : cause, error: failure.text };
  const waitMs = waitOf(failure);
  const hasFallback = capacity.firstUsableChoice(demand, demand.choice + 1, now) !== undefined;
  const retry = (ownDelayMs: number, place?: "first" | "last"): FailureAction => {
    request.notBefore = now + Math.round(ownDelayMs);
    tries.backoffMs += ownDelayMs;
    return { type: "retry", cause, delayMs: Math.round(Math.max(ownDelayMs, health.pausedUntil - now)), place };
  };

  const hasCrashed = countCrash(request, failed, health);

  // On overflow, Pi compacts the conversation and sends a new request.
  if (cause === "overflow") return { type: "give-up", reason };

  if (cause === "outage") {
    if (tries.crashes >= CRASHES_TO_BLAME) {
      const error = `The server went down each time that it got this request. ${failure.text}`;
      return fallBackOrGiveUp(request, { cause: "rejected", error }, capacity, now);
    }
    // One lost connection is no reason to hold up other requests. After a crash, a quick try shows that it was one.
    if (!waitMs && (tries.unanswered === 1 || hasCrashed)) return retry(FIRST_BACKOFF_MS);
    health.pause({ cause, error: failure.text, waitMs, isUnserved: true, backsOff: true }, now, jitter);
    return retry(0, "last");
  }
  if (cause === "capacity") {
    health.refusals++;
    tries.refusals++;
    const { backoffMs, place } = handleRefusal(request, failed, health);
    // Only the request's own backoffs count, so that neither a long queue nor a sleep makes it give up.
    const patienceMs = hasFallback ? LONGEST_WAIT_WITH_FALLBACK_MS : LONGEST_WAIT_MS;
    if (tries.refusals < REFUSALS_TO_GIVE_UP || tries.backoffMs < patienceMs) return retry(backoffMs, place);
  } else if (cause === "transient") {
    const { maxRetries, baseDelayMs } = demand.retry;
    const backoff = Math.min(LONGEST_BACKOFF_MS, baseDelayMs * 2 ** tries.retries) * (1 - jitter / 2);
    const delayMs = Math.max(backoff, waitMs ?? 0);
    const tooSlow = hasFallback && now - tries.first.at + delayMs > LONGEST_WAIT_WITH_FALLBACK_MS;
    if (failure.silent) tries.silences++;
    tries.retries++;
    if (tries.retries <= maxRetries && tries.silences <= MAX_SILENT_RETRIES && !tooSlow) return retry(delayMs);
  } else if (cause === "quota") {
    // The refusals before a spent quota were not about the model's limits, so forget what was learned from them.
    health.learner.forget();
    const reopensAt = waitMs === undefined ? undefined : health.close(failure.text, demand.account, now, waitMs);
    const hasNext = demand.choice + 1 < demand.chain.length;
    if (reopensAt && hasNext) return fallBackOrGiveUp(request, reason, capacity, now);
    if (reopensAt) return { type: "retry", cause, delayMs: Math.round(reopensAt - now) };
  }

  const closures = demand.chain.map((one) => capacity.models.get(one)?.closure(now, demand.account)?.until);
  const closed = cause === "rejected" ? -1 : closures.findIndex(Boolean);
  const coolMs = waitMs ?? (ACCOUNT_FAULTS.includes(cause) ? (closures[closed] ?? now) - now : 0);
  // Cool the model down only if no other request has succeeded meanwhile.
  if (othersServed === health.slots.inFlight) health.coolDown(cause, failure.text, demand.account, now, coolMs);
  // A run that has used up its chain goes back to wait for a model that will reopen.
  const choice = Math.min(closed, demand.choice + 1);
  if (closed >= 0 && !request.routed && capacity.bestChoice(demand, choice, now) === undefined)
    return { type: "park", choice, reason };
  return fallBackOrGiveUp(request, reason, capacity, now);
}

/** A model that has worked and now cannot be reached, itself or behind its gateway, is down for a while, not broken. */
function causeOf(request: Request, { model, failure, othersServed }: Failed, capacity: Capacity): FailureCause {
  const { demand, tries } = request;
  const { gatewayFailures, lastAnswered } = capacity.health(model);
  const cause = classify(failure, othersServed > 0);
  if (failure.address && (failure.status === 200 || demand.answeredBy?.includes(model)))
    capacity.workingAddresses.add(failure.address);
  // A gateway that answers for one model says nothing of another.
  const hasWorked =
    (failure.status ?? 0) < 500
      ? capacity.workingAddresses.has(failure.address ?? "")
      : lastAnswered > 0 || demand.answeredBy?.includes(model) || (cause === "outage" && Boolean(waitOf(failure)));
  // A request that keeps losing its connection while others are answered has a fault of its own.
  if (cause === "outage") return hasWorked && tries.failedAlone < REFUSALS_TO_BLAME ? cause : "transient";
  if (cause !== "transient" || !GATEWAY_STATUSES.includes(failure.status ?? 0) || !hasWorked) return cause;
  if (gatewayFailures.size < REQUESTS_TO_SHOW_OUTAGE) gatewayFailures.add(request);
  return gatewayFailures.size >= REQUESTS_TO_SHOW_OUTAGE && tries.failedAlone < REFUSALS_TO_BLAME ? "outage" : cause;
}

/** Whether the server has been down since this request last lost its connection, and has now gone away under it again. */
function countCrash({ tries }: Request, { failure, number }: Failed, health: ModelHealth): boolean {
  const connection = connectionOf(failure);
  if (connection === "refused") health.lastUnreached = number;
  if (connection !== "lost") return false;
  const hasCrashed = health.lastUnreached > (tries.lastLost ?? Infinity);
  tries.lastLost = number;
  if (hasCrashed) tries.crashes++;
  return hasCrashed;
}

/** Decides who waits after a refusal: this request, by its backoff, or all of them, through the model's health. */
function handleRefusal(
  { tries }: Request,
  { failure, slot, number, othersServed, now, jitter }: Failed,
  health: ModelHealth,
): { backoffMs: number; place?: "first" | "last" } {
  const resetMs = health.rate.read(number, failure.allowances ?? [], now);
  const named = limitNamedBy(failure) ?? (resetMs === undefined ? undefined : "rate");
  const askedMs = waitOf(failure);
  // `Retry-After` is rounded up to whole seconds, and the headers can have the same time exactly.
  const isExact = resetMs !== undefined && (askedMs === undefined || Math.ceil(resetMs / 1000) * 1000 === askedMs);
  const waitMs = isExact && named === "rate" ? resetMs : askedMs;
  const refusal = { cause: "capacity" as const, error: failure.text, waitMs };

  // Everyone's overload teaches nothing about our limits. It pauses the model only when nobody gets an answer.
  if (named === "overload") {
    if (tries.unanswered < REFUSALS_TO_BLAME) {
      const backoffMs = Math.min(LONGEST_BACKOFF_MS, FIRST_BACKOFF_MS * 1.5 ** (tries.refusals - 1)) * (1 - jitter / 2);
      if ((waitMs ?? 0) <= LONGEST_WAIT_WITH_FALLBACK_MS) return { backoffMs: Math.max(backoffMs, waitMs ?? 0) };
    }
    health.pause({ ...refusal, isUnserved: true, backsOff: true }, now, jitter);
    return { backoffMs: 0 };
  }

  const { isLimited } = health.rate;
  if (tries.refusals >= REFUSALS_TO_BLAME && tries.passedOver >= (isLimited ? REFUSALS_TO_BLAME : 1)) {
    const backoffMs = Math.max(waitMs ?? 0, Math.min(LONGEST_BACKOFF_MS, 250 + tries.backoffMs));
    // Under a limit on tokens, small requests can use up all that comes free. They wait for a large one, for a minute.
    const areOthersRefused = health.refusals - (tries.first?.refusals ?? 0) > tries.refusals;
    if (!isLimited || !areOthersRefused || tries.backoffMs >= LONGEST_BACKOFF_MS) return { backoffMs, place: "last" };
    health.pausedUntil = Math.max(health.pausedUntil, now + Math.round(backoffMs));
    return { backoffMs, place: "first" };
  }

  health.learner.refused({ slot, number, othersServed, named, hasWait: Boolean(waitMs) }, now);
  const isUnserved = othersServed === 0;
  health.pause({ ...refusal, isUnserved, backsOff: isUnserved && !health.rate.isLimited }, now, jitter);
  return { backoffMs: 0, place: tries.refusals > 1 ? "last" : undefined };
}

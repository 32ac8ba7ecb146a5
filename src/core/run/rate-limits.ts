import { UNIT_MS } from "../text/duration.ts";

/** What a response's headers say of one limit on a rate. */
export interface Allowance {
  unit: "requests" | "tokens" | "input-tokens" | "output-tokens";
  limit: number;
  remaining: number;
  /** Until all of the limit is available again. */
  resetMs: number;
}

type Headers = Record<string, string | undefined>;

const UNITS = ["requests", "tokens", "input-tokens", "output-tokens"] as const;
const SPAN = /(\d+(?:\.\d+)?) ?(ms|milliseconds?|s|sec(?:ond)?s?|m|min(?:ute)?s?|h|hrs?|hours?|d|days?)(?![a-z])/gi;
const WAIT_IN_WORDS = new RegExp(
  `(?:(?:again|retry|resets?|available) (?:in|after)|wait(?: for)?) (?:about |~)?((?:${SPAN.source}(?:,? and |,? )?)+)`,
  "i",
);
/** A `Date` header has whole seconds and takes time to arrive, so only a larger difference shows a wrong clock. */
const CLOCK_SKEW_MS = 5000;

/** Reads `6m0s`, `250ms` or `2 hours and 5 minutes`. */
function spanOf(text: string): number | undefined {
  const parts = [...text.toLowerCase().matchAll(SPAN)].map(
    ([, amount, unit = ""]) => Number(amount) * (UNIT_MS[unit.replace(/^(ms|mil).*|^(.).*/, "$2") || "ms"] ?? 0),
  );
  return parts.length > 0 ? parts.reduce((sum, part) => sum + part) : undefined;
}

/** The wait that a value stands for. It may be seconds, a span, a date, or an epoch time in seconds or milliseconds. */
function waitUntil(value: string | undefined, now: number): number | undefined {
  if (!value?.trim()) return undefined;
  const number = Number(value);
  const ofNumber = number > 1e12 ? number - now : number > 1e9 ? number * 1000 - now : number * 1000;
  const wait = value.includes(":") ? Date.parse(value) - now : Number.isNaN(number) ? spanOf(value) : ofNumber;
  return wait !== undefined && Number.isFinite(wait) ? Math.max(0, wait) : undefined;
}

/** The time by the provider's clock, which the dates in its response refer to. */
export function providerTimeOf(headers: Headers, now: number): number {
  const stated = Date.parse(headers.date ?? "");
  return Math.abs(stated - now) > CLOCK_SKEW_MS ? stated : now;
}

/** `retry-after-ms` is more exact than `Retry-After`, where it is sent. */
export function retryAfterOf(headers: Headers, now: number): number | undefined {
  const ms = Number.parseFloat(headers["retry-after-ms"] ?? "");
  return Number.isFinite(ms) ? Math.max(0, ms) : waitUntil(headers["retry-after"], now);
}

/** The wait that an error's text asks for, in a field or in words. */
export function waitInText(text: string): number | undefined {
  const seconds = /retry_?(?:delay|after)\\*": ?\\*"?(\d+(?:\.\d+)?)/i.exec(text)?.[1];
  return seconds === undefined ? spanOf(WAIT_IN_WORDS.exec(text)?.[1] ?? "") : Number(seconds) * 1000;
}

/** When a spent allowance returns, such as a subscription's window, if a refusal says so. */
export function reopeningOf(headers: Headers, text: string, now: number): number | undefined {
  const field = (name: string): string | undefined => new RegExp(`${name}\\\\*": ?\\\\*"?([\\d.]+)`).exec(text)?.[1];
  const isRejected = headers["anthropic-ratelimit-unified-status"] === "rejected";
  const date = /(?:resets?|access|again) (?:at|on) (\d{4}-\d\d-\d\d)(?:T| at | )([\d:.]+) ?(?:Z|UTC)/i.exec(text);
  const values = [
    field("resets_in_seconds"),
    field("resets_at"),
    // A spent window stays `rejected` while extra usage pays, and then a refusal may be for much less time.
    isRejected ? (headers["retry-after"] ?? headers["anthropic-ratelimit-unified-reset"]) : undefined,
    date ? `${date[1]}T${date[2]}Z` : undefined,
    /per.?day/i.test(text) ? (headers["x-ratelimit-reset"] ?? field("X-RateLimit-Reset")) : undefined,
  ];
  return values.map((value) => waitUntil(value, now)).find((wait) => wait !== undefined);
}

/** Reads the rate-limit headers of OpenAI and Anthropic, and the plain ones that gateways send. */
export function allowancesOf(headers: Headers, now: number): Allowance[] {
  return UNITS.flatMap((unit) => {
    const read = (part: string): string | undefined =>
      headers[`x-ratelimit-${part}-${unit}`] ??
      headers[`anthropic-ratelimit-${unit}-${part}`] ??
      (unit === "requests" ? (headers[`x-ratelimit-${part}`] ?? headers[`ratelimit-${part}`]) : undefined);
    const [limit, remaining] = [Number(read("limit")), Number.parseFloat(read("remaining") ?? "")];
    const resetMs = waitUntil(read("reset"), now);
    const isSound = Number.isFinite(limit) && limit > 0 && remaining >= 0 && remaining <= limit;
    return isSound && resetMs !== undefined ? [{ unit, limit, remaining, resetMs }] : [];
  });
}

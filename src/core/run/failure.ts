import { type Allowance, waitInText } from "./rate-limits.ts";

/** `rejected` is a lasting fault of this one request, such as a prompt or a parameter that the model does not take. */
export type FailureCause =
  "capacity" | "quota" | "outage" | "transient" | "auth" | "no-model" | "overflow" | "rejected";

/** The causes that lie with the caller's login, so that others may still be served. */
export const ACCOUNT_FAULTS: string[] = ["auth", "quota", "no-model"] satisfies FailureCause[];

/** How long a model is avoided after a failure, where there is another to use. */
export const COOLDOWN_MS: Partial<Record<FailureCause, number>> = {
  transient: 15_000,
  capacity: 30_000,
  outage: 30_000,
  auth: 60_000,
  "no-model": 2 * 60_000,
  quota: 10 * 60_000,
};

/** What was seen of a model request that failed. */
export interface Failure {
  text: string;
  /** Unset if no response came, and 200 for a failure inside a stream. */
  status?: number;
  /** The provider's own word for why the reply ended. */
  stopReason?: string;
  retryAfterMs?: number;
  /** Until a spent allowance returns. */
  reopensInMs?: number;
  allowances?: Allowance[];
  /** The base URL that the request went to. */
  address?: string;
  /** No token came for too long. */
  silent?: boolean;
  /** Pi's own reading of the text, which knows many providers' words for these two. */
  piSays?: "overflow" | "retry";
}

/** A wait longer than this is no longer a matter of capacity. */
export const LONGEST_WAIT_MS = 15 * 60_000;

const LONG_PERIOD = /per.?day|daily|weekly|monthly|\b[rt]pd\b/i;
const CONCURRENCY = /concurren|in.?flight|slots in use|pending requests/i;
const RATE = /per.?(min|sec)|\b[rt]pm\b|allocated quota exceeded/i;
const SHORT_PERIOD = new RegExp(`${CONCURRENCY.source}|${RATE.source}|slow.?down|"retryable": ?true`, "i");
/** Gemini says "exceeded your current quota" of every limit, even one for a minute. */
const SPENT =
  /insufficient.?(quota|credit|balance|funds)|credit.?balance|credits are depleted|usage.?(limit|not.?included)|spend(ing)?.?(limit|cap)|subscription rate limit|exceeded your current quota(?!.*RESOURCE_EXHAUSTED)|billing.?(error|hard)|out of (credits?|budget|extra usage)|allowance/is;
/** The plan does not include the model, so no wait helps. */
const NO_ALLOWANCE = /\blimit: 0\b/;
const OVERLOAD = /overload|(at|over) capacity|capacity temporarily|high demand|rate-limited upstream|loading model/i;
const BUSY = new RegExp(
  `${OVERLOAD.source}|rate.?limit|too many requests|throttl|busy|pending requests|slow.?down|resource.?exhausted`,
  "i",
);
const UNREACHABLE =
  /\bE(CONN[A-Z]+|NOTFOUND|AI_AGAIN|TIMEDOUT|NET[A-Z]+|HOST[A-Z]+|PIPE)\b|connection error|fetch failed|socket hang up|timed out|timeout/i;
/** A gateway says that it cannot reach the model's own server. */
const UPSTREAM_DOWN = /could not establish connection|connection refused|ECONNREFUSED|no healthy upstream/i;
const REFUSING_STOP = /refusal|sensitive|filter|guardrail|safety|prohibited|blocklist|spii|recitation|armor/i;
const REFUSED_PROMPT =
  /invalid.prompt|(usage|content|cyber).?polic|content.?(management|filter)|prompt blocked|(was|been) flagged|model refused/i;
const DEAD_LOGIN = /invalid.?(grant|client|token)|unauthori[sz]ed|expired|revoked|(status[= ]|\(|: )40[0-4]\b/i;
const NOT_ALLOWED =
  /authentication|unauthori[sz]ed|(invalid|incorrect|no).?api.?key|api.?key.?(is )?(not.?valid|invalid)|permission.?(error|denied)|not configured|unsupported.?(country|region)|(location|region) is not supported|in your region/i;
const NO_MODEL =
  /model.{0,80}(not.?found|does not exist|decommissioned)|no such model|unknown model|(not a valid|invalid) model|no endpoints found/i;

/**
 * The one place that says what a failure means. `othersServed`: other requests to the model are being served, or were
 * while this one was out. A provider that serves some requests has not run out of quota, whatever its words.
 */
export function classify(failure: Failure, othersServed: boolean): FailureCause {
  if (failure.silent) return "transient";
  const text = failure.text.replace(/https?:\/\/[^\s"]+/g, "");
  const status = statusOf(failure);

  const noResponse = UNREACHABLE.test(text) && failure.status === undefined;
  if (/oauth refresh/i.test(text)) return DEAD_LOGIN.test(text) ? "auth" : noResponse ? "outage" : "transient";
  // A refusal comes first, because its explanation can hold any words.
  if (REFUSING_STOP.test(failure.stopReason ?? "") || ((status ?? 0) < 429 && REFUSED_PROMPT.test(text)))
    return "rejected";

  const waitMs = waitOf(failure);
  const isLong = (waitMs ?? 0) > LONGEST_WAIT_MS;
  if (((isLong || failure.reopensInMs !== undefined) && mayBeSpent(failure)) || NO_ALLOWANCE.test(text)) return "quota";
  if (status === 429 || status === 402) return classifyRefusal(text, status, waitMs, othersServed);
  if (failure.piSays === "overflow" || status === 413) return "overflow";
  if (status !== undefined && status >= 500) {
    if (isLong || UPSTREAM_DOWN.test(text)) return "outage";
    return status === 529 || BUSY.test(text) || failure.retryAfterMs !== undefined ? "capacity" : "transient";
  }
  if (SPENT.test(text)) return "quota";
  if (status === 403 && SHORT_PERIOD.test(text)) return "capacity";
  if (status === 401 || status === 403 || NOT_ALLOWED.test(text)) return "auth";
  if (status === 404 || NO_MODEL.test(text)) return "no-model";
  if (status !== undefined) return [408, 409, 425, 499].includes(status) ? "transient" : "rejected";
  if (BUSY.test(text)) return LONG_PERIOD.test(text) ? "quota" : "capacity";
  if (noResponse) return "outage";
  // A stream that was accepted and then broke is worth another try, unless the provider objects to what was said.
  const broke = failure.status === 200 && !/safety|refusal|invalid.?request/i.test(text);
  return broke || failure.piSays === "retry" ? "transient" : "rejected";
}

function classifyRefusal(
  text: string,
  status: number,
  waitMs: number | undefined,
  othersServed: boolean,
): FailureCause {
  // Larger than a whole minute's allowance, so no wait would let it through.
  if (/request too large/i.test(text)) return "rejected";
  const soundsSpent = LONG_PERIOD.test(text) || (!SHORT_PERIOD.test(text) && (status === 402 || SPENT.test(text)));
  if (!soundsSpent || othersServed) return "capacity";
  return waitMs !== undefined && !LONG_PERIOD.test(text) ? "capacity" : "quota";
}

/** A failure inside a stream comes after a 200, and has its own status, if any, in its text. */
function statusOf({ status, text }: Failure): number | undefined {
  if (status !== undefined && status >= 400) return status;
  const stated = /^(?:[\w -]+ API error \()?([45]\d\d)\b|"(?:code|status|httpCode)": ?"?([45]\d\d)\b/.exec(text);
  return stated ? Number(stated[1] ?? stated[2]) : undefined;
}

/** How long the provider asks to be left alone, from its headers or else its body. */
export function waitOf(failure: Failure): number | undefined {
  const { reopensInMs, retryAfterMs, text } = failure;
  if (NO_ALLOWANCE.test(text)) return undefined;
  return (mayBeSpent(failure) ? reopensInMs : undefined) ?? retryAfterMs ?? waitInText(text);
}

/** A subscription's headers come with every response, so they count only on a refusal that can be about an allowance. */
function mayBeSpent(failure: Failure): boolean {
  const status = statusOf(failure) ?? 429;
  return status === 429 || status === 402 || (status < 500 && SPENT.test(failure.text));
}

/** Whether the server was not up, or a server took the request and then went away. */
export function connectionOf({ status, text }: Failure): "refused" | "lost" | undefined {
  if (UPSTREAM_DOWN.test(text) || /loading model/i.test(text)) return "refused";
  return (status ?? 200) === 200 && /ECONNRESET|EPIPE|hang up|closed|terminated|ended (without|before)/i.test(text)
    ? "lost"
    : undefined;
}

/** Which limit a refusal for capacity is about, if it says. An overload is the provider's own, and none of ours. */
export function limitNamedBy(failure: Failure): "concurrency" | "rate" | "overload" | undefined {
  if (CONCURRENCY.test(failure.text)) return "concurrency";
  if (RATE.test(failure.text)) return "rate";
  return statusOf(failure) === 529 || OVERLOAD.test(failure.text) ? "overload" : undefined;
}

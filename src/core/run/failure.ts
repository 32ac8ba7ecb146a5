/** `rejected` is a lasting fault of this one request, such as a parameter that the model does not take. */
export type FailureCause = "capacity" | "quota" | "transient" | "auth" | "no-model" | "overflow" | "rejected";

/** What was seen of a model request that failed. */
export interface Failure {
  text: string;
  /** Unset, or 200, for a failure on the wire or inside a stream. */
  status?: number;
  retryAfterMs?: number;
  /** No token came for too long. */
  silent?: boolean;
  /** Pi's own reading of the text, which knows many providers' words for these two. */
  piSays?: "overflow" | "retry";
}

/** A wait longer than this is no longer a matter of capacity. */
export const LONGEST_WAIT_MS = 15 * 60_000;

const LONG_PERIOD = /per.?day|daily|weekly|monthly|\b[rt]pd\b/i;
const SHORT_PERIOD =
  /concurren|in.?flight|slots in use|per.?(min|sec)|\b[rt]pm\b|allocated quota exceeded|slow.?down|"retryable": ?true/i;
const SPENT =
  /insufficient.?(quota|credit|balance|funds)|credit.?balance|usage.?limit|spend(ing)?.?limit|subscription rate limit|exceeded your current quota|billing.?(error|hard)|out of (credits?|budget)|allowance/i;
const BUSY =
  /overload|rate.?limit|too many requests|throttl|at capacity|high demand|busy|pending requests|loading model|resource.?exhausted/i;
const NOT_ALLOWED =
  /authentication|unauthori[sz]ed|(invalid|incorrect|no).?api.?key|api.?key.?(is )?(not.?valid|invalid)|permission.?(error|denied)|not configured|oauth refresh|unsupported.?(country|region)|(location|region) is not supported|in your region/i;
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

  const waitMs = waitOf(failure);
  if (waitMs !== undefined && waitMs > LONGEST_WAIT_MS) return "quota";
  if (status === 429 || status === 402) return classifyRefusal(text, status, waitMs, othersServed);
  if (failure.piSays === "overflow" || status === 413) return "overflow";
  if (status !== undefined && status >= 500) {
    return status === 529 || BUSY.test(text) || failure.retryAfterMs !== undefined ? "capacity" : "transient";
  }
  if (SPENT.test(text)) return "quota";
  if (status === 403 && SHORT_PERIOD.test(text)) return "capacity";
  if (status === 401 || status === 403 || NOT_ALLOWED.test(text)) return "auth";
  if (status === 404 || NO_MODEL.test(text)) return "no-model";
  if (status !== undefined) return [408, 409, 425, 499].includes(status) ? "transient" : "rejected";
  if (BUSY.test(text)) return LONG_PERIOD.test(text) ? "quota" : "capacity";
  // A stream that was accepted and then broke is worth another try, unless the provider objects to what was said.
  const broke = failure.status === 200 && !/content.?(filter|policy)|safety|refusal|invalid.?request/i.test(text);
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
export function waitOf({ retryAfterMs, text }: Failure): number | undefined {
  const seconds = /(?:resets_in_seconds|retry_?delay|retry_after)\\?": ?\\?"?(\d+(?:\.\d+)?)/i.exec(text)?.[1];
  return retryAfterMs ?? (seconds === undefined ? undefined : Number(seconds) * 1000);
}

/** `Retry-After` is in seconds or is a date. `retry-after-ms` is more exact where it is sent. */
export function retryAfterOf(headers: Record<string, string>, now: number): number | undefined {
  const { "retry-after-ms": ms, "retry-after": after } = headers;
  const readings = [ms && Number(ms), after && Number(after) * 1000, after && Date.parse(after) - now];
  const wait = readings.find((reading) => typeof reading === "number" && Number.isFinite(reading));
  return typeof wait === "number" ? Math.max(0, wait) : undefined;
}

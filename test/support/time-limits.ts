const FIRST_LIMIT_MS = 250;
const LAST_LIMIT_MS = 16_000;

/** The test timeout that leaves room for every try of `withGrowingLimit`. */
export const GROWING_LIMIT_TIMEOUT_MS = 240_000;

/**
 * For tests of a real time limit, which a busy machine may reach before the work under test has begun. `attempt` gets a
 * limit, and returns a falsy value if that was too short. It is then called again with twice the limit.
 */
export async function withGrowingLimit(attempt) {
  for (let limitMs = FIRST_LIMIT_MS; limitMs <= LAST_LIMIT_MS; limitMs *= 2) {
    const result = await attempt(limitMs);
    if (result) return result;
  }
  throw new Error(`No limit up to ${LAST_LIMIT_MS} ms was long enough.`);
}

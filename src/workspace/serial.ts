const tails = new Map<string, Promise<unknown>>();
const waiting = new Map<string, Promise<unknown>>();

/** Runs `work` after all earlier work under the same key. */
export function inTurn<T>(key: string, work: () => Promise<T>): Promise<T> {
  const result = (tails.get(key) ?? Promise.resolve()).then(work);
  const tail = result
    .catch(() => {})
    .then(() => {
      if (tails.get(key) === tail) tails.delete(key);
    });
  tails.set(key, tail);
  return result;
}

/** The same, but callers share work that has not begun yet, whose result is then fresh for all of them. */
export function together<T>(key: string, work: () => Promise<T>): Promise<T> {
  const shared =
    (waiting.get(key) as Promise<T> | undefined) ??
    inTurn(key, () => {
      waiting.delete(key);
      return work();
    });
  waiting.set(key, shared);
  return shared;
}

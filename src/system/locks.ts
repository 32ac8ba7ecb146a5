const tails = new Map<string, Promise<unknown>>();
const waiting = new Map<string, Promise<unknown>>();

/** Runs `work` after all earlier work under the same key, or under any of several. */
export function withLock<T>(key: string | string[], work: () => Promise<T>): Promise<T> {
  const keys = [key].flat();
  const result = Promise.all(keys.map((one) => tails.get(one))).then(work);
  const tail = result
    .catch(() => {})
    .then(() => {
      for (const one of keys) if (tails.get(one) === tail) tails.delete(one);
    });
  for (const one of keys) tails.set(one, tail);
  return result;
}

/** The same, but callers share work that has not begun yet, whose result is then fresh for all of them. */
export function coalesce<T>(key: string, work: () => Promise<T>): Promise<T> {
  const shared =
    waiting.get(key) ??
    withLock(key, () => {
      waiting.delete(key);
      return work();
    });
  waiting.set(key, shared);
  return shared as Promise<T>;
}

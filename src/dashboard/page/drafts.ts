import { useState } from "preact/hooks";

/** State that the tab keeps when the user leaves the run or reloads. `set` takes a function of the latest value. */
export function useDraft<T>(key: string, empty: T): [T, (change: (before: T) => T) => void] {
  const read = (): T => JSON.parse(sessionStorage.getItem(key) ?? "null") ?? empty;
  const [value, setValue] = useState(read);
  const set = (change: (before: T) => T): void => {
    const next = change(read());
    setValue(next);
    sessionStorage.setItem(key, JSON.stringify(next));
  };
  return [value, set];
}

import { useEffect, useRef, useState } from "preact/hooks";
import type { Fleet, RunRow } from "../../core/protocol/fleet.ts";

const FLEET_MS = 500;
const PATIENCE_MS = 5000;
const token = new URLSearchParams(location.search).get("token");

/** Shown when `deputy ui` has exited, or another instance has taken its port. */
const SERVER_GONE = 'The dashboard has stopped. Run "deputy ui" again, and open the address that it prints.';

type ApiError = Error & { isServiceStopped?: true; isOverdue?: true };

const OVERDUE: ApiError = Object.assign(new Error("The service does not answer."), { isOverdue: true as const });

/** Sends a GET, or with `text` a POST. */
export async function callApi<T>(path: string, text?: string, signal?: AbortSignal): Promise<T> {
  const request = {
    method: text === undefined ? "GET" : "POST",
    body: text,
    signal,
    headers: { authorization: `Bearer ${token}` },
  };
  const response = await fetch(`/api/${path}`, request).catch(() => undefined);
  if (!response || response.status === 401) throw new Error(SERVER_GONE);
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { isServiceStopped: answer.isServiceStopped });
  return answer;
}

/** Calls `step` repeatedly, by default only while the page is visible. Returns the last error until a step succeeds. */
export function usePolling(step: () => Promise<void>, pauseMs: number, alsoHidden = false): ApiError | undefined {
  const [failure, setFailure] = useState<ApiError>();
  const latest = useRef(step);
  latest.current = step;
  useEffect(() => {
    let isStopped = false;
    void (async () => {
      for (let isFirst = true; !isStopped; isFirst = false) {
        if (isFirst || alsoHidden || !document.hidden) {
          const overdue = setTimeout(() => setFailure(OVERDUE), PATIENCE_MS);
          setFailure(
            await latest.current().then(
              () => undefined,
              (error) => error,
            ),
          );
          clearTimeout(overdue);
        }
        await new Promise((resolve) => setTimeout(resolve, pauseMs));
      }
    })();
    return () => {
      isStopped = true;
    };
  }, [pauseMs]);
  return failure;
}

/** Fetches `path` again whenever `stamp` has changed. */
export function useFetched<T>(path: string, stamp: unknown): { value: T | undefined; failure: ApiError | undefined } {
  const [value, setValue] = useState<T>();
  const fetched = useRef("");
  // A browser has six connections to a server, so requests that nobody waits for would soon block all others.
  const [gone] = useState(() => new AbortController());
  useEffect(() => () => gone.abort(), []);
  const failure = usePolling(async () => {
    const wanted = JSON.stringify([path, stamp]);
    if (wanted !== fetched.current) setValue(await callApi<T>(path, undefined, gone.signal));
    fetched.current = wanted;
  }, 200);
  return { value, failure };
}

export interface LiveFleet extends Pick<Fleet, "checks" | "configError"> {
  /** Undefined until the first answer. */
  rows: RunRow[] | undefined;
  heardAt: number;
  failure: ApiError | undefined;
}

/** Every run, kept up to date. */
export function useFleet(): LiveFleet {
  const [rows, setRows] = useState<RunRow[]>();
  const [notices, setNotices] = useState('{"checks":[]}');
  const known = useRef({ cursor: "", heardAt: 0, rows: new Map<string, RunRow>() }).current;
  const failure = usePolling(
    async () => {
      const { cursor, isWhole, runs, gone, ...rest } = await callApi<Fleet>(`runs?since=${known.cursor}`);
      Object.assign(known, { cursor, heardAt: Date.now() });
      if (isWhole) known.rows.clear();
      for (const row of runs) known.rows.set(row.id, row);
      for (const id of gone) known.rows.delete(id);
      if (isWhole || runs.length + gone.length > 0) setRows([...known.rows.values()]);
      // As text, an unchanged answer draws nothing again.
      setNotices(JSON.stringify(rest));
    },
    FLEET_MS,
    true,
  );
  return { ...JSON.parse(notices), rows, failure, heardAt: known.heardAt };
}

export const isLive = ({ endedAt }: RunRow): boolean => endedAt === undefined;

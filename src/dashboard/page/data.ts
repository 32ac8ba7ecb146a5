import { useEffect, useRef, useState } from "preact/hooks";
import type { Fleet, RunRow } from "../../core/protocol/fleet.ts";

const FLEET_MS = 500;
const token = new URLSearchParams(location.search).get("token");

/** Shown when `deputy ui` has exited, or another instance has taken its port. */
const SERVER_GONE = 'The dashboard has stopped. Run "deputy ui" again, and open the address that it prints.';

type ApiError = Error & { isServiceStopped?: true };

/** Sends a GET, or with `text` a POST. */
export async function callApi<T>(path: string, text?: string): Promise<T> {
  const request = {
    method: text === undefined ? "GET" : "POST",
    body: text,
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
        if (isFirst || alsoHidden || !document.hidden)
          setFailure(
            await latest.current().then(
              () => undefined,
              (error) => error,
            ),
          );
        await new Promise((resolve) => setTimeout(resolve, pauseMs));
      }
    })();
    return () => {
      isStopped = true;
    };
  }, [pauseMs]);
  return failure;
}

/** Every run, kept up to date. Undefined until the first answer. */
export function useFleet(): { rows: RunRow[] | undefined; failure: ApiError | undefined } {
  const [rows, setRows] = useState<RunRow[]>();
  const known = useRef({ cursor: "", rows: new Map<string, RunRow>() }).current;
  const failure = usePolling(
    async () => {
      const { cursor, isWhole, runs, gone } = await callApi<Fleet>(`runs?since=${known.cursor}`);
      known.cursor = cursor;
      if (isWhole) known.rows.clear();
      for (const row of runs) known.rows.set(row.id, row);
      for (const id of gone) known.rows.delete(id);
      if (isWhole || runs.length + gone.length > 0) setRows([...known.rows.values()]);
    },
    FLEET_MS,
    true,
  );
  return { rows, failure };
}

/** The part of the address after `#/`. */
export function useRoute(): string {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => addEventListener("hashchange", () => setHash(location.hash)), []);
  return hash.slice(2);
}

export const isLive = ({ endedAt }: RunRow): boolean => endedAt === undefined;

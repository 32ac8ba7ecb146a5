import { setMaxListeners } from "node:events";
import { questionOf } from "../../runs/record.ts";
import { collect, type Handler, idsOf, within } from "../call.ts";

/** Waits until all the runs have ended, or any one has a question. */
export const wait: Handler<"wait", "runs" | "lifecycle"> = async (parts, { runs: references, timeoutMs }, call) => {
  const { runs } = parts;
  const ids = idsOf(runs, references, call.origin);
  await within(timeoutMs, call.signal, async (signal) => {
    const asked = new AbortController();
    const over = AbortSignal.any([signal, asked.signal]);
    setMaxListeners(0, over);
    const isAsking = (id: string): boolean => !runs.hasEnded(id) && questionOf(runs.get(id)) !== undefined;
    const watch = async (id: string): Promise<void> => {
      await runs.until(id, () => runs.hasEnded(id) || isAsking(id), over);
      if (!runs.hasEnded(id)) asked.abort();
    };
    await Promise.all(ids.map(watch));
  });
  return call.signal.aborted ? [] : collect(parts, ids);
};

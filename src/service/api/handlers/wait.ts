import { setMaxListeners } from "node:events";
import { hasMembers } from "../../../core/run/plan.ts";
import { newPauseOf } from "../../../core/text/describe-run.ts";
import { questionOf } from "../../runs/record.ts";
import { collect, type Handler, idsOf, within } from "../call.ts";

/** A queued run has no event when its provider pauses, so a wait looks this often. */
const PAUSE_POLL_MS = 250;

/** Waits until all the runs have ended, or any one has a question, or has a pause that the caller wants to hear of. */
export const wait: Handler<"wait", "runs" | "lifecycle" | "dispatcher"> = async (parts, params, call) => {
  const { runs, lifecycle, dispatcher } = parts;
  const { timeoutMs, told } = params;
  const ids = idsOf(runs, params.runs, call.origin);
  const hasNewPause = (id: string): boolean => {
    const record = runs.live.get(id);
    if (!told || !record || !(record.plan.remote || hasMembers(record.plan) || dispatcher.hasPauses)) return false;
    return lifecycle.activityOf(record).pause !== undefined && newPauseOf(lifecycle.view(record), told) !== undefined;
  };
  await within(timeoutMs, call.signal, async (signal) => {
    const news = new AbortController();
    const over = AbortSignal.any([signal, news.signal]);
    setMaxListeners(0, over);
    const isAsking = (id: string): boolean => !runs.hasEnded(id) && questionOf(runs.get(id)) !== undefined;
    const watch = async (id: string): Promise<void> => {
      await runs.until(id, () => runs.hasEnded(id) || isAsking(id), over);
      if (!runs.hasEnded(id)) news.abort();
    };
    const poll = told && setInterval(() => ids.some(hasNewPause) && news.abort(), PAUSE_POLL_MS);
    await Promise.all(ids.map(watch)).finally(() => clearInterval(poll));
  });
  if (call.signal.aborted) return [];
  // After a pause the client asks again, so the runs that have ended are not collected yet.
  return ids.some(hasNewPause) ? ids.map((id) => lifecycle.view(runs.get(id))) : collect(parts, ids);
};

import { collect, type Handler, idsOf } from "../call.ts";

export const cancel: Handler<"cancel", "runs" | "lifecycle"> = async (parts, { runs: references }, { origin }) => {
  const { runs, lifecycle } = parts;
  const ids = idsOf(runs, references, origin);
  // The last is cancelled first, so that no queued run starts in the place of one that has just gone.
  await Promise.all(ids.toReversed().map((id) => lifecycle.cancel(runs.get(id))));
  return collect(parts, ids);
};

import { activeMembersOf } from "../../contests/members.ts";
import { collect, type Handler, idsOf } from "../call.ts";

export const cancel: Handler<"cancel", "runs" | "lifecycle"> = async (parts, { runs: references }, { origin }) => {
  const { runs, lifecycle } = parts;
  const ids = idsOf(runs, references, origin);
  const records = ids
    .map((id) => runs.get(id))
    .flatMap((record) => [...(record.plan.contest ? activeMembersOf(runs, record) : []), record]);
  // The last is cancelled first, so that no queued run starts in the place of one that has just gone.
  await Promise.all(records.toReversed().map((record) => lifecycle.cancel(record)));
  return collect(parts, ids);
};

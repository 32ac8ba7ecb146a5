import { activeMembersOf } from "../../contests/members.ts";
import { liveStepsOf } from "../../flows/flow-view.ts";
import type { RunRecord } from "../../runs/record.ts";
import { collect, type Handler, idsOf } from "../call.ts";

export const cancel: Handler<"cancel", "runs" | "lifecycle"> = async (parts, { runs: references }, { origin }) => {
  const { runs, lifecycle } = parts;
  const ids = idsOf(runs, references, origin);
  const withMembers = (record: RunRecord): RunRecord[] => {
    const { contest, flow } = record.plan;
    const members = contest ? activeMembersOf(runs, record) : flow ? liveStepsOf(runs, record) : [];
    return [...members.flatMap(withMembers), record];
  };
  const records = ids.flatMap((id) => withMembers(runs.get(id)));
  // The last is cancelled first, so that no queued run starts in the place of one that has just gone.
  await Promise.all(records.toReversed().map((record) => lifecycle.cancel(record)));
  return collect(parts, ids);
};

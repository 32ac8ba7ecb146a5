import { DeputyError } from "../../../core/errors.ts";
import { labelOf } from "../../../core/run/run.ts";
import { addresseesOf, isLive } from "../../contests/members.ts";
import type { RunRecord } from "../../runs/record.ts";
import type { Handler } from "../call.ts";

export const wrap: Handler<"wrap", "runs" | "lifecycle"> = async ({ runs, lifecycle }, { run }, { origin }) => {
  const record = runs.find(run, origin);
  const hasNotStarted = (one: RunRecord): boolean =>
    one.status.state === "queued" &&
    !one.progress.taskDelivered &&
    !one.order &&
    Boolean(lifecycle.activityOf(one).waitingFor);
  const live = isLive(record) ? addresseesOf(runs, record).filter(isLive) : [];
  if (live.length > 0 && live.every(hasNotStarted))
    throw new DeputyError(`Run ${labelOf(record)} has not started, so it has nothing to wrap up. Cancel it instead.`);
  // A candidate that has not started would only hold its contest up.
  await Promise.all(
    live.toReversed().map((one) => lifecycle.send(one, { type: hasNotStarted(one) ? "cancel" : "wrap" })),
  );
  return lifecycle.view(record);
};

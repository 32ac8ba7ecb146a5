import { DeputyError } from "../../../core/errors.ts";
import { labelOf } from "../../../core/run/run.ts";
import type { Handler } from "../call.ts";

export const wrap: Handler<"wrap", "runs" | "lifecycle"> = async ({ runs, lifecycle }, { run }, { origin }) => {
  const record = runs.find(run, origin);
  const { status, progress, order } = record;
  if (status.state === "queued" && !progress.taskDelivered && !order && lifecycle.activityOf(record).waitingFor)
    throw new DeputyError(`Run ${labelOf(record)} has not started, so it has nothing to wrap up. Cancel it instead.`);
  if (status.state !== "ended") await lifecycle.send(record, { type: "wrap" });
  return lifecycle.view(record);
};

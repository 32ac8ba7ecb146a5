import { DeputyError } from "../../../core/errors.ts";
import type { SteerReceipt } from "../../../core/protocol/api.ts";
import { executorFor } from "../../runs/executor.ts";
import { type ReopenParts, reopen } from "../../runs/reopen.ts";
import type { Handler } from "../call.ts";

/** How long a steer's receipt waits for its delivery. Ending a command takes a moment, and "queued" would then mislead. */
const DELIVERY_WAIT_MS = 2000;

export const steer: Handler<"steer", keyof ReopenParts> = async (
  parts,
  { key, run, text, now },
  { caller, origin },
) => {
  const { runs, lifecycle, executors } = parts;
  const found = runs.find(run, origin);
  const { id } = found;
  const receipt = (delivery: SteerReceipt["delivery"]): SteerReceipt => ({
    delivery,
    run: lifecycle.view(runs.get(id)),
  });
  if (text.trim() === "") throw new DeputyError("There is nothing to say. Give the text of the steer.");
  await executorFor(executors, found.plan).checkMessage?.(found, caller, text);

  if (!runs.get(id).handled.includes(key)) {
    if (runs.get(id).order === "cancel") await runs.untilEnded(id);
    const isReopened = runs.hasEnded(id) ? await reopen(parts, caller, { id, key, cause: "steer" }, { text }) : false;
    if (isReopened) return receipt("resumed");
  }
  const record = runs.get(id);
  await lifecycle.send(record, { type: "message", id: key, text }, now);

  const isRead = (): boolean => !record.inbox.some((unread) => unread.id === key);
  if ((now && record.progress.openTools.length > 0) || record.progress.question !== undefined)
    await runs.until(id, isRead, AbortSignal.timeout(DELIVERY_WAIT_MS));
  return receipt(isRead() ? "delivered" : "queued");
};

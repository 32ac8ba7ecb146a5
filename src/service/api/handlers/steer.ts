import { DeputyError } from "../../../core/errors.ts";
import type { Caller, Params, SteerReceipt } from "../../../core/protocol/api.ts";
import { labelOf } from "../../../core/run/run.ts";
import { addresseesOf } from "../../contests/members.ts";
import { executorFor } from "../../runs/executor.ts";
import { type ReopenParts, reopen } from "../../runs/reopen.ts";
import type { Handler } from "../call.ts";

/** How long a steer's receipt waits for its delivery. Ending a command takes a moment, and "queued" would then mislead. */
const DELIVERY_WAIT_MS = 2000;

export const steer: Handler<"steer", keyof ReopenParts> = async (parts, params, { caller, origin }) => {
  const { runs, lifecycle, executors } = parts;
  const found = runs.find(params.run, origin);
  if (params.text.trim() === "") throw new DeputyError("There is nothing to say. Give the text of the steer.");
  const addressees = addresseesOf(runs, found);
  if (addressees.length === 0)
    throw new DeputyError(`No worker of the contest ${labelOf(found)} is left to tell. Wait for it, or resume it.`);
  for (const record of addressees)
    await executorFor(executors, record.plan).checkMessage?.(record, caller, params.text);

  const deliveries = await Promise.all(addressees.map(({ id }) => deliver(parts, caller, { ...params, run: id })));
  const delivery = (["resumed", "delivered"] as const).find((one) => deliveries.includes(one)) ?? "queued";
  return { delivery, run: lifecycle.view(runs.get(found.id)) };
};

async function deliver(
  parts: ReopenParts,
  caller: Caller,
  { key, run: id, text, now }: Params<"steer">,
): Promise<SteerReceipt["delivery"]> {
  const { runs, lifecycle } = parts;
  if (!runs.get(id).handled.includes(key)) {
    if (runs.get(id).order === "cancel") await runs.untilEnded(id);
    const isReopened = runs.hasEnded(id) ? await reopen(parts, caller, { id, key, cause: "steer" }, { text }) : false;
    if (isReopened) return "resumed";
  }
  const record = runs.get(id);
  await lifecycle.send(record, { type: "message", id: key, text }, now);

  const isRead = (): boolean => !record.inbox.some((unread) => unread.id === key);
  if ((now && record.progress.openTools.length > 0) || record.progress.question !== undefined)
    await runs.until(id, isRead, AbortSignal.timeout(DELIVERY_WAIT_MS));
  return isRead() ? "delivered" : "queued";
}

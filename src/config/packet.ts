import type { Submission } from "../core/protocol/api.ts";
import { budgetOf } from "../core/run/budget.ts";
import { oneLine } from "../core/text/text.ts";
import { readPacket } from "./formats/work-packet.ts";

/** Adds the settings of a call's work packet to the call. What the call sets itself wins. */
export function applyPacket(call: Submission): Submission {
  if (call.packet === undefined) return call;
  const packet = readPacket(call.packet);
  return {
    ...call,
    ...budgetOf([call, packet]),
    agent: call.agent ?? packet.agent,
    task: [packet.task, call.task].filter((part) => part.trim() !== "").join("\n\n"),
    files: call.files ?? packet.files,
    verify: [...(call.verify ?? []), ...packet.verify],
    readOnly: packet.readOnly,
  };
}

export function packetWarnings({ packet }: Submission): string[] {
  return (packet === undefined ? [] : readPacket(packet).prose).map(
    (entry) =>
      `Deputy could not run "${oneLine(entry, 100)}", which is not a command. The worker is asked to check it.`,
  );
}

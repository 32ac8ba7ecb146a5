import * as z from "zod";
import { commandOf } from "../../core/checks/prose.ts";
import { DeputyError } from "../../core/errors.ts";
import type { Packet, RunSettings } from "../../core/protocol/api.ts";
import { firstProblem, strictObject } from "../strict-object.ts";

const list = z.union([z.array(z.string()), z.string().transform((item) => [item])], {
  error: "expected a list of strings",
});
const edits = z
  .string()
  .trim()
  .toLowerCase()
  .pipe(z.enum(["allowed", "forbidden"], 'expected "allowed" or "forbidden".'));
const limit = z.number().min(0);

const packetSchema = strictObject({
  version: z.literal(1, "only version 1 is known"),
  workstreamId: z.string(),
  goal: z.string().trim().min(1, "must not be empty"),
  context: strictObject({ summary: z.string(), files: list, findings: list, decisions: list }).partial(),
  scope: strictObject({ files: list, nonGoals: list, edits }).partial(),
  expected: strictObject({ deliverable: z.string(), verification: list }).partial(),
  budget: strictObject({ maxTurns: limit.int(), maxToolCalls: limit.int(), timeoutSec: limit }).partial(),
})
  .partial()
  .required({ goal: true });

interface PacketSettings extends RunSettings {
  task: string;
  verify: string[];
  /** The verification entries that are not commands. They are in the task, for the worker to check. */
  prose: string[];
  readOnly: boolean;
}

/** Translates picopi's work packet into a task and run settings. A limit of 0 means that it is not set. */
export function readPacket(given: unknown): PacketSettings {
  const wrapper = Object(
    JSON.parse(JSON.stringify(given), (key, value) => (value === null || key === "_comment" ? undefined : value)),
  );
  // picopi's delegations put the packet beside an agent and a reason.
  const result = packetSchema.safeParse(wrapper.packet ?? wrapper);
  if (!result.success) {
    const { path, message } = firstProblem(result.error);
    throw new DeputyError(`Bad packet: ${path.join(".") || "the whole"}: ${message}`);
  }
  const { scope, expected, budget } = result.data;
  const readOnly = scope?.edits === "forbidden";
  const entries = expected?.verification?.filter((entry) => entry.trim() !== "") ?? [];
  const prose = entries.filter((entry) => !commandOf(entry));
  return {
    agent: wrapper.packet && typeof wrapper.agent === "string" ? wrapper.agent : undefined,
    task: taskTextOf(result.data, prose),
    files: readOnly ? undefined : scope?.files,
    verify: entries.flatMap((entry) => commandOf(entry) ?? []),
    prose,
    maxTurns: budget?.maxTurns || undefined,
    maxToolCalls: budget?.maxToolCalls || undefined,
    maxTimeMs: budget?.timeoutSec ? budget.timeoutSec * 1000 : undefined,
    readOnly,
  };
}

function taskTextOf({ goal, context, scope, expected }: Packet, prose: string[]): string {
  const sections = {
    Context: context?.summary,
    "Files to know": context?.files,
    "Found so far": context?.findings,
    Decided: context?.decisions,
    "In scope": scope?.files,
    "Not goals": scope?.nonGoals,
    Deliverable: expected?.deliverable,
    "Check these yourself, and say what you found": prose,
  };
  const written = Object.entries(sections).flatMap(([title, content]) =>
    content?.length
      ? [`${title}:${typeof content === "string" ? ` ${content}` : content.map((item) => `\n- ${item}`).join("")}`]
      : [],
  );
  return [goal, ...written].join("\n\n");
}

import * as z from "zod";
import { DeputyError } from "../core/errors.ts";
import type { Packet, Submission } from "../core/protocol/api.ts";
import { didYouMean } from "../core/text/suggest.ts";
import { firstProblem, strictObject } from "./strict-object.ts";

const JSON_TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"];

const list = z.union([z.array(z.string()), z.string().transform((item) => [item])], {
  error: "expected a list of strings",
});
const limit = z.number().min(0);

const packetSchema = strictObject({
  version: z.literal(1, "only version 1 is known"),
  workstreamId: z.string(),
  goal: z.string().trim().min(1, "must not be empty"),
  context: strictObject({ summary: z.string(), files: list, findings: list, decisions: list }).partial(),
  scope: strictObject({ files: list, nonGoals: list, edits: z.string() }).partial(),
  expected: strictObject({ deliverable: z.string(), verification: list }).partial(),
  budget: strictObject({ maxTurns: limit.int(), maxToolCalls: limit.int(), timeoutSec: limit }).partial(),
})
  .partial()
  .required({ goal: true });

/** Spells a packet out as the plain settings that it stands for. What the call sets itself wins. */
export function unpack(call: Submission): Submission & { readOnly?: boolean } {
  if (call.packet === undefined) return call;
  const wrapper = Object(
    JSON.parse(JSON.stringify(call.packet), (key, value) => (value === null || key === "_comment" ? undefined : value)),
  );
  // picopi's delegations put the packet beside an agent and a reason.
  const result = packetSchema.safeParse(wrapper.packet ?? wrapper);
  if (!result.success) {
    const { path, message } = firstProblem(result.error);
    throw new DeputyError(`Bad packet: ${path.join(".") || "the whole"}: ${message}`);
  }
  const { scope, expected, budget } = result.data;
  const edits = scope?.edits?.trim().toLowerCase() ?? "allowed";
  if (!["allowed", "forbidden"].includes(edits))
    throw new DeputyError('Bad packet: scope.edits: expected "allowed" or "forbidden".');
  const readOnly = edits === "forbidden";
  return {
    ...call,
    agent: call.agent ?? (wrapper.packet && typeof wrapper.agent === "string" ? wrapper.agent : undefined),
    task: [briefOf(result.data), call.task].filter((part) => part.trim() !== "").join("\n\n"),
    files: call.files ?? (readOnly ? undefined : scope?.files),
    verify: [...(call.verify ?? []), ...(expected?.verification ?? [])],
    maxTurns: call.maxTurns ?? (budget?.maxTurns || undefined),
    maxToolCalls: call.maxToolCalls ?? (budget?.maxToolCalls || undefined),
    maxTimeMs: call.maxTimeMs ?? (budget?.timeoutSec ? budget.timeoutSec * 1000 : undefined),
    readOnly,
  };
}

function briefOf({ goal, context, scope, expected }: Packet): string {
  const sections = {
    Context: context?.summary,
    "Files to know": context?.files,
    "Found so far": context?.findings,
    Decided: context?.decisions,
    "In scope": scope?.files,
    "Not goals": scope?.nonGoals,
    Deliverable: expected?.deliverable,
  };
  const written = Object.entries(sections).flatMap(([title, content]) =>
    content?.length
      ? [`${title}:${typeof content === "string" ? ` ${content}` : content.map((item) => `\n- ${item}`).join("")}`]
      : [],
  );
  return [goal, ...written].join("\n\n");
}

/** A validator takes a type that it does not know as no constraint, so a slip there would let anything through. */
export function checkResultSchema(schema: unknown, path = "schema"): void {
  if (typeof schema === "boolean") return;
  if (typeof schema !== "object" || schema === null || Array.isArray(schema))
    throw new DeputyError(`Bad ${path}: expected a JSON Schema object.`);
  const { type, properties, $defs, definitions, items, anyOf, oneOf, allOf, ...rest } = schema as Record<
    string,
    unknown
  >;
  if (path === "schema" && !(type ?? properties ?? anyOf ?? oneOf ?? allOf ?? rest.enum ?? rest.$ref)) {
    throw new DeputyError(
      'The schema says nothing about a shape. Give a JSON Schema, such as {"type": "object", "properties": {…}}.',
    );
  }
  const unknown = [type ?? []].flat().find((name) => !JSON_TYPES.includes(name as string));
  if (unknown !== undefined)
    throw new DeputyError(`Bad ${path}.type: "${unknown}".${didYouMean(String(unknown), JSON_TYPES)}`);
  const parts = [
    properties,
    $defs,
    definitions,
    anyOf,
    oneOf,
    allOf,
    Array.isArray(items) ? items : items && { items },
  ];
  for (const [name, inner] of parts.flatMap((part) => Object.entries(part ?? {})))
    checkResultSchema(inner, `${path}.${name}`);
}

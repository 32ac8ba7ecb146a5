import * as z from "zod";
import { THINKING_LEVELS } from "../core/run.ts";
import { strictObject } from "./strict-object.ts";

const count = z.int().min(1);
const amount = z.number().min(0);
const text = z.string().min(1);
const section = <Shape extends z.ZodRawShape>(shape: Shape) => strictObject(shape).partial();

export const thinkingLevel = z.enum(THINKING_LEVELS);

const names = z.union([z.array(text), z.string()], { error: "expected a list of names" });

const role = section({
  model: text.describe("A model as Pi's --model takes it, or an alias."),
  thinking: thinkingLevel,
  tools: names.describe("Replaces the agent's tools."),
  offline: z.boolean().describe("Skips Pi's start-up network calls."),
  timeout: amount.describe("Seconds of silence."),
});

const configSchema = section({
  $schema: z.string(),
  agents: z.record(z.string(), role).describe("Settings by agent name. They win over the agent's file."),
  aliases: z
    .record(z.string(), z.union([z.array(text).min(1), text], { error: "expected a model, or a list of models" }))
    .describe("Names for ordered lists of models."),
  maxConcurrent: count.describe("Runs that work at once. Default: 64."),
  maxQueued: z.int().min(0).describe("Runs that may wait. Default: 10000."),
  maxTaskChars: count.describe("The longest task. Default: no limit below 32 MB."),

  maxLocalConcurrent: count,
  hardTimeoutMs: amount,
  pools: z.record(
    z.string(),
    section({ requests: count, runs: count, spill: z.boolean(), timeFactor: z.number().positive(), dailyCost: amount }),
  ),
  fallback: section({ maxHops: z.int().min(0), retrigger: z.boolean() }),
  defaultTimeoutMs: amount,
  maxTimeoutMs: amount,
  checkIntervalMs: amount,
  maxOutputBytes: count,
  composition: section({ strategy: text, maxDelegationsPerTurn: count, maxParallel: count }),
  orchestrator: role,
  compaction: role,
  webSearch: section({
    provider: text,
    fallback: z.boolean(),
    searchModel: z.string(),
    summaryModel: z.string(),
    apiKeys: section({ exa: z.string(), perplexity: z.string(), brave: z.string() }),
  }),
  cleanup: section({ checkpointMaxAgeDays: amount }),
});

export type ConfigFile = z.infer<typeof configSchema>;
export type RoleConfig = z.infer<typeof role>;

/** The top-level keys that Deputy acts on. The rest are accepted so that other tools' files load as they are. */
export const ACTIVE_KEYS = ["$schema", "agents", "aliases", "maxConcurrent", "maxQueued", "maxTaskChars"];

export function validateConfig(value: unknown): z.ZodSafeParseResult<ConfigFile> {
  return configSchema.safeParse(value);
}

export function configJsonSchema(): object {
  return z.toJSONSchema(configSchema, {
    target: "draft-7",
    override: ({ jsonSchema }) => {
      if (jsonSchema.type === "object") jsonSchema.patternProperties = { "^_comment": {} };
    },
  });
}

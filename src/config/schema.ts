import * as z from "zod";
import { SEARCH_PROVIDERS } from "../core/protocol/web.ts";
import { THINKING_LEVELS } from "../core/run/run.ts";
import { RUNNERS } from "../core/run/runner.ts";
import { strictObject } from "./strict-object.ts";

const count = z.int().min(1);
const amount = z.number().min(0);
const text = z.string().min(1);
const section = <Shape extends z.ZodRawShape>(shape: Shape) => strictObject(shape).partial();

export const thinkingLevel = z.enum(THINKING_LEVELS);

const names = z.union([z.array(text), z.string()], { error: "expected a list of names" });

export const budgetShape = {
  maxTurns: z.int().min(0).describe("0 is no limit. Default: from the agent's history."),
  maxToolCalls: z.int().min(0),
  maxTimeMs: amount,
  maxSilenceMs: amount.describe("How long a reply may go without a token. Default: 600000."),
  maxCost: amount.describe("US dollars for one run."),
};

export const poolRule = section({
  requests: count.describe("Model requests in flight."),
  runs: count.describe("Runs that work at once."),
  spill: z.boolean().describe("When it is full, new runs take the next model of their chain."),
  timeFactor: z.number().positive().describe("Stretches the limits on time and silence."),
  dailyCost: amount.describe("US dollars in a UTC day."),
});

const allOrNames = z.union([z.boolean(), z.array(text)], { error: "expected true, false or a list of names" });

const inherit = z
  .union([z.boolean(), section({ skills: allOrNames, extensions: allOrNames, mcp: allOrNames })], {
    error: "expected true, false, or an object with skills, extensions or mcp",
  })
  .describe("Gives workers your own skills, extensions and MCP servers. Default: false.");
export type Inherit = z.infer<typeof inherit>;

const agentConfig = section({
  inherit,
  runner: z.enum(RUNNERS).describe("The program that does its work. Default: pi."),
  model: text.describe("A model as Pi's --model takes it, or an alias."),
  thinking: thinkingLevel,
  tools: names.describe("Replaces the agent's tools."),
  offline: z.boolean().describe("Skips Pi's start-up network calls."),
  fallbackModels: z.union([z.array(text), text], { error: "expected a model, or a list of models" }),
  pool: text.describe("A named pool that its runs wait for."),
  escalate: text.describe("The model that takes over when verification still fails, or the worker is in a loop."),
  network: z.boolean().describe("false closes the network to its shell."),
  remote: z
    .union([z.boolean(), text], { error: "expected true, false or a label" })
    .describe("It runs in the cluster, on a node with this label."),
  ...budgetShape,
  timeout: amount.describe("The same as maxSilenceMs, in seconds."),
});

const sandbox = section({
  network: z.boolean().describe("false closes the network to workers' shells."),
  write: z.array(text).describe("More paths that writers may write."),
  read: z.array(text).describe("Credential files and sockets that workers may use after all."),
  hide: z.array(text).describe("More paths that workers may not read."),
  gpu: z.boolean().describe("Opens the GPU devices."),
  devices: z.array(text.startsWith("/dev/")),
  memoryMb: count,
  cpus: z.number().positive(),
  processes: count,
});

export const configSchema = section({
  $schema: z.string(),
  agents: z.record(z.string(), agentConfig).describe("Settings by agent name. They win over the agent's file."),
  inherit,
  skipGuards: allOrNames.describe("Extensions with a tool_call handler that workers do without. Default: none."),
  aliases: z
    .record(z.string(), z.union([z.array(text).min(1), text], { error: "expected a model, or a list of models" }))
    .describe("Names for ordered lists of models."),
  maxConcurrent: count.describe("Runs that work at once. Default: 64."),
  maxQueued: z.int().min(0).describe("Runs that may wait. Default: 10000."),
  maxTaskChars: count.describe("The longest task. Default: no limit below 32 MB."),
  maxLocalConcurrent: count.describe("Runs that work on local models at once. Default: 1."),
  pools: z.record(z.string(), poolRule).describe("Limits by model, by pattern such as provider/*, or by name."),
  fallback: section({
    maxHops: z.int().min(0).describe("How many times a run may change its model."),
    retrigger: z.boolean(),
  }),
  retry: section({
    maxRetries: z.int().min(0).describe("Default: 6."),
    baseDelayMs: amount.describe("Default: 1000."),
  }),
  budget: section(budgetShape).describe("For runs whose call and agent set none."),
  hardTimeoutMs: amount.describe("The same as budget.maxTimeMs."),
  sandbox: z.union([z.literal("off"), sandbox], { error: 'expected "off" or an object' }),
  secrets: section({ pass: z.array(text).describe("Variables that workers' shells keep. Their values stay masked.") }),
  worktree: section({ setup: text.describe("A command that runs in each new worktree, such as npm ci.") }),
  workspace: section({
    overlay: z.boolean().describe("false gives runs plain copies of the project, which is slower. Default: true."),
    maxCopyFiles: count.describe("The most files that are copied where there is no overlay. Default: 300000."),
    maxCopyMb: count.describe("The most that they may hold, unless they can be cloned. Default: 4096."),
  }),
  verify: section({
    rounds: z.int().min(0).describe("How often a worker may try to mend a failed verification. Default: 2."),
    timeoutMs: count.max(2 ** 31 - 1).describe("For each verification or set-up command. Default: 1800000."),
  }),
  askTimeoutMs: count.max(2 ** 31 - 1).describe("How long a worker's question waits for an answer. Default: 600000."),
  commandQuietMs: count.describe(
    "How long a command may print nothing before its worker has its turn back. Default: 60000.",
  ),
  minFreeMemoryMb: amount.describe("No run starts while less is free. Default: 256."),
  maxHostMemoryMb: count.describe("A host that grows past this is replaced. Default: 768."),

  defaultTimeoutMs: amount.describe("How long the delegate tool waits for a new run. Default: 300000."),
  maxTimeoutMs: amount.describe("The longest wait that a parent may ask for. Default: 900000."),
  checkIntervalMs: amount.describe("The quiet that ends a wait with no budget. Default: 60000."),
  maxOutputBytes: count.describe("Lowers the 10000 bytes that a result of the tool may take."),
  composition: section({
    strategy: text,
    maxDelegationsPerTurn: count.describe("Runs that a parent may start for one prompt. Default: 32."),
    maxParallel: count.describe("Runs of one parent that work at once. Default: 32."),
  }),

  orchestrator: agentConfig.describe("The owner's model and thinking level. It turns owner mode on."),
  compaction: agentConfig.describe("The model that summarises the owner's conversation."),
  rtk: z.boolean().describe("Commands go through rtk, if it is installed. Default: in owner mode."),
  reserve: section({ note: text, log: text, env: z.record(z.string().regex(/^[A-Za-z_]\w*$/), z.string()) }).describe(
    "Defaults for deputy reserve. {name} and {id} are filled in, and in env also {note} and {log}.",
  ),
  webSearch: section({
    provider: z.preprocess(
      (name) => String(name).toLowerCase().replace(/^ddg$/, "duckduckgo"),
      z.enum(["auto", ...SEARCH_PROVIDERS]),
    ),
    fallback: z.boolean(),
    searchModel: z.string(),
    summaryModel: z.string(),
    apiKeys: section({ exa: z.string(), perplexity: z.string(), brave: z.string() }),
  }),
  cluster: section({
    url: text.describe("The Valkey or Redis server, such as rediss://:password@host:6379."),
    ca: text.describe("A certificate to trust for TLS, relative to the agent folder."),
  }),
  cleanup: section({
    checkpointMaxAgeDays: z
      .union([amount, z.literal("off")], { error: 'expected a number of days, or "off"' })
      .describe("The age at which runs and checkpoints expire. Default: 30."),
    checkpointMaxMb: amount.describe("What a project's checkpoints may take besides the last three. Default: 256."),
  }),
});

/** A config file as written, which may use picopi's spellings. */
export type RawConfigFile = z.infer<typeof configSchema>;
export type AgentConfig = Omit<z.infer<typeof agentConfig>, "timeout">;
export type ConfigFile = Omit<RawConfigFile, "hardTimeoutMs" | "agents"> & { agents?: Record<string, AgentConfig> };

export function configJsonSchema(): object {
  return z.toJSONSchema(configSchema, {
    target: "draft-7",
    override: ({ jsonSchema }) => {
      if (jsonSchema.type === "object") jsonSchema.patternProperties = { "^_comment": {} };
    },
  });
}

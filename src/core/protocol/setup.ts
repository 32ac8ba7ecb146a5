import type { CatalogueEntry, ModelChoice, PoolRule } from "../run/plan.ts";
import type { Access, ThinkingLevel } from "../run/run.ts";
import type { SearchSettings } from "./web.ts";

/** What `bench` last found. */
export interface ModelVerdict {
  tools: boolean;
  date: string;
}

export interface ModelListing extends CatalogueEntry {
  /** It is Pi's default, or the config or an agent names it. */
  configured: boolean;
  verdict?: ModelVerdict;
}

export interface OwnerSetup {
  /** Whether the config turns owner mode on. */
  isAskedFor: boolean;
  /** Either chain is empty where the config names no model. */
  chain: ModelChoice[];
  compaction: ModelChoice[];
  thinking?: ThinkingLevel;
  retrigger: boolean;
  rtk: boolean;
  search: SearchSettings;
  warnings: string[];
}

/** The config's bounds on one parent. */
export interface ParentLimits {
  maxDelegationsPerTurn: number;
  maxFlowSteps: number;
  maxParallel: number;
  defaultTimeoutMs: number;
  maxTimeoutMs: number;
  checkIntervalMs: number;
  maxOutputBytes: number;
}

/** A saved script. `name` is that of its file, and `title` the one in its `meta`. Either finds it. */
export interface FlowListing {
  name: string;
  title: string;
  description: string;
  scope: "project" | "user" | "built-in";
  file: string;
  /** Why it cannot run. */
  error?: string;
}

export interface AgentListing {
  name: string;
  aliases: string[];
  description: string;
  scope: "built-in" | "user" | "project";
  source: string;
  model?: string;
  /** Where the model is set, or what it stands for, if the name alone would mislead. */
  modelNote?: string;
  access: Access;
  tools: string[];
  /** Keys and tools in the file that have no effect, each with the reason. */
  ignored: string[];
  /** Why the file cannot be used. */
  error?: string;
}

/** What a parent can choose from. `model` is an alias's first, and is unset if that depends on a preset. */
export interface Roster {
  agents: AgentListing[];
  aliases: { name: string; model?: string }[];
}

export interface Check {
  name: string;
  status: "ok" | "warning" | "error";
  detail: string;
}

export interface ServiceStatus {
  /** Null when no service is running. */
  pid: number | null;
  version?: string;
  hosts: { pid: number; runs: number }[];
}

/** A configured pool, or a model that has been used. A limit that is not there is no limit. */
export interface PoolStatus {
  name: string;
  runs: number;
  runLimit?: number;
  requests: number;
  requestLimit?: number;
  /** How many requests the model has been found to serve at once. */
  learnedLimit?: number;
  /** How many requests it has been found to take in a minute, while that holds requests back. */
  learnedRate?: number;
  /** Queued runs and waiting requests. */
  waiting: number;
  /** Since the service started. */
  refusals?: number;
  cooldown?: { cause: string; error: string; until: string };
  spentToday: number;
  dailyCost?: number;
}

/** `clear` ends cooldowns. `reset` also drops the limits that were set or learned. */
export type PoolChange = PoolRule | "clear" | "reset";

export interface Presets {
  active?: string;
  presets: string[];
}

/** The ended runs of one agent on one model. */
export interface KindStats {
  agent: string;
  model: string;
  runs: number;
  successRate: number;
  turns: { median: number; p95: number };
  elapsedMs: { median: number; p95: number };
  cost: number;
}

export interface CheckpointListing {
  id: string;
  label: string;
  at: string;
}

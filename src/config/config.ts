import { join } from "node:path";
import { findNodeAtLocation, type Node } from "jsonc-parser";
import { EVERY_RUN, LOCAL, type PoolRules, type ProjectLimits } from "../core/run/plan.ts";
import { RUNNER_POOLS } from "../core/run/runner.ts";
import { DAY_MS } from "../core/text/duration.ts";
import { errorAt, parseJsonc } from "../core/text/jsonc.ts";
import { cachedReader, stampOf } from "../system/files.ts";
import type { ConfigPaths } from "./config-paths.ts";
import { translatePicopiKeys } from "./formats/picopi-config.ts";
import { type ConfigFile, configSchema } from "./schema.ts";
import { firstProblem } from "./strict-object.ts";
import { howToTrust } from "./trust.ts";

const DEFAULTS = {
  maxConcurrent: 64,
  maxLocalConcurrent: 1,
  maxQueued: 10_000,
  minFreeMemoryMb: 256,
  maxHostMemoryMb: 768,
  verify: { rounds: 2, timeoutMs: 30 * 60_000 },
  askTimeoutMs: 10 * 60_000,
  defaultTimeoutMs: 5 * 60_000,
  maxTimeoutMs: 15 * 60_000,
  checkIntervalMs: 60_000,
  maxOutputBytes: 10_000,
  retry: { maxRetries: 6, baseDelayMs: 1000 },
};

export type Config = ConfigFile & typeof DEFAULTS;

export interface LoadedConfig {
  config: Config;
  /** The config files that were merged, the user's first. */
  layers: { path: string; project?: string; values: ConfigFile }[];
  warnings: string[];
}

export function parseConfig(text: string, path: string): ConfigFile {
  const errorAtOffset = (offset: number, message: string): Error => errorAt(text, path, offset, message);
  const tree = parseJsonc(text, path);
  if (!tree) return {};

  const result = configSchema.safeParse(plainValue(tree, errorAtOffset));
  if (result.success) return translatePicopiKeys(result.data);
  const problem = firstProblem(result.error);
  const node = findNodeAtLocation(tree, problem.path) ?? tree;
  const where = node.parent?.type === "property" ? node.parent : node;
  throw errorAtOffset(where.offset, `${problem.path.join(".") || "the file"}: ${problem.message}`);
}

/** Leaves out `_comment` keys and nulls, which mean "not set". */
function plainValue(node: Node, errorAtOffset: (offset: number, message: string) => Error): unknown {
  if (node.type === "array") return node.children?.map((child) => plainValue(child, errorAtOffset));
  if (node.type !== "object") return node.value;
  const entries = new Map<string, unknown>();
  for (const property of node.children ?? []) {
    const [key, value] = property.children ?? [];
    if (!key || !value || key.value.startsWith("_comment") || value.type === "null") continue;
    if (entries.has(key.value)) throw errorAtOffset(key.offset, `${key.value}: the key is there twice. Remove one.`);
    entries.set(key.value, plainValue(value, errorAtOffset));
  }
  return Object.fromEntries(entries);
}

const readConfig = cachedReader(parseConfig);

const readUserConfig = cachedReader((text, path): Config => deepMerge(DEFAULTS, parseConfig(text, path)));

/** Returns the same object until the file changes. Without an agent folder, returns the defaults. */
export function loadUserConfig(agentDir: string | undefined): Config {
  return (agentDir && readUserConfig(join(agentDir, "deputy.json"))) || DEFAULTS;
}

/** The age at which runs and checkpoints expire. */
export function maxAgeMsOf({ cleanup }: Config): number {
  const days = cleanup?.checkpointMaxAgeDays ?? 30;
  return days === "off" ? Infinity : days * DAY_MS;
}

export function configuredPools({ maxConcurrent, maxLocalConcurrent, pools }: Config): PoolRules {
  const builtIn = { [EVERY_RUN]: { runs: maxConcurrent }, [LOCAL]: { runs: maxLocalConcurrent }, ...RUNNER_POOLS };
  return deepMerge(builtIn, pools ?? {});
}

export function projectLimitsOf({ layers }: LoadedConfig): ProjectLimits | undefined {
  const projectLayers = layers.filter((layer) => layer.project);
  const { maxConcurrent, maxLocalConcurrent, pools } = projectLayers.reduce<ConfigFile>(
    (base, layer) => deepMerge(base, layer.values),
    {},
  );
  const path = projectLayers.at(-1)?.project;
  if (!path || !(maxConcurrent || maxLocalConcurrent || pools)) return undefined;
  return {
    path,
    maxConcurrent,
    pools: maxLocalConcurrent ? { [LOCAL]: { runs: maxLocalConcurrent }, ...pools } : pools,
  };
}

export function loadConfig(where: ConfigPaths): LoadedConfig {
  const layers: LoadedConfig["layers"] = [];
  const warnings: string[] = [];
  const add = (path: string, project?: string): void => {
    const values = readConfig(path);
    if (values) layers.push({ path, project, values });
  };

  add(join(where.agentDir, "deputy.json"));
  for (const { folder, trusted } of where.projectFolders.toReversed()) {
    const path = join(folder, ".pi", "deputy.json");
    if (stampOf(path) === "") continue;
    if (trusted()) add(path, folder);
    else warnings.push(`Ignored ${path}: ${howToTrust(folder)}`);
  }
  const config = layers.reduce<Config>((base, layer) => deepMerge(base, layer.values), DEFAULTS);
  return { config, layers, warnings };
}

/** Objects merge key by key. Anything else, a list included, is replaced. */
export function deepMerge<T extends object>(base: T, override: object): T {
  const merged = new Map<string, unknown>(Object.entries(base));
  for (const [key, value] of Object.entries(override)) {
    const current = merged.get(key);
    merged.set(key, isPlainObject(current) && isPlainObject(value) ? deepMerge(current, value) : value);
  }
  return Object.fromEntries(merged) as T;
}

function isPlainObject(value: unknown): value is object {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

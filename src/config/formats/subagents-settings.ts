import { join } from "node:path";
import { getNodeValue } from "jsonc-parser";
import * as z from "zod";
import { DeputyError } from "../../core/errors.ts";
import { parseJsonc } from "../../core/text/jsonc.ts";
import { nearest } from "../../core/text/suggest.ts";
import { cachedReader, readPiJson, readSmallFile, tryOr } from "../../system/files.ts";
import type { ConfigPaths } from "../config-paths.ts";
import { thinkingLevel } from "../schema.ts";
import { firstProblem } from "../strict-object.ts";
import { howToTrust } from "../trust.ts";

/** Keys match in any case, and unknown ones are kept. A misspelt key is refused, because it would lose a cheap model. */
function section<Shape extends z.ZodRawShape>(shape: Shape, maxEdits = 2) {
  return z.preprocess((given, context) => {
    if (typeof given !== "object" || given === null || Array.isArray(given)) return given;
    const entries = Object.entries(given).map(([key, value]) => {
      const known = nearest(key, Object.keys(shape), maxEdits) ?? key;
      if (known.toLowerCase() !== key.toLowerCase())
        context.addIssue({ code: "custom", path: [key], message: `unknown key. Did you mean "${known}"?` });
      return [known, value];
    });
    return Object.fromEntries(entries);
  }, z.looseObject(shape).partial());
}

const name = z.string().trim().min(1, "expected a name");
const level = z.preprocess((given) => String(given).trim().toLowerCase(), thinkingLevel);
const orFalse = <Type extends z.ZodType>(type: Type, expected: string) =>
  z.union([type, z.literal(false)], { error: `expected ${expected}, or false` });

const OVERRIDE = {
  model: orFalse(name, "a model"),
  defaultProvider: orFalse(name, "a provider"),
  thinking: orFalse(level, `one of ${thinkingLevel.options.join(", ")}`),
  fallbackModels: orFalse(z.array(name), "a list of models"),
  disabled: z.boolean(),
};
const overrides = z.record(z.string(), section(OVERRIDE));
const SCOPE = { enforce: z.boolean(), strict: z.boolean(), allow: z.array(name).min(1) };
const SETTINGS = {
  defaultModel: name,
  defaultProvider: name,
  defaultThinking: level,
  maxThinking: level,
  // It clears the thinking levels of built-in agents, and Deputy's have none.
  disableThinking: z.boolean(),
  disableBuiltins: z.boolean(),
  agentOverrides: overrides,
  agentOverridesByProvider: z.record(z.string(), overrides),
  modelScope: section({ ...SCOPE, agents: z.record(z.string(), section(SCOPE)) }),
  projectRootResolution: z.enum(["nearest", "git-root"]),
};
const fileSchema = section({ subagents: section(SETTINGS) }, 0);

type Values = NonNullable<z.infer<typeof fileSchema>["subagents"]>;

/** The `subagents` block of Pi's `settings.json`, which belongs to the package pi-subagents. */
export interface SubagentsSettings {
  /** The user's block, then the project's. */
  layers: { path: string; values: Values }[];
  /** The caller's provider, which selects among `agentOverridesByProvider`. */
  provider?: string;
  warnings: string[];
}

const hasBlock = (text = ""): boolean => /"subagents"\s*:/i.test(text);

// Pi reports a broken file itself, so one that has no such block must not stop a run.
const readBlock = cachedReader((text, path): Values | undefined => {
  const tree = hasBlock(text) ? parseJsonc(text, path) : undefined;
  if (!tree) return undefined;
  const result = fileSchema.safeParse(getNodeValue(tree));
  if (result.success) return result.data.subagents;
  const problem = firstProblem(result.error);
  throw new DeputyError(`${path}: ${problem.path.join(".") || "the file"}: ${problem.message}`);
});

export function loadSubagentsSettings(where: ConfigPaths): SubagentsSettings {
  const warnings: string[] = [];
  const layerAt = (path: string): SubagentsSettings["layers"] => {
    const values = readBlock(path);
    return values ? [{ path, values }] : [];
  };
  const projects = where.projectFolders.flatMap(({ folder, trusted }) => {
    const path = join(folder, ".pi", "settings.json");
    if (!tryOr(false, () => hasBlock(readSmallFile(path)))) return [];
    if (trusted()) return layerAt(path);
    warnings.push(`Ignored "subagents" in ${path}: ${howToTrust(folder)}`);
    return [];
  });
  const resolution = projects.find(({ values }) => values.projectRootResolution)?.values.projectRootResolution;
  const userFile = join(where.agentDir, "settings.json");
  const layers = [...layerAt(userFile), ...(resolution === "git-root" ? projects.slice(-1) : projects.slice(0, 1))];

  const saved = [userFile, ...layers.map(({ path }) => path)].map((path) => readPiJson(path)?.defaultProvider);
  const provider = where.provider ?? saved.findLast((one) => typeof one === "string");
  for (const { path, values } of layers) {
    if (provider || !values.agentOverridesByProvider) continue;
    warnings.push(`${path}: ignored subagents.agentOverridesByProvider, because Pi has no defaultProvider. Set one.`);
  }
  return { layers, provider, warnings };
}

/** Each agent's entry in a block, with the key that leads to it. */
export function overridesIn({ agentOverrides = {}, agentOverridesByProvider = {} }: Values) {
  const lists = Object.entries(agentOverridesByProvider).map(
    ([provider, list]) => [`agentOverridesByProvider.${provider}`, list] as const,
  );
  return [["agentOverrides", agentOverrides] as const, ...lists].flatMap(([prefix, list]) =>
    Object.entries(list).map(([agent, override]) => ({ key: `${prefix}.${agent}`, agent, override })),
  );
}

/** The keys of a block that have no effect in Deputy. */
export function idleKeysIn(values: Values): string[] {
  const beyond = (shape: object, given: object): string[] => Object.keys(given).filter((key) => !(key in shape));
  const scopes = [values.modelScope, ...Object.values(values.modelScope?.agents ?? {})];
  return [
    ...beyond(SETTINGS, values),
    ...overridesIn(values).flatMap(({ key, override }) => beyond(OVERRIDE, override).map((one) => `${key}.${one}`)),
    ...(scopes.some((scope) => scope?.allow?.includes("scoped")) ? [`modelScope's "scoped" (read as "inherit")`] : []),
  ];
}

import type { AgentListing, RunSettings } from "../core/api.ts";
import { type Plan, selectsAny } from "../core/plan.ts";
import { THINKING_LEVELS, type ThinkingLevel } from "../core/run.ts";
import { didYouMean } from "../core/suggest.ts";
import type { AgentFile } from "./agent-file.ts";
import { type Agent, loadRoster, lookUpAgent, namesOf, type Roster, requireAgent } from "./agents.ts";
import { type Config, type LoadedConfig, loadConfig } from "./config.ts";
import type { RoleConfig } from "./schema.ts";
import { accessOf, chooseTools, DELEGATING_TOOLS, readTools, splitNames } from "./tools.ts";
import type { Whereabouts } from "./whereabouts.ts";

/** The models that were asked for, as written. Only Pi can say what they name. */
export interface WantedModels {
  /** Empty for the caller's model, or Pi's default. */
  candidates: string[];
  alias?: string;
  /** Wins over a level in a candidate's `:suffix`. */
  thinking?: ThinkingLevel;
  /** Applies where neither of those sets a level. */
  defaultThinking?: ThinkingLevel;
}

export interface Draft {
  plan: Omit<Plan, "chain">;
  models: WantedModels;
  config: Config;
  warnings: string[];
}

/** The call wins over the config, and the config over the agent's file. */
export function draftPlan(where: Whereabouts, call: RunSettings): Draft {
  const loaded = loadConfig(where);
  const roster = loadRoster(where);
  const agent = requireAgent(roster, call.agent ?? "general");
  const { file } = agent;
  const role = roleOf(loaded, roster.agents, agent.name);
  const configured = configuredTools(file, role);
  const hasExtensions = selectsAny(file.extensions);
  const tools = call.tools ? chooseTools(configured.tools, splitNames(call.tools), hasExtensions) : configured.tools;
  const takesExtensionTools = file.extensionToolsExcept && !call.tools && role.tools === undefined;
  const limiting = loaded.layers.findLast((layer) => layer.project && layer.values.maxConcurrent);

  return {
    plan: {
      agent: agent.name,
      instructions: file.instructions,
      // Pi's own prompt is all about tools, so a worker without any is spared it.
      promptMode: tools.length === 0 && file.instructions !== "" ? "replace" : file.promptMode,
      projectContext: file.projectContext,
      access: accessOf(tools),
      tools,
      extensionToolsExcept: takesExtensionTools
        ? [...(file.extensionToolsExcept ?? []), ...DELEGATING_TOOLS]
        : undefined,
      extensions: file.extensions,
      skills: file.skills,
      cwd: where.cwd,
      ownProcess: call.ownProcess === true || hasExtensions,
      offline: role.offline === true,
      projectLimit: limiting?.project
        ? { project: limiting.project, maxConcurrent: loaded.config.maxConcurrent }
        : undefined,
    },
    models: wantedModels(loaded.config, [call, role, file]),
    config: loaded.config,
    warnings: [
      ...loaded.warnings,
      ...roster.untrusted,
      ...misspeltRoles(loaded, roster),
      ...file.warnings.map((warning) => `${agent.source}: ignored ${warning}`),
      ...configured.refused.map((refusal) => `The config for ${agent.name}: ignored ${refusal}`),
    ],
  };
}

type ModelSource = { model?: string; thinking?: ThinkingLevel };

/** `sources` go from the strongest to the weakest. A `:level` on a model outranks the `thinking` of weaker sources only. */
export function wantedModels(config: Config, sources: ModelSource[]): WantedModels {
  const index = sources.findIndex((source) => source.model !== undefined);
  const levelAmong = (some: ModelSource[]): ThinkingLevel | undefined => some.find((one) => one.thinking)?.thinking;
  const model = sources[index]?.model;
  if (model === undefined) return { candidates: [], thinking: levelAmong(sources) };

  const thinking = levelAmong(sources.slice(0, index + 1));
  const defaultThinking = levelAmong(sources);
  const suffix = THINKING_LEVELS.find((level) => model.endsWith(`:${level}`));
  const alias = suffix ? model.slice(0, -suffix.length - 1) : model;
  const chain = Object.hasOwn(config.aliases ?? {}, alias) ? config.aliases?.[alias] : undefined;
  if (!chain) return { candidates: [model], thinking, defaultThinking };
  return { candidates: [chain].flat(), alias, thinking: thinking ?? suffix, defaultThinking };
}

/** The config may call an agent by any of its names. */
function roleOf({ layers }: LoadedConfig, agents: Agent[], name: string): RoleConfig {
  const entries = layers.flatMap((layer) => {
    const matching = Object.entries(layer.values.agents ?? {}).filter(
      ([key]) => lookUpAgent(agents, key)?.name === name,
    );
    return matching.sort(([a], [b]) => Number(a === name) - Number(b === name));
  });
  return Object.assign({}, ...entries.map(([, role]) => role));
}

function configuredTools(file: AgentFile, role: RoleConfig): { tools: string[]; refused: string[] } {
  if (role.tools === undefined) return { tools: file.tools, refused: [] };
  return readTools(splitNames(role.tools), selectsAny(file.extensions));
}

/** Not an error: the user's config may name an agent that only some projects have. */
function misspeltRoles({ layers }: LoadedConfig, { agents }: Roster): string[] {
  return layers.flatMap(({ path, values }) =>
    Object.keys(values.agents ?? {}).flatMap((key) => {
      const hint = lookUpAgent(agents, key) ? "" : didYouMean(key, namesOf(agents));
      return hint ? [`${path}: agents.${key} names no agent.${hint}`] : [];
    }),
  );
}

export function listAgents(where: Whereabouts): { agents: AgentListing[]; warnings: string[] } {
  const loaded = loadConfig(where);
  const roster = loadRoster(where);
  const agents = roster.agents.map((agent): AgentListing => {
    const { name, scope, source } = agent;
    const aliases = agent.aliases.filter((alias) => lookUpAgent(roster.agents, alias) === agent);
    const unusable = { name, aliases, scope, source, description: "", access: "none" as const, tools: [], ignored: [] };
    if ("error" in agent) return { ...unusable, error: agent.error };
    if (!agent.file.enabled) return { ...unusable, ignored: ["the whole file: it is switched off."] };
    const role = roleOf(loaded, roster.agents, name);
    const { tools, refused } = configuredTools(agent.file, role);
    return {
      ...unusable,
      description: agent.file.description,
      model: role.model ?? agent.file.model,
      access: accessOf(tools),
      tools,
      ignored: [...agent.file.ignored, ...refused],
    };
  });
  const skipped = roster.skipped.map((reason) => `Skipped: ${reason}`);
  return { agents, warnings: [...loaded.warnings, ...roster.untrusted, ...misspeltRoles(loaded, roster), ...skipped] };
}

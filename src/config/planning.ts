import { DeputyError } from "../core/errors.ts";
import type { RunSettings } from "../core/protocol/api.ts";
import type { AgentListing } from "../core/protocol/setup.ts";
import { budgetOf } from "../core/run/budget.ts";
import { type Plan, selectsAny } from "../core/run/plan.ts";
import { didYouMean } from "../core/text/suggest.ts";
import { abilitiesOf } from "./abilities.ts";
import { type AgentModels, agentModelsOf, type ModelSetup, notHonoured, subagentsWarnings } from "./agent-models.ts";
import { type Agent, type AgentSet, entriesFor, loadAgents, lookUpAgent, namesOf, requireAgent } from "./agents.ts";
import { type Config, type LoadedConfig, loadConfig, projectLimitsOf } from "./config.ts";
import type { ConfigPaths } from "./config-paths.ts";
import { loadSubagentsSettings } from "./formats/subagents-settings.ts";
import { guardSettingsOf } from "./guard-settings.ts";
import type { WantedModels } from "./models.ts";
import type { AgentConfig } from "./schema.ts";
import { readScope } from "./scope.ts";

export interface PlanDraft {
  plan: Omit<Plan, "chain">;
  models: WantedModels;
  escalation: WantedModels | undefined;
  wantsWorktree: boolean;
  forks: boolean;
  needsReservation: boolean;
  config: Config;
  warnings: string[];
}

/** The call wins over the config, and the config over the agent's file. */
export function draftPlan(paths: ConfigPaths, call: RunSettings & { readOnly?: boolean }, preset?: string): PlanDraft {
  const loaded = loadConfig(paths);
  const agentSet = loadAgents(paths);
  const agent = requireAgent(agentSet, call.agent ?? "general");
  const { file } = agent;
  const agentConfig = agentConfigOf(loaded.layers, agentSet.agents, agent.name);
  const { guard, warnings } = guardSettingsOf(loaded, !file.network || agentConfig.network === false);
  const inherit = call.plainPi || loaded.config.inherit;
  const { refused, ...abilities } = abilitiesOf({ file, agentConfig, inherit, call, hasNetwork: guard.network });
  const { access } = abilities;
  const verify = [...new Set(call.verify ?? [])];
  if (call.setup !== undefined && call.worktree === false)
    throw new DeputyError("A set-up command runs in a worktree. Leave it out, or let the run have one.");
  const setup = modelSetupOf(paths, loaded, agentSet, preset);
  const { runner, models, escalation, switchedOffIn } = agentModelsOf(setup, agent, agentConfig, call);
  if (switchedOffIn) {
    throw new DeputyError(
      `The agent "${agent.name}" is switched off under "subagents" in ${switchedOffIn}. To use it, give it an entry under "agents" in deputy.json.`,
    );
  }
  const { skipGuards } = loaded.layers.find((layer) => !layer.project)?.values ?? {};
  const budget = budgetOf([call, agentConfig, file.budget, loaded.config.budget]);
  const costCap = call.maxCost === undefined ? userCostCap(loaded, agentSet.agents, agent.name) : undefined;
  if (costCap) budget.maxCost = Math.min(budget.maxCost || Infinity, costCap);

  return {
    plan: {
      agent: agent.name,
      instructions: file.instructions,
      // Pi's own prompt is about tools, so a worker without tools does not get it.
      promptMode: access === "none" && file.instructions !== "" ? "replace" : file.promptMode,
      projectContext: file.projectContext,
      ...abilities,
      runner,
      // Codex reads files through its shell.
      ...(runner === "codex" && { tools: [...new Set([...abilities.tools, "bash"])] }),
      skipGuards: skipGuards === true ? "all" : skipGuards || undefined,
      trust: paths.trust,
      cwd: paths.cwd,
      ownProcess: call.ownProcess === true || (!runner && selectsAny(abilities.extensions)),
      offline: agentConfig.offline === true,
      budget,
      retry: { ...loaded.config.retry, ...call.retry },
      pool: call.pool ?? agentConfig.pool ?? file.pool,
      project: projectLimitsOf(loaded),
      guard,
      scope: access === "write" ? readScope(call.files ?? [], paths.cwd) : undefined,
      base: call.base,
      hardLimits: call.hardLimits,
      plainPi: call.plainPi,
      isProbe: call.isProbe,
      remote: remoteOf(call, agentConfig.remote ?? file.remote),
      workspace: loaded.config.workspace,
      setup: call.setup ?? loaded.config.worktree?.setup,
      verify,
      score: call.score,
      mendRounds: loaded.config.verify.rounds,
      checkTimeoutMs: loaded.config.verify.timeoutMs,
      schema: call.schema && (call.schema.properties ? { type: "object", ...call.schema } : call.schema),
      askTimeoutMs: loaded.config.askTimeoutMs,
      commandQuietMs: loaded.config.commandQuietMs,
    },
    models,
    escalation,
    wantsWorktree: call.worktree ?? ((call.base ?? call.setup) !== undefined || file.isolation === "worktree"),
    forks: file.forks,
    needsReservation: file.isolation === "reserved",
    config: loaded.config,
    warnings: [
      ...loaded.warnings,
      ...warnings,
      ...agentSet.untrusted,
      ...misspeltAgentNames(loaded, agentSet),
      ...subagentsWarnings(setup),
      // An inherited extension may well have a tool that the file names.
      ...file.warnings
        .filter((warning) => !(abilities.extensionToolsExcept && warning.includes("no such tool")))
        .map((warning) => `${agent.source}: ignored ${warning}`),
      ...refused.map((refusal) => `The config for ${agent.name}: ignored ${refusal}`),
    ],
  };
}

function modelSetupOf(paths: ConfigPaths, { config }: LoadedConfig, { agents }: AgentSet, preset?: string): ModelSetup {
  return { config, agents, preset, subagents: loadSubagentsSettings(paths) };
}

/** The models that each usable agent asks for when the call names none. */
export function modelsByAgent(paths: ConfigPaths, preset?: string): (AgentModels & { name: string })[] {
  const loaded = loadConfig(paths);
  const setup = modelSetupOf(paths, loaded, loadAgents(paths), preset);
  return setup.agents.flatMap((agent) => {
    if ("error" in agent || !agent.file.enabled) return [];
    const models = agentModelsOf(setup, agent, agentConfigOf(loaded.layers, setup.agents, agent.name));
    return models.switchedOffIn ? [] : [{ ...models, name: agent.name }];
  });
}

/** `--remote` keeps the agent's own node label. `--on` replaces it. */
function remoteOf({ remote, on }: RunSettings, configured: boolean | string | undefined): Plan["remote"] {
  if (on !== undefined && remote === false)
    throw new DeputyError("--on and --no-remote contradict each other. Give one.");
  const label = on ?? (typeof configured === "string" ? configured : undefined);
  return (remote ?? (label || configured)) ? { label: label?.toLowerCase() } : undefined;
}

/** The `maxCost` that the user's own config sets for an agent. A project cannot raise it. */
function userCostCap({ layers }: LoadedConfig, agents: Agent[], name: string): number | undefined {
  const userLayers = layers.filter((layer) => !layer.project);
  return agentConfigOf(userLayers, agents, name).maxCost ?? userLayers[0]?.values.budget?.maxCost;
}

/** Merges the config's entries for an agent, under its name or any alias. Within a file, the real name wins. */
function agentConfigOf(layers: LoadedConfig["layers"], agents: Agent[], name: string): AgentConfig {
  return Object.assign({}, ...layers.flatMap((layer) => entriesFor(layer.values.agents, agents, name)));
}

/** Warns instead of failing, because the user's config may name an agent that only some projects have. */
function misspeltAgentNames({ layers }: LoadedConfig, { agents }: AgentSet): string[] {
  return layers.flatMap(({ path, values }) =>
    Object.keys(values.agents ?? {}).flatMap((key) => {
      const hint = lookUpAgent(agents, key) ? "" : didYouMean(key, namesOf(agents));
      return hint ? [`${path}: agents.${key} names no agent.${hint}`] : [];
    }),
  );
}

export function listAgents(paths: ConfigPaths, preset?: string): { agents: AgentListing[]; warnings: string[] } {
  const loaded = loadConfig(paths);
  const agentSet = loadAgents(paths);
  const setup = modelSetupOf(paths, loaded, agentSet, preset);
  const agents = agentSet.agents.map((agent): AgentListing => {
    const { name, scope, source } = agent;
    const aliases = agent.aliases.filter((alias) => lookUpAgent(agentSet.agents, alias) === agent);
    const unusable = { name, aliases, scope, source, description: "", access: "none" as const, tools: [], ignored: [] };
    if ("error" in agent) return { ...unusable, error: agent.error };
    if (!agent.file.enabled) return { ...unusable, ignored: ["the whole file: it is switched off."] };
    const agentConfig = agentConfigOf(loaded.layers, agentSet.agents, name);
    const { listing, switchedOffIn } = agentModelsOf(setup, agent, agentConfig);
    if (switchedOffIn) return { ...unusable, ignored: [`the whole file: it is switched off in ${switchedOffIn}.`] };
    const { access, tools, refused } = abilitiesOf({ file: agent.file, agentConfig, inherit: loaded.config.inherit });
    return {
      ...unusable,
      description: agent.file.description,
      ...listing,
      access,
      tools,
      ignored: [...agent.file.ignored, ...refused],
    };
  });
  const skipped = agentSet.skipped.map((reason) => `Skipped: ${reason}`);
  skipped.push(...subagentsWarnings(setup), ...notHonoured(setup));
  return {
    agents,
    warnings: [...loaded.warnings, ...agentSet.untrusted, ...misspeltAgentNames(loaded, agentSet), ...skipped],
  };
}

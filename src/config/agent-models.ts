import type { RunSettings } from "../core/protocol/api.ts";
import type { AgentListing } from "../core/protocol/setup.ts";
import { type OtherRunner, runnerModel } from "../core/run/runner.ts";
import { didYouMean } from "../core/text/suggest.ts";
import { type Agent, entriesFor, lookUpAgent, namesOf } from "./agents.ts";
import type { Config } from "./config.ts";
import type { AgentFile } from "./formats/agent-file.ts";
import { idleKeysIn, overridesIn, type SubagentsSettings } from "./formats/subagents-settings.ts";
import { familyOf, type ModelLimits, splitLevel, type WantedModels, wantedModels } from "./models.ts";
import { chooseRunner, runnerModelOf } from "./runners.ts";
import type { AgentConfig } from "./schema.ts";

/** Everything that has a say in an agent's models, apart from the call and the agent itself. */
export interface ModelSetup {
  config: Config;
  subagents: SubagentsSettings;
  agents: Agent[];
  preset?: string;
}

export interface AgentModels {
  runner: OtherRunner | undefined;
  models: WantedModels;
  escalation: WantedModels | undefined;
  listing: Pick<AgentListing, "model" | "modelNote">;
  /** The settings file that switches the agent off. */
  switchedOffIn: string | undefined;
}

type Layers<Values> = { path: string; values: Values }[];

/** The value that wins among layers, with its file. */
function last<Values, Key extends keyof Values>(layers: Layers<Values>, key: Key) {
  const layer = layers.findLast(({ values }) => values[key] !== undefined);
  return layer && { path: layer.path, value: layer.values[key] };
}

type UsableAgent = Pick<Agent, "name" | "scope"> & { file: AgentFile };

export function agentModelsOf(
  setup: ModelSetup,
  agent: UsableAgent,
  entry: AgentConfig,
  call: RunSettings = {},
): AgentModels {
  const { runner, file, configured } = chooseRunner(call, entry, agent.file);
  if (!runner) return piModelsOf(setup, { ...agent, file }, configured, call);
  const models = runnerModelOf(runner, [call, configured, file]);
  const escalate = call.escalate ?? configured.escalate ?? file.escalate;
  return {
    ...{ runner, models, listing: { model: runnerModel(runner, models.candidates[0]) } },
    escalation: escalate ? runnerModelOf(runner, [{ model: escalate }]) : undefined,
    switchedOffIn: piModelsOf(setup, agent, entry).switchedOffIn,
  };
}

/** In order of precedence: the call, the config, pi-subagents' overrides, the agent's file, pi-subagents' defaults. */
function piModelsOf(
  setup: ModelSetup,
  { name, scope, file }: UsableAgent,
  configured: AgentConfig,
  call: RunSettings = {},
): AgentModels {
  const { config, agents, preset } = setup;
  const { layers, provider = "" } = setup.subagents;
  const overrides = layers.flatMap(({ path, values }) =>
    [values.agentOverrides, values.agentOverridesByProvider?.[provider]]
      .flatMap((list) => entriesFor(list, agents, name))
      .map((override) => ({ path, values: override })),
  );
  const named = (value: string | false | undefined): string | undefined =>
    value && !/^inherit$/i.test(value) ? value : undefined;

  const defaultModel = last(layers, "defaultModel");
  const setting = last(overrides, "model") ?? (file.model || file.inheritsModel ? undefined : defaultModel);
  const model = setting ? named(setting.value) : file.model;
  const thinking = last(overrides, "thinking");
  const fallbacks = last(overrides, "fallbackModels");
  const preferred = (last(overrides, "defaultProvider") ?? last(layers, "defaultProvider"))?.value || undefined;
  const isOurs = (call.model ?? configured.model) !== undefined;
  const levelIn = (source: AgentConfig | RunSettings) => source.thinking ?? splitLevel(source.model ?? "")[1];
  const limitsFor = (byCall: unknown, byConfig: unknown): ModelLimits =>
    byCall === undefined && byConfig !== undefined ? {} : modelLimitsOf(setup, name, byCall !== undefined);

  const models: WantedModels = {
    ...wantedModels(config, preset, [
      call,
      configured,
      setting
        ? { model, origin: "subagents" }
        : { model, thinking: thinking ? undefined : file.thinking, origin: "file" },
      fallbacks
        ? { fallbackModels: fallbacks.value || [], origin: "subagents" }
        : { fallbackModels: file.fallbackModels, origin: "file" },
      // In pi-subagents, a model's `:level` wins over each of these.
      { thinking: (thinking?.value ?? file.thinking ?? last(layers, "defaultThinking")?.value) || undefined },
    ]),
    scopes: limitsFor(call.model, configured.model).scopes,
    ceiling: limitsFor(levelIn(call), levelIn(configured)).ceiling,
    provider: preferred,
    setIn: isOurs ? undefined : setting?.path,
    standIns: wantedModels(config, preset, [{ model: named(defaultModel?.value) }]).candidates,
  };
  const escalate = call.escalate ?? configured.escalate;
  const escalation = (escalate ?? file.escalate) && {
    ...wantedModels(config, preset, [{ model: escalate }, { model: file.escalate, origin: "file" }]),
    ...limitsFor(call.escalate, configured.escalate),
    provider: preferred,
  };

  // An entry in the file that sets `disableBuiltins`, or in a later one, keeps a built-in agent on.
  const bulk = scope === "built-in" ? last(layers, "disableBuiltins") : undefined;
  const isSpared = overrides.some(({ path }) => path === bulk?.path || path === layers.at(-1)?.path);
  const off = [last(overrides, "disabled"), isSpared ? undefined : bulk].find((one) => one?.value);
  const staysOn = name === "general" || entriesFor(config.agents, agents, name).length > 0;

  const familyNote = models.alias
    ? "your alias"
    : `if Pi has a login for one, or else ${named(defaultModel?.value) ?? "the caller's model"}`;
  const note = setting ? `set in ${setting.path}` : familyOf(model ?? "") && familyNote;
  return {
    runner: undefined,
    models,
    escalation: escalation || undefined,
    listing: { model: configured.model ?? model, modelNote: isOurs ? undefined : note },
    switchedOffIn: staysOn ? undefined : off?.path,
  };
}

/** pi-subagents' limits for an agent. A scope that is not strict refuses only a model that the call names. */
export function modelLimitsOf(
  { subagents: { layers }, agents }: Pick<ModelSetup, "subagents" | "agents">,
  name: string,
  isNamedByCall: boolean,
): ModelLimits {
  const { path = "", value: all = {} } = last(layers, "modelScope") ?? {};
  const scopes = [all, ...entriesFor(all.agents, agents, name)].flatMap(
    ({ allow, enforce = all.enforce, strict = all.strict }) =>
      enforce && allow ? [{ path, allow, refuses: strict || isNamedByCall }] : [],
  );
  const { path: ceilingPath = "", value: level } = last(layers, "maxThinking") ?? {};
  return { scopes, ceiling: level && { path: ceilingPath, level } };
}

/** The warnings that every run repeats, because each may mean that it is not on the model that was meant. */
export function subagentsWarnings({ subagents, agents }: ModelSetup): string[] {
  const misspelt = subagents.layers.flatMap(({ path, values }) =>
    overridesIn(values).flatMap(({ key, agent }) => {
      const hint = lookUpAgent(agents, agent) ? "" : didYouMean(agent, namesOf(agents));
      return hint ? [`${path}: subagents.${key} names no agent.${hint}`] : [];
    }),
  );
  return [...subagents.warnings, ...misspelt];
}

/** Names whatever in pi-subagents' settings has no effect. */
export function notHonoured({ subagents, agents }: ModelSetup): string[] {
  return subagents.layers.flatMap(({ path, values }) => {
    const entries = overridesIn(values).flatMap(({ key, agent, override }) => {
      const name = lookUpAgent(agents, agent)?.name;
      if (!name) return [`${key} (no such agent)`];
      return name === "general" && override.disabled ? [`${key}.disabled (general is the default agent)`] : [];
    });
    const keys = [...idleKeysIn(values), ...entries];
    return keys.length > 0 ? [`${path}: not honoured under "subagents": ${keys.join(", ")}`] : [];
  });
}

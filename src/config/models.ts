import { THINKING_LEVELS, type ThinkingLevel } from "../core/run/run.ts";
import type { Config } from "./config.ts";

/** pi-subagents' limits on models, each with the file that sets it. */
export interface ModelLimits {
  /** A model must match a pattern of each. Where a scope does not refuse, it warns. */
  scopes?: { path: string; allow: string[]; refuses: boolean }[];
  ceiling?: { path: string; level: ThinkingLevel };
}

/** The requested models, as written. Only Pi can resolve these names. */
export interface WantedModels extends ModelLimits {
  /** Empty for the caller's model, or Pi's default. */
  candidates: string[];
  alias?: string;
  /** The agent's file says `sonnet`, `opus` or `haiku`, and the config has an alias of that name. */
  aliasIsFamily?: boolean;
  fallbacks: string[];
  maxHops?: number;
  /** Wins over a level in a candidate's `:suffix`. */
  thinking?: ThinkingLevel;
  /** Applies where neither `thinking` nor a `:suffix` sets a level. */
  defaultThinking?: ThinkingLevel;
  /** The names among these that another tool's file gives, which are read as that tool reads them. */
  origins?: Map<string, Origin>;
  /** The provider that such a name prefers. */
  provider?: string;
  /** What takes the place of a family that has no login. By default the caller's model does. */
  standIns?: string[];
  /** The settings file that names the candidates. */
  setIn?: string;
}

type Origin = "file" | "subagents";

interface ModelSource {
  model?: string;
  thinking?: ThinkingLevel;
  fallbackModels?: string | string[];
  origin?: Origin;
}

/** The Claude family that the name is, such as `sonnet`. */
export function familyOf(name: string): string | undefined {
  return /^(sonnet|opus|haiku|fable)$/.exec(splitLevel(name.toLowerCase())[0])?.[0];
}

/**
 * `sources` are in order of precedence, the call first. A `:level` on a model overrides only the `thinking` of later
 * sources. A model named by the call gets no fallbacks, so a local model never falls back to a hosted one.
 */
export function wantedModels(config: Config, preset: string | undefined, sources: ModelSource[]): WantedModels {
  const index = sources.findIndex((source) => source.model !== undefined);
  const levelAmong = (some: ModelSource[]): ThinkingLevel | undefined => some.find((one) => one.thinking)?.thinking;
  const origins = new Map<string, Origin>();
  const read = (name: string, { origin }: ModelSource = {}): string[] => {
    const family = origin === "file" && familyOf(name);
    const alias = Object.keys(config.aliases ?? {})
      .map((key) => key.replace(/@.*/, ""))
      .find((key) => key.toLowerCase() === family);
    const spelt = family ? name.toLowerCase().replace(family, alias ?? family) : name;
    const models = expand(spelt, config, preset);
    if (origin && models.length === 1 && models[0] === spelt) origins.set(spelt, origin);
    return models;
  };
  const listing = index === 0 ? undefined : sources.find((source) => source.fallbackModels);
  const rest = {
    fallbacks: [listing?.fallbackModels ?? []].flat().flatMap((name) => read(name, listing)),
    maxHops: config.fallback?.maxHops,
    origins,
  };
  const model = sources[index]?.model;
  if (model === undefined) return { candidates: [], thinking: levelAmong(sources), ...rest };

  const candidates = read(model, sources[index]);
  const isAlias = candidates.length > 1 || candidates[0]?.toLowerCase() !== model.toLowerCase();
  return {
    candidates,
    alias: isAlias ? model : undefined,
    aliasIsFamily: isAlias && sources[index]?.origin === "file" && familyOf(model) !== undefined,
    thinking: levelAmong(sources.slice(0, index + 1)),
    defaultThinking: levelAmong(sources),
    ...rest,
  };
}

/** An alias may list other aliases. Its own name in its list means the model of that name. */
function expand(name: string, config: Config, preset: string | undefined, within: string[] = []): string[] {
  const [alias, level] = splitLevel(name);
  const aliases = config.aliases ?? {};
  const key = [`${alias}@${preset}`, alias].slice(preset ? 0 : 1).find((spelling) => Object.hasOwn(aliases, spelling));
  if (key === undefined || within.includes(key)) return [name];
  const models = [aliases[key] ?? []].flat().flatMap((entry) => expand(entry, config, preset, [...within, key]));
  return [...new Set(level ? models.map((model) => `${splitLevel(model)[0]}:${level}`) : models)];
}

export function splitLevel(name: string): [string, ThinkingLevel | undefined] {
  const level = THINKING_LEVELS.find((one) => name.endsWith(`:${one}`));
  return [level ? name.slice(0, -level.length - 1) : name, level];
}

export function presetsOf(config: Config): string[] {
  return [
    ...new Set(Object.keys(config.aliases ?? {}).flatMap((alias) => /^.+@([^@]+)$/.exec(alias)?.[1] ?? [])),
  ].sort();
}

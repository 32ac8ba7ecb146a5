import { THINKING_LEVELS, type ThinkingLevel } from "../core/run/run.ts";
import type { Config } from "./config.ts";

/** The requested models, as written. Only Pi can resolve these names. */
export interface WantedModels {
  /** Empty for the caller's model, or Pi's default. */
  candidates: string[];
  alias?: string;
  fallbacks: string[];
  maxHops?: number;
  /** Wins over a level in a candidate's `:suffix`. */
  thinking?: ThinkingLevel;
  /** Applies where neither `thinking` nor a `:suffix` sets a level. */
  defaultThinking?: ThinkingLevel;
}

interface ModelSource {
  model?: string;
  thinking?: ThinkingLevel;
  fallbackModels?: string | string[];
}

/**
 * `sources` are in order of precedence, the call first. A `:level` on a model overrides only the `thinking` of later
 * sources. A model named by the call gets no fallbacks, so a local model never falls back to a hosted one.
 */
export function wantedModels(config: Config, preset: string | undefined, sources: ModelSource[]): WantedModels {
  const index = sources.findIndex((source) => source.model !== undefined);
  const levelAmong = (some: ModelSource[]): ThinkingLevel | undefined => some.find((one) => one.thinking)?.thinking;
  const listed = index === 0 ? [] : (sources.find((source) => source.fallbackModels)?.fallbackModels ?? []);
  const rest = {
    fallbacks: [listed].flat().flatMap((name) => expand(name, config, preset)),
    maxHops: config.fallback?.maxHops,
  };
  const model = sources[index]?.model;
  if (model === undefined) return { candidates: [], thinking: levelAmong(sources), ...rest };

  const candidates = expand(model, config, preset);
  const alias = candidates.length === 1 && candidates[0] === model ? undefined : model;
  return {
    candidates,
    alias,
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

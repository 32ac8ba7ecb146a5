import { DeputyError } from "../core/errors.ts";
import type { RunSettings } from "../core/protocol/api.ts";
import type { ThinkingLevel } from "../core/run/run.ts";
import { type OtherRunner, type Runner, splitRunner } from "../core/run/runner.ts";
import type { AgentFile } from "./formats/agent-file.ts";
import { familyOf, splitLevel, type WantedModels } from "./models.ts";
import type { AgentConfig } from "./schema.ts";

interface Source {
  runner?: Runner;
  model?: string;
  thinking?: ThinkingLevel;
}

interface Chosen {
  runner: OtherRunner | undefined;
  file: AgentFile;
  configured: AgentConfig;
}

function runnerIn({ runner, model }: Source): Runner | undefined {
  const implied = splitRunner(model).runner;
  if (runner && implied && runner !== implied) throw new DeputyError(`${model} is no model of the runner ${runner}.`);
  return runner ?? implied;
}

/** Picks the runner, and drops the models that the agent's file and the config name in another program's terms. */
export function chooseRunner(call: RunSettings, configured: AgentConfig, file: AgentFile): Chosen {
  const ofFile = runnerIn(file) ?? "pi";
  const ofConfig = runnerIn(configured) ?? ofFile;
  const runner = runnerIn(call) ?? ofConfig;
  const fitted = <T extends Source>(source: T, own: Runner): T => {
    if (own === runner) return source;
    // Claude Code and Pi both know "sonnet" and its kin.
    const model = runner !== "codex" && familyOf(source.model ?? "") ? source.model : undefined;
    return { ...source, model, escalate: undefined };
  };
  return {
    runner: runner === "pi" ? undefined : runner,
    file: fitted(file, ofFile),
    configured: fitted(configured, ofConfig),
  };
}

/** A runner takes one name as it is, with no alias and no fallback. `sources` are in order of precedence. */
export function runnerModelOf(runner: OtherRunner, sources: Source[]): WantedModels {
  const place = sources.findIndex(({ model }) => model !== undefined);
  const given = sources[place]?.model;
  runnerIn({ runner, model: given });
  const [name, level] = splitLevel(given ?? "");
  const { model } = splitRunner(name);
  const thinking = sources
    .map((source, index) => source.thinking ?? (index === place ? level : undefined))
    .find(Boolean);
  return { candidates: model ? [model] : [], fallbacks: [], thinking };
}

import { splitLevel, type WantedModels } from "../../config/models.ts";
import { DeputyError } from "../../core/errors.ts";
import type { Caller } from "../../core/protocol/api.ts";
import type { ModelAnswer } from "../../core/protocol/host.ts";
import type { Plan } from "../../core/run/plan.ts";
import type { Resources } from "../resources.ts";
import { HostLost } from "./host.ts";
import { hostNeedsOf } from "./host-needs.ts";

const TRIES = 4;

export type ChainParts = Pick<Resources, "paths" | "hosts" | "settings">;

/**
 * Asks the caller's Pi which models are meant. An alias or a fallback that is unknown, has no login or cannot see the
 * run's `image` is skipped. A model that was named outright never is. `otherModels` need no login on this machine.
 */
export async function resolveChain(
  parts: ChainParts,
  caller: Caller,
  plan: Pick<Plan, "cwd" | "offline"> & Partial<Pick<Plan, "tools">>,
  wanted: WantedModels,
  { image, otherModels = [] }: { image?: string; otherModels?: string[] } = {},
): Promise<{ chain: Plan["chain"]; warnings: string[] }> {
  // Pi tells the commands that it runs which model it is on.
  const { PI_PROVIDER, PI_MODEL, PI_FALLBACK_DISABLE = "" } = caller.env;
  const callersModel = PI_PROVIDER && PI_MODEL ? `${PI_PROVIDER}/${PI_MODEL}` : undefined;
  const candidates = wanted.candidates.length > 0 ? wanted.candidates : [callersModel];

  const names = [...candidates, ...wanted.fallbacks];
  const here = await askHost(parts, caller, plan, names);
  const answers = here
    .map((answer, place) => ("error" in answer && amongOthers(names[place] ?? "", otherModels)) || answer)
    .map(
      (answer): ModelAnswer =>
        image && "model" in answer && !answer.vision
          ? { error: `${answer.model} cannot see images such as ${image}. Choose another model.` }
          : answer,
    );
  const errorsIn = (some: ModelAnswer[]): string[] =>
    some.flatMap((answer) => ("error" in answer ? [answer.error] : []));
  const choices = answers
    .filter((answer) => "model" in answer)
    .map(({ model, thinking, login }) => ({
      model,
      thinking: wanted.thinking ?? thinking ?? wanted.defaultThinking,
      login,
    }));
  const distinct = choices.filter(({ model }, index) => choices.findIndex((other) => other.model === model) === index);
  const unfit =
    plan.tools?.length && distinct.length > 1
      ? distinct.filter(({ model }) => parts.settings.get("verdict", model)?.tools === false)
      : [];
  const skipped = unfit.length < distinct.length ? unfit : [];
  const [first, ...others] = distinct.filter((choice) => !skipped.includes(choice));

  const errors = errorsIn(answers.slice(0, candidates.length));
  if (!first || errors.length === candidates.length) {
    const cause = errors.join(" ");
    throw new DeputyError(wanted.alias ? `No model of the alias "${wanted.alias}" can be used. ${cause}` : cause);
  }
  const hops = /^(true|1|yes)$/i.test(PI_FALLBACK_DISABLE) ? 0 : wanted.maxHops;
  const warnings = errorsIn(answers.slice(candidates.length)).map((error) => `Skipped a fallback model. ${error}`);
  for (const { model } of skipped) warnings.push(`Skipped ${model}, which failed the tool loop of deputy bench.`);
  return { chain: [first, ...others.slice(0, hops)], warnings };
}

function amongOthers(name: string, otherModels: string[]): ModelAnswer | undefined {
  const [model, thinking] = splitLevel(name);
  return otherModels.includes(model) ? { model, thinking, login: [], vision: true } : undefined;
}

async function askHost(
  { paths, hosts }: ChainParts,
  caller: Caller,
  plan: Pick<Plan, "cwd" | "offline">,
  models: (string | undefined)[],
): Promise<ModelAnswer[]> {
  for (let tries = 1; ; tries++) {
    const { host, release } = await hosts.lease(hostNeedsOf(paths, caller, { ...plan, ownProcess: false }), false);
    try {
      return await Promise.all(models.map((model) => host.resolveModel(model)));
    } catch (error) {
      if (!(error instanceof HostLost) || tries === TRIES) throw error;
    } finally {
      release();
    }
  }
}

import { splitLevel, type WantedModels } from "../../config/models.ts";
import { DeputyError } from "../../core/errors.ts";
import type { Caller } from "../../core/protocol/api.ts";
import type { NodeListing } from "../../core/protocol/cluster.ts";
import type { ModelAnswer } from "../../core/protocol/host.ts";
import type { Plan } from "../../core/run/plan.ts";
import type { ServiceContext } from "../context.ts";
import { HostLost } from "./host.ts";
import { hostNeedsOf } from "./host-needs.ts";

const TRIES = 4;

/**
 * Asks the caller's Pi which models are meant. An alias or a fallback that is unknown, has no login or cannot see the
 * run's `image` is skipped. A model that was named outright never is.
 */
export async function resolveChain(
  workshop: ServiceContext,
  caller: Caller,
  plan: Pick<Plan, "cwd" | "offline"> & Partial<Pick<Plan, "tools" | "remote">>,
  wanted: WantedModels,
  image?: string,
): Promise<{ chain: Plan["chain"]; warnings: string[] }> {
  // Pi tells the commands that it runs which model it is on.
  const { PI_PROVIDER, PI_MODEL, PI_FALLBACK_DISABLE = "" } = caller.env;
  const callersModel = PI_PROVIDER && PI_MODEL ? `${PI_PROVIDER}/${PI_MODEL}` : undefined;
  const candidates = wanted.candidates.length > 0 ? wanted.candidates : [callersModel];

  const names = [...candidates, ...wanted.fallbacks];
  const nodes = plan.remote ? await (await workshop.cluster()).nodes(caller) : [];
  const here = await askHost(workshop, caller, plan, names);
  const answers = here
    .map((answer, place) => ("error" in answer && onNodes(names[place] ?? "", nodes)) || answer)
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
      ? distinct.filter(({ model }) => workshop.settings.get("verdict", model)?.tools === false)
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

/** A remote run needs no login on this machine, if it spells out a model that a node has. */
function onNodes(name: string, nodes: NodeListing[]): ModelAnswer | undefined {
  const [model, thinking] = splitLevel(name);
  return nodes.some(({ models }) => models.includes(model)) ? { model, thinking, login: [], vision: true } : undefined;
}

async function askHost(
  { paths, hosts }: ServiceContext,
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

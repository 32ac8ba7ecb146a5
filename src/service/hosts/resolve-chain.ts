import type { ModelLimits, WantedModels } from "../../config/models.ts";
import { DeputyError } from "../../core/errors.ts";
import type { Caller } from "../../core/protocol/api.ts";
import type { ModelAnswer } from "../../core/protocol/host.ts";
import type { Plan } from "../../core/run/plan.ts";
import { THINKING_LEVELS } from "../../core/run/run.ts";
import { modelPattern } from "../../scheduler/pools.ts";
import type { Resources } from "../resources.ts";
import { type Host, HostLost } from "./host.ts";
import { hostNeedsOf } from "./host-needs.ts";
import { ModelNames } from "./model-names.ts";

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

  const { found, inherited, notes } = await askHost(parts, caller, plan, async (host) => {
    const names = new ModelNames(host, wanted, callersModel, otherModels);
    const found = await Promise.all([...candidates, ...wanted.fallbacks].map((name) => names.resolve(name)));
    return { found, inherited: await names.inherited(), notes: names.notes };
  });
  const answers = found.map((answer): ModelAnswer => {
    if ("error" in answer) return answer;
    if (image && !answer.vision)
      return { error: `${answer.model} cannot see images such as ${image}. Choose another model.` };
    const breach = scopeBreach(answer.model, wanted, inherited);
    if (breach?.refuses) return { error: breach.text };
    if (breach) notes.add(breach.text);
    return answer;
  });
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
    const cause = `${errors.join(" ")}${wanted.setIn ? ` The model is set under "subagents" in ${wanted.setIn}.` : ""}`;
    throw new DeputyError(wanted.alias ? `No model of the alias "${wanted.alias}" can be used. ${cause}` : cause);
  }
  const hops = /^(true|1|yes)$/i.test(PI_FALLBACK_DISABLE) ? 0 : wanted.maxHops;
  const warnings = errorsIn(answers.slice(candidates.length)).map((error) => `Skipped a fallback model. ${error}`);
  for (const { model } of skipped) warnings.push(`Skipped ${model}, which failed the tool loop of deputy bench.`);
  const chain: Plan["chain"] = [first, ...others.slice(0, hops)];
  if (wanted.aliasIsFamily)
    notes.add(`The agent's file asks for ${wanted.alias}. That means your alias of that name, so ${first.model}.`);
  const { ceiling } = wanted;
  for (const choice of chain) {
    if (!ceiling || THINKING_LEVELS.indexOf(choice.thinking ?? "off") <= THINKING_LEVELS.indexOf(ceiling.level))
      continue;
    notes.add(
      `Thinking is ${ceiling.level}, not ${choice.thinking}, because of subagents.maxThinking in ${ceiling.path}.`,
    );
    choice.thinking = ceiling.level;
  }
  return { chain, warnings: [...notes, ...warnings] };
}

function scopeBreach(model: string, { scopes = [] }: ModelLimits, inherited: string | undefined) {
  const allows = (pattern: string): boolean =>
    pattern === "inherit" || pattern === "scoped" ? model === inherited : modelPattern(pattern).test(model);
  const broken = scopes.filter(({ allow }) => !allow.some(allows));
  const scope = broken.find(({ refuses }) => refuses) ?? broken[0];
  if (!scope) return undefined;
  const text = `${model} is outside subagents.modelScope in ${scope.path}, which allows ${scope.allow.join(", ")}.`;
  return { text, refuses: scope.refuses };
}

async function askHost<Answer>(
  { paths, hosts }: ChainParts,
  caller: Caller,
  plan: Pick<Plan, "cwd" | "offline">,
  ask: (host: Host) => Promise<Answer>,
): Promise<Answer> {
  for (let tries = 1; ; tries++) {
    const { host, release } = await hosts.lease(hostNeedsOf(paths, caller, { ...plan, ownProcess: false }), false);
    try {
      return await ask(host);
    } catch (error) {
      if (!(error instanceof HostLost) || tries === TRIES) throw error;
    } finally {
      release();
    }
  }
}

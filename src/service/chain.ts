import type { WantedModels } from "../config/planning.ts";
import type { Caller } from "../core/api.ts";
import { DeputyError } from "../core/errors.ts";
import type { ResolvedModel } from "../core/host-protocol.ts";
import type { Plan } from "../core/plan.ts";
import { hostNeedsOf } from "./host-needs.ts";
import type { Workshop } from "./supervisor.ts";

export interface Chain {
  chain: Plan["chain"];
  loginVariables: string[];
  vision: boolean;
}

/** Asks the caller's Pi which models are meant. An alias skips those that are unknown or have no login. */
export async function resolveChain(
  { paths, hosts }: Workshop,
  caller: Caller,
  plan: Pick<Plan, "cwd" | "offline">,
  wanted: WantedModels,
): Promise<Chain> {
  // Pi tells the commands that it runs which model it is on.
  const { PI_PROVIDER, PI_MODEL } = caller.env;
  const callersModel = PI_PROVIDER && PI_MODEL ? `${PI_PROVIDER}/${PI_MODEL}` : undefined;
  const candidates = wanted.candidates.length > 0 ? wanted.candidates : [callersModel];

  const { host, release } = await hosts.lease(hostNeedsOf(paths, caller, { ...plan, ownProcess: false }), false);
  const answers = await Promise.all(candidates.map((model) => host.resolveModel(model))).finally(release);
  const [first, ...others] = answers.filter((answer) => "model" in answer);
  if (!first) {
    const errors = answers.flatMap((answer) => ("error" in answer ? [answer.error] : [])).join(" ");
    throw new DeputyError(wanted.alias ? `No model of the alias "${wanted.alias}" can be used. ${errors}` : errors);
  }

  const choiceOf = ({ model, thinking }: ResolvedModel): Plan["chain"][0] => ({
    model,
    thinking: wanted.thinking ?? thinking ?? wanted.defaultThinking,
  });
  return {
    chain: [choiceOf(first), ...others.map(choiceOf)],
    loginVariables: first.loginVariables,
    vision: first.vision,
  };
}

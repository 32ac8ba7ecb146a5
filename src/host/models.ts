import type { Api, Model } from "@earendil-works/pi-ai";
import { type ModelRuntime, resolveCliModel } from "@earendil-works/pi-coding-agent";
import type { ModelAnswer } from "../core/protocol/host.ts";
import type { CatalogueEntry } from "../core/run/plan.ts";
import type { ThinkingLevel } from "../core/run/run.ts";
import { didYouMean } from "../core/text/suggest.ts";
import { loginVariablesOf } from "./logins.ts";
import { fetchModelLists } from "./model-lists.ts";
import type { HostPi } from "./pi.ts";

type AnyModel = Model<Api>;

const LOG_IN = "Start pi and enter /login, or set the provider's API key in the environment.";
const NO_LOGIN = `Pi has no login. ${LOG_IN}`;

export const nameOf = (model: AnyModel): string => `${model.provider}/${model.id}`;

/** Provider ids can hold slashes too, so every split is tried. */
export function findModel(runtime: ModelRuntime, name: string): AnyModel | undefined {
  const splits = [...name.matchAll(/\//g)].map(({ index }) => [name.slice(0, index), name.slice(index + 1)] as const);
  return splits.map(([provider, id]) => runtime.getModel(provider, id)).find((model) => model !== undefined);
}

/** Resolves as Pi's `--model` does, but refuses where Pi would guess. No `wanted` means Pi's default. */
export async function resolveModel(pi: HostPi, wanted: string | undefined): Promise<ModelAnswer> {
  const { runtime } = pi;
  if (wanted === undefined) {
    const model = pi.defaultModel;
    if (!model || !runtime.hasConfiguredAuth(model.provider)) return { error: NO_LOGIN };
    return describe(runtime, model, pi.defaultThinking);
  }
  const listed = resolveListed(runtime, wanted);
  if (listed) return listed;
  const failures = await fetchModelLists(runtime);
  return resolveListed(runtime, wanted) ?? unknownModel(wanted, runtime.getAvailableSnapshot(), failures);
}

/** Undefined if Pi's lists hold no such model. */
function resolveListed(runtime: ModelRuntime, wanted: string): ModelAnswer | undefined {
  const usable = runtime.getAvailableSnapshot();
  const { model, thinkingLevel, error } = resolveCliModel({ cliModel: wanted, modelRuntime: runtime });
  // Pi has no error code for a tie. The contract test checks this wording.
  if (error?.includes("ambiguous")) {
    return { error: usable.length === 0 ? NO_LOGIN : error.replace("--provider or ", "") };
  }
  // For an unknown id of a known provider, Pi makes up a model that is in no catalogue.
  if (!model || !runtime.getModel(model.provider, model.id)) return undefined;

  const typedName = (thinkingLevel ? wanted.replace(/:\w+\s*$/, "") : wanted).trim().toLowerCase();
  const prefix = `${model.provider.toLowerCase()}/`;
  const fragment = typedName.startsWith(prefix) ? typedName.slice(prefix.length) : typedName;
  const isExact = [fragment, typedName].includes(model.id.toLowerCase());
  if (!runtime.hasConfiguredAuth(model.provider)) {
    // For a part of an id, Pi picks any provider that matches, such as Amazon Bedrock for `sonnet`.
    const lacking =
      isExact || fragment !== typedName
        ? `${model.provider}, the provider of ${nameOf(model)}`
        : `any model that matches "${wanted}". "deputy models" lists those that it has one for`;
    return { error: `Pi has no login for ${lacking}. ${LOG_IN}` };
  }
  if (isExact) return describe(runtime, model, thinkingLevel);

  if (!matches(model, fragment)) return undefined;
  const inScope = usable.filter((other) => fragment === typedName || other.provider === model.provider);
  const otherMatches = inScope.filter((other) => matches(other, fragment) && !isVariantOf(other, model));
  if (otherMatches.length === 0) return describe(runtime, model, thinkingLevel);
  const names = [model, ...otherMatches].map(nameOf);
  const listed = `${names.slice(0, 6).join(", ")}${names.length > 6 ? ", …" : ""}`;
  return { error: `Model "${wanted}" is ambiguous: ${listed}. Name one of them.` };
}

/** Matches a part of a model's id or name, but not a part of a number: `m-1` does not match `m-10`. */
function matches(model: AnyModel, fragment: string): boolean {
  return [model.id, model.name].some((text) => {
    const index = text.toLowerCase().indexOf(fragment);
    return index >= 0 && !/^\d\d$/.test(`${fragment.at(-1)}${text[index + fragment.length]}`);
  });
}

/** Another version or flavour of the same model, so that `sonnet` can mean the newest plain Sonnet as it does in Pi. */
function isVariantOf(other: AnyModel, model: AnyModel): boolean {
  const words = (id: string): string[] => id.toLowerCase().match(/[a-z]+/g) ?? [];
  return words(model.id).every((word) => word === "latest" || words(other.id).includes(word));
}

function unknownModel(wanted: string, usable: readonly AnyModel[], failures: string[]): ModelAnswer {
  const names = usable.flatMap((model) => [nameOf(model), model.id]);
  const hint = usable.length + failures.length === 0 ? ` ${NO_LOGIN}` : didYouMean(wanted, names);
  return {
    error: [`There is no model "${wanted}".${hint || ' "pi --list-models" lists them.'}`, ...failures].join(" "),
  };
}

function describe(runtime: ModelRuntime, model: AnyModel, thinking: ThinkingLevel | undefined): ModelAnswer {
  return {
    model: nameOf(model),
    thinking,
    vision: model.input.includes("image"),
    login: loginVariablesOf(runtime, model.provider),
  };
}

export async function catalogueOf(runtime: ModelRuntime): Promise<CatalogueEntry[]> {
  await fetchModelLists(runtime);
  return runtime.getAvailableSnapshot().map((model) => ({
    model: nameOf(model),
    context: model.contextWindow,
    price: { input: model.cost.input, output: model.cost.output },
    vision: model.input.includes("image"),
  }));
}

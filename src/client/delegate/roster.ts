import type { AgentListing, ModelListing, Roster } from "../../core/protocol/setup.ts";
import { oneLine } from "../../core/text/text.ts";
import { jsonBytesOf, largest } from "./fit.ts";

/** What the list may add to the tool's definition, and the part of that for models. */
const ROSTER_BYTES = 990;
const MODELS = { bytes: 380, most: 3 };

export type Priced = Pick<ModelListing, "model" | "price"> & { configured?: boolean };

/** The agents that the user has added or given a model, the aliases, and models that cost less than `own`, the default. */
export function describeRoster({ agents, aliases }: Roster, models: Priced[], own?: string): string {
  const limit = costOf(models.find(({ model }) => model === own));
  const cheap = models.filter((one) => one.model === own || costOf(one) < limit);
  const choices = describeModels(aliases, models, cheap, own, MODELS);
  const theirs = agents.filter(({ scope, model }) => scope !== "built-in" || model);
  return [describeAgents("The user's agents", theirs, ROSTER_BYTES - jsonBytesOf(choices)), choices]
    .filter(Boolean)
    .join("\n");
}

/** As the room shrinks, descriptions get shorter, then only names are left, and then only the first of those. */
function describeAgents(title: string, all: AgentListing[], bytes: number): string {
  const agents = all.filter(isUsable);
  if (agents.length === 0) return "";
  const fits = (text: string): boolean => jsonBytesOf(text) <= bytes;
  const described = (length: number): string =>
    [`${title}:`, ...agents.map((agent) => describeAgent(agent, length))].join("\n");
  if (fits(described(0))) return largest(200, described, fits);
  const named = (count: number): string => {
    const names = agents.slice(0, count).map(({ name }) => oneLine(name, 100));
    return `${title}: ${names.join(", ")}${count < agents.length ? ` and ${agents.length - count} more` : ""}`;
  };
  return largest(agents.length, named, fits);
}

/** An agent that is switched off is listed with nothing but that reason. */
export const isUsable = ({ error, ignored }: AgentListing): boolean =>
  !error && !ignored[0]?.startsWith("the whole file");

export function describeAgent({ name, access, model, description }: AgentListing, length: number): string {
  const head = `${oneLine(name, 100)} (${[access, model && oneLine(model, 60)].filter(Boolean).join(", ")})`;
  return length < 15 || !description ? head : `${head} ${oneLine(description, length)}`;
}

/** A model without a price may be anything, so it never counts as cheap. */
const costOf = (entry?: Priced): number => (entry ? entry.price.input + entry.price.output : 0) || Infinity;

/** Every alias, and up to `most` of `offered`. `models` has the prices. */
export function describeModels(
  aliases: Roster["aliases"],
  models: Priced[],
  offered: Priced[],
  own: string | undefined,
  { bytes, most }: { bytes: number; most: number },
): string {
  const find = (name = ""): Priced | undefined =>
    models.find(({ model }) => [name, name.replace(/:\w+$/, "")].some((one) => `/${model}`.endsWith(`/${one}`)));
  const byCost = (a?: Priced, b?: Priced): number => costOf(a) - costOf(b) || 0;
  const priced = (label: string, entry?: Priced): string =>
    oneLine(label, 100) + (entry && costOf(entry) < Infinity ? ` $${entry.price.input}/${entry.price.output}` : "");
  const aliased = aliases
    .map(({ name, model }) => ({ label: model ? `${name}=${model}` : name, entry: find(model) }))
    .sort((a, b) => byCost(a.entry, b.entry));
  // A catalogue can hold hundreds. The user's picks and the default's provider are likeliest to be wanted, and of models
  // with one price the last by name is usually the newest.
  const rank = ({ model, configured }: Priced): number =>
    configured ? 0 : model.split("/")[0] === own?.split("/")[0] ? 1 : 2;
  const others = offered
    .filter((one) => one.model !== own && !aliased.some(({ entry }) => entry === one))
    .sort((a, b) => rank(a) - rank(b) || byCost(a, b) || b.model.localeCompare(a.model))
    .filter((one, place, all) => all.length <= most || one.configured || byCost(one, all[place - 1]) !== 0)
    .slice(0, most)
    .sort(byCost);
  const choices = [
    ...aliased.map(({ label, entry }) => priced(label, entry)),
    ...others.map((entry) => priced(entry.model, entry)),
  ];
  if (choices.length === 0) return "";
  const title = `Aliases and models, $ per M tokens in/out${costOf(find(own)) < Infinity ? ` (${priced("default", find(own))})` : ""}`;
  const listed = (count: number): string => `${title}: ${choices.slice(0, count).join(", ")}`;
  return largest(choices.length, listed, (text) => jsonBytesOf(text) <= bytes);
}

import { familyOf, splitLevel, type WantedModels } from "../../config/models.ts";
import type { ModelAnswer } from "../../core/protocol/host.ts";
import type { Host } from "./host.ts";
import { pickBySpelling, pickOfFamily } from "./pick-model.ts";

const FRESH_MS = 10_000;
/** The runs of a batch share one list, since asking for it can reach a local server. */
const lists = new WeakMap<Host, { until: number; models: Promise<string[]> }>();

/** Turns the names of one run's models into models. */
export class ModelNames {
  /** What each family was taken to mean. */
  readonly notes = new Set<string>();
  readonly #host: Host;
  readonly #wanted: WantedModels;
  readonly #callersModel: string | undefined;
  readonly #nodeModels: string[];

  constructor(host: Host, wanted: WantedModels, callersModel: string | undefined, nodeModels: string[]) {
    this.#host = host;
    this.#wanted = wanted;
    this.#callersModel = callersModel;
    this.#nodeModels = nodeModels;
  }

  /** No `name` means Pi's default. */
  async resolve(name: string | undefined, origin = this.#wanted.origins?.get(name ?? "")): Promise<ModelAnswer> {
    if (!name || !origin) return await this.#ask(name);
    const [bare, level] = splitLevel(name);
    const family = origin === "file" && familyOf(name);
    const provider = this.#wanted.provider ?? (origin === "file" ? undefined : (await this.inherited())?.split("/")[0]);
    const isLoose = origin === "subagents" || provider !== undefined;
    const answer = family
      ? await this.#resolveFamily(family)
      : await this.#ask((isLoose && pickBySpelling(bare, await this.#listed(), provider)) || bare);
    return level && "model" in answer ? { ...answer, thinking: level } : answer;
  }

  /** The caller's model, or Pi's default. */
  async inherited(): Promise<string | undefined> {
    if (this.#callersModel) return this.#callersModel;
    const answer = await this.#ask(undefined);
    return "model" in answer ? answer.model : undefined;
  }

  async #resolveFamily(family: string): Promise<ModelAnswer> {
    const { provider, standIns = [] } = this.#wanted;
    const member = pickOfFamily(family, await this.#listed(), await this.inherited(), provider);
    const answers = member ? [] : await Promise.all(standIns.map((name) => this.resolve(name, "subagents")));
    const answer =
      answers.find((one) => "model" in one) ?? answers[0] ?? (await this.#ask(member ?? this.#callersModel));
    const lack = this.#nodeModels.length > 0 ? "No node has one" : "Pi has no login for one";
    const standIn = standIns.length > 0 ? "subagents.defaultModel" : "the caller's model";
    const meaning = `The agent's file asks for ${family}. ${member ? "That means" : `${lack}, so it means ${standIn},`}`;
    if ("model" in answer) this.notes.add(`${meaning} ${answer.model}.`);
    return answer;
  }

  async #ask(name: string | undefined): Promise<ModelAnswer> {
    const answer = await this.#host.resolveModel(name);
    const [model, thinking] = splitLevel(name ?? "");
    return "error" in answer && this.#nodeModels.includes(model)
      ? { model, thinking, login: [], vision: true }
      : answer;
  }

  /** A remote run waits until a node has its model, so it picks among the nodes' models. */
  async #listed(): Promise<string[]> {
    if (this.#nodeModels.length > 0) return this.#nodeModels;
    const known = lists.get(this.#host);
    if (known && known.until > Date.now()) return await known.models;
    const models = this.#host.catalogue().then((entries) => entries.map(({ model }) => model));
    lists.set(this.#host, { until: Date.now() + FRESH_MS, models });
    return await models;
  }
}

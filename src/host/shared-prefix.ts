import { hash } from "node:crypto";
import type { Api, Message, Model, StreamOptions } from "@earendil-works/pi-ai";
import type { SharedPrefix } from "../core/protocol/host.ts";
import { nameOf } from "./models.ts";

/** About 1,024 tokens, below which providers cache nothing. */
const MIN_CHARS = 4000;

/** The prompt and tools that a worker has in common with others, for as long as they are most of its requests. */
export class PrefixTracker {
  #chars = 0;
  /** The model that the shared cache key is for, if its provider routes by one. */
  #keyedModel: string | undefined;

  /** Describes the prefix of a conversation's first request, if its provider would charge less for reading it again. */
  first(model: Model<Api>, messages: Message[]): SharedPrefix | undefined {
    const { provider, id, api, baseUrl, cost } = model;
    const [system, ...others] = messages;
    // Codex's servers route by a header with the session's own id, so its sessions share nothing.
    const isCheaper = cost.cacheRead > 0 && cost.cacheRead < cost.input && api !== "openai-codex-responses";
    if (!isCheaper || system?.role !== "system" || others.some(({ role }) => role === "assistant")) return undefined;
    const prefix = JSON.stringify([provider, id, { ...system, timestamp: 0 }]);
    this.#chars = prefix.length;
    const isKeyed = api.endsWith("openai-responses") || baseUrl.includes("api.openai.com");
    if (isKeyed) this.#keyedModel = nameOf(model);
    const isWorthIt = prefix.length >= MIN_CHARS && (!isKeyed || this.#isMostOf(messages));
    return isWorthIt ? { digest: hash("sha256", prefix), isKeyed } : undefined;
  }

  /** Whether a request takes the shared cache key. Workers were counted for that key only on their first model. */
  sharesKey(model: Model<Api>, messages: Message[]): boolean {
    return nameOf(model) === this.#keyedModel && this.#isMostOf(messages);
  }

  /** A longer conversation gains more from a cache key of its own, which no other worker's requests can overflow. */
  #isMostOf(messages: Message[]): boolean {
    const own = (): number => JSON.stringify(messages.slice(1).map(({ content }) => content)).length;
    if (this.#chars > 0 && own() > this.#chars) this.#chars = 0;
    return this.#chars > 0;
  }
}

type OnPayload = StreamOptions["onPayload"];

/** Replaces the session's own cache key in a request that has one. Extensions see the request afterwards. */
export function withCacheKey(onPayload: OnPayload, key: string | undefined): OnPayload {
  if (!key) return onPayload;
  return (payload, model) => {
    const body = payload as { prompt_cache_key?: string };
    body.prompt_cache_key &&= key;
    return onPayload?.(payload, model);
  };
}

import { hash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { ModelRequest, Script } from "../src/demo/scripted-model.ts";

const CHARS_PER_TOKEN = 4;
const MIN_TOKENS = 1024;
const FIRST_TOKEN_MS = 400;
/** Prices are relative to that of one uncached input token. */
const [READ, WRITE, OUTPUT] = [0.1, 1.25, 5];

/** The beginnings of a request that end where a tool or a message does. */
interface Prefix {
  digest: string;
  tokens: number;
  isMarked: boolean;
}

/** What a request's input costs, and the cache entries that exist once its reply begins. */
type Rules = (request: ModelRequest, prefixes: Prefix[], cache: Set<string>) => { cost: number; adds: string[] };

export interface CachingProvider {
  script: Script;
  /** Changes to the model's entry in `models.json`. */
  model(baseUrl: string): object;
  bill(): number;
}

function prefixesOf({ body: { tools = [], messages } }: ModelRequest): Prefix[] {
  let text = "";
  return [...tools, ...messages].map((part) => {
    // A marked message has its text in a block, and is otherwise the same.
    const plain = JSON.stringify(part, (key, value) =>
      key === "cache_control"
        ? undefined
        : key === "content" && Array.isArray(value)
          ? value.map((block) => block.text).join("")
          : value,
    );
    text += plain;
    const isMarked = JSON.stringify(part).includes('"cache_control"');
    return { digest: hash("sha256", text), tokens: text.length / CHARS_PER_TOKEN, isMarked };
  });
}

/** Only marked prefixes are stored, at a higher price. */
const anthropic = (): Rules => (_request, prefixes, cache) => {
  const total = prefixes.at(-1)?.tokens ?? 0;
  const read = prefixes.findLast(({ digest }) => cache.has(digest))?.tokens ?? 0;
  const marked = prefixes.filter(({ isMarked, tokens }) => isMarked && tokens >= MIN_TOKENS);
  const stored = Math.max(read, marked.at(-1)?.tokens ?? 0);
  return { cost: READ * read + WRITE * (stored - read) + total - stored, adds: marked.map(({ digest }) => digest) };
};

/** Every prefix is stored for free, on the machine that the cache key leads to. That takes 15 requests, and then another does. */
function openAi(): Rules {
  const requestsByKey = new Map<unknown, number>();
  return ({ body }, prefixes, cache) => {
    const key = Reflect.get(body, "prompt_cache_key");
    const count = requestsByKey.get(key) ?? 0;
    requestsByKey.set(key, count + 1);
    const entryOf = ({ digest }: Prefix): string => `${key} ${Math.floor(count / 15)} ${digest}`;
    const long = prefixes.filter(({ tokens }) => tokens >= MIN_TOKENS);
    const found = long.findLast((prefix) => cache.has(entryOf(prefix)))?.tokens ?? 0;
    const read = found - (found % 128);
    return { cost: READ * read + (prefixes.at(-1)?.tokens ?? 0) - read, adds: long.map(entryOf) };
  };
}

const KINDS = {
  Anthropic: { rules: anthropic, model: () => ({ compat: { cacheControlFormat: "anthropic" } }) },
  // Pi sends a cache key only to an address with this name in it.
  OpenAI: { rules: openAi, model: (baseUrl: string) => ({ baseUrl: `${baseUrl}/api.openai.com` }) },
};
export const CACHING_KINDS = Object.keys(KINDS) as (keyof typeof KINDS)[];

/** Bills the replies of `script` as that provider's docs on prompt caching say. */
export function cachingProvider(kind: keyof typeof KINDS, script: Script): CachingProvider {
  const rules = KINDS[kind].rules();
  const cache = new Set<string>();
  let bill = 0;
  return {
    bill: () => bill,
    model: (baseUrl) => ({
      cost: { input: 1, output: OUTPUT, cacheRead: READ, cacheWrite: WRITE },
      ...KINDS[kind].model(baseUrl),
    }),
    async script(request) {
      const { cost, adds } = rules(request, prefixesOf(request), cache);
      await sleep(FIRST_TOKEN_MS);
      for (const entry of adds) cache.add(entry);
      const reply = await script(request);
      bill += cost + (OUTPUT * JSON.stringify(reply).length) / CHARS_PER_TOKEN;
      return reply;
    },
  };
}

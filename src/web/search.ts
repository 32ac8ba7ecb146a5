import { parseHTML } from "linkedom";
import { type Dispatcher, fetch, type RequestInit } from "undici";
import { SEARCH_PROVIDERS, type SearchProvider, type SearchSettings } from "../core/protocol/web.ts";
import { oneLine } from "../core/text/text.ts";
import type { Variables } from "../core/variables.ts";
import { bodyOf, reasonOf, USER_AGENT } from "./download.ts";

const PROVIDER_LIMIT_MS = 14_000;
const SNIPPET_CHARS = 600;

interface Hit {
  title?: string | null;
  url: string;
  snippet?: string;
}

interface Provider {
  request(query: string, count: number, key: string): [url: string, init: RequestInit];
  /** Throws for a reply that is not a list of results, even an empty one. */
  hits(body: string): Hit[];
}

const post = (headers: Variables, body: object): RequestInit => ({
  method: "POST",
  headers: { ...headers, "content-type": "application/json" },
  body: JSON.stringify(body),
});

function listIn<T>(value: unknown): T[] {
  if (!Array.isArray(value)) throw new Error("Its reply holds no list of results.");
  return value;
}

const plain = (html = ""): string => parseHTML(`<p>${html}</p>`).document.querySelector("p")?.textContent ?? "";

const PROVIDERS: Record<SearchProvider, Provider> = {
  exa: {
    request: (query, numResults, key) => [
      "https://api.exa.ai/search",
      post({ "x-api-key": key }, { query, numResults, contents: { highlights: { maxCharacters: SNIPPET_CHARS } } }),
    ],
    hits: (body) =>
      listIn<Hit & { highlights?: string[] }>(JSON.parse(body).results).map((hit) => ({
        ...hit,
        snippet: hit.highlights?.join(" … "),
      })),
  },

  // The Search API. Sonar's chat completions were retired in September 2026.
  perplexity: {
    request: (query, count, key) => [
      "https://api.perplexity.ai/search",
      post({ authorization: `Bearer ${key}` }, { query, max_results: count, max_tokens_per_page: 256 }),
    ],
    hits: (body) => listIn(JSON.parse(body).results),
  },

  brave: {
    request(query, count, key) {
      if (query.length > 400 || query.split(" ").length > 50)
        throw new Error("It takes up to 400 characters and 50 words.");
      const search = new URLSearchParams({ q: query, count: String(count), text_decorations: "false" });
      return [
        `https://api.search.brave.com/res/v1/web/search?${search}`,
        { headers: { "x-subscription-token": key, accept: "application/json" } },
      ];
    },
    hits(body) {
      const { type, web } = JSON.parse(body);
      // With nothing found there is no `web`.
      const found = listIn<{ title: string; url: string; description?: string }>(
        web?.results ?? (type === "search" && []),
      );
      return found.map(({ title, url, description }) => ({ title: plain(title), url, snippet: plain(description) }));
    },
  },

  duckduckgo: {
    request: (query) => [
      `https://html.duckduckgo.com/html/?${new URLSearchParams({ q: query })}`,
      { headers: { "user-agent": USER_AGENT } },
    ],
    hits(body) {
      const { document } = parseHTML(body);
      const hits = [...document.querySelectorAll(".result:not(.result--ad)")].flatMap((result) => {
        const link = result.querySelector("a.result__a");
        const target = link && URL.parse(link.getAttribute("href") ?? "", "https://duckduckgo.com");
        const snippet = result.querySelector(".result__snippet")?.textContent ?? "";
        return target
          ? [{ title: link.textContent, url: target.searchParams.get("uddg") ?? target.href, snippet }]
          : [];
      });
      if (hits.length > 0 || document.querySelector(".no-results, .result--no-result")) return hits;
      throw new Error(
        "It sent a block page, or another that holds no results. A key for another provider avoids this.",
      );
    },
  },
};

/** `auto` tries each provider that has a key, then DuckDuckGo. A named one goes first. */
export async function search(
  { query: asked, count, settings }: { query: string; count: number; settings: SearchSettings },
  env: Partial<Variables>,
  dispatcher: Dispatcher,
): Promise<{ source: string; text: string }> {
  const query = asked.replace(/\s+/g, " ").trim();
  if (query === "" || query.length > 2000) throw new Error("Give a query of 1 to 2,000 characters.");
  const variableOf = (name: string): string => `${name.toUpperCase()}_API_KEY`;
  const keyOf = (name: SearchProvider): string => (env[variableOf(name)] || settings.apiKeys?.[name] || "").trim();
  const isUsable = (name: SearchProvider): boolean => name === "duckduckgo" || keyOf(name) !== "";
  const chosen = SEARCH_PROVIDERS.filter((name) => name === settings.provider);
  const order = [...new Set([...chosen, ...SEARCH_PROVIDERS.filter(isUsable)])];

  const failures: string[] = [];
  for (const name of settings.fallback === false ? order.slice(0, 1) : order) {
    try {
      if (!isUsable(name)) throw new Error(`There is no key. Set ${variableOf(name)}.`);
      const [url, init] = PROVIDERS[name].request(query, count, keyOf(name));
      const response = await fetch(url, {
        ...init,
        dispatcher,
        redirect: "error",
        signal: AbortSignal.timeout(PROVIDER_LIMIT_MS),
      });
      const body = (await bodyOf(response)).toString();
      if (!response.ok) throw new Error(`Status ${response.status}. ${body.startsWith("{") ? body : ""}`);
      const hits = PROVIDERS[name].hits(body).slice(0, count).map(describeHit);
      return { source: name, text: [...failures, hits.join("\n\n") || "Nothing was found."].join("\n") };
    } catch (error) {
      // Mask the key, which a provider may repeat in its error.
      failures.push(oneLine(`${name} failed: ${reasonOf(error).replaceAll(keyOf(name) || "\0", "[key]")}`, 300));
    }
  }
  throw new Error(failures.join("\n"));
}

function describeHit({ title, url, snippet }: Hit, index: number): string {
  return [`${index + 1}. ${oneLine(title ?? "", 200)}`, oneLine(url, 2000), oneLine(snippet ?? "", SNIPPET_CHARS)]
    .join("\n")
    .trim();
}

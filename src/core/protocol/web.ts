export const WEB_TOOLS = ["web_search", "fetch_content"];
export const SEARCH_PROVIDERS = ["exa", "perplexity", "brave", "duckduckgo"] as const;
export type SearchProvider = (typeof SEARCH_PROVIDERS)[number];

export interface SearchSettings {
  provider?: SearchProvider | "auto";
  fallback?: boolean;
  apiKeys?: Partial<Record<SearchProvider, string>>;
}

export type WebRequest = { url: string } | { query: string; count: number; settings: SearchSettings };
export type WebReply = { source: string; text: string } | { error: string };

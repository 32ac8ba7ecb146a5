export const WEB_TOOLS = ["web_search", "fetch_content"];
export const SEARCH_PROVIDERS = ["exa", "perplexity", "brave", "duckduckgo"] as const;
export type SearchProvider = (typeof SEARCH_PROVIDERS)[number];

export interface SearchSettings {
  provider?: SearchProvider | "auto";
  fallback?: boolean;
  apiKeys?: Partial<Record<SearchProvider, string>>;
}

export type WebRequest = { url: string; raw: boolean } | { query: string; count: number; settings: SearchSettings };

export interface WebDocument {
  source: string;
  text: string;
  /** Set if the text is the body of an error reply. */
  failure?: string;
}

export type WebReply = WebDocument | { error: string };

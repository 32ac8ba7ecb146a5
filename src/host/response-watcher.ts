import { type AssistantMessage, isContextOverflow, isRetryableAssistantError } from "@earendil-works/pi-ai";
import type { Failure } from "../core/run/failure.ts";
import { type Allowance, allowancesOf, providerTimeOf, reopeningOf, retryAfterOf } from "../core/run/rate-limits.ts";
import { clip } from "../core/text/text.ts";

const CODEX = "openai-codex-responses";
const ERROR_CHARS = 2000;

interface Dispatcher {
  dispatch(options: object, handler: unknown): boolean;
}

/** The failure events of Codex's stream. Over its WebSocket, they carry what HTTP would put in a response. */
interface CodexEvent {
  type?: string;
  status?: number;
  status_code?: number;
  headers?: Record<string, unknown>;
  error?: object;
  response?: { error?: object };
}

/** Fetches through Pi's dispatcher, and so its proxy, without its idle timeouts. The run's limit on silence replaces them. */
const fetchWithoutTimeout: typeof fetch = (input, init) => {
  const pis: Dispatcher | undefined = Reflect.get(globalThis, Symbol.for("undici.globalDispatcher.2"));
  const dispatcher: Dispatcher | undefined = pis && {
    dispatch: (options, handler) => pis.dispatch({ ...options, headersTimeout: 0, bodyTimeout: 0 }, handler),
  };
  return fetch(input, { dispatcher, ...init } as RequestInit);
};

/** Collects what a provider says to one try of a request. Pi's adapters each pass on a different part of it. */
export class ResponseWatcher {
  #status: number | undefined;
  #headers: Record<string, string> = {};
  /** Codex's own error. Pi drops its code, and words every 429 as a spent subscription. */
  #error: string | undefined;

  get allowances(): Allowance[] {
    return allowancesOf(this.#headers, providerTimeOf(this.#headers, Date.now()));
  }

  fetchFor(api: string): typeof fetch | undefined {
    // Bedrock's adapter refuses a fetch of ours. Anthropic's keeps its federated token only while the fetch is the same.
    if (api === "bedrock-converse-stream") return undefined;
    if (api !== CODEX && !api.startsWith("google")) return fetchWithoutTimeout;
    return async (input, init) => {
      const response = await fetchWithoutTimeout(input, init);
      this.onResponse(response.status, Object.fromEntries(response.headers));
      if (api === CODEX && !response.ok) this.#error = `${response.status} ${await response.clone().text()}`;
      return response;
    };
  }

  onResponse(status: number, headers: Record<string, string>): void {
    this.#status = status;
    this.#headers = { ...this.#headers, ...headers };
  }

  onStreamEvent(api: string, data: unknown): void {
    this.#status ??= 200;
    if (api !== CODEX) return;
    const { type, status_code, status = status_code, headers, response, error = response?.error } = data as CodexEvent;
    // Pi retries some of these errors by itself, so a later event replaces them.
    this.#status = 200;
    this.#error = undefined;
    if (type !== "error" && type !== "response.failed") return;
    const entries = Object.entries(headers ?? {}).map(([name, value]) => [name.toLowerCase(), String(value)]);
    this.onResponse(status ?? 200, Object.fromEntries(entries));
    this.#error = error && `${status ?? "Codex error:"} ${JSON.stringify(error)}`;
  }

  /** The text is masked before it is cut, since half of a secret would not be recognised. */
  failureOf(message: AssistantMessage, mask: (text: string) => string): Failure {
    const piSays = isContextOverflow(message) ? "overflow" : isRetryableAssistantError(message) ? "retry" : undefined;
    const text = this.#error ?? message.errorMessage ?? "The request failed.";
    const now = providerTimeOf(this.#headers, Date.now());
    // The headers of a stream that was accepted say nothing of why it broke.
    const headers = this.#status === 200 ? {} : this.#headers;
    return {
      text: clip(mask(text), ERROR_CHARS),
      status: this.#status,
      stopReason: message.rawStopReason,
      retryAfterMs: retryAfterOf(this.#headers, now),
      reopensInMs: reopeningOf(headers, text, now),
      allowances: allowancesOf(headers, now),
      piSays,
    };
  }
}

import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { parseJsonLine } from "../core/json-lines.ts";
import type { SearchSettings, WebDocument, WebReply, WebRequest } from "../core/protocol/web.ts";
import { asData } from "../core/run/plan.ts";
import { textResult } from "../core/tool-result.ts";
import type { Variables } from "../core/variables.ts";
import { packageRoot } from "./locations.ts";
import { currentRelease } from "./release.ts";

const PAGE_CHARS = 20_000;
const DOCUMENTS_KEPT = 4;
/** The time limit for a whole call, including fallbacks and parsing. */
const CALL_LIMIT_MS = 60_000;

interface FetchArguments {
  url: string;
  page?: number;
  raw?: boolean;
}

/** Each call gets its own process, so that no page can block Pi or fill its memory. */
async function runWebProcess(request: WebRequest, env: Partial<Variables>, signal?: AbortSignal): Promise<WebDocument> {
  const args = ["--max-old-space-size=768", join(packageRoot(), "dist", "web.cjs")];
  const child = spawn(currentRelease().node, args, {
    env,
    signal,
    timeout: CALL_LIMIT_MS,
    killSignal: "SIGKILL",
    stdio: ["pipe", "pipe", "ignore"],
  });
  child.stdin.on("error", () => {}).end(JSON.stringify(request));
  const [output] = await Promise.all([text(child.stdout), once(child, "close")]);
  const reply = parseJsonLine<WebReply>(output) ?? { error: "It took more than a minute, or too much memory." };
  if ("error" in reply) throw new Error(reply.error);
  return reply;
}

/** The web tools as Pi tool definitions, for both the owner and workers. */
export function webTools(settings: SearchSettings, env: Partial<Variables>): { name: string }[] {
  const documents = new Map<string, WebDocument>();
  const search = {
    name: "web_search",
    label: "Web search",
    description: "Search the web. Gives titles, URLs and snippets.",
    parameters: {
      type: "object",
      properties: { query: { type: "string" }, count: { type: "number", description: "1 to 20, default 8" } },
      required: ["query"],
    },
    async execute(_call: string, { query, count }: { query: string; count?: number }, signal?: AbortSignal) {
      const found = await runWebProcess(
        { query, count: Math.max(1, Math.min(20, Math.floor(count || 8))), settings },
        env,
        signal,
      );
      return textResult(asData("results", { from: found.source }, found.text));
    },
  };
  const fetch = {
    name: "fetch_content",
    label: "Fetch",
    description: "Read a public web page as Markdown, or a text, JSON or PDF file. Long ones come in pages.",
    parameters: {
      type: "object",
      properties: {
        url: { type: "string" },
        page: { type: "number", description: "From 1" },
        raw: { type: "boolean", description: "The HTML as it was sent" },
      },
      required: ["url"],
    },
    async execute(_call: string, { url, page: asked, raw = false }: FetchArguments, signal?: AbortSignal) {
      const page = Math.max(1, Math.floor(asked || 1));
      const key = `${raw} ${url}`;
      // Later pages come from the same version of the document as the first.
      const document = (page > 1 && documents.get(key)) || (await runWebProcess({ url, raw }, env, signal));
      documents.set(key, document);
      for (const old of [...documents.keys()].slice(0, -DOCUMENTS_KEPT)) documents.delete(old);
      const pages = Math.max(1, Math.ceil(document.text.length / PAGE_CHARS));
      if (page > pages) throw new Error(`There is no page ${page}. The last is ${pages}.`);
      const part = document.text.slice((page - 1) * PAGE_CHARS, page * PAGE_CHARS).toWellFormed();
      const more = page < pages ? `\nFor more, ask for page ${page + 1}.` : "";
      const content = asData("content", { url: document.source, page: `${page} of ${pages}` }, part) + more;
      if (document.failure) throw new Error(`${document.failure}\n${content}`);
      return textResult(content);
    },
  };
  return [search, fetch];
}

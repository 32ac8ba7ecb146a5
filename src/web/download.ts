import dns from "node:dns";
import type { LookupFunction } from "node:net";
import { buildConnector, type Dispatcher, EnvHttpProxyAgent, fetch, type Response } from "undici";
import { blockReasonOf, isPublicAddress } from "./addresses.ts";

const MAX_REDIRECTS = 10;
const MAX_BYTES = 20 * 1024 * 1024;
const DOWNLOAD_LIMIT_MS = 30_000;
export const USER_AGENT = "Mozilla/5.0 (compatible; pi-deputy)";

class BlockedError extends Error {}

/** Checks addresses in the connection's own lookup, so that DNS cannot answer differently after the check. */
const publicLookup: LookupFunction = (host, options, answer) => {
  dns.lookup(host, { ...options, all: true }, (error, found) => {
    if (error) return answer(error, []);
    if (!found.every(({ address }) => isPublicAddress(address)))
      return answer(new BlockedError(`Refused: ${host} leads to a private or special address.`), []);
    return options.all ? answer(null, found) : answer(null, found[0]?.address ?? "", found[0]?.family);
  });
};

/** The user's proxy may be on a private address. Direct connections may not. */
export function guardedDispatcher(): Dispatcher {
  return new EnvHttpProxyAgent({ connect: buildConnector({ lookup: publicLookup }) });
}

/** A proxy resolves names itself, so check the name here first. One that does not resolve locally is allowed. */
function checkNameForProxy(host: string): Promise<void> {
  if (!Object.entries(process.env).some(([name, value]) => /^https?_proxy$/i.test(name) && value))
    return Promise.resolve();
  return new Promise((resolve, reject) => {
    publicLookup(host, { all: true }, (error) => (error instanceof BlockedError ? reject(error) : resolve()));
  });
}

export interface Download {
  url: string;
  contentType: string;
  bytes: Buffer;
  /** Set if the bytes are the body of an error reply. */
  failure?: string;
}

export async function download(start: string, dispatcher: Dispatcher): Promise<Download> {
  const signal = AbortSignal.timeout(DOWNLOAD_LIMIT_MS);
  const headers = { "user-agent": USER_AGENT, accept: "text/markdown, text/html;q=0.9, */*;q=0.8" };
  let url = URL.parse(start.trim());
  for (let hops = 0; hops <= MAX_REDIRECTS; hops++) {
    if (!url) throw new BlockedError("That is not a URL. Give a whole one, starting with https://.");
    const reason = blockReasonOf(url);
    if (reason) throw new BlockedError(`Refused: ${hops > 0 ? "it redirects, and " : ""}${reason}.`);
    await checkNameForProxy(url.hostname);
    const response: Response = await fetch(url, { dispatcher, signal, headers, redirect: "manual" });
    const location = response.headers.get("location");
    if (response.ok || !location || response.status >= 400) return await downloadOf(url, response);
    await response.body?.cancel();
    url = URL.parse(location, url.href);
  }
  throw new Error(`It redirects more than ${MAX_REDIRECTS} times.`);
}

async function downloadOf({ href, host }: URL, response: Response): Promise<Download> {
  const failure = response.ok ? undefined : `${host} answered with status ${response.status}.`;
  const bytes = await bodyOf(response).catch((error) => Promise.reject(failure ? new Error(failure) : error));
  return { url: href, contentType: response.headers.get("content-type") ?? "", bytes, failure };
}

/** Reads a body up to `MAX_BYTES`, counted after decompression. */
export async function bodyOf(response: Response): Promise<Buffer> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of response.body ?? []) {
    size += chunk.length;
    if (size > MAX_BYTES) throw new Error(`It is larger than ${MAX_BYTES / 1024 / 1024} MB.`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** `fetch` says only "fetch failed", and keeps the reason in the cause. */
export function reasonOf(error: unknown): string {
  const { name, message, cause, code } = error as NodeJS.ErrnoException;
  if (name === "TimeoutError") return "It did not answer in time.";
  return cause instanceof Error ? reasonOf(cause) : message || String(code ?? error);
}

import { json } from "node:stream/consumers";
import type { WebReply, WebRequest } from "../core/protocol/web.ts";
import { download, guardedDispatcher, reasonOf } from "./download.ts";
import { readableOf } from "./readable.ts";
import { search } from "./search.ts";

async function serve(request: WebRequest): Promise<WebReply> {
  if ("query" in request) return await search(request, process.env, guardedDispatcher());
  const found = await download(request.url, guardedDispatcher());
  const { url: source, failure } = found;
  // An error's status matters more than a body that cannot be read.
  const text = await readableOf(found, request).catch((error) => (failure ? "" : Promise.reject(error)));
  return failure && text.trim() === "" ? { error: failure } : { source, text, failure };
}

// The PDF reader logs warnings, and standard output is reserved for the reply.
console.log = console.error;
console.info = console.error;

void json(process.stdin)
  .then((request) => serve(request as WebRequest))
  .catch((error): WebReply => ({ error: reasonOf(error) }))
  .then((reply) => process.stdout.write(JSON.stringify(reply), () => process.exit()));

import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { DeputyError } from "../../core/errors.ts";
import { type Caller, type EventsParams, type Method, STATUS_ASK_AGAIN } from "../../core/protocol/api.ts";
import { hasOfferedLandlock } from "../../guard/sandbox/confinement.ts";
import { readSmallFile } from "../../system/files.ts";
import { projectOf } from "../../system/locations.ts";
import type { Release } from "../../system/release.ts";
import type { Services } from "../services.ts";
import { type Handlers, refusalOf } from "./call.ts";
import { eventLines } from "./handlers/events.ts";

export interface Envelope {
  caller: Caller;
  release: Release;
  token?: string;
  params: never;
}

export interface ServerOptions {
  handlers: Partial<Handlers>;
  services: Services;
  token: string;
  /** False when this service is on its way out, and the client should ask the next one. */
  admit(method: string, envelope: Envelope): boolean;
}

/** The token outlasts a service, so that a call stays valid across a handover. */
export function openToken(path: string): string {
  const known = readSmallFile(path);
  const token = known || randomUUID();
  if (!known) writeFileSync(path, token, { mode: 0o600 });
  return token;
}

export async function respond(
  { handlers, services, token, admit }: ServerOptions,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const gone = new AbortController();
  response.on("close", () => response.writableFinished || gone.abort());
  const send = (status: number, body: unknown): void => {
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  };

  try {
    const method = request.url?.slice(1) ?? "";
    const envelope = (await json(request)) as Envelope;
    // Only Landlock needs the token, so elsewhere the clients of releases that send none keep working.
    if (hasOfferedLandlock() && envelope.token !== token)
      throw new DeputyError("The call lacks the service's token. Restart the program that made it.", "service");
    const isAdmitted = admit(method, envelope);
    if (!isAdmitted) return send(STATUS_ASK_AGAIN, {});
    const { caller, params } = envelope;

    const call = { caller, origin: projectOf(caller.cwd), signal: gone.signal, version: envelope.release.version };

    if (method === "events") {
      const { id } = services.runs.find((params as EventsParams).run, call.origin);
      response.writeHead(200, { "content-type": "application/jsonl" }).flushHeaders();
      return await pipeline(eventLines(services.runs, id, params, gone.signal), response);
    }
    const handler = Object.hasOwn(handlers, method) ? handlers[method as Method] : undefined;
    if (!handler)
      throw new DeputyError(`The service has no call "${method}". Run "deputy service stop" to replace it.`, "service");
    send(200, await handler(services, params, call));
  } catch (error) {
    if (gone.signal.aborted || response.headersSent) return void response.destroy();
    const refusal = refusalOf(error);
    send(refusal.kind === "usage" ? 400 : 500, refusal);
  }
}

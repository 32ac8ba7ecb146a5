import type { IncomingMessage, ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { DeputyError } from "../../core/errors.ts";
import { type Caller, type EventsParams, type Method, STATUS_ASK_AGAIN } from "../../core/protocol/api.ts";
import { projectOf } from "../../system/locations.ts";
import type { Release } from "../../system/release.ts";
import type { Runs } from "../runs/runs.ts";
import { eventLines } from "./events.ts";
import { type Methods, refusalOf } from "./methods.ts";

export interface Envelope {
  caller: Caller;
  release: Release;
  params: never;
}

export interface Reception {
  methods: Methods;
  ledger: Runs;
  /** False when this service is on its way out, and the client should ask the next one. */
  admit(method: string, envelope: Envelope): Promise<boolean>;
}

export async function respond(reception: Reception, request: IncomingMessage, response: ServerResponse): Promise<void> {
  const gone = new AbortController();
  response.on("close", () => response.writableFinished || gone.abort());
  const send = (status: number, body: unknown): void => {
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  };

  try {
    const method = request.url?.slice(1) ?? "";
    const envelope = (await json(request)) as Envelope;
    if (!(await reception.admit(method, envelope))) return send(STATUS_ASK_AGAIN, {});
    const { caller, params } = envelope;

    if (method === "events") {
      const { id } = reception.ledger.find((params as EventsParams).run, projectOf(caller.cwd));
      response.writeHead(200, { "content-type": "application/jsonl" }).flushHeaders();
      return await pipeline(eventLines(reception.ledger, id, params, gone.signal), response);
    }
    if (!Object.hasOwn(reception.methods, method))
      throw new DeputyError(`The service has no call "${method}".`, "service");
    send(200, await reception.methods[method as Method](params, { caller, signal: gone.signal }));
  } catch (error) {
    if (gone.signal.aborted || response.headersSent) return void response.destroy();
    const refusal = refusalOf(error);
    send(refusal.kind === "usage" ? 400 : 500, refusal);
  }
}

import { setTimeout as sleep } from "node:timers/promises";
import type { McpServer } from "@modelcontextprotocol/server";
import type { AskPerson } from "../client/dialogs.ts";
import type { Deputy, Run } from "../client/index.ts";
import { LONGEST_TIMER_MS } from "../core/text/duration.ts";
import { stripControls } from "../core/text/text.ts";

const LOOK_EVERY_MS = 2000;

/** Puts the dialogs of these runs' guards to the client's user until the runs end, if the client can ask its user. */
export async function elicitDialogs({ server }: McpServer, deputy: Deputy, runs: Run[]): Promise<void> {
  if (!server.getClientCapabilities()?.elicitation) return;
  const ask: AskPerson = async ({ method, worker, title, text, options }, signal) => {
    const message = stripControls([`For the worker ${worker}: ${title}`, text ?? []].flat().join("\n"));
    const answer = method === "confirm" ? { type: "boolean" as const } : { type: "string" as const, enum: options };
    const requestedSchema = { type: "object" as const, properties: { answer }, required: ["answer"] };
    const reply = await server.elicitInput({ message, requestedSchema }, { signal, timeout: LONGEST_TIMER_MS });
    return reply.action === "accept" ? (reply.content?.answer as string | boolean) : undefined;
  };
  const ids = runs.map(({ id }) => id);
  const over = new AbortController();
  void deputy.answerDialogs(ask, { runs: ids, signal: over.signal });
  for (let live = runs; live.some(({ state }) => state !== "ended"); ) {
    await sleep(LOOK_EVERY_MS, undefined, { ref: false });
    live = await deputy.glance({ runs: ids }).catch(() => []);
  }
  over.abort();
}

import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";

const ARGUMENTS = JSON.stringify({ task: "Work out the sum", agent: "explorer" });
const usage = { input_tokens: 1, output_tokens: 1, total_tokens: 2 };

/** For each API, the events of a reply that says `words`, or without them calls the tool. */
const REPLIES = {
  messages: (words) => [
    { type: "message_start", message: { id: "m", role: "assistant", model: "m", content: [], usage } },
    {
      type: "content_block_start",
      index: 0,
      content_block: words
        ? { type: "text", text: "" }
        : { type: "tool_use", id: "c", name: "mcp__deputy__delegate", input: {} },
    },
    {
      type: "content_block_delta",
      index: 0,
      delta: words ? { type: "text_delta", text: words } : { type: "input_json_delta", partial_json: ARGUMENTS },
    },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: words ? "end_turn" : "tool_use" }, usage },
    { type: "message_stop" },
  ],
  responses: (words) => [
    { type: "response.created", response: { id: "r" } },
    {
      type: "response.output_item.done",
      item: words
        ? { type: "message", role: "assistant", content: [{ type: "output_text", text: words }] }
        : { type: "function_call", call_id: "c", namespace: "mcp__deputy", name: "delegate", arguments: ARGUMENTS },
    },
    { type: "response.completed", response: { id: "r", usage } },
  ],
  completions(words) {
    const call = { index: 0, id: "c", type: "function", function: { name: "deputy_delegate", arguments: ARGUMENTS } };
    const delta = words ? { content: words } : { tool_calls: [call] };
    return [{ choices: [{ index: 0, delta, finish_reason: words ? "stop" : "tool_calls" }] }];
  },
};

/** Plays the model of Claude Code, Codex or OpenCode: it delegates once, then repeats the sum that it was shown. */
export async function startCallerModel() {
  const bodies = [];
  const server = createServer(async (request, response) => {
    const body = await text(request);
    const reply = REPLIES[new URL(request.url, "http://localhost").pathname.split("/").at(-1)];
    if (!reply) return response.writeHead(404).end();
    bodies.push(body);
    const hasCalled = body.includes("Work out the sum") || !JSON.parse(body).tools?.length;
    const events = reply(hasCalled && `The worker says: ${/sum is \d+/.exec(body)?.[0]}`);
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(
      events.map((event) => `${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`).join(""),
    );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, bodies };
}

import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";

const usage = { input_tokens: 1000, output_tokens: 100, total_tokens: 1100 };
let lastId = 0;

/** For each API, the events of a reply that says `words` and makes `calls`. */
export const REPLIES = {
  messages(words, calls, model = "m") {
    const blocks = [
      ...(words
        ? [
            [
              { type: "text", text: "" },
              { type: "text_delta", text: words },
            ],
          ]
        : []),
      ...calls.map(({ name, input }) => [
        { type: "tool_use", id: `call_${++lastId}`, name, input: {} },
        { type: "input_json_delta", partial_json: JSON.stringify(input) },
      ]),
    ];
    return [
      { type: "message_start", message: { id: `msg_${++lastId}`, role: "assistant", model, content: [], usage } },
      ...blocks.flatMap(([content_block, delta], index) => [
        { type: "content_block_start", index, content_block },
        { type: "content_block_delta", index, delta },
        { type: "content_block_stop", index },
      ]),
      { type: "message_delta", delta: { stop_reason: calls.length > 0 ? "tool_use" : "end_turn" }, usage },
      { type: "message_stop" },
    ];
  },
  responses(words, calls) {
    const items = [
      // `words` may also name a text for each phase of the reply.
      ...(typeof words === "object" ? Object.entries(words) : words ? [[undefined, words]] : []).map(
        ([phase, text]) => ({
          ...{ type: "message", role: "assistant", phase },
          content: [{ type: "output_text", text }],
        }),
      ),
      ...calls.map(({ input, ...call }) => ({
        ...{ ...call, call_id: `call_${++lastId}` },
        ...(typeof input === "string"
          ? { type: "custom_tool_call", input }
          : { type: "function_call", arguments: JSON.stringify(input) }),
      })),
    ];
    return [
      { type: "response.created", response: { id: "r" } },
      ...items.map((item) => ({ type: "response.output_item.done", item })),
      { type: "response.completed", response: { id: "r", usage } },
    ];
  },
  completions(words, [{ name, input } = {}]) {
    const call = { index: 0, id: "c", type: "function", function: { name, arguments: JSON.stringify(input) } };
    const delta = words ? { content: words } : { tool_calls: [call] };
    return [{ choices: [{ index: 0, delta, finish_reason: words ? "stop" : "tool_calls" }] }];
  },
};

/** Serves what `reply` gives for a request: a list of events, or `{ status, json }`. Returns its address. */
export async function serveOnLoopback(reply) {
  const server = createServer(async (request, response) => {
    const api = new URL(request.url, "http://localhost").pathname.split("/").at(-1);
    const given = (await reply(api, await text(request), request.headers)) ?? { status: 404, json: {} };
    if (given.json)
      return response.writeHead(given.status, { "content-type": "application/json" }).end(JSON.stringify(given.json));
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(
      given.map((event) => `${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`).join(""),
    );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

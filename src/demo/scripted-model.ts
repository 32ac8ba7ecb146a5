import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

interface ChatMessage {
  role: string;
  content?: string | { type: string; text?: string }[] | null;
}

/** One request to the model, with what a script usually wants from it. */
export interface ModelRequest {
  model: string;
  headers: IncomingHttpHeaders;
  body: { model: string; messages: ChatMessage[]; tools?: { function: { name: string } }[] };
  system: string;
  /** What the user said, message by message. The first is the task. */
  said: string[];
  toolResults: string[];
  tools: string[];
  /** How many replies the conversation already holds. */
  turn: number;
  /** For scripts that misbehave on the wire. */
  response: ServerResponse;
}

export type ToolCall = [tool: string, args: object];

export type ModelReply =
  | string
  | { text?: string; calls?: ToolCall[]; finish?: "stop" | "length"; promptTokens?: number }
  | { status: number; body: unknown; headers?: Record<string, string> };

/** A script that returns undefined writes the response itself. */
export type Script = (request: ModelRequest) => ModelReply | undefined | Promise<ModelReply | undefined>;

interface ScriptedModel {
  /** An entry for the `providers` of Pi's `models.json`. */
  provider(models: (string | object)[], apiKey?: string): object;
  close(): void;
}

/** Serves OpenAI's chat completions on loopback, saying what the script says. */
export async function startScriptedModel(script: Script): Promise<ScriptedModel> {
  const server = createServer({ keepAliveTimeout: 60_000 }, async (request, response) => {
    try {
      const body = (await json(request)) as ModelRequest["body"];
      const reply = await script({ ...readConversation(body), headers: request.headers, body, response });
      if (reply !== undefined) send(response, body.model, typeof reply === "string" ? { text: reply } : reply);
    } catch (error) {
      send(response, "", { status: 400, body: { error: { message: `The script failed: ${error}` } } });
    }
  });
  await once(server.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }), "listening");
  const baseUrl = `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`;
  return {
    provider: (models, apiKey = "scripted") => ({
      baseUrl,
      apiKey,
      api: "openai-completions",
      models: models.map((model) => (typeof model === "string" ? { id: model } : model)),
    }),
    close: () => server.close().closeAllConnections(),
  };
}

function readConversation(body: ModelRequest["body"]): Omit<ModelRequest, "headers" | "body" | "response"> {
  const { model, messages, tools = [] } = body;
  const textsOf = (...roles: string[]): string[] =>
    messages
      .filter(({ role }) => roles.includes(role))
      .map(({ content }) =>
        Array.isArray(content) ? content.map((part) => part.text ?? "").join("") : (content ?? ""),
      );
  return {
    model,
    system: textsOf("system", "developer").join("\n"),
    said: textsOf("user"),
    toolResults: textsOf("tool"),
    tools: tools.map((tool) => tool.function.name),
    turn: textsOf("assistant").length,
  };
}

let callsMade = 0;

function send(response: ServerResponse, model: string, reply: Exclude<ModelReply, string>): void {
  if ("status" in reply) {
    response
      .writeHead(reply.status, { "content-type": "application/json", ...reply.headers })
      .end(JSON.stringify(reply.body));
    return;
  }
  const calls = reply.calls?.map(([name, args], index) => ({
    index,
    id: `call_${++callsMade}`,
    type: "function",
    function: { name, arguments: JSON.stringify(args) },
  }));
  const chunks = [
    { choices: [{ index: 0, delta: { role: "assistant", content: reply.text, tool_calls: calls } }] },
    {
      choices: [{ index: 0, delta: {}, finish_reason: reply.finish ?? (calls ? "tool_calls" : "stop") }],
      usage: { prompt_tokens: reply.promptTokens ?? 100, completion_tokens: 10 },
    },
  ];
  const events = chunks.map(
    (chunk) => `data: ${JSON.stringify({ id: "scripted", object: "chat.completion.chunk", model, ...chunk })}\n\n`,
  );
  response.writeHead(200, { "content-type": "text/event-stream" }).end(`${events.join("")}data: [DONE]\n\n`);
}

import { randomUUID } from "node:crypto";
import type { Image } from "../../core/run/plan.ts";
import { textIn } from "../../core/tool-result.ts";
import type { Variables } from "../../core/variables.ts";
import type { Conversation, Driver } from "../program.ts";

const SERVER = "deputy";
/** Claude Code's names for Pi's tools. It lists a folder with Glob. */
const TOOLS: Record<string, string> = {
  ...{ ls: "Glob", find: "Glob", grep: "Grep", read: "Read", edit: "Edit", write: "Write", bash: "Bash" },
  ...{ web_search: "WebSearch", fetch_content: "WebFetch" },
};
const PI_NAMES = new Map(Object.entries(TOOLS).map(([ours, theirs]) => [theirs, ours]));
/** The model of a message that Claude Code has written itself, such as an error. */
const NO_MODEL = "<synthetic>";

interface Usage {
  input_tokens?: number;
  output_tokens?: number;
  cache_read_input_tokens?: number;
  cache_creation_input_tokens?: number;
}

interface Block {
  type: string;
  text: string;
  id: string;
  name: string;
  input: Record<string, unknown>;
  tool_use_id: string;
  content?: string | Block[];
  is_error?: boolean;
}

interface Reply {
  id: string;
  model: string;
  content: string | Block[];
  usage: Usage;
  stop_reason?: string;
}

interface McpRequest {
  id?: number;
  method: string;
  params?: { name: string; arguments: unknown; protocolVersion: string };
}

/** The fields of Claude Code's messages that Deputy reads. Each type has only some. */
interface Message {
  type: string;
  subtype?: string;
  uuid: string;
  session_id: string;
  model: string;
  isReplay?: boolean;
  message: Reply;
  event: { type: string; message: Reply; usage: Usage; delta: { text?: string; stop_reason?: string } };
  request_id: string;
  request: { subtype: string; message: McpRequest };
  is_error: boolean;
  result?: string;
  errors?: string[];
  error?: string;
  error_status?: number;
  retry_delay_ms: number;
}

const blocksOf = ({ content }: Reply): Block[] => (typeof content === "string" ? [] : content);

/** Speaks to `claude --print` in stream-json, as Anthropic's agent SDK does. */
export class ClaudeDriver implements Driver {
  readonly args: string[];
  readonly variables: Variables;
  readonly #conversation: Conversation;
  /** The keys of the messages that it has queued. It takes them up even after an answer. */
  readonly #unread = new Set<string>();
  /** The reply that is coming in. */
  #reply: Pick<Reply, "usage" | "stop_reason"> | undefined;
  /** The text of a reply that has not ended well. If it is cut off, Claude Code has the model say only the rest. */
  #unfinished = "";
  /** What the next reply goes on from. */
  #cutOff = "";

  constructor(conversation: Conversation) {
    this.#conversation = conversation;
    const { plan, model, thinking, session } = conversation;
    const effort = thinking === "off" || thinking === "minimal" ? "low" : thinking;
    // The user's own value of this variable would win over --effort.
    this.variables = effort ? { CLAUDE_CODE_EFFORT_LEVEL: effort } : {};
    const options = {
      ...{ "input-format": "stream-json", "output-format": "stream-json", model, resume: session },
      tools: [...new Set(plan.tools.flatMap((name) => TOOLS[name] ?? []))].join(),
      // Deputy's sandbox confines it. A project's own settings could send the login elsewhere.
      ...{ "permission-mode": "bypassPermissions", "setting-sources": "user" },
    };
    this.args = [
      ...["--print", "--verbose", "--include-partial-messages", "--replay-user-messages"],
      ...["--strict-mcp-config", "--disable-slash-commands"],
      ...Object.entries(options).flatMap(([name, value]) => (value === undefined ? [] : `--${name}=${value}`)),
    ];
  }

  start(): void {
    const { instructions, tools } = this.#conversation;
    const sdkMcpServers = tools.length > 0 ? [SERVER] : [];
    this.#control({ subtype: "initialize", appendSystemPrompt: instructions, sdkMcpServers });
  }

  say(uuid: string, text: string, images: Image[]): void {
    const pictures = images.map(({ mimeType, data }) => ({
      type: "image",
      source: { type: "base64", media_type: mimeType, data },
    }));
    const message = { role: "user", content: [...pictures, { type: "text", text }] };
    this.#unread.add(uuid);
    this.#conversation.send({ type: "user", uuid, message, parent_tool_use_id: null, session_id: "" });
  }

  interrupt(): void {
    this.#unread.clear();
    this.#control({ subtype: "interrupt", cancel_queued: true });
  }

  receive(received: object): void {
    const message = received as Message;
    const { transcript, onSession, onRetry, onIdle } = this.#conversation;
    const { type, subtype } = message;
    if (type === "control_request") void this.#answer(message);
    else if (type === "stream_event") this.#onStreamEvent(message.event);
    else if (type === "assistant") this.#onBlocks(message.message);
    else if (type === "user") this.#onUser(message);
    else if (type === "result") {
      this.#endReply();
      if (message.is_error) onIdle(message.errors?.join(" ") || message.result || subtype);
      else if (this.#unread.size === 0) onIdle();
    } else if (subtype === "init") onSession(message.session_id, message.model);
    else if (subtype === "api_retry") onRetry(String(message.error), message.retry_delay_ms, message.error_status);
    else if (subtype === "compact_boundary") transcript.noteCompaction();
  }

  #onStreamEvent({ type, message, delta, usage }: Message["event"]): void {
    const { transcript } = this.#conversation;
    if (type === "message_start") {
      transcript.dropReply();
      this.#cutOff = this.#unfinished;
      this.#reply = message;
    } else if (type === "content_block_delta") transcript.draft(delta.text ?? "");
    else if (type === "message_delta")
      this.#reply = { usage: { ...this.#reply?.usage, ...usage }, stop_reason: delta.stop_reason };
    else if (type === "message_stop" && this.#reply?.stop_reason) this.#endReply();
  }

  /** A reply comes as one message for each block. Where streaming has failed, there are no events around them. */
  #onBlocks(reply: Reply): void {
    const { transcript } = this.#conversation;
    if (reply.model === NO_MODEL) return;
    if (reply.stop_reason) this.#reply = reply;
    for (const { type, text, id, name, input } of blocksOf(reply)) {
      if (type === "text") {
        this.#unfinished += text;
        transcript.addText(this.#cutOff + text);
        this.#cutOff = "";
      }
      if (type !== "tool_use") continue;
      this.#unfinished = "";
      const { file_path: path, ...rest } = input;
      const tool = PI_NAMES.get(name);
      transcript.addCall(id, tool ?? name.replace(`mcp__${SERVER}__`, ""), tool && path ? { path, ...rest } : input);
    }
  }

  #onUser({ isReplay, uuid, message }: Message): void {
    const { transcript, onDelivered } = this.#conversation;
    if (this.#reply?.stop_reason) this.#endReply();
    if (isReplay && this.#unread.delete(uuid)) onDelivered(uuid);
    for (const { type, tool_use_id: id, content = "", is_error: isError = false } of blocksOf(message))
      if (type === "tool_result") transcript.addResult(id, { text: textIn(content), isError });
    transcript.endTurnIfComplete();
  }

  #endReply(): void {
    const { transcript } = this.#conversation;
    const { usage, stop_reason: reason } = this.#reply ?? {};
    this.#reply = undefined;
    if (!usage || !reason) return;
    if (reason !== "max_tokens") this.#unfinished = "";
    const tokens = {
      ...{ input: usage.input_tokens ?? 0, output: usage.output_tokens ?? 0 },
      ...{ cacheRead: usage.cache_read_input_tokens ?? 0, cacheWrite: usage.cache_creation_input_tokens ?? 0 },
    };
    transcript.endReply(tokens, reason === "max_tokens" ? "length" : "stop");
    transcript.endTurnIfComplete();
  }

  #control(request: object): void {
    this.#conversation.send({ type: "control_request", request_id: randomUUID(), request });
  }

  async #answer({ request_id, request: { subtype, message } }: Message): Promise<void> {
    const response =
      subtype === "mcp_message"
        ? { subtype: "success", response: { mcp_response: await this.#serve(message) } }
        : { subtype: "error", error: "Nobody is here to answer that." };
    this.#conversation.send({ type: "control_response", response: { ...response, request_id } });
  }

  /** Deputy's own tools are an MCP server whose messages travel inside this protocol. */
  async #serve({ id, method, params }: McpRequest): Promise<object> {
    const { tools, callTool } = this.#conversation;
    const reply = (result: object): object => ({ jsonrpc: "2.0", id, result });
    if (method === "initialize") {
      const serverInfo = { name: SERVER, version: "1" };
      return reply({ protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo });
    }
    // Without the mark, the model would have to search for a tool before it could call it.
    if (method === "tools/list")
      return reply({ tools: tools.map((tool) => ({ ...tool, _meta: { "anthropic/alwaysLoad": true } })) });
    if (method !== "tools/call" || !params) return reply({});
    const { text, isError } = await callTool(params.name, params.arguments);
    return reply({ content: [{ type: "text", text }], isError });
  }
}

import { messageOf } from "../../core/errors.ts";
import { PendingCalls } from "../../core/protocol/pending-calls.ts";
import type { Image } from "../../core/run/plan.ts";
import type { Conversation, Driver } from "../program.ts";
import { callOf, type Item, resultOf } from "./items.ts";

interface TurnError {
  message: string;
  additionalDetails?: string;
}

/** The fields of the app server's notifications and requests that Deputy reads. */
interface Params {
  threadId?: string;
  item: Item;
  delta: string;
  turn: { id: string; error?: TurnError };
  error: TurnError;
  willRetry: boolean;
  tokenUsage: {
    total: { totalTokens: number };
    last: { inputTokens: number; cachedInputTokens: number; cacheWriteInputTokens?: number; outputTokens: number };
    modelContextWindow?: number;
  };
  tool: string;
  arguments: unknown;
}

interface Message {
  id?: number;
  method?: string;
  params: Params;
  result?: unknown;
  error?: TurnError;
}

const METHOD_NOT_FOUND = -32_601;

const describe = ({ message, additionalDetails }: TurnError): string =>
  [message, additionalDetails].filter(Boolean).join(": ");

/** Speaks to `codex app-server`, in its form of JSON-RPC. A "turn" there is all the work up to an answer. */
export class CodexDriver implements Driver {
  readonly args = ["app-server"];
  readonly #conversation: Conversation;
  readonly #calls = new PendingCalls();
  #opened: Promise<void> | undefined;
  #threadId: string | undefined;
  /** Gives the id of the turn, or nothing if it could not start. */
  #turn: Promise<string | undefined> | undefined;
  #tokensSeen = 0;
  /** What Codex's next count of tokens is for. Before its first message it only repeats an earlier start's count. */
  #counting: "nothing" | "reply" | "summary" = "nothing";
  #isCommentary = false;

  constructor(conversation: Conversation) {
    this.#conversation = conversation;
  }

  start(): void {
    this.#opened = this.#open();
  }

  say(key: string, text: string, images: Image[]): void {
    const pictures = images.map(({ mimeType, data }) => ({ type: "image", url: `data:${mimeType};base64,${data}` }));
    const message = { clientUserMessageId: key, input: [{ type: "text", text }, ...pictures] };
    // A steer fails if the turn has just ended. It then stays unread, and begins the next.
    if (this.#turn) void this.#inTurn("turn/steer", (expectedTurnId) => ({ ...message, expectedTurnId }));
    else this.#turn = this.#startTurn(message).catch((error) => void this.#conversation.onIdle(messageOf(error)));
  }

  interrupt(): void {
    void this.#inTurn("turn/interrupt", (turnId) => ({ turnId }));
  }

  receive(received: object): void {
    const message = received as Message;
    const { id, method, params } = message;
    if (method === undefined) this.#calls.answer(id ?? 0, message);
    else if (id !== undefined) void this.#answer(id, method, params);
    else if (params?.threadId === this.#threadId) this.#follow(method, params);
  }

  async #open(): Promise<void> {
    const { cwd, root, plan, model, instructions, tools, session, send, onSession } = this.#conversation;
    const clientInfo = { name: "deputy", version: "1" };
    await this.#call("initialize", { clientInfo, capabilities: { experimentalApi: true } });
    send({ method: "initialized" });
    const config = {
      // Deputy hands over the project's instructions itself, and a project's own config could send the login elsewhere.
      project_doc_max_bytes: 0,
      projects: Object.fromEntries([cwd, root].map((folder) => [folder, { trust_level: "untrusted" }])),
      ...(!plan.tools.includes("web_search") && { web_search: "disabled" }),
    };
    // Deputy's sandbox confines it, and its own cannot start inside that.
    const access = { approvalPolicy: "never", sandbox: "danger-full-access" };
    const settings = { ...access, cwd, model, config, developerInstructions: instructions };
    const opened = await this.#call<{ thread: { id: string }; model: string }>(
      session ? "thread/resume" : "thread/start",
      session
        ? { ...settings, threadId: session, excludeTurns: true }
        : { ...settings, dynamicTools: tools.map((tool) => ({ type: "function", ...tool })) },
    );
    this.#threadId = opened.thread.id;
    onSession(opened.thread.id, opened.model);
  }

  async #startTurn(message: object): Promise<string | undefined> {
    await this.#opened;
    const { thinking, transcript, onIdle } = this.#conversation;
    if (transcript.isClosed) return void onIdle();
    const effort = thinking === "off" ? "none" : thinking;
    return (await this.#call<Params>("turn/start", { ...message, threadId: this.#threadId, effort })).turn.id;
  }

  async #inTurn(method: string, paramsFor: (turn: string) => object): Promise<void> {
    const turn = await this.#turn;
    if (turn) await this.#call(method, { ...paramsFor(turn), threadId: this.#threadId }).catch(() => {});
  }

  async #call<Result>(method: string, params: object): Promise<Result> {
    const { result, error } = await this.#calls.call<Message>((id) => this.#conversation.send({ id, method, params }));
    if (error) throw new Error(`Codex refused ${method}: ${error.message}`);
    return result as Result;
  }

  async #answer(id: number, method: string, params: Params): Promise<void> {
    const { send, callTool } = this.#conversation;
    if (method !== "item/tool/call")
      return send({ id, error: { code: METHOD_NOT_FOUND, message: "Nobody is here to answer that." } });
    const { text, isError } = await callTool(params.tool, params.arguments);
    send({ id, result: { success: !isError, contentItems: [{ type: "inputText", text }] } });
  }

  #follow(method: string, params: Params): void {
    const { transcript, onRetry, onIdle } = this.#conversation;
    if (method === "item/agentMessage/delta") transcript.draft(params.delta);
    else if (method === "item/started") this.#onItemStart(params.item);
    else if (method === "item/completed") this.#onItemEnd(params.item);
    else if (method === "thread/tokenUsage/updated") this.#onUsage(params.tokenUsage);
    else if (method === "error" && params.willRetry) {
      transcript.dropReply();
      onRetry(describe(params.error));
    } else if (method === "turn/completed") onIdle(params.turn.error ? describe(params.turn.error) : undefined);
  }

  #onItemStart(item: Item): void {
    if (item.type === "contextCompaction") this.#counting = "summary";
    const call = callOf(item);
    if (call) this.#conversation.transcript.addCall(item.id, call.tool, call.args, true);
  }

  #onItemEnd(item: Item): void {
    const { transcript, onDelivered } = this.#conversation;
    if (item.type === "userMessage" || item.type === "contextCompaction") this.#counting = "reply";
    if (item.type === "userMessage") onDelivered(item.clientId ?? "");
    else if (item.type === "agentMessage") {
      // Commentary that comes just before an answer is no part of it.
      const isCommentary = item.phase === "commentary" || item.delivery === "async";
      if (this.#isCommentary && !isCommentary) transcript.dropReply();
      this.#isCommentary = isCommentary;
      transcript.addText(item.text);
    } else if (item.type === "contextCompaction") transcript.noteCompaction();
    else if (callOf(item)) transcript.addResult(item.id, resultOf(item));
  }

  /** Codex gives a reply's usage when its tools have run, so this is also where a reply ends. */
  #onUsage({ total, last, modelContextWindow }: Params["tokenUsage"]): void {
    const { transcript } = this.#conversation;
    const isNew = this.#counting !== "nothing" && this.#tokensSeen !== total.totalTokens;
    this.#tokensSeen = total.totalTokens;
    if (!isNew) return;
    const { cachedInputTokens: cacheRead, cacheWriteInputTokens: cacheWrite = 0, outputTokens: output } = last;
    const tokens = { input: last.inputTokens - cacheRead - cacheWrite, output, cacheRead, cacheWrite };
    if (this.#counting === "summary") {
      transcript.spend(tokens);
      return;
    }
    // Some tools, such as the one that polls a command, show as no item.
    transcript.endReply(tokens, this.#isCommentary || !transcript.hasText ? "toolUse" : "stop", modelContextWindow);
    transcript.endTurn();
    this.#isCommentary = false;
  }
}

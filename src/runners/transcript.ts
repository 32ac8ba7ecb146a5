import {
  type Api,
  type AssistantMessage,
  calculateCost,
  type Model,
  type ToolCall,
  type ToolResultMessage,
  type Usage,
} from "@earendil-works/pi-ai";
import type { SessionManager } from "@earendil-works/pi-coding-agent";
import type { WorkerEvent } from "../core/run/events.ts";
import { bothEndsOf, previewOf, replyOf, usageOf } from "../host/session/translate.ts";
import { TestStatuses } from "../host/tools/test-statuses.ts";

const DRAFT = { intervalMs: 250, chars: 4000 };
const NO_TOKENS = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };

export type Tokens = typeof NO_TOKENS;

export interface ToolOutcome {
  text: string;
  isError: boolean;
}

/** One reply of the model, and the results of its calls. */
export interface Turn {
  message: AssistantMessage;
  toolResults: ToolResultMessage[];
}

export interface TranscriptOptions {
  session: SessionManager;
  /** The worker's temp folder. */
  temp: string;
  provider: string;
  mask<T>(value: T): T;
  emit(event: WorkerEvent): void;
  onDraft(text: string): void;
  onTurnEnd(turn: Turn): void;
}

interface OpenTurn extends Turn {
  /** Its reply has been emitted. */
  isAnnounced?: boolean;
  isWhole?: boolean;
}

/**
 * Turns what a program does in one start into Deputy's events, and keeps it as a Pi session too. So everything that reads
 * a run's session works for every runner.
 */
export class Transcript {
  /** From then on, what the program still does is no part of the conversation. */
  isClosed = false;
  /** `listing` is the model in Pi's catalogue, which has its prices. */
  model: { id: string; listing?: Model<Api> } = { id: "default" };
  readonly #options: TranscriptOptions;
  /** A command can go on after its turn has ended. */
  readonly #running = new Map<string, ToolCall>();
  #turn: OpenTurn | undefined;
  #draft = { text: "", shownAt: 0 };

  constructor(options: TranscriptOptions) {
    this.#options = options;
  }

  get isRunningTools(): boolean {
    return this.#running.size > 0;
  }

  get hasText(): boolean {
    return this.#turn?.message.content.some(({ type }) => type === "text") ?? false;
  }

  draft(more: string): void {
    const draft = this.#draft;
    draft.text = (draft.text + more).slice(-DRAFT.chars);
    if (performance.now() - draft.shownAt < DRAFT.intervalMs) return;
    draft.shownAt = performance.now();
    this.#options.onDraft(this.#options.mask(draft.text));
  }

  addText(text: string): void {
    if (!this.isClosed) this.#open().message.content.push({ type: "text", text: this.#options.mask(text) });
  }

  /** `hasStarted`: the tool runs already, so its reply is emitted before it is whole. */
  addCall(id: string, name: string, args: object, hasStarted = false): void {
    if (this.isClosed) return;
    const call: ToolCall = { type: "toolCall", id, name, arguments: this.#options.mask(Object(args)) };
    const turn = this.#open();
    turn.message.content.push(call);
    if (turn.isAnnounced) this.#start(call);
    else if (hasStarted) this.#announce(turn);
  }

  addResult(id: string, { text, isError }: ToolOutcome): void {
    const { session, temp, mask, emit } = this.#options;
    const turn = this.#turn?.message.content.some((block) => "id" in block && block.id === id) ? this.#turn : undefined;
    if (turn) this.#announce(turn);
    const call = this.#running.get(id);
    if (!call) return;
    this.#running.delete(id);
    const output = mask(text);
    const command = call.name === "bash" ? String(call.arguments.command) : "";
    const testRuns = new TestStatuses(command, temp, false).runs(Number(isError), output);
    emit({ type: "tool_end", call: id, tool: call.name, isError, output: bothEndsOf(output), testRuns });
    const result: ToolResultMessage = {
      ...{ role: "toolResult", toolCallId: id, toolName: call.name, isError },
      ...{ content: [{ type: "text", text: output }], timestamp: Date.now() },
    };
    turn?.toolResults.push(result);
    if (!turn || turn.isWhole) session.appendMessage(result);
  }

  endReply(tokens: Tokens, stopReason: "stop" | "toolUse" | "length", contextWindow?: number): void {
    if (this.isClosed || this.#turn?.isAnnounced) this.spend(tokens);
    if (this.isClosed) return;
    const turn = this.#open();
    Object.assign(turn.message, { usage: this.#priced(tokens), stopReason });
    this.#announce(turn, contextWindow);
    this.#store(turn);
  }

  /** For usage that is part of no reply, or of one that has been emitted. */
  spend(tokens: Tokens): void {
    const { provider, emit } = this.#options;
    emit({ type: "spent", model: `${provider}/${this.model.id}`, usage: usageOf(this.#priced(tokens)) });
  }

  /** Forgets a reply that has come only in part. */
  dropReply(): void {
    if (this.#turn?.isAnnounced) this.endTurn();
    this.#turn = undefined;
    this.#draft.text = "";
  }

  endTurnIfComplete(): void {
    if (this.#turn?.isWhole && !this.isRunningTools) this.endTurn();
  }

  endTurn(): void {
    const turn = this.#turn;
    if (!turn) return;
    this.#announce(turn);
    this.#store(turn);
    this.#turn = undefined;
    this.#draft.text = "";
    this.#options.onTurnEnd(turn);
  }

  noteCompaction(): void {
    this.#options.emit({ type: "compaction" });
  }

  /** Ends what is open. With `error`, the program's last word is a failed reply. */
  close(error?: string): void {
    if (this.isClosed) return;
    this.isClosed = true;
    for (const id of this.#running.keys())
      this.addResult(id, { text: "It was ended before it had finished.", isError: true });
    this.dropReply();
    if (error === undefined) return;
    Object.assign(this.#open().message, { stopReason: "error", errorMessage: this.#options.mask(error) });
    this.endTurn();
  }

  #open(): OpenTurn {
    const message: AssistantMessage = {
      ...{ role: "assistant", content: [], api: "runner", provider: this.#options.provider, model: this.model.id },
      ...{ usage: this.#priced(NO_TOKENS), stopReason: "stop", timestamp: Date.now() },
    };
    this.#turn ??= { message, toolResults: [] };
    return this.#turn;
  }

  #priced(tokens: Tokens): Usage {
    const totalTokens = tokens.input + tokens.output + tokens.cacheRead + tokens.cacheWrite;
    const usage = { ...tokens, totalTokens, cost: { ...NO_TOKENS, total: 0 } };
    return this.model.listing ? { ...usage, cost: calculateCost(this.model.listing, usage) } : usage;
  }

  #announce(turn: OpenTurn, contextWindow = this.model.listing?.contextWindow): void {
    if (turn.isAnnounced) return;
    turn.isAnnounced = true;
    this.#options.onDraft("");
    this.#options.emit({ ...replyOf(turn.message), contextWindow });
    for (const block of turn.message.content) if (block.type === "toolCall") this.#start(block);
  }

  #start(call: ToolCall): void {
    this.#running.set(call.id, call);
    this.#options.emit({ type: "tool_start", call: call.id, tool: call.name, args: previewOf(call.arguments) });
  }

  #store(turn: OpenTurn): void {
    if (turn.isWhole) return;
    turn.isWhole = true;
    for (const message of [turn.message, ...turn.toolResults]) this.#options.session.appendMessage(message);
  }
}

import { setTimeout as sleep } from "node:timers/promises";
import type { AgentSessionEvent } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../core/errors.ts";
import type { WorkerEvent } from "../core/events.ts";
import type { AttemptNews, AttemptOrder, AttemptSpec, Message, Stop } from "../core/host-protocol.ts";
import { RequestGate } from "./gate.ts";
import { openingOf, type Tagged } from "./opening.ts";
import type { HostPi } from "./pi.ts";
import { Reins } from "./reins.ts";
import { closeWorker, openWorker, type Worker } from "./session.ts";
import { translate } from "./translate.ts";

/** A tool can ignore its abort signal, and Pi would wait for it for ever. */
const ABORT_GRACE_MS = 1000;

/** One attempt, as one Pi session. */
export class Attempt {
  readonly #pi: HostPi;
  readonly #spec: AttemptSpec;
  readonly #emit: (event: WorkerEvent) => void;
  readonly #gate: RequestGate;
  readonly #reins: Reins;
  readonly #abandoned = Promise.withResolvers<void>();
  #worker: Worker | undefined;
  /** Holds steers until the session takes them. */
  #inbox: Message[] | undefined;
  #openingId: string | undefined;
  /** While this steer is unread, no tool starts. */
  #urgentSteer: string | undefined;
  #hasAnswered = false;
  #stop: Stop | undefined;
  #pausing = false;

  constructor(pi: HostPi, spec: AttemptSpec, tell: (news: AttemptNews) => void) {
    this.#pi = pi;
    this.#spec = spec;
    this.#emit = (event) => tell({ type: "event", event });
    this.#gate = new RequestGate(pi.runtime, spec, tell);
    this.#reins = new Reins(spec, this.#emit);
    this.#inbox = [...spec.inbox];
  }

  /** Never rejects. */
  async run(): Promise<Stop> {
    try {
      await Promise.race([this.#work(), this.#abandoned.promise]);
    } catch (error) {
      this.#stop ??= { reason: "prompt-rejected", error: messageOf(error) };
    }
    this.#stop ??= { reason: "idle" };
    if (this.#worker) await withinGrace(closeWorker(this.#worker).catch(console.error));
    return this.#stop;
  }

  receive(order: AttemptOrder): void {
    switch (order.type) {
      case "steer":
        if (this.#inbox) this.#inbox.push(order.message);
        else this.#say(order.message.text, order.message.id);
        if (!order.now) break;
        this.#urgentSteer = order.message.id;
        this.#worker?.shell.interrupt();
        break;
      case "wrap":
        this.#reins.wrap();
        break;
      case "time-is-short":
        this.#reins.timeIsShort();
        break;
      case "pause":
        this.#pausing = true;
        if (!this.#worker?.session.agent.state.pendingToolCalls.size) this.#halt();
        break;
      case "halt":
        this.#halt();
        break;
      default:
        this.#gate.receive(order);
    }
  }

  #halt(stop: Stop = { reason: "halted" }): void {
    if (this.#stop) return;
    this.#stop = stop;
    this.#worker?.session.abort().catch(console.error);
    setTimeout(this.#abandoned.resolve, ABORT_GRACE_MS).unref();
  }

  async #work(): Promise<void> {
    this.#worker = await openWorker({ ...this.#pi, runtime: this.#gate.runtime }, this.#spec, this.#emit);
    const { session } = this.#worker;
    this.#gate.session = session;
    const { missed, first, rest } = openingOf(session, this.#spec, this.#inbox ?? []);
    this.#inbox = undefined;
    for (const event of missed) this.#emit(event);
    if (!first) return;
    this.#stop ??= this.#reins.reasonNotToStart();
    if (this.#stop) return;

    this.#openingId = first.id;
    for (const message of rest) this.#say(message.text, message.id);
    session.subscribe((event) => this.#observe(event));
    this.#supervise(this.#worker);
    const images = first.images?.map((image) => ({ type: "image" as const, ...image }));
    const lost = this.#spec.lostVariables.join(", ");
    const caveat =
      lost && `\n\nA restart took these variables out of your shell, so do nothing that depends on them: ${lost}`;
    await session.prompt(first.text + caveat, { images, expandPromptTemplates: false, source: "rpc" });
  }

  /** Goes round `session.steer`, which would run a text that starts with a slash as a command. */
  #say(text: string, deputyMessage?: string): void {
    const message = { role: "user" as const, content: [{ type: "text" as const, text }], timestamp: Date.now() };
    this.#worker?.session.agent.steer({ ...message, ...({ deputyMessage } satisfies Tagged) });
  }

  #observe(event: AgentSessionEvent): void {
    const session = this.#worker?.session;
    // An abort is lost if it comes between `prompt` and the start of the run.
    if (event.type === "agent_start" && this.#stop) session?.abort().catch(console.error);
    // Pi would pay for a summary that nobody may read. A resume compacts by itself.
    if (event.type === "compaction_start" && this.#hasAnswered) session?.abortCompaction();
    if (event.type === "tool_execution_start") this.#reins.countToolCall();
    if (event.type === "message_end" && event.message.role === "user") {
      // Pi stores the message after this listener has run, and the tag with it.
      const message = event.message as Tagged;
      message.deputyMessage ??= this.#openingId;
      this.#openingId = undefined;
      if (message.deputyMessage === this.#urgentSteer) this.#urgentSteer = undefined;
      if (message.deputyMessage) this.#emit({ type: "delivered", message: message.deputyMessage });
    }
    const translated = translate(event);
    if (translated?.type === "reply")
      this.#hasAnswered = translated.stop === "answer" && !session?.agent.hasQueuedMessages();
    if (translated) this.#emit(translated);
  }

  #supervise({ session: { agent } }: Worker): void {
    const { beforeToolCall, finishTurn } = agent;
    agent.beforeToolCall = async (call, signal) => {
      const reason = this.#urgentSteer ? "Not run: read the next message first." : this.#reins.reasonToRefuseTools();
      return reason ? { block: true, reason } : await beforeToolCall?.(call, signal);
    };

    agent.finishTurn = async (turn, signal) => {
      const decision = await finishTurn?.(turn, signal);
      const goesOn = turn.toolResults.length > 0;
      const counts = turn.message.stopReason !== "error" && turn.message.stopReason !== "aborted";
      const next = counts ? this.#reins.afterTurn(goesOn, this.#gate.cost) : undefined;
      if (goesOn && this.#pausing) this.#halt();
      if (typeof next === "string") this.#say(next);
      else if (next) this.#halt(next);
      return this.#stop ? { action: "end" } : (decision ?? undefined);
    };
  }
}

async function withinGrace(work: Promise<unknown>): Promise<void> {
  const over = new AbortController();
  await Promise.race([work, sleep(ABORT_GRACE_MS, undefined, { signal: over.signal })]);
  over.abort();
}

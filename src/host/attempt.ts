import { setTimeout as sleep } from "node:timers/promises";
import type { AgentSessionEvent } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../core/errors.ts";
import type { WorkerEvent } from "../core/events.ts";
import type { AttemptSpec, Message, Stop } from "../core/host-protocol.ts";
import { openingOf, type Tagged } from "./opening.ts";
import type { HostPi } from "./pi.ts";
import { closeWorker, openWorker, type Worker } from "./session.ts";
import { translate } from "./translate.ts";

const WRAP_UP =
  "Wrap up now. Call no more tools. Answer with what you have, and say clearly what is unfinished or unchecked.";
const TURNS_TO_WRAP_UP = 3;
/** A tool can ignore its abort signal, and Pi would wait for it for ever. */
const ABORT_GRACE_MS = 1000;

/** One attempt, as one Pi session. */
export class Attempt {
  readonly #spec: AttemptSpec;
  readonly #emit: (event: WorkerEvent) => void;
  readonly #abandoned = Promise.withResolvers<void>();
  #worker: Worker | undefined;
  /** Holds steers until the session takes them. */
  #inbox: Message[] | undefined;
  #openingId: string | undefined;
  #stop: Stop | undefined;
  #wrapping: boolean;
  #turnsSinceWrap = 0;
  #pausing = false;

  constructor(spec: AttemptSpec, emit: (event: WorkerEvent) => void) {
    this.#spec = spec;
    this.#emit = emit;
    this.#inbox = [...spec.inbox];
    this.#wrapping = spec.wrapping;
  }

  /** Never rejects. */
  async run(pi: HostPi): Promise<Stop> {
    try {
      await Promise.race([this.#work(pi), this.#abandoned.promise]);
    } catch (error) {
      this.#stop ??= { reason: "prompt-rejected", error: messageOf(error) };
    }
    this.#stop ??= { reason: "idle" };
    if (this.#worker) await Promise.race([closeWorker(this.#worker).catch(console.error), graceRunsOut()]);
    return this.#stop;
  }

  steer(message: Message, now: boolean): void {
    if (this.#inbox) this.#inbox.push(message);
    else this.#say(message.text, message.id);
    if (now) this.#worker?.shell.interrupt();
  }

  wrap(): void {
    if (this.#wrapping) return;
    this.#wrapping = true;
    if (!this.#inbox) this.#say(WRAP_UP);
  }

  /** Stops once the tools that are running have finished, so that none is left half done. */
  pause(): void {
    this.#pausing = true;
    if (!this.#worker?.session.agent.state.pendingToolCalls.size) this.halt();
  }

  halt(stop: Stop = { reason: "halted" }): void {
    if (this.#stop) return;
    this.#stop = stop;
    this.#worker?.session.abort().catch(console.error);
    graceRunsOut().then(this.#abandoned.resolve, console.error);
  }

  async #work(pi: HostPi): Promise<void> {
    this.#worker = await openWorker(pi, this.#spec, this.#emit);
    const { session } = this.#worker;
    const { missed, first, rest } = openingOf(session, this.#spec, this.#inbox ?? []);
    this.#inbox = undefined;
    for (const event of missed) this.#emit(event);
    if (!first || this.#stop) return;

    this.#openingId = first.id;
    for (const message of rest) this.#say(message.text, message.id);
    if (this.#wrapping) this.#say(WRAP_UP);
    session.subscribe((event) => this.#observe(event));
    this.#supervise(this.#worker);
    const images = first.images?.map((image) => ({ type: "image" as const, ...image }));
    await session.prompt(first.text, { images, expandPromptTemplates: false, source: "rpc" });
  }

  /** Goes round `session.steer`, which would run a text that starts with a slash as a command. */
  #say(text: string, deputyMessage?: string): void {
    const message = { role: "user" as const, content: [{ type: "text" as const, text }], timestamp: Date.now() };
    this.#worker?.session.agent.steer({ ...message, ...({ deputyMessage } satisfies Tagged) });
  }

  #observe(event: AgentSessionEvent): void {
    // An abort is lost if it comes between `prompt` and the start of the run.
    if (event.type === "agent_start" && this.#stop) this.#worker?.session.abort().catch(console.error);
    if (event.type === "message_end" && event.message.role === "user") {
      // Pi stores the message after this listener has run, and the tag with it.
      const message = event.message as Tagged;
      message.deputyMessage ??= this.#openingId;
      this.#openingId = undefined;
      if (message.deputyMessage) this.#emit({ type: "delivered", message: message.deputyMessage });
    }
    const translated = translate(event, this.#spec.plan.chain[0].model);
    if (translated) this.#emit(translated);
  }

  #supervise({ session: { agent } }: Worker): void {
    const { beforeToolCall, finishTurn } = agent;
    agent.beforeToolCall = async (call, signal) =>
      this.#wrapping ? { block: true, reason: WRAP_UP } : await beforeToolCall?.(call, signal);

    agent.finishTurn = async (turn, signal) => {
      const decision = await finishTurn?.(turn, signal);
      const goesOn = turn.toolResults.length > 0;
      if (goesOn && this.#pausing) this.halt();
      if (goesOn && this.#wrapping && ++this.#turnsSinceWrap > TURNS_TO_WRAP_UP) this.halt({ reason: "wrap-ignored" });
      return this.#stop ? { action: "end" } : (decision ?? undefined);
    };
  }
}

function graceRunsOut(): Promise<void> {
  return sleep(ABORT_GRACE_MS, undefined, { ref: false });
}

import { matchesGlob } from "node:path";
import type { AgentSession, AgentSessionEvent } from "@earendil-works/pi-coding-agent";
import type { AttemptSpec, AttemptUpdate, Message, RequestOrder } from "../core/protocol/host.ts";
import { WEB_TOOLS } from "../core/protocol/web.ts";
import type { WorkerEvent } from "../core/run/events.ts";
import type { Image, Plan } from "../core/run/plan.ts";
import { ASK_TOOL, REPORT_TOOL } from "../core/run/report.ts";
import { Attempt } from "./attempt.ts";
import type { HostPi } from "./pi.ts";
import { hasUnfinishedJob, NUDGES, Reminders } from "./reminders.ts";
import { RequestGate } from "./request-gate.ts";
import type { AskPerson } from "./session/dialogs.ts";
import { firstMessageOf, type TaggedMessage } from "./session/first-message.ts";
import { reasonToRefuseRewrite } from "./session/guards.ts";
import { onTurnEnd } from "./session/hooks.ts";
import { closeSession, openWorker, type Worker } from "./session/session.ts";
import { toolUsesIn, translate } from "./session/translate.ts";
import { FILE_TOOL_USES } from "./tools/file-tools.ts";

/** Any other tool is an extension's, which works outside the guard. */
const GUARDED_TOOLS = [...Object.keys(FILE_TOOL_USES), "bash", ASK_TOOL, REPORT_TOOL, ...WEB_TOOLS];

/** One attempt, as one Pi session. */
export class PiAttempt extends Attempt {
  readonly #pi: HostPi;
  readonly #gate: RequestGate;
  #worker: Worker | undefined;
  /** Holds steers until the session takes them. */
  #inbox: Message[] | undefined;
  #openingId: string | undefined;
  /** While this steer is unread, no tool starts. */
  #urgentSteer: string | undefined;

  constructor(pi: HostPi, spec: AttemptSpec, tell: (update: AttemptUpdate) => void) {
    super(spec, tell);
    this.#pi = pi;
    this.#gate = new RequestGate(pi.runtime, spec, tell);
    this.#inbox = [...spec.inbox];
    this.halted.signal.addEventListener("abort", () => void this.#worker?.session.abort().catch(console.error));
  }

  protected override emit(event: WorkerEvent): void {
    if (event.type === "tool_end") event.testRuns = this.#worker?.shell.afterTool(event.tool);
    super.emit(event);
  }

  protected steer(message: Message, now: boolean): void {
    if (this.#inbox) this.#inbox.push(message);
    else this.#say(message.text, message.id);
    if (!now) return;
    this.#urgentSteer = message.id;
    this.#worker?.shell.interrupt();
  }

  protected get isRunningTools(): boolean {
    return Boolean(this.#worker?.session.agent.state.pendingToolCalls.size);
  }

  protected hasJob(): Promise<boolean> {
    return hasUnfinishedJob((this.#worker as Worker).guard);
  }

  protected override followRequestOrder(order: RequestOrder): void {
    this.#gate.receive(order);
  }

  protected closeWorker(): Promise<void> {
    return closeSession(this.#worker as Worker);
  }

  protected async work(): Promise<void> {
    const spec = this.spec;
    this.#worker = await openWorker(
      { ...this.#pi, runtime: this.#gate.runtime },
      spec,
      this.caller,
      this.askWorkspace,
      (event) => this.emit(event),
      this.#askPerson,
    );
    const { session, guard } = this.#worker;
    this.guard = guard;
    this.#gate.session = session;
    this.#gate.mask = (text) => guard.masker().mask(text);
    if (spec.question && this.#inbox?.length === 0 && this.budget.mayContinue)
      await this.caller.ask(spec.question, this.halted.signal);
    const { missed, first, rest, answer } = firstMessageOf(session.sessionManager, guard, spec, this.#inbox ?? []);
    this.#inbox = undefined;
    for (const event of missed) this.emit(event);
    this.answer = answer;
    if (first) this.stop ??= this.budget.reasonNotToStart();
    if (this.stop) return;

    this.#openingId = first?.id;
    for (const message of rest) this.#say(message.text, message.id);
    session.subscribe((event) => this.#observe(event));
    this.#supervise(this.#worker);
    const prompt = (text: string, images: Image[] = []): Promise<void> =>
      session.prompt(text, {
        images: images.map((image) => ({ type: "image", ...image })),
        expandPromptTemplates: false,
        source: "rpc",
      });
    if (first) await prompt(first.text, first.images);

    const reminders = new Reminders(guard, this.caller);
    while (!this.stop) {
      const refusal = await this.#guardsRefusal(this.#worker);
      if (refusal) this.stop ??= { reason: "guard-stopped", error: guard.masker().mask(refusal) };
      if (this.stop) return;
      const more = await this.afterLastWord(reminders);
      if (more === undefined || this.stop) return;
      await prompt(more);
    }
  }

  async #guardsRefusal({ session, hooks, stops }: Worker): Promise<string | undefined> {
    const { rewrite } = this.spec.plan;
    if (this.answer === undefined) return stops.reason;
    if (rewrite === undefined) return undefined;
    // Deputy's own hook would count this against the budget of a worker that has no tools.
    hooks.before = undefined;
    return await reasonToRefuseRewrite(session, rewrite, this.answer);
  }

  readonly #askPerson: AskPerson = (request, signal) =>
    this.calls.call((ask) => {
      this.tell({ type: "dialog", ask, request });
      signal.addEventListener("abort", () => this.tell({ type: "dialog", ask }));
    });

  /** Goes round `session.steer`, which would run a text that starts with a slash as a command. */
  #say(text: string, deputyMessage?: string): void {
    const message = { role: "user" as const, content: [{ type: "text" as const, text }], timestamp: Date.now() };
    this.#worker?.session.agent.steer({ ...message, ...({ deputyMessage } satisfies TaggedMessage) });
  }

  #observe(event: AgentSessionEvent): void {
    const session = this.#worker?.session;
    // An abort is lost if it comes between `prompt` and the start of the run.
    if (event.type === "agent_start" && this.stop) session?.abort().catch(console.error);
    // Pi would pay for a summary that nobody may read. A resume compacts by itself.
    if (event.type === "compaction_start" && this.answer !== undefined && !session?.agent.hasQueuedMessages())
      session?.abortCompaction();
    // A worker whose sandbox cannot start would answer without its shell, and the run would be done.
    const failure = event.type === "tool_execution_end" && this.#worker?.guard.sandbox?.failure;
    if (failure) this.halt({ reason: "prompt-rejected", error: `The sandbox could not start. ${failure}` });
    if (event.type === "message_end" && event.message.role === "user") {
      // Pi stores the message after this listener has run, and the tag with it.
      const message = event.message as TaggedMessage;
      message.deputyMessage ??= this.#openingId;
      this.#openingId = undefined;
      this.answer = undefined;
      if (message.deputyMessage === this.#urgentSteer) this.#urgentSteer = undefined;
      if (message.deputyMessage) this.emit({ type: "delivered", message: message.deputyMessage });
    }
    const translated = translate(event);

    if (translated?.type === "reply" && event.type === "message_end" && event.message.role === "assistant") {
      const onlyThought =
        translated.stop === "answer" &&
        translated.text.trim() === "" &&
        event.message.content.some((block) => block.type === "thinking");
      this.nudge = onlyThought ? NUDGES.onlyThought : undefined;
      translated.timing = this.#gate.timing;
      translated.contextWindow = this.#worker?.session.model?.contextWindow;
    }
    if (translated) this.emit(translated);
  }

  #supervise({ session, guard, hooks }: Worker): void {
    const unguarded = new Map<string, () => Promise<unknown>>();
    hooks.before = async ({ toolName, toolCallId }) => {
      const reason = this.#urgentSteer ? "Not run: read the next message first." : this.budget.reasonToRefuseTools();
      if (reason && toolName !== REPORT_TOOL) return reason;
      if (!GUARDED_TOOLS.includes(toolName)) {
        const refusal = reasonToWithhold(session, this.spec.plan, toolName);
        if (refusal) {
          this.emit({ type: "warning", text: `${refusal} To allow it, set inherit for this agent by name.` });
          return refusal;
        }
        unguarded.set(toolCallId, guard.beginWork());
        await this.askWorkspace("extension");
      }
      return undefined;
    };

    hooks.after = async ({ toolCallId }) => {
      await unguarded.get(toolCallId)?.();
      unguarded.delete(toolCallId);
    };

    onTurnEnd(session, async (turn) => {
      const hasReported = turn.toolResults.length > 0 && this.answer !== undefined;
      const goesOn = turn.toolResults.length > 0 && !hasReported;
      const counts = turn.message.stopReason !== "error" && turn.message.stopReason !== "aborted";
      const next = counts ? await this.afterTurn(goesOn, () => toolUsesIn(turn), this.#gate.cost) : undefined;
      if (next) this.#say(next);
      return this.stop !== undefined || hasReported;
    });
  }
}

/** Keeps a reader from an inherited tool that may change things. A tool that only calls others is judged by those calls. */
function reasonToWithhold(session: AgentSession, { readOnlyExcept, agent }: Plan, name: string): string | undefined {
  if (!readOnlyExcept || readOnlyExcept.some((pattern) => matchesGlob(name, pattern))) return undefined;
  const { annotations, reachesTools } = session.getToolDefinition(name) ?? {};
  return annotations?.readOnlyHint || reachesTools
    ? undefined
    : `${agent} changes nothing, and the tool ${name} is not marked as read-only, so it was not run.`;
}

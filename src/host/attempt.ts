import { matchesGlob } from "node:path";
import type { AgentSession, AgentSessionEvent } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../core/errors.ts";
import type { AttemptOrder, AttemptSpec, AttemptUpdate, Message, SandboxCall, Stop } from "../core/protocol/host.ts";
import { PendingCalls } from "../core/protocol/pending-calls.ts";
import { WEB_TOOLS } from "../core/protocol/web.ts";
import type { AskWorkspace } from "../core/protocol/workspace.ts";
import type { WorkerEvent } from "../core/run/events.ts";
import { describeToolCall } from "../core/run/events.ts";
import type { Image, Plan } from "../core/run/plan.ts";
import { ASK_TOOL, REPORT_TOOL } from "../core/run/report.ts";
import { isWrittenCall } from "../core/run/written-call.ts";
import type { Guard } from "../guard/guard.ts";
import { awakeNow } from "../system/clock.ts";
import { BudgetEnforcer } from "./budget-enforcer.ts";
import { LoopDetector, type ToolUse } from "./loop-detector.ts";
import type { HostPi } from "./pi.ts";
import { describeProcesses, hasUnfinishedJob, NUDGES, Reminders } from "./reminders.ts";
import { RequestGate } from "./request-gate.ts";
import type { AskPerson } from "./session/dialogs.ts";
import { firstMessageOf, type TaggedMessage } from "./session/first-message.ts";
import { reasonToRefuseRewrite } from "./session/guards.ts";
import { onTurnEnd } from "./session/hooks.ts";
import { closeSession, openWorker, type Worker } from "./session/session.ts";
import { toolUsesIn, translate } from "./session/translate.ts";
import { CallerTools } from "./tools/caller-tools.ts";
import { FILE_TOOL_USES } from "./tools/file-tools.ts";

/** A tool can ignore its abort signal, and Pi would wait for it for ever. */
const ABORT_GRACE_MS = 1000;
/** Any other tool is an extension's, which works outside the guard. */
const GUARDED_TOOLS = [...Object.keys(FILE_TOOL_USES), "bash", ASK_TOOL, REPORT_TOOL, ...WEB_TOOLS];

/** One attempt, as one Pi session. */
export class Attempt {
  readonly #pi: HostPi;
  readonly #spec: AttemptSpec;
  readonly #emit: (event: WorkerEvent) => void;
  readonly #gate: RequestGate;
  readonly #budget: BudgetEnforcer;
  readonly #caller: CallerTools;
  readonly #loops = new LoopDetector();
  readonly #halted = new AbortController();
  readonly #tell: (update: AttemptUpdate) => void;
  #calls = new PendingCalls();
  readonly #abandoned = Promise.withResolvers<void>();
  #worker: Worker | undefined;
  /** Holds steers until the session takes them. */
  #inbox: Message[] | undefined;
  #openingId: string | undefined;
  /** While this steer is unread, no tool starts. */
  #urgentSteer: string | undefined;
  /** The worker's last word, if that was an answer or a report. */
  #answer: string | undefined;
  /** What to tell the worker if its last reply was neither an answer nor a tool call. */
  #nudge: string | undefined;
  #stop: Stop | undefined;
  #pausing = false;
  #repliedAt = 0;
  #sandboxCall: Promise<void> | undefined;

  constructor(pi: HostPi, spec: AttemptSpec, tell: (update: AttemptUpdate) => void) {
    this.#pi = pi;
    this.#spec = spec;
    this.#emit = (event) => {
      if (event.type === "reply" && event.stop === "answer" && isWrittenCall(event.text, spec.plan.tools)) {
        event.stop = "written-call";
        this.#nudge = NUDGES.writtenCall;
      }
      if (event.type === "reply")
        this.#answer = event.stop === "answer" && event.text.trim() !== "" ? event.text : undefined;
      if (event.type === "report") this.#answer = event.text;
      if (event.type === "tool_end") event.testRuns = this.#worker?.shell.afterTool(event.tool);
      tell({ type: "event", event });
    };
    this.#caller = new CallerTools(spec.plan, this.#emit);
    this.#caller.hasReported = spec.hasReported;
    this.#gate = new RequestGate(pi.runtime, spec, tell);
    this.#tell = tell;
    this.#budget = new BudgetEnforcer(spec, this.#emit);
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
    if (this.#worker) await this.#close(this.#worker).catch(console.error);
    return this.#stop;
  }

  async #close(worker: Worker): Promise<void> {
    await withinGrace(this.#sandboxCall);
    const leftovers = describeProcesses((await withinGrace(worker.guard.sandbox?.leftovers())) ?? []);
    if (leftovers !== "") this.#emit({ type: "warning", text: `Ended what the worker had left running: ${leftovers}` });
    // A halt has closed the calls, and the guard needs one more if the worker has background jobs.
    if (leftovers !== "") this.#calls = new PendingCalls();
    await worker.guard.close();
    await withinGrace(closeSession(worker));
  }

  receive(order: AttemptOrder): void {
    switch (order.type) {
      case "steer":
        if (this.#inbox) this.#inbox.push(order.message);
        else this.#say(order.message.text, order.message.id);
        this.#caller.endQuestion();
        if (!order.now) break;
        this.#urgentSteer = order.message.id;
        this.#worker?.shell.interrupt();
        break;
      case "wrap":
        this.#budget.wrap();
        this.#caller.endQuestion();
        break;
      case "answer":
        this.#calls.answer(order.ask, order.answer);
        break;
      case "sandbox":
        this.#sandboxCall = this.#callSandbox(order.call).then(
          (answer) => {
            // A check that was cut short has no result.
            if (!this.#stop) this.#tell({ type: "answer", ask: order.ask, answer });
          },
          (error) => this.#halt({ reason: "prompt-rejected", error: messageOf(error) }),
        );
        break;
      case "time-is-short":
        this.#budget.timeIsShort();
        break;
      case "pause":
        this.#pausing = true;
        if (this.#caller.isAsking || !this.#worker?.session.agent.state.pendingToolCalls.size) this.#halt();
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
    this.#halted.abort();
    this.#calls.close(this.#halted.signal.reason);
    this.#worker?.session.abort().catch(console.error);
    setTimeout(this.#abandoned.resolve, ABORT_GRACE_MS).unref();
  }

  async #work(): Promise<void> {
    const spec = this.#spec;
    this.#worker = await openWorker(
      { ...this.#pi, runtime: this.#gate.runtime },
      spec,
      this.#caller,
      this.#askWorkspace,
      this.#emit,
      this.#askPerson,
    );
    const { session, guard } = this.#worker;
    this.#gate.session = session;
    this.#gate.mask = (text) => guard.masker().mask(text);
    if (spec.question && this.#inbox?.length === 0 && this.#budget.mayContinue)
      await this.#caller.ask(spec.question, this.#halted.signal);
    const { missed, first, rest, answer } = firstMessageOf(session, guard, spec, this.#inbox ?? []);
    this.#inbox = undefined;
    for (const event of missed) this.#emit(event);
    this.#answer = answer;
    if (first) this.#stop ??= this.#budget.reasonNotToStart();
    if (this.#stop) return;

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

    const reminders = new Reminders(guard, this.#caller);
    while (!this.#stop) {
      const refusal = await this.#guardsRefusal(this.#worker);
      if (refusal) this.#stop ??= { reason: "guard-stopped", error: guard.masker().mask(refusal) };
      if (this.#stop) return;
      const more = await this.#afterLastWord(reminders);
      if (more === undefined || this.#stop) return;
      await prompt(more);
    }
  }

  async #guardsRefusal({ session, hooks, stops }: Worker): Promise<string | undefined> {
    const { rewrite } = this.#spec.plan;
    if (this.#answer === undefined) return stops.reason;
    if (rewrite === undefined) return undefined;
    // Deputy's own hook would count this against the budget of a worker that has no tools.
    hooks.before = undefined;
    return await reasonToRefuseRewrite(session, rewrite, this.#answer);
  }

  /** What the worker must be told before it can end, if anything. The service has the last say, by verifying the work. */
  async #afterLastWord(reminders: Reminders): Promise<string | undefined> {
    const { mayContinue } = this.#budget;
    const answer = this.#answer;
    if (answer === undefined) return mayContinue ? reminders.toAnswer(this.#nudge) : undefined;
    const ofJobs = mayContinue ? await reminders.ofRunningJobs() : undefined;
    if (ofJobs) return ofJobs;
    if (this.#caller.owesReport) this.#caller.acceptAnswer(answer);
    const toReport = mayContinue ? reminders.toReport() : undefined;
    const { verify, score, tools } = this.#spec.plan;
    if (toReport || (verify.length === 0 && !score && !tools.includes("bash"))) return toReport;

    const toMend = await this.#calls.call<string | undefined>((ask) =>
      this.#tell({ type: "finished", ask, mayContinue }),
    );
    if (toMend) this.#caller.hasReported = false;
    return toMend;
  }

  readonly #askWorkspace: AskWorkspace = (call, path) =>
    this.#calls.call((ask) => this.#tell({ type: "workspace", ask, call, path }));

  readonly #askPerson: AskPerson = (request, signal) =>
    this.#calls.call((ask) => {
      this.#tell({ type: "dialog", ask, request });
      signal.addEventListener("abort", () => this.#tell({ type: "dialog", ask }));
    });

  #callSandbox(call: SandboxCall): Promise<unknown> {
    const { guard } = this.#worker as Worker;
    return guard.serve(call, { timeoutMs: this.#spec.plan.checkTimeoutMs, signal: this.#halted.signal });
  }

  /** Goes round `session.steer`, which would run a text that starts with a slash as a command. */
  #say(text: string, deputyMessage?: string): void {
    const message = { role: "user" as const, content: [{ type: "text" as const, text }], timestamp: Date.now() };
    this.#worker?.session.agent.steer({ ...message, ...({ deputyMessage } satisfies TaggedMessage) });
  }

  #observe(event: AgentSessionEvent): void {
    const session = this.#worker?.session;
    // An abort is lost if it comes between `prompt` and the start of the run.
    if (event.type === "agent_start" && this.#stop) session?.abort().catch(console.error);
    // Pi would pay for a summary that nobody may read. A resume compacts by itself.
    if (event.type === "compaction_start" && this.#answer !== undefined && !session?.agent.hasQueuedMessages())
      session?.abortCompaction();
    if (event.type === "tool_execution_start") this.#budget.countToolCall();
    // A worker whose sandbox cannot start would answer without its shell, and the run would be done.
    const failure = event.type === "tool_execution_end" && this.#worker?.guard.sandbox?.failure;
    if (failure) this.#halt({ reason: "prompt-rejected", error: `The sandbox could not start. ${failure}` });
    if (event.type === "message_end" && event.message.role === "assistant") this.#repliedAt = awakeNow();
    if (event.type === "message_end" && event.message.role === "user") {
      // Pi stores the message after this listener has run, and the tag with it.
      const message = event.message as TaggedMessage;
      message.deputyMessage ??= this.#openingId;
      this.#openingId = undefined;
      this.#answer = undefined;
      if (message.deputyMessage === this.#urgentSteer) this.#urgentSteer = undefined;
      if (message.deputyMessage) this.#loops.reset();
      if (message.deputyMessage) this.#emit({ type: "delivered", message: message.deputyMessage });
    }
    const translated = translate(event);

    if (translated?.type === "reply" && event.type === "message_end" && event.message.role === "assistant") {
      const onlyThought =
        translated.stop === "answer" &&
        translated.text.trim() === "" &&
        event.message.content.some((block) => block.type === "thinking");
      this.#nudge = onlyThought ? NUDGES.onlyThought : undefined;
      translated.timing = this.#gate.timing;
      translated.contextWindow = this.#worker?.session.model?.contextWindow;
    }
    if (translated) this.#emit(translated);
  }

  /** Returns a reason to stop, or a message for the worker. */
  async #watchForLoop(uses: ToolUse[], guard: Guard): Promise<Stop | string | undefined> {
    if (this.#spec.plan.plainPi) return undefined;
    const tookMs = awakeNow() - this.#repliedAt;
    const action = await this.#loops.afterTurn({ uses, tookMs, hasJob: () => hasUnfinishedJob(guard) });
    if (!action) return undefined;
    const call = uses.map(({ tool, args }) => describeToolCall(tool, args))[0];
    if (action === "stop")
      return { reason: "loop", error: `The worker kept repeating calls that gave the same results, such as: ${call}` };
    this.#emit({ type: "warning", text: `The worker was told that it is going in circles, at: ${call}` });
    return NUDGES.loop;
  }

  #supervise({ session, guard, hooks }: Worker): void {
    const unguarded = new Map<string, () => Promise<unknown>>();
    hooks.before = async ({ toolName, toolCallId }) => {
      const reason = this.#urgentSteer ? "Not run: read the next message first." : this.#budget.reasonToRefuseTools();
      if (reason && toolName !== REPORT_TOOL) return reason;
      if (!GUARDED_TOOLS.includes(toolName)) {
        const refusal = reasonToWithhold(session, this.#spec.plan, toolName);
        if (refusal) {
          this.#emit({ type: "warning", text: `${refusal} To allow it, set inherit for this agent by name.` });
          return refusal;
        }
        unguarded.set(toolCallId, guard.beginWork());
        await this.#askWorkspace("extension");
      }
      return undefined;
    };

    hooks.after = async ({ toolCallId }) => {
      await unguarded.get(toolCallId)?.();
      unguarded.delete(toolCallId);
    };

    onTurnEnd(session, async (turn) => {
      const hasReported = turn.toolResults.length > 0 && this.#answer !== undefined;
      const goesOn = turn.toolResults.length > 0 && !hasReported;
      const counts = turn.message.stopReason !== "error" && turn.message.stopReason !== "aborted";
      const atBudget = counts ? this.#budget.afterTurn(goesOn, this.#gate.cost) : undefined;
      const next = atBudget ?? (goesOn ? await this.#watchForLoop(toolUsesIn(turn), guard) : undefined);
      if (goesOn && this.#pausing) this.#halt();
      if (typeof next === "string") this.#say(next);
      else if (next) this.#halt(next);
      return this.#stop !== undefined || hasReported;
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

async function withinGrace<T>(work: Promise<T> | undefined): Promise<T | undefined> {
  const over = Promise.withResolvers<undefined>();
  const timer = setTimeout(() => over.resolve(undefined), ABORT_GRACE_MS);
  return await Promise.race([work, over.promise]).finally(() => clearTimeout(timer));
}

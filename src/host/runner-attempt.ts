import { startsJob } from "../core/checks/test-runs.ts";
import type { AttemptOrder, AttemptSpec, AttemptUpdate, Message } from "../core/protocol/host.ts";
import type { WorkerEvent } from "../core/run/events.ts";
import type { Turn } from "../runners/transcript.ts";
import type { RunnerWorker } from "../runners/worker.ts";
import { Attempt } from "./attempt.ts";
import type { HostPi } from "./pi.ts";
import { NUDGES, Reminders } from "./reminders.ts";
import { firstMessageOf } from "./session/first-message.ts";
import { toolUsesIn } from "./session/translate.ts";

/** One attempt of Codex or Claude Code. The program starts for each prompt, and has exited whenever the work is checked. */
export class RunnerAttempt extends Attempt {
  readonly #pi: HostPi;
  /** Holds steers until there is a worker to take them. */
  #inbox: Message[] | undefined;
  #worker: RunnerWorker | undefined;
  #cost = 0;
  #hasStartedJob = false;
  /** A program reads a reminder one turn late, so a second copy would come after its answer. */
  readonly #reminded = new Set<string>();

  constructor(pi: HostPi, spec: AttemptSpec, tell: (update: AttemptUpdate) => void) {
    super(spec, tell);
    this.#pi = pi;
    this.#inbox = [...spec.inbox];
    this.halted.signal.addEventListener("abort", () => this.#worker?.interrupt());
  }

  override receive(order: AttemptOrder): void {
    if (order.type === "wrap") {
      this.budget.wrap();
      this.#remind(this.budget.reasonToRefuseTools());
    }
    super.receive(order);
  }

  protected steer(message: Message, now: boolean): void {
    if (now) this.#worker?.interrupt();
    if (this.#inbox) this.#inbox.push(message);
    else this.#worker?.say(message);
  }

  protected get isRunningTools(): boolean {
    return this.#worker?.isRunningTools ?? false;
  }

  /** The sandbox's processes cannot tell, because the program's own are among them. */
  protected async hasJob(): Promise<boolean> {
    return this.#hasStartedJob || this.isRunningTools;
  }

  protected async closeWorker(): Promise<void> {
    await this.#worker?.exited;
  }

  protected async work(): Promise<void> {
    const { spec, caller, halted } = this;
    const { openRunnerWorker } = await import("../runners/worker.ts");
    const worker = await openRunnerWorker({
      ...{ pi: this.#pi, spec, caller, signal: halted.signal, askWorkspace: this.askWorkspace },
      emit: (event) => this.#observe(event),
      onDraft: (draft) => this.tell({ type: "heard", ask: 0, draft }),
      onTurnEnd: (turn) => void this.#afterTurn(turn).catch(console.error),
    });
    this.#worker = worker;
    this.guard = worker.guard;
    if (spec.question && this.#inbox?.length === 0 && this.budget.mayContinue)
      await caller.ask(spec.question, halted.signal);
    const { missed, first, rest, answer } = firstMessageOf(worker.session, worker.guard, spec, this.#inbox ?? []);
    this.#inbox = undefined;
    for (const event of missed) this.emit(event);
    this.answer = answer;
    for (const message of first ? [first, ...rest] : []) worker.say(message);
    if (first && spec.wrapping) this.#remind(this.budget.reasonToRefuseTools());

    const reminders = new Reminders(worker.guard, caller);
    while (!this.stop) {
      if (worker.hasUnread) {
        this.stop ??= this.budget.reasonNotToStart();
        if (this.stop || !(await worker.converse())) return;
      } else {
        const text = await this.afterLastWord(reminders);
        if (text === undefined) return;
        worker.say({ text });
      }
    }
  }

  #observe(event: WorkerEvent): void {
    if (event.type === "reply" || event.type === "spent") this.#cost += event.usage.cost;
    if (event.type === "reply") this.nudge = event.stop === "tools" ? NUDGES.noAnswer : undefined;
    if (event.type === "tool_start") this.#hasStartedJob ||= startsJob(String(event.args.command));
    if (event.type === "delivered") this.answer = undefined;
    this.emit(event);
  }

  async #afterTurn(turn: Turn): Promise<void> {
    const { stopReason, content } = turn.message;
    if (stopReason === "error") return;
    const hasCalls = stopReason === "toolUse" || content.some(({ type }) => type === "toolCall");
    const hasReported = hasCalls && this.answer !== undefined;
    if (hasReported) this.#worker?.interrupt();
    this.#remind(await this.afterTurn(hasCalls && !hasReported, () => toolUsesIn(turn), this.#cost));
  }

  #remind(text: string | undefined): void {
    if (text === undefined || this.#reminded.has(text) || this.#inbox || this.answer !== undefined) return;
    this.#reminded.add(text);
    this.#worker?.say({ text, isReminder: true });
  }
}

import { messageOf } from "../core/errors.ts";
import type { AttemptOrder, AttemptSpec, AttemptUpdate, Message, RequestOrder, Stop } from "../core/protocol/host.ts";
import { PendingCalls } from "../core/protocol/pending-calls.ts";
import type { AskWorkspace } from "../core/protocol/workspace.ts";
import { describeToolCall, type WorkerEvent } from "../core/run/events.ts";
import { isWrittenCall } from "../core/run/written-call.ts";
import type { Guard } from "../guard/guard.ts";
import { awakeNow } from "../system/clock.ts";
import { BudgetEnforcer } from "./budget-enforcer.ts";
import { LoopDetector, type ToolUse } from "./loop-detector.ts";
import { describeProcesses, NUDGES, type Reminders } from "./reminders.ts";
import { CallerTools } from "./tools/caller-tools.ts";

/** A tool can ignore its abort signal, and Pi would wait for it for ever. */
const ABORT_GRACE_MS = 1000;

/** One attempt in a host: the service's orders, the budget and the worker's last word. A subclass has the worker. */
export abstract class Attempt {
  protected readonly spec: AttemptSpec;
  protected readonly tell: (update: AttemptUpdate) => void;
  protected readonly budget: BudgetEnforcer;
  protected readonly caller: CallerTools;
  protected readonly loops = new LoopDetector();
  protected readonly halted = new AbortController();
  protected calls = new PendingCalls();
  /** Unset until the worker has been opened. */
  protected guard: Guard | undefined;
  /** The worker's last word, if that was an answer or a report. */
  protected answer: string | undefined;
  /** What to tell the worker if its last reply was neither an answer nor a tool call. */
  protected nudge: string | undefined;
  protected stop: Stop | undefined;
  readonly #abandoned = Promise.withResolvers<void>();
  #pausing = false;
  #repliedAt = 0;
  #sandboxCall: Promise<void> | undefined;

  constructor(spec: AttemptSpec, tell: (update: AttemptUpdate) => void) {
    this.spec = spec;
    this.tell = tell;
    this.caller = new CallerTools(spec.plan, (event) => this.emit(event));
    this.caller.hasReported = spec.hasReported;
    this.budget = new BudgetEnforcer(spec, (event) => this.emit(event));
  }

  protected abstract work(): Promise<void>;
  /** `now` also ends the running command. */
  protected abstract steer(message: Message, now: boolean): void;
  protected abstract get isRunningTools(): boolean;
  /** Whether the worker has a background job to wait for. */
  protected abstract hasJob(): Promise<boolean>;
  /** Call it last, when the sandbox has ended. */
  protected abstract closeWorker(): Promise<void>;
  protected followRequestOrder(_order: RequestOrder): void {}

  /** Never rejects. */
  async run(): Promise<Stop> {
    try {
      await Promise.race([this.work(), this.#abandoned.promise]);
    } catch (error) {
      this.stop ??= { reason: "prompt-rejected", error: messageOf(error) };
    }
    this.stop ??= { reason: "idle" };
    if (this.guard) await this.#close(this.guard).catch(console.error);
    return this.stop;
  }

  async #close(guard: Guard): Promise<void> {
    await withinGrace(this.#sandboxCall);
    const leftovers = describeProcesses((await withinGrace(guard.sandbox?.leftovers())) ?? []);
    if (leftovers !== "") this.emit({ type: "warning", text: `Ended what the worker had left running: ${leftovers}` });
    // A halt has closed the calls, and the guard needs one more if the worker has background jobs.
    if (leftovers !== "") this.calls = new PendingCalls();
    await guard.close();
    await withinGrace(this.closeWorker());
  }

  receive(order: AttemptOrder): void {
    switch (order.type) {
      case "steer":
        this.steer(order.message, order.now);
        this.caller.endQuestion();
        break;
      case "wrap":
        this.budget.wrap();
        this.caller.endQuestion();
        break;
      case "answer":
        this.calls.answer(order.ask, order.answer);
        break;
      case "sandbox":
        this.#sandboxCall = this.guard
          ?.serve(order.call, { timeoutMs: this.spec.plan.checkTimeoutMs, signal: this.halted.signal })
          .then(
            (answer) => {
              // A check that was cut short has no result.
              if (!this.stop) this.tell({ type: "answer", ask: order.ask, answer });
            },
            (error) => this.halt({ reason: "prompt-rejected", error: messageOf(error) }),
          );
        break;
      case "time-is-short":
        this.budget.timeIsShort();
        break;
      case "pause":
        this.#pausing = true;
        if (this.caller.isAsking || !this.isRunningTools) this.halt();
        break;
      case "halt":
        this.halt();
        break;
      default:
        this.followRequestOrder(order);
    }
  }

  protected emit(event: WorkerEvent): void {
    if (event.type === "reply" && event.stop === "answer" && isWrittenCall(event.text, this.spec.plan.tools)) {
      event.stop = "written-call";
      this.nudge = NUDGES.writtenCall;
    }
    if (event.type === "reply") {
      this.answer = event.stop === "answer" && event.text.trim() !== "" ? event.text : undefined;
      this.#repliedAt = awakeNow();
    }
    if (event.type === "report") this.answer = event.text;
    if (event.type === "tool_start") this.budget.countToolCall();
    if (event.type === "delivered") this.loops.reset();
    this.tell({ type: "event", event });
  }

  protected halt(stop: Stop = { reason: "halted" }): void {
    if (this.stop) return;
    this.stop = stop;
    this.halted.abort();
    this.calls.close(this.halted.signal.reason);
    setTimeout(this.#abandoned.resolve, ABORT_GRACE_MS).unref();
  }

  protected readonly askWorkspace: AskWorkspace = (call, path) =>
    this.calls.call((ask) => this.tell({ type: "workspace", ask, call, path }));

  /** Holds a turn against the budget and the loop detector. It may halt the worker, or return a message for it. */
  protected async afterTurn(goesOn: boolean, uses: () => ToolUse[], cost: number): Promise<string | undefined> {
    const next = this.budget.afterTurn(goesOn, cost) ?? (goesOn ? await this.#watchForLoop(uses()) : undefined);
    if (goesOn && this.#pausing) this.halt();
    if (typeof next !== "object") return next;
    this.halt(next);
    return undefined;
  }

  async #watchForLoop(uses: ToolUse[]): Promise<Stop | string | undefined> {
    // A turn in which Codex polls a command shows no call.
    if (this.spec.plan.plainPi || uses.length === 0) return undefined;
    const tookMs = awakeNow() - this.#repliedAt;
    const action = await this.loops.afterTurn({ uses, tookMs, hasJob: () => this.hasJob() });
    if (!action) return undefined;
    const call = uses.map(({ tool, args }) => describeToolCall(tool, args))[0];
    if (action === "stop")
      return { reason: "loop", error: `The worker kept repeating calls that gave the same results, such as: ${call}` };
    this.emit({ type: "warning", text: `The worker was told that it is going in circles, at: ${call}` });
    return NUDGES.loop;
  }

  /** What the worker must be told before it can end, if anything. The service has the last say, by verifying the work. */
  protected async afterLastWord(reminders: Reminders): Promise<string | undefined> {
    const { mayContinue } = this.budget;
    const { answer } = this;
    if (answer === undefined) return mayContinue ? reminders.toAnswer(this.nudge) : undefined;
    const ofJobs = mayContinue ? await reminders.ofRunningJobs() : undefined;
    if (ofJobs) return ofJobs;
    if (this.caller.owesReport) this.caller.acceptAnswer(answer);
    const toReport = mayContinue ? reminders.toReport() : undefined;
    const { verify, score, tools } = this.spec.plan;
    if (toReport || (verify.length === 0 && !score && !tools.includes("bash"))) return toReport;

    const toMend = await this.calls.call<string | undefined>((ask) =>
      this.tell({ type: "finished", ask, mayContinue }),
    );
    if (toMend) this.caller.hasReported = false;
    return toMend;
  }
}

async function withinGrace<T>(work: Promise<T> | undefined): Promise<T | undefined> {
  const over = Promise.withResolvers<undefined>();
  const timer = setTimeout(() => over.resolve(undefined), ABORT_GRACE_MS);
  return await Promise.race([work, over.promise]).finally(() => clearTimeout(timer));
}

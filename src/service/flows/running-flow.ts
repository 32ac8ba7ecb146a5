import { setMaxListeners } from "node:events";
import { setImmediate as yieldToOthers } from "node:timers/promises";
import { DeputyError, messageOf } from "../../core/errors.ts";
import type { Landing } from "../../core/protocol/landing.ts";
import type { RunEvent } from "../../core/run/events.ts";
import type { FlowEvent } from "../../core/run/flow.ts";
import type { Verdict } from "../../core/run/run.ts";
import { formatList, oneLine } from "../../core/text/text.ts";
import { descendantsOf, isLive } from "../contests/members.ts";
import { Planning } from "../runs/admission.ts";
import { atLimit, CANCELLED, verdictOnError } from "../runs/attempt-verdicts.ts";
import type { Environment } from "../runs/environment.ts";
import type { Activity, Job } from "../runs/executor.ts";
import type { GroupExecution } from "../runs/group-executor.ts";
import { choiceOf, type RunRecord } from "../runs/record.ts";
import type { Services } from "../services.ts";
import { Allowance, spendsMoreAfter } from "./allowance.ts";
import { outcomeOf, stepEndOf } from "./answers.ts";
import { type Call, CallReader, type StepCall } from "./calls.ts";
import type { Request } from "./dialect.ts";
import { Effects } from "./effects.ts";
import { atStepCap, scriptError, textOfResult, verdictOnReturn, warningsFrom } from "./flow-verdicts.ts";
import { effortOf, liveStepsOf } from "./flow-view.ts";
import { Freshness } from "./freshness.ts";
import { Isolate, type ScriptEnd } from "./isolate.ts";
import { type Answered, Journal } from "./journal.ts";
import { bodyOf } from "./scripts.ts";

/** More steps than this wait in the flow, and are no runs yet. The pools say how many of the runs work at once. */
const MAX_LIVE_STEPS = 512;
const MAX_WAITING_MB = 256;
/** Answers from before the script last started are given after its own. */
const EARLIER = 2 ** 40;

/**
 * One attempt of a flow. Its script always runs from the top, and first gets the answers that the journal has, one at a
 * time and in the order in which it got them before. So it makes the same calls, however its parallel steps ended.
 */
export class RunningFlow implements GroupExecution {
  readonly #parts: Services;
  readonly #job: Job;
  readonly #flow: RunRecord;
  /** Aborts when the flow has ended, or this service has let go of it. */
  readonly #over = new AbortController();
  /** Aborts when nothing more is to start. */
  readonly #stopping = new AbortController();
  /** Whatever is being stored, landed or loaded. */
  readonly #tasks = new Set<Promise<void>>();
  /** The calls that have an answer already, with the next one last. */
  readonly #answerable: { call: Call; rank: number }[] = [];
  /** The calls whose runs an earlier service had started, and those that have none yet. */
  readonly #begun: [StepCall, string][] = [];
  readonly #queued = new Set<Call>();
  readonly #live = new Map<string, StepCall>();
  readonly #allowance: Allowance;
  #journal!: Journal;
  #reader!: CallReader;
  #effects!: Effects;
  #freshness!: Freshness;
  #isolate: Isolate | undefined;
  #end: ScriptEnd | undefined;
  #isLaunching = false;
  #counts = { steps: 0, notes: 0, unanswered: 0, chars: 0 };

  constructor(parts: Services, job: Job) {
    this.#parts = parts;
    this.#job = job;
    this.#flow = job.record;
    this.#allowance = new Allowance(parts.runs, job.record, this.#live);
    setMaxListeners(0, this.#over.signal);
  }

  begin(): void {
    this.#track(async () => {
      // The lifecycle has yet to note this execution.
      await yieldToOthers();
      await this.#startScript();
    });
  }

  /** A flow is paused when all its steps are. */
  activity(): Activity {
    const { runs, lifecycle } = this.#parts;
    let first: Activity | undefined;
    for (const id of this.#live.keys()) {
      const activity = lifecycle.activityOf(runs.get(id));
      if (!activity.pause) return {};
      first ??= activity;
    }
    return { waitingFor: first?.waitingFor, pause: first?.pause };
  }

  async sync(): Promise<void> {
    this.#advance();
  }

  async letGo(): Promise<void> {
    this.#over.abort();
    this.#stopping.abort();
    this.#isolate?.stop();
    await Promise.all(this.#tasks);
  }

  async #startScript(): Promise<void> {
    const [parts, flow] = [this.#parts, this.#flow];
    this.#journal = new Journal(parts.runs.folderOf(flow.id).recoverEvents(0));
    const { script, due } = this.#journal;
    this.#freshness = new Freshness(parts, flow);
    parts.runs.emit(flow, { type: "started", attempt: flow.attempt, model: choiceOf(flow).model, host: process.pid });
    if (due) {
      const files = await this.#freshness.scan();
      const dropped = await this.#freshness.staleAmong(this.#journal.candidates(), files, script, due === "resume");
      this.#log({ type: "script-started", dropped });
      this.#freshness.save(files);
    }
    if (this.#stopping.signal.aborted) return;

    this.#reader = new CallReader(script);
    this.#effects = new Effects(parts, flow, script, this.#job.environment as Environment);
    // The seed is the flow's own, so that a script that is run again makes the same random choices.
    const start = { startedAt: this.#journal.startedAt, seed: flow.createdAt % 2 ** 31 };
    this.#isolate = new Isolate({ name: script.name, body: bodyOf(script.source) }, script.args, start, {
      onRequest: (id, request) => this.#guarded(() => this.#take(id, request)),
      onProgress: () => this.#advance(),
    });
    void this.#isolate.ended.then((end) => {
      if ("verdict" in end) this.#stop(end.verdict);
      else this.#end ??= end;
      this.#advance();
    });
  }

  /** Sorts one request of the script. Nothing is done about a call until the script is idle. */
  #take(id: number, request: Request): void {
    const { runs } = this.#parts;
    const journal = this.#journal;
    if (this.#stopping.signal.aborted) return;
    if ("text" in request) {
      const { type, text } = request;
      if (type === "warning") runs.emit(this.#flow, { type, text: oneLine(text, 300) });
      else if (++this.#counts.notes > journal.notes)
        this.#log({ type, text: oneLine(text, type === "log" ? 500 : 80) });
      return;
    }

    const call = this.#reader.read(id, request);
    this.#counts.unanswered++;
    this.#counts.chars += call.size;
    if (++this.#counts.steps > journal.script.maxSteps) this.#stop(atStepCap(this.#flow, journal.script));
    else if (this.#counts.chars > MAX_WAITING_MB * 2 ** 20)
      this.#stop(scriptError(`The prompts of the steps that wait are above the limit of ${MAX_WAITING_MB} MB.`));

    const begun = call.type === "step" && runs.store.idByKey(this.#requestKeyOf(call));
    const earlier = begun ? undefined : journal.earlier.get(call.key);
    const rank = journal.answered.get(call.key)?.seq ?? (earlier && EARLIER + Math.min(earlier.order, EARLIER));
    if (rank !== undefined) {
      const place = this.#answerable.findLastIndex((one) => one.rank > rank);
      this.#answerable.splice(place + 1, 0, { call, rank });
    } else if (begun) this.#begun.push([call, begun]);
    else this.#queued.add(call);
  }

  /** Does whatever is next. It is called after every change. */
  #advance(): void {
    this.#guarded(() => {
      if (this.#flow.order === "cancel") this.#stop(CANCELLED);
      const isolate = this.#isolate;
      while (isolate?.isIdle && this.#answerable.length > 0 && !this.#stopping.signal.aborted)
        this.#replay((this.#answerable.pop() as { call: Call }).call);
      if (isolate?.isIdle || this.#stopping.signal.aborted)
        for (const [call, id] of this.#begun.splice(0)) this.#follow(call, id);

      if (this.#stopping.signal.aborted) this.#cancelSteps();
      else if (!isolate?.isIdle) return;
      else if (this.#canLaunch()) this.#track(() => this.#launchQueued());
      else if (this.#counts.unanswered === 0 && !isolate.hasEnded)
        this.#stop(scriptError("The script waits for a promise that nothing can settle."));

      const isWorking = this.#live.size + this.#tasks.size + this.#queued.size > 0;
      if (this.#end && !isWorking) this.#finish(this.#end);
    });
  }

  #replay(call: Call): void {
    const { runs } = this.#parts;
    const own = this.#journal.answered.get(call.key);
    const earlier = runs.lookUp(this.#journal.earlier.get(call.key)?.run ?? "");
    if (own) {
      const record = own.type === "step-ended" && own.effort && runs.lookUp(own.run ?? "");
      if (record) this.#noteEndOf(record);
      this.#deliver(call, own);
    } else if (call.type === "step" && earlier && this.#canReuse(earlier, call))
      this.#answer(call, stepEndOf(runs, call, earlier, true));
    else this.#queued.add(call);
  }

  /** A resume goes on with the flow as it is, so there a step's agent and model may have changed. */
  #canReuse(earlier: RunRecord, call: StepCall): boolean {
    if (isLive(earlier) || !("step" in call) || !this.#freshness.isUnaffected(earlier)) return false;
    return this.#journal.isResume || earlier.fingerprint === this.#effects.setupOf(call.step);
  }

  #canLaunch(): boolean {
    if (this.#isLaunching || this.#queued.size === 0) return false;
    if (this.#live.size === 0) this.#stopIfSpent();
    return this.#hasRoom();
  }

  #stopIfSpent(): void {
    if (this.#allowance.isSpent) this.#stop(atLimit("cost-cap", this.#flow.plan.budget));
  }

  #hasRoom(): boolean {
    return !this.#stopping.signal.aborted && this.#live.size < MAX_LIVE_STEPS && this.#allowance.paysForAnother;
  }

  async #launchQueued(): Promise<void> {
    this.#isLaunching = true;
    // Steps that are called together start from the same files. A later one may need what has changed since.
    const planning = new Planning();
    const together = [...this.#queued.values().take(MAX_LIVE_STEPS)];
    try {
      for (const call of together) {
        if (!this.#hasRoom()) break;
        this.#queued.delete(call);
        if (call.type === "step") await this.#launch(call, planning);
        else this.#track(() => this.#perform(call));
        await yieldToOthers();
      }
    } finally {
      this.#isLaunching = false;
    }
  }

  async #launch(call: StepCall, planning: Planning): Promise<void> {
    const { key, label, phase, ignored } = call;
    if (ignored.length > 0)
      this.#parts.runs.emit(this.#flow, {
        type: "warning",
        text: `Ignored options of agent(): ${formatList(ignored)}`,
      });
    const refuse = (error: string): void =>
      this.#answer(call, { type: "step-ended", key, label, phase, outcome: "failed", error });
    if ("refusal" in call) return refuse(call.refusal);
    const identity = { key: this.#requestKeyOf(call), planning, isShared: this.#counts.unanswered > 1 };
    const started = await this.#effects.startStep(call, identity).catch((error) => {
      if (!(error instanceof DeputyError) || error.kind === "service") throw error;
      const lost = this.#job.environment?.lost ?? [];
      // The step may be refused only because its login was lost, and then its script must not go on without it.
      if (lost.length > 0 && /log ?in/i.test(error.message))
        throw new Error(`${error.message} The service restarted without ${formatList(lost)}. Resume the flow.`);
      refuse(error.message);
    });
    if (started) this.#follow(call, started.id);
  }

  async #perform(call: Call & { type: "apply" | "load" }): Promise<void> {
    const { runs } = this.#parts;
    const { signal } = this.#stopping;
    const perform = async (): Promise<unknown> =>
      await (call.type === "load"
        ? this.#effects.load(call.reference)
        : this.#effects.apply(call.runs, call.settings, signal, () => this.#stopIfSpent()));
    const ended = await perform().then(
      (value) => ({ value }),
      (error) => ({ error: messageOf(error) }),
    );
    if (call.type === "apply" && "value" in ended && (ended.value as Landing).commits?.length)
      await this.#freshness.noteGit();
    if (signal.aborted) return;
    const ids = call.type === "apply" ? call.runs.map(String) : [];
    const summary = call.type === "load" ? `load ${oneLine(String(call.reference), 80)}` : `apply ${formatList(ids)}`;
    if ("error" in ended) runs.emit(this.#flow, { type: "warning", text: `${summary}: ${oneLine(ended.error, 300)}` });
    this.#answer(call, { type: "call-ended", key: call.key, summary, ...ended });
  }

  /** Answers the call when its run has ended. */
  #follow(call: StepCall, id: string): void {
    const { runs } = this.#parts;
    const { key, label, phase } = call;
    if (this.#over.signal.aborted) return;
    if (!this.#journal.started.has(key)) this.#log({ type: "step-started", key, label, phase, run: id });
    this.#live.set(id, call);
    const ended = new AbortController();
    const onChange = (event?: RunEvent): void => {
      if (!runs.hasEnded(id)) {
        if (spendsMoreAfter(event)) this.#stopIfSpent();
        return;
      }
      ended.abort();
      this.#live.delete(id);
      queueMicrotask(() => this.#advance());
      this.#noteEndOf(runs.get(id));
      if (runs.get(id).changeSet?.repositories) this.#track(() => this.#freshness.noteGit());
      for (const text of warningsFrom(this.#flow, runs.get(id)))
        if (!this.#flow.progress.warnings.includes(text)) runs.emit(this.#flow, { type: "warning", text });
      this.#answer(call, stepEndOf(runs, call, runs.get(id)));
      // A step that waits for a pool would take this one's place.
      if (this.#live.keys().some((other) => effortOf(runs, runs.get(other)).turns === 0)) this.#stopIfSpent();
    };
    runs.listen(id, AbortSignal.any([ended.signal, this.#over.signal]), (event) =>
      this.#guarded(() => onChange(event)),
    );
    onChange();
  }

  #noteEndOf(record: RunRecord): void {
    const { runs } = this.#parts;
    this.#allowance.noteEndOf(record);
    for (const one of [record, ...descendantsOf(runs, record)]) this.#freshness.noteChangesOf(one);
  }

  #answer(call: Call, event: FlowEvent): void {
    this.#deliver(call, this.#log(event) as Answered);
  }

  #deliver(call: Call, answer: Answered): void {
    this.#counts.unanswered--;
    this.#counts.chars -= call.size;
    if (call.type === "apply" && answer.type === "call-ended")
      this.#freshness.noteLanding(call.runs, answer.value as Landing | undefined);
    if (!this.#end) this.#isolate?.deliver(call.id, answer.at, outcomeOf(this.#parts.runs, call, answer));
  }

  #log(body: FlowEvent): RunEvent {
    const event = { ...body, at: Date.now() };
    this.#parts.runs.emit(this.#flow, event);
    const logged = { ...event, seq: this.#flow.progress.seq };
    this.#journal.add(logged);
    return logged;
  }

  #requestKeyOf({ key }: Call): string {
    return `${this.#flow.id}.${this.#journal.pass}.${key}`;
  }

  /** Ends the flow with this verdict, once its steps have been cancelled. */
  #stop(verdict: Verdict): void {
    if (this.#stopping.signal.aborted) return;
    this.#end = { verdict };
    this.#stopping.abort();
    this.#isolate?.stop();
    queueMicrotask(() => this.#advance());
  }

  #cancelSteps(): void {
    const { runs, lifecycle } = this.#parts;
    this.#queued.clear();
    const live = liveStepsOf(runs, this.#flow).flatMap((step) => [...descendantsOf(runs, step), step]);
    // The last is cancelled first, so that no queued step starts in the place of one that has just gone.
    for (const run of live.toReversed())
      if (isLive(run) && run.order !== "cancel") lifecycle.send(run, { type: "cancel" }).catch(console.error);
    // The flow also ends after the steps that it does not follow, such as one that is resolving a conflict.
    const other = this.#tasks.size === 0 && liveStepsOf(runs, this.#flow).find(({ id }) => !this.#live.has(id));
    if (other) this.#track(() => runs.until(other.id, () => runs.hasEnded(other.id), this.#over.signal));
  }

  #finish(end: ScriptEnd): void {
    if ("value" in end) {
      const text = textOfResult(end.value);
      if (typeof text !== "string") {
        this.#stop(text);
        return;
      }
      this.#parts.runs.emit(this.#flow, { type: "report", report: end.value, text, replacesAnswer: true });
    }
    this.#over.abort();
    this.#job.onEnd("verdict" in end ? end.verdict : verdictOnReturn(this.#flow));
  }

  #track(work: () => Promise<void>): void {
    const task: Promise<void> = work()
      .catch((error) => this.#stop(verdictOnError(this.#flow, error)))
      .then(() => {
        this.#tasks.delete(task);
        this.#advance();
      });
    this.#tasks.add(task);
  }

  /** An error of Deputy's own, such as a full disk, ends the flow. */
  #guarded(work: () => void): void {
    try {
      if (!this.#over.signal.aborted) work();
    } catch (error) {
      this.#stop(verdictOnError(this.#flow, error));
    }
  }
}

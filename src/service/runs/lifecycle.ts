import type { AttemptCause, EventBody } from "../../core/run/events.ts";
import { hasMembers } from "../../core/run/plan.ts";
import type { EndReason, Run, Verdict } from "../../core/run/run.ts";
import type { Workspaces } from "../workspaces/workspaces.ts";
import { CANCELLED, diskFull, finalVerdict, nextCause, verdictOnError } from "./attempt-verdicts.ts";
import type { Environment } from "./environment.ts";
import { type Activity, type Execution, type Executor, executorFor } from "./executor.ts";
import { collectEarlierResults, describeHold } from "./predecessors.ts";
import { choiceOf, type RunRecord } from "./record.ts";
import { verdictOnRewrite } from "./rewrites.ts";
import type { NewEvent, Runs } from "./runs.ts";
import type { WriteLocks } from "./write-locks.ts";

/** What a caller can tell a live run. */
export type Control = EventBody & { type: "message" | "wrap" | "cancel" };

/** Ends that may have a full disk behind them, although no error code says so. */
const UNEXPLAINED: EndReason[] = ["internal-error", "prompt-rejected", "model-error"];

interface LifecycleParts {
  runs: Runs;
  workspaces: Workspaces;
  writeLocks: WriteLocks;
  executors: Executor[];
}

/** Moves runs from their submission, through their attempts on an executor, to their end. */
export class Lifecycle {
  readonly #parts: LifecycleParts;
  /** A live run that has none came from a dead service, and waits until a caller brings it. */
  readonly #environments = new Map<string, Environment>();
  /** Runs that wait for another run or for their environment. No executor has them yet. */
  readonly #held = new Set<RunRecord>();
  /** For each run, the held runs that wait for its end. */
  readonly #followers = new Map<string, Set<RunRecord>>();
  readonly #executions = new Map<string, Execution>();
  /** Runs whose changes are being saved, before they end. */
  readonly #finishing = new Map<RunRecord, Promise<void>>();
  /** A run keeps its place in the order through its recoveries. */
  readonly #tickets = new Map<string, number>();
  #lastTicket = 0;

  constructor(parts: LifecycleParts) {
    this.#parts = parts;
  }

  get environments(): ReadonlyMap<string, Environment> {
    return this.#environments;
  }

  view(record: RunRecord): Run {
    return this.#parts.runs.viewOf(record, this.activityOf(record));
  }

  activityOf(record: RunRecord): Activity {
    if (!this.#held.has(record)) return this.#executions.get(record.id)?.activity() ?? {};
    const writer = this.#environments.has(record.id) ? this.#parts.writeLocks.ahead(record) : undefined;
    const predecessor = this.#livePredecessorOf(record);
    const waitingFor = describeHold(record, predecessor, writer);
    const ahead = predecessor ? this.activityOf(predecessor) : this.#executions.get(writer?.id ?? "")?.activity();
    return ahead?.pause
      ? { waitingFor: `${waitingFor}, which waits for ${ahead.waitingFor}`, pause: ahead.pause }
      : { waitingFor };
  }

  /** How many of these new runs, from the first on, can be taken without more than `maxQueued` having to wait. */
  countFitting(candidates: { record: RunRecord; environment: Environment; maxQueued: number }[]): number {
    const { runs, executors, writeLocks } = this.#parts;
    let queued = executors.reduce((sum, { queueLength }) => sum + queueLength, this.#held.size);
    if (candidates.every(({ maxQueued }) => queued + candidates.length <= maxQueued)) return candidates.length;
    const newIds = new Set(candidates.map(({ record }) => record.id));
    const placesByKind = new Map<string, number>();
    let starting = 0;
    for (const [count, { record, environment, maxQueued }] of candidates.entries()) {
      const { plan, awaited } = record;
      if (hasMembers(plan)) continue;
      const kind = JSON.stringify([plan.remote, plan.pool, plan.chain]);
      const places = placesByKind.get(kind) ?? executorFor(executors, plan).freePlaces(record, environment);
      placesByKind.set(kind, places);
      const mustWait =
        starting >= places || awaited.some((id) => newIds.has(id) || !runs.hasEnded(id)) || writeLocks.ahead(record);
      if (mustWait && queued >= maxQueued) return count;
      if (mustWait) queued++;
      else starting++;
    }
    return candidates.length;
  }

  /** Queues runs that were just stored or resumed. Resolves when their executors have them, as the caller may then go offline. */
  async start(runs: { record: RunRecord; environment: Environment }[]): Promise<void> {
    for (const { record, environment } of runs) {
      this.#environments.set(record.id, environment);
      this.#enqueue(record);
    }
    // The runs are stored, so an executor that fails just now only delays them.
    await Promise.allSettled(runs.map(({ record }) => this.#executions.get(record.id)?.sync()));
  }

  /** Takes up a run from wherever another service left it. `interruption` ends an attempt that was under way there. */
  takeUp(record: RunRecord, interruption: Verdict): void {
    const { status, order, plan } = record;
    if (executorFor(this.#parts.executors, plan).isDetached) this.#enqueue(record);
    else if (status.state === "attempt-ended") this.endAttempt(record, status.verdict);
    else if (status.state === "running" || order === "cancel") this.endAttempt(record, interruption);
    else this.#enqueue(record);
  }

  provideEnvironment(record: RunRecord, environment: Environment): void {
    this.#environments.set(record.id, environment);
    this.#release(record);
  }

  /** Records what a caller tells a live run, and has it passed on. A message that is sent again is recorded once. */
  async send(record: RunRecord, control: Control, isUrgent = false): Promise<void> {
    const { runs } = this.#parts;
    const id = control.type === "message" ? control.id : undefined;
    const isRepeated = id ? record.handled.includes(id) : record.order === control.type || record.order === "cancel";
    if (!isRepeated) {
      if (control.type === "cancel") runs.emitIfPossible(record, control);
      else runs.emit(record, control);
    }
    if (this.#held.has(record) && record.order === "cancel") this.endAttempt(record, CANCELLED);
    await this.#executions.get(record.id)?.sync(isUrgent ? id : undefined);
  }

  /** Resolves when the run has ended. */
  async cancel(record: RunRecord): Promise<void> {
    if (record.status.state !== "ended") await this.send(record, { type: "cancel" });
    await this.#parts.runs.untilEnded(record.id);
  }

  /** Ends the current attempt, and then the run unless there is reason for another attempt. */
  endAttempt(record: RunRecord, reason: Verdict, at?: number): void {
    const { workspaces } = this.#parts;
    if (this.#finishing.has(record)) return;
    this.#held.delete(record);
    if (nextCause(record, finalVerdict(record, reason)) || !workspaces.needsFinishing(record)) {
      this.#close(record, reason, at);
      return;
    }
    const finished = workspaces.finish(record, reason).then((verdict) => {
      this.#finishing.delete(record);
      this.#close(record, verdict, at);
    });
    this.#finishing.set(record, finished);
  }

  /** Stops all work so that another service can take it up. Gives how many runs were working. */
  async stop(): Promise<number> {
    let interrupted = 0;
    for (const executor of this.#parts.executors) interrupted += await executor.stop();
    await Promise.all(this.#finishing.values());
    return interrupted;
  }

  #enqueue(record: RunRecord): void {
    this.#held.add(record);
    if (!this.#tickets.has(record.id)) this.#tickets.set(record.id, ++this.#lastTicket);
    for (const id of record.awaited) if (this.#parts.runs.live.has(id)) this.#waitFor(id, record);
    this.#release(record);
  }

  /** Gives a held run to its executor if nothing holds it any more, or ends it if a run that it comes after is not done. */
  #release(record: RunRecord): void {
    const { runs, executors, writeLocks } = this.#parts;
    if (!this.#held.has(record)) return;
    let failure: Verdict | undefined;
    try {
      failure = collectEarlierResults(runs, record);
    } catch (error) {
      failure = verdictOnError(record, error);
    }
    if (failure) this.endAttempt(record, failure);
    const executor = executorFor(executors, record.plan);
    const environment = this.#environments.get(record.id);
    if (failure || this.#livePredecessorOf(record) || !(environment || executor.isDetached)) return;
    const writer = writeLocks.join(record);
    if (writer) {
      this.#waitFor(writer.id, record);
      return;
    }

    const onEnd = (verdict: Verdict, at?: number): void => {
      this.#executions.delete(record.id);
      const isDiskFull = UNEXPLAINED.includes(verdict.endReason) && runs.folderOf(record.id).isDiskFull();
      this.endAttempt(record, isDiskFull ? diskFull(verdict.error) : verdictOnRewrite(runs, record, verdict), at);
    };
    this.#held.delete(record);
    const ticket = this.#tickets.get(record.id) ?? 0;
    this.#executions.set(record.id, executor.start({ record, environment, ticket, onEnd }));
  }

  #close(record: RunRecord, reason: Verdict, at = Date.now()): void {
    const { runs, workspaces, writeLocks } = this.#parts;
    const verdict = finalVerdict(record, reason);
    const cause = nextCause(record, verdict);
    try {
      if (record.status.state !== "attempt-ended") runs.emit(record, ...closingEvents(record, verdict, cause, at));
      if (cause) runs.emit(record, { type: "queued", attempt: record.attempt + 1, cause });
      else runs.finish(record, verdict);
    } catch (error) {
      runs.finishUnsaved(record, verdictOnError(record, error));
    }
    if (record.status.state !== "ended") {
      this.#enqueue(record);
      return;
    }

    writeLocks.leave(record);
    workspaces.tidy(record);
    this.#environments.delete(record.id);
    this.#tickets.delete(record.id);
    // Followers are released later, so that a long chain of runs does not end by recursion.
    for (const follower of this.#followers.get(record.id) ?? []) queueMicrotask(() => this.#release(follower));
    this.#followers.delete(record.id);
  }

  #livePredecessorOf({ awaited }: RunRecord): RunRecord | undefined {
    const { runs } = this.#parts;
    const id = awaited.find((one) => !runs.hasEnded(one));
    return id === undefined ? undefined : runs.get(id);
  }

  #waitFor(other: string, record: RunRecord): void {
    this.#followers.set(other, (this.#followers.get(other) ?? new Set()).add(record));
  }
}

function closingEvents(record: RunRecord, verdict: Verdict, next: AttemptCause | undefined, at: number): NewEvent[] {
  const events: NewEvent[] = [];
  const to = record.plan.escalation?.[0].model;
  const cause = verdict.endReason === "loop" ? "loop" : "verification";
  if (next === "escalation" && to)
    events.push({ type: "left", model: choiceOf(record).model, cause, error: verdict.error ?? "", to });
  if (!next && record.inbox.length > 0)
    events.push({ type: "warning", text: "The worker did not read the last steer. A resume delivers it." });
  return [...events, { type: "ended", attempt: record.attempt, ...verdict, at }];
}

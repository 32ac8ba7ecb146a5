import { setTimeout as sleep } from "node:timers/promises";
import { loadUserConfig } from "../config/config.ts";
import { messageOf } from "../core/errors.ts";
import type { AttemptCause } from "../core/events.ts";
import { labelOf, type Run, type Verdict } from "../core/run.ts";
import { unfinished } from "../core/verdict.ts";
import { type Candidate, type RunPool, schedule, waitingFor } from "../scheduler/schedule.ts";
import type { Environment } from "./imprint.ts";
import { type RunRecord, viewOf } from "./record.ts";
import { CANCELLED, interrupted, Supervisor, type Workshop } from "./supervisor.ts";

const HOST_DEATHS_TO_FAIL = 4;
/** How long running commands get to finish when the service stops. */
const PAUSE_GRACE_MS = 5000;

/** Moves runs from the queue, through their attempts, to their end. */
export class Engine {
  readonly workshop: Workshop;
  /** Of live runs. One that has none came from a dead service, and waits until a caller brings it. */
  readonly environments = new Map<string, Environment>();
  readonly supervisors = new Map<string, Supervisor>();
  readonly #queue = new Set<RunRecord>();
  readonly #load = new Map<string, number>();
  /** For each run, the queued runs that come after it. */
  readonly #followers = new Map<string, Set<RunRecord>>();
  #everyone: RunPool = { key: "all", limit: 1, setting: "maxConcurrent" };
  #suspended = false;

  constructor(workshop: Workshop) {
    this.workshop = workshop;
  }

  get queueLength(): number {
    return this.#queue.size;
  }

  view(record: RunRecord): Run {
    const reason = this.#queue.has(record) ? waitingFor(this.#candidateOf(record), this.#load) : undefined;
    return viewOf(record, { ...this.workshop.ledger.surroundingsOf(record.id), waitingFor: reason });
  }

  wouldWait(record: RunRecord): boolean {
    this.dispatch();
    return waitingFor(this.#candidateOf(record, true), this.#load) !== undefined;
  }

  /** Puts a run at the back of the queue. The caller has saved it, and calls `dispatch`. */
  enqueue(record: RunRecord): void {
    const { ledger } = this.workshop;
    ledger.live.set(record.id, record);
    this.#queue.add(record);
    for (const id of this.#predecessorsOf(record)) {
      if (ledger.live.has(id)) this.#followers.set(id, (this.#followers.get(id) ?? new Set()).add(record));
    }
  }

  /** Queues the run's next attempt. */
  reopen(record: RunRecord, cause: AttemptCause): void {
    const { ledger } = this.workshop;
    Object.assign(record, { attempt: record.attempt + 1, cause, status: { state: "queued" } });
    ledger.save(record);
    ledger.note(record, { type: "queued", attempt: record.attempt, cause });
    this.enqueue(record);
  }

  /** Ends a queued run if a run that it comes after has ended without being done. */
  checkPredecessors(record: RunRecord): void {
    for (const id of this.#predecessorsOf(record)) {
      const earlier = this.workshop.ledger.get(id);
      if (earlier.status.state !== "ended" || earlier.status.verdict.outcome === "done") continue;
      const error = `It comes after ${labelOf(earlier)}, which ended as ${earlier.status.verdict.outcome}. Resume that run, then this one.`;
      this.endAttempt(record, { outcome: "blocked", endReason: "after-failed", error });
      return;
    }
  }

  dispatch(): void {
    if (this.#suspended) return;
    this.#readLimit();
    const candidates = this.#queue.values().map((record) => ({ record, ...this.#candidateOf(record) }));
    for (const { record, pools } of schedule(candidates, this.#load, this.#everyone)) this.#start(record, pools);
  }

  /** Ends the current attempt, then the run, unless there is reason for another attempt. */
  endAttempt(record: RunRecord, verdict: Verdict, alreadyNoted = false): void {
    const { ledger } = this.workshop;
    this.#queue.delete(record);
    try {
      const end = { verdict: this.#finalVerdict(record, verdict), endedAt: Date.now() };
      if (!alreadyNoted) ledger.note(record, { type: "ended", attempt: record.attempt, ...end.verdict });
      ledger.recordAttempt(record, end);
      const next = nextCause(record, end.verdict);
      if (next) {
        this.reopen(record, next);
        return;
      }
      if (record.inbox.length > 0)
        record.progress.warnings.push("The worker did not read the last steer. A resume delivers it.");
      record.status = { state: "ended", ...end };
      ledger.save(record);
    } catch (error) {
      this.#endUnrecorded(record, error);
    }
    this.environments.delete(record.id);
    const followers = this.#followers.get(record.id) ?? [];
    this.#followers.delete(record.id);
    // Deferred, so that a long chain of runs does not end by recursion.
    for (const follower of followers)
      queueMicrotask(() => this.#queue.has(follower) && this.checkPredecessors(follower));
  }

  /** Stops all work so that another service can take it up. Returns how many runs were working. */
  async suspend(): Promise<number> {
    this.#suspended = true;
    const supervisors = [...this.supervisors.values()];
    const reason = interrupted("service-stopped", "The service stopped.");
    const allStopped = Promise.all(supervisors.map((supervisor) => supervisor.verdict));
    for (const supervisor of supervisors) supervisor.stop(reason, "pause");
    await Promise.race([allStopped, sleep(PAUSE_GRACE_MS)]);
    for (const supervisor of this.supervisors.values()) supervisor.stop(reason);
    await allStopped;
    return supervisors.length;
  }

  #start(record: RunRecord, pools: RunPool[]): void {
    const environment = this.environments.get(record.id);
    if (!environment) return;
    this.#queue.delete(record);
    const occupy = (slots: number): void => {
      for (const { key } of pools) this.#load.set(key, (this.#load.get(key) ?? 0) + slots);
    };
    occupy(1);
    const supervisor = new Supervisor(this.workshop, record, environment);
    this.supervisors.set(record.id, supervisor);
    void supervisor.verdict.then((verdict) => {
      occupy(-1);
      this.supervisors.delete(record.id);
      if (verdict.endReason === "pi-exited") record.hostDeaths++;
      this.endAttempt(record, verdict);
      // After the runs that this one blocks have been ended.
      setImmediate(() => this.dispatch());
    });
  }

  #finalVerdict(record: RunRecord, verdict: Verdict): Verdict {
    if (!isInterruption(verdict)) return verdict;
    if (record.order === "cancel") return CANCELLED;
    if (record.hostDeaths < HOST_DEATHS_TO_FAIL) return verdict;
    return {
      ...verdict,
      outcome: "failed",
      error: `${verdict.error} That is ${record.hostDeaths} times under this run.`,
    };
  }

  /** The run stays in memory, ended, so that whoever waits for it gets its text and the cause. */
  #endUnrecorded(record: RunRecord, error: unknown): void {
    console.error(`Cannot record the end of run ${record.id}:`, error);
    const verdict = unfinished(record.progress, "internal-error", `Cannot record the run: ${messageOf(error)}`);
    record.status = { state: "ended", verdict, endedAt: Date.now() };
    record.progress.runningSince = undefined;
    this.workshop.ledger.announce(record.id);
  }

  /** Once the worker has the task, and the earlier results with it, those runs no longer matter. */
  #predecessorsOf(record: RunRecord): string[] {
    return record.progress.taskDelivered ? [] : record.after;
  }

  #candidateOf(record: RunRecord, isNew = false): Candidate {
    const { live } = this.workshop.ledger;
    const { projectLimit } = record.plan;
    const pools = [this.#everyone];
    if (projectLimit) {
      const { project, maxConcurrent } = projectLimit;
      pools.push({ key: `project:${project}`, limit: maxConcurrent, setting: `maxConcurrent in ${project}` });
    }
    const earlier = this.#predecessorsOf(record)
      .map((id) => live.get(id))
      .find((run) => run !== undefined);
    if (earlier) return { pools, heldBy: `run ${labelOf(earlier)}` };
    if (isNew || this.environments.has(record.id)) return { pools };
    const names = record.loginVariables.join(", ");
    const where = `run any deputy command where ${names} has the value that it had`;
    return { pools, heldBy: names === "" ? "its caller to reconnect" : `its caller's credentials: ${where}` };
  }

  /** A config that is being edited does not stop the queue. The next submission reports the mistake. */
  #readLimit(): void {
    try {
      this.#everyone = { ...this.#everyone, limit: loadUserConfig(this.workshop.paths.agentDir).maxConcurrent };
    } catch {
      // The last good limit stays.
    }
  }
}

function isInterruption({ endReason, outcome }: Verdict): boolean {
  return outcome === "partial" && (endReason === "pi-exited" || endReason === "service-stopped");
}

function nextCause(record: RunRecord, verdict: Verdict): AttemptCause | undefined {
  // An attempt that never began has interrupted nothing, so the next one has the same job.
  if (isInterruption(verdict)) return record.status.state === "running" ? "recovery" : record.cause;
  // A steer can cross with the worker's last word.
  return verdict.outcome === "done" && record.inbox.length > 0 && record.order !== "cancel" ? "steer" : undefined;
}

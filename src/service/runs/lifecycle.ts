import { setTimeout as sleep } from "node:timers/promises";
import type { AttemptCause } from "../../core/run/events.ts";
import type { Run, Verdict } from "../../core/run/run.ts";
import type { Variables } from "../../core/variables.ts";
import type { Decision } from "../../scheduler/scheduler.ts";
import { Dispatcher, demandOf, type RunDemand } from "../attempts/dispatcher.ts";
import { Supervisor } from "../attempts/supervisor.ts";
import { WriteLocks } from "../attempts/write-locks.ts";
import type { ServiceContext } from "../context.ts";
import type { Environment } from "./environment.ts";
import type { Activity } from "./executor.ts";
import { collectEarlierResults, describeHold } from "./predecessors.ts";
import { choiceOf, escalate, type RunRecord, viewOf } from "./record.ts";
import { finalVerdict, interrupted, nextCause, verdictOnError } from "./verdicts.ts";

/** How long running commands get to finish when the service stops. */
const PAUSE_GRACE_MS = 5000;

/** Moves runs from the queue, through their attempts, to their end. */
export class Engine {
  readonly workshop: ServiceContext;
  readonly dispatcher: Dispatcher;
  /** Of live runs. One that has none came from a dead service, and waits until a caller brings it. */
  readonly environments = new Map<string, Environment>();
  readonly supervisors = new Map<string, Supervisor>();
  /** Of the runs that are in the cluster. */
  readonly pulses = new Map<string, Activity>();
  readonly turns = new WriteLocks();
  /** Runs whose changes are being saved, before they end. */
  readonly #settling = new Map<RunRecord, Promise<void>>();
  readonly #queued = new Set<RunRecord>();
  /** Of the runs that the scheduler has. It never sees one that waits for another run or for its environment. */
  readonly #demands = new Map<string, RunDemand>();
  /** A run keeps its place in the order through its recoveries. */
  readonly #tickets = new Map<string, number>();
  #lastTicket = 0;
  /** For each run, the queued runs that wait for its end. */
  readonly #followers = new Map<string, Set<RunRecord>>();

  constructor(workshop: ServiceContext) {
    this.workshop = workshop;
    this.dispatcher = new Dispatcher(workshop, (decision) => this.#act(decision));
  }

  get queueLength(): number {
    return this.#queued.size;
  }

  view(record: RunRecord): Run {
    const { waitingForMs } = this.supervisors.get(record.id) ?? {};
    return viewOf(record, { ...this.workshop.ledger.surroundingsOf(record.id), ...this.pulseOf(record), waitingForMs });
  }

  pulseOf(record: RunRecord): Activity {
    const { lastHeardAt, draft } = this.supervisors.get(record.id) ?? {};
    const demand = this.#demands.get(record.id);
    const waitingFor = demand ? this.dispatcher.scheduler.waitingFor(demand, Date.now()) : this.#holdOn(record);
    return this.pulses.get(record.id) ?? { waitingFor, lastHeardAt, draft };
  }

  /** Whether the cluster has the run, or is being given it. */
  isAway(record: RunRecord): boolean {
    return record.plan.remote !== undefined && record.status.state !== "ended" && !this.#queued.has(record);
  }

  /** Passes on to the cluster whatever a run that is there has been told. */
  async forward(record: RunRecord, urgent?: string): Promise<void> {
    if (this.isAway(record)) await (await this.workshop.cluster()).forward(record, urgent);
  }

  /** Whether a new run would have to queue. */
  wouldWait(record: RunRecord, env: Variables): boolean {
    this.dispatcher.now();
    return Boolean(
      this.#livePredecessorOf(record) ??
        this.turns.ahead(record) ??
        this.dispatcher.scheduler.waitingFor(demandOf(record, env), Date.now()),
    );
  }

  /** Puts a run that has been saved in the queue. */
  enqueue(record: RunRecord): void {
    const { live } = this.workshop.ledger;
    live.set(record.id, record);
    this.#queued.add(record);
    if (!this.#tickets.has(record.id)) this.#tickets.set(record.id, ++this.#lastTicket);
    for (const id of record.awaited) {
      if (live.has(id)) this.#waitFor(id, record);
    }
    this.review(record);
  }

  /** Hands a queued run to the scheduler if nothing holds it, or ends it if a run that it comes after is not done. */
  review(record: RunRecord): void {
    if (!this.#queued.has(record) || this.#demands.has(record.id)) return;
    let failure: Verdict | undefined;
    try {
      failure = collectEarlierResults(this.workshop.ledger, record);
    } catch (error) {
      failure = verdictOnError(record, error);
    }
    if (failure) {
      this.endAttempt(record, failure);
      return;
    }
    if (this.#livePredecessorOf(record)) return;
    if (record.plan.remote) {
      this.#queued.delete(record);
      this.workshop.cluster().then(
        (cluster) => cluster.attend(record),
        (error) => this.endAttempt(record, verdictOnError(record, error)),
      );
      return;
    }
    const environment = this.environments.get(record.id);
    if (!environment) return;
    const writer = this.turns.join(record);
    if (writer) {
      this.#waitFor(writer.id, record);
      return;
    }
    const demand = demandOf(record, environment.caller.env);
    this.#demands.set(record.id, demand);
    this.dispatcher.scheduler.enqueue(demand, this.#tickets.get(record.id) ?? 0);
    this.dispatcher.soon();
  }

  /** Queues the run's next attempt. */
  reopen(record: RunRecord, cause: AttemptCause): void {
    const { ledger } = this.workshop;
    Object.assign(record, { attempt: record.attempt + 1, cause, status: { state: "queued" }, away: undefined });
    ledger.save(record);
    ledger.note(record, { type: "queued", attempt: record.attempt, cause });
    this.enqueue(record);
  }

  /** Ends the current attempt, then the run, unless there is reason for another attempt. */
  endAttempt(record: RunRecord, reason: Verdict): void {
    const { workspaces } = this.workshop;
    if (this.#settling.has(record)) return;
    const demand = this.#demands.get(record.id);
    if (demand) this.dispatcher.scheduler.remove(demand);
    this.#demands.delete(record.id);
    this.#queued.delete(record);
    this.dispatcher.soon();

    const endsRun = nextCause(record, finalVerdict(record, reason)) === undefined;
    if (!endsRun || !workspaces.needsFinishing(record)) {
      this.#close(record, reason);
      return;
    }
    const settled = workspaces.finish(record, reason).then((verdict) => {
      this.#settling.delete(record);
      this.#close(record, verdict);
    });
    this.#settling.set(record, settled);
  }

  #close(record: RunRecord, reason: Verdict): void {
    const { ledger, workspaces } = this.workshop;
    const verdict = finalVerdict(record, reason);
    const next = nextCause(record, verdict);
    try {
      if (next === "escalation" && verdict.error && record.plan.escalation) {
        ledger.note(record, {
          type: "left",
          model: choiceOf(record).model,
          cause: "verification",
          error: verdict.error,
          to: record.plan.escalation[0].model,
        });
      }
      ledger.closeAttempt(record, verdict, next === undefined);
      if (next === "escalation" && record.plan.escalation) escalate(record);
      if (next) this.reopen(record, next);
    } catch (error) {
      ledger.endUnrecorded(record, verdictOnError(record, error));
    }
    if (record.status.state !== "ended") return;

    this.turns.leave(record);
    workspaces.tidy(record);
    this.environments.delete(record.id);
    this.#tickets.delete(record.id);
    // Deferred, so that a long chain of runs does not end by recursion.
    for (const follower of this.#followers.get(record.id) ?? []) queueMicrotask(() => this.review(follower));
    this.#followers.delete(record.id);
  }

  /** Stops all work so that another service can take it up. Returns how many runs were working. */
  async suspend(): Promise<number> {
    this.dispatcher.stop();
    const supervisors = [...this.supervisors.values()];
    const reason = interrupted("service-stopped", "The service stopped.");
    const allStopped = Promise.all(supervisors.map((supervisor) => supervisor.verdict));
    for (const supervisor of supervisors) supervisor.stop(reason, "pause");
    await Promise.race([allStopped, sleep(PAUSE_GRACE_MS)]);
    for (const supervisor of this.supervisors.values()) supervisor.stop(reason);
    await allStopped;
    await Promise.all(this.#settling.values());
    return supervisors.length;
  }

  #act(decision: Decision<RunDemand>): void {
    const { demand } = decision;
    const { record } = demand;
    if (this.#demands.get(record.id) !== demand) return;
    record.choice = demand.choice;
    if (decision.type === "start") this.#start(demand);
    else if (decision.type !== "fallback") this.supervisors.get(record.id)?.follow(decision);
    else {
      const { cause, error } = decision.leaving;
      this.supervisors
        .get(record.id)
        ?.note({ type: "left", model: decision.from, cause, error, to: choiceOf(record).model });
    }
  }

  #start(demand: RunDemand): void {
    const { record } = demand;
    const environment = this.environments.get(record.id);
    if (!environment) return;
    this.#queued.delete(record);
    const supervisor = new Supervisor(this.workshop, this.dispatcher, demand, environment);
    this.supervisors.set(record.id, supervisor);
    void supervisor.verdict.then((verdict) => {
      this.supervisors.delete(record.id);
      this.endAttempt(record, verdict);
    });
  }

  #livePredecessorOf(record: RunRecord): RunRecord | undefined {
    const live = record.awaited.map((id) => this.workshop.ledger.live.get(id));
    return live.find((run) => run !== undefined && run.status.state !== "ended");
  }

  #waitFor(other: string, record: RunRecord): void {
    this.#followers.set(other, (this.#followers.get(other) ?? new Set()).add(record));
  }

  #holdOn(record: RunRecord): string | undefined {
    if (!this.#queued.has(record)) return undefined;
    const writer = this.environments.has(record.id) ? this.turns.ahead(record) : undefined;
    return describeHold(record, this.#livePredecessorOf(record), writer);
  }
}

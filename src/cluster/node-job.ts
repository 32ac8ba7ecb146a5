import { messageOf } from "../core/errors.ts";
import type { Caller } from "../core/protocol/api.ts";
import type { RunEvent } from "../core/run/events.ts";
import type { Verdict } from "../core/run/run.ts";
import { cleanRuns } from "../service/cleanup/clean.ts";
import { CANCELLED, interrupted } from "../service/runs/attempt-verdicts.ts";
import type { RunRecord } from "../service/runs/record.ts";
import type { Services } from "../service/services.ts";
import { coalesce } from "../system/locks.ts";
import type { Connection } from "./connections.ts";
import { ClusterGate } from "./gate.ts";
import { type IncomingJob, importJob } from "./import-job.ts";
import { appendEntry, readEntries } from "./job-log.ts";
import type { LockedJob } from "./job-queue.ts";
import { JobSaver } from "./job-saver.ts";
import type { PoolSlots } from "./limits.ts";
import { CHANNELS, type JobInput, type JobOrder, type JobUpdate, KEYS, type LogEntry, type Route } from "./protocol.ts";

const DRAFT_CHARS = 1000;
const STARTS_TO_GIVE_UP = 3;
const FOR_EVER = new Promise<never>(() => {});

export interface JobContext extends Connection {
  parts: Services;
  caller: Caller;
  node: string;
  locked: LockedJob;
  slots: PoolSlots;
  choice: number;
  /** The job's route as it is now, since the submitter's limits can change. */
  route(): Route;
  log(text: string): void;
  /** Whether this node's logins fail for all the run's models, while another node's may not. */
  lacksLogin(): Promise<boolean>;
  /** Tells the node that it could not set the run up. True if another may do better. */
  pauseAfterFailure(): Promise<boolean>;
}

/** One job on this node, as a run of its own service whose every step is saved to the server. */
export class NodeJob {
  readonly job: string;
  readonly #context: JobContext;
  /** The ids of the steers that the worker has or has had. */
  readonly #deliveredSteers = new Set<string>();
  #work: { record: RunRecord; saver: JobSaver; gate: ClusterGate } | undefined;
  #submitter = "";
  #entryCount = 0;
  #lastActivity = "";
  /** The lifecycle has the run, and so acts on a cancel. */
  #isTakenUp = false;
  /** The run's record stays on this node, because it has work that the server lacks. */
  #keepsRecord = false;

  constructor(context: JobContext) {
    this.#context = context;
    this.job = context.locked.job.id ?? "";
  }

  /** Resolves when nothing of it runs here any more. */
  async run(): Promise<void> {
    const { parts, locked, slots, caller, log } = this.#context;
    const { signal } = locked.lost;
    const over = new Promise((resolve) => signal.addEventListener("abort", resolve));
    await Promise.race([
      over,
      this.#begin()
        .catch((error) => this.#failToBegin(error))
        .then(() => over),
    ]);
    const { record } = this.#work ?? {};
    if (record && record.status.state !== "ended") log(`${record.foreignId} is left to another node`);
    if (record) await this.#cancel(record).catch(console.error);
    void slots.release(true);
    if (!record) return;
    if (!this.#keepsRecord) await cleanRuns(parts, caller, { run: record.id, discard: true }).catch(console.error);
  }

  /** Hands the job back, with its last turn if the server can be reached. */
  async leave(): Promise<void> {
    const { locked, server } = this.#context;
    if (!server.problem) await server.failIfDown(this.#save()).catch(() => {});
    if (!locked.lost.signal.aborted) await server.failIfDown(locked.release()).catch(() => {});
  }

  async readOrders(): Promise<void> {
    const { parts } = this.#context;
    const orders = await this.#orders();
    const { record } = this.#work ?? {};
    if (!record || record.status.state === "ended") return;
    const steers = orders.flatMap(([id, order]) =>
      order.type === "steer" && !this.#deliveredSteers.has(id) ? [{ id, ...order }] : [],
    );
    const sending = steers
      .sort((a, b) => a.place - b.place)
      .map(({ id, text, now }) => {
        this.#deliveredSteers.add(id);
        return parts.lifecycle.send(record, { type: "message", id, text }, now);
      });
    for (const [, { type }] of orders) if (type !== "steer") sending.push(parts.lifecycle.send(record, { type }));
    await Promise.all(sending);
  }

  /** Sends the run's activity to the submitter. A run that this node's pools or a budget hold up is handed back. */
  tick(): void {
    if (!this.#work) return;
    const { record, gate, saver } = this.#work;
    if (saver.hasNewLines) void this.#save();
    const { waitingFor, pause, lastHeardAt = 0, draft = "" } = this.#context.parts.lifecycle.activityOf(record);
    if (record.status.state === "queued" && waitingFor) this.#handBack(pause !== undefined).catch(console.error);
    const activity = { waitingFor: gate.waitingFor ?? waitingFor, pause, draft: draft.slice(-DRAFT_CHARS) };
    const stamp = JSON.stringify([activity, lastHeardAt]);
    if (stamp !== this.#lastActivity)
      this.#tellSubmitter({ ...activity, quietForMs: Date.now() - (lastHeardAt || Date.now()) });
    this.#lastActivity = stamp;
  }

  /** A run that waits for this node's spent allowance stays, unless another node can work on it. */
  async #handBack(isPaused: boolean): Promise<void> {
    if (!isPaused || (await this.#context.lacksLogin())) await this.leave();
  }

  async #begin(): Promise<void> {
    const { parts, server, spending, caller, locked, slots, route, choice, log } = this.#context;
    const { runs } = parts;
    const [text, entries, orders] = await Promise.all([
      server.redis.get(KEYS.job(this.job, "start")),
      readEntries(server.redis, this.job, 0),
      this.#orders(),
    ]);
    // Its last node died between saving the end and saying so.
    if (!text || entries.at(-1)?.end) return await locked.finish();
    const start: JobInput = JSON.parse(text);
    [this.#submitter, this.#entryCount] = [start.home, entries.length];
    if (orders.some(([id]) => id === "cancel")) return await this.#endWith(CANCELLED);
    if (locked.job.deferredFailure) throw new Error("One node after another was lost under this run.");

    const incoming: IncomingJob = { job: this.job, start, entries, route: route(), choice };
    const record = await importJob(parts, server, caller, incoming);
    if (locked.lost.signal.aborted) {
      await this.#cancel(record);
      return void (await cleanRuns(parts, caller, { run: record.id, discard: true }));
    }
    const saver = new JobSaver(parts, server, record, incoming);
    const save = (): Promise<void> => this.#save().then(() => (locked.lost.signal.aborted ? FOR_EVER : undefined));
    const gate = new ClusterGate({
      server,
      spending,
      capacity: parts.dispatcher.scheduler.capacity,
      runSlots: slots,
      project: record.origin,
      route,
      save,
    });
    this.#work = { record, saver, gate };
    for (const { id } of record.inbox) this.#deliveredSteers.add(id);
    for (const event of entries.flatMap(({ events }) => events))
      if (event.type === "delivered") this.#deliveredSteers.add(event.message);

    runs.listen(record.id, locked.lost.signal, (event) => {
      // The service has messages of its own, which the submitter's copy of the run has too.
      for (const { id } of record.inbox) this.#deliveredSteers.add(id);
      if (event) saver.add(this.#withNode(event));
      setImmediate(() => this.#save());
    });
    parts.lifecycle.provideEnvironment(record, { caller, secrets: {}, gate });
    log(`${start.id} ${entries.length > 0 ? "goes on here" : "started"}`);
    // A steer that is in the inbox at the start is looked for in the session, and so is never delivered twice.
    await this.readOrders();
    if (locked.lost.signal.aborted) await this.#cancel(record);
    else parts.lifecycle.takeUp(record, interrupted("node-lost", "Its node was lost."));
    this.#isTakenUp = true;
  }

  async #cancel(record: RunRecord): Promise<void> {
    const { lifecycle } = this.#context.parts;
    if (!this.#isTakenUp) lifecycle.endAttempt(record, CANCELLED);
    this.#isTakenUp = true;
    await lifecycle.cancel(record);
  }

  async #orders(): Promise<[string, JobOrder][]> {
    const orders = await this.#context.server.redis.hgetall(KEYS.job(this.job, "orders"));
    return Object.entries(orders).map(([id, order]) => [id, JSON.parse(order)]);
  }

  #save(): Promise<void> {
    const { locked } = this.#context;
    return coalesce(`save ${locked.token}`, async () => {
      try {
        const entry = locked.lost.signal.aborted ? undefined : await this.#work?.saver.next();
        if (entry) await this.#append(entry);
      } catch (error) {
        await this.#fail(error);
      }
    });
  }

  async #append(entry: LogEntry): Promise<void> {
    const { server, spending, locked, slots, log } = this.#context;
    const { record } = this.#work ?? {};
    if (entry.end) await spending.publish();
    if (entry.end?.verdict.endReason === "model-error" && record && (await this.#context.lacksLogin())) {
      const text = `The node ${this.#context.node} left the run to another: ${entry.end.verdict.error}`;
      const warning = { seq: record.progress.seq + 1, at: Date.now(), type: "warning" as const, text };
      log(`${record.foreignId} is left to another node: ${entry.end.verdict.error}`);
      await this.#append({ ...entry, events: [...entry.events, warning], end: undefined });
      return await locked.release();
    }
    if (locked.lost.signal.aborted || !(await appendEntry(server.redis, locked, this.#entryCount++, entry)))
      return await locked.release();
    this.#tellSubmitter();
    if (!entry.end) return;
    log(`${record?.foreignId ?? this.job.split("-")[1]} ${entry.end.verdict.outcome}`);
    await Promise.all([slots.release(true), locked.finish()]);
  }

  /** Names this node in an event. Work that a warning says is kept here must not be cleaned away. */
  #withNode(event: RunEvent): RunEvent {
    const { node } = this.#context;
    if (event.type !== "warning") return event.type === "started" ? { ...event, node } : event;
    this.#keepsRecord ||= event.path !== undefined;
    return { ...event, text: `On the node ${node}: ${event.text}` };
  }

  async #failToBegin(error: unknown): Promise<void> {
    const { locked, pauseAfterFailure, log } = this.#context;
    log(`A run could not be set up: ${messageOf(error)}`);
    const mayMove = locked.job.attemptsStarted < STARTS_TO_GIVE_UP && (await pauseAfterFailure().catch(() => false));
    await (mayMove ? locked.release() : this.#fail(error));
  }

  /** The last save stands, and the node keeps whatever came after it. */
  async #fail(error: unknown): Promise<void> {
    const { node, locked } = this.#context;
    this.#keepsRecord = true;
    const kept = this.#work ? ` There it is run ${this.#work.record.id}.` : "";
    const verdict: Verdict = {
      outcome: "failed",
      endReason: "internal-error",
      error: `On the node ${node}: ${messageOf(error)}${kept}`,
    };
    await this.#endWith(verdict).catch(() => locked.release());
  }

  #endWith(verdict: Verdict): Promise<void> {
    return this.#append({ events: [], end: { verdict, at: Date.now() } });
  }

  #tellSubmitter(activity?: JobUpdate["activity"]): void {
    this.#context.server.publish(
      CHANNELS.submitter(this.#submitter),
      JSON.stringify({ job: this.job, activity } satisfies JobUpdate),
    );
  }
}

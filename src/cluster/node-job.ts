import { messageOf } from "../core/errors.ts";
import type { Caller } from "../core/protocol/api.ts";
import type { RunEvent } from "../core/run/events.ts";
import type { Verdict } from "../core/run/run.ts";
import { clean } from "../service/cleanup/clean.ts";
import { cancel, tell } from "../service/runs/controls.ts";
import type { Engine } from "../service/runs/lifecycle.ts";
import type { RunRecord } from "../service/runs/record.ts";
import { CANCELLED, interrupted } from "../service/runs/verdicts.ts";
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
  engine: Engine;
  caller: Caller;
  node: string;
  held: LockedJob;
  seats: PoolSlots;
  choice: number;
  /** As it is now: the submitter's limits can change. */
  route(): Route;
  say(words: string): void;
  /** Whether this node's logins fail for all the run's models, while another node's may not. */
  isUnfit(): Promise<boolean>;
  /** Tells the node that it could not set the run up. True if another may do better. */
  stumble(): Promise<boolean>;
}

/** One job on this node, as a run of its own engine whose every step is saved to the server. */
export class NodeJob {
  readonly job: string;
  readonly #visit: JobContext;
  /** The ids of the steers that the worker has or has had. */
  readonly #told = new Set<string>();
  #work: { record: RunRecord; saver: JobSaver; gate: ClusterGate } | undefined;
  #home = "";
  #place = 0;
  #lastPulse = "";
  /** The node has something that the server lacks. */
  #keepsRecord = false;

  constructor(visit: JobContext) {
    this.#visit = visit;
    this.job = visit.held.job.id ?? "";
  }

  /** Resolves when nothing of it runs here any more. */
  async stay(): Promise<void> {
    const { engine, held, seats, caller, say } = this.#visit;
    const { signal } = held.lost;
    const over = new Promise((resolve) => signal.addEventListener("abort", resolve));
    await Promise.race([
      over,
      this.#arrive()
        .catch((error) => this.#failToArrive(error))
        .then(() => over),
    ]);
    const { record } = this.#work ?? {};
    if (record && record.status.state !== "ended") say(`${record.guestOf} is left to another node`);
    if (record) await cancel(engine, record).catch(console.error);
    void seats.leave(true);
    if (!record) return;
    engine.dispatcher.gates.delete(record.id);
    if (!this.#keepsRecord) await clean(engine, caller, { run: record.id, discard: true }).catch(console.error);
  }

  /** Hands the job back, with its last turn if the server can be reached. */
  async leave(): Promise<void> {
    const { held, server } = this.#visit;
    if (!server.trouble) await server.patiently(this.#save()).catch(() => {});
    if (!held.lost.signal.aborted) await server.patiently(held.giveBack()).catch(() => {});
  }

  async readOrders(): Promise<void> {
    const { engine } = this.#visit;
    const orders = await this.#orders();
    const { record } = this.#work ?? {};
    if (!record || record.status.state === "ended") return;
    const steers = orders.flatMap(([id, order]) =>
      order.type === "steer" && !this.#told.has(id) ? [{ id, ...order }] : [],
    );
    for (const { id, text, now } of steers.sort((a, b) => a.place - b.place)) {
      this.#told.add(id);
      tell(engine, record, { id, text }, now);
    }
    if (orders.some(([id]) => id === "cancel")) await cancel(engine, record);
    else if (orders.some(([id]) => id === "wrap") && !record.order) {
      record.order = "wrap";
      engine.supervisors.get(record.id)?.send({ type: "wrap" });
    }
  }

  /** Tells the submitter what no event does. A run that this node's pools or a budget hold up is handed back. */
  tick(): void {
    if (!this.#work) return;
    const { engine, route } = this.#visit;
    const { record, gate } = this.#work;
    record.plan.project = Object.assign(record.plan.project ?? { path: "" }, { pools: route().limits });
    const { waitingFor, lastHeardAt = 0, draft = "" } = engine.pulseOf(record);
    if (record.status.state === "queued" && waitingFor) void this.leave();
    const pulse = { waitingFor: gate.waitingFor ?? waitingFor, draft: draft.slice(-DRAFT_CHARS) };
    const stamp = JSON.stringify([pulse, lastHeardAt]);
    if (stamp !== this.#lastPulse) this.#tellHome({ ...pulse, quietForMs: Date.now() - (lastHeardAt || Date.now()) });
    this.#lastPulse = stamp;
  }

  async #arrive(): Promise<void> {
    const { engine, server, spending, caller, held, seats, route, choice, say } = this.#visit;
    const { ledger } = engine.workshop;
    const [text, entries, orders] = await Promise.all([
      server.redis.get(KEYS.job(this.job, "start")),
      readEntries(server.redis, this.job, 0),
      this.#orders(),
    ]);
    // Its last node died between saving the end and saying so.
    if (!text || entries.at(-1)?.end) return await held.finish();
    const start: JobInput = JSON.parse(text);
    [this.#home, this.#place] = [start.home, entries.length];
    if (orders.some(([id]) => id === "cancel")) return await this.#endWith(CANCELLED);
    if (held.job.deferredFailure) throw new Error("One node after another was lost under this run.");

    const arrival: IncomingJob = { job: this.job, start, entries, route: route(), choice };
    const record = await importJob(engine, server, caller, arrival);
    if (held.lost.signal.aborted) {
      ledger.live.set(record.id, record);
      await cancel(engine, record);
      return void (await clean(engine, caller, { run: record.id, discard: true }));
    }
    const saver = new JobSaver(engine.workshop, server, record, arrival);
    const save = (): Promise<void> => this.#save().then(() => (held.lost.signal.aborted ? FOR_EVER : undefined));
    const gate = new ClusterGate({
      server,
      spending,
      capacity: engine.dispatcher.scheduler.capacity,
      seats,
      route,
      save,
    });
    this.#work = { record, saver, gate };
    for (const { id } of record.inbox) this.#told.add(id);
    for (const event of entries.flatMap(({ events }) => events))
      if (event.type === "delivered") this.#told.add(event.message);

    ledger.listen(record.id, held.lost.signal, (event) => {
      // The engine has messages of its own, which the submitter's copy of the run has too.
      for (const { id } of record.inbox) this.#told.add(id);
      if (event) saver.add(this.#signed(event));
      setImmediate(() => this.#save());
    });
    engine.dispatcher.gates.set(record.id, gate);
    engine.environments.set(record.id, { caller, secrets: {} });
    ledger.live.set(record.id, record);
    say(`${start.id} ${entries.length > 0 ? "goes on here" : "started"}`);
    // A steer that is in the inbox at the start is looked for in the session, and so is never delivered twice.
    await this.readOrders();
    if (record.order === "cancel") return;
    if (record.status.state === "running") engine.endAttempt(record, interrupted("node-lost", "Its node was lost."));
    else engine.enqueue(record);
  }

  async #orders(): Promise<[string, JobOrder][]> {
    const orders = await this.#visit.server.redis.hgetall(KEYS.job(this.job, "orders"));
    return Object.entries(orders).map(([id, order]) => [id, JSON.parse(order)]);
  }

  #save(): Promise<void> {
    const { held } = this.#visit;
    return coalesce(`save ${held.token}`, async () => {
      try {
        const entry = held.lost.signal.aborted ? undefined : await this.#work?.saver.next();
        if (entry) await this.#append(entry);
      } catch (error) {
        await this.#fail(error);
      }
    });
  }

  async #append(entry: LogEntry): Promise<void> {
    const { server, spending, held, seats, say } = this.#visit;
    const { record } = this.#work ?? {};
    if (entry.end) await spending.publish();
    if (entry.end?.verdict.endReason === "model-error" && record && (await this.#visit.isUnfit())) {
      const text = `The node ${this.#visit.node} left the run to another: ${entry.end.verdict.error}`;
      const warning = { seq: record.progress.seq + 1, at: Date.now(), type: "warning" as const, text };
      say(`${record.guestOf} is left to another node: ${entry.end.verdict.error}`);
      await this.#append({ ...entry, events: [...entry.events, warning], end: undefined });
      return await held.giveBack();
    }
    if (held.lost.signal.aborted || !(await appendEntry(server.redis, held, this.#place++, entry)))
      return await held.giveBack();
    this.#tellHome();
    if (!entry.end) return;
    say(`${record?.guestOf ?? this.job.split("-")[1]} ${entry.end.verdict.outcome}`);
    await Promise.all([seats.leave(true), held.finish()]);
  }

  /** The submitter needs to know which machine an event speaks of. What a warning points to on it has to stay. */
  #signed(event: RunEvent): RunEvent {
    const { node, engine } = this.#visit;
    if (event.type !== "warning") return event.type === "started" ? { ...event, node } : event;
    this.#keepsRecord ||= event.text.includes(engine.workshop.paths.state);
    return { ...event, text: `On the node ${node}: ${event.text}` };
  }

  async #failToArrive(error: unknown): Promise<void> {
    const { held, stumble, say } = this.#visit;
    say(`A run could not be set up: ${messageOf(error)}`);
    const mayMove = held.job.attemptsStarted < STARTS_TO_GIVE_UP && (await stumble().catch(() => false));
    await (mayMove ? held.giveBack() : this.#fail(error));
  }

  /** The last save stands, and the node keeps whatever came after it. */
  async #fail(error: unknown): Promise<void> {
    const { node, held } = this.#visit;
    this.#keepsRecord = true;
    const kept = this.#work ? ` There it is run ${this.#work.record.id}.` : "";
    const verdict: Verdict = {
      outcome: "failed",
      endReason: "internal-error",
      error: `On the node ${node}: ${messageOf(error)}${kept}`,
    };
    await this.#endWith(verdict).catch(() => held.giveBack());
  }

  #endWith(verdict: Verdict): Promise<void> {
    return this.#append({ events: [], end: { verdict, at: Date.now() } });
  }

  #tellHome(pulse?: JobUpdate["pulse"]): void {
    this.#visit.server.tell(CHANNELS.home(this.#home), JSON.stringify({ job: this.job, pulse } satisfies JobUpdate));
  }
}

import { randomUUID } from "node:crypto";
import { type Job, Queue, Worker } from "bullmq";
import type { Redis } from "ioredis";
import { PREFIX } from "./protocol.ts";

/** A dead node's run is free again after the lock and two checks for stalled jobs. */
const LOCK_MS = 8000;
const RENEW_MS = 2000;
const STALLED_CHECK_MS = 2000;
/** A run that has taken this many nodes down with it is not given to another. */
const MOST_STALLS = 10;

/** One BullMQ queue. Jobs are fetched by hand, because one limit on runs spans all the queues of a node. */
export class Line {
  readonly queue: Queue;
  readonly announce: () => void;
  readonly #redis: Redis;
  #worker: Worker | undefined;

  constructor(name: string, redis: Redis, announce: () => void) {
    const defaultJobOptions = { removeOnComplete: true, removeOnFail: true };
    this.queue = new Queue(name, {
      connection: redis,
      prefix: PREFIX,
      defaultJobOptions,
      streams: { events: { maxLen: 100 } },
    });
    this.queue.on("error", () => {});
    this.#redis = redis;
    this.announce = announce;
  }

  /** Undefined if no job waits, or the queue's limit is reached. */
  async take(): Promise<Held | undefined> {
    const token = randomUUID();
    const job = await this.watchForStalls().getNextJob(token, { block: false });
    return job && new Held(job, token, this);
  }

  /** A queue of jobs that stand for nothing is a pool: whoever holds one has a slot, and a dead holder's comes back. */
  async takeSlot(limit: number): Promise<Held | undefined> {
    await this.queue.setGlobalConcurrency(limit);
    const slot = await this.take();
    if (slot || (await this.queue.getWaitingCount()) > 0) return slot;
    await this.queue.add("slot", {});
    return await this.take();
  }

  watchForStalls(): Worker {
    if (this.#worker) return this.#worker;
    const timing = { lockDuration: LOCK_MS, stalledInterval: STALLED_CHECK_MS, maxStalledCount: MOST_STALLS };
    this.#worker = new Worker(this.queue.name, null, { connection: this.#redis, prefix: PREFIX, ...timing });
    this.#worker
      .on("error", () => {})
      .startStalledCheckTimer()
      .catch(console.error);
    return this.#worker;
  }

  close(): void {
    for (const part of [this.#worker?.close(true), this.queue.close()]) part?.catch(() => {});
  }
}

/** A job whose lock this machine holds and renews. */
export class Held {
  readonly job: Job;
  readonly token: string;
  readonly lockKey: string;
  /** Aborts when the job may be another's. */
  readonly lost = new AbortController();
  readonly #line: Line;
  readonly #expiry = setTimeout(() => this.#lose(), LOCK_MS);
  readonly #renewal = setInterval(() => {
    this.job.extendLock(this.token, LOCK_MS).then(
      (isHeld) => (isHeld ? this.#expiry.refresh() : this.#lose()),
      () => {},
    );
  }, RENEW_MS);

  constructor(job: Job, token: string, line: Line) {
    this.job = job;
    this.token = token;
    this.lockKey = line.queue.toKey(`${job.id}:lock`);
    this.#line = line;
  }

  /** If either fails, the lock runs out and the job comes back as stalled. */
  async finish(): Promise<void> {
    this.#lose();
    await this.job.moveToCompleted(null, this.token, false).catch(() => {});
  }

  async giveBack(isNews = true): Promise<void> {
    this.#lose();
    await this.job.moveToWait(this.token).catch(() => {});
    if (isNews) this.#line.announce();
  }

  #lose(): void {
    clearTimeout(this.#expiry);
    clearInterval(this.#renewal);
    this.lost.abort();
  }
}

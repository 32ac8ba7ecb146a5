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

/**
 * A lock also runs out while the server is down. Its holder may have it again if the job is still active and has not been
 * started since, which spares the work in progress.
 */
const RELOCK = `
  if redis.call("HGET", KEYS[2], "ats") ~= ARGV[3] or not redis.call("LPOS", KEYS[3], ARGV[4]) then return 0 end
  redis.call("SET", KEYS[1], ARGV[1], "PX", ARGV[2])
  return 1`;

/** One BullMQ queue. Jobs are fetched by hand, because one limit on runs spans all the queues of a node. */
export class JobQueue {
  readonly queue: Queue;
  readonly announce: () => void;
  readonly #redis: Redis;
  #fetcher: Worker | undefined;
  #checker: Worker | undefined;
  /** This machine takes jobs from the queue, and so also checks it for stalled ones. */
  isWatched = false;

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
  async take(): Promise<LockedJob | undefined> {
    const token = randomUUID();
    this.isWatched = true;
    this.#fetcher ??= this.#newWorker();
    const job = await this.#fetcher.getNextJob(token, { block: false });
    return job && new LockedJob(job, token, this, this.#redis);
  }

  /** A pool is a queue of empty jobs. Holding one is holding a slot, and BullMQ frees those of a dead holder. */
  async takeSlot(limit: number): Promise<LockedJob | undefined> {
    await this.queue.setGlobalConcurrency(limit);
    const slot = await this.take();
    if (slot || (await this.queue.getWaitingCount()) > 0) return slot;
    await this.queue.add("slot", {});
    return await this.take();
  }

  checkForStalls(isOn: boolean): void {
    if (!isOn) {
      this.#checker?.close(true).catch(() => {});
      this.#checker = undefined;
    } else if (this.isWatched && !this.#checker) {
      this.#checker = this.#newWorker();
      this.#checker.startStalledCheckTimer().catch(console.error);
    }
  }

  close(): void {
    this.checkForStalls(false);
    for (const part of [this.#fetcher?.close(true), this.queue.close()]) part?.catch(() => {});
  }

  #newWorker(): Worker {
    const timing = { lockDuration: LOCK_MS, stalledInterval: STALLED_CHECK_MS, maxStalledCount: MOST_STALLS };
    return new Worker(this.queue.name, null, { connection: this.#redis, prefix: PREFIX, ...timing }).on(
      "error",
      () => {},
    );
  }
}

/** A job whose lock this machine holds and renews. */
export class LockedJob {
  readonly job: Job;
  readonly token: string;
  readonly lockKey: string;
  /** Aborts when the job may be another's. */
  readonly lost = new AbortController();
  readonly #jobs: JobQueue;
  readonly #redis: Redis;
  readonly #renewal = setInterval(() => {
    if (this.#redis.status === "ready") this.renew().catch(() => {});
  }, RENEW_MS);

  constructor(job: Job, token: string, jobs: JobQueue, redis: Redis) {
    this.job = job;
    this.token = token;
    this.lockKey = jobs.queue.toKey(`${job.id}:lock`);
    this.#jobs = jobs;
    this.#redis = redis;
  }

  async renew(): Promise<boolean> {
    const { id = "", attemptsStarted } = this.job;
    const keys = [this.lockKey, ...[id, "active"].map((key) => this.#jobs.queue.toKey(key))];
    const isHeld =
      (await this.job.extendLock(this.token, LOCK_MS)) ||
      (!this.lost.signal.aborted &&
        (await this.#redis.eval(RELOCK, 3, ...keys, this.token, LOCK_MS, attemptsStarted, id)));
    if (!isHeld) this.#lose();
    return Boolean(isHeld);
  }

  /** If this or `release` fails, the lock runs out and the job comes back as stalled. */
  async finish(): Promise<void> {
    this.#lose();
    await this.job.moveToCompleted(null, this.token, false).catch(() => {});
  }

  async release(announces = true): Promise<void> {
    this.#lose();
    await this.job.moveToWait(this.token).catch(() => {});
    if (announces) this.#jobs.announce();
  }

  #lose(): void {
    clearInterval(this.#renewal);
    this.lost.abort();
  }
}

import { appendFileSync, existsSync, truncateSync } from "node:fs";
import type { Redis } from "ioredis";
import type { LockedJob } from "./job-queue.ts";
import { KEYS, type LogEntry } from "./protocol.ts";

/**
 * Only the holder of the job's lock can write, which fences out a node that froze and woke. The entry names its place,
 * so one that is sent again after a lost connection is stored once.
 */
const APPEND = `
  if redis.call("GET", KEYS[1]) ~= ARGV[1] then return 0 end
  local length = redis.call("LLEN", KEYS[2])
  if length == tonumber(ARGV[2]) then redis.call("RPUSH", KEYS[2], ARGV[3]) end
  return length >= tonumber(ARGV[2]) and 1 or 0`;

/** False if the job is no longer this machine's. */
export async function appendEntry(redis: Redis, locked: LockedJob, place: number, entry: LogEntry): Promise<boolean> {
  const log = KEYS.job(locked.job.id ?? "", "log");
  const append = async (): Promise<boolean> =>
    (await redis.eval(APPEND, 2, locked.lockKey, log, locked.token, place, JSON.stringify(entry))) === 1;
  return (await append()) || ((await locked.renew()) && (await append()));
}

export async function readEntries(redis: Redis, job: string, from: number): Promise<LogEntry[]> {
  return (await redis.lrange(KEYS.job(job, "log"), from, -1)).map((entry) => JSON.parse(entry));
}

export function writeSession(path: string, part: LogEntry["session"]): void {
  if (!part) return;
  if (existsSync(path)) truncateSync(path, part.offset);
  appendFileSync(path, part.text, { mode: 0o600 });
}

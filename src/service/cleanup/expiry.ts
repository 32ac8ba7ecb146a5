import { truncate } from "node:fs";
import { loadUserConfig, maxAgeMsOf } from "../../config/config.ts";
import { DAY_MS } from "../../core/text/duration.ts";
import { withLock } from "../../system/locks.ts";
import { statsOf, yieldIfDue } from "../../workspace/files.ts";
import { expireCaches } from "./caches.ts";
import { type CleanParts, cleanIfDue } from "./clean.ts";
import { fillReserve } from "./disk-reserve.ts";

/** The first sweep waits, so that it does not slow down the request that started the service. */
const FIRST_SWEEP_MS = 5000;
const LOG_CHECK_MS = 10_000;
const MAX_LOG_BYTES = 5 * 2 ** 20;

/** Starts the timers that expire old state. Returns a function that stops them. */
export function startExpiry(parts: CleanParts): () => Promise<void> {
  const stopped = new AbortController();
  let sweeping = Promise.resolve();
  const begin = (): void => {
    sweeping = sweep(parts, stopped.signal).catch(console.error);
  };
  const timers = [
    setTimeout(begin, FIRST_SWEEP_MS),
    setInterval(begin, DAY_MS),
    setInterval(() => limitLog(parts.paths.log), LOG_CHECK_MS),
  ];
  return () => {
    stopped.abort();
    for (const timer of timers) clearTimeout(timer);
    return sweeping;
  };
}

export function limitLog(path: string): void {
  if ((statsOf(path, "")?.size ?? 0) > MAX_LOG_BYTES) truncate(path, () => {});
}

/**
 * Removes expired caches and runs. A run's age counts from when its record was last saved to its folder, so an apply or
 * an undo renews it. A run from an older release is saved here for the first time.
 */
async function sweep(parts: CleanParts, signal: AbortSignal): Promise<void> {
  const { runs, paths } = parts;
  fillReserve(paths.state);
  // A setting of 0 must not take a result away before its caller has read it.
  const before = Date.now() - Math.max(DAY_MS, maxAgeMsOf(loadUserConfig(paths.agentDir)));
  await expireCaches(parts, before);
  for (const id of runs.store.ids()) {
    await yieldIfDue();
    if (signal.aborted) return;
    // Take the run's lock, so that an apply in progress renews the run before its age is read.
    const savedAt = await withLock(`run ${id}`, async () => runs.folderOf(id).savedAt);
    if (savedAt === undefined) runs.store.copyToFolder(id);
    else if (savedAt < before) await cleanIfDue(parts, id, before);
  }
}

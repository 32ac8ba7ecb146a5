import { truncate } from "node:fs";
import { loadUserConfig, maxAgeMsOf } from "../../config/config.ts";
import { withLock } from "../../system/locks.ts";
import { statsOf, yieldIfDue } from "../../workspace/files.ts";
import { expireCaches } from "./caches.ts";
import type { CleanParts } from "./clean.ts";
import { cleanIfDue } from "./clean.ts";
import { fillReserve } from "./disk-reserve.ts";

const DAY_MS = 86_400_000;
/** The request that started the service goes first. */
const FIRST_SWEEP_MS = 5000;
const LOG_CHECK_MS = 10_000;
const MAX_LOG_BYTES = 5 * 2 ** 20;

/** Keeps the state folder from growing without bound. Gives the function that stops it. */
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
 * A run's age counts from when its record was last saved, so an apply or an undo renews it. A run from a release that had no
 * expiry gets its copy of the record here, and so counts from now.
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
    // In its turn, so that an apply that is under way counts.
    const savedAt = await withLock(`run ${id}`, async () => runs.folderOf(id).savedAt);
    if (savedAt === undefined) runs.store.copyToFolder(id);
    else if (savedAt < before) await cleanIfDue(parts, id, before);
  }
}

import { plural } from "../core/text.ts";

/** A cap on how many runs may work at once. A run needs room in each of its pools. */
export interface RunPool {
  key: string;
  limit: number;
  /** The setting that the limit comes from. */
  setting: string;
}

/** What the scheduler knows of a queued run. */
export interface Candidate {
  pools: RunPool[];
  /** Something other than room that it waits for, such as an earlier run. */
  heldBy?: string;
}

/** The number of working runs in each pool. */
export type Load = ReadonlyMap<string, number>;

/** Why a run cannot start now, or undefined if it can. */
export function waitingFor(candidate: Candidate, load: Load): string | undefined {
  if (candidate.heldBy) return candidate.heldBy;
  const full = candidate.pools.find((pool) => (load.get(pool.key) ?? 0) >= pool.limit);
  return full && `a free slot: ${full.setting} allows ${plural(full.limit, "run")} at once`;
}

/**
 * The runs that start now: first come, first served, except that one that cannot start holds up no other.
 * `everyone` is the pool that all runs are in. Once it is full, the rest of the queue is not looked at.
 */
export function schedule<T extends Candidate>(queue: Iterable<T>, load: Load, everyone: RunPool): T[] {
  const projected = new Map(load);
  const starting: T[] = [];
  for (const candidate of queue) {
    if ((projected.get(everyone.key) ?? 0) >= everyone.limit) break;
    if (waitingFor(candidate, projected)) continue;
    for (const { key } of candidate.pools) projected.set(key, (projected.get(key) ?? 0) + 1);
    starting.push(candidate);
  }
  return starting;
}

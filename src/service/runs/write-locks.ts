import { statSync } from "node:fs";
import { resolve } from "node:path";
import { ancestors } from "../../core/paths.ts";
import { type Scope, scopeCovers, scopesOverlap } from "../../core/run/scope.ts";
import { hasStarted, type RunRecord } from "./record.ts";

const isFile = (path: string): boolean => statSync(path, { throwIfNoEntry: false })?.isFile() === true;

/** Labels a scope's top paths with `top`, and those paths and every folder above them with `above`. */
function keysOf({ root, entries }: Scope, top: string, above: string): Set<string> {
  const tops = entries.map(({ base }) => resolve(root, base));
  return new Set([...tops.map((path) => top + path), ...tops.flatMap(ancestors).map((path) => above + path)]);
}

/** Undefined for a reader, and for a run in a worktree. */
export function scopeInPlace({ plan, worktree }: RunRecord): Scope | undefined {
  return plan.scope && !worktree ? { root: plan.cwd, entries: plan.scope } : undefined;
}

/** Whether a writer may have changed files. That holds also while it waits for its next attempt. */
export const hasBegun = (record: RunRecord): boolean =>
  hasStarted(record) || (record.attempt > 1 && record.cause !== "resume" && record.cause !== "steer");

/** Shared steps of one flow work side by side. Those that are resolving a conflict take turns, so as not to get another. */
const mayShare = (a: RunRecord, b: RunRecord): boolean =>
  Boolean(a.plan.step?.isShared && b.plan.step?.isShared) &&
  a.group === b.group &&
  !(a.cause === "resume" && b.cause === "resume");

interface Entry {
  record: RunRecord;
  scope: Scope;
  place: number;
  /** The lists of the index that it is in. */
  keys: Set<string>;
}

/** The writers that work in place, in the order in which they became ready. Those whose scopes overlap take turns. */
export class WriteLocks {
  readonly #queue = new Map<RunRecord, Entry>();
  /** A batch puts thousands in the queue, so they are listed by the paths that their scopes are `at` and `under`. */
  readonly #index = new Map<string, Entry[]>();
  #lastPlace = 0;

  /** Puts the run in the queue if it is not there, and gives the nearest run before it that it has to wait for. */
  join(record: RunRecord): RunRecord | undefined {
    const scope = scopeInPlace(record);
    if (scope && !this.#queue.has(record)) {
      const entry = { record, scope, place: ++this.#lastPlace, keys: keysOf(scope, "at", "under") };
      this.#queue.set(record, entry);
      for (const key of entry.keys) if (!this.#index.get(key)?.push(entry)) this.#index.set(key, [entry]);
    }
    return this.ahead(record);
  }

  ahead(record: RunRecord): RunRecord | undefined {
    const scope = scopeInPlace(record);
    if (!scope) return undefined;
    const own = this.#queue.get(record)?.place ?? Infinity;
    const blocks = (entry: Entry): boolean =>
      entry.place < own && !mayShare(record, entry.record) && scopesOverlap(entry.scope, scope, isFile);
    const nearest = [...keysOf(scope, "under", "at")].flatMap((key) => this.#index.get(key)?.findLast(blocks) ?? []);
    return nearest.sort((a, b) => b.place - a.place)[0]?.record;
  }

  leave(record: RunRecord): void {
    const entry = this.#queue.get(record);
    if (!entry) return;
    this.#queue.delete(record);
    for (const key of entry.keys) {
      const list = this.#index.get(key) ?? [];
      list.splice(list.indexOf(entry), 1);
      if (list.length === 0) this.#index.delete(key);
    }
  }

  /** A writer that has begun, and may change one of these files. */
  workingOn(paths: string[]): RunRecord | undefined {
    const begun = [...this.#queue.values()].filter(({ record }) => hasBegun(record) && !record.plan.step?.isShared);
    return begun.find(({ scope }) => paths.some((path) => scopeCovers(scope, path)))?.record;
  }
}

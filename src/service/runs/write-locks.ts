import { statSync } from "node:fs";
import { join } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { type Scope, scopeCovers, scopesOverlap } from "../../core/run/scope.ts";
import { hasStarted, type RunRecord } from "./record.ts";

const isFile = (path: string): boolean => statSync(path, { throwIfNoEntry: false })?.isFile() === true;

const topsOf = ({ root, entries }: Scope): string[] => entries.map(({ base }) => join(root, base));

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

/** The writers that work in place, in the order in which they became ready. Those whose scopes overlap take turns. */
export class WriteLocks {
  readonly #queue: { record: RunRecord; scope: Scope; tops: string[] }[] = [];

  /** Puts the run in the queue if it is not there, and gives the nearest run before it that it has to wait for. */
  join(record: RunRecord): RunRecord | undefined {
    const scope = scopeInPlace(record);
    if (scope && !this.#queue.some((entry) => entry.record === record))
      this.#queue.push({ record, scope, tops: topsOf(scope) });
    return this.ahead(record);
  }

  ahead(record: RunRecord): RunRecord | undefined {
    const scope = scopeInPlace(record);
    if (!scope) return undefined;
    const place = this.#queue.findLastIndex((entry) => entry.record === record);
    const tops = topsOf(scope);
    // A batch puts thousands in the queue, so most are ruled out by a cheap test.
    const isNear = (other: string): boolean => tops.some((top) => isWithin(top, other) || isWithin(other, top));
    return this.#queue.findLast(
      (entry, index) =>
        (place < 0 || index < place) &&
        !mayShare(record, entry.record) &&
        entry.tops.some(isNear) &&
        scopesOverlap(entry.scope, scope, isFile),
    )?.record;
  }

  leave(record: RunRecord): void {
    const place = this.#queue.findIndex((entry) => entry.record === record);
    if (place >= 0) this.#queue.splice(place, 1);
  }

  /** A writer that has begun, and may change one of these files. */
  workingOn(paths: string[]): RunRecord | undefined {
    const begun = this.#queue.filter(({ record }) => hasBegun(record) && !record.plan.step?.isShared);
    return begun.find(({ scope }) => paths.some((path) => scopeCovers(scope, path)))?.record;
  }
}

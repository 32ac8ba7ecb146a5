import { DeputyError, isDiskFull, messageOf } from "../../core/errors.ts";
import type { Caller, Method, Params, Refusal, Result } from "../../core/protocol/api.ts";
import type { Run } from "../../core/run/run.ts";
import { LONGEST_TIMER_MS } from "../../core/text/duration.ts";
import { requireWinner } from "../contests/members.ts";
import { writersOf } from "../flows/flow-view.ts";
import type { Runs } from "../runs/runs.ts";
import type { Needs, Services } from "../services.ts";

export interface Call {
  caller: Caller;
  /** The project that the caller is in. */
  origin: string;
  /** The version of Deputy that the client has. */
  version: string;
  /** Aborts when the client goes away. */
  signal: AbortSignal;
}

/** Answers one call of the API, with the parts of the service that it names. */
export type Handler<M extends Method, Part extends keyof Services = never> = (
  parts: Needs<Part>,
  params: Params<M>,
  call: Call,
) => Result<M> | Promise<Result<M>>;

export type Handlers = { [M in Method]: Handler<M, keyof Services> };

/** The ids of the runs that references stand for. A group stands for its current runs. */
export function idsOf(runs: Runs, references: string[], origin: string): string[] {
  return references.flatMap((reference) => {
    const group = runs.store.groups.find(reference, origin);
    return group ? runs.store.groups.currentRuns(group) : runs.find(reference, origin).id;
  });
}

/** Whether a reference stands for the changes of several runs. */
export const isGroup = (runs: Runs, reference: string, origin: string): boolean =>
  runs.store.groups.find(reference, origin) !== undefined || runs.find(reference, origin).plan.flow === true;

/** Like `idsOf`, for a call about changes: a contest stands for its winner, and a flow for its writers. */
export function changedIdsOf(runs: Runs, references: string[], origin: string): string[] {
  return references.flatMap((reference) => {
    const group = runs.store.groups.find(reference, origin);
    if (!group) {
      const record = runs.find(reference, origin);
      return record.plan.flow ? writersOf(runs, record) : requireWinner(runs, record).id;
    }
    return runs.store.groups.currentRuns(group).map((id) => runs.get(id).progress.won?.winner ?? id);
  });
}

/** The runs as they are now. Those that have ended no longer count as uncollected. */
export function collect({ runs, lifecycle }: Needs<"runs" | "lifecycle">, ids: string[]): Run[] {
  runs.store.markCollected(ids.filter((id) => !runs.live.has(id)));
  return ids.map((id) => lifecycle.view(runs.get(id)));
}

/** Gives `work` a signal that also aborts when the time is up. */
export async function within<T>(
  timeoutMs: number | undefined,
  gone: AbortSignal,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  if (timeoutMs === undefined || timeoutMs > LONGEST_TIMER_MS) return await work(gone);
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), timeoutMs);
  return await work(AbortSignal.any([gone, timeout.signal])).finally(() => clearTimeout(timer));
}

export function refusalOf(error: unknown): Refusal {
  if (!(error instanceof DeputyError)) console.error(error);
  if (isDiskFull(error))
    return {
      error: `The disk is full. Free some space, as "deputy clean" does. (${messageOf(error)})`,
      kind: "service",
    };
  return { error: messageOf(error), kind: error instanceof DeputyError ? error.kind : "service" };
}

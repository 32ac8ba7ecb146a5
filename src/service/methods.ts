import { listAgents } from "../config/planning.ts";
import { locate } from "../config/whereabouts.ts";
import type { Caller, Method, Params, Result } from "../core/api.ts";
import { LONGEST_TIMER_MS } from "../core/duration.ts";
import { projectOf } from "../core/paths.ts";
import type { Run } from "../core/run.ts";
import { cancel, resume, steer, untilEnded, wrap } from "./controls.ts";
import { diagnose } from "./doctor.ts";
import type { Engine } from "./engine.ts";
import { preview, resumeSchema, submit, validate } from "./intake.ts";
import type { RunRecord } from "./record.ts";

const RECENT_RUNS = 20;

export interface Call {
  caller: Caller;
  /** Aborts when the client goes away. */
  signal: AbortSignal;
}

export type Methods = { [M in Method]: (params: Params<M>, call: Call) => Result<M> | Promise<Result<M>> };

/** The calls of the API that concern runs. */
export function runMethods(engine: Engine): Omit<Methods, "status" | "stop"> {
  const { ledger, paths } = engine.workshop;
  const find = (reference: string, { caller }: Call): RunRecord => ledger.find(reference, projectOf(caller.cwd));
  const findAll = (references: string[], call: Call): string[] =>
    references.map((reference) => find(reference, call).id);
  const view = (id: string): Run => engine.view(ledger.get(id));
  const collect = (id: string): Run => {
    const run = view(id);
    if (run.state === "ended" && !ledger.live.has(id)) ledger.store.markCollected(id);
    return run;
  };

  return {
    async start({ key, submission }, { caller }) {
      const { record, existed } = await submit(engine, caller, key, submission);
      return { run: engine.view(record), existed };
    },

    preview: ({ submission }, { caller }) => preview(engine, caller, submission),

    get: ({ runs }, call) => findAll(runs, call).map(view),

    list: ({ all }) =>
      [...ledger.store.ended(all ? undefined : RECENT_RUNS), ...ledger.live.values()].map((record) =>
        engine.view(record),
      ),

    outstanding: (_params, { caller }) => ledger.store.outstanding(projectOf(caller.cwd)),

    async wait({ runs, timeoutMs }, call) {
      const ids = findAll(runs, call);
      const isBounded = timeoutMs !== undefined && timeoutMs <= LONGEST_TIMER_MS;
      const timeout = new AbortController();
      const timer = isBounded ? setTimeout(() => timeout.abort(), timeoutMs) : undefined;
      const signal = isBounded ? AbortSignal.any([call.signal, timeout.signal]) : call.signal;
      for (const id of ids) await untilEnded(engine, id, signal);
      clearTimeout(timer);
      return call.signal.aborted ? [] : ids.map(collect);
    },

    async steer({ key, run, text, now }, call) {
      const { id } = find(run, call);
      const delivery = await steer({ engine, caller: call.caller, id, key }, text, now === true);
      return { delivery, run: view(id) };
    },

    async resume({ key, run, settings }, call) {
      const { id } = find(run, call);
      await resume({ engine, caller: call.caller, id, key }, validate(resumeSchema, settings));
      return view(id);
    },

    wrap({ run }, call) {
      const record = find(run, call);
      wrap(engine, record);
      return engine.view(record);
    },

    async cancel({ runs }, call) {
      const ids = findAll(runs, call);
      await Promise.all(ids.map((id) => cancel(engine, ledger.get(id))));
      return ids.map(collect);
    },

    agents: (_params, { caller }) => listAgents(locate(paths.agentDir, caller)),

    doctor: (_params, { caller }) => diagnose(engine.workshop, caller),
  };
}

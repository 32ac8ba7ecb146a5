import { setImmediate as yieldToOthers } from "node:timers/promises";
import { loadConfig } from "../../config/config.ts";
import { configPathsOf } from "../../config/config-paths.ts";
import { presetsOf } from "../../config/models.ts";
import { parentLimitsOf } from "../../config/owner.ts";
import { listAgents } from "../../config/planning.ts";
import { DeputyError, messageOf } from "../../core/errors.ts";
import type { Caller, Method, Params, Refusal, Result, Started } from "../../core/protocol/api.ts";
import { abridged, type Run } from "../../core/run/run.ts";
import { LONGEST_TIMER_MS } from "../../core/text/duration.ts";
import { didYouMean } from "../../core/text/suggest.ts";
import { processesOf } from "../../guard/sandbox/processes.ts";
import { projectOf } from "../../system/locations.ts";
import { cleanWithReserve } from "../cleanup/clean.ts";
import { listModels } from "../hosts/catalogue.ts";
import { diffAll, landAll, refreshApplied, withEndedRun } from "../landing/landing.ts";
import { OwnerCheckpoints } from "../landing/owner-checkpoints.ts";
import { cancel, resume, steer, untilEndedOrAsked, wrap } from "../runs/controls.ts";
import type { Engine } from "../runs/lifecycle.ts";
import { ConversationWanted, preview } from "../runs/prepare.ts";
import type { RunRecord } from "../runs/record.ts";
import { submit } from "../runs/submit.ts";
import { nameKey, reserve } from "../workspaces/reservations.ts";
import { diagnose } from "./doctor.ts";
import { fleetOf, trendsOf } from "./fleet.ts";
import { ownerSetupOf } from "./owner-setup.ts";
import { changePool, showPools } from "./pools.ts";
import { nodeSchema, reserveSchema, resumeSchema, validate } from "./schemas.ts";
import { watchForOverdue } from "./watch.ts";

const RECENT_RUNS = 20;
const GLANCE_CHARS = 400;

export interface Call {
  caller: Caller;
  /** Aborts when the client goes away. */
  signal: AbortSignal;
}

export type Methods = { [M in Method]: (params: Params<M>, call: Call) => Result<M> | Promise<Result<M>> };

/** The calls of the API that concern runs. */
export function runMethods(engine: Engine): Omit<Methods, "status" | "stop"> {
  const { ledger, paths, history, settings } = engine.workshop;
  const find = (reference: string, { caller }: Call): RunRecord => ledger.find(reference, projectOf(caller.cwd));
  const membersOf = (batch: string, { caller }: Call): string[] => ledger.store.members(batch, projectOf(caller.cwd));
  const findAll = (references: string[], call: Call): string[] =>
    references.flatMap((reference) => {
      const members = membersOf(reference, call);
      return members.length > 0 ? members : [find(reference, call).id];
    });
  const view = (id: string): Run => engine.view(ledger.get(id));
  const collect = (ids: string[]): Run[] => {
    ledger.store.markCollected(ids.filter((id) => !ledger.live.has(id)));
    return ids.map(view);
  };

  return {
    async start({ starts }, { caller }) {
      const replies: Promise<Started | Refusal>[] = [];
      for (const { key, submission } of starts) {
        // The first runs are at work while the rest are being stored.
        if (replies.length > 0) await yieldToOthers();
        replies.push(
          submit(engine, caller, key, submission).then(
            ({ record, existed }) => ({ run: engine.view(record), existed }),
            (error) => (error instanceof ConversationWanted ? "send-conversation" : refusalOf(error)),
          ),
        );
      }
      return await Promise.all(replies);
    },

    preview: ({ submission }, { caller }) => preview(engine, caller, submission),

    async get({ runs, surely }, call) {
      for (const name of surely ? runs : []) {
        const latest = settings.get("namesake", nameKey(projectOf(call.caller.cwd), name));
        if (latest) throw new DeputyError(`Several runs were named "${name}", the last being ${latest}. Give the id.`);
      }
      const ids = findAll(runs, call);
      for (const id of ids.filter((one) => !ledger.live.has(one) && ledger.get(one).changeSet))
        await withEndedRun(engine, id, (record) => refreshApplied(engine, record)).catch(() => {});
      return ids.map(view);
    },

    list: ({ all }) =>
      [...ledger.store.ended(all ? undefined : RECENT_RUNS), ...ledger.live.values()].map((record) =>
        engine.view(record),
      ),

    glance({ runs = [], recent }) {
      const named = runs.flatMap((id) => ledger.live.get(id) ?? ledger.store.get(id) ?? []);
      const others = recent === undefined ? [] : [...ledger.store.ended(recent), ...ledger.live.values()];
      return [...new Map([...named, ...others].map((record) => [record.id, record])).values()]
        .map((record) => engine.view(record))
        .map((run) => abridged(run, GLANCE_CHARS));
    },

    fleet: ({ since }) => fleetOf(engine, since),

    trends: () => trendsOf(engine),

    draft: ({ run }, call) => engine.pulseOf(find(run, call)).draft ?? "",

    parentLimits: (_params, { caller }) =>
      parentLimitsOf(loadConfig(configPathsOf(paths.agentDir, caller)).config, caller.isOwner),

    ownerSetup: (_params, { caller }) => ownerSetupOf(engine.workshop, caller),

    checkpoint: ({ label }, { caller }) => new OwnerCheckpoints(engine, caller).take(label),

    checkpoints: (_params, { caller }) => new OwnerCheckpoints(engine, caller).list(),

    restore: ({ id, dryRun }, { caller }) => new OwnerCheckpoints(engine, caller).restore(id, dryRun === true),

    outstanding: (_params, { caller }) =>
      ledger.store.outstanding(projectOf(caller.cwd)).filter((id) => !ledger.live.get(id)?.guestOf),

    async wait({ runs, timeoutMs }, call) {
      const ids = findAll(runs, call);
      await within(timeoutMs, call.signal, (signal) => untilEndedOrAsked(engine, ids, signal));
      return call.signal.aborted ? [] : collect(ids);
    },

    async steer({ key, run, text, now }, call) {
      const { id } = find(run, call);
      const delivery = await steer({ engine, caller: call.caller, id, key }, text, now === true);
      return { delivery, run: view(id) };
    },

    async resume({ key, run, settings: wishes }, call) {
      const { id } = find(run, call);
      await resume({ engine, caller: call.caller, id, key }, validate(resumeSchema, wishes));
      return view(id);
    },

    async wrap({ run }, call) {
      const record = find(run, call);
      wrap(engine, record);
      await engine.forward(record);
      return engine.view(record);
    },

    async cancel({ runs }, call) {
      const ids = findAll(runs, call);
      // The last first, so that none that is queued starts in the place of one that has just gone.
      await Promise.all(ids.toReversed().map((id) => cancel(engine, ledger.get(id))));
      return collect(ids);
    },

    diff: async ({ run }, call) =>
      (await diffAll(engine, findAll([run], call), membersOf(run, call).length > 0)).toString("base64"),

    land({ run, direction }, call) {
      const all = direction === "undo" ? ledger.store.allMembers(run, projectOf(call.caller.cwd)) : [];
      return landAll(engine, all.length > 0 ? all : findAll([run], call), membersOf(run, call).length > 0, direction);
    },

    members: ({ batch }, call) => membersOf(batch, call),

    models: (_params, { caller }) => listModels(engine.workshop, caller),

    recordVerdict({ model, tools }) {
      settings.set("verdict", model, { tools, date: new Date().toISOString() });
      return null;
    },

    reserve({ key, settings: wishes }, { caller }) {
      const { name, ...rest } = validate(reserveSchema, wishes);
      return reserve(engine.workshop, caller, key, name, rest);
    },

    clean: (params, { caller }) => cleanWithReserve(engine, caller, params),

    processes({ run }, call) {
      const { id } = find(run, call);
      return processesOf(new Set([id])).get(id) ?? [];
    },

    pools: (_params, { caller }) => showPools(engine, caller),

    changePool(params, { caller }) {
      changePool(engine, caller, params);
      return showPools(engine, caller);
    },

    preset({ name }, { caller }) {
      const where = configPathsOf(paths.agentDir, caller);
      const presets = presetsOf(loadConfig(where).config);
      if (typeof name === "string" && !presets.includes(name)) {
        const hint = didYouMean(name, presets) || ` Define it with an alias such as "cheap@${name}" in deputy.json.`;
        throw new DeputyError(`There is no preset "${name}".${hint}`);
      }
      if (name !== undefined) settings.set("preset", projectOf(where.cwd), name ?? undefined);
      return { active: settings.presetIn(where.cwd), presets };
    },

    stats: () => history.stats(),

    watch: ({ timeoutMs }, call) => within(timeoutMs, call.signal, (signal) => watchForOverdue(engine, signal)),

    agents: (_params, { caller }) => listAgents(configPathsOf(paths.agentDir, caller)),

    nodes: async (_params, { caller }) => (await engine.workshop.cluster()).nodes(caller),

    serveNode: async (order, { caller }) =>
      (await engine.workshop.cluster()).serve(validate(nodeSchema, order), caller),

    doctor: (_params, { caller }) => diagnose(engine.workshop, caller),
  };
}

/** Gives `work` a signal that also aborts when the time is up. */
async function within<T>(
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
  return { error: messageOf(error), kind: error instanceof DeputyError ? error.kind : "service" };
}

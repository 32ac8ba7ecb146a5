import { hash } from "node:crypto";
import { type Config, configuredPools, loadUserConfig } from "../../config/config.ts";
import { messageOf } from "../../core/errors.ts";
import { admit } from "../../scheduler/admission.ts";
import { claimOf, type Demand, modelOf } from "../../scheduler/capacity.ts";
import { ModelHealth } from "../../scheduler/model-health.ts";
import { Tally } from "../../scheduler/pools.ts";
import { Samples } from "../../scheduler/samples.ts";
import { type Decision, Scheduler } from "../../scheduler/scheduler.ts";
import { steadyNow, wallTimeOf } from "../../system/clock.ts";
import { tryOr } from "../../system/files.ts";
import type { Resources } from "../resources.ts";
import type { Environment, ExternalLimits } from "../runs/environment.ts";
import type { Activity } from "../runs/executor.ts";
import type { RunRecord } from "../runs/record.ts";
import { dayOf } from "../store/history.ts";
import { availableMegabytes } from "./free-memory.ts";
import { PromptCaches } from "./prompt-caches.ts";

/** While something waits, the dispatcher polls for an edited config, freed memory and a new day, since none of them sends an event. */
const RECHECK_MS = 1000;
const SAVE_SAMPLES_MS = 5000;
const SAMPLES_KEPT_MS = 86_400_000;

export interface RunDemand extends Demand {
  record: RunRecord;
  gate: ExternalLimits | undefined;
  onDecision(decision: Decision<RunDemand>): void;
}

export function demandOf(record: RunRecord, { caller, gate }: Environment): Demand {
  const { chain, pool, project, retry, maxParallel } = record.plan;
  const credentials = chain.flatMap(({ login }) => login).map((name) => caller.env[name]);
  return {
    caller: record.caller,
    account: credentials.length > 0 ? hash("sha256", JSON.stringify(credentials)) : "",
    chain: chain.map(({ model }) => model),
    choice: record.choice,
    answeredBy: record.progress.models.filter(({ usage }) => usage.output > 0).map(({ model }) => model),
    pool,
    project: gate?.limits ?? project,
    maxParallel,
    retry,
  };
}

type DispatcherParts = Pick<Resources, "paths" | "settings" | "history" | "hosts">;

/** Gives the scheduler the time, the config and the machine, and keeps what it learns. */
export class Dispatcher {
  readonly scheduler = new Scheduler<RunDemand>();
  readonly samples = new Samples();
  readonly promptCaches = new PromptCaches();
  /** The user's, as last read without a mistake. */
  config: Config;
  configError: string | undefined;
  readonly #parts: DispatcherParts;
  readonly #savedLimits: Record<string, number | undefined>;
  /** The ends of pauses as callers were told them. Converting one again could round to another second. */
  readonly #wallTimes = new Map<number, string>();
  #day = "";
  #isDue = false;
  #timer: NodeJS.Timeout | undefined;
  #saving: NodeJS.Timeout | undefined;
  #stopped = false;

  constructor(parts: DispatcherParts) {
    this.#parts = parts;
    this.config = loadUserConfig(undefined);
    this.#savedLimits = parts.settings.all("learned-limit");
    for (const [model, limit] of Object.entries(this.#savedLimits))
      this.scheduler.capacity.models.set(model, new ModelHealth(limit));
    for (const [model, samples] of Object.entries(parts.settings.all("samples"))) {
      const { at = 0, refusals = 0 } = samples.at(-1) ?? {};
      if (Date.now() - at > SAMPLES_KEPT_MS) continue;
      this.samples.restore(model, samples);
      this.scheduler.capacity.health(model).refusals = refusals;
    }
    this.applyRules();
    this.refresh();
  }

  enqueue(demand: RunDemand, ticket: number): void {
    this.scheduler.enqueue(demand, ticket);
    this.decideSoon();
  }

  remove(demand: RunDemand): void {
    this.scheduler.remove(demand);
    this.decideSoon();
  }

  /** How many runs like this one could start now. */
  freePlaces(demand: Demand): number {
    const { capacity } = this.scheduler;
    this.decideIfDue();
    this.refresh();
    const admission = admit(demand, capacity, steadyNow());
    if ("waitingFor" in admission) return 0;
    const pools = capacity.poolsFor(demand, modelOf(demand, admission.choice));
    return Math.min(...pools.map((pool) => (pool.runs ?? Infinity) - capacity.runs.sum(pool)));
  }

  /** Whether any run can be paused now. It is far cheaper than asking each of them. */
  get hasPauses(): boolean {
    const now = steadyNow();
    return this.scheduler.capacity.models.values().some((health) => health.longPause || health.closure(now));
  }

  waitOf(demand: RunDemand): Pick<Activity, "waitingFor" | "pause"> {
    const { waitingFor, until = 0, pause } = this.scheduler.waitingFor(demand, steadyNow()) ?? {};
    if (!pause?.isStated) return { waitingFor, pause: pause && {} };
    const time =
      this.#wallTimes.get(until) ??
      new Date(Math.ceil(wallTimeOf(until) / 1000) * 1000).toISOString().replace(".000", "");
    this.#wallTimes.set(until, time);
    return { waitingFor: `${waitingFor}, until ${time}`, pause: { until: time } };
  }

  /** Decides once for all that happens in this turn of the event loop. */
  decideSoon(): void {
    if (!this.#isDue) setImmediate(() => this.decideIfDue());
    this.#isDue = true;
  }

  decideIfDue(): void {
    if (this.#isDue) this.decide();
  }

  decide(): void {
    this.#isDue = false;
    if (this.#stopped) return;
    this.refresh();
    for (const decision of this.scheduler.decide(steadyNow())) decision.demand.onDecision(decision);
    this.samples.take(this.scheduler.capacity.models, Date.now());
    this.#saveLimits();
    if (this.samples.unsaved.size > 0) this.#saving ??= setTimeout(() => this.#saveSamples(), SAVE_SAMPLES_MS).unref();
    clearTimeout(this.#timer);
    if (this.scheduler.isIdle) this.#wallTimes.clear();
    else this.#timer = setTimeout(() => this.decide(), Math.min(RECHECK_MS, this.scheduler.wakeAt - steadyNow()));
  }

  stop(): void {
    this.#stopped = true;
    this.#saveSamples();
  }

  spend(demand: RunDemand, model: string, cost: number): void {
    if (cost <= 0) return;
    this.#loadTodaysSpend();
    const claim = { ...claimOf(demand, model), project: undefined, parent: undefined };
    this.scheduler.capacity.spend.add(claim, cost);
    this.#parts.history.addSpend(this.#day, {
      model,
      pool: demand.pool ?? "",
      agent: demand.record.plan.agent,
      cost,
    });
  }

  applyRules(): void {
    const { settings } = this.#parts;
    this.scheduler.capacity.setRules(configuredPools(this.config), settings.all("pool"), settings.all("project-pools"));
    this.#parts.hosts.maxMegabytes = this.config.maxHostMemoryMb;
  }

  refresh(): void {
    const before = this.config;
    try {
      this.config = loadUserConfig(this.#parts.paths.agentDir);
      this.configError = undefined;
    } catch (error) {
      // A config that is being edited does not stop the queue. The next submission reports the mistake.
      this.configError = messageOf(error);
    }
    if (this.config !== before) this.applyRules();
    this.#loadTodaysSpend();
    const { minFreeMemoryMb } = this.config;
    const isShort = availableMegabytes() < minFreeMemoryMb;
    this.scheduler.capacity.shortage = isShort
      ? `memory: less than ${minFreeMemoryMb} MB is free (minFreeMemoryMb)`
      : undefined;
  }

  /** Another machine's spending has been stored. */
  recountSpend(): void {
    this.#day = "";
    this.#loadTodaysSpend();
    this.decideSoon();
  }

  #loadTodaysSpend(): void {
    const today = dayOf(Date.now());
    if (today === this.#day) return;
    this.#day = today;
    const spend = new Tally();
    for (const { cost, ...claim } of this.#parts.history.spendOn(today)) spend.add(claim, cost);
    this.scheduler.capacity.spend = spend;
  }

  #saveSamples(): void {
    const { unsaved, byModel } = this.samples;
    clearTimeout(this.#saving);
    this.#saving = undefined;
    // A full disk costs only the charts.
    for (const model of unsaved) tryOr(undefined, () => this.#parts.settings.set("samples", model, byModel.get(model)));
    unsaved.clear();
  }

  #saveLimits(): void {
    for (const [model, { slots }] of this.scheduler.capacity.models) {
      if (slots.limit === this.#savedLimits[model]) continue;
      this.#savedLimits[model] = slots.limit;
      try {
        this.#parts.settings.set("learned-limit", model, slots.limit);
      } catch (error) {
        console.error("Cannot remember a learned limit:", error);
      }
    }
  }
}

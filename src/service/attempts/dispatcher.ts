import { hash } from "node:crypto";
import { type Config, configuredPools, loadUserConfig } from "../../config/config.ts";
import type { Variables } from "../../core/variables.ts";
import { claimOf, type Demand } from "../../scheduler/capacity.ts";
import { ModelHealth } from "../../scheduler/model-health.ts";
import { Tally } from "../../scheduler/pools.ts";
import { Samples } from "../../scheduler/samples.ts";
import { type Decision, Scheduler } from "../../scheduler/scheduler.ts";
import type { ServiceContext } from "../context.ts";
import type { Gate } from "../runs/executor.ts";
import type { RunRecord } from "../runs/record.ts";
import { dayOf } from "../store/history.ts";
import { availableMegabytes } from "./free-memory.ts";

/** Nothing announces an edited config, freed memory or midnight, so they are looked for while something waits. */
const RECHECK_MS = 1000;

export interface RunDemand extends Demand {
  record: RunRecord;
}

export function demandOf(record: RunRecord, env: Variables): RunDemand {
  const { chain, pool, project, retry, maxParallel } = record.plan;
  const credentials = chain.flatMap(({ login }) => login).map((name) => env[name]);
  return {
    record,
    caller: record.caller,
    account: credentials.length > 0 ? hash("sha256", JSON.stringify(credentials)) : "",
    chain: chain.map(({ model }) => model),
    choice: record.choice,
    pool,
    project,
    maxParallel,
    retry,
  };
}

/** Gives the scheduler the time, the config and the machine, and keeps what it learns. */
export class Dispatcher {
  readonly scheduler = new Scheduler<RunDemand>();
  readonly samples = new Samples();
  /** By run. Only those that this machine has taken from the cluster have one. */
  readonly gates = new Map<string, Gate>();
  /** The user's, as last read without a mistake. */
  config: Config;
  readonly #workshop: ServiceContext;
  readonly #act: (decision: Decision<RunDemand>) => void;
  readonly #remembered: Record<string, number | undefined>;
  #day = "";
  #isDue = false;
  #timer: NodeJS.Timeout | undefined;
  #stopped = false;

  constructor(workshop: ServiceContext, act: (decision: Decision<RunDemand>) => void) {
    this.#workshop = workshop;
    this.#act = act;
    this.config = loadUserConfig(undefined);
    this.#remembered = workshop.settings.all("learned-limit");
    for (const [model, limit] of Object.entries(this.#remembered))
      this.scheduler.capacity.models.set(model, new ModelHealth(limit));
    this.applyRules();
    this.refresh();
  }

  /** Decides once for all that happens in this turn of the event loop. */
  soon(): void {
    if (this.#isDue) return;
    this.#isDue = true;
    setImmediate(() => {
      this.#isDue = false;
      this.now();
    });
  }

  now(): void {
    if (this.#stopped) return;
    this.refresh();
    for (const decision of this.scheduler.decide(Date.now())) this.#act(decision);
    this.samples.take(this.scheduler.capacity.models, Date.now());
    this.#remember();
    clearTimeout(this.#timer);
    if (this.scheduler.isIdle) return;
    this.#timer = setTimeout(() => this.now(), Math.min(RECHECK_MS, this.scheduler.wakeAt - Date.now()));
  }

  stop(): void {
    this.#stopped = true;
  }

  spend(demand: RunDemand, model: string, cost: number): void {
    if (cost <= 0) return;
    this.#turnDay();
    const claim = { ...claimOf(demand, model), project: undefined, parent: undefined };
    this.scheduler.capacity.spend.add(claim, cost);
    this.#workshop.history.addSpend(this.#day, {
      model,
      pool: demand.pool ?? "",
      agent: demand.record.plan.agent,
      cost,
    });
  }

  applyRules(): void {
    this.scheduler.capacity.setRules(configuredPools(this.config), this.#workshop.settings.all("pool"));
    this.#workshop.hosts.maxMegabytes = this.config.maxHostMemoryMb;
  }

  refresh(): void {
    const before = this.config;
    try {
      this.config = loadUserConfig(this.#workshop.paths.agentDir);
    } catch {
      // A config that is being edited does not stop the queue. The next submission reports the mistake.
    }
    if (this.config !== before) this.applyRules();
    this.#turnDay();
    const { minFreeMemoryMb } = this.config;
    const isShort = availableMegabytes() < minFreeMemoryMb;
    this.scheduler.capacity.shortage = isShort
      ? `memory: less than ${minFreeMemoryMb} MB is free (minFreeMemoryMb)`
      : undefined;
  }

  /** Another machine's spending has been stored. */
  recountSpend(): void {
    this.#day = "";
    this.#turnDay();
    this.soon();
  }

  #turnDay(): void {
    const today = dayOf(Date.now());
    if (today === this.#day) return;
    this.#day = today;
    const spend = new Tally();
    for (const { cost, ...claim } of this.#workshop.history.spendOn(today)) spend.add(claim, cost);
    this.scheduler.capacity.spend = spend;
  }

  #remember(): void {
    for (const [model, { slots }] of this.scheduler.capacity.models) {
      if (slots.limit === this.#remembered[model]) continue;
      this.#remembered[model] = slots.limit;
      try {
        this.#workshop.settings.set("learned-limit", model, slots.limit);
      } catch (error) {
        console.error("Cannot remember a learned limit:", error);
      }
    }
  }
}

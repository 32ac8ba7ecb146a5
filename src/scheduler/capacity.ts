import { EVERY_RUN, LOCAL, type PoolRules, type ProjectLimits, type Retry } from "../core/run/plan.ts";
import { plural } from "../core/text/text.ts";
import { ModelHealth } from "./model-health.ts";
import { type Claim, type Pool, poolsOf, Tally } from "./pools.ts";

const MAX_PARALLEL = "composition.maxParallel";

/** What the scheduler needs to know about a run. */
export interface Demand {
  caller: string;
  /** Equal for runs that log in to their providers with the same credentials. */
  account: string;
  chain: string[];
  /** The index in `chain` of the run's current model. It only increases. */
  choice: number;
  /** The models that answered the run before this attempt, which a new service would not know. */
  answeredBy?: string[];
  pool?: string;
  project?: ProjectLimits;
  maxParallel?: number;
  retry: Retry;
}

/** Why a run left or skipped a model of its chain. */
export interface FallbackReason {
  cause: string;
  error: string;
}

/** What a run or a request waits for. */
export interface Wait {
  waitingFor: string;
  /** When to look again. */
  until?: number;
  /** Set if a provider has stopped serving for long enough to tell the caller. `isStated`: it named `until` itself. */
  pause?: { isStated: boolean };
}

/** The pools' limits and their current use. */
export class Capacity {
  readonly runs = new Tally();
  readonly requests = new Tally();
  spend = new Tally();
  readonly models = new Map<string, ModelHealth>();
  /** The base URLs that have answered a request. */
  readonly workingAddresses = new Set<string>();
  /** Why no run may start, such as a lack of memory. */
  shortage: string | undefined;
  #configured: PoolRules = {};
  #overrides: PoolRules = {};
  #overridesByProject: Record<string, PoolRules> = {};
  #pools = new Map<string, Pool[]>();

  setRules(configured: PoolRules, setByCommand: PoolRules, setByProject: Record<string, PoolRules> = {}): void {
    this.#overridesByProject = setByProject;
    this.#configured = configured;
    this.#overrides = setByCommand;
    this.#pools = new Map();
  }

  health(model: string): ModelHealth {
    const health = this.models.get(model) ?? new ModelHealth();
    this.models.set(model, health);
    return health;
  }

  poolsIn(project: ProjectLimits | undefined): Pool[] {
    const key = JSON.stringify(project ?? null);
    const pools =
      this.#pools.get(key) ??
      poolsOf(this.#configured, this.#overrides, project, this.#overridesByProject[project?.path ?? ""]);
    this.#pools.set(key, pools);
    return pools;
  }

  poolsFor(demand: Demand, model: string): Pool[] {
    const claim = claimOf(demand, model);
    const pools = this.poolsIn(demand.project).filter((pool) => pool.covers(claim));
    if (!claim.parent) return pools;
    const covers = ({ parent }: Claim): boolean => parent === claim.parent;
    return [...pools, { name: MAX_PARALLEL, runs: demand.maxParallel, byModel: false, covers }];
  }

  /** Describes the first of the pools that is at its run limit, if any. */
  runLimitReached(pools: Pool[]): string | undefined {
    const full = pools.find((pool) => pool.runs !== undefined && this.runs.sum(pool) >= pool.runs);
    return full && `a free slot: ${settingOf(full)} allows ${plural(full.runs ?? 0, "run")} at once`;
  }

  spentBudget(pools: Pool[]): FallbackReason | undefined {
    const spent = pools.find((pool) => pool.dailyCost !== undefined && this.spend.sum(pool) >= pool.dailyCost);
    return (
      spent && { cause: "daily-cost", error: `pool ${spent.name} has spent its $${spent.dailyCost} for today (UTC)` }
    );
  }

  /** Why a run cannot use a model at all for now: a pool's budget is spent, or the provider's allowance. */
  barrier(demand: Demand, model: string, now: number): (FallbackReason & Wait) | undefined {
    const spent = this.spentBudget(this.poolsFor(demand, model));
    if (spent) return { ...spent, waitingFor: `tomorrow: ${spent.error}` };
    const closure = this.models.get(model)?.closure(now, demand.account);
    return closure && { ...closure, waitingFor: `${model}, whose allowance is spent`, pause: { isStated: true } };
  }

  /** The first model from index `from` on that has budget left and is not cooling down. */
  firstUsableChoice(demand: Demand, from: number, now: number): number | undefined {
    const index = demand.chain.findIndex(
      (model, position) => position >= from && !this.reasonToSkip(demand, model, now),
    );
    return index < 0 ? undefined : index;
  }

  /** Like `firstUsableChoice`, but settles for a model that is cooling down if there is no other. */
  bestChoice(demand: Demand, from: number, now: number): number | undefined {
    const usable = this.firstUsableChoice(demand, from, now);
    if (usable !== undefined) return usable;
    // A model that will reopen is worth more than one that has just failed.
    const barriers = demand.chain.slice(from).map((model) => this.barrier(demand, model, now));
    if (barriers.some((barrier) => barrier?.pause)) return undefined;
    const index = barriers.indexOf(undefined);
    return index < 0 ? undefined : from + index;
  }

  reasonToSkip(demand: Demand, model: string, now: number): FallbackReason | undefined {
    return this.barrier(demand, model, now) ?? this.models.get(model)?.cooldown(now, demand.account);
  }
}

export function claimOf(demand: Demand, model: string): Claim {
  const parent = demand.maxParallel ? demand.caller : undefined;
  return { model, pool: demand.pool, project: demand.project?.path, parent };
}

export function modelOf(demand: Demand, choice = demand.choice): string {
  return demand.chain[choice] ?? "";
}

/** A key that is equal for runs that wait for the same things. */
export function laneOf({ account, chain, choice, pool, project }: Demand): string {
  return JSON.stringify([account, chain, choice, pool, project]);
}

function settingOf({ name }: Pool): string {
  if (name === MAX_PARALLEL) return name;
  if (name === EVERY_RUN) return "maxConcurrent";
  if (name === LOCAL) return "maxLocalConcurrent";
  return name.startsWith("/") ? `maxConcurrent in ${name}` : `pool ${name}`;
}

import { EVERY_RUN, LOCAL, type PoolRule, type PoolRules, type ProjectLimits } from "../core/run/plan.ts";

const LOCAL_MODEL = /^(ollama|llama\.cpp|lmstudio|local-[^/]*)\//i;

/** What a run or a request uses. A pool counts the claims that it covers, so a new or changed pool is right at once. */
export interface Claim {
  model: string;
  pool?: string;
  project?: string;
  parent?: string;
}

export interface Pool extends PoolRule {
  name: string;
  /** Whether the model decides who is in it, so that another model of a chain may be outside it. */
  byModel: boolean;
  covers(claim: Claim): boolean;
}

export function namesModels(name: string): boolean {
  return /[/*]/.test(name);
}

export function poolOf(name: string, rule: PoolRule): Pool {
  if (name === EVERY_RUN) return { ...rule, name, byModel: false, covers: () => true };
  if (name === LOCAL) return { ...rule, name, byModel: true, covers: ({ model }) => LOCAL_MODEL.test(model) };
  if (!namesModels(name)) return { ...rule, name, byModel: false, covers: ({ pool }) => pool === name };
  const parts = name.split("*").map((part) => part.replace(/[^\w/]/g, "\\$&"));
  const pattern = new RegExp(`^(?=.)${parts.join(".*")}$`, "i");
  return { ...rule, name, byModel: true, covers: ({ model }) => pattern.test(model) };
}

/** A project's pools stand beside the user's, so they can only narrow. What was set by command wins over both. */
export function poolsOf(configured: PoolRules, set: PoolRules, project: ProjectLimits | undefined): Pool[] {
  const own = Object.keys({ ...configured, ...set }).map((name) => poolOf(name, { ...configured[name], ...set[name] }));
  if (!project) return own;
  const { path, maxConcurrent, pools = {} } = project;
  const cap: Pool = { name: path, runs: maxConcurrent, byModel: false, covers: (claim) => claim.project === path };
  const projects = Object.entries(pools).map(([name, rule]) => poolOf(name, { ...rule, ...set[name] }));
  return [...own, ...projects, ...(maxConcurrent ? [cap] : [])];
}

/** Amounts by claim. There are only as many entries as different claims. */
export class Tally {
  readonly #entries = new Map<string, { claim: Claim; amount: number }>();

  add(claim: Claim, amount: number): void {
    const key = `${claim.model}\n${claim.pool ?? ""}\n${claim.project ?? ""}\n${claim.parent ?? ""}`;
    const total = (this.#entries.get(key)?.amount ?? 0) + amount;
    if (total === 0) this.#entries.delete(key);
    else this.#entries.set(key, { claim, amount: total });
  }

  sum(pool: Pick<Pool, "covers">, weigh: (claim: Claim) => number = () => 1): number {
    let total = 0;
    for (const { claim, amount } of this.#entries.values()) if (pool.covers(claim)) total += amount * weigh(claim);
    return total;
  }

  models(): string[] {
    return [...this.#entries.values()].map(({ claim }) => claim.model);
  }
}

import { EVERY_RUN, LOCAL, type PoolRule, type PoolRules, type ProjectLimits } from "../core/run/plan.ts";

const LOCAL_MODEL = /^(ollama|llama\.cpp|lmstudio|local-[^/]*)\//i;

/** What a run or request uses. Pools count claims on demand, so a change to a pool applies at once. */
export interface Claim {
  model: string;
  pool?: string;
  project?: string;
  parent?: string;
}

export interface Pool extends PoolRule {
  name: string;
  /** Whether membership depends on the model, so that falling back may leave the pool. */
  byModel: boolean;
  covers(claim: Claim): boolean;
}

export function isModelPattern(name: string): boolean {
  return /[/*]/.test(name);
}

/** Only `*` is special, and case does not matter. */
export function modelPattern(glob: string): RegExp {
  const parts = glob.split("*").map((part) => part.replace(/[^\w/]/g, "\\$&"));
  return new RegExp(`^(?=.)${parts.join(".*")}$`, "i");
}

export function poolOf(name: string, rule: PoolRule): Pool {
  if (name === EVERY_RUN) return { ...rule, name, byModel: false, covers: () => true };
  if (name === LOCAL) return { ...rule, name, byModel: true, covers: ({ model }) => LOCAL_MODEL.test(model) };
  if (!isModelPattern(name)) return { ...rule, name, byModel: false, covers: ({ pool }) => pool === name };
  const pattern = modelPattern(name);
  return { ...rule, name, byModel: true, covers: ({ model }) => pattern.test(model) };
}

/** A project's pools apply in addition to the user's, so they only narrow. `overrides` come from `pools set`, and `here` from its `--here`. */
export function poolsOf(
  configured: PoolRules,
  overrides: PoolRules,
  project: ProjectLimits | undefined,
  here: PoolRules = {},
): Pool[] {
  const own = Object.keys({ ...configured, ...overrides }).map((name) =>
    poolOf(name, { ...configured[name], ...overrides[name] }),
  );
  if (!project) return own;
  const { path, maxConcurrent, pools = {} } = project;
  const cap: Pool = { name: path, runs: maxConcurrent, byModel: false, covers: (claim) => claim.project === path };
  const projects = Object.entries(pools).map(([name, rule]) =>
    poolOf(name, { ...rule, ...overrides[name], ...here[name] }),
  );
  return [...own, ...projects, ...(maxConcurrent ? [cap] : [])];
}

/** Sums amounts by claim. */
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

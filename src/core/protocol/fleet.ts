import type { RunStatus } from "../run/run.ts";

/** Why a run needs a person, the most pressing first. */
export const NEEDS = ["asking", "overdue", "failed", "blocked", "not applied"] as const;

/** A row has this much of its task. The service searches the rest. */
export const SEARCHED_IN_PAGE = 200;

/** As little of a run as a list of thousands can carry. Times are in milliseconds since the epoch. */
export interface RunRow {
  id: string;
  name?: string;
  /** The top of the project that it works in. */
  project: string;
  kind?: "contest" | "flow";
  group?: string;
  batch?: string;
  phase?: string;
  /** The last of the runs whose work it started from. */
  stackedOn?: string;
  lost?: true;
  /** Where its changes are. A flow's can be out of date, because its steps hold them. */
  changes?: "applied" | "unapplied" | "undone";
  /** That of its last event. */
  seq: number;
  agent: string;
  model: string;
  task: string;
  standing: RunStatus;
  detail?: string;
  /** It is running, and its next request has to wait. */
  isWaiting?: true;
  need?: (typeof NEEDS)[number];
  turns: number;
  cost: number;
  elapsedMs: number;
  createdAt: number;
  endedAt?: number;
}

export interface Fleet {
  /** Ask with this to get only what has changed since. */
  cursor: string;
  /** These are all the runs, and replace those that the asker has. */
  isWhole: boolean;
  runs: RunRow[];
  gone: string[];
  checks: LandingCheck[];
  /** Set while the user's config cannot be read. */
  configError?: string;
}

/** A check that a landing is running now, on the combined result of `runs`. */
export interface LandingCheck {
  runs: string[];
  commands: string[];
}

/** One second in which a model's requests changed. */
export interface PoolSample {
  at: number;
  /** The most in flight during it, and how many were at its end. */
  peak: number;
  requests: number;
  learnedLimit?: number;
  /** A running total. */
  refusals: number;
}

export interface Spending {
  /** A UTC day, as YYYY-MM-DD. */
  day: string;
  model: string;
  agent: string;
  cost: number;
}

export interface DailyBudget {
  /** The pool's name, and the project whose config sets it, if one does. */
  name: string;
  project?: string;
  spentToday: number;
  dailyCost: number;
}

export interface Trends {
  /** The UTC days that `spending` covers, with today last. */
  days: string[];
  budgets: DailyBudget[];
  /** By model. */
  samples: Record<string, PoolSample[]>;
  spending: Spending[];
}

export const TREND_DAYS = 14;

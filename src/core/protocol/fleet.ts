import type { RunStatus } from "../run/run.ts";

/** Why a run needs a person, the most pressing first. */
export const NEEDS = ["asking", "overdue", "failed", "blocked", "not applied"] as const;

/** As little of a run as a list of thousands can carry. Times are in milliseconds since the epoch. */
export interface RunRow {
  id: string;
  name?: string;
  project: string;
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
}

/** One second in which a model's requests changed. */
export interface PoolSample {
  at: number;
  /** The most in flight during it, and how many were at its end. */
  peak: number;
  requests: number;
  learnedLimit?: number;
  /** Since the service started. */
  refusals: number;
}

export interface Spending {
  /** A UTC day, as YYYY-MM-DD. */
  day: string;
  model: string;
  agent: string;
  cost: number;
}

export interface Trends {
  /** By model. */
  samples: Record<string, PoolSample[]>;
  spending: Spending[];
}

export const TREND_DAYS = 14;

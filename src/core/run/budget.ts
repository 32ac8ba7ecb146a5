import type { EndReason } from "./run.ts";

/** What one run may use, counted from its start or its last resume. 0 is no limit. */
export interface Budget {
  /** Default: a quarter above the agent's longest finished run and at least 100, or 500 without history. */
  maxTurns?: number;
  maxToolCalls?: number;
  /** Waiting for a slot, failed requests and compaction do not count. */
  maxTimeMs?: number;
  /** How long a reply may go without a token before it is asked for again. Default: ten minutes. */
  maxSilenceMs?: number;
  /** US dollars. */
  maxCost?: number;
}

const BUDGET_KEYS = ["maxTurns", "maxToolCalls", "maxTimeMs", "maxSilenceMs", "maxCost"] as const;
export const DEFAULT_SILENCE_MS = 10 * 60_000;
/** The share of a budget at which the worker is told to wrap up. */
export const NEAR = 0.85;

export interface Spent {
  turns: number;
  toolCalls: number;
  cost: number;
  timeMs: number;
}

export const NOTHING_SPENT: Spent = { turns: 0, toolCalls: 0, cost: 0, timeMs: 0 };

export type Limit = Extract<EndReason, "turn-cap" | "tool-call-cap" | "cost-cap" | "wall-clock">;

export const LIMIT_NAMES: Record<Limit, string> = {
  "turn-cap": "turns",
  "tool-call-cap": "tool calls",
  "cost-cap": "cost",
  "wall-clock": "time",
};

/** Each limit comes from the first source that sets it. */
export function budgetOf(sources: (Budget | undefined)[]): Budget {
  const entries = BUDGET_KEYS.map((key) => [key, sources.find((source) => source?.[key] !== undefined)?.[key]]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

export function defaultTurnCap(longestFinishedRun: number | undefined): number {
  return longestFinishedRun === undefined ? 500 : Math.max(100, Math.ceil(longestFinishedRun * 1.25));
}

/** The limit that forbids another turn. A worker that has used its last tool call may still answer. */
export function limitReached(spent: Spent, { maxTurns, maxToolCalls, maxCost }: Budget): Limit | undefined {
  if (maxTurns && spent.turns >= maxTurns) return "turn-cap";
  if (maxToolCalls && spent.toolCalls > maxToolCalls) return "tool-call-cap";
  return maxCost && spent.cost >= maxCost ? "cost-cap" : undefined;
}

/** The limit that is so close that the worker should wrap up. `lastCost` is a fair guess at the next turn's. */
export function limitNear(
  spent: Spent,
  { maxTurns, maxToolCalls, maxCost }: Budget,
  lastCost: number,
): Limit | undefined {
  if (maxTurns && spent.turns >= Math.floor(maxTurns * NEAR)) return "turn-cap";
  if (maxToolCalls && spent.toolCalls >= maxToolCalls * NEAR) return "tool-call-cap";
  return maxCost && (spent.cost >= maxCost * NEAR || spent.cost + lastCost >= maxCost) ? "cost-cap" : undefined;
}

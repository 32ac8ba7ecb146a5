import type { Preview } from "../protocol/api.ts";
import type { FlowListing, PoolStatus, Presets } from "../protocol/setup.ts";
import { formatCost } from "./describe-run.ts";
import { formatDuration } from "./duration.ts";
import { table } from "./table.ts";
import { oneLine } from "./text.ts";

export const POOL_HEADER = ["POOL", "RUNS", "REQUESTS", "WAITING", "REFUSED", "TODAY", "COOLDOWN"];

export function poolRow(pool: PoolStatus, now: number): string[] {
  const { learnedLimit = Infinity, requestLimit = Infinity, cooldown } = pool;
  const outOf = (used: number | string, limit: number | string | undefined): string =>
    limit === undefined ? `${used}` : `${used} of ${limit}`;
  return [
    pool.name,
    outOf(pool.runs, pool.runLimit),
    outOf(pool.requests, learnedLimit < requestLimit ? `${learnedLimit} (learned)` : pool.requestLimit) +
      (pool.learnedRate ? `, ${pool.learnedRate}/min (learned)` : ""),
    String(pool.waiting),
    String(pool.refusals ?? ""),
    outOf(formatCost(pool.spentToday), pool.dailyCost === undefined ? undefined : formatCost(pool.dailyCost)),
    cooldown
      ? `${formatDuration(Date.parse(cooldown.until) - now)} left, ${cooldown.cause}: ${oneLine(cooldown.error, 100)}`
      : "",
  ];
}

export function describePresets({ active, presets }: Presets): string[] {
  return [
    active ? `The preset is ${active}.` : "No preset is active.",
    presets.length > 0 ? `Presets: ${presets.join(", ")}` : 'An alias such as "cheap@local" defines one.',
  ].map((line) => oneLine(line));
}

/** What a dry run shows, as labels and values. A value is empty where it does not apply. */
export function previewRows(preview: Preview): string[][] {
  const limits = Object.entries(preview.budget).map(([limit, amount]) => `${limit} ${amount}`);
  return [
    ["agent", preview.agent],
    ["model", preview.thinking ? `${preview.model}:${preview.thinking}` : preview.model],
    ["then", preview.fallbacks.join(", ")],
    ["budget", limits.join(", ")],
    ["pool", preview.pool ?? ""],
    ["tools", preview.tools.join(", ") || "none"],
    ["folder", preview.cwd],
    ["may change", preview.files.join(", ")],
    ["worktree", preview.worktree === true ? "a new one" : preview.worktree || ""],
    ...Object.entries(preview.reserved ?? {}).map((pair) => ["reserved", pair.join("=")]),
    ["setup", preview.setup ?? ""],
    ["verify", preview.verify.join("; ")],
    ["candidates", preview.contest?.models.join(", ") ?? ""],
    ["score", preview.contest?.score ?? ""],
    ["judge", preview.contest?.judge ?? ""],
    ["escalate", preview.escalate ?? ""],
    ["remote", preview.remote === true ? "on any node" : preview.remote ? `on a node labelled ${preview.remote}` : ""],
    ["host", preview.ownProcess ? "its own" : "shared"],
  ];
}

export function describeFlows(flows: FlowListing[], width?: number): string[] {
  const rows = flows.map(({ name, scope, description, error }) => [
    oneLine(name, 40),
    scope,
    oneLine(error ? `cannot run: ${error}` : description),
  ]);
  return table([["FLOW", "FROM", "DESCRIPTION"], ...rows], width);
}

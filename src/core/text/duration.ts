import { DeputyError } from "../errors.ts";

export const DAY_MS = 86_400_000;
export const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: DAY_MS };
const PART = /(\d+(?:\.\d+)?)(ms|s|m|h|d)/g;

/** Timers overflow above this, and would then fire at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Reads `500ms`, `90s`, `1h30m`, or a bare number of seconds. */
export function parseDuration(text: string): number {
  const spelled = text
    .trim()
    .toLowerCase()
    .replace(/^[\d.]+$/, "$&s");
  if (spelled === "" || spelled.replace(PART, "") !== "") {
    throw new DeputyError(`"${text}" is not a duration. Write it like 30s, 10m or 1h30m.`);
  }
  const parts = [...spelled.matchAll(PART)].map(([, amount, unit]) => Number(amount) * (UNIT_MS[unit ?? ""] ?? 0));
  return Math.round(parts.reduce((sum, part) => sum + part, 0));
}

export function formatDuration(ms: number): string {
  if (ms < 9950) return `${(Math.max(ms, 0) / 1000).toFixed(1)}s`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return `${seconds}s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes}m${seconds % 60}s`;
  const hours = Math.floor(minutes / 60);
  return hours < 24 ? `${hours}h${minutes % 60}m` : `${Math.floor(hours / 24)}d${hours % 24}h`;
}

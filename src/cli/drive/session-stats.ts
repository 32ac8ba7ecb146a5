import { readFileSync } from "node:fs";
import { parseJsonLine } from "../../core/json-lines.ts";

type Tokens = Record<"input" | "output" | "cacheRead" | "cacheWrite", number>;
type PiUsage = Tokens & { cost?: { total: number } };

interface Entry {
  id: string;
  usage?: PiUsage;
  message?: { role: string; content?: string | { type: string }[]; usage?: PiUsage };
}

/** What Pi's `get_session_stats` gives for this file. */
export function sessionStatsOf(sessionFile: string): object {
  const entries = readFileSync(sessionFile, "utf8")
    .split("\n")
    .flatMap((line) => parseJsonLine<Entry>(line) ?? []);
  const messages = entries.flatMap((entry) => entry.message ?? []);
  const count = (role: string): number => messages.filter((message) => message.role === role).length;
  const blocks = messages.flatMap(({ content }) => (Array.isArray(content) ? content : []));
  const usages = entries.flatMap((entry) => entry.message?.usage ?? entry.usage ?? []);
  const sum = (read: (usage: PiUsage) => number | undefined): number =>
    usages.reduce((total, usage) => total + (read(usage) ?? 0), 0);
  const kinds = ["input", "output", "cacheRead", "cacheWrite"] as const;
  const tokens = Object.fromEntries(kinds.map((kind) => [kind, sum((usage) => usage[kind])]));
  return {
    sessionFile,
    sessionId: entries[0]?.id,
    userMessages: count("user"),
    assistantMessages: count("assistant"),
    toolCalls: blocks.filter(({ type }) => type === "toolCall").length,
    toolResults: count("toolResult"),
    totalMessages: messages.length,
    tokens: { ...tokens, total: Object.values(tokens).reduce((a, b) => a + b) },
    cost: sum((usage) => usage.cost?.total),
  };
}

import { oneLine, stripControls } from "../text/text.ts";
import type { ContestMember, ModelUse } from "./run.ts";

/** What a candidate's `--score` command gave. `note` says why there is no value, or how the value was found. */
export interface Score {
  value?: number;
  note?: string;
}

/** What a contest keeps of a member's attempt, so that its result outlasts the cleaning of that run. */
export interface MemberResult extends ContestMember {
  attempt: number;
  turns: number;
  toolCalls: number;
  elapsedMs: number;
  models: ModelUse[];
  /** The tip of its branch. */
  commit?: string;
}

/** A number that stands by itself, with or without a unit. Those in names, versions and times of day do not count. */
const NUMBER =
  /(?<![\w.]|\w[-+]|\d:)[-+]?(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?(?![.:]?\d|[a-z]+\d)|\b(?:nan|inf|infinity)\b/gi;

/** The last number in a command's output. Where its line has several, the note shows the line. */
export function scoreIn(output: string): Score {
  const lines = stripControls(output.replaceAll("\r", "\n"))
    // Some versions of wc put spaces before their count, and so after a sign that the user has put before that.
    .replace(/^-[ \t]+(?=[\d.]+$)/gm, "-")
    .replace(/\b(\d+)m([\d.]+)s\b/g, (_time, minutes, seconds) => `${minutes * 60 + Number(seconds)}s`)
    .split("\n");
  const line = lines.findLast((one) => one.match(NUMBER)) ?? "";
  const numbers = line.match(NUMBER) ?? [];
  const value = Number(numbers.at(-1)?.replaceAll(",", ""));
  const quoted = `"${oneLine(line, 120)}"`;
  if (numbers.length === 0) return { note: "the score command printed no number" };
  if (!Number.isFinite(value)) return { note: `the score is no finite number: ${quoted}` };
  return numbers.length > 1 ? { value, note: `read from ${quoted}` } : { value };
}

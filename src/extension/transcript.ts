import type { Theme, ThemeColor } from "@earendil-works/pi-coding-agent";
import type { RunEvent } from "../core/run/events.ts";
import { eventText } from "../core/text/describe-event.ts";
import { formatDuration } from "../core/text/duration.ts";
import { clip, oneLine } from "../core/text/text.ts";
import { justify, markdown, wrap } from "./style.ts";

const LABEL_WIDTH = 10;
const NARROW = 60;
const LONGEST_TEXT = 200_000;

/** A contest's standings follow its transcript, and would repeat the last two. */
const UNSHOWN: RunEvent["type"][] = ["queued", "member-ended", "won"];

/** An event, and for a tool call its result once that has come. */
export interface Entry {
  event: RunEvent;
  result?: RunEvent & { type: "tool_end" };
}

const COLOURS: Record<string, ThemeColor> = {
  verify: "accent",
  answer: "success",
  asks: "warning",
  warning: "warning",
  failed: "error",
  error: "error",
};
const DIFF_COLOURS: Record<string, ThemeColor> = { "+": "toolDiffAdded", "-": "toolDiffRemoved" };

/** A text beside its label. In a narrow window, a long one goes beneath it. */
export function labelledLines(label: string, text: string, theme: Theme, width: number): string[] {
  const layOut = ["answer", "says", "report"].includes(label) ? markdown : wrap;
  const head = theme.fg(COLOURS[label] ?? "dim", label.padEnd(LABEL_WIDTH));
  const lines = layOut(clip(text, LONGEST_TEXT), width - LABEL_WIDTH);
  if (width >= NARROW || lines.length < 2)
    return lines.map((line, index) => (index ? " ".repeat(LABEL_WIDTH) : head) + line);
  return [head, ...layOut(clip(text, LONGEST_TEXT), width - 2).map((line) => `  ${line}`)];
}

export function entryLines({ event, result }: Entry, isExpanded: boolean, theme: Theme, width: number): string[] {
  const [label, text = ""] = (!UNSHOWN.includes(event.type) && eventText(event, true)) || [];
  if (event.type !== "tool_start") return label ? labelledLines(label, text, theme, width) : [];
  const mark = !result ? theme.fg("accent", "●") : result.isError ? theme.fg("error", "✗") : theme.fg("success", "✓");
  const [first, ...more] = isExpanded ? wrap(text, Math.min(width, 100) - 12) : [oneLine(text)];
  const took = result && result.at - event.at >= 1000 ? [formatDuration(result.at - event.at)] : [];
  // A folded call keeps the end of a failure, which is where the cause tends to be.
  const output = result && (isExpanded || result.isError) ? wrap(result.output, width - 4) : [];
  const shown = isExpanded ? output : output.filter(Boolean).slice(-2);
  return [
    justify(`${mark} ${first}`, took, theme, width),
    ...more.map((line) => `    ${line}`),
    ...shown.map((line) => `    ${theme.fg("toolOutput", line)}`),
  ];
}

export function diffLines(patch: string, theme: Theme, width: number): string[] {
  return clip(patch, 5 * LONGEST_TEXT)
    .split("\n")
    .filter((line) => !/^(index |--- (a\/|\/dev)|\+\+\+ (b\/|\/dev))/.test(line))
    .flatMap((line) => {
      const colour = DIFF_COLOURS[line.charAt(0)] ?? "toolDiffContext";
      return wrap(line, width).map((part) => (line.startsWith("diff ") ? theme.bold(part) : theme.fg(colour, part)));
    });
}

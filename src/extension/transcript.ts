import type { Theme, ThemeColor } from "@earendil-works/pi-coding-agent";
import type { RunEvent } from "../core/run/events.ts";
import { eventText } from "../core/text/describe-event.ts";
import { clip } from "../core/text/text.ts";
import { wrap } from "./style.ts";

const LABEL_WIDTH = 9;
const LONGEST_TEXT = 200_000;

const COLOURS: Record<string, ThemeColor> = {
  tool: "accent",
  verify: "accent",
  answer: "success",
  asks: "warning",
  warning: "warning",
  failed: "error",
  error: "error",
};
const DIFF_COLOURS: Record<string, ThemeColor> = { "+": "toolDiffAdded", "-": "toolDiffRemoved" };

export function labelledLines(label: string, text: string, theme: Theme, width: number): string[] {
  const isOutput = label === "result" || label === "failed";
  return wrap(clip(text, LONGEST_TEXT), width - LABEL_WIDTH).map(
    (line, index) =>
      theme.fg(COLOURS[label] ?? "dim", (index === 0 ? label : "").padEnd(LABEL_WIDTH)) +
      (isOutput ? theme.fg("toolOutput", line) : line),
  );
}

export function eventLines(event: RunEvent, theme: Theme, width: number): string[] {
  const [label, text = ""] = (event.type !== "queued" && eventText(event, true)) || [];
  return label ? labelledLines(label, text, theme, width) : [];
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

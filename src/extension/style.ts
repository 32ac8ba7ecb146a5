import type { Theme, ThemeColor } from "@earendil-works/pi-coding-agent";
import { type Component, truncateToWidth, visibleWidth, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import type { Run } from "../core/run/run.ts";
import { describeEffort, detailOf, type Standing, standingOf } from "../core/text/describe-run.ts";
import { oneLine, stripControls } from "../core/text/text.ts";

const LOOKS: Record<Standing, [mark: string, colour: ThemeColor]> = {
  queued: ["○", "dim"],
  running: ["●", "accent"],
  asking: ["?", "warning"],
  done: ["✓", "success"],
  partial: ["◐", "warning"],
  blocked: ["■", "warning"],
  cancelled: ["–", "dim"],
  failed: ["✗", "error"],
};

const colourOf = (run: Run): ThemeColor => LOOKS[standingOf(run)][1];
const fit = (line: string, width: number): string => truncateToWidth(line, Math.max(0, width), "…");

/** Pi stops at a line that is too wide, so each is cut to fit. */
export function linesOf(draw: (width: number) => readonly string[]): Component {
  let drawn: { width: number; lines: string[] } | undefined;
  return {
    render(width: number): string[] {
      if (drawn?.width !== width) drawn = { width, lines: draw(width).map((line) => fit(line, width)) };
      return drawn.lines;
    },
    invalidate(): void {
      drawn = undefined;
    },
  };
}

/** For foreign text. */
export function wrap(text: string, width: number): string[] {
  return wrapTextWithAnsi(stripControls(text).replaceAll("\t", "  ").trimEnd(), Math.max(1, width));
}

/** The left part gives way to the right. */
export function spread(left: string, right: string, width: number): string {
  const room = width - visibleWidth(right);
  const start = fit(left, room - 2);
  return start + " ".repeat(Math.max(0, room - visibleWidth(start))) + right;
}

export function labelFor({ agent, name, task }: Run, theme: Theme): string {
  return `${theme.bold(oneLine(agent, 20))} ${oneLine(name ? `${name}: ${task}` : task, 200)}`;
}

export function headlineOf(run: Run, theme: Theme, width: number): string {
  const mark = theme.fg(colourOf(run), LOOKS[standingOf(run)][0]);
  const figures = describeEffort(run.turns, run.elapsedMs, run.usage.cost);
  return spread(`${mark} ${labelFor(run, theme)}`, theme.fg("dim", figures), width);
}

/** What it is doing, or how it ended, and on which model. */
export function bylineOf(run: Run, theme: Theme, width: number): string {
  const standing = run.state === "ended" || run.state === "asking" ? standingOf(run) : "";
  const words = oneLine([standing, detailOf(run)].filter(Boolean).join(": "));
  const colour = run.state === "running" || standingOf(run) === "done" ? "muted" : colourOf(run);
  return spread(`  ${theme.fg(colour, words)}`, theme.fg("dim", `${oneLine(run.model, 30)} · ${run.id}`), width);
}

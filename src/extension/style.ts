import type { Theme, ThemeColor } from "@earendil-works/pi-coding-agent";
import { type Component, truncateToWidth, visibleWidth, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import type { Run, RunStatus } from "../core/run/run.ts";
import { describeEffort, detailOf, statusOf } from "../core/text/describe-run.ts";
import { oneLine, stripControls } from "../core/text/text.ts";

const STATUS_STYLES: Record<RunStatus, [mark: string, colour: ThemeColor]> = {
  queued: ["○", "dim"],
  running: ["●", "accent"],
  asking: ["?", "warning"],
  done: ["✓", "success"],
  partial: ["◐", "warning"],
  blocked: ["■", "warning"],
  cancelled: ["–", "dim"],
  failed: ["✗", "error"],
};

const colourOf = (run: Run): ThemeColor => STATUS_STYLES[statusOf(run)][1];
const fit = (line: string, width: number): string => truncateToWidth(line, Math.max(0, width), "…");

/** A component that caches its lines and cuts each to fit, because Pi crashes on a line that is too wide. */
export function linesComponent(draw: (width: number) => readonly string[]): Component {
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

/** Wraps untrusted text, without its control characters. */
export function wrap(text: string, width: number): string[] {
  return wrapTextWithAnsi(stripControls(text).replaceAll("\t", "  ").trimEnd(), Math.max(1, width));
}

/** Aligns one text left and one right. The left one is cut if they do not fit. */
export function justify(left: string, right: string, width: number): string {
  const room = width - visibleWidth(right);
  const start = fit(left, room - 2);
  return start + " ".repeat(Math.max(0, room - visibleWidth(start))) + right;
}

export function labelFor({ agent, name, task }: Run, theme: Theme): string {
  return `${theme.bold(oneLine(agent, 20))} ${oneLine(name ? `${name}: ${task}` : task, 200)}`;
}

export function titleLine(run: Run, theme: Theme, width: number): string {
  const mark = theme.fg(colourOf(run), STATUS_STYLES[statusOf(run)][0]);
  const effort = describeEffort(run.turns, run.elapsedMs, run.usage.cost);
  return justify(`${mark} ${labelFor(run, theme)}`, theme.fg("dim", effort), width);
}

/** What the run is doing or how it ended, and on which model. */
export function statusLine(run: Run, theme: Theme, width: number): string {
  const status = run.state === "ended" || run.state === "asking" ? statusOf(run) : "";
  const detail = oneLine([status, detailOf(run)].filter(Boolean).join(": "));
  const colour =
    run.state === "running" ? "muted" : statusOf(run) !== "done" ? colourOf(run) : detailOf(run) ? "warning" : "muted";
  return justify(`  ${theme.fg(colour, detail)}`, theme.fg("dim", `${oneLine(run.model, 30)} · ${run.id}`), width);
}

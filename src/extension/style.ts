import { getMarkdownTheme, type Theme, type ThemeColor } from "@earendil-works/pi-coding-agent";
import { type Component, Markdown, truncateToWidth, visibleWidth, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import { answersOf, type Run, type RunStatus } from "../core/run/run.ts";
import { describeEffort, detailOf, statusOf, workStateOf } from "../core/text/describe-run.ts";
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

/** In a wider row the figures on the right are too far from the label to be read with it. */
export const WIDEST_ROW = 120;
/** The columns that the left of a row keeps, before anything is shown on its right. */
const LEFT_COLUMNS = 36;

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

/** Renders a worker's words as Markdown. JSON stays as it is. */
export function markdown(text: string, width: number): readonly string[] {
  if (/^\s*[{[]\s*["{]/.test(text)) return wrap(text, width);
  return new Markdown(stripControls(text), 0, 0, getMarkdownTheme()).render(Math.max(1, width));
}

/** Aligns a text left, and dim facts right. If they do not fit, the first facts give way, and then the text is cut. */
export function justify(left: string, facts: string[], theme: Theme, fullWidth: number): string {
  const width = Math.min(fullWidth, WIDEST_ROW);
  const spare = width - Math.min(visibleWidth(left), LEFT_COLUMNS) - 2;
  const right = facts.map((_, from) => facts.slice(from).join(" · ")).find((text) => visibleWidth(text) <= spare);
  if (!right) return fit(left, width);
  const room = width - visibleWidth(right);
  const start = fit(left, room - 2);
  return start + " ".repeat(room - visibleWidth(start)) + theme.fg("dim", right);
}

export function labelFor({ agent, name, task, contest }: Run, theme: Theme): string {
  const label = [name, contest && `best of ${contest.candidates.length}`, task].filter(Boolean).join(": ");
  return `${theme.bold(oneLine(agent, 20))} ${oneLine(label, 200)}`;
}

export function titleLine(run: Run, theme: Theme, width: number, label = labelFor(run, theme)): string {
  const mark = theme.fg(colourOf(run), STATUS_STYLES[statusOf(run)][0]);
  return justify(
    `${mark} ${label}`,
    describeEffort(run.turns, run.elapsedMs, run.usage.cost).split(" · "),
    theme,
    width,
  );
}

/** What the run is doing or how it ended, and on which model. `withPreview` adds how a clean answer starts. */
export function statusLine(run: Run, theme: Theme, width: number, withPreview = false): string {
  const status = run.state === "ended" || run.state === "asking" ? statusOf(run) : "";
  const preview = withPreview && run.state === "ended" && !detailOf(run) ? previewOf(answersOf(run).newest) : "";
  const detail = oneLine([status, detailOf(run) ?? preview].filter(Boolean).join(": "));
  const colour =
    run.state === "running" ? "muted" : statusOf(run) !== "done" ? colourOf(run) : detailOf(run) ? "warning" : "muted";
  const work = workStateOf(run);
  const left = `  ${work && theme.fg(work === "unapplied" ? "warning" : "dim", `[${work}] `)}${theme.fg(colour, detail)}`;
  if (preview) return justify(left, [run.id], theme, width);
  const share = run.context ? [`${Math.round((100 * run.context.tokens) / run.context.window)}% context`] : [];
  return justify(left, [oneLine(run.model, 30), run.id, ...share], theme, width);
}

/** An answer's first words without Markdown's marks. Its headings, such as "Summary", seldom say what it found. */
function previewOf(answer: string): string {
  const start = stripControls(answer.slice(0, 1000));
  const body = start.replace(/^(#{1,6} |```|---).*$/gm, "").trim() || start.replace(/^#+ /, "");
  return body.replace(/^[ \t]*[-*>] |`|\*\*(?=\S)(.+?)\*\*/gm, (_all, bold = "") => bold.replaceAll("`", ""));
}

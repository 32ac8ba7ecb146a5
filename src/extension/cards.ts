import type { ExtensionAPI, Theme } from "@earendil-works/pi-coding-agent";
import { Box, type Component } from "@earendil-works/pi-tui";
import type { Delegated } from "../client/delegate/delegator.ts";
import { abridged, type Run } from "../core/run/run.ts";
import { countByStatus, detailOf, evidenceOf, sortByUrgency, statusOf } from "../core/text/describe-run.ts";
import { oneLine } from "../core/text/text.ts";
import { justify, labelFor, linesComponent, markdown, statusLine, titleLine, wrap } from "./style.ts";

export const CARD_MESSAGE = "deputy";
export const OUTPUT_ENTRY = "deputy-output";

/** A card is stored in the parent's session, so all its answers together are cut to this. */
const CARD_CHARS = 30_000;
const FOLDED_RUNS = 6;
const FOLDED_LINES = 5;

export interface Card {
  runs: Run[];
  notes: string[];
  /** Shows only how a successful run's answer starts, because the model is about to report it. */
  isQuiet?: boolean;
}

type Hints = { keyHint(action: "app.tools.expand", description: string): string };

const isRoutine = (run: Run): boolean => statusOf(run) === "done" && detailOf(run) === undefined;

export function cardOf({ jobs, notes }: Delegated): Card {
  const runs = jobs.map((job) => abridged(job, Math.max(100, Math.floor(CARD_CHARS / jobs.length))));
  return { runs, notes };
}

export function registerCards(pi: ExtensionAPI): void {
  pi.registerMessageRenderer<Card>(CARD_MESSAGE, ({ details: card }, options, theme) => {
    if (!card) return undefined;
    const hasFailure = card.runs.some((run) => statusOf(run) === "failed");
    const isQuiet = card.isQuiet && card.runs.every(isRoutine);
    const background = (text: string): string => theme.bg(hasFailure ? "toolErrorBg" : "customMessageBg", text);
    const box = isQuiet ? new Box(options.outputPad, 0) : new Box(options.outputPad, 1, background);
    box.addChild(drawCard(card, options.expanded, theme, options));
    return box;
  });
  pi.registerEntryRenderer<string[]>(OUTPUT_ENTRY, ({ data = [] }, _options, theme) =>
    linesComponent((width) =>
      data.flatMap((line) =>
        line.startsWith("  ")
          ? wrap(line.slice(2), width - 4).map((part) => `   ${theme.fg("muted", part)}`)
          : wrap(line, width - 2).map((part) => ` ${part}`),
      ),
    ),
  );
}

export function drawCard(card: Card, expanded: boolean, theme: Theme, hints: Hints): Component {
  const { runs, notes } = card;
  const sorted = sortByUrgency(runs);
  const statuses = runs.map((run) => (run.state === "queued" || run.state === "running" ? "going on" : statusOf(run)));
  return linesComponent((width) => {
    let isFolded = false;
    const fold = <T>(items: readonly T[], count: number): readonly T[] => {
      isFolded ||= !expanded && items.length > count;
      return expanded ? items : items.slice(0, count);
    };
    const drawRun = (run: Run): string[] => {
      // A card is never updated, so it leaves out a live run's current activity.
      if (run.state === "queued" || run.state === "running")
        return [justify(`→ ${labelFor(run, theme)}`, ["in the background", run.id], theme, width)];
      const isQuiet = isRoutine(run) && (card.isQuiet || runs.length > 1);
      const [evidence, answer] = [evidenceLines(run, theme, expanded), answerLines(run, width - 2)];
      // A folded card keeps room for the answer, and spends none on blank lines.
      const words = answer.filter((line) => oneLine(line) !== "");
      const body = expanded ? [...evidence, ...answer] : [...fold(evidence, FOLDED_LINES), ...words];
      const shown = fold(body, isQuiet ? 0 : Math.min(evidence.length, FOLDED_LINES) + FOLDED_LINES).map(
        (line) => `  ${line}`,
      );
      return [titleLine(run, theme, width), statusLine(run, theme, width, isQuiet && !expanded), ...shown];
    };
    const noteLines = notes.flatMap((note) => wrap(note, width));
    const lines = [
      ...fold(noteLines, FOLDED_LINES),
      ...(runs.length > 1 ? [theme.bold(countByStatus(statuses))] : []),
      ...fold(sorted, FOLDED_RUNS).flatMap(drawRun),
    ];
    return isFolded && !card.isQuiet ? [...lines, hints.keyHint("app.tools.expand", "to expand")] : lines;
  });
}

function evidenceLines(run: Run, theme: Theme, withWarnings: boolean): string[] {
  const evidence = evidenceOf(run).map(
    ({ label, value, tone }) => `${theme.fg(tone ?? "dim", label)} ${oneLine(value)}`,
  );
  const warnings = withWarnings ? run.warnings : [];
  return [...evidence, ...warnings.map((warning) => `${theme.fg("dim", "warning")} ${oneLine(warning)}`)];
}

function answerLines(run: Run, width: number): readonly string[] {
  if (run.state === "asking") return wrap(run.question, width);
  return run.state === "ended" ? markdown(run.text, width) : [];
}

import type { ExtensionAPI, Theme } from "@earendil-works/pi-coding-agent";
import { isKeyRelease, matchesKey, type TUI } from "@earendil-works/pi-tui";
import type { Run } from "../core/run.ts";
import { byUrgency, formatCost, standingOf, tallyOf } from "../core/run-words.ts";
import { openInspector } from "./inspector.ts";
import { bylineOf, headlineOf, linesOf, spread } from "./look.ts";
import type { ParentSession } from "./parent-session.ts";

const MOST_SHOWN = 5;

/** The parent's live runs above the prompt, and the down arrow that opens the inspector. */
export function registerLiveList(pi: ExtensionAPI, parent: ParentSession): void {
  pi.on("session_start", (_event, ctx) => {
    if (ctx.mode !== "tui") return;
    ctx.ui.setWidget("deputy", (tui, theme) => {
      parent.promptHasFocus = () => promptHasFocus(tui);
      const list = linesOf((width) => draw(parent.live, theme, width - 2, tui.terminal.rows).map((line) => ` ${line}`));
      parent.onChange = () => {
        list.invalidate();
        tui.requestRender();
      };
      return list;
    });
    ctx.ui.onTerminalInput((data) => {
      if (!matchesKey(data, "down") || isKeyRelease(data) || ctx.ui.getEditorText() !== "") return undefined;
      if (!parent.promptHasFocus()) return undefined;
      void openInspector(ctx, parent);
      return { consume: true };
    });
  });
}

/** In Pi's own pickers and dialogs the prompt is empty too. */
function promptHasFocus(screen: TUI): boolean {
  const focused = (screen as { getFocusedComponent?(): object | null }).getFocusedComponent?.();
  return Boolean(focused && "isShowingAutocomplete" in focused);
}

function draw(runs: Run[], theme: Theme, width: number, rows: number): string[] {
  if (runs.length === 0) return [];
  const shown = runs
    .toSorted((a, b) => byUrgency(standingOf(a), standingOf(b)))
    .slice(0, Math.min(MOST_SHOWN, Math.ceil(rows / 8)));
  const cost = formatCost(runs.reduce((sum, run) => sum + run.usage.cost, 0));
  const title = `${theme.fg("accent", theme.bold("Deputy"))} ${tallyOf(runs.map(standingOf))} · ${cost}`;
  return [
    spread(title, theme.fg("dim", "↓ to inspect"), width),
    ...shown.flatMap((run) => [headlineOf(run, theme, width), bylineOf(run, theme, width)]),
  ];
}

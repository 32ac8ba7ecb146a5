import type { ExtensionAPI, Theme } from "@earendil-works/pi-coding-agent";
import { getKeybindings, isKeyRelease, matchesKey, type TUI } from "@earendil-works/pi-tui";
import { countByStatus, formatCost, sortByUrgency, statusOf } from "../core/text/describe-run.ts";
import { openInspector } from "./inspector.ts";
import type { ParentSession } from "./parent-session.ts";
import { justify, linesComponent, statusLine, titleLine } from "./style.ts";

const MAX_SHOWN = 5;

/** The parent's live runs above the prompt, and the down arrow that opens the inspector. */
export function registerLiveList(pi: ExtensionAPI, parent: ParentSession): void {
  pi.on("session_start", (_event, ctx) => {
    if (ctx.mode !== "tui") return;
    let screen: TUI | undefined;
    ctx.ui.setWidget("deputy", (tui, theme) => {
      screen = tui;
      const list = linesComponent((width) =>
        draw(parent, theme, width - 2, tui.terminal.rows).map((line) => ` ${line}`),
      );
      parent.onChange = () => {
        list.invalidate();
        tui.requestRender();
      };
      return list;
    });
    ctx.ui.onTerminalInput((data) => {
      if (!screen || !promptHasFocus(screen) || isKeyRelease(data)) return undefined;
      if (getKeybindings().matches(data, "app.interrupt")) parent.interrupt();
      if (!matchesKey(data, "down") || ctx.ui.getEditorText() !== "") return undefined;
      void openInspector(ctx, parent);
      return { consume: true };
    });
  });
}

/** The prompt is also empty while one of Pi's pickers or dialogs is open, and there the keys are not ours. */
function promptHasFocus(screen: TUI): boolean {
  const focused = (screen as { getFocusedComponent?(): object | null }).getFocusedComponent?.();
  return (focused as { isShowingAutocomplete?(): boolean } | null)?.isShowingAutocomplete?.() === false;
}

function draw({ live: runs, commands }: ParentSession, theme: Theme, width: number, rows: number): string[] {
  if (runs.length === 0) return [];
  const shown = sortByUrgency(runs).slice(0, Math.min(MAX_SHOWN, Math.ceil(rows / 8)));
  const cost = formatCost(runs.reduce((sum, run) => sum + run.usage.cost, 0));
  const title = `${theme.fg("accent", theme.bold("Deputy"))} ${countByStatus(runs.map(statusOf))} · ${cost}`;
  return [
    justify(title, [...(commands.size > 0 ? ["esc to cancel"] : []), "↓ to inspect"], theme, width),
    ...shown.flatMap((run) => [titleLine(run, theme, width), statusLine(run, theme, width)]),
  ];
}

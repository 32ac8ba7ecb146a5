import type { ExtensionContext, Theme } from "@earendil-works/pi-coding-agent";
import { type Component, Input, type KeyId, matchesKey, type TUI, truncateToWidth } from "@earendil-works/pi-tui";
import { RECEIPTS } from "../client/delegate/delegator.ts";
import { applyAndTell } from "../client/delegate/landings.ts";
import { messageOf } from "../core/errors.ts";
import type { Run } from "../core/run/run.ts";
import { countByStatus, statusOf } from "../core/text/describe-run.ts";
import { oneLine } from "../core/text/text.ts";
import type { ParentSession } from "./parent-session.ts";
import { RunView } from "./run-view.ts";
import { justify, statusLine, titleLine } from "./style.ts";

const REFRESH_MS = 300;
const ENDED_SHOWN = 200;
/** The title, two rules, and the keys. */
const FRAME_LINES = 4;

const KEYS = "up down left right pageUp pageDown home end enter escape ctrl+c j k q d s w c a".split(" ") as KeyId[];

export function openInspector(ctx: ExtensionContext, parent: ParentSession): Promise<void> {
  return ctx.ui.custom<void>((tui, theme, _keys, done) => new Inspector(parent, tui, theme, done), {
    overlay: true,
    overlayOptions: { width: "100%", anchor: "top-left" },
  });
}

/** Every caller's runs, and one run in detail. It draws only the rows that are on the screen. */
class Inspector implements Component {
  readonly #parent: ParentSession;
  readonly #tui: TUI;
  readonly #theme: Theme;
  readonly #close: () => void;
  #runs: Run[] | undefined;
  #selectedId: string | undefined;
  #firstVisible = 0;
  #view: RunView | undefined;
  #input: Input | undefined;
  /** The key of an action that is hard to undo, and so needs a second press. */
  #keyToConfirm: string | undefined;
  #status = "";
  #isOpen = true;

  constructor(parent: ParentSession, tui: TUI, theme: Theme, close: () => void) {
    this.#parent = parent;
    this.#tui = tui;
    this.#theme = theme;
    this.#close = close;
    const poll = (): void => {
      if (this.#isOpen) void this.#refresh().then(() => setTimeout(poll, REFRESH_MS).unref());
    };
    poll();
  }

  dispose(): void {
    this.#isOpen = false;
  }

  invalidate(): void {
    this.#view?.invalidate();
  }

  get #run(): Run | undefined {
    return this.#runs?.find(({ id }) => id === this.#selectedId);
  }

  get #height(): number {
    return Math.max(2, this.#tui.terminal.rows - FRAME_LINES);
  }

  render(fullWidth: number): string[] {
    const theme = this.#theme;
    const width = fullWidth - 2;
    const run = this.#run;
    const body =
      this.#view && run
        ? [statusLine(run, theme, width), ...this.#view.draw(run, theme, width, this.#height - 1)]
        : this.#list(width);
    const rule = theme.fg("border", "─".repeat(Math.max(0, width)));
    const lines = [
      this.#view && run ? titleLine(run, theme, width) : this.#title(width),
      rule,
      ...Array.from({ length: this.#height }, (_, row) => body[row] ?? ""),
      rule,
      this.#input?.render(width)[0] ??
        (this.#status ? theme.fg("warning", this.#status) : theme.fg("dim", this.#keys())),
    ];
    return lines.map((line) => truncateToWidth(` ${line}`, fullWidth, "…", true));
  }

  handleInput(data: string): void {
    if (this.#input) this.#input.handleInput(data);
    else this.#press(KEYS.find((key) => matchesKey(data, key)) ?? "");
    this.#tui.requestRender();
  }

  #press(key: string): void {
    const run = this.#run;
    const isConfirmed = this.#keyToConfirm === key;
    this.#keyToConfirm = undefined;
    this.#status = "";
    const page = this.#view ? this.#height - 2 : Math.floor(this.#height / 2);
    const steps = { up: -1, k: -1, down: 1, j: 1, pageUp: -page, pageDown: page, home: -Infinity, end: Infinity };
    if (Object.hasOwn(steps, key)) this.#move(steps[key as keyof typeof steps]);
    else if (["escape", "q", "left", "ctrl+c"].includes(key)) {
      if (this.#view) this.#view = undefined;
      else this.#close();
    } else if (run && ["enter", "right", "d"].includes(key)) {
      this.#view ??= new RunView(run.id);
      if (key === "d") this.#view.toggleDiff();
      void this.#refresh();
    } else if (run && Object.hasOwn(actionsFor(run), key)) {
      if (isConfirmed || key === "s" || key === "w") this.#act(key, run);
      else [this.#keyToConfirm, this.#status] = [key, `Press ${key} again to ${actionsFor(run)[key]} ${run.id}.`];
    }
  }

  #act(key: string, run: Run): void {
    const { deputy } = this.#parent;
    if (key === "w") this.#report(deputy.wrap(run).then(() => "It is told to wrap up."));
    if (key === "c") this.#report(deputy.cancel(run).then(({ outcome }) => `It ended as ${outcome}.`));
    if (key === "a")
      this.#report(
        applyAndTell(deputy, [run], { force: run.needsForce !== undefined }).then(({ note }) => oneLine(note)),
      );
    if (key !== "s") return;
    this.#input = Object.assign(new Input({ prompt: `${actionsFor(run).s}: ` }), { focused: true });
    this.#input.onEscape = () => {
      this.#input = undefined;
    };
    this.#input.onSubmit = (text) => {
      this.#input = undefined;
      const steering = deputy.steer(run, text).then(({ delivery, run: now }) => {
        if (delivery === "resumed") this.#parent.resumed(now);
        return RECEIPTS[delivery];
      });
      this.#report(steering);
    };
  }

  #report(work: Promise<string>): void {
    void work.catch(messageOf).then((message) => {
      this.#status = oneLine(message);
      return this.#refresh();
    });
  }

  #move(step: number): void {
    this.#view?.scroll(step);
    const runs = this.#view ? [] : (this.#runs ?? []);
    const index = runs.findIndex(({ id }) => id === this.#selectedId);
    this.#selectedId = runs[Math.max(0, Math.min(runs.length - 1, index + step))]?.id ?? this.#selectedId;
  }

  async #refresh(): Promise<void> {
    try {
      const { deputy } = this.#parent;
      const runs = await deputy.glance({ recent: ENDED_SHOWN, runs: this.#selectedId ? [this.#selectedId] : [] });
      const endedLast = (run: Run): number => Number(run.state === "ended");
      // Break ties by id. The service's order for equal times depends on the selection, so rows would jump.
      this.#runs = runs.sort(
        (a, b) => endedLast(a) - endedLast(b) || b.createdAt.localeCompare(a.createdAt) || a.id.localeCompare(b.id),
      );
      if (!this.#run) [this.#selectedId, this.#view] = [runs[0]?.id, undefined];
      await this.#view?.refresh(deputy);
    } catch (error) {
      this.#status = oneLine(messageOf(error));
    }
    this.#tui.requestRender();
  }

  #title(width: number): string {
    const runs = this.#runs ?? [];
    const position = runs.length > 0 ? `${runs.findIndex(({ id }) => id === this.#selectedId) + 1}/${runs.length}` : "";
    const name = this.#theme.fg("accent", this.#theme.bold("Deputy"));
    return justify(`${name} ${countByStatus(runs.map(statusOf))}`, this.#theme.fg("dim", position), width);
  }

  #list(width: number): string[] {
    const theme = this.#theme;
    if (!this.#runs) return [];
    if (this.#runs.length === 0) return ["No runs yet. Ask Pi to delegate, or try: /run explorer map this project"];
    const room = Math.floor(this.#height / 2);
    const index = this.#runs.findIndex(({ id }) => id === this.#selectedId);
    this.#firstVisible = Math.max(0, index - room + 1, Math.min(this.#firstVisible, index, this.#runs.length - room));
    return this.#runs.slice(this.#firstVisible, this.#firstVisible + room).flatMap((run) => {
      const bar = run.id === this.#selectedId ? theme.fg("accent", "▌ ") : "  ";
      return [bar + titleLine(run, theme, width - 2), bar + statusLine(run, theme, width - 2)];
    });
  }

  #keys(): string {
    const run = this.#run;
    if (!run) return "esc close";
    const actions = Object.entries(actionsFor(run)).map(([key, action]) => `${key} ${action}`);
    const diff = this.#view?.showsDiff ? ["d transcript"] : run.changed?.length ? ["d diff"] : [];
    const moves = this.#view ? ["↑↓ scroll"] : ["↑↓ choose", "enter open"];
    return [...moves, ...diff, ...actions, this.#view ? "esc back" : "esc close"].join(" · ");
  }
}

function actionsFor(run: Run): Record<string, string> {
  if (run.state === "ended")
    return { s: "continue", ...(run.unapplied && { a: run.needsForce ? "force-apply" : "apply" }) };
  return { s: run.state === "asking" ? "answer" : "steer", ...(run.state !== "queued" && { w: "wrap" }), c: "cancel" };
}

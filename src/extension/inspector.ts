import type { ExtensionContext, Theme } from "@earendil-works/pi-coding-agent";
import {
  type Component,
  getKeybindings,
  Input,
  type KeyId,
  matchesKey,
  type TUI,
  truncateToWidth,
} from "@earendil-works/pi-tui";
import { messageOf } from "../core/errors.ts";
import { oneLine } from "../core/text/text.ts";
import type { ParentSession } from "./parent-session.ts";
import { type Action, actionsFor } from "./run-actions.ts";
import { RunList } from "./run-list.ts";
import { RunView } from "./run-view.ts";
import { statusLine, titleLine, wrap } from "./style.ts";

const REFRESH_MS = 300;
/** The title and two rules. */
const FRAME_LINES = 3;

const KEYS = "up down left right pageUp pageDown home end enter escape ctrl+c tab j k q d o s w c a u x y".split(
  " ",
) as KeyId[];

export function openInspector(ctx: ExtensionContext, parent: ParentSession): Promise<void> {
  return ctx.ui.custom<void>((tui, theme, _keys, done) => new Inspector(parent, tui, theme, done), {
    overlay: true,
    overlayOptions: { width: "100%", anchor: "top-left" },
  });
}

/** A list of runs, one run in detail, and the keys that act on it. */
class Inspector implements Component {
  readonly #parent: ParentSession;
  readonly #tui: TUI;
  readonly #theme: Theme;
  readonly #close: () => void;
  readonly #list = new RunList();
  #view: RunView | undefined;
  #input: Input | undefined;
  /** The action that the status line asks about. */
  #pending: Action | undefined;
  #height = 0;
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

  render(fullWidth: number): string[] {
    const theme = this.#theme;
    const width = fullWidth - 2;
    const run = this.#list.selected;
    const footer = this.#input?.render(width) ?? this.#footer(width).slice(0, Math.ceil(this.#tui.terminal.rows / 3));
    const height = Math.max(2, this.#tui.terminal.rows - FRAME_LINES - footer.length);
    this.#height = height;
    const [title = "", ...body] =
      this.#view && run
        ? [
            titleLine(run, theme, width),
            statusLine(run, theme, width),
            ...this.#view.draw(run, theme, width, height - 1),
          ]
        : this.#list.draw(theme, width, height);
    const rule = theme.fg("border", "─".repeat(Math.max(0, width)));
    const lines = [title, rule, ...Array.from({ length: height }, (_, row) => body[row] ?? ""), rule, ...footer];
    return lines.map((line) => truncateToWidth(` ${line}`, fullWidth, "…", true));
  }

  handleInput(data: string): void {
    if (this.#input) this.#input.handleInput(data);
    else if (getKeybindings().matches(data, "app.tools.expand")) this.#press("o");
    else this.#press(KEYS.find((key) => matchesKey(data, key)) ?? "");
    this.#tui.requestRender();
  }

  #press(key: string): void {
    const run = this.#list.selected;
    const action = run && actionsFor(run, this.#parent).find((one) => one.key === key);
    const pending = this.#pending;
    this.#pending = undefined;
    this.#status = "";
    const page = this.#view ? this.#height - 2 : Math.floor(this.#height / 2);
    const steps = { up: -1, k: -1, down: 1, j: 1, pageUp: -page, pageDown: page, home: -Infinity, end: Infinity };
    if (pending) {
      if (key === pending.confirm?.key) this.#act(pending);
    } else if (Object.hasOwn(steps, key)) (this.#view ?? this.#list).scroll(steps[key as keyof typeof steps]);
    else if (["escape", "q", "left", "ctrl+c"].includes(key)) {
      if (this.#view) this.#view = undefined;
      else this.#close();
    } else if (key === "o") this.#view?.toggleCalls();
    else if (key === "tab" && !this.#view) {
      this.#list.showsAll = !this.#list.showsAll;
      void this.#refresh();
    } else if (run && ["enter", "right", "d"].includes(key)) {
      this.#view ??= new RunView(run.id);
      if (key === "d") this.#view.toggleDiff();
      void this.#refresh();
    } else if (action?.confirm) [this.#pending, this.#status] = [action, action.confirm.question];
    else if (action?.takesText) this.#askForText(action);
    else if (action) this.#act(action);
  }

  #askForText(action: Action): void {
    this.#input = Object.assign(new Input({ prompt: `${action.label}: ` }), { focused: true });
    this.#input.onEscape = () => {
      this.#input = undefined;
    };
    this.#input.onSubmit = (text) => {
      this.#input = undefined;
      this.#act(action, text);
    };
  }

  #act(action: Action, text = ""): void {
    this.#status = `${action.label}…`;
    void action
      .perform(text)
      .catch(messageOf)
      .then(async (message) => {
        await this.#refresh();
        this.#say(message);
      });
  }

  /** A message replaces an open question, so that no key confirms what is no longer shown. */
  #say(message: string): void {
    [this.#pending, this.#status] = [undefined, oneLine(message)];
    this.#tui.requestRender();
  }

  async #refresh(): Promise<void> {
    try {
      await this.#list.refresh(this.#parent);
      if (this.#view?.id !== this.#list.selected?.id) this.#view = undefined;
      await this.#view?.refresh(this.#parent.deputy);
      this.#tui.requestRender();
    } catch (error) {
      this.#say(messageOf(error));
    }
  }

  /** The status or else the keys, on as many lines as a narrow window needs. */
  #footer(width: number): string[] {
    const theme = this.#theme;
    if (this.#status) return wrap(this.#status, width).map((line) => theme.fg("warning", line));
    const [run, view] = [this.#list.selected, this.#view];
    const keys = [
      view ? "↑↓ scroll" : run && "enter open",
      view && !view.showsDiff && (view.isExpanded ? "o fold" : "o output"),
      view?.showsDiff ? "d transcript" : run?.changed?.length && "d diff",
      ...(run ? actionsFor(run, this.#parent).map(({ key, label }) => `${key} ${label}`) : []),
      !view && (this.#list.showsAll ? "tab this conversation" : "tab all runs"),
      view ? "esc back" : "esc close",
    ];
    // A key must not be wrapped away from its meaning.
    const unbroken = keys.filter(Boolean).map((key) => String(key).replaceAll(" ", "_"));
    return wrap(unbroken.join("_· "), width).map((line) => theme.fg("dim", line.replaceAll("_", " ")));
  }
}

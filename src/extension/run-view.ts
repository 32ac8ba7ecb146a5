import type { Theme } from "@earendil-works/pi-coding-agent";
import type { Deputy } from "../client/index.ts";
import { messageOf } from "../core/errors.ts";
import type { RunEvent } from "../core/run/events.ts";
import type { Run } from "../core/run/run.ts";
import { evidenceOf } from "../core/text/describe-run.ts";
import { diffLines, type Entry, entryLines, labelledLines } from "./transcript.ts";

/** One run's transcript or diff, to scroll through. Only what is new is laid out. */
export class RunView {
  readonly id: string;
  showsDiff = false;
  isExpanded = false;
  #task = "";
  #patch: string | undefined;
  readonly #entries: Entry[] = [];
  #seq = 0;
  /** The first visible line. Infinity keeps the view at the end. */
  #top = Infinity;
  #lastTop = 0;
  #laidOut: { width: number; task: string[]; entries: WeakMap<Entry, string[]>; diff?: string[] } | undefined;

  constructor(id: string) {
    this.id = id;
  }

  async refresh(deputy: Deputy): Promise<void> {
    this.#task ||= (await deputy.get(this.id)).task;
    for await (const event of deputy.events(this.id, { after: this.#seq, follow: false })) {
      if (event.seq <= this.#seq) continue;
      this.#seq = event.seq;
      this.#add(event);
      if (event.type === "ended") this.#patch = undefined;
    }
    if (!this.showsDiff || this.#patch !== undefined) return;
    this.#patch = await deputy.diff(this.id).then((bytes) => String(bytes) || "It changed nothing.", messageOf);
    this.invalidate();
  }

  /** A result joins its call, since calls that run side by side end in any order. */
  #add(event: RunEvent): void {
    const isItsCall = ({ event: call }: Entry): boolean =>
      call.type === "tool_start" && event.type === "tool_end" && call.call === event.call;
    const call = event.type === "tool_end" && this.#entries.findLast(isItsCall);
    if (call) {
      call.result = event;
      this.#laidOut?.entries.delete(call);
    } else this.#entries.push({ event });
  }

  toggleCalls(): void {
    this.isExpanded = !this.isExpanded;
    this.invalidate();
  }

  toggleDiff(): void {
    this.showsDiff = !this.showsDiff;
    this.#top = this.showsDiff ? 0 : Infinity;
  }

  scroll(lines: number): void {
    const top = Math.max(0, Math.min(this.#top, this.#lastTop) + lines);
    this.#top = top >= this.#lastTop && !this.showsDiff ? Infinity : top;
  }

  invalidate(): void {
    this.#laidOut = undefined;
  }

  draw(run: Run, theme: Theme, width: number, height: number): string[] {
    if (this.#task === "") return [];
    if (this.#laidOut?.width !== width)
      this.#laidOut = { width, entries: new WeakMap(), task: labelledLines("task", this.#task, theme, width) };
    const page = this.#laidOut;
    for (const entry of this.#entries)
      if (!page.entries.has(entry)) page.entries.set(entry, entryLines(entry, this.isExpanded, theme, width));
    page.diff ??= diffLines(this.#patch ?? "", theme, width);

    const evidence = evidenceOf(run).flatMap(({ label, value }) => labelledLines(label, value, theme, width));
    const lines = this.showsDiff
      ? page.diff
      : page.task.concat(
          this.#entries.flatMap((entry) => page.entries.get(entry) ?? []),
          evidence,
        );
    this.#lastTop = Math.max(0, lines.length - height);
    const top = Math.min(this.#top, this.#lastTop);
    return lines.slice(top, top + height);
  }
}

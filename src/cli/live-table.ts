import { setTimeout as sleep } from "node:timers/promises";
import type { Deputy } from "../client/index.ts";
import { progressOf } from "../core/text/describe-run.ts";
import { oneLine } from "../core/text/text.ts";
import { runTable } from "./describe.ts";
import { note } from "./output.ts";

const REFRESH_MS = 150;
const WRAP_OFF = "\x1b[?7l";
const WRAP_ON = "\x1b[?7h";

let height = 0;
let isHidden = false;

/** Replaces the table. With wrapping off each line takes one row, so the table can be erased exactly. */
function draw(lines: string[]): void {
  const erase = `\r${height > 0 ? `\x1b[${height}A` : ""}\x1b[J`;
  process.stderr.write(`${erase}${WRAP_OFF}${lines.map((line) => `${line}\n`).join("")}${WRAP_ON}`);
  height = lines.length;
}

const canDraw = (): boolean => process.stderr.isTTY && process.env.TERM !== "dumb";

/** Prints a line that stays. A live table or a progress bar is drawn again below it. */
export function noteAboveTable(text: string): void {
  if (canDraw()) draw([]);
  note(text, "yellow");
}

/** Takes the table away while the terminal is needed for something else. */
export async function withoutTable<T>(work: () => Promise<T>): Promise<T> {
  if (canDraw()) draw([]);
  isHidden = true;
  return await work().finally(() => {
    isHidden = false;
  });
}

/** Shows the runs live on stderr while `waiting` lasts, if that is a terminal, and leaves nothing behind. */
export async function withLiveTable<T>(deputy: Deputy, ids: string[], waiting: Promise<T>): Promise<T> {
  const screen = process.stderr;
  if (!canDraw()) return await waiting;

  const stop = new AbortController();
  const refresh = async (): Promise<void> => {
    for (let shown = ids; ; ) {
      await sleep(REFRESH_MS, undefined, { signal: stop.signal });
      const room = Math.max(1, (screen.rows || 24) - 4);
      const runs = await deputy.get(shown.slice(0, room));
      stop.signal.throwIfAborted();
      if (isHidden) continue;
      const hidden = shown.length - runs.length;
      const phases = runs
        .flatMap(({ flow }) => (flow ? progressOf(flow) : []))
        .map(({ value }) => `  ${oneLine(value)}`);
      const below = phases.slice(Math.max(0, phases.length + runs.length - room));
      draw([...runTable(runs, screen), ...below, ...(hidden > 0 ? [`and ${hidden} more`] : [])]);
      const toDrop = runs.filter((run) => run.state === "ended").slice(0, hidden);
      shown = shown.filter((id) => !toDrop.some((run) => run.id === id));
    }
  };
  // Ignore a failed refresh. `waiting` reports any problem with the service.
  refresh().catch(() => {});
  try {
    return await waiting;
  } finally {
    stop.abort();
    draw([]);
  }
}

import { setTimeout as sleep } from "node:timers/promises";
import type { Deputy } from "../client/index.ts";
import { runTable } from "./describe.ts";

const REFRESH_MS = 150;
const WRAP_OFF = "\x1b[?7l";
const WRAP_ON = "\x1b[?7h";

/** Shows the runs live on stderr while `waiting` lasts, if that is a terminal, and leaves nothing behind. */
export async function withLiveTable<T>(deputy: Deputy, ids: string[], waiting: Promise<T>): Promise<T> {
  const screen = process.stderr;
  if (!screen.isTTY || process.env.TERM === "dumb") return await waiting;

  let height = 0;
  // With wrapping off each line takes one row, so the table can be erased exactly.
  const draw = (lines: string[]): void => {
    const erase = `\r${height > 0 ? `\x1b[${height}A` : ""}\x1b[J`;
    screen.write(`${erase}${WRAP_OFF}${lines.map((line) => `${line}\n`).join("")}${WRAP_ON}`);
    height = lines.length;
  };

  const stop = new AbortController();
  const refresh = async (): Promise<void> => {
    for (let shown = ids; ; ) {
      await sleep(REFRESH_MS, undefined, { signal: stop.signal });
      const room = Math.max(1, (screen.rows || 24) - 4);
      const runs = await deputy.get(shown.slice(0, room));
      stop.signal.throwIfAborted();
      const hidden = shown.length - runs.length;
      draw([...runTable(runs, screen), ...(hidden > 0 ? [`and ${hidden} more`] : [])]);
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

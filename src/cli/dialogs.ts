import { openSync } from "node:fs";
import { createInterface } from "node:readline/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { ReadStream } from "node:tty";
import type { Deputy } from "../client/index.ts";
import type { Dialog, DialogAnswer } from "../core/protocol/dialog.ts";
import { oneLine, stripControls } from "../core/text/text.ts";
import { withoutTable } from "./live-table.ts";
import { paint, print } from "./output.ts";

const DRAIN_MS = 100;

/** Agents set these for their commands. Where one of them has a terminal, no person is at it. */
const NO_PERSON = ["CI", "CLAUDECODE", "CODEX_SANDBOX", "CODEX_THREAD_ID", "GEMINI_CLI", "OPENCODE", "PI_MODEL"];

/** From now on, puts the dialogs of these runs' guards to the person at the terminal, if there is one. */
export function showDialogs(deputy: Deputy, runs: string[]): void {
  if (process.stderr.isTTY && !NO_PERSON.some((name) => process.env[name]))
    void deputy.answerDialogs((...args) => withoutTable(() => ask(...args)), { runs });
}

async function ask({ method, worker, title, text, options = [] }: Dialog, signal: AbortSignal): Promise<DialogAnswer> {
  // The standard input may be a pipe that held the task.
  const input = new ReadStream(openSync("/dev/tty", "r"));
  const terminal = createInterface({ input, output: process.stderr, terminal: false });
  const heading = paint("yellow", oneLine(`For the worker ${worker}:`), process.stderr);
  const lines = [title, text ?? [], ...options.map((option, place) => `${place + 1}. ${option}`)].flat();
  const closed = new Promise<string>((resolve) => terminal.once("close", () => resolve("")));
  try {
    // Lines that were typed before the dialog came are read and dropped.
    await sleep(DRAIN_MS, undefined, { signal });
    print([heading, ...lines.map(stripControls)], process.stderr);
    const prompt = { confirm: "[y/N] ", select: "Number, or Enter to decline: ", input: "> ", editor: "> " }[method];
    for (;;) {
      const typed = (await Promise.race([terminal.question(prompt, { signal }), closed])).trim();
      if (method === "confirm") return /^y(es)?$/i.test(typed);
      if (method !== "select" || !typed) return typed || undefined;
      const chosen = options[Number(typed) - 1] ?? options.find((one) => one.toLowerCase() === typed.toLowerCase());
      if (chosen) return chosen;
    }
  } finally {
    terminal.close();
    input.destroy();
  }
}

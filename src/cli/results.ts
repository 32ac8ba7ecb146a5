import type { Deputy, Run } from "../client/index.ts";
import { labelOf } from "../core/run/run.ts";
import { describeFallbacks, evidenceOf, statusOf, summaryOf } from "../core/text/describe-run.ts";
import { stripControls } from "../core/text/text.ts";
import { colourOf } from "./describe.ts";
import { showDialogs } from "./dialogs.ts";
import { noteAboveTable, withLiveTable } from "./live-table.ts";
import { exitCodeOf, type JsonFlag, note, print, printJson, printText, warn } from "./output.ts";

export interface WaitFlags extends JsonFlag {
  timeout?: number;
}

/** Answers go to stdout, all else to stderr, and the exit status says how the runs stand. */
export function reportResults(result: Run | Run[], { json }: JsonFlag, alreadyWarned: string[] = []): void {
  const runs = [result].flat();
  if (json) printJson(result);
  else warn(runs.flatMap((run) => run.warnings).filter((warning) => !alreadyWarned.includes(warning)));

  for (const run of json ? [] : runs) {
    if (Array.isArray(result)) print(`${run === runs[0] ? "" : "\n"}==> ${labelOf(run)}: ${statusOf(run)} <==`);
    if (run.state === "ended") printText(run.text);
    if (run.state === "ended" && run.textIsPartial) note("The text above is partial.", "yellow");
    for (const { exitCode, tail } of run.verification)
      if (exitCode !== 0) process.stderr.write(`${stripControls(tail).trimEnd()}\n`);
    for (const { label, value, tone } of evidenceOf(run))
      note(`${label}: ${value}`, tone === "error" ? "red" : undefined);
    if (run.unapplied && run.needsForce) note(`Its changes are held back. To see them: deputy diff ${labelOf(run)}`);
    else if (run.unapplied) note(`To take the changes: deputy apply ${labelOf(run)}`);
    if (run.state === "ended" && run.endReason === "check-cannot-start")
      note(`To check the work with another command: deputy resume ${labelOf(run)} --verify "…"`);
    if (run.state === "asking") printText(run.question);
    if (run.state === "asking") note(`The worker asks this. To answer: deputy steer ${labelOf(run)} "…"`, "yellow");
    for (const line of describeFallbacks(run)) note(line, "yellow");
    note(summaryOf(run), colourOf(run));
  }

  const live = runs.filter((run) => run.state !== "ended");
  if (live.length > 0) note(`The work goes on: deputy wait ${live.map(labelOf).join(" ")}`);
  process.exitCode = exitCodeOf(runs.map(statusOf));
}

const notedPauses = new Set<string>();

/** Says why a wait will be long, once for each reason. */
export function notePause(run: Run, reason: string): void {
  if (!notedPauses.has(reason)) noteAboveTable(`${labelOf(run)} is ${reason}. It goes on by itself.`);
  notedPauses.add(reason);
}

/** The first Ctrl-C aborts the signal, and a second exits at once. Other signals end this process but not its runs. */
export function interruptSignal(): AbortSignal {
  const interrupted = new AbortController();
  process.once("SIGINT", () => interrupted.abort(new Error("Interrupted.")));
  return interrupted.signal;
}

/** Waits for runs that this command started, and cancels them if it is interrupted. */
export async function waitOrCancel(
  deputy: Deputy,
  ids: string[],
  signal: AbortSignal,
  timeoutMs?: number,
): Promise<Run[]> {
  showDialogs(deputy, ids);
  try {
    return await withLiveTable(deputy, ids, deputy.wait(ids, { signal, timeoutMs, onPause: notePause }));
  } catch (error) {
    if (!signal.aborted) throw error;
    return await deputy.cancel(ids);
  }
}

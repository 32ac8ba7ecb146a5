import { inParallel } from "../client/in-parallel.ts";
import type { Batch, Deputy, Run } from "../client/index.ts";
import { byUrgency, detailOf, formatCost, standingOf, tallyOf } from "../core/text/describe-run.ts";
import { formatDuration } from "../core/text/duration.ts";
import { table } from "../core/text/table.ts";
import { oneLine, plural } from "../core/text/text.ts";
import { EXIT, note, print, printJson, printText, warn } from "./output.ts";
import type { WaitFlags } from "./results.ts";

const WAITING_AT_ONCE = 128;
const BAR_WIDTH = 30;
/** A longer table leaves out the runs that are done. */
const MOST_ROWS = 40;

/** Prints each answer as it comes and keeps only a row of it, so a batch of any size takes little memory. */
export async function followBatch(
  deputy: Deputy,
  { name, runs: ids, refused }: Omit<Batch, "earlier">,
  { json, timeout = Infinity }: WaitFlags,
  signal?: AbortSignal,
): Promise<void> {
  const began = Date.now();
  const rows = refused.map(({ file, error }) => ({ file, standing: "not started", id: "", cost: 0, detail: error }));
  const total = ids.length + refused.length;
  const whole: Run[] = [];
  const warnings = new Set<string>();
  let cost = 0;
  let hasChanges = false;
  const showBar = (isShown: boolean): void => {
    const bar = "█".repeat(Math.floor((BAR_WIDTH * rows.length) / total)).padEnd(BAR_WIDTH, "░");
    if (process.stderr.isTTY)
      process.stderr.write(`\r\x1b[K${isShown ? `${bar} ${rows.length}/${total} · ${formatCost(cost)}` : ""}`);
  };

  showBar(true);
  const cancelling = new Promise((resolve) => {
    const cancel = (): void => resolve(deputy.cancel(name).catch(() => {}));
    if (signal?.aborted) cancel();
    else signal?.addEventListener("abort", cancel);
  });
  await inParallel(ids, WAITING_AT_ONCE, async (id, place) => {
    const run = await deputy.wait(id, { timeoutMs: began + timeout - Date.now() });
    const file = run.file ?? id;
    rows.push({ file, standing: standingOf(run), id, cost: run.usage.cost, detail: detailOf(run) ?? changesOf(run) });
    cost += run.usage.cost;
    hasChanges ||= standingOf(run) === "done" && run.unapplied === true;
    for (const warning of warnings.size < 20 ? run.warnings : []) warnings.add(warning);
    if (json) whole[place] = run;
    else if (run.state === "ended" && !run.isRewrite && run.text !== "") {
      showBar(false);
      print(`==> ${oneLine(file)}: ${run.outcome} <==`);
      printText(run.text);
    }
    showBar(true);
  });
  if (signal?.aborted) await cancelling;
  showBar(false);

  const standings = rows.map(({ standing }) => standing);
  const goesOn = standings.some((standing) => /queued|running|asking/.test(standing));
  process.exitCode = goesOn ? EXIT.stillGoing : standings.every((one) => one === "done") ? EXIT.done : EXIT.notDone;
  if (json) {
    printJson([...whole, ...refused.map((one) => ({ ...one, batch: name, state: "ended", outcome: "failed" }))]);
    return;
  }
  warn(warnings);
  const shown = rows
    .filter(({ standing }) => total <= MOST_ROWS || !/done|queued|running/.test(standing))
    .sort((a, b) => byUrgency(a.standing, b.standing) || a.file.localeCompare(b.file))
    .map((row) => [oneLine(row.file, 60), row.standing, row.id, formatCost(row.cost), row.detail]);
  const lines = shown.length > 0 ? table([["FILE", "OUTCOME", "RUN", "COST", ""], ...shown]) : [];
  process.stderr.write(lines.map((line) => `${line}\n`).join(""));
  note(`${name}: ${tallyOf(standings)} · ${formatCost(cost)} · ${formatDuration(Date.now() - began)}`, "bold");
  if (goesOn) note(`The work goes on: deputy wait ${name}`);
  else if (hasChanges) note(`To see and take the changes: deputy diff ${name}, deputy apply ${name}`);
}

function changesOf({ changed }: Run): string {
  return changed?.length ? `changed ${plural(changed.length, "file")}` : "";
}

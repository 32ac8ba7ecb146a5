import pMap from "p-map";
import type { Batch, Deputy, Run } from "../client/index.ts";
import {
  byUrgency,
  countByStatus,
  detailOf,
  formatCost,
  type ListedStatus,
  statusOf,
} from "../core/text/describe-run.ts";
import { formatDuration } from "../core/text/duration.ts";
import { table } from "../core/text/table.ts";
import { oneLine, plural } from "../core/text/text.ts";
import { steadyNow } from "../system/clock.ts";
import { showDialogs } from "./dialogs.ts";
import { EXIT, exitCodeOf, note, print, printJson, printText, warn } from "./output.ts";
import { notePause, type WaitFlags } from "./results.ts";

const MAX_CONCURRENT_WAITS = 128;
const BAR_WIDTH = 30;
/** A longer table leaves out the runs with a routine status. */
const MAX_ROWS = 40;
const ROUTINE: ListedStatus[] = ["done", "queued", "running"];

/** Prints each answer as it comes and keeps only a row of it, so a batch of any size takes little memory. */
export async function followBatch(
  deputy: Deputy,
  { name, runs: ids, refused }: Omit<Batch, "earlier">,
  { json, timeout = Infinity }: WaitFlags,
  signal?: AbortSignal,
): Promise<void> {
  const startedAt = steadyNow();
  const rows = refused.map(({ file, error }) => ({
    file,
    status: "not started" as ListedStatus,
    id: "",
    cost: 0,
    detail: error,
  }));
  const total = ids.length + refused.length;
  const fullRuns: Run[] = [];
  const doubted = new Set<string>();
  const warnings = new Set<string>();
  let cost = 0;
  let hasChanges = false;
  const showBar = (isShown: boolean): void => {
    const bar = "█".repeat(Math.floor((BAR_WIDTH * rows.length) / total)).padEnd(BAR_WIDTH, "░");
    if (process.stderr.isTTY)
      process.stderr.write(`\r\x1b[K${isShown ? `${bar} ${rows.length}/${total} · ${formatCost(cost)}` : ""}`);
  };

  showBar(true);
  showDialogs(deputy, [name]);
  const cancelling = new Promise((resolve) => {
    const cancel = (): void => resolve(deputy.cancel(name).catch(() => {}));
    if (signal?.aborted) cancel();
    else signal?.addEventListener("abort", cancel);
  });
  const collect = async (id: string, index: number): Promise<void> => {
    const run = await deputy.wait(id, { timeoutMs: startedAt + timeout - steadyNow(), onPause: notePause });
    const file = run.file ?? id;
    rows.push({ file, status: statusOf(run), id, cost: run.usage.cost, detail: detailOf(run) ?? changesOf(run) });
    if (run.doubts.length > 0) doubted.add(id);
    cost += run.usage.cost;
    hasChanges ||= statusOf(run) === "done" && run.unapplied === true;
    for (const warning of warnings.size < 20 ? run.warnings : []) warnings.add(warning);
    if (json) fullRuns[index] = run;
    else if (run.state === "ended" && !run.isRewrite && run.text !== "") {
      showBar(false);
      print(`==> ${oneLine(file)}: ${run.outcome} <==`);
      printText(run.text);
    }
    showBar(true);
  };
  await pMap(ids, collect, { concurrency: MAX_CONCURRENT_WAITS });
  if (signal?.aborted) await cancelling;
  showBar(false);

  const statuses = rows.map(({ status }) => status);
  process.exitCode = exitCodeOf(statuses);
  if (json) {
    printJson([...fullRuns, ...refused.map((one) => ({ ...one, batch: name, state: "ended", outcome: "failed" }))]);
    return;
  }
  warn(warnings);
  const shown = rows
    .filter(({ status, id }) => total <= MAX_ROWS || !ROUTINE.includes(status) || doubted.has(id))
    .sort((a, b) => byUrgency(a.status, b.status) || a.file.localeCompare(b.file))
    .map((row) => [oneLine(row.file, 60), row.status, row.id, formatCost(row.cost), row.detail]);
  if (shown.length > 0) print(table([["FILE", "OUTCOME", "RUN", "COST", ""], ...shown]), process.stderr);
  note(
    `${name}: ${countByStatus(statuses)} · ${formatCost(cost)} · ${formatDuration(steadyNow() - startedAt)}`,
    "bold",
  );
  if (process.exitCode === EXIT.stillGoing) note(`The work goes on: deputy wait ${name}`);
  else if (hasChanges) note(`To see and take the changes: deputy diff ${name}, deputy apply ${name}`);
}

function changesOf({ changed }: Run): string {
  return changed?.length ? `changed ${plural(changed.length, "file")}` : "";
}

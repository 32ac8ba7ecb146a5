import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DeputyError, messageOf } from "../../../core/errors.ts";
import { plural } from "../../../core/text/text.ts";
import { NOTICE_FILE, type StatePaths } from "../../../system/locations.ts";
import { statsOf } from "../../../workspace/files.ts";
import { Sql } from "../sql.ts";
import { Store } from "../store.ts";
import { type Recovered, refreshRuns, restoreRuns } from "./restore-runs.ts";
import { salvage } from "./salvage.ts";

/** Some filesystems keep times only to the second, or to two. */
const CLOCK_SLACK_MS = 5000;

/** Opens the store, and repairs it now or whenever it turns out to be damaged. */
export function openStore(paths: StatePaths): { sql: Sql; store: Store } {
  const path = join(paths.state, "deputy.db");
  const asideName = (): string => `${path}.damaged-${new Date().toISOString().replace(/\D/g, "")}`;
  // Only a crash leaves a write-ahead log. SQLite drops a damaged one without a word, and with it the latest writes.
  const log = existsSync(`${path}-wal`) ? readFileSync(`${path}-wal`) : undefined;

  const sql = new Sql(path, (error) => {
    const aside = asideName();
    // Moved while still open, or closing would write the log into it.
    for (const end of ["", "-wal", "-shm"]) if (existsSync(path + end)) renameSync(path + end, aside + end);
    sql.disconnect();
    salvage(aside, path);
    const problem = `${path} was damaged (${messageOf(error)}), and is kept as ${aside}.`;
    announce(paths, problem, restoreRuns(paths, store, "all"));
  });
  const store: Store = new Store(sql, paths.state);

  try {
    const flushedAt = statsOf(path, "")?.mtimeMs ?? 0;
    // Most filesystems count a folder's subfolders in its links, which spares the usual start a listing of every run.
    if (!log && store.count() === (statsOf(paths.state, "runs")?.nlink ?? 2) - 2) return { sql, store };
    const restored = restoreRuns(paths, store, "missing");
    if (log || restored.runs > 0) refreshRuns(paths, store, restored.runs > 0 ? 0 : flushedAt - CLOCK_SLACK_MS);
    if (restored.runs > 0) {
      const aside = log && `${asideName()}-wal`;
      if (aside) writeFileSync(aside, log);
      announce(paths, `${path} was lost or incomplete.${aside ? ` Its log is kept as ${aside}.` : ""}`, restored);
    }
    return { sql, store };
  } catch (error) {
    sql.close();
    throw error instanceof DeputyError
      ? error
      : new DeputyError(`Cannot open ${path}: ${messageOf(error)}`, "service", { cause: error });
  }
}

function announce({ state }: StatePaths, problem: string, { runs, unreadable }: Recovered): void {
  const left = unreadable > 0 ? `, and left ${plural(unreadable, "folder")} that it could not read` : "";
  const text =
    `${problem} Deputy recovered ${plural(runs, "run")} from ${join(state, "runs")}${left}. ` +
    "Check your pool limits, presets and unused reservations, which only that file held.";
  console.error(text);
  writeFileSync(join(state, NOTICE_FILE), text);
}

import { dirname } from "node:path";
import type { DatabaseSync } from "node:sqlite";
import { testCommandsIn } from "../../core/checks/test-runs.ts";
import { newProgress, reduceProgress } from "../../core/run/progress.ts";
import { groupIdOf } from "../groups/group-id.ts";
import { RunFolder } from "./run-folder.ts";

interface OldWorktree {
  repository: { root: string };
  base?: string;
  saved?: string;
  gitDir?: string;
  setUp?: object;
  applied?: string;
}

interface OldRecord {
  origin: string;
  batch?: { name: string; file: string };
  progress: { endedAttempt?: number; commands?: { command: string; failed: boolean }[] };
  away?: object;
  guestOf?: string;
  plan: { cwd: string; rewrite?: string };
  changed?: object[];
  saved?: { path: string; from?: string; to?: string }[];
  undone?: boolean;
  applied?: boolean;
  worktree?: OldWorktree;
}

const GROUPS = `
  CREATE TABLE groups (id TEXT PRIMARY KEY, name TEXT, origin TEXT NOT NULL, UNIQUE (name, origin)) STRICT;
  ALTER TABLE runs ADD COLUMN group_id TEXT;
  ALTER TABLE runs ADD COLUMN member TEXT;
  CREATE INDEX runs_by_group ON runs (group_id, member) WHERE group_id IS NOT NULL;`;

/** Without it, cleaning each run would read the records of all the others. */
const STACKED = `CREATE INDEX runs_stacked ON runs (position) WHERE instr(record, '"stack":[')`;

/**
 * Format 2 has groups where format 1 had batches, and one change set where that had three kinds. `workspaces/format-1.ts`
 * does the part that needs git.
 */
export function toFormat2(database: DatabaseSync): void {
  database.exec(GROUPS);
  database.exec(STACKED);
  const saveGroup = database.prepare("INSERT INTO groups VALUES (?, ?, ?)");
  const groups = new Map<string, string>();
  for (const { name, origin } of database.prepare("SELECT DISTINCT name, origin FROM batches").all()) {
    const id = groupIdOf(String(origin), String(name));
    saveGroup.run(id, String(name), String(origin));
    groups.set(`${origin} ${name}`, id);
  }
  database.exec("UPDATE runs SET member = (SELECT file FROM batches WHERE id = runs.id); DROP TABLE batches");

  const saveRun = database.prepare("UPDATE runs SET record = ?, group_id = ? WHERE id = ?");
  const readRun = database.prepare("SELECT record FROM runs WHERE id = ?");
  const file = database.location();
  for (const { id = null, ended_at } of database.prepare("SELECT id, ended_at FROM runs").all()) {
    const old: OldRecord = JSON.parse(String(readRun.get(id)?.record));
    const { saved, undone, applied, worktree, away, guestOf, ...rest } = old;
    const changeSet = changeSetOf(old);
    const group = old.batch && groups.get(`${old.origin} ${old.batch.name}`);
    const lastTests = old.progress.commands?.findLast(({ command }) => testCommandsIn(command).length > 0);
    const record = {
      ...rest,
      group,
      progress: {
        ...old.progress,
        ...(file && ended_at === null && { question: openQuestionIn(new RunFolder(dirname(file), String(id))) }),
        endedAttempt: undefined,
        failedTests: lastTests?.failed ? { command: lastTests.command } : undefined,
      },
      worktree: worktree && worktreeOf(worktree),
      changeSet,
      format1: changeSet && { applied: worktree?.applied },
      executorState: away,
      foreignId: guestOf,
    };
    saveRun.run(JSON.stringify(record), group ?? null, id);
  }
  const saveReservation = database.prepare("UPDATE settings SET value = ? WHERE kind = 'reservation' AND name = ?");
  for (const { name = null, value } of database
    .prepare("SELECT name, value FROM settings WHERE kind = 'reservation'")
    .all()) {
    const old = JSON.parse(String(value));
    saveReservation.run(JSON.stringify({ ...old, worktree: worktreeOf(old.worktree) }), name);
  }
}

/** The first release closed a worker's question when its service stopped. The log shows that nobody has answered it. */
function openQuestionIn(folder: RunFolder): string | undefined {
  const events = folder.recoverEvents(0);
  const asked = events.findLastIndex(({ type }) => type === "question");
  if (asked === -1) return undefined;
  return events
    .slice(asked)
    .map((event) =>
      event.type === "tool_end" && event.output === "No answer came." ? { ...event, isError: true } : event,
    )
    .reduce(reduceProgress, newProgress()).question;
}

function worktreeOf({ gitDir, setUp, applied, ...rest }: OldWorktree): object {
  return { ...rest, exists: gitDir ? true : undefined, linkedGitDir: gitDir, isSetUp: setUp && true };
}

function changeSetOf({ plan, changed, saved, undone, applied, worktree }: OldRecord): object | undefined {
  if (worktree?.base) {
    const state = worktree.applied === worktree.saved ? "applied" : "unapplied";
    return { root: worktree.repository.root, files: [], state, commit: worktree.saved };
  }
  if (plan.rewrite !== undefined)
    return changed?.length ? { root: plan.cwd, files: [], state: applied ? "applied" : "unapplied" } : undefined;
  const files = saved?.map(({ path, from, to }) => ({ path, base: from, tip: to, landed: undone ? from : to }));
  return files?.length ? { root: plan.cwd, files, state: undone ? "undone" : "applied" } : undefined;
}

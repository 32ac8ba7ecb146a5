import type { DatabaseSync } from "node:sqlite";

interface OldWorktree {
  repository: { root: string };
  base?: string;
  saved?: string;
  gitDir?: string;
  setUp?: object;
  applied?: string;
}

interface OldRecord {
  plan: { cwd: string; rewrite?: string };
  changed?: object[];
  saved?: { path: string; from?: string; to?: string }[];
  undone?: boolean;
  applied?: boolean;
  worktree?: OldWorktree;
}

/** Format 2 has one change set where format 1 had three kinds. `workspaces/format-1.ts` does the part that needs git. */
export function toChangeSets(database: DatabaseSync): void {
  const saveRun = database.prepare("UPDATE runs SET record = ? WHERE id = ?");
  const readRun = database.prepare("SELECT record FROM runs WHERE id = ?");
  for (const { id = null } of database.prepare("SELECT id FROM runs").all()) {
    const old: OldRecord = JSON.parse(String(readRun.get(id)?.record));
    const { saved, undone, applied, worktree, ...rest } = old;
    const changeSet = changeSetOf(old);
    const format1 = changeSet && { applied: worktree?.applied };
    saveRun.run(JSON.stringify({ ...rest, worktree: worktree && worktreeOf(worktree), changeSet, format1 }), id);
  }
  const saveReservation = database.prepare("UPDATE settings SET value = ? WHERE kind = 'reservation' AND name = ?");
  for (const { name = null, value } of database
    .prepare("SELECT name, value FROM settings WHERE kind = 'reservation'")
    .all()) {
    const old = JSON.parse(String(value));
    saveReservation.run(JSON.stringify({ ...old, worktree: worktreeOf(old.worktree) }), name);
  }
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

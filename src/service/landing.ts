import { join } from "node:path";
import { realFolder } from "../config/whereabouts.ts";
import type { Landing } from "../core/api.ts";
import { DeputyError } from "../core/errors.ts";
import { labelOf } from "../core/run.ts";
import { privateRepository } from "../workspace/checkpoint.ts";
import { type Git, readable } from "../workspace/git.ts";
import { inTurn } from "../workspace/serial.ts";
import { transplant } from "../workspace/transplant.ts";
import { changeOf, type Difference, differences } from "../workspace/trees.ts";
import { checkoutGit, repositoryGit, type Worktree } from "../workspace/worktree.ts";
import type { Engine } from "./engine.ts";
import type { RunRecord } from "./record.ts";

const PATCH = ["diff-tree", "-p", "--binary", "--find-renames", "--no-color", "--no-ext-diff", "--no-textconv"];

/** One thing at a time happens to an ended run: an apply, an undo, a clean or a resume. */
export function withEndedRun<T>(engine: Engine, id: string, work: (record: RunRecord) => Promise<T>): Promise<T> {
  return inTurn(`run ${id}`, async () => {
    const record = engine.workshop.ledger.get(id);
    if (record.status.state !== "ended")
      throw new DeputyError(`Run ${labelOf(record)} has not ended. Wait for it, or cancel it.`);
    return await work(record);
  });
}

/** The branch may have been given more commits by hand. */
export async function tipOf(tree: Worktree, git: Git): Promise<string | undefined> {
  return tree.base && ((await git.commitOf(`refs/heads/${tree.branch}`)) ?? tree.saved);
}

export async function diffOf({ workshop }: Engine, { id, worktree, saved, plan, gitEnv }: RunRecord): Promise<Buffer> {
  const tip = worktree && (await tipOf(worktree, repositoryGit(worktree, gitEnv)));
  if (worktree?.base && tip) return await repositoryGit(worktree, gitEnv).bytes([...PATCH, worktree.base, tip]);
  const { path, changes } = workshop.ledger.folderOf(id);
  return saved && plan.scope
    ? await privateRepository(changes, path, gitEnv).bytes([...PATCH, saved.from, saved.to])
    : Buffer.alloc(0);
}

/** `apply` brings a worktree's changes into the caller's checkout, or redoes an undo. `undo` takes either back. */
export async function land(engine: Engine, record: RunRecord, direction: "apply" | "undo"): Promise<Landing> {
  const { ledger, workspaces } = engine.workshop;
  const { worktree, gitEnv } = record;
  realFolder(worktree?.repository.root ?? record.plan.cwd);
  let landing: Landing = { changed: [], conflicts: [] };

  if (worktree?.base) {
    // A worktree that was left, or is reserved, may have been worked in since.
    if (worktree.gitDir) await workspaces.retire(record, worktree, false);
    const git = checkoutGit(worktree.repository, gitEnv);
    const { base, applied = base } = worktree;
    const target = direction === "apply" ? await tipOf(worktree, git) : base;
    if (!applied || !target) return landing;
    landing = await move(engine, git, await differences(git, applied, target), true);
    if (landing.conflicts.length === 0) worktree.applied = target;
  } else if (record.changed === undefined && !record.saved) {
    throw new DeputyError(`The changes of run ${labelOf(record)} could not be recorded. Its warnings say why.`);
  } else if ((direction === "apply") === Boolean(record.undone)) {
    const saved = await workspaces.savedChangesOf(record);
    if (!saved) return landing;
    const changes =
      direction === "apply" ? saved.changes : saved.changes.map(({ path, from, to }) => ({ path, from: to, to: from }));
    landing = await move(engine, saved.git, changes, direction === "apply");
    if (landing.conflicts.length === 0) record.undone = direction === "undo";
  }
  ledger.save(record);
  return landing;
}

function move(engine: Engine, git: Git, changes: Difference[], merge: boolean): Promise<Landing> {
  return inTurn(`folder ${git.cwd}`, async () => {
    const writer = engine.turns.workingOn(changes.map(({ path }) => join(git.cwd, readable(path))));
    if (writer) throw new DeputyError(`Run ${labelOf(writer)} is working on these files. Wait for it, or cancel it.`);
    const result = await transplant(git, changes, merge);
    return "conflicts" in result
      ? { changed: [], ...result }
      : { changed: result.written.map(changeOf), conflicts: [] };
  });
}

import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { scopeMatcher } from "../../core/run/scope.ts";
import {
  afterLanding,
  type ChangeSet,
  differencesOf,
  emptyChangeSet,
  withChanges,
  withoutUndone,
} from "../../workspace/changes/change-set.ts";
import { gitFolderOf, isFolder } from "../../workspace/files.ts";
import { moveBranch, readingGit, withCommit } from "../../workspace/git/branch.ts";
import { type Checkpoint, privateRepository } from "../../workspace/git/checkpoint.ts";
import { checkoutGit, readable } from "../../workspace/git/git.ts";
import { differences, ignoredIn, stage, storeDifferences, withScratchIndex } from "../../workspace/git/trees.ts";
import { abandonedCommits } from "../../workspace/git/worker-commits.ts";
import type { RunRecord } from "../runs/record.ts";
import { rewriteEditOf } from "../runs/rewrites.ts";
import type { WorkspaceContext } from "./context.ts";
import { RunWorktree, type WorktreeOwner } from "./run-worktree.ts";

/**
 * Finishes the migration of a run from format 1, whose changes were in git's objects or in its answer. It is done when the
 * run is first used, since it needs git and perhaps a repository that is not there when the service starts.
 */
export async function upgradeRun(context: WorkspaceContext, record: RunRecord): Promise<void> {
  const { format1, changeSet } = record;
  const worktree = record.worktree && { ...record.worktree };
  if (worktree)
    await upgradeWorktree(context, { ...record, worktree }, () =>
      context.runs.emit(record, { type: "worktree", worktree }),
    );
  if (format1 && changeSet) await upgradeChanges(context, record, changeSet, format1.applied);
  if (record.checkpoint) await upgradeCheckpoint(context, record, record.checkpoint);
}

/** For a writer in place that was still running, the changes are those since its checkpoint. */
async function upgradeCheckpoint(context: WorkspaceContext, record: RunRecord, checkpoint: Checkpoint): Promise<void> {
  const { cwd, scope = [] } = record.plan;
  const { versions } = context.runs.folderOf(record.id);
  const checkpoints = await context.checkpointsOf(cwd, record.gitEnv);
  const matches = scopeMatcher({ root: cwd, entries: scope });
  const all = await checkpoints.changesBetween(checkpoint, await checkpoints.takeAfterWork());
  const own = await storeDifferences(
    checkpoints.git,
    all.filter(({ path }) => matches(join(cwd, readable(path)))),
    versions,
  );
  const changeSet = withChanges(withoutUndone(record.changeSet ?? emptyChangeSet(cwd)), cwd, own, "checkout", versions);
  context.runs.emit(record, { type: "migrated", part: "checkpoint" }, { type: "changes", changeSet });
}

async function upgradeChanges(
  context: WorkspaceContext,
  record: RunRecord,
  changeSet: ChangeSet,
  commit?: string,
): Promise<void> {
  const { worktree, plan, gitEnv } = record;
  const { path, versions } = context.runs.folderOf(record.id);
  const objects = join(path, "changes.git");
  let set = changeSet;
  if (worktree) {
    const git = readingGit(worktree.repository, gitEnv, existsSync(worktree.repository.root));
    const applied = await withCommit(undefined, worktree, commit ?? worktree.base ?? "", git, versions);
    const landed = applied.files.length > 0 ? afterLanding(applied, "apply") : applied;
    set = await withCommit(landed, worktree, worktree.saved ?? "", git, versions);
  } else if (plan.rewrite !== undefined) {
    const edit = rewriteEditOf(context.runs, record);
    set = withChanges(set, plan.cwd, edit ? [edit] : [], "private", versions);
    if (changeSet.state === "applied") set = afterLanding(set, "apply");
  } else await storeDifferences(privateRepository(objects, path, gitEnv), differencesOf(set), versions);
  context.runs.emit(record, { type: "migrated", part: "format1" }, { type: "changes", changeSet: set });
  rmSync(objects, { recursive: true, force: true });
}

/** Converts a linked git worktree from format 1. It keeps its files, and gets a git folder and a manifest. */
export async function upgradeWorktree(
  context: WorkspaceContext,
  owner: WorktreeOwner,
  save: () => void,
): Promise<void> {
  const { worktree: tree, gitEnv } = owner;
  const { linkedGitDir: gitDir, repository, path } = tree;
  if (!gitDir) return;
  if (existsSync(path)) {
    const workers = checkoutGit({ ...repository, root: path, gitDir }, gitEnv);
    const head = (await workers.commitOf("HEAD")) ?? tree.saved ?? "";
    if (head !== tree.saved) await moveBranch(tree, head, gitEnv);
    const textOf = (name: string): string =>
      existsSync(join(gitDir, name)) ? readFileSync(join(gitDir, name), "latin1") : "";
    for (const stray of abandonedCommits(textOf))
      if (await workers.maybe(["rev-list", "-1", stray, "--not", "--branches", "--tags", "--remotes"]))
        await workers.bytes(["update-ref", `refs/heads/${tree.branch}-${stray.slice(0, 7)}`, stray]);

    const { git, files } = new RunWorktree(context, owner);
    await withScratchIndex(workers, async (scratch) => {
      await scratch.bytes(["read-tree", head]);
      const tracked = new Set(await scratch.list(["ls-files", "-z"]));
      const edited = await differences(scratch, head, (await stage(scratch, [])).tree);
      const contents = { ignored: await ignoredIn(scratch), borrowed: [], bytes: 0, repositories: { "": repository } };
      await files.adopt(
        { ...contents, form: "relocated", start: head },
        (name, stamp) => (isFolder(stamp) && !gitFolderOf(name)) || tracked.has(name),
      );
      // No file has this stamp, so each of these counts as changed.
      for (const change of edited) files.copy.manifest.set(change.path, ["", "f"]);
    });
    await files.writeGitFolders();
    await git.moveHeadTo(head, context.runs.folderOf(owner.id).versions);
    files.save();
  }
  Object.assign(tree, { linkedGitDir: undefined, exists: existsSync(path) || undefined });
  save();
  for (const old of [gitDir, `${path}.index`]) rmSync(old, { recursive: true, force: true });
}

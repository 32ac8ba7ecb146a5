import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { labelOf } from "../../core/run/run.ts";
import { formatList } from "../../core/text/text.ts";
import type { Work } from "../../workspace/copies/worktree.ts";
import { tipOf } from "../../workspace/git/branch.ts";
import { readable } from "../../workspace/git/git.ts";
import { withTempFolder } from "../../workspace/git/trees.ts";
import { processWorkingIn } from "../../workspace/in-use.ts";
import type { RunRecord } from "../runs/record.ts";
import type { WorkspaceContext } from "../workspaces/context.ts";
import { WorktreeWorkspace } from "../workspaces/kinds/worktree.ts";
import { RunWorktree, type WorktreeOwner } from "../workspaces/run-worktree.ts";

/** The result of saving and removing a worktree. `left` says why it stays. Only a dry run sets the other fields. */
export interface Retirement {
  left?: string;
  outputs?: string[];
  /** Whether the branch would get a new commit, or would be deleted because it has none. */
  branch?: "moved" | "unused";
}

/** What `RunWorktree.retire` would do, for a dry run. `record` is missing for a reservation that has no run. */
export async function forecastRetirement(
  context: WorkspaceContext,
  owner: WorktreeOwner,
  record?: RunRecord,
): Promise<Retirement> {
  const { worktree: tree } = owner;
  if (tree.linkedGitDir)
    return { left: `The worktree ${tree.path} is from an earlier release, and a dry run cannot look into it.` };
  const tip = await tipOf(tree, owner.gitEnv);
  const work = new RunWorktree(context, owner).exists ? await previewWork(context, owner, record) : undefined;
  const commit = work?.commit ?? tip;
  if (work && ![tree.saved, tree.saving, commit].includes(tip))
    throw new Error(`${tree.branch} was moved by someone else`);

  const stays = `The worktree ${tree.path} stays, because`;
  const outputs = [...(work?.outputs ?? []), ...((!record && work?.offBranch) || [])].map(readable);
  if (tree.reserved && outputs.length > 0)
    return { left: `${stays} it holds files that git does not take: ${formatList(outputs)}` };
  const run = work && [...context.runs.live.values()].find(({ plan }) => isWithin(tree.path, plan.cwd));
  const pid = work && (await processWorkingIn(tree.path));
  if (run || pid) return { left: `${stays} ${run ? `run ${labelOf(run)}` : `process ${pid}`} works in it.` };
  const isUnused = commit === tree.base && !(record && (work?.changes.length || record.changeSet?.files.length));
  return { outputs, branch: isUnused ? "unused" : commit === tip ? undefined : "moved" };
}

/** Collects a worktree's work without a trace: git's new objects go to a temp folder, and new versions are removed. */
function previewWork(context: WorkspaceContext, owner: WorktreeOwner, record: RunRecord | undefined): Promise<Work> {
  const { path, versions } = context.runs.folderOf(owner.id);
  const absent = [path, versions.folder].find((folder) => !existsSync(folder));
  const stored = new Set(absent ? [] : readdirSync(versions.folder));
  const { repositories } = new RunWorktree(context, owner).files.contents;
  const gitDirs = [...Object.values(repositories).map((one) => one.commonDir), join(owner.worktree.path, ".git")];
  return withTempFolder(async (objects) => {
    mkdirSync(join(objects, "info"));
    writeFileSync(join(objects, "info/alternates"), gitDirs.map((gitDir) => `${gitDir}/objects\n`).join(""));
    const gitEnv = { ...owner.gitEnv, GIT_OBJECT_DIRECTORY: objects };
    if (!record) return await new RunWorktree(context, { ...owner, gitEnv }).collect();
    return (await new WorktreeWorkspace(context, { ...record, gitEnv }, owner.worktree.repository).snapshot()) as Work;
  }).finally(() => {
    const added = absent ? [absent] : readdirSync(versions.folder).filter((name) => !stored.has(name));
    for (const name of added) rmSync(absent ?? join(versions.folder, name), { recursive: true, force: true });
  });
}

import { dirname, isAbsolute, join, resolve } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { PROJECT_CONFIG, type RunPaths, type WorkspaceKind } from "../../core/protocol/workspace.ts";
import type { Plan } from "../../core/run/plan.ts";
import { isNarrow, type ScopeEntry, WHOLE_FOLDER } from "../../core/run/scope.ts";
import type { Variables } from "../../core/variables.ts";
import { HOME_CONFIG } from "../../guard/policy/known-paths.ts";
import { realPathOf } from "../../guard/policy/real-path.ts";
import { expandHome, homeOf, projectOf, type StatePaths, scratchRootOf } from "../../system/locations.ts";
import type { Repository } from "../../workspace/git/git.ts";
import type { RunRecord } from "../runs/record.ts";
import { RunFolder } from "../store/run-folder.ts";

export const scratchOf = (paths: StatePaths, id: string): string => join(scratchRootOf(paths.state), id);

/** A rewrite has no tools, and may change its one file. */
const scopeOf = ({ rewrite, scope }: Plan): ScopeEntry[] | undefined =>
  rewrite === undefined ? scope : [{ base: rewrite }];

export function kindOf({ plan, worktree }: RunRecord): WorkspaceKind {
  if (worktree) return "worktree";
  if (!scopeOf(plan)) return "reader";
  return isNarrow(scopeOf(plan)) ? "scoped" : "in-place";
}

/** A home folder that is a repository of dotfiles is not the project of every folder in it. */
export function rootOf(cwd: string, env: Variables): string {
  const project = projectOf(cwd);
  return isWithin(project, homeOf(env)) ? cwd : project;
}

/** `repository` is the one that a writer's folder is in. */
export function runPathsOf(paths: StatePaths, record: RunRecord, repository: Repository | undefined): RunPaths {
  const { id, plan, worktree, gitEnv } = record;
  const { cwd } = plan;
  const root = worktree?.repository.root ?? rootOf(cwd, gitEnv);
  const entries = scopeOf(plan);
  const scratch = scratchOf(paths, id);
  const isWholeWorktree = worktree && !isNarrow(entries);
  const opened = (entries ? plan.guard.write : [])
    .map((path) => expandHome(path, gitEnv))
    // In a worktree a relative path means the worktree's own folder.
    .filter((path) => isAbsolute(path) || !worktree || !isWithin(root, resolve(cwd, path)))
    .map((path) => resolve(cwd, path))
    // An earlier worker could have left a link there that leads out of the project.
    .filter((path) => !isWithin(root, path) || isWithin(root, realPathOf(path)));
  const config = [
    ...[...new Set([cwd, root])].flatMap((folder) => PROJECT_CONFIG.map((name) => join(folder, name))),
    ...HOME_CONFIG.map((name) => join(homeOf(gitEnv), name)).filter((path) => isWithin(root, path)),
    // Husky's hooks only call the scripts in the folder above them.
    ...(repository ? [repository.hooks.replace(/(?<=\/\.husky)\/_\/?$/, "")] : []),
  ];
  return {
    kind: kindOf(record),
    cwd,
    root,
    worktree: worktree?.path,
    agentDir: paths.agentDir,
    scratch,
    logs: new RunFolder(paths.state, id).logs,
    scope: entries && (isWholeWorktree ? { root, entries: WHOLE_FOLDER } : { root: cwd, entries }),
    protected: entries ? config.filter((path) => path !== cwd && path !== root) : [],
    live: [...opened, ...(record.reservedFiles ?? [])].map((path) => realPathOf(path)),
    hidden: [paths.state, dirname(scratch)],
  };
}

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

/** A rewrite's scope is the one file that it rewrites. */
const scopeOf = ({ rewrite, scope }: Plan): ScopeEntry[] | undefined =>
  rewrite === undefined ? scope : [{ base: rewrite }];

export function kindOf({ plan, worktree }: RunRecord): WorkspaceKind {
  if (worktree) return "worktree";
  if (!scopeOf(plan)) return "reader";
  return isNarrow(scopeOf(plan)) || plan.step?.isShared ? "scoped" : "in-place";
}

/** The top of the project that holds `cwd`. A dotfiles repository in the home folder does not count as one. */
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
    // Skip links that lead out of the project, because an earlier worker could have made them.
    .filter((path) => !isWithin(root, path) || isWithin(root, realPathOf(path)));
  const config = [
    ...[...new Set([cwd, root])].flatMap((folder) => PROJECT_CONFIG.map((name) => join(folder, name))),
    ...HOME_CONFIG.map((name) => join(homeOf(gitEnv), name)).filter((path) => isWithin(root, path)),
    // Protect all of .husky, because the hooks in .husky/_ only call the scripts in the folder above.
    ...(repository ? [repository.hooks.replace(/(?<=\/\.husky)\/_\/?$/, "")] : []),
  ];
  const folder = new RunFolder(paths.state, id);
  const runner = plan.runner && { home: join(scratch, "runner"), sessions: folder.runnerSessions };
  return {
    runner,
    kind: kindOf(record),
    cwd,
    root,
    worktree: worktree?.path,
    agentDir: paths.agentDir,
    scratch,
    logs: folder.logs,
    scope: entries && (isWholeWorktree ? { root, entries: WHOLE_FOLDER } : { root: cwd, entries }),
    protected: entries ? config.filter((path) => path !== cwd && path !== root) : [],
    live: [...opened, ...(record.reservedFiles ?? []), ...Object.values(runner ?? {})].map((path) => realPathOf(path)),
    hidden: [...new Set([paths.state, dirname(scratch), dirname(paths.serviceSocket)])],
  };
}

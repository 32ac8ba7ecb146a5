import { existsSync, mkdirSync, statSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import type { Territory } from "../core/host-protocol.ts";
import { projectOf, type StatePaths, scratchRootOf } from "../core/paths.ts";
import { WHOLE_FOLDER } from "../core/scope.ts";
import { Git, type Repository, readable } from "../workspace/git.ts";
import { together } from "../workspace/serial.ts";
import { DISPOSABLE, ignoredIn } from "../workspace/trees.ts";
import { type RunRecord, workFolderOf } from "./record.ts";

/** What would have git run a worker's code later, outside the sandbox, or hide its changes. */
const COMMON_CONTROLS = [
  "config",
  "config.worktree",
  "hooks",
  "info",
  "modules",
  "worktrees",
  "objects/info",
  "refs/heads/deputy",
];
const OWN_CONTROLS = ["commondir", "gitdir", "config.worktree", "locked"];

export function scratchOf(paths: StatePaths, id: string): string {
  return join(scratchRootOf(paths.state), id);
}

/** Where a run may write and what it must leave alone. `repository` is the one that a writer's folder is in. */
export async function territoryOf(
  paths: StatePaths,
  record: RunRecord,
  repository: Repository | undefined,
): Promise<Territory> {
  const { plan, worktree } = record;
  const cwd = workFolderOf(record);
  const workspace = worktree?.path ?? (plan.scope ? cwd : projectOf(cwd));
  const scratch = scratchOf(paths, record.id);
  const territory: Territory = {
    cwd,
    origin: plan.cwd,
    workspace,
    worktree: worktree !== undefined,
    agentDir: paths.agentDir,
    scratch,
    hidden: [paths.state, dirname(scratch)],
    shared: record.reservedFiles ?? [],
    writable: [],
    readOnly: [],
  };
  // A node keeps its copy of the repository in the service's folder, which is hidden.
  if (!plan.scope) return { ...territory, readOnly: record.guestOf && repository ? [repository.root] : [] };

  const isWhole = plan.scope.some(({ base, glob }) => base === "" && !glob);
  territory.scope = isWhole ? { root: workspace, entries: WHOLE_FOLDER } : { root: cwd, entries: plan.scope };
  // A sandbox can open or close only what exists. Git shows no empty folder, and the service removes these again.
  const folders = plan.scope.flatMap(({ base, folder }) => (folder ? [join(cwd, base)] : []));
  for (const folder of [cwd, ...folders, ...(isWhole ? [join(cwd, ".pi")] : [])]) {
    if (!existsSync(folder) && statSync(dirname(folder), { throwIfNoEntry: false })?.isFile() !== true)
      mkdirIfPossible(folder);
  }
  if (!repository) return territory;

  const { commonDir } = repository;
  const gitDir = worktree?.gitDir ?? repository.gitDir;
  const pointer = join(worktree?.path ?? repository.root, ".git");
  mkdirIfPossible(join(commonDir, "hooks"));
  // Husky's hooks only call the scripts in the folder above them.
  const hooks = repository.hooks.replace(/(?<=\/\.husky)\/_\/?$/, "");
  territory.gitExclude = join(commonDir, "info", "exclude");
  // In place, a commit takes in the work of other writers too, so only one that has the folder to itself can commit.
  if (worktree) territory.writable.push(gitDir, join(commonDir, "objects"), join(commonDir, "lfs"));
  else if (isWhole) territory.writable.push(gitDir, commonDir);
  territory.readOnly.push(
    ...COMMON_CONTROLS.map((name) => join(commonDir, name)),
    ...OWN_CONTROLS.map((name) => join(gitDir, name)),
    ...[hooks, repository.root].filter((path) => path !== workspace),
    ...(worktree ? [join(worktree.path, relative(repository.root, hooks))] : []),
    ...(pointer === gitDir ? [] : [pointer]),
  );
  if (!isWhole && plan.tools.includes("bash")) territory.writable.push(...(await buildFoldersIn(cwd, record)));
  return territory;
}

/** A narrow scope is about the project's files. Its tests and builds still need to write their output. */
async function buildFoldersIn(cwd: string, { gitEnv }: RunRecord): Promise<string[]> {
  const ignored = await together(`ignored ${cwd}`, () => ignoredIn(new Git(cwd, gitEnv)));
  return ignored
    .filter((path) => path.endsWith("/") && DISPOSABLE.test(path))
    .slice(0, 200)
    .map((path) => join(cwd, readable(path)));
}

function mkdirIfPossible(folder: string): void {
  try {
    mkdirSync(folder, { recursive: true });
  } catch {
    // Then the worker cannot create it either.
  }
}

import { join } from "node:path";
import { DeputyError } from "../../core/errors.ts";
import type { Caller } from "../../core/protocol/api.ts";
import { pick, type Variables } from "../../core/variables.ts";
import type { StatePaths } from "../../system/locations.ts";
import type { Worktree } from "../../workspace/git/branch.ts";
import type { Repository } from "../../workspace/git/git.ts";
import type { Resources } from "../resources.ts";

/** Enough for git to find itself and the user's config, long after the caller has gone. */
export function gitEnvOf({ env }: Caller): Variables {
  return pick(env, (name) => /^(PATH|HOME|XDG_CONFIG_HOME|GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM))$/.test(name));
}

export async function planWorktree(
  { paths, workspaces }: Pick<Resources, "paths" | "workspaces">,
  id: string,
  cwd: string,
  env: Variables,
): Promise<Worktree> {
  const repository = await workspaces.repositoryOf(cwd, env);
  if (!repository)
    throw new DeputyError(
      `A worktree or a remote run needs a git repository, and ${cwd} is in none. Run "git init", or work in place.`,
    );
  return worktreeFor(paths, id, repository);
}

export function worktreeFor({ state }: StatePaths, id: string, repository: Repository): Worktree {
  return { repository, path: join(state, "worktrees", id), branch: `deputy/${id}` };
}

import { join } from "node:path";
import type { Variables } from "../../core/variables.ts";
import { childOf } from "../files.ts";
import { privateRepository } from "./checkpoint.ts";
import { checkoutGit, findRepository, Git, GitError, type RawPath, type Repository, readable } from "./git.ts";
import { ignoredIn } from "./trees.ts";

/** A project's folder, and the repositories in it by their paths. The top one has the path "". */
export interface Project {
  root: string;
  repositories: Record<RawPath, Repository>;
  env: Variables;
  /** Outside git, an empty repository here supplies the ignore rules. */
  spareGitDir: string;
}

/** The git whose ignore rules count at `top`, for files that lie under `workTree`. */
function gitAt({ repositories, env, spareGitDir }: Project, top: RawPath, workTree: string): Git {
  const root = join(workTree, readable(top));
  const repository = repositories[top];
  return repository ? checkoutGit({ ...repository, root }, env) : privateRepository(spareGitDir, root, env);
}

/** The innermost repository that holds a path. */
export function repositoryPathOf({ repositories }: Project, path: RawPath): RawPath {
  const tops = Object.keys(repositories).filter((top) => path.startsWith(`${top}/`));
  return tops.sort((a, b) => b.length - a.length)[0] ?? "";
}

/** Those of the paths that the ignore rules in `workTree` match, whether or not they are tracked. */
export async function ignoredAmong(project: Project, workTree: string, paths: RawPath[]): Promise<Set<RawPath>> {
  const ignored = new Set<RawPath>();
  for (const [top, own] of Map.groupBy(paths, (path) => repositoryPathOf(project, path))) {
    const prefix = top && `${top}/`;
    // This command takes no literal pathspecs, and "./" keeps a leading colon from being read as magic.
    const input = own.map((path) => `./${path.slice(prefix.length)}\0`).join("");
    const output = await gitAt(project, top, workTree)
      .with({ GIT_LITERAL_PATHSPECS: "0" })
      .bytes(["check-ignore", "-z", "--no-index", "--stdin"], input)
      .catch((error) => (error instanceof GitError && error.status === 1 ? Buffer.alloc(0) : Promise.reject(error)));
    for (const path of output.toString("latin1").split("\0").slice(0, -1)) ignored.add(prefix + path.slice(2));
  }
  return ignored;
}

/** What the repository at `top` ignores, each folder as a whole. A nested one is added to the project. */
export async function ignoredUnder(project: Project, top: RawPath): Promise<RawPath[]> {
  if (top !== "") {
    const folder = join(project.root, readable(top));
    const repository = await findRepository(new Git(folder, project.env));
    if (repository?.root !== folder) return [];
    project.repositories[top] = repository;
  }
  return (await ignoredIn(gitAt(project, top, project.root))).map((path) => childOf(top, path.replace(/\/$/, "")));
}

/** Lines to add to an ignore file at the top of the project, which match just these paths. */
export const excludeRulesFor = (paths: RawPath[]): string =>
  `\n${paths.map((path) => `/${path.replace(/[\\*?[ ]/g, "\\$&")}\n`).join("")}`;

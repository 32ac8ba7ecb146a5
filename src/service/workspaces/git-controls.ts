import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { type Mount, PROJECT_CONFIG } from "../../core/protocol/workspace.ts";
import type { Variables } from "../../core/variables.ts";
import { realPathOf } from "../../guard/policy/real-path.ts";
import { readSmallFile, tryOr } from "../../system/files.ts";
import { homeOf } from "../../system/locations.ts";
import { namesIn } from "../../workspace/files.ts";
import { checkoutGit, type RawPath, type Repository, readable } from "../../workspace/git/git.ts";
import { excludeRulesFor } from "../../workspace/git/ignore.ts";
import { includingConfig } from "./commit-guard.ts";
import { mkdirIfPossible } from "./isolation.ts";

/** The parts of a git folder through which a worker could run code outside the sandbox, or hide its changes. */
const COMMON_CONTROLS = [
  "config",
  "config.worktree",
  "hooks",
  "info",
  "worktrees",
  "objects/info",
  "refs/heads/deputy",
];
const OWN_CONTROLS = ["commondir", "gitdir", "config.worktree", "locked"];

/** The git folders of the submodules, at any depth. A module's name may hold slashes. */
function modulesIn(folder: string): string[] {
  if (!existsSync(folder)) return [];
  return readdirSync(folder, { withFileTypes: true })
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => join(folder, name))
    .flatMap((path) =>
      existsSync(join(path, "config")) ? [path, ...modulesIn(join(path, "modules"))] : modulesIn(path),
    );
}

const worktreesIn = (commonDir: string): string[] =>
  namesIn(commonDir, "worktrees").map((name) => join(commonDir, "worktrees", readable(name)));

/** The git folders of the repository's other linked worktrees, each with the `.git` file that leads to it. */
export function otherWorktrees({ gitDir, commonDir }: Repository): [folder: string, link: string][] {
  return worktreesIn(commonDir).flatMap((folder): [string, string][] => {
    const link = folder !== gitDir && readSmallFile(join(folder, "gitdir"))?.trim();
    return link ? [[folder, resolve(folder, link)]] : [];
  });
}

/** The controls to restore in some git folders, less what git itself changes for the user or for other runs. */
function restorableIn(folders: string[]): string[] {
  const common = ["config", "hooks", "info/exclude", "info/attributes", "objects/info/alternates"];
  return folders.flatMap((folder) => [...common, ...OWN_CONTROLS].map((name) => join(folder, name)));
}

export const moduleControls = ({ gitDir }: Repository): string[] => restorableIn(modulesIn(join(gitDir, "modules")));

/** The controls to restore where they cannot be closed. */
export function restorableControls(repository: Repository): string[] {
  const { root, gitDir, commonDir } = repository;
  return [
    ...restorableIn([gitDir, commonDir, ...worktreesIn(commonDir)]),
    ...moduleControls(repository),
    join(root, ".git"),
  ];
}

/** Mounts the user's git folders for a writer in place. They are writable, except for the parts listed above. */
export function gitMounts({ root, gitDir, commonDir }: Repository): Mount[] {
  const modules = modulesIn(join(gitDir, "modules"));
  // Create the hooks folders, because a sandbox can protect only paths that exist.
  for (const folder of [commonDir, ...modules]) mkdirIfPossible(join(folder, "hooks"));
  const controls = [
    ...[commonDir, ...modules].flatMap((folder) => COMMON_CONTROLS.map((name) => join(folder, name))),
    ...OWN_CONTROLS.map((name) => join(gitDir, name)),
    ...(join(root, ".git") === gitDir ? [] : [join(root, ".git")]),
  ];
  return [
    // Mount each git folder, so that the worker cannot replace it with one that has other hooks or config.
    ...[...new Set([gitDir, commonDir, ...modules])].map((path): Mount => ({ path, grant: "write" })),
    ...controls.map((path): Mount => ({ path: realPathOf(path), grant: "read", yields: true })),
  ];
}

/** Writes the rules of `base` to `file`, with more for the paths on which `git stash -u` and `git clean` would fail. */
function writeIgnoreFile(file: string, base: string, secretFiles: RawPath[]): void {
  const rules = [base, ...PROJECT_CONFIG.map((name) => `**/${name}`)].join("\n") + excludeRulesFor(secretFiles);
  mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
  if (!existsSync(file) || readFileSync(file, "latin1") !== rules) writeFileSync(file, rules, "latin1");
}

/** Makes the worker's git ignore the files that it cannot remove. */
export function ignoringUnremovable({ commonDir }: Repository, folder: string, secretFiles: RawPath[]): Mount[] {
  const exclude = join(commonDir, "info", "exclude");
  if (!existsSync(exclude)) return [];
  const source = join(folder, "exclude");
  writeIgnoreFile(source, readFileSync(exclude, "latin1"), secretFiles);
  return [{ path: realPathOf(exclude), grant: "read", source }];
}

async function usersIgnoreRules(repository: Repository, env: Variables): Promise<string> {
  const { root } = repository;
  const configured = await checkoutGit(repository, env).maybe(["config", "--type=path", "core.excludesFile"]);
  const file = resolve(root, configured ?? join(env.XDG_CONFIG_HOME || join(homeOf(env), ".config"), "git/ignore"));
  // In the project, a worker could have made it a link to a hidden file.
  const isTrusted = !isWithin(root, file) || realPathOf(file) === file;
  return (isTrusted && tryOr("", () => readSmallFile(file))) || "";
}

/** The same without a mount. The variables replace the user's own ignore file, in this repository only. */
export async function ignoringByVariables(
  repository: Repository,
  scratch: string,
  secretFiles: RawPath[],
  env: Variables,
): Promise<Variables> {
  const [file, users, config] = [join(scratch, "ignore"), join(scratch, "ignore.user"), join(scratch, "ignore.config")];
  mkdirSync(scratch, { recursive: true, mode: 0o700 });
  // Read the user's rules only before the first command, since a job can make git's config name a hidden file.
  if (!existsSync(users)) writeFileSync(users, await usersIgnoreRules(repository, env));
  writeIgnoreFile(file, readFileSync(users, "latin1"), secretFiles);
  if (!existsSync(config)) writeFileSync(config, `[core]\nexcludesFile = ${JSON.stringify(file)}\n`);
  return includingConfig(config, repository.gitDir, env);
}

/**
 * Removes any `commondir` file that the worker created, which would point git at a config of the worker's. The sandbox
 * cannot protect a file that does not exist.
 */
export function removeRedirections({ gitDir, commonDir }: Repository): void {
  for (const folder of [...(gitDir === commonDir ? [gitDir] : []), ...modulesIn(join(gitDir, "modules"))])
    rmSync(join(folder, "commondir"), { force: true });
}

import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type Mount, PROJECT_CONFIG } from "../../core/protocol/workspace.ts";
import { realPathOf } from "../../guard/policy/real-path.ts";
import type { RawPath, Repository } from "../../workspace/git/git.ts";
import { excludeRulesFor } from "../../workspace/git/ignore.ts";
import { mkdirIfPossible } from "./isolation.ts";

/** What would have git run a worker's code later, outside the sandbox, or hide its changes. */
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

/** For a writer in place: the user's git folders, with all but their controls writable. */
export function gitMounts({ root, gitDir, commonDir }: Repository): Mount[] {
  const modules = modulesIn(join(gitDir, "modules"));
  // A sandbox can close only what exists.
  for (const folder of [commonDir, ...modules]) mkdirIfPossible(join(folder, "hooks"));
  const controls = [
    ...[commonDir, ...modules].flatMap((folder) => COMMON_CONTROLS.map((name) => join(folder, name))),
    ...OWN_CONTROLS.map((name) => join(gitDir, name)),
    ...(join(root, ".git") === gitDir ? [] : [join(root, ".git")]),
  ];
  return [
    // A folder that is a mount cannot be swapped for one with other controls.
    ...[...new Set([gitDir, commonDir, ...modules])].map((path): Mount => ({ path, grant: "write" })),
    ...controls.map((path): Mount => ({ path: realPathOf(path), grant: "read" })),
  ];
}

/** `git stash -u` and `git clean` stop halfway at a file that they cannot remove, so to the worker's git these are ignored. */
export function ignoringUnremovable({ commonDir }: Repository, folder: string, secretFiles: RawPath[]): Mount[] {
  const exclude = join(commonDir, "info", "exclude");
  if (!existsSync(exclude)) return [];
  const source = join(folder, "exclude");
  const rules =
    [readFileSync(exclude, "latin1"), ...PROJECT_CONFIG.map((name) => `**/${name}`)].join("\n") +
    excludeRulesFor(secretFiles);
  mkdirSync(folder, { recursive: true });
  if (!existsSync(source) || readFileSync(source, "latin1") !== rules) writeFileSync(source, rules, "latin1");
  return [{ path: realPathOf(exclude), grant: "read", source }];
}

/** The sandbox cannot forbid a file that does not exist, and this one would send git to a config of the worker's. */
export function removeRedirections({ gitDir, commonDir }: Repository): void {
  for (const folder of [...(gitDir === commonDir ? [gitDir] : []), ...modulesIn(join(gitDir, "modules"))])
    rmSync(join(folder, "commondir"), { force: true });
}

import { readFileSync, realpathSync } from "node:fs";
import { basename, dirname, join, relative, resolve } from "node:path";
import { ancestors, isWithin } from "../core/paths.ts";
import type { Trust } from "../core/run/plan.ts";
import { readPiJson } from "../system/files.ts";
import { projectOf } from "../system/locations.ts";

/** The decision on a folder (a real path): the caller's own, else the nearest in Pi's `trust.json`, else Pi's default. */
export function isTrusted(folder: string, agentDir: string, given?: Trust): boolean {
  // A repository that was cloned into a trusted one is another project.
  if (given && isWithin(given.folder, folder) && projectOf(folder) === projectOf(given.folder)) return given.isTrusted;
  const decisions = readPiJson(join(agentDir, "trust.json")) ?? {};
  const decisionAmong = (folders: string[]): boolean | undefined =>
    folders.map((candidate) => decisions[candidate]).find((decision) => typeof decision === "boolean");

  const root = projectOf(folder);
  const repository = mainCheckoutOf(root);
  const own = ancestors(folder);
  const inherited = repository ? ancestors(join(repository, relative(root, folder))) : [];
  return (
    decisionAmong(own.slice(0, own.indexOf(root) + 1)) ??
    decisionAmong(inherited) ??
    decisionAmong(own) ??
    readPiJson(join(agentDir, "settings.json"))?.defaultProjectTrust === "always"
  );
}

/** The main checkout of a linked worktree. The repository must name the worktree too, or any folder could claim it. */
function mainCheckoutOf(root: string): string | undefined {
  const follow = (folder: string, file: string): string => {
    const target = readFileSync(join(folder, file), "utf8").replace(/^gitdir:/, "");
    return realpathSync(resolve(folder, target.trim()));
  };
  try {
    const gitDir = follow(root, ".git");
    const commonDir = dirname(dirname(gitDir));
    const isLinked = basename(dirname(gitDir)) === "worktrees" && follow(gitDir, "gitdir") === join(root, ".git");
    if (!isLinked) return undefined;
    return basename(commonDir) === ".git" ? dirname(commonDir) : commonDir;
  } catch {
    return undefined;
  }
}

export function howToTrust(folder: string): string {
  return `Pi does not trust ${folder}. To trust it, start pi there and enter /trust, or give a run --approve.`;
}

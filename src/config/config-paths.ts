import { realpathSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import { DeputyError } from "../core/errors.ts";
import { ancestors } from "../core/paths.ts";
import type { Caller } from "../core/protocol/api.ts";
import type { Trust } from "../core/run/plan.ts";
import { stampOf } from "../system/files.ts";
import { expandHome, homeOf, projectOf } from "../system/locations.ts";
import { howToTrust, isTrusted } from "./trust.ts";

/** The places that config and agents are read from, for one run. */
export interface ConfigPaths {
  agentDir: string;
  home: string;
  cwd: string;
  trust?: Trust;
  /** The provider of the calling Pi's model. */
  provider?: string;
  /** From `cwd` up to the root of its repository. */
  projectFolders: { folder: string; trusted: () => boolean }[];
}

/** `approval` is a run's own decision on trust. `true` trusts the project of `folder`. */
export function configPathsOf(agentDir: string, caller: Caller, folder = ".", approval?: Trust | boolean): ConfigPaths {
  const cwd = realFolder(resolve(caller.cwd, expandHome(folder, caller.env)));
  const trust = approval === true ? { folder: projectOf(cwd), isTrusted: true } : approval || caller.trust;
  const above = ancestors(cwd);
  const projectFolders = above
    .slice(0, above.indexOf(projectOf(cwd)) + 1)
    .map((candidate) => ({ folder: candidate, trusted: () => isTrusted(candidate, agentDir, trust) }));
  return { agentDir, home: homeOf(caller.env), cwd, provider: caller.env.PI_PROVIDER, projectFolders, trust };
}

/**
 * The folders of these `names` that hold a project's agents or flows, nearest first, and a warning for those that Pi
 * does not trust. The user's `own` folders are left out, since the project may be the home folder.
 */
export function findProjectFolders(
  paths: ConfigPaths,
  kind: "agents" | "flows",
  names: readonly string[],
  own: string[],
): { folders: string[]; untrusted: string[] } {
  const folders: string[] = [];
  const untrusted: string[] = [];
  for (const { folder, trusted } of paths.projectFolders) {
    const found = names
      .map((name) => join(folder, name))
      .filter((path) => stampOf(path) !== "" && !own.some((one) => stampOf(one) === stampOf(path)));
    if (found.length === 0) continue;
    if (trusted()) folders.push(...found);
    else untrusted.push(`Ignored the ${kind} in ${found.join(" and ")}: ${howToTrust(folder)}`);
  }
  return { folders, untrusted };
}

export function realFolder(path: string): string {
  try {
    if (statSync(path).isDirectory()) return realpathSync.native(path);
  } catch {
    // An inaccessible folder is reported like a missing one.
  }
  throw new DeputyError(`There is no folder ${path}. Create it, or name one that exists.`);
}

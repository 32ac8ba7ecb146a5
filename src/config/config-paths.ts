import { realpathSync, statSync } from "node:fs";
import { resolve } from "node:path";
import { DeputyError } from "../core/errors.ts";
import { ancestors } from "../core/paths.ts";
import type { Caller } from "../core/protocol/api.ts";
import type { Trust } from "../core/run/plan.ts";
import { expandHome, homeOf, projectOf } from "../system/locations.ts";
import { isTrusted } from "./trust.ts";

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

export function realFolder(path: string): string {
  try {
    if (statSync(path).isDirectory()) return realpathSync.native(path);
  } catch {
    // An inaccessible folder is reported like a missing one.
  }
  throw new DeputyError(`There is no folder ${path}. Create it, or name one that exists.`);
}

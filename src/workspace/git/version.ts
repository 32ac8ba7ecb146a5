import { DeputyError } from "../../core/errors.ts";
import { compareVersions, OLDEST_GIT } from "../../core/semver.ts";
import type { Variables } from "../../core/variables.ts";
import { stampOf } from "../../system/files.ts";
import { findProgram } from "../../system/programs.ts";
import { Git } from "./git.ts";

const accepted = new Map<string, Promise<string>>();

/** Refuses a git that is missing or too old, and gives its version. Each program that passes is asked only once. */
export function requireGit(cwd: string, env: Variables): Promise<string> {
  const program = findProgram("git", env.PATH, cwd);
  const key = `${program} ${program && stampOf(program)}`;
  const ask = async (): Promise<string> => {
    const text = await new Git("/", env, program).text(["version"]);
    const [version = "0"] = /\d+\.\d+(\.\d+)?/.exec(text) ?? [];
    if (compareVersions(version, OLDEST_GIT) >= 0) return text;
    throw new DeputyError(
      `Writers and worktrees need git ${OLDEST_GIT} or newer, and ${program} is ${version}. Put a newer git on your PATH.`,
    );
  };
  const version = accepted.get(key) ?? ask();
  accepted.set(key, version);
  version.catch(() => accepted.delete(key));
  return version;
}

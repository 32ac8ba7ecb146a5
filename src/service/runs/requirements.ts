import { join } from "node:path";
import { loadConfig } from "../../config/config.ts";
import { guardSettingsOf } from "../../config/guard-settings.ts";
import { DeputyError } from "../../core/errors.ts";
import type { Confinement } from "../../core/protocol/workspace.ts";
import type { GuardSettings, Plan } from "../../core/run/plan.ts";
import type { Variables } from "../../core/variables.ts";
import { findConfinement } from "../../guard/sandbox/confinement.ts";
import { cureFor } from "../../guard/sandbox/cure.ts";
import type { StatePaths } from "../../system/locations.ts";
import { findProgram } from "../../system/programs.ts";
import { requireGit } from "../../workspace/git/version.ts";

type Place = Pick<Plan, "guard" | "cwd">;
type Work = Place & Pick<Plan, "runner" | "tools" | "verify" | "score" | "setup" | "scope">;

/** The user's own commands count too, because they run what workers have written. */
export function needsSandbox({ runner, tools, verify, score, setup }: Work, hasWorktree: boolean): boolean {
  return tools.includes("bash") || verify.length > 0 || Boolean(runner || score || (hasWorktree && setup));
}

/** Refuses a run that this machine lacks the sandbox or the git for. `env` is that of its shell. */
export async function requireMachine(
  paths: StatePaths,
  { plan, gitEnv, worktree }: { plan: Work; gitEnv: Variables; worktree?: object | boolean },
  env: Variables,
): Promise<void> {
  // Outside a repository, a writer can do without git.
  const usesGit = worktree || (plan.scope && findProgram("git", gitEnv.PATH, plan.cwd));
  await Promise.all([
    needsSandbox(plan, Boolean(worktree)) &&
      requireSandbox(paths, plan, env, "This run needs a sandbox for its commands."),
    usesGit && requireGit(plan.cwd, gitEnv),
  ]);
}

/** Gives the sandbox, or throws an error that starts with `lead` and goes on with the cause and the cure. */
export async function requireSandbox(
  { agentDir }: StatePaths,
  { guard, cwd }: Place,
  env: Variables,
  lead: string,
): Promise<Confinement> {
  const confinement = await findConfinement(guard, env, cwd);
  if (confinement.kind !== "unavailable") return confinement;
  const cure = cureFor({ hasBubblewrap: findProgram("bwrap", env.PATH, cwd) !== undefined });
  const optOut = `put { "sandbox": "off" } in ${join(agentDir, "deputy.json")}`;
  throw new DeputyError(
    `${lead} ${confinement.cause} ${cure} Or, in a container that holds nothing to protect, ${optOut}.`,
  );
}

/** The user's own sandbox settings, without any project's. */
export function userGuardOf({ agentDir }: StatePaths, closesNetwork = false): GuardSettings {
  return guardSettingsOf(loadConfig({ agentDir, home: "", cwd: agentDir, projectFolders: [] }), closesNetwork).guard;
}

/** A stored run keeps its settings, but where nothing can confine it follows an opt-out that the user has made since. */
export async function withOptOut(paths: StatePaths, { guard, cwd }: Place, env: Variables): Promise<GuardSettings> {
  const { kind } = await findConfinement(guard, env, cwd);
  return kind === "unavailable" ? { ...guard, sandbox: userGuardOf(paths).sandbox } : guard;
}

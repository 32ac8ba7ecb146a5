import { join } from "node:path";
import type { RunPaths, ShellView } from "../../core/protocol/workspace.ts";
import { Guard } from "../../guard/guard.ts";
import { readPiJson } from "../../system/files.ts";
import { givenVariablesOf, type RunRecord } from "../runs/record.ts";
import type { Attempt } from "./workspace.ts";

/** Runs a worktree's set-up command in its own sandbox, with the worker's shell. Returns an error if it fails. */
export async function runSetUp(
  record: RunRecord,
  { env, signal }: Attempt,
  { paths, view, checkout }: { paths: RunPaths; view: ShellView; checkout: string },
): Promise<Error | undefined> {
  const { guard: settings, setup = "", checkTimeoutMs } = record.plan;
  const { shellPath, shellCommandPrefix } = (readPiJson(join(paths.agentDir, "settings.json")) ?? {}) as Record<
    string,
    string
  >;
  const guard = new Guard({
    run: record.id,
    paths: { ...paths, cwd: paths.root },
    settings,
    env,
    given: givenVariablesOf(record),
    workspace: async () => view as never,
    shell: shellPath,
    commandPrefix: shellCommandPrefix,
  });
  const { exitCode, tail } = await guard
    .check(setup, { timeoutMs: checkTimeoutMs, signal }, { DEPUTY_CHECKOUT: checkout })
    .finally(() => guard.close());
  if (exitCode === 0) return undefined;
  return new Error(`The worktree's set-up command failed (exit status ${exitCode}): ${setup}\n${tail}`);
}

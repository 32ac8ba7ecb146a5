import { join, relative } from "node:path";
import type { RunPaths, ShellView } from "../../core/protocol/workspace.ts";
import { shellQuote } from "../../core/text/text.ts";
import type { Variables } from "../../core/variables.ts";
import { Guard } from "../../guard/guard.ts";
import { readPiJson } from "../../system/files.ts";
import { givenVariablesOf, type RunRecord } from "../runs/record.ts";

export interface Command {
  command: string;
  cwd: string;
  variables?: Variables;
}

/** A sandbox like the worker's and with its shell, in which the service itself runs the user's commands. */
export function serviceGuard(record: RunRecord, env: Variables, paths: RunPaths, view: ShellView): Guard {
  const settings = (readPiJson(join(paths.agentDir, "settings.json")) ?? {}) as Record<string, string>;
  return new Guard({
    ...{ run: record.id, paths, env },
    settings: record.plan.guard,
    given: givenVariablesOf(record),
    workspace: async () => view as never,
    shell: settings.shellPath,
    commandPrefix: settings.shellCommandPrefix,
  });
}

/** Runs a command in its own folder, in a sandbox whose shell starts at `root`. */
export function runInFolder(
  guard: Guard,
  root: string,
  { command, cwd, variables }: Command,
  limit: Parameters<Guard["check"]>[1],
): ReturnType<Guard["check"]> {
  const enter = cwd === root ? "" : `cd ${shellQuote(`./${relative(root, cwd)}`)} || exit\n`;
  return guard.check(enter + command, limit, variables);
}

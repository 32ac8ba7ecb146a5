import { execFile } from "node:child_process";
import type { Variables } from "../core/variables.ts";
import { findProgram } from "./programs.ts";

const REWRITE_LIMIT_MS = 2000;

/**
 * Rewrites a command with `rtk rewrite`, which exits 0 or 3 on success. If rtk is missing or fails, the command is
 * returned unchanged.
 */
export function throughRtk(command: string, env: Partial<Variables>, cwd: string): Promise<string> {
  const rtk = env.RTK_DISABLED === "1" || command.includes("\0") ? undefined : findProgram("rtk", env.PATH, cwd);
  if (!rtk) return Promise.resolve(command);
  return new Promise<string>((resolve) => {
    execFile(rtk, ["rewrite", "--", command], { cwd, env, timeout: REWRITE_LIMIT_MS }, (error, output) =>
      resolve(((!error || error.code === 3) && output.trim()) || command),
    );
  }).catch(() => command);
}

import { DeputyError } from "../core/errors.ts";
import { type OtherRunner, RUNNER_TITLES } from "../core/run/runner.ts";
import type { Variables } from "../core/variables.ts";
import { findProgram } from "../system/programs.ts";
import { ClaudeDriver } from "./claude/driver.ts";
import { readClaudeSetup } from "./claude/setup.ts";
import { CodexDriver } from "./codex/driver.ts";
import { readCodexSetup } from "./codex/setup.ts";
import type { Program, Setup } from "./program.ts";

const PROGRAMS: Record<OtherRunner, Program> = {
  codex: {
    package: "@openai/codex",
    homeVariable: "CODEX_HOME",
    sessionsFolder: "sessions",
    provider: "openai",
    readSetup: readCodexSetup,
    drive: (conversation) => new CodexDriver(conversation),
  },
  claude: {
    package: "@anthropic-ai/claude-code",
    homeVariable: "CLAUDE_CONFIG_DIR",
    sessionsFolder: "projects",
    provider: "anthropic",
    readSetup: readClaudeSetup,
    drive: (conversation) => new ClaudeDriver(conversation),
  },
};

export type InstalledProgram = Program & Setup & { path: string };

/** Finds the user's own program and its login, or says which is missing. It starts nothing. */
export function findInstalled(runner: OtherRunner, env: Variables, cwd: string): InstalledProgram {
  const program = PROGRAMS[runner];
  const path = findProgram(runner, env.PATH, cwd);
  if (path) return { ...program, ...program.readSetup(env), path };
  throw new DeputyError(
    `${RUNNER_TITLES[runner]} is not installed: there is no ${runner} on the PATH, outside the project. Run "npm install -g ${program.package}".`,
  );
}

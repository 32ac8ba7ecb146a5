import { delimiter, join } from "node:path";
import { createBashToolDefinition, type SettingsManager, type ToolDefinition } from "@earendil-works/pi-coding-agent";
import { pick, type Variables } from "../core/variables.ts";

/** What Pi tells each command about the session that runs it. */
const SESSION_VARIABLE = /^(AI_AGENT|PI_(CODING_AGENT|SESSION_ID|SESSION_FILE|PROVIDER|MODEL|REASONING_LEVEL))$/;

export interface Shell {
  tool: ToolDefinition;
  /** Ends the commands that are running, and leaves the worker running. */
  interrupt(): void;
}

/** Pi's bash tool, in the caller's environment instead of the host's. */
export function createShell(cwd: string, env: Variables, agentDir: string, settings: SettingsManager): Shell {
  const callers = {
    ...pick(env, (name) => !SESSION_VARIABLE.test(name)),
    PATH: [join(agentDir, "bin"), env.PATH ?? "/usr/local/bin:/usr/bin:/bin"].join(delimiter),
  };
  const bash = createBashToolDefinition(cwd, {
    commandPrefix: settings.getShellCommandPrefix(),
    shellPath: settings.getShellPath(),
    spawnHook: (spawn) => ({
      ...spawn,
      env: { ...callers, ...pick(spawn.env, (name) => SESSION_VARIABLE.test(name)) },
    }),
  });

  let interruption = new AbortController();
  const tool: typeof bash = {
    ...bash,
    execute: (call, input, signal, ...rest) =>
      bash.execute(call, input, AbortSignal.any([interruption.signal, ...(signal ? [signal] : [])]), ...rest),
  };
  return {
    tool: tool as unknown as ToolDefinition,
    interrupt: () => {
      interruption.abort();
      interruption = new AbortController();
    },
  };
}

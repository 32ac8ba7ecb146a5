import { type BashOperations, createBashToolDefinition, type ToolDefinition } from "@earendil-works/pi-coding-agent";
import { LONGEST_TIMER_MS } from "../../core/text/duration.ts";
import { pick, type Variables } from "../../core/variables.ts";
import type { Guard } from "../../guard/guard.ts";
import { throughRtk } from "../../system/rtk.ts";
import { CommandOutput } from "./command-output.ts";
import { asAnyTool } from "./file-tools.ts";

/** What Pi tells each command about the session that runs it. */
const SESSION_VARIABLE = /^(AI_AGENT|PI_(CODING_AGENT|SESSION_ID|PROVIDER|MODEL|REASONING_LEVEL))$/;

type ExecOptions = Parameters<BashOperations["exec"]>[2];

export interface Shell {
  tool: ToolDefinition;
  /** Ends the commands that are running, and leaves the worker running. */
  interrupt(): void;
}

/** Pi's bash tool, with its commands run in the run's sandbox. With `rtkEnv` they first go through rtk. */
export function createShell(cwd: string, guard: Guard, commandPrefix: string | undefined, rtkEnv?: Variables): Shell {
  let interruption = new AbortController();

  // Pi tells an abort and a timeout from other failures by these messages.
  const exec = async (
    command: string,
    { signal, timeout, env = {} }: ExecOptions,
    output: CommandOutput,
  ): ReturnType<BashOperations["exec"]> => {
    const [mask] = command.includes("[secret:") ? (guard.masker().masksIn(command)[0] ?? []) : [];
    if (mask)
      throw new Error(
        `Refused: ${mask} only stands for a secret, so the command would use or save the wrong text. The edit tool can keep it in its file.`,
      );
    const stopped = AbortSignal.any([interruption.signal, ...(signal ? [signal] : [])]);
    const overdue = new AbortController();
    const timer =
      timeout && timeout > 0
        ? setTimeout(() => overdue.abort(), Math.min(timeout * 1000, LONGEST_TIMER_MS))
        : undefined;
    const variables = pick(env, (name) => SESSION_VARIABLE.test(name));
    const exitCode = await guard
      .run(command, {
        onData: (data) => output.write(data),
        onSkipped: (bytes) => output.skip(bytes),
        variables,
        signal: AbortSignal.any([stopped, overdue.signal]),
      })
      .finally(() => clearTimeout(timer));
    if (stopped.aborted) throw new Error("aborted");
    if (overdue.signal.aborted) throw new Error(`timeout:${timeout}`);
    return { exitCode };
  };

  const bash = createBashToolDefinition(cwd, { commandPrefix });
  const execute: typeof bash.execute = async (call, input, ...rest) => {
    const output = new CommandOutput(guard.policy.paths.logs);
    const operations: BashOperations = {
      exec: (command, _folder, options) =>
        exec(command, options, output).finally(() => options.onData(Buffer.from(output.end()))),
    };
    const result = await createBashToolDefinition(cwd, { commandPrefix, operations }).execute(
      call,
      rtkEnv ? { ...input, command: await throughRtk(input.command, rtkEnv, cwd) } : input,
      ...rest,
    );
    Object.assign(result.structuredContent ?? {}, output.forScripts);
    return result;
  };

  return {
    tool: asAnyTool({ ...bash, execute }),
    interrupt: () => {
      interruption.abort();
      interruption = new AbortController();
    },
  };
}

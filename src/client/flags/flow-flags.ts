import type { Command } from "commander";
import { DeputyError, messageOf } from "../../core/errors.ts";
import type { FlowSettings } from "../../core/protocol/api.ts";
import { backgroundOption, envOption, modelOption, parseAmount, thinkingOption, timeoutOption } from "./options.ts";
import type { StartFlags } from "./run-flags.ts";

export type FlowFlags = StartFlags & Omit<FlowSettings, "args"> & { args?: string };

export function withFlowOptions(command: Command): Command {
  return command
    .argument("[flow]", "the path of a script, or the name of a saved one (default: list them)")
    .argument("[text...]", "what the script gets as args, if that is plain text")
    .option("--args <json>", "what the script gets as args")
    .option("--name <name>", "running it again under this name reuses the steps that are unaffected")
    .option("--max-cost <usd>", "for all steps together", parseAmount)
    .option("--max-steps <n>", "default: 20000", parseAmount)
    .addOption(modelOption())
    .addOption(thinkingOption())
    .option("--cwd <folder>", "where the steps work")
    .addOption(envOption())
    .option("--approve", "trust the project's flows, agents, config and extensions for this flow")
    .addOption(backgroundOption())
    .addOption(timeoutOption());
}

export function flowSettingsOf(flow: string, words: string[], flags: FlowFlags): FlowSettings {
  const { bg, timeout, json, args, ...settings } = flags;
  if (args === undefined) return { ...settings, flow, args: words.length > 0 ? words.join(" ") : undefined };
  if (words.length > 0) throw new DeputyError("Give --args or plain text, but not both.");
  try {
    return { ...settings, flow, args: JSON.parse(args) };
  } catch (error) {
    throw new DeputyError(`--args is not JSON: ${messageOf(error)}. Plain text goes after the flow's name.`);
  }
}

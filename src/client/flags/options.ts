import { type Command, InvalidArgumentError, Option } from "commander";
import type { Budget } from "../../core/run/budget.ts";
import { THINKING_LEVELS } from "../../core/run/run.ts";
import { parseDuration } from "../../core/text/duration.ts";
import type { Variables } from "../../core/variables.ts";

export const timeoutOption = (): Option =>
  new Option("--timeout <duration>", "stop waiting after 30s, 10m, …; the run goes on").argParser(parseDuration);

export const modelOption = (): Option =>
  new Option("--model <id>", "a model as Pi takes it, or an alias, with an optional :thinking");

export const thinkingOption = (): Option =>
  new Option("--thinking <level>", "how hard the model thinks").choices(THINKING_LEVELS);

export const agentOption = (): Option => new Option("--agent <name>", "who does it (default: general)");

export const toolsOption = (): Option =>
  new Option("--tools <a,b>", "replace the agent's tools, or change them with +name and -name").argParser((list) => [
    list,
  ]);

export const filesOption = (): Option =>
  new Option("--files <glob>", "what a writer may change; repeatable").argParser(repeated);

export const worktreeOption = (): Option =>
  new Option("--worktree", "work in a git worktree, and leave the changes for deputy apply");

export const backgroundOption = (): Option =>
  new Option("--bg", "print the run's id and do not wait").conflicts("timeout");

export const envOption = (): Option =>
  new Option("--env <K=V>", "a variable for the worker's shell; repeatable").argParser(
    (pair, before: Variables = {}) => {
      const [, name, value = ""] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
      if (name === undefined) throw new InvalidArgumentError("Write it as NAME=value.");
      return { ...before, [name]: value };
    },
  );

export function repeated(value: string, before: string[] = []): string[] {
  return [...before, value];
}

export function parseAmount(text: string): number {
  if (!/^\$?\d+(\.\d+)?$|^\$?\.\d+$/.test(text)) throw new InvalidArgumentError("Give a number of 0 or more.");
  return Number(text.replace("$", ""));
}

export type BudgetFlags = Pick<Budget, "maxTurns" | "maxToolCalls" | "maxCost"> & {
  maxTime?: number;
  maxSilence?: number;
};

export function withBudgetOptions(command: Command): Command {
  return command
    .option("--max-turns <n>", "end as partial after so many turns; 0 is no limit", parseAmount)
    .option("--max-tool-calls <n>", "the same for tool calls", parseAmount)
    .option("--max-time <duration>", "the same for working time", parseDuration)
    .option("--max-cost <usd>", "the same for cost", parseAmount)
    .option("--max-silence <duration>", "ask again when no token comes for so long (default: 10m)", parseDuration);
}

import { type Command, Option } from "commander";
import { DeputyError } from "../../core/errors.ts";
import type { RunSettings } from "../../core/protocol/api.ts";
import type { Budget } from "../../core/run/budget.ts";
import { RUNNERS } from "../../core/run/runner.ts";
import { readJsonFile } from "../../system/input-files.ts";
import {
  agentOption,
  type BudgetFlags,
  backgroundOption,
  envOption,
  filesOption,
  modelOption,
  parseAmount,
  repeated,
  thinkingOption,
  timeoutOption,
  toolsOption,
  withBudgetOptions,
  worktreeOption,
} from "./options.ts";

export interface StartFlags extends BudgetFlags {
  bg?: boolean;
  timeout?: number;
  json?: boolean;
}

export type RunFlags = StartFlags &
  Omit<RunSettings, "tools" | "rewrite"> & { tools?: string[] | false; dryRun?: boolean };

/** The flags of `deputy run`, `deputy map`, `/run` and `/parallel`. `locate` gives the path of a file that one names. */
export function withRunOptions(command: Command, locate = (path: string) => path): Command {
  const readJson = (path: string): unknown => readJsonFile(locate(path));
  // Commander keeps both flags in one value, so it cannot tell that both were given.
  const toolFlags = new Set<string>();
  const withOwn = command
    .addOption(agentOption())
    .addOption(new Option("--runner <name>", "the program that does it (default: pi)").choices(RUNNERS))
    .addOption(modelOption())
    .addOption(thinkingOption())
    .addOption(toolsOption())
    .option("--no-tools", "text in, text out")
    .on("option:tools", () => toolFlags.add("--tools"))
    .on("option:no-tools", () => toolFlags.add("--no-tools"))
    .hook("preAction", () => {
      if (toolFlags.size > 1) throw new DeputyError("--tools and --no-tools contradict each other. Give one.");
    })
    .option("--cwd <dir>", "the folder to work in")
    .addOption(envOption())
    .option("--name <name>", "a name to call the run by; the same run twice is one run")
    .option(
      "--after <run>",
      "start when that run is done, with its answer and its unapplied files; repeatable",
      repeated,
    )
    .addOption(filesOption())
    .addOption(worktreeOption())
    .option("--base <run|rev>", "start the worktree from this run's files, or from this revision")
    .option("--setup <command>", "run this in the worktree before the worker starts")
    .option("--verify <command>", "the run is done only if this passes; repeatable", repeated)
    .option("--escalate <model>", "the model that takes over if it still fails, or if the worker is in a loop")
    .option("--schema <file>", "a JSON Schema that the answer must fit", readJson)
    .option("--packet <file>", "a work packet, instead of or beside the task", readJson)
    .option("--pool <name>", "wait for a slot in a named pool of the config")
    .option("--remote", "run it on a node of the cluster")
    .option("--no-remote", "run it here, although its agent is remote")
    .option("--on <label>", "run it on a node that has this label")
    .option("--approve", "trust the project's agents, config and extensions for this run")
    .option("--own-process", "do not share a host with other runs")
    .option("--dry-run", "show what would run, and start no run")
    .addOption(backgroundOption())
    .addOption(timeoutOption());
  return withBudgetOptions(withOwn);
}

export function withContestOptions(command: Command): Command {
  return command
    .option("--best-of <n>", "run so many candidates in worktrees; the first to pass --verify wins", parseAmount)
    .option("--models <a,b>", "the candidates' models, in turn", (list, before: string[] = []) => [
      ...before,
      ...list.split(","),
    ])
    .option("--score <command>", "the candidate for which this prints the highest number wins")
    .option("--judge <agent>", "this agent picks among the candidates that passed");
}

type Settings<Flags> = Omit<Flags, "bg" | "timeout" | "json" | "maxTime" | "maxSilence"> & Budget;

export function settingsOf<Flags extends StartFlags>(flags: Flags): Settings<Flags> {
  const { bg, timeout, json, maxTime, maxSilence, ...rest } = flags;
  return { ...rest, maxTimeMs: maxTime, maxSilenceMs: maxSilence };
}

export function optionsOf(flags: RunFlags): Omit<RunSettings, "rewrite"> {
  const { dryRun, tools, ...settings } = settingsOf(flags);
  return { ...settings, tools: tools === false ? [] : tools };
}

import { homedir } from "node:os";
import { resolve } from "node:path";
import type { AutocompleteItem } from "@earendil-works/pi-tui";
import { Command } from "commander";
import type { BenchOptions } from "../client/bench.ts";
import { type BenchFlags, benchOptionsOf, withBenchOptions } from "../client/flags/bench-flags.ts";
import { type FlowFlags, flowSettingsOf, withFlowOptions } from "../client/flags/flow-flags.ts";
import { optionsOf, type RunFlags, withContestOptions, withRunOptions } from "../client/flags/run-flags.ts";
import type { RunOptions } from "../client/index.ts";
import { DeputyError } from "../core/errors.ts";
import type { FlowSettings } from "../core/protocol/api.ts";
import { expandHome } from "../system/locations.ts";
import { CommandSplitter, type Flag, type Step } from "./split-command.ts";

/** These say how to wait, so they cannot differ between the steps of one command. */
const COMMAND_FLAGS = ["--bg", "--timeout", "--dry-run"];

export interface ParsedCommand extends Pick<RunFlags, "bg" | "timeout" | "dryRun"> {
  runs: RunOptions[];
  warnings: string[];
}

/** Commander keeps what it has parsed, so each step gets a new one. */
function flagParser(locate?: (path: string) => string): Command {
  return throwing(withContestOptions(withRunOptions(new Command(), locate)));
}

function throwing(command: Command): Command {
  return command
    .configureOutput({ outputError: () => {} })
    .exitOverride(({ message }) => {
      throw new DeputyError(message.replace(/^error: /, ""));
    })
    .action(() => {});
}

/** Reads what follows `/run` or `/parallel`. Paths are relative to `cwd`. */
export function parseCommand(name: "run" | "parallel", line: string, cwd: string): ParsedCommand {
  const hasSteps = name === "parallel";
  const message = hasSteps
    ? 'Give each step an agent and a task: /parallel [FLAGS] AGENT "TASK" -> AGENT "TASK"'
    : "Give an agent and a task: /run AGENT [FLAGS] TASK";
  const steps = new CommandSplitter(flagParser().options, { hasSteps, message }).split(line);
  const locate = (path: string): string => resolve(cwd, expandHome(path, { HOME: homedir() }));
  const parsed = flagsBySteps(steps).map((flags) => flagsOf<RunFlags>(flagParser(locate), flags));
  const runs = steps.map(({ agent, task }, place): RunOptions => {
    const options = optionsOf(parsed[place] ?? {});
    if (agent && options.agent)
      throw new DeputyError(`Name the agent once: as ${agent}, or with --agent before all else.`);
    if (task.trim() === "" && !options.packet) throw new DeputyError(message);
    return { agent, ...options, cwd: options.cwd && locate(options.cwd), task: task || undefined };
  });
  const warnings = steps.flatMap(({ embedded }) =>
    embedded ? `${embedded} is read as part of the task. As a flag, it goes before the task.` : [],
  );
  const { bg, timeout, dryRun } = parsed[0] ?? {};
  return { runs, warnings, bg, timeout, dryRun };
}

/** Reads what follows `/flow`. */
export function parseFlow(line: string): FlowSettings & Pick<RunFlags, "bg" | "timeout"> {
  const parser = throwing(withFlowOptions(new Command()));
  const usage = { hasSteps: false, message: "Name a flow: /flow NAME [FLAGS] [TEXT]" };
  const [{ before, agent: flow = "", own, task, after }] = new CommandSplitter(parser.options, usage).split(line) as [
    Step,
  ];
  const flags = flagsOf<FlowFlags>(parser, [...before, ...own, ...after]);
  return { ...flowSettingsOf(flow, task ? [task] : [], flags), bg: flags.bg, timeout: flags.timeout };
}

export const BENCH_USAGE = '/bench [MODEL...] ["PROMPT"] [--models A,B] [--concurrency N] [--timeout 2m] [--json]';

/** Reads what follows `/bench`. Bare words are models, unless `--models` names those and no prompt is in quotes. */
export function parseBench(line: string): BenchOptions & Pick<BenchFlags, "json"> {
  const parser = throwing(withBenchOptions(new Command()).option("--json"));
  const usage = { hasSteps: false, message: `Give one prompt at most: ${BENCH_USAGE}` };
  const { flags: typed, words, texts } = new CommandSplitter(parser.options, usage).splitWords(line);
  if (texts.length > 1) throw new DeputyError(usage.message);
  const flags = flagsOf<BenchFlags>(parser, typed);
  const options =
    flags.models && texts.length === 0
      ? benchOptionsOf(words.join(" ") || undefined, flags)
      : benchOptionsOf(texts[0], { ...flags, models: [...words, ...(flags.models ?? [])] });
  return { ...options, json: flags.json };
}

function flagsOf<Flags extends object>(parser: Command, typed: Flag[]): Flags {
  const args = typed.map(({ argument }) => argument);
  return parser.parse(args, { from: "user" }).opts<Flags>();
}

/** Flags at either end of the command hold for every step, and a step's own override them. */
function flagsBySteps(steps: Step[]): Flag[][] {
  const [first, last] = [steps[0]?.before ?? [], steps.at(-1)?.after ?? []];
  if (steps.length === 1) return steps.map(({ own }) => [...first, ...own, ...last]);
  const unclear = steps.slice(0, -1).flatMap(({ after }) => after)[0];
  if (unclear)
    throw new DeputyError(`Put ${unclear.name} before a step's task for that step, or at the end for every step.`);
  const shared = [...first, ...last];
  if (shared.some(({ name }) => name === "--name"))
    throw new DeputyError("A name belongs to one run. Put --name between a step's agent and its task.");
  const own = steps.map((step, place) => [...(place > 0 ? step.before : []), ...step.own]);
  const misplaced = own
    .slice(1)
    .flat()
    .find(({ name }) => COMMAND_FLAGS.includes(name));
  if (misplaced) throw new DeputyError(`${misplaced.name} holds for the whole command. Put it first or last.`);
  return own.map((flags) => [...shared, ...flags]);
}

/** Whether the next word after `line` is an agent's name. */
export function expectsAgent(line: string, hasSteps: boolean): boolean {
  const splitter = new CommandSplitter(flagParser().options, { hasSteps, message: "" });
  const step = hasSteps ? line.replace(/^.*\s->\s/s, "") : line;
  const [flags, rest] = splitter.flagsAt(step.trimStart());
  const isAgentsValue = /(^|\s)--(agent|judge)\s+$/.test(line);
  return isAgentsValue || (rest === "" && !flags.some(({ name, mistake }) => mistake || name === "--agent"));
}

/** None once a flag is whole, because Enter would pick from the list and not send the command. */
export function flagsStartingWith(start: string): AutocompleteItem[] {
  const options = flagParser().options.filter(({ long }) => long?.startsWith(start));
  if (options.some(({ long }) => long === start)) return [];
  return options.map(({ long = "", flags, description }) => ({ value: long, label: flags, description }));
}

import type { Command } from "commander";
import {
  connect,
  type Deputy,
  type Preview,
  type ResumeSettings,
  type Run,
  type RunOptions,
} from "../../client/index.ts";
import type { RunSettings } from "../../core/api.ts";
import type { Budget } from "../../core/budget.ts";
import { DeputyError } from "../../core/errors.ts";
import { labelOf } from "../../core/run.ts";
import { inert } from "../../core/text.ts";
import { withBoard } from "../board.ts";
import { readJsonFile, readTask } from "../input.ts";
import {
  type BudgetFlags,
  backgroundOption,
  envOption,
  jsonOption,
  modelOption,
  repeated,
  thinkingOption,
  timeoutOption,
  withBudgetOptions,
} from "../options.ts";
import { fields, note, paint, print, printJson, warn } from "../output.ts";
import { attend, interruptSignal, reportResults, type WaitFlags } from "../results.ts";

interface StartFlags extends WaitFlags, BudgetFlags {
  bg?: boolean;
}

type RunFlags = StartFlags & Omit<RunSettings, "tools"> & { tools?: string[] | false; dryRun?: boolean };

export function addRunCommands(program: Command): void {
  withBudgetOptions(program.command("run"))
    .description("give a task to an agent and print its answer")
    .argument("[task...]", "the task, and @files to send with it; piped input is added")
    .option("--agent <name>", "who does it (default: general)")
    .addOption(modelOption())
    .addOption(thinkingOption())
    .option("--tools <a,b>", "replace the agent's tools, or change them with +name and -name", (list) => [list])
    .option("--no-tools", "text in, text out")
    .hook("preAction", () => {
      if (process.argv.includes("--no-tools") && process.argv.some((arg) => /^--tools(=|$)/.test(arg))) {
        throw new DeputyError("--tools and --no-tools contradict each other. Give one.");
      }
    })
    .option("--cwd <dir>", "the folder to work in")
    .addOption(envOption())
    .option("--name <name>", "a name to call the run by; the same run twice is one run")
    .option("--after <run>", "start when that run is done, with its answer; repeatable", repeated)
    .option("--files <glob>", "what a writer may change; repeatable", repeated)
    .option("--worktree", "work in a git worktree, and leave the changes for deputy apply")
    .option("--base <rev>", "start the worktree from this revision instead of what you see")
    .option("--verify <command>", "the run is done only if this passes; repeatable", repeated)
    .option("--escalate <model>", "the model that takes over if it still fails")
    .option("--schema <file>", "a JSON Schema that the answer must fit", readJsonFile)
    .option("--packet <file>", "a work packet, instead of or beside the task", readJsonFile)
    .option("--pool <name>", "wait for a slot in a named pool of the config")
    .option("--own-process", "do not share a host with other runs")
    .option("--dry-run", "show what would run, and start no run")
    .addOption(backgroundOption())
    .addOption(timeoutOption())
    .addOption(jsonOption())
    .action(run);

  withBudgetOptions(program.command("resume"))
    .description("continue an ended run in the same Pi session, and print the new answer")
    .argument("<run>")
    .argument("[text...]", "the follow-up (default: carry on)")
    .addOption(modelOption())
    .addOption(thinkingOption())
    .addOption(envOption())
    .addOption(backgroundOption())
    .addOption(timeoutOption())
    .addOption(jsonOption())
    .action(async (reference: string, words: string[], flags: StartFlags & ResumeSettings) => {
      if (words.some((word) => /^@\S+$/.test(word))) {
        throw new DeputyError("A follow-up takes no @file. Name the file in it, and the worker reads it.");
      }
      const deputy = connectAsShell();
      const signal = interruptSignal();
      await follow(
        deputy,
        await deputy.resume(reference, { ...settingsOf(flags), text: words.join(" ") }),
        flags,
        signal,
      );
    });

  program
    .command("wait")
    .description("wait for runs and print their answers")
    .argument("[run...]")
    .option("--all", "every live run, and this project's results that nobody has collected")
    .addOption(timeoutOption())
    .addOption(jsonOption())
    .action(wait);
}

/** The commands of one shell or script are one caller, so a loop of them cannot crowd out another terminal. */
function connectAsShell(): Deputy {
  return connect({ caller: `shell ${process.ppid}` });
}

type Settings<Flags> = Omit<Flags, "bg" | "timeout" | "json" | "maxTime" | "maxSilence"> & Budget;

function settingsOf<Flags extends StartFlags>({
  bg,
  timeout,
  json,
  maxTime,
  maxSilence,
  ...rest
}: Flags): Settings<Flags> {
  return { ...rest, maxTimeMs: maxTime, maxSilenceMs: maxSilence };
}

async function run(words: string[], flags: RunFlags): Promise<void> {
  const { dryRun, tools, ...settings } = settingsOf(flags);
  const options = { ...settings, tools: tools === false ? [] : tools, ...(await readTask(words)) };
  const deputy = connectAsShell();
  if (dryRun) return printPreview(await previewWithoutTrace(deputy, options), flags.json);

  const signal = interruptSignal();
  const { existed, ...started } = await deputy.start({ ...options, signal });
  if (existed)
    note(`${labelOf(started)} is run ${started.id} from ${started.createdAt}. It is not started again.`, "yellow");
  await follow(deputy, started, flags, signal);
}

async function follow(deputy: Deputy, started: Run, flags: StartFlags, signal: AbortSignal): Promise<void> {
  if (!flags.json) warn(started.warnings);
  if (flags.bg && !signal.aborted) return flags.json ? printJson(started) : print(started.id);
  // Whoever captures stderr and then kills this process can still find the run.
  if (!process.stderr.isTTY && !flags.json) note(`${started.id} started · ${started.agent} · ${started.model}`);
  const [result = started] = await attend(deputy, [started.id], signal, flags.timeout);
  reportResults(result, flags, started.warnings);
}

async function wait(references: string[], flags: WaitFlags & { all?: boolean }): Promise<void> {
  if (references.length > 0 === Boolean(flags.all)) throw new DeputyError("Name the runs to wait for, or pass --all.");
  const deputy = connect();
  const wanted = flags.all ? await deputy.outstanding() : references;
  if (wanted.length === 0) note("There is nothing to wait for.");
  const runs = await withBoard(deputy, wanted, deputy.wait(wanted, { timeoutMs: flags.timeout }));
  reportResults(references.length === 1 && runs[0] ? runs[0] : runs, flags);
}

/** Only Pi can say which model is meant. If a service had to start to ask it, that service goes again. */
async function previewWithoutTrace(deputy: Deputy, options: RunOptions): Promise<Preview> {
  const { pid } = await deputy.serviceStatus();
  return await deputy.preview(options).finally(() => pid ?? deputy.stopService({ onlyIfIdle: true }));
}

function printPreview(preview: Preview, json: boolean | undefined): void {
  if (json) {
    printJson(preview);
    return;
  }
  warn(preview.warnings);
  const rows = [
    ["agent", preview.agent],
    ["model", preview.thinking ? `${preview.model}:${preview.thinking}` : preview.model],
    ["then", preview.fallbacks.join(", ")],
    [
      "budget",
      Object.entries(preview.budget)
        .map(([limit, amount]) => `${limit} ${amount}`)
        .join(", "),
    ],
    ["pool", preview.pool ?? ""],
    ["tools", preview.tools.join(", ") || "none"],
    ["folder", preview.cwd],
    ["may change", preview.files.join(", ")],
    ["worktree", preview.worktree === true ? "a new one" : preview.worktree || ""],
    ["verify", preview.verify.join("; ")],
    ["escalate", preview.escalate ?? ""],
    ["host", preview.ownProcess ? "its own" : "shared"],
  ];
  print(fields(rows));
  const sections = {
    variables: preview.variables.join(" "),
    instructions: preview.instructions,
    prompt: preview.prompt,
  };
  for (const [title, text] of Object.entries(sections)) print(["", paint("dim", title), inert(text)]);
}

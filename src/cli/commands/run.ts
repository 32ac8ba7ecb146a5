import type { Command } from "commander";
import {
  backgroundOption,
  envOption,
  modelOption,
  repeated,
  thinkingOption,
  timeoutOption,
  withBudgetOptions,
} from "../../client/flags/options.ts";
import {
  optionsOf,
  type RunFlags,
  type StartFlags,
  settingsOf,
  withContestOptions,
  withRunOptions,
} from "../../client/flags/run-flags.ts";
import { connect, type Deputy, type ResumeSettings, type Run } from "../../client/index.ts";
import { DeputyError } from "../../core/errors.ts";
import { labelOf } from "../../core/run/run.ts";
import { followBatch } from "../batch-report.ts";
import { showDialogs } from "../dialogs.ts";
import { dryRun } from "../dry-run.ts";
import { readTask } from "../input.ts";
import { withLiveTable } from "../live-table.ts";
import { note, print, printJson, warn } from "../output.ts";
import { interruptSignal, notePause, reportResults, type WaitFlags, waitOrCancel } from "../results.ts";
import { connectAsShell } from "../shell-caller.ts";

export function addRunCommands(program: Command): void {
  withContestOptions(withRunOptions(program.command("run")))
    .description("give a task to an agent and print its answer")
    .argument("[task...]", "the task, and @files to send with it; piped input is added")
    .action(run);

  withBudgetOptions(program.command("resume"))
    .description("continue an ended run in the same Pi session, and print the new answer")
    .argument("<run>")
    .argument("[text...]", "the follow-up (default: carry on)")
    .addOption(modelOption())
    .addOption(thinkingOption())
    .addOption(envOption())
    .option("--after <run>", "wait for that run, and hand over its answer; repeatable", repeated)
    .option("--verify <command>", "replace the run's checks; repeatable", repeated)
    .option("--score <command>", "replace the score command of a contest that nothing has won")
    .addOption(backgroundOption())
    .addOption(timeoutOption())
    .action(async (reference: string, words: string[], flags: StartFlags & ResumeSettings) => {
      if (words.some((word) => /^@\S+$/.test(word))) {
        throw new DeputyError("A follow-up takes no @file. Name the file in it, and the worker reads it.");
      }
      const deputy = connectAsShell();
      const signal = interruptSignal();
      const resumed = await deputy.resume(reference, {
        ...settingsOf(flags),
        text: words.join(" "),
        onPause: notePause,
      });
      await follow(deputy, resumed, flags, signal);
    });

  program
    .command("wait")
    .description("wait for runs and print their answers")
    .argument("[run...]")
    .option("--all", "every live run, and this project's results that nobody has collected")
    .addOption(timeoutOption())
    .action(wait);
}

async function run(words: string[], flags: RunFlags): Promise<void> {
  const options = { ...optionsOf(flags), ...(await readTask(words)) };
  const deputy = connectAsShell();
  if (flags.dryRun) return await dryRun(deputy, () => deputy.preview(options), flags.json);

  const signal = interruptSignal();
  const { existed, ...started } = await deputy.start({ ...options, signal });
  if (existed)
    note(`${labelOf(started)} is run ${started.id} from ${started.createdAt}. It is not started again.`, "yellow");
  await follow(deputy, started, flags, signal);
}

export async function follow(deputy: Deputy, started: Run, flags: StartFlags, signal: AbortSignal): Promise<void> {
  if (!flags.json) warn(started.warnings);
  if (flags.bg && !signal.aborted) return flags.json ? printJson(started) : print(started.id);
  // Print the id now, so that a caller that kills this process can still find the run.
  if (!process.stderr.isTTY && !flags.json) note(`${started.id} started · ${started.agent} · ${started.model}`);
  const [result = started] = await waitOrCancel(deputy, [started.id], signal, flags.timeout);
  reportResults(result, flags, started.warnings);
}

async function wait(references: string[], flags: WaitFlags & { all?: boolean }): Promise<void> {
  if (references.length > 0 === Boolean(flags.all)) throw new DeputyError("Name the runs to wait for, or pass --all.");
  const deputy = connect();
  const [name = "", another] = references;
  const members = flags.all || another ? [] : await deputy.members(name);
  if (members.length > 0) return await followBatch(deputy, { name, runs: members, refused: [] }, flags);
  const wanted = flags.all ? await deputy.outstanding() : references;
  if (wanted.length === 0) note("There is nothing to wait for.");
  showDialogs(deputy, wanted);
  const runs = await withLiveTable(
    deputy,
    wanted,
    deputy.wait(wanted, { timeoutMs: flags.timeout, onPause: notePause }),
  );
  reportResults(references.length === 1 && runs[0] ? runs[0] : runs, flags);
}

import type { Command } from "commander";
import { envOption, repeated } from "../../client/flags/options.ts";
import { type ApplySettings, type CleanSettings, connect, type ReserveSettings } from "../../client/index.ts";
import type { EndedRun } from "../../core/run/run.ts";
import { parseDuration } from "../../core/text/duration.ts";
import { oneLine, stripControls } from "../../core/text/text.ts";
import { showDialogs } from "../dialogs.ts";
import { printLanding } from "../landing-report.ts";
import { EXIT, fields, type JsonFlag, note, print, printJson } from "../output.ts";
import { notePause } from "../results.ts";
import { connectAsShell } from "../shell-caller.ts";

export function addChangeCommands(program: Command): void {
  program
    .command("diff")
    .description("print what an ended run changed, as a patch")
    .argument("<run>")
    .option("--stat", "only count the changed lines of each file")
    .action(async (reference: string, { json, stat }: JsonFlag & { stat?: boolean }) => {
      const patch = await connect().diff(reference, { stat });
      if (json) printJson({ diff: patch.toString() });
      else process.stdout.write(process.stdout.isTTY ? stripControls(patch.toString()) : patch);
    });

  program
    .command("apply")
    .description("merge the changes of runs into your working tree, in order; each lands whole or not at all")
    .argument("<run...>")
    .option(
      "--verify <command>",
      "check the combined result first, and hold back what breaks it; repeatable",
      (command, before?: string[] | false) => repeated(command, before || []),
    )
    .option("--no-verify", "do not run the runs' own checks on the combined result")
    .option("--resolve", "hand a conflict or a failed check back to the run's own worker")
    .option("--markers", "write conflicts into your files, with markers")
    .option("--commit", "make a commit for each run")
    .option("--force", "also take work that failed its check, or a rewrite that lost much of its file")
    .action(
      async (
        references: string[],
        { json, verify, ...settings }: JsonFlag & Omit<ApplySettings, "verify"> & { verify?: string[] | false },
      ) => {
        const deputy = connectAsShell();
        if (settings.resolve) showDialogs(deputy, references);
        const landing = await deputy.apply(references, {
          ...settings,
          verify: verify === false ? [] : verify,
          onPause: notePause,
        });
        printLanding(landing, "apply", { json });
        if (landing.conflicts.length > 0 && (await deputy.get(references)).some(({ isRewrite }) => isRewrite))
          note("To rewrite those files as they are now, give the same deputy map command again.");
      },
    );

  program
    .command("undo")
    .description("take the changes of runs back out of your working tree; without a run, those of the last apply")
    .argument("[run...]")
    .action(async (references: string[], flags: JsonFlag) => {
      const landing = await connect().undo(references.length > 0 ? references : undefined);
      printLanding(landing, "undo", flags);
      if (landing.changed.length === 0 || flags.json || references.length === 0) return;
      const runs = (await connect().get(references)) as EndedRun[];
      const force = runs.some((run) => run.needsForce) ? " --force" : "";
      // Applying a flow covers only the steps that were done when its script last ran.
      const flow = runs.find((run) => run.flow && (run.attempt > 1 || run.outcome !== "done" || run.doubts.length > 0));
      const advice = flow
        ? `"deputy apply STEP" brings back those of a step. "deputy logs ${flow.id}" names the steps.`
        : `"deputy apply ${references.join(" ")}${force}" brings them all back.`;
      note(`If any of these changes were yours, ${advice}`);
    });

  program
    .command("discard")
    .description("delete runs whose unapplied work you do not want")
    .argument("<run...>")
    .action(async (references: string[], { json }: JsonFlag) => {
      const results = await connect().discard(references);
      if (results.some(({ left }) => left)) process.exitCode = EXIT.notDone;
      if (json) printJson(results);
      else print(results.map(({ run, left }) => oneLine(`${run}: ${left ?? "discarded."}`, 2000)));
    });

  program
    .command("reserve")
    .description("claim a name, a worktree, variables, a note and a log, for deputy run --name")
    .argument("<name>")
    .option("--cwd <dir>", "the folder that the run will work in")
    .option("--base <rev>", "the commit to start from (default: what you see now)")
    .addOption(envOption())
    .option("--note <path>", "a file outside the worktree that the worker may write ($DEPUTY_NOTE)")
    .option("--log <path>", "another, for its log ($DEPUTY_LOG)")
    .option("--refresh", "move an existing reservation onto your files as they are now")
    .action(async (name: string, { json, ...settings }: JsonFlag & ReserveSettings) => {
      const { variables, renamed, ...reservation } = await connect().reserve(name, settings);
      if (renamed) note(`An earlier ${name} left files, which are now: ${renamed.join(", ")}`);
      if (json) printJson({ ...reservation, variables, renamed });
      else print(fields([...Object.entries(reservation), ["variables", Object.keys(variables).join(" ")]]));
    });

  program
    .command("clean")
    .description("remove finished worktrees and old runs, or one run; work that was never applied stays")
    .argument("[run]")
    .option("--older-than <duration>", "the age at which a run is old (default: 30d)", parseDuration)
    .option("--discard", "also delete the named run's work")
    .option("--dry-run", "say what would be removed and left, and change nothing")
    .action(clean);
}

async function clean(run: string | undefined, flags: JsonFlag & CleanSettings & { olderThan?: number }): Promise<void> {
  const { json, olderThan, discard, dryRun } = flags;
  const results = await connect().clean({ run, olderThanMs: olderThan, discard, dryRun });
  if (json) return printJson(run === undefined || results.length > 1 ? results : results[0]);
  const verb = dryRun ? "Would remove" : "Removed";
  if (results.length === 0) note("There is no run or worktree to clean.");
  if (run === undefined) note(`${verb} the caches, the spare copies and any expired checkpoints.`);
  for (const { run: label, removed, left = "" } of results) {
    const things = removed
      .map((thing) => `the ${thing}`)
      .join(", ")
      .replace(/, (?=[^,]*$)/, " and ");
    const removal = things && `${verb} ${things}.`;
    print(oneLine(`${label}: ${removal} ${left}`, 2000));
  }
}

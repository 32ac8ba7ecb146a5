import type { Command } from "commander";
import { type CleanSettings, connect, type ReserveSettings } from "../../client/index.ts";
import { parseDuration } from "../../core/text/duration.ts";
import { oneLine, stripControls } from "../../core/text/text.ts";
import { describeChange } from "../describe.ts";
import { envOption, jsonOption } from "../options.ts";
import { EXIT, fields, type JsonFlag, note, print, printJson } from "../output.ts";

export function addChangeCommands(program: Command): void {
  program
    .command("diff")
    .description("print what an ended run changed, as a patch")
    .argument("<run>")
    .addOption(jsonOption())
    .action(async (reference: string, { json }: JsonFlag) => {
      const patch = await connect().diff(reference);
      if (json) printJson({ diff: patch.toString() });
      else process.stdout.write(process.stdout.isTTY ? stripControls(patch.toString()) : patch);
    });

  const landings = [
    [
      "apply",
      "merge the changes of a worktree run or a rewrite into your working tree, all or none",
      "They conflict with changes in",
    ],
    ["undo", "take a run's changes back out of your working tree, all or none", "The same lines have changed since in"],
  ] as const;
  for (const [direction, description, obstacle] of landings) {
    program
      .command(direction)
      .description(description)
      .argument("<run>")
      .addOption(jsonOption())
      .action(async (reference: string, { json }: JsonFlag) => {
        const landing = await connect()[direction](reference);
        if (landing.conflicts.length > 0) process.exitCode = EXIT.notDone;
        if (json) printJson(landing);
        else if (landing.conflicts.length > 0)
          note(
            `${landing.changed.length > 0 ? "Only some runs of the batch went through" : "Nothing was changed"}. ${obstacle}: ${landing.conflicts.join(", ")}`,
            "red",
          );
        else if (landing.changed.length === 0 && !landing.notes) note(`There is nothing to ${direction}.`);
        if (!json && landing.changed.length > 0) print(landing.changed.map(describeChange));
        for (const text of json ? [] : (landing.notes ?? [])) note(text);
        if (direction === "apply" && landing.conflicts.length > 0 && (await connect().get(reference)).isRewrite)
          note("To rewrite those files as they are now, give the same deputy map command again.");
      });
  }

  program
    .command("reserve")
    .description("claim a name, a worktree, variables, a note and a log, for deputy run --name")
    .argument("<name>")
    .option("--cwd <dir>", "the folder that the run will work in")
    .option("--base <rev>", "the commit to start from (default: what you see now)")
    .addOption(envOption())
    .option("--note <path>", "a file outside the worktree that the worker may write ($DEPUTY_NOTE)")
    .option("--log <path>", "another, for its log ($DEPUTY_LOG)")
    .addOption(jsonOption())
    .action(async (name: string, { json, ...settings }: JsonFlag & ReserveSettings) => {
      const { variables, ...reservation } = await connect().reserve(name, settings);
      if (json) printJson({ ...reservation, variables });
      else print(fields([...Object.entries(reservation), ["variables", Object.keys(variables).join(" ")]]));
    });

  program
    .command("clean")
    .description("remove finished worktrees and old runs, or one run; work that was never applied stays")
    .argument("[run]")
    .option("--older-than <duration>", "the age at which a run is old (default: 30d)", parseDuration)
    .option("--discard", "also delete the named run's work")
    .option("--dry-run", "say what would be removed and left, and change nothing")
    .addOption(jsonOption())
    .action(
      async (
        run: string | undefined,
        { json, olderThan, discard, dryRun }: JsonFlag & CleanSettings & { olderThan?: number },
      ) => {
        const results = await connect().clean({ run, olderThanMs: olderThan, discard, dryRun });
        if (json) return printJson(run === undefined || results.length > 1 ? results : results[0]);
        const verb = dryRun ? "Would remove" : "Removed";
        if (results.length === 0) note("There is no run or worktree to clean.");
        if (run === undefined) note(`${verb} the caches, the spare copies and any expired checkpoints.`);
        for (const { run: label, removed, left } of results) {
          print(
            oneLine(
              [`${label}:`, removed.length > 0 ? `${verb} its ${removed.join(", ")}.` : "", left ?? ""].join(" "),
              2000,
            ),
          );
        }
      },
    );
}

import type { Command } from "commander";
import {
  agentOption,
  filesOption,
  parseAmount,
  thinkingOption,
  toolsOption,
  worktreeOption,
} from "../../client/flags/options.ts";
import { readTextFile } from "../../system/input-files.ts";
import { Driver, type DriveSettings } from "../drive/driver.ts";
import { EXIT, note } from "../output.ts";
import { connectAsShell } from "../shell-caller.ts";

export function addDriveCommand(program: Command): void {
  program
    .command("drive")
    .description("run one task through a run folder, as the RPC driver does")
    .requiredOption("--run-folder <dir>", "gets feed.jsonl, inbox/ and summary.json; create stop in it to end the run")
    .requiredOption("--prompt-file <file>", "the task")
    .option("--working-folder <dir>", "the folder to work in")
    .option("--provider <name>", "the provider of --model")
    .option("--model <id>", "a model or an alias")
    .addOption(agentOption())
    .addOption(thinkingOption())
    .addOption(toolsOption())
    .addOption(filesOption())
    .addOption(worktreeOption())
    .option("--wall-seconds <n>", "end as wall-clock after so long, not counting waits", parseAmount)
    .option("--turn-cap <n>", "end as turn-cap after so many turns", parseAmount)
    .option("--idle-seconds <n>", "how long to wait for a message after an answer", parseAmount, 0)
    .option("--session <file>", "a Pi session to go on from")
    .option("--retry-cap <n>", "retries of a failed request", parseAmount, 3)
    .option("--retry-base-seconds <n>", "the first pause between them", parseAmount, 2)
    .action(async ({ promptFile, ...settings }: DriveSettings & { promptFile: string }) => {
      const stop = new AbortController();
      for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => stop.abort());
      const driver = new Driver(connectAsShell(), settings);
      const { endReason, error } = await driver.drive(readTextFile(promptFile), stop.signal);
      note([endReason, error].filter(Boolean).join(": "));
      process.exitCode = endReason === "idle" || endReason === "stop-file" ? EXIT.done : EXIT.notDone;
    });
}

import { Command, CommanderError } from "commander";
import { codeOf, isUsageError, messageOf } from "../core/errors.ts";
import { currentRelease } from "../system/release.ts";
import { addCapacityCommands } from "./commands/capacity.ts";
import { addChangeCommands } from "./commands/changes.ts";
import { addClusterCommands } from "./commands/cluster.ts";
import { addCompletionsCommand } from "./commands/completions.ts";
import { addControlCommands } from "./commands/control.ts";
import { addDemoCommand } from "./commands/demo.ts";
import { addDiagnosticCommands } from "./commands/diagnostics.ts";
import { addDriveCommand } from "./commands/drive.ts";
import { addFlowCommand } from "./commands/flow.ts";
import { addInspectCommands } from "./commands/inspect.ts";
import { addMapCommand } from "./commands/map.ts";
import { addMcpCommands } from "./commands/mcp.ts";
import { addModelCommands } from "./commands/models.ts";
import { addRunCommands } from "./commands/run.ts";
import { addUiCommand } from "./commands/ui.ts";
import { addExamples } from "./examples.ts";
import { showNotice } from "./notice.ts";
import { EXIT, note } from "./output.ts";

const HELP_FOOTER = `
RUN is an id, a unique prefix of one, or a name. wait, cancel, status, diff, apply, undo and clean also take a batch.
Exit status: 0 done, 1 ended otherwise, 2 bad usage or input, 124 the run goes on (the wait ran out, or it asks something).`;

async function main(args: string[]): Promise<void> {
  const program = new Command("deputy")
    .description("Hands tasks to Pi coding agents and brings back results that you can trust.")
    .version(currentRelease().version)
    .enablePositionalOptions()
    .addHelpText("after", HELP_FOOTER)
    .configureOutput({ outputError: (message) => printError(message.replace(/^error: /, "")) })
    .exitOverride();
  for (const add of [
    addRunCommands,
    addMapCommand,
    addFlowCommand,
    addInspectCommands,
    addControlCommands,
    addChangeCommands,
    addCapacityCommands,
    addModelCommands,
    addDiagnosticCommands,
    addMcpCommands,
    addUiCommand,
    addClusterCommands,
    addDriveCommand,
    addCompletionsCommand,
    addDemoCommand,
  ])
    add(program);
  addJsonOptions(program);
  addExamples(program);

  const isBare = args.every((arg) => arg === "--all" || arg === "--json");
  await program.parseAsync(isBare ? ["status", ...args] : args, { from: "user" }).finally(showNotice);
}

/** These commands print no result, except `logs`, which describes its own `--json`. */
const WITHOUT_JSON = ["mcp", "node", "drive", "completions", "service", "logs"];

/** Adds `--json` to the subcommands of `parent`, at any depth. */
function addJsonOptions(parent: Command): void {
  for (const command of parent.commands) {
    if (!WITHOUT_JSON.includes(command.name())) command.option("--json", "print JSON");
    addJsonOptions(command);
  }
}

function printError(message: string): void {
  note(`deputy: ${message}`);
}

process.stdout.on("error", (error) => {
  // A reader such as `head` closed the pipe, which is not an error.
  if (codeOf(error) === "EPIPE") process.exit();
  printError(`Cannot write the output: ${error.message}. Runs keep their results: see "deputy show".`);
  process.exit(EXIT.notDone);
});
process.stderr.on("error", () => {});

main(process.argv.slice(2)).catch((error) => {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? EXIT.done : EXIT.usage;
    return;
  }
  printError(messageOf(error));
  process.exitCode = isUsageError(error) ? EXIT.usage : EXIT.notDone;
});

import type { Command } from "commander";
import { connect } from "../../client/index.ts";
import { describeEvent, runDetails, runTable } from "../describe.ts";
import { type JsonFlag, note, oneOrAll, paint, print, printJson, printText } from "../output.ts";

export function addInspectCommands(program: Command): void {
  program
    .command("status")
    .description("list the live runs and the 20 that ended last")
    .argument("[run...]", "only these")
    .option("--all", "list every run")
    .action(async (references: string[], { all, json }: JsonFlag & { all?: boolean }) => {
      const runs = await (references.length > 0 ? connect().get(references) : connect().list({ all }));
      if (json) printJson(oneOrAll(references, runs));
      else if (runs.length > 0) print(runTable(runs, process.stdout));
      else note('No runs yet. Start one with: deputy run "your task"');
    });

  program
    .command("show")
    .description("show one run and its text")
    .argument("<run>")
    .action(async (reference: string, { json }: JsonFlag) => {
      const deputy = connect();
      const run = await deputy.wait(reference, { timeoutMs: 0 });
      const processes = run.state === "running" ? await deputy.processes(run) : undefined;
      if (json) return printJson({ ...run, processes });
      print(runDetails(run, processes ?? []));
      if (run.text !== "") print(["", ...(run.textIsPartial ? [paint("yellow", "Partial text:")] : [])]);
      printText(run.text);
    });

  program
    .command("logs")
    .description("print what a run has done")
    .argument("<run>")
    .option("-f, --follow", "keep printing until the run ends")
    .option("--json", "print the events as JSON lines")
    .action(async (reference: string, { follow = false, json }: JsonFlag & { follow?: boolean }) => {
      for await (const event of connect().events(reference, { follow })) {
        if (json) printJson(event, 0);
        else print(describeEvent(event));
      }
    });
}

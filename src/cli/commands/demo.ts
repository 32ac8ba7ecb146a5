import type { Command } from "commander";
import { modelOption } from "../../client/flags/options.ts";
import { createDemoProject } from "../../demo/demo-project.ts";
import { Demo } from "../demo.ts";
import { type JsonFlag, note, printJson } from "../output.ts";
import { interruptSignal } from "../results.ts";

export function addDemoCommand(program: Command): void {
  program
    .command("demo")
    .description("watch workers fix, review and land two changes in a scratch repository; needs no API key")
    .addOption(modelOption())
    .action(demo);
}

async function demo({ model, json }: JsonFlag & { model?: string }): Promise<void> {
  // Other commands exit at once when a reader such as `head` closes the pipe. The demo has to clean up first.
  const closed = new AbortController();
  process.stdout.removeAllListeners("error").on("error", (error) => closed.abort(error));
  const signal = AbortSignal.any([interruptSignal(), closed.signal]);

  const project = await createDemoProject(model);
  const demo = new Demo(project, { model, json, signal });
  try {
    note(
      model
        ? `The model is ${model}, and its provider may charge for this.`
        : "The model is scripted and runs on loopback. Pi, its tools and the repository are real.",
      "bold",
    );
    if (await project.allowShell?.())
      note('The script runs without a sandbox, since this machine has none. "deputy doctor" says why.', "yellow");
    note(`A shopping cart in ${project.repository} has two bugs in one line.`);
    await demo.play();
  } finally {
    if (json) printJson(demo.runs);
    await project.cleanUp();
  }
}

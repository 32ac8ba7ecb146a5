import type { Command } from "commander";
import type { Run } from "../../client/index.ts";
import { createDemoProject } from "../../demo/demo-project.ts";
import { DEMO_STEPS } from "../../demo/steps.ts";
import { describeEvent, runTable } from "../describe.ts";
import { modelOption } from "../options.ts";
import { type JsonFlag, note, print } from "../output.ts";
import { interruptSignal, reportResults, waitOrCancel } from "../results.ts";

export function addDemoCommand(program: Command): void {
  program
    .command("demo")
    .description("watch several workers mend a scratch repository; needs no API key")
    .addOption(modelOption())
    .action(demo);
}

async function demo({ model, json }: JsonFlag & { model?: string }): Promise<void> {
  const signal = interruptSignal();
  const { deputy, repository, cleanUp } = await createDemoProject(model);
  try {
    note(
      model
        ? `The model is ${model}, and its provider may charge for this.`
        : "The model is scripted and runs on loopback. Pi, its tools and the repository are real.",
      "bold",
    );
    note(`Three workers look at a failing test in ${repository}. Then one mends it, and one reviews the change.`);

    const started = new Map<string, Run>();
    for (const { name, agent, task, after, verify } of DEMO_STEPS) {
      const earlier = after.flatMap((step) => started.get(step)?.id ?? []);
      started.set(name, await deputy.start({ name, agent, task, model, verify, after: earlier }));
    }
    const ids = [...started.values()].map((run) => run.id);
    const logEvents = async ({ id, name = id }: Run): Promise<void> => {
      for await (const event of deputy.events(id)) {
        if (event.type === "started" || event.type === "tool_start" || event.type === "ended")
          process.stderr.write(`${name.padEnd(8)}${describeEvent(event)[0]}\n`);
      }
    };
    const logging = process.stderr.isTTY ? [] : [...started.values()].map(logEvents);
    const [runs] = await Promise.all([waitOrCancel(deputy, ids, signal), ...logging]);

    if (!json) print("");
    reportResults(runs, { json });
    if (!json) print(["", ...runTable(runs, process.stdout)]);
  } finally {
    await cleanUp();
  }
}

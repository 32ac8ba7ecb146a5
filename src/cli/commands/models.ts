import type { Command } from "commander";
import { benchRows } from "../../client/bench.ts";
import { type BenchFlags, benchOptionsOf, withBenchOptions } from "../../client/flags/bench-flags.ts";
import { connect, type ModelListing } from "../../client/index.ts";
import { EXIT, type JsonFlag, note, printJson, printTable } from "../output.ts";
import { interruptSignal } from "../results.ts";

export function addModelCommands(program: Command): void {
  program
    .command("models")
    .description("list the models that Pi has a login for, with context, price, vision and verdict")
    .action(async ({ json }: JsonFlag) => {
      const models = await connect().models();
      if (json) printJson(models);
      else if (models.length === 0) note("Pi has no login. Start pi and enter /login.");
      else printTable([["MODEL", "CONTEXT", "$/M IN", "$/M OUT", "VISION", "TOOLS"], ...models.map(modelRow)]);
    });

  withBenchOptions(program.command("bench"))
    .description("try each configured model on a text task and a tool loop, and store the verdicts")
    .argument("[prompt]", "the text task")
    .action(async (prompt: string | undefined, flags: BenchFlags) => {
      const results = await connect().bench({ ...benchOptionsOf(prompt, flags), signal: interruptSignal() });
      if (flags.json) printJson(results);
      else printTable(benchRows(results));
      if (results.some(({ problem }) => problem)) process.exitCode = EXIT.notDone;
    });
}

function modelRow({ model, context, price, vision, verdict }: ModelListing): string[] {
  const tools = verdict ? `${verdict.tools ? "pass" : "fail"} on ${verdict.date.slice(0, 10)}` : "not tried";
  const prices = [price.input, price.output].map(String);
  return [model, `${Math.round(context / 1000)}k`, ...prices, vision ? "yes" : "no", tools];
}

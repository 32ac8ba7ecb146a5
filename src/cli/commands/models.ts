import type { Command } from "commander";
import { benchRows } from "../../client/bench.ts";
import { parseAmount, repeated } from "../../client/flags/options.ts";
import { connect, type ModelListing } from "../../client/index.ts";
import { parseDuration } from "../../core/text/duration.ts";
import { EXIT, type JsonFlag, note, printJson, printTable } from "../output.ts";
import { interruptSignal } from "../results.ts";

interface BenchFlags extends JsonFlag {
  models?: string[];
  concurrency?: number;
  timeout?: number;
}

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

  program
    .command("bench")
    .description("try each configured model on a text task and a tool loop, and store the verdicts")
    .argument("[prompt]", "the text task")
    .option("--models <a,b>", "these models or aliases instead; repeatable", repeated)
    .option("--concurrency <n>", "models at once (default: 4)", parseAmount)
    .option("--timeout <duration>", "for each task (default: 2m)", parseDuration)
    .action(async (prompt: string | undefined, { json, models, concurrency, timeout }: BenchFlags) => {
      const results = await connect().bench({
        prompt,
        models: models?.flatMap((list) => list.split(",")).filter((model) => model.trim() !== ""),
        concurrency,
        timeoutMs: timeout,
        signal: interruptSignal(),
      });
      if (json) printJson(results);
      else printTable(benchRows(results));
      if (results.some(({ problem }) => problem)) process.exitCode = EXIT.notDone;
    });
}

function modelRow({ model, context, price, vision, verdict }: ModelListing): string[] {
  const tools = verdict ? `${verdict.tools ? "pass" : "fail"} on ${verdict.date.slice(0, 10)}` : "not tried";
  const prices = [price.input, price.output].map(String);
  return [model, `${Math.round(context / 1000)}k`, ...prices, vision ? "yes" : "no", tools];
}

import type { Command } from "commander";
import { connect, type SteerReceipt } from "../../client/index.ts";
import { labelOf } from "../../core/run/run.ts";
import { stripControls } from "../../core/text/text.ts";
import { type JsonFlag, oneOrAll, print, printJson } from "../output.ts";

export function addControlCommands(program: Command): void {
  program
    .command("steer")
    .description("tell a worker something; an ended run gets a new attempt")
    .argument("<run>")
    .argument("<text...>")
    .option("--now", "also end the command that it is running")
    .action(async (reference: string, words: string[], { now, json }: JsonFlag & { now?: boolean }) => {
      const receipt = await connect().steer(reference, words.join(" "), { now });
      if (json) printJson(receipt);
      else print(stripControls(describeReceipt(receipt)));
    });

  program
    .command("wrap")
    .description("have a worker finish its current tool, then answer")
    .argument("<run>")
    .action(async (reference: string, { json }: JsonFlag) => {
      const run = await connect().wrap(reference);
      if (json) printJson(run);
      else if (run.state === "ended") print(`${labelOf(run)} had already ended as ${run.outcome}.`);
      else print(`${labelOf(run)} is wrapping up. For its answer: deputy wait ${labelOf(run)}`);
    });

  program
    .command("cancel")
    .description("stop runs now; their text and sessions are kept")
    .argument("<run...>")
    .action(async (references: string[], { json }: JsonFlag) => {
      const runs = await connect().cancel(references);
      if (json) return printJson(oneOrAll(references, runs));
      for (const run of runs)
        print(`${labelOf(run)} ${run.outcome === "cancelled" ? "is" : "had already ended as"} ${run.outcome}.`);
    });
}

function describeReceipt({ delivery, run }: SteerReceipt): string {
  const label = labelOf(run);
  if (delivery === "delivered") return `Delivered to ${label}.`;
  if (delivery === "resumed")
    return `${label} had ended, so this started a new attempt. For its answer: deputy wait ${label}`;
  if (run.state === "ended")
    return `Queued, but ${label} ended before reading it. To deliver it: deputy resume ${label}`;
  if (run.state === "queued") return `Queued: ${label} reads it when it starts.`;
  return `Queued: ${label} reads it after its current step${run.state === "running" ? ` (${run.activity})` : ""}.`;
}

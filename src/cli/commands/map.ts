import { existsSync } from "node:fs";
import type { Command } from "commander";
import { optionsOf, type RunFlags, withRunOptions } from "../../client/flags/run-flags.ts";
import type { Preview } from "../../core/protocol/api.ts";
import { plural } from "../../core/text/text.ts";
import { followBatch } from "../batch-report.ts";
import { dryRun } from "../dry-run.ts";
import { readList } from "../input.ts";
import { EXIT, note, print, printJson } from "../output.ts";
import { interruptSignal } from "../results.ts";
import { connectAsShell } from "../shell-caller.ts";

export function addMapCommand(program: Command): void {
  withRunOptions(
    program
      .command("map")
      .description("start one run for each file, each confined to its own")
      .argument("<task>", "with {} for the path")
      .argument("[file...]", "default: a list on standard input; an @file is sent with every task")
      .option("--items", "the list holds any text, such as names of packages, and not files")
      .option("--rewrite", "send the file as text and get it back whole; nothing is written until deputy apply"),
  ).action(
    async (
      task: string,
      words: string[],
      { rewrite, items, ...flags }: RunFlags & { rewrite?: boolean; items?: boolean },
    ) => {
      // An item such as @scope/package is no attachment.
      const attach = words.filter(
        (word) => /^@./.test(word) && (items ? existsSync(word.slice(1)) : !existsSync(word)),
      );
      const named = words.filter((word) => !attach.includes(word) && word !== "-");
      const files = named.length > 0 && !words.includes("-") ? named : [...named, ...(await readList(items))];
      const options = { ...optionsOf(flags), task, rewrite, items, attach: attach.map((word) => word.slice(1)) };
      const deputy = connectAsShell();
      if (flags.dryRun) {
        const previewFirst = async (): Promise<Preview> => {
          const { file, count, preview } = await deputy.previewMap(files, options);
          note(`This is the run for ${file}. There would be ${plural(count, "run")}.`);
          return preview;
        };
        return await dryRun(deputy, previewFirst, flags.json);
      }

      const signal = interruptSignal();
      const batch = await deputy.map(files, { ...options, signal });
      const earlier = batch.earlier > 0 ? `, ${batch.earlier} of them done or going already` : "";
      if (!flags.json) note(`Batch ${batch.name}: ${plural(batch.runs.length, "run")}${earlier}.`);
      if (!flags.bg || signal.aborted) return await followBatch(deputy, batch, flags, signal);
      for (const { error } of batch.refused) note(`not started: ${error}`, "red");
      if (batch.refused.length > 0) process.exitCode = EXIT.notDone;
      return flags.json ? printJson(batch) : print(batch.name);
    },
  );
}

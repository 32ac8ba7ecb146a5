import type { Command } from "commander";
import { parseAmount, timeoutOption } from "../../client/flags/options.ts";
import { connect, type KindStats, type Overdue, type PoolStatus } from "../../client/index.ts";
import type { KindFilter, WatchSettings } from "../../core/protocol/api.ts";
import type { PoolRule } from "../../core/run/plan.ts";
import { labelOf } from "../../core/run/run.ts";
import { formatCost } from "../../core/text/describe-run.ts";
import { describePresets, POOL_HEADER, poolRow } from "../../core/text/describe-setup.ts";
import { formatDuration } from "../../core/text/duration.ts";
import { oneLine, plural } from "../../core/text/text.ts";
import { EXIT, type JsonFlag, note, print, printJson, printTable } from "../output.ts";
import type { WaitFlags } from "../results.ts";

const withKindFilter = (command: Command): Command =>
  command
    .option("--agent <name>", "only the runs of this agent")
    .option("--model <id>", "only the runs on this model, or on a pattern such as provider/*");

export function addCapacityCommands(program: Command): void {
  const pools = program
    .command("pools")
    .description("show each pool's use, limit, queue, cooldown and spend, or change one")
    .action(async (flags: JsonFlag) => printPools(await connect().pools(), flags));
  pools
    .command("set")
    .description("set a pool's limits now, over the config's, until it is reset")
    .argument("<pool>", "a name, a model, a pattern such as provider/*, all or local")
    .option("--runs <n>", "runs at once", parseAmount)
    .option("--requests <n>", "model requests at once", parseAmount)
    .option("--daily-cost <usd>", "spend in a UTC day", parseAmount)
    .option("--here", "replace only the limits in this project's config")
    .action(async (name: string, { json, here, ...limits }: JsonFlag & PoolRule & { here?: boolean }) =>
      printPools(await connect().changePool(name, limits, { here }), { json }),
    );
  pools
    .command("clear")
    .description("end the cooldowns of a pool's models")
    .argument("[pool]", "", "all")
    .action(async (name: string, flags: JsonFlag) => printPools(await connect().changePool(name, "clear"), flags));
  pools
    .command("reset")
    .description("also drop the limits that were set or learned")
    .argument("<pool>")
    .action(async (name: string, flags: JsonFlag) => printPools(await connect().changePool(name, "reset"), flags));

  program
    .command("preset")
    .description("show or choose which alias@preset variants this project uses")
    .argument("[name]")
    .option("--clear", "go back to the plain aliases")
    .action(async (name: string | undefined, { clear, json }: JsonFlag & { clear?: boolean }) => {
      const result = await connect().preset(clear ? null : name);
      if (json) return printJson(result);
      print(describePresets(result));
    });

  withKindFilter(program.command("stats"))
    .description("sum up the ended runs of each agent and model")
    .action(async ({ json, ...filter }: JsonFlag & KindFilter) => {
      const stats = await connect().stats(filter);
      if (json) return printJson(stats);
      if (stats.length === 0) return note(`No ${(filter.agent ?? filter.model) ? "such " : ""}run has ended yet.`);
      printTable([
        ["AGENT", "MODEL", "RUNS", "DONE", "TURNS p50", "p95", "TIME p50", "p95", "COST"],
        ...stats.map(statsRow),
      ]);
    });

  withKindFilter(program.command("watch"))
    .description("block until a run takes longer than nine in ten of its kind, and name it")
    .argument("[run...]", "only these runs or batches")
    .option("--here", "only the runs of this project")
    .option("--again", "also the runs that were reported before")
    .addOption(timeoutOption())
    .action(async (runs: string[], { timeout, json, ...filter }: WaitFlags & WatchSettings) => {
      const overdue = await connect().watch({ ...filter, runs, timeoutMs: timeout });
      if (json) printJson(overdue);
      else print(overdue.map(describeOverdue));
      if (overdue.length === 0) process.exitCode = EXIT.stillGoing;
    });
}

function printPools(pools: PoolStatus[], { json }: JsonFlag): void {
  if (json) printJson(pools);
  else printTable([POOL_HEADER, ...pools.map((pool) => poolRow(pool, Date.now()))]);
}

function statsRow({ agent, model, runs, successRate, turns, elapsedMs, cost }: KindStats): string[] {
  const figures = [runs, `${Math.floor(successRate * 100)}%`, turns.median, turns.p95].map(String);
  return [agent, model, ...figures, formatDuration(elapsedMs.median), formatDuration(elapsedMs.p95), formatCost(cost)];
}

function describeOverdue(run: Overdue): string {
  const figures = ({ turns, elapsedMs }: Overdue["usual"]): string =>
    `${plural(turns, "turn")} and ${formatDuration(elapsedMs)}`;
  const usual = `nine in ten ${run.agent} runs on ${run.model} are done within ${figures(run.usual)}`;
  return oneLine(`${labelOf(run)} is at ${figures(run)}; ${usual}. Now: ${run.activity}`);
}

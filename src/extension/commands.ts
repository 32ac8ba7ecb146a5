import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { benchRows } from "../client/bench.ts";
import { summaryOf } from "../core/text/describe-run.ts";
import { describePresets } from "../core/text/describe-setup.ts";
import { table } from "../core/text/table.ts";
import { oneLine } from "../core/text/text.ts";
import { describeAgents, describeSetup } from "./describe-setup.ts";
import { openInspector } from "./inspector.ts";
import type { ParentSession } from "./parent-session.ts";
import { BENCH_USAGE, parseBench } from "./parse-command.ts";
import { type Completer, commandRegistrar } from "./register-command.ts";
import { flowCommand, flowCompleter, runCommand, runCompleter } from "./run-commands.ts";

const NO_PRESET = "--clear";

export function registerCommands(pi: ExtensionAPI, parent: ParentSession): void {
  const register = commandRegistrar(pi, parent);
  const presetNames: Completer = async (line) =>
    [...(await parent.deputy.preset()).presets, NO_PRESET]
      .filter((name) => name.startsWith(line) && name !== line)
      .map((name) => ({ value: oneLine(name), label: oneLine(name) }));

  register(
    "run",
    "Give a task to an agent: /run AGENT [FLAGS] TASK",
    runCommand("run", pi, parent),
    runCompleter("run", parent),
  );
  register(
    "parallel",
    'Run tasks side by side: /parallel [FLAGS] AGENT "TASK" -> AGENT "TASK"',
    runCommand("parallel", pi, parent),
    runCompleter("parallel", parent),
  );
  register(
    "flow",
    "Run a workflow script, or list them: /flow NAME [FLAGS] [TEXT]",
    flowCommand(pi, parent),
    flowCompleter(parent),
  );
  register("agents", "List the agents, with their models and files", (_line, { cwd }) =>
    describeAgents(parent.deputy, cwd),
  );
  register("deputy", "Show versions, limits, pools and each agent's model", (_line, ctx) =>
    describeSetup(parent.deputy, ctx),
  );
  register(
    "preset",
    "Show or choose this project's model preset",
    async (line, ctx) => {
      const presets = await parent.deputy.preset(line.trim() === NO_PRESET ? null : line.trim() || undefined);
      if (line.trim() !== "") await parent.onPreset(ctx);
      return describePresets(presets);
    },
    presetNames,
  );
  register(
    "bench",
    `Try the configured models, or those named, on text and on tools: ${BENCH_USAGE}`,
    async (line, { ui }) => {
      const { json, ...options } = parseBench(line);
      ui.setStatus("deputy", "Trying models…");
      const results = await parent.deputy.bench(options).finally(() => ui.setStatus("deputy", undefined));
      return json ? JSON.stringify(results, null, 2).split("\n") : table(benchRows(results));
    },
  );
  register("subagents", "Inspect live and ended runs", async (_line, ctx) => {
    if (ctx.mode === "tui") return await openInspector(ctx, parent).then(() => []);
    const runs = await parent.deputy.glance({ recent: 20 });
    return runs.length > 0 ? runs.map((run) => oneLine(`${summaryOf(run)} · ${run.task}`, 300)) : ["No runs yet."];
  });
}

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { benchRows } from "../client/bench.ts";
import type { Arguments } from "../client/delegate/request.ts";
import { labelOf } from "../core/run/run.ts";
import { statusOf, summaryOf } from "../core/text/describe-run.ts";
import { describePresets } from "../core/text/describe-setup.ts";
import { table } from "../core/text/table.ts";
import { oneLine } from "../core/text/text.ts";
import { CARD_MESSAGE, type Card, cardOf } from "./cards.ts";
import { describeAgents, describeSetup } from "./describe-setup.ts";
import { openInspector } from "./inspector.ts";
import type { ParentSession } from "./parent-session.ts";
import { PARALLEL_USAGE, parseParallel, parseRun, RUN_USAGE } from "./parse-command.ts";
import { type Completer, commandRegistrar, type Handler } from "./register-command.ts";

const NO_PRESET = "--clear";

export function registerCommands(pi: ExtensionAPI, parent: ParentSession): void {
  const register = commandRegistrar(pi, parent);
  const delegating =
    (parse: (line: string) => Arguments): Handler =>
    async (line, ctx) => {
      const call = parse(line);
      const stop = new AbortController();
      if (!call.background) parent.commands.add(stop);
      const result = await parent.delegate(call, stop.signal, true).finally(() => parent.commands.delete(stop));
      if (!parent.isOpen) return [];
      const { jobs, text: content } = result;
      pi.sendMessage<Card>(
        { customType: CARD_MESSAGE, content, display: true, details: cardOf(result) },
        { triggerTurn: false },
      );
      if (ctx.hasUI) return [];

      if (jobs.some((job) => job.state === "ended" && job.outcome !== "done")) process.exitCode = 1;
      if (!call.background && jobs.some((job) => job.state !== "ended")) process.exitCode = 124;
      for (const summary of jobs.map(summaryOf)) console.error(oneLine(summary));
      if (ctx.mode !== "print") return [];
      if (call.background) return jobs.map((job) => job.id);
      return jobs.flatMap((job) => [...(call.tasks ? [`==> ${labelOf(job)}: ${statusOf(job)} <==`] : []), job.text]);
    };

  const agentNames: Completer = async (line) => {
    const [, before, start] = /^((?:--bg\s+)?|.*\s->\s+)([^\s"']*)$/s.exec(line) ?? [];
    if (start === undefined) return [];
    return (await parent.deputy.agents()).agents
      .filter(({ name, error }) => !error && name.startsWith(start))
      .map(({ name, description }) => ({
        value: `${before}${oneLine(name)} `,
        label: oneLine(name),
        description: oneLine(description),
      }));
  };
  const presetNames: Completer = async (line) =>
    [...(await parent.deputy.preset()).presets, NO_PRESET]
      .filter((name) => name.startsWith(line) && name !== line)
      .map((name) => ({ value: oneLine(name), label: oneLine(name) }));

  register("run", `Give a task to an agent: ${RUN_USAGE}`, delegating(parseRun), agentNames);
  register("parallel", `Run tasks side by side: ${PARALLEL_USAGE}`, delegating(parseParallel), agentNames);
  register("agents", "List the agents that Deputy can run", () => describeAgents(parent.deputy));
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
    "Try the configured models, or those named, on text and on tools: /bench [MODEL...]",
    async (line, { ui }) => {
      ui.setStatus("deputy", "Trying models…");
      const results = await parent.deputy
        .bench({ models: line.split(/[\s,]+/).filter(Boolean) })
        .finally(() => ui.setStatus("deputy", undefined));
      return table(benchRows(results));
    },
  );
  register("subagents", "Inspect live and ended runs", async (_line, ctx) => {
    if (ctx.mode === "tui") return await openInspector(ctx, parent).then(() => []);
    const runs = await parent.deputy.glance({ recent: 20 });
    return runs.length > 0 ? runs.map((run) => oneLine(`${summaryOf(run)} · ${run.task}`, 300)) : ["No runs yet."];
  });
}

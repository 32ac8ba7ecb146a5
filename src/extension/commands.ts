import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { AutocompleteItem } from "@earendil-works/pi-tui";
import { benchRows } from "../client/bench.ts";
import type { Arguments } from "../client/delegate/request.ts";
import { messageOf } from "../core/errors.ts";
import { labelOf } from "../core/run.ts";
import { standingOf, summaryOf } from "../core/run-words.ts";
import { describePresets } from "../core/setup-words.ts";
import { table } from "../core/table.ts";
import { inert, oneLine } from "../core/text.ts";
import { CARD, type Card, cardOf, OUTPUT } from "./cards.ts";
import { PARALLEL_USAGE, parseParallel, parseRun, RUN_USAGE } from "./command-line.ts";
import { openInspector } from "./inspector.ts";
import type { ParentSession } from "./parent-session.ts";
import { describeAgents, describeSetup } from "./reports.ts";

type Handler = (line: string, ctx: ExtensionContext) => Promise<string[]>;
type Completer = (line: string) => Promise<AutocompleteItem[]>;

const NO_PRESET = "--clear";

export function registerCommands(pi: ExtensionAPI, parent: ParentSession): void {
  const register = (name: string, description: string, handler: Handler, complete?: Completer): void =>
    pi.registerCommand(name, {
      description,
      getArgumentCompletions: complete && ((line) => complete(line).catch(() => null)),
      async handler(line, ctx) {
        const answering = answer(handler, line, ctx);
        // The terminal takes no input until a handler returns.
        if (ctx.mode !== "tui") await answering;
      },
    });

  async function answer(handler: Handler, line: string, ctx: ExtensionContext): Promise<void> {
    const { mode, hasUI, ui } = ctx;
    try {
      const lines = (await handler(line, ctx)).map(inert);
      if (lines.length === 0 || !parent.isOpen) return;
      if (mode === "print") await printToStdout(lines);
      else if (mode === "rpc") ui.notify(lines.join("\n"));
      else pi.appendEntry(OUTPUT, lines);
    } catch (error) {
      if (!parent.isOpen) return;
      if (hasUI) return ui.notify(oneLine(messageOf(error)), "error");
      console.error(oneLine(messageOf(error)));
      process.exitCode = 2;
    }
  }

  const running =
    (parse: (line: string) => Arguments): Handler =>
    async (line, ctx) => {
      const call = parse(line);
      const stop = new AbortController();
      if (!call.background) parent.commands.add(stop);
      const result = await parent.delegate(call, stop.signal, true).finally(() => parent.commands.delete(stop));
      if (!parent.isOpen) return [];
      const { jobs, text: content, unstarted } = result;
      pi.sendMessage<Card>(
        { customType: CARD, content, display: true, details: cardOf(result) },
        { triggerTurn: false },
      );
      if (ctx.hasUI) return [];

      if (unstarted.length > 0 || jobs.some((job) => job.state === "ended" && job.outcome !== "done"))
        process.exitCode = 1;
      if (!call.background && jobs.some((job) => job.state !== "ended")) process.exitCode = 124;
      for (const words of [...unstarted, ...jobs.map(summaryOf)]) console.error(oneLine(words));
      if (ctx.mode !== "print") return [];
      if (call.background) return jobs.map((job) => job.id);
      return jobs.flatMap((job) => [...(call.tasks ? [`==> ${labelOf(job)}: ${standingOf(job)} <==`] : []), job.text]);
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

  register("run", `Give a task to an agent: ${RUN_USAGE}`, running(parseRun), agentNames);
  register("parallel", `Run tasks side by side: ${PARALLEL_USAGE}`, running(parseParallel), agentNames);
  register("agents", "List the agents that Deputy can run", () => describeAgents(parent.deputy));
  register("deputy", "Show versions, limits, pools and each agent's model", (_line, ctx) =>
    describeSetup(parent.deputy, ctx),
  );
  register(
    "preset",
    "Show or choose this project's model preset",
    async (line) =>
      describePresets(await parent.deputy.preset(line.trim() === NO_PRESET ? null : line.trim() || undefined)),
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

/** In print mode Pi sends `process.stdout.write` to stderr, and gives a command no other way to answer. */
function printToStdout(lines: string[]): Promise<void> {
  const { write } = Object.getPrototypeOf(process.stdout);
  return new Promise((done) => write.call(process.stdout, `${lines.join("\n")}\n`, () => done()));
}

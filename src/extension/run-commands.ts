import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { AutocompleteItem } from "@earendil-works/pi-tui";
import type { Arguments } from "../client/delegate/request.ts";
import type { Deputy, RunOptions } from "../client/index.ts";
import { labelOf } from "../core/run/run.ts";
import { statusOf, summaryOf } from "../core/text/describe-run.ts";
import { describeFlows, previewRows } from "../core/text/describe-setup.ts";
import { table } from "../core/text/table.ts";
import { oneLine } from "../core/text/text.ts";
import { CARD_MESSAGE, type Card, cardOf } from "./cards.ts";
import type { ParentSession } from "./parent-session.ts";
import { expectsAgent, flagsStartingWith, parseCommand, parseFlow } from "./parse-command.ts";
import type { Completer, Handler } from "./register-command.ts";

/** The handler of `/run` or `/parallel`. */
export function runCommand(name: "run" | "parallel", pi: ExtensionAPI, parent: ParentSession): Handler {
  return async (line, ctx) => {
    const { cwd, hasUI, ui } = ctx;
    const { runs, warnings, bg, timeout, dryRun } = parseCommand(name, line, cwd);
    if (!parent.isOpen) return [];
    for (const warning of warnings) hasUI ? ui.notify(warning, "warning") : console.error(warning);
    if (dryRun) return (await Promise.all(runs.map((run) => describeDryRun(parent.deputy, run, runs)))).flat();

    const call = { ...(name === "run" ? runs[0] : { tasks: runs }), background: bg, timeoutMs: timeout };
    return await delegateAsUser(pi, parent, call, ctx);
  };
}

export function flowCommand(pi: ExtensionAPI, parent: ParentSession): Handler {
  return async (line, ctx) => {
    if (line.trim() === "") {
      const { flows, warnings } = await parent.deputy.flows();
      return [...describeFlows(flows), ...warnings];
    }
    const { bg, timeout, ...settings } = parseFlow(line);
    return parent.isOpen
      ? await delegateAsUser(pi, parent, { ...settings, background: bg, timeoutMs: timeout }, ctx)
      : [];
  };
}

export const flowCompleter =
  (parent: ParentSession): Completer =>
  async (line) =>
    (await parent.deputy.flows()).flows
      .filter(({ name, error }) => !error && name.startsWith(line) && name !== line)
      .map(({ name, description }) => ({ value: `${oneLine(name)} `, label: oneLine(name), description }));

/** Shows the result as a card, and gives the lines that Pi's print mode shows in its place. */
async function delegateAsUser(
  pi: ExtensionAPI,
  parent: ParentSession,
  call: Arguments,
  { mode, hasUI }: ExtensionContext,
): Promise<string[]> {
  const bg = call.background;
  const stop = new AbortController();
  if (!bg) parent.commands.add(stop);
  const result = await parent.delegate(call, stop.signal, true).finally(() => parent.commands.delete(stop));
  if (!parent.isOpen) return [];
  const { jobs, text: content } = result;
  pi.sendMessage<Card>(
    { customType: CARD_MESSAGE, content, display: true, details: cardOf(result) },
    { triggerTurn: false },
  );
  if (hasUI) return [];

  if (jobs.some((job) => job.state === "ended" && job.outcome !== "done")) process.exitCode = 1;
  if (!bg && jobs.some((job) => job.state !== "ended")) process.exitCode = 124;
  for (const summary of jobs.map(summaryOf)) console.error(oneLine(summary));
  if (mode !== "print") return [];
  if (bg) return jobs.map((job) => job.id);
  return jobs.flatMap((job) => [...(call.tasks ? [`==> ${labelOf(job)}: ${statusOf(job)} <==`] : []), job.text]);
}

async function describeDryRun(deputy: Deputy, run: RunOptions, steps: RunOptions[]): Promise<string[]> {
  // The other steps do not exist, so the service would refuse their names.
  const after = run.after?.filter((name) => !steps.some((step) => step !== run && step.name === name));
  const preview = await deputy.preview({ ...run, after });
  const warnings = preview.warnings.map((warning) => ["warning", warning]);
  const rows = [...previewRows(preview), ["prompt", preview.prompt], ...warnings].filter(([, value]) => value);
  return ["This would run:", ...table(rows).map((row) => `  ${row}`)];
}

/** Completes the last word as a flag or an agent. Pi replaces the whole line with the value. */
export function runCompleter(name: "run" | "parallel", parent: ParentSession): Completer {
  return async (line) => {
    const start = line.split(/\s/).at(-1) ?? "";
    const before = line.slice(0, line.length - start.length);
    const agentItems = async (): Promise<AutocompleteItem[]> =>
      (await parent.deputy.agents()).agents
        .filter((agent) => !agent.error && agent.name.startsWith(start) && agent.name !== start)
        .map(({ name, description }) => ({
          value: oneLine(name),
          label: oneLine(name),
          description: oneLine(description),
        }));
    const items = start.startsWith("--")
      ? flagsStartingWith(start)
      : expectsAgent(before, name === "parallel")
        ? await agentItems()
        : [];
    return items.map((item) => ({ ...item, value: `${before}${item.value} ` }));
  };
}

import { join, relative } from "node:path";
import { loadProjectContextFiles, type ToolDefinition } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../core/errors.ts";
import type { AttemptSpec } from "../core/protocol/host.ts";
import type { ShellView } from "../core/protocol/workspace.ts";
import { splitRunner } from "../core/run/runner.ts";
import { textIn } from "../core/tool-result.ts";
import type { Briefing } from "./program.ts";
import type { ToolOutcome } from "./transcript.ts";

/** `sandbox` describes the sandbox to the worker. */
export function briefingOf(
  { plan, paths, choice }: AttemptSpec,
  { relocated }: ShellView,
  sandbox: string,
  tools: ToolDefinition[],
): Briefing {
  const { model, thinking } = plan.chain[choice] ?? plan.chain[0];
  const context = plan.projectContext ? loadProjectContextFiles({ cwd: plan.cwd, agentDir: paths.agentDir }) : [];
  const root = relocated ?? paths.root;
  const copy = relocated && `You work on a copy of ${paths.root}. Wherever that folder is named, use ${relocated}.`;
  const instructions = [plan.instructions, sandbox, copy, ...context.map(({ content }) => content)];
  return {
    ...{ plan, model: splitRunner(model).model, thinking, root, cwd: join(root, relative(paths.root, paths.cwd)) },
    instructions: instructions.filter(Boolean).join("\n\n"),
    tools: tools.map(({ name, description, parameters }) => ({ name, description, inputSchema: parameters })),
  };
}

/** Calls one of the tools in a briefing. Never rejects. */
export async function callTool(tool: ToolDefinition, input: unknown, signal: AbortSignal): Promise<ToolOutcome> {
  try {
    const { content } = await tool.execute("", tool.prepareArguments?.(input) ?? input, signal, undefined, {} as never);
    return { text: textIn(content), isError: false };
  } catch (error) {
    return { text: messageOf(error), isError: true };
  }
}

import {
  type ExtensionAPI,
  type ExtensionContext,
  isToolCallEventType,
  type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import type { OwnerSetup } from "../../core/protocol/setup.ts";
import { throughRtk } from "../../system/rtk.ts";
import { webTools } from "../../system/web-tools.ts";
import type { ParentSession } from "../parent-session.ts";
import { registerDelegate } from "../tool.ts";
import { registerCheckpoints } from "./checkpoints.ts";
import { OwnerModels } from "./models.ts";
import { registerTodo } from "./todo.ts";

const POLICY = `You own this task from start to end. Gather the least context that you need, plan with todo when there are several steps, edit directly, verify, and read your own diff. Close with the outcome, the evidence and the risk that is left.
Delegate only where it buys something. Name the mode in your plan, and give each delegation a reason:
- direct-ownership, the default: no workers.
- assisted-recon: read-only workers gather what would flood your context.
- partitioned-execution: writers side by side, each with its own files, which are enforced.
- guarded-recovery: after a failed verification or contradictory evidence, a reviewer or the oracle takes a fresh look before you go on.
What a worker hands back is still yours to check.`;

interface OwnerStart {
  ctx: ExtensionContext;
  setup: OwnerSetup;
  isReload: boolean;
  warn(text: string): void;
}

export async function enableOwnerMode(
  pi: ExtensionAPI,
  parent: ParentSession,
  { ctx, setup, isReload, warn }: OwnerStart,
): Promise<void> {
  parent.isOwner = true;
  for (const warning of setup.warnings) warn(warning);
  registerDelegate(pi, parent);
  registerTodo(pi, parent);
  registerCheckpoints(pi, parent, warn);
  // Keep another extension's tool of the same name, because the user installed it.
  const taken = new Set(pi.getAllTools().map(({ name }) => name));
  for (const tool of webTools(setup.search, process.env))
    if (!taken.has(tool.name)) pi.registerTool(tool as ToolDefinition);
  pi.on("before_agent_start", ({ systemPromptOptions }) => {
    systemPromptOptions.sections = { ...systemPromptOptions.sections, ownership: POLICY };
  });
  pi.on("tool_call", async (event, { cwd }) => {
    if (setup.rtk && isToolCallEventType("bash", event))
      event.input.command = await throughRtk(event.input.command, process.env, cwd);
  });

  const models = new OwnerModels(pi, setup, warn);
  parent.onPreset = async (now) => await models.applySetup(now, await parent.deputy.ownerSetup());
  // Keep the model if the user named one on Pi's command line, or if the conversation has begun.
  const isNamed = (flag: string): boolean => process.argv.some((arg) => arg.split("=")[0] === flag);
  const hasBegun = ctx.sessionManager.getBranch().some(({ type }) => type === "message");
  if (!isReload && isNamed("--model")) models.stay(ctx);
  if (isReload || hasBegun || isNamed("--model")) return;
  const level = pi.getThinkingLevel();
  await models.applySetup(ctx, setup);
  if (isNamed("--thinking")) pi.setThinkingLevel(level);
}

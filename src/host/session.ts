import { type AgentSession, createAgentSession, SessionManager } from "@earendil-works/pi-coding-agent";
import type { WorkerEvent } from "../core/events.ts";
import type { AttemptSpec } from "../core/host-protocol.ts";
import { decliningDialogs } from "./dialogs.ts";
import { findModel } from "./models.ts";
import type { HostPi } from "./pi.ts";
import { loadResources } from "./resources.ts";
import { createShell, type Shell } from "./shell.ts";

const BUILT_IN_TOOLS = ["read", "bash", "edit", "write", "grep", "find", "ls", "powershell"];

export interface Worker {
  session: AgentSession;
  shell: Shell;
}

/** Opens the run's Pi session, or creates it on the first attempt. */
export async function openWorker(pi: HostPi, spec: AttemptSpec, emit: (event: WorkerEvent) => void): Promise<Worker> {
  const { plan } = spec;
  const choice = plan.chain[spec.choice] ?? plan.chain[0];
  const model = findModel(pi.runtime, choice.model);
  if (!model) throw new Error(`Pi no longer has the model ${choice.model}.`);

  const warn = (text: string): void => emit({ type: "warning", text });
  const settings = pi.settings();
  const shell = createShell(plan.cwd, spec.env, pi.agentDir, settings);
  const { session } = await createAgentSession({
    cwd: plan.cwd,
    agentDir: pi.agentDir,
    model,
    thinkingLevel: choice.thinking,
    modelRuntime: pi.runtime,
    settingsManager: settings,
    sessionManager: SessionManager.open(spec.sessionFile, undefined, plan.cwd),
    resourceLoader: await loadResources({ plan, agentDir: pi.agentDir, settings, warn }),
    customTools: [shell.tool],
    ...toolOptions(spec),
  });

  await session.bindExtensions({
    mode: "rpc",
    uiContext: { ...pi.ui, ...decliningDialogs((method, title) => emit({ type: "dialog", method, title })) },
    onError: ({ extensionPath, error }) => warn(`The extension ${extensionPath} failed: ${error}`),
  });
  for (const name of plan.tools) {
    // MCP tools register later, once their server has answered.
    if (!name.startsWith("mcp__") && !session.getToolDefinition(name)) warn(`No extension has a tool "${name}".`);
  }
  return { session, shell };
}

function toolOptions({ plan }: AttemptSpec): { tools: string[]; excludeTools: string[] } {
  if (plan.extensionToolsExcept) {
    const withheld = BUILT_IN_TOOLS.filter((name) => !plan.tools.includes(name));
    return { tools: plan.tools.map((name) => `+${name}`), excludeTools: [...withheld, ...plan.extensionToolsExcept] };
  }
  // A list of tools leaves Pi's MCP tools callable unless it names one of them.
  return { tools: plan.tools, excludeTools: plan.tools.some((name) => name.startsWith("mcp__")) ? [] : ["mcp__*"] };
}

/** `dispose` alone would leave the MCP servers of extensions running. */
export async function closeWorker({ session }: Worker): Promise<void> {
  try {
    await session.extensionRunner.emit({ type: "session_shutdown", reason: "quit" });
  } finally {
    session.dispose();
  }
}

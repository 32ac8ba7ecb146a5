import { mkdirSync } from "node:fs";
import { join } from "node:path";
import {
  type AgentSession,
  createAgentSession,
  SessionManager,
  type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import type { AttemptSpec } from "../../core/protocol/host.ts";
import { WEB_TOOLS } from "../../core/protocol/web.ts";
import type { AskWorkspace } from "../../core/protocol/workspace.ts";
import type { WorkerEvent } from "../../core/run/events.ts";
import { isMcpTool, selectsAny } from "../../core/run/plan.ts";
import { ASK_TOOL, REPORT_TOOL } from "../../core/run/report.ts";
import { oneLine } from "../../core/text/text.ts";
import { pick, type Variables } from "../../core/variables.ts";
import type { Guard } from "../../guard/guard.ts";
import { FileViews } from "../../guard/policy/file-view.ts";
import { withoutSecrets } from "../../guard/secrets/secrets.ts";
import { webTools } from "../../system/web-tools.ts";
import { findModel } from "../models.ts";
import type { HostPi } from "../pi.ts";
import { contextWarningFor } from "../small-context.ts";
import type { CallerTools } from "../tools/caller-tools.ts";
import { asAnyTool, createFileTool, FILE_TOOL_USES, isMentionedIn, restoreSeenFiles } from "../tools/file-tools.ts";
import { Shell } from "../tools/shell.ts";
import { type AskPerson, dialogsOf } from "./dialogs.ts";
import { inheritConversation, isInherited } from "./first-message.ts";
import { GuardStops, restrictToGuarding } from "./guards.ts";
import { ToolHooks } from "./hooks.ts";
import { openGuard } from "./open-guard.ts";
import { dropPiDocs, makePromptPathsRelative } from "./prompt-prefix.ts";
import { loadResources } from "./resources.ts";

const BUILT_IN_TOOLS = [...Object.keys(FILE_TOOL_USES), "bash", "powershell"];

export interface Worker {
  session: AgentSession;
  guard: Guard;
  shell: Shell;
  hooks: ToolHooks;
  stops: GuardStops;
}

/** Opens the run's Pi session, or creates it on the first attempt, with every tool under the run's guard. */
export async function openWorker(
  pi: HostPi,
  spec: AttemptSpec,
  caller: CallerTools,
  workspace: AskWorkspace,
  emit: (event: WorkerEvent) => void,
  askPerson: AskPerson,
): Promise<Worker> {
  const { plan, paths, env } = spec;
  const choice = plan.chain[spec.choice] ?? plan.chain[0];
  const model = findModel(pi.runtime, choice.model);
  if (!model) throw new Error(`Pi no longer has the model ${choice.model}.`);

  const warn = (text: string): void => emit({ type: "warning", text });
  const tooSmall = contextWarningFor(model);
  if (tooSmall) warn(tooSmall);
  const settings = pi.settings(plan.chain.flatMap((one) => findModel(pi.runtime, one.model) ?? []));
  const { inputs = [] } = spec.prompt ?? {};
  const sessionManager = SessionManager.open(spec.sessionFile, undefined, plan.cwd);
  const guard = await openGuard(pi, spec, settings, sessionManager, workspace, warn);
  const rtkEnv = plan.rtk ? withoutSecrets(env, [], []) : undefined;
  const shell = new Shell(guard, {
    cwd: plan.cwd,
    commandPrefix: settings.getShellCommandPrefix(),
    shellPath: settings.getShellPath(),
    quietMs: plan.commandQuietMs,
    rtkEnv,
  });
  const views = new FileViews(guard, spec.hasPrivateFiles);
  const files = {
    cwd: paths.cwd,
    guard,
    views,
    seen: new Map(),
    firstUnread: new Map(),
    isMentioned: (name: string): boolean => isMentionedIn(session.messages, name),
    autoResizeImages: settings.getImageAutoResize(),
  };
  const briefing = plan.tools.includes("bash") ? guard.briefing : "";
  const toolNamed = (name: string): ToolDefinition | undefined => {
    if (name === ASK_TOOL) return caller.askTool(() => session.agent.hasQueuedMessages());
    if (WEB_TOOLS.includes(name))
      return asAnyTool(webTools(spec.search, { ...proxyVariables(), ...env }).find((tool) => tool.name === name) ?? {});
    if (name === REPORT_TOOL) return caller.reportTool();
    return name === "bash" ? shell.tool : createFileTool(name, files);
  };

  for (const input of inputs)
    if ("conversation" in input) inheritConversation(sessionManager, guard.masker().maskAll(input.conversation));
  const hooks = new ToolHooks((result) => guard.masker().maskAll(result));
  const { skipGuards = [] } = plan;
  const cannotAct = plan.access === "none" && plan.rewrite === undefined;
  const guards = (cannotAct || skipGuards === "all" ? [] : pi.guards)
    .filter(({ path, names }) => ![path, ...names].some((name) => skipGuards.includes(name)))
    .map(({ path }) => path);
  // A host with guards serves one folder, and a run with extensions has its own.
  if (selectsAny(plan.extensions)) process.chdir(plan.cwd);
  else if (guards.length > 0) process.chdir(paths.cwd);
  const resourceLoader = await loadResources({
    ...{ plan, briefing, guards, settings, warn },
    hooks: hooks.extension,
    agentDir: pi.agentDir,
    project: pi.project,
    cwd: paths.cwd,
  });
  const { session } = await createAgentSession({
    cwd: plan.cwd,
    agentDir: pi.agentDir,
    model,
    thinkingLevel: choice.thinking,
    modelRuntime: pi.runtime,
    settingsManager: settings,
    sessionManager,
    resourceLoader,
    customTools: plan.tools.flatMap((name) => toolNamed(name) ?? []),
    ...toolOptions(spec),
  });

  // Before each request Pi copies the whole conversation for extensions to edit, even if there are none.
  if (!selectsAny(plan.extensions)) session.extensionRunner.emitContext = async (messages) => messages;
  if (!selectsAny(plan.extensions)) restrictToGuarding(resourceLoader.getExtensions().runtime);
  if (!plan.plainPi) dropPiDocs(session);
  if (paths.worktree) makePromptPathsRelative(session, plan.cwd, paths.worktree);

  // Pi's MCP and codemode tools never delete their temp files, so give them a folder that ends with the run. A run with
  // extensions has its own process, and the worker cannot write to this folder.
  if (selectsAny(plan.extensions)) {
    process.env.TMPDIR = join(paths.scratch, "extensions");
    mkdirSync(process.env.TMPDIR, { recursive: true, mode: 0o700 });
  }

  const ownMessages = session.messages.filter((message) => !isInherited(message));
  restoreSeenFiles(ownMessages, files);

  // A dialog at the start of a session would come once for each worker, so only later ones go to a person.
  let hasStarted = false;
  const mask = <T>(value: T): T => guard.masker().maskAll(value);
  const dialogs = dialogsOf(
    (method, title, isAnswered) =>
      emit({ type: "dialog", method, title: mask(title), isAnswered: isAnswered || undefined }),
    async (request, signal) => (hasStarted ? await askPerson(request, signal) : undefined),
  );
  const notify = (text: string): void => {
    if (/^MCP (servers need|failed)/.test(text)) warn(oneLine(mask(text).replace(/\nRun \/mcp.*/, "")));
  };
  const stops = new GuardStops(session);
  await session.bindExtensions({
    mode: "rpc",
    abortHandler: stops.abort,
    uiContext: { ...pi.ui, ...dialogs, notify },
    onError: ({ extensionPath, error }) => warn(`The extension ${extensionPath} failed: ${error}`),
  });
  hasStarted = true;
  for (const name of plan.tools) {
    // MCP tools register later, once their server has answered.
    if (!isMcpTool(name) && !session.getToolDefinition(name)) warn(`No extension has a tool "${name}".`);
  }
  return { session, guard, shell, hooks, stops };
}

/** Pi sets the proxy variables from its `httpProxy` setting. */
function proxyVariables(): Variables {
  return pick(process.env, (name) => /_PROXY$/i.test(name));
}

function toolOptions({ plan }: AttemptSpec): { tools: string[]; excludeTools: string[] } {
  // Exclude Pi's unguarded versions of the tools that the worker was not given.
  const unguarded = BUILT_IN_TOOLS.filter((name) => !plan.tools.includes(name) || name === "powershell");
  const withheld = [...unguarded, ...(plan.deniedMcpTools ?? [])];
  if (plan.extensionToolsExcept) {
    const added = plan.tools.filter((name) => !isMcpTool(name)).map((name) => `+${name}`);
    return { tools: added, excludeTools: [...withheld, ...plan.extensionToolsExcept] };
  }
  // A list of tools leaves Pi's MCP tools callable unless it names one of them.
  return {
    tools: plan.tools,
    excludeTools: plan.tools.some(isMcpTool) ? withheld : [...withheld, "mcp__*"],
  };
}

/** `dispose` alone would leave the MCP servers of extensions running. */
export async function closeSession({ session }: Worker): Promise<void> {
  try {
    await session.extensionRunner.emit({ type: "session_shutdown", reason: "quit" });
  } finally {
    session.dispose();
  }
}

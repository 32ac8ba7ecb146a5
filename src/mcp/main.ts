import { delimiter, dirname } from "node:path";
import { type CallToolResult, fromJsonSchema, McpServer, type ServerContext } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { DELEGATE, definitionOf } from "../client/delegate/definition.ts";
import { Delegator } from "../client/delegate/delegator.ts";
import { modelsOnDisk, readRoster } from "../client/delegate/read-roster.ts";
import { readArguments, tasksOf } from "../client/delegate/request.ts";
import { describeRoster } from "../client/delegate/roster.ts";
import { connect, type Deputy } from "../client/index.ts";
import { newKey } from "../client/setup-client.ts";
import { DeputyError, messageOf } from "../core/errors.ts";
import { countByStatus, statusOf, summaryOf } from "../core/text/describe-run.ts";
import { oneLine } from "../core/text/text.ts";
import { steadyNow } from "../system/clock.ts";
import { agentDirOf, homeOf } from "../system/locations.ts";
import { USUAL_PATH } from "../system/programs.ts";
import { currentRelease } from "../system/release.ts";
import { elicitDialogs } from "./dialogs.ts";
import { projectFor, refuseStrayWriters } from "./project.ts";
import { structuredOf } from "./result.ts";

/** Some MCP clients give up on a call after 60 s. */
const LONGEST_WAIT_MS = 45_000;
const PROGRESS_MS = 1000;

/** Turns off the SDK's validation. `readArguments` validates a call, and accepts more than the schema does. */
const ACCEPT_ALL = { getValidator: () => (data: never) => ({ valid: true, data, errorMessage: undefined }) };

export function serveMcp(): void {
  const PATH = process.env.PATH || [dirname(process.execPath), USUAL_PATH].join(delimiter);
  const env = { ...process.env, PATH, HOME: homeOf({ HOME: process.env.HOME ?? "" }) };
  const agentDir = agentDirOf(env, process.cwd());
  const caller = newKey();
  const clients = new Map<string, Deputy>();
  const clientIn = (cwd: string): Deputy => {
    const client = clients.get(cwd) ?? connect({ agentDir, cwd, env, caller });
    clients.set(cwd, client);
    return client;
  };
  const roster = describeRoster(readRoster(agentDir, process.cwd()), ...modelsOnDisk(agentDir));
  const { description, parameters } = definitionOf({ roster });
  const delegator = new Delegator();
  serveStdio(() => {
    const server = new McpServer(
      { name: "deputy", version: currentRelease().version },
      { capabilities: { tools: {} } },
    );
    server.registerTool(
      DELEGATE.name,
      {
        description,
        inputSchema: fromJsonSchema(parameters as never, ACCEPT_ALL as never),
      },
      async (call, context) => {
        const cwd = await projectFor(server, context, env.HOME);
        if (typeof cwd !== "string") return cwd;
        return await delegate(server, clientIn(cwd), delegator, call, context, {
          cwd,
          home: env.HOME,
        });
      },
    );
    return server;
  });
}

async function delegate(
  server: McpServer,
  deputy: Deputy,
  delegator: Delegator,
  given: unknown,
  { mcpReq }: ServerContext,
  folders: { cwd: string; home: string },
): Promise<CallToolResult> {
  let ids: string[] = [];
  let progress = 0;
  const progressToken = mcpReq._meta?.progressToken;
  const reportProgress = async (): Promise<void> => {
    if (progressToken === undefined) return;
    const runs = await deputy.glance({ runs: ids });
    const summary = runs.length === 1 && runs[0] ? summaryOf(runs[0]) : countByStatus(runs.map(statusOf));
    const message = oneLine(
      runs.length > 0 ? `jobId ${summary}${runs.length > 1 ? `: ${ids.join()}` : ""}` : "Starting",
    );
    if (isOpen)
      await mcpReq.notify({
        method: "notifications/progress",
        params: { progressToken, progress: ++progress, message },
      });
  };
  let isOpen = true;
  const timer = setInterval(() => reportProgress().catch(() => {}), PROGRESS_MS);
  try {
    const call = readArguments(given);
    const tasks = (call.task ?? call.tasks ?? call.packet) ? tasksOf(call) : [];
    if (tasks.some(({ fork }) => fork))
      throw new DeputyError("An MCP server cannot see your conversation, so leave out fork. Put what matters in task.");
    await refuseStrayWriters(deputy, tasks, folders);
    ids = call.jobId?.split(",") ?? [];
    // MCP has no turns, so the limit for one turn applies to each call.
    delegator.beginTurn();
    const result = await delegator.call(call, {
      deputy,
      signal: mcpReq.signal,
      deadline: steadyNow() + LONGEST_WAIT_MS,
      cancelsOnAbort: () => false,
      onWork(runs) {
        ids = [...new Set([...ids, ...runs.map(({ id }) => id)])];
        reportProgress().catch(() => {});
        if (runs.length > 0) void elicitDialogs(server, deputy, runs);
      },
    });
    const { text } = result;
    return { content: [{ type: "text", text }], structuredContent: structuredOf(result), isError: result.isError };
  } catch (error) {
    return { content: [{ type: "text", text: oneLine(messageOf(error), 1000) }], isError: true };
  } finally {
    isOpen = false;
    clearInterval(timer);
  }
}

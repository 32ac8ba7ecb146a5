import { type ExtensionAPI, type ExtensionContext, getAgentDir, VERSION } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../core/errors.ts";
import { HOST_REFUSED, HOST_VARIABLE, OUTER_VARIABLE } from "../core/protocol/host.ts";
import { oneLine } from "../core/text/text.ts";
import { Sandbox } from "../guard/sandbox/sandbox.ts";
import { openStatePaths } from "../system/locations.ts";
import { watchEnvironment } from "./environment-watch.ts";
import { keepHeapSmall } from "./heap.ts";
import { checkHooks } from "./hook-check.ts";
import { moveIdleSession } from "./idle-session.ts";
import { loggedInProviders, logsInByCommand } from "./logins.ts";
import { loadOnly, loadOuterExtensions } from "./outer-setups.ts";
import { hostPiOf } from "./pi.ts";
import { serve } from "./serve.ts";
import { dialogsOf } from "./session/dialogs.ts";
import { guardsAmong, stampSources } from "./session/guards.ts";

/**
 * Turns the user's own `pi`, started in RPC mode, into a host. Pi's main session stays idle: it is there to load the
 * user's providers, which the workers' sessions then share.
 */
export default function hostExtension(api: ExtensionAPI): void {
  const [, host, socket] = /^(\w+):(.+)$/s.exec(process.env[HOST_VARIABLE] ?? "") ?? [];
  if (!host || !socket) return;
  const outerFolders: string[] = JSON.parse(process.env[OUTER_VARIABLE] ?? "[]");
  for (const name of [HOST_VARIABLE, OUTER_VARIABLE]) delete process.env[name];

  // A stray timer in one extension would otherwise end every run in this host.
  process.on("uncaughtException", (error) => console.error("Uncaught in a host:", error));

  keepHeapSmall();
  const stopWatching = watchEnvironment();
  const startedIn = process.cwd();
  const agentDir = getAgentDir();
  const { state } = openStatePaths(agentDir);
  const findExtensions = moveIdleSession(state);

  // Extensions named with -e load first, so this runs before any other extension can open a dialog.
  api.on("session_start", (_event, context) => {
    const log = (method: string, title: string): void => console.error(`Declined a ${method} dialog: ${title}`);
    Object.assign(context.ui, dialogsOf(log));
  });

  // Pi waits for this before it exits, so each sandbox can record when its commands ended.
  api.on("session_shutdown", ({ reason }) => {
    // Workers have moved the process into their project, and the user's extensions get this event next.
    process.chdir(state);
    return reason === "quit" ? Sandbox.killAll() : undefined;
  });

  // This event comes after every extension's `session_start`, where some register their providers.
  let started = false;
  api.on("resources_discover", (_event, context) => {
    if (!started) start(context).catch(exitWithError);
    started = true;
  });

  async function start(context: ExtensionContext): Promise<void> {
    const own = findExtensions();
    const extensions = own && [...own, ...(await loadOuterExtensions(outerFolders, agentDir))];
    const pi = hostPiOf(context, agentDir, startedIn, extensions && guardsAmong(extensions));
    const sources = stampSources(extensions ?? [], pi.guards);
    // Pi keeps modules until it loads for another folder, and these may have seen another `process.cwd()` than the run's.
    if (pi.project) await loadOnly([], state, agentDir);
    if (pi.runtime.getRegisteredProviderIds().length > 0) await pi.runtime.refresh({ allowNetwork: false });
    const logins = loggedInProviders(pi.runtime);
    const consulted = stopWatching();
    await checkHooks(pi);
    serve(pi, socket as string, {
      type: "hello",
      host: host as string,
      pid: process.pid,
      piVersion: VERSION,
      logins,
      consulted,
      sources,
      guards: pi.guards.map(({ path }) => path),
      consultsAll: logins.some((provider) => logsInByCommand(pi.runtime, provider)),
    });
  }
}

function exitWithError(error: unknown): void {
  console.error(oneLine(messageOf(error), 600));
  process.exit(HOST_REFUSED);
}

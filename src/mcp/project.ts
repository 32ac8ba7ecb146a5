import { realpathSync } from "node:fs";
import { isAbsolute, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import {
  CLIENT_CAPABILITIES_META_KEY,
  type InputRequiredResult,
  inputRequired,
  inputResponse,
  type McpServer,
  type Root,
  type ServerContext,
} from "@modelcontextprotocol/server";
import type { Task } from "../client/delegate/request.ts";
import type { Deputy } from "../client/index.ts";
import { DeputyError } from "../core/errors.ts";
import { isWithin } from "../core/paths.ts";
import { tryOr } from "../system/files.ts";
import { expandHome } from "../system/locations.ts";

const ROOTS_TIMEOUT_MS = 5000;

const realPathOf = (path: string): string => tryOr(path, () => realpathSync(path));
/** Some clients start their servers in the home folder or in `/`, which are nobody's project. */
const holdsHome = (folder: string, home: string): boolean => isWithin(folder, realPathOf(home));

/** The folder that a call works in, or the request for the roots that the client must answer first. */
export async function projectFor(
  { server }: McpServer,
  { mcpReq: { envelope, inputResponses } }: ServerContext,
  home: string,
): Promise<string | InputRequiredResult> {
  let roots: Root[] = [];
  // Since the protocol of 2026-07-28 a server sends no requests, and each call carries its client's capabilities.
  const capabilities = Object(envelope)[CLIENT_CAPABILITIES_META_KEY];
  if (capabilities?.roots) {
    if (!inputResponses) return inputRequired({ inputRequests: { roots: inputRequired.listRoots() } });
    const reply = inputResponse(inputResponses, "roots");
    if (reply.kind === "roots") roots = reply.roots;
  } else if (!capabilities && server.getClientCapabilities()?.roots)
    ({ roots } = await server.listRoots(undefined, { timeout: ROOTS_TIMEOUT_MS }).catch(() => ({ roots: [] })));

  // The trailing dot makes a root that is a file fail, like one that is missing.
  const folders = roots.flatMap(({ uri }) => tryOr([], () => [realpathSync.native(`${fileURLToPath(uri)}/.`)]));
  const started = process.cwd();
  const candidates = folders.some((root) => isWithin(root, started)) ? [started, ...folders] : folders;
  return candidates.find((folder) => !holdsHome(folder, home)) ?? started;
}

/** A writer works in the home folder only if its `cwd` spells that out, and never above it. */
export async function refuseStrayWriters(
  deputy: Deputy,
  tasks: Task[],
  { cwd: project, home }: { cwd: string; home: string },
): Promise<void> {
  for (const { cwd = ".", agent, model, packet } of tasks) {
    const given = expandHome(cwd, { HOME: home });
    const folder = realPathOf(resolve(project, given));
    const isMeant = isAbsolute(given) && folder === realPathOf(home) && folder !== "/";
    if (isMeant || !holdsHome(folder, home)) continue;
    const { access } = await deputy.preview({ task: packet ? undefined : "-", cwd, agent, model, packet });
    if (access === "write")
      throw new DeputyError(
        `Nothing was started, because a writer would work in ${folder}, which is no project. Give the project's absolute path in cwd, or use a reader such as explorer.`,
      );
  }
}

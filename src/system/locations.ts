import { existsSync, lstatSync, mkdirSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { DeputyError } from "../core/errors.ts";
import { ancestors, isWithin } from "../core/paths.ts";
import type { Variables } from "../core/variables.ts";
import { tryOr } from "./files.ts";

/** macOS allows 104 bytes for the path of a socket, and Linux 108. */
const LONGEST_SOCKET_FOLDER = 104 - "/service.sock".length - 1;

export const PROJECT_AGENT_FOLDERS = [".pi/agents", ".agents/agents", ".claude/agents"];
export const HOME_AGENT_FOLDERS = [".agents/agents", ".config/picopi/agents", ".claude/agents"];

export function homeOf(env: Variables): string {
  return env.HOME || homedir();
}

export function expandHome(path: string, env: Variables): string {
  return path.replace(/^~(?=$|\/)/, () => homeOf(env));
}

export function agentDirOf(env: Variables, cwd: string): string {
  return resolve(cwd, expandHome(env.PI_CODING_AGENT_DIR || "~/.pi/agent", env));
}

/** The service inherits no environment, so it is told which certificates its caller's Node would trust. */
export function extraCertificatesOf({ env, cwd }: { env: Variables; cwd: string }): string | undefined {
  const path = env.NODE_EXTRA_CA_CERTS && resolve(cwd, env.NODE_EXTRA_CA_CERTS);
  return path && existsSync(path) ? path : undefined;
}

/** A file in the state folder that holds the service's notice for the user until the command line shows it. */
export const NOTICE_FILE = "notice.txt";

export interface StatePaths {
  agentDir: string;
  state: string;
  log: string;
  serviceSocket: string;
  hostSocket: string;
  /** The file whose text shows that a caller can read the state folder, which no worker can. */
  token: string;
}

/** Creates the state folder. Every spelling of an agent folder leads to the same service. */
export function openStatePaths(agentDir: string): StatePaths {
  mkdirSync(join(agentDir, "deputy"), { recursive: true, mode: 0o700 });
  const state = realpathSync.native(join(agentDir, "deputy"));
  const sockets = Buffer.byteLength(state) <= LONGEST_SOCKET_FOLDER ? state : privateFolderIn("/tmp", state);
  return {
    agentDir,
    state,
    log: join(state, "service.log"),
    serviceSocket: join(sockets, "service.sock"),
    hostSocket: join(sockets, "hosts.sock"),
    token: join(state, "token"),
  };
}

/**
 * Holds workers' temp folders. On Linux it lies outside /tmp, because Landlock can open that only as a whole. That
 * gains nothing if the state folder is in /tmp.
 */
export function scratchRootOf(state: string): string {
  const outside =
    process.platform === "linux" &&
    !isWithin("/tmp", state) &&
    tryOr(undefined, () => privateFolderIn("/var/tmp", state));
  return outside || privateFolderIn("/tmp", state);
}

/** A private folder with a short path. It ignores TMPDIR, since callers with different environments must agree on it. */
function privateFolderIn(parent: string, state: string): string {
  const digest = process.getBuiltinModule("node:crypto").hash("sha256", state).slice(0, 16);
  const folder = `${realpathSync(parent)}/deputy-${process.getuid?.()}-${digest}`;
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const stats = lstatSync(folder);
  if (!stats.isDirectory() || stats.uid !== process.getuid?.() || (stats.mode & 0o077) !== 0) {
    throw new DeputyError(`${folder} is needed by the service, but is not private to you. Remove it.`);
  }
  return folder;
}

/** The root of the git working tree that holds a folder. Outside git, the folder itself. */
export function projectOf(folder: string): string {
  return ancestors(folder).find((candidate) => existsSync(join(candidate, ".git"))) ?? folder;
}

export function packageRoot(): string {
  const root = ancestors(import.meta.dirname).find((folder) => existsSync(join(folder, "package.json")));
  if (!root) throw new DeputyError("Deputy's package.json is missing. Install pi-deputy again.", "service");
  return root;
}

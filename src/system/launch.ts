import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { isAbsolute, join } from "node:path";
import { text } from "node:stream/consumers";
import { DeputyError } from "../core/errors.ts";
import type { StatePaths } from "./locations.ts";
import type { Release } from "./release.ts";

/** A new service prints one of these and closes its standard output. Any other output is an error message. */
export const SERVICE_READY = "ready";
export const SERVICE_TAKEN = "taken";

/** Node 22 warns about `node:sqlite`, and by default keeps 30 MB more garbage than this small process needs to. */
const NODE_FLAGS = ["--disable-warning=ExperimentalWarning", "--max-semi-space-size=2"];

/**
 * Starts a service and waits until it listens, or has found that another one holds the folder.
 * It inherits no environment: each caller's travels with that caller's runs.
 */
export async function launchService(release: Release, paths: StatePaths, handover: unknown = {}): Promise<void> {
  const log = openSync(paths.log, "a", 0o600);
  const child = spawn(release.node, [...NODE_FLAGS, release.service, paths.agentDir], {
    cwd: paths.state,
    env: {
      PATH: isAbsolute(release.node) ? undefined : process.env.PATH,
      NODE_COMPILE_CACHE: join(paths.state, "cache"),
    },
    detached: true,
    stdio: ["pipe", "pipe", log],
  });
  closeSync(log);
  await once(child, "spawn");
  child.stdin?.on("error", () => {}).end(JSON.stringify(handover));
  const output = child.stdout ? await text(child.stdout) : "";
  child.unref();
  if (output !== SERVICE_READY && output !== SERVICE_TAKEN) {
    throw new DeputyError(output || `The service could not start. See ${paths.log}.`, "service");
  }
}

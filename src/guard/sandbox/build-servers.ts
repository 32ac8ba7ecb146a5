import { hash } from "node:crypto";
import { join } from "node:path";
import type { Variables } from "../../core/variables.ts";

/*
 * Some build tools hand their work to a server that outlives the command. One that the user started runs outside the
 * sandbox, where it would build and write the checkout. So each run starts its own.
 */

/** Where build tools look up their servers, relative to the home folder. A run sees these as empty. */
export const SERVER_REGISTRIES = [
  ".m2/mvnd/registry",
  ".kotlin/daemon",
  ".local/share/kotlin/daemon",
  ".cache/rubocop_cache/server",
  ".prettierd",
];

const SERVER =
  /GradleDaemon|KotlinCompileDaemon|org\.mvndaemon|^(\S*\/)?(sccache|prettierd|eslint_d)$|rubocop --server/;
/** Between the well-known ports and those that the system hands out. */
const PORTS = { first: 20_000, count: 12_000 };

/** Build servers are expected to outlive a command, so they are not reported as leftover processes. */
export const isBuildServer = (command: string): boolean => SERVER.test(command);

/** Points build tools at servers of the run's own. `temp` is the run's temp folder. */
export function ownServerVariables(env: Variables, temp: string): Variables {
  const registry = `-Dorg.gradle.daemon.registry.base=${join(temp, ".gradle-daemon")}`;
  return {
    GRADLE_OPTS: [env.GRADLE_OPTS ?? [], registry].flat().join(" "),
    SCCACHE_SERVER_UDS: join(temp, ".sccache.sock"),
    // Older releases of sccache know only the port.
    SCCACHE_SERVER_PORT: String(PORTS.first + (hash("sha256", temp, "buffer").readUInt32BE() % PORTS.count)),
    NX_DAEMON: "false",
  };
}

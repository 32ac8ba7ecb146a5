import { cpSync } from "node:fs";
import { join } from "node:path";
import { Redis } from "ioredis";
import { onTestFinished } from "vitest";
import { startQueueServer } from "../../bench/queue-server.ts";
import { commitAll, scratchFolder, writeFiles } from "./files.ts";
import { createWorld, untilGone } from "./world.ts";

/** A world whose config names a real server, and which can start nodes with homes of their own. */
export async function createCluster(
  script,
  { config, flagsFor, clusterFor = ({ url }) => ({ url }), ...options } = {},
) {
  const server = await startQueueServer(scratchFolder(), flagsFor);
  onTestFinished(() => server.kill());
  const cluster = clusterFor(server);
  const world = await createWorld(script, {
    project: { "a.txt": "old\n" },
    ...options,
    config: { ...config, cluster },
  });
  commitAll(world.project);

  /** Each has its name as its API key, so a script can tell who asks. */
  async function node(name, { args = [], models, env } = {}) {
    const home = join(world.root, name);
    const agentDir = join(home, ".pi", "agent");
    const price = { cost: { input: 10, output: 100, cacheRead: 0, cacheWrite: 0 } };
    const catalogue = (models ?? ["main", "other"]).map((id) => ({ id, ...price }));
    writeFiles(agentDir, { "models.json": { providers: { lab: world.model.provider(catalogue, name) } } });
    cpSync(join(world.agentDir, "settings.json"), join(agentDir, "settings.json"));
    const deputy = world.client({ env: { HOME: home } });
    const command = world.cli(["node", "--url", cluster.url, "--name", name, ...args], {
      cwd: home,
      env: { HOME: home, ...env },
    });
    let pids = [];
    onTestFinished(async () => {
      command.child.kill("SIGKILL");
      if (pids.isFrozen) signal("SIGCONT");
      await command;
      await deputy.stopService();
    });
    await Promise.race([
      command.says("stderr", /has joined/),
      command.then(({ stderr }) => Promise.reject(new Error(stderr))),
    ]);

    function signal(kind) {
      for (const pid of pids) process.kill(pid, kind);
      pids.isFrozen = kind === "SIGSTOP";
    }
    /** The command, its service and its hosts, as when the whole machine goes. */
    async function strike(kind) {
      const { pid, hosts } = await deputy.serviceStatus();
      pids = [command.child.pid, pid, ...hosts.map((host) => host.pid)];
      signal(kind);
      if (kind === "SIGKILL") await untilGone(...pids);
    }
    const wake = () => {
      signal("SIGCONT");
    };
    return { name, home, deputy, command, strike, wake };
  }

  function redis() {
    const connection = new Redis(server.url).on("error", () => {});
    onTestFinished(() => connection.disconnect());
    return connection;
  }
  return { ...world, server, node, redis };
}

export const askerOf = ({ headers }) => headers.authorization.replace("Bearer ", "");

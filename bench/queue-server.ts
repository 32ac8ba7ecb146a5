import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import which from "which";

interface QueueServer {
  port: number;
  url: string;
  start(): Promise<void>;
  kill(): Promise<void>;
}

/** A real Valkey or Redis on loopback, with persistence on. */
export async function startQueueServer(
  folder: string,
  flagsFor = (port: number): string[] => ["--port", `${port}`],
): Promise<QueueServer> {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  mkdirSync(folder, { recursive: true });
  const program = which.sync("valkey-server", { nothrow: true }) ?? which.sync("redis-server");
  const flags = ["--bind", "127.0.0.1", "--dir", folder, "--appendonly", "yes", "--save", "", ...flagsFor(port)];
  let child: ChildProcess | undefined;
  const server: QueueServer = {
    port,
    url: `redis://127.0.0.1:${port}`,
    start: () =>
      new Promise((resolve, reject) => {
        let log = "";
        child = spawn(program, flags, { stdio: ["ignore", "pipe", "inherit"] }).on("exit", () =>
          reject(new Error(log)),
        );
        child.stdout?.on("data", (text) => {
          log += text;
          if (log.includes("Ready to accept connections")) resolve();
        });
      }),
    async kill() {
      const wasRunning = child?.kill("SIGKILL");
      if (child && wasRunning) await once(child, "exit");
    },
  };
  await server.start();
  return server;
}

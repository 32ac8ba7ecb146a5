import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { createServer, type Server } from "node:net";
import { join } from "node:path";
import { launchService } from "../core/launch.ts";
import type { StatePaths } from "../core/paths.ts";
import { currentRelease, isNewer, type Release } from "../core/release.ts";
import { Engine } from "./engine.ts";
import { Hosts } from "./hosts.ts";
import type { Environment } from "./imprint.ts";
import { Ledger } from "./ledger.ts";
import { type Methods, runMethods } from "./methods.ts";
import { Recovery } from "./recovery.ts";
import { type Envelope, respond } from "./server.ts";
import { Store } from "./store.ts";

const IDLE_EXIT_MS = 30 * 60_000;

/** What a service passes to its successor, through a pipe. */
export interface Handover {
  environments?: Record<string, Environment>;
}

/** Serves until it is stopped, replaced or long idle. The caller holds the folder's lock. */
export async function startService(paths: StatePaths, releaseLock: () => void, handover: Handover): Promise<void> {
  const release = currentRelease();
  const ledger = new Ledger(new Store(join(paths.state, "deputy.db")), paths.state);
  const hosts = new Hosts(paths);
  const engine = new Engine({ paths, ledger, hosts });
  await listen(
    createServer((socket) => hosts.accept(socket)),
    paths.hostSocket,
  );
  const recovery = new Recovery(engine, handover.environments ?? {});

  let leaving: Promise<number> | undefined;
  /** Requests that change something, and so must be finished before the store is given up. */
  const changing = new Set<Promise<void>>();

  /** The socket stays open to the last, so that no client of the old release starts a service in the gap. */
  async function leave(successor?: Release): Promise<number> {
    const working = await engine.suspend();
    await Promise.all([...changing]);
    await hosts.stopAll();
    ledger.store.close();
    releaseLock();
    const environments = Object.fromEntries(engine.environments);
    if (successor) await launchService(successor, paths, { environments } satisfies Handover).catch(console.error);
    // Leaves time to answer whoever asked.
    setTimeout(() => process.exit(0), 20);
    return working;
  }

  const methods: Methods = {
    ...runMethods(engine),
    status: () => ({
      pid: process.pid,
      version: release.version,
      hosts: hosts.live.map((host) => ({ pid: host.pid, runs: host.attempts.size })),
    }),
    stop: async () => {
      leaving ??= leave();
      return { interrupted: await leaving };
    },
  };

  const idleExit = setTimeout(() => {
    if (engine.supervisors.size > 0) idleExit.refresh();
    else leaving ??= leave();
  }, IDLE_EXIT_MS);

  async function admit(method: string, envelope: Envelope): Promise<boolean> {
    if (method === "stop") return true;
    if (method !== "status" && isNewer(envelope.release, release)) leaving ??= leave(envelope.release);
    if (leaving) return false;
    idleExit.refresh();
    recovery.offer(envelope.caller);
    return true;
  }

  const server = createHttpServer({ keepAliveTimeout: 60_000 }, (request, response) => {
    const responded = respond({ methods, ledger, admit }, request, response);
    if (!/^\/(start|steer|resume)$/.test(request.url ?? "")) return;
    changing.add(responded);
    void responded.finally(() => changing.delete(responded));
  });
  await listen(server, paths.serviceSocket);

  for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => (leaving ??= leave()));
}

async function listen(server: Server, path: string): Promise<void> {
  rmSync(path, { force: true });
  await once(server.listen({ path, backlog: 4096 }), "listening");
}

import { once } from "node:events";
import { mkdirSync, rmdir, rmSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { createServer, type Server } from "node:net";
import { join } from "node:path";
import { launchService } from "../system/launch.ts";
import { type StatePaths, scratchRootOf } from "../system/locations.ts";
import { currentRelease, isNewer, type Release } from "../system/release.ts";
import { type Methods, runMethods } from "./api/methods.ts";
import { type Envelope, respond } from "./api/server.ts";
import { fillReserve, withRoomToStart } from "./cleanup/disk-reserve.ts";
import { startExpiry } from "./cleanup/expiry.ts";
import { HostPool } from "./hosts/host-pool.ts";
import { finishInterruptedLanding } from "./landing/land.ts";
import type { Environment } from "./runs/environment.ts";
import type { Cluster } from "./runs/executor.ts";
import { Engine } from "./runs/lifecycle.ts";
import { Recovery } from "./runs/recovery.ts";
import { Runs } from "./runs/runs.ts";
import { History } from "./store/history.ts";
import { openStore } from "./store/repair/open-store.ts";
import { Settings } from "./store/settings.ts";
import { PortConflicts } from "./verification/port-conflicts.ts";
import { Workspaces } from "./workspaces/workspaces.ts";

const IDLE_EXIT_MS = 30 * 60_000;

/** What a service passes to its successor, through a pipe. */
export interface Handover {
  environments?: Record<string, Environment>;
}

/** Serves until it is stopped, replaced or long idle. The caller holds the folder's lock. */
export async function startService(
  paths: StatePaths,
  releaseLock: () => void,
  handover: Handover,
  openCluster: (engine: Engine) => Promise<Cluster>,
): Promise<void> {
  const release = currentRelease();
  const { sql, store } = await withRoomToStart(paths.state, () => openStore(paths));
  const history = new History(sql);
  const ledger = new Runs(store, history, paths.state);
  const workspaces = await withRoomToStart(paths.state, () => {
    const opened = new Workspaces(paths, ledger);
    // The service's temp files hold copies of the user's. Here workers cannot read them, and a crash's are found again.
    process.env.TMPDIR = join(paths.state, "tmp");
    opened.trash.add(process.env.TMPDIR);
    mkdirSync(process.env.TMPDIR, { recursive: true });
    return opened;
  });
  const hosts = new HostPool(paths);
  let cluster: Promise<Cluster> | undefined;
  const engine: Engine = new Engine({
    paths,
    ledger,
    hosts,
    history,
    settings: new Settings(sql),
    workspaces,
    checks: new PortConflicts(),
    cluster() {
      cluster ??= openCluster(engine);
      return cluster;
    },
  });
  await listen(
    createServer((socket) => hosts.accept(socket)),
    paths.hostSocket,
  );
  await finishInterruptedLanding(workspaces).catch(console.error);
  const recovery = new Recovery(engine);
  await recovery.begin(handover.environments ?? {});
  fillReserve(paths.state);
  const stopExpiry = startExpiry(engine);

  let openRequests = 0;
  let leaving: Promise<number> | undefined;
  /** Requests that change something, and so must be finished before the store is given up. */
  const changing = new Set<Promise<void>>();

  /** The socket stays open to the last, so that no client of the old release starts a service in the gap. */
  async function leave(successor?: Release): Promise<number> {
    await cluster?.then(
      (open) => open.close(),
      () => {},
    );
    const working = await engine.suspend();
    await Promise.all([...changing, stopExpiry()]);
    await workspaces.checkout.idle();
    await Promise.all([hosts.stopAll(), successor ? undefined : workspaces.dropSpares()]);
    ledger.catchUp();
    sql.close();
    rmdir(scratchRootOf(paths.state), () => {});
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
    stop: async ({ onlyIfIdle }) => {
      if (onlyIfIdle && (ledger.live.size > 0 || openRequests > 1)) return { interrupted: 0 };
      leaving ??= leave();
      return { interrupted: await leaving };
    },
  };

  const idleExit = setTimeout(() => {
    // A run that waits for its credentials waits just as well on disk.
    if (engine.environments.size > 0 || openRequests > 0) idleExit.refresh();
    else leaving ??= leave();
  }, IDLE_EXIT_MS);

  async function admit(method: string, envelope: Envelope): Promise<boolean> {
    if (method === "stop") return true;
    if (method !== "status" && isNewer(envelope.release, release)) leaving ??= leave(envelope.release);
    if (leaving) return false;
    idleExit.refresh();
    ledger.catchUp();
    recovery.offer(envelope.caller);
    return true;
  }

  const server = createHttpServer({ keepAliveTimeout: 60_000 }, (request, response) => {
    const responded = respond({ methods, ledger, admit }, request, response);
    openRequests++;
    if (/^\/(start|steer|resume|diff|land|checkpoint|restore|reserve|clean)$/.test(request.url ?? ""))
      changing.add(responded);
    void responded.finally(() => {
      openRequests--;
      changing.delete(responded);
    });
  });
  await listen(server, paths.serviceSocket);

  for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => (leaving ??= leave()));
}

async function listen(server: Server, path: string): Promise<void> {
  rmSync(path, { force: true });
  await once(server.listen({ path, backlog: 4096 }), "listening");
}

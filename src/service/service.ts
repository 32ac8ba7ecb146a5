import { once } from "node:events";
import { mkdirSync, rmdir, rmSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { createServer, type Server } from "node:net";
import { join } from "node:path";
import { launchService } from "../system/launch.ts";
import { type StatePaths, scratchRootOf } from "../system/locations.ts";
import { currentRelease, isNewer, type Release } from "../system/release.ts";
import type { Handlers } from "./api/call.ts";
import { HANDLERS, WRITING_HANDLERS } from "./api/routes.ts";
import { type Envelope, openToken, respond } from "./api/server.ts";
import { Dialogs } from "./attempts/dialogs.ts";
import { Dispatcher } from "./attempts/dispatcher.ts";
import { PiExecutor } from "./attempts/pi-executor.ts";
import { fillReserve, withRoomToStart } from "./cleanup/disk-reserve.ts";
import { startExpiry } from "./cleanup/expiry.ts";
import { RunningContest } from "./contests/running-contest.ts";
import { RunningFlow } from "./flows/running-flow.ts";
import { HostPool } from "./hosts/host-pool.ts";
import { finishInterruptedLanding } from "./landing/land.ts";
import { finishInterruptedQueues } from "./landing/queue.ts";
import type { Environment } from "./runs/environment.ts";
import type { Executor } from "./runs/executor.ts";
import { GroupExecutor } from "./runs/group-executor.ts";
import { Lifecycle } from "./runs/lifecycle.ts";
import { Recovery } from "./runs/recovery.ts";
import { Runs } from "./runs/runs.ts";
import { WriteLocks } from "./runs/write-locks.ts";
import type { Services } from "./services.ts";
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

/** Adds another executor, and calls of its own, to the service. */
export interface Plugin {
  executor: Executor;
  handlers: Partial<Handlers>;
}

/** Serves until it is stopped, replaced or long idle. The caller holds the folder's lock. */
export async function startService(
  paths: StatePaths,
  releaseLock: () => void,
  handover: Handover,
  createPlugins: (services: Services) => Plugin[],
): Promise<void> {
  const release = currentRelease();
  const { sql, store } = await withRoomToStart(paths.state, () => openStore(paths));
  const token = await withRoomToStart(paths.state, () => openToken(paths.token));
  const history = new History(sql);
  const settings = new Settings(sql);
  const runs = new Runs(store, history, paths.state);
  const workspaces = await withRoomToStart(paths.state, () => {
    const opened = new Workspaces(paths, runs, settings);
    // The service's temp files hold copies of the user's. Here workers cannot read them, and a crash's are found again.
    process.env.TMPDIR = join(paths.state, "tmp");
    opened.trash.add(process.env.TMPDIR);
    mkdirSync(process.env.TMPDIR, { recursive: true });
    return opened;
  });
  const resources = {
    paths,
    runs,
    history,
    workspaces,
    hosts: new HostPool(paths),
    dialogs: new Dialogs(),
    settings,
  };
  const dispatcher = new Dispatcher(resources);
  const portConflicts = new PortConflicts();
  const executors: Executor[] = [new PiExecutor({ ...resources, dispatcher, portConflicts })];
  const writeLocks = new WriteLocks();
  const lifecycle = new Lifecycle({ runs, workspaces, writeLocks, executors });
  const services: Services = { ...resources, dispatcher, executors, portConflicts, writeLocks, lifecycle };
  const plugins = createPlugins(services);
  // These executors are asked first, and let go of their runs before the Pi executor stops.
  executors.unshift(
    new GroupExecutor("flow", (job) => new RunningFlow(services, job)),
    new GroupExecutor("contest", (job) => new RunningContest(services, job)),
    ...plugins.map(({ executor }) => executor),
  );
  const { hosts } = resources;
  await listen(
    createServer((socket) => hosts.accept(socket)),
    paths.hostSocket,
  );
  await finishInterruptedLanding(workspaces).catch(console.error);
  await finishInterruptedQueues(services).catch(console.error);
  const recovery = new Recovery(services);
  await recovery.begin(handover.environments ?? {});
  fillReserve(paths.state);
  const stopExpiry = startExpiry(services);

  let openRequests = 0;
  let leaving: Promise<number> | undefined;
  const writing = new Set<Promise<void>>();

  /** The socket stays open to the last, so that no client of the old release starts a service in the gap. */
  async function leave(successor?: Release): Promise<number> {
    const working = await lifecycle.stop();
    await Promise.all([...writing, stopExpiry()]);
    await workspaces.checkout.idle();
    await Promise.all([hosts.stopAll(), successor ? undefined : workspaces.dropSpares()]);
    runs.saveEnds();
    sql.close();
    rmdir(scratchRootOf(paths.state), () => {});
    releaseLock();
    const environments = Object.fromEntries(lifecycle.environments);
    if (successor) await launchService(successor, paths, { environments } satisfies Handover).catch(console.error);
    // Leaves time to answer whoever asked.
    setTimeout(() => process.exit(0), 20);
    return working;
  }

  const handlers: Partial<Handlers> = {
    ...HANDLERS,
    ...Object.assign({}, ...plugins.map((plugin) => plugin.handlers)),
    status: () => ({
      pid: process.pid,
      version: release.version,
      hosts: hosts.live.map((host) => ({ pid: host.pid, runs: host.attempts.size })),
    }),
    stop: async (_parts, { onlyIfIdle }) => {
      if (onlyIfIdle && (runs.live.size > 0 || openRequests > 1)) return { interrupted: 0 };
      leaving ??= leave();
      return { interrupted: await leaving };
    },
  };

  const idleExit = setTimeout(() => {
    // A run that waits for its credentials waits just as well on disk.
    if (lifecycle.environments.size > 0 || openRequests > 0) idleExit.refresh();
    else leaving ??= leave();
  }, IDLE_EXIT_MS);

  function admit(method: string, envelope: Envelope): boolean {
    if (method === "stop") return true;
    if (method !== "status" && isNewer(envelope.release, release)) leaving ??= leave(envelope.release);
    if (leaving) return false;
    idleExit.refresh();
    runs.saveEnds();
    recovery.offer(envelope.caller);
    return true;
  }

  const server = createHttpServer({ keepAliveTimeout: 60_000 }, (request, response) => {
    const responded = respond({ handlers, services, token, admit }, request, response);
    openRequests++;
    if (Object.hasOwn(WRITING_HANDLERS, request.url?.slice(1) ?? "")) writing.add(responded);
    void responded.finally(() => {
      openRequests--;
      writing.delete(responded);
    });
  });
  await listen(server, paths.serviceSocket);

  for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => (leaving ??= leave()));
}

async function listen(server: Server, path: string): Promise<void> {
  rmSync(path, { force: true });
  await once(server.listen({ path, backlog: 4096 }), "listening");
}

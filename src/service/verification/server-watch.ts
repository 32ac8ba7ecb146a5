import { setTimeout as sleep } from "node:timers/promises";
import { activityOf, countSockets, holdsSocket, readTcpTable, type TcpTable } from "../../guard/sandbox/listeners.ts";
import { processesOf } from "../../guard/sandbox/processes.ts";
import { coalesce } from "../../system/locks.ts";

const POLL_MS = 15;
/** One socket can open as another closes, which leaves their count as it was. */
const FULL_LOOK_MS = 300;

/** A socket on which a run listens. Without `run` it closed before its owner was found. */
export interface Server {
  port: number;
  run?: string;
  pids: number[];
}

/** What was seen of other runs' servers while one check ran. */
export class SeenServers {
  readonly run: string;
  /** Each with its processes' activity when it was first seen. */
  readonly servers = new Map<Server, string>();
  readonly #ports = new Set<number>();
  #first: TcpTable | undefined;
  #hasResets = false;

  constructor(run: string) {
    this.run = run;
  }

  add(table: TcpTable, servers: Server[]): void {
    this.#first ??= table;
    this.#hasResets = table.resets !== this.#first.resets;
    for (const [key, ports] of table.connections)
      if (!this.#first.connections.has(key)) for (const port of ports) this.#ports.add(port);
    for (const server of servers)
      if (server.run !== this.run && !this.servers.has(server)) this.servers.set(server, activityOf(server.pids));
  }

  /** A connection leaves a trace unless it is reset, and a server that has not run has answered none. */
  mayHaveAnswered(server: Server): boolean {
    return this.#ports.has(server.port) || (this.#hasResets && activityOf(server.pids) !== this.servers.get(server));
  }
}

/** Watches which runs listen on which ports, for as long as a check is running beside another run's shell. */
export class ServerWatch {
  readonly #shells: ReadonlySet<string>;
  readonly #checks = new Set<SeenServers>();
  /** By socket. Undefined for one of the user's. */
  readonly #known = new Map<string, Server | undefined>();
  #isPolling = false;

  /** `shells` is kept up to date with the runs that can have processes. */
  constructor(shells: ReadonlySet<string>) {
    this.#shells = shells;
  }

  async begin(sightings: SeenServers): Promise<void> {
    this.#checks.add(sightings);
    if (this.#hasNeighbours()) await this.look();
    if (!this.#isPolling) void this.#poll();
  }

  async end(sightings: SeenServers): Promise<void> {
    if (sightings.servers.size > 0 || this.#hasNeighbours()) await this.look();
    this.#checks.delete(sightings);
  }

  /** The runs' servers that are listening now. */
  look(): Promise<Server[]> {
    return coalesce("look for servers", async () => {
      const table = await readTcpTable();
      const fresh = [...table.listeners].filter(([socket]) => !this.#known.has(socket));
      const processes = fresh.length > 0 ? [...processesOf(this.#shells)] : [];
      for (const [socket, port] of fresh) {
        const holders = processes.map(([run, all]) => ({
          run,
          pids: all.map(({ pid }) => pid).filter((pid) => holdsSocket(pid, socket)),
        }));
        const holder = holders.find(({ pids }) => pids.length > 0);
        this.#known.set(socket, holder && { port, ...holder });
      }
      const unowned = fresh.filter(([socket]) => !this.#known.get(socket));
      const later = unowned.length > 0 ? await readTcpTable() : table;
      for (const [socket, port] of unowned)
        if (!later.listeners.has(socket)) this.#known.set(socket, { port, pids: [] });
      for (const socket of this.#known.keys()) if (!table.listeners.has(socket)) this.#known.delete(socket);
      const servers = [...this.#known.values()].filter((server) => server !== undefined);
      for (const sightings of this.#checks) sightings.add(table, servers);
      return servers;
    });
  }

  #hasNeighbours(): boolean {
    return this.#shells.size > 1;
  }

  async #poll(): Promise<void> {
    this.#isPolling = true;
    let last = { count: "", at: 0 };
    while (this.#checks.size > 0) {
      const count = this.#hasNeighbours() ? countSockets() : undefined;
      if (count !== undefined && (count !== last.count || performance.now() - last.at > FULL_LOOK_MS)) {
        last = { count, at: performance.now() };
        await this.look().catch(console.error);
      }
      await sleep(POLL_MS);
    }
    this.#isPolling = false;
  }
}

import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { tryOr } from "../../system/files.ts";
import { lsof } from "../../system/programs.ts";

const LISTENING = "0A";
const isLinux = process.platform === "linux";

/** The machine's TCP sockets at one moment. */
export interface TcpTable {
  /** The port of each listening socket, by socket id. */
  listeners: Map<string, number>;
  /** The two ports of each connection, by its addresses. A closed connection stays listed for a minute. */
  connections: Map<string, number[]>;
  /** How many connections have ended in a reset. Those are not listed afterwards. */
  resets: number;
}

const textOf = (path: string): Promise<string> => readFile(path, "latin1").catch(() => "");
const readProc = (path: string): string => tryOr("", () => readFileSync(path, "latin1"));

export async function readTcpTable(): Promise<TcpTable> {
  if (!isLinux) return await readWithLsof();
  const [v4, v6, counters] = await Promise.all(["tcp", "tcp6", "snmp"].map((name) => textOf(`/proc/net/${name}`)));
  const [names = [], values = []] = counters?.match(/^Tcp:.*/gm)?.map((line) => line.split(" ")) ?? [];
  const table: TcpTable = {
    listeners: new Map(),
    connections: new Map(),
    resets: Number(values[names.indexOf("EstabResets")]),
  };
  for (const line of `${v4}${v6}`.match(/^ *\d+: .*/gm) ?? []) {
    const [, local = "", remote = "", state, , , , , , inode = ""] = line.trim().split(/ +/);
    const [port = 0, other = 0] = [local, remote].map((address) => Number.parseInt(address.slice(-4), 16));
    if (state === LISTENING) table.listeners.set(inode, port);
    else table.connections.set(`${local} ${remote}`, [port, other]);
  }
  return table;
}

/** lsof lists no closed connections, so the caller must assume that any server may have been contacted. */
async function readWithLsof(): Promise<TcpTable> {
  const listing = await lsof("-nP", "-iTCP", "-sTCP:LISTEN", "-F", "pn");
  const listeners = listing
    .split(/^p/m)
    .flatMap((block) =>
      [...block.matchAll(/^n.*:(\d+)$/gm)].map(
        ([, port]) => [`${Number.parseInt(block, 10)}:${port}`, Number(port)] as const,
      ),
    );
  return { listeners: new Map(listeners), connections: new Map(), resets: Number.NaN };
}

/** A fingerprint that changes when a socket opens or closes. It is far quicker to read than the table. */
export function countSockets(): string {
  if (!isLinux) return "";
  const counts = readProc("/proc/net/sockstat") + readProc("/proc/net/sockstat6");
  return counts.match(/TCP6?: inuse \d+/g)?.join() ?? "";
}

export function holdsSocket(pid: number, socket: string): boolean {
  if (!isLinux) return socket.startsWith(`${pid}:`);
  const descriptors = tryOr([], () => readdirSync(`/proc/${pid}/fd`));
  return descriptors.some((fd) => tryOr("", () => readlinkSync(`/proc/${pid}/fd/${fd}`)) === `socket:[${socket}]`);
}

/** A fingerprint of the processes' context switches. It stays the same while none of them runs. */
export function activityOf(pids: number[]): string {
  if (!isLinux) return String(performance.now());
  const threadsOf = (pid: number): string[] => tryOr([], () => readdirSync(`/proc/${pid}/task`));
  return pids
    .flatMap((pid) => threadsOf(pid).map((id) => readProc(`/proc/${pid}/task/${id}/status`)))
    .map((status) => status.slice(status.indexOf("voluntary_ctxt_switches")))
    .join();
}

/** Whether the system hands out this port to servers that ask for any free one. */
export function isEphemeral(port: number): boolean {
  const range = readProc("/proc/sys/net/ipv4/ip_local_port_range") || "49152 65535";
  const [lowest = 0, highest = 0] = range.trim().split(/\s+/).map(Number);
  return port >= lowest && port <= highest;
}

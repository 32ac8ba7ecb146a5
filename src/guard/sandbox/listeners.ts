import { execFile } from "node:child_process";
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { readFile } from "node:fs/promises";

const LISTENING = "0A";
const isLinux = process.platform === "linux";

/** The machine's TCP sockets at one moment. */
export interface TcpTable {
  /** By an id of the socket: its port. */
  listeners: Map<string, number>;
  /** By the addresses of a connection, which is listed for a minute after its end: the ports of its two sides. */
  connections: Map<string, number[]>;
  /** How many connections have ended in a reset, which leaves no such trace. */
  resets: number;
}

const textOf = (path: string): Promise<string> => readFile(path, "latin1").catch(() => "");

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

/** It shows no connection that has ended, so any server counts as one that may have been asked. */
async function readWithLsof(): Promise<TcpTable> {
  const listing = await new Promise<string>((done) =>
    execFile("/usr/sbin/lsof", ["-nP", "-iTCP", "-sTCP:LISTEN", "-F", "pn"], (_error, output) => done(output)),
  );
  const listeners = listing
    .split(/^p/m)
    .flatMap((block) =>
      [...block.matchAll(/^n.*:(\d+)$/gm)].map(
        ([, port]) => [`${Number.parseInt(block, 10)}:${port}`, Number(port)] as const,
      ),
    );
  return { listeners: new Map(listeners), connections: new Map(), resets: Number.NaN };
}

/** Changes when a socket is opened or closed, and is far quicker to read than the table. */
export function countSockets(): string {
  const counts = isLinux
    ? ["sockstat", "sockstat6"].map((name) => orEmpty(() => readFileSync(`/proc/net/${name}`, "latin1")))
    : [];
  return (
    counts
      .join()
      .match(/TCP6?: inuse \d+/g)
      ?.join() ?? ""
  );
}

export function holdsSocket(pid: number, socket: string): boolean {
  if (!isLinux) return socket.startsWith(`${pid}:`);
  const descriptors = orEmpty(() => readdirSync(`/proc/${pid}/fd`).join(" ")).split(" ");
  return descriptors.some((fd) => orEmpty(() => readlinkSync(`/proc/${pid}/fd/${fd}`)) === `socket:[${socket}]`);
}

/** Stays the same for as long as none of the processes runs. */
export function activityOf(pids: number[]): string {
  if (!isLinux) return String(performance.now());
  const threadsOf = (pid: number): string[] => orEmpty(() => readdirSync(`/proc/${pid}/task`).join(" ")).split(" ");
  return pids
    .flatMap((pid) =>
      threadsOf(pid).map((id) => orEmpty(() => readFileSync(`/proc/${pid}/task/${id}/status`, "latin1"))),
    )
    .map((status) => status.slice(status.indexOf("voluntary_ctxt_switches")))
    .join();
}

/** Whether the system hands out this port to servers that ask for any free one. */
export function isEphemeral(port: number): boolean {
  const range = orEmpty(() => readFileSync("/proc/sys/net/ipv4/ip_local_port_range", "latin1")) || "49152 65535";
  const [lowest = 0, highest = 0] = range.trim().split(/\s+/).map(Number);
  return port >= lowest && port <= highest;
}

/** Any process can end while it is being looked at. */
function orEmpty(read: () => string): string {
  try {
    return read();
  } catch {
    return "";
  }
}

import type { Socket } from "node:net";
import { availableParallelism } from "node:os";
import type { FromHost } from "../core/host-protocol.ts";
import { onJsonLine } from "../core/json-lines.ts";
import type { StatePaths } from "../core/paths.ts";
import { Host } from "./host.ts";
import type { HostNeeds } from "./host-needs.ts";

const SPARE_HOST_IDLE_MS = 60_000;
const MAX_IDLE_HOSTS = 3;

interface Entry {
  host: Host;
  shared: boolean;
  users: number;
  lastUsedAt: number;
}

/** A host that is ready and that will not be retired before `release` is called. */
export interface Lease {
  host: Host;
  release(): void;
}

/** Starts, shares and retires hosts. */
export class Hosts {
  readonly #paths: StatePaths;
  readonly #entries = new Map<string, Entry>();
  #retirement: NodeJS.Timeout | undefined;

  constructor(paths: StatePaths) {
    this.#paths = paths;
  }

  get live(): Host[] {
    return [...this.#entries.values()].map((entry) => entry.host).filter((host) => !host.stopping);
  }

  /** Takes the connection of a host that has just started. */
  accept(socket: Socket): void {
    let host: Host | undefined;
    socket.on("error", () => {});
    onJsonLine<FromHost>(socket, (message) => {
      if (message.type !== "hello") return host?.receive(message);
      host = this.#entries.get(message.host)?.host;
      return host ? host.attach(socket, message) : void socket.destroy();
    });
  }

  async lease(needs: HostNeeds, ownProcess: boolean): Promise<Lease> {
    const entry = ownProcess ? this.#spawn(needs, false) : await this.#share(needs);
    const release = (): void => {
      entry.users--;
      entry.lastUsedAt = Date.now();
      if (!entry.shared) entry.host.stop();
      else if (entry.users === 0) this.#retireSpares();
    };
    if (ownProcess) entry.users++;
    await entry.host.ready;
    return { host: entry.host, release };
  }

  async stopAll(): Promise<void> {
    const hosts = [...this.#entries.values()].map((entry) => entry.host);
    for (const host of hosts) host.stop();
    await Promise.all(hosts.map((host) => host.exited));
  }

  async #share(needs: HostNeeds): Promise<Entry> {
    for (;;) {
      const alike = [...this.#entries.values()].filter(
        ({ host, shared }) => shared && !host.stopping && host.needs.key === needs.key,
      );
      const suitable = alike.filter(({ host }) => host.suits(needs.env));
      // Until a host is up, nobody knows which variables matter to it.
      const undecided = suitable.length === 0 ? alike.find(({ host }) => !host.hello) : undefined;
      if (undecided) {
        await undecided.host.ready.catch(() => {});
        continue;
      }

      const full = suitable.every(({ host }) => host.saturated) && suitable.length < availableParallelism();
      const started = full ? [this.#spawn(needs, true)] : [];
      const cost = ({ host, users }: Entry): number => (host.hello ? users : Number.MAX_SAFE_INTEGER);
      const entry = [...suitable, ...started].reduce((best, other) => (cost(other) < cost(best) ? other : best));
      entry.users++;
      return entry;
    }
  }

  #spawn(needs: HostNeeds, shared: boolean): Entry {
    const entry = { host: new Host(this.#paths, needs), shared, users: 0, lastUsedAt: Date.now() };
    this.#entries.set(entry.host.id, entry);
    void entry.host.exited.then(() => this.#entries.delete(entry.host.id));
    return entry;
  }

  /** The host that was used last stays warm. Other idle ones go after a minute, or at once if there are many. */
  #retireSpares(): void {
    clearTimeout(this.#retirement);
    const shared = [...this.#entries.values()].filter((entry) => entry.shared && !entry.host.stopping);
    const spares = shared
      .filter((entry) => entry.users === 0)
      .sort((a, b) => b.lastUsedAt - a.lastUsedAt)
      .slice(1);
    for (const [index, { host, lastUsedAt }] of spares.entries()) {
      if (index + 1 >= MAX_IDLE_HOSTS || Date.now() - lastUsedAt >= SPARE_HOST_IDLE_MS) host.stop();
    }
    if (spares.length > 0) this.#retirement = setTimeout(() => this.#retireSpares(), SPARE_HOST_IDLE_MS / 2);
  }
}

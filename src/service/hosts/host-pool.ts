import type { Socket } from "node:net";
import { availableParallelism } from "node:os";
import { DeputyError } from "../../core/errors.ts";
import type { FromHost } from "../../core/protocol/host.ts";
import { steadyNow } from "../../system/clock.ts";
import { onJsonLine } from "../../system/json-stream.ts";
import type { StatePaths } from "../../system/locations.ts";
import { Host, HostLost } from "./host.ts";
import type { HostNeeds } from "./host-needs.ts";

const SPARE_HOST_IDLE_MS = 60_000;
const MAX_IDLE_HOSTS = 3;
const TRIES_TO_START = 5;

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
export class HostPool {
  /** A host that has grown past this takes no more runs, and goes when it has finished those that it has. */
  maxMegabytes = Infinity;
  readonly #paths: StatePaths;
  readonly #entries = new Map<string, Entry>();
  #closed = false;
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
    for (let tries = 1; ; tries++) {
      const entry = await this.#take(needs, ownProcess);
      try {
        await entry.host.ready;
        if (!entry.host.stopping && entry.host.servesFolder(needs.runFolder))
          return { host: entry.host, release: () => this.#release(entry) };
        this.#release(entry);
      } catch (error) {
        if (!(error instanceof HostLost) || tries >= TRIES_TO_START) throw error;
      }
    }
  }

  async stopAll(): Promise<void> {
    this.#closed = true;
    const hosts = [...this.#entries.values()].map((entry) => entry.host);
    for (const host of hosts) host.stop();
    await Promise.all(hosts.map((host) => host.exited));
  }

  #release(entry: Entry): void {
    entry.lastUsedAt = steadyNow();
    if (--entry.users > 0) return;
    if (!entry.shared || this.#isOutgrown(entry)) entry.host.stop();
    else this.#retireSpares();
  }

  #isOutgrown({ host }: Entry): boolean {
    return host.megabytes > this.maxMegabytes;
  }

  async #take(needs: HostNeeds, ownProcess: boolean): Promise<Entry> {
    for (;;) {
      if (this.#closed) throw new DeputyError("The service is stopping. Try again.", "service");
      const entries = [...this.#entries.values()].filter(({ host }) => !host.stopping);
      const alike = entries.filter(
        (entry) => !ownProcess && entry.shared && entry.host.needs.key === needs.key && !this.#isOutgrown(entry),
      );
      const suitable = alike.filter(
        ({ host }) => host.servesFolder(needs.runFolder) && host.suits(needs.env) && host.isCurrent(),
      );
      const starting = entries.filter(({ host }) => !host.hello);
      // Pis that start together fight over the lock on Pi's settings, and the losers exit.
      const mayStart = starting.length < availableParallelism();
      // Until a host is up, nobody knows which variables matter to it.
      if (suitable.length === 0 && (!mayStart || alike.some(({ host }) => !host.hello))) {
        await Promise.race(starting.map(({ host }) => host.ready)).catch(() => {});
        continue;
      }

      const full = suitable.every(({ host }) => host.saturated) && suitable.length < availableParallelism();
      const started = full && mayStart ? [this.#spawn(needs, !ownProcess)] : [];
      const cost = ({ host, users }: Entry): number => (host.hello ? users : Number.MAX_SAFE_INTEGER);
      const entry = [...suitable, ...started].reduce((best, other) => (cost(other) < cost(best) ? other : best));
      entry.users++;
      return entry;
    }
  }

  #spawn(needs: HostNeeds, shared: boolean): Entry {
    const entry = { host: new Host(this.#paths, needs), shared, users: 0, lastUsedAt: steadyNow() };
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
      if (index + 1 >= MAX_IDLE_HOSTS || steadyNow() - lastUsedAt >= SPARE_HOST_IDLE_MS) host.stop();
    }
    if (spares.length > 0) this.#retirement = setTimeout(() => this.#retireSpares(), SPARE_HOST_IDLE_MS / 2);
  }
}

import { setTimeout as sleep } from "node:timers/promises";
import type { Verification } from "../../core/run/run.ts";
import { isEphemeral } from "../../guard/sandbox/listeners.ts";
import { awakeNow } from "../../system/clock.ts";
import type { RunRecord } from "../runs/record.ts";
import { knowsPort } from "./known-port.ts";
import { SeenServers, type Server, ServerWatch } from "./server-watch.ts";

const WAIT_POLL_MS = 50;
const PORT_TAKEN = /EADDRINUSE|already in use/i;

export interface CheckingRun {
  id: string;
  signal: AbortSignal;
  /** A sandbox without the network has a loopback of its own, and no conflicts. */
  sharesNetwork: boolean;
  /** How long it may wait for a port. */
  patienceMs: number;
  /** Whether the run could know of this port: from its task, its commands, its variables or the project's files. */
  knowsPort(port: number): Promise<boolean>;
}

/** `again` asks for the check once more, and with `offline` only to see if it passes so. `doubt` says why it cannot be trusted. */
interface CheckAdvice {
  again?: "alone" | "offline";
  doubt?: string;
}

/** What `checkUndisturbed` needs of a sandbox. `setOffline` gives false where the network cannot be closed. */
interface Checker<Result> {
  check(): Promise<Result[]>;
  setOffline(isOffline: boolean): Promise<boolean>;
  onDoubt?(port: number): void;
}

export const allPassed = (results: Verification[]): boolean => results.every(({ exitCode }) => exitCode === 0);

export function checkingRunOf(record: RunRecord, given: () => unknown, signal: AbortSignal): CheckingRun {
  const { guard, checkTimeoutMs } = record.plan;
  return {
    id: record.id,
    signal,
    sharesNetwork: guard.network || !guard.sandbox || process.platform !== "linux",
    patienceMs: checkTimeoutMs,
    knowsPort: (port) => knowsPort(record, given(), port),
  };
}

/**
 * Runs share the machine's network, so one's check can be answered by another's server. Such a check is run again while no
 * other is. If the server is still in use then, the check is cleared by passing without a network, or waits for it to go.
 */
export class PortConflicts {
  readonly #shells = new Set<string>();
  readonly #watch = new ServerWatch(this.#shells);
  readonly #running = new Map<string, SeenServers>();
  /** For each run whose check is in doubt: since when, and what it is being tried without the network for. */
  readonly #doubts = new Map<string, { since: number; offlineFor?: Server[]; hadFailed?: boolean }>();
  /** The run whose check is to run alone, and the runs whose commands wait for that because they have served on its ports. */
  #alone: { run: string; rivals: Set<string | undefined> } | undefined;
  /** For each run that waits for a port, the runs that hold it. */
  readonly #waiting = new Map<string, Set<string | undefined>>();

  async beforeCommand({ id, signal, sharesNetwork }: CheckingRun): Promise<void> {
    if (!sharesNetwork) return;
    this.#shells.add(id);
    const isHeld = (): boolean => this.#alone?.rivals.has(id) === true && this.#running.has(this.#alone.run);
    await until(() => !isHeld(), signal);
  }

  /** Repeats the checks for as long as another run's server may have had a part in their result. */
  async checkUndisturbed<Result extends Verification>(
    run: CheckingRun,
    { check, setOffline, onDoubt = () => {} }: Checker<Result>,
  ): Promise<{ results: Result[]; doubt?: string }> {
    const checkOffline = async (): Promise<Result[] | undefined> =>
      (await setOffline(true)) ? await check().finally(() => setOffline(false)) : undefined;
    await this.#begin(run);
    let results = await check();
    let { again, doubt } = await this.#end(run, results, onDoubt);
    while (again) {
      const latest = again === "alone" ? await check() : await checkOffline();
      // A check that failed on another run's server may pass without the network.
      if (latest && (again === "alone" || allPassed(latest))) results = latest;
      ({ again, doubt } = await this.#end(run, latest ?? [], onDoubt));
    }
    return { results, doubt };
  }

  async #begin({ id, signal, sharesNetwork }: CheckingRun): Promise<void> {
    if (!sharesNetwork) return;
    this.#shells.add(id);
    await until(() => !this.#alone, signal);
    await this.#start(id);
  }

  /** With `again`, the next check has begun. */
  async #end(run: CheckingRun, results: Verification[], onDoubt: (port: number) => void): Promise<CheckAdvice> {
    const { id } = run;
    const passed = results.length > 0 && allPassed(results);
    const isPortTaken = results.some(({ exitCode, tail }) => exitCode !== 0 && PORT_TAKEN.test(tail));
    const wasAlone = this.#alone?.run === id;
    const { since = awakeNow(), offlineFor, hadFailed } = this.#doubts.get(id) ?? {};
    this.#doubts.delete(id);
    const suspects = offlineFor ? (passed ? [] : offlineFor) : await this.#suspectsOf(run, wasAlone, isPortTaken);
    const [first] = suspects;
    if (!first) return {};

    onDoubt(first.port);
    const doubt = `Run ${first.run} has a server on port ${first.port}, which may have answered this check.`;
    if (hadFailed) return { doubt };
    if (wasAlone && (passed || !isPortTaken)) {
      this.#doubts.set(id, { since, offlineFor: suspects, hadFailed: !passed });
      return { again: "offline" };
    }
    if ((wasAlone || offlineFor) && !(await this.#awaitPorts(run, suspects, since + run.patienceMs))) return { doubt };
    this.#doubts.set(id, { since });
    await until(() => !this.#alone, run.signal);
    this.#alone = { run: id, rivals: new Set(suspects.map((server) => server.run)) };
    await until(() => this.#running.size === 0, run.signal);
    await this.#start(id);
    return { again: "alone" };
  }

  /** Ends the watch on a check, and gives the other runs' servers that may have had a part in its result. */
  async #suspectsOf(run: CheckingRun, wasAlone: boolean, isPortTaken: boolean): Promise<Server[]> {
    const seen = this.#running.get(run.id);
    await this.#stop(run.id);
    const suspects: Server[] = [];
    for (const server of seen?.servers.keys() ?? []) {
      const isRelevant = (server.run || !wasAlone) && (isPortTaken || seen?.mayHaveAnswered(server));
      if (isRelevant && (!isEphemeral(server.port) || (await run.knowsPort(server.port)))) suspects.push(server);
    }
    return suspects;
  }

  /** For an attempt that has ended. */
  async leave(id: string): Promise<void> {
    this.#shells.delete(id);
    this.#waiting.delete(id);
    this.#doubts.delete(id);
    await this.#stop(id);
  }

  async #start(id: string): Promise<void> {
    const seen = new SeenServers(id);
    this.#running.set(id, seen);
    await this.#watch.begin(seen);
  }

  async #stop(id: string): Promise<void> {
    const seen = this.#running.get(id);
    if (seen) await this.#watch.end(seen);
    this.#running.delete(id);
    if (this.#alone?.run === id) this.#alone = undefined;
  }

  /** False if the time is up, or if a run that holds a port is itself waiting for one of this run's. */
  async #awaitPorts({ id, signal }: CheckingRun, suspects: Server[], deadline: number): Promise<boolean> {
    const ports = new Set(suspects.map(({ port }) => port));
    try {
      while (awakeNow() < deadline) {
        const held = (await this.#watch.look()).filter(({ run, port }) => run !== id && ports.has(port));
        if (held.length === 0) return true;
        if (held.some(({ run = "" }) => this.#waiting.get(run)?.has(id))) return false;
        this.#waiting.set(id, new Set(held.map(({ run }) => run)));
        await sleep(4 * WAIT_POLL_MS, undefined, { signal });
      }
      return false;
    } finally {
      this.#waiting.delete(id);
    }
  }
}

async function until(holds: () => boolean, signal: AbortSignal): Promise<void> {
  while (!holds()) await sleep(WAIT_POLL_MS, undefined, { signal });
  signal.throwIfAborted();
}

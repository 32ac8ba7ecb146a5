import { realFolder } from "../config/whereabouts.ts";
import type { EventBody } from "../core/events.ts";
import type { AttemptNews, AttemptOrder, AttemptSpec } from "../core/host-protocol.ts";
import type { Verdict } from "../core/run.ts";
import { oneLine } from "../core/text.ts";
import { modelOf } from "../scheduler/capacity.ts";
import type { Decision } from "../scheduler/scheduler.ts";
import { specOf } from "./attempt-spec.ts";
import type { Dispatcher, RunDemand } from "./dispatcher.ts";
import { hostNeedsOf } from "./host-needs.ts";
import type { Lease } from "./hosts.ts";
import type { Environment } from "./imprint.ts";
import { endProcessesOf } from "./processes.ts";
import type { RunRecord } from "./record.ts";
import { RequestDesk } from "./request-desk.ts";
import { RunClock } from "./run-clock.ts";
import { atLimit, brokenBy, interrupted, verdictOn } from "./verdicts.ts";
import type { Workshop } from "./workshop.ts";

/** A host gives up on a stuck tool by itself. One that has not answered by now is stuck as a whole. */
const HALT_LIMIT_MS = 10_000;
/** After two deaths the suspects are spread over a few hosts, which clears most of them without a process each. */
const DEATHS_TO_SPLIT = 2;
const DEATHS_TO_ISOLATE = 3;
const SUSPECT_HOSTS = 4;
/** A run that worked this long before its host died is not one that keeps killing them. */
const TURNS_TO_CLEAR = 10;

interface Work {
  lease: Lease;
  spec: AttemptSpec;
  clock: RunClock;
  desk: RequestDesk;
}

/** Sees one attempt through on a host, and gives the verdict on it. */
export class Supervisor {
  readonly verdict: Promise<Verdict>;
  /** When the worker last gave a sign of life: a token, or an event. */
  lastHeardAt = Date.now();
  readonly #workshop: Workshop;
  readonly #dispatcher: Dispatcher;
  readonly #demand: RunDemand;
  readonly #record: RunRecord;
  readonly #decided = Promise.withResolvers<Verdict>();
  #work: Work | undefined;
  #usedShell = false;
  /** The first reason to stop wins. */
  #reasonToStop: Verdict | undefined;
  #haltLimit: NodeJS.Timeout | undefined;

  constructor(workshop: Workshop, dispatcher: Dispatcher, demand: RunDemand, environment: Environment) {
    this.#workshop = workshop;
    this.#dispatcher = dispatcher;
    this.#demand = demand;
    this.#record = demand.record;
    this.verdict = this.#decided.promise.then((verdict) => this.#tidy().then(() => verdict));
    this.#begin(environment).catch((error) => this.#end(brokenBy(this.#record, error, "prompt-rejected")));
  }

  get waitingForMs(): number {
    return this.#work?.clock.waitingForMs ?? 0;
  }

  /** Before the host has the attempt there is nothing to do: its spec is made from the record. */
  send(order: AttemptOrder): void {
    this.#work?.lease.host.send({ ...order, run: this.#record.id });
  }

  follow(decision: Decision<RunDemand> & { type: "send" | "retry" | "give-up" | "park" }): void {
    if (decision.type === "park") this.stop(interrupted("daily-cost", `It waits because ${decision.leaving.error}.`));
    else this.#work?.desk.follow(decision);
  }

  /** `pause` lets running tools finish. */
  stop(reason: Verdict, how: "halt" | "pause" = "halt"): void {
    this.#reasonToStop ??= reason;
    const host = this.#work?.lease.host;
    this.send({ type: how });
    if (!host) this.#end(reason);
    else if (how === "halt") this.#haltLimit ??= setTimeout(() => host.kill(), HALT_LIMIT_MS);
  }

  /** A run that cannot be recorded is stopped. */
  readonly note = (event: EventBody): void => this.#guarded(() => this.#workshop.ledger.note(this.#record, event));

  #guarded(work: () => void): void {
    try {
      work();
    } catch (error) {
      if (!this.#reasonToStop) this.stop(brokenBy(this.#record, error));
    }
  }

  async #begin(environment: Environment): Promise<void> {
    const { ledger } = this.#workshop;
    const record = this.#record;
    const lease = await this.#leaseHost(environment);
    try {
      if (this.#reasonToStop) return;
      const spec = specOf(this.#workshop, record, environment);
      record.status = { state: "running" };
      ledger.note(record, {
        type: "started",
        attempt: record.attempt,
        model: modelOf(this.#demand),
        host: lease.host.pid,
      });
      ledger.save(record);
      this.#setToWork(lease, spec);
    } finally {
      if (!this.#work) lease.release();
    }
  }

  async #leaseHost({ caller }: Environment): Promise<Lease> {
    const { paths, hosts } = this.#workshop;
    const { id, plan, hostDeaths } = this.#record;
    realFolder(plan.cwd);
    const ownProcess = plan.ownProcess || hostDeaths >= DEATHS_TO_ISOLATE;
    const needs = hostNeedsOf(paths, caller, { ...plan, ownProcess });
    const group = hostDeaths >= DEATHS_TO_SPLIT ? ` suspects ${Number.parseInt(id, 36) % SUSPECT_HOSTS}` : "";
    return await hosts.lease({ ...needs, key: needs.key + group }, ownProcess);
  }

  #setToWork(lease: Lease, spec: AttemptSpec): void {
    const record = this.#record;
    const turnsAtStart = record.progress.turns;
    const clock = new RunClock(spec.budget.maxTimeMs, spec.spent.timeMs, {
      onWaited: (ms) => this.note({ type: "waited", ms }),
      onNear: () => this.send({ type: "time-is-short" }),
      onOver: () => this.stop(atLimit("wall-clock", spec.budget)),
    });
    const send = (order: AttemptOrder): void => this.send(order);
    const desk = new RequestDesk({ demand: this.#demand, dispatcher: this.#dispatcher, clock, note: this.note, send });
    const work = { lease, spec, clock, desk };
    this.#work = work;
    lease.host.start(record.id, spec, {
      onNews: (news) => this.#hear(news, work),
      onHostDeath: (cause) => {
        record.hostDeaths = (record.progress.turns - turnsAtStart >= TURNS_TO_CLEAR ? 0 : record.hostDeaths) + 1;
        // The news of its last command may have died with the host.
        this.#usedShell = true;
        this.#end(interrupted("pi-exited", `The host died (${cause}).`));
      },
    });
  }

  #hear(news: AttemptNews, { spec, desk }: Work): void {
    this.lastHeardAt = Date.now();
    if (news.type === "stopped") this.#end(verdictOn(this.#record, news.stop, spec.budget, desk.gaveUp));
    else if (news.type !== "event") this.#guarded(() => desk.hear(news));
    else {
      this.#usedShell ||= news.event.type === "tool_start" && news.event.tool === "bash";
      this.note(news.event);
    }
  }

  #end(verdict: Verdict): void {
    this.#reasonToStop ??= verdict;
    clearTimeout(this.#haltLimit);
    const work = this.#work;
    this.#work = undefined;
    work?.clock.stop();
    work?.lease.host.attempts.delete(this.#record.id);
    work?.lease.release();
    this.#decided.resolve(this.#reasonToStop);
  }

  /** Nothing of an attempt is left running when the next begins, or when its pool's slot goes to another run. */
  async #tidy(): Promise<void> {
    const ended = this.#usedShell ? await endProcessesOf(this.#record.id).catch(() => []) : [];
    const commands = [...new Set(ended.map(({ command }) => oneLine(command, 80)))].filter((command) => command !== "");
    if (commands.length > 0)
      this.note({
        type: "warning",
        text: `Ended what the worker had left running: ${commands.slice(0, 10).join("; ")}`,
      });
  }
}

import { realFolder } from "../../config/config-paths.ts";
import { isUsageError } from "../../core/errors.ts";
import type { AttemptOrder, AttemptSpec, AttemptUpdate } from "../../core/protocol/host.ts";
import type { WorkspaceCall, WorkspaceCalls } from "../../core/protocol/workspace.ts";
import type { EventBody } from "../../core/run/events.ts";
import { ASK_TOOL } from "../../core/run/report.ts";
import type { Verdict } from "../../core/run/run.ts";
import { formatDuration } from "../../core/text/duration.ts";
import { findConfinement } from "../../guard/sandbox/confinement.ts";
import { endProcessesOf } from "../../guard/sandbox/processes.ts";
import { modelOf } from "../../scheduler/capacity.ts";
import type { Decision } from "../../scheduler/scheduler.ts";
import type { ServiceContext } from "../context.ts";
import { hostNeedsOf } from "../hosts/host-needs.ts";
import type { Lease } from "../hosts/host-pool.ts";
import type { Environment } from "../runs/environment.ts";
import type { RunRecord } from "../runs/record.ts";
import { verdictOnRewrite } from "../runs/rewrites.ts";
import { atLimit, interrupted, verdictOnError, verdictOnStop } from "../runs/verdicts.ts";
import type { Attempt } from "../workspaces/workspace.ts";
import { type OpenWorkspace, shellEnvOf, specOf } from "./attempt-spec.ts";
import type { Dispatcher, RunDemand } from "./dispatcher.ts";
import { RequestBroker } from "./request-broker.ts";
import { RunClock } from "./run-clock.ts";
import { workspaceCalls } from "./workspace-calls.ts";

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
  desk: RequestBroker;
  calls: ReturnType<typeof workspaceCalls>;
}

/** Sees one attempt through on a host, and gives the verdict on it. */
export class Supervisor {
  readonly verdict: Promise<Verdict>;
  /** When the worker last gave a sign of life: a token, or an event. */
  lastHeardAt = Date.now();
  /** The end of the reply that is coming in. */
  draft = "";
  readonly #workshop: ServiceContext;
  readonly #dispatcher: Dispatcher;
  readonly #demand: RunDemand;
  readonly #record: RunRecord;
  readonly #decided = Promise.withResolvers<Verdict>();
  #work: Work | undefined;
  /** Aborts what is being done to make the workspace ready. */
  readonly #stopped = new AbortController();
  /** The attempt is not over until these are. */
  readonly #chores: Promise<unknown>[] = [];
  #questionLimit: NodeJS.Timeout | undefined;
  /** The first reason to stop wins. */
  #reasonToStop: Verdict | undefined;
  #haltLimit: NodeJS.Timeout | undefined;

  constructor(workshop: ServiceContext, dispatcher: Dispatcher, demand: RunDemand, environment: Environment) {
    this.#workshop = workshop;
    this.#dispatcher = dispatcher;
    this.#demand = demand;
    this.#record = demand.record;
    this.verdict = this.#decided.promise.then((verdict) => Promise.allSettled(this.#chores).then(() => verdict));
    this.#begin(environment).catch((error) => this.#end(verdictOnError(this.#record, error, "prompt-rejected")));
  }

  get waitingForMs(): number {
    return this.#work?.clock.waitingForMs ?? 0;
  }

  /** Before the host has the attempt there is nothing to do: its spec is made from the record. */
  send(order: AttemptOrder): void {
    this.#work?.lease.host.send({ ...order, run: this.#record.id });
  }

  follow(decision: Decision<RunDemand> & { type: "send" | "retry" | "give-up" | "park" }): void {
    if (decision.type !== "park") this.#work?.desk.follow(decision);
    else {
      // Any model of the chain may be the first to have budget again.
      if (decision.leaving.cause === "daily-cost") this.#record.choice = 0;
      this.stop(interrupted("requeued", decision.leaving.error));
    }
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
      if (!this.#reasonToStop) this.stop(verdictOnError(this.#record, error));
    }
  }

  async #begin(environment: Environment): Promise<void> {
    const { ledger } = this.#workshop;
    const record = this.#record;
    realFolder(record.plan.cwd);
    const attempt = { env: shellEnvOf(record, environment), signal: this.#stopped.signal };
    const opening = this.#openWorkspace(attempt);
    this.#chores.push(opening);
    const workspace = await opening;
    if (this.#reasonToStop) return;
    const lease = await this.#leaseHost(environment);
    try {
      if (this.#reasonToStop) return;
      const spec = specOf(this.#workshop, record, environment, workspace);
      record.status = { state: "running" };
      ledger.note(record, {
        type: "started",
        attempt: record.attempt,
        model: modelOf(this.#demand),
        host: lease.host.pid,
      });
      this.#setToWork(lease, spec, workspaceCalls(this.#workshop, record, attempt));
    } finally {
      if (!this.#work) lease.release();
    }
  }

  #openWorkspace(attempt: Attempt): Promise<OpenWorkspace> {
    const { guard, cwd, tools } = this.#record.plan;
    return this.#workshop.workspaces.use(this.#record, async (workspace) => {
      await workspace.open(attempt);
      const confinement = tools.includes("bash") ? await findConfinement(guard, attempt.env, cwd) : undefined;
      const { paths, hasPrivateFiles, notes } = workspace;
      return { paths, hasPrivateFiles, notes, confinement };
    });
  }

  async #leaseHost({ caller }: Environment): Promise<Lease> {
    const { paths, hosts } = this.#workshop;
    const { id, plan, hostDeaths } = this.#record;
    const ownProcess = plan.ownProcess || hostDeaths >= DEATHS_TO_ISOLATE;
    const needs = hostNeedsOf(paths, caller, { ...plan, ownProcess });
    const group = hostDeaths >= DEATHS_TO_SPLIT ? ` suspects ${Number.parseInt(id, 36) % SUSPECT_HOSTS}` : "";
    return await hosts.lease({ ...needs, key: needs.key + group }, ownProcess);
  }

  #setToWork(lease: Lease, spec: AttemptSpec, calls: Work["calls"]): void {
    const record = this.#record;
    const turnsAtStart = record.progress.turns;
    const clock = new RunClock(spec.budget.maxTimeMs, spec.spent.timeMs, {
      onWaited: (ms) => this.note({ type: "waited", ms }),
      onNear: () => this.send({ type: "time-is-short" }),
      onOver: () => this.stop(atLimit("wall-clock", spec.budget)),
    });
    const send = (order: AttemptOrder): void => this.send(order);
    const desk = new RequestBroker({
      demand: this.#demand,
      dispatcher: this.#dispatcher,
      clock,
      note: this.note,
      send,
    });
    const work = { lease, spec, clock, desk, calls };
    this.#work = work;
    lease.host.start(spec, {
      onNews: (news) => this.#hear(news, work),
      onHostDeath: (cause) => {
        record.hostDeaths = (record.progress.turns - turnsAtStart >= TURNS_TO_CLEAR ? 0 : record.hostDeaths) + 1;
        // Nothing of this attempt may be running when the next begins.
        this.#chores.push(endProcessesOf(record.id));
        this.#end(interrupted("pi-exited", `The host died (${cause}).`));
      },
    });
  }

  #hear(news: AttemptUpdate, { spec, desk, clock, calls }: Work): void {
    this.lastHeardAt = Date.now();
    if (news.type === "heard" || news.type === "settled") this.draft = news.type === "heard" ? news.draft : "";
    if (news.type === "stopped")
      this.#end(
        verdictOnRewrite(
          this.#workshop.ledger,
          this.#record,
          verdictOnStop(this.#record, news.stop, spec.budget, desk.gaveUp),
        ),
      );
    else if (news.type === "workspace") this.#answer(news.ask, calls[news.call](news.details ?? {}));
    else if (news.type !== "event") this.#guarded(() => desk.hear(news));
    else {
      this.note(news.event);
      this.#mindQuestion(news.event, clock);
    }
  }

  #answer(ask: number, work: Promise<WorkspaceCalls[WorkspaceCall]>): void {
    work.then(
      (answer) => this.send({ type: "workspace", ask, answer }),
      (error) =>
        this.#work &&
        this.stop(verdictOnError(this.#record, error, isUsageError(error) ? "prompt-rejected" : undefined)),
    );
  }

  #mindQuestion(event: EventBody, clock: RunClock): void {
    if (event.type === "question") {
      const { askTimeoutMs } = this.#record.plan;
      const error = `Its question had no answer in ${formatDuration(askTimeoutMs)}. Resume it with one: ${event.text}`;
      clock.pause();
      this.#questionLimit = setTimeout(
        () => this.stop({ outcome: "blocked", endReason: "unanswered", error }),
        askTimeoutMs,
      );
    } else if (event.type === "tool_end" && event.tool === ASK_TOOL) {
      clearTimeout(this.#questionLimit);
      clock.resume();
    }
  }

  #end(verdict: Verdict): void {
    this.#reasonToStop ??= verdict;
    this.#stopped.abort();
    this.#chores.push(this.#workshop.checks.leave(this.#record.id));
    clearTimeout(this.#questionLimit);
    clearTimeout(this.#haltLimit);
    const work = this.#work;
    this.#work = undefined;
    work?.clock.stop();
    work?.desk.close();
    work?.lease.host.attempts.delete(this.#record.id);
    work?.lease.release();
    this.#decided.resolve(this.#reasonToStop);
  }
}

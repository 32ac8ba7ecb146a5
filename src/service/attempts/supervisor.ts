import { realFolder } from "../../config/config-paths.ts";
import { isUsageError } from "../../core/errors.ts";
import type { DialogAnswer, DialogRequest } from "../../core/protocol/dialog.ts";
import type { AttemptOrder, AttemptSpec, AttemptUpdate, SandboxCall } from "../../core/protocol/host.ts";
import { PendingCalls } from "../../core/protocol/pending-calls.ts";
import type { Usage, Verdict } from "../../core/run/run.ts";
import { formatDuration } from "../../core/text/duration.ts";
import { endProcessesOf } from "../../guard/sandbox/processes.ts";
import { modelOf } from "../../scheduler/capacity.ts";
import type { Decision } from "../../scheduler/scheduler.ts";
import { AwakeTimer, awakeNow } from "../../system/clock.ts";
import { ownerOf } from "../contests/members.ts";
import { hostNeedsOf } from "../hosts/host-needs.ts";
import type { Lease } from "../hosts/host-pool.ts";
import type { Resources } from "../resources.ts";
import { atLimit, CANCELLED, interrupted, verdictOnError, verdictOnStop } from "../runs/attempt-verdicts.ts";
import type { Environment } from "../runs/environment.ts";
import type { Activity } from "../runs/executor.ts";
import type { RunRecord } from "../runs/record.ts";
import { requireMachine } from "../runs/requirements.ts";
import type { NewEvent } from "../runs/runs.ts";
import type { CheckSandbox } from "../verification/check-runner.ts";
import { checkingRunOf, type PortConflicts } from "../verification/port-conflicts.ts";
import { Verifier } from "../verification/verifier.ts";
import type { Attempt } from "../workspaces/workspace.ts";
import { type OpenWorkspace, shellEnvOf, specOf } from "./attempt-spec.ts";
import type { Dispatcher, RunDemand } from "./dispatcher.ts";
import { RequestBroker } from "./request-broker.ts";
import { RunClock } from "./run-clock.ts";
import { type UseWorkspace, type WorkspaceHandlers, workspaceCalls } from "./workspace-calls.ts";

/** A host that has not obeyed a halt in this time is killed. It abandons a stuck tool by itself, so the whole host must be stuck. */
const HALT_LIMIT_MS = 10_000;
/** Runs whose host has died twice are spread over a few hosts. That finds the cause without a process for each run. */
const DEATHS_TO_SPLIT = 2;
const DEATHS_TO_ISOLATE = 3;
const SUSPECT_HOSTS = 4;

export interface SupervisorParts extends Resources {
  dispatcher: Dispatcher;
  portConflicts: PortConflicts;
}

/** What exists while a host has the attempt. */
interface Work {
  lease: Lease;
  spec: AttemptSpec;
  clock: RunClock;
  broker: RequestBroker;
  workspace: WorkspaceHandlers;
  verifier: Verifier;
  /** Whose person gets the dialogs of its guards. */
  caller: string;
  /** The ids of the messages that the host has, and "wrap" once it has that. */
  sent: Set<string>;
}

/** Sees one attempt through on a host, and gives the verdict on it. */
export class Supervisor {
  readonly verdict: Promise<Verdict>;
  readonly #parts: SupervisorParts;
  readonly #demand: RunDemand;
  readonly #record: RunRecord;
  readonly #decided = Promise.withResolvers<Verdict>();
  readonly #sandboxCalls = new PendingCalls();
  /** Aborts what is being done for the attempt in the service, once it is over. */
  readonly #over = new AbortController();
  /** The verdict is held back until these have ended. */
  readonly #cleanUps: Promise<unknown>[] = [];
  #work: Work | undefined;
  #lastHeardAt = awakeNow();
  #draft = "";
  /** The first reason to stop wins. */
  #reasonToStop: Verdict | undefined;
  #questionLimit: AwakeTimer | undefined;
  #haltLimit: AwakeTimer | undefined;
  readonly #dialogs = new Map<number, AbortController>();

  constructor(parts: SupervisorParts, demand: RunDemand, environment: Environment) {
    this.#parts = parts;
    this.#demand = demand;
    this.#record = demand.record;
    this.verdict = this.#decided.promise.then((verdict) => Promise.allSettled(this.#cleanUps).then(() => verdict));
    this.#begin(environment).catch((error) => this.#end(verdictOnError(this.#record, error, "prompt-rejected")));
  }

  get activity(): Activity {
    const lastHeardAt = Date.now() - (awakeNow() - this.#lastHeardAt);
    const needsPerson = this.#dialogs.size > 0;
    return { lastHeardAt, draft: this.#draft, waitingForMs: this.#work?.clock.waitingForMs, needsPerson };
  }

  /** See `Execution.sync`. Before a host has the attempt there is nothing to send, as its spec is made from the record. */
  sync(urgent?: string): void {
    const { inbox, order } = this.#record;
    if (order === "cancel") this.stop(CANCELLED);
    const orders = new Map<string, AttemptOrder>(
      inbox.map((message) => [message.id, { type: "steer", message, now: message.id === urgent }]),
    );
    if (order === "wrap") orders.set(order, { type: order });
    for (const [id, one] of orders) {
      if (!this.#work?.sent.has(id)) this.#send(one);
      this.#work?.sent.add(id);
    }
  }

  follow(decision: Exclude<Decision<RunDemand>, { type: "start" }>): void {
    if (decision.type === "fallback") {
      const { cause, error } = decision.reason;
      this.#emit({ type: "left", model: decision.from, cause, error, to: modelOf(this.#demand) });
    } else if (decision.type === "park") {
      if (decision.choice !== this.#demand.choice) this.#emit({ type: "model-chosen", choice: decision.choice });
      this.stop(interrupted("requeued", decision.reason.error));
    } else {
      this.#work?.broker.follow(decision);
    }
  }

  /** `pause` lets running tools finish. */
  stop(reason: Verdict, how: "halt" | "pause" = "halt"): void {
    this.#reasonToStop ??= reason;
    const host = this.#work?.lease.host;
    this.#send({ type: how });
    if (!host) this.#end(reason);
    else if (how === "halt") this.#haltLimit ??= new AwakeTimer(HALT_LIMIT_MS, () => host.kill());
  }

  readonly #send = (order: AttemptOrder): void => this.#work?.lease.host.send({ ...order, run: this.#record.id });

  readonly #emit = (event: NewEvent): void => this.#stopOnError(() => this.#parts.runs.emit(this.#record, event));

  #stopOnError(work: () => void): void {
    try {
      work();
    } catch (error) {
      if (!this.#reasonToStop) this.stop(verdictOnError(this.#record, error));
    }
  }

  async #begin(environment: Environment): Promise<void> {
    const record = this.#record;
    realFolder(record.plan.cwd);
    const opening = this.#openWorkspace({ env: shellEnvOf(record, environment), signal: this.#over.signal });
    this.#cleanUps.push(opening);
    const workspace = await opening;
    if (this.#reasonToStop) return;
    const lease = await this.#leaseHost(environment);
    try {
      if (this.#reasonToStop) return;
      const model = modelOf(this.#demand);
      this.#parts.runs.emit(record, { type: "started", attempt: record.attempt, model, host: lease.host.pid });
      this.#startWork(lease, specOf(this.#parts, record, environment, workspace), environment.caller.id);
    } finally {
      if (!this.#work) lease.release();
    }
  }

  async #openWorkspace(attempt: Attempt): Promise<OpenWorkspace> {
    await requireMachine(this.#parts.paths, this.#record, attempt.env);
    return await this.#parts.workspaces.use(this.#record, async (workspace) => {
      await workspace.open(attempt);
      const { paths, hasPrivateFiles, notes } = workspace;
      return { paths, hasPrivateFiles, notes };
    });
  }

  async #leaseHost({ caller }: Environment): Promise<Lease> {
    const { paths, hosts } = this.#parts;
    const { id, plan, hostDeaths } = this.#record;
    const ownProcess = plan.ownProcess || hostDeaths >= DEATHS_TO_ISOLATE;
    const needs = hostNeedsOf(paths, caller, { ...plan, ownProcess });
    const group = hostDeaths >= DEATHS_TO_SPLIT ? ` suspects ${Number.parseInt(id, 36) % SUSPECT_HOSTS}` : "";
    return await hosts.lease({ ...needs, key: needs.key + group }, ownProcess);
  }

  #startWork(lease: Lease, spec: AttemptSpec, caller: string): void {
    const { runs, workspaces, dispatcher, portConflicts: ports } = this.#parts;
    const [record, emit, send] = [this.#record, this.#emit, this.#send];
    const clock = new RunClock(spec.budget.maxTimeMs, spec.spent.timeMs, {
      onWaited: (ms) => emit({ type: "waited", ms }),
      onNear: () => send({ type: "time-is-short" }),
      onOver: () => this.stop(atLimit("wall-clock", spec.budget)),
    });
    // A runner asks for no slot, which is what would start the clock.
    if (record.plan.runner) clock.resume(1);
    const useWorkspace: UseWorkspace = (work) =>
      workspaces.use(record, (workspace) => {
        workspace.requireFolder();
        return work(workspace);
      });
    const sandbox: CheckSandbox = (name, ...args) =>
      this.#sandboxCalls.call((ask) => send({ type: "sandbox", ask, call: { name, args } as SandboxCall }));
    const checkingRun = checkingRunOf(record, () => [runs.store.task(record.id), spec.env], this.#over.signal);
    const work: Work = {
      ...{ lease, spec, clock, caller },
      broker: new RequestBroker({ demand: this.#demand, dispatcher, clock, emit, send }),
      workspace: workspaceCalls(useWorkspace, () => ports.beforeCommand(checkingRun)),
      verifier: new Verifier({ record, sandbox, useWorkspace, ports, checkingRun, emit, runs, clock }),
      sent: new Set(spec.inbox.map(({ id }) => id)),
    };
    const turnsAtStart = record.progress.turns;
    this.#work = work;
    lease.host.start(spec, {
      onUpdate: (update) => this.#receive(update, work),
      onHostDeath: (cause) => {
        runs.emitIfPossible(record, { type: "host-died", turnsInAttempt: record.progress.turns - turnsAtStart });
        // Nothing of this attempt may be running when the next begins.
        this.#cleanUps.push(endProcessesOf(record.id));
        this.#end(interrupted("pi-exited", `The host died (${cause}).`));
      },
    });
  }

  #receive(update: AttemptUpdate, { spec, broker, clock, workspace, verifier, caller }: Work): void {
    this.#lastHeardAt = awakeNow();
    switch (update.type) {
      case "stopped":
        this.#end(verdictOnStop(this.#record, update.stop, spec.budget, broker.gaveUp));
        break;
      case "workspace":
        void this.#answer(update.ask, workspace[update.call](update.path ?? ""));
        break;
      case "finished":
        this.#cleanUps.push(this.#answer(update.ask, verifier.verify(update.mayContinue)));
        break;
      case "dialog":
        if (update.request) void this.#answer(update.ask, this.#askPerson(update.ask, update.request, caller));
        else this.#dialogs.get(update.ask)?.abort();
        break;
      case "answer":
        this.#sandboxCalls.answer(update.ask, update.answer);
        break;
      case "event":
        this.#emit(update.event);
        // The broker counts what Pi spends.
        if (spec.plan.runner && "usage" in update.event) this.#spend(update.event);
        this.#timeQuestion(clock);
        break;
      default:
        if (update.type !== "request") this.#draft = update.type === "heard" ? update.draft : "";
        this.#stopOnError(() => broker.receive(update));
    }
  }

  #spend({ model, usage }: { model: string; usage: Usage }): void {
    this.#stopOnError(() => this.#parts.dispatcher.spend(this.#demand, model, usage.cost));
  }

  async #answer(ask: number, work: Promise<unknown>): Promise<void> {
    try {
      this.#send({ type: "answer", ask, answer: await work });
    } catch (error) {
      if (this.#work)
        this.stop(verdictOnError(this.#record, error, isUsageError(error) ? "prompt-rejected" : undefined));
    }
  }

  async #askPerson(ask: number, request: DialogRequest, caller: string): Promise<DialogAnswer> {
    const withdrawn = new AbortController();
    this.#dialogs.set(ask, withdrawn);
    this.#work?.clock.pause();
    const signal = AbortSignal.any([withdrawn.signal, this.#over.signal]);
    const answer = await this.#parts.dialogs.ask(
      this.#record,
      ownerOf(this.#parts.runs, this.#record),
      caller,
      request,
      signal,
    );
    this.#dialogs.delete(ask);
    if (this.#dialogs.size === 0) this.#work?.clock.resume();
    return answer;
  }

  #timeQuestion(clock: RunClock): void {
    const {
      progress: { question },
      plan: { askTimeoutMs },
    } = this.#record;
    if (question !== undefined && !this.#questionLimit) {
      const error = `Its question had no answer in ${formatDuration(askTimeoutMs)}. Resume it with one: ${question}`;
      clock.pause();
      this.#questionLimit = new AwakeTimer(askTimeoutMs, () =>
        this.stop({ outcome: "blocked", endReason: "unanswered", error }),
      );
    } else if (question === undefined && this.#questionLimit) {
      this.#questionLimit.clear();
      this.#questionLimit = undefined;
      clock.resume();
    }
  }

  #end(verdict: Verdict): void {
    this.#reasonToStop ??= verdict;
    this.#over.abort();
    this.#sandboxCalls.close(this.#over.signal.reason);
    this.#cleanUps.push(this.#parts.portConflicts.leave(this.#record.id));
    this.#questionLimit?.clear();
    this.#haltLimit?.clear();
    const work = this.#work;
    this.#work = undefined;
    work?.clock.stop();
    work?.broker.close();
    work?.lease.host.attempts.delete(this.#record.id);
    work?.lease.release();
    this.#decided.resolve(this.#reasonToStop);
  }
}

import { setTimeout as sleep } from "node:timers/promises";
import type { Plan } from "../../core/run/plan.ts";
import type { Verdict } from "../../core/run/run.ts";
import { CANCELLED, interrupted } from "../runs/attempt-verdicts.ts";
import type { Environment } from "../runs/environment.ts";
import type { Execution, Executor, Job } from "../runs/executor.ts";
import type { RunRecord } from "../runs/record.ts";
import { demandOf, type RunDemand } from "./dispatcher.ts";
import { Supervisor, type SupervisorParts } from "./supervisor.ts";

/** How long running commands get to finish when the service stops. */
const PAUSE_GRACE_MS = 5000;

/** Runs attempts on this machine: each waits in the scheduler's queue, and then a supervisor sees it through on a Pi host. */
export class PiExecutor implements Executor {
  readonly isDetached = false;
  readonly #parts: SupervisorParts;
  readonly #queued = new Set<RunDemand>();
  readonly #supervisors = new Map<RunDemand, Supervisor>();

  constructor(parts: SupervisorParts) {
    this.#parts = parts;
  }

  get queueLength(): number {
    return this.#queued.size;
  }

  accepts({ remote }: Pick<Plan, "remote">): boolean {
    return remote === undefined;
  }

  freePlaces(record: RunRecord, environment: Environment): number {
    return this.#parts.dispatcher.freePlaces(demandOf(record, environment));
  }

  start(job: Job): Execution {
    const { dispatcher } = this.#parts;
    const { record, environment } = job as Job & { environment: Environment };
    const end = (verdict: Verdict): void => {
      this.#queued.delete(demand);
      this.#supervisors.delete(demand);
      dispatcher.remove(demand);
      job.onEnd(verdict);
    };
    const demand: RunDemand = {
      ...demandOf(record, environment),
      record,
      gate: environment.gate,
      onDecision: (decision) => {
        if (decision.type !== "start") this.#supervisors.get(demand)?.follow(decision);
        else if (this.#queued.has(demand)) {
          const supervisor = new Supervisor(this.#parts, demand, environment);
          this.#queued.delete(demand);
          this.#supervisors.set(demand, supervisor);
          void supervisor.verdict.then(end);
        }
      },
    };
    this.#queued.add(demand);
    dispatcher.enqueue(demand, job.ticket);

    return {
      activity: () => ({
        ...this.#supervisors.get(demand)?.activity,
        ...dispatcher.waitOf(demand),
      }),
      sync: async (urgent) => {
        if (this.#queued.has(demand) && record.order === "cancel") return end(CANCELLED);
        if (this.#queued.has(demand)) dispatcher.decideIfDue();
        this.#supervisors.get(demand)?.sync(urgent);
      },
    };
  }

  async stop(): Promise<number> {
    this.#parts.dispatcher.stop();
    const supervisors = [...this.#supervisors.values()];
    const reason = interrupted("service-stopped", "The service stopped.");
    const allStopped = Promise.all(supervisors.map((supervisor) => supervisor.verdict));
    for (const supervisor of supervisors) supervisor.stop(reason, "pause");
    await Promise.race([allStopped, sleep(PAUSE_GRACE_MS)]);
    for (const supervisor of this.#supervisors.values()) supervisor.stop(reason);
    await allStopped;
    return supervisors.length;
  }
}

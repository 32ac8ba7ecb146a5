import { realFolder } from "../config/whereabouts.ts";
import { messageOf } from "../core/errors.ts";
import type { AttemptSpec, Message, Stop } from "../core/host-protocol.ts";
import type { StatePaths } from "../core/paths.ts";
import { composePrompt } from "../core/plan.ts";
import { textOf } from "../core/progress.ts";
import { labelOf, type Verdict } from "../core/run.ts";
import { WORKER_VARIABLE } from "../core/variables.ts";
import { judge, unfinished } from "../core/verdict.ts";
import { hostNeedsOf } from "./host-needs.ts";
import type { Hosts, Lease } from "./hosts.ts";
import type { Environment } from "./imprint.ts";
import type { Ledger } from "./ledger.ts";
import type { RunRecord } from "./record.ts";

/** A host gives up on a stuck tool by itself. One that has not answered by now is stuck as a whole. */
const HALT_LIMIT_MS = 10_000;
/** A run that has seen this many hosts die may be what kills them, and gets one to itself. */
const HOST_DEATHS_TO_ISOLATE = 2;

export const CANCELLED: Verdict = { outcome: "cancelled", endReason: "cancelled" };

export interface Workshop {
  paths: StatePaths;
  ledger: Ledger;
  hosts: Hosts;
}

export function interrupted(endReason: "pi-exited" | "service-stopped", error: string): Verdict {
  return { outcome: "partial", endReason, error };
}

/** Sees one attempt through on a host, and gives the verdict on it. */
export class Supervisor {
  readonly verdict: Promise<Verdict>;
  readonly #workshop: Workshop;
  readonly #record: RunRecord;
  readonly #decided = Promise.withResolvers<Verdict>();
  #lease: Lease | undefined;
  /** The first reason to stop wins. */
  #reasonToStop: Verdict | undefined;
  #haltLimit: NodeJS.Timeout | undefined;

  constructor(workshop: Workshop, record: RunRecord, environment: Environment) {
    this.#workshop = workshop;
    this.#record = record;
    this.verdict = this.#decided.promise;
    this.#begin(environment).catch((error) =>
      this.#end(unfinished(record.progress, "prompt-rejected", messageOf(error))),
    );
  }

  /** Before the host has the attempt there is nothing to do: it is handed the whole inbox. */
  steer(message: Message, now: boolean): void {
    this.#lease?.host.send({ type: "steer", run: this.#record.id, message, now });
  }

  wrap(): void {
    this.#lease?.host.send({ type: "wrap", run: this.#record.id });
  }

  /** `pause` lets running tools finish. */
  stop(reason: Verdict, how: "halt" | "pause" = "halt"): void {
    this.#reasonToStop ??= reason;
    if (!this.#lease) {
      this.#end(reason);
      return;
    }
    const { host } = this.#lease;
    host.send({ type: how, run: this.#record.id });
    if (how === "halt") this.#haltLimit ??= setTimeout(() => host.kill(), HALT_LIMIT_MS);
  }

  async #begin(environment: Environment): Promise<void> {
    const { paths, hosts, ledger } = this.#workshop;
    const record = this.#record;
    realFolder(record.plan.cwd);
    const ownProcess = record.plan.ownProcess || record.hostDeaths >= HOST_DEATHS_TO_ISOLATE;
    const lease = await hosts.lease(hostNeedsOf(paths, environment.caller, { ...record.plan, ownProcess }), ownProcess);
    if (this.#reasonToStop) return lease.release();
    this.#lease = lease;

    record.status = { state: "running" };
    ledger.note(record, {
      type: "started",
      attempt: record.attempt,
      model: record.plan.chain[0].model,
      host: lease.host.pid,
    });
    ledger.save(record);
    lease.host.start(record.id, this.#specOf(environment), {
      onEvent: (event) => {
        try {
          ledger.note(record, event);
        } catch (error) {
          this.stop(unfinished(record.progress, "internal-error", `Cannot record the run: ${messageOf(error)}`));
        }
      },
      onStop: (stop) => this.#end(this.#verdictOn(stop)),
      onHostDeath: (cause) => this.#end(interrupted("pi-exited", `The host died (${cause}).`)),
    });
  }

  #specOf({ caller, secrets }: Environment): AttemptSpec {
    const { ledger } = this.#workshop;
    const { id, plan, progress, inbox, variables, after, cause, order } = this.#record;
    const earlier = (): { label: string; text: string }[] =>
      after.map((other) => ledger.get(other)).map((run) => ({ label: labelOf(run), text: textOf(run.progress) }));
    return {
      plan,
      sessionFile: ledger.folderOf(id).session,
      prompt: progress.taskDelivered
        ? undefined
        : composePrompt(ledger.store.task(id), ledger.store.attachments(id), earlier()),
      inbox,
      env: { ...caller.env, ...variables, ...secrets, [WORKER_VARIABLE]: id },
      repliesSeen: progress.replies,
      recovering: cause === "recovery",
      wrapping: order === "wrap",
    };
  }

  #verdictOn(stop: Stop): Verdict {
    const { progress, order } = this.#record;
    if (stop.reason === "prompt-rejected")
      return unfinished(progress, stop.reason, stop.error ?? "Pi refused the task.");
    if (stop.reason === "wrap-ignored") {
      return {
        outcome: "partial",
        endReason: stop.reason,
        error: "The worker kept calling tools when told to wrap up.",
      };
    }
    return judge(progress, order === "wrap");
  }

  #end(verdict: Verdict): void {
    this.#reasonToStop ??= verdict;
    clearTimeout(this.#haltLimit);
    this.#lease?.host.attempts.delete(this.#record.id);
    this.#lease?.release();
    this.#lease = undefined;
    this.#decided.resolve(this.#reasonToStop);
  }
}

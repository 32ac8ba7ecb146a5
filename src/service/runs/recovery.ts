import type { Caller } from "../../core/protocol/api.ts";
import { pick, type Variables } from "../../core/variables.ts";
import { endProcessesOf } from "../../guard/sandbox/processes.ts";
import type { Needs } from "../services.ts";
import { interrupted } from "./attempt-verdicts.ts";
import { type Environment, recognised } from "./environment.ts";
import { executorFor } from "./executor.ts";
import { essentialVariablesOf, type RunRecord } from "./record.ts";
import { hasBegun } from "./write-locks.ts";

/** How long recovery waits for clients to reconnect. Those that were waiting bring their runs' whole environments. */
const RECONNECT_GRACE_MS = 1000;

/** The caller's own variables, and those of `--env`. One name can have a value in each. */
type Gathered = { env: Variables; secrets: Variables };

/** Takes up the runs that an earlier service left unfinished. */
export class Recovery {
  readonly #parts: Needs<"runs" | "lifecycle" | "writeLocks" | "executors">;
  /** Runs without an environment, each with the values that callers have brought back so far. */
  readonly #orphans = new Map<string, Gathered>();
  #lastOffer = "";
  #graceIsOver = false;

  constructor(parts: Needs<"runs" | "lifecycle" | "writeLocks" | "executors">) {
    this.#parts = parts;
  }

  /** `handedOver` holds the environments from a service that stopped in good order. */
  async begin(handedOver: Record<string, Environment>): Promise<void> {
    const { runs, lifecycle, writeLocks, executors } = this.#parts;
    const stored = runs.store.unfinished();
    await Promise.all(stored.map(({ id }) => endProcessesOf(id)));
    const records = stored.map((record) => runs.load(record));
    // A writer that had begun keeps its lock.
    for (const record of records) if (hasBegun(record)) writeLocks.join(record);
    for (const record of records) {
      // The service that it belongs to has given it to another machine by now.
      if (record.foreignId) {
        lifecycle.endAttempt(record, { outcome: "cancelled", endReason: "node-lost" });
        continue;
      }
      const environment = handedOver[record.id];
      if (environment) lifecycle.provideEnvironment(record, environment);
      else if (!executorFor(executors, record.plan).isDetached) this.#orphans.set(record.id, { env: {}, secrets: {} });
      lifecycle.takeUp(record, interrupted("service-stopped", "The service died."));
    }

    if (this.#orphans.size === 0) return;
    setTimeout(() => {
      this.#graceIsOver = true;
      this.#lastOffer = "";
      this.offer({ env: {} });
    }, RECONNECT_GRACE_MS);
  }

  /** Every request brings its caller's environment, which may be what some runs are waiting for. */
  offer(caller: Pick<Caller, "env" | "passed">): void {
    if (this.#orphans.size === 0) return;
    const offer = JSON.stringify([caller.env, caller.passed]);
    if (offer === this.#lastOffer) return;
    this.#lastOffer = offer;
    const { runs, lifecycle } = this.#parts;
    for (const [id, gathered] of this.#orphans) {
      const record = runs.live.get(id);
      const isSettled = !record || record.status.state === "ended" || lifecycle.environments.has(id);
      const isDealtWith = isSettled ? true : this.#restoreEnvironment(record, gathered, caller);
      if (isDealtWith) this.#orphans.delete(id);
    }
  }

  /** False if the run has to wait for more of its variables. */
  #restoreEnvironment(record: RunRecord, gathered: Gathered, caller: Pick<Caller, "env" | "passed">): boolean {
    const { runs, lifecycle } = this.#parts;
    const snapshot = runs.store.envSnapshot(record.id);
    const given = snapshot.given ?? pick(snapshot.digests, (name) => record.secretVariables.includes(name));
    const own = pick(snapshot.digests, (name) => snapshot.given !== undefined || !(name in given));
    const logins = record.plan.chain.slice(record.choice).flatMap(({ login }) => login);
    const overwritten = logins.find((name) => name in given && !snapshot.given);
    if (overwritten) {
      const error = `The service restarted, and cannot tell the login in ${overwritten} from the value given by --env. Resume the run.`;
      lifecycle.endAttempt(record, { outcome: "failed", endReason: "prompt-rejected", error });
      return true;
    }

    for (const offered of [caller.env, caller.passed ?? {}]) {
      Object.assign(gathered.env, recognised(own, snapshot.salt, offered));
      Object.assign(gathered.secrets, recognised(given, snapshot.salt, offered));
    }
    // The shell has no use for the caller's value of a name that `--env` sets. A login has.
    const missing = [
      ...Object.keys(own).filter((name) => !(name in gathered.env) && (logins.includes(name) || !(name in given))),
      ...Object.keys(given).filter((name) => !(name in gathered.secrets)),
    ];
    if (missing.length > 0) {
      if (!this.#graceIsOver || missing.some((name) => essentialVariablesOf(record).includes(name))) return false;
      const text = `The service restarted, and the run went on without these variables of its caller: ${missing.join(", ")}.`;
      runs.emitIfPossible(record, { type: "warning", text });
    }
    lifecycle.provideEnvironment(record, {
      caller: { id: "", cwd: record.origin, env: { ...snapshot.plain, ...gathered.env }, pi: snapshot.pi },
      secrets: gathered.secrets,
      lost: missing,
    });
    return true;
  }
}

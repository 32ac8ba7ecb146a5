import type { Caller } from "../core/api.ts";
import type { Engine } from "./engine.ts";
import { type Environment, restore } from "./imprint.ts";
import type { RunRecord } from "./record.ts";
import { interrupted } from "./supervisor.ts";

/** Clients that were waiting are back well within this, and they bring the whole of their runs' environments. */
const RECONNECT_GRACE_MS = 1000;

/** Takes up the runs that an earlier service left unfinished. */
export class Recovery {
  readonly #engine: Engine;
  /** Runs without an environment, each with the values that callers have brought back so far. */
  readonly #orphans = new Map<string, Record<string, string>>();
  #graceIsOver = false;

  /** `handedOver` holds the environments from a service that stopped in good order. */
  constructor(engine: Engine, handedOver: Record<string, Environment>) {
    this.#engine = engine;
    const { ledger } = engine.workshop;
    const records = ledger.store.unfinished();
    for (const record of records) ledger.live.set(record.id, record);
    for (const record of records) {
      const environment = handedOver[record.id];
      if (environment) engine.environments.set(record.id, environment);
      else this.#orphans.set(record.id, {});
      this.#reconcile(record);
    }
    for (const record of records) if (record.status.state === "queued") engine.checkPredecessors(record);
    engine.dispatch();

    if (this.#orphans.size === 0) return;
    setTimeout(() => {
      this.#graceIsOver = true;
      this.offer({ cwd: "/", env: {} });
    }, RECONNECT_GRACE_MS);
  }

  /** Every request brings its caller's environment, which may be what some runs are waiting for. */
  offer(caller: Caller): void {
    if (this.#orphans.size === 0) return;
    const { ledger } = this.#engine.workshop;
    for (const [id, gathered] of this.#orphans) {
      const record = ledger.live.get(id);
      if (!record || this.#engine.environments.has(id) || this.#adopt(record, gathered, caller))
        this.#orphans.delete(id);
    }
    this.#engine.dispatch();
  }

  #adopt(record: RunRecord, gathered: Record<string, string>, caller: Caller): boolean {
    const { ledger } = this.#engine.workshop;
    const imprint = ledger.store.imprint(record.id);
    Object.assign(gathered, restore(imprint, caller.env).env);
    const { env, missing } = restore(imprint, gathered);
    if (missing.length > 0) {
      if (!this.#graceIsOver || missing.some((name) => record.loginVariables.includes(name))) return false;
      const text = `The service restarted, and the run went on without these variables of its caller: ${missing.join(", ")}.`;
      ledger.note(record, { type: "warning", text });
    }
    this.#engine.environments.set(record.id, { caller: { cwd: record.origin, env, pi: imprint.pi }, secrets: {} });
    return true;
  }

  /** The events say how far the run really got, whatever the store was last told. */
  #reconcile(record: RunRecord): void {
    const events = this.#engine.workshop.ledger
      .replay(record)
      .filter((event) => "attempt" in event && event.attempt === record.attempt);
    if (events.some((event) => event.type === "started")) record.status = { state: "running" };
    const ended = events.find((event) => event.type === "ended");
    if (ended) {
      const { outcome, endReason, error } = ended;
      this.#engine.endAttempt(record, { outcome, endReason, error }, true);
    } else if (record.status.state === "running" || record.order === "cancel") {
      this.#engine.endAttempt(record, interrupted("service-stopped", "The service died."));
    } else {
      this.#engine.enqueue(record);
    }
  }
}

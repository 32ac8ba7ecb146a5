import type { Caller } from "../../core/protocol/api.ts";
import { pick, type Variables } from "../../core/variables.ts";
import { endProcessesOf } from "../../guard/sandbox/processes.ts";
import { hasBegun } from "../attempts/write-locks.ts";
import { type Environment, recognised } from "./environment.ts";
import type { Engine } from "./lifecycle.ts";
import { essentialVariablesOf, type RunRecord } from "./record.ts";
import { interrupted } from "./verdicts.ts";

/** Clients that were waiting are back well within this, and they bring the whole of their runs' environments. */
const RECONNECT_GRACE_MS = 1000;

/** The caller's own variables, and those of `--env`. One name can have a value in each. */
type Gathered = { env: Variables; secrets: Variables };

/** Takes up the runs that an earlier service left unfinished. */
export class Recovery {
  readonly #engine: Engine;
  /** Runs without an environment, each with the values that callers have brought back so far. */
  readonly #orphans = new Map<string, Gathered>();
  #lastOffer = "";
  #graceIsOver = false;

  constructor(engine: Engine) {
    this.#engine = engine;
  }

  /** `handedOver` holds the environments from a service that stopped in good order. */
  async begin(handedOver: Record<string, Environment>): Promise<void> {
    const engine = this.#engine;
    const { ledger } = engine.workshop;
    const records = ledger.store.unfinished();
    await Promise.all(records.map(({ id }) => endProcessesOf(id)));
    for (const record of records) ledger.live.set(record.id, record);
    // A writer that had begun keeps its turn.
    for (const record of records) if (hasBegun(record)) engine.turns.join(record);
    for (const record of records) {
      const environment = handedOver[record.id];
      if (environment) engine.environments.set(record.id, environment);
      else if (!record.plan.remote && !record.guestOf) this.#orphans.set(record.id, { env: {}, secrets: {} });
      this.#reconcile(record);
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
    const { ledger } = this.#engine.workshop;
    for (const [id, gathered] of this.#orphans) {
      const record = ledger.live.get(id);
      const isSettled = !record || record.status.state === "ended" || this.#engine.environments.has(id);
      if (isSettled || this.#adopt(record, gathered, caller)) this.#orphans.delete(id);
    }
  }

  #adopt(record: RunRecord, gathered: Gathered, caller: Pick<Caller, "env" | "passed">): boolean {
    const { ledger } = this.#engine.workshop;
    const imprint = ledger.store.envSnapshot(record.id);
    const given = imprint.given ?? pick(imprint.digests, (name) => record.secretVariables.includes(name));
    const own = pick(imprint.digests, (name) => imprint.given !== undefined || !(name in given));
    const logins = record.plan.chain.slice(record.choice).flatMap(({ login }) => login);
    const overwritten = logins.find((name) => name in given && !imprint.given);
    if (overwritten) {
      const error = `The service restarted, and cannot tell the login in ${overwritten} from the value given by --env. Resume the run.`;
      this.#engine.endAttempt(record, { outcome: "failed", endReason: "prompt-rejected", error });
      return true;
    }

    for (const offered of [caller.env, caller.passed ?? {}]) {
      Object.assign(gathered.env, recognised(own, imprint.salt, offered));
      Object.assign(gathered.secrets, recognised(given, imprint.salt, offered));
    }
    // The shell has no use for the caller's value of a name that `--env` sets. A login has.
    const missing = [
      ...Object.keys(own).filter((name) => !(name in gathered.env) && (logins.includes(name) || !(name in given))),
      ...Object.keys(given).filter((name) => !(name in gathered.secrets)),
    ];
    if (missing.length > 0) {
      if (!this.#graceIsOver || missing.some((name) => essentialVariablesOf(record).includes(name))) return false;
      const text = `The service restarted, and the run went on without these variables of its caller: ${missing.join(", ")}.`;
      ledger.noteIfPossible(record, { type: "warning", text });
    }
    this.#engine.environments.set(record.id, {
      caller: { id: "", cwd: record.origin, env: { ...imprint.plain, ...gathered.env }, pi: imprint.pi },
      secrets: gathered.secrets,
      lost: missing,
    });
    this.#engine.review(record);
    return true;
  }

  /** The events say how far the run really got, whatever the store was last told. */
  #reconcile(record: RunRecord): void {
    const events = this.#engine.workshop.ledger.replay(record);
    if (record.plan.remote || record.guestOf) {
      // A run in the cluster has gone on there, and a guest's job has gone to another node.
      if (record.guestOf) this.#engine.endAttempt(record, { outcome: "cancelled", endReason: "node-lost" });
      else this.#engine.enqueue(record);
      return;
    }
    const own = events.filter((event) => "attempt" in event && event.attempt === record.attempt);
    if (own.some((event) => event.type === "started")) record.status = { state: "running" };
    const moved = events.findLast((event) => event.type === "left");
    record.choice = Math.max(
      record.choice,
      record.plan.chain.findIndex(({ model }) => model === moved?.to),
    );

    const ended = own.find((event) => event.type === "ended");
    if (ended) {
      const { outcome, endReason, error } = ended;
      this.#engine.endAttempt(record, { outcome, endReason, error });
    } else if (record.status.state === "running" || record.order === "cancel") {
      this.#engine.endAttempt(record, interrupted("service-stopped", "The service died."));
    } else {
      this.#engine.enqueue(record);
    }
  }
}

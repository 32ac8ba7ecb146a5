import { setMaxListeners } from "node:events";
import { loadConfig } from "../../config/config.ts";
import { configPathsOf } from "../../config/config-paths.ts";
import { wantedModels } from "../../config/models.ts";
import { DeputyError } from "../../core/errors.ts";
import type { Caller, ResumeSettings, SteerReceipt } from "../../core/protocol/api.ts";
import type { Message } from "../../core/protocol/host.ts";
import { budgetOf } from "../../core/run/budget.ts";
import { labelOf } from "../../core/run/run.ts";
import { pick, splitSecrets, type Variables } from "../../core/variables.ts";
import { withLock } from "../../system/locks.ts";
import { resolveChain } from "../hosts/resolve-chain.ts";
import { envSnapshotOf } from "./environment.ts";
import type { Engine } from "./lifecycle.ts";
import { questionOf, type RunRecord } from "./record.ts";
import { CANCELLED } from "./verdicts.ts";

/** Ending a command takes a moment, and the receipt should not say "queued" about a steer that is as good as read. */
const DELIVERY_WAIT_MS = 2000;
const KEYS_REMEMBERED = 20;

export interface Order {
  engine: Engine;
  caller: Caller;
  id: string;
  /** The same for a request that is sent again. */
  key: string;
}

export async function steer(order: Order, text: string, now: boolean): Promise<SteerReceipt["delivery"]> {
  const { engine, id, key } = order;
  const { ledger } = engine.workshop;
  if (text.trim() === "") throw new DeputyError("There is nothing to say. Give the text of the steer.");
  const message = { id: key, text };
  await refuseSecrets(order, text);

  if (!ledger.get(id).handled.includes(key)) {
    if (ledger.get(id).order === "cancel") await untilEnded(engine, id);
    if (ledger.get(id).status.state === "ended" && (await reopen(order, "steer", { text }))) return "resumed";
    tell(engine, ledger.get(id), message, now);
  }
  await engine.forward(ledger.get(id), now ? key : undefined);

  const record = ledger.get(id);
  const isRead = (): boolean => !record.inbox.some((unread) => unread.id === key);
  if ((now && record.progress.openTools.length > 0) || record.progress.question !== undefined)
    await ledger.until(id, isRead, AbortSignal.timeout(DELIVERY_WAIT_MS));
  return isRead() ? "delivered" : "queued";
}

export function tell(engine: Engine, record: RunRecord, message: Message, now: boolean): void {
  post(engine, record, message.id, message);
  engine.workshop.ledger.save(record);
  engine.supervisors.get(record.id)?.send({ type: "steer", message, now });
}

async function refuseSecrets({ engine, caller, id }: Order, text = "", env?: Variables): Promise<void> {
  const record = engine.workshop.ledger.get(id);
  if (record.plan.remote) (await engine.workshop.cluster()).refuseSecrets(record, caller, text, env);
}

export async function resume(order: Order, settings: ResumeSettings): Promise<void> {
  await refuseSecrets(order, settings.text, settings.env);
  const record = order.engine.workshop.ledger.get(order.id);
  if (record.handled.includes(order.key)) return;
  if (record.status.state === "ended" && (await reopen(order, "resume", settings))) return;
  throw new DeputyError(`Run ${labelOf(record)} has not ended. To tell it something, steer it.`);
}

export function wrap(engine: Engine, record: RunRecord): void {
  if (record.status.state === "ended" || record.order) return;
  if (!record.progress.taskDelivered && !engine.supervisors.has(record.id)) {
    throw new DeputyError(`Run ${labelOf(record)} has not started, so it has nothing to wrap up. Cancel it instead.`);
  }
  record.order = "wrap";
  engine.workshop.ledger.note(record, { type: "wrap" });
  engine.workshop.ledger.save(record);
  engine.supervisors.get(record.id)?.send({ type: "wrap" });
}

export async function cancel(engine: Engine, record: RunRecord): Promise<void> {
  if (record.status.state === "ended") return;
  const supervisor = engine.supervisors.get(record.id);
  record.order = "cancel";
  try {
    engine.workshop.ledger.save(record);
  } finally {
    if (supervisor) supervisor.stop(CANCELLED);
    else if (!engine.isAway(record)) engine.endAttempt(record, CANCELLED);
  }
  await engine.forward(record);
  await untilEnded(engine, record.id);
}

const hasEnded = ({ workshop }: Engine, id: string): boolean =>
  (workshop.ledger.live.get(id)?.status.state ?? "ended") === "ended";

function untilEnded(engine: Engine, id: string): Promise<void> {
  return engine.workshop.ledger.until(id, () => hasEnded(engine, id), new AbortController().signal);
}

/** Until all the runs have ended, or any one has a question. */
export async function untilEndedOrAsked(engine: Engine, ids: string[], signal: AbortSignal): Promise<void> {
  const { ledger } = engine.workshop;
  const asked = new AbortController();
  const over = AbortSignal.any([signal, asked.signal]);
  setMaxListeners(0, over);
  const isOver = (id: string): boolean => {
    const record = ledger.live.get(id);
    if (record && questionOf(record) !== undefined) asked.abort();
    return over.aborted || hasEnded(engine, id);
  };
  await Promise.all(ids.map((id) => ledger.until(id, () => isOver(id), over)));
}

function post(engine: Engine, record: RunRecord, key: string, message?: Message): void {
  record.handled = [...record.handled, key].slice(-KEYS_REMEMBERED);
  if (!message) return;
  engine.workshop.ledger.note(record, { type: "message", ...message });
  record.inbox = [...record.inbox, message];
}

/** Gives an ended run another attempt, in the environment of whoever asks. False if someone else did so first. */
function reopen(order: Order, cause: "steer" | "resume", settings: ResumeSettings): Promise<boolean> {
  return withLock(`run ${order.id}`, () => reopenAlone(order, cause, settings));
}

async function reopenAlone(
  { engine, caller, id, key }: Order,
  cause: "steer" | "resume",
  settings: ResumeSettings,
): Promise<boolean> {
  const { ledger, paths } = engine.workshop;
  const { plan } = ledger.get(id);
  const where = configPathsOf(paths.agentDir, caller, plan.cwd);
  const wanted = settings.model
    ? wantedModels(loadConfig(where).config, engine.workshop.settings.presetIn(where.cwd), [settings])
    : {
        candidates: plan.chain.map(({ model, thinking }) => (thinking ? `${model}:${thinking}` : model)),
        fallbacks: [],
        thinking: settings.thinking,
      };
  const { chain } = await resolveChain(engine.workshop, caller, plan, wanted);

  const record = ledger.get(id);
  if (record.status.state !== "ended") return false;
  if (ledger.live.has(id))
    throw new DeputyError(`The end of run ${labelOf(record)} is not on disk yet. Free some space first.`, "service");
  const { plain, secrets } = splitSecrets(settings.env);
  const given = { ...caller.env, ...settings.env };
  const lost = record.secretVariables.filter((name) => !(name in given));
  record.plan = { ...plan, chain, budget: budgetOf([settings, plan.budget]) };
  record.choice = 0;
  record.variables = { ...pick(record.variables, (name) => !(name in secrets)), ...plain };
  record.secretVariables = [...new Set([...record.secretVariables, ...Object.keys(secrets)])];
  record.order = undefined;
  record.hostDeaths = 0;
  record.progress.warnings = [];

  const environment = { caller, secrets };
  ledger.folderOf(id).create();
  ledger.store.saveEnvSnapshot(id, envSnapshotOf(environment));
  post(engine, record, key, settings.text?.trim() ? { id: key, text: settings.text } : undefined);
  engine.environments.set(id, environment);
  engine.reopen(record, cause);
  if (lost.length > 0) {
    ledger.note(record, { type: "warning", text: `Secrets are not stored, so this attempt lacks ${lost.join(", ")}.` });
  }
  engine.dispatcher.now();
  await engine.forward(record).catch(() => {});
  return true;
}

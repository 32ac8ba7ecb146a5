import { hash } from "node:crypto";
import { rmSync, writeFileSync } from "node:fs";
import { configPathsOf } from "../../config/config-paths.ts";
import { DeputyError, messageOf } from "../../core/errors.ts";
import type { BatchSettings, Caller, Submission } from "../../core/protocol/api.ts";
import { splitSecrets } from "../../core/variables.ts";
import { projectOf } from "../../system/locations.ts";
import { withLock } from "../../system/locks.ts";
import { deleteBranch } from "../../workspace/git/branch.ts";
import { submissionSchema, validate } from "../api/schemas.ts";
import { Isolation } from "../workspaces/isolation.ts";
import { gitEnvOf, nameKey, planWorktree } from "../workspaces/reservations.ts";
import { RunWorktree } from "../workspaces/run-worktree.ts";
import { envSnapshotOf } from "./environment.ts";
import type { Engine } from "./lifecycle.ts";
import { type Prepared, prepare } from "./prepare.ts";
import { newRecord, type RunRecord } from "./record.ts";
import { isRewriteStale } from "./rewrites.ts";

/** Stores and queues a run. A request that is repeated, or a run that is submitted again by name, gives the first one. */
export async function submit(
  engine: Engine,
  caller: Caller,
  key: string,
  request: unknown,
): Promise<{ record: RunRecord; existed: boolean }> {
  const { ledger, paths } = engine.workshop;
  const submission = validate(submissionSchema, request);
  const { name, batch } = submission;
  const origin = projectOf(caller.cwd);
  const { cwd } = configPathsOf(paths.agentDir, caller, submission.cwd);
  const fingerprint = name
    ? hash(
        "sha256",
        JSON.stringify({ ...submission, pipedAt: undefined, cwd, env: splitSecrets(submission.env).plain }),
      )
    : "";

  return await withLock(nameKey(origin, name ?? (batch ? `${batch.name}/${batch.file}` : key)), async () => {
    const repeated = ledger.store.idByKey(key);
    if (repeated) return { record: ledger.get(repeated), existed: false };
    if (batch) return await joinBatch(engine, caller, { key, origin }, { ...submission, batch }, cwd);
    if (name && !submission.fromParent && ledger.store.members(name, origin).length > 0)
      throw new DeputyError(`The name "${name}" belongs to a batch. Choose another.`);
    const namesake = name && ledger.store.idByName(name, origin);
    if (!namesake || submission.fromParent) {
      const named = namesake ? { ...submission, name: `${name}-${ledger.newId().slice(0, 4)}` } : submission;
      const record = await admit(engine, caller, { key, origin, fingerprint }, named);
      if (name) engine.workshop.settings.set("namesake", nameKey(origin, name), namesake ? record.id : undefined);
      return { record, existed: false };
    }
    if (ledger.get(namesake).fingerprint === fingerprint) return { record: ledger.get(namesake), existed: true };
    const cure = `Choose another name, resume that run, or run "deputy clean ${name}".`;
    throw new DeputyError(
      `The name "${name}" belongs to run ${namesake}, which has another task or other settings. ${cure}`,
    );
  });
}

/** A file whose run is done or going keeps it. One whose run ended otherwise gets a new one, with today's settings. */
async function joinBatch(
  engine: Engine,
  caller: Caller,
  { key, origin }: Omit<Identity, "fingerprint">,
  submission: Submission & Required<BatchSettings>,
  cwd: string,
): Promise<{ record: RunRecord; existed: boolean }> {
  const { ledger } = engine.workshop;
  const { store } = ledger;
  const { batch, task, rewrite } = submission;
  if (store.idByName(batch.name, origin))
    throw new DeputyError(`The name "${batch.name}" belongs to a run. Choose another.`);
  const fingerprint = hash("sha256", JSON.stringify([task, rewrite, cwd]));
  const id = store.memberFor(batch, origin);
  const earlier = id === undefined ? undefined : ledger.get(id);
  if (earlier && earlier.fingerprint !== fingerprint)
    throw new DeputyError(
      `The batch "${batch.name}" has another task. Choose another name, or run "deputy clean ${batch.name}".`,
    );
  if (
    earlier &&
    (earlier.status.state !== "ended" || earlier.status.verdict.outcome === "done") &&
    !isRewriteStale(ledger, earlier)
  )
    return { record: earlier, existed: true };
  return { record: await admit(engine, caller, { key, origin, fingerprint }, submission), existed: false };
}

interface Identity {
  key: string;
  origin: string;
  fingerprint: string;
}

async function admit(engine: Engine, caller: Caller, identity: Identity, submission: Submission): Promise<RunRecord> {
  const { ledger, paths, workspaces } = engine.workshop;
  const prepared = await prepare(engine, caller, submission);
  const record = recordOf(prepared.reservation?.id ?? ledger.newId(), caller, identity, submission, prepared);
  if (prepared.wantsWorktree)
    record.worktree ??= await planWorktree(engine.workshop, record.id, record.plan.cwd, record.gitEnv);

  const { maxQueued } = prepared.config;
  if (engine.queueLength >= maxQueued && engine.wouldWait(record, caller.env) && engine.queueLength >= maxQueued) {
    throw new DeputyError(
      `The queue is full: maxQueued is ${maxQueued}. Wait for some runs, or raise it in deputy.json.`,
    );
  }
  if (record.plan.remote) {
    const cluster = await engine.workshop.cluster();
    prepared.inputs = await cluster.admit(record, caller, prepared.task, prepared.inputs).catch(async (error) => {
      if (record.worktree) await deleteBranch(record.worktree, record.gitEnv);
      throw error;
    });
  }
  // A run that comes after others starts from what they leave, so its base is fixed when it starts.
  const { worktree, plan } = record;
  if (worktree && !worktree.base && record.after.length === 0) {
    const copying = await new Isolation(workspaces, plan, worktree.repository.root, caller.env).copying();
    await new RunWorktree(workspaces, { ...record, worktree }).fixBase(plan.base, copying);
  }

  const environment = { caller, secrets: splitSecrets(submission.env).secrets };
  try {
    ledger.folderOf(record.id).create();
    if (prepared.session) writeFileSync(ledger.folderOf(record.id).session, prepared.session, { mode: 0o600 });
    ledger.note(record, { type: "queued", attempt: 1, cause: "start" });
    for (const text of prepared.warnings) ledger.note(record, { type: "warning", text });
    ledger.store.insert(
      record,
      identity.key,
      { task: prepared.task, attachments: prepared.inputs },
      envSnapshotOf(environment),
    );
  } catch (error) {
    rmSync(ledger.folderOf(record.id).path, { recursive: true, force: true });
    if (worktree && !worktree.reserved) await deleteBranch(worktree, record.gitEnv);
    throw new DeputyError(
      `Cannot store the run in ${paths.state}, so it was not started: ${messageOf(error)}`,
      "service",
    );
  }
  engine.environments.set(record.id, environment);
  engine.enqueue(record);
  engine.dispatcher.now();
  // The caller may go offline as soon as it has the id. The run is stored, so a server that fails just now only delays it.
  await engine.forward(record).catch(() => {});
  return record;
}

function recordOf(
  id: string,
  caller: Caller,
  { origin, fingerprint }: Identity,
  submission: Submission,
  prepared: Prepared,
): RunRecord {
  const { plan, reservation } = prepared;
  const { plain, secrets } = splitSecrets(submission.env);
  const after = prepared.after.map((run) => run.id);
  const variables = { ...reservation?.variables, ...plain };
  return {
    ...newRecord({ id, origin, plan, variables, gitEnv: gitEnvOf(caller), caller: `${origin} ${caller.id}` }),
    name: submission.name,
    batch: submission.batch,
    fingerprint,
    secretVariables: Object.keys(secrets),
    after,
    awaited: after,
    worktree: reservation?.worktree,
    reservedFiles: reservation && [reservation.note, reservation.log],
  };
}

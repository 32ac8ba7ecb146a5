import { hash, randomInt } from "node:crypto";
import { rmSync } from "node:fs";
import * as z from "zod";
import { type Draft, draftPlan } from "../config/planning.ts";
import { budgetShape, thinkingLevel } from "../config/schema.ts";
import { firstProblem, strictObject } from "../config/strict-object.ts";
import { locate } from "../config/whereabouts.ts";
import type { Caller, Preview, Submission } from "../core/api.ts";
import { DeputyError, messageOf } from "../core/errors.ts";
import { projectOf } from "../core/paths.ts";
import { composePrompt, EVERY_RUN, LOCAL, type Plan } from "../core/plan.ts";
import { newProgress } from "../core/progress.ts";
import { didYouMean } from "../core/suggest.ts";
import { looksSecret, pick, type Variables } from "../core/variables.ts";
import { namesModels } from "../scheduler/pools.ts";
import { resolveChain } from "./chain.ts";
import type { Engine } from "./engine.ts";
import { imprintOf } from "./imprint.ts";
import type { RunRecord } from "./record.ts";

/** No vowels, so that an id spells no word, and nothing that looks like another character. */
const ID_ALPHABET = "23456789bcdfghjkmnpqrstvwxz";

const word = z.string().trim().min(1, "must not be empty");
const variables = z.record(z.string().regex(/^[A-Za-z_]\w*$/), z.string().regex(/^[^\0]*$/), {
  error: (issue) => (issue.code === "invalid_key" ? "not a name that a variable can have" : undefined),
});
const resumable = { model: word, thinking: thinkingLevel, env: variables, ...budgetShape };

export const resumeSchema = strictObject({ ...resumable, text: z.string() }).partial();

const submissionSchema = strictObject({
  ...resumable,
  task: z.string(),
  attachments: z.array(z.any()),
  agent: word,
  tools: z.array(z.string()),
  cwd: z.string().min(1, "must not be empty"),
  name: z.string().regex(/^[A-Za-z0-9][\w.-]{0,99}$/, "use up to 100 letters, digits, dots, hyphens and underscores"),
  after: z.array(word),
  ownProcess: z.boolean(),
  pool: word,
})
  .partial()
  .required({ task: true, attachments: true });

export function validate<T>(schema: z.ZodType<T>, value: unknown): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const { path, message } = firstProblem(result.error);
  throw new DeputyError(`Bad option ${path.join(".")}: ${message}`);
}

export function splitSecrets(env: Variables = {}): { plain: Variables; secrets: Variables } {
  return { plain: pick(env, (name, value) => !looksSecret(name, value)), secrets: pick(env, looksSecret) };
}

interface Prepared extends Omit<Draft, "plan"> {
  plan: Plan;
  after: RunRecord[];
}

/** Every check that can refuse a submission comes here, before anything is stored. */
async function prepare(engine: Engine, caller: Caller, submission: Submission): Promise<Prepared> {
  const { paths, ledger, settings } = engine.workshop;
  const { task, attachments } = submission;
  if (task.trim() === "" && attachments.length === 0) {
    throw new DeputyError('There is no task. Give one, as in: deputy run "explain src/main.ts"');
  }
  const where = locate(paths.agentDir, caller, submission.cwd);
  const draft = draftPlan(where, submission, settings.get("preset", projectOf(where.cwd)));
  checkPool(engine, draft.plan);
  const { maxTaskChars = Infinity } = draft.config;
  if (task.length > maxTaskChars) {
    throw new DeputyError(
      `The task has ${task.length} characters. Shorten it, or raise maxTaskChars (${maxTaskChars}) in deputy.json.`,
    );
  }
  const after = (submission.after ?? []).map((reference) => ledger.find(reference, projectOf(caller.cwd)));

  const image = attachments.find((file) => "image" in file)?.path;
  const { chain, warnings } = await resolveChain(engine.workshop, caller, draft.plan, draft.models, image);
  return { ...draft, plan: { ...draft.plan, chain }, warnings: [...draft.warnings, ...warnings], after };
}

/** A misspelt pool would be no limit at all. */
function checkPool({ dispatcher }: Engine, { pool, project }: Draft["plan"]): void {
  if (pool === undefined) return;
  dispatcher.refresh();
  const pools = dispatcher.scheduler.capacity.poolsIn(project);
  const names = pools
    .map(({ name }) => name)
    .filter((name) => !namesModels(name) && name !== EVERY_RUN && name !== LOCAL);
  if (names.includes(pool)) return;
  throw new DeputyError(
    `There is no named pool "${pool}".${didYouMean(pool, names) || ' Add it to "pools" in deputy.json.'}`,
  );
}

export async function preview(engine: Engine, caller: Caller, request: unknown): Promise<Preview> {
  const submission = validate(submissionSchema, request);
  const { plan, warnings, after } = await prepare(engine, caller, submission);
  const earlier = after.map((run) => ({ label: run.name ?? run.id, text: "(its answer)" }));
  return {
    agent: plan.agent,
    model: plan.chain[0].model,
    thinking: plan.chain[0].thinking,
    fallbacks: plan.chain.slice(1).map(({ model }) => model),
    budget: plan.budget,
    pool: plan.pool,
    access: plan.access,
    tools: plan.tools,
    cwd: plan.cwd,
    ownProcess: plan.ownProcess,
    instructions: plan.instructions,
    prompt: composePrompt(submission.task, submission.attachments, earlier).text,
    variables: Object.keys({ ...caller.env, ...submission.env }).sort(),
    warnings,
  };
}

export async function submit(
  engine: Engine,
  caller: Caller,
  key: string,
  request: unknown,
): Promise<{ record: RunRecord; existed: boolean }> {
  const { ledger, paths } = engine.workshop;
  const submission = validate(submissionSchema, request);
  const origin = projectOf(caller.cwd);
  const { plain, secrets } = splitSecrets(submission.env);
  const cwd = locate(paths.agentDir, caller, submission.cwd).cwd;
  const fingerprint = submission.name ? hash("sha256", JSON.stringify({ ...submission, cwd, env: plain })) : "";

  const earlier = (): { record: RunRecord; existed: boolean } | undefined => {
    const repeated = ledger.store.idByKey(key);
    if (repeated) return { record: ledger.get(repeated), existed: false };
    const namesake = submission.name && ledger.store.idByName(submission.name, origin);
    if (!namesake) return undefined;
    const record = ledger.get(namesake);
    if (record.fingerprint === fingerprint) return { record, existed: true };
    throw new DeputyError(
      `The name "${record.name}" belongs to run ${record.id}, which has another task or other settings. Choose another name, or resume that run.`,
    );
  };
  const before = earlier();
  if (before) return before;
  const prepared = await prepare(engine, caller, submission);
  // A twin may have come in while Pi was being asked.
  const meanwhile = earlier();
  if (meanwhile) return meanwhile;

  const after = [...new Set(prepared.after.map((run) => run.id))];
  const record: RunRecord = {
    id: newId((id) => ledger.store.get(id) === undefined),
    name: submission.name,
    origin,
    fingerprint,
    plan: prepared.plan,
    variables: plain,
    secretVariables: Object.keys(secrets),
    caller: `${origin} ${caller.id}`,
    choice: 0,
    after,
    awaited: after,
    createdAt: Date.now(),
    status: { state: "queued" },
    attempt: 1,
    cause: "start",
    inbox: [],
    handled: [],
    hostDeaths: 0,
    progress: newProgress(),
  };
  const { maxQueued } = prepared.config;
  if (engine.queueLength >= maxQueued && engine.wouldWait(record, caller.env) && engine.queueLength >= maxQueued) {
    throw new DeputyError(
      `The queue is full: maxQueued is ${maxQueued}. Wait for some runs, or raise it in deputy.json.`,
    );
  }

  const environment = { caller, secrets };
  try {
    ledger.folderOf(record.id).create();
    ledger.note(record, { type: "queued", attempt: 1, cause: "start" });
    for (const text of prepared.warnings) ledger.note(record, { type: "warning", text });
    ledger.store.insert(record, key, submission, imprintOf(environment));
  } catch (error) {
    rmSync(ledger.folderOf(record.id).path, { recursive: true, force: true });
    throw new DeputyError(
      `Cannot store the run in ${paths.state}, so it was not started: ${messageOf(error)}`,
      "service",
    );
  }
  engine.environments.set(record.id, environment);
  engine.enqueue(record);
  engine.dispatcher.now();
  return { record, existed: false };
}

function newId(isFree: (id: string) => boolean): string {
  const id = Array.from({ length: 6 }, () => ID_ALPHABET[randomInt(ID_ALPHABET.length)]).join("");
  return isFree(id) ? id : newId(isFree);
}

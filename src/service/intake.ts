import { hash, randomInt } from "node:crypto";
import * as z from "zod";
import { type Draft, draftPlan } from "../config/planning.ts";
import { thinkingLevel } from "../config/schema.ts";
import { firstProblem, strictObject } from "../config/strict-object.ts";
import { locate } from "../config/whereabouts.ts";
import type { Caller, Preview, Submission } from "../core/api.ts";
import { DeputyError } from "../core/errors.ts";
import { projectOf } from "../core/paths.ts";
import { composePrompt, type Plan } from "../core/plan.ts";
import { newProgress } from "../core/progress.ts";
import { looksSecret, pick, type Variables } from "../core/variables.ts";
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
const resumable = { model: word, thinking: thinkingLevel, env: variables };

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
  loginVariables: string[];
  after: RunRecord[];
}

/** Every check that can refuse a submission comes here, before anything is stored. */
async function prepare(engine: Engine, caller: Caller, submission: Submission): Promise<Prepared> {
  const { paths, ledger } = engine.workshop;
  const { task, attachments } = submission;
  if (task.trim() === "" && attachments.length === 0) {
    throw new DeputyError('There is no task. Give one, as in: deputy run "explain src/main.ts"');
  }
  const draft = draftPlan(locate(paths.agentDir, caller, submission.cwd), submission);
  const { maxTaskChars = Infinity } = draft.config;
  if (task.length > maxTaskChars) {
    throw new DeputyError(
      `The task has ${task.length} characters. Shorten it, or raise maxTaskChars (${maxTaskChars}) in deputy.json.`,
    );
  }
  const after = (submission.after ?? []).map((reference) => ledger.find(reference, projectOf(caller.cwd)));

  const { chain, loginVariables, vision } = await resolveChain(engine.workshop, caller, draft.plan, draft.models);
  const image = attachments.find((file) => "image" in file);
  if (image && !vision)
    throw new DeputyError(`${chain[0].model} cannot see images such as ${image.path}. Choose another model.`);
  return { ...draft, plan: { ...draft.plan, chain }, loginVariables, after };
}

export async function preview(engine: Engine, caller: Caller, request: unknown): Promise<Preview> {
  const submission = validate(submissionSchema, request);
  const { plan, warnings, after } = await prepare(engine, caller, submission);
  const earlier = after.map((run) => ({ label: run.name ?? run.id, text: "(its answer)" }));
  return {
    agent: plan.agent,
    ...plan.chain[0],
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

  const record: RunRecord = {
    id: newId((id) => ledger.store.get(id) === undefined),
    name: submission.name,
    origin,
    fingerprint,
    plan: prepared.plan,
    variables: plain,
    secretVariables: Object.keys(secrets),
    loginVariables: prepared.loginVariables,
    after: [...new Set(prepared.after.map((run) => run.id))],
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
  if (engine.queueLength >= maxQueued && engine.wouldWait(record) && engine.queueLength >= maxQueued) {
    throw new DeputyError(
      `The queue is full: maxQueued is ${maxQueued}. Wait for some runs, or raise it in deputy.json.`,
    );
  }

  const environment = { caller, secrets };
  ledger.folderOf(record.id).create();
  ledger.store.insert(record, key, submission, imprintOf(environment));
  engine.environments.set(record.id, environment);
  engine.enqueue(record);
  ledger.note(record, { type: "queued", attempt: 1, cause: "start" });
  for (const text of prepared.warnings) ledger.note(record, { type: "warning", text });
  engine.checkPredecessors(record);
  engine.dispatch();
  return { record, existed: false };
}

function newId(isFree: (id: string) => boolean): string {
  const id = Array.from({ length: 6 }, () => ID_ALPHABET[randomInt(ID_ALPHABET.length)]).join("");
  return isFree(id) ? id : newId(isFree);
}

import * as z from "zod";
import { budgetShape, thinkingLevel } from "../../config/schema.ts";
import { firstProblem, strictObject } from "../../config/strict-object.ts";
import { DeputyError } from "../../core/errors.ts";
import type { BatchRequest } from "../../core/protocol/api.ts";
import { DEFAULT_MAX_STEPS } from "../../core/run/flow.ts";
import { RUNNERS } from "../../core/run/runner.ts";
import { isContest } from "../contests/plan-contest.ts";

export const word = z.string().trim().min(1, "must not be empty");
export const path = z.string().min(1, "must not be empty");
const variables = z.record(z.string().regex(/^[A-Za-z_]\w*$/), z.string().regex(/^[^\0]*$/), {
  error: (issue) => (issue.code === "invalid_key" ? "not a name that a variable can have" : undefined),
});
const name = z
  .string()
  .regex(/^[A-Za-z0-9][\w.-]{0,99}$/, "use up to 100 letters, digits, dots, hyphens and underscores");
const resumable = { model: word, thinking: thinkingLevel, env: variables, verify: z.array(word), ...budgetShape };

export const resumeSchema = strictObject({ ...resumable, text: z.string(), score: word }).partial();

export const reserveSchema = strictObject({
  name,
  cwd: path,
  base: word,
  env: variables,
  note: path,
  log: path,
  refresh: z.boolean(),
})
  .partial()
  .required({ name: true });

export const flowSchema = strictObject({
  ...{ flow: path, script: z.string(), args: z.any(), name, cwd: path, env: variables, approve: z.boolean() },
  ...{
    model: word,
    thinking: thinkingLevel,
    maxCost: budgetShape.maxCost,
    maxSteps: z.int().min(1).max(DEFAULT_MAX_STEPS),
  },
  fromParent: z.boolean(),
}).partial();

export const submissionSchema = strictObject({
  ...resumable,
  task: z.string(),
  attachments: z.array(z.any()),
  agent: word,
  runner: z.enum(RUNNERS),
  tools: z.array(z.string()),
  cwd: path,
  name,
  after: z.array(word),
  ownProcess: z.boolean(),
  approve: z.boolean(),
  pool: word,
  files: z.array(path),
  worktree: z.boolean(),
  base: word,
  setup: word,
  escalate: word,
  bestOf: z.int(),
  models: z.array(word).min(1, "must name a model"),
  score: word,
  judge: word,
  schema: z.any(),
  packet: z.any(),
  fromParent: z.boolean(),
  fork: z.boolean(),
  rewrite: path,
  session: path,
  pipedAt: z.int().min(0),
  hardLimits: z.boolean(),
  plainPi: z.boolean(),
  isProbe: z.boolean(),
  remote: z.boolean(),
  on: word,
  retry: strictObject({ maxRetries: z.int().min(0), baseDelayMs: z.number().min(0) }).partial(),
})
  .partial()
  .required({ task: true, attachments: true });

export function validate<T>(schema: z.ZodType<T>, value: unknown): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const { path: where, message } = firstProblem(result.error);
  throw new DeputyError(`Bad option ${where.join(".")}: ${message}`);
}

const batchSchema = z.object({ files: z.array(path), rewrite: z.boolean().optional(), items: z.boolean().optional() });

export function validateBatch({ submission, ...request }: BatchRequest): BatchRequest {
  if (isContest(submission)) throw new DeputyError("A batch cannot be a contest. Start each contest with run.");
  return { ...validate(batchSchema, request), submission: validate(submissionSchema, submission) };
}

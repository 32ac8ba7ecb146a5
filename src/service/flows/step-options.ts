import { resolve } from "node:path";
import * as z from "zod";
import { DeputyError } from "../../core/errors.ts";
import { isWithin } from "../../core/paths.ts";
import type { Submission } from "../../core/protocol/api.ts";
import type { FlowScript } from "../../core/run/flow.ts";
import { splitRunner } from "../../core/run/runner.ts";
import { describeScope } from "../../core/run/scope.ts";
import { nearest } from "../../core/text/suggest.ts";
import { realPathOf } from "../../guard/policy/real-path.ts";
import { submissionSchema, validate, word } from "../api/schemas.ts";
import { standInFor } from "../contests/members.ts";
import { choiceOf, type RunRecord } from "../runs/record.ts";
import type { Runs } from "../runs/runs.ts";
import { hasUnapplied } from "../runs/stack.ts";
import { rootOf } from "../workspaces/run-paths.ts";

/** The options of a run that a script may set. The others could widen what the caller has allowed. */
const RUN_OPTIONS = [
  ...["agent", "runner", "model", "thinking", "tools", "cwd", "files", "worktree", "base", "setup", "after", "verify"],
  ...["escalate", "bestOf", "models", "score", "judge", "schema", "pool", "remote", "on"],
  ...["maxTurns", "maxToolCalls", "maxTimeMs", "maxSilenceMs", "maxCost"],
];
const LISTS = ["tools", "files", "verify", "models"];
const SWITCHES = ["worktree", "remote"];

const dialectSchema = z
  .object({
    agentType: word,
    effort: submissionSchema.shape.thinking.unwrap(),
    isolation: z.enum(["worktree", "remote"]),
    gate: word,
    resume: word,
  })
  .partial();
const KNOWN = ["label", "phase", ...Object.keys(dialectSchema.shape), ...RUN_OPTIONS];

/** A step as its script asks for it. `resume` is the run whose conversation it goes on with. */
export type StepRequest = Submission & { resume?: string };

/** `isolation: isWriter && "worktree"` leaves the option out when it is false. Only a switch can be set to false. */
const isSet = (key: string, value: unknown): boolean =>
  value !== null && value !== "" && (value !== false || SWITCHES.includes(key));

/** Reads the arguments of `agent()`. `ignored` are the options that mean nothing here. */
export function readStep(prompt: unknown, given: object, script: FlowScript): { step: StepRequest; ignored: string[] } {
  if (typeof prompt !== "string") throw new DeputyError("A step's prompt must be a string.");
  const options = Object.fromEntries(Object.entries(given).filter(([key, value]) => isSet(key, value)));
  const ignored = Object.keys(options).filter((key) => !KNOWN.includes(key));
  for (const key of ignored) {
    const meant = nearest(key, KNOWN, key.length > 4 ? 2 : 1);
    if (meant) throw new DeputyError(`There is no option ${key}. Did you mean "${meant}"?`);
  }
  const { agentType, effort, isolation, gate, resume } = validate(dialectSchema, options);
  if (gate) options.verify = [gate, options.verify ?? []].flat();
  if (/^(inherit|default)$/i.test(String(options.model))) delete options.model;
  const own = RUN_OPTIONS.filter((key) => key in options).map((key) => [
    key,
    LISTS.includes(key) ? [options[key]].flat() : options[key],
  ]);
  const step = validate(submissionSchema, {
    ...{ task: prompt, attachments: [], agent: agentType, thinking: effort },
    ...(isolation && { [isolation]: true }),
    ...Object.fromEntries(own),
    ...(script.model && { model: script.model, models: undefined, runner: splitRunner(script.model).runner ?? "pi" }),
    ...(script.model && options.models && { bestOf: options.bestOf ?? [options.models].flat().length }),
    ...(script.thinking && { thinking: script.thinking }),
  });
  return { step: { ...step, resume }, ignored };
}

/** The submission for a step. One that resumes another is a new run with a copy of its session, so results never change. */
export function submissionOf(runs: Runs, flow: RunRecord, { resume, ...step }: StepRequest): Submission {
  const root = rootOf(flow.plan.cwd, flow.gitEnv);
  if (!isWithin(root, realPathOf(resolve(flow.plan.cwd, step.cwd ?? "."))))
    throw new DeputyError(`A step's cwd must be inside ${root}.`);
  if (!resume) return step;
  const earlier = standInFor(runs, ownStep(runs, flow, resume));
  const { id, plan, worktree } = earlier;
  const folder = runs.folderOf(id);
  return {
    ...{ cwd: plan.cwd, files: plan.scope && describeScope({ root: plan.cwd, entries: plan.scope }) },
    ...(worktree && { worktree: true, base: hasUnapplied(earlier) ? id : undefined }),
    ...step,
    agent: step.agent ?? plan.agent,
    runner: step.runner ?? plan.runner,
    model: step.model ?? choiceOf(earlier).model,
    thinking: step.thinking ?? choiceOf(earlier).thinking,
    session: folder.hasSession() ? folder.session : undefined,
  };
}

/** A script may resume and land its own steps, and no other runs. */
export function ownStep(runs: Runs, flow: RunRecord, id: unknown): RunRecord {
  const record = typeof id === "string" ? runs.lookUp(id) : undefined;
  if (record?.group === flow.id) return record;
  throw new DeputyError(`${JSON.stringify(id)} is not the result or the label of a step that has ended.`);
}

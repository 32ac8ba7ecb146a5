import { join, resolve } from "node:path";
import { configPathsOf } from "../../config/config-paths.ts";
import { parentLimitsOf, usesRtk } from "../../config/owner.ts";
import { checkResultSchema, unpack } from "../../config/packet.ts";
import { type Draft, draftPlan } from "../../config/planning.ts";
import { DeputyError } from "../../core/errors.ts";
import { isWithin } from "../../core/paths.ts";
import type { Caller, Preview, Submission } from "../../core/protocol/api.ts";
import { composePrompt, EVERY_RUN, type Input, LOCAL, type Plan, termsOf } from "../../core/run/plan.ts";
import { REWRITE_INSTRUCTIONS } from "../../core/run/rewrite.ts";
import { labelOf } from "../../core/run/run.ts";
import { describeScope } from "../../core/run/scope.ts";
import { didYouMean } from "../../core/text/suggest.ts";
import { maskerFor } from "../../guard/secrets/masker.ts";
import { withoutSecrets } from "../../guard/secrets/secrets.ts";
import { namesModels } from "../../scheduler/pools.ts";
import { extraCertificatesOf, projectOf } from "../../system/locations.ts";
import { submissionSchema, validate } from "../api/schemas.ts";
import { resolveChain } from "../hosts/resolve-chain.ts";
import { nameKey, type StoredReservation } from "../workspaces/reservations.ts";
import { adoptedSession } from "./adopted-session.ts";
import type { Engine } from "./lifecycle.ts";
import type { RunRecord } from "./record.ts";
import { readForRewrite } from "./rewrites.ts";

export interface Prepared extends Pick<Draft, "config" | "warnings" | "forks"> {
  plan: Plan;
  task: string;
  inputs: Input[];
  /** What its Pi session starts with. */
  session: string | undefined;
  after: RunRecord[];
  wantsWorktree: boolean;
  reservation: StoredReservation | undefined;
}

/** The agent starts from its parent's conversation, which was offered and not sent. */
export class ConversationWanted extends Error {}

/** Every check that can refuse a submission comes here, before anything is stored. */
export async function prepare(engine: Engine, caller: Caller, given: Submission): Promise<Prepared> {
  const { paths, ledger, settings } = engine.workshop;
  const submission = unpack(given);
  const { task, attachments, name } = submission;
  if (task.trim() === "" && attachments.length === 0) {
    throw new DeputyError('There is no task. Give one, as in: deputy run "explain src/main.ts"');
  }
  if (submission.schema !== undefined) checkResultSchema(submission.schema);
  const origin = projectOf(caller.cwd);
  const reservation = name === undefined ? undefined : settings.get("reservation", nameKey(origin, name));
  if (reservation && (submission.base ?? submission.cwd)) {
    throw new DeputyError(`"${name}" is reserved, with its own folder and base. Leave out --cwd and --base.`);
  }

  const where = configPathsOf(paths.agentDir, caller, reservation?.cwd ?? submission.cwd);
  const rewrite =
    submission.rewrite === undefined
      ? undefined
      : readForRewrite(
          submission,
          submission.rewrite,
          where.cwd,
          maskerFor(paths.agentDir, where.cwd, { ...caller.env, ...submission.env }),
        );
  const call = rewrite ? { ...submission, tools: [], worktree: false } : submission;
  const draft = draftPlan(where, call, settings.presetIn(where.cwd));
  if (rewrite) {
    const instructions = [submission.agent && draft.plan.instructions, REWRITE_INSTRUCTIONS]
      .filter(Boolean)
      .join("\n\n");
    Object.assign(draft.plan, { rewrite: rewrite.path, instructions, promptMode: "replace" });
  }
  if (draft.forks && submission.conversation === "offered") throw new ConversationWanted();
  const conversation = submission.conversation === "offered" ? undefined : submission.conversation;
  const inputs = [...attachments, ...(rewrite?.inputs ?? []), ...(conversation ? [{ conversation }] : [])];
  const session = submission.session && adoptedSession(resolve(caller.cwd, submission.session));
  checkPool(engine, draft.plan);
  if (draft.plan.remote) {
    if (reservation || session)
      throw new DeputyError("A reservation and a session file are this machine's, so the run cannot be remote.");
    draft.plan.remote.ca = extraCertificatesOf(caller);
    // Its files travel as a branch, and come back as one.
    draft.wantsWorktree = draft.plan.access !== "none" || draft.plan.verify.length > 0;
  }
  if (draft.needsReservation && !reservation && !isWithin(join(paths.state, "worktrees"), where.cwd))
    throw new DeputyError(
      `${draft.plan.agent} works only in a reserved worktree. Run "deputy reserve NAME", and give the run that name.`,
    );
  const { maxTaskChars = Infinity } = draft.config;
  if (task.length > maxTaskChars) {
    throw new DeputyError(
      `The task has ${task.length} characters. Shorten it, or raise maxTaskChars (${maxTaskChars}) in deputy.json.`,
    );
  }
  const after = [
    ...new Map(
      (submission.after ?? []).map((reference) => ledger.find(reference, origin)).map((run) => [run.id, run]),
    ).values(),
  ];

  const image = attachments.find((file) => "image" in file)?.path;
  const { chain, warnings } = await resolveChain(engine.workshop, caller, draft.plan, draft.models, image);
  const escalation =
    draft.escalation && (await resolveChain(engine.workshop, caller, draft.plan, draft.escalation, image)).chain;
  const maxParallel = submission.fromParent ? parentLimitsOf(draft.config, caller.isOwner).maxParallel : undefined;
  const plan = {
    ...draft.plan,
    chain,
    escalation,
    maxParallel,
    pipedAt: submission.pipedAt,
    rtk: usesRtk(draft.config, caller.isOwner) || undefined,
  };
  if (draft.forks && !submission.conversation)
    warnings.push(`${plan.agent} is meant to start from a parent's conversation, and there is none here.`);
  return { ...draft, plan, task, inputs, session, warnings: [...draft.warnings, ...warnings], after, reservation };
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
  const { plan, task, warnings, after, reservation, wantsWorktree, forks, inputs } = await prepare(
    engine,
    caller,
    submission,
  );
  const earlier = after.map((run) => ({ label: labelOf(run), text: "(its answer)" }));
  const variables = {
    ...withoutSecrets(caller.env, plan.guard.pass, []),
    ...reservation?.variables,
    ...submission.env,
  };
  return {
    agent: plan.agent,
    model: plan.chain[0].model,
    thinking: plan.chain[0].thinking,
    fallbacks: plan.chain.slice(1).map(({ model }) => model),
    escalate: plan.escalation?.[0].model,
    budget: plan.budget,
    pool: plan.pool,
    access: plan.access,
    tools: plan.tools,
    cwd: plan.cwd,
    files: plan.scope ? describeScope({ root: "", entries: plan.scope }) : [],
    worktree: reservation?.worktree.path ?? wantsWorktree,
    setup: wantsWorktree || reservation ? plan.setup : undefined,
    verify: plan.verify,
    ownProcess: plan.ownProcess,
    remote: plan.remote?.label ?? plan.remote !== undefined,
    forks,
    login: plan.chain[0].login,
    instructions: plan.instructions,
    prompt: composePrompt(task, inputs, earlier, termsOf(plan, wantsWorktree || reservation !== undefined)).text,
    variables: Object.keys(variables).sort(),
    reserved: reservation?.variables,
    warnings,
  };
}

import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { configPathsOf } from "../../config/config-paths.ts";
import { familyOf, type WantedModels } from "../../config/models.ts";
import { parentLimitsOf, usesRtk } from "../../config/owner.ts";
import { applyPacket, packetWarnings } from "../../config/packet.ts";
import { draftPlan, type PlanDraft } from "../../config/planning.ts";
import { checkResultSchema } from "../../config/result-schema.ts";
import { DeputyError } from "../../core/errors.ts";
import { isWithin } from "../../core/paths.ts";
import type { Caller, Conversation, Submission } from "../../core/protocol/api.ts";
import { EVERY_RUN, type Input, LOCAL, type Plan } from "../../core/run/plan.ts";
import { ASK_TOOL } from "../../core/run/report.ts";
import { REWRITE_INSTRUCTIONS } from "../../core/run/rewrite.ts";
import { RUNNER_TITLES, splitRunner } from "../../core/run/runner.ts";
import { isNarrow } from "../../core/run/scope.ts";
import { didYouMean } from "../../core/text/suggest.ts";
import { formatList } from "../../core/text/text.ts";
import { maskerFor } from "../../guard/secrets/masker.ts";
import { isModelPattern } from "../../scheduler/pools.ts";
import { projectOf } from "../../system/locations.ts";
import { Git } from "../../workspace/git/git.ts";
import { requireGit } from "../../workspace/git/version.ts";
import type { Dispatcher } from "../attempts/dispatcher.ts";
import { isLive, requireWinner, standInFor } from "../contests/members.ts";
import { resolveChain } from "../hosts/resolve-chain.ts";
import { userGuardsOf } from "../hosts/user-guards.ts";
import { describeOldBaseline } from "../reservations/baseline.ts";
import type { Needs } from "../services.ts";
import type { StoredReservation } from "../store/settings.ts";
import { gitEnvOf } from "../workspaces/plan-worktree.ts";
import { adoptedSession } from "./adopted-session.ts";
import { executorFor } from "./executor.ts";
import { nameKey, requireUniqueName } from "./names.ts";
import type { RunRecord } from "./record.ts";
import { requireMachine } from "./requirements.ts";
import { readForRewrite } from "./rewrites.ts";
import { checkRunnerPlan, requireRunnerSettings, runnerChain } from "./runners.ts";
import { baseRunOf, requireFolderAfter, stackOf } from "./stack.ts";

export interface Prepared extends Pick<PlanDraft, "config" | "warnings" | "forks"> {
  plan: Plan;
  task: string;
  inputs: Input[];
  /** What its Pi session starts with. */
  session: string | undefined;
  after: Pick<RunRecord, "id" | "name">[];
  wantsWorktree: boolean;
  reservation: StoredReservation | undefined;
}

export type PrepareParts = Needs<"paths" | "runs" | "settings" | "hosts" | "dispatcher" | "executors" | "workspaces">;

/** What a run gets from the group that it is submitted in. */
export interface GroupContext {
  /** The members that it comes after, by the names that it knows them by. They are not stored yet. */
  siblings?: Map<string, RunRecord>;
  conversation?: Conversation;
}

/** The agent starts from its parent's conversation, which was offered and not sent. */
export class ConversationWanted extends Error {}

/** Turns a submission into a plan, or refuses it. It stores nothing. */
export async function prepare(
  parts: PrepareParts,
  caller: Caller,
  given: Submission,
  group: GroupContext = {},
): Promise<Prepared> {
  const { paths, runs, settings } = parts;
  const submission = applyPacket(given);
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

  const where = configPathsOf(paths.agentDir, caller, reservation?.cwd ?? submission.cwd, submission.approve);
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
  // A script says "sonnet" as an agent's file does.
  const spelling = submission.step && familyOf(submission.model ?? "") && { origin: "file" };
  const draft = draftPlan(where, { ...call, ...spelling }, settings.presetIn(where.cwd));
  draft.warnings.push(...packetWarnings(given));
  draft.plan.isCandidate = submission.isCandidate;
  // Nobody is there to answer a step, and a plain Pi has no caller to ask.
  if (submission.step || submission.plainPi) draft.plan.tools = draft.plan.tools.filter((tool) => tool !== ASK_TOOL);
  if (submission.step) {
    const { isShared, ...step } = submission.step;
    const canShare = draft.plan.scope && !isNarrow(draft.plan.scope) && draft.plan.guard.sandbox;
    draft.plan.step = isShared && canShare ? submission.step : step;
  }
  const { runner } = draft.plan;
  if (runner) {
    requireRunnerSettings(runner, submission);
    draft.warnings.push(...checkRunnerPlan(runner, draft.plan));
    if (draft.forks) draft.warnings.push(`${RUNNER_TITLES[runner]} cannot start from its parent's conversation.`);
    draft.forks = false;
  }
  if (submission.fork) draft.forks = true;
  if (submission.isCandidate) draft.wantsWorktree ||= draft.plan.access === "write";
  if (rewrite) {
    const instructions = [submission.agent && draft.plan.instructions, REWRITE_INSTRUCTIONS]
      .filter(Boolean)
      .join("\n\n");
    Object.assign(draft.plan, { rewrite: rewrite.path, instructions, promptMode: "replace" });
  }
  if (draft.forks && group.conversation === "offered") throw new ConversationWanted();
  const conversation = draft.forks && group.conversation !== "offered" ? group.conversation : undefined;
  const inputs = [...attachments, ...(rewrite?.inputs ?? []), ...(conversation ? [{ conversation }] : [])];
  const session = submission.session && adoptedSession(resolve(caller.cwd, submission.session));
  checkPool(parts.dispatcher, draft.plan);
  const executor = executorFor(parts.executors, draft.plan);
  const findEarlier = (reference: string): RunRecord => {
    if (submission.fromParent) requireUniqueName(settings, origin, reference);
    return runs.find(reference, origin);
  };
  const earlier = (submission.after ?? []).map((reference) => group.siblings?.get(reference) ?? findEarlier(reference));
  const after = [...new Map(earlier.map((run) => [run.id, run])).values()];
  const named =
    group.siblings?.get(submission.base ?? "") ??
    (submission.base
      ? await baseRunOf(runs, submission.base, origin, () => new Git(where.cwd, gitEnvOf(caller)))
      : undefined);
  if (!named && submission.base && settings.get("reservation", nameKey(origin, submission.base)))
    throw new DeputyError(`"${submission.base}" is reserved, and has no run to build on yet. Start that run first.`);
  const base = named && !isLive(named) ? requireWinner(runs, named) : named;
  const standIns = after.map((run) => standInFor(runs, run));
  if (submission.fromParent && submission.cwd === undefined) requireFolderAfter(standIns, where.cwd);
  // A reservation has its files already.
  const stack = reservation ? undefined : stackOf(standIns, base, where.cwd);
  if (stack) {
    const revision = stack.map((id) => runs.lookUp(id)?.plan.base).find(Boolean);
    Object.assign(draft.plan, { stack, base: (base ? undefined : submission.base) ?? revision });
    draft.wantsWorktree ||=
      draft.plan.access === "read" && submission.worktree !== false && existsSync(join(projectOf(where.cwd), ".git"));
  } else if (base) draft.plan.base = base.plan.base;
  // A base that has ended need not be done, since building on failed work is a way to mend it.
  if (base && base.status.state !== "ended" && !after.some(({ id }) => id === base.id)) {
    after.push(base);
    draft.plan.baseRun = base.id;
  }
  if (executor.isDetached) {
    if (session) throw new DeputyError("A session file is this machine's, so the run cannot be remote.");
    // Its files travel as a branch, and come back as one.
    draft.wantsWorktree = draft.plan.access !== "none" || draft.plan.verify.length > 0;
    if (draft.wantsWorktree) await requireGit(where.cwd, gitEnvOf(caller));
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
  const models = {
    image: attachments.find((file) => "image" in file)?.path,
    otherModels: await executor.models?.(caller, draft.plan),
  };
  const env = { ...caller.env, ...reservation?.variables, ...submission.env };
  const chainOf = async (wanted: WantedModels): ReturnType<typeof resolveChain> =>
    runner
      ? { chain: await runnerChain(runner, wanted, env, where.cwd), warnings: [] }
      : await resolveChain(parts, caller, draft.plan, wanted, models);
  const { chain, warnings } = await chainOf(draft.models);
  if (!executor.isDetached) {
    const worktree = reservation?.worktree ?? draft.wantsWorktree;
    await requireMachine(paths, { plan: draft.plan, gitEnv: gitEnvOf(caller), worktree }, env);
  }
  // An agent's own escalation model must not stop a run that is unlikely to need it.
  const isNeeded = submission.escalate !== undefined || draft.plan.verify.length > 0;
  const escalation =
    draft.escalation &&
    (await chainOf(draft.escalation).then(
      (resolved) => {
        warnings.push(...resolved.warnings.filter((warning) => !warnings.includes(warning)));
        return resolved.chain;
      },
      (error) => (isNeeded ? Promise.reject(error) : undefined),
    ));
  const maxParallel = submission.fromParent ? parentLimitsOf(draft.config, caller.isOwner).maxParallel : undefined;
  const plan = {
    ...draft.plan,
    chain,
    escalation,
    maxParallel,
    pipedAt: submission.pipedAt,
    rtk: usesRtk(draft.config, caller.isOwner) || undefined,
  };
  const guards =
    (executor.isDetached || runner) && plan.access !== "none" && !plan.skipGuards
      ? await userGuardsOf(parts, caller, plan)
      : [];
  const unguarded = runner
    ? `${RUNNER_TITLES[runner]} does not obey the guards in your Pi: ${formatList(guards)}`
    : `A remote run obeys the guards of its node, and not yours: ${formatList(guards)}`;
  // Choosing a runner must not be a model's way round them.
  if (
    guards.length > 0 &&
    runner &&
    submission.fromParent &&
    (submission.runner ?? splitRunner(submission.model).runner)
  )
    throw new DeputyError(
      `${unguarded}. So only the user can choose it, with "runner" in an agent's file or in the config.`,
    );
  if (guards.length > 0) warnings.push(unguarded);
  const oldBaseline = reservation && (await describeOldBaseline(parts.workspaces, reservation));
  if (oldBaseline) warnings.push(oldBaseline);
  if (draft.forks && !conversation)
    warnings.push(`${plan.agent} is meant to start from a parent's conversation, and there is none here.`);
  return { ...draft, plan, task, inputs, session, warnings: [...draft.warnings, ...warnings], after, reservation };
}

/** A misspelt pool would be no limit at all. */
function checkPool(dispatcher: Dispatcher, { pool, project }: PlanDraft["plan"]): void {
  if (pool === undefined) return;
  dispatcher.refresh();
  const pools = dispatcher.scheduler.capacity.poolsIn(project);
  const names = pools
    .map(({ name }) => name)
    .filter((name) => !isModelPattern(name) && name !== EVERY_RUN && name !== LOCAL);
  if (names.includes(pool)) return;
  throw new DeputyError(
    `There is no named pool "${pool}".${didYouMean(pool, names) || ' Add it to "pools" in deputy.json.'}`,
  );
}

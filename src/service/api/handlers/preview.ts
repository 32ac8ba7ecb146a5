import type { Caller, Preview, Submission } from "../../../core/protocol/api.ts";
import type { Plan } from "../../../core/run/plan.ts";
import { composePrompt, termsOf } from "../../../core/run/plan.ts";
import { labelOf } from "../../../core/run/run.ts";
import { describeScope } from "../../../core/run/scope.ts";
import { withoutSecrets } from "../../../guard/secrets/secrets.ts";
import { candidatesOf, isContest, prepareJudge } from "../../contests/plan-contest.ts";
import { filesOf, memberFor } from "../../groups/batch-members.ts";
import { type PrepareParts, prepare } from "../../runs/prepare.ts";
import type { Handler } from "../call.ts";
import { submissionSchema, validate, validateBatch } from "../schemas.ts";

export const preview: Handler<"preview", keyof PrepareParts> = async (parts, params, { caller }) => {
  const submission = validate(submissionSchema, params.submission);
  if (!isContest(submission)) return await previewOf(parts, caller, submission);
  const candidates = candidatesOf(submission);
  const plans = await Promise.all(candidates.map(async (one) => (await prepare(parts, caller, one)).plan));
  await prepareJudge(parts, caller, submission, plans[0] as Plan);
  const contest = {
    models: plans.map(({ chain }) => chain[0].model),
    score: submission.score,
    judge: submission.judge,
  };
  return { ...(await previewOf(parts, caller, candidates[0] as Submission)), contest };
};

export const previewMap: Handler<"previewMap", keyof PrepareParts> = async (parts, params, { caller }) => {
  const request = validateBatch(params);
  const [file = "", ...others] = filesOf(caller, request);
  return {
    file,
    count: others.length + 1,
    preview: await previewOf(parts, caller, await memberFor(file, caller, request)),
  };
};

async function previewOf(parts: PrepareParts, caller: Caller, submission: Submission): Promise<Preview> {
  const { plan, task, warnings, after, reservation, wantsWorktree, forks, inputs } = await prepare(
    parts,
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

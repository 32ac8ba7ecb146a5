import type { Submission } from "../../core/protocol/api.ts";
import { type Attachment, asData, type ContestPlan } from "../../core/run/plan.ts";
import { textOf } from "../../core/run/progress.ts";
import { labelOf } from "../../core/run/run.ts";
import { doubtsAbout } from "../../core/text/describe-run.ts";
import { clip, oneLine, withoutBinaryPatches } from "../../core/text/text.ts";
import { maskerFor } from "../../guard/secrets/masker.ts";
import { diffAll } from "../landing/ended-runs.ts";
import type { Environment } from "../runs/environment.ts";
import type { RunRecord } from "../runs/record.ts";
import type { Needs } from "../services.ts";
import type { Winner } from "./pick-winner.ts";

/** For all the candidates' answers and patches together: about 40,000 tokens. */
const MAX_EVIDENCE_CHARS = 160_000;

const INSTRUCTIONS = `Several workers were given the task above, and each one's result is above too. Pick the best result.
Judge first whether it really does all that the task asks, then whether it is safe, and then whether it is simple. Trust a patch over its worker's words.`;
const ABOUT_BRANCHES =
  "Your files have none of the patches. `git diff` with the two revisions that a patch names shows it whole.";

/** The judge's run, without what it is to read. It changes nothing, whatever its agent may do otherwise. */
export function judgeSubmission(settings: NonNullable<ContestPlan["judge"]>, labels: string[]): Submission {
  const properties = {
    why: { type: "string", description: "One or two sentences on how the winner is better than the others" },
    winner: { type: "string", enum: labels },
  };
  const schema = { properties, required: ["why", "winner"] };
  return { ...settings, task: INSTRUCTIONS, attachments: [], schema, readOnly: true, worktree: false };
}

/** The judge reads the task and each candidate's answer and patch. It is not told their models. */
export async function judgeSubmissionFor(
  parts: Needs<"runs" | "workspaces" | "paths">,
  contest: RunRecord,
  candidates: RunRecord[],
  { caller, secrets }: Environment,
): Promise<Submission> {
  const { store } = parts.runs;
  const masker = maskerFor(parts.paths.agentDir, contest.plan.cwd, { ...caller.env, ...secrets });
  const share = Math.floor(MAX_EVIDENCE_CHARS / candidates.length);
  const { id: first, plan, worktree: own } = candidates[0] as RunRecord;
  const attachments: Attachment[] = [
    ...store.earlierResults(first).map(({ label, text }) => ({ path: `the answer of ${label}`, text })),
    ...store.attachments(first).filter((input) => "path" in input),
    { path: "the task", text: asData("task", {}, store.task(contest.id)) },
  ];
  for (const record of candidates) {
    const { id, worktree, progress } = record;
    const patch = withoutBinaryPatches(String(await diffAll(parts, [id], false)));
    const answer = clip(masker.mask(textOf(progress)), patch ? Math.floor(share / 4) : share);
    const revisions = worktree?.base ? { from: worktree.base, to: worktree.branch } : undefined;
    const sections = [
      asData("answer", {}, answer),
      ...doubtsAbout([], progress.testChanges ?? []).map((doubt) => `It has changed a test. ${doubt}`),
      patch
        ? asData("patch", { ...revisions }, clip(masker.mask(patch), share - answer.length))
        : "It changed no file.",
    ];
    attachments.push({ path: `candidate ${labelOf(record)}`, text: sections.join("\n") });
  }
  const submission = judgeSubmission(contest.plan.contest?.judge ?? {}, candidates.map(labelOf));
  const hasBranches = !submission.remote && candidates.some(({ changed }) => changed?.length);
  // Where the candidates did not start from the checkout, the judge reads the files that they did start from.
  const base = (plan.stack ?? plan.base) && own?.base;
  return {
    ...submission,
    ...(base && { base, worktree: true }),
    attachments,
    task: hasBranches ? `${INSTRUCTIONS}\n${ABOUT_BRANCHES}` : INSTRUCTIONS,
    // A run masks the secrets that it is given, and a candidate may have written one into its files.
    env: secrets,
  };
}

export function pickOf(judge: RunRecord, candidates: RunRecord[]): Winner | undefined {
  const { winner, why } = Object(judge.progress.report);
  const picked = candidates.find((record) => labelOf(record) === winner);
  return picked && { winner: picked.id, why: `The judge says: "${oneLine(String(why), 400)}"` };
}

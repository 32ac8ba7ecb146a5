import { verdictOnChecks } from "../../core/run/answer-verdict.ts";
import { replyStartOf, textOf, workingTimeOf } from "../../core/run/progress.ts";
import { contradictions, REPORT_TOOL, type Report, reportFromEvidence } from "../../core/run/report.ts";
import type { Run, Verdict } from "../../core/run/run.ts";
import { doubtsAbout } from "../../core/text/describe-run.ts";
import type { Activity } from "./executor.ts";
import { choiceOf, questionOf, type RunRecord, workFolderOf } from "./record.ts";

const ASKS_FOR_EDIT = /^\s*(please )?(fix|mend|add|implement|rename|remove|delete|refactor|update) /i;
const EARLIER_REPORT = "[Its report from before it was sent back:]";
const ONLY_TALKED = "The task asks for a change, but the worker called no tool.";

/** What a run's view needs beside its record. */
interface ViewContext extends Activity {
  task: string;
  folder: string;
  now: number;
}

export function viewOf(record: RunRecord, context: ViewContext): Run {
  const { status, progress } = record;
  if (status.state === "ended") {
    const { verdict } = status;
    const endedAt = new Date(status.endedAt).toISOString();
    return { ...identityOf(record, context), state: "ended", ...verdict, ...workOf(record, context, verdict), endedAt };
  }
  const question = questionOf(record);
  if (question !== undefined)
    return { ...identityOf(record, context), state: "asking", question, ...workOf(record, context) };
  const state =
    status.state !== "running"
      ? { state: "queued" as const, waitingFor: context.waitingFor ?? "a host" }
      : {
          state: status.state,
          activity: context.needsPerson
            ? "waiting for the user to answer a guard"
            : (progress.openTools[0]?.label ?? (context.waitingFor ? `waiting for ${context.waitingFor}` : "thinking")),
          isWaiting: context.waitingFor ? (true as const) : undefined,
          openTools: progress.openTools.map(({ label, since }) => ({ tool: label, forMs: context.now - since })),
          quietForMs: context.now - (context.lastHeardAt ?? progress.lastEventAt),
        };
  return { ...identityOf(record, context), ...state, pause: context.pause, ...workOf(record, context) };
}

/** Why an ended run's changes land only by force. */
export function reasonToRefuseApply({ status, progress, plan }: RunRecord): string | undefined {
  if (status.state !== "ended") return undefined;
  if (status.verdict.endReason === "shrunk-rewrite") return status.verdict.error;
  if (status.verdict.outcome === "done" && plan.score !== undefined && progress.score?.value === undefined)
    return "Its score command gave no score.";
  const isUnchecked =
    plan.verify.length > 0 &&
    !progress.isVerified &&
    progress.testChanges?.some(({ weakens, asked }) => weakens && !asked);
  return (
    verdictOnChecks(progress)?.error ?? (isUnchecked ? "It has weakened tests, and ended before its check." : undefined)
  );
}

type Identity = Pick<
  Run,
  "id" | "name" | "group" | "place" | "batch" | "file" | "isRewrite" | "step" | "agent" | "task"
>;

function identityOf(
  { id, foreignId, name = foreignId && `guest-${foreignId}`, group, place, batch, plan }: RunRecord,
  { task }: ViewContext,
): Identity {
  const isRewrite = plan.rewrite === undefined ? undefined : true;
  const step = plan.step && { label: plan.step.label, phase: plan.step.phase };
  return { id, name, group, place, batch: batch?.name, file: batch?.file, isRewrite, step, agent: plan.agent, task };
}

function workOf(
  record: RunRecord,
  { task, folder, now, waitingForMs = 0 }: ViewContext,
  verdict?: Verdict,
): Omit<Run, keyof Identity | "state"> {
  const { progress, plan } = record;
  const said = textOf(progress);
  const earlier = plan.schema ? undefined : (progress.earlierReport as Report | undefined);
  const text = earlier && !said.includes(earlier.summary) ? `${said}\n\n${EARLIER_REPORT}\n${earlier.summary}` : said;
  const hasAnswer =
    verdict?.outcome === "done" ||
    /^(reported|verification-failed|check-cannot-start|weakened-tests|false-claim|shrunk-rewrite|no-report|not-applied)$/.test(
      verdict?.endReason ?? "",
    );
  const evidence = { ...progress, changed: record.changed };
  const claim = plan.schema ? undefined : (progress.report as Report | undefined);
  const owesReport = verdict && !plan.schema && plan.tools.includes(REPORT_TOOL);
  const status = verdict?.outcome === "cancelled" ? "partial" : verdict?.outcome;
  const { worktree, changeSet: { state } = {} } = record;
  const landsOnApply = worktree !== undefined || plan.rewrite !== undefined;
  const isUnapplied = state === "unapplied" || (state === "undone" && landsOnApply);
  const untrue = verdict ? contradictions(said, claim, evidence, [plan.cwd, workFolderOf(record)]) : [];
  const { testChanges = [] } = progress;
  const hasOnlyTalked =
    verdict?.outcome === "done" && plan.access === "write" && progress.toolCalls === 0 && ASKS_FOR_EDIT.test(task);
  return {
    text,
    replyAt: replyStartOf(progress),
    textIsPartial: !hasAnswer && text !== "" ? true : undefined,
    report:
      progress.report ??
      (owesReport && status
        ? { ...earlier, ...reportFromEvidence(status, text, evidence, progress.rawReport) }
        : undefined),
    hasSchema: plan.schema && true,
    changed: record.changed,
    verification: progress.verification,
    score: progress.score?.value,
    contradictions: untrue,
    testChanges,
    doubts: verdict ? [...doubtsAbout(untrue, testChanges), ...(hasOnlyTalked ? [ONLY_TALKED] : [])] : [],
    worktree: worktree?.exists ? worktree.path : undefined,
    branch: worktree?.base && worktree.branch,
    base: worktree?.base,
    stackedOn: worktree?.stacked?.runs.length ? worktree.stacked.runs : undefined,
    applied: (landsOnApply && state === "applied") || undefined,
    unapplied: (isUnapplied && Boolean(verdict && record.changed?.length)) || undefined,
    partlyApplied:
      (state === "unapplied" && record.changeSet?.files.some(({ base, landed }) => base !== landed)) || undefined,
    undone: state === "undone" || undefined,
    needsForce: record.changed?.length && state !== "applied" ? reasonToRefuseApply(record) : undefined,
    model: progress.model ?? choiceOf(record).model,
    node: progress.node,
    attempt: record.attempt,
    turns: progress.turns,
    toolCalls: progress.toolCalls,
    usage: progress.usage,
    context: progress.context,
    models: progress.models,
    warnings: progress.warnings,
    cwd: plan.cwd,
    folder,
    createdAt: new Date(record.createdAt).toISOString(),
    elapsedMs: workingTimeOf(progress, now - waitingForMs),
    waitedMs: progress.waitedMs + waitingForMs,
  };
}

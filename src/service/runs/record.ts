import { join, relative } from "node:path";
import type { Message } from "../../core/protocol/host.ts";
import type { AttemptCause } from "../../core/run/events.ts";
import type { ModelChoice, Plan } from "../../core/run/plan.ts";
import { newProgress, type Progress, textOf } from "../../core/run/progress.ts";
import { contradictions, REPORT_TOOL, type Report, reportFromEvidence } from "../../core/run/report.ts";
import type { Change, EndedRun, Run, Verdict } from "../../core/run/run.ts";
import { describeFailures } from "../../core/run/verdict.ts";
import type { Variables } from "../../core/variables.ts";
import type { ChangeSet } from "../../workspace/changes/change-set.ts";
import type { Worktree } from "../../workspace/git/branch.ts";
import type { Checkpoint } from "../../workspace/git/checkpoint.ts";

export type Status = { state: "queued" } | { state: "running" } | { state: "ended"; verdict: Verdict; endedAt: number };

/** A run as the store keeps it. Changing this shape changes the store's format. */
export interface RunRecord {
  id: string;
  name?: string;
  batch?: { name: string; file: string };
  /** The project that the caller was in. Names are unique within one. */
  origin: string;
  /** Tells the same submission from another under the same name. */
  fingerprint: string;
  plan: Plan;
  /** The caller's `--env`, less whatever looks secret. */
  variables: Variables;
  /** The names of the rest of `--env`. */
  secretVariables: string[];
  /** Who submitted it, so that callers can take turns. */
  caller: string;
  /** The place in the chain of the model that it is on. */
  choice: number;
  /** The runs that it comes after, and those of them whose results it has yet to get. */
  after: string[];
  awaited: string[];
  createdAt: number;
  status: Status;
  attempt: number;
  cause: AttemptCause;
  /** Messages that the worker has yet to read. */
  inbox: Message[];
  /** The keys of the latest steers and resumes, so that a repeated request does nothing. */
  handled: string[];
  /** Saved before the host is told, so that a crash cannot undo it. */
  order?: "wrap" | "cancel";
  /** Hosts that have died under this run since the caller last started or resumed it. */
  hostDeaths: number;
  progress: Progress;
  /** What git needs of the caller's environment. */
  gitEnv: Variables;
  /** Unset if the changes could not be tracked. */
  changed?: Change[];
  /** Set until a writer from format 1 that was at work has its changes in its change set. */
  checkpoint?: Checkpoint;
  changeSet?: ChangeSet;
  /** Set until a run from format 1 has the versions of its change set. `applied` is a commit of its branch. */
  format1?: { applied?: string };
  worktree?: Worktree;
  /** A reservation's note and log. */
  reservedFiles?: string[];
  /** Its job in the cluster, once the server has it. `tip` is the commit that the job begins at. */
  away?: { server: string; queue: string; job: string; tip?: string; end?: { verdict: Verdict; at: number } };
  /** On a node: the id that the run has on the machine that submitted it. */
  guestOf?: string;
}

export function newRecord(
  given: Pick<RunRecord, "id" | "origin" | "plan" | "variables" | "gitEnv" | "caller">,
): RunRecord {
  return {
    ...given,
    fingerprint: "",
    secretVariables: [],
    choice: 0,
    after: [],
    awaited: [],
    createdAt: Date.now(),
    status: { state: "queued" },
    attempt: 1,
    cause: "start",
    inbox: [],
    handled: [],
    hostDeaths: 0,
    progress: newProgress(),
    changed: [],
  };
}

/** The dearer chain takes over in the same session, and is shown what failed. */
export function escalate(record: RunRecord): void {
  record.plan = { ...record.plan, chain: record.plan.escalation ?? record.plan.chain, escalation: undefined };
  record.choice = 0;
  record.inbox = [
    ...record.inbox,
    { id: `escalation-${record.attempt}`, text: describeFailures(record.progress.verification) },
  ];
}

/** The folder that the worker's session is in: the run's own, or the same place in its worktree. */
export function workFolderOf({ plan, worktree }: RunRecord): string {
  return worktree ? join(worktree.path, relative(worktree.repository.root, plan.cwd)) : plan.cwd;
}

/** A question that has an answer on its way is no longer open. */
export function questionOf({ status, progress, inbox, order }: RunRecord): string | undefined {
  return status.state === "running" && inbox.length === 0 && !order ? progress.question : undefined;
}

export interface Surroundings {
  task: string;
  folder: string;
  waitingFor?: string;
  /** How long a running worker has been waiting, in its current stretch. */
  waitingForMs?: number;
  lastHeardAt?: number;
}

/** A run does not go on without these: its models' logins, and the secrets that its caller passed by name. */
export function essentialVariablesOf(record: RunRecord): string[] {
  return [
    ...new Set([...record.plan.chain.slice(record.choice).flatMap(({ login }) => login), ...record.secretVariables]),
  ];
}

/** What the caller set for this run by name. The shell keeps these, whatever they look like. */
export function givenVariablesOf({ variables, secretVariables }: RunRecord): string[] {
  return [...Object.keys(variables), ...secretVariables];
}

export function choiceOf({ plan, choice }: RunRecord): ModelChoice {
  return plan.chain[choice] ?? plan.chain[0];
}

export function viewOf(record: RunRecord, surroundings: Surroundings): Run {
  const { status, progress } = record;
  if (status.state === "ended") return endedViewOf(record, status, surroundings);
  const question = questionOf(record);
  if (question !== undefined)
    return { ...identityOf(record, surroundings), state: "asking", question, ...workOf(record, surroundings) };
  const state =
    status.state === "queued"
      ? { state: status.state, waitingFor: surroundings.waitingFor ?? "a host" }
      : {
          state: status.state,
          activity:
            progress.openTools[0]?.label ??
            (surroundings.waitingFor ? `waiting for ${surroundings.waitingFor}` : "thinking"),
          openTools: progress.openTools.map(({ label, since }) => ({ tool: label, forMs: Date.now() - since })),
          quietForMs: Date.now() - (surroundings.lastHeardAt ?? progress.lastEventAt),
        };
  return { ...identityOf(record, surroundings), ...state, ...workOf(record, surroundings) };
}

export function endedViewOf(
  record: RunRecord,
  end: { verdict: Verdict; endedAt: number },
  around: Surroundings,
): EndedRun {
  return {
    ...identityOf(record, around),
    state: "ended",
    ...end.verdict,
    ...workOf(record, around, end.verdict),
    endedAt: new Date(end.endedAt).toISOString(),
  };
}

type Identity = Pick<Run, "id" | "name" | "batch" | "file" | "isRewrite" | "agent" | "task">;

function identityOf(
  { id, guestOf, name = guestOf && `guest-${guestOf}`, batch, plan }: RunRecord,
  { task }: Surroundings,
): Identity {
  const isRewrite = plan.rewrite === undefined ? undefined : true;
  return { id, name, batch: batch?.name, file: batch?.file, isRewrite, agent: plan.agent, task };
}

function workOf(
  record: RunRecord,
  { folder, waitingForMs = 0 }: Surroundings,
  verdict?: Verdict,
): Omit<Run, keyof Identity | "state"> {
  const { progress, plan } = record;
  const text = textOf(progress);
  const hasAnswer =
    verdict?.outcome === "done" ||
    /^(reported|verification-failed|no-report|not-applied)$/.test(verdict?.endReason ?? "");
  const evidence = { changed: record.changed, verification: progress.verification, commands: progress.commands };
  const claim = plan.schema ? undefined : (progress.report as Report | undefined);
  const owesReport = verdict && !plan.schema && plan.tools.includes(REPORT_TOOL);
  const status = verdict?.outcome === "cancelled" ? "partial" : verdict?.outcome;
  const { worktree, changeSet: { state } = {} } = record;
  const landsOnApply = worktree !== undefined || plan.rewrite !== undefined;
  const isUnapplied = state === "unapplied" || (state === "undone" && landsOnApply);
  const waitedMs = progress.waitedMs + waitingForMs;
  const runningMs = progress.runningSince === undefined ? 0 : Date.now() - progress.runningSince;
  return {
    text,
    textIsPartial: !hasAnswer && text !== "" ? true : undefined,
    report:
      progress.report ??
      (owesReport && status ? reportFromEvidence(status, text, evidence, progress.rawReport) : undefined),
    changed: record.changed,
    verification: progress.verification,
    contradictions: verdict ? contradictions(text, claim, evidence, [plan.cwd, workFolderOf(record)]) : [],
    worktree: worktree?.exists ? worktree.path : undefined,
    branch: worktree?.base && worktree.branch,
    base: worktree?.base,
    applied: (landsOnApply && state === "applied") || undefined,
    unapplied: (isUnapplied && Boolean(verdict && record.changed?.length)) || undefined,
    model: progress.model ?? choiceOf(record).model,
    node: progress.node,
    attempt: record.attempt,
    turns: progress.turns,
    toolCalls: progress.toolCalls,
    usage: progress.usage,
    models: progress.models,
    warnings: progress.warnings,
    cwd: plan.cwd,
    folder,
    createdAt: new Date(record.createdAt).toISOString(),
    elapsedMs: Math.max(0, progress.elapsedMs + runningMs - waitedMs),
    waitedMs,
  };
}

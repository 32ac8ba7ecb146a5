import { standingFailure } from "../checks/test-runs.ts";
import { NOTHING_SPENT, type Spent } from "./budget.ts";
import type { MemberResult, Score } from "./contest.ts";
import { type Doubt, describeToolCall, type ReplyStop, type RunEvent, TASK_MESSAGE } from "./events.ts";
import { type FlowProgress, reduceFlow, type StepEnd } from "./flow.ts";
import { ASK_TOOL, type Evidence, REPORT_TOOL } from "./report.ts";
import {
  addUsage,
  INTERRUPTIONS,
  type ModelUse,
  NO_USAGE,
  type Run,
  type TestChange,
  type Usage,
  type Verification,
} from "./run.ts";

const MAX_WARNINGS = 20;
const COMMANDS_KEPT = 30;
export const READING_TOOLS = ["read", "grep", "find", "ls"];
const MAY_EDIT = /\b(sed|perl|patch|git|cat|echo|printf|mv|cp)\b/;

/** What a run's worker has done so far. It follows from the logged events alone, so a crash loses none of it. */
export interface Progress {
  seq: number;
  /** The `remoteSeq` of the last event that came from another machine, since this one queued the run. */
  remoteSeq?: number;
  node?: string;
  lastEventAt: number;
  runningSince?: number;
  /** Working and waiting together. */
  elapsedMs: number;
  waitedMs: number;
  /** The totals at the last resume, from which the budget counts. */
  baseline: Spent;
  taskDelivered: boolean;
  /** Every reply in the session, failed ones included. */
  replies: number;
  turns: number;
  toolCalls: number;
  usage: Usage;
  context?: Run["context"];
  model?: string;
  models: ModelUse[];
  /** The first answer, then the reply to each steer that came after it. */
  answers: string[];
  /** How many of `answers` came before the last steer. */
  answersBeforeSteer?: number;
  /** One of `answers` broke off at the length limit. */
  cutOff: boolean;
  /** The text before the last resume or mend, which stands until the worker has answered again. */
  earlierText?: string;
  /** What the worker has said since its last answer. */
  remarks: string[];
  /** Unset while the newest message to the worker has no reply. */
  lastReply?: { stop: ReplyStop; empty: boolean; error?: string };
  openTools: { call: string; label: string; since: number; command?: string }[];
  question?: string;
  report?: unknown;
  /** The report from before the worker was sent back, until it gives another. */
  earlierReport?: unknown;
  /** The worker's last try at a report, valid or not. */
  rawReport?: unknown;
  verification: Verification[];
  /** Nothing has been said to the worker since `verification`. */
  isVerified: boolean;
  mendRounds: number;
  /** The doubts over which the worker has had its one chance. */
  doubtsRaised?: Doubt[];
  /** A quote from the task would add to the answer. If the worker goes back to work instead, the answer is withdrawn. */
  awaitsQuote?: boolean;
  testChanges?: TestChange[];
  /** Set while the worker's own last run of the tests has failed. */
  failedTests?: { command: string; hasEditedSince?: boolean };
  commands: Evidence["commands"];
  score?: Score;
  isIdle?: boolean;
  /** For a contest: its members that have ended, by id, and its winner with the attempt in which that was picked. */
  members?: Record<string, MemberResult>;
  won?: { winner: string; why: string; attempt: number };
  flow?: FlowProgress;
  warnings: string[];
}

export function newProgress(): Progress {
  return {
    seq: 0,
    lastEventAt: 0,
    elapsedMs: 0,
    waitedMs: 0,
    baseline: NOTHING_SPENT,
    models: [],
    taskDelivered: false,
    replies: 0,
    turns: 0,
    toolCalls: 0,
    usage: NO_USAGE,
    answers: [],
    cutOff: false,
    remarks: [],
    openTools: [],
    verification: [],
    isVerified: false,
    mendRounds: 0,
    commands: [],
    warnings: [],
  };
}

/** The progress after one more event. */
export function reduceProgress(progress: Progress, event: RunEvent): Progress {
  const remoteSeq = event.remoteSeq || event.type === "queued" ? event.remoteSeq : progress.remoteSeq;
  return { ...progress, ...changesBy(event, progress), seq: event.seq, lastEventAt: event.at, remoteSeq };
}

function changesBy(event: RunEvent, progress: Progress): Partial<Progress> | undefined {
  switch (event.type) {
    case "queued": {
      const { cause } = event;
      return {
        ...((cause === "resume" || cause === "escalation") && withoutAnswer(progress)),
        ...((cause === "resume" || cause === "steer") && { baseline: totalsOf(progress) }),
        ...(cause === "resume" && { earlierReport: undefined }),
        ...(cause !== "recovery" && cause !== "requeue" && { mendRounds: 0, doubtsRaised: undefined }),
        score: undefined,
      };
    }
    case "started": {
      const models = withUse(progress, event.model, () => ({ left: undefined }));
      return { runningSince: event.at, node: event.node, model: event.model, models };
    }
    case "left": {
      const { model, to = progress.model, cause, error } = event;
      return { model: to, models: withUse(progress, model, () => ({ left: { cause, error } })) };
    }
    case "waited":
      return { waitedMs: progress.waitedMs + event.ms };
    case "clock":
      return {
        runningSince: progress.runningSince && progress.runningSince + event.ms,
        openTools: progress.openTools.map((tool) => ({ ...tool, since: tool.since + event.ms })),
      };
    case "delivered": {
      const kept = keepingCutOffAnswer(progress);
      return {
        ...kept,
        // A quote from the task adds to the answer, and does not replace it.
        ...(!progress.awaitsQuote && { answersBeforeSteer: (kept.answers ?? progress.answers).length }),
        taskDelivered: progress.taskDelivered || event.message === TASK_MESSAGE,
        lastReply: undefined,
        isVerified: false,
        question: undefined,
      };
    }
    case "reply":
      return { ...withSpending(progress, event), ...withReply(progress, event), ...withContext(event) };
    case "compaction":
      return event.error ? undefined : { context: undefined };
    case "tool_start": {
      const { call, tool, args, at } = event;
      const command = tool === "bash" ? String(args.command).slice(0, 500) : undefined;
      return {
        ...(progress.awaitsQuote && tool !== REPORT_TOOL && withoutAnswer(progress)),
        toolCalls: progress.toolCalls + 1,
        openTools: [...progress.openTools, { call, label: describeToolCall(tool, args), since: at, command }],
        rawReport: tool === REPORT_TOOL ? args : progress.rawReport,
      };
    }
    case "tool_end": {
      const { openTools, commands } = progress;
      const command = openTools.find(({ call }) => call === event.call)?.command;
      return {
        commands: command ? [...commands, { command, failed: event.isError }].slice(-COMMANDS_KEPT) : commands,
        failedTests: failedTestsAfter(event, command, progress),
        // A wait that was cut short leaves the question open.
        question: event.tool === ASK_TOOL && !event.isError ? undefined : progress.question,
        openTools: openTools.filter(({ call }) => call !== event.call),
      };
    }
    case "question":
      return { question: event.text || undefined };
    case "scored":
      return { score: event.score, openTools: [] };
    case "member-ended":
      return { members: { ...progress.members, [event.result.id]: event.result } };
    case "won":
      return { won: { winner: event.winner, why: event.why, attempt: event.attempt } };
    case "script":
    case "script-started":
    case "step-started":
    case "phase":
    case "log":
      return { flow: reduceFlow(progress.flow, event) };
    case "step-ended":
      return { ...(event.effort && withEffort(progress, event.effort)), flow: reduceFlow(progress.flow, event) };
    case "report": {
      const answers = [...(event.replacesAnswer ? [] : progress.answers), event.text];
      return {
        ...answered(answers),
        ...(event.replacesAnswer && { answersBeforeSteer: 0 }),
        report: event.report,
        earlierReport: undefined,
        lastReply: { stop: "answer", empty: false },
      };
    }
    case "verifying":
      return {
        openTools: [{ call: "", label: describeToolCall("verifying", { command: event.command }), since: event.at }],
      };
    case "verified":
      return {
        verification: event.results,
        testChanges: event.testChanges ?? progress.testChanges,
        isIdle: event.isIdle,
        isVerified: true,
        awaitsQuote: undefined,
        openTools: [],
      };
    case "tests-changed":
      return { testChanges: event.testChanges };
    case "mend":
      if (!event.doubt) return { ...withoutAnswer(progress), mendRounds: progress.mendRounds + 1 };
      return {
        ...(event.doubt === "weakened-tests"
          ? { lastReply: undefined, isVerified: false, awaitsQuote: true }
          : withoutAnswer(progress)),
        doubtsRaised: [...(progress.doubtsRaised ?? []), event.doubt],
      };
    case "spent":
      return withSpending(progress, event);
    case "dialog":
      if (event.isAnswered) return undefined;
      return withWarning(progress, `Declined an extension's ${event.method} dialog: ${event.title}`);
    case "warning":
      return withWarning(progress, event.text);
    case "ended": {
      // Nobody knows when a service or a node died, so its attempt counts up to its last event.
      const hasDied = event.endReason === "service-stopped" || event.endReason === "node-lost";
      const until = hasDied ? progress.lastEventAt : event.at;
      const elapsedMs = progress.elapsedMs + until - (progress.runningSince ?? until);
      const goesOn = INTERRUPTIONS.some((reason) => reason === event.endReason) && event.outcome === "partial";
      return { elapsedMs, runningSince: undefined, openTools: [], question: goesOn ? progress.question : undefined };
    }
    default:
      return undefined;
  }
}

function failedTestsAfter(
  { tool, testRuns }: RunEvent & { type: "tool_end" },
  line: string | undefined,
  { failedTests }: Progress,
): Progress["failedTests"] {
  const hasEditedSince =
    failedTests?.hasEditedSince || (testRuns ? MAY_EDIT.test(line ?? "") : !READING_TOOLS.includes(tool));
  if (!testRuns) return failedTests && { ...failedTests, hasEditedSince };
  const command = testRuns.reduce((failed, run) => standingFailure(failed, run, hasEditedSince), failedTests?.command);
  return command === undefined ? undefined : { command };
}

const answered = (answers: string[]): Partial<Progress> => ({ answers, remarks: [], earlierText: undefined });

function withoutAnswer(progress: Progress): Partial<Progress> {
  return {
    ...answered([]),
    earlierText: textOf(progress),
    answersBeforeSteer: 0,
    cutOff: false,
    awaitsQuote: undefined,
    lastReply: undefined,
    report: undefined,
    earlierReport: progress.report ?? progress.earlierReport,
    rawReport: undefined,
    isVerified: false,
  };
}

function withReply(progress: Progress, { model, stop, text, error }: RunEvent & { type: "reply" }): Partial<Progress> {
  const empty = text.trim() === "";
  const { answers, remarks, replies, turns } = progress;
  return {
    ...(!empty && (stop === "answer" ? answered([...answers, text]) : { remarks: [...remarks, text] })),
    model,
    replies: replies + 1,
    turns: stop === "error" || stop === "aborted" ? turns : turns + 1,
    lastReply: { stop, empty, error },
    question: stop === "error" || stop === "aborted" ? progress.question : undefined,
  };
}

/** A failed request reports no tokens, so the last figure stands. */
function withContext({ usage, contextWindow: window }: RunEvent & { type: "reply" }): Partial<Progress> {
  const tokens = usage.input + usage.cacheRead + usage.cacheWrite + usage.output;
  return tokens > 0 && window ? { context: { tokens, window } } : {};
}

/** The reply to a steer must not take the place of an answer, even of one that broke off. */
function keepingCutOffAnswer({ lastReply, answers, remarks }: Progress): Partial<Progress> {
  if (lastReply?.stop !== "length" || lastReply.empty) return {};
  return { answers: [...answers, ...remarks.slice(-1)], remarks: [], cutOff: true };
}

function withUse({ models }: Progress, model: string, change: (use: ModelUse) => Partial<ModelUse>): ModelUse[] {
  const all = models.some((use) => use.model === model) ? models : [...models, { model, usage: NO_USAGE }];
  return all.map((use) => (use.model === model ? { ...use, ...change(use) } : use));
}

function withSpending(progress: Progress, { model, usage }: { model: string; usage: Usage }): Partial<Progress> {
  const models = withUse(progress, model, (use) => ({ usage: addUsage(use.usage, usage) }));
  return { models, usage: addUsage(progress.usage, usage) };
}

function withEffort(progress: Progress, { turns, toolCalls, models }: NonNullable<StepEnd["effort"]>): Progress {
  const counted = { ...progress, turns: progress.turns + turns, toolCalls: progress.toolCalls + toolCalls };
  return models.reduce((sum, use) => Object.assign(sum, withSpending(sum, use)), counted);
}

function withWarning({ warnings }: Progress, text: string): Partial<Progress> {
  return warnings.length < MAX_WARNINGS && !warnings.includes(text) ? { warnings: [...warnings, text] } : {};
}

function totalsOf({ turns, toolCalls, usage, elapsedMs, waitedMs }: Progress): Spent {
  return { turns, toolCalls, cost: usage.cost, timeMs: Math.max(0, elapsedMs - waitedMs) };
}

/** The time spent working until `now`, over all attempts. */
export function workingTimeOf({ elapsedMs, runningSince, waitedMs }: Progress, now: number): number {
  return Math.max(0, elapsedMs + now - (runningSince ?? now) - waitedMs);
}

/** What counts against the budget, as of the start of the current attempt. */
export function spentOf(progress: Progress): Spent {
  const [now, then] = [totalsOf(progress), progress.baseline];
  return {
    turns: now.turns - then.turns,
    toolCalls: now.toolCalls - then.toolCalls,
    cost: now.cost - then.cost,
    timeMs: now.timeMs - then.timeMs,
  };
}

/** Where the reply to the last steer begins in `textOf`, if an answer came before that steer. */
export function replyStartOf({ answers, answersBeforeSteer }: Progress): number | undefined {
  return answersBeforeSteer ? answers.slice(0, answersBeforeSteer).join("\n\n").length + 2 : undefined;
}

export function textOf(progress: Progress): string {
  return [...(progress.earlierText ? [progress.earlierText] : []), ...progress.answers, ...progress.remarks].join(
    "\n\n",
  );
}

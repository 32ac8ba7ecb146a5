import { NOTHING_SPENT, type Spent } from "./budget.ts";
import { describeToolCall, type ReplyStop, type RunEvent, TASK_MESSAGE } from "./events.ts";
import { ASK_TOOL, type Evidence, REPORT_TOOL } from "./report.ts";
import { addUsage, type ModelUse, NO_USAGE, type Usage, type Verification } from "./run.ts";

const MAX_WARNINGS = 20;
const COMMANDS_KEPT = 30;

/** All that is known of a run's work. It follows from the events alone, so a crash loses none of it. */
export interface Progress {
  seq: number;
  /** Of the last event that came from the run's current job in the cluster. */
  remoteSeq?: number;
  node?: string;
  lastEventAt: number;
  runningSince?: number;
  /** Working and waiting together. */
  elapsedMs: number;
  waitedMs: number;
  /** The totals at the last resume, from which the budget counts. */
  baseline: Spent;
  /** The last attempt whose end is among the events. */
  endedAttempt: number;
  taskDelivered: boolean;
  /** Every reply in the session, failed ones included. */
  replies: number;
  turns: number;
  toolCalls: number;
  usage: Usage;
  model?: string;
  models: ModelUse[];
  /** The first answer, then the reply to each steer that came after it. */
  answers: string[];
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
  /** The worker's last try at a report, valid or not. */
  rawReport?: unknown;
  verification: Verification[];
  /** Nothing has been said to the worker since `verification`. */
  isVerified: boolean;
  mendRounds: number;
  commands: Evidence["commands"];
  warnings: string[];
}

export function newProgress(): Progress {
  return {
    seq: 0,
    lastEventAt: 0,
    elapsedMs: 0,
    waitedMs: 0,
    baseline: NOTHING_SPENT,
    endedAttempt: 0,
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

export function advance(progress: Progress, event: RunEvent): void {
  if (progress.runningSince !== undefined && event.type === "ended") {
    // Nobody knows how long a dead service or node lay dead, so its attempt counts up to its last event.
    const until =
      event.endReason === "service-stopped" || event.endReason === "node-lost" ? progress.lastEventAt : event.at;
    progress.elapsedMs += until - progress.runningSince;
    progress.runningSince = undefined;
  }
  progress.seq = event.seq;
  progress.lastEventAt = event.at;
  if (event.remoteSeq || event.type === "queued") progress.remoteSeq = event.remoteSeq;

  switch (event.type) {
    case "queued":
      if (event.cause === "resume" || event.cause === "escalation") withdrawAnswer(progress);
      if (event.cause !== "recovery" && event.cause !== "requeue") progress.mendRounds = 0;
      if (event.cause === "resume" || event.cause === "steer") progress.baseline = totalsOf(progress);
      break;
    case "started":
      progress.runningSince = event.at;
      progress.node = event.node;
      progress.model = event.model;
      useOf(progress, event.model).left = undefined;
      break;
    case "left":
      useOf(progress, event.model).left = { cause: event.cause, error: event.error };
      if (event.to) progress.model = event.to;
      break;
    case "waited":
      progress.waitedMs += event.ms;
      break;
    case "delivered":
      if (event.message === TASK_MESSAGE) progress.taskDelivered = true;
      if (progress.lastReply?.stop === "length" && !progress.lastReply.empty) keepCutOffAnswer(progress);
      progress.lastReply = undefined;
      progress.isVerified = false;
      break;
    case "reply":
      addReply(progress, event);
      break;
    case "tool_start": {
      progress.toolCalls++;
      const command = event.tool === "bash" ? String(event.args.command).slice(0, 500) : undefined;
      progress.openTools.push({
        call: event.call,
        label: describeToolCall(event.tool, event.args),
        since: event.at,
        command,
      });
      if (event.tool === REPORT_TOOL) progress.rawReport = event.args;
      break;
    }
    case "tool_end": {
      const command = progress.openTools.find((tool) => tool.call === event.call)?.command;
      if (command)
        progress.commands = [...progress.commands.slice(1 - COMMANDS_KEPT), { command, failed: event.isError }];
      if (event.tool === ASK_TOOL) progress.question = undefined;
      progress.openTools = progress.openTools.filter((tool) => tool.call !== event.call);
      break;
    }
    case "question":
      progress.question = event.text;
      break;
    case "report":
      progress.answers = [...(event.replacesAnswer ? [] : progress.answers), event.text];
      Object.assign(progress, {
        report: event.report,
        remarks: [],
        earlierText: undefined,
        lastReply: { stop: "answer", empty: false },
      });
      break;
    case "verifying":
      progress.openTools = [
        { call: "", label: describeToolCall("verifying", { command: event.command }), since: event.at },
      ];
      break;
    case "verified":
      Object.assign(progress, { verification: event.results, isVerified: true, openTools: [] });
      break;
    case "mend":
      progress.mendRounds++;
      withdrawAnswer(progress);
      break;
    case "spent":
      addSpending(progress, event);
      break;
    case "dialog":
      warn(progress, `Declined an extension's ${event.method} dialog: ${event.title}`);
      break;
    case "warning":
      warn(progress, event.text);
      break;
    case "ended":
      progress.openTools = [];
      progress.question = undefined;
      progress.endedAttempt = event.attempt;
      break;
  }
}

function withdrawAnswer(progress: Progress): void {
  const earlierText = textOf(progress);
  const withdrawn = {
    answers: [],
    remarks: [],
    cutOff: false,
    lastReply: undefined,
    report: undefined,
    rawReport: undefined,
  };
  Object.assign(progress, { ...withdrawn, earlierText, isVerified: false });
}

function addReply(progress: Progress, reply: RunEvent & { type: "reply" }): void {
  const empty = reply.text.trim() === "";
  progress.replies++;
  if (reply.stop !== "error" && reply.stop !== "aborted") progress.turns++;
  addSpending(progress, reply);
  progress.model = reply.model;
  progress.lastReply = { stop: reply.stop, empty, error: reply.error };
  if (empty) return;
  if (reply.stop === "answer") {
    progress.answers.push(reply.text);
    progress.earlierText = undefined;
    progress.remarks = [];
  } else {
    progress.remarks.push(reply.text);
  }
}

/** The reply to a steer must not take the place of an answer, even of one that broke off. */
function keepCutOffAnswer(progress: Progress): void {
  progress.answers.push(...progress.remarks.slice(-1));
  progress.remarks = [];
  progress.cutOff = true;
}

function useOf(progress: Progress, model: string): ModelUse {
  const known = progress.models.find((use) => use.model === model);
  if (known) return known;
  const use = { model, usage: NO_USAGE };
  progress.models.push(use);
  return use;
}

function addSpending(progress: Progress, { model, usage }: { model: string; usage: Usage }): void {
  const use = useOf(progress, model);
  use.usage = addUsage(use.usage, usage);
  progress.usage = addUsage(progress.usage, usage);
}

function totalsOf({ turns, toolCalls, usage, elapsedMs, waitedMs }: Progress): Spent {
  return { turns, toolCalls, cost: usage.cost, timeMs: Math.max(0, elapsedMs - waitedMs) };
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

function warn(progress: Progress, text: string): void {
  if (progress.warnings.length < MAX_WARNINGS && !progress.warnings.includes(text)) progress.warnings.push(text);
}

export function textOf(progress: Progress): string {
  return [...(progress.earlierText ? [progress.earlierText] : []), ...progress.answers, ...progress.remarks].join(
    "\n\n",
  );
}

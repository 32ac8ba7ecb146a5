import { describeToolCall, type ReplyStop, type RunEvent, TASK_MESSAGE } from "./events.ts";
import { addUsage, NO_USAGE, type Usage } from "./run.ts";

const MAX_WARNINGS = 20;

/** All that is known of a run's work. It follows from the events alone, so a crash loses none of it. */
export interface Progress {
  seq: number;
  lastEventAt: number;
  runningSince?: number;
  elapsedMs: number;
  taskDelivered: boolean;
  /** Every reply in the session, failed ones included. */
  replies: number;
  turns: number;
  toolCalls: number;
  usage: Usage;
  model?: string;
  /** The first answer, then the reply to each steer that came after it. */
  answers: string[];
  /** One of `answers` broke off at the length limit. */
  cutOff: boolean;
  /** What the worker has said since its last answer. */
  remarks: string[];
  /** Unset while the newest message to the worker has no reply. */
  lastReply?: { stop: ReplyStop; empty: boolean; error?: string };
  openTools: { call: string; label: string }[];
  warnings: string[];
}

export function newProgress(): Progress {
  return {
    seq: 0,
    lastEventAt: 0,
    elapsedMs: 0,
    taskDelivered: false,
    replies: 0,
    turns: 0,
    toolCalls: 0,
    usage: NO_USAGE,
    answers: [],
    cutOff: false,
    remarks: [],
    openTools: [],
    warnings: [],
  };
}

export function advance(progress: Progress, event: RunEvent): void {
  if (progress.runningSince !== undefined && event.type === "ended") {
    // Nobody knows how long a dead service lay dead, so its attempt counts up to its last event.
    const until = event.endReason === "service-stopped" ? progress.lastEventAt : event.at;
    progress.elapsedMs += until - progress.runningSince;
    progress.runningSince = undefined;
  }
  progress.seq = event.seq;
  progress.lastEventAt = event.at;

  switch (event.type) {
    case "queued":
      if (event.cause === "resume") Object.assign(progress, { answers: [], remarks: [], cutOff: false });
      if (event.cause === "resume") progress.lastReply = undefined;
      break;
    case "started":
      progress.runningSince = event.at;
      progress.model = event.model;
      break;
    case "delivered":
      if (event.message === TASK_MESSAGE) progress.taskDelivered = true;
      if (progress.lastReply?.stop === "length" && !progress.lastReply.empty) keepCutOffAnswer(progress);
      progress.lastReply = undefined;
      break;
    case "reply":
      addReply(progress, event);
      break;
    case "tool_start":
      progress.toolCalls++;
      progress.openTools.push({ call: event.call, label: describeToolCall(event.tool, event.args) });
      break;
    case "tool_end":
      progress.openTools = progress.openTools.filter((tool) => tool.call !== event.call);
      break;
    case "compaction":
      progress.usage = addUsage(progress.usage, event.usage);
      break;
    case "dialog":
      warn(progress, `Declined an extension's ${event.method} dialog: ${event.title}`);
      break;
    case "warning":
      warn(progress, event.text);
      break;
    case "ended":
      progress.openTools = [];
      break;
  }
}

function addReply(progress: Progress, reply: RunEvent & { type: "reply" }): void {
  const empty = reply.text.trim() === "";
  // A retry says again what the failed request had begun to say.
  if (progress.lastReply?.stop === "error" && !progress.lastReply.empty && !empty) progress.remarks.pop();
  progress.replies++;
  if (reply.stop !== "error" && reply.stop !== "aborted") progress.turns++;
  progress.usage = addUsage(progress.usage, reply.usage);
  progress.model = reply.model;
  progress.lastReply = { stop: reply.stop, empty, error: reply.error };
  if (empty) return;
  if (reply.stop === "answer") {
    progress.answers.push(reply.text);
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

function warn(progress: Progress, text: string): void {
  if (progress.warnings.length < MAX_WARNINGS && !progress.warnings.includes(text)) progress.warnings.push(text);
}

export function textOf(progress: Progress): string {
  return [...progress.answers, ...progress.remarks].join("\n\n");
}

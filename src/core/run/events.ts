import type { TestRun } from "../checks/test-runs.ts";
import { oneLine } from "../text/text.ts";
import type { MemberResult, Score } from "./contest.ts";
import type { FailureCause } from "./failure.ts";
import type { FlowEvent } from "./flow.ts";
import type { TestChange, Usage, Verdict, Verification } from "./run.ts";

/** Why an attempt exists. `resume` and `escalation` begin a new answer; the others add to the one there is. */
export type AttemptCause = "start" | "resume" | "steer" | "recovery" | "requeue" | "escalation";

/** How a reply ended: as an answer, with tool calls, with one written as text, at the length limit, in an error, or stopped by Deputy. */
export type ReplyStop = "answer" | "tools" | "written-call" | "length" | "error" | "aborted";

/** What a worker gets one chance to put right. */
export type Doubt = "weakened-tests" | "false-claim";

/** From the sending of a request. */
export interface Timing {
  firstTokenMs: number;
  totalMs: number;
}

/** What a host sees a worker do. Tool arguments and output are previews: the Pi session has them whole. */
export type WorkerEvent =
  | { type: "delivered"; message: string }
  | {
      type: "reply";
      model: string;
      stop: ReplyStop;
      text: string;
      error?: string;
      usage: Usage;
      /** The tools that it calls. */
      calls?: string[];
      timing?: Timing;
      contextWindow?: number;
    }
  | { type: "tool_start"; call: string; tool: string; args: Record<string, unknown> }
  | { type: "tool_end"; call: string; tool: string; isError: boolean; output: string; testRuns?: TestRun[] }
  | { type: "compaction"; error?: string }
  | { type: "retry"; model: string; cause: FailureCause; error: string; delayMs: number }
  /** Usage that is part of no reply: a summary's, a failed request's, or what a runner reports only later. */
  | { type: "spent"; model: string; usage: Usage }
  | { type: "question"; text: string }
  | { type: "report"; report: unknown; text: string; replacesAnswer?: true }
  | { type: "dialog"; method: string; title: string; isAnswered?: true }
  /** `path` is set if the warning says that some of the run's work is kept there. */
  | { type: "warning"; text: string; path?: string };

export type EventBody =
  | WorkerEvent
  | FlowEvent
  | { type: "queued"; attempt: number; cause: AttemptCause }
  | { type: "started"; attempt: number; model: string; host: number; node?: string }
  | { type: "message"; id: string; text: string }
  | { type: "wrap" | "cancel" }
  /** With `copy` it runs in a private copy: with the weakened tests put back, without any of the changes, or for a score. */
  | { type: "verifying"; command: string; copy?: "restored" | "unchanged" | "scored" }
  | { type: "scored"; score: Score }
  /** In a contest's log. */
  | { type: "member-ended"; result: MemberResult }
  | { type: "won"; winner: string; label: string; why: string; attempt: number }
  /** `isIdle`: a candidate's only changes are what its checks wrote. */
  | { type: "verified"; results: Verification[]; testChanges?: TestChange[]; isIdle?: boolean }
  | { type: "tests-changed"; testChanges: TestChange[] }
  /** The worker is sent back: to mend a check that failed, or else over a `doubt`. */
  | { type: "mend"; doubt?: Doubt }
  /** The run's changes were written to the checkout, or taken out of it. The files in `skipped` were left as they are. */
  | { type: "applied" | "undone"; skipped?: string[] }
  | { type: "left"; model: string; cause: string; error: string; to?: string }
  | { type: "waited"; ms: number }
  /** The wall clock moved this far while the run stood still: the machine slept, or its clock was set. */
  | { type: "clock"; ms: number }
  | ({ type: "ended"; attempt: number } & Verdict);

/** One line of a run's `events.jsonl`. `seq` counts from 1, and `at` is in milliseconds since the epoch. */
export type RunEvent = Stamp & EventBody;

export interface Stamp {
  seq: number;
  at: number;
  /** For an event that was first recorded on another machine: its `seq` there. */
  remoteSeq?: number;
}

/** The id under which the delivery of the task itself is reported. */
export const TASK_MESSAGE = "task";

export function describeToolCall(tool: string, args: Record<string, unknown>): string {
  const subject = args.command ?? args.pattern ?? args.path ?? Object.values(args)[0];
  return oneLine(typeof subject === "string" ? `${tool} ${subject}` : tool, 200);
}

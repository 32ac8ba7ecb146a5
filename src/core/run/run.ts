import { clip } from "../text/text.ts";

export type Outcome = "done" | "partial" | "blocked" | "failed" | "cancelled";

export type RunStatus = Outcome | "queued" | "running" | "asking";

export type EndReason =
  | "idle"
  | "wrapped"
  | "wrap-ignored"
  | "cancelled"
  | "model-error"
  | "empty-reply"
  | "cut-off"
  | "written-call"
  | "bad-rewrite"
  | "shrunk-rewrite"
  | "prompt-rejected"
  | "after-failed"
  | "turn-cap"
  | "tool-call-cap"
  | "cost-cap"
  | "wall-clock"
  | "silence"
  | "requeued"
  | "verification-failed"
  | "check-cannot-start"
  | "weakened-tests"
  | "false-claim"
  | "loop"
  | "guard-stopped"
  | "not-applied"
  | "reported"
  | "no-report"
  | "no-winner"
  | "script-error"
  | "step-cap"
  | "steps-failed"
  | "unanswered"
  | "disk-full"
  | "pi-exited"
  | "service-stopped"
  | "node-lost"
  | "internal-error";

/** The reasons for which an attempt ends and another takes up its work. */
export const INTERRUPTIONS = ["pi-exited", "service-stopped", "node-lost", "requeued"] as const;

/** How an attempt ended. `error` is the cause, in words, of any outcome but `done` and `cancelled`. */
export interface Verdict {
  outcome: Outcome;
  endReason: EndReason;
  error?: string;
}

export interface Usage {
  input: number;
  output: number;
  cacheRead: number;
  cacheWrite: number;
  /** US dollars, at the prices in Pi's catalogue. */
  cost: number;
}

export const THINKING_LEVELS = ["off", "minimal", "low", "medium", "high", "xhigh", "max"] as const;
export type ThinkingLevel = (typeof THINKING_LEVELS)[number];

export type Access = "none" | "read" | "write";

/** One model that a run has used or passed over. */
export interface ModelUse {
  model: string;
  usage: Usage;
  /** Why the run left it. */
  left?: { cause: string; error: string };
}

export interface RunProcess {
  pid: number;
  command: string;
  ageMs: number;
  state: string;
}

export interface Change {
  /** Relative to the run's folder. */
  path: string;
  status: "added" | "modified" | "deleted";
}

export interface Verification {
  command: string;
  exitCode: number;
  /** The end of its output. */
  tail: string;
  /** For a check that failed: whether it fails without the run's changes too. Unset if that was not tried. */
  failsWithoutChange?: boolean;
  /** Set if it never got as far as checking, and not through the worker's doing: the line that says why. */
  cannotStart?: string;
}

/** A change to a test that existed before the run, or to what a check runs. */
export interface TestChange {
  /** Relative to the run's folder. */
  path: string;
  what: string;
  /** It deletes, skips or empties a test, or changes what the check runs. */
  weakens?: true;
  /** Whether the check passes with such changes put back. Unset if that was not tried. */
  passesRestored?: boolean;
  /** The sentence of the caller's that asks for it. */
  asked?: string;
}

/** The changes without which the check fails, and which nobody asked for. */
export const unaskedAmong = (changes: TestChange[] = []): TestChange[] =>
  changes.filter(({ passesRestored, asked }) => passesRestored === false && !asked);

/** A candidate or the judge, as its contest reports it. */
export interface ContestMember {
  id: string;
  name?: string;
  model: string;
  outcome: RunStatus;
  /** US dollars. */
  cost: number;
  score?: number;
  /** What went wrong, or what the caller should know about its result. */
  detail?: string;
}

export interface Contest {
  /** The id of the candidate that has won. */
  winner?: string;
  why?: string;
  candidates: ContestMember[];
  judge?: ContestMember;
}

/** The steps of a flow that have one title, counted by how they stand. */
export interface Phase {
  /** Empty for the steps that have no phase. */
  title: string;
  /** Those that are queued count too. */
  running: number;
  done: number;
  failed: number;
  /** How many of `done` an earlier run of the script paid for. */
  reused: number;
  /** US dollars. */
  cost: number;
}

export interface Flow {
  /** From the script's `meta`. */
  name: string;
  phases: Phase[];
  /** The last lines that the script has logged. */
  log: string[];
}

/** What its flow calls a run. */
export interface Step {
  label: string;
  phase?: string;
}

interface RunFacts {
  id: string;
  name?: string;
  /** The id of the group that it was submitted in: a batch of `map`, the tasks of one `delegate` call, a contest or a flow. */
  group?: string;
  /** Its index among several tasks that were started together. */
  place?: number;
  /** Set for a contest. Its text and evidence are its winner's, and its turns and usage those of all its members. */
  contest?: Contest;
  /** Set for a flow. Its `report` is what its script returned, and its turns and usage are those of all its steps. */
  flow?: Flow;
  step?: Step;
  /** For a candidate: what the `score` command printed. */
  score?: number;
  /** It is a candidate, and another has won. */
  lost?: true;
  /** For a run of `map`: its batch, and its own file. */
  batch?: string;
  file?: string;
  /** Its text is a new version of a file. */
  isRewrite?: true;
  agent: string;
  task: string;
  /** The folder that the worker works in. */
  cwd: string;
  /** `provider/id` of the model that replied last, or that is going to be asked. */
  model: string;
  /** The worker's whole answer. */
  text: string;
  /** For a run that was steered after it had answered: where in `text` the reply to the last steer begins. */
  replyAt?: number;
  /** Set when `text` is not a finished answer, only what the worker had said so far. */
  textIsPartial?: true;
  /** The worker's claim: a `Report`, or with a schema a value of that shape. */
  report?: unknown;
  /** Its `report` has the shape of the caller's schema. */
  hasSchema?: true;
  /** From git, once the run has ended. Unset if the changes could not be tracked. */
  changed?: Change[];
  /** What Deputy ran itself. */
  verification: Verification[];
  /** Claims that the evidence contradicts. */
  contradictions: string[];
  testChanges: TestChange[];
  /** What the caller should weigh before trusting the outcome, in short sentences. */
  doubts: string[];
  /** Set while the worktree exists. */
  worktree?: string;
  /** Holds the work of a run in a worktree, which began at the commit `base`. */
  branch?: string;
  base?: string;
  /** The runs whose unapplied work it started from. Applying it lands them first. */
  stackedOn?: string[];
  /** The work of its branch, or its rewrite, is in the caller's checkout. */
  applied?: true;
  /** It has changes that are not in the caller's checkout until they are applied. */
  unapplied?: true;
  /** It is unapplied, but the changes of an earlier attempt are in the checkout. */
  partlyApplied?: true;
  /** Its changes were taken back out of the checkout. */
  undone?: true;
  /** Why `apply` takes its changes only with `force`. */
  needsForce?: string;
  /** For a run in the cluster: the machine that has it, or had it last. */
  node?: string;
  /** Set while the run waits for a provider that has stopped serving. `until` is when it says that it will serve again. */
  pause?: { until?: string };
  attempt: number;
  turns: number;
  toolCalls: number;
  usage: Usage;
  /** The tokens of the last request and its reply, and how many the model can hold. */
  context?: { tokens: number; window: number };
  models: ModelUse[];
  /** What the caller should know: ignored settings, declined dialogs, recoveries. */
  warnings: string[];
  /** Holds the run's events, its Pi session and its attempt records. */
  folder: string;
  createdAt: string;
  /** Time spent working, over all attempts. */
  elapsedMs: number;
  /** Time lost after starting: to full pools, failed requests and compaction. */
  waitedMs: number;
}

export type QueuedRun = RunFacts & { state: "queued"; waitingFor: string };
export type RunningRun = RunFacts & {
  state: "running";
  /** The open tool call, or what the worker waits for, or "thinking". */
  activity: string;
  /** Its next model request has to wait, and `activity` says for what. */
  isWaiting?: true;
  openTools: { tool: string; forMs: number }[];
  /** Since the last token or event. */
  quietForMs: number;
};
export type EndedRun = RunFacts & Verdict & { state: "ended"; endedAt: string };
export type AskingRun = RunFacts & { state: "asking"; question: string };
export type Run = QueuedRun | RunningRun | AskingRun | EndedRun;

export const NO_USAGE: Usage = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, cost: 0 };

export function addUsage(a: Usage, b: Usage): Usage {
  return {
    input: a.input + b.input,
    output: a.output + b.output,
    cacheRead: a.cacheRead + b.cacheRead,
    cacheWrite: a.cacheWrite + b.cacheWrite,
    cost: a.cost + b.cost,
  };
}

/** How messages refer to a run. */
export function labelOf(run: { id: string; name?: string }): string {
  return run.name ?? run.id;
}

/** A run that was continued has answered more than once, and its newest answer is the one that holds. */
export function answersOf({ text, replyAt = 0 }: Run): { newest: string; earlier: string } {
  return { newest: text.slice(replyAt), earlier: text.slice(0, replyAt).trimEnd() };
}

/** For lists and cards: a task, an answer and a report can each be megabytes. */
export function abridged<R extends Run>(run: R, length: number): R {
  const verification = run.verification.map((check) => ({ ...check, tail: check.tail.slice(-length) }));
  const text = clip(answersOf(run).newest, length);
  return { ...run, task: clip(run.task, 300), text, replyAt: undefined, report: undefined, verification };
}

/** In a run's folder: its latest answer as plain text, and its Pi session. */
export const ANSWER_FILE = "answer.md";
export const SESSION_FILE = "session.jsonl";

/** The key that marks a message in a run's session as from before the run. */
export const INHERITED = "deputyInherited";

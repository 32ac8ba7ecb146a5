import { DeputyError, type ErrorKind } from "../errors.ts";
import type { Budget } from "../run/budget.ts";
import type { Attachment, Plan, Retry, Trust } from "../run/plan.ts";
import type { Access, Run, RunningRun, RunProcess, ThinkingLevel } from "../run/run.ts";
import type { Runner } from "../run/runner.ts";
import type { Variables } from "../variables.ts";
import type { NodeListing, NodeOrder, NodeReport } from "./cluster.ts";
import type { Dialog, DialogAnswer } from "./dialog.ts";
import type { Fleet, Trends } from "./fleet.ts";
import type { ApplySettings, HeldBack, Landing } from "./landing.ts";
import type {
  AgentListing,
  Check,
  CheckpointListing,
  FlowListing,
  KindStats,
  ModelListing,
  OwnerSetup,
  ParentLimits,
  PoolChange,
  PoolStatus,
  Presets,
  Roster,
  ServiceStatus,
} from "./setup.ts";

/** The most that a task and its attached files may hold together, and the most for one steer or follow-up. */
const MAX_INPUT_BYTES = 32 * 1024 * 1024;

export function checkInputSize(bytes: number, what: string): void {
  if (bytes <= MAX_INPUT_BYTES) return;
  const limit = MAX_INPUT_BYTES / 1024 / 1024;
  throw new DeputyError(
    `${what} is above the limit of ${limit} MB. Put the bulk in a file and have the worker read it.`,
  );
}

/** Who is asking. It is sent with every request and is held in memory only. */
export interface Caller {
  /** Callers take turns in the queues. */
  id: string;
  cwd: string;
  env: Variables;
  /** The secrets that it has passed to runs, which a restarted service needs again. */
  passed?: Variables;
  /** The Pi that the caller runs in, if it is one. */
  pi?: string;
  isOwner?: boolean;
  trust?: Trust;
}

/** What the caller may choose about a run. */
export interface RunSettings extends Budget {
  /** Default: `general`. */
  agent?: string;
  /** The program that does the work. Default: the agent's, or else Pi. */
  runner?: Runner;
  /** What Pi's `--model` takes, or an alias from the config. For another runner, what that program takes. */
  model?: string;
  thinking?: ThinkingLevel;
  /** Replaces the agent's tools, or changes them with `+name` and `-name`. An empty list is text in, text out. */
  tools?: string[];
  /** Default: the caller's folder. */
  cwd?: string;
  /** Added to the caller's environment, for the worker's shell. */
  env?: Variables;
  /** Submitting the same run under the same name again gives the run that exists. */
  name?: string;
  /** Runs that must be `done` first. The worker is handed their answers. */
  after?: string[];
  /** Trusts the run's project for this run, as Pi's `--approve` does. */
  approve?: boolean;
  /** Gives the run a host to itself. */
  ownProcess?: boolean;
  /** A named pool from the config, such as one for GPUs. */
  pool?: string;
  /** Paths and globs that a writer may change. Default: its whole folder. */
  files?: string[];
  /** Work in a git worktree, and leave the changes on a branch. */
  worktree?: boolean;
  /** The revision that the worktree starts from. Default: what the caller sees, uncommitted work included. */
  base?: string;
  /** A command that runs in the worktree before the worker starts. It replaces `worktree.setup` of the config. */
  setup?: string;
  /** Commands that Deputy runs when the worker has finished. The run is done only if all pass. */
  verify?: string[];
  /** The model that takes over if they still fail after the worker's rounds to mend it, or if the worker is in a loop. */
  escalate?: string;
  /** Makes it a contest of so many candidates. Without `score` or `judge`, the first to pass `verify` wins. */
  bestOf?: number;
  /** The candidates' models, in turn. */
  models?: string[];
  /** The candidate for which this command prints the highest number wins. */
  score?: string;
  /** The agent that picks among the candidates that passed. */
  judge?: string;
  /** A JSON Schema that the result must fit. It comes back as `report`. */
  schema?: Record<string, unknown>;
  packet?: Packet;
  /** A file that the worker gets as text, with no tools, and gives back whole. Nothing is written until `apply`. */
  rewrite?: string;
  /** A Pi session file to go on from. The run works on a copy. */
  session?: string;
  retry?: Partial<Retry>;
  /** The worker is stopped at a limit without first being told to wrap up. */
  hardLimits?: boolean;
  /** As in a plain `pi`, the worker has the user's whole set-up, and may repeat itself and claim what it likes. */
  plainPi?: boolean;
  /** The run only tries a model, so it says nothing about how long real work takes. */
  isProbe?: boolean;
  /** Run it on a node of the cluster. `false` keeps an agent that is `remote` on this machine. */
  remote?: boolean;
  /** Run it on a node that has this label. */
  on?: string;
}

/** A batch has one run for each file. `{}` in the task, `verify` and `files` stands for the path. */
export interface BatchRequest {
  files: string[];
  /** Each file goes in as text, and comes back whole. */
  rewrite?: boolean;
  /** `files` are pieces of text, such as the names of packages, and not paths. */
  items?: boolean;
  /** Its `name` is the batch's. */
  submission: Submission;
}

export interface FlowSettings extends Pick<RunSettings, "cwd" | "env" | "approve"> {
  /** The path of a script, or the name of a saved one. */
  flow?: string;
  /** The text of a script, in place of `flow`. */
  script?: string;
  /** What the script gets as `args`. */
  args?: unknown;
  /** A flow that has this name or id runs again, and reuses the steps that are unaffected. */
  name?: string;
  /** These two replace what the script asks for, in every step. */
  model?: string;
  thinking?: ThinkingLevel;
  /** US dollars, for all steps together. */
  maxCost?: number;
  /** Default: 20,000. */
  maxSteps?: number;
  /** Set by the `delegate` tool. */
  fromParent?: boolean;
}

export interface Batch {
  name: string;
  /** The ids of its runs. */
  runs: string[];
  /** How many of them were done or going already. */
  earlier: number;
  refused: { file: string; error: string }[];
}

export interface ListSettings {
  /** Every run, and not only the live ones and the 20 that ended last. */
  all?: boolean;
  /** Only the runs of the caller's project. */
  here?: boolean;
  /** Only the runs whose changes wait for an apply, however old they are. */
  unapplied?: boolean;
}

/** A version 1 work packet. */
export interface Packet {
  version?: 1;
  workstreamId?: string;
  goal: string;
  context?: { summary?: string; files?: string[]; findings?: string[]; decisions?: string[] };
  scope?: { files?: string[]; nonGoals?: string[]; edits?: string };
  expected?: { deliverable?: string; verification?: string[] };
  budget?: { maxTurns?: number; maxToolCalls?: number; timeoutSec?: number };
}

/** `saved` is the checkpoint of what was there before. */
export type Restored = Landing & { saved?: string };

/** `model` may be a pattern with `*`, and may leave out the provider. */
export interface KindFilter {
  agent?: string;
  model?: string;
}

export interface WatchSettings extends KindFilter {
  /** Only the runs of the caller's project. */
  here?: boolean;
  /** Also the runs that an earlier watch has reported. */
  again?: boolean;
}

export interface ReserveSettings {
  cwd?: string;
  base?: string;
  env?: Variables;
  note?: string;
  log?: string;
  /** Moves an existing reservation onto the checkout as it is now. */
  refresh?: boolean;
}

export interface Reservation {
  /** The id that its run will have. */
  id: string;
  name: string;
  worktree: string;
  branch: string;
  note: string;
  log: string;
  variables: Variables;
  /** Where the note and log of an earlier experiment of this name are now. */
  renamed?: string[];
}

export interface CleanSettings {
  run?: string;
  olderThanMs?: number;
  /** Also deletes the named run's work. */
  discard?: boolean;
  /** With `discard`: leaves a run whose branch has commits from after its end. */
  sparesLaterCommits?: boolean;
  /** Says what would be removed and left, and changes nothing. */
  dryRun?: boolean;
}

export interface Cleaned {
  run: string;
  removed: ("worktree" | "branch" | "run")[];
  /** What was left, and why. */
  left?: string;
}

/** The parent's messages as Pi holds them, for an agent that forks. They are large, so at first they are only offered. */
export type Conversation = object[] | "offered";

export interface Submission extends RunSettings {
  /** Set by the `delegate` tool. The run counts towards its caller's `maxParallel`, and a name that is taken gets a suffix. */
  fromParent?: boolean;
  /** Start from the parent's conversation, whatever the agent's file says. */
  fork?: boolean;
  task: string;
  /** Where piped input begins in the task. From there on it is masked, as an attachment is. */
  pipedAt?: number;
  attachments: Attachment[];
  /** These three are set only inside the service. */
  readOnly?: boolean;
  isCandidate?: boolean;
  step?: Plan["step"];
}

export interface ResumeSettings extends Budget {
  /** The follow-up. Without one the worker is told to carry on. */
  text?: string;
  model?: string;
  thinking?: ThinkingLevel;
  env?: Variables;
  /** Replaces the run's checks. */
  verify?: string[];
  /** Replaces the score command of a contest's candidates. */
  score?: string;
}

/** What a run would be, without starting it. */
export interface Preview {
  agent: string;
  model: string;
  thinking?: ThinkingLevel;
  fallbacks: string[];
  budget: Budget;
  pool?: string;
  access: Access;
  tools: string[];
  cwd: string;
  files: string[];
  /** A reserved one is named. */
  worktree: boolean | string;
  setup?: string;
  verify: string[];
  escalate?: string;
  /** For a contest the rest describes its first candidate. `models` has one entry for each candidate. */
  contest?: { models: string[]; score?: string; judge?: string };
  ownProcess: boolean;
  /** The label, where it asks for one. */
  remote: boolean | string;
  /** Whether it starts from the conversation of a parent Pi. */
  forks: boolean;
  /** The variables that its model's login comes from. Empty for a login that Pi stores. */
  login: string[];
  instructions: string;
  prompt: string;
  /** The names in the worker's environment. Never the values. */
  variables: string[];
  /** A reservation holds no secret, so its variables are given whole. */
  reserved?: Variables;
  warnings: string[];
}

export interface SteerReceipt {
  /** `queued`: the worker has yet to read it. `delivered`: it has. `resumed`: it began a new attempt. */
  delivery: "queued" | "delivered" | "resumed";
  run: Run;
}

/** `usual` is the 90th percentile of the finished runs of its agent and model. */
export type Overdue = RunningRun & { usual: { turns: number; elapsedMs: number } };

export interface Start {
  key: string;
  submission: Submission;
}

/** The answer to a group that only offered its conversation, and whose agent needs it. */
export const SEND_CONVERSATION = "send-conversation";

export interface Started {
  run: Run;
  existed: boolean;
}

/** An error, as the service sends it. */
export interface Refusal {
  error: string;
  kind: ErrorKind;
}

/** Each call is `POST /<name>`. A `key` makes a repeated request harmless after a lost reply. */
export interface Api {
  start(params: { starts: Start[] }): (Started | Refusal)[];
  /** Starts all or none. `after` may name others of the group. */
  startGroup(params: {
    key: string;
    submissions: Submission[];
    conversation?: Conversation;
  }): Run[] | typeof SEND_CONVERSATION;
  map(params: { key: string } & BatchRequest): Batch;
  flow(params: { key: string; settings: FlowSettings }): Started;
  flows(params: { approve?: boolean }): { flows: FlowListing[]; warnings: string[] };
  /** The ids of a flow's steps, from the oldest. With `last`, only so many of the newest. */
  steps(params: { run: string; last?: number }): string[];
  preview(params: { submission: Submission }): Preview;
  /** The run for a batch's first file, and how many runs there would be. */
  previewMap(params: BatchRequest): { file: string; count: number; preview: Preview };
  /** `surely` refuses a name that more than one run has asked for. */
  get(params: { runs: string[]; surely?: boolean }): Run[];
  list(params: ListSettings): Run[];
  glance(params: { runs?: string[]; recent?: number }): Run[];
  fleet(params: { since?: string }): Fleet;
  /** Takes runs off the list of those that need a person. */
  dismiss(params: { runs: string[] }): null;
  /** For each word, the runs with a long task that holds it. */
  searchTasks(params: { words: string[] }): string[][];
  trends(params: object): Trends;
  draft(params: { run: string }): string;
  /** The ids of a group's runs. None if there is no such group. */
  members(params: { batch: string }): string[];
  models(params: object): ModelListing[];
  recordVerdict(params: { model: string; tools: boolean }): null;
  ownerSetup(params: object): OwnerSetup;
  checkpoint(params: { label: string }): CheckpointListing;
  checkpoints(params: object): CheckpointListing[];
  restore(params: { id: string; dryRun?: boolean }): Restored;
  parentLimits(params: object): ParentLimits;
  /** Live runs, and those of the caller's project whose result nobody has collected. `here` leaves out other projects. */
  outstanding(params: { here?: boolean }): string[];
  /** With `told`, it also returns when a run is paused for a reason that is not among those. */
  wait(params: { runs: string[]; timeoutMs?: number; told?: string[] }): Run[];
  steer(params: { key: string; run: string; text: string; now?: boolean }): SteerReceipt;
  resume(params: { key: string; run: string; settings: ResumeSettings }): Run;
  /** The open dialogs of these runs or groups, or else of the caller's runs. Asking says that a person is there. */
  dialogs(params: { runs?: string[] }): Dialog[];
  answerDialog(params: { id: string; answer: DialogAnswer }): null;
  wrap(params: { run: string }): Run;
  cancel(params: { runs: string[] }): Run[];
  /** The patch, in base64. `masked` hides its secrets, for a model to read. */
  diff(params: { run: string; stat?: boolean; masked?: boolean }): string;
  /** An undo without `run` takes back the project's last apply. */
  land(params: {
    run?: string | string[];
    direction: "apply" | "undo";
    settings?: ApplySettings;
    /** The same for all the calls of one apply. */
    key?: string;
    isRetry?: boolean;
  }): Landing;
  /** Moves a run that was held back onto the checkout as it is now, and resumes it. `others` were applied with it. */
  resolve(params: { key: string; heldBack: HeldBack; others: string[] }): Run;
  reserve(params: { key: string; settings: ReserveSettings & { name: string } }): Reservation;
  /** With `runs`, each of them is cleaned as `run` would be. */
  clean(params: CleanSettings & { runs?: string[] }): Cleaned[];
  processes(params: { run: string }): RunProcess[];
  pools(params: object): PoolStatus[];
  changePool(params: { name: string; change: PoolChange; here?: boolean }): PoolStatus[];
  /** `null` switches presets off. */
  preset(params: { name?: string | null }): Presets;
  stats(params: KindFilter): KindStats[];
  watch(params: WatchSettings & { runs?: string[]; timeoutMs?: number }): Overdue[];
  agents(params: object): { agents: AgentListing[]; warnings: string[] };
  roster(params: object): Roster;
  nodes(params: object): NodeListing[];
  serveNode(params: NodeOrder): NodeReport;
  doctor(params: object): Check[];
  status(params: object): ServiceStatus;
  stop(params: { onlyIfIdle?: boolean }): { interrupted: number };
}

export type Method = keyof Api;
export type Params<M extends Method> = Parameters<Api[M]>[0];
export type Result<M extends Method> = ReturnType<Api[M]>;

/** `POST /events` answers with JSON lines. */
export interface EventsParams {
  run: string;
  /** The last `seq` that the caller has. */
  after: number;
  follow: boolean;
}

/** The status with which a service that is stopping tells a client to ask again. */
export const STATUS_ASK_AGAIN = 503;

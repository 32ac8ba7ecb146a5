import { join, relative } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { Message } from "../../core/protocol/host.ts";
import type { AttemptCause } from "../../core/run/events.ts";
import type { ModelChoice, Plan } from "../../core/run/plan.ts";
import { newProgress, type Progress } from "../../core/run/progress.ts";
import type { Change, Verdict } from "../../core/run/run.ts";
import type { Variables } from "../../core/variables.ts";
import type { ChangeSet } from "../../workspace/changes/change-set.ts";
import type { Worktree } from "../../workspace/git/branch.ts";
import type { Checkpoint } from "../../workspace/git/checkpoint.ts";

export type RunState =
  | { state: "queued" }
  | { state: "running" }
  /** An attempt is over. Another follows, or the run ends. */
  | { state: "attempt-ended"; verdict: Verdict; hadStarted: boolean }
  | { state: "ended"; verdict: Verdict; endedAt: number };

/** A run as the store keeps it. Only `reducer.ts` says how it changes. Changing this shape changes the store's format. */
export type RunRecord = Readonly<RunFields>;

export interface RunFields {
  id: string;
  name?: string;
  /** The id of its group. */
  group?: string;
  place?: number;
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
  status: RunState;
  attempt: number;
  cause: AttemptCause;
  /** Messages that the worker has yet to read. */
  inbox: Message[];
  /** The keys of the latest steers and resumes, so that a repeated request does nothing. */
  handled: string[];
  /** What the caller has ordered for this attempt. */
  order?: "wrap" | "cancel";
  /** Hosts that have died under this run since the caller last started or resumed it. */
  hostDeaths: number;
  /** For a shared step: how often it has been sent back. */
  resumes?: number;
  progress: Readonly<Progress>;
  /** What git needs of the caller's environment. */
  gitEnv: Variables;
  /** Unset if the changes could not be tracked. */
  changed?: Change[];
  /** Set until a writer from format 1 that was at work has its changes in its change set. */
  checkpoint?: Checkpoint;
  changeSet?: ChangeSet;
  /** Set until a run from format 1 has the versions of its change set. `applied` is a commit of its branch. */
  format1?: { applied?: string };
  worktree?: Readonly<Worktree>;
  /** The combined check for which it was last held back. `owner` is the run whose own check that is. */
  brokeCheck?: { command: string; cwd: string; variables?: Variables; owner?: string };
  /** A reservation's note and log. */
  reservedFiles?: string[];
  /** What its executor has to remember across a restart. It is dropped when this service queues the run again. */
  executorState?: unknown;
  /** Set if the run belongs to another service, and this one only works on it: the id that it has there. */
  foreignId?: string;
}

export function newRecord(
  given: Pick<RunRecord, "id" | "origin" | "plan" | "variables" | "gitEnv" | "caller"> & Partial<RunRecord>,
): RunRecord {
  return {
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
    ...given,
  };
}

/** The folder that the worker's session is in: the run's own, or the same place in its worktree. */
export function workFolderOf({ plan, worktree }: RunRecord): string {
  return worktree ? join(worktree.path, relative(worktree.repository.root, plan.cwd)) : plan.cwd;
}

/** Whether a run was started from a project, or works in it. */
export const belongsTo = ({ origin, plan }: RunRecord, project: string): boolean =>
  origin === project || isWithin(project, plan.cwd);

/** A question that has an answer on its way is no longer open. */
export function questionOf({ status, progress, inbox, order }: RunRecord): string | undefined {
  return status.state !== "ended" && inbox.length === 0 && !order ? progress.question : undefined;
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

/** Whether the run's current attempt got as far as its worker. */
export function hasStarted({ status }: RunRecord): boolean {
  return status.state === "running" || (status.state === "attempt-ended" && status.hadStarted);
}

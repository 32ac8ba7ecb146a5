import { DeputyError } from "../../core/errors.ts";
import type { Caller } from "../../core/protocol/api.ts";
import type { Input, Plan } from "../../core/run/plan.ts";
import type { Run, Verdict } from "../../core/run/run.ts";
import type { Variables } from "../../core/variables.ts";
import type { Worktree } from "../../workspace/git/branch.ts";
import type { Environment } from "./environment.ts";
import type { RunRecord } from "./record.ts";

/** What is known of a live run beyond its events. */
export interface Activity {
  waitingFor?: string;
  pause?: Run["pause"];
  /** How long a running worker has been waiting, in its current stretch. */
  waitingForMs?: number;
  /** When the worker last gave a sign of life: a token, or an event. */
  lastHeardAt?: number;
  /** A guard's dialog is open. */
  needsPerson?: boolean;
  /** The end of the reply that is coming in. */
  draft?: string;
}

export interface Job {
  record: RunRecord;
  /** Unset only for a detached executor. */
  environment: Environment | undefined;
  /** The run's place in the order of submission. */
  ticket: number;
  /** Called once, when nothing of the job runs any more. */
  onEnd(verdict: Verdict, at?: number): void;
}

/** A job that an executor has taken. */
export interface Execution {
  activity(): Activity;
  /**
   * Passes on whatever the record holds that the worker has not been told: its inbox, a wrap or a cancel. It can be called
   * any number of times. `urgent` is the id of a steer that also ends the running command.
   */
  sync(urgent?: string): Promise<void>;
}

/** A run that is about to be stored. An executor may set the base of its worktree. */
export interface DraftRun {
  record: RunRecord;
  worktree: Worktree | undefined;
  task: string;
  inputs: Input[];
}

/** Gets runs worked on. It reports their work as events, and the rest of the service does not know how. */
export interface Executor {
  /** Its runs work on another machine. They need no environment here, and go on while this service is down. */
  readonly isDetached: boolean;
  /** How many of its runs count towards `maxQueued`. */
  readonly queueLength: number;
  accepts(plan: Pick<Plan, "remote" | "contest" | "flow">): boolean;
  /** How many runs like this one it could start at once now. */
  freePlaces(record: RunRecord, environment: Environment): number;
  start(job: Job): Execution;
  /** Lets go of its runs, so that another service can take them up. Gives how many it interrupted. */
  stop(): Promise<number>;

  /** The models that it can use without a login on this machine. */
  models?(caller: Caller, plan: Pick<Plan, "remote">): Promise<string[]>;
  /** Refuses a run that it cannot take. Gives the run's plan and inputs as they are to be stored. */
  admit?(draft: DraftRun, caller: Caller): Promise<{ plan: Plan; inputs: Input[] }>;
  /** Refuses a steer or a follow-up that it cannot carry. */
  checkMessage?(record: RunRecord, caller: Caller, text: string, env?: Variables): Promise<void>;
  /** What `deputy doctor` is to check, by name. Each gives a short result, or throws. */
  healthChecks?(caller: Caller): Record<string, () => Promise<string>>;
}

export function executorFor(executors: Executor[], plan: Parameters<Executor["accepts"]>[0]): Executor {
  const executor = executors.find((one) => one.accepts(plan));
  if (!executor) throw new DeputyError("This service cannot work on that kind of run.", "service");
  return executor;
}

import { hash } from "node:crypto";
import type { RunEvent } from "../core/run/events.ts";
import type { EarlierResult, Input, PoolRules } from "../core/run/plan.ts";
import type { Verdict } from "../core/run/run.ts";
import type { RunRecord } from "../service/runs/record.ts";

/** The number changes with the shapes below, so that machines which would misread each other share no keys. */
export const PREFIX = "deputy1";

export const KEYS = {
  routes: `${PREFIX}:routes`,
  nodes: `${PREFIX}:nodes`,
  node: (id: string): string => `${PREFIX}:node:${id}`,
  spend: (day: string): string => `${PREFIX}:spend:${day}`,
  workspace: (project: string, id: string): string => `${PREFIX}:workspace:${project}:${id}`,
  job: (id: string, part: (typeof JOB_PARTS)[number]): string => `${PREFIX}:job:${id}:${part}`,
};

export const JOB_PARTS = ["start", "orders", "log", "files"] as const;

/** Messages only make things quicker. A machine that misses one finds out by polling. */
export const CHANNELS = {
  /** The name of a queue that has a job or a slot to take. */
  queues: `${PREFIX}:queues`,
  /** The id of a job that has new orders. */
  orders: `${PREFIX}:orders`,
  /** `News` for one submitting machine. */
  submitter: (machine: string): string => `${PREFIX}:home:${machine}`,
};

export const digestOf = (value: unknown): string => hash("sha256", JSON.stringify(value)).slice(0, 20);

/** The runs that need the same things share a queue. */
export interface Route {
  label?: string;
  chain: string[];
  /** The chain, and the models that it may escalate to. */
  models: string[];
  pool?: string;
  needsSandbox?: boolean;
  limits: PoolRules;
  usedAt: number;
}

/** All that a node needs to begin. It holds no secret. */
export interface JobInput
  extends Pick<RunRecord, "id" | "plan" | "variables" | "attempt" | "cause" | "inbox" | "progress"> {
  home: string;
  task: string;
  inputs: Input[];
  earlier: EarlierResult[];
  session: string;
  /** `folder` is the run's, relative to the root of its repository. */
  workspace?: { project: string; base: string; tip: string; folder: string };
  /** A reservation's note and log, with their paths on the submitting machine. */
  reservedFiles?: { path: string; base64: string }[];
}

/** Bytes that were appended to one of `reservedFiles`, or that replace it. */
export interface FileChange {
  place: number;
  base64: string;
  replaces: boolean;
}

/** A steer is stored under its id, and any other order under its type. */
export type JobOrder = { type: "steer"; place: number; text: string; now: boolean } | { type: "wrap" | "cancel" };

/** One save in a job's log. The session holds all that the events tell of, and the files all that the session does. */
export interface LogEntry {
  events: RunEvent[];
  /** What the Pi session has from this byte on. */
  session?: { offset: number; text: string };
  /** Null when the run has no changes. */
  files?: { base: string; tip: string } | null;
  reserved?: FileChange[];
  end?: { verdict: Verdict; at: number };
}

/** What a node tells a submitter about a job. Without `activity` it says that the log has grown. */
export interface JobUpdate {
  job: string;
  activity?: { waitingFor?: string; pause?: { until?: string }; draft: string; quietForMs: number };
}

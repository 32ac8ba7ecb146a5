import type { Budget, Limit, Spent } from "../run/budget.ts";
import type { WorkerEvent } from "../run/events.ts";
import type { Failure } from "../run/failure.ts";
import type { CatalogueEntry, ModelChoice, Plan, PromptParts } from "../run/plan.ts";
import type { Allowance } from "../run/rate-limits.ts";
import type { Usage, Verification } from "../run/run.ts";
import type { Variables } from "../variables.ts";
import type { DialogRequest } from "./dialog.ts";
import type { SearchSettings } from "./web.ts";
import type { RunPaths, WorkspaceCall } from "./workspace.ts";

/** Tells a host where to connect, and which host it is: `<id>:<socket path>`. */
export const HOST_VARIABLE = "DEPUTY_HOST";
/** Lists, as JSON, the further folders whose guards a host loads. */
export const OUTER_VARIABLE = "DEPUTY_OUTER_FOLDERS";
/** The exit status of a host that refuses to work. Its last line on stderr says why. */
export const HOST_REFUSED = 78;

/** Something that the caller says to a worker after its task: a steer or a follow-up. */
export interface Message {
  id: string;
  text: string;
}

export interface AttemptSpec {
  run: string;
  paths: RunPaths;
  /** The run has files of its own already, so even its file tools cannot go straight to the checkout. */
  hasPrivateFiles: boolean;
  /** It can hold keys, so it is no part of the stored plan. */
  search: SearchSettings;
  hasReported: boolean;
  plan: Plan;
  /** The place in the chain of the model to begin on. */
  choice: number;
  budget: Budget;
  spent: Spent;
  sessionFile: string;
  /** Left out once the session is known to hold the task. */
  prompt?: PromptParts;
  /** Makes the digests in masks the same in every attempt. */
  maskKey: string;
  inbox: Message[];
  /** The caller's, secrets and all. */
  env: Variables;
  /** The names that the caller set for this run, which the shell keeps. */
  given: string[];
  /** What the worker is told with the attempt's first message. */
  notes: string[];
  /** How many of the session's replies the service has seen. A crash can leave it behind. */
  repliesSeen: number;
  /** The last attempt was cut short, so this one carries on where it stopped. */
  recovering: boolean;
  /** It was cut short in a way that may have caught a command half done. */
  crashed: boolean;
  wrapping: boolean;
  /** What the worker was asking when the last attempt was cut short. */
  question?: string;
}

export interface Stop {
  /** `idle`: the worker stopped by itself. `halted`: the service told it to. */
  reason: "idle" | "halted" | "wrap-ignored" | "loop" | "guard-stopped" | "prompt-rejected" | Limit;
  error?: string;
}

interface ResolvedModel extends ModelChoice {
  vision: boolean;
}

export type ModelAnswer = ResolvedModel | { error: string };

/** The prompt and tools of a first request. With `isKeyed`, only requests with one cache key share a cache. */
export interface SharedPrefix {
  digest: string;
  isKeyed: boolean;
}

/** Each `request`, and each failure after it, is answered with one of these. */
export type RequestOrder =
  | { type: "send"; ask: number; choice: number; silenceMs: number; cacheKey?: string }
  | { type: "refuse"; ask: number; error: string };

export type RequestUpdate =
  /** `routed` is the model that it goes to, where that is not the chain's own. */
  | { type: "request"; ask: number; summary: boolean; routed?: string; prefix?: SharedPrefix }
  /** Tokens are coming. A few times a second at most. The first has what the rate-limit headers said. */
  | { type: "heard"; ask: number; draft: string; allowances?: Allowance[] }
  | { type: "settled"; ask: number; result: "served" | "dropped" | Failure; usage: Usage; address?: string };

/** What the service can have done in a run's sandbox while it verifies the work, and what it gets back. */
export interface SandboxCalls {
  /** Runs one of the user's own commands. */
  check(command: string): Omit<Verification, "command">;
  /** Ends all that runs in the sandbox. */
  stop(): void;
  /** Closes the network, or opens it again. False if it cannot be closed. */
  setOffline(isOffline: boolean): boolean;
}

export type SandboxCall = {
  [Name in keyof SandboxCalls]: { name: Name; args: Parameters<SandboxCalls[Name]> };
}[keyof SandboxCalls];

export type AttemptOrder =
  | RequestOrder
  | { type: "steer"; message: Message; now: boolean }
  | { type: "wrap" }
  | { type: "time-is-short" }
  | { type: "answer"; ask: number; answer: unknown }
  | { type: "sandbox"; ask: number; call: SandboxCall }
  | { type: "halt" }
  /** Like `halt`, once the tools that are running have finished. */
  | { type: "pause" };

export type AttemptUpdate =
  | RequestUpdate
  | { type: "workspace"; ask: number; call: WorkspaceCall; path?: string }
  /** The worker has given its result. The answer is what it must be told next, if anything. */
  | { type: "finished"; ask: number; mayContinue: boolean }
  | { type: "answer"; ask: number; answer: unknown }
  /** Without `request`, the extension has stopped waiting. */
  | { type: "dialog"; ask: number; request?: DialogRequest }
  | { type: "event"; event: WorkerEvent }
  | { type: "stopped"; stop: Stop };

export type ToHost =
  /** No `model` asks for Pi's default. */
  | { type: "resolve"; ask: number; model?: string }
  | { type: "catalogue"; ask: number }
  | { type: "start"; spec: AttemptSpec }
  | ({ run: string } & AttemptOrder);

/** Also the sign that a busy host is alive. */
export interface HostLoad {
  type: "load";
  saturated: boolean;
  megabytes: number;
}

export interface HostHello {
  type: "hello";
  host: string;
  pid: number;
  piVersion: string;
  /** The providers that have a login. */
  logins: string[];
  /** The variables that Pi and its extensions read while they started. */
  consulted: string[];
  /** A login comes from a command, which may read any variable. */
  consultsAll: boolean;
  /** The paths of the user's extensions that can refuse a tool call. */
  guards: string[];
  /** The stamps of the files that its extensions came from. A change to one needs a new host. */
  sources: Record<string, string>;
}

export type FromHost =
  | HostHello
  | HostLoad
  | { type: "resolved"; ask: number; answer: ModelAnswer | CatalogueEntry[] }
  | ({ run: string } & AttemptUpdate);

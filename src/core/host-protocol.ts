import type { WorkerEvent } from "./events.ts";
import type { ModelChoice, Plan, Prompt } from "./plan.ts";
import type { Variables } from "./variables.ts";

/** Tells a host where to connect, and which host it is: `<id>:<socket path>`. */
export const HOST_VARIABLE = "DEPUTY_HOST";

/** Something that the caller says to a worker after its task: a steer or a follow-up. */
export interface Message {
  id: string;
  text: string;
}

export interface AttemptSpec {
  plan: Plan;
  sessionFile: string;
  /** Left out once the session is known to hold the task. */
  prompt?: Prompt;
  inbox: Message[];
  /** The whole environment of the worker's shell. */
  env: Variables;
  /** How many of the session's replies the service has seen. A crash can leave it behind. */
  repliesSeen: number;
  /** The last attempt was cut short, so this one carries on where it stopped. */
  recovering: boolean;
  wrapping: boolean;
}

export interface Stop {
  /** `idle`: the worker stopped by itself. `halted`: the service told it to. */
  reason: "idle" | "halted" | "wrap-ignored" | "prompt-rejected";
  error?: string;
}

export interface ResolvedModel extends ModelChoice {
  vision: boolean;
  /** The provider's login comes from the caller's environment, and is gone when that is. */
  loginVariables: string[];
}

export type ModelAnswer = ResolvedModel | { error: string };

export type ToHost =
  /** No `model` asks for Pi's default. */
  | { type: "resolve"; ask: number; model?: string }
  | { type: "start"; run: string; spec: AttemptSpec }
  | { type: "steer"; run: string; message: Message; now: boolean }
  | { type: "wrap"; run: string }
  /** `halt` stops at once. `pause` lets running tools finish first. */
  | { type: "halt" | "pause"; run: string };

export interface HostHello {
  type: "hello";
  host: string;
  pid: number;
  piVersion: string;
  /** The providers that have a login. */
  logins: string[];
  /** The variables that Pi and its extensions read while they started. */
  consulted: string[];
}

export type FromHost =
  | HostHello
  | { type: "resolved"; ask: number; answer: ModelAnswer }
  | { type: "event"; run: string; event: WorkerEvent }
  | { type: "stopped"; run: string; stop: Stop }
  | { type: "load"; saturated: boolean };

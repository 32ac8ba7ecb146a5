import { type ConnectOptions, Deputy } from "./deputy.ts";

export type { AgentListing, Check, Preview, ResumeSettings, ServiceStatus, SteerReceipt } from "../core/api.ts";
export { DeputyError } from "../core/errors.ts";
export type { RunEvent } from "../core/events.ts";
export type { EndedRun, EndReason, Outcome, QueuedRun, Run, RunningRun, ThinkingLevel, Usage } from "../core/run.ts";
export type { ConnectOptions, Deputy, EventOptions, RunOptions, RunRef, WaitOptions } from "./deputy.ts";

/** A client of the service. It starts nothing until it is used, and keeps no program from exiting. */
export function connect(options?: ConnectOptions): Deputy {
  return new Deputy(options);
}

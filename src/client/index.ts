import { type ConnectOptions, Deputy } from "./deputy.ts";

export type {
  AgentListing,
  Check,
  KindStats,
  Overdue,
  PoolChange,
  PoolStatus,
  Presets,
  Preview,
  ResumeSettings,
  ServiceStatus,
  SteerReceipt,
} from "../core/api.ts";
export type { Budget } from "../core/budget.ts";
export { DeputyError } from "../core/errors.ts";
export type { RunEvent } from "../core/events.ts";
export type {
  EndedRun,
  EndReason,
  ModelUse,
  Outcome,
  QueuedRun,
  Run,
  RunningRun,
  RunProcess,
  ThinkingLevel,
  Usage,
} from "../core/run.ts";
export type { ConnectOptions, Deputy, EventOptions, RunOptions, RunRef, WaitOptions } from "./deputy.ts";

/** A client of the service. It starts nothing until it is used, and keeps no program from exiting. */
export function connect(options?: ConnectOptions): Deputy {
  return new Deputy(options);
}

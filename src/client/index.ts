import { type ConnectOptions, Deputy } from "./deputy.ts";

export type {
  AgentListing,
  Check,
  CheckpointListing,
  Cleaned,
  CleanSettings,
  KindStats,
  Landing,
  ModelListing,
  Overdue,
  OwnerSetup,
  Packet,
  ParentLimits,
  PoolChange,
  PoolStatus,
  Presets,
  Preview,
  Reservation,
  ReserveSettings,
  Restored,
  ResumeSettings,
  ServiceStatus,
  SteerReceipt,
} from "../core/api.ts";
export type { Budget } from "../core/budget.ts";
export { DeputyError } from "../core/errors.ts";
export type { RunEvent } from "../core/events.ts";
export type { Report } from "../core/report.ts";
export type {
  AskingRun,
  Change,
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
  Verification,
} from "../core/run.ts";
export type { Batch, MapOptions } from "./batch.ts";
export type { BenchOptions, BenchResult } from "./bench.ts";
export type { ConnectOptions, Deputy, EventOptions, RunOptions, RunRef, WaitOptions } from "./deputy.ts";

/** A client of the service. It starts nothing until it is used, and keeps no program from exiting. */
export function connect(options?: ConnectOptions): Deputy {
  return new Deputy(options);
}

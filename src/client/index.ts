import { Deputy } from "./deputy.ts";
import type { ConnectOptions } from "./setup-client.ts";

export { DeputyError } from "../core/errors.ts";
export type {
  Batch,
  Cleaned,
  CleanSettings,
  ListSettings,
  Overdue,
  Preview,
  Reservation,
  ReserveSettings,
  Restored,
  ResumeSettings,
  SteerReceipt,
} from "../core/protocol/api.ts";
export type { ApplyOptions } from "../core/protocol/apply-runs.ts";
export type { NodeListing } from "../core/protocol/cluster.ts";
export type { Dialog, DialogAnswer } from "../core/protocol/dialog.ts";
export type { Fleet, Trends } from "../core/protocol/fleet.ts";
export type { ApplySettings, Landing } from "../core/protocol/landing.ts";
export type {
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
  ServiceStatus,
} from "../core/protocol/setup.ts";
export type { RunEvent } from "../core/run/events.ts";
export type {
  AskingRun,
  Contest,
  ContestMember,
  EndedRun,
  Flow,
  Phase,
  QueuedRun,
  Run,
  RunningRun,
  RunProcess,
  Step,
} from "../core/run/run.ts";
export type { BenchOptions, BenchResult } from "./bench.ts";
export type { Deputy, EventOptions, FlowOptions, MapOptions, RunOptions, RunRef, WaitOptions } from "./deputy.ts";
export type { ConnectOptions };

/** A client of the service. It starts nothing until it is used, and keeps no program from exiting. */
export function connect(options?: ConnectOptions): Deputy {
  return new Deputy(options);
}

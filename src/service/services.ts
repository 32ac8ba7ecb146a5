import type { Dispatcher } from "./attempts/dispatcher.ts";
import type { Resources } from "./resources.ts";
import type { Executor } from "./runs/executor.ts";
import type { Lifecycle } from "./runs/lifecycle.ts";
import type { WriteLocks } from "./runs/write-locks.ts";
import type { PortConflicts } from "./verification/port-conflicts.ts";

/** All the parts of a running service. `service.ts` puts them together. */
export interface Services extends Resources {
  dispatcher: Dispatcher;
  executors: Executor[];
  lifecycle: Lifecycle;
  portConflicts: PortConflicts;
  writeLocks: WriteLocks;
}

/** A function names the parts that it uses, and can reach no others. */
export type Needs<Name extends keyof Services> = Pick<Services, Name>;

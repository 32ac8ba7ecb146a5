import type { StatePaths } from "../system/locations.ts";
import type { HostPool } from "./hosts/host-pool.ts";
import type { Cluster } from "./runs/executor.ts";
import type { Runs } from "./runs/runs.ts";
import type { History } from "./store/history.ts";
import type { Settings } from "./store/settings.ts";
import type { PortConflicts } from "./verification/port-conflicts.ts";
import type { Workspaces } from "./workspaces/workspaces.ts";

/** The parts of the service that all the others use. */
export interface ServiceContext {
  paths: StatePaths;
  ledger: Runs;
  hosts: HostPool;
  history: History;
  settings: Settings;
  workspaces: Workspaces;
  checks: PortConflicts;
  cluster(): Promise<Cluster>;
}

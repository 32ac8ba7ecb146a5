import type { StatePaths } from "../system/locations.ts";
import type { Dialogs } from "./attempts/dialogs.ts";
import type { HostPool } from "./hosts/host-pool.ts";
import type { Runs } from "./runs/runs.ts";
import type { History } from "./store/history.ts";
import type { Settings } from "./store/settings.ts";
import type { Workspaces } from "./workspaces/workspaces.ts";

/** The parts of the service that hold its state and its processes. */
export interface Resources {
  paths: StatePaths;
  runs: Runs;
  hosts: HostPool;
  dialogs: Dialogs;
  history: History;
  settings: Settings;
  workspaces: Workspaces;
}

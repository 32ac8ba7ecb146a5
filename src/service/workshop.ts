import type { StatePaths } from "../core/paths.ts";
import type { Checks } from "./checks/checks.ts";
import type { History } from "./history.ts";
import type { Hosts } from "./hosts.ts";
import type { Ledger } from "./ledger.ts";
import type { Cluster } from "./remote.ts";
import type { Settings } from "./settings.ts";
import type { Workspaces } from "./workspaces/workspaces.ts";

/** The parts of the service that all the others use. */
export interface Workshop {
  paths: StatePaths;
  ledger: Ledger;
  hosts: Hosts;
  history: History;
  settings: Settings;
  workspaces: Workspaces;
  checks: Checks;
  cluster(): Promise<Cluster>;
}

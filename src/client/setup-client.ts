import { realpathSync } from "node:fs";
import { resolve } from "node:path";
import type { Caller, KindFilter, Restored, Result } from "../core/protocol/api.ts";
import type { NodeListing, NodeOrder, NodeReport } from "../core/protocol/cluster.ts";
import type { Trends } from "../core/protocol/fleet.ts";
import type {
  Check,
  CheckpointListing,
  KindStats,
  ModelListing,
  OwnerSetup,
  ParentLimits,
  PoolChange,
  PoolStatus,
  Presets,
  Roster,
  ServiceStatus,
} from "../core/protocol/setup.ts";
import { pick } from "../core/variables.ts";
import { agentDirOf } from "../system/locations.ts";
import { Transport } from "./transport.ts";

export interface ConnectOptions {
  /** Pi's agent folder. Default: `PI_CODING_AGENT_DIR`, or `~/.pi/agent`. */
  agentDir?: string;
  /** Where runs work, and what relative paths start from. Default: the current folder. */
  cwd?: string;
  /** The environment that travels with each run. Default: `process.env`, as it is now. */
  env?: Record<string, string | undefined>;
  /** The Pi to run workers on, unless `DEPUTY_PI` names another. */
  pi?: string;
  /** Callers take turns in the queues. Default: each `connect` is a caller of its own. */
  caller?: string;
  /** Whether the caller is a Pi in owner mode. */
  isOwner?: boolean;
  /** Whether the project at `cwd` is trusted, whatever Pi has saved. */
  trust?: boolean;
  /** With `false` a call fails where no service runs, instead of starting one. */
  startsService?: boolean;
}

export const newKey = (): string => `${Date.now().toString(36)}${Math.random().toString(36).slice(2)}`;

/** The calls that concern no single run: pools, models, agents, checkpoints and the service itself. */
export class SetupClient {
  protected readonly caller: Caller;
  protected readonly transport: Transport;

  constructor(options: ConnectOptions = {}) {
    const cwd = resolve(options.cwd ?? ".");
    const env = pick(options.env ?? process.env, () => true);
    this.caller = { id: options.caller ?? newKey(), cwd, env, pi: options.pi, isOwner: options.isOwner };
    const [, decision, folder] = /^(yes|no):(.+)/s.exec(env.DEPUTY_TRUST ?? "") ?? [];
    if (options.trust !== undefined) this.caller.trust = { folder: realpathSync.native(cwd), isTrusted: options.trust };
    else if (folder) this.caller.trust = { folder, isTrusted: decision === "yes" };
    this.transport = new Transport(
      options.agentDir ? resolve(cwd, options.agentDir) : agentDirOf(env, cwd),
      this.caller,
      options.startsService !== false,
    );
  }

  /** The config's bounds on an agent that delegates. */
  parentLimits(): Promise<ParentLimits> {
    return this.transport.call("parentLimits", {});
  }

  /** What the config says about owner mode, with its models resolved. */
  ownerSetup(): Promise<OwnerSetup> {
    return this.transport.call("ownerSetup", {});
  }

  /** Saves the files of this project as they are. */
  checkpoint(label: string): Promise<CheckpointListing> {
    return this.transport.call("checkpoint", { label });
  }

  checkpoints(): Promise<CheckpointListing[]> {
    return this.transport.call("checkpoints", {});
  }

  /** Puts the files back as a checkpoint has them, after taking one of the present. */
  restore(id: string, options: { dryRun?: boolean } = {}): Promise<Restored> {
    return this.transport.call("restore", { id, ...options });
  }

  pools(): Promise<PoolStatus[]> {
    return this.transport.call("pools", {});
  }

  /** For the dashboard: takes runs off the list of those that need a person, until they end or start again. */
  async dismiss(runs: string[]): Promise<void> {
    await this.transport.call("dismiss", { runs });
  }

  /** For the dashboard: for each word, the runs whose tasks hold it and are too long for their rows. */
  searchTasks(words: string[]): Promise<string[][]> {
    return this.transport.call("searchTasks", { words });
  }

  /** Each model's recent use, the daily budgets, and two weeks of spending. */
  trends(): Promise<Trends> {
    return this.transport.call("trends", {});
  }

  /** Takes effect at once, and lasts until the pool is reset. With `here` it replaces only this project's own limits. */
  changePool(name: string, change: PoolChange, { here }: { here?: boolean } = {}): Promise<PoolStatus[]> {
    return this.transport.call("changePool", { name, change, here });
  }

  /** With a name, makes that the preset of this project. `null` switches presets off. */
  preset(name?: string | null): Promise<Presets> {
    return this.transport.call("preset", { name });
  }

  models(): Promise<ModelListing[]> {
    return this.transport.call("models", {});
  }

  /** Chains skip a model that cannot use tools, for runs that need them. */
  async recordVerdict(model: string, tools: boolean): Promise<void> {
    await this.transport.call("recordVerdict", { model, tools });
  }

  stats(filter: KindFilter = {}): Promise<KindStats[]> {
    return this.transport.call("stats", filter);
  }

  agents(): Promise<Result<"agents">> {
    return this.transport.call("agents", {});
  }

  /** The agents and the models' aliases. */
  roster(): Promise<Roster> {
    return this.transport.call("roster", {});
  }

  /** Checks Pi, its logins, the config and the agents. */
  doctor(): Promise<Check[]> {
    return this.transport.call("doctor", {});
  }

  /** The machines of the cluster. */
  nodes(): Promise<NodeListing[]> {
    return this.transport.call("nodes", {});
  }

  /** Makes this machine a node, for as long as it is called every second or two. */
  serveNode(order: NodeOrder): Promise<NodeReport> {
    return this.transport.call("serveNode", order);
  }

  /** Does not start a service. */
  serviceStatus(): Promise<ServiceStatus> {
    return this.transport.call("status", {}, { ifNotRunning: { pid: null, hosts: [] } });
  }

  /** Runs that are working pause, and go on when the service next starts. */
  async stopService(options: { onlyIfIdle?: boolean } = {}): Promise<{ interrupted: number }> {
    const result = await this.transport.call("stop", options, { ifNotRunning: { interrupted: 0 } });
    // A stopping service refuses calls, so this one returns only once it has exited.
    await this.serviceStatus();
    return result;
  }
}

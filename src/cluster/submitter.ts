import { basename, relative } from "node:path";
import { DeputyError, messageOf } from "../core/errors.ts";
import type { Caller } from "../core/protocol/api.ts";
import type { NodeListing } from "../core/protocol/cluster.ts";
import type { Input } from "../core/run/plan.ts";
import { looksSecret, pick, type Variables } from "../core/variables.ts";
import { type Masker, maskerFor } from "../guard/secrets/masker.ts";
import { isEnvFile } from "../guard/secrets/secret-files.ts";
import type { Engine } from "../service/runs/lifecycle.ts";
import type { RunRecord } from "../service/runs/record.ts";
import { coalesce } from "../system/locks.ts";
import { commitNamed, commitOfCheckout, setBase, tipOf } from "../workspace/git/branch.ts";
import { type Repository, repositoryGit } from "../workspace/git/git.ts";
import type { Connection, Connections } from "./connections.ts";
import { limitsOf, poolsOn, spentBudgetOf } from "./limits.ts";
import { sendWorkspace } from "./packs.ts";
import { CHANNELS, digestOf, type JobInput, type JobUpdate, type Route } from "./protocol.ts";
import { listNodes, saveRoute, suits } from "./registry.ts";
import { RemoteRun, type Sender } from "./remote-run.ts";
import { refuseKnownSecrets, refuseSecretVariables, refuseUncommittedSecrets } from "./secrets.ts";

/** This machine as one that submits runs. */
export class Submitter implements Sender {
  readonly engine: Engine;
  readonly machine: string;
  readonly #links: Connections;
  /** By the id of the run. */
  readonly #errands = new Map<string, RemoteRun>();
  readonly #followed = new WeakSet<Connection>();
  #isTicking = false;

  constructor(engine: Engine, links: Connections) {
    this.engine = engine;
    this.machine = links.machine;
    this.#links = links;
  }

  attend(record: RunRecord): void {
    const errand = new RemoteRun(this, record);
    errand.pulse.waitingFor = "a node";
    this.#errands.set(record.id, errand);
    this.engine.pulses.set(record.id, errand.pulse);
    void errand.sync();
  }

  has(errand: RemoteRun): boolean {
    return this.#errands.get(errand.record.id) === errand;
  }

  release(errand: RemoteRun): boolean {
    return this.has(errand) && this.engine.pulses.delete(errand.record.id) && this.#errands.delete(errand.record.id);
  }

  async forward(record: RunRecord, urgent?: string): Promise<void> {
    const errand = this.#errands.get(record.id);
    if (!errand) return;
    if (urgent) errand.urgentSteers.add(urgent);
    const syncing = errand.sync();
    if (!this.engine.dispatcher.config.cluster?.url) return await syncing;
    try {
      await this.linkFor(record).server.patiently(syncing);
      if (errand.trouble && this.has(errand)) throw new Error(errand.trouble);
    } catch (error) {
      throw new DeputyError(
        `This is stored for run ${record.id}, and is sent when the server can take it. ${messageOf(error)}`,
        "service",
      );
    }
  }

  close(): void {
    this.#errands.clear();
  }

  linkFor({ plan }: RunRecord): Connection {
    const link = this.#links.configured(plan.remote?.ca);
    if (this.#followed.has(link)) return link;
    this.#followed.add(link);
    link.server.listen(CHANNELS.home(this.machine), (text) => this.#hear(JSON.parse(text)));
    link.server.messages.on("back", () => {
      for (const errand of this.#errands.values()) void errand.sync();
    });
    return link;
  }

  routeOf(record: RunRecord): { name: string; route: Route } {
    const { chain, escalation = [], remote, pool, project } = record.plan;
    const [own, all] = [chain, [...chain, ...escalation]].map((choices) => choices.map(({ model }) => model));
    const needs = { label: remote?.label, chain: own ?? [], models: [...new Set(all)], pool };
    const limits = limitsOf(this.engine, this.engine.dispatcher.config, record);
    return {
      name: `runs-${digestOf([this.machine, project?.path, needs])}`,
      route: { ...needs, limits, usedAt: Date.now() },
    };
  }

  async admit(record: RunRecord, caller: Caller, task: string, inputs: Input[]): Promise<Input[]> {
    const masker = this.#maskerFor(record, caller.env);
    refuseSecretVariables(record.secretVariables);
    refuseKnownSecrets(masker, JSON.stringify([task, record.plan, record.variables]), "The task");
    for (const input of inputs) {
      if ("text" in input) refuseKnownSecrets(masker, input.text, input.path);
      if ("original" in input) refuseKnownSecrets(masker, input.original.text, record.plan.rewrite ?? "");
    }
    const link = this.linkFor(record);
    if (record.after.length === 0) await link.server.patiently(this.sendWorkspace(record, caller.env));
    // The nodes must know what this machine has spent before they spend more.
    await link.server.patiently(link.spending.exchange());
    return inputs.map((input) => ("conversation" in input ? masker.maskAll(input) : input));
  }

  refuseSecrets(record: RunRecord, caller: Caller, text: string, env: Variables = {}): void {
    refuseSecretVariables(Object.keys(pick(env, looksSecret)));
    refuseKnownSecrets(this.#maskerFor(record, caller.env), JSON.stringify([text, env]), "The message");
  }

  async sendWorkspace(
    record: RunRecord,
    env = this.engine.environments.get(record.id)?.caller.env ?? record.gitEnv,
  ): Promise<JobInput["workspace"]> {
    const { worktree, plan, gitEnv } = record;
    if (!worktree) return undefined;
    const { server } = this.linkFor(record);
    const { repository } = worktree;
    const { root, commonDir } = repository;
    const git = repositoryGit(repository, gitEnv);
    if (!worktree.base) await setBase(worktree, await baseOf(repository, plan.base, gitEnv), gitEnv);
    const { base = "" } = worktree;
    const tip = record.attempt > 1 ? ((await tipOf(worktree, gitEnv)) ?? base) : base;
    const snapshot = { project: digestOf([this.machine, commonDir]), base, tip };
    const inspect = (): Promise<void> => refuseUncommittedSecrets(this.#maskerFor(record, env), git, base);
    await coalesce(`${server.name} ${digestOf(snapshot)}`, () => sendWorkspace(server.redis, git, snapshot, inspect));
    return { ...snapshot, folder: relative(root, plan.cwd) };
  }

  /** Tries again what failed, sends changed limits, and works out why each queued run waits. */
  async tick(): Promise<void> {
    const errands = [...this.#errands.values()];
    for (const errand of errands) if (errand.trouble || errand.record.order === "cancel") void errand.sync();
    const [first] = errands;
    if (!first) return;
    const { server, spending } = this.linkFor(first.record);
    for (const { pulse, trouble } of errands) {
      if (trouble ?? server.trouble) pulse.waitingFor = server.trouble ?? `another try: ${trouble}`;
    }
    if (this.#isTicking || server.trouble) return;
    this.#isTicking = true;
    try {
      const [nodes] = await Promise.all([listNodes(server), spending.exchange()]);
      const sound = errands.filter((errand) => this.has(errand) && !errand.trouble && errand.record.away);
      for (const [queue = "", alike] of Map.groupBy(sound, ({ record }) => record.away?.queue)) {
        const { name, route } = this.routeOf((alike.at(-1) as RemoteRun).record);
        if (name === queue) await saveRoute(server, queue, route);
        const waitingFor = this.#holdOn(route, nodes);
        for (const { record, pulse } of alike) if (record.status.state === "queued") pulse.waitingFor = waitingFor;
      }
    } finally {
      this.#isTicking = false;
    }
  }

  #holdOn(route: Route, nodes: NodeListing[]): string {
    const suitable = nodes.filter((node) => suits(node, route) && !node.draining);
    const needs = [route.label && `the label ${route.label}`, ...route.models].filter(Boolean).join(" and ");
    if (suitable.length === 0) return `a node that has ${needs}: none has joined`;
    const spent = spentBudgetOf(route, this.engine.dispatcher.scheduler.capacity);
    if (spent) return `tomorrow: ${spent}`;
    const limited = poolsOn(route, route.chain[0] ?? "").find(({ runs }) => runs);
    return limited && suitable.some(({ working, runs }) => working < runs)
      ? `a free slot in the cluster's pool ${limited.name}`
      : "a node that has room for it";
  }

  #hear({ job, pulse }: JobUpdate): void {
    const errand = this.#errands.get(job.split("-")[1] ?? "");
    if (!pulse) void errand?.sync();
    else if (errand?.record.away?.job === job)
      Object.assign(errand.pulse, {
        waitingFor: pulse.waitingFor,
        draft: pulse.draft,
        lastHeardAt: Date.now() - pulse.quietForMs,
      });
  }

  #maskerFor({ plan }: RunRecord, env: Variables): Masker {
    const { url = "" } = this.engine.dispatcher.config.cluster ?? {};
    return maskerFor(this.engine.workshop.paths.agentDir, plan.cwd, { ...env, "cluster.url": url });
  }
}

/** What is uncommitted in an env file stays on this machine. */
async function baseOf(repository: Repository, revision: string | undefined, env: Variables): Promise<string> {
  if (revision !== undefined) return await commitNamed(repository, revision, env);
  const isSecret = (path: string): boolean => isEnvFile(basename(path));
  const commit = (): ReturnType<typeof commitOfCheckout> =>
    commitOfCheckout(repository, env, { keepsBack: isSecret, leavesOut: isSecret });
  return (await coalesce(`remote base ${repository.root}`, commit)).commit;
}

import { basename, relative } from "node:path";
import { DeputyError, messageOf } from "../core/errors.ts";
import type { Caller } from "../core/protocol/api.ts";
import type { NodeListing } from "../core/protocol/cluster.ts";
import type { Input, Plan } from "../core/run/plan.ts";
import { looksSecret, pick, type Variables } from "../core/variables.ts";
import { type Masker, maskerFor } from "../guard/secrets/masker.ts";
import { isEnvFile } from "../guard/secrets/secret-files.ts";
import { saveForTravel } from "../service/reservations/reserve.ts";
import type { DraftRun, Execution, Job } from "../service/runs/executor.ts";
import type { RunRecord } from "../service/runs/record.ts";
import { needsSandbox } from "../service/runs/requirements.ts";
import type { Services } from "../service/services.ts";
import { extraCertificatesOf } from "../system/locations.ts";
import { coalesce } from "../system/locks.ts";
import { commitNamed, commitOfCheckout, setBase, tipOf, type Worktree } from "../workspace/git/branch.ts";
import { type Repository, repositoryGit } from "../workspace/git/git.ts";
import type { Connection, Connections } from "./connections.ts";
import { limitsOf, poolsOn, spentBudgetOf } from "./limits.ts";
import { sendWorkspace } from "./packs.ts";
import { CHANNELS, digestOf, type JobInput, type JobUpdate, type Route } from "./protocol.ts";
import { listNodes, saveRoute, suits } from "./registry.ts";
import { RemoteRun, type RunOwner } from "./remote-run.ts";
import { packReservedFiles } from "./reserved-files.ts";
import { refuseKnownSecrets, refuseSecretVariables, refuseUncommittedSecrets } from "./secrets.ts";

/** Sends this machine's remote runs to the cluster, and follows them. */
export class Submitter implements RunOwner {
  readonly parts: Services;
  readonly machine: string;
  readonly #connections: Connections;
  /** By the id of the run. */
  readonly #remoteRuns = new Map<string, RemoteRun>();
  readonly #followed = new WeakSet<Connection>();
  #isTicking = false;

  constructor(parts: Services, connections: Connections) {
    this.parts = parts;
    this.machine = connections.machine;
    this.#connections = connections;
  }

  get size(): number {
    return this.#remoteRuns.size;
  }

  start(job: Job): Execution {
    const run = new RemoteRun(this, job);
    this.#remoteRuns.set(job.record.id, run);
    void run.sync();
    return { activity: () => run.activity, sync: (urgent) => this.#deliver(run, urgent) };
  }

  has(run: RemoteRun): boolean {
    return this.#remoteRuns.get(run.record.id) === run;
  }

  release(run: RemoteRun): void {
    this.#remoteRuns.delete(run.record.id);
  }

  /** Resolves when the server has the run and all that it has been told. */
  async #deliver(run: RemoteRun, urgent?: string): Promise<void> {
    if (urgent) run.urgentSteers.add(urgent);
    const syncing = run.sync();
    if (!this.parts.dispatcher.config.cluster?.url) return await syncing;
    try {
      await this.connectionFor(run.record).server.failIfDown(syncing);
      if (run.problem && this.has(run)) throw new Error(run.problem);
    } catch (error) {
      throw new DeputyError(
        `This is stored for run ${run.record.id}, and is sent when the server can take it. ${messageOf(error)}`,
        "service",
      );
    }
  }

  close(): void {
    this.#remoteRuns.clear();
  }

  connectionFor({ plan }: RunRecord): Connection {
    const connection = this.#connections.configured(plan.remote?.ca);
    if (this.#followed.has(connection)) return connection;
    this.#followed.add(connection);
    connection.server.listen(CHANNELS.submitter(this.machine), (text) => this.#receive(JSON.parse(text)));
    connection.server.messages.on("reconnected", () => {
      for (const run of this.#remoteRuns.values()) void run.sync();
    });
    return connection;
  }

  routeOf(record: RunRecord): { name: string; route: Route } {
    const { chain, escalation = [], remote, pool, project } = record.plan;
    const [own, all] = [chain, [...chain, ...escalation]].map((choices) => choices.map(({ model }) => model));
    const needs = {
      label: remote?.label,
      chain: own ?? [],
      models: [...new Set(all)],
      pool,
      needsSandbox: needsSandbox(record.plan, record.worktree !== undefined),
    };
    const limits = limitsOf(this.parts.settings, this.parts.dispatcher.config, record);
    return {
      name: `runs-${digestOf([this.machine, project?.path, needs])}`,
      route: { ...needs, limits, usedAt: Date.now() },
    };
  }

  async admit(
    { worktree, task, inputs, ...draft }: DraftRun,
    caller: Caller,
  ): Promise<{ plan: Plan; inputs: Input[] }> {
    const plan = {
      ...draft.record.plan,
      remote: { ...draft.record.plan.remote, ca: extraCertificatesOf(caller) },
    };
    const record = { ...draft.record, plan };
    const masker = this.#maskerFor(record, caller.env);
    refuseSecretVariables(record.secretVariables);
    refuseKnownSecrets(masker, JSON.stringify([task, record.plan, record.variables]), "The task");
    for (const input of inputs) {
      if ("text" in input) refuseKnownSecrets(masker, input.text, input.path);
      if ("original" in input) refuseKnownSecrets(masker, input.original.text, record.plan.rewrite ?? "");
    }
    for (const { path, base64 } of packReservedFiles(record.reservedFiles ?? []))
      refuseKnownSecrets(masker, Buffer.from(base64, "base64").toString(), path);
    const connection = this.connectionFor(record);
    const removeFiles = worktree?.reserved && (await saveForTravel(this.parts, { ...record, worktree }));
    if (record.after.length === 0 && !record.plan.stack)
      await connection.server.failIfDown(this.sendWorkspace(record, worktree, caller.env));
    // The nodes must know what this machine has spent before they spend more.
    await connection.server.failIfDown(connection.spending.exchange());
    if (removeFiles) await removeFiles();
    return { plan, inputs: inputs.map((input) => ("conversation" in input ? masker.maskAll(input) : input)) };
  }

  checkMessage(record: RunRecord, caller: Caller, text: string, env: Variables = {}): void {
    refuseSecretVariables(Object.keys(pick(env, looksSecret)));
    refuseKnownSecrets(this.#maskerFor(record, caller.env), JSON.stringify([text, env]), "The message");
  }

  /** Uploads the commit that the run starts from. It sets the base of `worktree`, if that has none. */
  async sendWorkspace(
    record: RunRecord,
    worktree: Worktree | undefined,
    env: Variables,
  ): Promise<JobInput["workspace"]> {
    const { plan, gitEnv } = record;
    if (!worktree) return undefined;
    const { server } = this.connectionFor(record);
    const { repository } = worktree;
    const { root, commonDir } = repository;
    const git = repositoryGit(repository, gitEnv);
    if (!worktree.base) await setBase(worktree, await baseOf(repository, plan.base, gitEnv), gitEnv);
    if (plan.stack && !worktree.stacked) await this.#stack(record, worktree);
    const { base = "", stacked } = worktree;
    const tip = record.attempt > 1 || stacked || worktree.reserved ? ((await tipOf(worktree, gitEnv)) ?? base) : base;
    const snapshot = { project: digestOf([this.machine, commonDir]), base, tip };
    const inspect = async (): Promise<void> => {
      for (const commit of new Set([base, stacked?.on ?? base, tip]))
        await refuseUncommittedSecrets(this.#maskerFor(record, env), git, commit);
    };
    await coalesce(`${server.name} ${digestOf(snapshot)}`, () => sendWorkspace(server.redis, git, snapshot, inspect));
    return { ...snapshot, folder: relative(root, plan.cwd) };
  }

  /** Puts the work of earlier runs on the run's branch, and tells its worker. */
  async #stack(record: RunRecord, worktree: Worktree): Promise<void> {
    const { runs, workspaces } = this.parts;
    runs.emit(record, { type: "worktree", worktree });
    const notes = await workspaces
      .useWorktree(record, (workspace) => workspace.stackOnBranch())
      .finally(() => workspaces.tidy(record));
    Object.assign(worktree, record.worktree);
    if (notes.length > 0)
      runs.emit(record, { type: "message", id: `stack-${record.attempt}`, text: notes.join("\n\n") });
  }

  /** Tries again what failed, sends changed limits, and works out why each queued run waits. */
  async tick(): Promise<void> {
    const remoteRuns = [...this.#remoteRuns.values()];
    for (const run of remoteRuns) if (run.problem || run.record.order === "cancel") void run.sync();
    const [first] = remoteRuns;
    if (!first) return;
    const { server, spending } = this.connectionFor(first.record);
    for (const { activity, problem } of remoteRuns) {
      if (problem ?? server.problem) activity.waitingFor = server.problem ?? `another try: ${problem}`;
    }
    if (this.#isTicking || server.problem) return;
    this.#isTicking = true;
    try {
      const [nodes] = await Promise.all([listNodes(server), spending.exchange()]);
      const dispatched = remoteRuns.filter((run) => this.has(run) && !run.problem && run.assignment);
      for (const [queue = "", alike] of Map.groupBy(dispatched, ({ assignment }) => assignment?.queue)) {
        const { name, route } = this.routeOf((alike.at(-1) as RemoteRun).record);
        if (name === queue) await saveRoute(server, queue, route);
        const waitingFor = this.#waitingFor(route, nodes);
        for (const { record, activity } of alike)
          if (record.status.state === "queued" && !activity.pause) activity.waitingFor = waitingFor;
      }
    } finally {
      this.#isTicking = false;
    }
  }

  #waitingFor(route: Route, nodes: NodeListing[]): string {
    const suitable = nodes.filter((node) => suits(node, route) && !node.draining);
    const sandbox = route.needsSandbox && nodes.some((node) => node.lacksSandbox) && "a sandbox";
    const needs = [route.label && `the label ${route.label}`, sandbox, ...route.models].filter(Boolean).join(" and ");
    if (suitable.length === 0) return `a node that has ${needs}: none has joined`;
    const spent = spentBudgetOf(route, this.parts.dispatcher.scheduler.capacity);
    if (spent) return `tomorrow: ${spent}`;
    const limited = poolsOn(route, route.chain[0] ?? "").find(({ runs }) => runs);
    return limited && suitable.some(({ working, runs }) => working < runs)
      ? `a free slot in the cluster's pool ${limited.name}`
      : "a node that has room for it";
  }

  #receive({ job, activity }: JobUpdate): void {
    const run = this.#remoteRuns.get(job.split("-")[1] ?? "");
    if (!activity) void run?.sync();
    else if (run?.assignment?.job === job)
      Object.assign(run.activity, {
        waitingFor: activity.waitingFor,
        pause: activity.pause,
        draft: activity.draft,
        lastHeardAt: Date.now() - activity.quietForMs,
      });
  }

  #maskerFor({ plan }: RunRecord, env: Variables): Masker {
    const { url = "" } = this.parts.dispatcher.config.cluster ?? {};
    return maskerFor(this.parts.paths.agentDir, plan.cwd, { ...env, "cluster.url": url });
  }
}

/** What is uncommitted in an env file stays on this machine. */
async function baseOf(repository: Repository, revision: string | undefined, env: Variables): Promise<string> {
  if (revision !== undefined) return await commitNamed(repository, revision, env);
  const isSecret = (path: string): boolean => isEnvFile(basename(path));
  const commit = (): ReturnType<typeof commitOfCheckout> =>
    commitOfCheckout(repository, env, { keepsAtHead: isSecret, leavesOut: isSecret });
  return (await coalesce(`remote base ${repository.root}`, commit)).commit;
}

import { randomUUID } from "node:crypto";
import { globSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { DeputyError, messageOf } from "../core/errors.ts";
import type { Caller } from "../core/protocol/api.ts";
import type { NodeListing, NodeOrder, NodeReport } from "../core/protocol/cluster.ts";
import { ACCOUNT_FAULTS } from "../core/run/failure.ts";
import { plural } from "../core/text/text.ts";
import { cleanRuns } from "../service/cleanup/clean.ts";
import { catalogueOf } from "../service/hosts/catalogue.ts";
import { requireSandbox, userGuardOf } from "../service/runs/requirements.ts";
import type { Services } from "../service/services.ts";
import { steadyNow } from "../system/clock.ts";
import { coalesce } from "../system/locks.ts";
import type { Connection } from "./connections.ts";
import { jobsFolderOf } from "./import-job.ts";
import { PoolSlots, poolsOn } from "./limits.ts";
import { NodeJob } from "./node-job.ts";
import { WORKSPACE_SECONDS } from "./packs.ts";
import { CHANNELS, KEYS, type Route } from "./protocol.ts";
import { announceNode, dropRouteIfEmpty, listNodes, listRoutes, suits } from "./registry.ts";

/** A busy node asks a little later, so that work spreads over the idle ones first. */
const YIELD_MS = 20;
const TICKS_TO_SHARE_SPENDING = 5;
const TICKS_TO_TIDY = 60;
const PAUSE_MS = 10_000;
const ROUTE_IDLE_MS = 10 * 60_000;

/** Takes jobs from the cluster's queues, while `deputy node` runs on this machine. */
export class Node {
  order: NodeOrder;
  readonly connection: Connection;
  readonly #id = randomUUID();
  readonly #parts: Services;
  readonly #caller: Caller;
  readonly #jobs = new Map<NodeJob, Promise<void>>();
  readonly #news: string[] = [];
  readonly #stopListening: (() => void)[] = [];
  #models: string[] = [];
  #lacksSandbox = false;
  #routes = new Map<string, Route>();
  #turn = 0;
  #pausedUntil = 0;
  #ticks = 0;
  #isTicking = false;
  #wasDisconnected = false;

  constructor(parts: Services, connection: Connection, caller: Caller, order: NodeOrder) {
    this.#parts = parts;
    this.connection = connection;
    this.#caller = caller;
    this.order = order;
  }

  async join(): Promise<void> {
    const { server, spending } = this.connection;
    await Promise.all([this.#findAbilities(), server.failIfDown(spending.exchange())]);
    if (this.#models.length === 0)
      throw new DeputyError("Pi has no login here, so this machine could take no run. Start pi and enter /login.");
    await this.#removeLeftovers();
    await server.failIfDown(this.#announce(true));
    const readOrders = (job?: string): void => {
      for (const nodeJob of this.#jobs.keys())
        if (!job || nodeJob.job === job) nodeJob.readOrders().catch(console.error);
    };
    this.#stopListening.push(
      server.listen(CHANNELS.queues, (name) => name.startsWith("runs-") && this.#takeJobs()),
      server.listen(CHANNELS.orders, readOrders),
      server.listen("reconnected", readOrders),
    );
    const { name, runs, labels } = this.order;
    const labelled = labels.length > 0 ? `, and the labels ${labels.join(", ")}` : "";
    this.#news.push(
      `${name} has joined ${server.name} with room for ${plural(runs, "run")}, ${plural(this.#models.length, "model")}${labelled}`,
    );
    this.#takeJobs();
  }

  report(): NodeReport {
    return { working: this.#jobs.size, news: this.#news.splice(0) };
  }

  async tick(): Promise<void> {
    const { server, spending } = this.connection;
    if (this.#wasDisconnected !== Boolean(server.problem))
      this.#news.push(server.problem ? `Waiting for ${server.problem}` : "The server is back");
    this.#wasDisconnected = Boolean(server.problem);
    for (const nodeJob of this.#jobs.keys()) nodeJob.tick();
    if (this.#isTicking || this.#wasDisconnected) return;
    this.#isTicking = true;
    try {
      this.#takeJobs();
      if (++this.#ticks % TICKS_TO_SHARE_SPENDING === 0) await spending.exchange();
      const isTidying = this.#ticks % TICKS_TO_TIDY === 0;
      if (isTidying) await this.#tidy();
      await this.#announce(isTidying);
    } finally {
      this.#isTicking = false;
    }
  }

  /** Leaves the cluster. The node's runs go back to the queue at once. */
  async leave(): Promise<void> {
    this.order = { ...this.order, state: "leaving" };
    for (const stop of this.#stopListening.splice(0)) stop();
    this.connection.server.redis.del(KEYS.node(this.#id)).catch(() => {});
    await Promise.all([...this.#jobs].map(([nodeJob, running]) => nodeJob.leave().then(() => running)));
  }

  get #hasRoom(): boolean {
    return (
      this.order.state === "serving" &&
      steadyNow() >= this.#pausedUntil &&
      this.#jobs.size < this.order.runs &&
      !this.#parts.dispatcher.scheduler.capacity.shortage
    );
  }

  async #announce(isChanged: boolean): Promise<void> {
    const { name, labels, runs, state } = this.order;
    const listing = {
      name,
      labels,
      runs,
      models: this.#models,
      lacksSandbox: this.#lacksSandbox,
      working: this.#jobs.size,
      draining: state !== "serving",
      failing: this.#failing(),
    };
    if (state !== "leaving") await announceNode(this.connection.server, this.#id, listing, isChanged);
  }

  async #findAbilities(): Promise<void> {
    const { paths } = this.#parts;
    this.#models = (await catalogueOf(this.#parts, this.#caller, paths.state)).map(({ model }) => model);
    const place = { guard: userGuardOf(paths), cwd: paths.state };
    const lead = "This node takes no run that needs a sandbox.";
    const lack = await requireSandbox(paths, place, this.#caller.env, lead).then(() => "", messageOf);
    if (lack && !this.#lacksSandbox) this.#news.push(lack);
    this.#lacksSandbox = lack !== "";
  }

  /** Takes one job from each queue in turn, for as long as there is room. */
  #takeJobs(): void {
    const { server } = this.connection;
    coalesce(`take jobs ${this.#id}`, async () => {
      if (this.order.state === "leaving") return;
      const routes = await listRoutes(server);
      for (const name of this.#routes.keys()) if (!routes.has(name)) server.closeQueue(name);
      this.#routes = routes;
      const own = { labels: this.order.labels, models: this.#models, lacksSandbox: this.#lacksSandbox };
      const open = [...routes].filter(([, route]) => suits(own, route));
      for (const [name] of open) server.queue(name).isWatched = true;
      while (open.length > 0 && this.#hasRoom) {
        if (this.#jobs.size > 0) await sleep((YIELD_MS * this.#jobs.size) / this.order.runs);
        const place = this.#turn++ % open.length;
        if (!(await this.#take(...(open[place] as [string, Route])))) open.splice(place, 1);
      }
    }).catch(console.error);
  }

  async #take(name: string, route: Route): Promise<boolean> {
    const { server } = this.connection;
    const jobs = server.queue(name);
    if ((await jobs.queue.getWaitingCount()) === 0 || (await this.#lacksLoginFor(route))) return false;
    const slots = new PoolSlots(server);
    const choice = await this.#takeSlots(route, slots);
    const locked = choice === undefined ? undefined : await jobs.take();
    if (!locked || choice === undefined || !this.#hasRoom)
      return await Promise.all([slots.release(false), locked?.release()]).then(() => false);

    const context = {
      ...this.connection,
      parts: this.#parts,
      caller: this.#caller,
      node: this.order.name,
      locked,
      slots,
      choice,
    };
    const nodeJob = new NodeJob({
      ...context,
      route: () => this.#routes.get(name) ?? route,
      log: (text) => this.#news.push(text),
      lacksLogin: () => this.#lacksLoginFor(route),
      pauseAfterFailure: () => this.#pauseAfterFailure(route),
    });
    const running = nodeJob.run().then(() => {
      this.#jobs.delete(nodeJob);
      this.#takeJobs();
    });
    this.#jobs.set(nodeJob, running);
    return true;
  }

  /** The place in the chain of the first model that has budget, and a slot here and in the cluster's pools. */
  async #takeSlots(route: Route, slots: PoolSlots): Promise<number | undefined> {
    const { capacity } = this.#parts.dispatcher.scheduler;
    for (const [choice, model] of route.chain.entries()) {
      const pools = poolsOn(route, model);
      const own = capacity.poolsIn(undefined).filter((pool) => pool.covers({ model, pool: route.pool }));
      if (capacity.spentBudget([...pools, ...own])) continue;
      if (capacity.runLimitReached(own)) return undefined;
      const full = await slots.tryFor(pools);
      if (!full?.spill || !full.byModel) return full ? undefined : choice;
    }
    return undefined;
  }

  #failing(): string[] {
    const { models } = this.#parts.dispatcher.scheduler.capacity;
    return [...models]
      .filter(([, health]) => ACCOUNT_FAULTS.includes(health.cooldown(steadyNow())?.cause ?? ""))
      .map(([model]) => model);
  }

  /** A node with a bad login fails runs quickly, and would so take most of the queue from those that can do them. */
  async #lacksLoginFor(route: Route): Promise<boolean> {
    const failsAll = (failing: string[]): boolean => route.chain.every((model) => failing.includes(model));
    if (!failsAll(this.#failing())) return false;
    await this.#announce(false);
    return (await this.#nodesFor(route)).some(({ failing }) => !failsAll(failing));
  }

  /** After this node could not set a run up, it leaves the queue to other nodes for a while. False if there are none. */
  async #pauseAfterFailure(route: Route): Promise<boolean> {
    const hasOthers = (await this.#nodesFor(route)).length > 1;
    if (hasOthers) this.#pausedUntil = steadyNow() + PAUSE_MS;
    return hasOthers;
  }

  async #nodesFor(route: Route): Promise<NodeListing[]> {
    return (await listNodes(this.connection.server)).filter((node) => suits(node, route) && !node.draining);
  }

  async #tidy(): Promise<void> {
    await this.#findAbilities();
    for (const [name, route] of this.#routes)
      if (Date.now() - route.usedAt > ROUTE_IDLE_MS) await dropRouteIfEmpty(this.connection.server, name, route);
  }

  /** Removes the runs that a crash left, whose jobs have gone on elsewhere, and the copies of idle projects. */
  async #removeLeftovers(): Promise<void> {
    const { runs, paths } = this.#parts;
    const folder = jobsFolderOf(paths);
    const kept = new Set<string | undefined>();
    for (const { id, status, origin, worktree } of runs.store.outstanding(folder).map((id) => runs.get(id))) {
      const isLeftOver = origin === folder && status.state === "ended" && status.verdict.endReason === "node-lost";
      if (isLeftOver) await cleanRuns(this.#parts, this.#caller, { run: id, discard: true });
      else kept.add(worktree?.repository.root);
    }
    for (const copy of globSync("*", { cwd: folder }).map((name) => join(folder, name))) {
      if (!kept.has(copy) && Date.now() - statSync(copy).mtimeMs > WORKSPACE_SECONDS * 1000)
        rmSync(copy, { recursive: true, force: true });
    }
  }
}

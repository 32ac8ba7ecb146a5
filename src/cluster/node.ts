import { randomUUID } from "node:crypto";
import { globSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { DeputyError } from "../core/errors.ts";
import type { Caller } from "../core/protocol/api.ts";
import type { NodeListing, NodeOrder, NodeReport } from "../core/protocol/cluster.ts";
import { plural } from "../core/text/text.ts";
import { clean } from "../service/cleanup/clean.ts";
import { catalogueOf } from "../service/hosts/catalogue.ts";
import type { Engine } from "../service/runs/lifecycle.ts";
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
const REST_MS = 10_000;
const OWN_FAULTS = ["auth", "quota", "no-model"];
const ROUTE_IDLE_MS = 10 * 60_000;

/** This machine as one that takes runs. */
export class Node {
  order: NodeOrder;
  readonly link: Connection;
  readonly #id = randomUUID();
  readonly #engine: Engine;
  readonly #caller: Caller;
  readonly #guests = new Map<NodeJob, Promise<void>>();
  readonly #news: string[] = [];
  readonly #stopListening: (() => void)[] = [];
  #models: string[] = [];
  #routes = new Map<string, Route>();
  #turn = 0;
  #restsUntil = 0;
  #ticks = 0;
  #isTicking = false;
  #wasCutOff = false;

  constructor(engine: Engine, link: Connection, caller: Caller, order: NodeOrder) {
    this.#engine = engine;
    this.link = link;
    this.#caller = caller;
    this.order = order;
  }

  async join(): Promise<void> {
    const { server, spending } = this.link;
    await Promise.all([this.#findModels(), server.patiently(spending.exchange())]);
    if (this.#models.length === 0)
      throw new DeputyError("Pi has no login here, so this machine could take no run. Start pi and enter /login.");
    await this.#sweep();
    await server.patiently(this.#announce(true));
    const readOrders = (job?: string): void => {
      for (const guest of this.#guests.keys()) if (!job || guest.job === job) guest.readOrders().catch(console.error);
    };
    this.#stopListening.push(
      server.listen(CHANNELS.queues, (name) => name.startsWith("runs-") && this.#look()),
      server.listen(CHANNELS.orders, readOrders),
      server.listen("back", readOrders),
    );
    const { name, runs, labels } = this.order;
    const labelled = labels.length > 0 ? `, and the labels ${labels.join(", ")}` : "";
    this.#news.push(
      `${name} has joined ${server.name} with room for ${plural(runs, "run")}, ${plural(this.#models.length, "model")}${labelled}`,
    );
    this.#look();
  }

  report(): NodeReport {
    return { working: this.#guests.size, news: this.#news.splice(0) };
  }

  async tick(): Promise<void> {
    const { server, spending } = this.link;
    if (this.#wasCutOff !== Boolean(server.trouble))
      this.#news.push(server.trouble ? `Waiting for ${server.trouble}` : "The server is back");
    this.#wasCutOff = Boolean(server.trouble);
    for (const guest of this.#guests.keys()) guest.tick();
    if (this.#isTicking || this.#wasCutOff) return;
    this.#isTicking = true;
    try {
      this.#look();
      if (++this.#ticks % TICKS_TO_SHARE_SPENDING === 0) await spending.exchange();
      const isTidying = this.#ticks % TICKS_TO_TIDY === 0;
      if (isTidying) await this.#tidy();
      await this.#announce(isTidying);
    } finally {
      this.#isTicking = false;
    }
  }

  /** Its runs go back to the queue at once. */
  async leave(): Promise<void> {
    this.order = { ...this.order, state: "leaving" };
    for (const stop of this.#stopListening.splice(0)) stop();
    this.link.server.redis.del(KEYS.node(this.#id)).catch(() => {});
    await Promise.all([...this.#guests].map(([guest, stay]) => guest.leave().then(() => stay)));
  }

  get #hasRoom(): boolean {
    return (
      this.order.state === "serving" &&
      Date.now() >= this.#restsUntil &&
      this.#guests.size < this.order.runs &&
      !this.#engine.dispatcher.scheduler.capacity.shortage
    );
  }

  async #announce(isChanged: boolean): Promise<void> {
    const { name, labels, runs, state } = this.order;
    const listing = {
      name,
      labels,
      runs,
      models: this.#models,
      working: this.#guests.size,
      draining: state !== "serving",
      failing: this.#failing(),
    };
    if (state !== "leaving") await announceNode(this.link.server, this.#id, listing, isChanged);
  }

  async #findModels(): Promise<void> {
    this.#models = (await catalogueOf(this.#engine.workshop, this.#caller, this.#engine.workshop.paths.state)).map(
      ({ model }) => model,
    );
  }

  /** Takes one job from each queue in turn, for as long as there is room. */
  #look(): void {
    const { server } = this.link;
    coalesce(`look ${this.#id}`, async () => {
      if (this.order.state === "leaving") return;
      const routes = await listRoutes(server);
      for (const name of this.#routes.keys()) if (!routes.has(name)) server.closeLine(name);
      this.#routes = routes;
      const open = [...routes].filter(([, route]) => suits({ labels: this.order.labels, models: this.#models }, route));
      for (const [name] of open) server.line(name).isWatched = true;
      while (open.length > 0 && this.#hasRoom) {
        if (this.#guests.size > 0) await sleep((YIELD_MS * this.#guests.size) / this.order.runs);
        const place = this.#turn++ % open.length;
        if (!(await this.#take(...(open[place] as [string, Route])))) open.splice(place, 1);
      }
    }).catch(console.error);
  }

  async #take(name: string, route: Route): Promise<boolean> {
    const { server } = this.link;
    const line = server.line(name);
    if ((await line.queue.getWaitingCount()) === 0 || (await this.#isUnfitFor(route))) return false;
    const seats = new PoolSlots(server);
    const choice = await this.#seat(route, seats);
    const held = choice === undefined ? undefined : await line.take();
    if (!held || choice === undefined || !this.#hasRoom)
      return await Promise.all([seats.leave(false), held?.giveBack()]).then(() => false);

    const visit = {
      ...this.link,
      engine: this.#engine,
      caller: this.#caller,
      node: this.order.name,
      held,
      seats,
      choice,
    };
    const guest = new NodeJob({
      ...visit,
      route: () => this.#routes.get(name) ?? route,
      say: (words) => this.#news.push(words),
      isUnfit: () => this.#isUnfitFor(route),
      stumble: () => this.#stumble(route),
    });
    const stay = guest.stay().then(() => {
      this.#guests.delete(guest);
      this.#look();
    });
    this.#guests.set(guest, stay);
    return true;
  }

  /** The place in the chain of the first model that has budget, and a slot here and in the cluster's pools. */
  async #seat(route: Route, seats: PoolSlots): Promise<number | undefined> {
    const { capacity } = this.#engine.dispatcher.scheduler;
    for (const [choice, model] of route.chain.entries()) {
      const pools = poolsOn(route, model);
      const own = capacity.poolsIn(undefined).filter((pool) => pool.covers({ model, pool: route.pool }));
      if (capacity.spentBudget([...pools, ...own])) continue;
      if (capacity.lackOfPlace(own)) return undefined;
      const full = await seats.tryFor(pools);
      if (!full?.spill || !full.byModel) return full ? undefined : choice;
    }
    return undefined;
  }

  #failing(): string[] {
    const { models } = this.#engine.dispatcher.scheduler.capacity;
    return [...models]
      .filter(([, health]) => OWN_FAULTS.includes(health.cooldown(Date.now())?.cause ?? ""))
      .map(([model]) => model);
  }

  /** A node with a bad login fails runs quickly, and would so take most of the queue from those that can do them. */
  async #isUnfitFor(route: Route): Promise<boolean> {
    const failsAll = (failing: string[]): boolean => route.chain.every((model) => failing.includes(model));
    if (!failsAll(this.#failing())) return false;
    await this.#announce(false);
    return (await this.#nodesFor(route)).some(({ failing }) => !failsAll(failing));
  }

  /** It could not set a run up. If other nodes might, it leaves the queue to them for a while. */
  async #stumble(route: Route): Promise<boolean> {
    const hasOthers = (await this.#nodesFor(route)).length > 1;
    if (hasOthers) this.#restsUntil = Date.now() + REST_MS;
    return hasOthers;
  }

  async #nodesFor(route: Route): Promise<NodeListing[]> {
    return (await listNodes(this.link.server)).filter((node) => suits(node, route) && !node.draining);
  }

  async #tidy(): Promise<void> {
    await this.#findModels();
    for (const [name, route] of this.#routes)
      if (Date.now() - route.usedAt > ROUTE_IDLE_MS) await dropRouteIfEmpty(this.link.server, name, route);
  }

  /** Removes the guests that a crash left, whose jobs have gone on elsewhere, and the copies of idle projects. */
  async #sweep(): Promise<void> {
    const { ledger, paths } = this.#engine.workshop;
    const folder = jobsFolderOf(paths);
    const kept = new Set<string | undefined>();
    for (const { id, status, origin, worktree } of ledger.store.outstanding(folder).map((id) => ledger.get(id))) {
      const isLeftOver = origin === folder && status.state === "ended" && status.verdict.endReason === "node-lost";
      if (isLeftOver) await clean(this.#engine, this.#caller, { run: id, discard: true });
      else kept.add(worktree?.repository.root);
    }
    for (const copy of globSync("*", { cwd: folder }).map((name) => join(folder, name))) {
      if (!kept.has(copy) && Date.now() - statSync(copy).mtimeMs > WORKSPACE_SECONDS * 1000)
        rmSync(copy, { recursive: true, force: true });
    }
  }
}

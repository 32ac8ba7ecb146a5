import { existsSync, readFileSync } from "node:fs";
import { isUsageError, messageOf } from "../core/errors.ts";
import type { Verdict } from "../core/run/run.ts";
import { unfinishedVerdict } from "../core/run/verdict.ts";
import { budgetFor } from "../service/attempts/attempt-spec.ts";
import type { Activity } from "../service/runs/executor.ts";
import type { Engine } from "../service/runs/lifecycle.ts";
import type { RunRecord } from "../service/runs/record.ts";
import { verdictOnRewrite } from "../service/runs/rewrites.ts";
import { CANCELLED } from "../service/runs/verdicts.ts";
import { coalesce } from "../system/locks.ts";
import { repositoryGit } from "../workspace/git/git.ts";
import type { Connection } from "./connections.ts";
import { readEntries, retrace, writeSession } from "./job-log.ts";
import { receiveChanges } from "./packs.ts";
import { CHANNELS, JOB_PARTS, type JobInput, type JobOrder, KEYS, type LogEntry, type Route } from "./protocol.ts";
import type { RedisServer } from "./redis-server.ts";
import { saveRoute } from "./registry.ts";

/** What an errand needs of the machine that it belongs to. */
export interface Sender {
  engine: Engine;
  machine: string;
  has(errand: RemoteRun): boolean;
  release(errand: RemoteRun): boolean;
  linkFor(record: RunRecord): Connection;
  routeOf(record: RunRecord): { name: string; route: Route };
  sendWorkspace(record: RunRecord): Promise<JobInput["workspace"]>;
}

type Away = NonNullable<RunRecord["away"]>;

/** One run that this machine has given to the cluster. Each step can be done again, so a crash or a sleep loses nothing. */
export class RemoteRun {
  readonly record: RunRecord;
  readonly pulse: Activity = {};
  readonly urgentSteers = new Set<string>();
  /** Why the last step failed. It is tried again. */
  trouble: string | undefined;
  readonly #home: Sender;
  readonly #sent = new Set<string>();
  #entriesRead = 0;
  #files: LogEntry["files"];

  constructor(home: Sender, record: RunRecord) {
    this.#home = home;
    this.record = record;
  }

  /** Brings the server up to date with the run, and the run with the server. It never rejects. */
  sync(): Promise<void> {
    return coalesce(`errand ${this.record.id}`, async () => {
      if (!this.#home.has(this)) return;
      try {
        await this.#step();
        this.trouble = undefined;
      } catch (error) {
        const { order, away, progress } = this.record;
        this.trouble = messageOf(error);
        if (order === "cancel" && this.#isBeyondReach()) this.#end(CANCELLED);
        else if (!away && isUsageError(error)) this.#end(unfinishedVerdict(progress, "prompt-rejected", this.trouble));
      }
    });
  }

  /** Otherwise a cancel waits for the server, so that the node really stops and its work comes back. */
  #isBeyondReach(): boolean {
    const { away, worktree } = this.record;
    const hasCluster = this.#home.engine.dispatcher.config.cluster?.url;
    return !away || !hasCluster || (worktree !== undefined && !existsSync(worktree.repository.commonDir));
  }

  async #step(): Promise<void> {
    const { record } = this;
    if (record.away?.end) return this.#end(record.away.end.verdict);
    if (!record.away && record.order === "cancel") return this.#end(CANCELLED);
    const { server, spending } = this.#home.linkFor(record);
    const away = record.away ?? (await this.#dispatch(server));
    await this.#sendOrders(server, away.job);
    // BullMQ refuses to remove a job that a live node holds.
    const isRemoved = record.order === "cancel" && (await server.line(away.queue).queue.remove(away.job)) === 1;
    const [entries, isKnown] = await Promise.all([
      readEntries(server.redis, away.job, this.#entriesRead),
      server.redis.exists(KEYS.job(away.job, "start")),
    ]);
    if (!isKnown && away.server !== server.name)
      throw new Error(`it is on ${away.server}, which cluster.url no longer names`);

    if (!this.#home.has(this)) return;
    let end: LogEntry["end"];
    for (const entry of entries) {
      this.#mirror(entry);
      end ??= entry.end;
      if (!end) this.#entriesRead++;
    }
    if (isRemoved) end ??= { verdict: CANCELLED, at: Date.now() };
    if (!isKnown) {
      const error =
        "The cluster's server has lost the run, and its changes since it was submitted. Turn on appendonly there, and resume it.";
      end ??= { verdict: { outcome: "failed", endReason: "internal-error", error }, at: Date.now() };
    }
    if (!end) return;

    if (isKnown) await this.#collectFiles(server, away);
    await spending.exchange();
    away.end = end;
    this.#home.engine.workshop.ledger.save(record);
    server.redis.unlink(JOB_PARTS.map((part) => KEYS.job(away.job, part))).catch(() => {});
    this.#end(end.verdict);
  }

  async #dispatch(server: RedisServer): Promise<Away> {
    const { record } = this;
    const { id, plan, variables, attempt, cause, inbox, progress } = record;
    const { machine, engine } = this.#home;
    const { ledger } = engine.workshop;
    const workspace = await this.#home.sendWorkspace(record);
    const { session } = ledger.folderOf(id);
    const start: JobInput = {
      ...{ id, variables, attempt, cause, inbox, progress, workspace },
      plan: { ...plan, budget: budgetFor(engine.workshop, plan) },
      home: machine,
      task: ledger.store.task(id),
      inputs: ledger.store.attachments(id),
      earlier: ledger.store.earlierResults(id),
      session: existsSync(session) ? readFileSync(session, "utf8") : "",
    };
    const job = `${machine}-${id}-${attempt}`;
    const { name: queue, route } = this.#home.routeOf(record);
    await server.redis.set(KEYS.job(job, "start"), JSON.stringify(start), "NX");
    await server.line(queue).queue.add("run", {}, { jobId: job });
    await saveRoute(server, queue, route);
    server.line(queue).announce();
    record.away = { server: server.name, queue, job, tip: workspace?.tip };
    ledger.save(record);
    return record.away;
  }

  async #sendOrders(server: RedisServer, job: string): Promise<void> {
    const { inbox, order, progress } = this.record;
    const steers = inbox.map(({ id, text }, index): [string, JobOrder] => [
      id,
      { type: "steer", place: progress.seq + index / inbox.length, text, now: this.urgentSteers.has(id) },
    ]);
    const unsent = [...steers, ...(order ? [[order, { type: order }] as const] : [])].filter(
      ([id]) => !this.#sent.has(id),
    );
    if (unsent.length === 0) return;
    await server.redis.hset(
      KEYS.job(job, "orders"),
      Object.fromEntries(unsent.map(([id, one]) => [id, JSON.stringify(one)])),
    );
    for (const [id] of unsent) this.#sent.add(id);
    server.tell(CHANNELS.orders, job);
  }

  #mirror({ events, session, files = this.#files }: LogEntry): void {
    const { record } = this;
    const { ledger } = this.#home.engine.workshop;
    writeSession(ledger.folderOf(record.id).session, session);
    this.#files = files;
    for (const event of events) {
      const { seq, at, ...body } = event;
      const isNew = seq > (record.progress.remoteSeq ?? 0);
      // After a restart the record can be behind its own events.
      if (!("attempt" in event) || event.attempt >= record.attempt) retrace(record, event);
      if (isNew) ledger.note(record, body, { at, remoteSeq: seq });
      if (isNew && event.type === "ended") {
        const { outcome, endReason, error } = event;
        ledger.closeAttempt(record, { outcome, endReason, error }, false);
      }
      if (event.type === "delivered") record.inbox = record.inbox.filter(({ id }) => id !== event.message);
    }
    if (events.length > 0) Object.assign(this.pulse, { lastHeardAt: Date.now(), draft: "", waitingFor: undefined });
  }

  async #collectFiles({ redis }: RedisServer, { job, tip: start = "" }: Away): Promise<void> {
    const { worktree, gitEnv } = this.record;
    if (!worktree?.base || this.#files === undefined) return;
    const { base, tip } = this.#files ?? { base: worktree.base, tip: worktree.base };
    const git = repositoryGit(worktree.repository, gitEnv);
    if (this.#files) await receiveChanges(redis, git, job, tip, start);
    const found = await git.commitOf(`refs/heads/${worktree.branch}`);
    if (found && found !== start && found !== tip) {
      const kept = `${worktree.branch}-${found.slice(0, 7)}`;
      await git.bytes(["update-ref", `refs/heads/${kept}`, found]);
      const text = `Someone moved ${worktree.branch} during the run. What it held is on the branch ${kept}.`;
      this.#home.engine.workshop.ledger.note(this.record, { type: "warning", text });
    }
    await git.bytes(["update-ref", "--create-reflog", `refs/heads/${worktree.branch}`, tip]);
    // A set-up command on the node moves the base of a run that has no changes yet.
    if (base !== worktree.base) this.record.changeSet = undefined;
    Object.assign(worktree, { base, saved: tip });
  }

  #end(verdict: Verdict): void {
    const { engine } = this.#home;
    if (this.#home.release(this))
      engine.endAttempt(this.record, verdictOnRewrite(engine.workshop.ledger, this.record, verdict));
  }
}

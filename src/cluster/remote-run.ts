import { existsSync, readFileSync } from "node:fs";
import { isUsageError, messageOf } from "../core/errors.ts";
import { unfinishedVerdict } from "../core/run/answer-verdict.ts";
import type { Verdict } from "../core/run/run.ts";
import type { Variables } from "../core/variables.ts";
import { budgetFor } from "../service/attempts/attempt-spec.ts";
import { warnOfOldBaseline } from "../service/reservations/baseline.ts";
import { CANCELLED } from "../service/runs/attempt-verdicts.ts";
import type { Activity, Job } from "../service/runs/executor.ts";
import type { RunRecord } from "../service/runs/record.ts";
import type { NewEvent } from "../service/runs/runs.ts";
import type { Services } from "../service/services.ts";
import { coalesce } from "../system/locks.ts";
import type { Worktree } from "../workspace/git/branch.ts";
import { repositoryGit } from "../workspace/git/git.ts";
import type { Connection } from "./connections.ts";
import { readEntries, writeSession } from "./job-log.ts";
import { receiveChanges } from "./packs.ts";
import { CHANNELS, JOB_PARTS, type JobInput, type JobOrder, KEYS, type LogEntry, type Route } from "./protocol.ts";
import type { RedisServer } from "./redis-server.ts";
import { saveRoute } from "./registry.ts";
import { applyFileChanges, packReservedFiles } from "./reserved-files.ts";

/** What a remote run needs of the machine that submitted it. */
export interface RunOwner {
  parts: Services;
  machine: string;
  has(run: RemoteRun): boolean;
  release(run: RemoteRun): void;
  connectionFor(record: RunRecord): Connection;
  routeOf(record: RunRecord): { name: string; route: Route };
  sendWorkspace(record: RunRecord, worktree: Worktree | undefined, env: Variables): Promise<JobInput["workspace"]>;
}

/** A run's job in the cluster, once the server has it. It is stored as the run's `executorState`. */
interface Assignment {
  server: string;
  queue: string;
  job: string;
  /** The commit that the job begins at. */
  tip?: string;
  /** How many entries of its log have had their changes to the note and the log copied. */
  copied?: number;
  end?: LogEntry["end"];
}

/** One run that this machine has given to the cluster. Each step can be done again, so a crash or a sleep loses nothing. */
export class RemoteRun {
  readonly record: RunRecord;
  readonly activity: Activity = { waitingFor: "a node" };
  readonly urgentSteers = new Set<string>();
  /** Why the last step failed. It is tried again. */
  problem: string | undefined;
  readonly #submitter: RunOwner;
  readonly #job: Job;
  readonly #sent = new Set<string>();
  #entriesRead = 0;
  #files: LogEntry["files"];

  constructor(submitter: RunOwner, job: Job) {
    this.#submitter = submitter;
    this.#job = job;
    this.record = job.record;
  }

  get assignment(): Assignment | undefined {
    return this.record.executorState as Assignment | undefined;
  }

  /** Brings the server up to date with the run, and the run with the server. It never rejects. */
  sync(): Promise<void> {
    return coalesce(`remote run ${this.record.id}`, async () => {
      if (!this.#submitter.has(this)) return;
      try {
        await this.#step();
        this.problem = undefined;
      } catch (error) {
        const { order, progress } = this.record;
        this.problem = messageOf(error);
        if (order === "cancel" && this.#isBeyondReach()) this.#end(CANCELLED);
        else if (!this.assignment && isUsageError(error))
          this.#end(unfinishedVerdict(progress, "prompt-rejected", this.problem));
      }
    });
  }

  /** Otherwise a cancel waits for the server, so that the node really stops and its work comes back. */
  #isBeyondReach(): boolean {
    const { worktree } = this.record;
    const hasCluster = this.#submitter.parts.dispatcher.config.cluster?.url;
    return !this.assignment || !hasCluster || (worktree !== undefined && !existsSync(worktree.repository.commonDir));
  }

  async #step(): Promise<void> {
    const { record } = this;
    if (this.assignment?.end) return this.#end(this.assignment.end.verdict);
    if (!this.assignment && record.order === "cancel") return this.#end(CANCELLED);
    const { server, spending } = this.#submitter.connectionFor(record);
    const assignment = this.assignment ?? (await this.#dispatch(server));
    await this.#sendOrders(server, assignment.job);
    // BullMQ refuses to remove a job that a live node holds.
    const isRemoved =
      record.order === "cancel" && (await server.queue(assignment.queue).queue.remove(assignment.job)) === 1;
    const [entries, isKnown] = await Promise.all([
      readEntries(server.redis, assignment.job, this.#entriesRead),
      server.redis.exists(KEYS.job(assignment.job, "start")),
    ]);
    if (!isKnown && assignment.server !== server.name)
      throw new Error(`it is on ${assignment.server}, which cluster.url no longer names`);

    if (entries.length > 0 && !record.progress.taskDelivered)
      await warnOfOldBaseline(this.#submitter.parts.workspaces, record).catch(console.error);

    if (!this.#submitter.has(this)) return;
    let end: LogEntry["end"];
    for (const entry of entries) {
      this.#copyEntry(entry);
      this.#copyReservedFiles(entry);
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

    if (isKnown) await this.#collectFiles(server, assignment);
    await spending.exchange();
    this.#submitter.parts.runs.emit(record, { type: "executor-state", state: { ...assignment, end } });
    server.redis.unlink(JOB_PARTS.map((part) => KEYS.job(assignment.job, part))).catch(() => {});
    this.#end(end.verdict);
  }

  async #dispatch(server: RedisServer): Promise<Assignment> {
    const { record } = this;
    const { machine, parts } = this.#submitter;
    const { runs } = parts;
    const worktree = record.worktree && { ...record.worktree };
    const workspace = await this.#submitter
      .sendWorkspace(record, worktree, this.#job.environment?.caller.env ?? record.gitEnv)
      .finally(() => worktree && runs.emit(record, { type: "worktree", worktree }));
    const { id, plan, variables, attempt, cause, inbox, progress } = record;
    const { session } = runs.folderOf(id);
    const start: JobInput = {
      ...{ id, variables, attempt, cause, inbox, progress, workspace },
      plan: { ...plan, budget: budgetFor(parts, plan) },
      home: machine,
      reservedFiles: record.reservedFiles && packReservedFiles(record.reservedFiles),
      task: runs.store.task(id),
      inputs: runs.store.attachments(id),
      earlier: runs.store.earlierResults(id),
      session: existsSync(session) ? readFileSync(session, "utf8") : "",
    };
    const job = `${machine}-${id}-${attempt}`;
    const { name: queue, route } = this.#submitter.routeOf(record);
    await server.redis.set(KEYS.job(job, "start"), JSON.stringify(start), "NX");
    await server.queue(queue).queue.add("run", {}, { jobId: job });
    await saveRoute(server, queue, route);
    server.queue(queue).announce();
    const assignment = { server: server.name, queue, job, tip: workspace?.tip };
    runs.emit(record, { type: "executor-state", state: assignment });
    return assignment;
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
    server.publish(CHANNELS.orders, job);
  }

  #copyEntry({ events, session, files = this.#files }: LogEntry): void {
    const { record } = this;
    const { runs } = this.#submitter.parts;
    writeSession(runs.folderOf(record.id).session, session);
    this.#files = files;
    for (const { seq, ...event } of events)
      if (seq > (record.progress.remoteSeq ?? 0)) runs.emit(record, { ...event, remoteSeq: seq });
    // A pause outlasts events such as a steer, and its node reports it only once.
    if (events.some(({ type }) => type === "started")) this.activity.pause = undefined;
    if (events.length > 0 && !this.activity.pause)
      Object.assign(this.activity, { lastHeardAt: Date.now(), draft: "", waitingFor: undefined });
  }

  /** The log is read from its start after a restart, and an append must not be done twice. */
  #copyReservedFiles({ reserved }: LogEntry): void {
    const { assignment, record } = this;
    if (!reserved || this.#entriesRead < (assignment?.copied ?? 0)) return;
    applyFileChanges(record.reservedFiles ?? [], reserved);
    const state = { ...assignment, copied: this.#entriesRead + 1 };
    this.#submitter.parts.runs.emit(record, { type: "executor-state", state });
  }

  async #collectFiles({ redis }: RedisServer, { job, tip: start = "" }: Assignment): Promise<void> {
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
      this.#submitter.parts.runs.emit(this.record, { type: "warning", text });
    }
    await git.bytes(["update-ref", "--create-reflog", `refs/heads/${worktree.branch}`, tip]);
    // A set-up command on the node moves the base of a run that has no changes yet.
    const reset: NewEvent[] = base === worktree.base ? [] : [{ type: "changes", changeSet: undefined }];
    this.#submitter.parts.runs.emit(
      this.record,
      { type: "worktree", worktree: { ...worktree, base, saved: tip } },
      ...reset,
    );
  }

  #end(verdict: Verdict): void {
    if (!this.#submitter.has(this)) return;
    this.#submitter.release(this);
    this.#job.onEnd(verdict, this.assignment?.end?.at);
  }
}

import { createReadStream, existsSync, statSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import type { RunEvent } from "../core/run/events.ts";
import type { ServiceContext } from "../service/context.ts";
import type { RunRecord } from "../service/runs/record.ts";
import type { Runs } from "../service/runs/runs.ts";
import { repositoryGit } from "../workspace/git/git.ts";
import { type IncomingJob, lastFilesOf } from "./import-job.ts";
import { sendChanges } from "./packs.ts";
import type { LogEntry } from "./protocol.ts";
import type { RedisServer } from "./redis-server.ts";

const MAY_HAVE_WRITTEN = /"toolName":"(?!(read|grep|find|ls)")/;

/** Gathers what a guest has done since its last save: first the events, then the session, then the files. */
export class JobSaver {
  readonly #ledger: Runs;
  readonly #workspaces: ServiceContext["workspaces"];
  readonly #server: RedisServer;
  readonly #record: RunRecord;
  readonly #arrival: IncomingJob;
  #events: RunEvent[] = [];
  #sessionBytes: number;
  #saved: { tip: string; tree?: string } | undefined;

  constructor({ ledger, workspaces }: ServiceContext, server: RedisServer, record: RunRecord, arrival: IncomingJob) {
    this.#ledger = ledger;
    this.#workspaces = workspaces;
    this.#server = server;
    this.#record = record;
    this.#arrival = arrival;
    this.#sessionBytes = statSync(ledger.folderOf(record.id).session, { throwIfNoEntry: false })?.size ?? 0;
    this.#saved = lastFilesOf(arrival.entries) ?? undefined;
  }

  /** The submitting machine has noted its own steers and wraps. */
  add(event: RunEvent): void {
    if (event.type !== "message" && event.type !== "wrap") this.#events.push(event);
  }

  /** Undefined if there is nothing new. */
  async next(): Promise<LogEntry | undefined> {
    const { status, plan } = this.#record;
    const all = this.#events.splice(0);
    const end = status.state === "ended" ? { verdict: status.verdict, at: status.endedAt } : undefined;
    const events = end ? all.filter((event) => event.type !== "ended" || event.attempt < this.#record.attempt) : all;
    const session = await this.#newSession();
    const hasWritten = plan.scope && MAY_HAVE_WRITTEN.test(session?.text ?? "");
    const files = end ? await this.#result() : hasWritten ? await this.#snapshot() : undefined;
    return events.length > 0 || session || end ? { events, session, files, end } : undefined;
  }

  async #newSession(): Promise<LogEntry["session"]> {
    const path = this.#ledger.folderOf(this.#record.id).session;
    if (!existsSync(path)) return undefined;
    const offset = statSync(path).size < this.#sessionBytes ? 0 : this.#sessionBytes;
    const bytes = await buffer(createReadStream(path, { start: offset }));
    const whole = bytes.lastIndexOf("\n") + 1;
    this.#sessionBytes = offset + whole;
    return whole > 0 ? { offset, text: bytes.toString("utf8", 0, whole) } : undefined;
  }

  async #snapshot(): Promise<LogEntry["files"]> {
    const base = this.#record.worktree?.base;
    const now = base && (await this.#workspaces.useWorktree(this.#record, (workspace) => workspace.snapshot()));
    if (!base || !now || now.tree === this.#saved?.tree) return undefined;
    await this.#send(now.commit, this.#saved?.tip);
    this.#saved = { tip: now.commit, tree: now.tree };
    return { base, tip: now.commit };
  }

  /** In one pack that needs no earlier save, so those never reach the user's repository. */
  async #result(): Promise<LogEntry["files"]> {
    const { worktree, changed } = this.#record;
    // The work could not be committed, so the last save stands.
    if (!worktree || !changed) return undefined;
    const { base, saved: tip } = worktree;
    if (!base || !tip) return null;
    await this.#send(tip);
    return { base, tip };
  }

  async #send(tip: string, needs?: string): Promise<void> {
    const { worktree, gitEnv } = this.#record;
    const { job, start } = this.#arrival;
    if (worktree)
      await sendChanges(
        this.#server.redis,
        repositoryGit(worktree.repository, gitEnv),
        job,
        tip,
        start.workspace?.tip ?? "",
        needs,
      );
  }
}

import { createReadStream, existsSync, statSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import { parseJsonLine } from "../core/json-lines.ts";
import type { RunEvent } from "../core/run/events.ts";
import { READING_TOOLS } from "../core/run/progress.ts";
import type { RunRecord } from "../service/runs/record.ts";
import type { Runs } from "../service/runs/runs.ts";
import type { Needs } from "../service/services.ts";
import type { Workspaces } from "../service/workspaces/workspaces.ts";
import { repositoryGit } from "../workspace/git/git.ts";
import { type IncomingJob, lastFilesOf } from "./import-job.ts";
import { sendChanges } from "./packs.ts";
import type { FileChange, LogEntry } from "./protocol.ts";
import type { RedisServer } from "./redis-server.ts";
import { FileFollower, MAX_SENT_MEGABYTES } from "./reserved-files.ts";

/** Gathers what a job has done since its last save: first the events, then the session, then the files. */
export class JobSaver {
  readonly #runs: Runs;
  readonly #workspaces: Workspaces;
  readonly #server: RedisServer;
  readonly #record: RunRecord;
  readonly #incoming: IncomingJob;
  readonly #followers: FileFollower[];
  #events: RunEvent[] = [];
  #sessionBytes: number;
  #saved: { tip: string; tree?: string } | undefined;

  constructor(
    { runs, workspaces }: Needs<"runs" | "workspaces">,
    server: RedisServer,
    record: RunRecord,
    incoming: IncomingJob,
  ) {
    this.#runs = runs;
    this.#workspaces = workspaces;
    this.#server = server;
    this.#record = record;
    this.#incoming = incoming;
    this.#sessionBytes = statSync(runs.folderOf(record.id).session, { throwIfNoEntry: false })?.size ?? 0;
    this.#saved = lastFilesOf(incoming.entries) ?? undefined;
    this.#followers = [...new Set(record.reservedFiles)].map((path, place) => new FileFollower(path, place));
  }

  /** A note or a log grows during a command, which gives no event. */
  get hasNewLines(): boolean {
    return this.#followers.some(({ hasChanged }) => hasChanged);
  }

  /** The submitting machine has logged its own controls. */
  add(event: RunEvent): void {
    if (!["message", "wrap", "cancel"].includes(event.type)) this.#events.push(event);
  }

  /** Undefined if there is nothing new. */
  async next(): Promise<LogEntry | undefined> {
    const { status, plan } = this.#record;
    const all = this.#events.splice(0);
    const end = status.state === "ended" ? { verdict: status.verdict, at: status.endedAt } : undefined;
    const events = end ? all.filter((event) => event.type !== "ended" || event.attempt < this.#record.attempt) : all;
    const reserved = await this.#reservedChanges(end !== undefined);
    // No later save would carry a warning about those.
    if (end) events.push(...this.#events.splice(0));
    const session = await this.#newSession();
    const hasWritten = plan.scope && mayHaveWritten(session?.text ?? "");
    const files = end ? await this.#result() : hasWritten ? await this.#snapshot() : undefined;
    return events.length > 0 || session || reserved || end ? { events, session, files, reserved, end } : undefined;
  }

  async #reservedChanges(isLast: boolean): Promise<LogEntry["reserved"]> {
    const changes: FileChange[] = [];
    for (const follower of this.#followers) {
      const [{ path }, change] = [follower, await follower.next()];
      const text = `A note or a log stops travelling at ${MAX_SENT_MEGABYTES} MB. The whole of it is in ${path}.`;
      if (change === "too large") this.#runs.emit(this.#record, { type: "warning", text, path });
      else if (change) changes.push(change);
      const tail = isLast && (await follower.tail());
      if (tail) changes.push(tail);
    }
    return changes.length > 0 ? changes : undefined;
  }

  async #newSession(): Promise<LogEntry["session"]> {
    const path = this.#runs.folderOf(this.#record.id).session;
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
    const { job, start } = this.#incoming;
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

/** Whether these lines of a Pi session hold the result of a tool that can change files. */
function mayHaveWritten(lines: string): boolean {
  const tools = lines
    .split("\n")
    .map((jobs) => parseJsonLine<{ message?: { toolName?: string } }>(jobs)?.message?.toolName);
  return tools.some((tool) => tool !== undefined && !READING_TOOLS.includes(tool));
}

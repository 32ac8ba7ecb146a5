import { createReadStream, existsSync, statSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import type { RunEvent } from "../core/events.ts";
import type { Ledger } from "../service/ledger.ts";
import type { RunRecord } from "../service/record.ts";
import type { Workshop } from "../service/workshop.ts";
import { repositoryGit } from "../workspace/git.ts";
import { type Arrival, lastFilesOf } from "./arrival.ts";
import { sendChanges } from "./packs.ts";
import type { Entry } from "./protocol.ts";
import type { Server } from "./server.ts";

const MAY_HAVE_WRITTEN = /"toolName":"(?!(read|grep|find|ls)")/;

/** Gathers what a guest has done since its last save: first the events, then the session, then the files. */
export class Saver {
  readonly #ledger: Ledger;
  readonly #workspaces: Workshop["workspaces"];
  readonly #server: Server;
  readonly #record: RunRecord;
  readonly #arrival: Arrival;
  #events: RunEvent[] = [];
  #sessionBytes: number;
  #saved: { tip: string; tree?: string } | undefined;

  constructor({ ledger, workspaces }: Workshop, server: Server, record: RunRecord, arrival: Arrival) {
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
  async next(): Promise<Entry | undefined> {
    const { status, plan } = this.#record;
    const all = this.#events.splice(0);
    const end = status.state === "ended" ? { verdict: status.verdict, at: status.endedAt } : undefined;
    const events = end ? all.filter((event) => event.type !== "ended" || event.attempt < this.#record.attempt) : all;
    const session = await this.#newSession();
    const hasWritten = plan.scope && MAY_HAVE_WRITTEN.test(session?.text ?? "");
    const files = end ? await this.#result() : hasWritten ? await this.#snapshot() : undefined;
    return events.length > 0 || session || end ? { events, session, files, end } : undefined;
  }

  async #newSession(): Promise<Entry["session"]> {
    const path = this.#ledger.folderOf(this.#record.id).session;
    if (!existsSync(path)) return undefined;
    const offset = statSync(path).size < this.#sessionBytes ? 0 : this.#sessionBytes;
    const bytes = await buffer(createReadStream(path, { start: offset }));
    const whole = bytes.lastIndexOf("\n") + 1;
    this.#sessionBytes = offset + whole;
    return whole > 0 ? { offset, text: bytes.toString("utf8", 0, whole) } : undefined;
  }

  async #snapshot(): Promise<Entry["files"]> {
    const base = this.#record.worktree?.base;
    const now = base && (await this.#workspaces.useWorktree(this.#record, (workspace) => workspace.snapshot()));
    if (!base || !now || now.tree === this.#saved?.tree) return undefined;
    await this.#send(now.commit, this.#saved?.tip);
    this.#saved = { tip: now.commit, tree: now.tree };
    return { base, tip: now.commit };
  }

  /** In one pack that needs no earlier save, so those never reach the user's repository. */
  async #result(): Promise<Entry["files"]> {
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

import { copyFileSync, existsSync, linkSync, mkdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Deputy, EndedRun, Run } from "../../client/index.ts";
import { codeOf, DeputyError, isUsageError, messageOf } from "../../core/errors.ts";
import { isWithin } from "../../core/paths.ts";
import type { RunSettings } from "../../core/protocol/api.ts";
import { SESSION_FILE } from "../../core/run/run.ts";
import { awakeNow } from "../../system/clock.ts";
import { tryOr } from "../../system/files.ts";
import { showDialogs } from "../dialogs.ts";
import { Feed } from "./feed.ts";
import { drainInbox } from "./inbox.ts";
import { sessionStatsOf } from "./session-stats.ts";

const POLL_MS = 100;

export interface DriveSettings extends Pick<RunSettings, "agent" | "thinking" | "tools" | "files" | "worktree"> {
  runFolder: string;
  workingFolder?: string;
  provider?: string;
  model?: string;
  wallSeconds?: number;
  turnCap?: number;
  idleSeconds: number;
  session?: string;
  retryCap: number;
  retryBaseSeconds: number;
}

interface Ending {
  endReason: string;
  error?: string;
}

/** Deputy's end reasons in the driver's words. Any other is `driver-failed`. */
const END_REASONS: Record<string, string> = {
  ...Object.fromEntries(
    ["idle", "prompt-rejected", "pi-exited", "turn-cap", "wall-clock", "model-error"].map((same) => [same, same]),
  ),
  ...Object.fromEntries(["empty-reply", "cut-off", "written-call", "silence"].map((reason) => [reason, "model-error"])),
  wrapped: "idle",
};

/** Shows one run as a run folder: a feed, an inbox, a stop file and a summary. */
export class Driver {
  readonly #deputy: Deputy;
  readonly #settings: DriveSettings;
  readonly #startedAt = awakeNow();
  readonly #feed: Feed;
  #run: Run | undefined;
  #sessionFile: string | undefined;

  constructor(deputy: Deputy, settings: DriveSettings) {
    this.#deputy = deputy;
    this.#settings = settings;
    this.#feed = new Feed(this.#path("feed.jsonl"), Date.now());
  }

  #path(name: string): string {
    return join(this.#settings.runFolder, name);
  }

  /** Runs the task, and returns how it ended once summary.json is written. */
  async drive(task: string, signal: AbortSignal): Promise<Ending> {
    this.#claimFolder();
    let ending: Ending;
    try {
      this.#run = await this.#start(task);
      showDialogs(this.#deputy, [this.#run.id]);
      const endReason = await this.#supervise(this.#run, signal);
      this.#run = await this.#deputy.cancel(this.#run);
      await this.#copyEvents(this.#run);
      this.#sessionFile = this.#keepSession(this.#run);
      ending = { endReason, error: (this.#run as EndedRun).error };
    } catch (error) {
      const wasRefused = !this.#run && isUsageError(error);
      ending = { endReason: wasRefused ? "prompt-rejected" : "driver-failed", error: messageOf(error) };
      this.#feed.write("problem", { text: ending.error });
      const run = this.#run;
      if (run) await this.#deputy.cancel(run).catch(() => {});
      this.#sessionFile = run && tryOr(undefined, () => this.#keepSession(run));
    }
    this.#writeSummary(ending);
    return ending;
  }

  #claimFolder(): void {
    const taken = new DeputyError(`${this.#settings.runFolder} holds an earlier run. Choose another folder.`);
    if (existsSync(this.#path("summary.json"))) throw taken;
    mkdirSync(this.#path("inbox"), { recursive: true });
    try {
      writeFileSync(this.#path("feed.jsonl"), "", { flag: "wx" });
    } catch (error) {
      throw codeOf(error) === "EEXIST" ? taken : error;
    }
  }

  #start(task: string): Promise<Run> {
    const { provider, model, wallSeconds, session, retryCap, retryBaseSeconds } = this.#settings;
    const { agent, thinking, tools, files, worktree } = this.#settings;
    if (provider && !model) throw new DeputyError("--provider needs --model.");
    return this.#deputy.start({
      ...{ task, agent, thinking, tools, files, worktree },
      cwd: this.#settings.workingFolder,
      model: provider && !model?.startsWith(`${provider}/`) ? `${provider}/${model}` : model,
      maxTurns: this.#settings.turnCap ?? 0,
      hardLimits: true,
      plainPi: true,
      // A backstop in case this process dies. Until then, the driver's own clock ends the run first.
      maxTimeMs: wallSeconds && wallSeconds * 2000,
      retry: { maxRetries: retryCap, baseDelayMs: retryBaseSeconds * 1000 },
      session: session && existsSync(session) ? resolve(session) : undefined,
    });
  }

  async #supervise(started: Run, signal: AbortSignal): Promise<string> {
    const { wallSeconds, idleSeconds, turnCap = 0 } = this.#settings;
    const deputy = this.#deputy;
    let idleMs = 0;
    for (let run = started; ; ) {
      await this.#copyEvents(run);
      this.#feed.noteWaiting(run);
      if (signal.aborted) return "driver-failed";
      if (existsSync(this.#path("stop"))) return "stop-file";
      const reason = run.state === "ended" ? (END_REASONS[run.endReason] ?? "driver-failed") : undefined;
      if (reason && reason !== "idle") return reason;

      let isOverCap = false;
      const deliver = async (text: string): Promise<void> => {
        const maxTurns = this.#settings.turnCap && turnCap - run.turns;
        isOverCap = run.state === "ended" && turnCap > 0 && run.turns >= turnCap;
        if (isOverCap) throw new Error("The turn cap is reached.");
        run =
          run.state === "ended" ? await deputy.resume(run, { text, maxTurns }) : (await deputy.steer(run, text)).run;
      };
      await drainInbox(this.#path("inbox"), deliver, (text) => this.#feed.write("problem", { text }));
      if (isOverCap) return "turn-cap";
      if (run.state === "ended" && Date.now() - Date.parse(run.endedAt) >= idleSeconds * 1000) return "idle";
      if (wallSeconds && run.elapsedMs + idleMs >= wallSeconds * 1000) return "wall-clock";
      if (run.state === "ended") {
        const since = awakeNow();
        await sleep(POLL_MS);
        idleMs += awakeNow() - since;
      }
      run = await deputy.wait(run, { timeoutMs: POLL_MS });
    }
  }

  async #copyEvents(run: Run): Promise<void> {
    for await (const event of this.#deputy.events(run, { after: this.#feed.seq, follow: false })) this.#feed.add(event);
  }

  /** Copies the session out of `clean`'s reach: to `--session`, unless that is another Deputy run's, or to the run folder. */
  #keepSession({ folder }: Run): string | undefined {
    const { session } = this.#settings;
    const own = join(folder, SESSION_FILE);
    if (!existsSync(own)) return undefined;
    const kept = resolve(session && !isWithin(dirname(folder), resolve(session)) ? session : this.#path(SESSION_FILE));
    mkdirSync(dirname(kept), { recursive: true });
    copyFileSync(own, `${kept}.tmp`);
    renameSync(`${kept}.tmp`, kept);
    return kept;
  }

  #writeSummary({ endReason, error }: Ending): void {
    const summary = {
      endReason,
      totalMilliseconds: awakeNow() - this.#startedAt,
      ...this.#feed.counts,
      sessionStats: this.#sessionFile ? sessionStatsOf(this.#sessionFile) : null,
      ...(endReason === "model-error" && { modelError: error, modelErrorAttempts: this.#feed.failedRequests }),
      ...(endReason === "pi-exited" && { piExit: error }),
      run: this.#run?.id,
      branch: this.#run?.branch,
      error,
    };
    // Publish with a hard link, which is atomic and never overwrites a file.
    const draft = this.#path(".summary.json");
    writeFileSync(draft, `${JSON.stringify(summary, null, 2)}\n`);
    linkSync(draft, this.#path("summary.json"));
    rmSync(draft);
  }
}

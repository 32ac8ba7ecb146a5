import type { IncomingMessage } from "node:http";
import { createInterface } from "node:readline";
import { codeOf, DeputyError } from "../core/errors.ts";
import { parseJsonLine } from "../core/json-lines.ts";
import type { ListSettings } from "../core/protocol/api.ts";
import {
  type Batch,
  type Cleaned,
  type CleanSettings,
  checkInputSize,
  type EventsParams,
  type FlowSettings,
  type Overdue,
  type Preview,
  type Reservation,
  type ReserveSettings,
  type Result,
  type ResumeSettings,
  type RunSettings,
  SEND_CONVERSATION,
  type SteerReceipt,
  type Submission,
  type WatchSettings,
} from "../core/protocol/api.ts";
import { type ApplyOptions, applyRuns, type Lander, type PauseListener } from "../core/protocol/apply-runs.ts";
import type { Fleet } from "../core/protocol/fleet.ts";
import type { Landing } from "../core/protocol/landing.ts";
import type { RunEvent } from "../core/run/events.ts";
import { asData } from "../core/run/plan.ts";
import type { AskingRun, EndedRun, Run, RunProcess } from "../core/run/run.ts";
import { labelOf } from "../core/run/run.ts";
import { newPauseOf, statusOf } from "../core/text/describe-run.ts";
import { looksSecret, pick, type Variables } from "../core/variables.ts";
import { readAttachments, WHOLE_INPUT } from "../system/attachments.ts";
import { steadyNow } from "../system/clock.ts";
import { type BenchOptions, type BenchResult, bench } from "./bench.ts";
import { type AskPerson, answerDialogs, type DialogOptions } from "./dialogs.ts";
import { discardableAmong } from "./discard.ts";
import { newKey, SetupClient } from "./setup-client.ts";
import { Starter } from "./starter.ts";

export interface RunOptions extends RunSettings {
  /** With a packet it may be left out. */
  task?: string;
  /** Text files and images to send with the task. */
  attach?: string[];
  signal?: AbortSignal;
  /** For `run`: see `WaitOptions`. */
  onPause?: WaitOptions["onPause"];
}

export interface MapOptions extends Omit<RunOptions, "rewrite"> {
  /** `{}` in it stands for the path, as it does in `verify` and `files`. */
  task: string;
  /** The file goes in as text, and comes back whole. Nothing is written until the batch is applied. */
  rewrite?: boolean;
  /** The list holds pieces of text, such as the names of packages, and not paths. */
  items?: boolean;
}

export interface FlowOptions extends FlowSettings, Pick<RunOptions, "signal" | "onPause"> {}

export interface WaitOptions extends PauseListener {
  /** When it runs out the runs are returned as they are, and go on. */
  timeoutMs?: number;
  /** Ends the wait, not the runs. */
  signal?: AbortSignal;
}

export interface EventOptions {
  /** The `seq` of the last event that you have. */
  after?: number;
  /** Default: true, which goes on until the run ends. */
  follow?: boolean;
  signal?: AbortSignal;
}

/** A run, its id, a unique prefix of its id, or its name. */
export type RunRef = string | { id: string };

const referenceTo = (run: RunRef): string => String(typeof run === "string" ? run : run?.id);

/** A client of the service: all that concerns runs. */
export class Deputy extends SetupClient {
  readonly #starter = new Starter((starts) => this.transport.call("start", { starts }));

  /** Starts a run and waits until it ends, whatever the outcome, or asks a question. Aborting `signal` cancels the run. */
  async run(options: string | RunOptions): Promise<EndedRun | AskingRun> {
    const { signal, onPause }: RunOptions = typeof options === "string" ? {} : options;
    return await this.#waitOrCancel(await this.start(options), { signal, onPause });
  }

  /**
   * Starts a run that outlives this program. `existed` is set when its name was taken by this very run.
   * `signal` is heeded only until the run is submitted: a run must never exist without its caller learning the id.
   */
  async start(options: string | RunOptions): Promise<Run & { existed?: true }> {
    const submission = await this.#submissionOf(options);
    const { run, existed } = await this.#starter.start(newKey(), submission);
    return existed ? { ...run, existed } : run;
  }

  /**
   * Starts several runs, or none if one of them is refused. `after` may name others among them.
   * `conversation` gives the Pi messages that an agent that forks starts from.
   */
  async startGroup(runs: RunOptions[], conversation?: () => object[]): Promise<Run[]> {
    const params = { key: newKey(), submissions: await Promise.all(runs.map((run) => this.#submissionOf(run))) };
    const reply = await this.transport.call("startGroup", { ...params, conversation: conversation && "offered" });
    if (reply !== SEND_CONVERSATION) return reply;
    const messages = conversation?.();
    checkInputSize(Buffer.byteLength(JSON.stringify(messages ?? "")), "The conversation");
    return (await this.transport.call("startGroup", { ...params, conversation: messages })) as Run[];
  }

  /** Starts one run for each file. Given the name of an earlier batch, it starts only what is not done or going. */
  async map(
    files: string[],
    { rewrite, items, name = `map-${newKey().slice(-6)}`, ...options }: MapOptions,
  ): Promise<Batch> {
    const { signal } = options;
    const submission = await this.#submissionOf({ ...options, name });
    try {
      return await this.transport.call("map", { key: newKey(), files, rewrite, items, submission }, { signal });
    } catch (error) {
      if (!signal?.aborted) throw error;
      // The abort may have come just after the runs were stored, and then the caller must learn of them.
      const runs = await this.members(name);
      if (runs.length === 0) throw new DeputyError("Interrupted. Nothing was started.");
      return { name, runs, earlier: 0, refused: [] };
    }
  }

  /** What `map` would do for its first file, and how many runs it would start. */
  async previewMap(files: string[], { rewrite, items, ...options }: MapOptions): Promise<Result<"previewMap">> {
    return await this.transport.call("previewMap", {
      files,
      rewrite,
      items,
      submission: await this.#submissionOf(options),
    });
  }

  /** Runs a workflow script and waits until it ends. `report` is what it returned. Aborting `signal` cancels it. */
  async flow(options: FlowOptions): Promise<EndedRun> {
    return (await this.#waitOrCancel(await this.startFlow(options), options)) as EndedRun;
  }

  /** Starts a flow that outlives this program. `existed` is set when the same flow is going already under its name. */
  async startFlow({ signal, onPause: _, ...settings }: FlowOptions): Promise<Run & { existed?: true }> {
    signal?.throwIfAborted();
    checkInputSize(Buffer.byteLength(JSON.stringify(settings)), "The script with its args");
    this.#remember(settings.env);
    const { run, existed } = await this.transport.call("flow", { key: newKey(), settings });
    return existed ? { ...run, existed } : run;
  }

  /** The saved scripts that `flow` finds by name. */
  flows(options: { approve?: boolean } = {}): Promise<Result<"flows">> {
    return this.transport.call("flows", options);
  }

  /** The runs that a flow has started, from the oldest. `last` gives only so many of the newest, with short texts. */
  async steps(flow: RunRef, { last }: { last?: number } = {}): Promise<Run[]> {
    const runs = await this.transport.call("steps", { run: referenceTo(flow), last });
    return await (last === undefined ? this.get(runs) : this.glance({ runs }));
  }

  /** The ids of a batch's runs. None if there is no such batch. */
  members(batch: string): Promise<string[]> {
    return this.transport.call("members", { batch });
  }

  /** What `start` would do. It starts no run and sends no model request. */
  async preview(options: string | RunOptions): Promise<Preview> {
    return await this.transport.call("preview", { submission: await this.#submissionOf(options) });
  }

  wait(run: RunRef, options?: WaitOptions & { timeoutMs?: undefined }): Promise<EndedRun | AskingRun>;
  wait(run: RunRef, options?: WaitOptions): Promise<Run>;
  wait(runs: RunRef[], options?: WaitOptions): Promise<Run[]>;
  wait(which: RunRef | RunRef[], { timeoutMs, signal, onPause }: WaitOptions = {}): Promise<Run | Run[]> {
    const left = countDown(timeoutMs);
    const told: string[] = [];
    const wait = async (runs: string[]): Promise<Run[]> => {
      const params = () => ({ runs, timeoutMs: left(), told: onPause && told });
      const waited = await this.transport.call("wait", params, { signal });
      const toldBefore = told.length;
      for (const run of onPause ? waited : []) {
        const reason = newPauseOf(run, told);
        if (!reason) continue;
        told.push(reason);
        onPause?.(run, reason);
      }
      return told.length > toldBefore ? await wait(runs) : waited;
    };
    return oneOrMany(which, wait);
  }

  /** Runs as they are now. Unlike `wait`, it does not count as collecting their results. */
  get(run: RunRef): Promise<Run>;
  /** `surely` refuses a name that several runs of the `delegate` tool have asked for. */
  get(runs: RunRef[], options?: { surely?: boolean }): Promise<Run[]>;
  get(which: RunRef | RunRef[], options = {}): Promise<Run | Run[]> {
    return oneOrMany(which, (runs) => this.transport.call("get", { ...options, runs }));
  }

  /** The 20 runs that ended last, or with `all` every one, followed by the live ones. */
  list(options: ListSettings = {}): Promise<Run[]> {
    return this.transport.call("list", options);
  }

  /** For live displays: with short texts, and less any that are gone. `recent` adds all live runs, and so many ended. */
  glance(options: { runs?: string[]; recent?: number }): Promise<Run[]> {
    return this.transport.call("glance", options);
  }

  /** A short row for every run, or with the `cursor` of an earlier answer for those that have changed. */
  fleet(since?: string): Promise<Fleet> {
    return this.transport.call("fleet", { since });
  }

  /** The end of the reply that a worker is writing. */
  draft(run: RunRef): Promise<string> {
    return this.transport.call("draft", { run: referenceTo(run) });
  }

  /** The ids of all live runs, and of this project's ended runs that nobody has waited for. */
  outstanding(options: { here?: boolean } = {}): Promise<string[]> {
    return this.transport.call("outstanding", options);
  }

  /** Tells a worker something. `now` also ends the command that it is running. An ended run gets a new attempt. */
  async steer(run: RunRef, text: string, options: { now?: boolean } = {}): Promise<SteerReceipt> {
    if (typeof text !== "string") throw new DeputyError("There is nothing to say. Give the text of the steer.");
    checkInputSize(Buffer.byteLength(text), "The steer");
    return await this.transport.call("steer", { key: newKey(), run: referenceTo(run), text, now: options.now });
  }

  /** Passes the dialogs of workers' guards to `ask`, which must put them to a person, until `signal` aborts. */
  answerDialogs(ask: AskPerson, options: DialogOptions = {}): Promise<void> {
    return answerDialogs(this.transport, ask, options);
  }

  /** Has the worker finish its current tool and answer with what it has. */
  wrap(run: RunRef): Promise<Run> {
    return this.transport.call("wrap", { run: referenceTo(run) });
  }

  /** Resolves once the runs have ended. One that had ended already keeps its outcome. */
  cancel(run: RunRef): Promise<EndedRun>;
  cancel(runs: RunRef[]): Promise<EndedRun[]>;
  cancel(which: RunRef | RunRef[]): Promise<Run | Run[]> {
    return oneOrMany(which, (runs) => this.transport.call("cancel", { runs }));
  }

  /** Starts a new attempt of an ended run, in the same Pi session. Follow it with `wait`. With `after` it first waits for those runs, and hands over their answers. */
  async resume(
    run: RunRef,
    followUp: string | (ResumeSettings & PauseListener & { after?: string[] }) = {},
  ): Promise<Run> {
    const { after = [], onPause, ...settings } = typeof followUp === "string" ? { text: followUp } : followUp;
    if (after.length > 0) {
      const [{ id }, earlier] = await Promise.all([this.get(run), this.get(after)]);
      if (earlier.some((other) => other.id === id)) throw new DeputyError("A run cannot be resumed after itself.");
      settings.text = findingsOf(await this.wait(after, { onPause }), settings.text);
    }
    checkInputSize(Buffer.byteLength(settings.text ?? ""), "The follow-up");
    this.#remember(settings.env);
    return await this.transport.call("resume", { key: newKey(), run: referenceTo(run), settings });
  }

  /** A run's events from its start, each once and in order, even across a restart of the service. */
  async *events(run: RunRef, { after = 0, follow = true, signal }: EventOptions = {}): AsyncGenerator<RunEvent> {
    const params: EventsParams = { run: referenceTo(run), after, follow };
    const open = async (response: IncomingMessage): Promise<IncomingMessage> => response;
    for (let complete = false; !complete; ) {
      const response = await this.transport.send("events", () => params, open, { signal });
      try {
        for await (const line of createInterface({ input: response, crlfDelay: Infinity })) {
          const event = parseJsonLine<RunEvent>(line);
          if (!event) continue;
          params.after = event.seq;
          yield event;
        }
        complete = response.complete;
      } catch (error) {
        signal?.throwIfAborted();
        if (codeOf(error) !== "ECONNRESET") throw error;
      } finally {
        response.destroy();
      }
    }
  }

  /** What an ended run changed, as a patch. It is bytes, because files need not be UTF-8. */
  async diff(run: RunRef, { stat, masked }: { stat?: boolean; masked?: boolean } = {}): Promise<Buffer> {
    return Buffer.from(await this.transport.call("diff", { run: referenceTo(run), stat, masked }), "base64");
  }

  /** Merges runs' unapplied changes into the checkout in order, or redoes those that were undone. */
  apply(runs: RunRef | RunRef[], settings: ApplyOptions = {}): Promise<Landing> {
    const lander: Lander = {
      newKey,
      land: (params) => this.transport.call("land", params, { signal: settings.signal }),
      resolve: (params) => this.transport.call("resolve", params),
    };
    return applyRuns(this, lander, [runs].flat().map(referenceTo), settings);
  }

  /** Takes runs' changes back, or else those of the project's last apply. A run whose lines have changed since stays. */
  undo(runs?: RunRef | RunRef[]): Promise<Landing> {
    return this.transport.call("land", { run: runs && [runs].flat().map(referenceTo), direction: "undo" });
  }

  /** Deletes runs whose work you do not want, with that work. A group's runs that are applied stay. */
  async discard(runs: RunRef | RunRef[]): Promise<Cleaned[]> {
    const ids = await discardableAmong(this, [runs].flat().map(referenceTo));
    return await this.transport.call("clean", { runs: ids, discard: true, sparesLaterCommits: true });
  }

  /** Claims a name and a worktree for a run that is started later under that name. */
  reserve(name: string, settings: ReserveSettings = {}): Promise<Reservation> {
    return this.transport.call("reserve", { key: newKey(), settings: { ...settings, name } });
  }

  clean(settings: CleanSettings = {}): Promise<Cleaned[]> {
    return this.transport.call("clean", settings);
  }

  /** What a live run's shell has running. */
  processes(run: RunRef): Promise<RunProcess[]> {
    return this.transport.call("processes", { run: referenceTo(run) });
  }

  /** Tries models on a text task and a tool loop, at the providers' usual prices, and stores the verdicts. */
  bench(options?: BenchOptions): Promise<BenchResult[]> {
    return bench(this, options);
  }

  /** Waits until some runs have taken unusually long for their agent and model. Empty if the time runs out first. */
  watch(options: Omit<WaitOptions, "onPause"> & WatchSettings & { runs?: RunRef[] } = {}): Promise<Overdue[]> {
    const { timeoutMs, signal, runs, ...filter } = options;
    const left = countDown(timeoutMs);
    return this.transport.call("watch", () => ({ ...filter, runs: runs?.map(referenceTo), timeoutMs: left() }), {
      signal,
    });
  }

  async #waitOrCancel(run: Run, { signal, onPause }: FlowOptions): Promise<EndedRun | AskingRun> {
    try {
      return await this.wait(run, { signal, onPause });
    } catch (error) {
      if (!signal?.aborted) throw error;
      return await this.cancel(run);
    }
  }

  #remember(env: Variables = {}): void {
    this.caller.passed = { ...this.caller.passed, ...pick(env, looksSecret) };
  }

  async #submissionOf(options: string | RunOptions): Promise<Submission> {
    const {
      task = "",
      attach = [],
      signal,
      onPause: _,
      ...settings
    } = typeof options === "string" ? { task: options } : { ...options };
    if (typeof task !== "string") throw new DeputyError("Bad option task: expected a string.");
    const taskBytes = Buffer.byteLength(task);
    checkInputSize(taskBytes, WHOLE_INPUT);
    const attachments = await readAttachments([attach].flat(), this.caller, taskBytes);
    signal?.throwIfAborted();
    this.#remember(settings.env);
    return { ...settings, task, attachments };
  }
}

async function oneOrMany(which: RunRef | RunRef[], fetch: (runs: string[]) => Promise<Run[]>): Promise<Run | Run[]> {
  const runs = await fetch([which].flat().map(referenceTo));
  return Array.isArray(which) ? runs : (runs[0] as Run);
}

/** What is left of a wait, for each time that it is asked for. */
function countDown(timeoutMs = Infinity): () => number | undefined {
  const deadline = steadyNow() + timeoutMs;
  return () => (Number.isFinite(deadline) ? Math.max(0, deadline - steadyNow()) : undefined);
}

function findingsOf(runs: Run[], followUp: string | undefined): string {
  const unfit = runs.find((run) => statusOf(run) !== "done");
  if (unfit) throw new DeputyError(`Run ${labelOf(unfit)} is ${statusOf(unfit)}, so it has no findings to hand over.`);
  const results = runs.map((run) => asData("result", { run: labelOf(run) }, run.text));
  return [...results, followUp?.trim() || "Deal with these findings, then give your whole result again."].join("\n\n");
}

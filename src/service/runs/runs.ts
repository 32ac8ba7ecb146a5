import { randomInt } from "node:crypto";
import { EventEmitter } from "node:events";
import { DeputyError } from "../../core/errors.ts";
import type { EventBody, RunEvent, Stamp } from "../../core/run/events.ts";
import type { EndedRun, Run, Verdict } from "../../core/run/run.ts";
import { didYouMean } from "../../core/text/suggest.ts";
import { noticeClockJump, onClockJump } from "../../system/clock.ts";
import { contestViewOf } from "../contests/contest-view.ts";
import { lossOf } from "../contests/members.ts";
import { flowViewOf } from "../flows/flow-view.ts";
import type { History } from "../store/history.ts";
import { RunFolder, type RunInput } from "../store/run-folder.ts";
import type { NewRun, Store } from "../store/store.ts";
import { ChangeFeed } from "./change-feed.ts";
import type { Activity } from "./executor.ts";
import type { RunRecord } from "./record.ts";
import { isPrivate, type PrivateEvent, reduce } from "./reducer.ts";
import { viewOf } from "./view.ts";

const RETRY_MS = 2000;
/** Ids have no vowels, so that they spell no word, and no character that looks like another. */
const ID_ALPHABET = "23456789bcdfghjkmnpqrstvwxz";

/** An event as its source gives it. One that was first logged on another machine brings its time. */
export type NewEvent = (EventBody & Partial<Omit<Stamp, "seq">>) | PrivateEvent;

/** The only writer of runs' state. It logs each event, applies it with the reducer, and tells those who watch the run. */
export class Runs {
  readonly store: Store;
  readonly feed = new ChangeFeed();
  readonly #live = new Map<string, RunRecord>();
  readonly #history: History;
  readonly #stateFolder: string;
  /** For each run that has ended only in memory, because the disk is full: what writes its end. */
  readonly #unsavedEnds = new Map<RunRecord, () => void>();
  readonly #retryTimer = setTimeout(() => this.saveEnds(), RETRY_MS).unref();
  readonly #watchers = new EventEmitter().setMaxListeners(0);

  constructor(store: Store, history: History, stateFolder: string) {
    this.#history = history;
    this.store = store;
    this.#stateFolder = stateFolder;
    // A run on another machine works on while this one sleeps.
    onClockJump((ms) => {
      for (const record of this.#live.values())
        if (record.status.state === "running" && !record.plan.remote)
          this.emitIfPossible(record, { type: "clock", ms });
    });
  }

  /** The runs whose end is not on disk. Their records here are ahead of the store's. */
  get live(): ReadonlyMap<string, RunRecord> {
    return this.#live;
  }

  /** `taken` holds the ids of runs that are about to be stored, and gets this one too. */
  newId(taken = new Set<string>()): string {
    const id = Array.from({ length: 6 }, () => ID_ALPHABET[randomInt(ID_ALPHABET.length)]).join("");
    if (taken.has(id) || this.store.get(id)) return this.newId(taken);
    taken.add(id);
    return id;
  }

  folderOf(id: string): RunFolder {
    return new RunFolder(this.#stateFolder, id);
  }

  viewOf(record: RunRecord, activity: Activity = {}): Run {
    const { id } = record;
    noticeClockJump();
    const context = { ...activity, task: this.store.task(id), folder: this.folderOf(id).path, now: Date.now() };
    const run = viewOf(record, context);
    if (record.plan.contest) return contestViewOf(this, record, run);
    if (record.plan.flow) return flowViewOf(this, record, run);
    return lossOf(this, record) ? { ...run, lost: true } : run;
  }

  lookUp(id: string): RunRecord | undefined {
    return this.#live.get(id) ?? this.store.get(id);
  }

  get(id: string): RunRecord {
    const record = this.lookUp(id);
    if (!record) throw new DeputyError(`There is no run "${id}". "deputy status --all" lists them.`);
    return record;
  }

  hasEnded(id: string): boolean {
    return (this.#live.get(id)?.status.state ?? "ended") === "ended";
  }

  /** `reference` is an id, a name (the caller's project first) or a unique prefix of an id. */
  find(reference: string, origin: string): RunRecord {
    const exact = this.lookUp(reference);
    if (exact) return exact;
    const own = this.store.idByName(reference, origin);
    const named = own ? [own] : this.store.idsByName(reference);
    const [id, ...others] = named.length > 0 || reference === "" ? named : this.store.idsByPrefix(reference);
    if (id === undefined) {
      if (this.store.groups.find(reference, origin))
        throw new DeputyError(
          `"${reference}" stands for several runs. Name one of them: "deputy status ${reference}" lists them.`,
        );
      const hint = didYouMean(reference, this.store.recentNames()) || ' "deputy status --all" lists them.';
      throw new DeputyError(`There is no run "${reference}".${hint}`);
    }
    if (others.length > 0) {
      throw new DeputyError(`"${reference}" could mean ${[id, ...others].join(" or ")}. Give the whole id.`);
    }
    return this.get(id);
  }

  /** Writes the folder of a run that is about to be stored. Gives its record after `events`. */
  createFolder(record: RunRecord, input: RunInput, events: EventBody[]): RunRecord {
    const folder = this.folderOf(record.id);
    const logged = events.map((event, place) => ({ seq: record.progress.seq + place + 1, at: Date.now(), ...event }));
    folder.create();
    folder.saveInput(input);
    folder.append(...logged);
    return logged.reduce(reduce, record);
  }

  /** Stores new runs, all or none. */
  add(runs: NewRun[]): void {
    this.store.insert(runs);
    for (const { record } of runs) this.#publish(record);
  }

  /** Takes up a run that an earlier service left unfinished, with the events that were logged after its record was saved. */
  load(stored: RunRecord): RunRecord {
    const folder = this.folderOf(stored.id);
    folder.create();
    const record = folder.recoverEvents(stored.progress.seq).reduce(reduce, stored);
    this.#live.set(record.id, record);
    return record;
  }

  /** Changes `record`. A logged event is on disk before anything acts on it, so a crash loses none. */
  emit(record: RunRecord, ...events: NewEvent[]): void {
    noticeClockJump();
    this.#unsavedEnds.get(record)?.();
    const folder = this.folderOf(record.id);
    const hadEnded = record.status.state === "ended";
    // Nobody replays an ended run's log, so there an event counts only once the record is saved.
    if (hadEnded && !events.every(isPrivate)) folder.dropEventsAfter(record.progress.seq);
    for (const body of events) {
      const event = isPrivate(body) ? body : { seq: record.progress.seq + 1, at: Date.now(), ...body };
      if (event.type === "queued" && record.status.state === "attempt-ended")
        this.#saveAttempt(reduce(record, { type: "finished", verdict: record.status.verdict }));
      if (!isPrivate(event)) folder.append(event);
      Object.assign(record, reduce(record, event));
      if (!isPrivate(event)) this.#announce(record.id, event);
    }
    if (!hadEnded && !events.some(isPrivate)) return;
    this.store.save(record);
    this.#publish(record);
  }

  /** For an event that has to count even if the disk is full. */
  emitIfPossible(record: RunRecord, event: NewEvent): void {
    const { seq } = record.progress;
    try {
      this.emit(record, event);
    } catch (error) {
      console.error(`Cannot record an event of run ${record.id}:`, error);
      if (!isPrivate(event) && record.progress.seq === seq)
        Object.assign(record, reduce(record, { seq, at: Date.now(), ...event }));
    }
  }

  /** Ends a run. Each step can be done again, so a crash between two of them is mended by doing all of them. */
  finish(record: RunRecord, verdict: Verdict, at = Date.now()): void {
    if (record.status.state !== "attempt-ended")
      this.emit(record, { type: "ended", attempt: record.attempt, ...verdict, at });
    const finished = reduce(record, { type: "finished", verdict });
    const run = this.#saveAttempt(finished);
    if (record.progress.taskDelivered && !record.foreignId && !record.plan.isProbe) this.#history.add(run);
    this.store.save(finished);
    this.#publish(Object.assign(record, finished));
  }

  /** Ends a run in memory, so that whoever waits for it gets its text and the cause. The end is written when there is room. */
  finishUnsaved(record: RunRecord, verdict: Verdict): void {
    const [saved, at] = [{ ...record }, Date.now()];
    const ended: RunEvent = { seq: record.progress.seq + 1, at, type: "ended", attempt: record.attempt, ...verdict };
    const closed = record.status.state === "attempt-ended" ? record : reduce(record, ended);
    Object.assign(record, reduce(closed, { type: "finished", verdict }));
    this.#unsavedEnds.set(record, () => {
      this.finish(saved, verdict, at);
      this.#unsavedEnds.delete(record);
    });
    this.#retryTimer.refresh();
    this.#announce(record.id);
  }

  /** Writes the ends that could not be written, if there is room by now. */
  saveEnds(): void {
    try {
      for (const save of this.#unsavedEnds.values()) save();
    } catch {
      this.#retryTimer.refresh();
    }
  }

  delete(id: string): void {
    this.store.delete(id);
    this.#announce(id);
  }

  /** Calls `listener` after each change to the run, with the event if there was one. */
  listen(id: string, signal: AbortSignal, listener: (event?: RunEvent) => void): void {
    this.#watchers.on(`run:${id}`, listener);
    signal.addEventListener("abort", () => this.#watchers.off(`run:${id}`, listener));
  }

  /** Resolves when `holds` does, or when `signal` aborts. It is tested now, and after each change to the run. */
  until(id: string, holds: () => boolean, signal: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const test = (): void => {
        if (!signal.aborted && !holds()) return;
        this.#watchers.off(`run:${id}`, test);
        signal.removeEventListener("abort", test);
        resolve();
      };
      this.#watchers.on(`run:${id}`, test);
      signal.addEventListener("abort", test);
      test();
    });
  }

  untilEnded(id: string): Promise<void> {
    return this.until(id, () => this.hasEnded(id), new AbortController().signal);
  }

  #saveAttempt(finished: RunRecord): EndedRun {
    const run = this.viewOf(finished) as EndedRun;
    this.folderOf(run.id).recordAttempt(run);
    return run;
  }

  #publish(record: RunRecord): void {
    if (record.status.state === "ended") this.#live.delete(record.id);
    else this.#live.set(record.id, record);
    this.#announce(record.id);
  }

  #announce(id: string, event?: RunEvent): void {
    this.feed.add(id);
    this.#watchers.emit(`run:${id}`, event);
  }
}

import { randomInt } from "node:crypto";
import { EventEmitter } from "node:events";
import { DeputyError } from "../../core/errors.ts";
import type { EventBody, RunEvent, Stamp } from "../../core/run/events.ts";
import { advance } from "../../core/run/progress.ts";
import type { Verdict } from "../../core/run/run.ts";
import { didYouMean } from "../../core/text/suggest.ts";
import type { History } from "../store/history.ts";
import { RunFolder } from "../store/run-folder.ts";
import type { Store } from "../store/store.ts";
import { ChangeFeed } from "./change-feed.ts";
import { endedViewOf, type RunRecord, type Surroundings } from "./record.ts";

const CATCH_UP_MS = 2000;
/** No vowels, so that an id spells no word, and nothing that looks like another character. */
const ID_ALPHABET = "23456789bcdfghjkmnpqrstvwxz";

/** Writes down what happens to runs, finds them again, and tells those who are watching one. */
export class Runs {
  readonly store: Store;
  /** Runs that have not ended. Their records here are ahead of the store's. */
  readonly live = new Map<string, RunRecord>();
  readonly changes = new ChangeFeed();
  readonly #history: History;
  readonly #stateFolder: string;
  /** Runs that have ended, and whose end could not be written. They stay in `live` until it is. */
  readonly #unrecorded = new Set<RunRecord>();
  readonly #catchUpTimer = setTimeout(() => this.catchUp(), CATCH_UP_MS).unref();
  readonly #watchers = new EventEmitter().setMaxListeners(0);

  constructor(store: Store, history: History, stateFolder: string) {
    this.#history = history;
    this.store = store;
    this.#stateFolder = stateFolder;
  }

  newId(): string {
    const id = Array.from({ length: 6 }, () => ID_ALPHABET[randomInt(ID_ALPHABET.length)]).join("");
    return this.store.get(id) ? this.newId() : id;
  }

  folderOf(id: string): RunFolder {
    return new RunFolder(this.#stateFolder, id);
  }

  surroundingsOf(id: string): Surroundings {
    return { task: this.store.task(id), folder: this.folderOf(id).path };
  }

  get(id: string): RunRecord {
    const record = this.live.get(id) ?? this.store.get(id);
    if (!record) throw new DeputyError(`There is no run "${id}". "deputy status --all" lists them.`);
    return record;
  }

  /** `reference` is an id, a name (the caller's project first) or a unique prefix of an id. */
  find(reference: string, origin: string): RunRecord {
    const exact = this.live.get(reference) ?? this.store.get(reference);
    if (exact) return exact;
    const own = this.store.idByName(reference, origin);
    const named = own ? [own] : this.store.idsByName(reference);
    const [id, ...others] = named.length > 0 || reference === "" ? named : this.store.idsByPrefix(reference);
    if (id === undefined) {
      if (this.store.members(reference, origin).length > 0)
        throw new DeputyError(
          `"${reference}" is a batch. Name one of its runs: "deputy status ${reference}" lists them.`,
        );
      const hint = didYouMean(reference, this.store.recentNames()) || ' "deputy status --all" lists them.';
      throw new DeputyError(`There is no run "${reference}".${hint}`);
    }
    if (others.length > 0) {
      throw new DeputyError(`"${reference}" could mean ${[id, ...others].join(" or ")}. Give the whole id.`);
    }
    return this.get(id);
  }

  /** The event is on disk before anything acts on it. */
  note(record: RunRecord, body: EventBody, stamp?: Partial<Stamp>): void {
    const event: RunEvent = { seq: record.progress.seq + 1, at: Date.now(), ...body, ...stamp };
    this.folderOf(record.id).append(event);
    absorb(record, event);
    this.announce(record.id, event);
  }

  noteIfPossible(record: RunRecord, body: EventBody): void {
    try {
      this.note(record, body);
    } catch (error) {
      console.error(`Cannot record an event of run ${record.id}:`, error);
    }
  }

  /** Catches a stored record up with the events that a dead service wrote after it. */
  replay(record: RunRecord): RunEvent[] {
    const folder = this.folderOf(record.id);
    folder.create();
    const events = folder.recoverEvents(record.progress.seq);
    for (const event of events) absorb(record, event);
    return events;
  }

  /** Each step can be done again, so a crash between two of them is mended by doing all of them. */
  closeAttempt(record: RunRecord, verdict: Verdict, endsRun: boolean): void {
    const { id, attempt, progress } = record;
    if (progress.endedAttempt < attempt) {
      const unread = "The worker did not read the last steer. A resume delivers it.";
      if (endsRun && record.inbox.length > 0) this.note(record, { type: "warning", text: unread });
      this.note(record, { type: "ended", attempt, ...verdict }, { at: record.away?.end?.at ?? Date.now() });
    }
    const end = { verdict, endedAt: progress.lastEventAt };
    const run = endedViewOf(record, end, this.surroundingsOf(id));
    this.folderOf(id).recordAttempt(run);
    if (!endsRun) return;
    if (progress.taskDelivered && !record.guestOf) this.#history.add(run);
    record.status = { state: "ended", ...end };
    this.save(record);
  }

  /** Whoever waits for the run still gets its text and the cause. */
  endUnrecorded(record: RunRecord, verdict: Verdict): void {
    const endedAt = Date.now();
    record.status = { state: "ended", verdict, endedAt };
    // Stops its clock, though the event itself has to wait.
    const { seq, endedAttempt } = record.progress;
    advance(record.progress, { seq, at: endedAt, type: "ended", attempt: endedAttempt, ...verdict });
    this.live.set(record.id, record);
    this.#catchUpTimer.refresh();
    this.#unrecorded.add(record);
    this.announce(record.id);
  }

  /** Writes the ends that could not be written, if there is room by now. */
  catchUp(): void {
    try {
      for (const record of this.#unrecorded) {
        if (record.status.state === "ended") this.closeAttempt(record, record.status.verdict, true);
        this.#unrecorded.delete(record);
      }
    } catch {
      this.#catchUpTimer.refresh();
    }
  }

  save(record: RunRecord): void {
    this.store.save(record);
    if (record.status.state === "ended") this.live.delete(record.id);
    else this.live.set(record.id, record);
    this.announce(record.id);
  }

  announce(id: string, event?: RunEvent): void {
    this.changes.add(id);
    this.#watchers.emit(`run:${id}`, event);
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
}

export function absorb(record: RunRecord, event: RunEvent): void {
  advance(record.progress, event);
  if (event.type === "delivered") record.inbox = record.inbox.filter((message) => message.id !== event.message);
}

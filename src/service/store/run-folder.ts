import { randomBytes } from "node:crypto";
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmdirSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { isDiskFull } from "../../core/errors.ts";
import { parseJsonLine, toJsonLine } from "../../core/json-lines.ts";
import type { RunEvent } from "../../core/run/events.ts";
import type { Input } from "../../core/run/plan.ts";
import { ANSWER_FILE, type EndedRun, SESSION_FILE } from "../../core/run/run.ts";
import { VersionStore } from "../../workspace/changes/versions.ts";
import { namesIn, statsOf } from "../../workspace/files.ts";
import type { RunRecord } from "../runs/record.ts";

const PROBE_BYTES = 16 * 1024;
const EVENTS_FILE = "events.jsonl";
const RECORD_FILE = "record.json";
const INPUT_FILE = "input.json";

/** The part of a run that never changes. `key` is that of the request that made it. */
export interface RunInput {
  key: string;
  task: string;
  attachments: Input[];
}

/** What the store needs to have a run back. */
export interface SavedRun {
  record: RunRecord;
  input: RunInput;
}

export const keyFileIn = (stateFolder: string): string => join(stateFolder, "versions.key");

/** A run's files: its events, its Pi session, and a record of each attempt. */
export class RunFolder {
  readonly path: string;

  constructor(stateFolder: string, id: string) {
    this.path = join(stateFolder, "runs", id);
  }

  get events(): string {
    return join(this.path, EVENTS_FILE);
  }

  get session(): string {
    return join(this.path, SESSION_FILE);
  }

  /** The sessions that Codex or Claude Code keeps in its own format. */
  get runnerSessions(): string {
    return join(this.path, "runner");
  }

  /** Both versions of each file that the run changed. */
  get versions(): VersionStore {
    return new VersionStore(join(this.path, "changes"), keyFileIn(join(this.path, "../..")));
  }

  /** What the run made that is no part of its change set. */
  get output(): string {
    return join(this.path, "output");
  }

  /** The long outputs of its commands. */
  get logs(): string {
    return join(this.path, "logs");
  }

  /** When its copy of the record was last written. Undefined if it has none. */
  get savedAt(): number | undefined {
    return statsOf(this.path, RECORD_FILE)?.mtimeMs;
  }

  /** Never throws. A copy that cannot be brought up to date is removed, so that it never replaces a newer record. */
  saveRecord(format: number, recordJson: string): void {
    const path = join(this.path, RECORD_FILE);
    try {
      // Written in place, because ext4 flushes a file that replaces another. A torn copy is not JSON, and is passed over.
      const bytes = Buffer.from(`{"format":${format},"record":${recordJson}}`);
      writeFileSync(path, bytes, { mode: 0o600, flag: existsSync(path) ? "r+" : "w" });
      truncateSync(path, bytes.length);
    } catch {
      rmSync(path, { force: true });
    }
  }

  readRecord(): { format: number; record: RunRecord } | undefined {
    return this.#readJson(RECORD_FILE);
  }

  saveInput(input: RunInput): void {
    writeFileSync(join(this.path, INPUT_FILE), JSON.stringify(input), { mode: 0o600 });
  }

  readInput(): RunInput | undefined {
    return this.#readJson(INPUT_FILE);
  }

  create(): void {
    mkdirSync(this.path, { recursive: true, mode: 0o700 });
  }

  append(...events: RunEvent[]): void {
    try {
      appendFileSync(this.events, events.map(toJsonLine).join(""), { mode: 0o600 });
    } catch (error) {
      // A full disk takes part of a line.
      this.recoverEvents(Infinity);
      throw error;
    }
  }

  /** A session that a crash or a full disk cut off before the task was in it is removed: Pi would refuse to open it. */
  hasSession(): boolean {
    if (!existsSync(this.session)) return false;
    if (statSync(this.session).size > 2 ** 24 || /"role":"user".*\n/.test(readFileSync(this.session, "latin1")))
      return true;
    rmSync(this.session);
    return false;
  }

  /** The events after `seq`. A last line that a crash tore is cut off, so that the next event starts a line. */
  recoverEvents(seq: number): RunEvent[] {
    if (!existsSync(this.events)) return [];
    const bytes = readFileSync(this.events);
    const whole = bytes.lastIndexOf("\n") + 1;
    if (whole < bytes.length) truncateSync(this.events, whole);
    const lines = bytes.toString("utf8", 0, whole).split("\n");
    return lines.flatMap((line) => parseJsonLine<RunEvent>(line) ?? []).filter((event) => event.seq > seq);
  }

  dropEventsAfter(seq: number): void {
    this.create();
    const extra = this.recoverEvents(seq).map(toJsonLine).join("");
    if (extra) truncateSync(this.events, statSync(this.events).size - Buffer.byteLength(extra));
  }

  /** Tries a small write, for a failure that came as text and so has no error code. */
  isDiskFull(): boolean {
    const probe = join(this.path, "probe.tmp");
    try {
      writeFileSync(probe, randomBytes(PROBE_BYTES));
      return false;
    } catch (error) {
      return isDiskFull(error);
    } finally {
      rmSync(probe, { force: true });
    }
  }

  /** For a run that was never stored. A reservation's own files stay. */
  removeUnstored(): void {
    for (const name of [EVENTS_FILE, INPUT_FILE, SESSION_FILE]) rmSync(join(this.path, name), { force: true });
    if (existsSync(this.path) && readdirSync(this.path).length === 0) rmdirSync(this.path);
  }

  /** Whether a crash came between the writing of this folder and the storing of its run. */
  get isAbandoned(): boolean {
    return namesIn(this.path, "").sort().join() === [EVENTS_FILE, INPUT_FILE].join();
  }

  /** The record appears whole or not at all, and one that exists is never replaced. */
  recordAttempt(run: EndedRun): void {
    const path = join(this.path, `attempt-${run.attempt}.json`);
    if (existsSync(path)) return;
    writeFileSync(join(this.path, ANSWER_FILE), run.text, { mode: 0o600 });
    const draft = `${path}.tmp`;
    rmSync(draft, { force: true });
    writeFileSync(draft, `${JSON.stringify(run, null, 2)}\n`, { mode: 0o400 });
    renameSync(draft, path);
  }

  readAttempt(attempt: number): EndedRun | undefined {
    return this.#readJson(`attempt-${attempt}.json`);
  }

  #readJson<T>(name: string): T | undefined {
    return statsOf(this.path, name) && parseJsonLine<T>(readFileSync(join(this.path, name), "utf8"));
  }
}

import type { SQLInputValue } from "node:sqlite";
import type { EarlierResult, Input, ProjectLimits } from "../../core/run/plan.ts";
import type { EnvSnapshot } from "../runs/environment.ts";
import type { RunRecord } from "../runs/record.ts";
import { Groups } from "./groups.ts";
import { MIGRATIONS } from "./migrations.ts";
import { RunFolder, type RunInput } from "./run-folder.ts";
import type { Sql } from "./sql.ts";

export interface NewRun {
  record: RunRecord;
  snapshot: EnvSnapshot;
}

const endOf = ({ status }: RunRecord): number | null => (status.state === "ended" ? status.endedAt : null);

/**
 * The runs, in SQLite. What is large and never changes, the task and its files, is kept apart from what does. Each run's folder
 * has a copy of both, from which a damaged store is rebuilt.
 */
export class Store {
  readonly groups: Groups;
  readonly #sql: Sql;
  readonly #stateFolder: string;

  constructor(sql: Sql, stateFolder: string) {
    this.groups = new Groups(sql);
    this.#sql = sql;
    this.#stateFolder = stateFolder;
  }

  /** All or none. Their inputs are read from their folders one at a time, so a large group takes little memory. */
  insert(runs: NewRun[]): void {
    const rows = runs.map((run) => ({
      ...run,
      json: JSON.stringify(run.record),
      folder: new RunFolder(this.#stateFolder, run.record.id),
    }));
    this.#sql.transaction(() => {
      for (const { record, json, folder, snapshot } of rows) {
        this.#insert(record, json, folder.readInput() as RunInput);
        this.saveEnvSnapshot(record.id, snapshot);
      }
    });
    // The copies come last, so that a run that was never stored is never recovered.
    for (const { json, folder } of rows) folder.saveRecord(MIGRATIONS.length, json);
  }

  save(record: RunRecord): void {
    const endedAt = endOf(record);
    const json = JSON.stringify(record);
    new RunFolder(this.#stateFolder, record.id).saveRecord(MIGRATIONS.length, json);
    this.#sql.transaction(() => {
      const sql = "UPDATE runs SET record = ?, ended_at = ?, collected = collected AND ? WHERE id = ?";
      this.#sql.run(sql, json, endedAt, Number(endedAt !== null), record.id);
      if (endedAt !== null) this.#sql.run("DELETE FROM environments WHERE id = ?", record.id);
    });
  }

  /** Takes a run back from its folder, in place of whatever the store has of it. */
  restore(record: RunRecord, input: RunInput): void {
    this.#sql.transaction(() => {
      for (const table of ["runs", "inputs"]) this.#sql.run(`DELETE FROM ${table} WHERE id = ?`, record.id);
      this.#insert(record, JSON.stringify(record), input);
      if (endOf(record) !== null) this.markCollected([record.id]);
    });
  }

  /** Gives its copies to the folder of a run that an earlier release stored, or whose copy could not be written. */
  copyToFolder(id: string): void {
    const folder = new RunFolder(this.#stateFolder, id);
    const [record, input] = [this.get(id), this.input(id)];
    if (!record || !input) return;
    folder.create();
    folder.saveInput(input);
    folder.saveRecord(MIGRATIONS.length, JSON.stringify(record));
  }

  delete(id: string): void {
    this.#sql.transaction(() => {
      this.groups.deleteIfLast(id);
      for (const table of ["runs", "inputs", "earlier_results"]) this.#sql.run(`DELETE FROM ${table} WHERE id = ?`, id);
    });
  }

  flush(): void {
    this.#sql.flush();
  }

  saveEnvSnapshot(id: string, snapshot: EnvSnapshot): void {
    this.#sql.run("INSERT OR REPLACE INTO environments VALUES (?, ?)", id, JSON.stringify(snapshot));
  }

  markCollected(ids: string[]): void {
    const sql = "UPDATE runs SET collected = 1 WHERE id IN (SELECT value FROM json_each(?)) AND collected = 0";
    this.#sql.run(sql, JSON.stringify(ids));
  }

  get(id: string): RunRecord | undefined {
    return this.#records("SELECT record FROM runs WHERE id = ?", id)[0];
  }

  task(id: string): string {
    return this.#sql.column("SELECT task FROM inputs WHERE id = ?", id)[0] ?? "";
  }

  attachments(id: string): Input[] {
    return this.#sql.parsed<Input[]>("SELECT attachments FROM inputs WHERE id = ?", id)[0] ?? [];
  }

  input(id: string): RunInput | undefined {
    const [key] = this.#sql.column("SELECT request_key FROM runs JOIN inputs USING (id) WHERE id = ?", id);
    return key === undefined ? undefined : { key, task: this.task(id), attachments: this.attachments(id) };
  }

  saveEarlierResult(id: string, place: number, result: EarlierResult): void {
    this.#sql.run("INSERT OR IGNORE INTO earlier_results VALUES (?, ?, ?)", id, place, JSON.stringify(result));
  }

  earlierResults(id: string): EarlierResult[] {
    return this.#sql.parsed("SELECT result FROM earlier_results WHERE id = ? ORDER BY place", id);
  }

  envSnapshot(id: string): EnvSnapshot {
    return this.#sql.parsed("SELECT imprint FROM environments WHERE id = ?", id)[0] as EnvSnapshot;
  }

  count(): number {
    return this.#sql.column<number>("SELECT count(*) FROM runs")[0] ?? 0;
  }

  ids(): string[] {
    return this.#sql.column("SELECT id FROM runs ORDER BY position");
  }

  idByKey(key: string): string | undefined {
    return this.#sql.column("SELECT id FROM runs WHERE request_key = ?", key)[0];
  }

  idByName(name: string, origin: string): string | undefined {
    return this.#sql.column("SELECT id FROM runs WHERE name = ? AND origin = ?", name, origin)[0];
  }

  idsByName(name: string): string[] {
    return this.#sql.column("SELECT id FROM runs WHERE name = ? LIMIT 6", name);
  }

  idsByPrefix(prefix: string): string[] {
    return this.#sql.column("SELECT id FROM runs WHERE id >= ? AND id < ? LIMIT 6", prefix, `${prefix}~`);
  }

  idsWithTaskOver(bytes: number): string[] {
    return this.#sql.column("SELECT id FROM inputs WHERE octet_length(task) > ?", bytes);
  }

  /** The limits that projects have set for their runs since a time, the oldest first. */
  projectLimitsSince(time: number): ProjectLimits[] {
    const sql = `SELECT json_extract(record, '$.plan.project') AS limits FROM runs
      WHERE (ended_at IS NULL OR ended_at > ?) AND instr(record, '"dailyCost":') AND limits NOT NULL
      GROUP BY limits ORDER BY max(position)`;
    return this.#sql.parsed(sql, time);
  }

  recentNames(): string[] {
    return this.#sql.column("SELECT name FROM runs WHERE name IS NOT NULL ORDER BY position DESC LIMIT 200");
  }

  unfinished(): RunRecord[] {
    return this.#records("SELECT record FROM runs WHERE ended_at IS NULL ORDER BY position");
  }

  /** The last to end, oldest first. */
  ended(limit = -1): RunRecord[] {
    return this.#records(
      "SELECT record FROM runs WHERE ended_at NOT NULL ORDER BY ended_at DESC LIMIT ?",
      limit,
    ).reverse();
  }

  /** The runs whose plan has this run in its stack. */
  buildingOn(id: string): RunRecord[] {
    const sql = `SELECT record FROM runs WHERE instr(record, '"stack":[') AND instr(record, ?1) AND id != ?1`;
    return this.#records(sql, id).filter(({ plan }) => plan.stack?.includes(id));
  }

  /** A contest stands for its members, apart from a loser that has been resumed. */
  outstanding(origin: string, here = false): string[] {
    const sql = `SELECT id FROM runs AS run WHERE ((ended_at IS NULL AND (origin = ?1 OR NOT ?2)) OR (origin = ?1 AND collected = 0))
      AND NOT EXISTS (SELECT 1 FROM runs WHERE id = run.group_id AND (ended_at IS NULL OR run.ended_at NOT NULL))
      ORDER BY position`;
    return this.#sql.column(sql, origin, Number(here));
  }

  #insert(record: RunRecord, json: string, { key, task, attachments }: RunInput): void {
    const { id, name = null, origin, group = null, batch } = record;
    const member = batch?.file ?? id;
    if (group) this.groups.addMember(group, member, batch?.name, origin);
    const sql = `INSERT INTO runs (id, request_key, name, origin, group_id, member, ended_at, record)
      VALUES (?, ?, ?, ?, ?, ?, ?, ?)`;
    this.#sql.run(sql, id, key, name, origin, group, group && member, endOf(record), json);
    this.#sql.run("INSERT INTO inputs VALUES (?, ?, ?)", id, task, JSON.stringify(attachments));
  }

  #records(sql: string, ...values: SQLInputValue[]): RunRecord[] {
    return this.#sql.parsed(sql, ...values);
  }
}

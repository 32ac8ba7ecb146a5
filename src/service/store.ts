import type { SQLInputValue } from "node:sqlite";
import type { EarlierResult, Input } from "../core/plan.ts";
import type { Imprint } from "./imprint.ts";
import type { RunRecord } from "./record.ts";
import type { Sql } from "./sql.ts";

/** The runs, in SQLite. What is large and never changes, the task and its files, is kept apart from what does. */
export class Store {
  readonly #sql: Sql;

  constructor(sql: Sql) {
    this.#sql = sql;
  }

  insert(record: RunRecord, key: string, input: { task: string; attachments: Input[] }, imprint: Imprint): void {
    this.#sql.transaction(() => {
      const columns = [record.id, key, record.name ?? null, record.origin, JSON.stringify(record)];
      this.#sql.run("INSERT INTO runs (id, request_key, name, origin, record) VALUES (?, ?, ?, ?, ?)", ...columns);
      this.#sql.run("INSERT INTO inputs VALUES (?, ?, ?)", record.id, input.task, JSON.stringify(input.attachments));
      this.saveImprint(record.id, imprint);
      const { batch, origin, id } = record;
      if (batch)
        this.#sql.run("INSERT OR REPLACE INTO batches VALUES (?, ?, ?, ?)", batch.name, origin, batch.file, id);
    });
  }

  save(record: RunRecord): void {
    const endedAt = record.status.state === "ended" ? record.status.endedAt : null;
    this.#sql.transaction(() => {
      const sql = "UPDATE runs SET record = ?, ended_at = ?, collected = collected AND ? WHERE id = ?";
      this.#sql.run(sql, JSON.stringify(record), endedAt, Number(endedAt !== null), record.id);
      if (endedAt !== null) this.#sql.run("DELETE FROM environments WHERE id = ?", record.id);
    });
  }

  delete(id: string): void {
    this.#sql.transaction(() => {
      for (const table of ["runs", "inputs", "earlier_results", "batches"])
        this.#sql.run(`DELETE FROM ${table} WHERE id = ?`, id);
    });
  }

  saveImprint(id: string, imprint: Imprint): void {
    this.#sql.run("INSERT OR REPLACE INTO environments VALUES (?, ?)", id, JSON.stringify(imprint));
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
    return JSON.parse(this.#sql.column("SELECT attachments FROM inputs WHERE id = ?", id)[0] ?? "[]");
  }

  saveEarlierResult(id: string, place: number, result: EarlierResult): void {
    this.#sql.run("INSERT OR IGNORE INTO earlier_results VALUES (?, ?, ?)", id, place, JSON.stringify(result));
  }

  earlierResults(id: string): EarlierResult[] {
    return this.#sql
      .column("SELECT result FROM earlier_results WHERE id = ? ORDER BY place", id)
      .map((json) => JSON.parse(json));
  }

  imprint(id: string): Imprint {
    return JSON.parse(this.#sql.column("SELECT imprint FROM environments WHERE id = ?", id)[0] ?? "null");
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

  members(batch: string, origin: string): string[] {
    return this.#sql.column("SELECT id FROM batches WHERE name = ? AND origin = ? ORDER BY rowid", batch, origin);
  }

  /** Also the runs that others have replaced when the batch was run again, whose changes may have landed. */
  allMembers(batch: string, origin: string): string[] {
    if (this.members(batch, origin).length === 0) return [];
    const sql = "SELECT id FROM runs WHERE origin = ? AND record ->> '$.batch.name' = ? ORDER BY position";
    return this.#sql.column(sql, origin, batch);
  }

  memberFor({ name, file }: { name: string; file: string }, origin: string): string | undefined {
    return this.#sql.column("SELECT id FROM batches WHERE name = ? AND origin = ? AND file = ?", name, origin, file)[0];
  }

  idsByName(name: string): string[] {
    return this.#sql.column("SELECT id FROM runs WHERE name = ? LIMIT 6", name);
  }

  idsByPrefix(prefix: string): string[] {
    return this.#sql.column("SELECT id FROM runs WHERE id >= ? AND id < ? LIMIT 6", prefix, `${prefix}~`);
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

  outstanding(origin: string): string[] {
    const sql = "SELECT id FROM runs WHERE ended_at IS NULL OR (origin = ? AND collected = 0) ORDER BY position";
    return this.#sql.column(sql, origin);
  }

  #records(sql: string, ...values: SQLInputValue[]): RunRecord[] {
    return this.#sql.column(sql, ...values).map((json) => JSON.parse(json));
  }
}

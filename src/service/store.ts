import { DatabaseSync, type SQLInputValue, type StatementSync } from "node:sqlite";
import type { Attachment } from "../core/plan.ts";
import type { Imprint } from "./imprint.ts";
import { inTransaction, migrate } from "./migrations.ts";
import type { RunRecord } from "./record.ts";

/** The runs, in SQLite. What is large and never changes, the task and its files, is kept apart from what does. */
export class Store {
  readonly #database: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();

  constructor(path: string) {
    this.#database = new DatabaseSync(path, { timeout: 5000 });
    this.#database.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL");
    migrate(this.#database);
  }

  close(): void {
    this.#database.close();
  }

  insert(record: RunRecord, key: string, input: { task: string; attachments: Attachment[] }, imprint: Imprint): void {
    inTransaction(this.#database, () => {
      const columns = [record.id, key, record.name ?? null, record.origin, JSON.stringify(record)];
      this.#run("INSERT INTO runs (id, request_key, name, origin, record) VALUES (?, ?, ?, ?, ?)", ...columns);
      this.#run("INSERT INTO inputs VALUES (?, ?, ?)", record.id, input.task, JSON.stringify(input.attachments));
      this.saveImprint(record.id, imprint);
    });
  }

  save(record: RunRecord): void {
    const endedAt = record.status.state === "ended" ? record.status.endedAt : null;
    inTransaction(this.#database, () => {
      const sql = "UPDATE runs SET record = ?, ended_at = ?, collected = 0 WHERE id = ?";
      this.#run(sql, JSON.stringify(record), endedAt, record.id);
      if (endedAt !== null) this.#run("DELETE FROM environments WHERE id = ?", record.id);
    });
  }

  saveImprint(id: string, imprint: Imprint): void {
    this.#run("INSERT OR REPLACE INTO environments VALUES (?, ?)", id, JSON.stringify(imprint));
  }

  markCollected(id: string): void {
    this.#run("UPDATE runs SET collected = 1 WHERE id = ? AND collected = 0", id);
  }

  get(id: string): RunRecord | undefined {
    return this.#records("SELECT record FROM runs WHERE id = ?", id)[0];
  }

  task(id: string): string {
    return this.#column("SELECT task FROM inputs WHERE id = ?", id)[0] ?? "";
  }

  attachments(id: string): Attachment[] {
    return JSON.parse(this.#column("SELECT attachments FROM inputs WHERE id = ?", id)[0] ?? "[]");
  }

  imprint(id: string): Imprint {
    return JSON.parse(this.#column("SELECT imprint FROM environments WHERE id = ?", id)[0] ?? "null");
  }

  idByKey(key: string): string | undefined {
    return this.#column("SELECT id FROM runs WHERE request_key = ?", key)[0];
  }

  idByName(name: string, origin: string): string | undefined {
    return this.#column("SELECT id FROM runs WHERE name = ? AND origin = ?", name, origin)[0];
  }

  idsByName(name: string): string[] {
    return this.#column("SELECT id FROM runs WHERE name = ? LIMIT 6", name);
  }

  idsByPrefix(prefix: string): string[] {
    return this.#column("SELECT id FROM runs WHERE id >= ? AND id < ? LIMIT 6", prefix, `${prefix}~`);
  }

  recentNames(): string[] {
    return this.#column("SELECT name FROM runs WHERE name IS NOT NULL ORDER BY position DESC LIMIT 200");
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
    return this.#column(sql, origin);
  }

  #statement(sql: string): StatementSync {
    const statement = this.#statements.get(sql) ?? this.#database.prepare(sql);
    this.#statements.set(sql, statement);
    return statement;
  }

  #run(sql: string, ...values: SQLInputValue[]): void {
    this.#statement(sql).run(...values);
  }

  #column(sql: string, ...values: SQLInputValue[]): string[] {
    const rows = this.#statement(sql).all(...values);
    return rows.map((row) => Object.values(row)[0] as string);
  }

  #records(sql: string, ...values: SQLInputValue[]): RunRecord[] {
    return this.#column(sql, ...values).map((json) => JSON.parse(json));
  }
}

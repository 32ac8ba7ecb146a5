import { DatabaseSync, type SQLInputValue, type StatementSync } from "node:sqlite";
import { isCorruptDatabase, SQLITE_CODES, sqliteCodeOf } from "../../core/errors.ts";
import { inTransaction, migrate } from "./migrations.ts";

const isDamage = (error: unknown): boolean => error instanceof SyntaxError || isCorruptDatabase(error);

/** The store's database, with each statement prepared once. It is opened when it is first used. */
export class Sql {
  readonly #path: string;
  readonly #repair: (error: unknown) => void;
  readonly #statements = new Map<string, StatementSync>();
  #database: DatabaseSync | undefined;
  #isMigrated = false;
  #isClosed = false;
  #isInCall = false;

  /** `repair` puts a sound file in the place of a damaged one. The call that met the damage is then made again. */
  constructor(path: string, repair: (error: unknown) => void) {
    this.#path = path;
    this.#repair = repair;
  }

  close(): void {
    this.disconnect();
    this.#isClosed = true;
  }

  /** The next call opens the file again. */
  disconnect(): void {
    this.#database?.close();
    this.#database = undefined;
    this.#isMigrated = false;
    this.#statements.clear();
  }

  /** Empties the write-ahead log into the database, if there is room. */
  flush(): void {
    try {
      this.#open().exec("PRAGMA wal_checkpoint(TRUNCATE)");
    } catch (error) {
      console.error("Cannot empty the store's log:", error);
    }
  }

  transaction(work: () => void): void {
    this.#call(() => inTransaction(this.#open(), work));
  }

  run(sql: string, ...values: SQLInputValue[]): void {
    this.#call(() => this.#statement(sql).run(...values));
  }

  rows<Row>(sql: string, ...values: SQLInputValue[]): Row[] {
    return this.#call(() => this.#statement(sql).all(...values) as Row[]);
  }

  column<T = string>(sql: string, ...values: SQLInputValue[]): T[] {
    return this.rows<Record<string, T>>(sql, ...values).map((row) => Object.values(row)[0] as T);
  }

  /** A column of JSON texts. */
  parsed<T>(sql: string, ...values: SQLInputValue[]): T[] {
    return this.#call(() => this.column(sql, ...values).map((json) => JSON.parse(json)));
  }

  #call<T>(work: () => T): T {
    if (this.#isInCall) return work();
    this.#isInCall = true;
    try {
      return work();
    } catch (error) {
      if (isDamage(error)) this.#repair(error);
      else if (sqliteCodeOf(error) === SQLITE_CODES.full) this.flush();
      else throw error;
      return work();
    } finally {
      this.#isInCall = false;
    }
  }

  #open(): DatabaseSync {
    if (this.#isClosed) throw new Error("The store is closed.");
    this.#database ??= new DatabaseSync(this.#path, { timeout: 5000 });
    if (this.#isMigrated) return this.#database;
    this.#database.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL");
    migrate(this.#database);
    this.#isMigrated = true;
    return this.#database;
  }

  #statement(sql: string): StatementSync {
    const statement = this.#statements.get(sql) ?? this.#open().prepare(sql);
    this.#statements.set(sql, statement);
    return statement;
  }
}

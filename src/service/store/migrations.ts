import type { DatabaseSync } from "node:sqlite";
import { DeputyError } from "../../core/errors.ts";
import { toFormat2 } from "./migration-2.ts";

type Step = string | ((database: DatabaseSync) => void);

/** Step N takes a store from format N-1 to format N. A released step never changes: add another. */
export const MIGRATIONS: readonly Step[] = [
  `CREATE TABLE runs (
     position INTEGER PRIMARY KEY,
     id TEXT NOT NULL UNIQUE,
     request_key TEXT NOT NULL UNIQUE,
     name TEXT,
     origin TEXT NOT NULL,
     ended_at INTEGER,
     collected INTEGER NOT NULL DEFAULT 0,
     record TEXT NOT NULL
   ) STRICT;
   CREATE UNIQUE INDEX runs_by_name ON runs (name, origin) WHERE name IS NOT NULL;
   CREATE INDEX runs_by_end ON runs (ended_at);
   CREATE INDEX runs_uncollected ON runs (origin) WHERE collected = 0;
   CREATE TABLE inputs (id TEXT PRIMARY KEY, task TEXT NOT NULL, attachments TEXT NOT NULL) STRICT;
   CREATE TABLE earlier_results (id TEXT, place INTEGER, result TEXT NOT NULL, PRIMARY KEY (id, place)) STRICT;
   CREATE TABLE batches (
     name TEXT,
     origin TEXT,
     file TEXT,
     id TEXT NOT NULL UNIQUE,
     PRIMARY KEY (name, origin, file)
   ) STRICT;
   CREATE TABLE environments (id TEXT PRIMARY KEY, imprint TEXT NOT NULL) STRICT;
   CREATE TABLE settings (kind TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, name)) STRICT;
   CREATE TABLE spend (
     day TEXT,
     machine TEXT,
     model TEXT,
     pool TEXT,
     agent TEXT,
     cost REAL NOT NULL,
     PRIMARY KEY (day, machine, model, pool, agent)
   ) STRICT;
   CREATE TABLE history (
     id TEXT NOT NULL,
     agent TEXT NOT NULL,
     model TEXT NOT NULL,
     outcome TEXT NOT NULL,
     turns INTEGER NOT NULL,
     ms INTEGER NOT NULL,
     cost REAL NOT NULL,
     PRIMARY KEY (id, model)
   ) STRICT;
   CREATE INDEX history_by_turns ON history (agent, outcome, turns);`,
  toFormat2,
];

export function inTransaction(database: DatabaseSync, work: () => void): void {
  database.exec("BEGIN IMMEDIATE");
  try {
    work();
    database.exec("COMMIT");
  } catch (error) {
    // SQLite rolls back by itself on some errors, a full disk among them.
    if (database.isTransaction) database.exec("ROLLBACK");
    throw error;
  }
}

/** All steps or none: a store that cannot be brought up to date stays as it was. */
export function migrate(database: DatabaseSync, steps: readonly Step[] = MIGRATIONS): void {
  const format = Number(database.prepare("PRAGMA user_version").get()?.user_version);
  if (format > steps.length) {
    const cause = `The store has format ${format}, and this Deputy reads up to format ${steps.length}.`;
    throw new DeputyError(`${cause} Update pi-deputy.`, "service");
  }
  if (format === steps.length) return;
  inTransaction(database, () => {
    for (const step of steps.slice(format)) {
      if (typeof step === "string") database.exec(step);
      else step(database);
    }
    database.exec(`PRAGMA user_version = ${steps.length}`);
  });
}

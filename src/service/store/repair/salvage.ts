import { DatabaseSync } from "node:sqlite";
import { messageOf } from "../../../core/errors.ts";
import { parseJsonLine } from "../../../core/json-lines.ts";
import { inTransaction, MIGRATIONS, migrate } from "../migrations.ts";

const JSON_COLUMNS = ["record", "attachments", "result", "imprint", "value"];

/** Copies the rows that can still be read from a damaged store into a new one of the same format. */
export function salvage(damagedPath: string, path: string): void {
  const fresh = new DatabaseSync(path);
  asFarAsPossible(() => {
    const damaged = new DatabaseSync(damagedPath, { readOnly: true });
    asFarAsPossible(() => copyTables(damaged, fresh));
    damaged.close();
  });
  fresh.close();
}

function copyTables(damaged: DatabaseSync, fresh: DatabaseSync): void {
  migrate(fresh, MIGRATIONS.slice(0, Number(damaged.prepare("PRAGMA user_version").get()?.user_version)));
  inTransaction(fresh, () => {
    // A scan ends at the first bad page, so each table is read from both ends.
    for (const { name } of fresh.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'").all())
      for (const order of ["ASC", "DESC"]) asFarAsPossible(() => copyRows(damaged, fresh, String(name), order));
  });
}

function copyRows(damaged: DatabaseSync, fresh: DatabaseSync, table: string, order: string): void {
  const select = damaged.prepare(`SELECT rowid AS rowid, * FROM ${table} ORDER BY rowid ${order}`);
  const columns = select.columns().map(({ name }) => name);
  const insert = fresh.prepare(`INSERT OR IGNORE INTO ${table} (${columns}) VALUES (${columns.map(() => "?")})`);
  for (const row of select.iterate()) {
    const isSound = JSON_COLUMNS.every((name) => !(name in row) || parseJsonLine(String(row[name])) !== undefined);
    if (isSound) asFarAsPossible(() => insert.run(...Object.values(row)));
  }
}

function asFarAsPossible(work: () => void): void {
  try {
    work();
  } catch (error) {
    console.error(`Part of the damaged store cannot be read: ${messageOf(error)}`);
  }
}

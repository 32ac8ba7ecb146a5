import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { SQLITE_CODES, sqliteCodeOf } from "../core/errors.ts";

/** Makes this the only service of its folder. The system frees the lock however the process ends. */
export function takeLock(stateFolder: string): { release(): void } | undefined {
  // Two services that start together can each block the other's first try, so it waits a moment.
  const database = new DatabaseSync(join(stateFolder, "service.lock"), { timeout: 100 });
  try {
    database.exec("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
    return { release: () => database.close() };
  } catch (error) {
    database.close();
    if (sqliteCodeOf(error) === SQLITE_CODES.busy) return undefined;
    throw error;
  }
}

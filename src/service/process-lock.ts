import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";

const SQLITE_BUSY = 5;

/** Makes this the only service of its folder. The system frees the lock however the process ends. */
export function takeLock(stateFolder: string): { release(): void } | undefined {
  // Two services that start together can each block the other's first try, so it waits a moment.
  const database = new DatabaseSync(join(stateFolder, "service.lock"), { timeout: 100 });
  try {
    database.exec("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
    return { release: () => database.close() };
  } catch (error) {
    database.close();
    if ((error as { errcode?: number }).errcode === SQLITE_BUSY) return undefined;
    throw error;
  }
}

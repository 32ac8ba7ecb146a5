import { randomBytes } from "node:crypto";
import { appendFileSync, rmSync, statfsSync } from "node:fs";
import { join } from "node:path";
import { isDiskFull, SQLITE_CODES, sqliteCodeOf } from "../../core/errors.ts";
import { removeTrees, statsOf } from "../../workspace/files.ts";

/** More than SQLite's write-ahead log holds, so that the log can always be emptied into the store. */
const RESERVE_BYTES = 5 * 2 ** 20;
const LEFT_FREE_BYTES = 128 * 2 ** 10;
const RESERVE_FILE = "reserve";

/** Deleting a run takes a write to the store, so some of the disk is held back for when it is full. */
export function fillReserve(state: string): void {
  try {
    const { bsize, blocks, bavail } = statfsSync(state);
    const lacking = Math.min(RESERVE_BYTES, (blocks * bsize) / 8) - (statsOf(state, RESERVE_FILE)?.size ?? 0);
    const bytes = Math.floor(Math.min(lacking, bavail * bsize - LEFT_FREE_BYTES));
    // Zeros would take no room on a disk that compresses.
    if (bytes > 0) appendFileSync(join(state, RESERVE_FILE), randomBytes(bytes));
  } catch (error) {
    console.error("Cannot fill the disk's reserve:", error);
  }
}

export function releaseReserve(state: string): void {
  rmSync(join(state, RESERVE_FILE), { force: true });
}

/** Runs a step of the service's start. If the disk is full, it frees the reserve and the caches and tries again. */
export async function withRoomToStart<T>(state: string, step: () => T): Promise<T> {
  try {
    return step();
  } catch (error) {
    const cause = (error as Error).cause ?? error;
    // SQLite reports a full disk in these ways too, when it cannot make its side files.
    const mayBeFull = [SQLITE_CODES.ioError, SQLITE_CODES.cannotOpen].includes(sqliteCodeOf(cause));
    if (!isDiskFull(cause) && !mayBeFull) throw error;
    await removeTrees([RESERVE_FILE, "cache", "trash", "spares", "tmp"].map((name) => join(state, name)));
    return step();
  }
}

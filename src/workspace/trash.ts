import { randomUUID } from "node:crypto";
import { chmodSync, lstatSync, mkdirSync, readdirSync, renameSync, rmdirSync, unlinkSync } from "node:fs";
import { rmdir } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { coalesce } from "../system/locks.ts";
import { isMissing, removeTrees } from "./files.ts";

/** Runs that end close together share one `rm`. */
const GATHER_MS = 200;
const MAX_AT_ONCE = 2000;
/** A tree up to this size is deleted by the service, which is quicker than starting `rm`. */
const SMALL_ENTRIES = 150;

/** Removes a tree from its path at once. It is moved to the trash folder and deleted in the background. */
export class Trash {
  readonly #folder: string;
  #isDue = false;

  /** `folder` must be on the same filesystem as the trees that are added. */
  constructor(folder: string) {
    this.#folder = folder;
    mkdirSync(folder, { recursive: true });
  }

  add(path: string | Buffer): void {
    const top = Buffer.from(path);
    const folders: Buffer[] = [];
    const isSmall = unlinkIfSmall(top, { entries: SMALL_ENTRIES }, folders);
    if (isSmall && folders.length === 0) return;
    const moved = Buffer.from(join(this.#folder, randomUUID()));
    try {
      renameSync(top, moved);
    } catch (error) {
      if (isMissing(error)) return;
      if (!isSmall) throw error;
      // A full disk can refuse the move.
      for (const folder of folders) rmdirSync(folder);
      return;
    }
    // Removing a folder can wait for the disk, so the service's thread does not do it.
    const removeFolders = async (): Promise<void> => {
      for (const folder of folders) await rmdir(Buffer.concat([moved, folder.subarray(top.length)]));
    };
    if (isSmall) removeFolders().catch((error) => isMissing(error) || this.#emptySoon());
    else this.#emptySoon();
  }

  #emptySoon(): void {
    if (this.#isDue) return;
    this.#isDue = true;
    void sleep(GATHER_MS).then(() => {
      this.#isDue = false;
      return this.empty();
    });
  }

  /** Never rejects: what cannot be deleted now is tried again the next time. */
  empty(): Promise<void> {
    return coalesce(this.#folder, async () => {
      const paths = readdirSync(this.#folder).map((name) => join(this.#folder, name));
      while (paths.length > 0) await removeTrees(paths.splice(0, MAX_AT_ONCE));
    }).catch(console.error);
  }
}

/**
 * Removes a tree's files, and adds its folders to `folders`, the innermost first. Returns false, with only some files
 * removed, if it has more than `left.entries` entries or a removal fails.
 */
function unlinkIfSmall(path: Buffer, left: { entries: number }, folders: Buffer[]): boolean {
  try {
    const stats = lstatSync(path, { throwIfNoEntry: false });
    if (stats && !stats.isDirectory()) unlinkSync(path);
    if (!stats?.isDirectory()) return true;
    if ((stats.mode & 0o700) !== 0o700) chmodSync(path, 0o700);
    const names = readdirSync(path, "buffer");
    left.entries -= names.length;
    const isEmpty =
      left.entries >= 0 &&
      names.every((name) => unlinkIfSmall(Buffer.concat([path, Buffer.from("/"), name]), left, folders));
    folders.push(path);
    return isEmpty;
  } catch {
    return false;
  }
}

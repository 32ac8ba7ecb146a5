import { randomUUID } from "node:crypto";
import { chmodSync, lstatSync, mkdirSync, readdirSync, renameSync, rmdirSync, unlinkSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { coalesce } from "../system/locks.ts";
import { isMissing, removeTrees } from "./files.ts";

/** Runs that end close together share one `rm`. */
const GATHER_MS = 200;
const MAX_AT_ONCE = 2000;
/** A tree up to this size is deleted directly, which is quicker than starting `rm`. */
const SMALL_ENTRIES = 150;

/** Removes a tree from its path at once. A large tree is moved to the trash folder and deleted in the background. */
export class Trash {
  readonly #folder: string;
  #isDue = false;

  /** `folder` must be on the same filesystem as the trees that are added. */
  constructor(folder: string) {
    this.#folder = folder;
    mkdirSync(folder, { recursive: true });
  }

  add(path: string | Buffer): void {
    try {
      const isRemoved = removeIfSmall(Buffer.from(path), { entries: SMALL_ENTRIES });
      if (isRemoved) return;
      renameSync(path, join(this.#folder, randomUUID()));
    } catch (error) {
      if (isMissing(error)) return;
      throw error;
    }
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

/** Returns false, with the tree partly removed, if it has more than `left.entries` entries or a removal fails. */
function removeIfSmall(path: Buffer, left: { entries: number }): boolean {
  try {
    const stats = lstatSync(path, { throwIfNoEntry: false });
    if (stats && !stats.isDirectory()) unlinkSync(path);
    if (!stats?.isDirectory()) return true;
    if ((stats.mode & 0o700) !== 0o700) chmodSync(path, 0o700);
    const names = readdirSync(path, "buffer");
    left.entries -= names.length;
    const isEmpty =
      left.entries >= 0 && names.every((name) => removeIfSmall(Buffer.concat([path, Buffer.from("/"), name]), left));
    if (isEmpty) rmdirSync(path);
    return isEmpty;
  } catch {
    return false;
  }
}

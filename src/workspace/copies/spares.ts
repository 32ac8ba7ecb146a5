import { randomUUID } from "node:crypto";
import { chmodSync, mkdirSync, renameSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { type Listing, nameOf } from "../files.ts";
import type { Trash } from "../trash.ts";
import { Copy } from "./copy.ts";

const LIMITS = { copies: 64, entries: 600_000, bytes: 4 * 2 ** 30 };
const KEPT_MS = 30 * 60_000;

interface Spare {
  key: string;
  copy: Copy;
  bytes: number;
  reverted: Promise<void>;
  expiry: NodeJS.Timeout;
}

/** Copies whose runs have ended. The next run in that project takes one, and copies only what has changed. */
export class Spares {
  readonly #folder: string;
  readonly #trash: Trash;
  readonly #isSecret: (name: string) => boolean;
  /** The oldest first. */
  readonly #spares = new Set<Spare>();

  constructor(folder: string, trash: Trash, isSecret: (name: string) => boolean) {
    this.#folder = folder;
    this.#trash = trash;
    this.#isSecret = isSecret;
    // An earlier service's spares are useless, because their manifests were only in its memory.
    trash.add(folder);
  }

  /** Moves a spare to `path`, or begins an empty copy there. */
  async take(key: string, path: string): Promise<Copy> {
    const spare = [...this.#spares].findLast((one) => one.key === key);
    if (!spare) return new Copy(path, this.#trash);
    this.#forget(spare);
    try {
      await spare.reverted;
      mkdirSync(dirname(path), { recursive: true });
      renameSync(spare.copy.path, path);
      return Object.assign(spare.copy, { path });
    } catch {
      this.#trash.add(spare.copy.path);
      return new Copy(path, this.#trash);
    }
  }

  /** `listing` is what the copy holds now. */
  keep(key: string, copy: Copy, listing: Listing, bytes: number): void {
    const path = join(this.#folder, randomUUID());
    mkdirSync(this.#folder, { recursive: true });
    // The worker may have changed the top folder's mode, and a read-only folder cannot be moved.
    chmodSync(copy.path, statSync(this.#folder).mode);
    renameSync(copy.path, path);
    copy.path = path;
    // A stamp that matches nothing makes `revert` delete the file, so no secret file stays behind in a spare.
    const kept = new Map(listing);
    for (const name of listing.keys()) if (this.#isSecret(nameOf(name))) kept.set(name, "");
    const expiry = setTimeout(() => this.#drop(spare), KEPT_MS).unref();
    const spare: Spare = { key, copy, bytes, reverted: copy.revert(kept), expiry };
    spare.reverted.catch(() => {});
    this.#spares.add(spare);
    for (const oldest of this.#spares) if (this.#isOverfull()) void this.#drop(oldest);
  }

  async clear(): Promise<void> {
    await Promise.all([...this.#spares].map((spare) => this.#drop(spare)));
  }

  #isOverfull(): boolean {
    const sum = (of: (spare: Spare) => number): number => [...this.#spares].reduce((all, one) => all + of(one), 0);
    return (
      this.#spares.size > LIMITS.copies ||
      sum(({ bytes }) => bytes) > LIMITS.bytes ||
      sum(({ copy }) => copy.manifest.size) > LIMITS.entries
    );
  }

  #forget(spare: Spare): void {
    this.#spares.delete(spare);
    clearTimeout(spare.expiry);
  }

  async #drop(spare: Spare): Promise<void> {
    this.#forget(spare);
    await spare.reverted.finally(() => this.#trash.add(spare.copy.path)).catch(console.error);
  }
}

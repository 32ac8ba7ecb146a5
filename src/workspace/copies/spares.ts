import { randomUUID } from "node:crypto";
import { chmodSync, mkdirSync, renameSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { type Listing, nameOf } from "../files.ts";
import type { Trash } from "../trash.ts";
import { Copy } from "./copy.ts";

const LIMITS = { copies: 64, entries: 600_000, bytes: 4 * 2 ** 30 };
const KEPT_MS = 30 * 60_000;
/** Spares are reverted once no run has ended for this long, so that the last runs of a group do not wait for that. */
const QUIET_MS = 300;
const LONGEST_DELAY_MS = 2000;

interface Spare {
  key: string;
  copy: Copy;
  bytes: number;
  /** What the copy held when its run ended. */
  listing?: Listing;
  reverted?: Promise<void>;
  expiry: NodeJS.Timeout;
}

/** Copies whose runs have ended. The next run in that project takes one, and copies only what has changed. */
export class Spares {
  readonly #folder: string;
  readonly #trash: Trash;
  readonly #isSecret: (name: string) => boolean;
  /** The oldest first. */
  readonly #spares = new Set<Spare>();
  readonly #quiet = setTimeout(() => this.#revertAll(), QUIET_MS).unref();
  #waitingSince: number | undefined;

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
      await this.#revert(spare);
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
    const expiry = setTimeout(() => this.#drop(spare), KEPT_MS).unref();
    const spare: Spare = { key, copy, bytes, listing, expiry };
    this.#waitingSince ??= performance.now();
    if (performance.now() - this.#waitingSince < LONGEST_DELAY_MS) this.#quiet.refresh();
    this.#spares.add(spare);
    for (const oldest of this.#spares) if (this.#isOverfull()) void this.#drop(oldest);
  }

  async clear(): Promise<void> {
    await Promise.all([...this.#spares].map((spare) => this.#drop(spare)));
  }

  async #revertAll(): Promise<void> {
    this.#waitingSince = undefined;
    for (const spare of this.#spares) await this.#revert(spare).catch(() => this.#drop(spare));
  }

  /** No secret file stays behind in a spare either. */
  #revert(spare: Spare): Promise<void> {
    spare.reverted ??= spare.copy.revert(spare.listing ?? new Map(), (path) => this.#isSecret(nameOf(path)));
    spare.listing = undefined;
    return spare.reverted;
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
    await Promise.resolve(spare.reverted)
      .finally(() => this.#trash.add(spare.copy.path))
      .catch(console.error);
  }
}

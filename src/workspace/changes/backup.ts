import { mkdirSync, rmSync, type Stats, utimesSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { codeOf } from "../../core/errors.ts";
import { isMissing, type Stamp, sizeIn, stampFrom, yieldIfDue } from "../files.ts";
import type { RawPath } from "../git/git.ts";
import { type Difference, idOf, modeOf, readSmall, type Version, VersionStore } from "./versions.ts";

/** A second change within one tick of the filesystem's clock leaves a file's stamp as it was. Old ones tick in seconds. */
const isTooNew = ({ ctimeMs }: Stats, now: number): boolean => now - ctimeMs < (ctimeMs % 1000 === 0 ? 2500 : 25);

/** A folder's version is its mode, with no id. */
export const isFolderVersion = (version: Version): boolean => version?.startsWith("04") === true;
const folderVersionOf = ({ mode }: Stats): string => `0${mode.toString(8)} `;

/** What is there now, and the folders that could not be read. */
export interface Scan {
  entries: Map<RawPath, Stats>;
  isUnseen(path: RawPath): boolean;
}

/** Puts a version from the backup in a store of the caller's. */
export type Export = (version: Version, store: VersionStore) => Promise<void>;

/**
 * The latest version of each file of a folder, so that what a command destroys can still be had. It is never larger than
 * the folder, and the next run there reads only what has changed. Small files share a database, which takes a fraction
 * of the time that as many new files would.
 */
export class Backup {
  readonly #root: string;
  readonly #database: DatabaseSync;
  readonly #large: VersionStore;
  #rows = new Map<RawPath, { stamp: Stamp; version: string }>();

  /** Paths are relative to `root`. One that a power cut has damaged is begun again. */
  static open(folder: string, root: string): Backup {
    try {
      return new Backup(folder, root);
    } catch (error) {
      if (!/malformed|not a database/.test(String(error))) throw error;
      rmSync(folder, { recursive: true, force: true });
      return new Backup(folder, root);
    }
  }

  private constructor(folder: string, root: string) {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    utimesSync(folder, new Date(), new Date());
    this.#root = root;
    this.#large = new VersionStore(join(folder, "large"));
    this.#database = new DatabaseSync(join(folder, "files.db"));
    this.#database.exec(`PRAGMA auto_vacuum = FULL; PRAGMA secure_delete = ON; PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE;
      CREATE TABLE IF NOT EXISTS files (path TEXT PRIMARY KEY, stamp TEXT, version TEXT) WITHOUT ROWID;
      CREATE TABLE IF NOT EXISTS contents (id TEXT UNIQUE, bytes BLOB)`);
    this.#load();
  }

  has(path: RawPath): boolean {
    return this.#rows.has(path);
  }

  /** Catches up with a scan. The old versions last until `onChanges` has taken those that it wants. */
  async update(scan: Scan, onChanges: (changes: Difference[], give: Export) => Promise<void>): Promise<void> {
    const database = this.#database;
    database.exec("BEGIN");
    try {
      const changes = await this.#takeIn(scan);
      await onChanges(changes, (version, store) => this.#export(version, store));
      this.#dropUnused(changes);
    } catch (error) {
      if (database.isTransaction) database.exec("ROLLBACK");
      this.#load();
      throw error;
    }
  }

  /** The files that `isSecret` names are wiped, so that no copy outlasts the user's own. */
  close(isSecret: (path: RawPath, size: number) => boolean): void {
    const secret = [...this.#rows].filter(
      ([path, { stamp, version }]) => !isFolderVersion(version) && isSecret(path, sizeIn(stamp)),
    );
    this.#database.exec("BEGIN");
    for (const [path] of secret) this.#forget(path);
    this.#dropUnused(secret.map(([path, { version }]) => ({ path, from: version, to: undefined })));
    this.#database.close();
  }

  #load(): void {
    const rows = this.#database.prepare("SELECT * FROM files").all() as {
      path: string;
      stamp: string;
      version: string;
    }[];
    this.#rows = new Map(rows.map((row) => [row.path, row]));
  }

  async #takeIn({ entries, isUnseen }: Scan): Promise<Difference[]> {
    const [save, keep] = [
      "INSERT OR REPLACE INTO files VALUES (?, ?, ?)",
      "INSERT OR IGNORE INTO contents VALUES (?, ?)",
    ].map((sql) => this.#database.prepare(sql));
    const changes: Difference[] = [];
    for (const [path, stats] of entries) {
      const row = this.#rows.get(path);
      if (row?.stamp === stampFrom(stats)) continue;
      await yieldIfDue();
      const stamp = stats.isDirectory() || !isTooNew(stats, Date.now()) ? stampFrom(stats) : "";
      const { version, bytes } = stats.isDirectory()
        ? { version: folderVersionOf(stats) }
        : await this.#read(path, stats);
      if (!version) continue;
      if (bytes && version !== row?.version) keep?.run(idOf(version), bytes);
      save?.run(path, stamp, version);
      this.#rows.set(path, { stamp, version });
      if (version !== row?.version) changes.push({ path, from: row?.version, to: version });
    }
    for (const [path, { version }] of this.#rows) {
      if (entries.has(path) || isUnseen(path)) continue;
      this.#forget(path);
      changes.push({ path, from: version, to: undefined });
    }
    return changes;
  }

  #forget(path: RawPath): void {
    this.#database.prepare("DELETE FROM files WHERE path = ?").run(path);
    this.#rows.delete(path);
  }

  /** A file that has just gone or cannot be read has no version, and keeps its last. */
  async #read(path: RawPath, stats: Stats): Promise<{ version: Version; bytes?: Buffer }> {
    try {
      return readSmall(this.#root, path, stats) ?? { version: await this.#large.add(this.#root, path) };
    } catch (error) {
      if (isMissing(error) || /^E(ACCES|PERM|ISDIR|INVAL)$/.test(codeOf(error) ?? "")) return { version: undefined };
      throw error;
    }
  }

  async #export(version: Version, store: VersionStore): Promise<void> {
    if (!version || isFolderVersion(version)) return;
    await yieldIfDue();
    const { bytes } = this.#database.prepare("SELECT bytes FROM contents WHERE id = ?").get(idOf(version)) ?? {};
    if (bytes instanceof Uint8Array) store.addBytes(Buffer.from(bytes), modeOf(version).toString(8));
    else await store.addFrom(this.#large, version);
  }

  #dropUnused(changes: Difference[]): void {
    const unused = new Set(changes.flatMap(({ from }) => idOf(from) || []));
    if (unused.size > 0) for (const { version } of this.#rows.values()) unused.delete(idOf(version));
    const drop = this.#database.prepare("DELETE FROM contents WHERE id = ?");
    const large = [...unused].filter((id) => drop.run(id).changes === 0);
    this.#database.exec("COMMIT");
    for (const id of large) rmSync(join(this.#large.folder, id), { force: true });
  }
}

import { mkdirSync, rmSync, type Stats, utimesSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { codeOf, isCorruptDatabase } from "../../core/errors.ts";
import { isMissing, type Stamp, sizeIn, stampFrom, yieldIfDue } from "../files.ts";
import type { RawPath } from "../git/git.ts";
import { type Difference, idOf, modeOf, readSmall, type Version, VersionStore } from "./versions.ts";

const UNREADABLE_CODES = ["EACCES", "EPERM", "EISDIR", "EINVAL"];
/** A file changed twice in one tick of the filesystem's clock keeps its stamp. Old filesystems tick in seconds. */
export const isTooNew = ({ ctimeMs }: Stats, now: number): boolean =>
  now - ctimeMs < (ctimeMs % 1000 === 0 ? 2500 : 25);
export const isUnchanged = (before: Stats, now: Stats): boolean =>
  before.ctimeMs === now.ctimeMs && before.ino === now.ino && before.size === now.size;

/** A folder's version is its mode, with no id. */
export const isFolderVersion = (version: Version): boolean => version?.startsWith("04") === true;
const folderVersionOf = ({ mode }: Stats): string => `0${mode.toString(8)} `;

/** The entries that exist now. `isUnseen` matches the paths that the scan could not or did not look at. */
export interface Scan {
  entries: Map<RawPath, Stats>;
  isUnseen(path: RawPath): boolean;
}

/** Copies a version from the backup to another store. */
export type ExportVersion = (version: Version, store: VersionStore) => Promise<void>;

/**
 * Holds the latest version of each file in a folder, so that whatever a command destroys can be restored. The next run
 * there reads only what has changed. Small files share a database, which is much quicker than creating as many files.
 */
export class Backup {
  readonly #root: string;
  readonly #database: DatabaseSync;
  readonly #large: VersionStore;
  #rows = new Map<RawPath, { stamp: Stamp; version: string; stats?: Stats }>();

  /** Paths are relative to `root`. A corrupt backup, as after a power cut, is deleted and started again. */
  static open(folder: string, root: string): Backup {
    try {
      return new Backup(folder, root);
    } catch (error) {
      if (!isCorruptDatabase(error)) throw error;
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

  /** Saves the changes in a scan. The old versions are kept until `onChanges` has exported those that it needs. */
  async update(
    scan: Scan,
    onChanges: (changes: Difference[], exportVersion: ExportVersion) => Promise<void>,
  ): Promise<void> {
    const database = this.#database;
    database.exec("BEGIN");
    try {
      const changes = await this.#saveScan(scan);
      await onChanges(changes, (version, store) => this.#export(version, store));
      this.#dropUnused(changes);
    } catch (error) {
      if (database.isTransaction) database.exec("ROLLBACK");
      this.#load();
      throw error;
    }
  }

  /** Wipes the files that `isSecret` matches, so that no copy of a secret outlasts the user's own. */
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
    const select = this.#database.prepare("SELECT * FROM files");
    const rows = select.all() as { path: string; stamp: string; version: string }[];
    this.#rows = new Map(rows.map((row) => [row.path, row]));
  }

  async #saveScan({ entries, isUnseen }: Scan): Promise<Difference[]> {
    const saveRow = this.#database.prepare("INSERT OR REPLACE INTO files VALUES (?, ?, ?)");
    const saveContent = this.#database.prepare("INSERT OR IGNORE INTO contents VALUES (?, ?)");
    const changes: Difference[] = [];
    for (const [path, stats] of entries) {
      const row = this.#rows.get(path);
      // Comparing numbers is much quicker than building a stamp.
      if (row?.stats && isUnchanged(row.stats, stats) && stats.isFile()) continue;
      if (row?.stamp === stampFrom(stats)) {
        row.stats = stats;
        continue;
      }
      await yieldIfDue();
      const stamp = stats.isDirectory() || !isTooNew(stats, Date.now()) ? stampFrom(stats) : "";
      const { version, bytes } = stats.isDirectory()
        ? { version: folderVersionOf(stats) }
        : await this.#read(path, stats);
      if (!version) continue;
      if (bytes && version !== row?.version) saveContent.run(idOf(version), bytes);
      saveRow.run(path, stamp, version);
      this.#rows.set(path, { stamp, version });
      if (version !== row?.version) changes.push({ path, from: row?.version, to: version });
    }
    for (const path of this.#rows.keys()) {
      if (entries.has(path) || isUnseen(path)) continue;
      changes.push({ path, from: this.#rows.get(path)?.version, to: undefined });
      this.#forget(path);
    }
    return changes;
  }

  #forget(path: RawPath): void {
    this.#database.prepare("DELETE FROM files WHERE path = ?").run(path);
    this.#rows.delete(path);
  }

  /** Returns no version for a file that has vanished or cannot be read, so the backup keeps the last one. */
  async #read(path: RawPath, stats: Stats): Promise<{ version: Version; bytes?: Buffer }> {
    try {
      return readSmall(this.#root, path, stats) ?? { version: await this.#large.add(this.#root, path) };
    } catch (error) {
      if (isMissing(error) || UNREADABLE_CODES.includes(codeOf(error) ?? "")) return { version: undefined };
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
    const deletions = [...unused].map((id) => ({ id, rows: drop.run(id).changes }));
    this.#database.exec("COMMIT");
    for (const { id, rows } of deletions) if (rows === 0) rmSync(join(this.#large.folder, id), { force: true });
  }
}

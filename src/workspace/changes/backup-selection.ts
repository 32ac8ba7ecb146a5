import { accessSync, constants, readdirSync, type Stats } from "node:fs";
import { DeputyError } from "../../core/errors.ts";
import { LARGEST_SAVED_BYTES } from "../../core/protocol/workspace.ts";
import { childOf, covers, fitsIn, gitFolderOf, parentOf, parentsOf, statsOf, yieldIfDue } from "../files.ts";
import { GeneratedFiles } from "../generated.ts";
import { onDisk, type RawPath } from "../git/git.ts";
import { ignoredUnder, type Project } from "../git/ignore.ts";
import { isTooNew, isUnchanged, type Scan } from "./backup.ts";

/** How much of each kind of file is saved, the smallest first. */
const BUDGETS = { source: 2 * 2 ** 30, ignored: 256 * 2 ** 20, git: 256 * 2 ** 20 };
const MAX_ENTRIES = 500_000;
/** Every command rescans the saved files, so the number of ignored files is limited too. */
const MAX_IGNORED = { inOneFolder: 10_000, inAll: 30_000 };
/** Each locked path costs a mount. Beyond this number, whole folders are locked instead. */
const MAX_LOCKED = 100;

type Kind = keyof typeof BUDGETS;

/** What is left out of a backup. */
export interface LeftOut {
  /** Dependency and build folders, and the run's own oversized files. They stay writable. */
  unsaved: RawPath[];
  /** The user's files and folders that are too large. They must not be changed. */
  locked: RawPath[];
  /** The ignored files and folders that are saved. */
  ignored: RawPath[];
  /** What remains of each budget. */
  room: Record<Kind | "ignoredEntries", number>;
}

export const nothingLeftOut = (): LeftOut => ({
  unsaved: [],
  locked: [],
  ignored: [],
  room: { ...BUDGETS, ignoredEntries: MAX_IGNORED.inAll },
});

/** The part of a project that a run can write. */
export interface BackupArea {
  project: Project;
  /** The run's working folder, and the top paths to scan. */
  cwd: RawPath;
  tops: RawPath[];
  /** The project's git folder, and in a linked worktree its own after that. */
  gitDirs: RawPath[];
  /** Matches paths that are neither saved nor locked, such as another writer's files. */
  skips(path: RawPath, isFolder: boolean): boolean;
}

export const isInGit = ({ gitDirs }: BackupArea, path: RawPath): boolean =>
  gitFolderOf(path) !== undefined || covers(gitDirs)(path);

/** The paths in each folder. They are kept between scans, so that only the folders that changed are read again. */
export type Listings = Map<RawPath, { stats: Stats; paths: RawPath[] }>;

/** One scan of an area. It decides which of the entries that are new to the backup are saved. */
export class BackupSelection {
  /** The run's own files that have become too large to save. */
  readonly tooLarge: RawPath[] = [];
  readonly #area: BackupArea;
  readonly #root: string;
  readonly #leftOut: LeftOut;
  readonly #isKnown: (path: RawPath) => boolean;
  readonly #listings: Listings;
  readonly #generated: GeneratedFiles;
  readonly #excluded: Set<RawPath>;
  readonly #entries: Scan["entries"] = new Map();
  readonly #unreadable: RawPath[] = [];
  readonly #newFiles: { path: RawPath; size: number; kind: Kind }[] = [];
  readonly #overLimit: RawPath[] = [];
  readonly #repositories = new Map<RawPath, RawPath>([["", ""]]);
  readonly #ignored = new Map<RawPath, (path: RawPath) => boolean>();

  /** The scan adds its findings to `leftOut` and `listings`. */
  constructor(area: BackupArea, leftOut: LeftOut, isKnown: (path: RawPath) => boolean, listings: Listings) {
    this.#listings = listings;
    this.#area = area;
    this.#root = area.project.root;
    this.#leftOut = leftOut;
    this.#isKnown = isKnown;
    this.#generated = new GeneratedFiles(this.#root);
    this.#excluded = new Set([...leftOut.unsaved, ...leftOut.locked]);
  }

  /** With `isOwn`, the changes since the last scan were made by the run, not by the user. */
  async scan(isOwn: boolean): Promise<Scan> {
    const { room, unsaved, locked } = this.#leftOut;
    await this.#visit(this.#area.tops, undefined);
    for (const { path, size, kind } of this.#newFiles.sort((a, b) => a.size - b.size)) {
      if (size <= Math.min(room[kind], LARGEST_SAVED_BYTES) && this.#canRead(path)) room[kind] -= size;
      else if (this.#entries.has(path)) {
        this.#entries.delete(path);
        this.#overLimit.push(path);
      }
    }
    if (isOwn) {
      // A file that has outgrown the limit is saved this once more, so that the change to it can be undone.
      this.tooLarge.push(...this.#overLimit.filter((path) => !this.#entries.has(path) && !isInGit(this.#area, path)));
      for (const path of this.#overLimit) unsaved.push(path);
    } else if (this.#overLimit.length > 0) {
      this.#leftOut.locked = this.#collapseIntoFolders([...locked, ...this.#overLimit]);
      const isLocked = covers(this.#leftOut.locked);
      for (const path of this.#entries.keys()) if (isLocked(path)) this.#entries.delete(path);
    }
    // A file that is no longer saved has not been deleted.
    return { entries: this.#entries, isUnseen: covers([...this.#unreadable, ...(isOwn ? unsaved : [])]) };
  }

  /** `outer` is the kind of the paths' folder, if that folder is new to the backup. */
  async #visit(paths: RawPath[], outer: Kind | undefined): Promise<void> {
    await yieldIfDue();
    for (const path of paths) {
      const stats = this.#excluded.has(path) ? undefined : statsOf(this.#root, path);
      if (!stats || !(stats.isFile() || stats.isDirectory() || stats.isSymbolicLink())) continue;
      if (this.#area.skips(path, stats.isDirectory())) continue;
      const kind = this.#isKnown(path) ? undefined : await this.#classify(path, stats, outer);
      if (kind === false) continue;
      if (!kind && stats.size > LARGEST_SAVED_BYTES) this.#overLimit.push(path);
      this.#entries.set(path, stats);
      if (!stats.isDirectory()) continue;
      if (this.#entries.size > MAX_ENTRIES)
        throw new DeputyError(
          `${this.#root} holds more than ${MAX_ENTRIES} files, which is too many to keep an undo for. Narrow the run with --cwd or --files.`,
        );
      await this.#visit(this.#pathsIn(path, stats), kind);
    }
  }

  /** Returns the kind of a new entry, or false if it is left out of the backup. */
  async #classify(path: RawPath, stats: Stats, outer: Kind | undefined): Promise<Kind | false> {
    const { cwd, tops } = this.#area;
    const { room, unsaved } = this.#leftOut;
    const isInherited = outer === "git" || outer === "ignored";
    const kind = isInherited ? outer : await this.#kindOf(path);
    if (kind === "ignored" && this.#generated.folderOf(path, cwd, stats.isDirectory())) {
      unsaved.push(path);
      return false;
    }
    if (kind === "ignored" && !isInherited) this.#leftOut.ignored.push(path);
    if (!stats.isDirectory()) this.#newFiles.push({ path, size: stats.size, kind });
    else if (kind === "ignored" && !isInherited && !tops.includes(path)) {
      const most = Math.min(MAX_IGNORED.inOneFolder, room.ignoredEntries);
      const left = { entries: most, bytes: Infinity };
      const isGenerated = (inner: RawPath): boolean => this.#generated.folderOf(inner, cwd) !== undefined;
      const fits = fitsIn(left, this.#root, path, isGenerated);
      if (!fits) {
        this.#overLimit.push(path);
        return false;
      }
      room.ignoredEntries -= most - left.entries;
    }
    return kind;
  }

  async #kindOf(path: RawPath): Promise<Kind> {
    if (isInGit(this.#area, path)) return "git";
    if (this.#area.tops.includes(path)) return "source";
    const top = this.#repositoryOf(parentOf(path));
    if (!this.#ignored.has(top)) {
      // Git fails here if the worker has broken the repository.
      const paths = await ignoredUnder(this.#area.project, top).catch(() => undefined);
      this.#ignored.set(top, paths ? covers(paths) : (one) => this.#generated.has(one, this.#area.cwd));
    }
    return this.#ignored.get(top)?.(path) ? "ignored" : "source";
  }

  #repositoryOf(folder: RawPath): RawPath {
    const top =
      this.#repositories.get(folder) ??
      (statsOf(this.#root, childOf(folder, ".git")) ? folder : this.#repositoryOf(parentOf(folder)));
    this.#repositories.set(folder, top);
    return top;
  }

  #pathsIn(folder: RawPath, stats: Stats): RawPath[] {
    const known = this.#listings.get(folder);
    if (known && isUnchanged(known.stats, stats)) return known.paths;
    try {
      const isSettled = !isTooNew(stats, Date.now());
      const paths = readdirSync(onDisk(this.#root, folder), "latin1").map((name) => childOf(folder, name));
      if (isSettled) this.#listings.set(folder, { stats, paths });
      return paths;
    } catch {
      this.#unreadable.push(folder);
      return [];
    }
  }

  #canRead(path: RawPath): boolean {
    try {
      if (this.#entries.get(path)?.isFile()) accessSync(onDisk(this.#root, path), constants.R_OK);
      return true;
    } catch {
      return false;
    }
  }

  /** Shortens a list of paths by naming their folders. Git's object folders stay writable, as commits need them. */
  #collapseIntoFolders(paths: RawPath[]): RawPath[] {
    const { tops } = this.#area;
    const canCollapse = (folder: RawPath): boolean =>
      !tops.includes(folder) && folder !== "" && (!isInGit(this.#area, folder) || /\/lfs(\/|$)/.test(folder));
    for (let locked = paths; ; ) {
      const groups = Map.groupBy(
        locked.flatMap((path) => parentsOf(path).filter(canCollapse)),
        (folder) => folder,
      );
      const fullest = Math.max(0, ...[...groups.values()].map(({ length }) => length));
      // Choose the deepest folder that holds many of the paths, because it locks the fewest other files.
      const [folder] =
        [...groups]
          .filter(([, { length }]) => length > 1 && length >= fullest / 4)
          .sort(([a], [b]) => b.length - a.length)[0] ?? [];
      if (locked.length <= MAX_LOCKED || folder === undefined) return locked;
      const isInFolder = covers([folder]);
      locked = [folder, ...locked.filter((path) => !isInFolder(path))];
    }
  }
}

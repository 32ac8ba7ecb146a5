import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Variables } from "../../core/variables.ts";
import { jobActivityOf } from "../../guard/sandbox/processes.ts";
import { isSecretFile } from "../../guard/secrets/secret-files.ts";
import { type Backup, type ExportVersion, isFolderVersion, type Scan } from "../../workspace/changes/backup.ts";
import {
  type BackupArea,
  BackupSelection,
  isInGit,
  type LeftOut,
  type Listings,
  nothingLeftOut,
} from "../../workspace/changes/backup-selection.ts";
import type { RepositoryChange } from "../../workspace/changes/change-set.ts";
import { type Difference, modeOf, type Version, type VersionStore } from "../../workspace/changes/versions.ts";
import type { FolderEdit } from "../../workspace/changes/write-files.ts";
import { childOf, covers, nameOf, parentOf, parentsOf } from "../../workspace/files.ts";
import { CACHE, GeneratedFiles } from "../../workspace/generated.ts";
import { deletedByDeputy, isAncestor } from "../../workspace/git/branch.ts";
import { type Git, type RawPath, rawOf, readable } from "../../workspace/git/git.ts";
import { ignoredAmong } from "../../workspace/git/ignore.ts";
import {
  createdBetween,
  type GitChange,
  gitChangeBetween,
  isEmpty,
  movesBetween,
  needsUndoing,
} from "../../workspace/git/ref-changes.ts";
import { gitOf, headCommitOf, type Refs, readEntries, readRefs, symbolicTargetOf } from "../../workspace/git/refs.ts";
import { onlyDeletions, splitAtDeadline } from "./attribution.ts";
import { JsonFile } from "./json-file.ts";

/** An ignored file up to this size is taken to be local config, which may hold secrets. */
const LARGEST_CONFIG_BYTES = 64 * 1024;

/** What a run did between two scans. Files are relative to the project, and the other paths are absolute. */
export interface Recorded {
  files: Difference[];
  folders: FolderEdit[];
  repositories: Record<RawPath, RepositoryChange>;
  tooLarge: RawPath[];
  /** Files that the user changed after a crash, and the run perhaps before it. */
  mixed?: Difference[];
}

interface State {
  /** Whether the run has a command or a job running, so that changes may be its own. */
  isActive: boolean;
  /** Set if only background jobs are running. `activity` is what they had done when the last scan began. */
  jobs?: { run: string; activity?: string };
  /** When the last scan began. */
  scannedAt?: number;
  leftOut: LeftOut;
  /** By git folder. */
  refs: Record<RawPath, Refs>;
  /** The compiler output that the run has created, and its version. A listed file has "", which matches no version. */
  outputs?: Record<RawPath, Version>;
  /** By git folder: the refs and stashes that the run has created. An undo must not bring them back. */
  created?: Record<RawPath, string[]>;
}

/** Separates a run's changes to the checkout from the user's, by scanning before and after each of its commands. */
export class Recorder {
  readonly #area: BackupArea;
  readonly #root: string;
  readonly #backup: Backup;
  readonly #store: VersionStore;
  readonly #env: Variables;
  readonly #stored: JsonFile<State>;
  readonly #onRecorded: (recorded: Recorded) => void;
  readonly #listings: Listings = new Map();
  #state: State | undefined;

  constructor(
    area: BackupArea,
    backup: Backup,
    store: VersionStore,
    folder: string,
    onRecorded: (recorded: Recorded) => void,
  ) {
    this.#area = area;
    this.#root = area.project.root;
    this.#env = area.project.env;
    this.#backup = backup;
    this.#store = store;
    this.#onRecorded = onRecorded;
    this.#stored = new JsonFile(Recorder.#fileIn(folder));
    this.#state = this.#stored.get();
  }

  static #fileIn(folder: string): string {
    return join(folder, "recorder.json");
  }

  static hasBegunIn(folder: string): boolean {
    return existsSync(Recorder.#fileIn(folder));
  }

  get isActive(): boolean {
    return this.#state?.isActive === true;
  }

  get hasOnlyJobs(): boolean {
    return this.#state?.jobs !== undefined;
  }

  /** The paths that are too large to save, and are therefore read-only to the run. */
  get locked(): RawPath[] {
    return this.#state?.leftOut.locked ?? [];
  }

  /**
   * Records what has changed since the last scan. With `isActive`, the changes from now on are the run's. With `jobsOf`,
   * they are the run's only if its background jobs run meanwhile. Its commands had all ended by `deadline`.
   */
  async look(isActive: boolean, { jobsOf, deadline = 0 }: { jobsOf?: string; deadline?: number } = {}): Promise<void> {
    const scannedAt = Date.now();
    const jobs = jobsOf === undefined ? undefined : { run: jobsOf, activity: jobActivityOf(jobsOf) };
    const isFirst = !this.#state;
    const state = structuredClone(this.#state) ?? { isActive: false, leftOut: nothingLeftOut(), refs: {} };
    const mayHaveWritten = (): boolean =>
      state.jobs ? !state.jobs.activity || state.jobs.activity !== jobActivityOf(state.jobs.run) : state.isActive;
    const selection = new BackupSelection(
      this.#area,
      state.leftOut,
      (path) => !isFirst && this.#backup.has(path),
      this.#listings,
    );
    const scan = await selection.scan(mayHaveWritten());
    const gitDirs = new Set([...Object.keys(state.refs), ...this.#gitDirsIn(scan)]);
    const gitDirOf = (path: RawPath): RawPath | undefined =>
      isInGit(this.#area, path) ? [path, ...parentsOf(path)].find((folder) => gitDirs.has(folder)) : undefined;
    const filesIn = (changes: Difference[]): Difference[] =>
      changes.filter(({ path }) => !isInGit(this.#area, path)).flatMap(withoutFolders);
    // Between commands, changes to git are the user's, apart from deletions, which a job may have made.
    const isUsersRepository = (gitDir: RawPath | undefined): boolean =>
      state.jobs !== undefined && gitDir !== undefined && scan.entries.has(childOf(gitDir, "HEAD"));
    // A deadline from before the last scan belongs to an earlier sandbox.
    const endedAt = deadline > (state.scannedAt ?? 0) ? deadline : Infinity;

    await this.#backup.update(scan, async (changes, exportVersion) => {
      const byGitDir = Map.groupBy(changes, ({ path }) => gitDirOf(path));
      const before = { ...state.refs };
      // A linked worktree's refs are in the git folder above its own.
      const isTouched = (gitDir: RawPath): boolean =>
        byGitDir.has(gitDir) || (this.#area.gitDirs.includes(gitDir) && byGitDir.has(this.#area.gitDirs[0] ?? ""));
      const touched = [...gitDirs].filter((gitDir) => !before[gitDir] || isTouched(gitDir));
      for (const gitDir of touched) state.refs[gitDir] = await readRefs(gitOf(this.#root, gitDir, this.#env));
      // Ask again, because a job may have woken during the scan.
      if (!mayHaveWritten()) return;

      const split = splitAtDeadline(changes, scan.entries, endedAt);
      const usedLater = new Set(
        split.late.flatMap(({ path }) => (nameOf(path) === "index" ? [] : (gitDirOf(path) ?? []))),
      );
      const repositories: Recorded["repositories"] = {};
      for (const gitDir of touched) {
        const [old, now] = [before[gitDir], state.refs[gitDir]];
        if (!old || !now) continue;
        const isShared = usedLater.has(gitDir) || isUsersRepository(gitDir);
        const created = state.created?.[gitDir] ?? [];
        const change = await this.#repositoryChange(
          gitDir,
          old,
          now,
          created,
          byGitDir.get(gitDir) ?? [],
          exportVersion,
        );
        if (!isShared) state.created = { ...state.created, [gitDir]: createdBetween(old, now, created) };
        if (change) repositories[this.#absolute(gitDir)] = isShared ? onlyDeletions(change) : change;
      }

      const own = split.own.filter(({ path }) => !isUsersRepository(gitDirOf(path)));
      const files = await this.#withoutNewOutput(filesIn(own), state);
      const mixed = filesIn(split.mixed);
      for (const { from } of [...files, ...mixed]) await exportVersion(from, this.#store);
      for (const { to } of files) await exportVersion(to, this.#store);
      const folders = this.#folderEdits(own, files, scan.entries);
      const { tooLarge } = selection;
      if ([files, mixed, folders, tooLarge, Object.keys(repositories)].some(({ length }) => length > 0))
        this.#onRecorded({ files, folders, repositories, tooLarge, mixed });
    });
    this.#state = this.#stored.set({ ...state, isActive: isActive || jobs !== undefined, jobs, scannedAt });
  }

  close(): void {
    const isIgnored = covers(this.#state?.leftOut.ignored ?? []);
    const mayBeSecret = (path: RawPath, size: number): boolean =>
      isSecretFile(nameOf(path)) ||
      /(^|\/)(\.npmrc|\.git\/config)$/.test(path) ||
      (size < LARGEST_CONFIG_BYTES && isIgnored(path));
    // Keep the secret files if the last scan failed, or the next scan would list them as new.
    this.#backup.close((path, size) => !this.isActive && mayBeSecret(path, size));
  }

  #gitDirsIn({ entries }: Scan): RawPath[] {
    const heads = [...entries.keys()].filter((path) => path.endsWith("/HEAD") && isInGit(this.#area, path));
    return heads
      .map(parentOf)
      .filter(
        (folder) =>
          this.#area.gitDirs.includes(folder) || nameOf(folder) === ".git" || entries.has(childOf(folder, "objects")),
      );
  }

  #absolute(path: RawPath): RawPath {
    return join(rawOf(this.#root), path);
  }

  /** Leaves out the compiler output that the run itself created. Any file that existed before must be restorable. */
  async #withoutNewOutput(changes: Difference[], state: State): Promise<Difference[]> {
    const { project, cwd } = this.#area;
    const generated = new GeneratedFiles(this.#root);
    const built = changes.filter(({ path }) => generated.has(path, cwd)).map(({ path }) => path);
    const ignored = await ignoredAmong(project, this.#root, built).catch(() => new Set());
    const outputs = { ...state.outputs };
    for (const { path, from, to } of changes)
      if (ignored.has(path) || CACHE.test(path)) outputs[path] = from === outputs[path] ? to : "";
    state.outputs = outputs;
    return changes.filter(({ path }) => !Object.hasOwn(outputs, path) || outputs[path] === "");
  }

  /** Also lists each folder that got a new file, so that an undo does not remove it as empty. */
  #folderEdits(changes: Difference[], files: Difference[], now: Map<RawPath, { mode: number }>): FolderEdit[] {
    const modeIn = (version: Difference["from"]): number | undefined =>
      isFolderVersion(version) ? modeOf(version) & 0o7777 : undefined;
    const edits = changes
      .map(({ path, from, to }) => ({ path, from: modeIn(from), to: modeIn(to) }))
      .filter(
        ({ path, from, to }) => from !== to && !CACHE.test(path) && !(isInGit(this.#area, path) && to !== undefined),
      );
    const known = new Set(edits.map(({ path }) => path));
    const parents = new Set(
      [...files, ...edits].flatMap(({ path, from }) => (from === undefined ? parentOf(path) : [])),
    );
    for (const path of parents.difference(known)) {
      const mode = now.get(path)?.mode;
      if (mode && path !== "") edits.push({ path, from: mode & 0o7777, to: mode & 0o7777 });
    }
    return edits.map((edit) => ({ ...edit, path: this.#absolute(edit.path) }));
  }

  async #repositoryChange(
    gitDir: RawPath,
    before: Refs,
    after: Refs,
    created: string[],
    changes: Difference[],
    exportVersion: ExportVersion,
  ): Promise<RepositoryChange | undefined> {
    const git = gitOf(this.#root, gitDir, this.#env);
    const all = changes
      .flatMap(withoutFolders)
      .map((change) => ({ ...change, path: change.path.slice(gitDir.length + 1) }));
    const files = all.filter((change) => needsUndoing(change.path, change));
    const index = all.find(({ path, to }) => path === "index" && to);
    for (const { from, to } of [...files, ...(index ? [index] : [])])
      for (const version of [from, to]) await exportVersion(version, this.#store);
    const entries = [index?.from, index?.to].map((version) =>
      version ? readEntries(git, this.#store.fileOf(version)) : new Map(),
    );
    const staged = await Promise.all(entries).then(
      ([old = new Map(), now = new Map()]) => movesBetween(old, now),
      () => ({}),
    );
    const change = gitChangeBetween(before, after, staged, [...created, ...deletedByDeputy]);
    const { cwd, gitDirs } = this.#area;
    // A linked worktree's branches are recorded once, with its own HEAD.
    if (gitDirs.length > 1 && gitDir === gitDirs[0]) Object.assign(change, gitChangeBetween(after, after, {}));
    if (cwd !== "" && gitDirs.includes(gitDir)) await this.#dropOtherFolders(change, git, before, after);
    return isEmpty(change) && files.length === 0 ? undefined : { ...change, files };
  }

  /** Removes from a change what writers in other folders have staged or committed, as they share the repository. */
  async #dropOtherFolders(change: GitChange, git: Git, before: Refs, after: Refs): Promise<void> {
    const { cwd } = this.#area;
    const [from = "", to = "", branch = ""] = [
      headCommitOf(before),
      headCommitOf(after),
      symbolicTargetOf(after.values.HEAD),
    ];
    if (change.refs.HEAD || (from !== to && !(await isAncestor(git, from, to)))) return;
    if (from !== to && (await git.maybe(["diff-tree", "-r", "--name-only", from, to, "--", readable(cwd)])) !== "")
      return;
    delete change.refs[branch];
    change.head.from = to;
    change.staged = Object.fromEntries(Object.entries(change.staged).filter(([path]) => path.startsWith(`${cwd}/`)));
  }
}

function withoutFolders({ path, from, to }: Difference): Difference[] {
  const [before, after] = [from, to].map((version) => (isFolderVersion(version) ? undefined : version));
  return before === after ? [] : [{ path, from: before, to: after }];
}

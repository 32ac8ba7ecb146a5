import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Variables } from "../../core/variables.ts";
import { isSecretFile } from "../../guard/secrets/secret-files.ts";
import { type Backup, type ExportVersion, isFolderVersion } from "../../workspace/changes/backup.ts";
import {
  type BackupArea,
  BackupSelection,
  isInGit,
  type LeftOut,
  nothingLeftOut,
} from "../../workspace/changes/backup-selection.ts";
import type { RepositoryChange } from "../../workspace/changes/change-set.ts";
import { type Difference, modeOf, type VersionStore } from "../../workspace/changes/versions.ts";
import type { FolderEdit } from "../../workspace/changes/write-files.ts";
import { childOf, covers, nameOf, parentOf, parentsOf } from "../../workspace/files.ts";
import { CACHE, GeneratedFiles } from "../../workspace/generated.ts";
import { isAncestor } from "../../workspace/git/branch.ts";
import { type Git, type RawPath, rawOf, readable } from "../../workspace/git/git.ts";
import { ignoredAmong } from "../../workspace/git/ignore.ts";
import {
  type GitChange,
  gitChangeBetween,
  isEmpty,
  movesBetween,
  needsUndoing,
} from "../../workspace/git/ref-changes.ts";
import { gitOf, headCommitOf, type Refs, readEntries, readRefs, symbolicTargetOf } from "../../workspace/git/refs.ts";
import { JsonFile } from "./json-file.ts";

/** An ignored file up to this size is taken to be local config, which may hold secrets. */
const LARGEST_CONFIG_BYTES = 64 * 1024;

/** What a run did between two looks. Files are relative to the project, and the other paths absolute. */
export interface Recorded {
  files: Difference[];
  folders: FolderEdit[];
  repositories: Record<RawPath, RepositoryChange>;
  tooLarge: RawPath[];
}

interface State {
  /** The run has something running, so what changes is its doing. */
  isActive: boolean;
  leftOut: LeftOut;
  /** By git folder. */
  refs: Record<RawPath, Refs>;
}

/** Tells what a run changes in the checkout from what the user does, by a look before and after each of its commands. */
export class Recorder {
  readonly #area: BackupArea;
  readonly #root: string;
  readonly #backup: Backup;
  readonly #store: VersionStore;
  readonly #env: Variables;
  readonly #stored: JsonFile<State>;
  readonly #onRecorded: (recorded: Recorded) => void;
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

  /** What could not be saved, and so must not be changed. */
  get locked(): RawPath[] {
    return this.#state?.leftOut.locked ?? [];
  }

  /** Takes in what has changed since the last look. `isActive`: from here on changes are the run's. */
  async look(isActive: boolean): Promise<void> {
    const isFirst = !this.#state;
    const state = structuredClone(this.#state) ?? { isActive: false, leftOut: nothingLeftOut(), refs: {} };
    const selection = new BackupSelection(this.#area, state.leftOut, (path) => !isFirst && this.#backup.has(path));
    const scan = await selection.scan(state.isActive);
    const isGitDir = (folder: RawPath): boolean =>
      scan.entries.has(childOf(folder, "HEAD")) &&
      (this.#area.gitDirs.includes(folder) ||
        nameOf(folder) === ".git" ||
        scan.entries.has(childOf(folder, "objects")));
    const gitDirs = new Set(Object.keys(state.refs));
    for (const path of scan.entries.keys())
      if (path.endsWith("/HEAD") && isInGit(this.#area, path) && isGitDir(parentOf(path))) gitDirs.add(parentOf(path));
    const gitDirOf = (path: RawPath): RawPath | undefined =>
      isInGit(this.#area, path) ? [path, ...parentsOf(path)].find((folder) => gitDirs.has(folder)) : undefined;

    await this.#backup.update(scan, async (changes, give) => {
      const byGitDir = Map.groupBy(changes, ({ path }) => gitDirOf(path) ?? (isInGit(this.#area, path) ? "other" : ""));
      const before = { ...state.refs };
      // A linked worktree's refs are in the git folder above its own.
      const isTouched = (gitDir: RawPath): boolean =>
        byGitDir.has(gitDir) || (this.#area.gitDirs.includes(gitDir) && byGitDir.has(this.#area.gitDirs[0] ?? ""));
      const due = [...gitDirs].filter((gitDir) => !before[gitDir] || isTouched(gitDir));
      for (const gitDir of due) state.refs[gitDir] = await readRefs(gitOf(this.#root, gitDir, this.#env));
      if (!state.isActive) return;

      const repositories: Recorded["repositories"] = {};
      for (const gitDir of due) {
        const [old, now] = [before[gitDir], state.refs[gitDir]];
        const change = old && now && (await this.#repositoryChange(gitDir, old, now, byGitDir.get(gitDir) ?? [], give));
        if (change) repositories[this.#absolute(gitDir)] = change;
      }
      const files = await this.#worthKeeping((byGitDir.get("") ?? []).flatMap(withoutFolders));
      for (const { from, to } of files) for (const version of [from, to]) await give(version, this.#store);
      const folders = this.#folderEdits(changes, files, scan.entries);
      if (files.length + folders.length + selection.tooLarge.length + Object.keys(repositories).length > 0)
        this.#onRecorded({ files, folders, repositories, tooLarge: selection.tooLarge });
    });
    this.#state = this.#stored.set({ ...state, isActive });
  }

  close(): void {
    const isIgnored = covers(this.#state?.leftOut.ignored ?? []);
    const mayBeSecret = (path: RawPath, size: number): boolean =>
      isSecretFile(nameOf(path)) ||
      /(^|\/)(\.npmrc|\.git\/config)$/.test(path) ||
      (size < LARGEST_CONFIG_BYTES && isIgnored(path));
    // If the last look has failed, the next one needs them all.
    this.#backup.close((path, size) => !this.isActive && mayBeSecret(path, size));
  }

  #absolute(path: RawPath): RawPath {
    return join(rawOf(this.#root), path);
  }

  /** What a compiler writes over and over is no change worth listing, unless it is deleted. */
  async #worthKeeping(changes: Difference[]): Promise<Difference[]> {
    const { project, cwd } = this.#area;
    const generated = new GeneratedFiles(this.#root);
    const built = changes.filter(({ path, to }) => to && generated.has(path, cwd)).map(({ path }) => path);
    const ignored = await ignoredAmong(project, this.#root, built).catch(() => new Set());
    return changes.filter(({ path, from }) => !ignored.has(path) && (from || !CACHE.test(path)));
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
    changes: Difference[],
    give: ExportVersion,
  ): Promise<RepositoryChange | undefined> {
    const git = gitOf(this.#root, gitDir, this.#env);
    const all = changes
      .flatMap(withoutFolders)
      .map((change) => ({ ...change, path: change.path.slice(gitDir.length + 1) }));
    const files = all.filter((change) => needsUndoing(change.path, change));
    const index = all.find(({ path, to }) => path === "index" && to);
    for (const { from, to } of [...files, ...(index ? [index] : [])])
      for (const version of [from, to]) await give(version, this.#store);
    const entries = [index?.from, index?.to].map((version) =>
      version ? readEntries(git, this.#store.fileOf(version)) : new Map(),
    );
    const staged = await Promise.all(entries).then(
      ([old = new Map(), now = new Map()]) => movesBetween(old, now),
      () => ({}),
    );
    const change = gitChangeBetween(before, after, staged);
    const { cwd, gitDirs } = this.#area;
    // A linked worktree's branches are recorded once, with its own HEAD.
    if (gitDirs.length > 1 && gitDir === gitDirs[0]) Object.assign(change, gitChangeBetween(after, after, {}));
    if (cwd !== "" && gitDirs.includes(gitDir)) await this.#dropNeighbours(change, git, before, after);
    return isEmpty(change) && files.length === 0 ? undefined : { ...change, files };
  }

  /** Writers in other folders share the repository, and may have staged or committed meanwhile. */
  async #dropNeighbours(change: GitChange, git: Git, before: Refs, after: Refs): Promise<void> {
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

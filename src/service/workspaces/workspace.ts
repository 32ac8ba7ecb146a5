import { existsSync, mkdirSync, renameSync } from "node:fs";
import { basename, join, relative } from "node:path";
import { DeputyError } from "../../core/errors.ts";
import { ancestors, isWithin } from "../../core/paths.ts";
import { mountAt, type RunPaths, type SecretFile, type ShellView } from "../../core/protocol/workspace.ts";
import { textOf } from "../../core/run/progress.ts";
import type { Verdict } from "../../core/run/run.ts";
import { formatList } from "../../core/text/text.ts";
import type { Variables } from "../../core/variables.ts";
import { isSecretLink } from "../../guard/secrets/masked-files.ts";
import { isSecretFile } from "../../guard/secrets/secret-files.ts";
import { type ChangeSet, differencesOf, emptyChangeSet, withoutUndone } from "../../workspace/changes/change-set.ts";
import { installsFor } from "../../workspace/changes/installs.ts";
import type { VersionStore } from "../../workspace/changes/versions.ts";
import type { Edit } from "../../workspace/changes/write-files.ts";
import type { PrivateFiles } from "../../workspace/copies/private-files.ts";
import { covers, makeParents, parentsOf, statsInside, statsOf } from "../../workspace/files.ts";
import { DEPENDENCY_FOLDERS, type IsAuthored } from "../../workspace/generated.ts";
import { onDisk, type RawPath, type Repository, rawOf, readable } from "../../workspace/git/git.ts";
import type { RunRecord } from "../runs/record.ts";
import type { NewEvent } from "../runs/runs.ts";
import { authoredIn } from "./authored.ts";
import { CheckCopy } from "./check-copy.ts";
import { commitGuardVariables } from "./commit-guard.ts";
import type { WorkspaceContext } from "./context.ts";
import { Isolation } from "./isolation.ts";
import { JsonFile } from "./json-file.ts";
import { runPathsOf } from "./run-paths.ts";
import { untrackedSecretFiles } from "./secret-files.ts";
import { type FoundTestChange, findScorerEdits, findTestChanges } from "./test-changes.ts";

/** What an attempt brings to its workspace. */
export interface Attempt {
  /** The caller's environment, including its secrets. */
  env: Variables;
  signal: AbortSignal;
}

/**
 * The files that a run sees. Each kind prepares them as late as it can, and ends by recording a change set.
 * Its methods are called one at a time, and each can be called again after a crash.
 */
export abstract class Workspace {
  readonly paths: RunPaths;
  /** What the worker must be told as its attempt begins. */
  notes: string[] = [];
  protected readonly context: WorkspaceContext;
  protected readonly record: RunRecord;
  protected readonly repository: Repository | undefined;
  protected readonly folder: string;
  protected readonly store: VersionStore;
  protected isolation: Isolation;
  /** The untracked secret files, as of the latest view. */
  protected secretPaths: string[] = [];
  #inodes = new Map<string, number | undefined>();

  constructor(context: WorkspaceContext, record: RunRecord, repository: Repository | undefined) {
    this.context = context;
    this.record = record;
    this.repository = repository;
    this.paths = runPathsOf(context.paths, record, repository);
    this.folder = context.folderOf(record.id);
    this.store = context.runs.folderOf(record.id).versions;
    this.isolation = new Isolation(context, record.plan, this.paths.root, record.gitEnv);
  }

  /** Called before each attempt. */
  async open({ env }: Attempt): Promise<void> {
    this.isolation = new Isolation(this.context, this.record.plan, this.paths.root, env);
    this.#inodes = new Map([this.paths.root, this.paths.cwd].map((path) => [path, statsOf(path, "")?.ino]));
  }

  get hasPrivateFiles(): boolean {
    return existsSync(this.folder);
  }

  /** Called before a file tool writes. Returns the folder to write in, if that is not the checkout. */
  async beforeEdit(): Promise<string | undefined> {
    return undefined;
  }

  /** Called before an extension's tool runs, because that works outside the sandbox. */
  async beforeExtension(): Promise<void> {}

  /** This and `afterWrite` are called around a file tool's write to the checkout itself. */
  async beforeWrite(_path: string): Promise<void> {}

  async afterWrite(_path: string): Promise<void> {}

  async beforeCommand(): Promise<void> {}

  /** Called when none of the run's commands is running any more. Returns a notice for the worker. */
  async afterCommand(_hasJobs?: boolean): Promise<string | undefined> {
    return undefined;
  }

  /** Throws if the folder has moved. The sandbox would follow it, while the file tools would recreate the old path. */
  requireFolder(path = this.paths.cwd): void {
    if (this.paths.worktree || !this.paths.scope) return;
    const [was, now] = [this.#inodes.get(path), statsOf(path, "")?.ino];
    if (!now || (was && was !== now))
      throw new DeputyError(
        `${path} was moved or deleted while the run worked in it. Move it back, and resume the run.`,
      );
  }

  abstract view(): Promise<ShellView>;

  /**
   * Adds the secret files to mask, and the commit guard, to the view. Secret files that the worker wrote itself are not
   * masked, but `moved` is: it is the path to which the shell has moved one of the user's.
   */
  async guardedView(moved?: string): Promise<ShellView> {
    const { paths, repository, isolation, record, changeSet } = this;
    const stored = new JsonFile<string[]>(join(this.context.runs.folderOf(record.id).path, "secret-files.json"));
    const known = (moved ? stored.set([...new Set(stored.get()).add(moved)]) : stored.get()) ?? [];
    const all = (await isolation.isConfined()) ? await untrackedSecretFiles(paths, known, record.gitEnv) : [];
    // After a crash, only the change set shows that a file was moved: one of the same name is gone.
    const gone = new Set(changeSet.files.flatMap(({ path, tip }) => (tip ? [] : basename(path))));
    const created = changeSet.files.filter(({ path, base }) => !base && !gone.has(basename(path)));
    const own = new Set(created.map(({ path }) => join(changeSet.root, readable(path)))).difference(new Set(known));
    this.secretPaths = all.filter((path) => !own.has(path) && !paths.live.some((folder) => isWithin(folder, path)));
    const view = await this.view();
    const secretFiles = this.secretPaths.flatMap((path) => {
      const [inner] = isolation.inside([path]);
      return (inner === undefined ? { path, file: path, lasts: false } : this.secretFileAt(path, inner, view)) ?? [];
    });
    const commits = this.ownPart();
    const isGuarded = repository && (commits || (secretFiles.length > 0 && paths.kind !== "scoped"));
    const gitDir = paths.worktree ? join(view.relocated ?? paths.root, ".git") : repository?.gitDir;
    const guard =
      isGuarded &&
      commitGuardVariables(
        paths,
        { ...isolation.env, ...view.variables },
        { ...repository, gitDir: gitDir ?? "", own: commits },
      );
    return { ...view, secretFiles, variables: { ...view.variables, ...guard } };
  }

  /** Where the bytes of a secret file in the project are. Undefined if the run does not have it. */
  protected secretFileAt(
    path: string,
    inner: RawPath,
    { mounts, relocated, confinement }: ShellView,
  ): SecretFile | undefined {
    if (relocated && confinement.kind === "landlock")
      return statsOf(relocated, inner)?.isFile() ? undefined : { path, file: path, lasts: false };
    const {
      source = relocated,
      lower,
      path: top = this.paths.root,
      grant,
    } = relocated ? {} : (mountAt(mounts, path) ?? {});
    if (!source) return { path, file: path, lasts: grant === "write" };
    const file = join(source, relative(top, path));
    const lasts = this.paths.scope !== undefined;
    if (statsOf(file, "")) return statsOf(file, "")?.isFile() ? { path, file, lasts } : undefined;
    const isHidden = lower
      ?.slice(0, -1)
      .some((mask) => [inner, ...parentsOf(inner)].some((one) => statsOf(mask, one)?.isCharacterDevice()));
    return lower && !isHidden ? { path, file: path, lasts: false } : undefined;
  }

  /** The paths that the run may commit, if that is only a part of the project. */
  protected ownPart(): string[] | undefined {
    return undefined;
  }

  /** Whether the worker has made changes that will not land. They must not help a check to pass. */
  async hasStrayWrites(): Promise<boolean> {
    return false;
  }

  /** Drops those changes, once the sandbox has stopped, and returns their names. */
  async dropStrayWrites(): Promise<string[]> {
    return [];
  }

  /** The last step before each check. */
  async beforeCheck(): Promise<void> {}

  /** The run's changes as of its latest check. */
  async changesSoFar(): Promise<ChangeSet> {
    return withoutUndone(this.changeSet);
  }

  /** What `set` changes in the tests that existed, and in what the run's checks run. */
  testChangesIn(set: ChangeSet): FoundTestChange[] {
    const { record, paths, store, isolation } = this;
    return findTestChanges(record, set, { paths, store, env: isolation.env });
  }

  /** Called before a check in a worktree. After it, the result says whether any change is not the check's own output. */
  async watchOwnChanges(): Promise<() => boolean> {
    const paths = differencesOf(await this.changesSoFar()).map(({ path }) => path);
    const writtenAt = (path: RawPath): number | undefined => statsOf(this.paths.worktree ?? "", path)?.mtimeMs;
    const before = paths.map(writtenAt);
    return () => paths.some((path, place) => writtenAt(path) === before[place]) || paths.some(this.authored());
  }

  scorerEditsIn(set: ChangeSet): Pick<Edit, "path" | "to">[] {
    return findScorerEdits(this.record, set, { paths: this.paths, store: this.store });
  }

  /** A throwaway copy of the run's files, in which each of `files` has the given version. */
  async copyWith(set: ChangeSet, files: Pick<Edit, "path" | "to">[]): Promise<CheckCopy> {
    const { context, record, paths, isolation, repository, store } = this;
    const own = await this.ownFiles();
    const edits = files.map(({ path, to }) => ({
      path: relative(rawOf(paths.root), join(rawOf(set.root), path)),
      to,
      store,
    }));
    const source = own && { files: own, mounts: (await this.view()).mounts };
    return await CheckCopy.open({ context, record, paths, isolation, repository, source }, edits);
  }

  /** Undefined for a run whose files are the checkout's. */
  protected async ownFiles(): Promise<PrivateFiles | undefined> {
    return undefined;
  }

  /** Saves an ended run's changes and frees its files. Returns the verdict, which changes if they cannot land. */
  abstract finish(verdict: Verdict): Promise<Verdict>;

  /** Saves the files in /tmp or the home folder that the task or answer names. They would be deleted with the layers. */
  keepNamedFiles(): void {
    const { record, context, paths, folder } = this;
    if (!paths.scope || !existsSync(join(folder, "layers"))) return;
    const target = join(context.runs.folderOf(record.id).path, "outside");
    const text = `${context.runs.store.task(record.id)}\n${textOf(record.progress)}`;
    const names = this.isolation.toolFolders(paths).keepNamedFiles(join(folder, "layers"), text, target);
    if (names.length > 0)
      this.warn(
        `Writes outside the project do not last, so these are kept under ${target}: ${formatList(names)}`,
        target,
      );
  }

  /** Called after each use, to record what the workspace holds only in memory. */
  flush(): void {}

  /** The change set of a run that has ended, with whatever has been added to it by hand. */
  async changes(): Promise<ChangeSet> {
    return this.changeSet;
  }

  protected get changeSet(): ChangeSet {
    return this.record.changeSet ?? emptyChangeSet(this.paths.worktree ? this.paths.root : this.paths.cwd);
  }

  protected set changeSet(set: ChangeSet) {
    if (set !== this.record.changeSet) this.emit({ type: "changes", changeSet: set });
  }

  protected emit(...events: NewEvent[]): void {
    this.context.runs.emit(this.record, ...events);
  }

  protected authored(): IsAuthored {
    return authoredIn(this.context.runs.folderOf(this.record.id), this.paths);
  }

  /** Recreates the private files in `folder`. Installed packages are kept if the run has changed the dependencies. */
  protected async keepingInstalls(
    folder: string,
    remake: (isMoved: (path: RawPath) => boolean) => Promise<unknown>,
  ): Promise<void> {
    const { changeSet, context } = this;
    const near = changeSet.files.flatMap(({ path }) => ancestors(join(changeSet.root, readable(path))).slice(1));
    const names =
      installsFor(changeSet, this.store).length > 0 ? DEPENDENCY_FOLDERS.filter((name) => name !== "vendor") : [];
    const candidates = [...new Set(near)].flatMap((parent) => names.map((name) => join(parent, name)));
    const kept = this.isolation.inside(candidates).filter((path) => statsInside(folder, path)?.isDirectory());
    const aside = (place: number): string => join(context.probeFolder, `installed-${this.record.id}-${place}`);
    mkdirSync(context.probeFolder, { recursive: true });
    for (const [place, path] of kept.entries()) renameSync(onDisk(folder, path), aside(place));
    await remake(covers(kept));
    for (const [place, path] of kept.entries()) {
      makeParents(folder, path);
      context.trash.add(onDisk(folder, path));
      renameSync(aside(place), onDisk(folder, path));
    }
  }

  /** Drops the writes to /tmp and the home folder, because they may have been built from dropped changes. */
  protected dropOutsideWrites(): void {
    this.keepNamedFiles();
    this.context.trash.add(join(this.folder, "layers"));
  }

  /** `path` is where the warning says that some of the run's work is kept. */
  protected warn(text: string, path?: string): void {
    this.context.runs.emitIfPossible(this.record, { type: "warning", text, path });
  }

  /** Warns of changes that will not land, and returns their names. */
  protected drop(paths: RawPath[], reason = "were not the worker's to make"): string[] {
    const names = paths.map(readable);
    if (names.length > 0) this.warn(`These changes ${reason}, and were dropped: ${formatList(names)}`);
    return names;
  }

  protected dropMasked(paths: RawPath[]): string[] {
    return this.drop(paths, "hold masks that only stand for secrets");
  }

  /** Tells the user to install dependencies that the run changed only in its private files. */
  protected mentionInstalls(set: ChangeSet, when: string): void {
    const commands = installsFor(set, this.store).map((command) => `"${command}"`);
    if (commands.length > 0) this.warn(`It changes the project's dependencies. Run ${formatList(commands)} ${when}.`);
  }

  /** The protected paths that exist, and `.pi`, which no worker may create either. Relative to the project. */
  protected protectedPaths(): RawPath[] {
    return this.isolation.inside(this.paths.protected.filter((path) => path.endsWith("/.pi") || existsSync(path)));
  }

  /** Tests for paths that another mount covers. The private files hold only an empty mount point there. */
  protected coveredPaths(): (path: RawPath) => boolean {
    const isCovered = covers([...this.isolation.inside(this.paths.live), ...this.isolation.leftOut.hidden]);
    const isChannel = (path: RawPath): boolean => {
      const stats = statsOf(this.paths.root, path);
      return Boolean(stats?.isSocket() || stats?.isFIFO());
    };
    const own = this.paths.worktree ?? join(this.folder, "files");
    const standsForSecret = (path: RawPath): boolean =>
      isSecretFile(basename(path)) && isSecretLink(join(own, readable(path)));
    return (path) => isCovered(path) || isChannel(path) || standsForSecret(path);
  }
}

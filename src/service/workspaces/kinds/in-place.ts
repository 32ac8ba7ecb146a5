import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import { join, relative } from "node:path";
import { isWithin } from "../../../core/paths.ts";
import type { Mount, ShellView } from "../../../core/protocol/workspace.ts";
import type { Verdict } from "../../../core/run/run.ts";
import { formatList } from "../../../core/text/text.ts";
import { realPathOf } from "../../../guard/policy/real-path.ts";
import { type Merge, mergeWithGit } from "../../../workspace/changes/merge.ts";
import { type Difference, isSameVersion, versionAt } from "../../../workspace/changes/versions.ts";
import { overwrite } from "../../../workspace/changes/write-files.ts";
import type { Part } from "../../../workspace/copies/inventory.ts";
import {
  childOf,
  covers,
  gitFolderOf,
  isFile,
  isFolder,
  listFiles,
  makeParents,
  moveTree,
  parentsOf,
  statsOf,
} from "../../../workspace/files.ts";
import { BranchSwitch } from "../../../workspace/git/branch-switch.ts";
import { Git, onDisk, type RawPath, rawOf, readable } from "../../../workspace/git/git.ts";
import type { History } from "../../../workspace/git/known-versions.ts";
import { restoreStashes } from "../../../workspace/git/ref-changes.ts";
import { gitMounts, ignoringByVariables, ignoringUnremovable, removeRedirections } from "../git-controls.ts";
import { mkdirIfPossible } from "../isolation.ts";
import { JsonFile } from "../json-file.ts";
import { LandlockWatch } from "../landlock/watch.ts";
import type { Recorded } from "../recorder.ts";
import { TemporaryMounts } from "../temporary-mounts.ts";
import type { Attempt } from "../workspace.ts";
import { NOTHING } from "./layered.ts";
import { RecordedWorkspace, type Writable } from "./recorded.ts";

/** The most bytes of new files in a locked folder that are listed as changes, and so removed by an undo. */
const MAX_LISTED_BYTES = 256 * 2 ** 20;

interface Start extends History {
  /** The commit that the checkout's protected files and other packages were last updated to. */
  followed: string;
  /** The protected paths that git may have to change. */
  tracked: string[];
}

/**
 * A writer that changes the checkout directly. Its writes to tracked config go to a private layer, and reach the
 * checkout only if they come from a switch of branch.
 */
export class InPlaceWorkspace extends RecordedWorkspace {
  protected readonly part: Part = NOTHING;
  readonly #switch =
    this.repository?.root === this.paths.root ? new BranchSwitch(this.repository, this.record.gitEnv) : undefined;
  readonly #start = new JsonFile<Start>(join(this.folder, "start.json"));

  /** The old version of each file that a tool is writing. It is stored so that a crash does not lose the change. */
  readonly #writing = new JsonFile<Record<RawPath, Partial<Recorded>>>(join(this.folder, "writing.json"));
  readonly #writesBesideJobs = new Set<string>();

  readonly #watch = new LandlockWatch({
    context: this.context,
    record: this.record,
    paths: this.paths,
    repository: this.repository,
    deadline: () => this.deadline,
    locked: () => this.locked,
    isFromSwitch: (file) => this.#isFromSwitch(file),
    warn: (text, path) => this.warn(text, path),
  });

  override async beforeWrite(file: string): Promise<void> {
    const { root, cwd, live } = this.paths;
    const [path] = isWithin(cwd, file) ? this.isolation.inside([file]) : [];
    // A scan would count this write as the user's if the jobs are asleep, so it is recorded like a command.
    if (path && (this.hasOnlyJobs || this.#writesBesideJobs.size > 0)) {
      await this.look(true);
      if (this.#watch.largeFiles.open.length > 0) await this.#watch.keepLargeFiles();
      this.#writesBesideJobs.add(file);
    }
    if (!path || this.isActive || covers(this.isolation.inside(live))(path)) return;
    const parent = parentsOf(path).find((folder) => statsOf(root, folder)) ?? "";
    const mode = (statsOf(root, parent)?.mode ?? 0) & 0o7777;
    const from = await this.store.add(root, path);
    const folders = from || parent === "" ? [] : [{ path: join(rawOf(root), parent), from: mode, to: mode }];
    this.#writing.set({ ...this.#writing.get(), [path]: { files: [{ path, from, to: from }], folders } });
  }

  override async afterWrite(file?: string): Promise<void> {
    const wasBesideJobs = this.#writesBesideJobs.delete(file ?? "");
    if (wasBesideJobs && this.#writesBesideJobs.size === 0) await this.afterCommand(true);
    const all = this.#writing.get() ?? {};
    for (const path of file ? this.isolation.inside([file]) : Object.keys(all)) {
      const { files: [change] = [], folders } = all[path] ?? {};
      const to = change && (await this.store.add(this.paths.root, path));
      if (change && to !== change.from) this.add({ files: [{ ...change, to }], folders });
      delete all[path];
      this.#writing.set(all);
    }
  }

  override async open(attempt: Attempt): Promise<void> {
    await this.afterWrite();
    await super.open(attempt);
  }

  override async beforeCommand(): Promise<void> {
    // Create .pi so that the sandbox can make it read-only. The service removes the empty folder afterwards.
    if (await this.isolation.isConfined()) mkdirIfPossible(join(this.paths.cwd, ".pi"));
    this.#writesBesideJobs.clear();
    const usesLandlock = await this.isolation.usesLandlock();
    if (usesLandlock) await this.#watch.saveProtectedFiles(this.isolation.closedInHome(this.paths));
    await this.look(true);
    if (usesLandlock) await this.#watch.keepLargeFiles();
  }

  override async afterCommand(hasJobs?: boolean): Promise<string | undefined> {
    // This comes first, because recording runs git.
    const notices = await this.#watch.restore(hasJobs);
    return [...notices, await super.afterCommand(hasJobs)].filter(Boolean).join(" ") || undefined;
  }

  /** Whether a protected file is one that git tracks, and is now as the user's own commits have it. */
  async #isFromSwitch(file: string): Promise<boolean> {
    const start = this.#start.get();
    const [path] = this.isolation.inside([file]);
    if (!path || !start?.tracked.some((top) => isWithin(top, file))) return false;
    if (!existsSync(file) && !(await this.#switch?.hasTracked(path, start))) return false;
    return (await this.#switch?.isFromUserCommits(path, start)) === true;
  }

  override async beforeExtension(): Promise<void> {
    this.#writesBesideJobs.clear();
    await super.beforeExtension();
  }

  async view(): Promise<ShellView> {
    const { paths, repository, folder, isolation } = this;
    if (!(await isolation.isConfined())) return await this.viewOf([]);
    const canMount = await isolation.canMount();
    const start =
      this.#start.get() ?? this.#start.set(await this.#survey(canMount || (await isolation.usesLandlock())));
    const tracked = canMount ? start.tracked : [];

    const keptAside = canMount ? [] : this.#watch.largeFiles.open;
    const locked = this.locked.flatMap((path) => (keptAside.includes(path) ? [] : join(paths.root, readable(path))));

    const guarded: Mount[] = [];
    for (const path of paths.protected) {
      if (!tracked.includes(path)) guarded.push({ path: realPathOf(path), grant: "read", yields: true });
      else if (isWithin(paths.cwd, path) && statsOf(path, "")?.isDirectory())
        guarded.push(...(await (await isolation.temporaryMounts(folder)).mountsFor(path)));
    }
    const secretFiles = isolation.inside(this.secretPaths);
    const view = await this.viewOf(
      [
        ...(await this.mountsAbove()),
        { path: paths.cwd, grant: "write" },
        ...(repository
          ? [...gitMounts(repository), ...(canMount ? ignoringUnremovable(repository, folder, secretFiles) : [])]
          : []),
        ...(await this.#lockedMounts(locked)),
        ...guarded,
      ],
      { locked },
    );
    if (canMount || !repository) return view;
    const ignoring = await ignoringByVariables(repository, paths.scratch, secretFiles, isolation.env);
    return { ...view, variables: { ...view.variables, ...ignoring } };
  }

  override async hasStrayWrites(): Promise<boolean> {
    await this.followSwitch();
    return (await this.#privateWrites()).some(({ isNew }) => !isNew);
  }

  override async dropStrayWrites(): Promise<string[]> {
    const writes = await this.#privateWrites();
    const { root } = this.paths;
    const made = writes.filter(({ isNew }) => isNew);
    for (const { path, file } of made) {
      makeParents(root, path);
      moveTree(file, onDisk(root, path));
    }
    await this.#listAsNew(made.map(({ path }) => path));
    for (const { layer } of this.#privateFolders()) this.context.trash.add(layer);
    const isLocked = covers(this.locked);
    const refused = writes.flatMap(({ path, isNew }) => (isNew ? [] : path));
    const large = refused.filter(isLocked).map(readable);
    if (large.length > 0)
      this.warn(
        `These are in a folder that is too large to save for an undo, so its changes to them were dropped: ${formatList(large)}`,
      );
    return [...large, ...(await this.dropInPlace(refused.filter((path) => !isLocked(path))))];
  }

  async finish(verdict: Verdict): Promise<Verdict> {
    if (this.repository) removeRedirections(this.repository);
    await this.afterWrite();
    await this.afterCommand();
    await this.followSwitch();
    await this.#restoreConfig();
    await this.dropStrayWrites();
    await this.#listAsNew(this.#watch.largeFiles.made);
    await this.endRecording();
    this.isolation.toolFolders(this.paths).keepNewCaches(join(this.folder, "layers"));
    return verdict;
  }

  protected writable(): Writable {
    const { root, cwd } = this.paths;
    const { commonDir, gitDir } = (this.repository?.root === root && this.repository) || {};
    const [own = "", ...gitDirs] = [cwd, ...new Set([commonDir ?? [], gitDir ?? []].flat())].map((path) =>
      rawOf(relative(root, path)),
    );
    const isOwn = (path: RawPath): boolean => !path.startsWith("../") && (own === "" || covers([own])(path));
    // Skip the other worktrees' git folders, because the run cannot write them.
    const others = `${gitDirs[0]}/worktrees`;
    const backup = join(this.context.backupsFolder, hash("sha256", `${root}\0${cwd}`).slice(0, 16));
    return {
      tops: [own, ...gitDirs.filter((path) => !isOwn(path))],
      gitDirs,
      skips: (path) => path === others,
      backup,
    };
  }

  /** Warns that private changes were dropped. They may have come from a popped stash, so that stash is restored. */
  protected async dropInPlace(paths: RawPath[]): Promise<string[]> {
    const { gitDir = "" } = this.repository ?? {};
    const { droppedStashes = [] } = this.changeSet.repositories?.[rawOf(gitDir)] ?? {};
    const git = (): Git => new Git(this.paths.root, this.record.gitEnv);
    const restored = paths.length > 0 && droppedStashes.length > 0 ? await restoreStashes(git(), droppedStashes) : 0;
    if (restored > 0)
      this.warn(
        "Some of the changes that it took from the stash could not be written, so they are in the stash again.",
      );
    return this.drop(paths);
  }

  /** The mounts for the part of the project that lies outside the run's folder. */
  protected async mountsAbove(): Promise<Mount[]> {
    return [];
  }

  /** Copies to the checkout the private changes that came from a switch of branch. */
  protected async followSwitch(): Promise<void> {
    const { cwd, root } = this.paths;
    const start = this.#start.get();
    if (!start?.followed || (start.tracked.length === 0 && cwd === root)) return;
    const head = await this.#switch?.head();
    if (!this.#switch || !head || head === start.followed) return;
    const isOwn = covers(this.isolation.inside([cwd]));
    const isGuarded = covers((await this.isolation.usesLandlock()) ? [] : this.isolation.inside(start.tracked));
    const wasPrivate = (path: RawPath): boolean => isGuarded(path) || (cwd !== root && !isOwn(path));
    const { changes, others } = await this.#switch.changes(start.followed, head, start, wasPrivate, this.store);
    await this.write(changes);
    this.#start.set({ ...start, followed: head });
    if (others.length > 0)
      this.warn(
        `HEAD now has changes to files that the worker may not change, so yours differ from it. Look at "git diff" for: ${formatList(others.map(readable))}`,
      );
  }

  /** Writes private changes to the checkout. Their paths are relative to the project. */
  protected async write(changes: Difference[]): Promise<void> {
    const { root } = this.paths;
    const merge: Merge = (...sides) => mergeWithGit(...sides, new Git(root, this.record.gitEnv));
    const conflicts: string[] = [];
    for (const change of changes) {
      const result = await this.context.checkout.write(root, [{ ...change, store: this.store }], { merge });
      this.add({ files: result.written });
      conflicts.push(...result.conflicts);
    }
    if (conflicts.length > 0)
      this.warn(`These changed meanwhile, so the run's changes to them were dropped: ${formatList(conflicts)}`);
  }

  /** A locked file is read-only. A locked folder gets a private layer, from which only new files land. */
  async #lockedMounts(locked: string[]): Promise<Mount[]> {
    const mounts: Mount[] = [];
    for (const path of locked) {
      const temporaryMounts = statsOf(path, "")?.isDirectory()
        ? await this.isolation.temporaryMounts(this.folder)
        : undefined;
      mounts.push((await temporaryMounts?.overlayFor(path)) ?? { path, grant: "read" });
    }
    return mounts;
  }

  /** Records the files that the run has made in locked folders, which no scan covers. */
  async #listAsNew(paths: RawPath[]): Promise<void> {
    const { root } = this.paths;
    const files: Difference[] = [];
    let room = MAX_LISTED_BYTES;
    for (const path of paths) {
      room -= statsOf(root, path)?.size ?? 0;
      const to = room >= 0 && !gitFolderOf(path) && (await this.store.add(root, path));
      if (to) files.push({ path, from: undefined, to });
    }
    this.add({ files });
  }

  #privateFolders(): { top: RawPath; layer: string }[] {
    const { root, cwd } = this.paths;
    const config = this.isolation.inside(this.#start.get()?.tracked.filter((path) => isWithin(cwd, path)) ?? []);
    return [...config, ...this.locked]
      .map((top) => ({ top, layer: TemporaryMounts.layerOf(join(this.folder, "layers"), join(root, readable(top))) }))
      .filter(({ layer }) => existsSync(layer));
  }

  /** Lists the files in private layers that differ from the checkout. Those with `isNew` may land. */
  async #privateWrites(): Promise<{ path: RawPath; file: Buffer; isNew: boolean }[]> {
    const { root } = this.paths;
    const writes = [];
    for (const { top, layer } of this.#privateFolders()) {
      const isLocked = this.locked.includes(top);
      for (const [name, stamp] of await listFiles(layer)) {
        const path = childOf(top, name);
        const isThere = statsOf(root, path) !== undefined;
        if (isFolder(stamp) || !(isThere || isFile(stamp))) continue;
        if (isThere && isFile(stamp) && isSameVersion(await versionAt(layer, name), await versionAt(root, path)))
          continue;
        writes.push({ path, file: onDisk(layer, name), isNew: isLocked && !isThere });
      }
    }
    return writes;
  }

  async #survey(canSwitch: boolean): Promise<Start> {
    const { root, cwd } = this.paths;
    const { known = [], tracked = [] } =
      (await this.#switch?.survey(canSwitch ? this.paths.protected : [], cwd !== root)) ?? {};
    const start = ((tracked.length > 0 || cwd !== root) && (await this.#switch?.head())) || "";
    return { known, start, followed: start, tracked };
  }

  /** Reverts the worker's own edits to tracked config files, which are writable because a file can have no layer. */
  async #restoreConfig(): Promise<void> {
    const { root, cwd } = this.paths;
    const start = this.#start.get();
    if (!start) return;
    for (const path of this.isolation.inside(start.tracked.filter((one) => isWithin(cwd, one)))) {
      const own = this.changeSet.files.find(
        (file) => join(rawOf(this.changeSet.root), file.path) === join(rawOf(root), path),
      );
      if (!own || own.tip === own.base || (await this.#switch?.isFromUserCommits(path, start))) continue;
      const { output } = this.context.runs.folderOf(this.record.id);
      await overwrite(output, [{ path, to: own.tip, store: this.store }]);
      await this.write([{ path, from: own.tip, to: own.base }]);
      this.warn(`${readable(path)} is protected, so it was put back. What it held instead is in ${output}.`);
    }
  }
}

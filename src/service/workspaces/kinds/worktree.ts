import { existsSync } from "node:fs";
import { join, relative } from "node:path";
import { DeputyError } from "../../../core/errors.ts";
import { isInstalled } from "../../../core/paths.ts";
import type { Mount, ShellView } from "../../../core/protocol/workspace.ts";
import { labelOf, type Verdict } from "../../../core/run/run.ts";
import { isNarrow, scopeMatcher } from "../../../core/run/scope.ts";
import { formatList } from "../../../core/text/text.ts";
import { maskerFor } from "../../../guard/secrets/masker.ts";
import {
  type ChangedFile,
  type ChangeSet,
  isPending,
  isWorthKeeping,
  rebaseOnOutsideEdit,
  withChanges,
} from "../../../workspace/changes/change-set.ts";
import { mergeForWorker } from "../../../workspace/changes/merge.ts";
import { preserveUncommittedWork } from "../../../workspace/changes/uncommitted.ts";
import { isSameVersion } from "../../../workspace/changes/versions.ts";
import { overwrite } from "../../../workspace/changes/write-files.ts";
import type { PrivateFiles } from "../../../workspace/copies/private-files.ts";
import type { ChangeRules, Work } from "../../../workspace/copies/worktree.ts";
import { covers, gitFolderOf } from "../../../workspace/files.ts";
import { CACHE } from "../../../workspace/generated.ts";
import {
  createBranches,
  deleteBranch,
  readingGit,
  tipOf,
  type Worktree,
  withCommit,
} from "../../../workspace/git/branch.ts";
import { Git, type RawPath, readable } from "../../../workspace/git/git.ts";
import { unresolvedIn } from "../../landing/conflicts.ts";
import { warnOfOldBaseline } from "../../reservations/baseline.ts";
import { rewriteEditOf } from "../../runs/rewrites.ts";
import type { NewEvent } from "../../runs/runs.ts";
import { sideEffectsIn } from "../authored.ts";
import { mkdirIfPossible } from "../isolation.ts";
import { JsonFile } from "../json-file.ts";
import { isSecret, RunWorktree } from "../run-worktree.ts";
import { maskFinder } from "../secret-files.ts";
import { describeInstalls, SetUp } from "../set-up.ts";
import { StackedWork } from "../stacked-work.ts";
import { type Attempt, Workspace } from "../workspace.ts";

/** A private copy of the whole project, whose changes go to a branch. */
export class WorktreeWorkspace extends Workspace {
  /** A mutable copy of the record's worktree. `flush` writes it back to the record. */
  readonly #tree = { ...this.record.worktree } as Worktree;
  readonly #worktree = new RunWorktree(this.context, { ...this.record, worktree: this.#tree }, () => this.flush());
  readonly #output = this.context.runs.folderOf(this.record.id).output;
  /** What the worker is told of its stack. It is stored, since the service may die before the worker has started. */
  readonly #stackNotes = new JsonFile<string[]>(join(this.context.runs.folderOf(this.record.id).path, "stack.json"));
  #attempt: Attempt | undefined;

  override async open(attempt: Attempt): Promise<void> {
    await super.open(attempt);
    this.#attempt = attempt;
    this.notes = (!this.record.progress.taskDelivered && this.#stackNotes.get()?.slice()) || [];
    const isNew = !this.#worktree.exists;
    try {
      if (isNew) await this.#create();
      else await this.#worktree.git.updateRefs(this.store);
      if (this.record.plan.setup && !this.#tree.isSetUp) await this.#runSetUp(attempt, isNew);
      if (isNew) await this.#install(attempt);
      // Until now a crash has the worktree made again, so that half an install is never taken for the worker's change.
      if (isNew) this.#worktree.markCreated();
    } catch (error) {
      if (isNew) this.#worktree.remove();
      throw error;
    } finally {
      this.flush();
    }
    await this.#worktree.restoreOutputs(this.#output);
    if (!this.record.progress.taskDelivered) await warnOfOldBaseline(this.context, this.record);
  }

  override flush(): void {
    if (JSON.stringify(this.#tree) !== JSON.stringify(this.record.worktree)) this.emit();
  }

  /** The change set and the branch's commits must be saved together. */
  protected override emit(...events: NewEvent[]): void {
    super.emit({ type: "worktree", worktree: this.#tree }, ...events);
  }

  async view(): Promise<ShellView> {
    const { paths, isolation, record } = this;
    const { files } = this.#worktree;
    const canMount = await isolation.canMount();
    const mounts = await files.mounts({ canMount, canOverlay: await isolation.canOverlay() });
    if (!canMount) {
      // What the set-up command linked to in the checkout must stay readable.
      const shown = mounts.map(
        (mount): Mount => (record.plan.setup && mount.grant === "hidden" ? { ...mount, grant: "read" } : mount),
      );
      return await isolation.view(paths, this.folder, shown, { relocated: files.path });
    }
    const checkout: Mount[] = record.plan.setup
      ? [{ path: this.#checkoutAlias, grant: "read", source: paths.root }]
      : [];
    return await isolation.view(paths, this.folder, [
      ...mounts,
      { path: files.path, grant: "read", link: paths.root },
      ...checkout,
    ]);
  }

  override async hasStrayWrites(): Promise<boolean> {
    const { files } = this.#worktree;
    const rules = this.#rules();
    const changed = files.copy.changesIn(await files.list());
    // Outside its scope, ignored files and installs do not land either.
    const isStray = (path: string): boolean =>
      !rules.isInScope(path) && !CACHE.test(path) && !gitFolderOf(path) && !rules.isCovered(path);
    if (!this.#tree.reserved && this.paths.scope && changed.some(isStray)) return true;
    if (this.#patchedAmong(changed).length > 0) return true;
    const mayDrop =
      rules.hasMask !== undefined || changed.some((path) => rules.isProtected(path) || !rules.isInScope(path));
    return mayDrop && (await this.#worktree.collect(this.changeSet, rules)).dropped.length > 0;
  }

  /** Recreates the worktree from its branch, because its build output may come from the dropped changes. */
  override async dropStrayWrites(): Promise<string[]> {
    const { store } = this;
    const work = await this.#save();
    const patched = this.#patchedAmong(this.#worktree.files.copy.changesIn(work.listing));
    if (work.dropped.length > 0) this.dropOutsideWrites();
    await this.keepingInstalls(this.#tree.path, async (moved) => {
      for (const path of work.listing.keys()) if (moved(path)) work.listing.delete(path);
      const stays = this.#tree.reserved || (await this.#worktree.retire(work, this.#output));
      if (!stays) return await this.open(this.#attempt as Attempt);
      await overwrite(
        this.#tree.path,
        work.dropped.map(({ path, from }) => ({ path, to: from, store })),
      );
    });
    return [...this.#drop(work.dropped), ...this.drop(patched, "are to installed packages, which do not land")];
  }

  override async changesSoFar(): Promise<ChangeSet> {
    const { changes } = await this.#worktree.collect(this.changeSet, this.#rules());
    return withChanges(this.changeSet, this.paths.root, changes, "private", this.store);
  }

  protected override async ownFiles(): Promise<PrivateFiles> {
    return this.#worktree.files;
  }

  /** The installed files that the worker has edited by hand. */
  #patchedAmong(changed: RawPath[]): RawPath[] {
    const isIgnored = covers(this.#worktree.files.contents.ignored);
    return this.#tree.reserved
      ? []
      : changed.filter((path) => isInstalled(path) && isIgnored(path)).filter(this.authored());
  }

  override async beforeCheck(): Promise<void> {
    const { record, store, paths } = this;
    const rewritten = record.plan.rewrite === undefined ? undefined : rewriteEditOf(this.context.runs, record);
    if (rewritten) await overwrite(join(this.#tree.path, relative(paths.root, paths.cwd)), [{ ...rewritten, store }]);
    await this.#worktree.files.invalidateBuilds();
  }

  async finish(verdict: Verdict): Promise<Verdict> {
    const left = await this.retire(false);
    const { saved } = this.#tree;
    if (saved && this.#worktree.exists) await this.#worktree.git.moveHeadTo(saved, this.store);
    if (left) this.warn(left, this.#tree.path);
    if (this.changeSet.state !== "applied") this.mentionInstalls(this.changeSet, "after you apply it");
    return verdict;
  }

  /** Saves a worktree that still exists first, because the user may have worked in it since the run ended. */
  override async changes(): Promise<ChangeSet> {
    if (this.#worktree.exists) await this.#save();
    else await this.#syncWithBranch();
    return this.changeSet;
  }

  /** Saves the work to the branch and removes the worktree. Returns the reason if the worktree has to stay. */
  async retire(byName: boolean): Promise<string | undefined> {
    const tree = this.#tree;
    const work = this.#worktree.exists ? await this.#save() : await this.#syncWithBranch();
    if (tree.reserved && !byName) return undefined;
    // Never move a reserved worktree's files to the run's folder. They may be the user's, and clean deletes it.
    const output = tree.reserved ? undefined : this.#output;
    const left = work && (await this.#worktree.retire(work, output));
    if (left) return left;
    if (work?.outputs.length)
      this.warn(
        `Git ignores these files of the run, which are kept in ${output}: ${formatList(work.outputs.map(readable))}`,
        output,
      );
    tree.reserved = undefined;
    if (this.changeSet.files.length === 0) await this.#worktree.dropUnusedBranch();
    if (!tree.base) this.emit({ type: "changes", changeSet: undefined });
    return undefined;
  }

  /** Moves an ended run's unapplied changes onto the checkout as it is now. Returns the files that conflict. */
  async rebase(set: ChangeSet): Promise<string[]> {
    const { record, store, paths } = this;
    const tree = this.#tree;
    const stays = tree.reserved ? "Its worktree is reserved." : await this.retire(false);
    if (stays) throw new DeputyError(`Run ${labelOf(record)} cannot be moved onto the checkout. ${stays}`);
    const start = await this.#worktree.findStart(undefined, await this.isolation.copying());
    const files: ChangedFile[] = [];
    for (const file of set.files) {
      const { path, landed: from, tip: to } = file;
      const found = await store.add(paths.root, path);
      const isNew = isPending(file);
      const merged = isNew
        ? await mergeForWorker({ from, to, store }, found, new Git(paths.root, record.gitEnv))
        : undefined;
      // What has landed already stays in the set, so that an undo still takes it back.
      const versions = isSameVersion(found, from) ? file : rebaseOnOutsideEdit(file, found, store);
      files.push({ ...versions, path, tip: isNew ? (merged?.version ?? to) : found });
    }
    // The old branch holds the work until the record and a new branch do, so a crash loses nothing.
    const old = { ...tree };
    Object.assign(tree, {
      base: start.base,
      saved: start.base,
      stacked: tree.stacked && { ...tree.stacked, runs: [], attempts: {}, on: start.base },
      branch: `${tree.branch.replace(/\+\d+$/, "")}+${record.attempt}`,
    });
    this.changeSet = { root: set.root, files: files.filter(isWorthKeeping), state: "unapplied", commit: start.base };
    await createBranches([{ tree, start }], record.gitEnv);
    await this.#create();
    this.#worktree.markCreated();
    await this.retire(false);
    if (old.branch !== tree.branch) await deleteBranch(old, record.gitEnv, old.saved);
    return unresolvedIn(this.changeSet, store);
  }

  /** Returns the work so far as a commit that no ref points to, without changing the worktree. */
  async snapshot(): Promise<Pick<Work, "commit" | "tree"> | undefined> {
    return this.#worktree.exists ? await this.#worktree.collect(this.changeSet, this.#rules()) : undefined;
  }

  async #create(): Promise<void> {
    const { record, paths, store } = this;
    const { files } = this.#worktree;
    const copying = await this.isolation.copying();
    if (!this.#tree.base) await this.#worktree.fixBase(record.plan.base, copying);
    await this.#syncWithBranch();
    await this.#worktree.create(copying);
    // Write the exact versions, because the branch holds only filtered files and no submodule's files.
    await overwrite(
      files.path,
      this.changeSet.files.map(({ path, tip }) => ({ path, to: tip, store })),
    );
    mkdirIfPossible(join(files.path, relative(paths.root, paths.cwd)));
    for (const { base, folder } of paths.scope?.entries ?? [])
      if (folder) mkdirIfPossible(join(files.path, relative(paths.root, paths.cwd), base));
    if (record.plan.stack && !this.#tree.stacked) await this.#stack();
    // A reader sees the earlier runs' work as uncommitted, which is what a review is of.
    if (!paths.scope && this.#tree.stacked) await this.#worktree.git.showAsUncommitted(this.#tree.stacked.on, store);
  }

  /** For a remote run, whose files travel as its branch. Returns what its worker must be told. */
  async stackOnBranch(): Promise<string[]> {
    await this.#create();
    this.#worktree.markCreated();
    const work = await this.#save();
    await this.#worktree.retire(work, this.#output);
    return [...this.notes, ...describeInstalls(this.#tree.stacked?.installs ?? [], this.paths.root)];
  }

  async #stack(): Promise<void> {
    const { context, record, paths, isolation } = this;
    const stack = new StackedWork(context, record, paths, this.#worktree);
    this.notes = await stack.addTo(this.#tree, (text) =>
      maskerFor(paths.agentDir, paths.cwd, isolation.env).mask(text),
    );
    this.#stackNotes.set([...this.notes]);
    for (const warning of stack.warnings()) this.warn(warning);
    // Conflicts are the run's own work, and must be saved before a set-up command or an install adds to the files.
    if (this.#tree.stacked?.absorbed?.length) await this.#save();
    this.flush();
  }

  async #runSetUp(attempt: Attempt, isNew: boolean): Promise<void> {
    if (!isNew) await this.#save();
    const checkout = (await this.isolation.canMount()) ? this.#checkoutAlias : this.paths.root;
    const setUp = await this.#setUpFor(attempt);
    if (await setUp.runCommand(this.#tree, checkout)) this.emit({ type: "changes", changeSet: undefined });
  }

  /** Installs the dependencies that the earlier runs have changed, or else tells the worker to. */
  async #install(attempt: Attempt): Promise<void> {
    const { installs = [] } = this.#tree.stacked ?? {};
    // Without mounts, an install could change an environment outside the worktree.
    const setUp = installs.length > 0 && (await this.isolation.canMount()) && (await this.#setUpFor(attempt));
    this.notes.push(
      ...describeInstalls(setUp ? await setUp.install(installs, this.changeSet) : installs, this.paths.root),
    );
  }

  async #setUpFor(attempt: Attempt): Promise<SetUp> {
    const { record, paths, store } = this;
    return new SetUp({ record, attempt, paths, store, view: await this.view(), worktree: this.#worktree });
  }

  /** Where the sandbox shows the real checkout, because the worktree is mounted over its own path. */
  get #checkoutAlias(): string {
    return join(this.folder, "checkout");
  }

  get #usersGit(): Git {
    const { repository } = this.#tree;
    return readingGit(repository, this.record.gitEnv, existsSync(repository.root));
  }

  async #save(): Promise<Work> {
    const work = await this.#worktree.save(this.changeSet, this.#rules());
    const { head, changes, commit } = work;
    const { base } = this.#tree;
    const set = { ...withChanges(this.changeSet, this.paths.root, changes, "private", this.store), commit };
    const isSideEffect = sideEffectsIn(this.context.runs.folderOf(this.record.id));
    this.changeSet =
      base && set.files.length > 0
        ? await preserveUncommittedWork(
            set,
            this.#usersGit,
            { base, head: head ?? this.#worktree.files.contents.start ?? base },
            this.store,
            isSideEffect,
          )
        : set;
    this.#drop(work.dropped);
    for (const { root, branch } of work.strays)
      this.warn(
        `The worker left commits behind that are not part of its result. They are in ${root}, on the branch ${branch}.`,
        root,
      );
    return work;
  }

  async #syncWithBranch(): Promise<undefined> {
    const tree = this.#tree;
    const tip = await tipOf(tree, this.record.gitEnv);
    if (!tip) return;
    this.changeSet = await withCommit(this.record.changeSet, tree, tip, this.#usersGit, this.store);
    tree.saved = tip;
  }

  /** Warns about dropped changes, except for a reader, whose changes are always dropped. */
  #drop(changes: Work["dropped"]): string[] {
    if (!this.paths.scope) return [];
    const hasMask = maskFinder(this.paths, this.store);
    const masked = changes.filter((change) => hasMask?.(change)).map(({ path }) => path);
    const others = changes.map(({ path }) => path).filter((path) => !masked.includes(path));
    return [...this.dropMasked(masked), ...this.drop(others)];
  }

  #rules(): ChangeRules {
    const { root, scope } = this.paths;
    const matches = scope ? scopeMatcher(scope) : () => this.#tree.reserved === true;
    return {
      isInScope: scope && !isNarrow(scope.entries) ? () => true : (path) => matches(join(root, readable(path))),
      isProtected: covers(this.protectedPaths()),
      isCovered: this.coveredPaths(),
      isSecret,
      isAuthored: this.authored(),
      hasMask: maskFinder(this.paths, this.store),
    };
  }
}

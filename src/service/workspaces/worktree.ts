import { cpSync, existsSync } from "node:fs";
import { join, relative } from "node:path";
import { readPiJson } from "../../core/files.ts";
import type { Verdict } from "../../core/run.ts";
import { isNarrow, scopeMatcher } from "../../core/scope.ts";
import { listOf } from "../../core/text.ts";
import type { Mount, ShellView } from "../../core/workspace.ts";
import { Guard } from "../../guard/guard.ts";
import { readingGit, tipOf, type Worktree, withCommit } from "../../workspace/branch.ts";
import { type ChangeSet, withChanges } from "../../workspace/change-set.ts";
import { covers, isFile, stampAt, yieldIfDue } from "../../workspace/files.ts";
import { isGenerated } from "../../workspace/generated.ts";
import { readable } from "../../workspace/git.ts";
import { overwrite } from "../../workspace/transplant.ts";
import type { ChangeRules, Work } from "../../workspace/worktree.ts";
import { givenVariablesOf } from "../record.ts";
import { rewriteEditOf } from "../rewrites.ts";
import { mkdirIfPossible } from "./isolation.ts";
import { RunWorktree } from "./run-worktree.ts";
import { type Attempt, Workspace } from "./workspace.ts";

/** A private copy of the whole project, whose changes go to a branch. */
export class WorktreeWorkspace extends Workspace {
  readonly #tree = this.record.worktree as Worktree;
  readonly #worktree = new RunWorktree(this.context, { ...this.record, worktree: this.#tree });
  readonly #output = this.context.ledger.folderOf(this.record.id).output;

  override async open(attempt: Attempt): Promise<void> {
    await super.open(attempt);
    const { setup } = this.record.plan;
    const isNew = !this.#worktree.exists;
    try {
      if (isNew) await this.#create();
      if (setup && !this.#tree.isSetUp) await this.#setUp(setup, attempt, isNew);
    } catch (error) {
      if (isNew) this.#worktree.remove();
      throw error;
    } finally {
      this.context.ledger.save(this.record);
    }
    if (isNew && existsSync(this.#output))
      cpSync(this.#output, this.#tree.path, { recursive: true, verbatimSymlinks: true });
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

  override async beforeCheck(): Promise<string[]> {
    const { record, store, paths } = this;
    const { files } = this.#worktree;
    const rewritten = record.plan.rewrite === undefined ? undefined : rewriteEditOf(this.context.ledger, record);
    if (rewritten) await overwrite(join(files.path, relative(paths.root, paths.cwd)), [{ ...rewritten, store }]);
    const rules = this.#rules();
    const changed = files.copy.changesIn(await files.list());
    const mayDrop = changed.some((path) => rules.isProtected(path) || !rules.isInScope(path));
    const dropped = mayDrop ? (await this.#worktree.collect(this.changeSet, rules)).dropped : [];
    await overwrite(
      files.path,
      dropped.map(({ path, from }) => ({ path, to: from, store })),
    );
    await this.#outdateBuilds(changed);
    return this.#drop(dropped);
  }

  async finish(verdict: Verdict): Promise<Verdict> {
    const left = await this.retire(false);
    const { saved } = this.#tree;
    if (saved && this.#worktree.exists) await this.#worktree.git.moveHeadTo(saved, this.store);
    if (left) this.warn(left);
    if (this.changeSet.state !== "applied") this.mentionInstalls(this.changeSet, "after you apply it");
    return verdict;
  }

  /** A worktree that was left, or is reserved, may have been worked in since. */
  override async changes(): Promise<ChangeSet> {
    if (this.#worktree.exists) await this.#save();
    else await this.#catchUp();
    return this.changeSet;
  }

  /** Saves the work to the branch and removes the worktree. Gives the reason if it has to stay. */
  async retire(byName: boolean): Promise<string | undefined> {
    const { record, context } = this;
    const tree = this.#tree;
    const work = this.#worktree.exists ? await this.#save() : await this.#catchUp();
    if (tree.reserved && !byName) return undefined;
    // What is in a reserved worktree may be the user's own, and its run's folder goes with it.
    const output = tree.reserved ? undefined : this.#output;
    const left = work && (await this.#worktree.retire(work, output, () => context.ledger.save(record)));
    if (left) return left;
    if (work?.outputs.length)
      this.warn(
        `Git ignores these files of the run, which are kept in ${output}: ${listOf(work.outputs.map(readable))}`,
      );
    tree.reserved = undefined;
    if (this.changeSet.files.length === 0) await this.#worktree.dropUnusedBranch();
    if (!tree.base) record.changeSet = undefined;
    return undefined;
  }

  /** The work so far, as a commit that no ref holds. The worker notices nothing. */
  async snapshot(): Promise<Pick<Work, "commit" | "tree"> | undefined> {
    return this.#worktree.exists ? await this.#worktree.collect(this.changeSet, this.#rules()) : undefined;
  }

  async #create(): Promise<void> {
    const { record, paths, store } = this;
    const { files } = this.#worktree;
    const copying = await this.isolation.copying();
    if (!this.#tree.base) await this.#worktree.fixBase(record.plan.base, copying);
    await this.#catchUp();
    await this.#worktree.create(copying);
    // A branch holds files as filters leave them, and none of a submodule's.
    await overwrite(
      files.path,
      this.changeSet.files.map(({ path, tip }) => ({ path, to: tip, store })),
    );
    mkdirIfPossible(join(files.path, relative(paths.root, paths.cwd)));
    for (const { base, folder } of paths.scope?.entries ?? [])
      if (folder) mkdirIfPossible(join(files.path, relative(paths.root, paths.cwd), base));
    this.#worktree.seal();
  }

  /** What the command writes, such as a lock file, is not the worker's change. */
  async #setUp(command: string, { env, signal }: Attempt, isNew: boolean): Promise<void> {
    const { record, paths } = this;
    const tree = this.#tree;
    const { files, git } = this.#worktree;
    if (!isNew) await this.#save();
    const before = await files.list();
    const pi = readPiJson(join(paths.agentDir, "settings.json")) as
      | { shellPath?: string; shellCommandPrefix?: string }
      | undefined;
    const guard = new Guard({
      ...{
        run: record.id,
        paths: { ...paths, cwd: paths.root },
        settings: record.plan.guard,
        env,
        given: givenVariablesOf(record),
      },
      workspace: (() => this.view()) as never,
      shell: pi?.shellPath,
      commandPrefix: pi?.shellCommandPrefix,
    });
    const DEPUTY_CHECKOUT = (await this.isolation.canMount()) ? this.#checkoutAlias : paths.root;
    const { exitCode, tail } = await guard
      .check(command, { timeoutMs: record.plan.checkTimeoutMs, signal }, { DEPUTY_CHECKOUT })
      .finally(() => guard.close());

    const isFresh = exitCode === 0 && !tree.reserved && tree.saved === tree.base && this.changeSet.files.length === 0;
    const work = isFresh ? await this.#worktree.save(undefined, undefined, "Output of the set-up command") : undefined;
    if (work && work.commit !== tree.base) await git.moveHeadTo(work.commit, this.store);
    if (work) [tree.base, files.contents.start, record.changeSet] = [work.commit, work.commit, undefined];
    files.copy.adopt(before, await files.list());
    files.save();
    if (exitCode !== 0)
      throw new Error(`The worktree's set-up command failed (exit status ${exitCode}): ${command}\n${tail}`);
    tree.isSetUp = true;
  }

  /** In the sandbox the worktree covers the checkout, which is then shown here. */
  get #checkoutAlias(): string {
    return join(this.folder, "checkout");
  }

  async #save(): Promise<Work> {
    const work = await this.#worktree.save(this.changeSet, this.#rules());
    this.changeSet = { ...withChanges(this.changeSet, this.paths.root, work.changes, "private"), commit: work.commit };
    this.#drop(work.dropped);
    for (const { root, branch } of work.strays)
      this.warn(
        `The worker left commits behind that are not part of its result. They are in ${root}, on the branch ${branch}.`,
      );
    return work;
  }

  async #catchUp(): Promise<undefined> {
    const tree = this.#tree;
    const tip = await tipOf(tree, this.record.gitEnv);
    if (!tip) return;
    const git = readingGit(tree.repository, this.record.gitEnv, existsSync(tree.repository.root));
    this.changeSet = await withCommit(this.record.changeSet, tree, tip, git, this.store);
    tree.saved = tip;
  }

  /**
   * Borrowed build output is the checkout's, and the user may have built there since. So each file that differs from the
   * checkout's is made newer than any of it.
   */
  async #outdateBuilds(changed: string[]): Promise<void> {
    const { files } = this.#worktree;
    const isIgnored = covers(files.contents.ignored);
    const isBorrowed = covers(files.contents.borrowed);
    let hasTouched = false;
    for (const [path, [source, own]] of files.copy.manifest) {
      await yieldIfDue();
      if (isFile(own) && !isIgnored(path) && stampAt(this.paths.root, path) !== source)
        hasTouched = files.copy.touch(path) || hasTouched;
    }
    for (const path of changed) if (!isIgnored(path) && !isBorrowed(path) && !isGenerated(path)) files.copy.touch(path);
    if (hasTouched) files.save();
  }

  /** A reader's changes are all dropped, as it was told. */
  #drop(changes: Work["dropped"]): string[] {
    return this.paths.scope ? this.drop(changes.map(({ path }) => path)) : [];
  }

  #rules(): ChangeRules {
    const { root, scope } = this.paths;
    const matches = scope ? scopeMatcher(scope) : () => this.#tree.reserved === true;
    return {
      isInScope: scope && !isNarrow(scope.entries) ? () => true : (path) => matches(join(root, readable(path))),
      isProtected: covers(this.isolation.inside(this.paths.protected)),
      isCovered: this.coveredPaths(),
    };
  }
}

import { existsSync } from "node:fs";
import { isWithin } from "../../core/paths.ts";
import { labelOf } from "../../core/run/run.ts";
import { formatList, oneLine } from "../../core/text/text.ts";
import type { Variables } from "../../core/variables.ts";
import { isEnvFile, isSecretFile } from "../../guard/secrets/secret-files.ts";
import { type ChangeSet, emptyChangeSet } from "../../workspace/changes/change-set.ts";
import type { PrivateFiles } from "../../workspace/copies/private-files.ts";
import { type Snapshot, takeSnapshot } from "../../workspace/copies/snapshot.ts";
import { type ChangeRules, type Work, WorktreeFiles } from "../../workspace/copies/worktree.ts";
import { covers, gitFolderOf, isFile, listFiles, makeParents, moveTree, nameOf } from "../../workspace/files.ts";
import {
  commitNamed,
  createBranches,
  deleteBranch,
  moveBranch,
  type StartingPoint,
  startingPointOf,
  tipOf,
  type Worktree,
} from "../../workspace/git/branch.ts";
import { onDisk, type RawPath, readable } from "../../workspace/git/git.ts";
import { processWorkingIn } from "../../workspace/in-use.ts";
import type { WorkspaceContext } from "./context.ts";
import type { Copying } from "./isolation.ts";

/** A run, or a reservation that has no run yet. */
export interface WorktreeOwner {
  id: string;
  name?: string;
  foreignId?: string;
  gitEnv: Variables;
  worktree: Worktree;
}

/** Whether a new file stays off the branch. Only env files do, as a new key is usually a test fixture. */
export const isSecret = (path: RawPath): boolean => isEnvFile(nameOf(path));

const ANY_CHANGE: ChangeRules = { isInScope: () => true, isProtected: () => false, isCovered: () => false, isSecret };

/** Creates, saves and removes a worktree and its branch. */
export class RunWorktree {
  readonly files: PrivateFiles;
  readonly git: WorktreeFiles;
  readonly #context: WorkspaceContext;
  readonly #owner: WorktreeOwner;
  readonly #tree: Worktree;
  readonly #persist: () => void;

  /** `persist` stores the owner. */
  constructor(context: WorkspaceContext, owner: WorktreeOwner, persist = (): void => {}) {
    this.#persist = persist;
    const { id, worktree, gitEnv } = owner;
    this.#context = context;
    this.#owner = owner;
    this.#tree = worktree;
    this.files = context.privateFiles(id, worktree.path, worktree.repository.root, worktree.repository, gitEnv);
    this.git = new WorktreeFiles(worktree, gitEnv, this.files);
  }

  get exists(): boolean {
    return this.#tree.exists === true && this.files.exists;
  }

  /** Sets the base to a revision, or else to the caller's current files. Throws if they are too large to copy. */
  async findStart(revision: string | undefined, copying: Copying): Promise<StartingPoint> {
    const { gitEnv } = this.#owner;
    const named = revision === undefined ? undefined : await commitNamed(this.#tree.repository, revision, gitEnv);
    const { commit } = await this.#snapshot(copying);
    return await startingPointOf(this.#tree.repository, named ?? commit, gitEnv);
  }

  /** Creates the branch, at the commit that `findStart` gives. */
  async fixBase(revision: string | undefined, copying: Copying): Promise<void> {
    const start = await this.findStart(revision, copying);
    await createBranches([{ tree: this.#tree, start }], this.#owner.gitEnv);
    Object.assign(this.#tree, { base: start.base, saved: start.base });
  }

  /** Creates the files from the branch. They count as existing only after `markCreated`. */
  async create(copying: Copying): Promise<void> {
    const start = this.#tree.saved ?? "";
    Object.assign(this.#tree, { exists: undefined, isSetUp: undefined, saved: start });
    await this.git.create(await this.#snapshot(copying, start), start, copying.form, copying.clone);
  }

  markCreated(): void {
    this.files.save();
    this.#tree.exists = true;
  }

  collect(set?: ChangeSet, rules = ANY_CHANGE, message?: string): Promise<Work> {
    const { runs } = this.#context;
    const { id, foreignId = id } = this.#owner;
    const subject =
      message ?? `${oneLine(runs.store.task(id), 60) || labelOf(this.#owner)}\n\nWork of Deputy run ${foreignId}.`;
    return this.git.collect(
      set ?? emptyChangeSet(this.#tree.repository.root),
      runs.folderOf(id).versions,
      rules,
      subject,
    );
  }

  /** Commits all that is in the worktree to the branch. */
  async save(
    ...how: Parameters<RunWorktree["collect"]>
  ): Promise<Work & { strays: { root: string; branch: string }[] }> {
    const tree = this.#tree;
    const tip = await tipOf(tree, this.#owner.gitEnv);
    if (tip && tip === tree.saving) tree.saved = tip;
    const work = await this.collect(...how);
    if (tip !== tree.saved && tip !== work.commit) throw new Error(`${tree.branch} was moved by someone else`);
    tree.saving = work.commit;
    this.#persist();
    await moveBranch(tree, work.commit, this.#owner.gitEnv);
    tree.saving = undefined;
    return { ...work, strays: await this.git.keepStrayCommits() };
  }

  /** Removes a saved worktree and moves its outputs to `output`. Returns the reason if it has to stay. */
  async retire(work: Work, output: string | undefined): Promise<string | undefined> {
    const { path } = this.#tree;
    const stays = `The worktree ${path} stays, because`;
    if (!output && work.outputs.length > 0)
      return `${stays} it holds files that git does not take: ${formatList(work.outputs.map(readable))}`;
    const run = [...this.#context.runs.live.values()].find(({ plan }) => isWithin(path, plan.cwd));
    const pid = run ? undefined : await processWorkingIn(path);
    if (run || pid) return `${stays} ${run ? `run ${labelOf(run)}` : `process ${pid}`} works in it.`;

    for (const name of output ? work.outputs : []) {
      makeParents(output ?? "", name);
      this.#context.trash.add(onDisk(output ?? "", name));
      moveTree(onDisk(path, name), onDisk(output ?? "", name));
    }
    const isMoved = covers(output ? work.outputs : []);
    for (const name of work.outputs.length > 0 ? work.listing.keys() : []) if (isMoved(name)) work.listing.delete(name);
    // Record the removal first, so that after a crash the missing files do not count as the worker's deletions.
    this.#tree.exists = undefined;
    this.#persist();
    this.files.remove(work.listing);
    this.remove();
    return undefined;
  }

  /** Moves the outputs of an earlier attempt back in. */
  async restoreOutputs(output: string): Promise<void> {
    if (!existsSync(output)) return;
    for (const [name, stamp] of await listFiles(output)) {
      const top = gitFolderOf(name);
      if (top ? top !== name : !isFile(stamp)) continue;
      makeParents(this.#tree.path, name);
      this.#context.trash.add(onDisk(this.#tree.path, name));
      moveTree(onDisk(output, name), onDisk(this.#tree.path, name));
    }
    this.#context.trash.add(output);
  }

  /** Removes the worktree without saving it. Links in it are never followed. */
  remove(): void {
    this.#tree.exists = undefined;
    this.files.remove();
    this.#context.trash.add(this.#context.folderOf(this.#owner.id));
  }

  /** Deletes the branch if the run changed nothing. */
  async dropUnusedBranch(): Promise<void> {
    const tree = this.#tree;
    if (!tree.base || tree.saved !== tree.base) return;
    await deleteBranch(tree, this.#owner.gitEnv, tree.base);
    Object.assign(tree, { base: undefined, saved: undefined, stacked: undefined });
  }

  #snapshot({ options }: Copying, commit?: string): Promise<Snapshot> {
    const { repository } = this.#tree;
    return takeSnapshot(
      this.#context.projectAt(repository.root, repository, this.#owner.gitEnv),
      repository,
      options,
      (path) => isSecretFile(nameOf(path)),
      commit,
    );
  }
}

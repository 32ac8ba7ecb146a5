import { existsSync, lstatSync, rmdirSync, rmSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join, relative } from "node:path";
import { messageOf } from "../core/errors.ts";
import { stampOf } from "../core/files.ts";
import type { Confinement, Territory } from "../core/host-protocol.ts";
import { isWithin, projectOf, type StatePaths } from "../core/paths.ts";
import { labelOf } from "../core/run.ts";
import { type Scope, scopeCovers, WHOLE_FOLDER } from "../core/scope.ts";
import { oneLine } from "../core/text.ts";
import type { Variables } from "../core/variables.ts";
import { Guard } from "../guard/guard.ts";
import { Checkpoints, combine } from "../workspace/checkpoint.ts";
import { findRepository, Git, onDisk, type Repository, readable } from "../workspace/git.ts";
import { changeOf, DISPOSABLE, differences } from "../workspace/trees.ts";
import {
  createWorktree,
  keepStrayCommits,
  processWorkingIn,
  removeWorktree,
  repositoryGit,
  saveWorktree,
  setBase,
  type Worktree,
} from "../workspace/worktree.ts";
import type { Ledger } from "./ledger.ts";
import { givenVariablesOf, type RunRecord } from "./record.ts";
import { scratchOf, territoryOf } from "./territory.ts";
import { scopeInPlace } from "./turns.ts";

export function commitMessageOf({ store }: Ledger, run: Pick<RunRecord, "id" | "name" | "guestOf">): string {
  return `${oneLine(store.task(run.id), 60) || labelOf(run)}\n\nWork of Deputy run ${run.guestOf ?? run.id}.`;
}

/** Makes a run's workspace ready, and at its end finds and saves what it changed. */
export class Workspaces {
  readonly #paths: StatePaths;
  readonly #ledger: Ledger;
  readonly #repositories = new Map<string, { stamp: string; repository: Promise<Repository | undefined> }>();

  constructor(paths: StatePaths, ledger: Ledger) {
    this.#paths = paths;
    this.#ledger = ledger;
  }

  repositoryOf(cwd: string, env: Variables): Promise<Repository | undefined> {
    const dotGit = join(projectOf(cwd), ".git");
    const stamp = stampOf(join(dotGit, "config")) || stampOf(dotGit);
    const known = this.#repositories.get(cwd);
    if (known?.stamp === stamp) return known.repository;
    const repository =
      stamp === "" ? Promise.resolve(undefined) : (async () => await findRepository(new Git(cwd, env)))();
    if (this.#repositories.size > 1000) this.#repositories.clear();
    this.#repositories.set(cwd, { stamp, repository });
    repository.catch(() => this.#repositories.delete(cwd));
    return repository;
  }

  async open(
    record: RunRecord,
    shell: { env: Variables; confinement: Confinement; signal: AbortSignal },
  ): Promise<Territory> {
    const { worktree, plan, gitEnv } = record;
    if (worktree && !(worktree.gitDir && existsSync(worktree.path))) {
      if (!worktree.base) await setBase(worktree, plan.base, gitEnv);
      Object.assign(worktree, { gitDir: undefined, setUp: undefined });
      await createWorktree(worktree, gitEnv);
      this.#ledger.save(record);
    }
    if (worktree && plan.setup && !worktree.setUp) await this.#setUp(record, worktree, plan.setup, shell);
    return await territoryOf(
      this.#paths,
      record,
      worktree?.repository ?? (plan.scope && (await this.repositoryOf(plan.cwd, gitEnv))),
    );
  }

  /** Taken when a writer in place first reaches for a tool that can change something. */
  async checkpoint(record: RunRecord): Promise<void> {
    try {
      record.checkpoint = await (await this.checkpointsOf(record.plan.cwd, record.gitEnv)).take();
    } catch (error) {
      record.changed = undefined;
      const text = `No checkpoint of ${record.plan.cwd} could be taken, so its changes are not listed and cannot be undone: ${messageOf(error)}`;
      this.#ledger.note(record, { type: "warning", text });
    }
    this.#ledger.save(record);
  }

  needsSettling({ checkpoint, worktree }: RunRecord): boolean {
    return checkpoint !== undefined || worktree?.base !== undefined;
  }

  /** Never rejects: what goes wrong becomes a warning, and nothing is removed. */
  async settle(record: RunRecord): Promise<void> {
    const { worktree } = record;
    const note = (text: string): void => this.#ledger.noteIfPossible(record, { type: "warning", text });
    try {
      const left = worktree ? await this.retire(record, worktree, false) : await this.#recordChanges(record);
      if (left) note(left);
    } catch (error) {
      record.changed = undefined;
      note(
        worktree
          ? `The work could not be saved, and stays in ${worktree.path}: ${messageOf(error)}`
          : `The changes could not be listed: ${messageOf(error)}`,
      );
    }
  }

  /** What a run that has ended leaves behind and nobody needs. */
  tidy(record: RunRecord): void {
    const scratch = scratchOf(this.#paths, record.id);
    if (existsSync(scratch)) rm(scratch, { recursive: true, force: true }).catch(() => {});
    const { cwd } = record.plan;
    // Removing it would also lift it from the sandbox of another writer here.
    if (
      !scopeInPlace(record) ||
      this.#ledger.live.values().some((other) => other.status.state === "running" && scopeInPlace(other)?.root === cwd)
    )
      return;
    try {
      rmdirSync(join(cwd, ".pi"));
    } catch {
      // It holds the project's own config.
    }
  }

  /** Saves a worktree's work to its branch and removes it. Gives the reason if it has to stay. */
  async retire(
    owner: Pick<RunRecord, "id" | "name" | "gitEnv"> & Partial<RunRecord>,
    tree: Worktree,
    byName: boolean,
  ): Promise<string | undefined> {
    const { gitEnv, plan } = owner;
    const git = repositoryGit(tree, gitEnv);
    const save = (): void => void (plan && this.#ledger.save(owner as RunRecord));
    const exists = tree.gitDir !== undefined && existsSync(tree.path);
    const unsaved = exists ? await saveWorktree(tree, commitMessageOf(this.#ledger, owner), gitEnv) : [];
    for (const branch of exists ? await keepStrayCommits(tree, gitEnv) : []) {
      const text = `The worker left commits behind that are not part of its result. They are in ${tree.repository.root}, on the branch ${branch}.`;
      if (plan) this.#ledger.noteIfPossible(owner as RunRecord, { type: "warning", text });
    }
    if (plan && tree.base && tree.saved) {
      const changes = (await differences(git, tree.base, tree.saved)).map(changeOf);
      owner.changed = changes.map((change) => ({
        ...change,
        path: relative(plan.cwd, join(tree.repository.root, change.path)),
      }));
    }
    save();
    if (tree.reserved && !byName) return undefined;

    const stays = `The worktree ${tree.path} stays, because`;
    if (unsaved.length > 0)
      return `${stays} it holds files that git does not take: ${oneLine(unsaved.join(", "), 300)}`;
    const user = exists ? await this.#userOf(tree.path) : undefined;
    if (user) return `${stays} ${user} works in it.`;

    // Marked first, so that after a crash a half-removed tree is not taken for the worker's deletions.
    const { gitDir } = tree;
    Object.assign(tree, { gitDir: undefined, reserved: undefined });
    save();
    await removeWorktree(tree, gitDir);
    if (tree.base && tree.saved === tree.base) {
      await git.maybe(["update-ref", "-d", `refs/heads/${tree.branch}`, tree.base]);
      Object.assign(tree, { base: undefined, saved: undefined });
    }
    return undefined;
  }

  async #userOf(folder: string): Promise<string | undefined> {
    const run = [...this.#ledger.live.values()].find(({ plan }) => isWithin(folder, plan.cwd));
    const pid = run ? undefined : await processWorkingIn(folder);
    return run ? `run ${labelOf(run)}` : pid && `process ${pid}`;
  }

  async #setUp(
    record: RunRecord,
    tree: Worktree,
    command: string,
    { env, confinement, signal }: Parameters<Workspaces["open"]>[1],
  ): Promise<void> {
    const territory = await territoryOf(
      this.#paths,
      { ...record, plan: { ...record.plan, scope: WHOLE_FOLDER } },
      tree.repository,
    );
    const guard = new Guard({
      run: record.id,
      territory: { ...territory, cwd: tree.path },
      settings: record.plan.guard,
      confinement,
      env,
      given: givenVariablesOf(record),
    });
    const limit = { timeoutMs: record.plan.checkTimeoutMs, signal };
    const from = Date.now();
    const { exitCode, tail } = await guard
      .check(command, limit, { DEPUTY_CHECKOUT: tree.repository.root })
      .finally(() => guard.close());
    if (exitCode !== 0)
      throw new Error(`The worktree's set-up command failed (exit status ${exitCode}): ${command}\n${tail}`);
    tree.setUp = { from, to: Date.now() };
    if (tree.reserved || tree.saved !== tree.base) return;
    // What it wrote, such as a lock file, is not the worker's change.
    await saveWorktree(tree, "Output of the set-up command", record.gitEnv);
    tree.base = tree.saved;
    this.#ledger.save(record);
  }

  async checkpointsOf(
    cwd: string,
    gitEnv: Variables,
    store = join(this.#paths.state, "checkpoints"),
  ): Promise<Checkpoints> {
    if (isWithin(cwd, this.#paths.state) && (await this.repositoryOf(cwd, gitEnv))?.root !== cwd)
      throw new Error("it holds Pi's own folder");
    return new Checkpoints(store, cwd, await this.repositoryOf(cwd, gitEnv), gitEnv);
  }

  async #recordChanges(record: RunRecord): Promise<string | undefined> {
    const { checkpoint, plan, gitEnv } = record;
    if (!checkpoint) return undefined;
    const repository = await this.repositoryOf(plan.cwd, gitEnv);
    // The sandbox cannot forbid a file that does not exist, and this one would send git to a config of the worker's.
    if (repository && repository.gitDir === repository.commonDir)
      rmSync(join(repository.gitDir, "commondir"), { force: true });

    const checkpoints = await this.checkpointsOf(record.plan.cwd, record.gitEnv);
    const scope = scopeInPlace(record) as Scope;
    const now = await checkpoints.takeAfterWork();
    // What changed outside the scope is another writer's doing, or the user's.
    const own = (await checkpoints.changesBetween(checkpoint, now)).filter(({ path }) =>
      scopeCovers(scope, join(plan.cwd, readable(path))),
    );
    if (own.length > 0) {
      await checkpoints.save(own, this.#ledger.folderOf(record.id).changes);
      const saved = combine(record.undone ? [] : (record.saved ?? []), own);
      Object.assign(record, { saved, changed: saved.map(changeOf), undone: undefined });
    }
    record.checkpoint = undefined;

    const gone = checkpoint.outside
      .filter((path) => !DISPOSABLE.test(path) && !lstatSync(onDisk(plan.cwd, path), { throwIfNoEntry: false }))
      .map(readable)
      .filter((path) => scopeCovers(scope, join(plan.cwd, path)));
    if (gone.length > 0) {
      const text = `Ignored files were moved or deleted, and an undo cannot bring them back: ${oneLine(gone.join(", "), 300)}`;
      this.#ledger.noteIfPossible(record, { type: "warning", text });
    }

    return !checkpoint.head || now.head === checkpoint.head
      ? undefined
      : `HEAD moved from ${checkpoint.head} during the run. An undo restores files, not commits.`;
  }
}

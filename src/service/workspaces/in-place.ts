import { existsSync } from "node:fs";
import { join } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { Verdict } from "../../core/run.ts";
import { listOf } from "../../core/text.ts";
import type { Mount, ShellView } from "../../core/workspace.ts";
import { realPathOf } from "../../guard/real-path.ts";
import { BranchSwitch } from "../../workspace/branch-switch.ts";
import { withChanges, withoutUndone } from "../../workspace/change-set.ts";
import { childOf, covers, isFile, listFiles, statsOf } from "../../workspace/files.ts";
import { Git, type RawPath, readable } from "../../workspace/git.ts";
import type { Part } from "../../workspace/inventory.ts";
import type { History } from "../../workspace/known-versions.ts";
import { overwrite } from "../../workspace/transplant.ts";
import { type Difference, isSameVersion, type Version, versionAt } from "../../workspace/versions.ts";
import { CheckpointedWorkspace } from "./checkpointed.ts";
import { gitMounts, ignoringProjectConfig, removeRedirections } from "./git-controls.ts";
import { mkdirIfPossible } from "./isolation.ts";
import { writeToCheckout } from "./land.ts";
import { NOTHING } from "./layered.ts";
import { Stored } from "./stored.ts";
import { Throwaways } from "./throwaway.ts";

interface Start extends History {
  /** The commit that the files which git writes in private were last brought up to. */
  followed: string;
  /** The protected paths that git may have to change, and the versions of those that are files. */
  tracked: string[];
  versions: Record<RawPath, Version>;
}

/** A writer whose writes are the checkout's. Only tracked config is written in private, and follows a switch of branch. */
export class InPlaceWorkspace extends CheckpointedWorkspace {
  protected readonly part: Part = NOTHING;
  readonly #switch =
    this.repository?.root === this.paths.root ? new BranchSwitch(this.repository, this.record.gitEnv) : undefined;
  readonly #start = new Stored<Start>(join(this.folder, "start.json"));

  override async beforeEdit(): Promise<undefined> {
    await this.checkpoint();
  }

  async view(): Promise<ShellView> {
    const { paths, repository, folder, isolation } = this;
    await this.checkpoint();
    if (!(await isolation.isConfined())) return await this.viewOf([]);
    const canMount = await isolation.canMount();
    const { tracked } = this.#start.get() ?? this.#start.set(await this.#survey(canMount));
    // A sandbox can close only what exists. Git shows no empty folder, and the service removes this again.
    mkdirIfPossible(join(paths.cwd, ".pi"));

    const guarded: Mount[] = [];
    for (const path of paths.protected) {
      if (!tracked.includes(path)) guarded.push({ path: realPathOf(path), grant: "read" });
      else if (isWithin(paths.cwd, path) && statsOf(path, "")?.isDirectory())
        guarded.push(...(await (await isolation.throwaways(folder)).mountsFor(path)));
    }
    return await this.viewOf([
      ...(await this.mountsAbove()),
      { path: paths.cwd, grant: "write" },
      ...(repository ? [...gitMounts(repository), ...(canMount ? ignoringProjectConfig(repository, folder) : [])] : []),
      ...guarded,
    ]);
  }

  async finish(verdict: Verdict): Promise<Verdict> {
    if (this.repository) removeRedirections(this.repository);
    await this.followSwitch();
    await this.#restoreConfig();
    this.add(this.paths.cwd, await this.sinceCheckpoint());
    if (this.hasPrivateFiles) this.isolation.toolFolders(this.paths).keepNewCaches(join(this.folder, "layers"));
    return verdict;
  }

  /** For the part of the project that lies outside the run's folder. */
  protected async mountsAbove(): Promise<Mount[]> {
    return [];
  }

  /** Gives the checkout what a switch of branch has changed in private. */
  protected async followSwitch(): Promise<void> {
    const { cwd, root } = this.paths;
    const start = this.#start.get();
    if (!start?.followed || (start.tracked.length === 0 && cwd === root)) return;
    const head = await this.#switch?.head();
    if (!this.#switch || !head || head === start.followed) return;
    const isOwn = covers(this.isolation.inside([cwd]));
    const isGuarded = covers(this.isolation.inside(start.tracked));
    const wasPrivate = (path: RawPath): boolean => isGuarded(path) || (cwd !== root && !isOwn(path));
    const { changes, others } = await this.#switch.changes(start.followed, head, start, wasPrivate, this.store);
    await this.write(changes);
    this.#start.set({ ...start, followed: head });
    if (others.length > 0)
      this.warn(
        `The worker committed changes that were not its own to make, so your files differ from HEAD. Look at "git diff" for: ${listOf(others.map(readable))}`,
      );
  }

  /** Gives the checkout changes that were made in private. Their paths are relative to the project. */
  protected async write(changes: Difference[]): Promise<void> {
    const { root, cwd } = this.paths;
    const merger = (): Git => new Git(root, this.record.gitEnv);
    const written: Difference[] = [];
    const conflicts: string[] = [];
    for (const change of changes) {
      const result = await writeToCheckout(root, [{ ...change, store: this.store }], merger);
      // The checkpoint covers those in the run's own folder.
      written.push(...result.written.filter(({ path }) => !isWithin(cwd, join(root, readable(path)))));
      conflicts.push(...result.conflicts);
    }
    this.add(root, written);
    if (conflicts.length > 0)
      this.warn(`These changed meanwhile, so the run's changes to them were dropped: ${listOf(conflicts)}`);
  }

  protected add(folder: string, changes: Difference[]): void {
    if (changes.length > 0) this.changeSet = withChanges(withoutUndone(this.changeSet), folder, changes, "checkout");
  }

  async #survey(canMount: boolean): Promise<Start> {
    const { root, cwd } = this.paths;
    const { known = [], tracked = [] } =
      (await this.#switch?.survey(canMount ? this.paths.protected : [], cwd !== root)) ?? {};
    const versions: Start["versions"] = {};
    for (const path of this.isolation.inside(tracked)) versions[path] = await this.store.add(root, path);
    const start = this.record.checkpoint?.head ?? "";
    return { known, start, followed: start, tracked, versions };
  }

  /** Names what the worker itself changed in tracked config. A file among that is real, so it is put back. */
  async #restoreConfig(): Promise<void> {
    const { root, cwd } = this.paths;
    const start = this.#start.get();
    if (!start) return;
    const dropped: RawPath[] = [];
    for (const top of this.isolation.inside(start.tracked.filter((path) => isWithin(cwd, path)))) {
      const layer = Throwaways.layerOf(join(this.folder, "layers"), join(root, readable(top)));
      for (const [path, stamp] of existsSync(layer) ? await listFiles(layer) : []) {
        const real = await versionAt(root, childOf(top, path));
        if (isFile(stamp) && !isSameVersion(await versionAt(layer, path), real)) dropped.push(childOf(top, path));
      }
      const now = await this.store.add(root, top);
      if (now === start.versions[top] || (await this.#switch?.isUsersOwn(top, start))) continue;
      const { output } = this.context.ledger.folderOf(this.record.id);
      await overwrite(output, [{ path: top, to: now, store: this.store }]);
      await writeToCheckout(root, [{ path: top, from: now, to: start.versions[top], store: this.store }]);
      this.warn(`${readable(top)} is protected, so it was put back. What it held instead is in ${output}.`);
    }
    this.drop(dropped);
  }
}

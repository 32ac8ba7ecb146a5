import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { ancestors, isWithin } from "../../core/paths.ts";
import type { Verdict } from "../../core/run.ts";
import { listOf } from "../../core/text.ts";
import type { Mount, ShellView } from "../../core/workspace.ts";
import { realPathOf } from "../../guard/real-path.ts";
import { BranchSwitch } from "../../workspace/branch-switch.ts";
import { withChanges, withoutUndone } from "../../workspace/change-set.ts";
import { childOf, covers, isFile, listFiles, namesIn, statsOf } from "../../workspace/files.ts";
import { DEPENDENCY_FOLDERS, isGenerated, LOCK_FILES } from "../../workspace/generated.ts";
import { Git, type RawPath, rawOf, readable } from "../../workspace/git.ts";
import { ignoredAmong } from "../../workspace/ignore.ts";
import type { Part } from "../../workspace/inventory.ts";
import { overwrite } from "../../workspace/transplant.ts";
import { type Difference, isSameVersion, type Version, versionAt } from "../../workspace/versions.ts";
import { CheckpointedWorkspace } from "./checkpointed.ts";
import { gitMounts, ignoringProjectConfig, removeRedirections } from "./git-controls.ts";
import { mkdirIfPossible } from "./isolation.ts";
import { writeToCheckout } from "./land.ts";
import { Throwaways } from "./throwaway.ts";
import { ToolFolders } from "./tool-folders.ts";

/** What was so before the run's first command. It is kept on disk, to outlast a crash. */
interface Start {
  /** The user's commits, before the worker could move a ref. */
  known: string[];
  /** The commit that the files outside the worker's reach were last brought up to. */
  head?: string;
  /** The protected paths that git may have to change. */
  tracked: string[];
  /** The folders above the run's own that builds and installs make. */
  generated: string[];
  /** The lock files above it, and the protected files that are open to git. */
  versions: Record<RawPath, Version>;
}

/**
 * A writer whose folder is its own. Tracked config, and the rest of a monorepo, are written in private. Of those changes only
 * lock files land, and what a switch of branch made.
 */
export class InPlaceWorkspace extends CheckpointedWorkspace {
  readonly #above = ancestors(dirname(this.paths.cwd)).filter(
    (path) => isWithin(this.paths.root, path) && path !== this.paths.cwd,
  );
  readonly #lockFiles = this.isolation.inside(
    this.#above.flatMap((path) => Object.keys(LOCK_FILES).map((name) => join(path, name))),
  );
  protected readonly part: Part = { tops: this.#lockFiles, includes: (path) => this.#lockFiles.includes(path) };
  readonly #switch =
    this.repository?.root === this.paths.root ? new BranchSwitch(this.repository, this.record.gitEnv) : undefined;
  readonly #startFile = join(this.folder, "start.json");

  override async beforeEdit(): Promise<undefined> {
    await this.checkpoint();
  }

  async view(): Promise<ShellView> {
    const { paths, repository, folder, isolation } = this;
    await this.checkpoint();
    if (!/bubblewrap|seatbelt/.test((await isolation.confinement()).kind)) return await this.viewOf([]);
    const canMount = await isolation.canMount();
    const start = this.#start ?? (await this.#begin(canMount));
    // A sandbox can close only what exists. Git shows no empty folder, and the service removes this again.
    mkdirIfPossible(join(paths.cwd, ".pi"));

    const guarded: Mount[] = [];
    for (const path of paths.protected) {
      if (!start.tracked.includes(path)) guarded.push({ path: realPathOf(path), grant: "read" });
      else if (isWithin(paths.cwd, path) && statsOf(path, "")?.isDirectory())
        guarded.push(...(await (await isolation.throwaways(folder)).mountsFor(path)));
    }
    return await this.viewOf([
      ...(this.#above.length > 0 ? await this.#mountsAbove(start, canMount) : []),
      { path: paths.cwd, grant: "write" },
      ...(repository ? [...gitMounts(repository), ...(canMount ? ignoringProjectConfig(repository, folder) : [])] : []),
      ...guarded,
    ]);
  }

  override async beforeCheck(): Promise<string[]> {
    const layer = await this.layer();
    if (!layer.files.exists) return [];
    await this.#followSwitch();
    const { dropped } = await layer.collect(this.store, [], this.coveredPaths());
    for (const path of dropped)
      await overwrite(layer.files.path, [{ path, to: await this.store.add(this.paths.root, path), store: this.store }]);
    return this.drop(dropped);
  }

  async finish(verdict: Verdict): Promise<Verdict> {
    const { record, repository, paths } = this;
    if (repository) removeRedirections(repository);
    await this.#followSwitch();
    await this.#restoreConfig();
    this.#add(paths.cwd, await this.sinceCheckpoint());
    await this.#takeLockFiles();
    await this.removeLayer();
    if (this.hasPrivateFiles) new ToolFolders(paths, record.gitEnv).keepNewCaches(join(this.folder, "layers"));
    return verdict;
  }

  get #start(): Start | undefined {
    return existsSync(this.#startFile) ? JSON.parse(readFileSync(this.#startFile, "utf8")) : undefined;
  }

  async #begin(canMount: boolean): Promise<Start> {
    const { root, cwd } = this.paths;
    const guarded = canMount ? this.paths.protected : [];
    const { known = [], tracked = [] } = (await this.#switch?.survey(guarded, this.#above.length > 0)) ?? {};
    const versions: Start["versions"] = {};
    for (const path of [...this.#lockFiles, ...this.isolation.inside(tracked.filter((one) => isWithin(cwd, one)))])
      versions[path] = await this.store.add(root, path);

    const folders = this.#above
      .map((folder) => rawOf(relative(root, folder)))
      .flatMap((folder) =>
        namesIn(root, folder)
          .filter(isGenerated)
          .map((name) => childOf(folder, name)),
      )
      .filter((path) => statsOf(root, path)?.isDirectory() && !isWithin(join(root, readable(path)), cwd));
    const project = this.context.projectAt(root, this.repository, this.record.gitEnv);
    const ignored = await ignoredAmong(
      project,
      root,
      folders.map((path) => `${path}/file`),
    );
    const generated = [...ignored].map((path) => join(root, readable(path), ".."));

    const start = { known, head: this.record.checkpoint?.head, tracked, generated, versions };
    mkdirSync(this.folder, { recursive: true });
    writeFileSync(this.#startFile, JSON.stringify(start));
    return start;
  }

  /** What is installed above lasts. Without a layer, so do the build folders and lock files that exist there. */
  async #mountsAbove({ generated }: Start, canMount: boolean): Promise<Mount[]> {
    const { root, cwd } = this.paths;
    const real = (path: string): Mount => ({ path, grant: "write" });
    const installed = generated.filter((path) => DEPENDENCY_FOLDERS.some((name) => path.endsWith(`/${name}`)));
    const layer = canMount ? await this.liveMounts(this.isolation.inside([cwd, join(root, ".git"), ...installed])) : "";
    if (typeof layer !== "string") return [...layer, ...installed.map(real)];
    const lockFiles = this.#lockFiles.filter((path) => statsOf(root, path)?.isFile());
    return [
      { path: root, grant: "read" },
      ...[...generated, ...lockFiles.map((path) => join(root, readable(path)))].map(real),
    ];
  }

  async #takeLockFiles(): Promise<void> {
    const { root } = this.paths;
    const layer = await this.layer();
    if (layer.files.exists) {
      const { changes, dropped } = await layer.collect(this.store, [], this.coveredPaths());
      this.drop(dropped);
      return await this.#write(changes);
    }
    const { versions = {} } = this.#start ?? {};
    for (const path of this.#lockFiles.filter((one) => versions[one])) {
      const to = await this.store.add(root, path);
      if (to !== versions[path]) this.#add(root, [{ path, from: versions[path], to }]);
    }
  }

  async #followSwitch(): Promise<void> {
    const start = this.#start;
    if (!start?.head || (start.tracked.length === 0 && this.#above.length === 0)) return;
    const head = await this.#switch?.head();
    if (!this.#switch || !head || head === start.head) return;
    const isOwn = covers(this.isolation.inside([this.paths.cwd]));
    const isGuarded = covers(this.isolation.inside(start.tracked));
    const wasPrivate = (path: RawPath): boolean => isGuarded(path) || (this.#above.length > 0 && !isOwn(path));
    await this.#write(await this.#switch.changes(start.head, head, start.known, wasPrivate, this.store));
    writeFileSync(this.#startFile, JSON.stringify({ ...start, head }));
  }

  /** Names what the worker itself changed in tracked config. A file among that is real, so it is put back. */
  async #restoreConfig(): Promise<void> {
    const { root, cwd } = this.paths;
    const { tracked = [], versions = {}, known = [] } = this.#start ?? {};
    const dropped: RawPath[] = [];
    for (const top of this.isolation.inside(tracked.filter((path) => isWithin(cwd, path)))) {
      const layer = Throwaways.layerOf(join(this.folder, "layers"), join(root, readable(top)));
      for (const [path, stamp] of existsSync(layer) ? await listFiles(layer) : []) {
        const real = await versionAt(root, childOf(top, path));
        if (isFile(stamp) && !isSameVersion(await versionAt(layer, path), real)) dropped.push(childOf(top, path));
      }
      const now = await this.store.add(root, top);
      if (now === versions[top] || (await this.#switch?.isUsersOwn(top, known))) continue;
      const { output } = this.context.ledger.folderOf(this.record.id);
      await overwrite(output, [{ path: top, to: now, store: this.store }]);
      await writeToCheckout(root, [{ path: top, from: now, to: versions[top], store: this.store }]);
      this.warn(`${readable(top)} is protected, so it was put back. What it held instead is in ${output}.`);
    }
    this.drop(dropped);
  }

  /** Gives the checkout changes that were made in private. Their paths are relative to the project. */
  async #write(changes: Difference[]): Promise<void> {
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
    this.#add(root, written);
    if (conflicts.length > 0)
      this.warn(`These changed meanwhile, so the run's changes to them were dropped: ${listOf(conflicts)}`);
  }

  #add(folder: string, changes: Difference[]): void {
    if (changes.length > 0) this.changeSet = withChanges(withoutUndone(this.changeSet), folder, changes, "checkout");
  }
}

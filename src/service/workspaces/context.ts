import { join } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { Variables } from "../../core/variables.ts";
import { OverlaySupport } from "../../guard/sandbox/overlay.ts";
import { isSecretFile } from "../../guard/secrets/secret-files.ts";
import { stampOf } from "../../system/files.ts";
import { projectOf, type StatePaths } from "../../system/locations.ts";
import type { ChangeSet } from "../../workspace/changes/change-set.ts";
import { PrivateFiles } from "../../workspace/copies/private-files.ts";
import { Spares } from "../../workspace/copies/spares.ts";
import { Checkpoints } from "../../workspace/git/checkpoint.ts";
import { findRepository, Git, type Repository } from "../../workspace/git/git.ts";
import type { Project } from "../../workspace/git/ignore.ts";
import { Trash } from "../../workspace/trash.ts";
import { CheckoutWriter } from "../landing/checkout-writer.ts";
import type { RunRecord } from "../runs/record.ts";
import type { Runs } from "../runs/runs.ts";
import type { Settings } from "../store/settings.ts";

/** The folders, caches and writer that all workspaces share. */
export abstract class WorkspaceContext {
  readonly paths: StatePaths;
  readonly runs: Runs;
  readonly settings: Settings;
  readonly trash: Trash;
  readonly spares: Spares;
  readonly checkout: CheckoutWriter;
  readonly #repositories = new Map<string, { stamp: string; repository: Promise<Repository | undefined> }>();
  readonly #overlays = new Map<string, OverlaySupport>();

  constructor(paths: StatePaths, runs: Runs, settings: Settings) {
    this.settings = settings;
    this.paths = paths;
    this.runs = runs;
    this.trash = new Trash(join(paths.state, "trash"));
    this.spares = new Spares(join(paths.state, "spares"), this.trash, isSecretFile);
    this.checkout = new CheckoutWriter(paths.state);
    this.trash.add(this.probeFolder);
  }

  /** Brings an ended run's change set up to date with its worktree and its branch. */
  abstract changesOf(record: RunRecord): Promise<ChangeSet>;

  /** A folder for probing what the filesystem and the sandbox support. */
  get probeFolder(): string {
    return join(this.paths.state, "probes");
  }

  /** Holds a backup of each folder that writers in place have worked in. */
  get backupsFolder(): string {
    return join(this.paths.state, "backups");
  }

  /** Holds a run's layers and manifest, for as long as it has any. */
  folderOf(id: string): string {
    return join(this.paths.state, "workspaces", id);
  }

  privateFiles(
    id: string,
    path: string,
    root: string,
    repository: Repository | undefined,
    env: Variables,
  ): PrivateFiles {
    return new PrivateFiles(path, this.folderOf(id), this.projectAt(root, repository, env), this);
  }

  projectAt(root: string, repository: Repository | undefined, env: Variables): Project {
    const repositories = repository?.root === root ? { "": repository } : ({} as Project["repositories"]);
    return { root, repositories, env, spareGitDir: join(this.probeFolder, "empty.git") };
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

  async checkpointsOf(
    cwd: string,
    env: Variables,
    store = join(this.paths.state, "checkpoints"),
  ): Promise<Checkpoints> {
    const repository = await this.repositoryOf(cwd, env);
    if (isWithin(cwd, this.paths.state) && repository?.root !== cwd) throw new Error("it holds Pi's own folder");
    return new Checkpoints(store, cwd, repository, env);
  }

  overlaySupport(bubblewrap: string, searchPath: string | undefined, cwd: string): OverlaySupport {
    const key = `${bubblewrap} ${searchPath}`;
    const support = this.#overlays.get(key) ?? new OverlaySupport(bubblewrap, searchPath, cwd, this.probeFolder);
    this.#overlays.set(key, support);
    return support;
  }

  /** Deletes the spare copies and empties the trash. */
  async dropSpares(): Promise<void> {
    await this.spares.clear();
    await this.trash.empty();
  }
}

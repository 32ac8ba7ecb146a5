import { hash } from "node:crypto";
import { existsSync, mkdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Variables } from "../../core/variables.ts";
import { coalesce } from "../../system/locks.ts";
import { USUAL_PATH } from "../../system/programs.ts";
import type { Difference } from "../changes/versions.ts";
import { covers } from "../files.ts";
import { Git, type RawPath, type Repository, readable, withAlternates } from "./git.ts";
import { differences, ignoredIn, stage } from "./trees.ts";

const LIMITS = { maxFileBytes: 100 * 2 ** 20, maxNewBytes: 2 * 2 ** 30 };
const MAX_FILES = 200_000;
const LISTING_LIMIT_MS = 20_000;
/** Excluded by default, for folders that have no .gitignore. */
const DEPENDENCIES = ["node_modules/", ".venv/", "venv/", "__pycache__/"];

/** A folder's files at one moment. */
export interface Checkpoint {
  tree: string;
  /** Files that existed but are not in the tree: ignored, too large or unreadable. */
  outside: RawPath[];
  /** The commit that was checked out. */
  head?: string;
}

/** A bare repository of Deputy's own, which stores files byte for byte whatever the user's git does with them. */
export function privateRepository(gitDir: string, folder: string, env: Variables): Git {
  if (!existsSync(join(gitDir, "HEAD"))) {
    for (const part of ["objects/info", "objects/pack", "refs", "info"])
      mkdirSync(join(gitDir, part), { recursive: true });
    writeFileSync(join(gitDir, "info/attributes"), "* -text -eol -filter -ident -working-tree-encoding\n");
    writeFileSync(join(gitDir, "info/exclude"), DEPENDENCIES.join("\n"));
    writeFileSync(
      join(gitDir, "config"),
      "[core]\nrepositoryformatversion = 0\nlooseCompression = 1\nbigFileThreshold = 8m\n",
    );
    writeFileSync(join(gitDir, "HEAD"), "ref: refs/heads/none\n");
  }
  const own = { GIT_DIR: gitDir, GIT_WORK_TREE: folder, GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
  return new Git(folder, { PATH: env.PATH ?? USUAL_PATH, ...own });
}

/**
 * Checkpoints of one folder, in or outside git. They go to a repository of Deputy's own, so the user's index, stash and
 * refs are never touched. That repository is only a cache: what a run needs for its undo is copied to the run's folder.
 */
export class Checkpoints {
  readonly #folder: string;
  readonly #repository: Repository | undefined;
  readonly #cache: string;
  readonly #env: Variables;
  readonly git: Git;

  constructor(cacheRoot: string, folder: string, repository: Repository | undefined, env: Variables) {
    this.#folder = folder;
    this.#repository = repository;
    this.#env = env;
    this.#cache = join(cacheRoot, hash("sha256", folder).slice(0, 16));
    this.git = privateRepository(this.#cache, folder, env);
  }

  take(listingGit?: Git): Promise<Checkpoint> {
    return coalesce(this.#cache, async () => {
      const real = listingGit ?? (await this.#listingGit());
      const [files, ignored, head] = await Promise.all([
        filesIn(real, AbortSignal.timeout(LISTING_LIMIT_MS)),
        ignoredIn(real),
        this.#repository && new Git(this.#folder, this.#env).commitOf("HEAD"),
      ]);
      if (files.length > MAX_FILES) throw new Error(`it holds more than ${MAX_FILES} files`);
      // Remove a stale index.lock left by a crash. Only Deputy uses this index.
      rmSync(join(this.#cache, "index.lock"), { force: true });
      const { tree, skipped } = await this.#store(files).catch(() => {
        // After a crash the index can name an object that the user's repository has since pruned.
        rmSync(join(this.#cache, "index"), { force: true });
        return this.#store(files);
      });
      return { tree, outside: [...ignored, ...skipped], head };
    });
  }

  /** The git whose ignore rules apply. A folder that its repository ignores is treated as outside git. */
  async #listingGit(): Promise<Git> {
    if (!this.#repository) return this.git;
    const git = new Git(this.#folder, { ...this.#env, GIT_COMMON_DIR: this.#repository.commonDir });
    const isIgnored =
      this.#folder !== this.#repository.root &&
      (await git.with({ GIT_LITERAL_PATHSPECS: "0" }).maybe(["check-ignore", this.#folder]));
    return isIgnored ? this.git : git;
  }

  /**
   * The first tree is copied from the repository's packs, which is far quicker than storing each file anew. It ends up
   * whole in the cache, since a worker can delete the repository that it was read from.
   */
  async #store(files: RawPath[]): ReturnType<typeof stage> {
    const marker = join(this.#cache, "is-whole");
    if (!this.#repository || existsSync(marker)) return await stage(this.git, files, LIMITS);
    const git = withAlternates(this.git, [this.#repository.commonDir]);
    const staged = await stage(git, files, LIMITS);
    const prefix = join(this.#cache, "objects/pack/pack");
    await git.bytes(["pack-objects", "--revs", "--quiet", "--window=0", "--compression=1", prefix], `${staged.tree}\n`);
    writeFileSync(marker, "");
    return staged;
  }

  /** Like `take`, but falls back to the default ignore rules if the worker has broken the repository. */
  takeAfterWork(): Promise<Checkpoint> {
    return this.take().catch(() => this.take(this.git));
  }

  /** What has changed since a checkpoint, less the files that only came into view because the ignore rules changed. */
  async changesBetween(before: Checkpoint, now: Checkpoint): Promise<Difference[]> {
    const wasThere = covers(before.outside);
    const all = await differences(this.git, before.tree, now.tree);
    return all.filter(({ path, from }) => from !== undefined || !wasThere(path));
  }
}

/** Every file that git does not ignore, those of submodules and nested repositories included. */
async function filesIn(git: Git, signal: AbortSignal): Promise<RawPath[]> {
  const entries = await git.list(["ls-files", "-z", "--stage", "--others", "--exclude-standard"], signal);
  const files: RawPath[] = [];
  for (const entry of entries) {
    const [, mode, path = entry] = /^(\d{6}) [0-9a-f]{40,64} \d\t(.*)$/s.exec(entry) ?? [];
    const folder = mode === "160000" || path.endsWith("/") ? join(git.cwd, readable(path)) : undefined;
    if (!folder) files.push(path);
    else if (statSync(join(folder, ".git"), { throwIfNoEntry: false })) {
      const nested = await filesIn(new Git(folder, { PATH: git.searchPath }), signal).catch(() => []);
      for (const file of nested) files.push(`${path.replace(/\/$/, "")}/${file}`);
    }
  }
  return files;
}

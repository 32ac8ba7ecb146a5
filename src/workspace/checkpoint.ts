import { hash } from "node:crypto";
import { existsSync, linkSync, mkdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { USUAL_PATH } from "../core/programs.ts";
import type { Variables } from "../core/variables.ts";
import { Git, type RawPath, type Repository, readable } from "./git.ts";
import { gathered, together } from "./serial.ts";
import { type Difference, differences, ignoredIn, stage } from "./trees.ts";

const LIMITS = { maxFileBytes: 100 * 2 ** 20, maxNewBytes: 2 * 2 ** 30 };
const MAX_FILES = 200_000;
const LISTING_LIMIT_MS = 20_000;
/** For a folder that has no .gitignore to say so. */
const DEPENDENCIES = ["node_modules/", ".venv/", "venv/", "__pycache__/"];

/** A folder's files at one moment. */
export interface Checkpoint {
  tree: string;
  /** What was there but is not in the tree: ignored, too large or unreadable. */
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

/** A git that also finds the objects of other repositories. */
export function borrowing(git: Git, gitDirs: string[]): Git {
  const folders = gitDirs.map((gitDir) => JSON.stringify(join(gitDir, "objects")));
  return git.with({ GIT_ALTERNATE_OBJECT_DIRECTORIES: folders.join(":") });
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

  take(lister?: Git): Promise<Checkpoint> {
    return together(this.#cache, async () => {
      const real = lister ?? (await this.#lister());
      const [files, ignored, head] = await Promise.all([
        filesIn(real, AbortSignal.timeout(LISTING_LIMIT_MS)),
        ignoredIn(real),
        this.#repository && new Git(this.#folder, this.#env).commitOf("HEAD"),
      ]);
      if (files.length > MAX_FILES) throw new Error(`it holds more than ${MAX_FILES} files`);
      // No other git works on this index, so a lock is what a crash left.
      rmSync(join(this.#cache, "index.lock"), { force: true });
      const { tree, skipped } = await this.#store(files).catch(() => {
        // After a crash the index can name an object that the user's repository has since pruned.
        rmSync(join(this.#cache, "index"), { force: true });
        return this.#store(files);
      });
      return { tree, outside: [...ignored, ...skipped], head };
    });
  }

  /** The git whose ignore rules count. A folder that its repository ignores is as good as outside git. */
  async #lister(): Promise<Git> {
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
    const git = borrowing(this.git, [this.#repository.commonDir]);
    const staged = await stage(git, files, LIMITS);
    await pack(git, this.#cache, ["--revs"], [staged.tree]);
    writeFileSync(marker, "");
    return staged;
  }

  /** The worker may have broken the repository. */
  takeAfterWork(): Promise<Checkpoint> {
    return this.take().catch(() => this.take(this.git));
  }

  /** What has changed since a checkpoint, less the files that only came into view because the ignore rules changed. */
  async changesBetween(before: Checkpoint, now: Checkpoint): Promise<Difference[]> {
    const wasThere = covers(before.outside);
    const all = await together(`${this.#cache} ${before.tree} ${now.tree}`, () =>
      differences(this.git, before.tree, now.tree),
    );
    return all.filter(({ path, from }) => from !== undefined || !wasThere(path));
  }

  /**
   * Copies both versions of each file to `gitDir`, which then needs no other repository. Runs that end together share
   * one pack through hard links, since starting git costs more than a small run does.
   */
  async save(changes: Difference[], gitDir: string): Promise<void> {
    privateRepository(gitDir, this.#folder, this.#env);
    const blobs = changes.flatMap(({ from, to }) => [from, to]).flatMap((version) => version?.split(" ")[1] ?? []);
    const shared = await gathered(`save ${this.#cache}`, blobs, (all) => pack(this.git, gitDir, [], all.flat()));
    for (const file of [`${shared}.pack`, `${shared}.idx`]) {
      const own = join(gitDir, "objects/pack", basename(file));
      if (!existsSync(own)) linkSync(file, own);
    }
  }
}

/** Gives the new pack's path, less its ending. */
async function pack(git: Git, gitDir: string, flags: string[], objects: string[]): Promise<string> {
  const prefix = join(gitDir, "objects/pack/pack");
  const args = ["pack-objects", ...flags, "--quiet", "--window=0", "--compression=1", prefix];
  return `${prefix}-${await git.text(args, `${objects.join("\n")}\n`)}`;
}

/** Tests whether a file is one of these, or in one of these folders. */
export function covers(paths: RawPath[]): (path: RawPath) => boolean {
  const all = new Set(paths);
  return (path) => all.has(path) || [...path.matchAll(/\//g)].some(({ index }) => all.has(path.slice(0, index + 1)));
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

/** A run's changes over several attempts. Where someone else changed a file in between, it goes back only that far. */
export function combine(earlier: Difference[], later: Difference[]): Difference[] {
  const all = new Map(earlier.map((change) => [change.path, change]));
  for (const change of later) {
    const before = all.get(change.path);
    all.set(change.path, before && before.to === change.from ? { ...change, from: before.from } : change);
  }
  return [...all.values()].filter(({ from, to }) => from !== to);
}

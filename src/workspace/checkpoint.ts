import { hash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { USUAL_PATH } from "../core/programs.ts";
import type { Variables } from "../core/variables.ts";
import { Git, type RawPath, type Repository, readable } from "./git.ts";
import { inTurn, together } from "./serial.ts";
import { type Difference, differences, ignoredIn, stage, treeOf } from "./trees.ts";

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
}

/** Two trees that hold only the files that a run changed: before, and after. */
export interface SavedChanges {
  from: string;
  to: string;
}

/** A bare repository of Deputy's own, which stores files byte for byte whatever the user's git does with them. */
export function privateRepository(gitDir: string, folder: string, env: Variables, borrowFrom?: string): Git {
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
  return new Git(folder, {
    PATH: env.PATH ?? USUAL_PATH,
    ...own,
    ...(borrowFrom && { GIT_ALTERNATE_OBJECT_DIRECTORIES: JSON.stringify(borrowFrom) }),
  });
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
    // Files that the repository has already are copied from its packs, which is far quicker than storing each anew.
    this.git = privateRepository(this.#cache, folder, env, repository && join(repository.commonDir, "objects"));
  }

  take(lister?: Git): Promise<Checkpoint> {
    return together(this.#cache, async () => {
      const real = lister ?? (await this.#lister());
      const [files, ignored] = await Promise.all([
        filesIn(real, AbortSignal.timeout(LISTING_LIMIT_MS)),
        ignoredIn(real),
      ]);
      if (files.length > MAX_FILES) throw new Error(`it holds more than ${MAX_FILES} files`);
      // No other git works on this index, so a lock is what a crash left.
      rmSync(join(this.#cache, "index.lock"), { force: true });
      const { tree, skipped } = await this.#store(files).catch(() => {
        // After a crash the index can name an object that the user's repository has since pruned.
        rmSync(join(this.#cache, "index"), { force: true });
        return this.#store(files);
      });
      return { tree, outside: [...ignored, ...skipped] };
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

  /** The tree ends up whole in the cache, since a worker can delete the repository that it was read from. */
  async #store(files: RawPath[]): ReturnType<typeof stage> {
    const staged = await stage(this.git, files, LIMITS);
    const marker = join(this.#cache, "last-whole-tree");
    const whole = existsSync(marker) ? readFileSync(marker, "utf8") : "";
    if (this.#repository && whole !== staged.tree) {
      await this.#pack(this.#cache, [staged.tree, ...(whole ? [`^${whole}`] : [])]);
      writeFileSync(marker, staged.tree);
    }
    return staged;
  }

  /** What has changed since a checkpoint, less the files that only came into view because the ignore rules changed. */
  async changesSince(checkpoint: Checkpoint, present?: Checkpoint): Promise<Difference[]> {
    const wasThere = covers(checkpoint.outside);
    // The worker may have broken the repository.
    const now = present ?? (await this.take().catch(() => this.take(this.git)));
    const all = await differences(this.git, checkpoint.tree, now.tree);
    return all.filter(({ path, from }) => from !== undefined || !wasThere(path));
  }

  /** Stores changes in `gitDir`, which then needs no other repository. */
  save(changes: Difference[], gitDir: string): Promise<SavedChanges> {
    return inTurn(this.#cache, async () => {
      privateRepository(gitDir, this.#folder, this.#env);
      const git = this.git.with({ GIT_ALTERNATE_OBJECT_DIRECTORIES: JSON.stringify(join(gitDir, "objects")) });
      const [from, to] = await Promise.all([
        treeOf(
          git,
          changes.map((one) => [one.path, one.from]),
        ),
        treeOf(
          git,
          changes.map((one) => [one.path, one.to]),
        ),
      ]);
      await this.#pack(gitDir, [from, to], git);
      return { from, to };
    });
  }

  async #pack(gitDir: string, objects: string[], git = this.git): Promise<void> {
    await git.bytes(
      ["pack-objects", "--revs", "--quiet", "--window=0", "--compression=1", join(gitDir, "objects/pack/pack")],
      `${objects.join("\n")}\n`,
    );
  }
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

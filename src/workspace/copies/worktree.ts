import { appendFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Variables } from "../../core/variables.ts";
import type { ChangeSet } from "../changes/change-set.ts";
import {
  type Difference,
  idOf,
  isSameGitMode,
  modeOf,
  type Version,
  type VersionStore,
  withMode,
} from "../changes/versions.ts";
import { overwrite } from "../changes/write-files.ts";
import {
  covers,
  gitFolderOf,
  isFile,
  type Listing,
  parentOf,
  stampAt,
  statsAsSpelled,
  statsInside,
  yieldIfDue,
} from "../files.ts";
import { CACHE, GeneratedFiles, type IsAuthored } from "../generated.ts";
import { commitIfChanged, isAncestor, readingGit, type Worktree } from "../git/branch.ts";
import { checkoutGit, type Git, type RawPath, readable, repositoryGit } from "../git/git.ts";
import { readGitState, readIndex, withNewBranch, writeIndex } from "../git/git-folder.ts";
import { excludeRulesFor, ignoredAmong, repositoryPathOf } from "../git/ignore.ts";
import { filesFromUserCommits, knownCommits, versionsAt } from "../git/known-versions.ts";
import { checkOut, differences, isSubmodule, submodulesIn, touchesSubmodule, withScratchIndex } from "../git/trees.ts";
import { WorkerRepository } from "../git/worker-commits.ts";
import type { Clone } from "./clone.ts";
import type { CopyKind, PrivateFiles } from "./private-files.ts";
import type { Snapshot } from "./snapshot.ts";

/** Decides which of the changes in a worktree are kept. */
export interface ChangeRules {
  isInScope(path: RawPath): boolean;
  /** Hooks and config, which may change only as git changes them. */
  isProtected(path: RawPath): boolean;
  /** Whether another mount covers the path. */
  isCovered(path: RawPath): boolean;
  /** A new file of this kind stays off the branch. */
  isSecret(path: RawPath): boolean;
  isAuthored?: IsAuthored;
  hasMask?(change: Difference): boolean;
}

/** What a worktree holds now. */
export interface Work {
  listing: Listing;
  /** A commit of the work, which no ref points to yet. */
  commit: string;
  tree: string;
  /** The worker's HEAD, if it has moved since the start. */
  head?: string;
  changes: Difference[];
  /** Those of the changes that no commit can hold: to secret files, and inside submodules. */
  offBranch: RawPath[];
  dropped: Difference[];
  /** Files that are in no commit and cannot be rebuilt: ignored files, and the git folders of new repositories. */
  outputs: RawPath[];
}

/** Creates a worktree's files from a commit, and turns the worker's changes into a commit. */
export class WorktreeFiles {
  readonly #tree: Worktree;
  readonly #env: Variables;
  readonly #files: PrivateFiles;

  constructor(tree: Worktree, env: Variables, files: PrivateFiles) {
    this.#tree = tree;
    this.#env = env;
    this.#files = files;
  }

  /** Copies the checkout, then has git update the files that differ in `start`. */
  async create(
    { commit, git, inventory, leftOut }: Snapshot,
    start: string,
    form: CopyKind,
    clone?: Clone,
  ): Promise<void> {
    const files = this.#files;
    const isExact = await files.fill(inventory, form, clone);
    await files.writeGitFolders(withNewBranch(git, this.#tree.branch, start, git.index));
    const exclude = (paths: RawPath[]): void =>
      appendFileSync(join(files.path, ".git/info/exclude"), excludeRulesFor(paths), "latin1");
    files.contents.leftOut = leftOut;
    if (leftOut.length > 0) exclude(leftOut);
    if (start !== commit || !isExact) {
      const before = files.copy.listing;
      // Exclude the user's ignored files by name, because the ignore rules of `start` may differ.
      exclude(inventory.ignored);
      await this.#checkOut("", ["read-tree", "--reset", "-u", start]);
      for (const { path, to } of await differences(this.#usersGit, commit, start))
        if (isSubmodule(to) && files.contents.repositories[path])
          await this.#checkOut(path, ["checkout", "--force", "--detach", idOf(to)]).catch(() => {});
      files.copy.adopt(before, await files.list());
    }
    await files.touchIfRelocated();
    files.contents.start = start;
  }

  /** Moves the worktree's HEAD and index to a commit of its current files, so that `git status` is clean. */
  async moveHeadTo(commit: string, store: VersionStore): Promise<void> {
    const { path } = this.#files;
    const index = await withScratchIndex(this.#usersGit, async (git, scratch) => {
      // The old index knows the files' dates, and which of them a sparse checkout leaves out.
      if (statsInside(path, ".git/index")?.isFile()) writeIndex(scratch, readIndex(join(path, ".git/index")));
      await git.bytes(["read-tree", "--reset", "-i", commit]).catch(() => git.bytes(["read-tree", commit]));
      return readFileSync(scratch);
    });
    const ref = `refs/heads/${this.#tree.branch}`;
    const parts = { index, HEAD: Buffer.from(`ref: ${ref}\n`), [ref]: Buffer.from(`${commit}\n`) };
    const edits = Object.entries(parts).map(([name, bytes]) => ({
      path: `.git/${name}`,
      to: store.addBytes(bytes, "100644"),
      store,
    }));
    await overwrite(path, edits);
  }

  /** Moves HEAD back to `commit`, so that all that came after it shows in `git diff`, new files too. */
  async showAsUncommitted(commit: string, store: VersionStore): Promise<void> {
    const changes = await differences(this.#usersGit, commit, this.#files.contents.start ?? commit);
    await this.moveHeadTo(commit, store);
    const added = changes.flatMap(({ path, from }) => (from ? [] : `${path}\0`));
    if (added.length > 0)
      await this.#checkOut("", ["add", "-Nf", "--pathspec-from-file=-", "--pathspec-file-nul"], added.join(""));
  }

  /** Copies the user's current refs into a long-lived worktree. */
  async updateRefs(store: VersionStore): Promise<void> {
    const { path } = this.#files;
    const { files } = await readGitState(this.#tree.repository, this.#env);
    const old = statsInside(path, ".git/packed-refs")?.isFile()
      ? readFileSync(join(path, ".git/packed-refs"), "utf8")
      : "";
    const refs = new Map(
      [...`${old}${files["packed-refs"]}`.matchAll(/^\w+ (\S+)$/gm)].map(([line, name]) => [name, `${line}\n`]),
    );
    const to = store.addBytes(Buffer.from([...refs.values()].join("")), "100644");
    await overwrite(path, [{ path: ".git/packed-refs", to, store }]);
  }

  /** Collects the worker's changes without touching its files or its git. `set` holds the changes found so far. */
  async collect(set: ChangeSet, store: VersionStore, rules: ChangeRules, message: string): Promise<Work> {
    const { copy, contents, project, path: workTree } = this.#files;
    const { start = "" } = contents;
    const worker = new WorkerRepository(workTree, this.#tree.repository, this.#env);
    const [listing, head = start] = await Promise.all([this.#files.list(), worker.head()]);
    const parent = await this.#parentCommit(worker, start, head);
    const committed = parent === start ? [] : await differences(this.#usersGit, start, parent);

    const known = new Map(set.files.map(({ path, tip }) => [path, tip]));
    const changed = [...new Set([...copy.changesIn(listing), ...known.keys()])].filter(
      (path) => !rules.isCovered(path),
    );
    const touched = changed.filter((path) => !gitFolderOf(path));
    const saved = new Set([...known.keys(), ...committed.map(({ path }) => path)]);
    const ignored = await this.#ignoredAmong(touched, saved, listing, worker);
    const generated = new GeneratedFiles(workTree, project.root);
    const isUsers = (path: RawPath): boolean => statsInside(project.root, path) !== undefined;
    for (const path of ignored)
      if (isFile(listing.get(path)) && generated.isSource(path, rules.isAuthored) && !isUsers(path))
        ignored.delete(path);
    // The worker's git sees these as ignored, and `git clean` may take them.
    const leftOut = new Set(contents.leftOut);
    const sources = touched.filter((path) => !ignored.has(path) && (listing.has(path) || !leftOut.has(path)));
    const isOffBranch = (path: RawPath): boolean =>
      leftOut.has(path) || (rules.isSecret(path) && !copy.manifest.has(path));
    const refused = await this.#refusedAmong(sources, parent, rules);
    const all = await this.#differencesOf(sources, known, store);
    for (const change of all) if (rules.hasMask?.(change)) refused.add(change.path);

    const gitFolders = [
      ...new Set(changed.filter((path) => listing.has(path)).flatMap((path) => gitFolderOf(path) ?? [])),
    ];
    const repositories = gitFolders.filter((path) => !project.repositories[parentOf(path)]);
    const installed = repositories.filter((path) => generated.has(path));
    const isDependency = await ignoredAmong(project, workTree, installed.map(parentOf));
    const hasSubmodules = Object.keys(project.repositories).length > 1 || repositories.length > 0;
    const submodules = hasSubmodules ? await worker.submodules() : undefined;
    const isInSubmodule = covers(submodules?.keys() ?? []);
    const toCommit = sources.filter(
      (path) =>
        !refused.has(path) && repositoryPathOf(project, path) === "" && !isInSubmodule(path) && !isOffBranch(path),
    );
    const removed = committed.filter(({ path, to }) => !to && listing.has(path)).map(({ path }) => path);
    const isUntracked = await ignoredAmong(project, workTree, removed);
    const stillTracked = committed.filter(({ path }) => !isUntracked.has(path));
    const tree = await this.#treeOf(parent, toCommit, stillTracked, listing, submodules);
    return {
      listing,
      tree: `${tree} ${parent}`,
      head: head === start ? undefined : head,
      commit: await commitIfChanged(this.#usersGit, tree, parent, message),
      changes: all.filter(({ path }) => !refused.has(path)),
      offBranch: [...new Set(all.map(({ path }) => path)).difference(refused).difference(new Set(toCommit))],
      dropped: all.filter(({ path }) => refused.has(path)),
      outputs: [
        ...[...ignored].filter((path) => isFile(listing.get(path)) && !generated.has(path) && rules.isInScope(path)),
        ...repositories.filter((path) => !isDependency.has(parentOf(path))),
      ],
    };
  }

  /** The changed files that do not count as work. `saved` are those that a commit or the change set holds. */
  async #ignoredAmong(
    paths: RawPath[],
    saved: Set<RawPath>,
    listing: Listing,
    worker: WorkerRepository,
  ): Promise<Set<RawPath>> {
    const { copy, contents, project, path: workTree } = this.#files;
    const wasIgnored = covers(contents.ignored);
    const isBorrowed = covers(contents.borrowed);
    // The user's ignored files stay ignored even if the rules change, or moving a folder would delete them.
    const isUsersOwn = (path: RawPath): boolean =>
      wasIgnored(path) &&
      (Boolean(copy.manifest.get(path)?.[0]) || (isBorrowed(path) && stampAt(project.root, path) !== undefined));
    const untracked = paths.filter((path) => !saved.has(path) && (!copy.manifest.has(path) || wasIgnored(path)));
    const ignored = await ignoredAmong(project, workTree, untracked);
    // A borrowed folder's own rules, such as the "*" in a virtual environment, are not in the copy.
    for (const path of await ignoredAmong(project, project.root, untracked.filter(isBorrowed))) ignored.add(path);
    for (const path of untracked) if (CACHE.test(path) || isUsersOwn(path)) ignored.add(path);
    for (const path of await worker.staged([...ignored].filter((one) => listing.has(one)))) ignored.delete(path);
    return ignored;
  }

  /** Saves the worker's stray commits as branches in the user's repositories, and returns those branches. */
  async keepStrayCommits(): Promise<{ root: string; branch: string }[]> {
    const kept: { root: string; branch: string }[] = [];
    for (const [path, repository] of Object.entries(this.#files.contents.repositories)) {
      const worker = new WorkerRepository(join(this.#files.path, readable(path)), repository, this.#env);
      for (const branch of await worker.keepStrayCommits(this.#tree.branch))
        kept.push({ root: repository.root, branch });
    }
    return kept;
  }

  get #usersGit(): Git {
    return repositoryGit(this.#tree.repository, this.#env);
  }

  /** Safe only before a worker has used this git folder, because git would run what its config names. */
  #checkOut(top: RawPath, args: string[], input?: string): Promise<Buffer> {
    const root = join(this.#files.path, readable(top));
    const gitDir = join(root, ".git");
    return readingGit({ root, gitDir, commonDir: gitDir, hooks: "" }, this.#env, true).bytes(args, input);
  }

  /** The worker's HEAD if it has made new commits, and otherwise the branch's last saved commit. */
  async #parentCommit(worker: WorkerRepository, start: string, head: string): Promise<string> {
    const { saved = start } = this.#tree;
    if (head === start) return saved;
    await worker.fetch(head);
    return (await isAncestor(this.#usersGit, head, saved)) ? saved : head;
  }

  async #refusedAmong(paths: RawPath[], parent: string, rules: ChangeRules): Promise<Set<RawPath>> {
    const guarded = paths.filter((path) => rules.isProtected(path));
    const refused = new Set([...guarded, ...paths.filter((path) => !rules.isInScope(path))]);
    if (guarded.length === 0) return refused;
    const git = this.#usersGit;
    const asFiles = await versionsAt(git, await this.#treeOf(parent, guarded, [], new Map()), guarded);
    const files = guarded.map((path): [RawPath, Version] => [path, asFiles.get(path)]);
    const history = { start: this.#tree.base ?? parent, known: await knownCommits(git) };
    for (const path of await filesFromUserCommits(git, parent, history, files))
      if (rules.isInScope(path)) refused.delete(path);
    return refused;
  }

  /** The tree of `parent`, with `paths` as they are on disk and the rest of `committed` reverted. */
  #treeOf(
    parent: string,
    paths: RawPath[],
    committed: Difference[],
    listing: Listing,
    submodules?: Map<RawPath, string>,
  ): Promise<string> {
    const { path: root } = this.#files;
    const onDisk = new Set(paths);
    const isSparse = existsSync(join(this.#tree.repository.gitDir, "info/sparse-checkout"));
    const isUnseen = (path: RawPath): boolean => isSparse && !listing.has(path) && !this.#files.copy.manifest.has(path);
    const undone = committed.filter(
      (change) => !(onDisk.has(change.path) || touchesSubmodule(change) || isUnseen(change.path)),
    );
    if (paths.length + undone.length === 0 && !submodules) return this.#usersGit.treeOf(parent);
    return withScratchIndex(checkoutGit({ ...this.#tree.repository, root }, this.#env), async (git, scratch) => {
      const read = (): Promise<Buffer> => git.bytes(["read-tree", parent]).then(() => readFileSync(scratch));
      writeFileSync(scratch, await this.#usersGit.remember(`index ${parent}`, read));
      const gone = `0 ${"0".repeat(parent.length)}`;
      const isGone = (path: RawPath): boolean => statsAsSpelled(root, path)?.isDirectory() !== false;
      const links = submodules ? [...(await submodulesIn(git)).keys()].filter((path) => !submodules.has(path)) : [];
      const entries = [
        ...links.map((path) => `${gone}\t${path}`),
        ...[...(submodules ?? [])].map(([path, version]) => `${version}\t${path}`),
        ...undone.map(({ path, from = gone }) => `${from}\t${path}`),
        ...paths.filter(isGone).map((path) => `${gone}\t${path}`),
      ];
      await git.feed(["update-index", "-z", "--index-info"], entries);
      const present = paths.filter((path) => !isGone(path));
      await git.feed(["update-index", "-z", "--add", "--replace", "--stdin"], present);
      return await git.text(["write-tree"]);
    });
  }

  /** A file's old bytes are the checkout's if that still has them, and otherwise as git would check them out. */
  async #differencesOf(paths: RawPath[], known: Map<RawPath, Version>, store: VersionStore): Promise<Difference[]> {
    const { copy, contents, project } = this.#files;
    const isBorrowed = covers(contents.borrowed);
    const changes: Difference[] = [];
    const lost: Difference[] = [];
    for (const path of paths) {
      await yieldIfDue();
      const change: Difference = { path, from: known.get(path), to: await store.add(copy.path, path) };
      const [source, own] = copy.manifest.get(path) ?? [];
      if (!known.has(path) && (isBorrowed(path) || (source && stampAt(project.root, path) === source)))
        change.from = await store.add(project.root, path);
      else if (!known.has(path) && isFile(own)) lost.push(change);
      changes.push(change);
    }
    for (const [top, group] of Map.groupBy(lost, ({ path }) => repositoryPathOf(project, path))) {
      const repository = project.repositories[top] ?? this.#tree.repository;
      const git = readingGit(repository, this.#env, existsSync(repository.root));
      const inner = group.map(({ path }) => path.slice(top === "" ? 0 : top.length + 1));
      const blobs = await versionsAt(git, top === "" ? (contents.start ?? "") : "HEAD", inner);
      const files = inner.map((path): [RawPath, Version] => [path, blobs.get(path)]);
      for (const [position, from] of (await checkOut(git, files, store)).entries())
        Object.assign(group[position] ?? {}, { from: withPermissionsOf(from, group[position]?.to) });
    }
    return changes.filter(({ from, to }) => from !== to);
  }
}

/** Git does not know a file's permissions, and a guess at them must not count as a change. */
function withPermissionsOf(version: Version, other: Version): Version {
  return version && other && isSameGitMode(version, other) ? withMode(version, modeOf(other)) : version;
}

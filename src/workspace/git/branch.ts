import { join } from "node:path";
import { DeputyError } from "../../core/errors.ts";
import type { Variables } from "../../core/variables.ts";
import { type ChangeSet, emptyChangeSet, withChanges } from "../changes/change-set.ts";
import type { Install } from "../changes/installs.ts";
import {
  type Difference,
  idOf,
  isSameVersion,
  modeOf,
  type Version,
  type VersionStore,
  versionAt,
} from "../changes/versions.ts";
import { checkoutGit, type Git, type RawPath, type Repository, repositoryGit } from "./git.ts";
import { type Index, looseRef, readIndex, writeIndex } from "./git-folder.ts";
import { differences, stage, storeDifferences, touchesSubmodule, withScratchIndex } from "./trees.ts";

/** A run's worktree and branch. The worktree comes and goes; the branch holds the work. */
export interface Worktree {
  /** The caller's checkout. */
  repository: Repository;
  path: string;
  branch: string;
  /** `base` is the commit that the run starts from, and `saved` is the last one written to the branch. */
  base?: string;
  saved?: string;
  /** Set while the branch is being moved to this commit. */
  saving?: string;
  exists?: boolean;
  isSetUp?: boolean;
  /** Set once the work of earlier runs is in `base`. */
  stacked?: {
    runs: string[];
    /** The commit before their work. */
    on: string;
    /** By run: the attempt whose work it was. */
    attempts?: Record<string, number>;
    /** The runs whose work conflicted, and so became this run's own. */
    absorbed?: string[];
    /** What installs the dependencies that their work changes. It is needed again whenever the worktree is created. */
    installs?: Install[];
  };
  /** A reserved worktree is kept until it is cleaned by name. */
  reserved?: boolean;
  /** Set for a worktree from format 1, until its migration is finished. */
  linkedGitDir?: string;
}

export const UNCOMMITTED_WORK = "Uncommitted work that the run started from";
export const STACKED_WORK = "Work of earlier Deputy runs: ";
/** Whether a commit with this subject holds work that is in none of the user's own commits. */
export const isStartingWork = (subject: string): boolean =>
  subject === UNCOMMITTED_WORK || subject.startsWith(STACKED_WORK);

const MAX_HELD = 1000;
const UNTRACKED = ["ls-files", "-z", "--others", "--exclude-standard"];

/** The last commit of uncommitted work in each checkout, so that runs that start from the same files share it. */
const lastCommits = new Map<string, { content: string; commit: string }>();

interface Omissions {
  /** Tracked files whose uncommitted changes are left out. */
  keepsAtHead?(path: RawPath): boolean;
  /** Untracked files that must not be stored in git. */
  leavesOut(path: RawPath): boolean;
}

/** Commits the checkout's current files, including uncommitted work, without touching its index or refs. */
export function commitOfCheckout(
  repository: Repository,
  env: Variables,
  { keepsAtHead: keepsBack, leavesOut }: Omissions,
): Promise<{ commit: string; index: Index | undefined; stored: RawPath[]; leftOut: RawPath[] }> {
  return withScratchIndex(checkoutGit(repository, env), async (git, index) => {
    writeIndex(index, readIndex(join(repository.gitDir, "index")));
    const untracked = git
      .list(UNTRACKED)
      .then((paths) => Object.groupBy(paths, (path) => (leavesOut(path) ? "out" : "in")));
    const included = untracked.then((paths) => paths.in ?? []);
    const [head, staged] = await Promise.all([git.commitOf("HEAD"), stage(git, included)]);
    let { tree } = staged;
    const keptBack = keepsBack ? (await git.list(["ls-files", "-z"])).filter(keepsBack) : [];
    await git.feed(["reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul"], keptBack);
    if (keptBack.length > 0) tree = await git.text(["write-tree"]);

    const content = `${tree} ${head}`;
    const last = lastCommits.get(repository.root);
    const commit =
      (last?.content === content && (await git.commitOf(last.commit))) ||
      (await commitIfChanged(git, tree, head, UNCOMMITTED_WORK));
    lastCommits.set(repository.root, { content, commit });
    return { commit, index: readIndex(index), stored: staged.stored, leftOut: (await untracked).out ?? [] };
  });
}

export async function commitIfChanged(
  git: Git,
  tree: string,
  parent: string | undefined,
  text: string,
): Promise<string> {
  if (parent && (await git.treeOf(parent)) === tree) return parent;
  const parents = parent ? ["-p", parent] : [];
  return await git.text(["commit-tree", "--no-gpg-sign", tree, ...parents], Buffer.from(`${text}\n`));
}

export async function commitNamed(repository: Repository, revision: string, env: Variables): Promise<string> {
  const commit = await checkoutGit(repository, env).commitOf(revision);
  if (commit) return commit;
  throw new DeputyError(`There is no commit "${revision}" in ${repository.root}. Name a branch, a tag or a commit.`);
}

/** The branch keeps the base from being pruned while the run waits. */
export async function setBase(tree: Worktree, base: string, env: Variables): Promise<void> {
  await moveBranch(tree, base, env);
  tree.base = base;
}

/**
 * `holder` keeps `git gc` from pruning the objects that a worktree borrows, if the user deletes a branch. It has the user's
 * branches as parents, and stays in the reflog of the run's branch until that is deleted.
 */
export interface StartingPoint {
  base: string;
  holder?: string;
}

export async function startingPointOf(repository: Repository, base: string, env: Variables): Promise<StartingPoint> {
  const git = repositoryGit(repository, env);
  const refs = ["refs/heads", "refs/stash", "refs/remotes"];
  const listing = await git.text([
    "for-each-ref",
    "--sort=-committerdate",
    `--count=${MAX_HELD}`,
    "--format=%(objectname) %(refname)",
    ...refs,
  ]);
  const tips = new Set(listing.match(/^\w+(?= (?!refs\/heads\/deputy\/))/gm));
  if (tips.size < 2) return { base };
  const parents = [...tips].flatMap((tip) => ["-p", tip]);
  const holder = await git.text(
    ["commit-tree", "--no-gpg-sign", `${base}^{tree}`, ...parents],
    "Commits that the run borrows\n",
  );
  return { base, holder };
}

/** Creates the branches of many worktrees with two calls of git for each repository. */
export async function createBranches(trees: { tree: Worktree; start: StartingPoint }[], env: Variables): Promise<void> {
  for (const [repository, alike] of Map.groupBy(trees, ({ tree }) => tree.repository))
    for (const step of ["holder", "base"] as const) {
      const lines = alike.flatMap(({ tree, start }) =>
        start[step] ? `update refs/heads/${tree.branch} ${start[step]}\n` : [],
      );
      if (lines.length > 0)
        await repositoryGit(repository, env).bytes(["update-ref", "--create-reflog", "--stdin"], lines.join(""));
    }
}

/** The name of the branch that takes a worktree's work when it moves to another base. */
export const nextBranchOf = ({ branch }: Worktree): string =>
  branch.replace(/(?:\+(\d+))?$/, (_, number = 0) => `+${Number(number) + 1}`);

export async function moveBranch(tree: Worktree, commit: string, env: Variables): Promise<void> {
  const args = ["update-ref", "--create-reflog", `refs/heads/${tree.branch}`, commit];
  await repositoryGit(tree.repository, env).bytes(args);
  tree.saved = commit;
}

/** The branches that this process has deleted, each as "name commit", so that no writer in place is blamed for it. */
export const deletedByDeputy = new Set<string>();

/** Call it before deleting a run's branch. Returns whether the branch exists. */
export async function noteDeletion({ repository, branch }: Worktree, env: Variables): Promise<boolean> {
  const commit = await repositoryGit(repository, env).commitOf(`refs/heads/${branch}`);
  if (commit) deletedByDeputy.add(`refs/heads/${branch} ${commit}`);
  return commit !== undefined;
}

/** With `expected`, the branch is deleted only if it still points to that commit. */
export async function deleteBranch(tree: Worktree, env: Variables, expected?: string): Promise<void> {
  const args = ["update-ref", "-d", `refs/heads/${tree.branch}`, ...(expected ? [expected] : [])];
  if (expected) deletedByDeputy.add(`refs/heads/${tree.branch} ${expected}`);
  else await noteDeletion(tree, env);
  await repositoryGit(tree.repository, env).maybe(args);
}

/** Reads the branch itself, because the user may have added commits to it. */
export async function tipOf(tree: Worktree, env: Variables): Promise<string | undefined> {
  const { base, repository, branch, saved } = tree;
  const ref = `refs/heads/${branch}`;
  return base && (looseRef(repository.commonDir, ref) ?? (await repositoryGit(repository, env).commitOf(ref)) ?? saved);
}

export async function isAncestor(git: Git, commit: string, of: string): Promise<boolean> {
  return (await git.maybe(["merge-base", "--is-ancestor", commit, of])) !== undefined;
}

/** Git for reading files out of commits. It works also when the checkout has gone, or an LFS object is not to be had. */
export function readingGit(repository: Repository, env: Variables, hasCheckout: boolean): Git {
  const { commonDir } = repository;
  const position = hasCheckout ? repository : { ...repository, root: commonDir, gitDir: commonDir };
  return checkoutGit(position, { ...env, GIT_LFS_SKIP_DOWNLOAD_ERRORS: "1" });
}

/** Updates a change set to a commit that was made elsewhere: by hand, or on a cluster node. */
export async function withCommit(
  given: ChangeSet | undefined,
  tree: Worktree,
  commit: string,
  git: Git,
  store: VersionStore,
): Promise<ChangeSet> {
  const { root } = tree.repository;
  const set = given ?? emptyChangeSet(root);
  const since = set.commit ?? tree.base ?? commit;
  if (since === commit) return set;
  const blobs = (await differences(git, since, commit)).filter((change) => !touchesSubmodule(change));
  const files = await storeDifferences(git, blobs, store);
  const known = new Map(set.files.map(({ path, tip }) => [path, tip]));
  const changes: Difference[] = [];
  for (const [position, blob] of blobs.entries()) {
    const file = files[position] ?? blob;
    // The user's file may match the blob even though a checkout would convert it, such as LF under autocrlf.
    const isUnconverted =
      idOf(file.from) !== idOf(blob.from) && isSameVersion(await versionAt(root, blob.path), blob.from);
    const raw = async (version: Version): Promise<Version> =>
      version && store.addBytes(await git.bytes(["cat-file", "blob", idOf(version)]), modeOf(version).toString(8));
    const change = isUnconverted ? { ...blob, from: await raw(blob.from), to: await raw(blob.to) } : file;
    changes.push(known.has(blob.path) ? { ...change, from: known.get(blob.path) } : change);
  }
  return { ...withChanges(set, root, changes, "private", store), commit };
}

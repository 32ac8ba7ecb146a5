import { join } from "node:path";
import { DeputyError } from "../../core/errors.ts";
import type { Variables } from "../../core/variables.ts";
import { type ChangeSet, emptyChangeSet, withChanges } from "../changes/change-set.ts";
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
import { type Index, readIndex, writeIndex } from "./git-folder.ts";
import { differences, isSubmodule, stage, storeDifferences, withScratchIndex } from "./trees.ts";

/** A run's worktree and branch. The worktree comes and goes; the branch holds the work. */
export interface Worktree {
  /** The caller's checkout. */
  repository: Repository;
  path: string;
  branch: string;
  /** The commit that it starts from, once that is fixed, and the last that was saved. */
  base?: string;
  saved?: string;
  /** Set while the branch is being moved to this commit. */
  saving?: string;
  exists?: boolean;
  isSetUp?: boolean;
  /** It stays until it is cleaned by name. */
  reserved?: boolean;
  /** Set for a worktree from format 1, until its migration is finished. */
  linkedGitDir?: string;
}

export const UNCOMMITTED_WORK = "Uncommitted work that the run started from";
const MOST_HELD = 1000;
const UNTRACKED = ["ls-files", "-z", "--others", "--exclude-standard"];

/** By checkout: its last commit of uncommitted work, which runs that start from the same files share. */
const lastCommits = new Map<string, { content: string; commit: string }>();

export interface Omissions {
  /** Tracked files that are to be as in HEAD. */
  keepsBack?(path: RawPath): boolean;
  /** Untracked files that git is not to get at all. */
  leavesOut(path: RawPath): boolean;
}

/** What the caller sees, uncommitted work included, as a commit. */
export function commitOfCheckout(
  repository: Repository,
  env: Variables,
  { keepsBack, leavesOut }: Omissions,
): Promise<{ commit: string; index: Index | undefined; stored: RawPath[]; leftOut: RawPath[] }> {
  return withScratchIndex(checkoutGit(repository, env), async (git, index) => {
    writeIndex(index, readIndex(join(repository.gitDir, "index")));
    const untracked = git
      .list(UNTRACKED)
      .then((paths) => Object.groupBy(paths, (path) => (leavesOut(path) ? "out" : "in")));
    const [head, staged] = await Promise.all([
      git.commitOf("HEAD"),
      stage(
        git,
        untracked.then((paths) => paths.in ?? []),
      ),
    ]);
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
  if (parent && (await git.text(["rev-parse", `${parent}^{tree}`])) === tree) return parent;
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
 * A worktree borrows the objects of all the user's branches, and `git gc` prunes those of one that is deleted. A commit in
 * the reflog of the run's branch holds on to them, where nobody sees it and it goes with the branch.
 */
export async function holdBorrowedCommits(tree: Worktree, base: string, env: Variables): Promise<void> {
  const git = repositoryGit(tree.repository, env);
  const refs = ["refs/heads", "refs/stash", "refs/remotes"];
  const listing = await git.text([
    "for-each-ref",
    "--sort=-committerdate",
    `--count=${MOST_HELD}`,
    "--format=%(objectname) %(refname)",
    ...refs,
  ]);
  const tips = new Set(listing.match(/^\w+(?= (?!refs\/heads\/deputy\/))/gm));
  if (tips.size < 2) return;
  const parents = [...tips].flatMap((tip) => ["-p", tip]);
  const holder = await git.text(
    ["commit-tree", "--no-gpg-sign", `${base}^{tree}`, ...parents],
    "Commits that the run borrows\n",
  );
  await moveBranch(tree, holder, env);
}

export async function moveBranch(tree: Worktree, commit: string, env: Variables): Promise<void> {
  await repositoryGit(tree.repository, env).bytes([
    "update-ref",
    "--create-reflog",
    `refs/heads/${tree.branch}`,
    commit,
  ]);
  tree.saved = commit;
}

/** With `expected`, a branch that someone has moved stays. */
export async function deleteBranch(tree: Worktree, env: Variables, expected?: string): Promise<void> {
  const args = ["update-ref", "-d", `refs/heads/${tree.branch}`, ...(expected ? [expected] : [])];
  await repositoryGit(tree.repository, env).maybe(args);
}

/** The branch may have been given more commits by hand. */
export async function tipOf(tree: Worktree, env: Variables): Promise<string | undefined> {
  return tree.base && ((await repositoryGit(tree.repository, env).commitOf(`refs/heads/${tree.branch}`)) ?? tree.saved);
}

export async function isAncestor(git: Git, commit: string, of: string): Promise<boolean> {
  return (await git.maybe(["merge-base", "--is-ancestor", commit, of])) !== undefined;
}

/** Git for reading files out of commits. It works also when the checkout has gone, or an LFS object is not to be had. */
export function readingGit(repository: Repository, env: Variables, hasCheckout: boolean): Git {
  const { commonDir } = repository;
  const place = hasCheckout ? repository : { ...repository, root: commonDir, gitDir: commonDir };
  return checkoutGit(place, { ...env, GIT_LFS_SKIP_DOWNLOAD_ERRORS: "1" });
}

/** Brings a change set up to a commit that was not made from a worktree's files here: one by hand, or on a node. */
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
  const blobs = (await differences(git, since, commit)).filter(({ from, to }) => ![from, to].some(isSubmodule));
  const files = await storeDifferences(git, blobs, store);
  const known = new Map(set.files.map(({ path, tip }) => [path, tip]));
  const changes: Difference[] = [];
  for (const [place, blob] of blobs.entries()) {
    const file = files[place] ?? blob;
    // The user's file can be as it is in git although a checkout would convert it, as one with LF ends under autocrlf.
    const isUnconverted =
      idOf(file.from) !== idOf(blob.from) && isSameVersion(await versionAt(root, blob.path), blob.from);
    const raw = async (version: Version): Promise<Version> =>
      version && store.addBytes(await git.bytes(["cat-file", "blob", idOf(version)]), modeOf(version).toString(8));
    const change = isUnconverted ? { ...blob, from: await raw(blob.from), to: await raw(blob.to) } : file;
    changes.push(known.has(blob.path) ? { ...change, from: known.get(blob.path) } : change);
  }
  return { ...withChanges(set, root, changes, "private", store), commit };
}

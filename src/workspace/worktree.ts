import { execFile } from "node:child_process";
import {
  cpSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  writeFileSync,
} from "node:fs";
import { readFile, rm } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { DeputyError } from "../core/errors.ts";
import { isWithin } from "../core/paths.ts";
import type { Variables } from "../core/variables.ts";
import { Git, onDisk, type Repository, readable } from "./git.ts";
import { inTurn, together } from "./serial.ts";
import { DISPOSABLE, ignoredIn, stage, withScratchIndex } from "./trees.ts";

/** A run's worktree and branch. The worktree comes and goes; the branch holds the work. */
export interface Worktree {
  /** The caller's checkout. */
  repository: Repository;
  path: string;
  branch: string;
  /** The commit that it starts from, once that is fixed, and the last that was saved. */
  base?: string;
  saved?: string;
  /** Set while it exists and is whole. One that is there without this is half made or half removed, and holds no work. */
  gitDir?: string;
  /** When the set-up command began and ended. The ignored files that it made can be made again. */
  setUp?: { from: number; to: number };
  /** It stays until it is cleaned by name. */
  reserved?: boolean;
  /** The commit up to which its changes are in the caller's checkout. */
  applied?: string;
}

export const UNCOMMITTED_WORK = "Uncommitted work that the run started from";
const UNTRACKED = ["ls-files", "-z", "--others", "--exclude-standard"];

export function checkoutGit({ root, gitDir, commonDir }: Repository, env: Variables): Git {
  return new Git(root, { ...env, GIT_DIR: gitDir, GIT_COMMON_DIR: commonDir, GIT_WORK_TREE: root });
}

/** For refs and objects. It works also when the caller's checkout was a worktree that has since gone. */
export function repositoryGit({ repository }: Worktree, env: Variables): Git {
  return new Git(repository.commonDir, { ...env, GIT_DIR: repository.commonDir });
}

function worktreeGit(tree: Worktree, env: Variables): Git {
  return checkoutGit({ ...tree.repository, root: tree.path, gitDir: tree.gitDir ?? "" }, env);
}

/** Deputy's own index of the worktree. The worker's can be locked, or told to overlook files. */
const ownIndexOf = ({ path }: Pick<Worktree, "path">): string => `${path}.index`;

/** By checkout: its last commit of uncommitted work, which runs that start from the same files share. */
const lastCommits = new Map<string, { content: string; commit: string }>();

/** What the caller sees, uncommitted work included, as a commit. The files that `keepsBack` names are as in HEAD. */
function commitOfCheckout(
  repository: Repository,
  env: Variables,
  keepsBack?: (path: string) => boolean,
): Promise<string> {
  return together(`checkout ${repository.root} ${Boolean(keepsBack)}`, () =>
    withScratchIndex(checkoutGit(repository, env), async (git, index) => {
      // Git tells a file that changed just after it was indexed by the index's own time.
      if (existsSync(join(repository.gitDir, "index")))
        cpSync(join(repository.gitDir, "index"), index, { preserveTimestamps: true });
      const [head, untracked] = await Promise.all([git.commitOf("HEAD"), git.list(UNTRACKED)]);
      let { tree } = await stage(git, untracked);
      const keptBack = keepsBack ? (await git.list(["ls-files", "-z"])).filter(keepsBack) : [];
      await git.feed(["reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul"], keptBack);
      if (keptBack.length > 0) tree = await git.text(["write-tree"]);

      const content = `${tree} ${head}`;
      const last = lastCommits.get(repository.root);
      const commit =
        (last?.content === content && (await git.commitOf(last.commit))) ||
        (await commitIfChanged(git, tree, head, UNCOMMITTED_WORK));
      lastCommits.set(repository.root, { content, commit });
      return commit;
    }),
  );
}

async function commitIfChanged(git: Git, tree: string, parent: string | undefined, message: string): Promise<string> {
  if (parent && (await git.text(["rev-parse", `${parent}^{tree}`])) === tree) return parent;
  return await git.text(
    ["commit-tree", "--no-gpg-sign", tree, ...(parent ? ["-p", parent] : [])],
    Buffer.from(`${message}\n`),
  );
}

/** The branch keeps the base from being pruned while the run waits. */
export async function setBase(
  tree: Worktree,
  revision: string | undefined,
  env: Variables,
  keepsBack?: (path: string) => boolean,
): Promise<void> {
  const git = checkoutGit(tree.repository, env);
  const base =
    revision === undefined ? await commitOfCheckout(tree.repository, env, keepsBack) : await git.commitOf(revision);
  if (!base)
    throw new DeputyError(
      `There is no commit "${revision}" in ${tree.repository.root}. Name a branch, a tag or a commit.`,
    );
  await git.bytes(["update-ref", `refs/heads/${tree.branch}`, base]);
  Object.assign(tree, { base, saved: base });
}

export async function deleteBranch(tree: Worktree, env: Variables): Promise<void> {
  await repositoryGit(tree, env).maybe(["update-ref", "-d", `refs/heads/${tree.branch}`]);
}

/** Its HEAD is detached, so the worker can commit without being able to write any ref. */
export async function createWorktree(tree: Worktree, env: Variables): Promise<void> {
  const git = repositoryGit(tree, env);
  const start = (await git.commitOf(`refs/heads/${tree.branch}`)) ?? tree.saved ?? "";
  await removeWorktree(tree);
  mkdirSync(dirname(tree.path), { recursive: true });
  // Git trips over a worktree that another git is just adding. Filling them in can go side by side.
  await inTurn(tree.repository.commonDir, () =>
    git.bytes(["worktree", "add", "--force", "--force", "--detach", "--no-checkout", "--lock", tree.path, start]),
  );
  const gitDir = resolve(tree.path, readFileSync(join(tree.path, ".git"), "utf8").replace("gitdir:", "").trim());
  await worktreeGit({ ...tree, gitDir }, env).bytes(["read-tree", "--reset", "-u", start]);
  cpSync(join(gitDir, "index"), ownIndexOf(tree), { preserveTimestamps: true });
  // So that the sandbox can keep the worker from writing it.
  writeFileSync(join(gitDir, "config.worktree"), "", { flag: "a" });
  Object.assign(tree, { gitDir, saved: start });
}

/** Stages all that is in the worktree, in Deputy's own index. */
function stageWorktree(
  tree: Worktree,
  env: Variables,
): Promise<{ git: Git; head?: string; content: string; skipped: string[] }> {
  return inTurn(ownIndexOf(tree), async () => {
    const workers = worktreeGit(tree, env);
    const git = workers.with({ GIT_INDEX_FILE: ownIndexOf(tree) });
    await rm(`${ownIndexOf(tree)}.lock`, { force: true });
    const [head, staged, untracked] = await Promise.all([
      workers.commitOf("HEAD"),
      workers.list(["ls-files", "-z"]).catch(() => []),
      git.list(UNTRACKED),
    ]);
    const { tree: content, skipped } = await stage(git, [...staged, ...untracked]);
    return { git, head, content, skipped };
  });
}

/** The work so far as a commit that no ref holds. The worker notices nothing. */
export async function snapshotWorktree(
  tree: Worktree,
  message: string,
  env: Variables,
): Promise<{ tip: string; tree?: string }> {
  const { saved = "" } = tree;
  if (!tree.gitDir) return { tip: saved };
  const { head = saved, content } = await stageWorktree({ ...tree }, env);
  return { tip: await commitIfChanged(repositoryGit(tree, env), content, head, message), tree: `${content} ${head}` };
}

/** Commits all that is in the worktree to the branch. Gives what a commit cannot hold, which removing it would lose. */
export async function saveWorktree(tree: Worktree, message: string, env: Variables): Promise<string[]> {
  const workers = worktreeGit(tree, env);
  const { git, head, content, skipped } = await stageWorktree(tree, env);
  const branch = `refs/heads/${tree.branch}`;
  const tip = await git.commitOf(branch);
  if (tip && tip !== tree.saved && tip !== head) throw new Error(`${tree.branch} was moved by someone else`);
  const commit = await commitIfChanged(git, content, head ?? tree.saved, message);
  await git.bytes(["update-ref", "--create-reflog", branch, commit]);
  tree.saved = commit;
  if (commit !== head) {
    await rm(join(tree.gitDir ?? "", "index.lock"), { force: true });
    // A worktree that stays is then clean, and goes on from its branch.
    await workers.maybe(["reset", "--quiet", "--mixed", commit]);
  }

  const submodules = (await git.list(["ls-files", "-z", "--stage"]))
    .filter((entry) => entry.startsWith("160000"))
    .map((entry) => entry.split("\t")[1] ?? "");
  const ignored = (await ignoredIn(git)).filter((path) => !DISPOSABLE.test(path));
  const unsaved = [...ignored, ...skipped, ...submodules].filter((path) => holdsWork(onDisk(tree.path, path), tree));
  return [...new Set(unsaved.map(readable))];
}

/** Whether a file, or any in a folder, is neither the set-up command's nor build output. */
function holdsWork(path: Buffer, tree: Worktree): boolean {
  const stats = lstatSync(path, { throwIfNoEntry: false });
  const { from = 0, to = 0 } = tree.setUp ?? {};
  if (stats?.isFile() || stats?.isSymbolicLink()) return stats.ctimeMs < from || stats.ctimeMs > to;
  const names = stats?.isDirectory() ? readdirSync(path, { encoding: "buffer" }) : [];
  return names.some(
    (name) => !DISPOSABLE.test(name.toString()) && holdsWork(Buffer.concat([path, Buffer.from("/"), name]), tree),
  );
}

/** Gives a branch of its own to each commit that the worker stepped off, as in a bisect, and never came back to. */
export async function keepStrayCommits(tree: Worktree, env: Variables): Promise<string[]> {
  const git = repositoryGit(tree, env);
  const [log = "", rebased = ""] = await Promise.all(
    ["logs/HEAD", "rebase-merge/orig-head"].map((name) =>
      readFile(join(tree.gitDir ?? "", name), "latin1").catch(() => ""),
    ),
  );
  const moves = [...log.matchAll(/^([0-9a-f]+) ([0-9a-f]+) [^\t\n]*\t(checkout)?/gm)];
  const stray = new Set(rebased.match(/^[0-9a-f]+/));
  for (const [, from = "", to = "", isCheckout] of moves) {
    if (isCheckout) stray.add(from);
    stray.delete(to);
  }
  const branches: string[] = [];
  for (const commit of [...stray].reverse()) {
    if (!(await git.maybe(["rev-list", "-1", commit, "--not", "--branches", "--tags", "--remotes"]))) continue;
    const branch = `${tree.branch}-${commit.slice(0, 7)}`;
    await git.bytes(["update-ref", `refs/heads/${branch}`, commit]);
    branches.push(branch);
  }
  return branches;
}

/** Links in it are removed, never followed. */
export async function removeWorktree({ path, repository }: Worktree, gitDir?: string): Promise<void> {
  // In its turn, so that a snapshot never sees half of it.
  const index = ownIndexOf({ path });
  await inTurn(index, async () => {
    for (const part of [path, index]) await rm(part, { recursive: true, force: true });
  });
  if (gitDir) await inTurn(repository.commonDir, () => rm(gitDir, { recursive: true, force: true }));
}

/** The id of a process whose working folder is in this one. */
export async function processWorkingIn(folder: string): Promise<string | undefined> {
  if (process.platform !== "linux") {
    const listing = await new Promise<string>((done) =>
      execFile("/usr/sbin/lsof", ["-d", "cwd", "-F", "pn"], (_error, output) => done(output)),
    );
    return [...listing.matchAll(/^p(\d+)\n(?:f.*\n)?n(.*)$/gm)].find(([, , path = ""]) => isWithin(folder, path))?.[1];
  }
  return readdirSync("/proc").find((pid) => {
    try {
      return /^\d+$/.test(pid) && isWithin(folder, readlinkSync(`/proc/${pid}/cwd`));
    } catch {
      return false;
    }
  });
}

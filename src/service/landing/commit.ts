import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, rmSync } from "node:fs";
import { join, relative } from "node:path";
import { promisify } from "node:util";
import { messageOf } from "../../core/errors.ts";
import type { Landing } from "../../core/protocol/landing.ts";
import { formatList, stripControls } from "../../core/text/text.ts";
import type { Variables } from "../../core/variables.ts";
import { maskerFor } from "../../guard/secrets/masker.ts";
import { findProgram } from "../../system/programs.ts";
import { differencesOf, staysOut } from "../../workspace/changes/change-set.ts";
import { type Edit, overwrite } from "../../workspace/changes/write-files.ts";
import { parentsOf, statsOf } from "../../workspace/files.ts";
import { checkoutGit, type Git, type RawPath, type Repository, rawOf, readable } from "../../workspace/git/git.ts";
import { ignoredAmong } from "../../workspace/git/ignore.ts";
import { withScratchIndex, withTempFolder } from "../../workspace/git/trees.ts";
import type { Needs } from "../services.ts";
import { isSecret } from "../workspaces/run-worktree.ts";
import { commitMessageOf } from "./commit-message.ts";
import { landingLabelOf } from "./ended-runs.ts";
import type { Changed } from "./land.ts";

/** While git is in the middle of one of these, an abort would drop the commit. */
const UNDER_WAY = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];
const RESET = ["reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul"];

type Parts = Needs<"paths" | "runs" | "workspaces">;

/** Commits an applied run's own changes and nothing else, as the user: with their name, hooks and signing. */
export async function commitRun(parts: Parts, record: Changed, env: Variables): Promise<Partial<Landing>> {
  const run = landingLabelOf(record);
  try {
    const repository = await parts.workspaces.repositoryOf(record.changeSet.root, record.gitEnv);
    if (!repository) throw new Error(`${record.changeSet.root} is in no git repository.`);
    const state = UNDER_WAY.find((name) => existsSync(join(repository.gitDir, name)));
    if (state) throw new Error(`Git is in the middle of a merge or a rebase (${state}).`);
    const git = checkoutGit(repository, record.gitEnv);
    const head = (await git.commitOf("HEAD")) ?? (await git.text(["mktree"]));
    const edits = await editsOf(parts, repository, record, head);
    const tree = await treeWith(git, head, edits);
    if (!tree) throw new Error("Its changes build on work that is not committed.");
    const staged = new Set(await stagedIn(git));
    const isNew = (await differing(git, head, tree)).length > 0;
    if (isNew)
      await commitTree(parts, repository, record, tree, env).catch(async (error) => {
        // The git of a service that was killed may have made the same commit meanwhile.
        if ((await differing(git, tree, (await git.commitOf("HEAD")) ?? head)).length > 0) throw error;
      });

    const byHooks = isNew ? await differing(git, tree, "HEAD") : [];
    const unstaged = await updateIndex(git, await differing(git, head, "HEAD"), edits, staged);
    const notes = [
      byHooks.length > 0 && `A hook has put more into the commit of ${run}, in: ${formatList(byHooks.map(readable))}`,
      unstaged.length > 0 &&
        `Your edits lie next to those of ${run}, so they are no longer staged in: ${formatList(unstaged.map(readable))}`,
    ].filter((note) => note !== false);
    return { commits: isNew ? [{ run, commit: await git.commitOf("HEAD") }] : [], notes };
  } catch (error) {
    return { commits: [{ run, error: messageOf(error) }] };
  }
}

const differing = (git: Git, from: string, to: string): Promise<RawPath[]> =>
  git.list(["diff-tree", "-r", "--name-only", "-z", from, to]);
const stagedIn = (git: Git): Promise<RawPath[]> => git.list(["diff", "--cached", "--name-only", "--no-renames", "-z"]);

async function commitTree(
  { paths, runs }: Parts,
  repository: Repository,
  record: Changed,
  tree: string,
  env: Variables,
): Promise<void> {
  const { root } = repository;
  // Git can outlive the service, and would take a missing index for an empty one. So the index is in no temp folder, but
  // in the run's, where one that a crash leaves goes with the run.
  const index = { GIT_INDEX_FILE: join(runs.folderOf(record.id).path, `index-${randomUUID()}`) };
  await checkoutGit(repository, record.gitEnv).with(index).bytes(["read-tree", tree]);
  const masker = maskerFor(paths.agentDir, root, env);
  const message = commitMessageOf(record, masker.mask(runs.store.task(record.id).slice(0, 10_000)).trim());
  // Deputy's own git has hooks and signing switched off.
  const committing = promisify(execFile)(
    findProgram("git", env.PATH, root) ?? "git",
    ["commit", "--quiet", "--cleanup=whitespace", "-m", message],
    { cwd: root, env: { ...env, ...index }, maxBuffer: 2 ** 26, timeout: record.plan.checkTimeoutMs },
  );
  committing.child.stdin?.end();
  await committing
    .catch(({ stdout, stderr }) => {
      throw new Error(
        `git commit failed: ${stripControls(masker.mask(`${stdout}${stderr}`))
          .trim()
          .slice(-1000)}`,
      );
    })
    .finally(() => rmSync(index.GIT_INDEX_FILE, { force: true }));
}

/** Has the user's index follow a commit, and keeps what they had `staged`. Returns the files in which it could not. */
async function updateIndex(git: Git, committed: RawPath[], edits: Edit[], staged: Set<RawPath>): Promise<RawPath[]> {
  await git.feed(
    RESET,
    committed.filter((path) => !staged.has(path)),
  );
  const mixed = edits.filter(({ path }) => staged.has(path));
  if (mixed.length === 0) return [];
  const tree = await treeWith(git, await git.text(["write-tree"]), mixed);
  const paths = mixed.map(({ path }) => path);
  await git.feed([...RESET, tree ?? "HEAD"], paths);
  return tree ? [] : paths;
}

/** The run's changes that belong in a commit of this repository, with paths from its top. */
async function editsOf(
  { runs, workspaces }: Parts,
  repository: Repository,
  { id, changeSet, gitEnv }: Changed,
  head: string,
): Promise<Edit[]> {
  const store = runs.folderOf(id).versions;
  const inner = rawOf(relative(repository.root, changeSet.root));
  const git = checkoutGit(repository, gitEnv);
  const tracked = new Set(await git.list(["ls-files", "-z"]));
  // A file that a later run has overwritten, and that is as in HEAD, has nothing left to commit.
  const overwritten = new Set(changeSet.files.flatMap((file) => (file.overwrittenBy ? join(inner, file.path) : [])));
  const dirty = overwritten.size > 0 ? await git.list(["diff", "--name-only", "--no-renames", "-z", head]) : [];
  const isSettled = (path: RawPath): boolean =>
    overwritten.has(path) && !dirty.includes(path) && (tracked.has(path) || !statsOf(repository.root, path));
  const edits = differencesOf({ ...changeSet, files: changeSet.files.filter((file) => !staysOut(file)) })
    .map((change) => ({ ...change, path: join(inner, change.path), store }))
    .filter(({ path }) => !isSettled(path));
  const untracked = edits.map(({ path }) => path).filter((path) => !tracked.has(path));
  const ignored = await ignoredAmong(
    workspaces.projectAt(repository.root, repository, gitEnv),
    repository.root,
    untracked,
  );
  return edits.filter(
    ({ path }) =>
      tracked.has(path) ||
      !(
        ignored.has(path) ||
        isSecret(path) ||
        parentsOf(path).some((parent) => tracked.has(parent) && statsOf(repository.root, `${parent}/.git`))
      ),
  );
}

/** `base` with the edits merged in, as git would store them after its filters. Undefined if they conflict. */
async function treeWith(git: Git, base: string, all: Edit[]): Promise<string | undefined> {
  const treeOf = (side: "from" | "to", edits: Edit[]): Promise<string> =>
    withTempFolder((folder) =>
      withScratchIndex(git.with({ GIT_WORK_TREE: folder }, folder), async (scratch) => {
        const { present = [], absent = [] } = Object.groupBy(edits, (edit) => (edit[side] ? "present" : "absent"));
        await overwrite(
          folder,
          present.map((edit) => ({ ...edit, to: edit[side] })),
        );
        await scratch.bytes(["read-tree", base]);
        await scratch.feed(
          ["update-index", "--force-remove", "-z", "--stdin"],
          absent.map(({ path }) => path),
        );
        await scratch.feed(
          ["update-index", "--add", "--replace", "-z", "--stdin"],
          present.map(({ path }) => path),
        );
        return await scratch.text(["write-tree"]);
      }),
    );
  const to = await treeOf("to", all);
  // Git refuses to add a file that is there already, even with the same text.
  const pending = new Set(await differing(git, base, to));
  const from = await treeOf(
    "from",
    all.filter(({ path }) => pending.has(path)),
  );
  if ((await differing(git, base, from)).length === 0) return to;
  const patch = await git.bytes([
    "diff-tree",
    "-p",
    "--binary",
    "--full-index",
    "--no-ext-diff",
    "--no-textconv",
    from,
    to,
  ]);
  return await withScratchIndex(git, async (scratch) => {
    await scratch.bytes(["read-tree", base]);
    const isClean = await scratch
      .bytes(["apply", "--cached", "--3way", "--whitespace=nowarn"], patch)
      .then(Boolean, () => false);
    return isClean ? await scratch.text(["write-tree"]) : undefined;
  });
}

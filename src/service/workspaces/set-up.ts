import { relative } from "node:path";
import type { RunPaths, ShellView } from "../../core/protocol/workspace.ts";
import { formatList } from "../../core/text/text.ts";
import type { ChangeSet } from "../../workspace/changes/change-set.ts";
import type { Install } from "../../workspace/changes/installs.ts";
import type { VersionStore } from "../../workspace/changes/versions.ts";
import { overwrite } from "../../workspace/changes/write-files.ts";
import { type Listing, parentOf } from "../../workspace/files.ts";
import type { Worktree } from "../../workspace/git/branch.ts";
import type { RunRecord } from "../runs/record.ts";
import type { RunWorktree } from "./run-worktree.ts";
import { type Command, runInFolder, serviceGuard } from "./service-guard.ts";
import type { Attempt } from "./workspace.ts";

interface SetUpParts {
  record: RunRecord;
  attempt: Attempt;
  paths: RunPaths;
  view: ShellView;
  worktree: RunWorktree;
  store: VersionStore;
}

/** Runs the commands that make a worktree ready for its worker. What they write is not the worker's change. */
export class SetUp {
  readonly #parts: SetUpParts;

  constructor(parts: SetUpParts) {
    this.#parts = parts;
  }

  /** Runs the user's set-up command. In a worktree without work, its output becomes the base, and this returns true. */
  async runCommand(tree: Worktree, checkout: string): Promise<boolean> {
    const { record, paths, worktree, store } = this.#parts;
    const { files, git } = worktree;
    const { setup: command = "" } = record.plan;
    const before = await files.list();
    const { exitCode, tail } = await this.#run({ command, cwd: paths.root, variables: { DEPUTY_CHECKOUT: checkout } });
    const isFresh = exitCode === 0 && !tree.reserved && tree.saved === tree.base && !record.changeSet?.files.length;
    if (isFresh) {
      const { commit } = await worktree.save(undefined, undefined, "Output of the set-up command");
      if (commit !== tree.base) await git.moveHeadTo(commit, store);
      [tree.base, files.contents.start] = [commit, commit];
    }
    this.#adopt(before, await files.list());
    if (exitCode !== 0)
      throw new Error(`The worktree's set-up command failed (exit status ${exitCode}): ${command}\n${tail}`);
    tree.isSetUp = true;
    return isFresh;
  }

  /** Returns the installs that failed. `set` has all the work that the worktree holds. */
  async install(installs: Install[], set: ChangeSet): Promise<Install[]> {
    const { attempt, worktree, store } = this.#parts;
    const { files } = worktree;
    const before = await files.list();
    const failed: Install[] = [];
    for (const install of installs) {
      if ((await this.#run(install)).exitCode !== 0) failed.push(install);
      attempt.signal.throwIfAborted();
    }
    // Put back the sources that an install has changed, such as a lock file, so that they are as they would land.
    this.#adopt(before, new Map([...(await files.list()), ...before]));
    const { changes } = await worktree.collect(set);
    await overwrite(
      files.path,
      changes.map(({ path, from }) => ({ path, to: from, store })),
    );
    this.#adopt(before, await files.list());
    return failed;
  }

  async #run(command: Command): ReturnType<typeof runInFolder> {
    const { record, attempt, paths, view } = this.#parts;
    const guard = serviceGuard(record, attempt.env, { ...paths, cwd: paths.root }, view);
    const limit = { timeoutMs: record.plan.checkTimeoutMs, signal: attempt.signal };
    return await runInFolder(guard, paths.root, command, limit).finally(() => guard.close());
  }

  #adopt(before: Listing, now: Listing): void {
    const { files } = this.#parts.worktree;
    // An adopted file counts as tracked unless it is listed here, and then a second install would be the worker's change.
    const added = [...now.keys()].filter(
      (path) => !before.has(path) && (!parentOf(path) || before.has(parentOf(path))),
    );
    files.contents.ignored = [...new Set([...files.contents.ignored, ...added])];
    files.copy.adopt(before, now);
    files.save();
  }
}

/** Tells a worker of the installs that Deputy could not make. */
export function describeInstalls(installs: Install[], root: string): string[] {
  const steps = installs.map(({ command, cwd }) => `\`${command}\` in ./${relative(root, cwd)}`);
  return steps.length > 0
    ? [`The work that you start from changes the dependencies, so first run ${formatList(steps)}.`]
    : [];
}

import { hash } from "node:crypto";
import { cpSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Variables } from "../../core/variables.ts";
import { readSmallFile, tryOr } from "../../system/files.ts";
import { childOf, isFile, listFiles, nameOf, namesIn, statsInside } from "../files.ts";
import { checkoutGit, type Git, type RawPath, type Repository, repositoryGit, withAlternates } from "./git.ts";
import { looseRef } from "./git-folder.ts";
import { submodulesIn } from "./trees.ts";

/**
 * The git folder of a private copy, which the worker could write. Git is only asked to read refs and the index there, and
 * may fetch nothing, so no setting in it can have a program run.
 */
export class WorkerRepository {
  readonly #workTree: string;
  readonly #gitDir: string;
  readonly #own: Git;
  /** The user's repository, of which this is a copy. */
  readonly #users: Repository;
  readonly #usersGit: Git;

  constructor(workTree: string, users: Repository, env: Variables) {
    this.#workTree = workTree;
    this.#gitDir = join(workTree, ".git");
    const own = { ...users, root: workTree, gitDir: this.#gitDir, commonDir: this.#gitDir };
    this.#own = checkoutGit(own, { ...env, GIT_ALLOW_PROTOCOL: "" });
    this.#users = users;
    this.#usersGit = repositoryGit(users, env);
  }

  /** Undefined if the worker has broken the repository. */
  async head(): Promise<string | undefined> {
    const [, branch] = /^ref: (refs\/[\w/-]+)$/m.exec(this.#textOf("HEAD")) ?? [];
    return (branch && looseRef(this.#gitDir, branch)) || (await this.#own.commitOf("HEAD"));
  }

  /** Those of the paths that are in its index. */
  async staged(paths: RawPath[]): Promise<Set<RawPath>> {
    const all = paths.length > 0 && this.#hasObjects() ? await this.#own.list(["ls-files", "-z"]).catch(() => []) : [];
    return new Set(all).intersection(new Set(paths));
  }

  /** Undefined if its index is gone or cannot be read. */
  async submodules(): Promise<Map<RawPath, string> | undefined> {
    return statsInside(this.#workTree, ".git/index") && (await submodulesIn(this.#own).catch(() => undefined));
  }

  /** Copies a commit to the user's repository, with all that it needs. */
  async fetch(commit: string): Promise<void> {
    if (!this.#hasObjects()) return;
    const both = withAlternates(this.#usersGit, [this.#gitDir]);
    const objects = await both.bytes(["rev-list", "--objects", commit, "--not", "--branches", "--tags", "--remotes"]);
    const pack = await both.bytes(["pack-objects", "--stdout", "--quiet"], objects);
    await this.#usersGit.bytes(["unpack-objects", "-q"], pack);
    await this.#fetchLargeFiles();
  }

  /**
   * Saves as branches in the user's repository the commits that would be lost with this copy: those on the worker's
   * other branches, in its stash, or left behind by a checkout.
   */
  async keepStrayCommits(prefix: string): Promise<string[]> {
    if (!this.#hasObjects()) return [];
    const refs = await this.#own.maybe(["for-each-ref", "--format=%(objectname)", "refs/heads"]);
    const stashes = this.#textOf("logs/refs/stash").match(/(?<=^\w+ )\w+/gm) ?? [];
    const left = abandonedCommits((name) => this.#textOf(name));
    const own = [await this.head(), ...(refs?.split("\n") ?? []), ...stashes, ...left];
    const branches: string[] = [];
    for (const commit of await this.#missingAmong(own.flatMap((one) => one || []))) {
      const isKept = await this.#usersGit.commitOf(commit);
      if (isKept || !(await withAlternates(this.#usersGit, [this.#gitDir]).commitOf(commit))) continue;
      await this.fetch(commit);
      branches.push(`${prefix}-${commit.slice(0, 7)}`);
      await this.#usersGit.bytes(["update-ref", `refs/heads/${branches.at(-1)}`, commit]);
    }
    return branches;
  }

  async #missingAmong(commits: string[]): Promise<string[]> {
    const answers = await this.#usersGit.text(["cat-file", "--batch-check"], `${[...new Set(commits)].join("\n")}\n`);
    return answers.match(/^\w+(?= missing$)/gm) ?? [];
  }

  #hasObjects(): boolean {
    if (!statsInside(this.#workTree, ".git/objects")?.isDirectory()) return false;
    const isEmpty = (name: string): boolean => namesIn(this.#gitDir, childOf("objects", name)).length === 0;
    return namesIn(this.#gitDir, "objects").some((name) => name !== "info" && !isEmpty(name));
  }

  /** Copies LFS objects after checking their hashes, because LFS trusts any file that has the right name. */
  async #fetchLargeFiles(): Promise<void> {
    if (!statsInside(this.#workTree, ".git/lfs/objects")?.isDirectory()) return;
    const [from = "", to = ""] = [this.#gitDir, this.#users.commonDir].map((folder) => join(folder, "lfs/objects"));
    for (const [path, stamp] of await listFiles(from)) {
      if (!isFile(stamp) || existsSync(join(to, path)) || !statsInside(from, path)?.isFile()) continue;
      const digest = hash("sha256", readFileSync(join(from, path)));
      if (digest === nameOf(path)) cpSync(join(from, path), join(to, path));
    }
  }

  #textOf(name: string): string {
    return tryOr("", () => readSmallFile(join(this.#gitDir, name)) ?? "");
  }
}

/** The commits that a checkout left behind and HEAD never returned to, latest first. `textOf` reads a git file. */
export function abandonedCommits(textOf: (name: string) => string): string[] {
  const commits = new Set(textOf("rebase-merge/orig-head").match(/^[0-9a-f]+/));
  for (const [, from = "", to = "", isCheckout] of textOf("logs/HEAD").matchAll(
    /^(\w+) (\w+) [^\t\n]*\t(checkout)?/gm,
  )) {
    if (isCheckout) commits.add(from);
    commits.delete(to);
  }
  return [...commits].reverse();
}

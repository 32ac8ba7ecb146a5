import { existsSync, statSync } from "node:fs";
import { relative } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { Variables } from "../../core/variables.ts";
import type { Difference, Version, VersionStore } from "../changes/versions.ts";
import { readingGit } from "./branch.ts";
import { type Git, type RawPath, type Repository, rawOf, readable } from "./git.ts";
import { type History, knownCommits, usersOwn } from "./known-versions.ts";
import { differences, isSubmodule, storeDifferences } from "./trees.ts";

const MOST_COMMITS_ASKED = 500;

/** Tells what git changes in the checkout, when a writer in place switches branches, from what the writer changes itself. */
export class BranchSwitch {
  readonly #repository: Repository;
  readonly #env: Variables;

  constructor(repository: Repository, env: Variables) {
    this.#repository = repository;
    this.#env = env;
  }

  get #git(): Git {
    return readingGit(this.#repository, this.#env, true);
  }

  head(): Promise<string | undefined> {
    return this.#git.commitOf("HEAD");
  }

  /** The user's commits, and those of the `guarded` paths that a switch among them may change. */
  async survey(guarded: string[], needsCommits: boolean): Promise<{ known: string[]; tracked: string[] }> {
    const { root, commonDir } = this.#repository;
    const paths = guarded.filter((path) => isWithin(root, path) && !isWithin(commonDir, path) && existsSync(path));
    const known = paths.length > 0 || needsCommits ? await knownCommits(this.#git) : [];
    const commits = ["HEAD", ...known.slice(0, MOST_COMMITS_ASKED)];
    const tracked: string[] = [];
    for (const path of paths) if (await this.#mayChange(path, commits)) tracked.push(path);
    return { known, tracked };
  }

  /** Of the changes from one commit to the other that `wanted` names: those that hold nothing of the worker's, and the rest. */
  async changes(
    from: string,
    to: string,
    history: History,
    wanted: (path: RawPath) => boolean,
    store: VersionStore,
  ): Promise<{ changes: Difference[]; others: RawPath[] }> {
    const all = (await differences(this.#git, from, to)).filter(
      (change) => wanted(change.path) && ![change.from, change.to].some(isSubmodule),
    );
    const files = all.map(({ path, to: version }): [RawPath, Version] => [path, version]);
    const own = await usersOwn(this.#git, to, history, files);
    const changes = await storeDifferences(
      this.#git,
      all.filter(({ path }) => own.has(path)),
      store,
    );
    return { changes, others: all.flatMap(({ path }) => (own.has(path) ? [] : path)) };
  }

  /** Whether a file is now as git would have it from the user's commits. */
  async isUsersOwn(path: RawPath, history: History): Promise<boolean> {
    const [head, id] = await Promise.all([this.head(), this.#git.maybe(["hash-object", "--", readable(path)])]);
    return head !== undefined && (await usersOwn(this.#git, head, history, [[path, id && `100644 ${id}`]])).size > 0;
  }

  /** A single file cannot be made private, so it counts only if it differs somewhere. */
  async #mayChange(path: string, commits: string[]): Promise<boolean> {
    const name = rawOf(relative(this.#repository.root, path));
    const input = commits.map((commit) => `${commit}:${name}\n`).join("");
    const answers = await this.#git.text(["cat-file", "--batch-check=%(objectname)"], input);
    const ids = new Set(answers.split("\n").map((line) => (line.endsWith(" missing") ? "" : line)));
    if (ids.size === 1 && ids.has("")) return false;
    return statSync(path).isDirectory() || ids.add(await this.#git.text(["hash-object", "--", path])).size > 1;
  }
}

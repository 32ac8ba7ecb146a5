import { existsSync, statSync } from "node:fs";
import { relative } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { Variables } from "../../core/variables.ts";
import { type Difference, idOf, type VersionStore } from "../changes/versions.ts";
import { readingGit } from "./branch.ts";
import { type Git, type RawPath, type Repository, rawOf, readable } from "./git.ts";
import { filesFromUserCommits, type History, knownCommits } from "./known-versions.ts";
import { differences, sideOf, storeDifferences, touchesSubmodule } from "./trees.ts";

const MAX_COMMITS_ASKED = 500;

/** Separates the changes that git makes when a writer in place switches branches from the writer's own changes. */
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

  /** Lists the user's commits, and the `guarded` paths that a switch between them may change. */
  async survey(guarded: string[], needsCommits: boolean): Promise<{ known: string[]; tracked: string[] }> {
    const { root, commonDir } = this.#repository;
    const paths = guarded.filter((path) => isWithin(root, path) && !isWithin(commonDir, path) && existsSync(path));
    const known = paths.length > 0 || needsCommits ? await knownCommits(this.#git) : [];
    const commits = ["HEAD", ...known.slice(0, MAX_COMMITS_ASKED)];
    const tracked: string[] = [];
    for (const path of paths) if (await this.#mayChange(path, commits)) tracked.push(path);
    return { known, tracked };
  }

  /** Splits the `wanted` changes between two commits: `changes` come from the user's commits, and `others` do not. */
  async changes(
    from: string,
    to: string,
    history: History,
    wanted: (path: RawPath) => boolean,
    store: VersionStore,
  ): Promise<{ changes: Difference[]; others: RawPath[] }> {
    const all = (await differences(this.#git, from, to)).filter(
      (change) => wanted(change.path) && !touchesSubmodule(change),
    );
    const own = await filesFromUserCommits(this.#git, to, history, sideOf(all, "to"));
    const fromUser = all.filter(({ path }) => own.has(path));
    const changes = await storeDifferences(this.#git, fromUser, store);
    const others: RawPath[] = [];
    // A file that matches the new commit was committed by the user or by a writer in another folder.
    for (const { path, to: version } of all.filter((change) => !own.has(change.path)))
      if (((await this.#git.maybe(["hash-object", "--", readable(path)])) ?? "") !== idOf(version)) others.push(path);
    return { changes, others };
  }

  /** Whether a file is now as git would have it from the user's commits. */
  async isFromUserCommits(path: RawPath, history: History): Promise<boolean> {
    const [head, id] = await Promise.all([this.head(), this.#git.maybe(["hash-object", "--", readable(path)])]);
    return (
      head !== undefined &&
      (await filesFromUserCommits(this.#git, head, history, [[path, id && `100644 ${id}`]])).size > 0
    );
  }

  /** Whether one of the user's commits has a file. */
  async hasTracked(path: RawPath, { known }: History): Promise<boolean> {
    const input = known.slice(0, MAX_COMMITS_ASKED).map((commit) => `${commit}:${readable(path)}\n`);
    return /^blob$/m.test(await this.#git.text(["cat-file", "--batch-check=%(objecttype)"], input.join("")));
  }

  /** A tracked folder always counts. A file cannot be made private, so it counts only if its versions differ. */
  async #mayChange(path: string, commits: string[]): Promise<boolean> {
    const name = rawOf(relative(this.#repository.root, path));
    const input = commits.map((commit) => `${commit}:${name}\n`).join("");
    const answers = await this.#git.text(["cat-file", "--batch-check=%(objectname)"], input);
    const ids = new Set(answers.split("\n").map((line) => (line.endsWith(" missing") ? "" : line)));
    if (ids.size === 1 && ids.has("")) return false;
    if (statSync(path).isDirectory()) return true;
    ids.add(await this.#git.text(["hash-object", "--", path]));
    return ids.size > 1;
  }
}

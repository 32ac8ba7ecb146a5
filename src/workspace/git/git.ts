import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { buffer, text } from "node:stream/consumers";
import { DeputyError } from "../../core/errors.ts";
import { oneLine } from "../../core/text/text.ts";
import type { Variables } from "../../core/variables.ts";
import { findProgram, USUAL_PATH } from "../../system/programs.ts";

/** Saving work must not depend on the user's hooks, signing, monitors or other git processes. */
const SETTINGS = [
  "core.hooksPath=/dev/null",
  "core.fsmonitor=false",
  "core.untrackedCache=false",
  "core.splitIndex=false",
  "core.safecrlf=false",
  "core.quotePath=false",
  "core.sparseCheckout=false",
  "core.filesRefLockTimeout=10000",
  "core.packedRefsTimeout=10000",
  "commit.gpgSign=false",
  "submodule.recurse=false",
  "gc.auto=0",
].flatMap((setting) => ["-c", setting]);

const IDENTITY = Object.fromEntries(
  ["AUTHOR", "COMMITTER"].flatMap((role) => [
    [`GIT_${role}_NAME`, "Deputy"],
    [`GIT_${role}_EMAIL`, "deputy@localhost"],
  ]),
);

/** A path as latin1, one character per byte, because a file name need not be valid UTF-8. */
export type RawPath = string;

export const readable = (path: RawPath): string => Buffer.from(path, "latin1").toString();
export const rawOf = (path: string): RawPath => Buffer.from(path).toString("latin1");
export const onDisk = (root: string, path: RawPath): Buffer =>
  Buffer.from(path === "" ? rawOf(root) : `${rawOf(root)}/${path}`, "latin1");

export class GitError extends DeputyError {
  status: number | undefined;
  output: Buffer | undefined;
}

/** Runs that start together ask the same about their first commit, within moments. */
const REMEMBERED_MS = 5000;
const remembered = new Map<string, Promise<unknown>>();

/** Git in one folder, with one environment. */
export class Git {
  /** Takes a worker's filters and hooks out of the repositories in which its sandbox cannot keep it from adding them. */
  static prepare: (() => Promise<void> | undefined) | undefined;
  readonly cwd: string;
  readonly #env: Variables;
  readonly #program: string;

  constructor(cwd: string, env: Variables, program = findProgram("git", env.PATH, cwd)) {
    if (!program) throw new GitError("There is no git on the PATH. Install it.");
    this.cwd = cwd;
    this.#env = env;
    this.#program = program;
  }

  get searchPath(): string {
    return this.#env.PATH ?? USUAL_PATH;
  }

  with(env: Variables, cwd = this.cwd): Git {
    return new Git(cwd, { ...this.#env, ...env }, this.#program);
  }

  async bytes(args: string[], input: string | Buffer = "", signal?: AbortSignal): Promise<Buffer> {
    // `git config` runs no program, and `prepare` itself uses it.
    if (args[0] !== "config") await Git.prepare?.();
    const env = {
      ...IDENTITY,
      GIT_OPTIONAL_LOCKS: "0",
      GIT_LITERAL_PATHSPECS: "1",
      GIT_TERMINAL_PROMPT: "0",
      LC_ALL: "C",
      ...this.#env,
    };
    const child = spawn(this.#program, [...SETTINGS, ...args], { cwd: this.cwd, env, signal });
    child.stdin.on("error", () => {}).end(typeof input === "string" ? Buffer.from(input, "latin1") : input);
    const [output, stderr, [status]] = await Promise.all([
      buffer(child.stdout),
      text(child.stderr),
      once(child, "close"),
    ]);
    if (status === 0) return output;
    const cause = oneLine(stderr, 400) || `exit status ${status}`;
    const error = new GitError(`git ${args.find((arg) => !/^-|=/.test(arg))} failed: ${cause}`, "service");
    throw Object.assign(error, { status, output });
  }

  async text(args: string[], input?: string | Buffer): Promise<string> {
    return (await this.bytes(args, input)).toString().trimEnd();
  }

  /** Like `text`, but returns undefined if git exits with an error. */
  maybe(args: string[]): Promise<string | undefined> {
    return this.text(args).catch((error) => (error instanceof GitError ? undefined : Promise.reject(error)));
  }

  /** For commands that are given `-z`. */
  async list(args: string[], signal?: AbortSignal): Promise<RawPath[]> {
    return (await this.bytes(args, "", signal)).toString("latin1").split("\0").slice(0, -1);
  }

  async feed(args: string[], items: RawPath[]): Promise<void> {
    const input = `${items.join("\0")}\0`;
    // On macOS git composes the Unicode names that it reads from folders and arguments, but not those of its input.
    if (items.length > 0)
      await this.bytes(args, process.platform === "darwin" ? rawOf(readable(input).normalize()) : input);
  }

  /** Shares the answer to a question that names its commits by their ids, and so always has the same one. */
  remember<T>(question: string, ask: () => Promise<T>): Promise<T> {
    const key = `${this.cwd}\0${question}`;
    if (!remembered.has(key)) {
      const answer = ask();
      remembered.set(key, answer);
      const forget = (): boolean => remembered.delete(key);
      answer.then(() => setTimeout(forget, REMEMBERED_MS).unref(), forget);
    }
    return remembered.get(key) as Promise<T>;
  }

  /** `commit` is an id. */
  treeOf(commit: string): Promise<string> {
    return this.remember(`tree ${commit}`, () => this.text(["rev-parse", `${commit}^{tree}`]));
  }

  commitOf(revision: string): Promise<string | undefined> {
    return this.maybe(["rev-parse", "--verify", "--quiet", "--end-of-options", `${revision}^{commit}`]);
  }
}

export interface Repository {
  root: string;
  gitDir: string;
  commonDir: string;
  hooks: string;
}

export async function findRepository(git: Git): Promise<Repository | undefined> {
  const queries = ["--show-toplevel", "--git-dir", "--git-common-dir"];
  const paths = await git.maybe(["rev-parse", "--path-format=absolute", ...queries]);
  const [root, gitDir, commonDir] = paths?.split("\n") ?? [];
  if (!root || !gitDir || !commonDir) return undefined;
  // The last value comes from SETTINGS, so the user's is the one before it.
  const configured = (await git.maybe(["config", "--type=path", "--get-all", "core.hooksPath"]))?.split("\n").at(-2);
  return {
    root,
    gitDir,
    commonDir,
    hooks: configured ? (configured.startsWith("/") ? configured : `${root}/${configured}`) : `${commonDir}/hooks`,
  };
}

export function checkoutGit({ root, gitDir, commonDir }: Repository, env: Variables): Git {
  return new Git(root, { ...env, GIT_DIR: gitDir, GIT_COMMON_DIR: commonDir, GIT_WORK_TREE: root });
}

/** A git for refs and objects only. It works even if the caller's checkout was a worktree that is now gone. */
export function repositoryGit({ commonDir }: Repository, env: Variables): Git {
  return new Git(commonDir, { ...env, GIT_DIR: commonDir });
}

/** A git that also finds the objects of other repositories. */
export function withAlternates(git: Git, gitDirs: string[]): Git {
  const folders = gitDirs.map((gitDir) => JSON.stringify(join(gitDir, "objects")));
  return git.with({ GIT_ALTERNATE_OBJECT_DIRECTORIES: folders.join(":") });
}

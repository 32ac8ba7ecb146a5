import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Variables } from "../../core/variables.ts";
import { readSmallFile, tryOr } from "../../system/files.ts";
import { checkoutGit, type Repository } from "./git.ts";

/** An index with its file's date. Git uses that date to notice files that changed just after being indexed. */
export interface Index {
  bytes: Buffer;
  time: Date;
}

export function readIndex(path: string): Index | undefined {
  return existsSync(path) ? { time: statSync(path).mtime, bytes: readFileSync(path) } : undefined;
}

export function writeIndex(path: string, index: Index | undefined): void {
  if (!index) return;
  writeFileSync(path, index.bytes);
  utimesSync(path, index.time, index.time);
}

/** A ref that has a file of its own, which is much quicker to read than asking git. Undefined for any other. */
export function looseRef(gitDir: string, ref: string): string | undefined {
  return /^([0-9a-f]{40,64})\n$/.exec(tryOr("", () => readSmallFile(join(gitDir, ref)) ?? ""))?.[1];
}

/** What a copy's own git folder starts with. */
export interface GitState {
  /** By path in the git folder. */
  files: Record<string, string>;
  index: Index | undefined;
}

export async function readGitState(repository: Repository, env: Variables): Promise<GitState> {
  const git = checkoutGit(repository, env);
  const listing = await git.bytes(["for-each-ref", "--format=%(HEAD)%(objectname) %(refname) %(symref)"]);
  const files: GitState["files"] = { "packed-refs": "" };
  for (const [, mark, id, name = "", target] of listing.toString().matchAll(/^(.)(\w+) (\S+) (\S*)$/gm)) {
    if (mark === "*") files.HEAD = `ref: ${name}\n`;
    if (target) files[name] = `ref: ${target}\n`;
    else if (!/^refs\/(bisect|worktree|rewritten)\//.test(name)) files["packed-refs"] += `${id} ${name}\n`;
  }
  files.HEAD ??= `${(await git.commitOf("HEAD")) ?? `ref: ${await git.text(["symbolic-ref", "HEAD"])}`}\n`;
  return { files, index: readIndex(join(repository.gitDir, "index")) };
}

export function withNewBranch({ files }: GitState, branch: string, commit: string, index: Index | undefined): GitState {
  return { files: { ...files, HEAD: `ref: refs/heads/${branch}\n`, [`refs/heads/${branch}`]: `${commit}\n` }, index };
}

/** Tells git to compare only sizes and dates, because the copy's files have other inodes than the index records. */
const SETTINGS = "[core]\nbare = false\ncheckStat = minimal\ntrustCtime = false\nfsmonitor = false\n";

/**
 * Gives a copy a git folder of its own, with the user's refs, settings and hooks. It borrows the objects, LFS's among
 * them, through `alias`, which leads to the user's git folder both inside and outside the sandbox.
 */
export function writeGitFolder(workTree: string, repository: Repository, state: GitState, alias: string): void {
  const { gitDir, commonDir } = repository;
  const own = join(workTree, ".git");
  const textOf = (path: string): string => (existsSync(path) ? `${readFileSync(path, "latin1")}\n` : "");
  const config = textOf(join(commonDir, "config"));
  const overridden = (text: string): string =>
    `${text}${SETTINGS}${/^\s*worktree\s*=/im.test(text) ? "worktree = ..\n" : ""}`;
  const refStorage = /^\s*refStorage\s*=/im.test(config) ? "[extensions]\nrefStorage = files\n" : "";
  const perWorktree = textOf(join(gitDir, "config.worktree"));

  for (const part of ["objects/info", "objects/pack", "refs/heads", "refs/tags", "hooks", "info"])
    mkdirSync(join(own, part), { recursive: true });
  writeFileSync(join(own, "config"), overridden(config) + refStorage, "latin1");
  if (perWorktree) writeFileSync(join(own, "config.worktree"), overridden(perWorktree), "latin1");
  for (const [name, text] of Object.entries({ ...state.files, "objects/info/alternates": `${alias}/objects\n` })) {
    mkdirSync(dirname(join(own, name)), { recursive: true });
    writeFileSync(join(own, name), text);
  }
  writeIndex(join(own, "index"), state.index);

  const namesIn = (folder: string): string[] => (existsSync(folder) ? readdirSync(folder) : []);
  const hooks = namesIn(join(commonDir, "hooks")).filter((name) => !name.endsWith(".sample"));
  const parts = {
    [commonDir]: ["info/exclude", "info/attributes", "shallow", "logs/refs/stash", ...hooks.map((n) => `hooks/${n}`)],
  };
  parts[gitDir] = [...(parts[gitDir] ?? []), "info/sparse-checkout", ...namesIn(gitDir).filter(isSharedIndex)];
  for (const [folder, names] of Object.entries(parts))
    for (const name of names.filter((one) => existsSync(join(folder, one))))
      cpSync(join(folder, name), join(own, name), { recursive: true, verbatimSymlinks: true });
}

const isSharedIndex = (name: string): boolean => name.startsWith("sharedindex.");

import type { Git, RawPath } from "./git.ts";
import { idOf, type Version } from "./versions.ts";

/** The commits that the user's branches and tags point to. Runs' own branches are not the user's work. */
export async function knownCommits(git: Git): Promise<string[]> {
  const refs = ["--exclude=deputy/*", "--branches", "--tags", "--remotes"];
  return [...new Set((await git.text(["rev-parse", ...refs])).split("\n"))].filter(Boolean);
}

/** The versions of some files in a commit. */
export async function versionsAt(git: Git, commit: string, paths: RawPath[]): Promise<Map<RawPath, Version>> {
  const wanted = new Set(paths);
  const entries = paths.length > 0 ? await git.list(["ls-tree", "-r", "-z", "--full-tree", commit]) : [];
  return new Map(
    entries.flatMap((entry) => {
      const [, mode, id, path = ""] = /^(\d+) \w+ (\w+)\t(.*)$/s.exec(entry) ?? [];
      return wanted.has(path) ? [[path, `${mode} ${id}`] as const] : [];
    }),
  );
}

/**
 * Those of the files that are as in a commit of the user's on which `head` stands. Git put them there, in a checkout, a
 * rebase or a merge, so they hold nothing of the worker's.
 */
export async function usersOwn(
  git: Git,
  head: string,
  known: string[],
  files: [RawPath, Version][],
): Promise<Set<RawPath>> {
  const own = new Set<RawPath>();
  if (files.length === 0) return own;
  const input = [head, ...known.map((commit) => `^${commit}`), ""].join("\n");
  const history = await git.text(["rev-list", "--boundary", "--ignore-missing", "--stdin"], input);
  for (const commit of history === "" ? [head] : (history.match(/(?<=^-)\w+/gm) ?? [])) {
    const versions = await versionsAt(
      git,
      commit,
      files.map(([path]) => path),
    );
    for (const [path, version] of files) if (idOf(versions.get(path)) === idOf(version)) own.add(path);
  }
  return own;
}

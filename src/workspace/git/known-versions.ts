import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { idOf, type Version } from "../changes/versions.ts";
import type { Git, RawPath } from "./git.ts";
import { withTempFolder } from "./trees.ts";

const MAX_ASKED = 20_000;

/** The user's commits: the one that a run started on, and those that their refs pointed to. */
export interface History {
  start: string;
  known: string[];
}

/** The commits of the user's branches, tags and remotes, without the branches of runs. */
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
 * The files that git wrote in a checkout, rebase or merge, and that hold none of the worker's edits. Each matches a
 * user's commit that `head` descends from, or the merge of such a commit with `start`.
 */
export async function filesFromUserCommits(
  git: Git,
  head: string,
  { start, known }: History,
  files: [RawPath, Version][],
): Promise<Set<RawPath>> {
  const own = new Set<RawPath>();
  if (files.length === 0) return own;
  // What has been fetched since the start is not the worker's either.
  const fetched = (await git.text(["rev-parse", "--remotes"])).split("\n").filter(Boolean);
  for (const path of await filesInCommits(git, known, files)) own.add(path);
  const input = [head, ...[start, ...known, ...fetched].map((commit) => `^${commit}`), ""].join("\n");
  const history = await git.text(["rev-list", "--boundary", "--ignore-missing", "--stdin"], input);
  for (const commit of history === "" ? [head] : (history.match(/(?<=^-)\w+/gm) ?? [])) {
    const open = files.filter(([path]) => !own.has(path));
    const paths = open.map(([path]) => path);
    const common = (await git.maybe(["merge-base", start, commit])) ?? commit;
    const sides = await Promise.all([start, common, commit].map((one) => versionsAt(git, one, paths)));
    for (const [path, version] of open) {
      const [ours = "", base = "", theirs = ""] = sides.map((side) => idOf(side.get(path)));
      const isOursAlone = base === theirs && ours === idOf(version);
      if (theirs === idOf(version) || isOursAlone || (await mergedId(git, [ours, base, theirs])) === idOf(version))
        own.add(path);
    }
  }
  return own;
}

/** The files that match one of these commits, from which a cherry-pick or a rebase may have taken them. */
async function filesInCommits(git: Git, commits: string[], files: [RawPath, Version][]): Promise<RawPath[]> {
  const asked = files
    .filter(([path, version]) => version && !path.includes("\n"))
    .flatMap((file) => commits.map((commit) => [commit, ...file] as const))
    .slice(0, MAX_ASKED);
  const answers = await git.text(
    ["cat-file", "--batch-check=%(objectname)"],
    asked.map(([commit, path]) => `${commit}:${path}\n`).join(""),
  );
  const ids = answers.split("\n");
  return asked.flatMap(([, path, version], index) => (ids[index] === idOf(version) ? path : []));
}

/** Undefined unless three different blobs merge without a conflict. */
async function mergedId(git: Git, blobs: string[]): Promise<string | undefined> {
  if (new Set(blobs.filter(Boolean)).size < 3) return undefined;
  return await withTempFolder(async (folder) => {
    for (const id of blobs) writeFileSync(join(folder, id), await git.bytes(["cat-file", "blob", id]));
    const merged = await git
      .bytes(["merge-file", "--quiet", "--stdout", ...blobs.map((id) => join(folder, id))])
      .catch(() => undefined);
    return merged && (await git.text(["hash-object", "--stdin"], merged));
  });
}

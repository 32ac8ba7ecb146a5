import { basename, dirname, join } from "node:path";
import { MASKS_FILE, type RunPaths } from "../../core/protocol/workspace.ts";
import type { Variables } from "../../core/variables.ts";
import { realPathOf } from "../../guard/policy/real-path.ts";
import { isSecretFile, secretFilesUnder } from "../../guard/secrets/secret-files.ts";
import { readSmallFile } from "../../system/files.ts";
import { type ChangeSet, versionsOf } from "../../workspace/changes/change-set.ts";
import { storedText } from "../../workspace/changes/merge.ts";
import type { Difference, VersionStore } from "../../workspace/changes/versions.ts";
import { namesIn } from "../../workspace/files.ts";
import { Git, rawOf, readable } from "../../workspace/git/git.ts";

/** How long git's answer is reused, because a batch asks thousands of times a minute. */
const FRESH_MS = 1000;

const tracked = new Map<string, Promise<string[]>>();

/** The real paths of the project's secret files that git does not track. `known` adds to those that a search finds. */
export async function untrackedSecretFiles(
  { root, cwd }: Pick<RunPaths, "root" | "cwd">,
  known: string[],
  env: Variables,
): Promise<string[]> {
  const near = [root, cwd].flatMap((folder) =>
    namesIn(folder, "")
      .filter(isSecretFile)
      .map((name) => join(folder, readable(name))),
  );
  const byFolder = Map.groupBy(
    new Set([...near, ...known, ...secretFilesUnder(root)].map((path) => realPathOf(path))),
    dirname,
  );
  const untracked: string[] = [];
  for (const [folder, paths] of byFolder) {
    const key = paths.join("\0");
    if (!tracked.has(key)) {
      // Ask git in the file's own folder, which may be in a submodule. Use HEAD, because the worker can stage files.
      const list = async (): Promise<string[]> =>
        await new Git(folder, env).list([
          "ls-tree",
          "-z",
          "--name-only",
          "HEAD",
          "--",
          ...paths.map((path) => basename(path)),
        ]);
      tracked.set(
        key,
        list().catch(() => []),
      );
      setTimeout(() => tracked.delete(key), FRESH_MS).unref();
    }
    const names = await tracked.get(key);
    untracked.push(...paths.filter((path) => !names?.includes(rawOf(basename(path)))));
  }
  return untracked.sort();
}

/** The tags of the stand-ins that the run's shell has been shown. */
function masksOf({ scratch }: RunPaths): string[] {
  return [...new Set(readSmallFile(join(scratch, MASKS_FILE))?.split("\n"))].filter(Boolean);
}

/** Unstages the files whose staged changes hold a stand-in, because the user's next commit would include it. */
export async function unstageMasks(paths: RunPaths, env: Variables): Promise<string[]> {
  const masks = masksOf(paths);
  if (masks.length === 0) return [];
  const git = new Git(paths.root, env);
  const diff = ["diff", "--cached", "--name-only", "-z", "--no-renames", "--no-textconv", "--diff-filter=AM"];
  const staged = await git.list([...diff, `-G${masks.join("|")}`]);
  await git.feed(["reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul"], staged);
  return staged.map(readable);
}

/** Returns a test for changes that add a stand-in to a file, or undefined if the run's shell was shown none. */
export function maskFinder(paths: RunPaths, store: VersionStore): ((change: Difference) => boolean) | undefined {
  const masks = masksOf(paths);
  if (masks.length === 0) return undefined;
  return ({ from, to }) => {
    const after = storedText(store, to);
    return masks.some((mask) => after?.includes(mask) && !storedText(store, from)?.includes(mask));
  };
}

/** Encrypts the stored versions of secret files. Call it after each use of an ended run's change set. */
export function encryptSecretFiles(set: ChangeSet | undefined, store: VersionStore): void {
  const secret = (set?.files ?? []).filter(({ path }) => isSecretFile(basename(path)));
  store.encrypt(secret.flatMap(versionsOf));
}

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

/** A batch asks thousands of times a minute. */
const FRESH_MS = 1000;

const tracked = new Map<string, Promise<string[]>>();

/** The real paths of the project's secret files that git does not track. */
export async function untrackedSecretFiles({ root, cwd }: RunPaths, env: Variables): Promise<string[]> {
  const near = [root, cwd].flatMap((folder) =>
    namesIn(folder, "")
      .filter(isSecretFile)
      .map((name) => join(folder, readable(name))),
  );
  const byFolder = Map.groupBy(new Set([...near, ...secretFilesUnder(root)].map((path) => realPathOf(path))), dirname);
  const untracked: string[] = [];
  for (const [folder, paths] of byFolder) {
    const key = paths.join("\0");
    if (!tracked.has(key)) {
      // Git is asked in the file's own folder, which may be in a submodule. What is only staged may be the worker's doing.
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

/** Tests whether a change puts in a file one of the masks that the run's shell was shown. Undefined if it was shown none. */
export function maskFinder({ scratch }: RunPaths, store: VersionStore): ((change: Difference) => boolean) | undefined {
  const masks = [...new Set(readSmallFile(join(scratch, MASKS_FILE))?.split("\n"))].filter(Boolean);
  if (masks.length === 0) return undefined;
  return ({ from, to }) => {
    const after = storedText(store, to);
    return masks.some((mask) => after?.includes(mask) && !storedText(store, from)?.includes(mask));
  };
}

/** After each use of an ended run's change set. */
export function encryptSecretFiles(set: ChangeSet | undefined, store: VersionStore): void {
  const secret = (set?.files ?? []).filter(({ path }) => isSecretFile(basename(path)));
  store.encrypt(secret.flatMap(versionsOf));
}

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Git } from "./git.ts";

export async function repositoryBytes(git: Git): Promise<number> {
  const sizes = (await git.text(["count-objects", "-v"])).match(/(?<=^size.*: )\d+/gm) ?? [];
  return 1024 * sizes.reduce((sum, size) => sum + Number(size), 0);
}

/** What the trees take on disk together. */
export async function bytesOf(git: Git, trees: string[]): Promise<number> {
  return Number(await git.text(["rev-list", "--objects", "--disk-usage", "--stdin"], `${trees.join("\n")}\n`));
}

/** How many of the trees, from the first on, take no more than `maxBytes`. */
export async function countFitting(git: Git, trees: string[], maxBytes: number): Promise<number> {
  let [fits, most] = [0, trees.length];
  while (fits < most) {
    const count = Math.ceil((fits + most) / 2);
    if ((await bytesOf(git, trees.slice(0, count))) <= maxBytes) fits = count;
    else most = count - 1;
  }
  return fits;
}

/** Drops all that neither the trees nor the index need from a repository of Deputy's own. */
export async function keepOnly(git: Git, trees: string[]): Promise<void> {
  const refs = trees.map((tree, index) => `${tree} refs/kept/${index}\n`);
  writeFileSync(join(await git.text(["rev-parse", "--absolute-git-dir"]), "packed-refs"), refs.join(""));
  // Loose objects go first, which makes room for the new pack.
  await git.bytes(["prune", "--expire=now"]);
  await git.bytes(["-c", "pack.compression=1", "repack", "-adnq", "--window=0", "--no-write-bitmap-index"]);
}

import { coalesce } from "../../system/locks.ts";
import { changeTimeIn, type Stamp, stampAt, statsOf, TOO_NEW_MS } from "../files.ts";
import { commitOfCheckout } from "../git/branch.ts";
import { checkoutGit, type RawPath, type Repository } from "../git/git.ts";
import { type GitState, readGitState, writeIndex } from "../git/git-folder.ts";
import type { Project } from "../git/ignore.ts";
import { withScratchIndex } from "../git/trees.ts";
import { type Inventory, type InventoryOptions, takeInventory } from "./inventory.ts";

/** Long enough for a run that does not queue to start from the snapshot of its submission. */
const FRESH_MS = 10_000;
const KEPT_MS = 30 * 60_000;
const MAX_KEPT = 8;
/** Larger untracked files are not committed, because each version stays in the user's repository for weeks. */
const LARGEST_UNTRACKED_BYTES = 2 ** 20;
const EXACT_STAT_CHECKS = ["checkStat=default", "trustCtime=true", "fileMode=true"].flatMap((one) => [
  "-c",
  `core.${one}`,
]);

/** A checkout at one moment: all that a worktree is made from. */
export interface Snapshot {
  at: number;
  commit: string;
  /** The untracked files that are not in the commit. */
  leftOut: RawPath[];
  /** The git state, with the index of `commit`. */
  git: GitState;
  inventory: Inventory;
}

const latest = new Map<string, Snapshot>();

/** Runs that start together share one snapshot. With `commit`, a recent snapshot of that commit is reused. */
export function takeSnapshot(
  project: Project,
  repository: Repository,
  options: InventoryOptions,
  isSecret: (path: RawPath) => boolean,
  commit?: string,
): Promise<Snapshot> {
  const key = `snapshot ${project.root} ${JSON.stringify(options)}`;
  const recent = latest.get(key);
  if (recent && recent.commit === commit && Math.abs(Date.now() - recent.at) < FRESH_MS) return Promise.resolve(recent);
  return coalesce(key, async () => {
    const at = Date.now();
    const last = latest.get(key);
    const [{ commit, index, stored, leftOut }, git, first] = await Promise.all([
      commitForSnapshot(project, repository, isSecret),
      readGitState(repository, project.env),
      takeInventory(project, options, last && unchangedSince(last, repository, project).catch(() => undefined)),
    ]);
    // List the files again if one changed meanwhile. An edit that is only in the commit would be reverted by apply.
    const isBehind = stored.some(
      (path) => first.entries.has(path) && first.entries.get(path) !== stampAt(project.root, path),
    );
    const snapshot = {
      at,
      commit,
      leftOut,
      git: { ...git, index },
      inventory: isBehind ? await takeInventory(project, options) : first,
    };
    keep(key, snapshot);
    return snapshot;
  });
}

/** The commit that a snapshot would have now. It is cheaper than the snapshot, and has no size limit. */
export function commitForSnapshot(
  { root, env }: Project,
  repository: Repository,
  isSecret: (path: RawPath) => boolean,
): ReturnType<typeof commitOfCheckout> {
  const leavesOut = (path: RawPath): boolean =>
    isSecret(path) || (statsOf(root, path)?.size ?? 0) > LARGEST_UNTRACKED_BYTES;
  return commitOfCheckout(repository, env, { leavesOut });
}

function keep(key: string, snapshot: Snapshot): void {
  latest.delete(key);
  latest.set(key, snapshot);
  for (const oldest of latest.keys()) if (latest.size > MAX_KEPT) latest.delete(oldest);
  setTimeout(forget, KEPT_MS, key, snapshot.at).unref();
}

function forget(key: string, at: number): void {
  if (latest.get(key)?.at === at) latest.delete(key);
}

/** Asks git which stamps of the last snapshot are still valid, because git stats files much faster than Node. */
function unchangedSince(
  last: Snapshot,
  repository: Repository,
  { env }: Project,
): Promise<(path: RawPath) => Stamp | undefined> {
  return withScratchIndex(checkoutGit(repository, env), async (git, index) => {
    writeIndex(index, last.git.index);
    const [entries, changed] = await Promise.all([
      git.list(["ls-files", "-z", "-v"]),
      git.list([...EXACT_STAT_CHECKS, "diff-files", "-z", "--name-only", "--ignore-submodules=all"]),
    ]);
    // Any tag but "H" marks a file that git was told not to check.
    const unchanged = new Set(entries.filter((entry) => entry[0] === "H").map((entry) => entry.slice(2)));
    for (const path of changed) unchanged.delete(path);
    return (path) => {
      const stamp = unchanged.has(path) ? last.inventory.entries.get(path) : undefined;
      return stamp && changeTimeIn(stamp) < last.at - TOO_NEW_MS ? stamp : undefined;
    };
  });
}

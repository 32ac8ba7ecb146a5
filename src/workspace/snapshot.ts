import { commitOfCheckout } from "./branch.ts";
import type { Repository } from "./git.ts";
import { type GitState, readGitState } from "./git-folder.ts";
import type { Project } from "./ignore.ts";
import { type Inventory, type InventoryOptions, takeInventory } from "./inventory.ts";
import { together } from "./serial.ts";

/** Long enough for a run that does not queue to start from the snapshot of its submission. */
const KEPT_MS = 10_000;

/** A checkout at one moment: all that a worktree is made from. */
export interface Snapshot {
  commit: string;
  /** Its index is that of `commit`. */
  git: GitState;
  inventory: Inventory;
}

const latest = new Map<string, Snapshot>();

/** Runs that start together share one. With `commit`, a recent snapshot of that commit will do. */
export function takeSnapshot(
  project: Project,
  repository: Repository,
  options: InventoryOptions,
  commit?: string,
): Promise<Snapshot> {
  const key = `snapshot ${project.root} ${JSON.stringify(options)}`;
  const recent = latest.get(key);
  if (recent && recent.commit === commit) return Promise.resolve(recent);
  return together(key, async () => {
    // In this order, an edit made meanwhile is in the copy and not in the commit, which no apply can then take back.
    const [{ commit, index }, git] = await Promise.all([
      commitOfCheckout(repository, project.env),
      readGitState(repository, project.env),
    ]);
    const snapshot = { commit, git: { ...git, index }, inventory: await takeInventory(project, options) };
    latest.set(key, snapshot);
    setTimeout(() => latest.get(key) === snapshot && latest.delete(key), KEPT_MS).unref();
    return snapshot;
  });
}

import { join } from "node:path";
import { DAY_MS } from "../../core/text/duration.ts";
import { scratchRootOf } from "../../system/locations.ts";
import { withLock } from "../../system/locks.ts";
import { namesIn, removeTrees, statsOf } from "../../workspace/files.ts";
import { expireCheckpoints } from "../landing/owner-checkpoints.ts";
import { scopeInPlace } from "../runs/write-locks.ts";
import type { Needs } from "../services.ts";

const BACKUP_MS = 7 * DAY_MS;

/** Removes the caches that were last used before a time. `deputy clean` passes Infinity, to remove them all. */
export async function expireCaches(
  { runs, paths, workspaces }: Needs<"runs" | "paths" | "workspaces">,
  before: number,
): Promise<void> {
  const expireIn = (name: string, until = before): void => {
    const folder = join(paths.state, name);
    for (const entry of namesIn(folder, ""))
      if ((statsOf(folder, entry)?.mtimeMs ?? 0) < until) workspaces.trash.add(join(folder, entry));
  };
  expireCheckpoints(paths);
  // Only runs from format 1 use the checkpoints folder, so it can go once no run is live.
  if (runs.live.size === 0) expireIn("checkpoints", Infinity);
  if (![...runs.live.values()].some(scopeInPlace)) expireIn("backups", Math.max(before, Date.now() - BACKUP_MS));
  await workspaces.trash.empty();

  // A run's temp folder stays if the service dies as the run ends, or if a command made part of it read-only.
  const scratch = scratchRootOf(paths.state);
  for (const id of namesIn(scratch, "").filter((name) => /^\w{6}$/.test(name)))
    await withLock(`run ${id}`, async () => {
      if (!runs.live.has(id)) await removeTrees([join(scratch, id)]).catch(console.error);
    });
}

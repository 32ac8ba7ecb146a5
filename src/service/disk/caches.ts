import { join } from "node:path";
import { scratchRootOf } from "../../core/paths.ts";
import { namesIn, removeTrees, statsOf } from "../../workspace/files.ts";
import { inTurn } from "../../workspace/serial.ts";
import type { Engine } from "../engine.ts";
import { expireTimeline } from "../timeline.ts";

/** Removes what belongs to no run and was last used before a time. `deputy clean` gives Infinity, and expiry its cutoff. */
export async function expireCaches(engine: Engine, before: number): Promise<void> {
  const { ledger, paths, workspaces } = engine.workshop;
  const expireIn = (name: string): void => {
    const folder = join(paths.state, name);
    for (const entry of namesIn(folder, ""))
      if ((statsOf(folder, entry)?.mtimeMs ?? 0) < before) workspaces.trash.add(join(folder, entry));
  };
  expireTimeline(engine);
  // Only a cache, which the next checkpoint fills again.
  if (ledger.live.size === 0) expireIn("checkpoints");
  await workspaces.trash.empty();

  // A run's temp folder stays if the service dies as the run ends, or if a command made part of it read-only.
  const scratch = scratchRootOf(paths.state);
  for (const id of namesIn(scratch, "").filter((name) => /^\w{6}$/.test(name)))
    await inTurn(
      `run ${id}`,
      async () => ledger.live.has(id) || (await removeTrees([join(scratch, id)]).catch(console.error)),
    );
}

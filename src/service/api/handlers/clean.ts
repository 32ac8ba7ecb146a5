import type { Cleaned } from "../../../core/protocol/api.ts";
import type { CleanParts } from "../../cleanup/clean.ts";
import { cleanRuns } from "../../cleanup/clean.ts";
import { fillReserve, releaseReserve } from "../../cleanup/disk-reserve.ts";
import type { Handler } from "../call.ts";

/** Runs `deputy clean`. It releases the disk reserve so that it works on a full disk, and waits for the deletions. */
export const clean: Handler<"clean", keyof CleanParts> = async (parts, { runs: named, ...settings }, { caller }) => {
  const { runs, paths, workspaces } = parts;
  releaseReserve(paths.state);
  runs.store.flush();
  try {
    const cleaned: Cleaned[] = [];
    for (const run of named ?? [settings.run]) cleaned.push(...(await cleanRuns(parts, caller, { ...settings, run })));
    return cleaned;
  } finally {
    if (!settings.dryRun) await workspaces.trash.empty();
    runs.store.flush();
    fillReserve(paths.state);
  }
};

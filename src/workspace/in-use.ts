import { readdirSync, readlinkSync } from "node:fs";
import { isWithin } from "../core/paths.ts";
import { tryOr } from "../system/files.ts";
import { lsof } from "../system/programs.ts";

/** The id of a process whose working directory is inside `folder`, if there is one. */
export async function processWorkingIn(folder: string): Promise<string | undefined> {
  if (process.platform !== "linux") {
    const listing = await lsof("-d", "cwd", "-F", "pn");
    return [...listing.matchAll(/^p(\d+)\n(?:f.*\n)?n(.*)$/gm)].find(([, , path = ""]) => isWithin(folder, path))?.[1];
  }
  const pids = readdirSync("/proc").filter((name) => /^\d+$/.test(name));
  return pids.find((pid) => tryOr(false, () => isWithin(folder, readlinkSync(`/proc/${pid}/cwd`))));
}

import { execFile } from "node:child_process";
import { readdirSync, readlinkSync } from "node:fs";
import { isWithin } from "../core/paths.ts";

/** The id of a process whose working folder is in this one. */
export async function processWorkingIn(folder: string): Promise<string | undefined> {
  if (process.platform !== "linux") {
    const listing = await new Promise<string>((done) =>
      execFile("/usr/sbin/lsof", ["-d", "cwd", "-F", "pn"], (_error, output) => done(output)),
    );
    return [...listing.matchAll(/^p(\d+)\n(?:f.*\n)?n(.*)$/gm)].find(([, , path = ""]) => isWithin(folder, path))?.[1];
  }
  return readdirSync("/proc").find((pid) => {
    try {
      return /^\d+$/.test(pid) && isWithin(folder, readlinkSync(`/proc/${pid}/cwd`));
    } catch {
      return false;
    }
  });
}

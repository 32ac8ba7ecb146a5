import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, isAbsolute, join } from "node:path";
import which from "which";
import { isWithin } from "../core/paths.ts";
import { projectOf } from "./locations.ts";

export const USUAL_PATH = "/usr/local/bin:/usr/bin:/bin";

/** Finds a program to run outside the sandbox. It skips the project's folders, where a worker could plant one. */
export function findProgram(name: string, path: string | undefined, workFolder: string): string | undefined {
  const project = projectOf(workFolder);
  const isSystemWide = isWithin(project, "/usr/bin");
  const folders = (path ?? USUAL_PATH)
    .split(delimiter)
    .filter((folder) => isAbsolute(folder) && (isSystemWide || !isWithin(project, folder)));
  return programIn(folders, name);
}

export function programIn(folders: string[], name: string): string | undefined {
  // `which` throws and catches an error for each folder that lacks the file, and every run asks.
  const path = folders.filter((folder) => existsSync(join(folder, name))).join(delimiter);
  return which.sync(name, { path: path || "/nonexistent", nothrow: true }) ?? undefined;
}

/** Stands in for /proc on macOS. lsof also exits with an error when it finds nothing, so its status is ignored. */
export function lsof(...args: string[]): Promise<string> {
  return new Promise((resolve) => execFile("/usr/sbin/lsof", args, (_error, output) => resolve(output)));
}

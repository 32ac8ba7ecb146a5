import { readdirSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { tryOr } from "../system/files.ts";
import { expandHome, packageRoot } from "../system/locations.ts";
import { type ConfigPaths, findProjectFolders } from "./config-paths.ts";

const PROJECT_FOLDERS = [".pi/workflows", ".agents/workflows", ".claude/workflows"];
const HOME_FOLDERS = [".agents/workflows", ".claude/workflows"];
const SCRIPT = /\.m?js$/i;

export interface FlowFile {
  /** The file's name without its ending. */
  name: string;
  file: string;
  scope: "project" | "user" | "built-in";
}

/** The saved scripts by precedence, and a warning for each project folder that Pi does not trust. */
export function findFlowFiles(paths: ConfigPaths): { files: FlowFile[]; untrusted: string[] } {
  const filesIn = (folders: string[], scope: FlowFile["scope"]): FlowFile[] =>
    folders.flatMap((folder) =>
      tryOr([], () => readdirSync(folder))
        .filter((name) => SCRIPT.test(name) && !name.startsWith("."))
        .map((name) => ({ name: basename(name).replace(SCRIPT, ""), file: join(folder, name), scope })),
    );
  const own = [join(paths.agentDir, "workflows"), ...HOME_FOLDERS.map((name) => join(paths.home, name))];
  const { folders, untrusted } = findProjectFolders(paths, "flows", PROJECT_FOLDERS, own);
  const files = [
    ...filesIn(folders, "project"),
    ...filesIn(own, "user"),
    ...filesIn([join(packageRoot(), "flows")], "built-in"),
  ];
  return { files, untrusted };
}

/** The file that a reference names by its path. Undefined for the name of a saved flow. */
export function flowPathOf(reference: string, cwd: string, home: string): string | undefined {
  const isPath = reference.includes("/") || SCRIPT.test(reference);
  return isPath ? resolve(cwd, expandHome(reference, { HOME: home })) : undefined;
}

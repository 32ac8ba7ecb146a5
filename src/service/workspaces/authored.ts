import { normalize, resolve } from "node:path";
import type { RunPaths } from "../../core/protocol/workspace.ts";
import type { IsAuthored } from "../../workspace/generated.ts";
import { readable } from "../../workspace/git/git.ts";
import type { RunFolder } from "../store/run-folder.ts";

/** The file after a redirection or `tee`, and the last word of a command that makes one. */
const TARGET = /(?:>|\btee\s+(?:-a\s+)?|\b(?:touch|cp|mv)\s+(?:[^\s;&|]+[ \t]+)*)\s*['"]?([^\s'";&|<>()]+)/g;

/** Whether the worker itself wrote a file, as far as the run's events show. They are read at the first question. */
export function authoredIn(folder: RunFolder, { root, cwd }: RunPaths): IsAuthored {
  let targets: string[] | undefined;
  return (path) => {
    targets ??= folder.recoverEvents(0).flatMap((event) => {
      if (event.type !== "tool_start") return [];
      if (event.tool === "write" || event.tool === "edit") return resolve(cwd, String(event.args.path));
      // A command may have changed its folder, so only the end of its path is known.
      return [...String(event.args.command).matchAll(TARGET)].map(([, name = ""]) => normalize(`/${name}`));
    });
    const file = resolve(root, readable(path));
    return targets.some((target) => file.endsWith(target));
  };
}

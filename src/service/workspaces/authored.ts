import { matchesGlob, normalize, resolve } from "node:path";
import type { RunPaths } from "../../core/protocol/workspace.ts";
import type { IsSideEffect } from "../../workspace/changes/uncommitted.ts";
import { isSameVersion } from "../../workspace/changes/versions.ts";
import { nameOf } from "../../workspace/files.ts";
import type { IsAuthored } from "../../workspace/generated.ts";
import { readable } from "../../workspace/git/git.ts";
import type { RunFolder } from "../store/run-folder.ts";

/** Matches the file after a redirection or `tee`, and the last argument of `touch`, `cp`, `mv` or `sed -i`. */
const TARGET =
  /(?:>|\btee\s+(?:-a\s+)?|\b(?:touch|cp|mv|sed +-i\S*)\s+(?:(?:'[^']*'|"[^"]*"|[^\s;&|'"]+)[ \t]+)*)\s*['"]?([^\s'";&|<>()]+)/g;

/** The arguments of a git command that takes files from a commit other than HEAD. */
const RESTORED =
  /\bgit +(?:-[cC] +\S+ +)*(?:restore(?=[^;&|\n]*\s(?:-s|--source))|(?:checkout|reset)(?: +-(?![bB-])\S+| +--\w\S*)* +(?!HEAD\s)[^-\s;&|]+[^\s;&|]*(?= ))([^;&|\n]*)/g;
/** Git commands that can take any file back to an older version. */
const RESTORES_ALL = /\bgit +(read-tree|revert|reset\s+--hard\s+(?!HEAD(\s|;|$))\w)/;
const REMOVED = /\brm\s([^;&|\n]*)/g;

/** Whether a path, or a folder above it, is among the arguments that a pattern finds in the commands. */
function isArgument(path: string, commands: string, pattern: RegExp): boolean {
  const words = [...commands.matchAll(pattern)].flatMap(([, text = ""]) => text.match(/"[^"]*"|'[^']*'|\S+/g) ?? []);
  // A command may have changed its folder, so a word can match at any depth.
  const globs = words.map((word) => normalize(`/${word.replace(/["']|^:/g, "")}`).replace(/\/$/, ""));
  return globs.some((glob) => glob === "" || glob.endsWith(`/${path}`) || matchesGlob(path, `**${glob}{,/**}`));
}

/**
 * Tells from the run's tool calls whether a file was reverted by git, or by a command that never named it. A file that
 * the worker edited or removed by name was changed on purpose.
 */
export function sideEffectsIn(folder: RunFolder): IsSideEffect {
  let calls: Record<string, unknown>[] | undefined;
  return (rawPath, tip, committed) => {
    calls ??= folder
      .recoverEvents(0)
      .flatMap((event) => (event.type === "tool_start" && event.tool !== "read" ? [Object(event.args)] : []));
    const path = readable(rawPath);
    const commands = calls.map(({ command = "" }) => command).join("\n");
    if (!tip && isArgument(path, commands, REMOVED)) return false;
    if (isArgument(path, commands, RESTORED)) return true;
    if (RESTORES_ALL.test(commands)) return true;
    return tip !== undefined && isSameVersion(tip, committed) && !JSON.stringify(calls).includes(nameOf(path));
  };
}

/** Tells from the run's tool calls whether the worker wrote a file by hand. The events are read on first use. */
export function authoredIn(folder: RunFolder, { root, cwd }: RunPaths): IsAuthored {
  let targets: string[] | undefined;
  return (path) => {
    targets ??= folder.recoverEvents(0).flatMap((event) => {
      if (event.type !== "tool_start") return [];
      if (event.tool === "write" || event.tool === "edit") return resolve(cwd, String(event.args.path));
      if (event.tool === "apply_patch") return String(event.args.path).split(", ");
      // A command may have changed its folder, so only the end of its path is known.
      return [...String(event.args.command).matchAll(TARGET)].map(([, name = ""]) => normalize(`/${name}`));
    });
    const file = resolve(root, readable(path));
    return targets.some((target) => file.endsWith(target));
  };
}

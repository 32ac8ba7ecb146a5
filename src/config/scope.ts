import { existsSync, realpathSync } from "node:fs";
import { join, relative, resolve } from "node:path";
import picomatch from "picomatch";
import { DeputyError } from "../core/errors.ts";
import { ancestors, isWithin } from "../core/paths.ts";
import { type ScopeEntry, WHOLE_FOLDER } from "../core/run/scope.ts";

/** Reads `--files`: paths and globs, relative to `cwd`. A name that exists is a name, whatever characters it holds. */
export function readScope(patterns: string[], cwd: string): ScopeEntry[] {
  const exists = (pattern: string): boolean => existsSync(resolve(cwd, pattern));
  const entries = patterns
    .flatMap((pattern) => (exists(pattern) ? [pattern] : pattern.split(/,(?![^{]*\})/).map((part) => part.trim())))
    .filter((pattern) => pattern !== "")
    .map((pattern) => entryOf(pattern, cwd, exists(pattern)));
  return entries.length === 0 || entries.some(({ base, glob }) => base === "" && !glob) ? WHOLE_FOLDER : entries;
}

function entryOf(pattern: string, cwd: string, exists: boolean): ScopeEntry {
  if (pattern.startsWith("!") && !exists)
    throw new DeputyError(`Cannot use "${pattern}" as a scope. List what may be changed, not what may not.`);
  const inside = relative(cwd, resolve(cwd, pattern));
  // Brackets and parentheses are far more often part of a route's file name than a pattern.
  const segments = inside.split("/");
  const firstGlob = exists
    ? -1
    : segments.findIndex((segment) => /[*?{]/.test(segment) && picomatch.scan(segment).isGlob);
  const base = firstGlob < 0 ? inside : segments.slice(0, firstGlob).join("/");
  const glob = firstGlob < 0 ? undefined : segments.slice(firstGlob).join("/");

  const nearest = ancestors(join(cwd, base)).find((path) => existsSync(path)) ?? cwd;
  if (!isWithin(cwd, realpathSync.native(nearest))) {
    throw new DeputyError(
      `"${pattern}" is outside ${cwd}. Name files inside the run's folder, or choose another folder.`,
    );
  }
  const real = relative(cwd, join(realpathSync.native(nearest), relative(nearest, join(cwd, base))));
  const isWholeFolder = glob === "**" || glob === "**/*" || (!glob && pattern.endsWith("/"));
  return isWholeFolder ? { base: real, folder: true } : { base: real, glob };
}

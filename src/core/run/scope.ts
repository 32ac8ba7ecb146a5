import { join, relative } from "node:path";
import picomatch from "picomatch";
import { isWithin } from "../paths.ts";

/** A file or folder, relative to the run's folder. With `glob`, only what matches that below it. */
export interface ScopeEntry {
  base: string;
  glob?: string;
  /** It is a folder, even if it does not exist yet. */
  folder?: true;
}

/** What a writer may change. */
export interface Scope {
  root: string;
  entries: ScopeEntry[];
}

export const WHOLE_FOLDER: ScopeEntry[] = [{ base: "" }];

export function describeScope({ root, entries }: Scope): string[] {
  return entries.map(({ base, glob = "" }) => join(root, base, glob));
}

/** `path` is absolute. What lies in a folder that the glob matches is covered too. */
export function scopeCovers(scope: Scope, path: string): boolean {
  return scopeMatcher(scope)(path);
}

/** The same, for many paths. */
export function scopeMatcher({ root, entries }: Scope): (path: string) => boolean {
  const tests = entries.map(({ base, glob }) => ({
    top: join(root, base),
    matches: glob === undefined ? undefined : picomatch([glob, `${glob}/**`], { dot: true }),
  }));
  return (path) => tests.some(({ top, matches }) => isWithin(top, path) && (matches?.(relative(top, path)) ?? true));
}

export function isNarrow(entries: ScopeEntry[] | undefined): boolean {
  return entries?.every(({ base, glob }) => base !== "" || glob !== undefined) ?? false;
}

/** Errs towards yes: two globs below one folder are taken to overlap, and so is any folder that a glob reaches into. */
export function scopesOverlap(a: Scope, b: Scope, isFile: (path: string) => boolean): boolean {
  const reaches = (outer: Scope, inner: Scope): boolean =>
    outer.entries.some((entry) =>
      inner.entries.some(({ base, glob }) => {
        const path = join(inner.root, base);
        if (!isWithin(join(outer.root, entry.base), path)) return false;
        return glob !== undefined || scopeCovers({ root: outer.root, entries: [entry] }, path) || !isFile(path);
      }),
    );
  return reaches(a, b) || reaches(b, a);
}

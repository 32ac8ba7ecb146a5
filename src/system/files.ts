import { readFileSync, statSync } from "node:fs";
import { codeOf, DeputyError, messageOf } from "../core/errors.ts";
import { decodeText } from "../core/text/text.ts";

const MAX_FILE_BYTES = 1024 * 1024;

/** Returns `fallback` if `work` throws. For files and processes that may vanish or be unreadable at any moment. */
export function tryOr<Fallback, T>(fallback: Fallback, work: () => T): T | Fallback {
  try {
    return work();
  } catch {
    return fallback;
  }
}

/** The text of a small file, or undefined where there is none. */
export function readSmallFile(path: string): string | undefined {
  try {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats) return undefined;
    if (!stats.isFile()) throw new DeputyError(`${path} is not an ordinary file.`);
    if (stats.size > MAX_FILE_BYTES) throw new DeputyError(`${path} is above the limit of 1 MB.`);
    return decodeText(readFileSync(path), path);
  } catch (error) {
    if (codeOf(error) === "ENOTDIR") return undefined;
    throw error instanceof DeputyError ? error : new DeputyError(`Cannot read ${path}: ${messageOf(error)}`);
  }
}

/** Returns a reader that parses a file again only when the file has changed. */
export function cachedReader<T>(parse: (text: string, path: string) => T): (path: string) => T | undefined {
  const cache = new Map<string, { stamp: string; value: T }>();
  return (path) => {
    const stamp = stampOf(path);
    const known = cache.get(path);
    if (known?.stamp === stamp) return known.value;
    cache.delete(path);
    const text = stamp === "" ? undefined : readSmallFile(path);
    if (text === undefined) return undefined;
    const value = parse(text, path);
    cache.set(path, { stamp, value });
    return value;
  };
}

/** A fingerprint that changes whenever the file does. It is empty for a missing file. */
export function stampOf(path: string): string {
  try {
    const stats = statSync(path, { throwIfNoEntry: false });
    return stats ? `${stats.ino}:${stats.size}:${stats.mtimeMs}:${stats.ctimeMs}` : "";
  } catch (error) {
    return codeOf(error) === "ENOTDIR" ? "" : "unreadable";
  }
}

/** Reads one of Pi's JSON files. A broken file counts as empty, because Pi reports that itself. */
export const readPiJson = cachedReader((text): Record<string, unknown> => tryOr({}, () => Object(JSON.parse(text))));

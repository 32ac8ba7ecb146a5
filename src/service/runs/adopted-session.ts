import { readFileSync, statSync } from "node:fs";
import { DeputyError } from "../../core/errors.ts";
import { parseJsonLine, toJsonLine } from "../../core/json-lines.ts";
import { INHERITED } from "../../core/run/run.ts";

const MAX_SESSION_BYTES = 256 * 1024 * 1024;

/** A copy of a Pi session, with its messages marked as not the new run's own work. */
export function adoptedSession(path: string): string {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats?.isFile() || stats.size > MAX_SESSION_BYTES)
    throw new DeputyError(`${path} is not a Pi session file of up to 256 MB.`);
  const entries = new TextDecoder()
    .decode(readFileSync(path))
    .split("\n")
    .flatMap((line) => parseJsonLine<{ type: string; message?: object }>(line) ?? []);
  if (stats.size > 0 && entries[0]?.type !== "session") throw new DeputyError(`${path} is not a Pi session file.`);
  return entries
    .map((entry) => toJsonLine({ ...entry, message: entry.message && { ...entry.message, [INHERITED]: true } }))
    .join("");
}

import { existsSync, mkdirSync, renameSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, extname, join, relative } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { Difference, VersionStore } from "../../workspace/changes/versions.ts";
import { type RawPath, readable } from "../../workspace/git/git.ts";
import type { RunRecord } from "../runs/record.ts";
import type { Settings, StoredReservation } from "../store/settings.ts";
import type { WorkspaceContext } from "../workspaces/context.ts";

/** The note and the log of every reservation, each with the id of its run. */
export function filesOfReservations(settings: Settings): { id: string; path: string }[] {
  return Object.values(settings.all("reservation")).flatMap(({ id, note, log }) =>
    [note, log].map((path) => ({ id, path })),
  );
}

/** Creates a reservation's note and log. Those of an earlier experiment of its name are renamed, and their new paths returned. */
export function createFiles(
  settings: Settings,
  { name, note, log, worktree }: Pick<StoredReservation, "name" | "note" | "log" | "worktree">,
): string[] {
  const hasContent = (path: string): boolean => Boolean(statSync(path, { throwIfNoEntry: false })?.size);
  const shared = filesOfReservations(settings).map(({ path }) => path);
  const isNamed = (path: string): boolean =>
    relative(worktree.repository.root, path)
      .split("/")
      .some((part) => part === name || basename(part, extname(part)) === name);
  // A log with this name can also have come with a clone. A note may have been written beforehand, and then stays.
  const wasRun = isNamed(log) && hasContent(log);
  const isEarlier = (path: string): boolean =>
    settings.get("reserved-file", path)?.name === name || (wasRun && isNamed(path));
  const earlier = [...new Set([note, log])].filter(
    (path) => hasContent(path) && isEarlier(path) && !shared.includes(path),
  );
  let number = 1;
  const renamed = (path: string): string =>
    join(dirname(path), `${basename(path, extname(path))}~${number}${extname(path)}`);
  while (earlier.map(renamed).some(existsSync)) number++;
  for (const path of earlier) renameSync(path, renamed(path));

  for (const path of [note, log]) {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, "", { flag: "a" });
  }
  for (const path of [note, log, ...earlier.map(renamed)])
    if (isWithin(worktree.repository.root, path)) settings.set("reserved-file", path, { name, writtenAt: Date.now() });
  return earlier.map(renamed);
}

/** Records when an experiment last wrote its note and log, before its run is forgotten. */
export function releaseFiles(settings: Settings, { reservedFiles = [], status }: RunRecord): void {
  for (const path of reservedFiles) {
    const file = settings.get("reserved-file", path);
    if (file && status.state === "ended")
      settings.set("reserved-file", path, { ...file, writtenAt: Math.max(file.writtenAt, status.endedAt) });
  }
}

/** Tells which files of a project are notes or logs of experiments that are reserved, or were at some point since a time. */
export function experimentsFileFinder(settings: Settings, root: string, since: number): (path: RawPath) => boolean {
  const recent = Object.entries(settings.all("reserved-file")).filter(([, { writtenAt }]) => writtenAt >= since);
  const paths = new Set([...filesOfReservations(settings).map(({ path }) => path), ...recent.map(([path]) => path)]);
  return (path) => paths.has(join(root, readable(path)));
}

/**
 * Tells which changes to a project are those of experiments that were reserved or have worked since a time. A deletion is
 * not, nor is a file that shrinks under a run, so that an undo still restores what a writer has destroyed.
 */
export function experimentsChangeFinder(
  { settings, runs }: WorkspaceContext,
  root: string,
  store: VersionStore,
  since: number,
): (change: Difference) => boolean {
  const runsByFile = Map.groupBy(filesOfReservations(settings), ({ path }) => path);
  const files = settings.all("reserved-file");
  const hasWorked = ({ id }: { id: string }): boolean => {
    const { status } = runs.lookUp(id) ?? {};
    return status !== undefined && (status.state !== "ended" || status.endedAt >= since);
  };
  const sizeOf = (version: string): number => statSync(store.fileOf(version), { throwIfNoEntry: false })?.size ?? 0;
  return ({ path: raw, from, to }) => {
    const path = join(root, readable(raw));
    if (!to) return false;
    if ((files[path]?.writtenAt ?? 0) >= since) return true;
    return Boolean(runsByFile.get(path)?.some(hasWorked)) && (!from || sizeOf(to) >= sizeOf(from));
  };
}

import { existsSync, mkdirSync, renameSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, extname, join, relative } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { Difference, VersionStore } from "../../workspace/changes/versions.ts";
import { rawOf } from "../../workspace/git/git.ts";
import type { Settings, StoredReservation } from "../store/settings.ts";
import type { WorkspaceContext } from "../workspaces/context.ts";

/** Creates a reservation's note and log. Those of an earlier experiment of its name are renamed, and their new paths returned. */
export function createFiles(
  settings: Settings,
  { name, note, log, worktree }: Pick<StoredReservation, "name" | "note" | "log" | "worktree">,
): string[] {
  const hasContent = (path: string): boolean => Boolean(statSync(path, { throwIfNoEntry: false })?.size);
  const shared = Object.values(settings.all("reservation")).flatMap((other) => [other.note, other.log]);
  const isNamed = (path: string): boolean =>
    relative(worktree.repository.root, path)
      .split("/")
      .some((part) => part === name || basename(part, extname(part)) === name);
  // A log with this name can also have come with a clone. A note may have been written beforehand, and then stays.
  const wasRun = isNamed(log) && hasContent(log);
  const isEarlier = (path: string): boolean =>
    settings.get("reserved-file", path) === name || (wasRun && isNamed(path));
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
    if (isWithin(worktree.repository.root, path)) settings.set("reserved-file", path, name);
  return earlier.map(renamed);
}

/**
 * Tells which changes to a project are those of experiments that have worked since a time. A deletion or a file that has
 * shrunk is not, so that an undo still restores what a writer has destroyed.
 */
export function experimentsChangeFinder(
  { settings, runs }: WorkspaceContext,
  root: string,
  store: VersionStore,
  since: number,
): (change: Difference) => boolean {
  const runsByFile = Map.groupBy(
    Object.values(settings.all("reservation")).flatMap(({ id, note, log }) =>
      [note, log].map((path) => ({ id, path })),
    ),
    ({ path }) => rawOf(relative(root, path)),
  );
  const hasWorked = ({ id }: { id: string }): boolean => {
    const { status } = runs.lookUp(id) ?? {};
    return status !== undefined && (status.state !== "ended" || status.endedAt >= since);
  };
  const sizeOf = (version: string): number => statSync(store.fileOf(version), { throwIfNoEntry: false })?.size ?? 0;
  return ({ path, from, to }) => {
    const owners = runsByFile.get(path);
    if (!owners || !to) return false;
    return owners.some(hasWorked) ? !from || sizeOf(to) >= sizeOf(from) : !from && sizeOf(to) === 0;
  };
}

import { existsSync } from "node:fs";
import { join, relative } from "node:path";
import type { Landing } from "../../core/protocol/api.ts";
import { formatList } from "../../core/text/text.ts";
import { readApplied } from "../../workspace/changes/applied.ts";
import { type ChangeSet, changeOf, type Direction, stepsTo } from "../../workspace/changes/change-set.ts";
import { type Merge, mergeByLine, mergeWithGit } from "../../workspace/changes/merge.ts";
import { isLink, isSameVersion, modeOf, versionAt, withMode } from "../../workspace/changes/versions.ts";
import { type Edit, type FolderEdit, overwrite, reversed } from "../../workspace/changes/write-files.ts";
import { isFile, stampAt } from "../../workspace/files.ts";
import { Git, type RawPath, rawOf, readable } from "../../workspace/git/git.ts";
import { ignoredAmong } from "../../workspace/git/ignore.ts";
import type { RunRecord } from "../runs/record.ts";
import type { NewEvent } from "../runs/runs.ts";
import type { WorkspaceContext } from "../workspaces/context.ts";
import { landGitChanges } from "./land-git.ts";

/** Some program of the user's may still be writing to one of these. */
const LOG = /\.(log|out|err|jsonl|ndjson)(\.\d+)?$|(^|\/)logs?\//i;

interface Purpose {
  runs: string[];
  direction: Direction;
}

/** A run's change set, with what has landed as the checkout's files show it now. */
export async function changeSetNow({ runs }: WorkspaceContext, record: RunRecord, set: ChangeSet): Promise<ChangeSet> {
  if (!existsSync(set.root)) return set;
  const git = (): Git => new Git(set.root, record.gitEnv);
  return await readApplied(set, runs.folderOf(record.id).versions, git, record.createdAt);
}

/** Applies or undoes the change sets of runs that changed different files of one folder, all or none. */
export async function land(context: WorkspaceContext, runs: RunRecord[], direction: Direction): Promise<Landing> {
  const [first] = runs;
  if (!first?.changeSet) return { changed: [], conflicts: [] };
  const { root } = first.changeSet;
  const sets = new Map<RunRecord, ChangeSet>();
  const all: Edit[] = [];
  for (const record of runs) {
    const recorded = record.changeSet as ChangeSet;
    // What the user took out of an earlier attempt's work does not come back with the end of a later one.
    const set = record.status.state === "ended" ? await changeSetNow(context, record, recorded) : recorded;
    const store = context.runs.folderOf(record.id).versions;
    sets.set(record, set);
    for (const step of stepsTo(set, direction)) all.push({ ...step, store });
  }

  const takesBack = direction === "undo";
  const logs = takesBack ? await liveLogsAmong(root, all) : [];
  const edits = all.filter((edit) => !logs.includes(edit)).map((edit) => (takesBack ? edit : withUmask(edit)));
  const merge: Merge = takesBack ? mergeByLine : (...sides) => mergeWithGit(...sides, new Git(root, first.gitEnv));
  const isDue = (first.changeSet.state === "undone") !== takesBack;
  const notes: string[] = [];
  const { written, conflicts } = await context.checkout.write(root, edits, {
    merge,
    folders: folderEditsOf(first.changeSet, direction),
    mayLeave: takesBack ? (clashing) => ignoredOf(context, first, root, clashing) : undefined,
    purpose: { runs: runs.map(({ id }) => id), direction } satisfies Purpose,
    async after(_written, ignored) {
      const left = [...logs, ...ignored];
      if (takesBack) notes.push(...(await keepOldVersions(context, first, left)));
      if (isDue) notes.push(...(await landGitChanges(context, first, direction)));
      const skipped = left.length > 0 ? left.map(({ path }) => path) : undefined;
      for (const [record, changeSet] of sets) {
        const landed: NewEvent[] = isNews(changeSet, direction)
          ? [{ type: takesBack ? "undone" : "applied", skipped }]
          : [];
        context.runs.emit(record, { type: "changes", changeSet }, ...landed);
      }
    },
  });
  return { changed: written.map(changeOf), conflicts, ...(notes.length > 0 && { notes }) };
}

/** Whether a landing changes anything, so that one that is repeated is not logged again. */
function isNews(set: ChangeSet, direction: Direction): boolean {
  return stepsTo(set, direction).length > 0 || set.state !== (direction === "apply" ? "applied" : "undone");
}

/** Before a new service does anything else. */
export async function finishInterruptedLanding(context: WorkspaceContext): Promise<void> {
  const { runs = [], direction = "apply" } = ((await context.checkout.recover()) ?? {}) as Partial<Purpose>;
  await land(
    context,
    runs.flatMap((id) => context.runs.store.get(id) ?? []),
    direction,
  );
}

/** Puts what an undo could not restore where the user finds it, and says so. */
async function keepOldVersions(
  { runs }: WorkspaceContext,
  { id, changeSet }: RunRecord,
  left: Edit[],
): Promise<string[]> {
  const { path: folder, versions: store } = runs.folderOf(id);
  const mixed = changeSet?.files.filter(({ formerBases }) => formerBases) ?? [];
  const former = mixed.flatMap(({ path, formerBases = [] }) =>
    formerBases.map((to, place) => ({ path: `${path}.${place + 1}`, to, store })),
  );
  const old = [...left.filter(({ to }) => to), ...former];
  await overwrite(join(folder, "before"), old);
  const names = [...new Set([...left, ...mixed].map(({ path }) => readable(path)))];
  return [
    ...(names.length > 0
      ? [`These were changed again after the run did, and those changes stay: ${formatList(names)}`]
      : []),
    ...(old.length > 0 ? [`Their versions from before the run are in ${join(folder, "before")}`] : []),
  ];
}

async function liveLogsAmong(root: string, edits: Edit[]): Promise<Edit[]> {
  const logs: Edit[] = [];
  for (const edit of edits.filter(({ path }) => LOG.test(path) && isFile(stampAt(root, path)))) {
    const found = await versionAt(root, edit.path);
    if (!isSameVersion(found, edit.from) && !isSameVersion(found, edit.to)) logs.push(edit);
  }
  return logs;
}

/** An ignored file, such as a database, is often kept changing by something other than the run. */
async function ignoredOf(context: WorkspaceContext, record: RunRecord, root: string, edits: Edit[]): Promise<Edit[]> {
  const repository = await context.repositoryOf(root, record.gitEnv);
  const top = repository?.root ?? root;
  const fromTop = ({ path }: Edit): RawPath => join(rawOf(relative(top, root)), path);
  const project = context.projectAt(top, repository, record.gitEnv);
  const ignored = await ignoredAmong(project, top, edits.map(fromTop)).catch(() => new Set());
  const tracked = repository
    ? await new Git(top, record.gitEnv).list(["ls-files", "-z", "-ci", "--exclude-standard"]).catch(() => [])
    : [];
  return edits.filter((edit) => ignored.has(fromTop(edit)) && !tracked.includes(fromTop(edit) as never));
}

/** A new file is no more open than the user's own are. */
function withUmask(edit: Edit): Edit {
  return edit.from || !edit.to || isLink(edit.to)
    ? edit
    : { ...edit, to: withMode(edit.to, modeOf(edit.to) & ~process.umask()) };
}

function folderEditsOf({ root, folders = [] }: ChangeSet, direction: Direction): FolderEdit[] {
  const edits = folders.map((folder) => ({ ...folder, path: relative(rawOf(root), folder.path) }));
  return direction === "apply" ? edits : edits.map(reversed);
}

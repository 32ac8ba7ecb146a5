import { existsSync } from "node:fs";
import { join, relative } from "node:path";
import type { Landing } from "../../core/protocol/landing.ts";
import { formatList } from "../../core/text/text.ts";
import { tryOr } from "../../system/files.ts";
import { AppliedReader } from "../../workspace/changes/applied.ts";
import {
  type ChangeSet,
  changeOf,
  type Direction,
  rebased,
  staysOut,
  stepsTo,
  withTakenBack,
} from "../../workspace/changes/change-set.ts";
import { acrossForms } from "../../workspace/changes/conversions.ts";
import { type Merge, mergeByLine, mergeWithGit } from "../../workspace/changes/merge.ts";
import { isLink, isSameVersion, modeOf, versionAt, withMode } from "../../workspace/changes/versions.ts";
import { type Edit, type FolderEdit, overwrite, reversed } from "../../workspace/changes/write-files.ts";
import { isFile, stampAt, statsOf } from "../../workspace/files.ts";
import { Git, type RawPath, rawOf, readable } from "../../workspace/git/git.ts";
import { ignoredAmong } from "../../workspace/git/ignore.ts";
import type { RunRecord } from "../runs/record.ts";
import type { NewEvent } from "../runs/runs.ts";
import type { WorkspaceContext } from "../workspaces/context.ts";
import { ConflictLog } from "./conflicts.ts";
import { landGitChanges } from "./land-git.ts";
import { hiddenIn, noteOverwrites } from "./overwrites.ts";

/** Matches log files, which one of the user's programs may still be writing. */
const LOG = /\.(log|out|err|jsonl|ndjson)(\.\d+)?$|(^|\/)logs?\//i;

export type Changed = RunRecord & { changeSet: ChangeSet };

interface Purpose {
  runs: string[];
  direction: Direction;
}

/** Updates a run's change set from the checkout's current files. */
export async function readApplied(
  { runs }: WorkspaceContext,
  record: RunRecord,
  set: ChangeSet,
): ReturnType<AppliedReader["read"]> {
  if (!existsSync(set.root)) return { changeSet: set, unconfirmed: [] };
  const readerOf = (run: RunRecord, own: ChangeSet): AppliedReader => {
    const git = (): Git => new Git(own.root, run.gitEnv);
    return new AppliedReader(own, runs.folderOf(run.id).versions, git, filtersOf(run, own.root), run.createdAt);
  };
  const hidden = await hiddenIn(runs, set, async (upper, own) => (await readerOf(upper, own).read()).changeSet);
  return await readerOf(record, set).read(hidden);
}

/** The change set as the checkout shows it. A stacked run may only look applied, by taking back its source's work. */
export async function toApply(context: WorkspaceContext, record: RunRecord, set: ChangeSet): Promise<ChangeSet> {
  const isWaiting = (id: string): boolean => (context.runs.lookUp(id)?.changeSet?.state ?? "applied") !== "applied";
  return record.worktree?.stacked?.runs.some(isWaiting) ? set : (await readApplied(context, record, set)).changeSet;
}

/**
 * Records whether a run's next landing brings back what the user has taken back from it by hand. That `isWanted` of a run
 * that they apply, and not of one that only comes along with a run on top of it.
 */
export async function settleTakenBack(context: WorkspaceContext, record: Changed, isWanted: boolean): Promise<void> {
  if (isWanted && !record.changeSet.files.some(staysOut)) return;
  const changeSet = withTakenBack(await toApply(context, record, record.changeSet), isWanted);
  if (changeSet !== record.changeSet) context.runs.emit(record, { type: "changes", changeSet });
}

/** A git whose filters may be run. A writer in place may have created a repository whose filters name any program. */
function filtersOf({ worktree, plan, gitEnv }: RunRecord, root: string): Git | undefined {
  const isTrusted = worktree || plan.rewrite !== undefined;
  return isTrusted ? tryOr(undefined, () => new Git(root, gitEnv)) : undefined;
}

export function mergeForApply(record: RunRecord, root: string, log: ConflictLog): Merge {
  const merge: Merge = (...sides) => mergeWithGit(...sides, new Git(root, record.gitEnv));
  return log.around(merge, acrossForms(merge, filtersOf(record, root)));
}

/** Applies or undoes the change sets of runs that changed different files of one folder, all or none. */
export async function land(
  context: WorkspaceContext,
  runs: RunRecord[],
  direction: Direction,
  conflictLog = new ConflictLog(),
): Promise<Landing> {
  const [first] = runs;
  if (!first?.changeSet) return { changed: [], conflicts: [] };
  const { root } = first.changeSet;
  const sets = new Map<RunRecord, ChangeSet>();
  const all: Edit[] = [];
  for (const record of runs) {
    const recorded = record.changeSet as ChangeSet;
    // A run that is still ending uses its record, so that changes which the user has reverted stay reverted.
    const set = record.status.state === "ended" ? (await readApplied(context, record, recorded)).changeSet : recorded;
    const store = context.runs.folderOf(record.id).versions;
    sets.set(record, set);
    for (const step of stepsTo(set, direction)) all.push({ ...step, store });
  }

  const isUndo = direction === "undo";
  const logs = isUndo ? await liveLogsAmong(root, all) : [];
  const edits = all.filter((edit) => !logs.includes(edit)).map((edit) => (isUndo ? edit : withUmask(edit)));
  const hasGitToLand = (first.changeSet.state === "undone") !== isUndo;
  const notes: string[] = [];
  const folders = folderEditsOf(first.changeSet, direction);
  const modeAt = ({ path }: FolderEdit): number | undefined => statsOf(root, path)?.mode;
  const modesBefore = folders.map(modeAt);
  const { written, conflicts } = await context.checkout.write(root, edits, {
    merge: isUndo ? acrossForms(mergeByLine, filtersOf(first, root)) : mergeForApply(first, root, conflictLog),
    folders,
    mayLeave: isUndo ? (clashing) => ignoredOf(context, first, root, clashing) : undefined,
    purpose: { runs: runs.map(({ id }) => id), direction } satisfies Purpose,
    async after(written, ignored) {
      const left = Map.groupBy([...logs, ...ignored], ({ store }) => store.folder);
      const leftOf = ({ id }: RunRecord): Edit[] => left.get(context.runs.folderOf(id).versions.folder) ?? [];
      for (const record of isUndo ? runs : []) notes.push(...(await keepOldVersions(context, record, leftOf(record))));
      if (hasGitToLand) notes.push(...(await landGitChanges(context, first, direction)));
      // An undo must take out the markers too, so what was written becomes the run's change.
      const marked = written.filter(({ path }) => conflictLog.marked.includes(readable(path)));
      for (const [record, set] of sets) {
        const changeSet = marked.reduce((rest, { path, from, to }) => rebased(rest, path, from, to), set);
        const paths = leftOf(record).map(({ path }) => path);
        const skipped = paths.length > 0 ? paths : undefined;
        const landed: NewEvent[] = changesAnything(changeSet, direction)
          ? [{ type: isUndo ? "undone" : "applied", skipped }]
          : [];
        context.runs.emit(record, { type: "changes", changeSet }, ...landed);
        noteOverwrites(context.runs, record, changeSet, direction);
      }
    },
  });
  const changedFolders = folders.filter((folder, index) => modeAt(folder) !== modesBefore[index]);
  if (written.length === 0 && notes.length === 0 && changedFolders.length > 0)
    notes.push(`Changed only these folders: ${formatList(changedFolders.map(({ path }) => readable(path) || "."))}`);
  return { changed: written.map(changeOf), conflicts, ...(notes.length > 0 && { notes }) };
}

/** Whether a landing changes anything, so that one that is repeated is not logged again. */
function changesAnything(set: ChangeSet, direction: Direction): boolean {
  return stepsTo(set, direction).length > 0 || (set.state === "applied") === (direction === "undo");
}

/** Finishes an apply or undo that a crash interrupted. A new service calls this first. */
export async function finishInterruptedLanding(context: WorkspaceContext): Promise<void> {
  const { runs = [], direction = "apply" } = ((await context.checkout.recover()) ?? {}) as Partial<Purpose>;
  await land(
    context,
    runs.flatMap((id) => context.runs.store.get(id) ?? []),
    direction,
  );
}

/** Copies the versions that an undo could not restore to the run's before/ folder, and returns notes about them. */
async function keepOldVersions(
  { runs }: WorkspaceContext,
  { id, changeSet }: RunRecord,
  left: Edit[],
): Promise<string[]> {
  const { path: folder, versions: store } = runs.folderOf(id);
  const withFormerBases = changeSet?.files.filter(({ formerBases }) => formerBases) ?? [];
  const former = withFormerBases.flatMap(({ path, formerBases = [] }) =>
    formerBases.map((to, place) => ({ path: `${path}.${place + 1}`, to, store })),
  );
  const old = [...left.filter(({ to }) => to), ...former];
  await overwrite(join(folder, "before"), old);
  const names = [...new Set([...left, ...withFormerBases].map(({ path }) => readable(path)))];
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

/** The edits to ignored files. Another program often keeps changing such a file, as with a database. */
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

/** Applies the user's umask to a new file. */
function withUmask(edit: Edit): Edit {
  return edit.from || !edit.to || isLink(edit.to)
    ? edit
    : { ...edit, to: withMode(edit.to, modeOf(edit.to) & ~process.umask()) };
}

function folderEditsOf({ root, folders = [] }: ChangeSet, direction: Direction): FolderEdit[] {
  const edits = folders.map((folder) => ({ ...folder, path: relative(rawOf(root), folder.path) }));
  return direction === "apply" ? edits : edits.map(reversed);
}

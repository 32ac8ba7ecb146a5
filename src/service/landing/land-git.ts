import { relative } from "node:path";
import { messageOf } from "../../core/errors.ts";
import { formatList, plural } from "../../core/text/text.ts";
import type { ChangeSet, Direction } from "../../workspace/changes/change-set.ts";
import { applySteps, type Edit, planSteps, reversed } from "../../workspace/changes/write-files.ts";
import { rawOf, readable } from "../../workspace/git/git.ts";
import { isInProgress, moveRefs, restoreStashes, shortName } from "../../workspace/git/ref-changes.ts";
import { gitOf } from "../../workspace/git/refs.ts";
import type { RunRecord } from "../runs/record.ts";
import type { WorkspaceContext } from "../workspaces/context.ts";

/**
 * Undoes or redoes a run's changes to git folders, except where they have changed again. Returns notes for the user.
 */
export async function landGitChanges(
  { runs }: WorkspaceContext,
  record: RunRecord,
  direction: Direction,
): Promise<string[]> {
  const { root, repositories = {} } = record.changeSet as ChangeSet;
  const store = runs.folderOf(record.id).versions;
  const isUndo = direction === "undo";
  const notes: string[] = [];
  for (const [folder, { files, ...change }] of Object.entries(repositories)) {
    const gitDir = relative(rawOf(root), folder);
    const addNote = (text: string): number =>
      notes.push(/^(\.\.\/)*\.git$/.test(gitDir) ? text : `In ${readable(gitDir)}: ${text}`);
    const write = async (wanted: typeof files): Promise<number> => {
      const edits = wanted.map((file): Edit => ({ ...file, path: `${gitDir}/${file.path}`, store }));
      const { steps } = await planSteps(root, isUndo ? edits.map(reversed) : edits);
      await applySteps(root, steps);
      return steps.length;
    };
    try {
      const restored = isUndo ? await write(files.filter(({ path }) => !isInProgress(path))) : 0;
      const isWhole = files.some(({ path }) => path === "HEAD");
      if (restored > 0 && isWhole) addNote("Restored the repository.");
      const git = gitOf(root, gitDir, record.gitEnv);
      const { moved, left, isHeadThere, hasStaged } = await moveRefs(git, change, isUndo ? "from" : "to");
      const inProgress = isHeadThere ? await write(files.filter(({ path }) => isInProgress(path))) : 0;
      const stashes = isUndo ? await restoreStashes(git, change.droppedStashes) : 0;
      const done = [...moved.map(shortName), ...(stashes > 0 ? [plural(stashes, "stashed change")] : [])];
      if (hasStaged) done.push("the index");
      if (done.length === 0 && restored + inProgress > 0 && !isWhole)
        done.push(`${plural(restored + inProgress, "file")} in the git folder`);
      if (done.length > 0) addNote(`${isUndo ? "Restored" : "Moved again"}: ${formatList(done)}`);
      const withOld = (name: string): string =>
        `${shortName(name)} (before the run: ${change.refs[name]?.from?.replace(/^ref: /, "")})`;
      if (left.length > 0) addNote(`These refs have moved since, and stay: ${formatList(left.map(withOld))}`);
    } catch (error) {
      addNote(`Git's state could not be restored: ${messageOf(error)}`);
    }
  }
  return notes;
}

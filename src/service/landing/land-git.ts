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

/** Takes back or redoes what a run in place did in git folders, wherever nothing has changed that since. Says what it did. */
export async function landGitChanges(
  { runs }: WorkspaceContext,
  record: RunRecord,
  direction: Direction,
): Promise<string[]> {
  const { root, repositories = {} } = record.changeSet as ChangeSet;
  const store = runs.folderOf(record.id).versions;
  const takesBack = direction === "undo";
  const notes: string[] = [];
  for (const [folder, { files, ...change }] of Object.entries(repositories)) {
    const gitDir = relative(rawOf(root), folder);
    const say = (text: string): number =>
      notes.push(/^(\.\.\/)*\.git$/.test(gitDir) ? text : `In ${readable(gitDir)}: ${text}`);
    const write = async (wanted: typeof files): Promise<number> => {
      const edits = wanted.map((file): Edit => ({ ...file, path: `${gitDir}/${file.path}`, store }));
      const { steps } = await planSteps(root, takesBack ? edits.map(reversed) : edits);
      await applySteps(root, steps);
      return steps.length;
    };
    try {
      const restored = takesBack ? await write(files.filter(({ path }) => !isInProgress(path))) : 0;
      if (restored > 0 && files.some(({ path }) => path === "HEAD")) say("Restored the repository.");
      const git = gitOf(root, gitDir, record.gitEnv);
      const { moved, left, isHeadThere } = await moveRefs(git, change, takesBack ? "from" : "to");
      if (isHeadThere) await write(files.filter(({ path }) => isInProgress(path)));
      const stashes = takesBack ? await restoreStashes(git, change.droppedStashes) : 0;
      const done = [...moved.map(shortName), ...(stashes > 0 ? [plural(stashes, "stashed change")] : [])];
      if (done.length > 0) say(`${takesBack ? "Restored" : "Moved again"}: ${formatList(done)}`);
      const withOld = (name: string): string =>
        `${shortName(name)} (before the run: ${change.refs[name]?.from?.replace(/^ref: /, "")})`;
      if (left.length > 0) say(`These refs have moved since, and stay: ${formatList(left.map(withOld))}`);
    } catch (error) {
      say(`Git's state could not be restored: ${messageOf(error)}`);
    }
  }
  return notes;
}

import type { Landing } from "../../core/api.ts";
import { afterLanding, type ChangeSet, changeOf, type Direction, stepsTo } from "../../workspace/change-set.ts";
import { Git } from "../../workspace/git.ts";
import { inTurn } from "../../workspace/serial.ts";
import { type Edit, transplant } from "../../workspace/transplant.ts";
import { type Difference, idOf } from "../../workspace/versions.ts";
import type { RunRecord } from "../record.ts";
import type { WorkspaceContext } from "./context.ts";
import { storeChangeSet } from "./workspace.ts";

/** The one way in which Deputy writes the user's files. Folders can hold one another, so all writes take turns. */
export function writeToCheckout(
  root: string,
  edits: Edit[],
  merger?: () => Git,
): Promise<Landing & { written: Difference[] }> {
  return inTurn("the user's files", async () => {
    const result = await transplant(root, edits, merger);
    if ("conflicts" in result) return { changed: [], written: [], ...result };
    return { changed: result.written.map(changeOf), conflicts: [], ...result };
  });
}

/** Applies or undoes the change sets of runs that changed different files of one folder, all or none. */
export async function land(
  context: Pick<WorkspaceContext, "ledger">,
  runs: RunRecord[],
  direction: Direction,
): Promise<Landing> {
  const [first] = runs;
  if (!first?.changeSet) return { changed: [], conflicts: [] };
  const edits = runs.flatMap(({ id, changeSet }) => {
    const store = context.ledger.folderOf(id).versions;
    return stepsTo(changeSet as ChangeSet, direction).map((step) => ({ ...step, store }));
  });
  const isInPlace = !first.worktree && first.plan.rewrite === undefined;
  const merger =
    direction === "undo" && isInPlace ? undefined : () => new Git(context.ledger.folderOf(first.id).path, first.gitEnv);
  const { written, ...landing } = await writeToCheckout(first.changeSet.root, edits, merger);
  for (const record of landing.conflicts.length === 0 ? runs : []) {
    const set = afterLanding(record.changeSet as ChangeSet, direction);
    storeChangeSet(context, record, isInPlace && direction === "apply" ? asMerged(set, written) : set);
  }
  return landing;
}

/** The undo of a run in place takes only files that are as it left them, so a merged file is recorded as it was written. */
function asMerged(set: ChangeSet, written: Difference[]): ChangeSet {
  const steps = new Map(written.map((step) => [step.path, step]));
  const files = set.files.map((file) => {
    const step = steps.get(file.path);
    return step && idOf(step.to) !== idOf(file.tip)
      ? { ...file, base: step.from, tip: step.to, landed: step.to }
      : file;
  });
  return { ...set, files };
}

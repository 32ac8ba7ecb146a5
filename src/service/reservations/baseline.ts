import { relative } from "node:path";
import { DeputyError } from "../../core/errors.ts";
import { formatList } from "../../core/text/text.ts";
import type { Variables } from "../../core/variables.ts";
import { mergeForWorker } from "../../workspace/changes/merge.ts";
import { type Difference, isSameVersion, type VersionStore } from "../../workspace/changes/versions.ts";
import { overwrite } from "../../workspace/changes/write-files.ts";
import { createBranches, deleteBranch, nextBranchOf } from "../../workspace/git/branch.ts";
import { Git, readable, repositoryGit } from "../../workspace/git/git.ts";
import { differences } from "../../workspace/git/trees.ts";
import type { StoredReservation } from "../store/settings.ts";
import type { WorkspaceContext } from "../workspaces/context.ts";
import type { Copying } from "../workspaces/isolation.ts";
import { RunWorktree } from "../workspaces/run-worktree.ts";

/** A warning, if the checkout has changed since the reservation was made. Notes and logs do not count. */
export async function describeOldBaseline(
  context: WorkspaceContext,
  reservation: StoredReservation,
  copying: Copying,
): Promise<string | undefined> {
  const { name, worktree, gitEnv, hasChosenBase } = reservation;
  if (hasChosenBase || !worktree.base) return undefined;
  const now = await new RunWorktree(context, reservation).findStart(undefined, copying);
  const reserved = Object.keys(context.settings.all("reserved-file")).map((path) =>
    relative(worktree.repository.root, path),
  );
  const changed = (await differences(repositoryGit(worktree.repository, gitEnv), worktree.base, now.base))
    .sort((a, b) => Number(!a.from) - Number(!b.from))
    .map(({ path }) => readable(path))
    .filter((path) => !reserved.includes(path));
  if (changed.length === 0) return undefined;
  return `${name} is on an old baseline. It lacks the changes that these files have had since it was reserved: ${formatList(changed)}. Before its run is started, "deputy reserve ${name} --refresh" brings them in.`;
}

/** Moves an unused reservation onto the checkout as it is now, with what the user has changed in it by hand. */
export async function refreshBaseline(
  context: WorkspaceContext,
  reservation: StoredReservation,
  copying: Copying,
  persist: () => void,
): Promise<void> {
  const { id, name, worktree: tree, gitEnv } = reservation;
  const { versions: store, output } = context.runs.folderOf(id);
  const worktree = new RunWorktree(context, reservation, persist);
  const refusal = (reason: string): Error => new DeputyError(`${name} was not refreshed. ${reason}`);
  if (!worktree.exists && tree.saved !== tree.base) throw refusal(`It has changes on the branch ${tree.branch}.`);
  const work = worktree.exists ? await worktree.save() : undefined;
  persist();
  if (work?.head) throw refusal(`Its worktree has commits of its own.`);
  const { edits, conflicts } = await onCheckout(work?.changes ?? [], tree.repository.root, store, gitEnv);
  if (conflicts.length > 0)
    throw refusal(`Your changes in its worktree conflict with the checkout in: ${formatList(conflicts)}`);

  const start = await worktree.findStart(undefined, copying);
  const stays = work && (await worktree.retire(work, output));
  if (stays) throw refusal(stays);
  // The old branch holds the user's changes until the new worktree does, so a crash loses nothing.
  const old = { ...tree };
  const branch = nextBranchOf(tree);
  await createBranches([{ tree: { ...tree, branch }, start }], gitEnv);
  Object.assign(tree, { branch, base: start.base, saved: start.base });
  reservation.hasChosenBase = undefined;
  persist();
  await worktree.create(copying);
  await overwrite(
    tree.path,
    edits.map((edit) => ({ ...edit, store })),
  );
  worktree.markCreated();
  persist();
  await worktree.restoreOutputs(output);
  await deleteBranch(old, gitEnv, old.saved);
}

async function onCheckout(
  changes: Difference[],
  root: string,
  store: VersionStore,
  env: Variables,
): Promise<{ edits: Difference[]; conflicts: string[] }> {
  const [edits, conflicts]: [Difference[], string[]] = [[], []];
  for (const change of changes) {
    const found = await store.add(root, change.path);
    const merged = await mergeForWorker({ ...change, store }, found, new Git(root, env));
    const isUntouched = [change.from, change.to].some((version) => isSameVersion(found, version));
    if (isUntouched || (merged?.isClean && found && change.to))
      edits.push({ ...change, to: merged?.version ?? change.to });
    else conflicts.push(readable(change.path));
  }
  return { edits, conflicts };
}

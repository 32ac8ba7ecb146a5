import { join } from "node:path";
import { DeputyError } from "../../core/errors.ts";
import { formatList } from "../../core/text/text.ts";
import type { Variables } from "../../core/variables.ts";
import { isSecretFile } from "../../guard/secrets/secret-files.ts";
import { differencesOf } from "../../workspace/changes/change-set.ts";
import { mergeForWorker } from "../../workspace/changes/merge.ts";
import { type Difference, isSameVersion, type VersionStore } from "../../workspace/changes/versions.ts";
import { overwrite } from "../../workspace/changes/write-files.ts";
import { commitForSnapshot } from "../../workspace/copies/snapshot.ts";
import { nameOf } from "../../workspace/files.ts";
import { createBranches, deleteBranch, nextBranchOf, withCommit } from "../../workspace/git/branch.ts";
import { checkoutGit, Git, readable, repositoryGit } from "../../workspace/git/git.ts";
import { differences } from "../../workspace/git/trees.ts";
import { nameKey } from "../runs/names.ts";
import type { RunRecord } from "../runs/record.ts";
import type { StoredReservation } from "../store/settings.ts";
import type { WorkspaceContext } from "../workspaces/context.ts";
import type { Copying } from "../workspaces/isolation.ts";
import { RunWorktree } from "../workspaces/run-worktree.ts";
import { filesOfReservations } from "./files.ts";

/** A warning, if the checkout has changed since the reservation was made. Notes and logs do not count. */
export async function describeOldBaseline(
  context: WorkspaceContext,
  { name, worktree: { repository, base }, gitEnv, hasChosenBase }: StoredReservation,
): Promise<string | undefined> {
  if (hasChosenBase || !base) return undefined;
  const project = context.projectAt(repository.root, repository, gitEnv);
  const now = await commitForSnapshot(project, repository, (path) => isSecretFile(nameOf(path)));
  const reserved = new Set([
    ...Object.keys(context.settings.all("reserved-file")),
    ...filesOfReservations(context.settings).map(({ path }) => path),
  ]);
  const changed = (await differences(repositoryGit(repository, gitEnv), base, now.commit))
    .sort((a, b) => Number(!a.from) - Number(!b.from))
    .map(({ path }) => readable(path))
    .filter((path) => !reserved.has(join(repository.root, path)));
  if (changed.length === 0) return undefined;
  return `${name} is on an old baseline. It lacks the changes that these files have had since it was reserved: ${formatList(changed)}. Before its run is started, "deputy reserve ${name} --refresh" brings them in.`;
}

/** The checkout can change while an experiment waits for its slot or its node, so it is looked at again at the start. */
export async function warnOfOldBaseline(context: WorkspaceContext, record: RunRecord): Promise<void> {
  const reservation = context.settings.get("reservation", nameKey(record.origin, record.name ?? ""));
  const text = reservation?.id === record.id && (await describeOldBaseline(context, reservation));
  if (text && !record.progress.warnings.includes(text)) context.runs.emitIfPossible(record, { type: "warning", text });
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
  const work = worktree.exists ? await worktree.save() : undefined;
  persist();
  const { repository, base, saved = "" } = tree;
  const git = checkoutGit(repository, gitEnv);
  const hasCommits = work ? work.head : saved !== base && (await git.commitOf(`${saved}^`)) !== base;
  if (hasCommits) throw refusal("Its worktree has commits of its own.");
  // After a clean or a crash, only the branch has the user's changes.
  const changes = work?.changes ?? differencesOf(await withCommit(undefined, tree, saved, git, store));
  const { edits, conflicts } = await onCheckout(changes, repository.root, store, gitEnv);
  if (conflicts.length > 0)
    throw refusal(`Your changes in its worktree conflict with the checkout in: ${formatList(conflicts)}`);

  const start = await worktree.findStart(undefined, copying);
  const stays = work && (await worktree.retire(work, output));
  if (stays) throw refusal(stays);
  // The reservation stays on the old branch until the new worktree has the user's changes, so a crash loses nothing.
  const next = { ...tree, branch: nextBranchOf(tree), base: start.base, saved: start.base };
  const fresh = new RunWorktree(context, { ...reservation, worktree: next });
  await createBranches([{ tree: next, start }], gitEnv);
  await fresh.create(copying);
  await overwrite(
    next.path,
    edits.map((edit) => ({ ...edit, store })),
  );
  fresh.markCreated();
  Object.assign(reservation, { worktree: next, hasChosenBase: undefined });
  persist();
  await fresh.restoreOutputs(output);
  await deleteBranch(tree, gitEnv, tree.saved);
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

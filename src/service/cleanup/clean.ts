import { existsSync, readdirSync } from "node:fs";
import { rm } from "node:fs/promises";
import { loadUserConfig, maxAgeMsOf } from "../../config/config.ts";
import { DeputyError, messageOf } from "../../core/errors.ts";
import type { Caller, Cleaned, CleanSettings } from "../../core/protocol/api.ts";
import { hasMembers } from "../../core/run/plan.ts";
import { labelOf } from "../../core/run/run.ts";
import { formatList } from "../../core/text/text.ts";
import { projectOf } from "../../system/locations.ts";
import { withLock } from "../../system/locks.ts";
import { isPending } from "../../workspace/changes/change-set.ts";
import { isSameVersion, versionAt } from "../../workspace/changes/versions.ts";
import { yieldIfDue } from "../../workspace/files.ts";
import { isAncestor, noteDeletion, readingGit, tipOf, type Worktree } from "../../workspace/git/branch.ts";
import { readable, repositoryGit } from "../../workspace/git/git.ts";
import { differences } from "../../workspace/git/trees.ts";
import { isLive, lossOf, membersOf, ownerOf } from "../contests/members.ts";
import { refreshApplied, withEndedRun } from "../landing/ended-runs.ts";
import { readApplied } from "../landing/land.ts";
import { releaseFiles } from "../reservations/files.ts";
import { nameKey } from "../runs/names.ts";
import type { RunRecord } from "../runs/record.ts";
import type { Runs } from "../runs/runs.ts";
import { hasUnapplied } from "../runs/stack.ts";
import type { Needs } from "../services.ts";
import type { StoredReservation } from "../store/settings.ts";
import { upgradeWorktree } from "../workspaces/format-1.ts";
import { kindOf } from "../workspaces/run-paths.ts";
import { RunWorktree, type WorktreeOwner } from "../workspaces/run-worktree.ts";
import { expireCaches } from "./caches.ts";
import { forecastRetirement, type Retirement } from "./dry-run.ts";

export type CleanParts = Needs<"runs" | "paths" | "settings" | "workspaces">;

interface CleanOptions extends Pick<CleanSettings, "discard" | "dryRun" | "sparesLaterCommits"> {
  byName: boolean;
  isOld: boolean;
}

type Owner = WorktreeOwner & Pick<RunRecord, "changeSet">;

/** Removes finished worktrees and old runs, or one run by name. Unapplied work is removed only with `discard`. */
export async function cleanRuns(
  parts: CleanParts,
  caller: Caller,
  { run, olderThanMs, discard, dryRun, sparesLaterCommits }: CleanSettings,
): Promise<Cleaned[]> {
  const { runs, settings, paths, workspaces } = parts;
  const named = { byName: true, isOld: true, discard, dryRun, sparesLaterCommits };
  const origin = projectOf(caller.cwd);
  const group = run && runs.store.groups.find(run, origin);
  if (run !== undefined) {
    const isTaken = group || runs.store.idByName(run, origin);
    const unused = isTaken ? undefined : settings.get("reservation", nameKey(origin, run));
    if (unused) return [await cleanReservation(parts, unused, named)];
    const ids = group ? runs.store.groups.allRuns(group) : [runs.find(run, origin).id];
    const cleaned: Cleaned[] = [];
    for (const id of ids) cleaned.push(...(await cleanWithMembers(parts, runs.get(id), named)));
    return cleaned;
  }
  if (discard) throw new DeputyError("Name the run whose work is to be discarded.");

  const before = Date.now() - (olderThanMs ?? maxAgeMsOf(loadUserConfig(paths.agentDir)));
  // Remove the spares and caches first, because saving a worktree's work needs disk space.
  if (!dryRun) await Promise.all([workspaces.dropSpares(), expireCaches(parts, Infinity)]);
  const results: Cleaned[] = [];
  for (const { id } of runs.store.ended()) {
    await yieldIfDue();
    results.push(...(await cleanIfDue(parts, id, before, dryRun)));
  }
  for (const { id, name } of Object.values(settings.all("reservation"))) {
    if (!runs.store.get(id)) results.push({ run: name, removed: [], left: reservedMessage(name) });
  }
  if (!dryRun) await workspaces.dropSpares();
  return results;
}

/**
 * Cleans one run if it ended by `before` or still has a worktree. An error is reported, and does not stop the others.
 */
export async function cleanIfDue(parts: CleanParts, id: string, before: number, dryRun?: boolean): Promise<Cleaned[]> {
  const { runs } = parts;
  const record = runs.live.has(id) ? undefined : runs.store.get(id);
  if (record?.status.state !== "ended") return [];
  const isOld = record.status.endedAt <= before;
  if (!isOld && !(record.worktree && existsSync(record.worktree.path))) return [];
  const stays = (error: unknown): Cleaned => ({
    run: labelOf(record),
    removed: [],
    left: `It stays: ${messageOf(error)}`,
  });
  return [await cleanRun(parts, id, { byName: false, isOld, dryRun }).catch(stays)];
}

/** A contest or a flow goes after its members, and only if they all go. */
async function cleanWithMembers(parts: CleanParts, record: RunRecord, how: CleanOptions): Promise<Cleaned[]> {
  await yieldIfDue();
  const members = hasMembers(record.plan) && !isLive(record) ? membersOf(parts.runs, record) : [];
  const cleaned: Cleaned[] = [];
  // A flow's later steps may build on its earlier ones.
  for (const member of record.plan.flow ? members.toReversed() : members)
    cleaned.push(...(await cleanWithMembers(parts, member, how)));
  return cleaned.some(({ left }) => left) ? cleaned : [...cleaned, await cleanRun(parts, record.id, how)];
}

/** Why other runs still need this one. */
function reasonToKeep(runs: Runs, record: RunRecord, { isOld, byName }: CleanOptions): string | undefined {
  const owner = ownerOf(runs, record);
  const above = owner && [owner, ownerOf(runs, owner) ?? []].flat().find(isLive);
  if (above) return `Its ${above.plan.flow ? "flow" : "contest"}, ${labelOf(above)}, has not ended.`;
  if (!isOld) return undefined;
  if (hasMembers(record.plan))
    return byName || membersOf(runs, record).length === 0
      ? undefined
      : `It is removed only after all its ${record.plan.flow ? "steps" : "candidates"} are.`;
  const ids = owner?.plan.flow || owner?.progress.won?.winner === record.id ? [record.id, owner.id] : [record.id];
  const dependents = runs.viewOf(record).unapplied ? ids.flatMap((id) => runs.store.buildingOn(id)) : [];
  const dependent = dependents.find(stillNeedsSources);
  return dependent && `Run ${labelOf(dependent)} builds on its work. Apply or discard that run first.`;
}

/** The work of a candidate that lost needs no `discard`, unless the user has taken or changed some of it. */
async function isExpendable(runs: Runs, record: RunRecord): Promise<boolean> {
  const { worktree, changeSet, gitEnv } = record;
  const loss = lossOf(runs, record);
  if (!loss || !worktree || worktree.exists || changeSet?.files.some(({ base, landed }) => base !== landed))
    return false;
  return (await tipOf(worktree, gitEnv)) === loss.commit;
}

/** `saved` follows the branch whenever its changes are read, so the time of the last commit counts too. */
async function hasLaterCommits(tree: Worktree, { gitEnv, status }: RunRecord): Promise<boolean> {
  const tip = tree.saved && (await tipOf(tree, gitEnv));
  if (!tip || status.state !== "ended") return false;
  const seconds = await repositoryGit(tree.repository, gitEnv).maybe([
    "log",
    "-1",
    "--no-show-signature",
    "--format=%ct",
    tip,
  ]);
  return tip !== tree.saved || (tip !== tree.base && Number(seconds) * 1000 > status.endedAt);
}

const stillNeedsSources = (record: RunRecord): boolean => record.status.state !== "ended" || hasUnapplied(record);

const reservedMessage = (name: string): string => `It is reserved. Clean it by name: deputy clean ${name}`;

function cleanRun(parts: CleanParts, id: string, options: CleanOptions): Promise<Cleaned> {
  const { runs, settings, workspaces } = parts;
  return withEndedRun(runs, id, async (stored) => {
    const how = { ...options, discard: options.discard || (options.isOld && (await isExpendable(runs, stored))) };
    const record = how.discard ? stored : await refreshApplied(parts, stored, how.dryRun);
    const { worktree, name = "" } = record;
    const cleaned: Cleaned = { run: labelOf(record), removed: [] };
    if (worktree?.reserved && !how.byName) return { ...cleaned, left: reservedMessage(name) };
    const left = reasonToKeep(runs, record, how);
    if (left) return { ...cleaned, left };
    const hasBranch = worktree && existsSync(worktree.repository.commonDir);
    if (how.sparesLaterCommits && hasBranch && (await hasLaterCommits(worktree, record)))
      return {
        ...cleaned,
        left: `Someone has committed to ${worktree.branch} since the run. To delete that too: deputy clean ${cleaned.run} --discard`,
      };
    const retire = async (owner: WorktreeOwner): Promise<Retirement> =>
      how.dryRun
        ? await forecastRetirement(workspaces, owner, record)
        : { left: await workspaces.useWorktree(record, (one) => one.retire(how.byName)) };
    const save = (tree: Worktree): void => runs.emitIfPossible(record, { type: "worktree", worktree: tree });
    const unconfirmed = how.isOld && !how.discard ? await unconfirmedIn(parts, record) : [];
    const ofWorktree = { ...how, isOld: how.isOld && unconfirmed.length === 0 };
    const retired = worktree && (await cleanWorktree(parts, record as Owner, cleaned, ofWorktree, { retire, save }));
    if (unconfirmed.length > 0)
      cleaned.left ??= `Its work is in no commit, and these files have changed since it was applied: ${formatList(unconfirmed)}. If you do not need it, pass --discard.`;
    if (worktree && !record.worktree?.reserved && !how.dryRun) {
      settings.set("reservation", nameKey(record.origin, name), undefined);
      releaseFiles(settings, record);
    }
    const isUnsaved = kindOf(record) === "scoped" && existsSync(workspaces.folderOf(id));
    // Without its repository, the run's folder may have the only copy of a worktree's work.
    if (!hasBranch && !cleaned.left && !how.discard && (isUnsaved || runs.viewOf(record).unapplied))
      cleaned.left = `Its ${record.plan.rewrite === undefined ? "work" : "rewrite"} was never applied. Apply it, or pass --discard.`;
    const { output } = runs.folderOf(id);
    const expectedOutputs = retired?.outputs?.map((path) => path.replace(/\/.*/s, "")) ?? [];
    const outputs = [...new Set([...(existsSync(output) ? readdirSync(output) : []), ...expectedOutputs])].sort();
    if (outputs.length > 0 && how.isOld && !how.discard)
      cleaned.left =
        `${cleaned.left ?? ""} It has files in ${output} (${formatList(outputs)}). Move them, or pass --discard.`.trim();
    const follower = [...runs.live.values()].find((other) => other.awaited.includes(id));
    if (follower) cleaned.left ??= `Run ${labelOf(follower)} waits for it.`;
    if (cleaned.left || !how.isOld) return cleaned;
    cleaned.removed.push("run");
    if (how.dryRun) return cleaned;
    // Remove the folders first. That makes room for the store's write, and a leftover would be recovered as a run.
    for (const path of [workspaces.folderOf(id), runs.folderOf(id).path]) workspaces.trash.add(path);
    runs.delete(id);
    return cleaned;
  });
}

/** The applied files that no longer show the run's work, so that the run may hold its only copy. */
async function unconfirmedIn({ workspaces }: CleanParts, record: RunRecord): Promise<string[]> {
  const { changeSet, worktree, plan } = record;
  if (!changeSet || !(worktree || plan.rewrite !== undefined)) return [];
  return (await readApplied(workspaces, record, changeSet)).unconfirmed.map(readable);
}

function cleanReservation(parts: CleanParts, reservation: StoredReservation, how: CleanOptions): Promise<Cleaned> {
  const { workspaces, settings, runs } = parts;
  const key = nameKey(reservation.origin, reservation.name);
  const save = (): void => settings.set("reservation", key, { key: "", ...reservation });
  return withLock(key, async () => {
    const cleaned: Cleaned = { run: reservation.name, removed: [] };
    const retire = async (): Promise<Retirement> => {
      if (how.dryRun) return await forecastRetirement(workspaces, reservation);
      await upgradeWorktree(workspaces, reservation, save);
      const worktree = new RunWorktree(workspaces, reservation, save);
      const work = worktree.exists ? await worktree.save() : undefined;
      // Without a run, nothing but the worktree holds what is off its branch.
      const left =
        work && (await worktree.retire({ ...work, outputs: [...work.outputs, ...work.offBranch] }, undefined));
      if (!left) await worktree.dropUnusedBranch();
      return { left };
    };
    await cleanWorktree(parts, reservation, cleaned, how, {
      retire,
      save: (tree) => Object.assign(reservation.worktree, tree),
    });
    if (how.dryRun) return cleaned;
    // Keep the reservation if work remains, so that the user can still discard it by name.
    if (cleaned.left) save();
    else settings.set("reservation", key, undefined);
    await rm(runs.folderOf(reservation.id).path, { recursive: true, force: true });
    return cleaned;
  });
}

/** `retire` saves and removes the worktree, or in a dry run says what that would do. `save` stores a change to it. */
async function cleanWorktree(
  { runs, workspaces }: Needs<"runs" | "workspaces">,
  owner: Owner,
  cleaned: Cleaned,
  { isOld, discard, dryRun }: CleanOptions,
  { retire, save }: { retire(owner: WorktreeOwner): Promise<Retirement>; save(worktree: Worktree): void },
): Promise<Retirement> {
  const tree = { ...owner.worktree };
  const existed = existsSync(tree.path);
  const hasRepository = existsSync(tree.repository.commonDir);
  let retired: Retirement = {};
  try {
    if (!discard && hasRepository && (existed || tree.reserved)) retired = await retire(owner);
    else if (!discard && existed) retired.left = `The worktree ${tree.path} stays, because its repository is gone.`;
    else if (discard && !dryRun) {
      new RunWorktree(workspaces, { ...owner, worktree: tree }).remove();
      if (tree.linkedGitDir) await rm(tree.linkedGitDir, { recursive: true, force: true });
      save({ ...tree, linkedGitDir: undefined, reserved: undefined });
    }
    cleaned.left = retired.left;
    if (existed && !cleaned.left) cleaned.removed.push("worktree");
    if (cleaned.left || !isOld || !owner.worktree.base || !hasRepository || retired.branch === "unused") return retired;

    if (!discard && (retired.branch === "moved" || !(await hasLanded(owner)))) {
      const remedy = runs.store.get(owner.id) ? "Apply it" : "Merge it";
      cleaned.left = `Its work was never applied, and is on the branch ${tree.branch}. ${remedy}, or pass --discard.`;
      return retired;
    }
    const git = repositoryGit(tree.repository, owner.gitEnv);
    const checkout = await git.text(["for-each-ref", "--format=%(worktreepath)", `refs/heads/${tree.branch}`]);
    if (checkout && checkout !== tree.path) throw new Error(`its branch ${tree.branch} is checked out in ${checkout}.`);
    // Unlike update-ref, this also refuses a branch that is being rebased.
    if (!dryRun && (await noteDeletion(tree, owner.gitEnv))) await git.bytes(["branch", "-D", tree.branch]);
    cleaned.removed.push("branch");
  } catch (error) {
    cleaned.left = `${existsSync(tree.path) ? `The worktree ${tree.path} stays` : "It stays"}: ${messageOf(error)}`;
  }
  return retired;
}

/**
 * Whether a branch's work was applied, merged by hand or deleted by hand. Changes that a branch cannot hold, such as
 * those in a submodule, must be in the checkout too.
 */
async function hasLanded({ worktree: tree, gitEnv, changeSet }: Owner): Promise<boolean> {
  const git = readingGit(tree.repository, gitEnv, existsSync(tree.repository.root));
  const tip = await git.commitOf(`refs/heads/${tree.branch}`);
  if (!tip || (changeSet?.state === "applied" && changeSet.commit === tip)) return true;
  if (!(await isAncestor(git, tip, "HEAD"))) return false;
  const onBranch = new Set((await differences(git, tree.base ?? tip, tip)).map(({ path }) => path));
  for (const { path, tip: version } of changeSet?.files.filter(isPending) ?? [])
    if (!onBranch.has(path) && !isSameVersion(await versionAt(tree.repository.root, path), version)) return false;
  return true;
}

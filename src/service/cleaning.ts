import { existsSync, readdirSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { loadUserConfig, maxAgeMsOf } from "../config/config.ts";
import type { Caller, Cleaned, CleanSettings } from "../core/api.ts";
import { DeputyError, messageOf } from "../core/errors.ts";
import { projectOf } from "../core/paths.ts";
import { labelOf } from "../core/run.ts";
import { listOf } from "../core/text.ts";
import { isAncestor, readingGit } from "../workspace/branch.ts";
import { isPending } from "../workspace/change-set.ts";
import { repositoryGit } from "../workspace/git.ts";
import { inTurn } from "../workspace/serial.ts";
import { differences } from "../workspace/trees.ts";
import { isSameVersion, versionAt } from "../workspace/versions.ts";
import type { Engine } from "./engine.ts";
import { refreshApplied, withEndedRun } from "./landing.ts";
import type { RunRecord } from "./record.ts";
import { type Claimed, nameKey } from "./reservations.ts";
import { expireTimeline } from "./timeline.ts";
import { upgradeWorktree } from "./workspaces/format-1.ts";
import { kindOf } from "./workspaces/run-paths.ts";
import { RunWorktree, type WorktreeOwner } from "./workspaces/run-worktree.ts";

/** Removes finished worktrees and old runs, or one run by name. Work that was never applied goes only if it is discarded. */
export async function clean(
  engine: Engine,
  caller: Caller,
  { run, olderThanMs, discard }: CleanSettings,
): Promise<Cleaned[]> {
  const { ledger, settings, paths } = engine.workshop;
  const origin = projectOf(caller.cwd);
  const members = run === undefined ? [] : ledger.store.allMembers(run, origin);
  if (members.length > 0) {
    const cleaned: Cleaned[] = [];
    for (const id of members) cleaned.push(await cleanRun(engine, id, { byName: true, isOld: true, discard }));
    return cleaned;
  }
  if (run !== undefined) {
    const unused = ledger.store.idByName(run, origin) ? undefined : settings.get("reservation", nameKey(origin, run));
    return [
      await (unused
        ? cleanReservation(engine, unused, discard)
        : cleanRun(engine, ledger.find(run, origin).id, { byName: true, isOld: true, discard })),
    ];
  }
  if (discard) throw new DeputyError("Name the run whose work is to be discarded.");

  const age = olderThanMs ?? maxAgeMsOf(loadUserConfig(paths.agentDir));
  const results: Cleaned[] = [];
  for (const { id, status, worktree } of ledger.store.ended()) {
    const isOld = status.state === "ended" && Date.now() - status.endedAt >= age;
    if (ledger.live.has(id) || !(isOld || (worktree && existsSync(worktree.path)))) continue;
    results.push(await cleanRun(engine, id, { byName: false, isOld }));
  }
  for (const { id, name } of Object.values(settings.all("reservation"))) {
    if (!ledger.store.get(id)) results.push({ run: name, removed: [], left: isReserved(name) });
  }
  expireTimeline(engine);
  await engine.workshop.workspaces.dropSpares();
  // Only a cache, which the next checkpoint fills again.
  if (ledger.live.size === 0) await rm(join(paths.state, "checkpoints"), { recursive: true, force: true });
  return results;
}

const isReserved = (name: string): string => `It is reserved. Clean it by name: deputy clean ${name}`;

function cleanRun(
  engine: Engine,
  id: string,
  how: { byName: boolean; isOld: boolean; discard?: boolean },
): Promise<Cleaned> {
  const { ledger, settings, workspaces } = engine.workshop;
  return withEndedRun(engine, id, async (record) => {
    if (!how.discard) await refreshApplied(engine, record);
    const { worktree, name = "" } = record;
    const cleaned: Cleaned = { run: labelOf(record), removed: [] };
    if (worktree?.reserved && !how.byName) return { ...cleaned, left: isReserved(name) };
    const retire = (): Promise<string | undefined> => workspaces.useWorktree(record, (one) => one.retire(how.byName));
    if (worktree) await cleanWorktree(engine, Object.assign(record, { worktree }), cleaned, how, retire);
    if (worktree && !worktree.reserved) settings.set("reservation", nameKey(record.origin, name), undefined);
    const isUnsaved = kindOf(record) === "scoped" && existsSync(workspaces.folderOf(id));
    if (!worktree && !how.discard && (isUnsaved || engine.view(record).unapplied))
      cleaned.left = `Its ${record.plan.rewrite === undefined ? "work" : "rewrite"} was never applied. Apply it, or pass --discard.`;
    const { output } = ledger.folderOf(id);
    const outputs = existsSync(output) && !how.discard ? readdirSync(output) : [];
    if (outputs.length > 0 && how.isOld)
      cleaned.left =
        `${cleaned.left ?? ""} It has files in ${output} (${listOf(outputs)}). Move them, or pass --discard.`.trim();
    const follower = [...ledger.live.values()].find((other) => other.awaited.includes(id));
    if (follower) cleaned.left ??= `Run ${labelOf(follower)} waits for it.`;
    if (cleaned.left || !how.isOld) {
      ledger.save(record);
      return cleaned;
    }
    ledger.store.delete(id);
    ledger.announce(id);
    workspaces.trash.add(workspaces.folderOf(id));
    await rm(ledger.folderOf(id).path, { recursive: true, force: true });
    return { ...cleaned, removed: [...cleaned.removed, "run"] };
  });
}

function cleanReservation(engine: Engine, claimed: Claimed, discard: boolean | undefined): Promise<Cleaned> {
  const { workspaces, settings, ledger } = engine.workshop;
  const key = nameKey(claimed.origin, claimed.name);
  const save = (): void => settings.set("reservation", key, { key: "", ...claimed });
  return inTurn(key, async () => {
    const cleaned: Cleaned = { run: claimed.name, removed: [] };
    await cleanWorktree(engine, claimed, cleaned, { isOld: true, discard }, async () => {
      await upgradeWorktree(workspaces, claimed, save);
      const worktree = new RunWorktree(workspaces, claimed, save);
      const left = worktree.exists ? await worktree.retire(await worktree.save(), undefined) : undefined;
      if (!left) await worktree.dropUnusedBranch();
      return left;
    });
    // Work that stays keeps the name, by which it can be discarded later.
    if (cleaned.left) save();
    else settings.set("reservation", key, undefined);
    await rm(ledger.folderOf(claimed.id).path, { recursive: true, force: true });
    return cleaned;
  });
}

/** `retire` saves and removes the worktree, or gives the reason why it stays. */
async function cleanWorktree(
  { workshop }: Engine,
  owner: WorktreeOwner & Pick<RunRecord, "changeSet">,
  cleaned: Cleaned,
  { isOld, discard }: { isOld: boolean; discard?: boolean },
  retire: () => Promise<string | undefined>,
): Promise<void> {
  const { worktree: tree } = owner;
  const existed = existsSync(tree.path);
  const hasRepository = existsSync(tree.repository.commonDir);
  try {
    if (discard) {
      new RunWorktree(workshop.workspaces, owner).remove();
      if (tree.linkedGitDir) await rm(tree.linkedGitDir, { recursive: true, force: true });
      Object.assign(tree, { linkedGitDir: undefined, reserved: undefined });
    } else if (hasRepository) cleaned.left = existed || tree.reserved ? await retire() : undefined;
    else if (existed) cleaned.left = `The worktree ${tree.path} stays, because its repository is gone.`;
    if (existed && !cleaned.left) cleaned.removed.push("worktree");
    if (cleaned.left || !isOld || !tree.base || !hasRepository) return;

    if (!discard && !(await hasLanded(owner))) {
      const cure = workshop.ledger.store.get(owner.id) ? "Apply it" : "Merge it";
      cleaned.left = `Its work was never applied, and is on the branch ${tree.branch}. ${cure}, or pass --discard.`;
      return;
    }
    // Unlike update-ref, this refuses a branch that is checked out.
    const git = repositoryGit(tree.repository, owner.gitEnv);
    if (await git.commitOf(`refs/heads/${tree.branch}`)) await git.bytes(["branch", "-D", tree.branch]);
    cleaned.removed.push("branch");
  } catch (error) {
    cleaned.left = `${existsSync(tree.path) ? `The worktree ${tree.path} stays` : "It stays"}: ${messageOf(error)}`;
  }
}

/** Applied by Deputy, merged by hand, or deleted by hand. A branch holds no change to a submodule's files. */
async function hasLanded({
  worktree: tree,
  gitEnv,
  changeSet,
}: WorktreeOwner & Pick<RunRecord, "changeSet">): Promise<boolean> {
  const git = readingGit(tree.repository, gitEnv, existsSync(tree.repository.root));
  const tip = await git.commitOf(`refs/heads/${tree.branch}`);
  if (!tip || (changeSet?.state === "applied" && changeSet.commit === tip)) return true;
  if (!(await isAncestor(git, tip, "HEAD"))) return false;
  const onBranch = new Set((await differences(git, tree.base ?? tip, tip)).map(({ path }) => path));
  for (const { path, tip: version } of changeSet?.files.filter(isPending) ?? [])
    if (!onBranch.has(path) && !isSameVersion(await versionAt(tree.repository.root, path), version)) return false;
  return true;
}

import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { loadUserConfig, maxAgeMsOf } from "../config/config.ts";
import type { Caller, Cleaned, CleanSettings } from "../core/api.ts";
import { DeputyError, messageOf } from "../core/errors.ts";
import { projectOf } from "../core/paths.ts";
import { labelOf } from "../core/run.ts";
import type { Variables } from "../core/variables.ts";
import { inTurn } from "../workspace/serial.ts";
import { checkoutGit, removeWorktree, repositoryGit, type Worktree } from "../workspace/worktree.ts";
import type { Engine } from "./engine.ts";
import { tipOf, withEndedRun } from "./landing.ts";
import type { RunRecord } from "./record.ts";
import { type Claimed, nameKey } from "./reservations.ts";
import { expireTimeline } from "./timeline.ts";

/** Removes finished worktrees and old runs, or one run by name. Work that was never applied goes only if it is discarded. */
export async function clean(
  engine: Engine,
  caller: Caller,
  { run, olderThanMs, discard }: CleanSettings,
): Promise<Cleaned[]> {
  const { ledger, settings, paths } = engine.workshop;
  const origin = projectOf(caller.cwd);
  const members = run === undefined ? [] : ledger.store.members(run, origin);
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
  const { ledger, settings } = engine.workshop;
  return withEndedRun(engine, id, async (record) => {
    const { worktree, name = "" } = record;
    const cleaned: Cleaned = { run: labelOf(record), removed: [] };
    if (worktree?.reserved && !how.byName) return { ...cleaned, left: isReserved(name) };
    if (worktree) await cleanWorktree(engine, record, worktree, cleaned, how);
    if (worktree && !worktree.reserved) settings.set("reservation", nameKey(record.origin, name), undefined);
    if (record.plan.rewrite !== undefined && record.changed?.length && !record.applied && !how.discard)
      cleaned.left = "Its rewrite was never applied. Apply it, or pass --discard.";
    const follower = [...ledger.live.values()].find((other) => other.awaited.includes(id));
    if (follower) cleaned.left ??= `Run ${labelOf(follower)} waits for it.`;
    if (cleaned.left || !how.isOld) {
      ledger.save(record);
      return cleaned;
    }
    ledger.store.delete(id);
    ledger.announce(id);
    await rm(ledger.folderOf(id).path, { recursive: true, force: true });
    return { ...cleaned, removed: [...cleaned.removed, "run"] };
  });
}

function cleanReservation(engine: Engine, claimed: Claimed, discard: boolean | undefined): Promise<Cleaned> {
  const key = nameKey(claimed.origin, claimed.name);
  return inTurn(key, async () => {
    const cleaned: Cleaned = { run: claimed.name, removed: [] };
    await cleanWorktree(engine, claimed, claimed.worktree, cleaned, { byName: true, isOld: true, discard });
    engine.workshop.settings.set("reservation", key, claimed.worktree.reserved ? { key: "", ...claimed } : undefined);
    return cleaned;
  });
}

async function cleanWorktree(
  { workshop }: Engine,
  owner: RunRecord | Claimed,
  tree: Worktree,
  cleaned: Cleaned,
  { byName, isOld, discard }: { byName: boolean; isOld: boolean; discard?: boolean },
): Promise<void> {
  const existed = existsSync(tree.path);
  const hasRepository = existsSync(tree.repository.commonDir);
  try {
    if (discard) {
      await removeWorktree(tree, tree.gitDir);
      Object.assign(tree, { gitDir: undefined, reserved: undefined });
    } else if (hasRepository) cleaned.left = await workshop.workspaces.retire(owner, tree, byName);
    else if (existed) cleaned.left = `The worktree ${tree.path} stays, because its repository is gone.`;
    if (existed && !cleaned.left) cleaned.removed.push("worktree");
    if (cleaned.left || !isOld || !tree.base || !hasRepository) return;

    if (!discard && !(await hasLanded(tree, owner.gitEnv))) {
      cleaned.left = `Its work was never applied, and is on the branch ${tree.branch}. Apply it, or pass --discard.`;
      return;
    }
    // Unlike update-ref, this refuses a branch that is checked out.
    const git = repositoryGit(tree, owner.gitEnv);
    if (await git.commitOf(`refs/heads/${tree.branch}`)) await git.bytes(["branch", "-D", tree.branch]);
    cleaned.removed.push("branch");
  } catch (error) {
    cleaned.left = `${existsSync(tree.path) ? `The worktree ${tree.path} stays` : "It stays"}: ${messageOf(error)}`;
  }
}

/** Applied by Deputy, merged by hand, or deleted by hand. */
async function hasLanded(tree: Worktree, env: Variables): Promise<boolean> {
  const git = existsSync(tree.repository.root) ? checkoutGit(tree.repository, env) : repositoryGit(tree, env);
  const tip = await tipOf(tree, git);
  if (!tip || tip === tree.applied || !(await git.commitOf(`refs/heads/${tree.branch}`))) return true;
  return (await git.maybe(["merge-base", "--is-ancestor", tip, "HEAD"])) !== undefined;
}

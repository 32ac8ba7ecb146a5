import { join } from "node:path";
import { realFolder } from "../config/whereabouts.ts";
import type { Landing } from "../core/api.ts";
import { DeputyError } from "../core/errors.ts";
import { labelOf, type Outcome } from "../core/run.ts";
import { privateRepository } from "../workspace/checkpoint.ts";
import { type Git, readable } from "../workspace/git.ts";
import { inTurn } from "../workspace/serial.ts";
import { transplant } from "../workspace/transplant.ts";
import { changeOf, type Difference, differences, reversed, treeOf } from "../workspace/trees.ts";
import { checkoutGit, repositoryGit, type Worktree } from "../workspace/worktree.ts";
import type { Engine } from "./engine.ts";
import type { RunRecord } from "./record.ts";
import { withRewrites } from "./rewrites.ts";

const PATCH = ["diff-tree", "-p", "--binary", "--find-renames", "--no-color", "--no-ext-diff", "--no-textconv"];

function requireOutcome(record: RunRecord): Outcome {
  if (record.status.state === "ended") return record.status.verdict.outcome;
  throw new DeputyError(`Run ${labelOf(record)} has not ended. Wait for it, or cancel it.`);
}

/** One thing at a time happens to an ended run: an apply, an undo, a clean or a resume. */
export function withEndedRun<T>(engine: Engine, id: string, work: (record: RunRecord) => Promise<T>): Promise<T> {
  return inTurn(`run ${id}`, async () => {
    const record = engine.workshop.ledger.get(id);
    requireOutcome(record);
    return await work(record);
  });
}

/** The runs of a batch that count: to be shown or applied, one must be done. Their texts are left in the store. */
function sortOut({ workshop }: Engine, ids: string[], onlyDone: boolean): { rewrites: Rewrite[]; others: string[] } {
  const [rewrites, others]: [Rewrite[], string[]] = [[], []];
  for (const id of ids) {
    const record = workshop.ledger.get(id);
    const { plan, gitEnv, applied, changed } = record;
    const isDone = requireOutcome(record) === "done";
    if (plan.rewrite === undefined && (isDone || !onlyDone)) others.push(id);
    else if (isDone && changed?.length) rewrites.push({ id, plan, gitEnv, applied });
  }
  return { rewrites, others };
}

type Rewrite = Pick<RunRecord, "id" | "plan" | "gitEnv" | "applied">;

export async function diffAll(engine: Engine, ids: string[], isBatch: boolean): Promise<Buffer> {
  const { rewrites, others } = sortOut(engine, ids, isBatch);
  const patches: Buffer[] = [];
  for (const id of others) patches.push(await withEndedRun(engine, id, (record) => diffOf(engine, record)));
  if (rewrites.length === 0) return Buffer.concat(patches);
  return await withRewrites(engine.workshop.ledger, rewrites, async (git, changes) => {
    const trees = (["from", "to"] as const).map((side) =>
      treeOf(
        git,
        changes.map((change) => [change.path, change[side]]),
      ),
    );
    return Buffer.concat([...patches, await git.bytes([...PATCH, ...(await Promise.all(trees))])]);
  });
}

/** Rewrites land all together or not at all. Other runs land one by one, each whole or not at all. */
export async function landAll(
  engine: Engine,
  ids: string[],
  isBatch: boolean,
  direction: "apply" | "undo",
): Promise<Landing> {
  const { ledger } = engine.workshop;
  const applies = direction === "apply";
  const { rewrites, others } = sortOut(engine, applies ? ids : ids.toReversed(), isBatch && applies);
  const landings: Landing[] = [];
  for (const id of others) landings.push(await withEndedRun(engine, id, (record) => land(engine, record, direction)));
  const due = rewrites.filter(({ applied = false }) => applied !== applies);
  if (due.length > 0) {
    const landing = await withRewrites(ledger, due, (git, changes) =>
      move(engine, git, applies ? changes : reversed(changes), applies),
    );
    for (const { id } of landing.conflicts.length === 0 ? due : [])
      ledger.save(Object.assign(ledger.get(id), { applied: applies }));
    landings.push(landing);
  }
  return {
    changed: landings.flatMap(({ changed }) => changed),
    conflicts: landings.flatMap(({ conflicts }) => conflicts),
  };
}

/** The branch may have been given more commits by hand. */
export async function tipOf(tree: Worktree, git: Git): Promise<string | undefined> {
  return tree.base && ((await git.commitOf(`refs/heads/${tree.branch}`)) ?? tree.saved);
}

async function diffOf({ workshop }: Engine, { id, worktree, saved, plan, gitEnv }: RunRecord): Promise<Buffer> {
  const tip = worktree && (await tipOf(worktree, repositoryGit(worktree, gitEnv)));
  if (worktree?.base && tip) return await repositoryGit(worktree, gitEnv).bytes([...PATCH, worktree.base, tip]);
  const { path, changes } = workshop.ledger.folderOf(id);
  return saved && plan.scope
    ? await privateRepository(changes, path, gitEnv).bytes([...PATCH, saved.from, saved.to])
    : Buffer.alloc(0);
}

/** `apply` brings a worktree's changes into the caller's checkout, or redoes an undo. `undo` takes either back. */
async function land(engine: Engine, record: RunRecord, direction: "apply" | "undo"): Promise<Landing> {
  const { ledger, workspaces } = engine.workshop;
  const { worktree, gitEnv } = record;
  realFolder(worktree?.repository.root ?? record.plan.cwd);
  let landing: Landing = { changed: [], conflicts: [] };

  if (worktree?.base) {
    // A worktree that was left, or is reserved, may have been worked in since.
    if (worktree.gitDir) await workspaces.retire(record, worktree, false);
    const git = checkoutGit(worktree.repository, gitEnv);
    const { base, applied = base } = worktree;
    const target = direction === "apply" ? await tipOf(worktree, git) : base;
    if (!applied || !target) return landing;
    landing = await move(engine, git, await differences(git, applied, target), true);
    if (landing.conflicts.length === 0) worktree.applied = target;
  } else if (record.changed === undefined && !record.saved) {
    throw new DeputyError(`The changes of run ${labelOf(record)} could not be recorded. Its warnings say why.`);
  } else if ((direction === "apply") === Boolean(record.undone)) {
    const saved = await workspaces.savedChangesOf(record);
    if (!saved) return landing;
    const changes = direction === "apply" ? saved.changes : reversed(saved.changes);
    landing = await move(engine, saved.git, changes, direction === "apply");
    if (landing.conflicts.length === 0) record.undone = direction === "undo";
  }
  ledger.save(record);
  return landing;
}

export function move(engine: Engine, git: Git, changes: Difference[], merge: boolean): Promise<Landing> {
  return inTurn(`folder ${git.cwd}`, async () => {
    const writer = engine.turns.workingOn(changes.map(({ path }) => join(git.cwd, readable(path))));
    if (writer) throw new DeputyError(`Run ${labelOf(writer)} is working on these files. Wait for it, or cancel it.`);
    const result = await transplant(git, changes, merge);
    return "conflicts" in result
      ? { changed: [], ...result }
      : { changed: result.written.map(changeOf), conflicts: [] };
  });
}

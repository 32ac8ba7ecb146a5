import { join } from "node:path";
import { realFolder } from "../config/whereabouts.ts";
import type { Landing } from "../core/api.ts";
import { DeputyError } from "../core/errors.ts";
import { labelOf, type Outcome } from "../core/run.ts";
import { borrowing, privateRepository } from "../workspace/checkpoint.ts";
import { type Git, readable } from "../workspace/git.ts";
import { inTurn } from "../workspace/serial.ts";
import { transplant } from "../workspace/transplant.ts";
import { changeOf, type Difference, differences, reversed, treeOf } from "../workspace/trees.ts";
import { checkoutGit, repositoryGit, type Worktree } from "../workspace/worktree.ts";
import type { Engine } from "./engine.ts";
import type { RunRecord } from "./record.ts";
import { withRewrites } from "./rewrites.ts";

const PATCH = ["diff-tree", "-p", "--binary", "--find-renames", "--no-color", "--no-ext-diff", "--no-textconv"];
/** Git looks for each object in the repository of one run after another. */
const MOST_AT_ONCE = 200;

function requireOutcome(record: RunRecord): Outcome {
  if (record.status.state === "ended") return record.status.verdict.outcome;
  throw new DeputyError(`Run ${labelOf(record)} has not ended. Wait for it, or cancel it.`);
}

/** One thing at a time happens to an ended run: an apply, an undo, a clean or a resume. */
export function withEndedRun<T>(engine: Engine, id: string, work: (record: RunRecord) => Promise<T>): Promise<T> {
  return withEndedRuns(engine, [id], ([record]) => work(record as RunRecord));
}

function withEndedRuns<T>(engine: Engine, ids: string[], work: (records: RunRecord[]) => Promise<T>): Promise<T> {
  return inTurn(
    ids.map((id) => `run ${id}`),
    async () => await work(ids.map((id) => engine.workshop.ledger.get(id)).filter(requireOutcome)),
  );
}

/** The runs that count, by kind. In a batch that is shown or applied, and for a rewrite, those that are done. */
function sortOut(records: RunRecord[], onlyDone: boolean): Record<"rewrites" | "apart" | "inPlace", RunRecord[]> {
  const isDone = (record: RunRecord): boolean => requireOutcome(record) === "done";
  const others = records.filter((record) => record.plan.rewrite === undefined && (isDone(record) || !onlyDone));
  return {
    rewrites: records.filter((record) => record.plan.rewrite !== undefined && isDone(record) && record.changed?.length),
    apart: others.filter(({ worktree }) => worktree?.base),
    inPlace: others.filter(({ worktree }) => !worktree?.base),
  };
}

/** Neighbours that changed different files of one folder, which git can take together. */
function groupsOf({ workshop }: Engine, records: RunRecord[]): { git: Git; runs: RunRecord[] }[] {
  const groups: { runs: [RunRecord, ...RunRecord[]]; paths: Set<string> }[] = [];
  for (const record of records.filter(({ saved }) => saved?.length)) {
    const paths = new Set(record.saved?.map(({ path }) => path));
    const last = groups.at(-1);
    if (
      last?.runs[0].plan.cwd === record.plan.cwd &&
      last.runs.length < MOST_AT_ONCE &&
      paths.isDisjointFrom(last.paths)
    ) {
      last.runs.push(record);
      for (const path of paths) last.paths.add(path);
    } else groups.push({ runs: [record], paths });
  }
  return groups.map(({ runs }) => {
    const [own = "", ...others] = runs.map(({ id }) => workshop.ledger.folderOf(id).changes);
    return { runs, git: borrowing(privateRepository(own, runs[0].plan.cwd, runs[0].gitEnv), others) };
  });
}

const savedBy = (runs: RunRecord[]): Difference[] => runs.flatMap(({ saved = [] }) => saved);

async function patchOf(git: Git, changes: Difference[]): Promise<Buffer> {
  const trees = (["from", "to"] as const).map((side) =>
    treeOf(
      git,
      changes.map((change) => [change.path, change[side]]),
    ),
  );
  return await git.bytes([...PATCH, ...(await Promise.all(trees))]);
}

export function diffAll(engine: Engine, ids: string[], isBatch: boolean): Promise<Buffer> {
  const { ledger } = engine.workshop;
  return withEndedRuns(engine, ids, async (records) => {
    const { rewrites, apart, inPlace } = sortOut(records, isBatch);
    const patches: Buffer[] = [];
    for (const { worktree, gitEnv } of apart) {
      const git = repositoryGit(worktree as Worktree, gitEnv);
      patches.push(await git.bytes([...PATCH, worktree?.base ?? "", (await tipOf(worktree as Worktree, git)) ?? ""]));
    }
    // The folder that they worked in may be gone.
    for (const { git, runs } of groupsOf(engine, inPlace))
      patches.push(
        await patchOf(git.with({ GIT_WORK_TREE: "." }, ledger.folderOf(runs[0]?.id ?? "").path), savedBy(runs)),
      );
    if (rewrites.length > 0) patches.push(await withRewrites(ledger, rewrites, patchOf));
    return Buffer.concat(patches);
  });
}

/**
 * `apply` brings a worktree's changes or a rewrite into the caller's checkout, or redoes an undo. `undo` takes any of them
 * back. Rewrites land all together or not at all. Each other run lands whole or not at all.
 */
export function landAll(
  engine: Engine,
  ids: string[],
  isBatch: boolean,
  direction: "apply" | "undo",
): Promise<Landing> {
  const applies = direction === "apply";
  return withEndedRuns(engine, applies ? ids : ids.toReversed(), async (records) => {
    const { rewrites, apart, inPlace } = sortOut(records, isBatch && applies);
    for (const folder of new Set(inPlace.map(({ plan }) => plan.cwd))) realFolder(folder);
    const untracked = inPlace.find(({ changed, saved }) => !changed && !saved);
    if (untracked)
      throw new DeputyError(`The changes of run ${labelOf(untracked)} could not be recorded. Its warnings say why.`);

    const landings: Landing[] = [];
    for (const record of apart) landings.push(await landBranch(engine, record, record.worktree as Worktree, applies));
    for (const { git, runs } of groupsOf(
      engine,
      inPlace.filter(({ undone = false }) => undone === applies),
    ))
      landings.push(await landInPlace(engine, git, runs, applies));
    const due = rewrites.filter(({ applied = false }) => applied !== applies);
    if (due.length > 0) landings.push(await landRewrites(engine, due, applies));
    return {
      changed: landings.flatMap(({ changed }) => changed),
      conflicts: landings.flatMap(({ conflicts }) => conflicts),
    };
  });
}

/** The branch may have been given more commits by hand. */
export async function tipOf(tree: Worktree, git: Git): Promise<string | undefined> {
  return tree.base && ((await git.commitOf(`refs/heads/${tree.branch}`)) ?? tree.saved);
}

async function landBranch(engine: Engine, record: RunRecord, worktree: Worktree, applies: boolean): Promise<Landing> {
  realFolder(worktree.repository.root);
  // A worktree that was left, or is reserved, may have been worked in since.
  if (worktree.gitDir) await engine.workshop.workspaces.retire(record, worktree, false);
  const git = checkoutGit(worktree.repository, record.gitEnv);
  const { base, applied = base } = worktree;
  const target = applies ? await tipOf(worktree, git) : base;
  if (!applied || !target) return { changed: [], conflicts: [] };
  const landing = await move(engine, git, await differences(git, applied, target), true);
  if (landing.conflicts.length === 0) worktree.applied = target;
  engine.workshop.ledger.save(record);
  return landing;
}

/** The runs that have a conflict are left out, and the rest land. */
async function landInPlace(engine: Engine, git: Git, runs: RunRecord[], applies: boolean): Promise<Landing> {
  const landing = await move(engine, git, applies ? savedBy(runs) : reversed(savedBy(runs)), applies);
  const conflicts = new Set(landing.conflicts);
  const clean = runs.filter(({ saved }) => !saved?.some(({ path }) => conflicts.has(readable(path))));
  if (conflicts.size === 0)
    for (const record of runs) engine.workshop.ledger.save(Object.assign(record, { undone: !applies }));
  if (clean.length === runs.length || clean.length === 0) return landing;
  const rest = await landInPlace(engine, git, clean, applies);
  return { changed: rest.changed, conflicts: [...conflicts, ...rest.conflicts] };
}

async function landRewrites(engine: Engine, runs: RunRecord[], applies: boolean): Promise<Landing> {
  const { ledger } = engine.workshop;
  const landing = await withRewrites(ledger, runs, (git, changes) =>
    move(engine, git, applies ? changes : reversed(changes), applies),
  );
  if (landing.conflicts.length === 0)
    for (const record of runs) ledger.save(Object.assign(record, { applied: applies }));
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

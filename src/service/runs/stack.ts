import { DeputyError } from "../../core/errors.ts";
import { labelOf } from "../../core/run/run.ts";
import { formatList } from "../../core/text/text.ts";
import { projectOf } from "../../system/locations.ts";
import type { Git } from "../../workspace/git/git.ts";
import type { RunRecord } from "./record.ts";
import type { Runs } from "./runs.ts";

const isWriter = ({ plan }: RunRecord): boolean => plan.scope !== undefined || plan.rewrite !== undefined;
export const hasUnapplied = ({ changeSet, changed }: RunRecord): boolean =>
  Boolean(changed?.length) && changeSet?.state !== "applied";

/** A writer in place, or one with `--files`, lands by itself when it is done. */
function mayLeaveWork(record: RunRecord): boolean {
  const waitsForApply = record.worktree !== undefined || record.plan.rewrite !== undefined;
  if (record.worktree?.reserved) return true;
  return record.status.state === "ended"
    ? hasUnapplied(record) && (waitsForApply || record.changeSet?.state === "unapplied")
    : waitsForApply;
}

/** The writers whose unapplied work a new run in `cwd` builds on. A reader passes on what it builds on itself. */
export function stackOf(earlier: RunRecord[], base: RunRecord | undefined, cwd: string): string[] | undefined {
  const isHere = ({ plan }: RunRecord): boolean => projectOf(plan.cwd) === projectOf(cwd);
  if (base && !isHere(base))
    throw new DeputyError(`Run ${labelOf(base)} worked in another project, so it cannot be the base.`);
  // A reservation is an experiment, and the next one seldom wants its files.
  const sources = [
    ...(base ? [base] : []),
    ...earlier.filter((record) => isHere(record) && !record.worktree?.reserved),
  ];
  const ids = sources.flatMap((record) => {
    const { plan, progress, status } = record;
    if (plan.flow) return status.state !== "ended" || progress.flow?.writers.length ? record.id : [];
    return isWriter(record) && mayLeaveWork(record) ? record.id : (plan.stack ?? []);
  });
  return ids.length > 0 ? [...new Set(ids)] : undefined;
}

/** A parent that names no folder may mean its own project or that of the earlier work, and a guess would go unnoticed. */
export function requireFolderAfter(earlier: RunRecord[], cwd: string): void {
  const elsewhere = earlier.find(
    (one) => isWriter(one) && mayLeaveWork(one) && projectOf(one.plan.cwd) !== projectOf(cwd),
  );
  if (elsewhere)
    throw new DeputyError(
      `Run ${labelOf(elsewhere)} works in another project. Set cwd to ${elsewhere.plan.cwd} to get its files, or to ${cwd} to get only its answer.`,
    );
}

/** The run that `--base` names by its branch, its id or its name. A revision of the same name wins. */
export async function baseRunOf(
  runs: Runs,
  base: string,
  origin: string,
  git: () => Git,
): Promise<RunRecord | undefined> {
  const ofBranch = runs.lookUp(/^deputy\/(\w+)(?:\+\d+)?$/.exec(base)?.[1] ?? "");
  const named = runs.lookUp(base) ?? runs.lookUp(runs.store.idByName(base, origin) ?? "");
  return ofBranch ?? (named && !(await git().commitOf(base)) ? named : undefined);
}

/** The runs, each after those that it is stacked on. A contest stands for its winner, and a flow for its writers. */
export function withSources(runs: Runs, ids: string[], seen = new Set<string>()): string[] {
  return ids.flatMap((id) => {
    const record = seen.has(id) ? undefined : runs.lookUp(id);
    seen.add(id);
    if (record?.plan.contest) return withSources(runs, [record.progress.won?.winner ?? []].flat(), seen);
    if (record?.plan.flow) return withSources(runs, record.progress.flow?.writers ?? [], seen);
    return record ? [...withSources(runs, record.worktree?.stacked?.runs ?? passedOnBy(record), seen), id] : [];
  });
}

/** A writer that has changed nothing has no branch, and stands for the work that it started from. */
export function passedOnBy({ worktree, plan, status }: RunRecord): string[] {
  const isEmpty = plan.scope && worktree && !worktree.stacked && !worktree.reserved;
  return isEmpty && status.state === "ended" && status.verdict.outcome === "done" ? (plan.stack ?? []) : [];
}

/** Whether `record` started from the work of `source` as it is now. Undefined if it did not start from it. */
export function isBuiltOnLatest({ worktree }: RunRecord, source: RunRecord): boolean | undefined {
  const attempt = worktree?.stacked?.attempts?.[source.id];
  return attempt === undefined ? undefined : attempt === source.attempt;
}

/** Says which of the work that a run comes after is not in its files, because it works in place. */
export function describeLackingWork(runs: Runs, { plan, worktree, attempt }: RunRecord): string | undefined {
  if (!plan.scope || attempt > 1 || (worktree && !worktree.reserved)) return undefined;
  const lacking = withSources(runs, plan.stack ?? [])
    .map((id) => runs.get(id))
    .filter(hasUnapplied);
  const files = lacking.flatMap(({ changed = [] }) => changed.map(({ path }) => path));
  if (lacking.length === 0) return undefined;
  return `The changes of ${formatList(lacking.map(labelOf))} are not applied, so the files here lack them: ${formatList([...new Set(files)])}`;
}

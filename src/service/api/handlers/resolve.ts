import { relative } from "node:path";
import { DeputyError } from "../../../core/errors.ts";
import type { HeldBack } from "../../../core/protocol/landing.ts";
import { asData } from "../../../core/run/plan.ts";
import { labelOf } from "../../../core/run/run.ts";
import { clip, formatList, shellQuote } from "../../../core/text/text.ts";
import { withEndedRun } from "../../landing/ended-runs.ts";
import { readApplied } from "../../landing/land.ts";
import type { RunRecord } from "../../runs/record.ts";
import { type ReopenParts, reopen } from "../../runs/reopen.ts";
import type { Runs } from "../../runs/runs.ts";
import { changedIdsOf, type Handler } from "../call.ts";

const RECENT_RUNS = 100;
const MAX_OTHER_TASKS = 5;

export const resolve: Handler<"resolve", keyof ReopenParts | "workspaces"> = async (
  parts,
  { key, heldBack, others },
  { caller, origin },
) => {
  const { runs, workspaces, lifecycle } = parts;
  const record = runs.get(heldBack.run);
  if (record.handled.includes(key)) return lifecycle.view(record);
  if (record.plan.rewrite !== undefined)
    throw new DeputyError("A rewrite has no tools to resolve a conflict with. Give the same deputy map command again.");

  // A writer with --files is brought up to date by any resume.
  const conflicts = await withEndedRun(runs, record.id, async (ended) => {
    if (!ended.worktree) return heldBack.files ?? [];
    return await workspaces
      .useWorktree(ended, async (workspace) =>
        workspace.rebase((await readApplied(workspaces, ended, await workspace.changes())).changeSet),
      )
      .finally(() => workspaces.tidy(ended));
  });
  const text = requestTo(runs, heldBack, conflicts, landedBeside(runs, record, changedIdsOf(runs, others, origin)));
  const verify = [
    ...new Set([...record.plan.verify, ...(heldBack.command ? [commandFrom(record.plan.cwd, heldBack)] : [])]),
  ];
  await reopen(parts, caller, { id: record.id, key, cause: "resume", waitsForApply: true }, { text, verify });
  return lifecycle.view(runs.get(record.id));
};

/** The failed check, as a command for the run's own folder. */
function commandFrom(folder: string, { command = "", cwd = folder }: HeldBack): string {
  return cwd === folder ? command : `cd ${shellQuote(`./${relative(folder, cwd)}`)} || exit; ${command}`;
}

/** The applied runs that the worker should know of: first those that changed the same files. */
function landedBeside(runs: Runs, record: RunRecord, others: string[]): RunRecord[] {
  const own = new Set(record.changeSet?.files.map(({ path }) => path));
  const overlaps = ({ changeSet }: RunRecord): boolean =>
    changeSet?.root === record.changeSet?.root && Boolean(changeSet?.files.some(({ path }) => own.has(path)));
  const named = others.map((id) => runs.get(id));
  const recent = runs.store.ended(RECENT_RUNS).filter(({ progress }) => progress.lastEventAt > record.createdAt);
  const all = [...[...named, ...recent.reverse()].filter(overlaps), ...named];
  const applied = all.filter(({ id, changeSet }) => id !== record.id && changeSet?.state === "applied");
  return [...new Map(applied.map((one) => [one.id, one])).values()].slice(0, MAX_OTHER_TASKS);
}

function requestTo(
  runs: Runs,
  { command, detail, unmarkable = [] }: HeldBack,
  conflicts: string[],
  others: RunRecord[],
): string {
  return [
    "The project has changed since you began, and your changes could not land. Your files now hold the project as it is, with your changes on top.",
    conflicts.length > 0 &&
      `These conflict: ${formatList(conflicts, 50)}. Resolve each part between \`<<<<<<< checkout\` and \`>>>>>>> worker\`, and remove the markers.`,
    unmarkable.some((path) => !conflicts.includes(path)) &&
      `These were changed by both sides and cannot be merged, so they have your version: ${formatList(unmarkable.filter((path) => !conflicts.includes(path)))}`,
    command && `With both sets of changes, \`${command}\` fails:\n${asData("output", {}, detail)}`,
    ...others.map((other) => asData("landed-task", { run: labelOf(other) }, clip(runs.store.task(other.id), 1500))),
    "Keep what the other changes were for, as well as what your own task asks. Then give your whole result again.",
  ]
    .filter(Boolean)
    .join("\n\n");
}

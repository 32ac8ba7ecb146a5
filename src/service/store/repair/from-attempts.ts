import { cpSync, existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { configPathsOf } from "../../../config/config-paths.ts";
import { draftPlan, modelsByAgent } from "../../../config/planning.ts";
import type { Plan } from "../../../core/run/plan.ts";
import { ANSWER_FILE, type EndedRun } from "../../../core/run/run.ts";
import { formatList } from "../../../core/text/text.ts";
import { projectOf, type StatePaths } from "../../../system/locations.ts";
import { USUAL_PATH } from "../../../system/programs.ts";
import type { Worktree } from "../../../workspace/git/branch.ts";
import { groupIdOf } from "../../groups/group-id.ts";
import { newRecord, type RunRecord } from "../../runs/record.ts";
import { reduce } from "../../runs/reducer.ts";
import { worktreeFor } from "../../workspaces/plan-worktree.ts";
import type { RunFolder, SavedRun } from "../run-folder.ts";

const RECOVERED = "The run was recovered without its settings";

/** What the events and attempts tell of a run whose folder has no record, as those of the first release have none. */
export function runFromAttempts(paths: StatePaths, folder: RunFolder): SavedRun | undefined {
  try {
    const events = folder.recoverEvents(0);
    const last = events.findLast((event) => event.type === "ended");
    if (!last) return undefined;
    const run: EndedRun = JSON.parse(readFileSync(join(folder.path, `attempt-${last.attempt}.json`), "utf8"));
    const { id, name, task, cwd, outcome, endReason, error, changed = [] } = run;
    const gitEnv = { HOME: homedir(), PATH: USUAL_PATH };
    const worktree = branchOf(paths, run);
    const plan = planFor(paths, run, gitEnv, !worktree);
    const origin = projectOf(cwd);
    const isLost = !worktree && changed.length > 0;
    const fresh = newRecord({
      ...{ id, name, origin, plan, gitEnv, worktree, variables: {}, caller: "" },
      group: run.batch && groupIdOf(origin, run.batch),
      batch: run.batch ? { name: run.batch, file: run.file ?? id } : undefined,
      changed: isLost ? undefined : changed,
      changeSet: worktree && { root: worktree.repository.root, files: [], state: "unapplied" },
      createdAt: Date.parse(run.createdAt),
    });

    // Its answer may be the only copy of the new file, and a clean keeps outputs.
    if (run.isRewrite && changed.length > 0) cpSync(join(folder.path, ANSWER_FILE), join(folder.output, ANSWER_FILE));
    const lost = `Deputy can no longer diff, apply or undo its changes to ${formatList(changed.map(({ path }) => path))}.`;
    const replayed = events.reduce(reduce, fresh);
    const warnings = [
      ...replayed.progress.warnings,
      `${RECOVERED}${worktree ? "" : ", so a resume can only read"}.`,
      ...(isLost ? [run.branch ? `${lost} They are on the branch ${run.branch}.` : lost] : []),
    ];
    const record: RunRecord = {
      ...replayed,
      progress: { ...replayed.progress, runningSince: undefined, warnings },
      status: { state: "ended", verdict: { outcome, endReason, error }, endedAt: last.at },
    };
    return { record, input: { key: id, task, attachments: [] } };
  } catch (error) {
    console.error(`Cannot recover the run in ${folder.path}:`, error);
    return undefined;
  }
}

/** What the run was allowed to write is unknown, so only in a worktree does it get its agent's tools. */
function planFor({ agentDir, state }: StatePaths, run: EndedRun, env: { HOME: string }, readOnly: boolean): Plan {
  const where = configPathsOf(agentDir, { id: "", cwd: existsSync(run.cwd) ? run.cwd : state, env });
  const agent = modelsByAgent(where).find(({ name }) => name === run.agent)?.name;
  const { plan } = draftPlan(where, { agent, readOnly, remote: false });
  return { ...plan, agent: run.agent, cwd: run.cwd, chain: [{ model: run.model, login: [] }] };
}

/** A worktree that is still there may hold work that its branch lacks, so it is left alone. */
function branchOf(paths: StatePaths, { id, cwd, base }: EndedRun): Worktree | undefined {
  const root = projectOf(cwd);
  const gitDir = join(root, ".git");
  const worktree = worktreeFor(paths, id, { root, gitDir, commonDir: gitDir, hooks: join(gitDir, "hooks") });
  const isUsable = base && existsSync(join(gitDir, "objects")) && !existsSync(worktree.path);
  return isUsable ? { ...worktree, base, saved: base } : undefined;
}

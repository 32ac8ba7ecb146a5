import type { RunPaths } from "../../core/protocol/workspace.ts";
import { asData } from "../../core/run/plan.ts";
import { labelOf } from "../../core/run/run.ts";
import { clip, formatList } from "../../core/text/text.ts";
import { installStepsFor } from "../../workspace/changes/installs.ts";
import { mergeForWorker } from "../../workspace/changes/merge.ts";
import { patchOf } from "../../workspace/changes/patch.ts";
import { isSameVersion } from "../../workspace/changes/versions.ts";
import { overwrite } from "../../workspace/changes/write-files.ts";
import { moveBranch, STACKED_WORK, type Worktree } from "../../workspace/git/branch.ts";
import { Git, readable } from "../../workspace/git/git.ts";
import type { Changed } from "../landing/land.ts";
import { type MergedRun, mergeRuns } from "../landing/rehearsal.ts";
import type { RunRecord } from "../runs/record.ts";
import { isBuiltOnLatest, withSources } from "../runs/stack.ts";
import type { WorkspaceContext } from "./context.ts";
import type { RunWorktree } from "./run-worktree.ts";
import { encryptSecretFiles } from "./secret-files.ts";

const MAX_PATCH_CHARS = 50_000;

/** Brings the unapplied work of earlier runs into a new worktree. */
export class StackedWork {
  /** The runs whose work is in the worktree, and those whose work conflicts with that. */
  #merged: MergedRun[] = [];
  #conflicting: MergedRun[] = [];
  /** The conflicting files that cannot hold markers, and the runs that no longer exist. */
  readonly #leftOut = new Set<string>();
  #gone: string[] = [];
  readonly #context: WorkspaceContext;
  readonly #record: RunRecord;
  readonly #paths: RunPaths;
  readonly #worktree: RunWorktree;

  constructor(context: WorkspaceContext, record: RunRecord, paths: RunPaths, worktree: RunWorktree) {
    this.#context = context;
    this.#record = record;
    this.#paths = paths;
    this.#worktree = worktree;
  }

  /**
   * Moves the base of `tree` to a commit that has the earlier runs' work. Work that conflicts becomes a writer's own, to
   * resolve. Returns what the worker must be told.
   */
  async addTo(tree: Worktree, mask: (text: string) => string): Promise<string[]> {
    const { id, plan, gitEnv } = this.#record;
    const { scope } = this.#paths;
    const { files, git } = this.#worktree;
    const before = await files.list();
    await this.#merge(plan.stack ?? []);
    const { commit } = await this.#worktree.collect(undefined, undefined, STACKED_WORK + labelsOf(this.#merged));
    files.copy.adopt(before, await files.list());
    await git.moveHeadTo(commit, this.#context.runs.folderOf(id).versions);
    files.contents.start = commit;
    const ofConflicts = scope ? await this.#writeConflicts() : await this.#patches(mask);
    await moveBranch(tree, commit, gitEnv);
    const installs = [...this.#merged, ...(scope ? this.#conflicting : [])].flatMap(({ record }) =>
      installStepsFor(record.changeSet, this.#context.runs.folderOf(record.id).versions),
    );
    tree.stacked = {
      runs: this.#merged.map(({ record }) => record.id),
      on: tree.base ?? commit,
      attempts: Object.fromEntries(
        [...this.#merged, ...this.#conflicting].map(({ record }) => [record.id, record.attempt]),
      ),
      absorbed: scope && this.#conflicting.map(({ record }) => record.id),
      installs: [...new Map(installs.map((install) => [JSON.stringify(install), install])).values()],
    };
    tree.base = commit;
    return [...this.#describeMerged(!scope && !plan.remote), ...ofConflicts];
  }

  warnings(): string[] {
    return [
      this.#gone.length > 0 &&
        `The work of ${formatList(this.#gone)} is here only if it was applied, because the run has been deleted.`,
      this.#conflicting.length > 0 &&
        `The changes of ${labelsOf(this.#conflicting)} conflict with the other files that this run starts from.`,
      this.#leftOut.size > 0 &&
        `The changes to these files cannot be merged, and are left out: ${formatList([...this.#leftOut], 50)}.`,
    ].filter((warning) => warning !== false);
  }

  async #merge(ids: string[]): Promise<void> {
    const context = this.#context;
    const { runs } = context;
    // The user may have gone on working in a worktree that has stayed.
    for (const source of withSources(runs, ids).map((id) => runs.get(id)))
      if (source.status.state === "ended") await context.changesOf(source);
    const records = withSources(runs, ids).map((id) => runs.get(id));
    const isAbsorbed = (source: RunRecord): boolean =>
      records.some((other) => other.worktree?.stacked?.absorbed?.includes(source.id) && isBuiltOnLatest(other, source));
    const sources = records.filter((record): record is Changed => Boolean(record.changeSet) && !isAbsorbed(record));
    const all = await mergeRuns(context, { project: this.#paths.root, folder: this.#worktree.files.path }, sources, {
      keepsOut: true,
    });
    for (const { id, changeSet } of sources) encryptSecretFiles(changeSet, runs.folderOf(id).versions);
    this.#merged = all.filter(({ written, edits }) => written && edits.length > 0);
    this.#conflicting = all.filter(({ written }) => !written);
    this.#gone = ids.filter((id) => !runs.lookUp(id));
  }

  /** Writes the conflicting work too, with markers. Returns what a writer is told of it. */
  async #writeConflicts(): Promise<string[]> {
    const folder = this.#worktree.files.path;
    const paths = new Set<string>();
    for (const { record, edits } of this.#conflicting)
      for (const edit of edits) {
        const found = await edit.store.add(folder, edit.path);
        const merged = await mergeForWorker(edit, found, new Git(this.#paths.root, record.gitEnv));
        if (merged?.isClean === false) paths.add(readable(edit.path));
        if (merged || [edit.from, edit.to].some((one) => isSameVersion(found, one)))
          await overwrite(folder, [{ ...edit, to: merged?.version ?? edit.to }]);
        else this.#leftOut.add(readable(edit.path));
      }
    const toResolve = `First resolve each part between \`<<<<<<< checkout\` and \`>>>>>>> worker\`, and keep what both sides are for, in: ${formatList([...paths], 50)}`;
    return [...this.warnings(), ...(paths.size > 0 ? [toResolve] : [])];
  }

  /** What a reader is told of the conflicting work. */
  async #patches(mask: (text: string) => string): Promise<string[]> {
    const notes: string[] = [];
    for (const { record, edits } of this.#conflicting) {
      const patch = clip(mask(String(await patchOf(edits, record.gitEnv))), MAX_PATCH_CHARS);
      notes.push(
        `The changes of ${labelOf(record)} conflict with the rest, so they are not in your files:\n${asData("patch", {}, patch)}`,
      );
    }
    return notes;
  }

  #describeMerged(isReader: boolean): string[] {
    const files = new Set(this.#merged.flatMap(({ edits }) => edits.map(({ path }) => readable(path))));
    const where = isReader ? "`git diff HEAD` shows them, and nothing else" : "They are the last commit";
    return files.size > 0
      ? [`Your files have the changes of ${labelsOf(this.#merged)}, to ${formatList([...files])}. ${where}.`]
      : [];
  }
}

const labelsOf = (sources: MergedRun[]): string => formatList(sources.map(({ record }) => labelOf(record)));

import { join } from "node:path";
import { messageOf } from "../../core/errors.ts";
import { type Scope, scopeMatcher } from "../../core/scope.ts";
import { listOf } from "../../core/text.ts";
import { statsOf } from "../../workspace/files.ts";
import { Generated } from "../../workspace/generated.ts";
import { readable } from "../../workspace/git.ts";
import { storeDifferences } from "../../workspace/trees.ts";
import type { Difference } from "../../workspace/versions.ts";
import { LayeredWorkspace } from "./layered.ts";

/** A writer's workspace, for what it writes straight to the checkout: a checkpoint before, and the differences after. */
export abstract class CheckpointedWorkspace extends LayeredWorkspace {
  #hasTried = false;

  override async beforeExtension(): Promise<void> {
    await this.checkpoint();
  }

  protected async checkpoint(): Promise<void> {
    const { record, context } = this;
    if (record.checkpoint || this.#hasTried) return;
    this.#hasTried = true;
    try {
      record.checkpoint = await (await context.checkpointsOf(record.plan.cwd, record.gitEnv)).take();
    } catch (error) {
      record.changed = undefined;
      const cause = messageOf(error);
      this.warn(
        `No checkpoint of ${record.plan.cwd} could be taken, so its changes are not listed and cannot be undone: ${cause}`,
      );
    }
    context.ledger.save(record);
  }

  /** Gives what has changed in the run's scope, relative to its folder, and lets go of the checkpoint. */
  protected async sinceCheckpoint(): Promise<Difference[]> {
    const { checkpoint, plan, gitEnv } = this.record;
    if (!checkpoint) return [];
    const checkpoints = await this.context.checkpointsOf(plan.cwd, gitEnv);
    const now = await checkpoints.takeAfterWork();
    // What changed outside the scope is another writer's doing, or the user's.
    const matches = scopeMatcher(this.paths.scope as Scope);
    const isOwn = (path: string): boolean => matches(join(plan.cwd, readable(path)));
    const own = (await checkpoints.changesBetween(checkpoint, now)).filter(({ path }) => isOwn(path));

    const generated = new Generated(plan.cwd);
    const gone = checkpoint.outside.filter((path) => !generated.has(path) && !statsOf(plan.cwd, path) && isOwn(path));
    if (gone.length > 0)
      this.warn(
        `Ignored files were moved or deleted, and an undo cannot bring them back: ${listOf(gone.map(readable))}`,
      );
    if (checkpoint.head && now.head !== checkpoint.head && this.paths.kind === "in-place")
      this.warn(`HEAD moved from ${checkpoint.head} during the run. An undo restores files, not commits.`);
    const changes = await storeDifferences(checkpoints.git, own, this.store);
    this.record.checkpoint = undefined;
    return changes;
  }
}

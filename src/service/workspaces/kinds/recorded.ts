import { join, relative } from "node:path";
import { DEADLINE_FILE } from "../../../core/protocol/workspace.ts";
import { formatList } from "../../../core/text/text.ts";
import { isEnvFile } from "../../../guard/secrets/secret-files.ts";
import { readSmallFile } from "../../../system/files.ts";
import { Backup } from "../../../workspace/changes/backup.ts";
import type { BackupArea } from "../../../workspace/changes/backup-selection.ts";
import {
  type ChangeSet,
  stepsTo,
  versionsIn,
  withChanges,
  withFormerBases,
  withOtherChanges,
  withoutUndone,
} from "../../../workspace/changes/change-set.ts";
import type { Difference } from "../../../workspace/changes/versions.ts";
import { reversed } from "../../../workspace/changes/write-files.ts";
import { nameOf } from "../../../workspace/files.ts";
import { type RawPath, rawOf, readable } from "../../../workspace/git/git.ts";
import { shortName } from "../../../workspace/git/ref-changes.ts";
import { experimentsChangeFinder } from "../../reservations/files.ts";
import { isDrivesChange } from "../drive-folders.ts";
import { type Recorded, Recorder } from "../recorder.ts";
import { maskFinder, unstageMasks } from "../secret-files.ts";
import type { Attempt } from "../workspace.ts";
import { LayeredWorkspace } from "./layered.ts";

/** What a run can write, and the folder for the backup of that. */
export type Writable = Pick<BackupArea, "tops" | "gitDirs" | "skips"> & { backup: string };

/** A workspace that adds a writer's direct changes to the checkout to its change set, after each command. */
export abstract class RecordedWorkspace extends LayeredWorkspace {
  #recorder: Recorder | undefined;
  #withMasks: Difference[] = [];
  #lookedAt = this.record.createdAt;

  protected abstract writable(): Writable;

  /** Records what an earlier attempt's last command changed, in case a crash prevented that. */
  override async open(attempt: Attempt): Promise<void> {
    await super.open(attempt);
    await this.afterCommand();
  }

  override async beforeExtension(): Promise<void> {
    await this.look(true);
  }

  override async afterCommand(hasJobs?: boolean): Promise<string | undefined> {
    if (!this.isActive) return undefined;
    const sharesIndex = this.repository && this.paths.kind === "in-place";
    // A failure, such as a locked index, must not keep the command's changes from being recorded.
    const staged = sharesIndex ? await unstageMasks(this.paths, this.record.gitEnv).catch(() => []) : [];
    const notice =
      staged.length > 0 && `Masks only stand for secrets, so these files were unstaged: ${formatList(staged)}`;
    return [notice, await this.look(false, hasJobs)].filter(Boolean).join(" ") || undefined;
  }

  /** Looks again first, because the last look fails if the project was missing at the time. */
  override async changes(): Promise<ChangeSet> {
    await this.endRecording();
    return this.changeSet;
  }

  protected get isActive(): boolean {
    return this.#hasBegun && this.#open().isActive;
  }

  protected get hasOnlyJobs(): boolean {
    return this.#hasBegun && this.#open().hasOnlyJobs;
  }

  protected get locked(): RawPath[] {
    return this.#hasBegun ? this.#open().locked : [];
  }

  protected get deadline(): number {
    return Number(readSmallFile(join(this.paths.scratch, DEADLINE_FILE)));
  }

  /** Records changes, and takes back those that hold masks. Returns a notice for the worker. */
  protected async look(isActive: boolean, hasJobs?: boolean): Promise<string | undefined> {
    const { root } = this.paths;
    this.requireFolder(root);
    const now = Date.now();
    await this.#open().look(isActive, { jobsOf: hasJobs ? this.record.id : undefined, deadline: this.deadline });
    this.#lookedAt = now;
    return await this.#takeBack(this.#withMasks.splice(0));
  }

  async #takeBack(withMasks: Difference[]): Promise<string | undefined> {
    const { root } = this.paths;
    const edits = withMasks.map((change) => reversed({ ...change, store: this.store }));
    if (edits.length === 0) return undefined;
    const { written } = await this.context.checkout.write(root, edits, { mayLeave: async (all) => all });
    this.add({ files: written });
    const text = `Masks only stand for secrets, so the changes that put them in these files were taken back: ${formatList(written.map(({ path }) => readable(path)))}`;
    this.warn(text);
    return text;
  }

  protected async endRecording(): Promise<void> {
    try {
      await this.afterCommand();
      await this.#takeBack(this.#landedMasks());
    } finally {
      this.#recorder?.close();
      this.#recorder = undefined;
    }
  }

  /** Records changes that are already in the checkout. The files' paths are relative to the project. */
  protected add({ files = [], folders = [], repositories = {}, mixed = [] }: Partial<Recorded>): void {
    if (files.length + mixed.length + folders.length + Object.keys(repositories).length === 0) return;
    const before = this.changeSet;
    const set = withChanges(withoutUndone(before), this.paths.root, files, "checkout", this.store);
    this.changeSet = withOtherChanges(withFormerBases(set, this.paths.root, mixed), { folders, repositories });
    this.store.dropLarge(versionsIn(before), versionsIn(this.changeSet));
  }

  /** The run's changes to the checkout that hold masks. Their paths are relative to the project. */
  #landedMasks(): Difference[] {
    const { changeSet, paths } = this;
    const hasMask = maskFinder(paths, this.store);
    return stepsTo(changeSet, "undo")
      .map(reversed)
      .filter((change) => hasMask?.(change))
      .map((change) => ({ ...change, path: relative(rawOf(paths.root), join(rawOf(changeSet.root), change.path)) }));
  }

  get #hasBegun(): boolean {
    return this.#recorder !== undefined || Recorder.hasBegunIn(this.folder);
  }

  #open(): Recorder {
    if (this.#recorder) return this.#recorder;
    const { root, cwd, live } = this.paths;
    const { backup, skips, ...places } = this.writable();
    const { hidden, skipped } = this.isolation.leftOut;
    const others = new Set([
      ...hidden,
      ...skipped,
      ...this.isolation.inside([
        ...live,
        ...this.isolation.toolFolders(this.paths).caches(),
        ...this.isolation.closedInHome(this.paths),
      ]),
    ]);
    const area: BackupArea = {
      ...places,
      project: this.context.projectAt(root, this.repository, this.record.gitEnv),
      cwd: rawOf(relative(root, cwd)),
      skips: (path, isFolder) => others.has(path) || skips(path, isFolder),
    };
    this.#recorder = new Recorder(area, Backup.open(backup, root), this.store, this.folder, (all) => {
      const isExperiments = experimentsChangeFinder(this.context, root, this.store, this.#lookedAt);
      const recorded = {
        ...all,
        files: all.files.filter(
          (change) => !isExperiments(change) && !isDrivesChange(join(root, readable(change.path)), change),
        ),
        folders: all.folders.filter((edit) => !isDrivesChange(readable(edit.path), edit)),
      };
      const hasMask = maskFinder(this.paths, this.store);
      // A backup of an env file may stay until the run ends, so that the worker can restore the original from it.
      const isBackup = ({ path, from }: Difference): boolean => !from && isEnvFile(nameOf(path));
      this.#withMasks = recorded.files.filter((change) => hasMask?.(change) && !isBackup(change));
      this.add(recorded);
      this.#mention(recorded);
    });
    return this.#recorder;
  }

  #mention({ tooLarge, repositories }: Recorded): void {
    if (tooLarge.length > 0)
      this.warn(
        `These new files are too large to be listed, and an undo leaves them: ${formatList(tooLarge.map(readable))}`,
      );
    const lost = Object.values(repositories).flatMap(({ refs, droppedStashes }) => [
      ...Object.entries(refs).flatMap(([name, { to }]) =>
        to || name.startsWith("refs/remotes/") ? [] : shortName(name),
      ),
      ...(droppedStashes.length > 0 ? ["stashed changes"] : []),
    ]);
    if (lost.length > 0) this.warn(`It deleted these from git, and an undo brings them back: ${formatList(lost)}`);
  }
}

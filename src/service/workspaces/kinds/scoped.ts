import { existsSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { messageOf } from "../../../core/errors.ts";
import type { ShellView } from "../../../core/protocol/workspace.ts";
import { verdictOnChecks } from "../../../core/run/answer-verdict.ts";
import type { Verdict } from "../../../core/run/run.ts";
import { type Scope, scopeMatcher } from "../../../core/run/scope.ts";
import { formatList } from "../../../core/text/text.ts";
import {
  type ChangedFile,
  isPending,
  rebased,
  withChanges,
  withoutUndone,
} from "../../../workspace/changes/change-set.ts";
import { mergeForWorker } from "../../../workspace/changes/merge.ts";
import type { Version } from "../../../workspace/changes/versions.ts";
import { type Edit, overwrite } from "../../../workspace/changes/write-files.ts";
import type { Part } from "../../../workspace/copies/inventory.ts";
import type { PrivateFiles } from "../../../workspace/copies/private-files.ts";
import { covers, nameOf, statsOf } from "../../../workspace/files.ts";
import { Git, type RawPath, rawOf, readable } from "../../../workspace/git/git.ts";
import { land } from "../../landing/land.ts";
import { mkdirIfPossible } from "../isolation.ts";
import { JsonFile } from "../json-file.ts";
import { maskFinder } from "../secret-files.ts";
import type { Attempt } from "../workspace.ts";
import { RecordedWorkspace, type Writable } from "./recorded.ts";

interface Merges {
  /** For each held file that the user has changed since: their version, and the one that the worker was given. */
  files: [RawPath, { found: Version; given: Version }][];
  conflicts: string[];
}

/** A writer with `--files`. It works in private, and what it changed in its scope lands when it ends. */
export class ScopedWorkspace extends RecordedWorkspace {
  protected readonly part: Part = this.#partOf(this.paths.scope as Scope);

  /** Stored, so that a resolution still counts after a crash. */
  readonly #merges = new JsonFile<Merges>(join(this.folder, "merges.json"));

  /** Set if the worker has left a stash. It goes with the private git folder, and may hold the user's uncommitted work. */
  #hasStashed = false;

  override async open(attempt: Attempt): Promise<void> {
    await super.open(attempt);
    this.notes = [];
    this.#hasStashed = false;
    const { cause, plan } = this.record;
    if ((cause !== "resume" && cause !== "recovery") || this.#pending().length === 0 || plan.rewrite !== undefined)
      return;
    const conflicts = (await this.layer()).files.exists
      ? (this.#merges.get()?.conflicts ?? [])
      : await this.#begin(() => this.makeLayer(), true);
    if (conflicts.length > 0)
      this.notes = [
        `Your changes conflict with edits that were made meanwhile. Resolve the marked conflicts in: ${formatList(conflicts)}`,
      ];
  }

  override get hasPrivateFiles(): boolean {
    return super.hasPrivateFiles || this.#pending().length > 0;
  }

  override async beforeEdit(): Promise<string> {
    const { files } = await this.layer();
    if (!files.exists) await this.#begin(() => this.makeLayer());
    return files.path;
  }

  /** An unconfined shell can write to the checkout itself, so its changes there are recorded. */
  override async beforeCommand(): Promise<void> {
    if (!(await this.isolation.isConfined())) await this.look(true);
  }

  async view(): Promise<ShellView> {
    const { files } = await this.layer();
    if (await this.isolation.canOverlay()) await this.beforeEdit();
    else if (!files.exists || files.contents.form === "layer") {
      await this.collect();
      await this.#begin(() => this.makeCopy(), this.notes.length > 0);
    }
    const folders = (this.paths.scope?.entries ?? []).flatMap(({ base, glob }) =>
      glob ? [] : join(this.paths.cwd, base),
    );
    const whole = this.isolation.inside(folders).filter((path) => statsOf(this.paths.root, path)?.isDirectory());
    const deleted = this.#pending().flatMap(({ path, tip }) => (tip ? [] : path));
    return await this.viewOf(await this.privateMounts([...whole, ...deleted]));
  }

  override async hasStrayWrites(): Promise<boolean> {
    return true;
  }

  /** Recreates the private files from the current checkout, so that the check runs on exactly what would land. */
  override async dropStrayWrites(): Promise<string[]> {
    this.notes = [];
    const { files } = await this.layer();
    const dropped = await this.collect();
    if (dropped.length > 0) this.dropOutsideWrites();
    await this.keepingInstalls(files.path, () => this.removeLayer().then(() => this.view()));
    return dropped;
  }

  async finish(verdict: Verdict): Promise<Verdict> {
    const { record } = this;
    await this.endRecording();
    await this.collect();
    await this.removeLayer();
    if (this.#pending().length === 0 || record.plan.waitsForApply) return verdict;
    // Hold back work that has not passed its check, because it would make other runs' checks fail too.
    const hasPassed = record.progress.isVerified && !verdictOnChecks(record.progress);
    if (record.plan.verify.length > 0 && !hasPassed) return verdict;

    if (this.#hasStashed) {
      const error =
        "It left a git stash, which does not last, so its changes may take away uncommitted work. They are kept: check their diff before you apply them.";
      if (verdict.outcome === "done") return { outcome: "blocked", endReason: "not-applied", error };
      this.warn(error);
      return verdict;
    }

    const obstacle = await land(this.context, [record], "apply").then(
      ({ conflicts }) =>
        conflicts.length > 0 && `Its changes conflict with edits made meanwhile to ${formatList(conflicts)}.`,
      messageOf,
    );
    this.mentionInstalls(this.changeSet, "in the checkout");
    if (!obstacle) return verdict;
    const error = `${obstacle} They are kept. Resume the run to have them brought up to date.`;
    if (verdict.outcome === "done") return { outcome: "partial", endReason: "not-applied", error };
    this.warn(error);
    return verdict;
  }

  protected override async ownFiles(): Promise<PrivateFiles> {
    return (await this.layer()).files;
  }

  protected writable(): Writable {
    const { tops, includes } = this.part;
    const skips = (path: RawPath, isFolder: boolean): boolean => (isFolder ? nameOf(path) === ".git" : !includes(path));
    return { tops, gitDirs: [], skips, backup: join(this.folder, "backup") };
  }

  /** Adds what the private files hold to the change set, and returns the names of the dropped changes. */
  protected async collect(): Promise<string[]> {
    const layer = await this.layer();
    if (!layer.files.exists) return [];
    if (this.record.plan.step?.isShared) this.#hasStashed ||= await this.#hasOwnStash(layer.files);
    const pending = this.#pending().map(({ path }) => path);
    const { changes, dropped, built } = await layer.collect(this.store, pending, this.coveredPaths(), this.authored());
    let set = withoutUndone(this.changeSet);
    const own = new Map(set.files.map((file) => [this.#fromRoot(file.path), file]));
    const isHeld = new Set(pending);
    const merges = new Map(this.#merges.get()?.files);
    const hasMask = maskFinder(this.paths, this.store);
    const masked = hasMask ? changes.filter(hasMask).map(({ path }) => path) : [];
    const fresh = changes.filter(({ path, from, to }) => {
      if (masked.includes(path)) return false;
      const before = merges.has(path) ? merges.get(path)?.given : own.get(path)?.tip;
      return to !== (isHeld.has(path) ? before : from);
    });
    for (const { path, to } of fresh) {
      const merged = merges.get(path);
      const isResolved = merged && !(to && /^<{7} checkout/m.test(readFileSync(this.store.fileOf(to), "latin1")));
      if (isResolved) set = rebased(set, own.get(path)?.path ?? path, merged.found, to);
    }
    if (fresh.length > 0) this.changeSet = withChanges(set, this.paths.root, fresh, "private", this.store);
    if (built.length > 0)
      this.warn(`Build output does not land, so build these again: ${formatList(built.map(readable))}`);
    // After a check, the writes outside the scope are the check's own.
    return [...this.dropMasked(masked), ...this.drop(this.record.progress.isVerified ? [] : dropped)];
  }

  async #hasOwnStash(files: PrivateFiles): Promise<boolean> {
    const ref = ".git/refs/stash";
    if (!statsOf(files.path, ref)?.isFile()) return false;
    const known = await new Git(this.paths.root, this.record.gitEnv).commitOf("refs/stash");
    return readFileSync(join(files.path, ref), "utf8").trim() !== known;
  }

  /** Makes the private files, with the changes that have not landed on top of the checkout's. Returns the conflicts. */
  async #begin(make: () => Promise<void>, marksConflicts = false): Promise<string[]> {
    const { files } = await this.layer();
    const { store, paths } = this;
    const { root, cwd, scope } = paths;
    await make();
    const merges: Merges["files"] = [];
    const conflicts: string[] = [];
    const edits: Omit<Edit, "from">[] = [];
    for (const { path, landed: from, tip: to } of this.#pending()) {
      const found = await store.add(root, path);
      const merged = await mergeForWorker({ from, to, store }, found, new Git(root, this.record.gitEnv));
      const given = merged && (merged.isClean || marksConflicts) ? merged.version : undefined;
      if (given) merges.push([path, { found, given }]);
      if (given && !merged?.isClean) conflicts.push(relative(cwd, join(root, readable(path))));
      edits.push({ path, to: given ?? to, store });
    }
    await overwrite(files.path, edits);
    const folders = (scope?.entries ?? []).flatMap(({ base, folder }) => (folder ? join(cwd, base) : []));
    for (const folder of folders.filter((path) => !existsSync(path)))
      mkdirIfPossible(join(files.path, relative(root, folder)));
    if (merges.length > 0 || this.#merges.get()) this.#merges.set({ files: merges, conflicts });
    files.save();
    return conflicts;
  }

  /** The changes that have not landed, with paths relative to the project's root. */
  #pending(): ChangedFile[] {
    const { files } = withoutUndone(this.changeSet);
    return files.filter(isPending).map((file) => ({ ...file, path: this.#fromRoot(file.path) }));
  }

  #fromRoot(path: RawPath): RawPath {
    return join(rawOf(relative(this.paths.root, this.changeSet.root)), path);
  }

  #partOf(scope: Scope): Part {
    const { root } = this.paths;
    const matches = scopeMatcher(scope);
    const isProtected = covers(this.record.plan.rewrite === undefined ? this.protectedPaths() : []);
    const tops = scope.entries.map(({ base }) => rawOf(relative(root, join(scope.root, base))));
    const includes = (path: RawPath): boolean => matches(join(root, readable(path))) && !isProtected(path);
    return { id: JSON.stringify(scope), tops: [...new Set(tops)].sort(), includes };
  }
}

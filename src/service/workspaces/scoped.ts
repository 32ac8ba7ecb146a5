import { existsSync, renameSync } from "node:fs";
import { join, relative } from "node:path";
import { messageOf } from "../../core/errors.ts";
import { ancestors, isWithin } from "../../core/paths.ts";
import type { Verdict } from "../../core/run.ts";
import { type Scope, scopeMatcher } from "../../core/scope.ts";
import { listOf } from "../../core/text.ts";
import type { ShellView } from "../../core/workspace.ts";
import { type ChangedFile, isPending, withChanges, withoutUndone } from "../../workspace/change-set.ts";
import { makeParents, statsInside, statsOf } from "../../workspace/files.ts";
import { DEPENDENCY_FOLDERS } from "../../workspace/generated.ts";
import { onDisk, type RawPath, rawOf, readable } from "../../workspace/git.ts";
import { installsFor } from "../../workspace/installs.ts";
import type { Part } from "../../workspace/inventory.ts";
import { overwrite } from "../../workspace/transplant.ts";
import { CheckpointedWorkspace } from "./checkpointed.ts";
import { mkdirIfPossible } from "./isolation.ts";
import { land } from "./land.ts";

/** A writer with `--files`. It works in private, and what it changed in its scope lands when it ends. */
export class ScopedWorkspace extends CheckpointedWorkspace {
  protected readonly part: Part = this.#partOf(this.paths.scope as Scope);

  override get hasPrivateFiles(): boolean {
    return super.hasPrivateFiles || this.#pending().length > 0;
  }

  override async beforeEdit(): Promise<string> {
    const { files } = await this.layer();
    if (!files.exists) await this.#begin(() => this.makeLayer());
    return files.path;
  }

  async view(): Promise<ShellView> {
    const { files } = await this.layer();
    if (await this.isolation.canOverlay()) await this.beforeEdit();
    else if (!files.exists || files.contents.form === "layer") {
      await this.collect();
      await this.#begin(() => this.makeCopy());
    }
    const folders = (this.paths.scope?.entries ?? []).flatMap(({ base, glob }) =>
      glob ? [] : join(this.paths.cwd, base),
    );
    const whole = this.isolation.inside(folders).filter((path) => statsOf(this.paths.root, path)?.isDirectory());
    const deleted = this.#pending().flatMap(({ path, tip }) => (tip ? [] : path));
    return await this.viewOf(await this.privateMounts([...whole, ...deleted]));
  }

  /** It begins again from the checkout as it is now, so nothing else that the worker wrote can help the check. */
  override async beforeCheck(): Promise<string[]> {
    const { files } = await this.layer();
    const dropped = await this.collect();
    const installed =
      files.exists && installsFor(this.changeSet, this.store).length > 0 ? this.#dependencyFolders() : [];
    const kept = installed.filter((path) => statsInside(files.path, path)?.isDirectory());
    const aside = (place: number): string => join(this.folder, `installed-${place}`);
    for (const [place, path] of kept.entries()) {
      this.context.trash.add(aside(place));
      renameSync(onDisk(files.path, path), aside(place));
    }
    await this.removeLayer();
    await this.view();
    for (const [place, path] of kept.entries()) {
      makeParents(files.path, path);
      this.context.trash.add(onDisk(files.path, path));
      renameSync(aside(place), onDisk(files.path, path));
    }
    return dropped;
  }

  async finish(verdict: Verdict): Promise<Verdict> {
    const { record, paths } = this;
    const changes = await this.sinceCheckpoint();
    if (changes.length > 0) this.changeSet = withChanges(withoutUndone(this.changeSet), paths.cwd, changes, "checkout");
    await this.collect();
    await this.removeLayer();
    if (this.#pending().length === 0) return verdict;
    // Work that has not passed its check would fail those of its neighbours.
    const hasPassed =
      record.progress.isVerified && record.progress.verification.every(({ exitCode }) => exitCode === 0);
    if (record.plan.verify.length > 0 && !hasPassed) return verdict;

    const obstacle = await land(this.context, [record], "apply").then(
      ({ conflicts }) =>
        conflicts.length > 0 && `Its changes conflict with edits made meanwhile to ${listOf(conflicts)}.`,
      messageOf,
    );
    this.mentionInstalls(this.changeSet, "in the checkout");
    if (!obstacle) return verdict;
    const error = `${obstacle} They are kept, and "deputy diff" shows them.`;
    if (verdict.outcome === "done") return { outcome: "partial", endReason: "not-applied", error };
    this.warn(error);
    return verdict;
  }

  /** Adds what the private files hold to the change set, and gives what was dropped. */
  protected async collect(): Promise<string[]> {
    const layer = await this.layer();
    if (!layer.files.exists) return [];
    const pending = this.#pending().map(({ path }) => path);
    const { changes, dropped } = await layer.collect(this.store, pending, this.coveredPaths());
    const set = withoutUndone(this.changeSet);
    const tips = new Map(set.files.map(({ path, tip }) => [this.#fromRoot(path), tip]));
    const fresh = changes.filter(({ path, from, to }) =>
      pending.includes(path) ? to !== tips.get(path) : from !== to,
    );
    if (fresh.length > 0) this.changeSet = withChanges(set, this.paths.root, fresh, "private");
    return this.drop(dropped);
  }

  /** Makes the private files, with the run's changes that have not landed. */
  async #begin(make: () => Promise<void>): Promise<void> {
    const { files } = await this.layer();
    const pending = this.#pending().map(({ path, tip }) => ({ path, to: tip, store: this.store }));
    await make();
    await overwrite(files.path, pending);
    const { root, cwd, scope } = this.paths;
    const folders = (scope?.entries ?? []).flatMap(({ base, folder }) => (folder ? join(cwd, base) : []));
    for (const folder of folders.filter((path) => !existsSync(path)))
      mkdirIfPossible(join(files.path, relative(root, folder)));
    files.save();
  }

  /** With their paths from the project's root. */
  #pending(): ChangedFile[] {
    const { files } = withoutUndone(this.changeSet);
    return files.filter(isPending).map((file) => ({ ...file, path: this.#fromRoot(file.path) }));
  }

  #fromRoot(path: RawPath): RawPath {
    return join(rawOf(relative(this.paths.root, this.changeSet.root)), path);
  }

  #dependencyFolders(): RawPath[] {
    const { root } = this.paths;
    const near = this.changeSet.files.flatMap(({ path }) =>
      ancestors(join(this.changeSet.root, readable(path))).slice(1),
    );
    const folders = [...new Set(near)].filter((folder) => isWithin(root, folder));
    const names = DEPENDENCY_FOLDERS.filter((name) => name !== "vendor");
    return this.isolation.inside(folders.flatMap((folder) => names.map((name) => join(folder, name))));
  }

  #partOf(scope: Scope): Part {
    const { root } = this.paths;
    const matches = scopeMatcher(scope);
    const isProtected = (path: string): boolean => this.paths.protected.some((folder) => isWithin(folder, path));
    const tops = scope.entries.map(({ base }) => rawOf(relative(root, join(scope.root, base))));
    const includes = (raw: RawPath): boolean => {
      const path = join(root, readable(raw));
      return matches(path) && (this.record.plan.rewrite !== undefined || !isProtected(path));
    };
    return { tops: [...new Set(tops)].sort(), includes };
  }
}

import { lutimesSync } from "node:fs";
import { join, relative } from "node:path";
import { ancestors, isWithin } from "../../../core/paths.ts";
import type { Mount } from "../../../core/protocol/workspace.ts";
import type { Verdict } from "../../../core/run/run.ts";
import type { Version } from "../../../workspace/changes/versions.ts";
import type { Part } from "../../../workspace/copies/inventory.ts";
import { childOf, namesIn, statsOf } from "../../../workspace/files.ts";
import { DEPENDENCY_FOLDERS, GeneratedFiles, LOCK_FILES } from "../../../workspace/generated.ts";
import { onDisk, type RawPath, rawOf, readable } from "../../../workspace/git/git.ts";
import { ignoredAmong } from "../../../workspace/git/ignore.ts";
import { JsonFile } from "../json-file.ts";
import { InPlaceWorkspace } from "./in-place.ts";

/** What the folders above the run's own held at its first command. */
interface Above {
  /** The folders that builds and installs make. */
  generated: string[];
  lockFiles: Record<RawPath, Version>;
}

/**
 * A writer in place in one package of a monorepo. Its writes outside that package go to a private layer, from which
 * only the lock files land.
 */
export class SubfolderWorkspace extends InPlaceWorkspace {
  readonly #folders = ancestors(this.paths.cwd)
    .slice(1)
    .filter((path) => isWithin(this.paths.root, path));
  readonly #lockFiles = this.isolation.inside(
    this.#folders.flatMap((path) => Object.keys(LOCK_FILES).map((name) => join(path, name))),
  );
  protected override readonly part: Part = {
    tops: this.#lockFiles,
    includes: (path) => this.#lockFiles.includes(path),
  };
  readonly #above = new JsonFile<Above>(join(this.folder, "above.json"));

  /** Other writers work in the rest of the project, and the user too, so this one commits only its own folder. */
  protected override ownPart(): string[] {
    return [this.paths.cwd, ...this.#lockFiles.map((path) => join(this.paths.root, readable(path)))];
  }

  /** Build output above the run's folder counts too, because it will be dropped. */
  override async hasStrayWrites(): Promise<boolean> {
    const layer = await this.layer();
    if (await super.hasStrayWrites()) return true;
    const written = layer.files.exists ? await layer.collect(this.store, [], this.coveredPaths()) : undefined;
    return written !== undefined && (written.dropped.length > 0 || written.hasBuilt);
  }

  /** Removes the whole layer, because its build output may come from the dropped changes. */
  override async dropStrayWrites(): Promise<string[]> {
    const layer = await this.layer();
    const own = await super.dropStrayWrites();
    if (!layer.files.exists) return own;
    const { changes, dropped } = await layer.collect(this.store, [], this.coveredPaths());
    await this.write(changes);
    await this.removeLayer();
    // Touch the dropped files, so that output built from them in the run's own folder looks out of date.
    for (const path of dropped) touchIfPossible(onDisk(this.paths.root, path));
    return [...own, ...(await this.dropInPlace(dropped))];
  }

  override async finish(verdict: Verdict): Promise<Verdict> {
    const { root } = this.paths;
    const hadLayer = (await this.layer()).files.exists;
    await super.finish(verdict);
    if (!hadLayer && (!(await this.isolation.canMount()) || this.isReadOnly))
      for (const [path, from] of Object.entries(this.#above.get()?.lockFiles ?? {})) {
        const to = await this.store.add(root, path);
        if (to !== from) this.add({ files: [{ path, from, to }] });
      }
    return verdict;
  }

  /** Dependency folders above the run's folder are writable. Without a layer, so are build folders and lock files. */
  protected override async mountsAbove(): Promise<Mount[]> {
    const { root, cwd } = this.paths;
    const { generated, lockFiles } = this.#above.get() ?? this.#above.set(await this.#survey());
    const real = (path: string): Mount => ({ path, grant: "write" });
    const installed = generated.filter((path) => DEPENDENCY_FOLDERS.some((name) => path.endsWith(`/${name}`)));
    const skipped = this.isolation.inside([cwd, join(root, ".git"), ...installed]);
    const layer = (await this.isolation.canMount()) ? await this.liveMounts(skipped) : "";
    if (typeof layer !== "string") return [...layer, ...installed.map(real)];
    const files = Object.keys(lockFiles).map((path) => join(root, readable(path)));
    return [{ path: root, grant: "read" }, ...[...generated, ...files].map(real)];
  }

  async #survey(): Promise<Above> {
    const { root, cwd } = this.paths;
    const lockFiles: Above["lockFiles"] = {};
    for (const path of this.#lockFiles) lockFiles[path] = await this.store.add(root, path);
    const generated = new GeneratedFiles(root);
    const probes = this.#folders
      .map((folder) => rawOf(relative(root, folder)))
      .flatMap((folder) => namesIn(root, folder).map((name) => childOf(folder, name)))
      .filter(
        (path) =>
          generated.folderOf(path) && statsOf(root, path)?.isDirectory() && !isWithin(join(root, readable(path)), cwd),
      )
      .map((path) => `${path}/file`);
    const ignored = await ignoredAmong(this.context.projectAt(root, this.repository, this.record.gitEnv), root, probes);
    const existing = Object.entries(lockFiles).filter(([, version]) => version);
    return {
      generated: [...ignored].map((path) => join(root, readable(path), "..")),
      lockFiles: Object.fromEntries(existing),
    };
  }
}

function touchIfPossible(file: Buffer): void {
  try {
    lutimesSync(file, new Date(), new Date());
  } catch {
    // The worker created this file, so the checkout does not have it.
  }
}

import { join, relative } from "node:path";
import { ancestors, isWithin } from "../../core/paths.ts";
import type { Verdict } from "../../core/run.ts";
import type { Mount } from "../../core/workspace.ts";
import { childOf, namesIn, statsOf } from "../../workspace/files.ts";
import { DEPENDENCY_FOLDERS, Generated, LOCK_FILES } from "../../workspace/generated.ts";
import { type RawPath, rawOf, readable } from "../../workspace/git.ts";
import { ignoredAmong } from "../../workspace/ignore.ts";
import type { Part } from "../../workspace/inventory.ts";
import type { Version } from "../../workspace/versions.ts";
import { InPlaceWorkspace } from "./in-place.ts";
import { Stored } from "./stored.ts";

/** What the folders above the run's own held at its first command. */
interface Above {
  /** The folders that builds and installs make. */
  generated: string[];
  lockFiles: Record<RawPath, Version>;
}

/** A writer in place in one package of a monorepo. It writes the rest in a layer, of which only the lock files land. */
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
  readonly #above = new Stored<Above>(join(this.folder, "above.json"));

  override async hasStrayWrites(): Promise<boolean> {
    const layer = await this.layer();
    if (!layer.files.exists) return false;
    await this.followSwitch();
    return (await layer.collect(this.store, [], this.coveredPaths())).dropped.length > 0;
  }

  /** The whole layer goes, since what was built there may come from the dropped changes. */
  override async dropStrayWrites(): Promise<string[]> {
    const layer = await this.layer();
    const { changes, dropped } = await layer.collect(this.store, [], this.coveredPaths());
    await this.write(changes);
    await this.removeLayer();
    return this.drop(dropped);
  }

  override async finish(verdict: Verdict): Promise<Verdict> {
    const { root } = this.paths;
    await super.finish(verdict);
    if ((await this.layer()).files.exists) await this.dropStrayWrites();
    else if (!(await this.isolation.canMount()) || this.isReadOnly)
      for (const [path, from] of Object.entries(this.#above.get()?.lockFiles ?? {})) {
        const to = await this.store.add(root, path);
        if (to !== from) this.add(root, [{ path, from, to }]);
      }
    return verdict;
  }

  /** What is installed above lasts. Without a layer, so do the build folders and lock files that exist there. */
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
    const generated = new Generated(root);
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

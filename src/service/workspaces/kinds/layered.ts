import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { isWithin } from "../../../core/paths.ts";
import type { Mount, ShellView } from "../../../core/protocol/workspace.ts";
import { stampOf } from "../../../system/files.ts";
import { homeOf } from "../../../system/locations.ts";
import { type Part, TooLargeToCopy, takeInventory } from "../../../workspace/copies/inventory.ts";
import { Layer } from "../../../workspace/copies/layer.ts";
import { namesIn } from "../../../workspace/files.ts";
import type { RawPath, Repository } from "../../../workspace/git/git.ts";
import type { Project } from "../../../workspace/git/ignore.ts";
import { Workspace } from "../workspace.ts";

export const NOTHING: Part = { tops: [], includes: () => false };

/** A workspace that shows the checkout but keeps its writes private, in an overlay or else in a full copy. */
export abstract class LayeredWorkspace extends Workspace {
  /** The files whose changes count. */
  protected abstract readonly part: Part;
  #layer: { layer: Layer; project: Project } | undefined;
  #gitStamp = "";
  /** Set if the project turned out too large to copy. It tells the worker why the checkout is read-only. */
  #readOnlyReason: string | undefined;

  protected get isReadOnly(): boolean {
    return this.#readOnlyReason !== undefined;
  }

  protected async layer(): Promise<Layer> {
    return (await this.#open()).layer;
  }

  /** Creates a layer that holds only `part`. The caller must save its manifest before it counts as existing. */
  protected async makeLayer(): Promise<void> {
    const { layer, project } = await this.#open();
    const inventory = await takeInventory(project, { ...this.isolation.leftOut, part: this.part, borrows: true });
    await layer.fill(inventory, "layer");
  }

  /** Creates a copy of the project without the `skipped` paths. */
  protected async makeCopy(skipped: RawPath[] = []): Promise<void> {
    const { layer, project } = await this.#open();
    const { form, options, clone } = await this.isolation.copying();
    if (isWithin(project.root, homeOf(project.env)))
      throw new TooLargeToCopy(
        `${project.root} holds your home folder, and is not copied. Work in a project's folder.`,
      );
    await layer.fill(
      await takeInventory(project, { ...options, skipped: [...options.skipped, ...skipped] }),
      form,
      clone,
    );
    if (!skipped.includes(".git")) await layer.files.writeGitFolders();
    this.#gitStamp = gitStampOf(project.repositories[""]);
  }

  /** Returns mounts for a writable view of the current checkout, or the reason why it is too large to copy. */
  protected async liveMounts(skipped: RawPath[] = []): Promise<Mount[] | string> {
    const { layer, project } = await this.#open();
    const { files } = layer;
    try {
      if (this.#readOnlyReason) return this.#readOnlyReason;
      if (!files.exists) {
        await ((await this.isolation.canOverlay()) ? this.makeLayer() : this.makeCopy(skipped));
        files.save();
      } else if (files.contents.form === "layer") {
        // Remove an index that git merely refreshed in the layer, because it would hide the user's next commit.
        if (namesIn(files.path, ".git").join() === "index") this.context.trash.add(join(files.path, ".git/index"));
      } else {
        const { options, clone } = await this.isolation.copying();
        await files.update(
          await takeInventory(project, { ...options, skipped: [...options.skipped, ...skipped] }),
          clone,
        );
        const stamp = gitStampOf(project.repositories[""]);
        if (stamp !== this.#gitStamp && !skipped.includes(".git")) await files.writeGitFolders();
        this.#gitStamp = stamp;
      }
      return await this.privateMounts();
    } catch (error) {
      if (!(error instanceof TooLargeToCopy)) throw error;
      this.#readOnlyReason = `The checkout is read-only for this run, so a build may fail. ${error.message}`;
      this.warn(this.#readOnlyReason);
      return this.#readOnlyReason;
    }
  }

  /** `owns` are the paths that come from the layer alone, and not from the checkout below it. */
  protected async privateMounts(owns: RawPath[] = []): Promise<Mount[]> {
    const { layer, project } = await this.#open();
    const { files } = layer;
    const mounts = await files.mounts({ canMount: await this.isolation.canMount(), canOverlay: true, owns });
    // The git folder of a linked worktree or a submodule lies outside it.
    const { commonDir = project.root } = project.repositories[""] ?? {};
    if (files.contents.form !== "layer" || isWithin(project.root, commonDir) || this.paths.kind === "in-place")
      return mounts;
    return [...mounts, ...(await (await this.isolation.temporaryMounts(this.folder)).mountsFor(commonDir))];
  }

  protected async viewOf(mounts: Mount[], more: Partial<ShellView> = {}): Promise<ShellView> {
    const { files } = await this.layer();
    const isRelocated = mounts.some(({ path }) => path === files.path);
    mkdirSync(this.folder, { recursive: true });
    return await this.isolation.view(this.paths, this.folder, mounts, {
      ...more,
      ...(isRelocated && { relocated: files.path }),
    });
  }

  protected async removeLayer(): Promise<void> {
    const layer = await this.layer();
    if (layer.files.exists) await layer.remove();
  }

  async #open(): Promise<{ layer: Layer; project: Project }> {
    if (this.#layer) return this.#layer;
    const { context, record, paths, folder } = this;
    const repository = this.repository ?? (await context.repositoryOf(paths.cwd, record.gitEnv).catch(() => undefined));
    const files = context.privateFiles(record.id, join(folder, "files"), paths.root, repository, record.gitEnv);
    const project = context.projectAt(paths.root, repository, record.gitEnv);
    this.#layer = { layer: new Layer(files, this.part, folder, context), project };
    return this.#layer;
  }
}

function gitStampOf(repository: Repository | undefined): string {
  return repository ? ["index", "HEAD", "logs/HEAD"].map((name) => stampOf(join(repository.gitDir, name))).join() : "";
}

import { execFile } from "node:child_process";
import { existsSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { isWithin } from "../../core/paths.ts";
import type { Mount, RunPaths } from "../../core/protocol/workspace.ts";
import type { Guard } from "../../guard/guard.ts";
import { USUAL_PATH } from "../../system/programs.ts";
import { type Edit, overwrite } from "../../workspace/changes/write-files.ts";
import { Copy } from "../../workspace/copies/copy.ts";
import { takeInventory } from "../../workspace/copies/inventory.ts";
import type { PrivateFiles } from "../../workspace/copies/private-files.ts";
import { relocate } from "../../workspace/copies/relocate.ts";
import { covers, isFile, listFiles, removeTrees } from "../../workspace/files.ts";
import type { Repository } from "../../workspace/git/git.ts";
import type { RunRecord } from "../runs/record.ts";
import type { WorkspaceContext } from "./context.ts";
import type { Isolation } from "./isolation.ts";
import { serviceGuard } from "./service-guard.ts";

/** In the folder of a run's workspace. */
export const CHECK_FOLDER = "check";

interface CopyParts {
  context: WorkspaceContext;
  record: RunRecord;
  paths: RunPaths;
  isolation: Isolation;
  repository: Repository | undefined;
  /** The run's own files and its sandbox's mounts. Without them, the checkout is copied. */
  source: { files: PrivateFiles; mounts: Mount[] } | undefined;
}

/** A throwaway copy of a run's files, in a sandbox of its own. Nothing that a check builds there reaches the run. */
export class CheckCopy {
  readonly guard: Guard;
  /** The paths of `edits` are relative to the project. */
  readonly write: (edits: Omit<Edit, "from">[]) => Promise<void>;
  readonly close: () => Promise<void>;

  private constructor(guard: Guard, write: CheckCopy["write"], remove: () => Promise<void>) {
    this.guard = guard;
    this.write = write;
    this.close = () => guard.close().finally(remove);
  }

  static async open(parts: CopyParts, edits: Omit<Edit, "from">[]): Promise<CheckCopy> {
    const { context, record, isolation } = parts;
    const folder = join(context.folderOf(record.id), CHECK_FOLDER);
    const path = join(folder, "files");
    const paths = { ...parts.paths, scratch: `${parts.paths.scratch}-check` };
    const remove = async (): Promise<void> => {
      context.trash.add(folder);
      await removeTrees([paths.scratch]);
    };
    await remove();
    mkdirSync(folder, { recursive: true });
    // What the worker has put in /tmp and its home folder is copied, since an overlay cannot be stacked on those layers.
    // Only cp keeps their whiteouts. A file that it cannot read is one that the worker could not either.
    const layers = join(context.folderOf(record.id), "layers");
    if (existsSync(layers))
      await promisify(execFile)("cp", ["-a", layers, folder], { env: { PATH: USUAL_PATH } }).catch(() => {});
    const mounts = await mountsOf(parts, path);
    const relocated = (await isolation.canMount()) ? undefined : path;
    const view = await isolation.view(paths, folder, mounts, { relocated });
    const guard = serviceGuard(record, isolation.env, { ...paths, kind: "reader" }, view);
    const write: CheckCopy["write"] = async (some) => {
      const isLive = covers(isolation.inside(paths.live));
      const wanted = some.filter((edit) => !isLive(edit.path));
      // Only a write through the overlay can delete a file of a lower layer.
      if (await isolation.canOverlay())
        await guard.openSandbox().use(await guard.shellView(), ({ root }) => overwrite(root + paths.root, wanted));
      else await overwrite(path, wanted);
    };
    const copy = new CheckCopy(guard, write, remove);
    try {
      await write(edits);
    } catch (error) {
      await copy.close();
      throw error;
    }
    return copy;
  }
}

/** Makes the copy at `path`, and returns the mounts that show it. */
async function mountsOf(
  { context, record, paths, isolation, repository, source }: CopyParts,
  path: string,
): Promise<Mount[]> {
  const { root } = paths;
  const own = source?.files.path;
  const places = [root, own ?? root, context.folderOf(record.id)];
  const inProject = source?.mounts.filter((mount) => places.some((place) => isWithin(place, mount.path)));

  if (await isolation.canOverlay()) {
    mkdirSync(path);
    return (inProject ?? [{ path: root, grant: "write" }]).map((mount) =>
      mount.path === root ? { ...mount, source: path, lower: [mount.source ?? root, ...(mount.lower ?? [])] } : mount,
    );
  }

  const { form, options, clone } = await isolation.copying();
  if (!source || !own || !inProject) {
    const files = context.privateFiles(join(record.id, CHECK_FOLDER), path, root, repository, record.gitEnv);
    await files.fill(await takeInventory(context.projectAt(root, repository, record.gitEnv), options), form, clone);
    await files.writeGitFolders();
    await files.touchIfRelocated();
    return await files.mounts({ canMount: form === "copy", canOverlay: false });
  }

  const copy = new Copy(path, context.trash);
  const listing = await listFiles(own);
  const { copied } = await copy.update(own, listing, clone);
  if (form === "relocated") {
    const isIgnored = covers(source.files.contents.ignored);
    await relocate(copy, own, copied, isIgnored);
    // Built programs may have the other copy's path compiled in.
    for (const name of copied) if (isFile(listing.get(name)) && !isIgnored(name)) copy.touch(name);
  }
  return inProject.map((mount) =>
    mount.source === own ? { ...mount, source: path } : mount.path === own && !mount.link ? { ...mount, path } : mount,
  );
}

import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { isWithin } from "../../core/paths.ts";
import {
  type Confinement,
  confines,
  type Mount,
  mountAt,
  type RunPaths,
  type SecretFile,
  type ShellView,
} from "../../core/protocol/workspace.ts";
import { DEFAULT_COPYING, type Plan } from "../../core/run/plan.ts";
import type { Variables } from "../../core/variables.ts";
import { credentialsOf, homeFolderFor } from "../../guard/policy/policy.ts";
import { realPathOf } from "../../guard/policy/real-path.ts";
import { findConfinement } from "../../guard/sandbox/confinement.ts";
import type { OverlaySupport } from "../../guard/sandbox/overlay.ts";
import { findSockets } from "../../guard/sandbox/sockets.ts";
import { expandHome, homeOf } from "../../system/locations.ts";
import { type Clone, findClone } from "../../workspace/copies/clone.ts";
import type { InventoryOptions } from "../../workspace/copies/inventory.ts";
import { aliasMounts, type CopyKind } from "../../workspace/copies/private-files.ts";
import { relocatedVariables } from "../../workspace/copies/relocate.ts";
import { makeParents, statsInside, statsOf } from "../../workspace/files.ts";
import { onDisk, type RawPath, rawOf } from "../../workspace/git/git.ts";
import type { WorkspaceContext } from "./context.ts";
import { untrackedSecretFiles } from "./secret-files.ts";
import { TemporaryMounts } from "./temporary-mounts.ts";
import { ToolFolders } from "./tool-folders.ts";

/** How to make a full private copy of a project on this machine. */
export interface Copying {
  form: CopyKind;
  options: InventoryOptions;
  clone: Clone | undefined;
}

/** Finds out which sandbox, overlays and copies this machine can give a run. */
export class Isolation {
  readonly #context: WorkspaceContext;
  readonly #plan: Pick<Plan, "guard" | "workspace" | "cwd">;
  readonly #root: string;
  readonly env: Variables;

  constructor(
    context: WorkspaceContext,
    plan: Pick<Plan, "guard" | "workspace" | "cwd">,
    root: string,
    env: Variables,
  ) {
    this.#context = context;
    this.#plan = plan;
    this.#root = root;
    this.env = env;
  }

  #confinement: Promise<Confinement> | undefined;

  confinement(): Promise<Confinement> {
    this.#confinement ??= findConfinement(this.#plan.guard, this.env, this.#plan.cwd);
    return this.#confinement;
  }

  /** Whether private files can be shown at the checkout's own path. */
  async canMount(): Promise<boolean> {
    return (await this.confinement()).kind === "bubblewrap";
  }

  async isConfined(): Promise<boolean> {
    return confines(await this.confinement());
  }

  async usesLandlock(): Promise<boolean> {
    return (await this.confinement()).kind === "landlock";
  }

  /** The secret files that copies leave out, because Landlock could not close them there. */
  async #withheld(): Promise<SecretFile[]> {
    if (!(await this.usesLandlock())) return [];
    const paths = await untrackedSecretFiles({ root: this.#root, cwd: this.#plan.cwd }, [], this.env);
    return paths.map((path) => ({ path, file: path, lasts: false }));
  }

  async canOverlay(): Promise<boolean> {
    return (await (await this.#overlays())?.allowsWriting(this.#root)) === true;
  }

  /** The paths that copies leave out: hidden files, and the state folder, which holds the copies themselves. */
  get leftOut(): Pick<InventoryOptions, "hidden" | "skipped"> {
    const { agentDir, state } = this.#context.paths;
    return { hidden: this.inside(this.#hidden), skipped: this.inside([agentDir, state]) };
  }

  /** Those of the paths that lie in the project, relative to it. */
  inside(paths: string[]): RawPath[] {
    const root = this.#root;
    return paths.filter((path) => path !== root && isWithin(root, path)).map((path) => rawOf(relative(root, path)));
  }

  async copying(): Promise<Copying> {
    const borrows = await this.canOverlay();
    const clone = await findClone(this.#root, this.#context.probeFolder);
    const { maxCopyFiles, maxCopyMb } = { ...DEFAULT_COPYING, ...this.#plan.workspace };
    const limit = borrows ? undefined : { entries: maxCopyFiles, bytes: clone ? Infinity : maxCopyMb * 2 ** 20 };
    const { hidden, skipped } = this.leftOut;
    const withheld = this.inside((await this.#withheld()).map(({ path }) => path));
    return {
      form: (await this.canMount()) ? "copy" : "relocated",
      options: { hidden, skipped: [...skipped, ...withheld], borrows, limit },
      clone,
    };
  }

  async temporaryMounts(folder: string, absent: string[] = [], masks = ""): Promise<TemporaryMounts> {
    const outOfSight = { hidden: this.#hidden, absent, masks };
    return new TemporaryMounts(join(folder, "layers"), await this.#overlays(), outOfSight);
  }

  /** The paths to hide in the home folder. A linked worktree's repository stays visible, even in a hidden folder. */
  closedInHome(paths: RunPaths): string[] {
    const [, gitDir] =
      /^gitdir: (.*)/.exec(
        statsOf(paths.root, ".git")?.isFile() ? readFileSync(join(paths.root, ".git"), "utf8") : "",
      ) ?? [];
    const repository = gitDir ? [resolve(paths.root, gitDir).replace(/\/worktrees\/[^/]+$/, "")] : [];
    return homeFolderFor(this.#plan.guard, this.env, { ...paths, live: [...paths.live, ...repository] }).closed();
  }

  toolFolders(paths: RunPaths): ToolFolders {
    return new ToolFolders(paths, this.env);
  }

  /** Adds the mounts outside the project to a workspace's `own`. `folder` holds the run's layers. */
  async view(paths: RunPaths, folder: string, own: Mount[], more: Partial<ShellView> = {}): Promise<ShellView> {
    const confinement = await this.confinement();
    const tools = this.toolFolders(paths);
    const moved = more.relocated ? relocatedVariables(this.env, paths, more.relocated) : {};
    for (const path of paths.live.filter((one) => !existsSync(one) && existsSync(dirname(one)))) mkdirIfPossible(path);
    const closed = confinement.kind === "off" ? [] : this.closedInHome(paths);
    const hide = (path: string): Mount => ({ path, grant: "hidden" });
    if (confinement.kind !== "bubblewrap") {
      const isConfined = confines(confinement);
      if (isConfined && more.relocated && paths.kind === "scoped") this.#linkLivePaths(paths, more.relocated);
      // Landlock can open only what exists.
      if (confinement.kind === "landlock" && paths.kind === "in-place") tools.expectedCaches().forEach(mkdirIfPossible);
      // Landlock cannot open /tmp without opening all that lies in it.
      const tmp = realPathOf("/tmp");
      const guarded = [paths.root, homeOf(this.env), ...paths.hidden, ...this.#hidden];
      const opensTmp = confinement.kind !== "landlock" || !guarded.some((path) => isWithin(tmp, realPathOf(path)));
      const shared = [...(opensTmp ? [tmp] : []), ...(paths.kind === "in-place" ? tools.caches() : [])];
      const mounts: Mount[] = [
        ...shared.map((path): Mount => ({ path, grant: "write" })),
        { path: realPathOf(homeOf(this.env)), grant: "read", yields: true },
        // A cache that has just been made may still be listed as closed.
        ...[...closed.filter((path) => !shared.includes(path)), ...tools.serverRegistries()].map(hide),
        ...own,
      ];
      const variables = { ...(isConfined && tools.variables(false)), ...moved };
      return { confinement, mounts, variables, secretFiles: await this.#withheld(), ...more };
    }

    const method = await (await this.#overlays())?.method();
    const mounts = [
      ...(await tools.mounts(await this.temporaryMounts(folder, closed, join(paths.scratch, "absent")))),
      ...own,
      ...this.#reservationAliases(),
    ];
    // Hide the closed paths with mounts if the home folder has no layer, as when it is the project itself.
    const hasLayer = mounts.some(
      ({ path, source }) => path === realPathOf(homeOf(this.env)) && source && path !== paths.root,
    );
    if (!hasLayer) mounts.push(...closed.filter((path) => !statsOf(path, "")?.isSymbolicLink()).map(hide));
    const isPrivate = (path: string): boolean => mountAt(mounts, path)?.source !== undefined;
    // Mount the real sockets and named pipes, because they do not work through an overlay or in a copy.
    const channels = [...findSockets(true), ...pipesIn(paths.root)].filter(isPrivate);
    return {
      confinement,
      mounts: [...mounts, ...channels.map((path): Mount => ({ path, grant: "read" }))],
      overlay: method && mounts.some(({ lower }) => lower) ? { method, folder: join(folder, "mounts") } : undefined,
      variables: tools.variables(method !== undefined),
      ...more,
    };
  }

  /** A write to `sandbox.write` must reach the real folder, and a copy at another path can only link to that. */
  #linkLivePaths({ live }: RunPaths, copy: string): void {
    const outermost = live.filter((path) => !live.some((other) => other !== path && isWithin(other, path)));
    for (const path of this.inside(outermost).filter((one) => !statsInside(copy, one)?.isSymbolicLink())) {
      makeParents(copy, path);
      this.#context.trash.add(onDisk(copy, path));
      symlinkSync(onDisk(this.#root, path), onDisk(copy, path));
    }
  }

  /** The paths that must never be copied, because renaming a parent folder would make the copy readable. */
  get #hidden(): string[] {
    const { guard, cwd } = this.#plan;
    const configured = guard.hide.map((path) => resolve(cwd, expandHome(path, this.env)));
    return [...configured, ...credentialsOf(guard, this.env, cwd), this.#context.paths.agentDir];
  }

  async #overlays(): Promise<OverlaySupport | undefined> {
    const confinement = await this.confinement();
    if (confinement.kind !== "bubblewrap" || this.#plan.workspace?.overlay === false) return undefined;
    return this.#context.overlaySupport(confinement.program, this.env.PATH, this.#plan.cwd);
  }

  /** If the run works in a reserved worktree, mounts the git objects that this worktree borrows. */
  #reservationAliases(): Mount[] {
    const id = relative(join(this.#context.paths.state, "worktrees"), this.#root);
    return /^\w+$/.test(id) ? aliasMounts(this.#context.folderOf(id)) : [];
  }
}

function pipesIn(folder: string): string[] {
  return readdirSync(folder, { withFileTypes: true })
    .filter((entry) => entry.isFIFO())
    .map(({ name }) => join(folder, name));
}

export function mkdirIfPossible(folder: string): void {
  try {
    mkdirSync(folder, { recursive: true });
  } catch {
    // If the service cannot create the folder, the worker cannot either.
  }
}

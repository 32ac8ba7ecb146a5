import {
  existsSync,
  mkdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import type { Mount } from "../../core/protocol/workspace.ts";
import {
  childOf,
  covers,
  isFile,
  type Listing,
  makeParents,
  namesIn,
  type Stamp,
  stampAt,
  yieldIfDue,
} from "../files.ts";
import { GeneratedFiles } from "../generated.ts";
import { onDisk, type RawPath, type Repository, readable } from "../git/git.ts";
import { type GitState, readGitState, writeGitFolder } from "../git/git-folder.ts";
import type { Project } from "../git/ignore.ts";
import type { Trash } from "../trash.ts";
import type { Clone } from "./clone.ts";
import { Copy, type Manifest } from "./copy.ts";
import type { Inventory } from "./inventory.ts";
import { relocate } from "./relocate.ts";
import type { Spares } from "./spares.ts";
import { updateWhiteouts } from "./whiteouts.ts";

/**
 * `layer`: some files, over the live checkout. `copy`: all but the borrowed ones. `relocated`: all of them, rewritten to
 * work at a path of their own.
 */
export type CopyKind = "layer" | "copy" | "relocated";

/** Saved with the manifest, so that a restarted service can still find the worker's changes. */
interface Contents extends Pick<Inventory, "ignored" | "borrowed" | "bytes" | "partId"> {
  form: CopyKind;
  repositories: Project["repositories"];
  /** For a worktree: the commit that it was created from. */
  start?: string;
  /** For a worktree: the user's untracked files that are not in that commit. */
  leftOut?: RawPath[];
}

export interface Storage {
  trash: Trash;
  spares: Spares;
}

/** A run's own files at `path`. Their manifest, whiteouts and links to git's objects are in `folder`. */
export class PrivateFiles {
  readonly path: string;
  readonly #folder: string;
  readonly #project: Project;
  readonly #storage: Storage;
  #state: { copy: Copy; contents: Contents } | undefined;

  constructor(path: string, folder: string, project: Project, storage: Storage) {
    this.path = path;
    this.#folder = folder;
    this.#project = project;
    this.#storage = storage;
  }

  /** Files without a manifest are half made or half removed, and hold no work. */
  get exists(): boolean {
    return existsSync(this.#manifestFile) && existsSync(this.path);
  }

  get copy(): Copy {
    return this.#load().copy;
  }

  get contents(): Contents {
    return this.#load().contents;
  }

  get project(): Project {
    return { ...this.#project, repositories: this.contents.repositories };
  }

  /** Recreates the files, which are incomplete until `save`. Returns false if the checkout changed meanwhile. */
  async fill(inventory: Inventory, form: CopyKind, clone: Clone | undefined): Promise<boolean> {
    this.remove();
    const { ignored, borrowed, bytes, project, partId } = inventory;
    const { repositories } = project;
    const contents = { form, ignored, borrowed, partId, bytes: clone ? 0 : bytes, repositories };
    const copy = await this.#storage.spares.take(this.#keyOf(contents), this.path);
    this.#state = { copy, contents };
    return (await this.update(inventory, clone)).isExact;
  }

  /** Copies what has changed in the checkout. */
  async update({ entries, ignored }: Inventory, clone: Clone | undefined): ReturnType<Copy["update"]> {
    const { copy, contents } = this.#load();
    const result = await copy.update(this.#project.root, entries, clone);
    if (contents.form === "relocated") await relocate(copy, this.#project.root, result.copied, covers(ignored));
    return result;
  }

  /** Forces a rebuild in a relocated copy, because built programs may have the checkout's path compiled in. */
  async touchIfRelocated(): Promise<void> {
    const { copy, contents } = this.#load();
    const isIgnored = covers(contents.ignored);
    for (const [path, [, own]] of contents.form === "relocated" ? copy.manifest : []) {
      if (isFile(own) && !isIgnored(path)) copy.touch(path);
      await yieldIfDue();
    }
  }

  /**
   * Touches each source file that differs from the checkout's, to force a rebuild. Borrowed build output belongs to the
   * checkout, and may be newer than these files.
   */
  async invalidateBuilds(): Promise<void> {
    const { copy, contents } = this.#load();
    const isIgnored = covers(contents.ignored);
    const generated = new GeneratedFiles(copy.path);
    const isSource = (path: RawPath): boolean => !isIgnored(path) && (copy.manifest.has(path) || !generated.has(path));
    for (const path of copy.changesIn(await this.list()).filter(isSource)) copy.touch(path);
    let hasTouched = false;
    for (const [path, [source, own]] of copy.manifest) {
      await yieldIfDue();
      if (!isFile(own) || isIgnored(path) || stampAt(this.#project.root, path) === source) continue;
      const isTouched = copy.touch(path);
      hasTouched ||= isTouched;
    }
    if (hasTouched) this.save();
  }

  /** Gives each repository in the copy a new git folder. `top` is the state of the outermost, if it is known. */
  async writeGitFolders(top?: GitState): Promise<void> {
    for (const [index, [path, repository]] of Object.entries(this.contents.repositories).entries()) {
      const state = (path === "" && top) || (await readGitState(repository, this.#project.env));
      makeParents(this.path, childOf(path, ".git"));
      this.#storage.trash.add(onDisk(this.path, childOf(path, ".git")));
      writeGitFolder(join(this.path, readable(path)), repository, state, this.#alias(index, repository));
    }
  }

  save(): void {
    const { copy, contents } = this.#load();
    mkdirSync(this.#folder, { recursive: true });
    writeFileSync(`${this.#manifestFile}.tmp`, JSON.stringify({ contents, manifest: [...copy.manifest] }));
    renameSync(`${this.#manifestFile}.tmp`, this.#manifestFile);
  }

  /** Takes over the files that are at `path` already. Those that `isOld` does not match count as changes. */
  async adopt(contents: Contents, isOld: (path: RawPath, stamp: Stamp) => boolean): Promise<void> {
    this.#state = { copy: new Copy(this.path, this.#storage.trash), contents };
    this.copy.adopt(new Map(), new Map([...(await this.list())].filter((entry) => isOld(...entry))));
  }

  list(): Promise<Listing> {
    const own = ["", ...Object.keys(this.contents.repositories)].map((top) => childOf(top, ".git"));
    return this.copy.list(own);
  }

  /** The mounts that show these files in place of the checkout. A layer hides the checkout's version of `owns`. */
  async mounts(options: { canMount: boolean; canOverlay: boolean; owns?: RawPath[] }): Promise<Mount[]> {
    const { canMount, canOverlay, owns = [] } = options;
    const { copy, contents } = this.#load();
    const { root } = this.#project;
    const aliases = aliasMounts(this.#folder);
    // The sandbox can have been switched off since a worktree was reserved.
    if (!canMount && contents.form === "copy") {
      const unchanged = [...copy.manifest].filter(([path, [, own]]) => stampAt(this.path, path) === own);
      const paths = unchanged.map(([path]) => path);
      await relocate(copy, root, paths, covers(contents.ignored));
      contents.form = "relocated";
      this.save();
    }
    if (!canMount) return [{ path: root, grant: "hidden" }, { path: this.path, grant: "write" }, ...aliases];
    const own: Mount = { path: root, grant: "write", source: this.path };
    const isLayer = contents.form === "layer";
    if (!isLayer && (contents.borrowed.length === 0 || !canOverlay)) return [own, ...aliases];
    const whiteouts = await updateWhiteouts(this.#folder, root, isLayer ? owns : [""], contents.borrowed);
    return [{ ...own, lower: whiteouts ? [whiteouts, root] : [root] }, ...aliases];
  }

  /** Removes the files. If their current `listing` is given, they are kept as a spare. */
  remove(listing?: Listing): void {
    const { trash, spares } = this.#storage;
    const state = listing && this.#load();
    rmSync(this.#manifestFile, { force: true });
    if (state) spares.keep(this.#keyOf(state.contents), state.copy, listing, state.contents.bytes);
    this.#state = undefined;
    for (const path of [this.path, join(this.#folder, "mask")]) if (existsSync(path)) trash.add(path);
  }

  get #manifestFile(): string {
    return join(this.#folder, "manifest.json");
  }

  /** An overlay marks a folder that was moved as opaque, so a spare fits only where the same paths show through it. */
  #keyOf({ form, partId, borrowed }: Contents): string {
    return JSON.stringify([form, this.#project.root, partId, borrowed.toSorted()]);
  }

  #load(): { copy: Copy; contents: Contents } {
    if (this.#state) return this.#state;
    const { contents, manifest } = JSON.parse(readFileSync(this.#manifestFile, "utf8"));
    this.#state = { contents, copy: new Copy(this.path, this.#storage.trash, new Map(manifest) as Manifest) };
    return this.#state;
  }

  #alias(index: number, { commonDir }: Repository): string {
    const alias = join(this.#folder, "git", String(index));
    mkdirSync(join(this.#folder, "git"), { recursive: true });
    rmSync(alias, { force: true });
    symlinkSync(commonDir, alias);
    return alias;
  }
}

/** The copy covers the user's git folders in the sandbox, so each link to one of them needs its own mount. */
export function aliasMounts(folder: string): Mount[] {
  return namesIn(folder, "git")
    .map((name) => join(folder, "git", name))
    .map((path) => ({ path, grant: "read", source: readlinkSync(path) }));
}

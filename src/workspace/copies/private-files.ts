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
  listFiles,
  makeParents,
  namesIn,
  type Stamp,
  stampAt,
  yieldIfDue,
} from "../files.ts";
import { Generated } from "../generated.ts";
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
export type Form = "layer" | "copy" | "relocated";

/** It is saved beside the files, so that another service can tell what changed in them. */
interface Contents extends Pick<Inventory, "ignored" | "borrowed" | "bytes"> {
  form: Form;
  repositories: Project["repositories"];
  /** For a worktree: the commit that its files stood for when it was made. */
  start?: string;
  /** And the user's untracked files that are in no commit. */
  leftOut?: RawPath[];
}

export interface Storage {
  trash: Trash;
  spares: Spares;
}

/** A run's own files: a real folder at `path`, with its manifest, mask and links to git's objects in `folder`. */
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

  /** Makes the files anew. They count as made once they are saved. False if the checkout changed meanwhile. */
  async fill(inventory: Inventory, form: Form, clone: Clone | undefined): Promise<boolean> {
    const { trash, spares } = this.#storage;
    this.remove();
    const { ignored, borrowed, bytes, project } = inventory;
    const copy = form === "layer" ? new Copy(this.path, trash) : await spares.take(this.#keyOf(form), this.path);
    const contents = { form, ignored, borrowed, bytes: clone ? 0 : bytes, repositories: project.repositories };
    this.#state = { copy, contents };
    return (await this.update(inventory, clone)).isExact;
  }

  /** Takes in what has changed in the checkout. */
  async update({ entries, ignored }: Inventory, clone: Clone | undefined): ReturnType<Copy["update"]> {
    const { copy, contents } = this.#load();
    const result = await copy.update(this.#project.root, entries, clone);
    if (contents.form === "relocated") await relocate(copy, this.#project.root, result.copied, covers(ignored));
    return result;
  }

  /** A program that was built in the checkout can have that path compiled in, so a relocated copy builds its own. */
  async touchIfRelocated(): Promise<void> {
    const { copy, contents } = this.#load();
    const isIgnored = covers(contents.ignored);
    for (const [path, [, own]] of contents.form === "relocated" ? copy.manifest : []) {
      if (isFile(own) && !isIgnored(path)) copy.touch(path);
      await yieldIfDue();
    }
  }

  /**
   * Borrowed build output is the checkout's, and the user may have built there since. So each file that differs from the
   * checkout's is made newer than any of it.
   */
  async outdateBuilds(): Promise<void> {
    const { copy, contents } = this.#load();
    const isIgnored = covers(contents.ignored);
    const generated = new Generated(copy.path);
    const isSource = (path: RawPath): boolean => !isIgnored(path) && (copy.manifest.has(path) || !generated.has(path));
    for (const path of copy.changesIn(await this.list()).filter(isSource)) copy.touch(path);
    let hasTouched = false;
    for (const [path, [source, own]] of copy.manifest) {
      await yieldIfDue();
      if (isFile(own) && !isIgnored(path) && stampAt(this.#project.root, path) !== source)
        hasTouched = copy.touch(path) || hasTouched;
    }
    if (hasTouched) this.save();
  }

  /** Gives each repository in the copy a new git folder. `top` is the state of the outermost, if it is known. */
  async writeGitFolders(top?: GitState): Promise<void> {
    for (const [place, [path, repository]] of Object.entries(this.contents.repositories).entries()) {
      const state = (path === "" && top) || (await readGitState(repository, this.#project.env));
      makeParents(this.path, childOf(path, ".git"));
      this.#storage.trash.add(onDisk(this.path, childOf(path, ".git")));
      writeGitFolder(join(this.path, readable(path)), repository, state, this.#alias(place, repository));
    }
  }

  save(): void {
    const { copy, contents } = this.#load();
    mkdirSync(this.#folder, { recursive: true });
    writeFileSync(`${this.#manifestFile}.tmp`, JSON.stringify({ contents, manifest: [...copy.manifest] }));
    renameSync(`${this.#manifestFile}.tmp`, this.#manifestFile);
  }

  /** Takes files that are at `path` already as they are. Those that `isOld` does not name count as changes. */
  async adopt(contents: Contents, isOld: (path: RawPath, stamp: Stamp) => boolean): Promise<void> {
    this.#state = { copy: new Copy(this.path, this.#storage.trash), contents };
    this.copy.adopt(new Map(), new Map([...(await this.list())].filter((entry) => isOld(...entry))));
  }

  list(): Promise<Listing> {
    const own = ["", ...Object.keys(this.contents.repositories)].map((top) => childOf(top, ".git"));
    return listFiles(this.path, own);
  }

  /** What shows the files in the checkout's stead. A layer hides the checkout's version of what it `owns`. */
  async mounts({
    canMount,
    canOverlay,
    owns = [],
  }: {
    canMount: boolean;
    canOverlay: boolean;
    owns?: RawPath[];
  }): Promise<Mount[]> {
    const { copy, contents } = this.#load();
    const { root } = this.#project;
    const aliases = aliasMounts(this.#folder);
    // The sandbox can have been switched off since a worktree was reserved.
    if (!canMount && contents.form === "copy") {
      const unchanged = [...copy.manifest].filter(([path, [, own]]) => stampAt(this.path, path) === own);
      await relocate(
        copy,
        root,
        unchanged.map(([path]) => path),
        covers(contents.ignored),
      );
      contents.form = "relocated";
      this.save();
    }
    if (!canMount) return [{ path: root, grant: "hidden" }, { path: this.path, grant: "write" }, ...aliases];
    const own: Mount = { path: root, grant: "write", source: this.path };
    const isLayer = contents.form === "layer";
    if (!isLayer && (contents.borrowed.length === 0 || !canOverlay)) return [own, ...aliases];
    const mask = await updateWhiteouts(this.#folder, root, isLayer ? owns : [""], contents.borrowed);
    return [{ ...own, lower: mask ? [mask, root] : [root] }, ...aliases];
  }

  /** With the listing of what it holds now, a whole copy is kept as a spare. */
  remove(listing?: Listing): void {
    const { trash, spares } = this.#storage;
    const state = listing && this.#load();
    rmSync(this.#manifestFile, { force: true });
    if (state && state.contents.form !== "layer")
      spares.keep(this.#keyOf(state.contents.form), state.copy, listing, state.contents.bytes);
    this.#state = undefined;
    for (const path of [this.path, join(this.#folder, "mask")]) if (existsSync(path)) trash.add(path);
  }

  get #manifestFile(): string {
    return join(this.#folder, "manifest.json");
  }

  #keyOf(form: Form): string {
    return `${form} ${this.#project.root}`;
  }

  #load(): { copy: Copy; contents: Contents } {
    if (this.#state) return this.#state;
    const { contents, manifest } = JSON.parse(readFileSync(this.#manifestFile, "utf8"));
    this.#state = { contents, copy: new Copy(this.path, this.#storage.trash, new Map(manifest) as Manifest) };
    return this.#state;
  }

  #alias(place: number, { commonDir }: Repository): string {
    const alias = join(this.#folder, "git", String(place));
    mkdirSync(join(this.#folder, "git"), { recursive: true });
    rmSync(alias, { force: true });
    symlinkSync(commonDir, alias);
    return alias;
  }
}

/** In the sandbox the copy covers the user's git folders, so each link to one is a mount there. */
export function aliasMounts(folder: string): Mount[] {
  return namesIn(folder, "git")
    .map((name) => join(folder, "git", name))
    .map((path) => ({ path, grant: "read", source: readlinkSync(path) }));
}

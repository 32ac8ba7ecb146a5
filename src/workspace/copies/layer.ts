import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  type Difference,
  readSmall,
  SMALL_FILE_BYTES,
  type Version,
  type VersionStore,
  versionAt,
} from "../changes/versions.ts";
import {
  covers,
  gitFolderOf,
  isFile,
  isFolder,
  type Listing,
  nameOf,
  parentsOf,
  sizeIn,
  stampAt,
  statsInside,
  statsOf,
  yieldIfDue,
} from "../files.ts";
import { CACHE, GeneratedFiles, type IsAuthored } from "../generated.ts";
import type { RawPath } from "../git/git.ts";
import { ignoredAmong } from "../git/ignore.ts";
import type { Clone } from "./clone.ts";
import type { Copy } from "./copy.ts";
import type { Inventory, Part } from "./inventory.ts";
import type { CopyKind, PrivateFiles, Storage } from "./private-files.ts";

/** A smaller layer is as quickly made anew, and would push larger spares out. */
const SMALLEST_SPARE = 200;

/** A small base is one file that lists these. Making and removing its folders would take longer than the rest of a run. */
type PackedFile = [path: RawPath, { mode: string; text: string }];

/** What was written in a layer. */
interface Written {
  listing: Listing;
  changes: Difference[];
  /** The changes outside the layer's part of the project, except generated files. */
  dropped: RawPath[];
  /** The build folders that were written inside the layer's part. */
  built: RawPath[];
  /** Whether a build or an install wrote anything more than caches. */
  hasBuilt: boolean;
}

/**
 * Private files in which only changes to one part of the project count. That part is copied twice, once for the worker
 * and once as the base, so later edits in the checkout cannot affect the diff.
 */
export class Layer {
  readonly files: PrivateFiles;
  readonly #part: Part;
  readonly #base: string;
  readonly #storage: Storage;
  /** Unset in a restarted service, which can read the base but not reuse it. */
  #baseCopy: Copy | undefined;

  constructor(files: PrivateFiles, part: Part, folder: string, storage: Storage) {
    this.files = files;
    this.#part = part;
    this.#base = join(folder, "base");
    this.#storage = storage;
  }

  /** The caller must then call `files.save()`, or the files count as incomplete. */
  async fill(inventory: Inventory, form: CopyKind, clone?: Clone): Promise<void> {
    const { files } = this;
    await files.fill(inventory, form, clone);
    await files.touchIfRelocated();
    this.#storage.trash.add(this.#base);
    const own = [...files.copy.listing].filter(([path, stamp]) => isFile(stamp) && this.#part.includes(path));
    const isSmall =
      own.length < SMALLEST_SPARE && own.reduce((sum, [, stamp]) => sum + sizeIn(stamp), 0) <= SMALL_FILE_BYTES;
    this.#baseCopy = isSmall ? undefined : await this.#storage.spares.take(this.#baseKey, this.#base);
    if (this.#baseCopy) await this.#baseCopy.update(files.path, new Map(own), clone);
    else if (own.length > 0) this.#packBase(own.map(([path]) => path));
  }

  /** `known` are files that may differ although their stamps do not. `isCovered`: something else is mounted there. */
  async collect(
    store: VersionStore,
    known: RawPath[],
    isCovered: (path: RawPath) => boolean,
    isAuthored?: IsAuthored,
  ): Promise<Written> {
    const { copy, contents, project } = this.files;
    const listing = await this.files.list();
    const whiteouts = [...listing].flatMap(([path, stamp]) => (isFile(stamp) || isFolder(stamp) ? [] : path));
    const deleted = whiteouts.filter((path) => statsOf(copy.path, path)?.isCharacterDevice());
    const touched = [...new Set([...copy.changesIn(listing), ...deleted, ...known])].filter(
      (path) => !gitFolderOf(path) && !isCovered(path),
    );
    const isGeneratedHere = await this.#generatedAmong(touched, isAuthored);
    const isKnown = new Set(known);
    const isBorrowed = covers(contents.borrowed);
    const addBase = this.#openBase(store);
    const changes: Difference[] = [];
    const dropped: RawPath[] = [];
    for (const path of touched.filter((one) => !isGeneratedHere(one) || isKnown.has(one))) {
      await yieldIfDue();
      const isWholeFolder = statsOf(project.root, path)?.isDirectory() && !statsInside(copy.path, path)?.isFile();
      if (this.#part.includes(path) && !(isWholeFolder && isBorrowed(path))) {
        const from = await (isBorrowed(path) ? store.add(project.root, path) : addBase(path));
        changes.push({ path, from, to: await store.add(copy.path, path) });
      } else if (isWholeFolder || (await versionAt(copy.path, path)) !== (await versionAt(project.root, path)))
        dropped.push(path);
    }
    const built = touched
      .filter((path) => this.#part.includes(path) && isGeneratedHere(path) && !isKnown.has(path))
      .flatMap((path) => /^.*?(^|\/)((dist|_?build|target)(?=\/)|(lib|out)(?=\/.*js$))/s.exec(path)?.[0] ?? [])
      .filter((path) => !/node_modules\/|venv\//.test(path));
    return {
      listing,
      changes,
      dropped,
      built: [...new Set(built)],
      hasBuilt: touched.some((path) => isGeneratedHere(path) && !/cache/i.test(path)),
    };
  }

  /** Removes the files and their base. Large ones are kept as spares. */
  async remove(): Promise<void> {
    const { files } = this;
    const { trash, spares } = this.#storage;
    const base = this.#baseCopy;
    this.#baseCopy = undefined;
    const isKept = files.contents.form !== "layer" || files.copy.manifest.size >= SMALLEST_SPARE;
    const [key, { bytes }] = [this.#baseKey, files.contents];
    files.remove(isKept ? await files.list() : undefined);
    if (base && base.manifest.size >= SMALLEST_SPARE) spares.keep(key, base, base.listing, bytes);
    else trash.add(this.#base);
  }

  #packBase(paths: RawPath[]): void {
    const packed = paths.flatMap((path): PackedFile[] => {
      const stats = statsOf(this.files.path, path);
      const file = stats && readSmall(this.files.path, path, stats);
      return file ? [[path, { mode: file.version.slice(0, 6), text: file.bytes.toString("latin1") }]] : [];
    });
    writeFileSync(this.#base, JSON.stringify(packed), { mode: 0o600 });
  }

  /** Returns a function that stores a file of the base. */
  #openBase(store: VersionStore): (path: RawPath) => Promise<Version> {
    if (!statsOf(this.#base, "")?.isFile()) return (path) => store.add(this.#base, path);
    const packed = new Map<RawPath, PackedFile[1]>(JSON.parse(readFileSync(this.#base, "utf8")));
    return async (path) => {
      const file = packed.get(path);
      return file && store.addBytes(Buffer.from(file.text, "latin1"), file.mode);
    };
  }

  /** A base matches only the folder that it was copied from, whose stamp stays the same when it is moved. */
  get #baseKey(): string {
    return `base ${stampAt(this.files.path, "")}`;
  }

  /** Paths that the caller named always count as source, so only the rest of each path is tested. */
  async #generatedAmong(paths: RawPath[], isAuthored?: IsAuthored): Promise<(path: RawPath) => boolean> {
    const { project, copy, contents } = this.files;
    const tops = new Set(this.#part.tops);
    const topOf = (path: RawPath): RawPath =>
      (this.#part.includes(path) && [path, ...parentsOf(path)].find((one) => tops.has(one))) || "";
    const generated = new GeneratedFiles(copy.path, project.root);
    const wasIgnored = covers(contents.ignored);
    const untracked = paths.filter((path) => !copy.manifest.has(path) || wasIgnored(path));
    const caches = new Set(untracked.filter((path) => CACHE.test(path.slice(topOf(path).length))));
    const suspects = untracked.filter(
      (path) =>
        !caches.has(path) &&
        generated.has(path, topOf(path)) &&
        !(this.#part.includes(path) && generated.isSource(path, isAuthored)),
    );
    // A whiteout stands for a folder, which a rule such as "dist/" would not match by its name alone.
    const asked = suspects.map((path) => (statsOf(project.root, path)?.isDirectory() ? `${path}/` : path));
    const hasNewRules = paths.some((path) => nameOf(path) === ".gitignore");
    const trees = hasNewRules ? [project.root, copy.path] : [project.root];
    const ignored = new Set(
      (await Promise.all(trees.map((tree) => ignoredAmong(project, tree, asked)))).flatMap((one) => [...one]),
    );
    return (path) => caches.has(path) || ignored.has(path) || ignored.has(`${path}/`);
  }
}

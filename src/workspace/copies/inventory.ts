import { DeputyError } from "../../core/errors.ts";
import {
  childOf,
  fitsIn,
  isFile,
  isFolder,
  type Listing,
  namesIn,
  parentOf,
  type Stamp,
  sizeIn,
  stampAt,
  stampFrom,
  statsOf,
  yieldIfDue,
} from "../files.ts";
import { type RawPath, readable } from "../git/git.ts";
import { ignoredUnder, type Project } from "../git/ignore.ts";

/** An ignored file or folder up to this size is copied, which keeps the folders above it free to be renamed. */
const SMALL = { entries: 200, bytes: 4 * 2 ** 20 };

/** What a private copy of a project, or of a part of it, is made from. */
export interface Inventory {
  project: Project;
  /** Set if it is of a part. */
  partId?: string;
  /** What is to be copied. */
  entries: Listing;
  bytes: number;
  ignored: RawPath[];
  /** Large ignored files and folders, which an overlay shows in the copy. */
  borrowed: RawPath[];
}

/** A part of a project. Nothing outside `tops` is in it. */
export interface Part {
  /** Tells apart two parts that have the same `tops`. */
  id?: string;
  tops: RawPath[];
  includes(path: RawPath): boolean;
}

export interface InventoryOptions {
  part?: Part;
  borrows: boolean;
  /** `hidden` paths are left out if git ignores them. `skipped` paths are always left out. */
  hidden: RawPath[];
  skipped: RawPath[];
  limit?: { bytes: number; entries: number };
}

export class TooLargeToCopy extends DeputyError {}

/** Gives the stamp of a file that is known not to have changed. */
type KnownStamps = (path: RawPath) => Stamp | undefined;

export async function takeInventory(
  given: Project,
  options: InventoryOptions,
  known?: Promise<KnownStamps | undefined>,
): Promise<Inventory> {
  const walk = new Walk({ ...given, repositories: { ...given.repositories } }, options);
  for (const top of options.part?.tops ?? [""]) await walk.start(top, known);
  return walk.inventory;
}

class Walk {
  readonly inventory: Inventory;
  readonly #options: InventoryOptions;
  readonly #root: string;
  readonly #ignored = new Set<RawPath>();
  readonly #loaded = new Set<RawPath>();
  #known: KnownStamps | undefined;

  constructor(project: Project, options: InventoryOptions) {
    this.inventory = { project, partId: options.part?.id, entries: new Map(), bytes: 0, ignored: [], borrowed: [] };
    this.#options = options;
    this.#root = project.root;
  }

  /** `top` itself is included even if git ignores it. */
  async start(top: RawPath, known?: Promise<KnownStamps | undefined>): Promise<void> {
    const stats = statsOf(this.#root, top);
    if (!stats) return;
    if (top !== "") this.#add(top, stampFrom(stats));
    if (!stats.isDirectory()) return;
    for (let folder = top; folder !== ""; folder = parentOf(folder))
      if (statsOf(this.#root, childOf(folder, ".git"))) await this.#loadIgnored(folder);
    await this.#loadIgnored("");
    this.#known = await known;
    await this.#enter(top, false);
  }

  async #enter(folder: RawPath, isInIgnored: boolean): Promise<void> {
    const { part, borrows, hidden, skipped } = this.#options;
    const names = namesIn(this.#root, folder);
    if (!isInIgnored && names.includes(".git")) await this.#loadIgnored(folder);
    await yieldIfDue();
    for (const name of names) {
      const path = childOf(folder, name);
      const stamp = skipped.includes(path) ? undefined : (this.#known?.(path) ?? stampAt(this.#root, path));
      if (!stamp) continue;
      if (name === ".git" && !isInIgnored) {
        // A whole copy gets git folders of its own.
        if (part) this.inventory.borrowed.push(path);
        continue;
      }
      const isIgnored = this.#ignored.has(path);
      if (isIgnored) this.inventory.ignored.push(path);
      if ((isIgnored || isInIgnored) && hidden.includes(path)) continue;
      if (isIgnored && borrows && !fitsIn({ ...SMALL }, this.#root, path)) this.inventory.borrowed.push(path);
      else if (!isFolder(stamp)) this.#add(path, stamp);
      else {
        this.#add(path, stamp);
        await this.#enter(path, isIgnored || isInIgnored);
      }
    }
  }

  async #loadIgnored(top: RawPath): Promise<void> {
    if (this.#loaded.has(top)) return;
    this.#loaded.add(top);
    for (const path of await ignoredUnder(this.inventory.project, top)) this.#ignored.add(path);
  }

  #add(path: RawPath, stamp: Stamp): void {
    const { part, limit } = this.#options;
    const { entries } = this.inventory;
    if (!(isFile(stamp) || isFolder(stamp)) || (part && !part.includes(path))) return;
    if (part) this.#addParents(path);
    entries.set(path, stamp);
    this.inventory.bytes += sizeIn(stamp);
    if (!limit || (entries.size <= limit.entries && this.inventory.bytes <= limit.bytes)) return;
    const [amount, setting] =
      entries.size > limit.entries
        ? [`${limit.entries} files`, "maxCopyFiles"]
        : [`${limit.bytes / 2 ** 20} MB`, "maxCopyMb"];
    throw new TooLargeToCopy(
      `${this.#root} would have to be copied, since no overlay can be mounted on it, and it holds more than ${amount} (reached in ${readable(path).split("/")[0]}). Raise workspace.${setting}, or leave ignored folders out with sandbox.hide.`,
    );
  }

  #addParents(path: RawPath): void {
    const parent = parentOf(path);
    const stats = parent === "" || this.inventory.entries.has(parent) ? undefined : statsOf(this.#root, parent);
    if (!stats) return;
    this.#addParents(parent);
    this.inventory.entries.set(parent, stampFrom(stats));
  }
}

import { hash } from "node:crypto";
import { chmodSync, cpSync, lstatSync, mkdirSync, readlinkSync, statSync, symlinkSync } from "node:fs";
import { join, relative } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { Mount } from "../../core/protocol/workspace.ts";
import { listMountPoints, type OverlaySupport } from "../../guard/sandbox/overlay.ts";
import { updateWhiteouts } from "../../workspace/copies/whiteouts.ts";
import { fitsIn, namesIn, statsOf } from "../../workspace/files.ts";
import { rawOf, readable } from "../../workspace/git/git.ts";

/** Each is a mount of its own, and a great many would make the sandbox slow to start. */
const MOST_ENTRIES = 500;
const EACH = { entries: 200, bytes: 2 ** 20 };
const IN_ALL = { entries: 2000, bytes: 16 * 2 ** 20 };

export interface OutOfSight {
  /** What is never copied. Other mounts hide it. */
  hidden: string[];
  /** What is shown as if it did not exist, so that a tool can make its own. */
  absent: string[];
  /** The folder for the layers that do so. It must not lie in the folder that they cover. */
  masks: string;
}

/** Shows real folders so that they can be written, in layers that go with the run. */
export class Throwaways {
  readonly #folder: string;
  readonly #overlays: OverlaySupport | undefined;
  readonly #outOfSight: OutOfSight;
  readonly #mountPoints = listMountPoints();

  constructor(folder: string, overlays: OverlaySupport | undefined, outOfSight: OutOfSight) {
    this.#outOfSight = outOfSight;
    this.#folder = folder;
    this.#overlays = overlays;
  }

  /** Holds what was written in a folder. */
  static layerOf(folder: string, path: string): string {
    return join(folder, hash("sha256", path).slice(0, 12));
  }

  /**
   * Without an overlay for the whole folder, each entry gets its own, or is copied if it is small, or else is read-only.
   * Those that `staysReal` names are read-only in any case.
   */
  async mountsFor(path: string, staysReal?: (name: string) => boolean): Promise<Mount[]> {
    const source = this.#layer(path);
    const readOnly = (name: string): Mount => ({ path: join(path, readable(name)), grant: "read" });
    const absent = this.#outOfSight.absent.filter((one) => isWithin(path, one));
    const holdsAbsent = (name: string): boolean => absent.some((one) => isWithin(join(path, readable(name)), one));
    const canMask = absent.length === 0 || !isWithin(path, this.#outOfSight.masks);
    if (canMask && (await this.#overlays?.allows(path, this.#mountPoints))) {
      const real = staysReal ? namesIn(path, "").filter((name) => staysReal(name) && !holdsAbsent(name)) : [];
      const folders = real.filter((name) => statsOf(path, name)?.isDirectory()).slice(0, MOST_ENTRIES);
      return [
        { path, grant: "write", source, lower: [...(await this.#maskOf(path, absent)), path] },
        ...folders.map(readOnly),
      ];
    }

    const entries = namesIn(path, "").flatMap((name) => {
      const stats = statsOf(path, name);
      return stats && !stats.isSocket() && !absent.includes(join(path, readable(name))) ? [{ name, stats }] : [];
    });
    const mounts: Mount[] = [];
    const left = { ...IN_ALL };
    entries.sort(
      (a, b) => Number(b.stats.isDirectory()) - Number(a.stats.isDirectory()) || b.stats.mtimeMs - a.stats.mtimeMs,
    );
    for (const { name, stats } of entries) {
      const inner = join(path, readable(name));
      const hasRoom = mounts.length < MOST_ENTRIES;
      if (stats.isSymbolicLink()) attempt(() => symlinkSync(readlinkSync(inner), join(source, readable(name))));
      else if (holdsAbsent(name)) mounts.push(...(await this.mountsFor(inner)));
      else if (staysReal?.(name) || stats.uid !== process.getuid?.()) mounts.push(...(hasRoom ? [readOnly(name)] : []));
      else if (
        hasRoom &&
        stats.isDirectory() &&
        (await this.#overlays?.allows(inner, this.#mountPoints).catch(() => false))
      )
        mounts.push({ path: inner, grant: "write", source: this.#layer(inner), lower: [inner] });
      else if (!copyIfSmall(inner, join(source, readable(name)), left, this.#outOfSight.hidden) && hasRoom)
        mounts.push(readOnly(name));
    }
    return [{ path, grant: "write", source }, ...mounts.sort((a, b) => (a.path < b.path ? -1 : 1))];
  }

  /** Undefined where the folder cannot have one. */
  async overlayFor(path: string): Promise<Mount | undefined> {
    if (!(await this.#overlays?.allows(path, this.#mountPoints))) return undefined;
    return { path, grant: "write", source: this.#layer(path), lower: [path] };
  }

  /** Shows a folder as an empty one. */
  emptyMountFor(path: string): Mount {
    return { path, grant: "write", source: this.#layer(path) };
  }

  async #maskOf(root: string, absent: string[]): Promise<string[]> {
    if (absent.length === 0) return [];
    const folder = Throwaways.layerOf(this.#outOfSight.masks, root);
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    return [
      (await updateWhiteouts(
        folder,
        root,
        absent.map((path) => rawOf(relative(root, path))),
        [],
      )) ?? [],
    ].flat();
  }

  #layer(path: string): string {
    const layer = Throwaways.layerOf(this.#folder, path);
    // The top of an overlay has its upper folder's permissions.
    if (mkdirSync(layer, { recursive: true })) attempt(() => chmodSync(layer, statSync(path).mode | 0o700));
    return layer;
  }
}

/** A file that is there already is replaced only by a newer one. */
function copyIfSmall(from: string, to: string, left: typeof IN_ALL, hidden: string[]): boolean {
  const rest = { ...EACH };
  if (left.entries <= 0 || left.bytes <= 0 || !fitsIn(rest, from, "")) return false;
  left.entries -= EACH.entries - rest.entries;
  left.bytes -= EACH.bytes - rest.bytes;
  const isWanted = (source: string, target: string): boolean => {
    const [stats, copy] = [source, target].map((path) => lstatSync(path, { throwIfNoEntry: false }));
    if (!stats || hidden.includes(source)) return false;
    if (stats.isDirectory()) return true;
    return (
      (stats.isFile() || stats.isSymbolicLink()) && (!copy || (stats.isFile() && stats.mtimeMs > copy.mtimeMs + 1))
    );
  };
  return attempt(() =>
    cpSync(from, to, { recursive: true, preserveTimestamps: true, verbatimSymlinks: true, filter: isWanted }),
  );
}

/** Anything in a shared folder can be gone, or closed, by the time that it is read. */
function attempt(work: () => void): boolean {
  try {
    work();
    return true;
  } catch {
    return false;
  }
}

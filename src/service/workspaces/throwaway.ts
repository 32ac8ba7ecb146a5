import { hash } from "node:crypto";
import { chmodSync, cpSync, lstatSync, mkdirSync, readlinkSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import type { Mount } from "../../core/workspace.ts";
import { listMountPoints, type OverlaySupport } from "../../guard/overlay.ts";
import { fitsIn, namesIn, statsOf } from "../../workspace/files.ts";
import { readable } from "../../workspace/git.ts";

/** Each is a mount of its own, and a great many would make the sandbox slow to start. */
const MOST_ENTRIES = 500;
const EACH = { entries: 200, bytes: 2 ** 20 };
const IN_ALL = { entries: 2000, bytes: 16 * 2 ** 20 };

/** Shows real folders so that they can be written, in layers that go with the run. */
export class Throwaways {
  readonly #folder: string;
  readonly #overlays: OverlaySupport | undefined;
  readonly #hidden: string[];
  readonly #mountPoints = listMountPoints();

  constructor(folder: string, overlays: OverlaySupport | undefined, hidden: string[]) {
    this.#hidden = hidden;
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
    if (await this.#overlays?.allows(path, this.#mountPoints)) {
      const real = staysReal ? namesIn(path, "").filter(staysReal) : [];
      const folders = real.filter((name) => statsOf(path, name)?.isDirectory()).slice(0, MOST_ENTRIES);
      return [{ path, grant: "write", source, lower: [path] }, ...folders.map(readOnly)];
    }

    const entries = namesIn(path, "").flatMap((name) => {
      const stats = statsOf(path, name);
      return stats && !stats.isSocket() ? [{ name, stats }] : [];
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
      else if (staysReal?.(name) || stats.uid !== process.getuid?.()) mounts.push(...(hasRoom ? [readOnly(name)] : []));
      else if (
        hasRoom &&
        stats.isDirectory() &&
        (await this.#overlays?.allows(inner, this.#mountPoints).catch(() => false))
      )
        mounts.push({ path: inner, grant: "write", source: this.#layer(inner), lower: [inner] });
      else if (!copyIfSmall(inner, join(source, readable(name)), left, this.#hidden) && hasRoom)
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

  #layer(path: string): string {
    const layer = Throwaways.layerOf(this.#folder, path);
    // The top of an overlay has its upper folder's permissions.
    if (mkdirSync(layer, { recursive: true })) chmodSync(layer, statSync(path).mode | 0o700);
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

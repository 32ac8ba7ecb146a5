import { hash } from "node:crypto";
import { chmodSync, cpSync, lstatSync, mkdirSync, readlinkSync, statSync, symlinkSync } from "node:fs";
import { join, relative } from "node:path";
import { isWithin } from "../../core/paths.ts";
import type { Mount } from "../../core/protocol/workspace.ts";
import { listMountPoints, type OverlaySupport } from "../../guard/sandbox/overlay.ts";
import { tryOr } from "../../system/files.ts";
import { updateWhiteouts } from "../../workspace/copies/whiteouts.ts";
import { fitsIn, namesIn, statsOf } from "../../workspace/files.ts";
import { rawOf, readable } from "../../workspace/git/git.ts";

/** Limits the mounts for one folder's entries, because many mounts make the sandbox slow to start. */
const MAX_MOUNTS = 500;
const MAX_PER_COPY = { entries: 200, bytes: 2 ** 20 };
const MAX_COPIED = { entries: 2000, bytes: 16 * 2 ** 20 };

export interface HiddenPaths {
  /** Paths that are never copied. Other mounts hide them. */
  hidden: string[];
  /** Paths that are shown as missing, so that a tool can create its own. */
  absent: string[];
  /** The folder for the layers that hide the `absent` paths. It must lie outside the folder that they cover. */
  masks: string;
}

/** Makes real folders writable through layers that are deleted with the run. */
export class TemporaryMounts {
  readonly #folder: string;
  readonly #overlays: OverlaySupport | undefined;
  readonly #hiddenPaths: HiddenPaths;
  readonly #mountPoints = listMountPoints();

  constructor(folder: string, overlays: OverlaySupport | undefined, hiddenPaths: HiddenPaths) {
    this.#hiddenPaths = hiddenPaths;
    this.#folder = folder;
    this.#overlays = overlays;
  }

  /** The layer in `folder` that holds the writes to `path`. */
  static layerOf(folder: string, path: string): string {
    return join(folder, hash("sha256", path).slice(0, 12));
  }

  /**
   * Mounts an overlay on a folder. If that is impossible, each entry gets its own overlay, is copied if it is small, or
   * else is read-only. The entries that `staysReal` matches are always read-only.
   */
  async mountsFor(path: string, staysReal?: (name: string) => boolean): Promise<Mount[]> {
    const source = this.#layer(path);
    const readOnly = (name: string): Mount => ({ path: join(path, readable(name)), grant: "read" });
    const absent = this.#hiddenPaths.absent.filter((one) => isWithin(path, one));
    const holdsAbsent = (name: string): boolean => absent.some((one) => isWithin(join(path, readable(name)), one));
    const canMask = absent.length === 0 || !isWithin(path, this.#hiddenPaths.masks);
    if (canMask && (await this.#overlays?.allows(path, this.#mountPoints))) {
      const real = staysReal ? namesIn(path, "").filter((name) => staysReal(name) && !holdsAbsent(name)) : [];
      const folders = real.filter((name) => statsOf(path, name)?.isDirectory()).slice(0, MAX_MOUNTS);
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
    // Files have a budget of their own, so that a clutter of old folders cannot leave a new file read-only.
    const [leftForFolders, leftForFiles] = [{ ...MAX_COPIED }, { ...MAX_COPIED }];
    entries.sort(
      (a, b) => Number(b.stats.isDirectory()) - Number(a.stats.isDirectory()) || b.stats.mtimeMs - a.stats.mtimeMs,
    );
    for (const { name, stats } of entries) {
      const inner = join(path, readable(name));
      const hasRoom = mounts.length < MAX_MOUNTS;
      if (stats.isSymbolicLink())
        tryOr(undefined, () => symlinkSync(readlinkSync(inner), join(source, readable(name))));
      else if (holdsAbsent(name)) mounts.push(...(await this.mountsFor(inner)));
      else if (staysReal?.(name) || stats.uid !== process.getuid?.()) mounts.push(...(hasRoom ? [readOnly(name)] : []));
      else if (
        hasRoom &&
        stats.isDirectory() &&
        (await this.#overlays?.allows(inner, this.#mountPoints).catch(() => false))
      )
        mounts.push({ path: inner, grant: "write", source: this.#layer(inner), lower: [inner] });
      else {
        const left = stats.isDirectory() ? leftForFolders : leftForFiles;
        const isCopied = copyIfSmall(inner, join(source, readable(name)), left, this.#hiddenPaths.hidden);
        if (!isCopied && hasRoom) mounts.push(readOnly(name));
      }
    }
    return [{ path, grant: "write", source }, ...mounts.sort((a, b) => (a.path < b.path ? -1 : 1))];
  }

  /** Returns undefined if no overlay can be mounted on the folder. */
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
    const folder = TemporaryMounts.layerOf(this.#hiddenPaths.masks, root);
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
    const layer = TemporaryMounts.layerOf(this.#folder, path);
    // Copy the folder's permissions, because an overlay takes those of its upper folder.
    if (mkdirSync(layer, { recursive: true })) tryOr(undefined, () => chmodSync(layer, statSync(path).mode | 0o700));
    return layer;
  }
}

/** Copies a tree if it fits the budget `left`. An existing copy is replaced only by a newer file. */
function copyIfSmall(from: string, to: string, left: typeof MAX_COPIED, hidden: string[]): boolean {
  const rest = { ...MAX_PER_COPY };
  if (left.entries <= 0 || left.bytes <= 0 || !fitsIn(rest, from, "")) return false;
  left.entries -= MAX_PER_COPY.entries - rest.entries;
  left.bytes -= MAX_PER_COPY.bytes - rest.bytes;
  const isWanted = (source: string, target: string): boolean => {
    const [stats, copy] = [source, target].map((path) => lstatSync(path, { throwIfNoEntry: false }));
    if (!stats || hidden.includes(source)) return false;
    if (stats.isDirectory()) return true;
    return (
      (stats.isFile() || stats.isSymbolicLink()) && (!copy || (stats.isFile() && stats.mtimeMs > copy.mtimeMs + 1))
    );
  };
  return tryOr(false, () => {
    cpSync(from, to, { recursive: true, preserveTimestamps: true, verbatimSymlinks: true, filter: isWanted });
    return true;
  });
}

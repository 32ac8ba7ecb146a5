import { lstatSync, readdirSync, type Stats } from "node:fs";
import { basename, dirname, join } from "node:path";
import { tryOr } from "./files.ts";

/*
 * A filesystem such as APFS finds a file by any case and any Unicode form of its name. Deputy compares paths as text, so
 * it has to ask which spelling is the file's own.
 */

const MAX_LISTINGS = 1000;
/** By device: whether it may ignore spelling. */
const devices = new Map<number, boolean>();
const listings = new Map<string, { ctimeMs: number; names: Set<string> }>();

/** The same for all spellings of a name. */
export const folded = (name: string): string => name.normalize().toUpperCase().toLowerCase();

/** Whether the existing file at `path` may have another spelling. Each device is probed once. */
export function ignoresSpelling(path: string, { dev }: Stats): boolean {
  const known = devices.get(dev);
  if (known !== undefined) return known;
  const name = basename(path);
  const twin = name.replace(/[a-z]/i, (letter) => (letter < "a" ? letter.toLowerCase() : letter.toUpperCase()));
  // A mount point's name belongs to the device above it.
  if (twin === name || tryOr(undefined, () => lstatSync(dirname(path)).dev) !== dev) return true;
  const hasTwin = tryOr(false, () => Boolean(lstatSync(join(dirname(path), twin))));
  devices.set(dev, hasTwin);
  return hasTwin;
}

/** The name under which its folder lists the existing file at `path`. */
export function listedName(path: string): string {
  const [folder, name] = [dirname(path), basename(path)];
  const names = tryOr(new Set<string>(), () => namesIn(folder));
  return names.has(name) ? name : (names.values().find((one) => folded(one) === folded(name)) ?? name);
}

function namesIn(folder: string): Set<string> {
  const { ctimeMs } = lstatSync(folder);
  const known = listings.get(folder);
  if (known?.ctimeMs === ctimeMs) return known.names;
  if (listings.size >= MAX_LISTINGS) listings.clear();
  const names = new Set(readdirSync(folder));
  listings.set(folder, { ctimeMs, names });
  return names;
}

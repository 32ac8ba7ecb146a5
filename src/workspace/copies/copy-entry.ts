import {
  constants,
  copyFileSync,
  lstatSync,
  lutimesSync,
  mkdirSync,
  readlinkSync,
  type Stats,
  symlinkSync,
} from "node:fs";
import { codeOf } from "../../core/errors.ts";
import { fileAt, isMissing, type Stamp, stampFrom, statsOf } from "../files.ts";
import type { RawPath } from "../git/git.ts";

export type Stamps = [source: Stamp, own: Stamp];

/** Writes a file's bytes and mode to a new file. */
export type CopyFile = (from: string | Buffer, to: string | Buffer, stats: Stats) => unknown;

export const copyAtOnce: CopyFile = (from, to) => copyFileSync(from, to, constants.COPYFILE_EXCL);

/** Copies a file, a link or an empty folder with its date. Undefined if it has gone, or the user cannot read it. */
export async function copyEntry(
  root: string,
  target: string,
  path: RawPath,
  copyFile = copyAtOnce,
): Promise<Stamps | undefined> {
  const [from, to, stats] = [fileAt(root, path), fileAt(target, path), statsOf(root, path)];
  try {
    if (stats?.isDirectory()) mkdirSync(to, stats.mode | 0o700);
    else if (stats?.isSymbolicLink()) symlinkSync(readlinkSync(from, "buffer"), to);
    else if (stats?.isFile()) await copyFile(from, to, stats);
    else return undefined;
    lutimesSync(to, stats.atimeMs / 1000, stats.mtimeMs / 1000);
    return [stampFrom(stats), stampFrom(lstatSync(to))];
  } catch (error) {
    if (isMissing(error) || codeOf(error) === "EACCES") return undefined;
    throw error;
  }
}

import { randomUUID } from "node:crypto";
import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { namesIn, statsOf } from "../files.ts";
import { readable } from "../git/git.ts";

/** Makes a new file that shares its blocks with the old one until either is written. */
export type Clone = (from: string, to: string) => unknown;

const found = new Map<string, Promise<Clone | undefined>>();

/** Undefined unless files of `root` can be cloned into `target`, as on APFS, Btrfs and XFS. Node cannot clone on macOS. */
export function findClone(root: string, target: string): Promise<Clone | undefined> {
  const sample = namesIn(root, "").find((name) => statsOf(root, name)?.isFile() && statsOf(root, name)?.size);
  const key = `${statsOf(root, "")?.dev} ${target}`;
  const clone = found.get(key) ?? tryClone(join(root, sample ? readable(sample) : ".git/HEAD"), target);
  if (sample) found.set(key, clone);
  return clone;
}

async function tryClone(sample: string, target: string): Promise<Clone | undefined> {
  const probe = join(target, randomUUID());
  try {
    const { reflinkFileSync } = await import("@reflink/reflink");
    mkdirSync(target, { recursive: true });
    reflinkFileSync(sample, probe);
    return reflinkFileSync;
  } catch {
    return undefined;
  } finally {
    rmSync(probe, { force: true });
  }
}

import { hash } from "node:crypto";
import { join } from "node:path";
import type { Variables } from "../../core/variables.ts";
import { takeInventory } from "../../workspace/copies/inventory.ts";
import { covers, isFile, type Stamp, statsOf } from "../../workspace/files.ts";
import { CACHE, GeneratedFiles } from "../../workspace/generated.ts";
import { Git, readable } from "../../workspace/git/git.ts";
import type { WorkspaceContext } from "../workspaces/context.ts";

const MAX_FILES = 300_000;

/** The project's files when a script started. Paths are absolute, and `.git` stands for the refs and the index. */
export interface Baseline {
  at: number;
  stamps: Record<string, Stamp>;
  /** Large ignored folders, of which only the folder's own date is known. */
  unlisted: string[];
  /** Caches and ignored build output. A change to one counts only against a step that named the file. */
  output: Record<string, Stamp>;
}

export const stampIn = ({ stamps, output }: Baseline, path: string): Stamp | undefined => stamps[path] ?? output[path];

export async function takeBaseline(workspaces: WorkspaceContext, root: string, gitEnv: Variables): Promise<Baseline> {
  const at = Date.now();
  const repository = await workspaces.repositoryOf(root, gitEnv);
  const options = { borrows: true, hidden: [], skipped: [], limit: { entries: MAX_FILES, bytes: Infinity } };
  const [{ entries, ignored, borrowed }, git] = await Promise.all([
    takeInventory(workspaces.projectAt(root, repository, gitEnv), options),
    repository ? gitStampOf(root, gitEnv) : "x",
  ]);
  const [isIgnored, generated] = [covers(ignored), new GeneratedFiles(root)];
  const counts = (path: string): boolean => !CACHE.test(path) && !(isIgnored(path) && generated.has(path));
  const absolute = (path: string): string => join(root, readable(path));
  const stamps = [
    ...[...entries].filter(([, stamp]) => isFile(stamp)),
    ...borrowed.map((path) => [path, `f0:0:${statsOf(root, path)?.ctimeMs}`] as const),
    [".git", git] as const,
  ];
  const baseline: Baseline = { at, stamps: {}, output: {}, unlisted: borrowed.map(absolute) };
  for (const [path, stamp] of stamps) baseline[counts(path) ? "stamps" : "output"][absolute(path)] = stamp;
  return baseline;
}

/** Changes with the index, the current branch and with any ref but the branches of runs. */
export async function gitStampOf(root: string, gitEnv: Variables): Promise<Stamp> {
  const git = new Git(root, gitEnv);
  const [refs = "", staged, branch] = await Promise.all([
    git.maybe(["show-ref", "--head"]),
    git.maybe(["ls-files", "--stage"]),
    git.maybe(["symbolic-ref", "HEAD"]),
  ]);
  const others = refs.replace(/^.* refs\/heads\/deputy\/.*\n?/gm, "").trim();
  return `x${hash("sha256", `${others}\n${staged}\n${branch}`)}`;
}

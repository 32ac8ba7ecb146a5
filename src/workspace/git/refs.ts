import { join } from "node:path";
import type { Variables } from "../../core/variables.ts";
import { Git, type RawPath, readable } from "./git.ts";

/** A repository's refs at one moment. */
export interface Refs {
  /** By ref name, including `HEAD`: an object id, or "ref: " and the name of another ref. */
  values: Record<string, string>;
  /** Each is a commit, a space and a message. The newest is first. */
  stashes: string[];
}

/** The worker may have written this folder's config, so git may start no other program from it. */
export function gitOf(root: string, gitDir: RawPath, env: Variables): Git {
  const folder = join(root, readable(gitDir));
  return new Git(root, { ...env, GIT_DIR: folder, GIT_WORK_TREE: root, GIT_ALLOW_PROTOCOL: "" });
}

/** A missing or broken repository gives no refs, and no error. */
export async function readRefs(git: Git): Promise<Refs> {
  const [listing = "", branch] = await Promise.all([
    git.maybe(["for-each-ref", "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)"]),
    git.maybe(["symbolic-ref", "--quiet", "HEAD"]),
  ]);
  const { "refs/stash": stash, ...values } = Object.fromEntries(
    [...listing.matchAll(/^(\S+) (.+)$/gm)].map(([, name = "", value = ""]) => [name, value]),
  );
  const head = branch ? `ref: ${branch}` : await git.commitOf("HEAD");
  const log = stash && (await git.maybe(["log", "-g", "--no-show-signature", "--format=%H %gs", "refs/stash", "--"]));
  return { values: { ...values, ...(head && { HEAD: head }) }, stashes: log ? log.split("\n") : [] };
}

export const symbolicTargetOf = (value: string | undefined): string | undefined => /^ref: (.+)/.exec(value ?? "")?.[1];

export const headCommitOf = ({ values }: Pick<Refs, "values">): string | undefined =>
  values[symbolicTargetOf(values.HEAD) ?? "HEAD"];

/** An index's entries by path, in the form that `update-index --index-info` takes. */
export async function readEntries(git: Git, index?: string): Promise<Map<RawPath, string>> {
  const reader = index ? git.with({ GIT_INDEX_FILE: index }) : git;
  const lines = await reader.list(["ls-files", "-z", "--stage", "--full-name"]);
  const byPath = Map.groupBy(lines, (line) => line.slice(line.indexOf("\t") + 1));
  return new Map([...byPath].map(([path, own]) => [path, own.join("\0")]));
}

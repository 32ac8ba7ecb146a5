import type { Difference } from "../changes/versions.ts";
import type { Git, RawPath } from "./git.ts";
import { headCommitOf, type Refs, readEntries, readRefs, symbolicTargetOf } from "./refs.ts";

interface Move {
  from?: string;
  to?: string;
}

/** What a run did to one repository's refs, stash and index. */
export interface GitChange {
  refs: Record<string, Move>;
  /** The changed index entries, by path. */
  staged: Record<RawPath, Move>;
  droppedStashes: string[];
  /** The commit that was checked out. */
  head: Move;
}

/** The files in a git folder that record a merge or rebase in progress. They are restored together with HEAD. */
const IN_PROGRESS =
  /^(MERGE_\w+|(CHERRY_PICK|REVERT|REBASE)_HEAD|BISECT_\w+|(rebase-merge|rebase-apply|sequencer)\/.*)$/s;
/** Files that undo skips: refs are restored by value, and the others are temporary. */
const NOT_AS_FILES =
  /^(refs\/.*|reftable\/.*|packed-refs|logs\/refs\/(stash|heads\/deputy\/.*)|FETCH_HEAD|.*\.lock|.*\/tmp_\w+)$/s;

const commitOfStash = (stash: string): string => stash.split(" ")[0] ?? "";

export const isInProgress = (name: RawPath): boolean => IN_PROGRESS.test(name);

/** Whether an undo has to take back a change to a file in a git folder. New objects and logs do no harm. */
export function needsUndoing(name: RawPath, { from, to }: Difference): boolean {
  if (NOT_AS_FILES.test(name)) return false;
  if (IN_PROGRESS.test(name)) return true;
  return from !== undefined && (to === undefined || /^(config|(hooks|info|objects)\/.*)$/s.test(name));
}

export function movesBetween(before: Map<string, string>, after: Map<string, string>): Record<string, Move> {
  const names = [...new Set([...before.keys(), ...after.keys()])].filter(
    (name) => before.get(name) !== after.get(name),
  );
  return Object.fromEntries(names.map((name) => [name, { from: before.get(name), to: after.get(name) }]));
}

/** The refs ("name value") and stashes that a run has created, given those that it had created by `before`. */
export function createdBetween(before: Refs, after: Refs, created: string[]): string[] {
  const isNew = (name: string): boolean => !before.values[name] || created.includes(`${name} ${before.values[name]}`);
  return [
    ...Object.entries(after.values).flatMap(([name, value]) => (isNew(name) ? `${name} ${value}` : [])),
    ...after.stashes.filter((stash) => created.includes(stash) || !before.stashes.includes(stash)),
  ];
}

/** Leaves out what happened to the refs and stashes in `created`, which the user never had. */
export function gitChangeBetween(
  before: Refs,
  after: Refs,
  staged: GitChange["staged"],
  created: string[] = [],
): GitChange {
  const moves = movesBetween(new Map(Object.entries(before.values)), new Map(Object.entries(after.values)));
  // Ignore new refs, fetches and moves of Deputy's own branches, none of which an undo should revert.
  const counts = ([name, { from, to }]: [string, Move]): boolean =>
    from !== undefined &&
    !created.includes(`${name} ${from}`) &&
    (to === undefined || !/^refs\/(remotes|heads\/deputy)\//.test(name));
  const remaining = new Set(after.stashes.map(commitOfStash));
  return {
    refs: Object.fromEntries(Object.entries(moves).filter(counts)),
    staged,
    droppedStashes: before.stashes.filter((stash) => !remaining.has(commitOfStash(stash)) && !created.includes(stash)),
    head: { from: headCommitOf(before), to: headCommitOf(after) },
  };
}

export const isEmpty = ({ refs, staged, droppedStashes }: GitChange): boolean =>
  Object.keys({ ...refs, ...staged }).length + droppedStashes.length === 0;

/** Joins two consecutive moves. If someone else moved the value in between, only the later move is kept. */
export const mergeMoves = <T extends { from?: unknown; to?: unknown }>(earlier: T | undefined, later: T): T =>
  earlier && earlier.to === later.from ? { ...later, from: earlier.from } : later;

export function mergeGitChanges(earlier: GitChange | undefined, later: GitChange): GitChange {
  if (!earlier) return later;
  const join = (a: Record<string, Move>, b: Record<string, Move>): Record<string, Move> => {
    const all = {
      ...a,
      ...Object.fromEntries(Object.entries(b).map(([name, move]) => [name, mergeMoves(a[name], move)])),
    };
    return Object.fromEntries(Object.entries(all).filter(([, { from, to }]) => from !== to));
  };
  return {
    refs: join(earlier.refs, later.refs),
    staged: join(earlier.staged, later.staged),
    droppedStashes: [...later.droppedStashes, ...earlier.droppedStashes],
    head: mergeMoves(earlier.head, later.head),
  };
}

export const shortName = (ref: string): string => ref.replace(/^refs\/(heads|tags|remotes)\//, "");

/** Moves each ref to the `target` end of its move, unless someone has moved it since. Those are listed in `left`. */
export async function moveRefs(
  git: Git,
  change: GitChange,
  target: "from" | "to",
): Promise<{ moved: string[]; left: string[]; isHeadThere: boolean; hasStaged: boolean }> {
  const source = target === "from" ? "to" : "from";
  const { values } = await readRefs(git);
  const due = Object.entries(change.refs).filter(([name, move]) => values[name] !== move[target]);
  // HEAD can still name the same branch, and that branch have new commits.
  const isUnmoved = ([name, move]: [string, Move]): boolean =>
    values[name] === move[source] && (name !== "HEAD" || headCommitOf({ values }) === change.head[source]);
  const moved: string[] = [];
  const left = due.filter((move) => !isUnmoved(move)).map(([name]) => name);
  for (const [name, move] of due.filter(isUnmoved)) {
    const [value, symbolic] = [move[target], symbolicTargetOf(move[target])];
    const update = ["update-ref", "--no-deref", "-m", `deputy ${target === "from" ? "undo" : "apply"}`];
    const args = symbolic ? ["symbolic-ref", name, symbolic] : [...update, ...(value ? [name, value] : ["-d", name])];
    if (!value && name === "HEAD") continue;
    const output = await git.maybe(args);
    if (output === undefined) left.push(name);
    else moved.push(name);
  }
  const isHeadThere = (await git.commitOf("HEAD")) === change.head[target];
  const stagedPaths = isHeadThere ? await moveStaged(git, change.staged, source, target) : 0;
  return { moved, left, isHeadThere, hasStaged: stagedPaths > 0 };
}

async function moveStaged(
  git: Git,
  staged: GitChange["staged"],
  source: keyof Move,
  target: keyof Move,
): Promise<number> {
  const entries = Object.keys(staged).length > 0 ? await readEntries(git) : new Map();
  const due = Object.entries(staged).filter(([path, move]) => entries.get(path) === move[source]);
  const nothing = (move: Move): string => "0".repeat((move.from ?? move.to ?? "").split(" ")[1]?.length ?? 0);
  await git.feed(
    ["update-index", "-z", "--index-info"],
    [...due.map(([path, move]) => `0 ${nothing(move)}\t${path}`), ...due.flatMap(([, move]) => move[target] ?? [])],
  );
  return due.length;
}

/** Restores the dropped stashes that are still missing, and returns their number. */
export async function restoreStashes(git: Git, dropped: string[]): Promise<number> {
  const present = dropped.length > 0 ? (await readRefs(git)).stashes.join("\n") : "";
  const missing = [...new Set(dropped)].filter((stash) => !present.includes(commitOfStash(stash)));
  for (const stash of missing.toReversed()) {
    const [commit = "", ...words] = stash.split(" ");
    await git.bytes(["update-ref", "--create-reflog", "-m", words.join(" ") || "restored", "refs/stash", commit]);
  }
  return missing.length;
}

import { readFileSync, statSync } from "node:fs";
import { basename, join, relative } from "node:path";
import { type TextChange, type Topic, wordsOf } from "../../core/checks/source-text.ts";
import { type FoundChange, testChangesIn } from "../../core/checks/test-changes.ts";
import { type Check, isScoreScript, mayDefineCheck, reachOf, weakenedCheck } from "../../core/checks/weakened-check.ts";
import { isInstalled } from "../../core/paths.ts";
import type { RunPaths } from "../../core/protocol/workspace.ts";
import type { TestChange } from "../../core/run/run.ts";
import { oneLine } from "../../core/text/text.ts";
import type { Variables } from "../../core/variables.ts";
import type { Masker } from "../../guard/secrets/masker.ts";
import { maskerFor } from "../../guard/secrets/masker.ts";
import { readSmallFile, tryOr } from "../../system/files.ts";
import { type ChangeSet, differencesOf } from "../../workspace/changes/change-set.ts";
import {
  type Difference,
  SMALL_FILE_BYTES,
  type Version,
  type VersionStore,
} from "../../workspace/changes/versions.ts";
import { CACHE } from "../../workspace/generated.ts";
import { type RawPath, readable } from "../../workspace/git/git.ts";
import type { RunRecord } from "../runs/record.ts";

/** A run's record lists this many at most, those that weaken first. */
const MAX_LISTED = 500;
/** An in-place run's change set has build output too, which can hold compiled tests. */
const BUILT = /(^|\/)(\.?venv|target|_?build|dist|\.tox|vendor)\//;

export interface FoundTestChange {
  change: TestChange;
  topic: Topic;
  /** Gives the file's version with the change put back. */
  restore(): { path: RawPath; to: Version };
}

interface Context {
  paths: RunPaths;
  store: VersionStore;
  env: Variables;
}

/** Reads a change set for its changes to tests. What is known of a change from an earlier check is kept. */
export function findTestChanges(
  { plan, progress }: RunRecord,
  set: ChangeSet,
  { paths: { root, cwd, agentDir }, store, env }: Context,
): FoundTestChange[] {
  const { all, texts, read } = readChanges(set, root, store);
  let masker: Masker | undefined;
  const excerpt = (text: string): string => {
    masker ??= maskerFor(agentDir, cwd, env);
    return oneLine(masker.mask(text), 80);
  };
  const patched = [...all].flatMap(([path, { from }]): FoundChange[] =>
    plan.verify.length > 0 && from && isInstalled(path)
      ? [{ path, what: "an installed package was edited", weakens: true }]
      : [],
  );
  const found = testChangesIn(
    [...texts.values()],
    { commands: plan.verify, folder: relative(root, cwd), read },
    excerpt,
  );

  return [...patched, ...found].slice(0, MAX_LISTED).map(({ restored, topic, ...one }) => {
    const { path, from, to } = all.get(one.path) as Difference;
    const change = { ...one, path: relative(cwd, join(root, one.path)) };
    const known = progress.testChanges?.find((old) => old.path === change.path && old.what === change.what);
    const mode = (from ?? to ?? "").slice(0, 6);
    return {
      change: known ?? change,
      topic: topic ?? { isTest: false, lost: wordsOf(basename(one.path)), gained: [] },
      restore: () => ({ path, to: restored === undefined ? from : store.addBytes(Buffer.from(restored), mode) }),
    };
  });
}

/**
 * The versions that undo a candidate's changes to its score command, so that all are measured alike. A script that the
 * caller has named in `files` is the work itself.
 */
export function findScorerEdits(
  { plan }: RunRecord,
  set: ChangeSet,
  { paths: { root, cwd }, store }: Omit<Context, "env">,
): { path: RawPath; to: Version }[] {
  const { all, texts, read } = readChanges(set, root, store);
  const reach = reachOf({ commands: [plan.score ?? ""], folder: relative(root, cwd), read }, isScoreScript);
  return [...texts.values()].flatMap((change) => {
    const { path, from } = all.get(change.path) as Difference;
    if (!from || plan.scope?.some(({ base }) => join(cwd, base) === join(root, change.path))) return [];
    if (reach.runs(change.path)) return { path, to: from };
    const { restored } = (mayDefineCheck(change.path) && weakenedCheck(change, reach, new Set(), String)) || {};
    return restored === undefined ? [] : { path, to: store.addBytes(Buffer.from(restored), from.slice(0, 6)) };
  });
}

/** By their paths in the project: all the changes, and those to its own text. `read` gives a file as it was before. */
function readChanges(
  set: ChangeSet,
  root: string,
  store: VersionStore,
): { all: Map<string, Difference>; texts: Map<string, TextChange>; read: Check["read"] } {
  const all = new Map(differencesOf(set).map((one) => [relative(root, join(set.root, readable(one.path))), one]));
  const isOwn = (path: string): boolean => !isInstalled(path) && !CACHE.test(path) && !BUILT.test(path);
  const texts = new Map(
    [...all].filter(([path]) => isOwn(path)).map(([path, one]) => [path, textChangeOf(path, one, store)]),
  );
  const read = (path: string): string | undefined =>
    texts.has(path) ? texts.get(path)?.before : tryOr(undefined, () => readSmallFile(join(root, path)));
  return { all, texts, read };
}

/** Each side is read when it is first needed. Most changes need neither. */
function textChangeOf(path: string, { from, to }: Difference, store: VersionStore): TextChange {
  const texts = new Map<Version, string>();
  const textOf = (version: Version): string | undefined => {
    if (version && !texts.has(version)) {
      const file = store.fileOf(version);
      const text = statSync(file).size <= SMALL_FILE_BYTES ? readFileSync(file, "utf8") : "";
      texts.set(version, text.includes("\0") ? "" : text);
    }
    return texts.get(version);
  };
  return {
    path,
    get before() {
      return textOf(from);
    },
    get after() {
      return textOf(to);
    },
  };
}

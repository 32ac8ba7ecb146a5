import { basename, dirname, join, relative } from "node:path";
import { ancestors, isWithin } from "../../core/paths.ts";
import type { Landing } from "../../core/protocol/landing.ts";
import type { FlowScript } from "../../core/run/flow.ts";
import { withLock } from "../../system/locks.ts";
import { hasChanges } from "../../workspace/changes/change-set.ts";
import { isSameVersion, versionAt } from "../../workspace/changes/versions.ts";
import { changeTimeIn, type Stamp, statsOf, yieldIfDue } from "../../workspace/files.ts";
import { rawOf, readable } from "../../workspace/git/git.ts";
import { descendantsOf } from "../contests/members.ts";
import type { RunRecord } from "../runs/record.ts";
import { withSources } from "../runs/stack.ts";
import type { Needs } from "../services.ts";
import { JsonFile } from "../workspaces/json-file.ts";
import { rootOf } from "../workspaces/run-paths.ts";
import { type Baseline, gitStampOf, stampIn, takeBaseline } from "./baseline.ts";
import type { EarlierStep } from "./journal.ts";
import { pathsSeenBy } from "./step-inputs.ts";

/** Every worker is given these. */
const INSTRUCTIONS = /^(AGENTS|CLAUDE)(\.override)?\.md$/i;

/** The latest times at which the flow's own steps, and at which others, changed something at or below a path. */
type ChangeTimes = Map<string, { own: number; others: number }>;

/** Decides which earlier steps a script may reuse: those whose answers are not about files that have changed. */
export class Freshness {
  readonly #parts: Needs<"runs" | "workspaces">;
  readonly #flow: RunRecord;
  readonly #root: string;
  readonly #stored: JsonFile<Baseline | null>;
  /** The state of git after the last step or landing that changed it. */
  readonly #ownGit: JsonFile<{ stamp: Stamp; at: number }>;
  /** What has changed since the script last started, through steps that were not reused. */
  readonly #recent: ChangeTimes = new Map();

  constructor(parts: Needs<"runs" | "workspaces">, flow: RunRecord) {
    this.#parts = parts;
    this.#flow = flow;
    this.#root = rootOf(flow.plan.cwd, flow.gitEnv);
    this.#stored = new JsonFile(join(parts.runs.folderOf(flow.id).path, "files.json"));
    this.#ownGit = new JsonFile(join(parts.runs.folderOf(flow.id).path, "git.json"));
  }

  /** Null for a folder that cannot be listed. Then no step that used a tool is reused. */
  scan(): Promise<Baseline | null> {
    return takeBaseline(this.#parts.workspaces, this.#root, this.#flow.gitEnv).catch(() => null);
  }

  save(baseline: Baseline | null): void {
    this.#stored.set(baseline);
  }

  /**
   * The keys of the steps that are out of date. A step that changed files still counts after other steps of the flow have
   * changed more, and with `isResume` every step does.
   */
  async staleAmong(
    steps: Map<string, EarlierStep>,
    now: Baseline | null,
    { file }: FlowScript,
    isResume: boolean,
  ): Promise<string[]> {
    const { runs } = this.#parts;
    const before = this.#stored.get();
    const times = before && now && (await this.#changesBetween(before, now, file));
    const isUnlisted = (path: string): boolean =>
      !isWithin(this.#root, path) ||
      isWithin(join(this.#root, ".git"), dirname(path)) ||
      Boolean(before?.unlisted.some((folder) => isWithin(folder, path)));
    // A baseline has no folders, so what it has above a path is a link.
    const isLink = (path: string): boolean =>
      [before, now].some((one) => one && stampIn(one, path)) && !isUnlisted(path);
    const withLinks = (path: string): string[] => [path, ...ancestors(dirname(path)).filter(isLink)];
    const undone = descendantsOf(runs, this.#flow)
      .filter(({ changeSet }) => changeSet?.state === "undone")
      .map((step) => ({
        from: step.createdAt,
        to: step.progress.lastEventAt,
        paths: new Set(pathsOf(step).flatMap(ancestors)),
      }));
    const stale: string[] = [];
    for (const [key, { run }] of steps) {
      await yieldIfDue();
      const record = runs.lookUp(run);
      const { changeSet } = (record?.progress.won ? runs.lookUp(record.progress.won.winner) : record) ?? {};
      const isWriter = changeSet !== undefined && hasChanges(changeSet);
      const since = record?.createdAt ?? 0;
      const hasChanged = (path: string): boolean => {
        // An undo can leave the files just as the baseline has them.
        if (undone.some(({ from, to, paths }) => from < since && since < to && paths.has(path))) return true;
        const stats = isUnlisted(path) ? statsOf(path, "") : undefined;
        if (isUnlisted(path)) return !stats?.isFile() || stats.ctimeMs >= since;
        const { own = 0, others = 0 } = times?.get(path) ?? {};
        return !times || Math.max(others, isWriter || isResume ? 0 : own) >= since;
      };
      const isDone = record?.status.state === "ended" && record.status.verdict.outcome === "done";
      const isThere = !record?.progress.won || runs.lookUp(record.progress.won.winner);
      const stands = isDone && isThere && changeSet?.state !== "undone";
      if (!stands || this.#inputsOf(record).flatMap(withLinks).some(hasChanged)) stale.push(key);
    }
    return stale;
  }

  /** Call it for a step that has just run. */
  noteChangesOf(step: RunRecord): void {
    if (step.changeSet?.state === "applied") for (const path of pathsOf(step)) mark(this.#recent, path, "own", 1);
  }

  /** `landing` is unset for one that failed, perhaps halfway. */
  noteLanding(steps: unknown[], landing: Landing | undefined): void {
    const { runs } = this.#parts;
    if (landing?.changed.length === 0) return;
    for (const id of withSources(runs, steps.map(String))) this.noteChangesOf(runs.get(id));
  }

  /** Call it when a step or a landing has just changed the refs or the index. */
  noteGit(): Promise<void> {
    const at = Date.now();
    return withLock(`git of flow ${this.#flow.id}`, async () => {
      this.#ownGit.set({ stamp: await gitStampOf(this.#root, this.#flow.gitEnv), at });
    });
  }

  /** False if a step that had to run again has changed what this one looked at. */
  isUnaffected(step: RunRecord): boolean {
    return this.#recent.size === 0 || !this.#inputsOf(step).some((path) => this.#recent.has(path));
  }

  #inputsOf(step: RunRecord): string[] {
    return pathsSeenBy(this.#parts.runs, step, this.#root);
  }

  async #changesBetween(before: Baseline, now: Baseline, script = ""): Promise<ChangeTimes> {
    const { runs } = this.#parts;
    const landed = descendantsOf(runs, this.#flow).flatMap(({ changeSet, progress }) =>
      changeSet?.state === "applied"
        ? changeSet.files.map((file) => ({ ...file, root: changeSet.root, at: progress.lastEventAt }))
        : [],
    );
    const byPath = Map.groupBy(landed, ({ root, path }) => join(root, readable(path)));
    const times: ChangeTimes = new Map();
    const ownGit = this.#ownGit.get();
    const isOutput = (path: string): boolean => !(path in before.stamps || path in now.stamps);
    const listed = [before, now].flatMap(({ stamps, output }) => [...Object.keys(stamps), ...Object.keys(output)]);
    for (const path of new Set([...listed, ...byPath.keys()])) {
      await yieldIfDue();
      const stamp = stampIn(now, path);
      const dated = (stamp && changeTimeIn(stamp)) || Infinity;
      // A file that came with a moved folder keeps its old date.
      const changedAt = dated < before.at && stamp !== stampIn(before, path) ? Infinity : dated;
      // A file that changed while it was being listed has the same stamp in both.
      const isSame = stamp === stampIn(before, path) && (changedAt < before.at || changedAt === Infinity);
      // What an own change left may have been replaced before the baseline, and brought back since.
      const mayBeOwn = (at: number): boolean => isSame || at >= before.at;
      if (ownGit && stamp === ownGit.stamp && mayBeOwn(ownGit.at)) {
        mark(times, path, "own", ownGit.at);
        continue;
      }
      if (isSame && !byPath.has(path)) continue;
      if (!byPath.has(path) && (isOutput(path) || isScriptOrDraft(path, script))) {
        times.set(path, { own: 0, others: changedAt });
        continue;
      }
      const last = byPath.get(path)?.reduce((a, b) => (b.at >= a.at ? b : a));
      // A file that was merged as it landed has a version that no step wrote.
      const isAsLanded =
        last &&
        mayBeOwn(last.at) &&
        (changedAt < last.at + 1 ||
          isSameVersion(last.landed, await versionAt(this.#root, rawOf(relative(this.#root, path)))));
      const own = isAsLanded ? last : undefined;
      const paths = INSTRUCTIONS.test(basename(path)) ? [path, join(this.#root, "AGENTS.md")] : [path];
      for (const one of paths) mark(times, one, own ? "own" : "others", own ? own.at : changedAt);
    }
    return times;
  }
}

/** Editing the script is no change to the project, and neither are the files that an editor keeps beside it. */
function isScriptOrDraft(path: string, script: string): boolean {
  const bare = (file: string): string => basename(file).replace(/^[.#]+|(~|#|\.(sw[a-p]|bak|tmp.*))$/g, "");
  return script !== "" && dirname(path) === dirname(script) && bare(path) === bare(script);
}

function pathsOf({ changeSet }: RunRecord): string[] {
  if (!changeSet) return [];
  const paths = [...changeSet.files.map((file) => file.path), ...(changeSet.repositories ? [".git"] : [])];
  return paths.map((path) => join(changeSet.root, readable(path)));
}

function mark(times: ChangeTimes, path: string, by: "own" | "others", at: number): void {
  for (const one of ancestors(path)) {
    const known = times.get(one) ?? { own: 0, others: 0 };
    times.set(one, { ...known, [by]: Math.max(known[by], at) });
  }
}

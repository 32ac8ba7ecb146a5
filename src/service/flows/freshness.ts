import { hash } from "node:crypto";
import { realpathSync } from "node:fs";
import { basename, dirname, join, relative, resolve } from "node:path";
import { ancestors, isWithin } from "../../core/paths.ts";
import type { Landing } from "../../core/protocol/landing.ts";
import { WEB_TOOLS } from "../../core/protocol/web.ts";
import type { FlowScript } from "../../core/run/flow.ts";
import { REPORT_TOOL } from "../../core/run/report.ts";
import { tryOr } from "../../system/files.ts";
import { expandHome } from "../../system/locations.ts";
import { withLock } from "../../system/locks.ts";
import { hasChanges } from "../../workspace/changes/change-set.ts";
import { isSameVersion, versionAt } from "../../workspace/changes/versions.ts";
import { takeInventory } from "../../workspace/copies/inventory.ts";
import { changeTimeIn, covers, isFile, type Stamp, statsOf, yieldIfDue } from "../../workspace/files.ts";
import { CACHE, GeneratedFiles } from "../../workspace/generated.ts";
import { Git, rawOf, readable } from "../../workspace/git/git.ts";
import { descendantsOf } from "../contests/members.ts";
import type { RunRecord } from "../runs/record.ts";
import type { Runs } from "../runs/runs.ts";
import { withSources } from "../runs/stack.ts";
import type { Needs } from "../services.ts";
import { JsonFile } from "../workspaces/json-file.ts";
import { rootOf } from "../workspaces/run-paths.ts";
import type { EarlierStep } from "./journal.ts";

const MAX_FILES = 300_000;
const FILE_TOOLS = ["read", "grep", "find", "ls", "edit", "write"];
/** Every worker is given these. */
const INSTRUCTIONS = /^(AGENTS|CLAUDE)(\.override)?\.md$/i;

/** The project's files when the script last started. Paths are absolute, and `.git` stands for the refs and the index. */
interface Baseline {
  at: number;
  stamps: Record<string, Stamp>;
  /** Large ignored folders, of which only the folder's own date is known. */
  unlisted: string[];
  /** Caches and ignored build output. A change to one counts only against a step that named the file. */
  output?: Record<string, Stamp>;
}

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
    return this.#scan().catch(() => null);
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
      !isWithin(this.#root, path) || Boolean(before?.unlisted.some((folder) => isWithin(folder, path)));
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
      if (!isDone || !isThere || changeSet?.state === "undone" || this.#inputsOf(record).some(hasChanged))
        stale.push(key);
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
      this.#ownGit.set({ stamp: await this.#gitStamp(), at });
    });
  }

  /** False if a step that had to run again has changed what this one looked at. */
  isUnaffected(step: RunRecord): boolean {
    return this.#recent.size === 0 || !this.#inputsOf(step).some((path) => this.#recent.has(path));
  }

  /** The files and folders that a step may have looked at. A command, or a check, can look at all of the project. */
  #inputsOf(step: RunRecord): string[] {
    const { runs } = this.#parts;
    const { plan, gitEnv } = step;
    if (plan.contest || plan.verify.length > 0) return [this.#root];
    const named = toolCallsOf(runs, step).flatMap(({ tool, args }) => {
      if (tool === REPORT_TOOL || WEB_TOOLS.includes(tool)) return [];
      if (!FILE_TOOLS.includes(tool)) return this.#root;
      const path = resolve(plan.cwd, expandHome(String(args.path ?? ".").replace(/^@/, ""), gitEnv));
      return [path, tryOr(path, () => realpathSync.native(path))];
    });
    const given = [plan.projectContext && "AGENTS.md", plan.base && ".git"];
    return [...new Set([...named, ...given.flatMap((name) => (name ? join(this.#root, name) : []))])];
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
    const listed = [before, now].flatMap(({ stamps, output = {} }) => [...Object.keys(stamps), ...Object.keys(output)]);
    for (const path of new Set([...listed, ...byPath.keys()])) {
      await yieldIfDue();
      const stamp = stampIn(now, path);
      const changedAt = (stamp && changeTimeIn(stamp)) || Infinity;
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

  async #gitStamp(): Promise<Stamp> {
    const git = new Git(this.#root, this.#flow.gitEnv);
    const [refs = "", staged] = await Promise.all([
      git.maybe(["show-ref", "--head"]),
      git.maybe(["ls-files", "--stage"]),
    ]);
    const others = refs.replace(/^.* refs\/heads\/deputy\/.*\n?/gm, "").trim();
    return `x${hash("sha256", `${others}\n${staged}`)}`;
  }

  async #scan(): Promise<Baseline> {
    const { workspaces } = this.#parts;
    const [root, { gitEnv }, at] = [this.#root, this.#flow, Date.now()];
    const repository = await workspaces.repositoryOf(root, gitEnv);
    const options = { borrows: true, hidden: [], skipped: [], limit: { entries: MAX_FILES, bytes: Infinity } };
    const [{ entries, ignored, borrowed }, git] = await Promise.all([
      takeInventory(workspaces.projectAt(root, repository, gitEnv), options),
      repository ? this.#gitStamp() : "x",
    ]);
    const [isIgnored, generated] = [covers(ignored), new GeneratedFiles(root)];
    const counts = (path: string): boolean => !CACHE.test(path) && !(isIgnored(path) && generated.has(path));
    const absolute = (path: string): string => join(root, readable(path));
    const stamps = [
      ...[...entries].filter(([, stamp]) => isFile(stamp)),
      ...borrowed.map((path) => [path, `f0:0:${statsOf(root, path)?.ctimeMs}`] as const),
      [".git", git] as const,
    ];
    const baseline: Required<Baseline> = { at, stamps: {}, output: {}, unlisted: borrowed.map(absolute) };
    for (const [path, stamp] of stamps) baseline[counts(path) ? "stamps" : "output"][absolute(path)] = stamp;
    return baseline;
  }
}

const stampIn = ({ stamps, output }: Baseline, path: string): Stamp | undefined => stamps[path] ?? output?.[path];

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

function toolCallsOf(runs: Runs, { id, progress }: RunRecord): { tool: string; args: Record<string, unknown> }[] {
  return progress.toolCalls === 0
    ? []
    : runs
        .folderOf(id)
        .recoverEvents(0)
        .filter((event) => event.type === "tool_start");
}

function mark(times: ChangeTimes, path: string, by: "own" | "others", at: number): void {
  for (const one of ancestors(path)) {
    const known = times.get(one) ?? { own: 0, others: 0 };
    times.set(one, { ...known, [by]: Math.max(known[by], at) });
  }
}

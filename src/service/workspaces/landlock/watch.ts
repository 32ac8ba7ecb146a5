import { join } from "node:path";
import { messageOf } from "../../../core/errors.ts";
import { isWithin } from "../../../core/paths.ts";
import type { RunPaths } from "../../../core/protocol/workspace.ts";
import { formatList } from "../../../core/text/text.ts";
import { realPathOf } from "../../../guard/policy/real-path.ts";
import { jobActivityOf } from "../../../guard/sandbox/processes.ts";
import type { Version } from "../../../workspace/changes/versions.ts";
import { Git, type RawPath, type Repository, rawOf, readable } from "../../../workspace/git/git.ts";
import type { RunRecord } from "../../runs/record.ts";
import type { WorkspaceContext } from "../context.ts";
import { moduleControls, otherWorktrees, restorableControls } from "../git-controls.ts";
import { type Harmless, harmlessInGit, harmlessInProject } from "./harmless-changes.ts";
import { LargeFiles } from "./large-files.ts";
import { ProtectedFiles } from "./protected-files.ts";

interface WatchedRun {
  context: WorkspaceContext;
  record: RunRecord;
  paths: RunPaths;
  repository: Repository | undefined;
  deadline(): number;
  locked(): RawPath[];
  /** Whether git made this file from the user's own commits. */
  isFromSwitch(file: string): Promise<boolean>;
  /** `path` is where the warning says that something is kept. */
  warn(text: string, path?: string): void;
}

const fromTop = (paths: string[]): RawPath[] => paths.map((path) => rawOf(path.slice(1)));

/** Looks after the files that Landlock cannot close to a writer in place, from before each command until after it. */
export class LandlockWatch {
  readonly largeFiles: LargeFiles;
  readonly #run: WatchedRun;
  readonly #output: string;
  readonly #controls: ProtectedFiles;
  readonly #config: ProtectedFiles;
  readonly #notices: string[] = [];

  constructor(run: WatchedRun) {
    const { context, record, paths, repository } = run;
    const folder = context.folderOf(record.id);
    const output = join(context.runs.folderOf(record.id).path, "outside");
    this.#run = run;
    this.#output = output;
    this.largeFiles = new LargeFiles(context, paths.root, folder, output);
    const restoring = {
      run: record.id,
      output,
      deadline: run.deadline,
      onRestored: (restored: RawPath[]): void => {
        const text = `These files are protected and changed during a command, so they were put back: ${formatList(restored.map((path) => `/${readable(path)}`))}`;
        this.#notices.push(`${text}.`);
        run.warn(`${text}. What they held instead is under ${output}.`, output);
      },
    };
    const leave = ({ version, names }: Harmless): Version => {
      if (names.length > 0)
        run.warn(`These changed during a command, and stay because they run no code: ${formatList(names)}`);
      return version;
    };
    this.#controls = new ProtectedFiles("git controls", folder, {
      ...restoring,
      laterTops: () => fromTop(repository ? moduleControls(repository) : []),
      versionAfter: async (change, store) =>
        leave(await harmlessInGit(change, store, new Git(paths.root, record.gitEnv))),
    });
    this.#config = new ProtectedFiles("project config", folder, {
      ...restoring,
      versionAfter: async (change, store) =>
        (await run.isFromSwitch(`/${readable(change.path)}`))
          ? change.to
          : leave(harmlessInProject(change, store, paths.root)),
    });
  }

  /** `closed` are the paths that the sandbox hides, which need no watching. */
  async saveProtectedFiles(closed: string[]): Promise<void> {
    const { repository, paths } = this.#run;
    const writable = [paths.cwd, ...paths.live, ...(repository ? [repository.gitDir, repository.commonDir] : [])];
    const topsOf = (named: string[]): RawPath[] =>
      fromTop(
        [...new Set(named.flatMap((path) => [path, realPathOf(path)]))].filter((path) =>
          writable.some((folder) => isWithin(folder, path)),
        ),
      );
    // Claude Code keeps whole checkouts in .claude/worktrees. `.git` itself is watched only for becoming a file.
    const skipped = fromTop([
      ...[".git", ".claude/worktrees"].map((name) => join(paths.root, name)),
      paths.agentDir,
      ...closed,
    ]);
    const worktrees = Object.fromEntries((repository ? otherWorktrees(repository) : []).map(fromTop));
    const controls = topsOf(repository ? restorableControls(repository) : []);
    await this.#controls.watch({ tops: controls, skipped, worktrees });
    await this.#config.watch({ tops: topsOf(paths.protected).filter((top) => !controls.includes(top)), skipped });
  }

  /** It restores first, because a job or another command may be running. */
  async keepLargeFiles(hasOnlyJobs = false): Promise<void> {
    const activity = hasOnlyJobs ? jobActivityOf(this.#run.record.id) : undefined;
    await this.#restoreLargeFiles();
    await this.largeFiles.keep(this.#run.locked(), activity);
  }

  /** Returns what the worker must be told. It never fails, since the command's changes must still be recorded. */
  async restore(hasJobs = false): Promise<string[]> {
    const warnOf = (files: string) => (error: unknown) =>
      this.#run.warn(`${files} could not be checked: ${messageOf(error)}`);
    for (const files of [this.#controls, this.#config])
      await files.restore(hasJobs).catch(warnOf("Protected files, such as git's hooks,"));
    const staysOpen = hasJobs && this.largeFiles.open.length > 0;
    await (staysOpen ? this.keepLargeFiles(true) : this.#restoreLargeFiles()).catch(warnOf("Large files"));
    return [...new Set(this.#notices.splice(0))];
  }

  async #restoreLargeFiles(): Promise<void> {
    for (const text of await this.largeFiles.restore(this.#run.record.id, this.#run.deadline())) {
      this.#notices.push(`${text}.`);
      this.#run.warn(text, text.includes(this.#output) ? this.#output : undefined);
    }
  }
}

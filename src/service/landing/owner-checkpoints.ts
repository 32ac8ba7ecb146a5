import { hash } from "node:crypto";
import { globSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { loadUserConfig, maxAgeMsOf } from "../../config/config.ts";
import { realFolder } from "../../config/config-paths.ts";
import { DeputyError } from "../../core/errors.ts";
import { parseJsonLine } from "../../core/json-lines.ts";
import type { Caller, Restored } from "../../core/protocol/api.ts";
import type { CheckpointListing } from "../../core/protocol/setup.ts";
import { oneLine } from "../../core/text/text.ts";
import { projectOf, type StatePaths } from "../../system/locations.ts";
import { withLock } from "../../system/locks.ts";
import { changeOf } from "../../workspace/changes/change-set.ts";
import { VersionStore } from "../../workspace/changes/versions.ts";
import { reversed } from "../../workspace/changes/write-files.ts";
import { covers } from "../../workspace/files.ts";
import type { Checkpoint, Checkpoints } from "../../workspace/git/checkpoint.ts";
import type { Git } from "../../workspace/git/git.ts";
import { bytesOf, countFitting, keepOnly, repositoryBytes } from "../../workspace/git/prune.ts";
import { storeDifferences, withTempFolder } from "../../workspace/git/trees.ts";
import { experimentsFileFinder } from "../reservations/files.ts";
import type { Needs } from "../services.ts";
import { gitEnvOf } from "../workspaces/plan-worktree.ts";
import { refuseBusyFiles } from "./ended-runs.ts";

const DEFAULT_MAX_MB = 256;
/** The newest checkpoints are kept whatever their size, so that a large deletion can be restored a prompt later. */
const ALWAYS_KEPT = 3;
/** Pruning rewrites a store, so it waits until a checkpoint has been expired for this long. */
const PRUNE_DELAY_MS = 7 * 86_400_000;

type Stored = CheckpointListing & Checkpoint & { folder: string };

/**
 * The checkpoints that an owner takes of its project, turn by turn. Each project has a store. The first release had one for
 * each week, and those are read until they expire.
 */
export class OwnerCheckpoints {
  readonly #parts: Needs<"runs" | "workspaces" | "writeLocks" | "paths">;
  readonly #caller: Caller;
  readonly #folder: string;
  readonly #root: string;

  constructor(parts: Needs<"runs" | "workspaces" | "writeLocks" | "paths">, caller: Caller) {
    this.#parts = parts;
    this.#caller = caller;
    this.#folder = projectOf(realFolder(caller.cwd));
    this.#root = join(parts.paths.state, "timeline");
    expireCheckpoints(parts.paths);
  }

  take(label: string): Promise<CheckpointListing> {
    const store = join(this.#root, hash("sha256", this.#folder).slice(0, 16));
    return withLock(`timeline ${this.#folder}`, async () => {
      const checkpoints = await this.#open(store);
      const listing = this.#keep(store, await checkpoints.take(), label);
      await this.#prune(store, checkpoints.git).catch(console.error);
      return listing;
    });
  }

  /** The newest first. */
  list(): CheckpointListing[] {
    return globSync("*/*.json", { cwd: this.#root })
      .map((path) => this.#read(join(this.#root, path)))
      .filter((stored) => stored !== undefined)
      .sort((a, b) => b.at.localeCompare(a.at))
      .map(({ id, label, at }) => ({ id, label, at }));
  }

  /** Ignored files, and the notes and logs of experiments, stay as they are. With `dryRun` it says only what would change. */
  restore(id: string, dryRun: boolean): Promise<Restored> {
    return withLock(`timeline ${this.#folder}`, () => this.#restore(id, dryRun));
  }

  async #restore(id: string, dryRun: boolean): Promise<Restored> {
    const [path] = /^\w+$/.test(id) ? globSync(`*/${id}.json`, { cwd: this.#root }) : [];
    const target = path && this.#read(join(this.#root, path));
    if (!target)
      throw new DeputyError(
        `This project has no checkpoint ${oneLine(id, 40)}. It may have expired, or made room for newer ones.`,
      );
    const store = join(this.#root, dirname(path));
    const checkpoints = await this.#open(store);
    const now = await checkpoints.take();
    const isIgnored = covers(now.outside);
    const isExperiments = experimentsFileFinder(this.#parts.workspaces.settings, this.#folder, Date.parse(target.at));
    const all = (await checkpoints.changesBetween(target, now))
      .filter(({ path, to }) => !to || !isExperiments(path))
      .map(reversed);
    // If the restore changes the ignore rules, also restore the files that only the current rules ignore.
    const changesRules = all.some(({ path }) => /(^|\/)\.gitignore$/.test(path));
    const changes = all.filter(({ path, to }) => !isIgnored(path) || (changesRules && to !== undefined));
    if (dryRun || changes.length === 0) return { changed: changes.map(changeOf), conflicts: [] };
    const saved = this.#keep(store, now, `Before going back to ${id}`).id;
    refuseBusyFiles(this.#parts.writeLocks, this.#folder, changes);
    return await withTempFolder(async (folder) => {
      const versions = new VersionStore(folder);
      const edits = (await storeDifferences(checkpoints.git, changes, versions)).map((one) => ({
        ...one,
        store: versions,
      }));
      const { written, conflicts } = await this.#parts.workspaces.checkout.write(this.#folder, edits);
      return { changed: written.map(changeOf), conflicts, saved };
    });
  }

  /** Removes the oldest checkpoints down to half the size limit, so that pruning is seldom needed. */
  async #prune(store: string, git: Git): Promise<void> {
    const { cleanup } = loadUserConfig(this.#parts.paths.agentDir);
    const maxBytes = (cleanup?.checkpointMaxMb ?? DEFAULT_MAX_MB) * 2 ** 20;
    const files = globSync("*.json", { cwd: store }).map((name) => join(store, name));
    const overdue = oldestKept(this.#parts.paths) - PRUNE_DELAY_MS;
    const isOverdue = files.some((path) => statSync(path).mtimeMs < overdue);
    const total = await repositoryBytes(git);
    if (!isOverdue && total <= maxBytes) return;

    const current = files.flatMap((path) => this.#read(path) ?? []).sort((a, b) => b.at.localeCompare(a.at));
    const trees = current.map(({ tree }) => tree);
    const newestBytes = await bytesOf(git, trees.slice(0, ALWAYS_KEPT));
    if (!isOverdue && total <= newestBytes + maxBytes) return;
    const count = await countFitting(git, trees, newestBytes + maxBytes / 2);
    const kept = new Set(current.slice(0, count).map(({ id }) => join(store, `${id}.json`)));
    for (const path of files) if (!kept.has(path)) rmSync(path);
    await keepOnly(git, trees.slice(0, count));
  }

  #open(store: string): Promise<Checkpoints> {
    return this.#parts.workspaces.checkpointsOf(this.#folder, gitEnvOf(this.#caller), store);
  }

  #keep(store: string, checkpoint: Checkpoint, label: string): CheckpointListing {
    const listing = {
      id: this.#parts.runs.newId(),
      label: oneLine(label, 100),
      at: new Date().toISOString(),
    };
    const stored: Stored = { ...listing, ...checkpoint, folder: this.#folder };
    writeFileSync(join(store, `${listing.id}.json`), JSON.stringify(stored));
    return listing;
  }

  #read(path: string): Stored | undefined {
    const stored = parseJsonLine<Stored>(readFileSync(path, "utf8"));
    const isCurrent = stored?.folder === this.#folder && Date.parse(stored.at) > oldestKept(this.#parts.paths);
    return isCurrent ? stored : undefined;
  }
}

function oldestKept(paths: StatePaths): number {
  return Date.now() - maxAgeMsOf(loadUserConfig(paths.agentDir));
}

/** Deletes each store whose newest checkpoint has expired. */
export function expireCheckpoints(paths: StatePaths): void {
  const root = join(paths.state, "timeline");
  for (const store of globSync("*", { cwd: root }).map((name) => join(root, name))) {
    if (statSync(store).mtimeMs < oldestKept(paths)) rmSync(store, { recursive: true, force: true });
  }
}

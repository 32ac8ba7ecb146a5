import { globSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { loadUserConfig, maxAgeMsOf } from "../config/config.ts";
import { realFolder } from "../config/whereabouts.ts";
import type { Caller, Restored } from "../core/api.ts";
import { DeputyError } from "../core/errors.ts";
import { parseJsonLine } from "../core/json-lines.ts";
import { projectOf } from "../core/paths.ts";
import type { CheckpointListing } from "../core/setup.ts";
import { oneLine } from "../core/text.ts";
import { changeOf } from "../workspace/change-set.ts";
import type { Checkpoint, Checkpoints } from "../workspace/checkpoint.ts";
import { covers } from "../workspace/files.ts";
import { reversed, storeDifferences, withTempFolder } from "../workspace/trees.ts";
import { VersionStore } from "../workspace/versions.ts";
import type { Engine } from "./engine.ts";
import { refuseBusyFiles } from "./landing.ts";
import { gitEnvOf } from "./reservations.ts";

/** Each week's checkpoints share a store that needs no other, so old ones go by deleting a folder. */
const STORE_MS = 7 * 86_400_000;

type Stored = CheckpointListing & Checkpoint & { folder: string };

/** The checkpoints that an owner takes of its project, turn by turn. */
export class Timeline {
  readonly #engine: Engine;
  readonly #caller: Caller;
  readonly #folder: string;
  readonly #root: string;

  constructor(engine: Engine, caller: Caller) {
    this.#engine = engine;
    this.#caller = caller;
    this.#folder = projectOf(realFolder(caller.cwd));
    this.#root = join(engine.workshop.paths.state, "timeline");
    expireTimeline(engine);
  }

  async take(label: string): Promise<CheckpointListing> {
    const store = join(this.#root, String(Math.floor(Date.now() / STORE_MS)));
    return this.#keep(store, await (await this.#open(store)).take(), label);
  }

  /** The newest first. */
  list(): CheckpointListing[] {
    return globSync("*/*.json", { cwd: this.#root })
      .map((path) => this.#read(join(this.#root, path)))
      .filter((stored) => stored !== undefined)
      .sort((a, b) => b.at.localeCompare(a.at))
      .map(({ id, label, at }) => ({ id, label, at }));
  }

  /** Ignored files stay as they are. With `dryRun` it says only what would change. */
  async restore(id: string, dryRun: boolean): Promise<Restored> {
    const [path] = /^\w+$/.test(id) ? globSync(`*/${id}.json`, { cwd: this.#root }) : [];
    const target = path && this.#read(join(this.#root, path));
    if (!target) throw new DeputyError(`This project has no checkpoint ${oneLine(id, 40)}. It may have expired.`);
    const store = join(this.#root, dirname(path));
    const checkpoints = await this.#open(store);
    const now = await checkpoints.take();
    const isIgnored = covers(now.outside);
    const all = reversed(await checkpoints.changesBetween(target, now));
    // A file that the checkpoint holds is not left out for a rule that this very restore takes back.
    const changesRules = all.some(({ path }) => /(^|\/)\.gitignore$/.test(path));
    const changes = all.filter(({ path, to }) => !isIgnored(path) || (changesRules && to !== undefined));
    if (dryRun || changes.length === 0) return { changed: changes.map(changeOf), conflicts: [] };
    const saved = this.#keep(store, now, `Before going back to ${id}`).id;
    refuseBusyFiles(this.#engine, this.#folder, changes);
    return await withTempFolder(async (folder) => {
      const versions = new VersionStore(folder);
      const edits = (await storeDifferences(checkpoints.git, changes, versions)).map((one) => ({
        ...one,
        store: versions,
      }));
      const { written, conflicts } = await this.#engine.workshop.workspaces.checkout.write(this.#folder, edits);
      return { changed: written.map(changeOf), conflicts, saved };
    });
  }

  #open(store: string): Promise<Checkpoints> {
    return this.#engine.workshop.workspaces.checkpointsOf(this.#folder, gitEnvOf(this.#caller), store);
  }

  #keep(store: string, checkpoint: Checkpoint, label: string): CheckpointListing {
    const listing = {
      id: this.#engine.workshop.ledger.newId(),
      label: oneLine(label, 100),
      at: new Date().toISOString(),
    };
    const stored: Stored = { ...listing, ...checkpoint, folder: this.#folder };
    writeFileSync(join(store, `${listing.id}.json`), JSON.stringify(stored));
    return listing;
  }

  #read(path: string): Stored | undefined {
    const stored = parseJsonLine<Stored>(readFileSync(path, "utf8"));
    const isCurrent = stored?.folder === this.#folder && Date.parse(stored.at) > oldestKept(this.#engine);
    return isCurrent ? stored : undefined;
  }
}

function oldestKept({ workshop }: Engine): number {
  return Date.now() - maxAgeMsOf(loadUserConfig(workshop.paths.agentDir));
}

/** A store goes when the last checkpoint that was put in it is old. */
export function expireTimeline(engine: Engine): void {
  const root = join(engine.workshop.paths.state, "timeline");
  for (const store of globSync("*", { cwd: root }).map((name) => join(root, name))) {
    if (statSync(store).mtimeMs < oldestKept(engine)) rmSync(store, { recursive: true, force: true });
  }
}

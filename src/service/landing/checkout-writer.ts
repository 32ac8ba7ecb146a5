import { existsSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { realFolder } from "../../config/config-paths.ts";
import { withLock } from "../../system/locks.ts";
import type { Merge } from "../../workspace/changes/merge.ts";
import { type Difference, VersionStore } from "../../workspace/changes/versions.ts";
import { applySteps, type Edit, type FolderEdit, finishSteps, planSteps } from "../../workspace/changes/write-files.ts";
import { readable } from "../../workspace/git/git.ts";
import { keyFileIn } from "../store/run-folder.ts";

const WRITE_LOCK = "the user's files";

export interface WriteOptions {
  merge?: Merge;
  folders?: FolderEdit[];
  /** Returns the conflicting edits that may be skipped without stopping the others. */
  mayLeave?(conflicts: Edit[]): Promise<Edit[]>;
  /** Stored in the journal, so that the next service can redo `after` if this one dies. */
  purpose?: unknown;
  after?(written: Difference[], left: Edit[]): Promise<void>;
}

interface Journal {
  root: string;
  steps: (Difference & { store: string })[];
  folders: FolderEdit[];
  purpose?: unknown;
}

/** Makes all of Deputy's writes to the user's files. They run one at a time, because projects can be nested. */
export class CheckoutWriter {
  readonly #journal: string;

  constructor(stateFolder: string) {
    this.#journal = join(stateFolder, "journal.json");
  }

  /** Makes all the edits or none, even if the service is killed meanwhile. */
  write(
    root: string,
    edits: Edit[],
    options: WriteOptions = {},
  ): Promise<{ written: Difference[]; conflicts: string[] }> {
    const { merge, folders = [], purpose } = options;
    return withLock(WRITE_LOCK, async () => {
      realFolder(root);
      const all = await planSteps(root, edits, merge);
      const left = new Set(all.conflicts.length > 0 ? await options.mayLeave?.(all.conflicts) : []);
      const { steps, conflicts } =
        left.size === 0
          ? all
          : await planSteps(
              root,
              edits.filter((one) => !left.has(one)),
              merge,
            );
      if (conflicts.length > 0) return { written: [], conflicts: conflicts.map(({ path }) => readable(path)) };

      const stored = steps.map(({ path, from, to, store }) => ({ path, from, to, store: store.folder }));
      writeFileSync(
        `${this.#journal}.tmp`,
        JSON.stringify({ root, steps: stored, folders, purpose } satisfies Journal),
      );
      renameSync(`${this.#journal}.tmp`, this.#journal);
      try {
        await applySteps(root, steps, folders);
        const written = steps.map(({ path, from, to }) => ({ path, from, to }));
        await options.after?.(written, [...left]);
        return { written, conflicts: [] };
      } finally {
        rmSync(this.#journal);
      }
    });
  }

  /** Finishes a write that a crash interrupted, and returns its `purpose`. */
  async recover(): Promise<unknown> {
    if (!existsSync(this.#journal)) return undefined;
    try {
      const { root, steps, folders, purpose }: Journal = JSON.parse(readFileSync(this.#journal, "utf8"));
      const edits = steps.map((step) => ({
        ...step,
        store: new VersionStore(step.store, keyFileIn(dirname(this.#journal))),
      }));
      await finishSteps(realFolder(root), edits, folders);
      return purpose;
    } finally {
      rmSync(this.#journal);
    }
  }

  /** Resolves when no write is under way. */
  idle(): Promise<void> {
    return withLock(WRITE_LOCK, async () => {});
  }
}

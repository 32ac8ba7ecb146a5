import { existsSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { realFolder } from "../../config/config-paths.ts";
import { withLock } from "../../system/locks.ts";
import type { Merge } from "../../workspace/changes/merge.ts";
import { type Difference, VersionStore } from "../../workspace/changes/versions.ts";
import { applySteps, type Edit, type FolderEdit, finishSteps, planSteps } from "../../workspace/changes/write-files.ts";
import { readable } from "../../workspace/git/git.ts";
import { keyFileIn } from "../store/run-folder.ts";

const TURN = "the user's files";

export interface Writing {
  merge?: Merge;
  folders?: FolderEdit[];
  /** Gives those of the conflicting edits that may be left out, and so do not stop the rest. */
  mayLeave?(conflicts: Edit[]): Promise<Edit[]>;
  /** What the next service has to do, besides the files, if this one dies before `after` has ended. */
  purpose?: unknown;
  after?(written: Difference[], left: Edit[]): Promise<void>;
}

interface Journal {
  root: string;
  steps: (Difference & { store: string })[];
  folders: FolderEdit[];
  purpose?: unknown;
}

/** The one way in which Deputy writes the user's files. Folders can hold one another, so all writes take turns. */
export class CheckoutWriter {
  readonly #journal: string;

  constructor(stateFolder: string) {
    this.#journal = join(stateFolder, "journal.json");
  }

  /** Makes all the edits or none, even if the service is killed meanwhile. */
  write(root: string, edits: Edit[], how: Writing = {}): Promise<{ written: Difference[]; conflicts: string[] }> {
    const { merge, folders = [], purpose } = how;
    return withLock(TURN, async () => {
      realFolder(root);
      const all = await planSteps(root, edits, merge);
      const left = new Set(all.conflicts.length > 0 ? await how.mayLeave?.(all.conflicts) : []);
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
        await how.after?.(written, [...left]);
        return { written, conflicts: [] };
      } finally {
        rmSync(this.#journal);
      }
    });
  }

  /** Finishes the write that a dead service had begun, and gives its purpose. */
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
    return withLock(TURN, async () => {});
  }
}

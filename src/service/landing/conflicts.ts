import type { HeldBack } from "../../core/protocol/landing.ts";
import { clip } from "../../core/text/text.ts";
import { type ChangeSet, differencesOf } from "../../workspace/changes/change-set.ts";
import { CONFLICT, type Merge, storedText } from "../../workspace/changes/merge.ts";
import type { VersionStore } from "../../workspace/changes/versions.ts";
import { readable } from "../../workspace/git/git.ts";

const MAX_HUNK_CHARS = 4000;

/** Notes the conflicts that one run's merges meet. With `writesMarkers` it lets them through, with their markers. */
export class ConflictLog {
  readonly #writesMarkers: boolean;
  readonly #hunks = new Map<string, string[]>();

  constructor(writesMarkers = false) {
    this.#writesMarkers = writesMarkers;
  }

  /** The files that were given markers. */
  get marked(): string[] {
    return this.#writesMarkers ? [...this.#hunks.keys()] : [];
  }

  /** `clean` is tried first, and gives only a clean result. `plain` gives the text with markers. */
  around(plain: Merge, clean: Merge): Merge {
    return async (edit, found) => {
      const merged = (await clean(edit, found)) ?? (await plain(edit, found));
      if (!merged || merged.isClean) return merged;
      this.#hunks.set(
        readable(edit.path),
        storedText(edit.store, merged.version)
          ?.match(CONFLICT)
          ?.map((hunk) => readable(hunk).trimEnd()) ?? [],
      );
      return { ...merged, isClean: this.#writesMarkers };
    };
  }

  /** `mask` comes before any cut, which could split a secret. */
  describe(files: string[], mask: (text: string) => string): Omit<HeldBack, "run" | "label"> {
    const parts = files.slice(0, 10).map((path) => {
      const hunks = this.#hunks.get(path)?.join("\n…\n");
      return hunks ? `${path}:\n${mask(hunks)}` : `${path}: it is binary, or one side has added or deleted it.`;
    });
    const unmarkable = files.filter((path) => !this.#hunks.has(path));
    return { reason: "conflict", files, unmarkable, detail: clip(parts.join("\n"), MAX_HUNK_CHARS) };
  }
}

/** The files in which a worker has left the markers of a conflict that it was given. */
export function unresolvedIn(set: ChangeSet, store: VersionStore): string[] {
  const countIn = (version: string | undefined): number =>
    storedText(store, version)?.match(/^(<{7} checkout|>{7} worker)\b/gm)?.length ?? 0;
  return differencesOf(set).flatMap(({ path, from, to }) =>
    countIn(to) > 0 && countIn(to) > countIn(from) ? readable(path) : [],
  );
}

import type { Change, Verification } from "../run/run.ts";

export interface ApplySettings {
  /** Also take work that failed its check, and rewrites that lost much of their file. */
  force?: boolean;
  /**
   * Commands that the combined result must pass before the checkout changes. Default: the runs' own checks, when several
   * land together. An empty list is no check.
   */
  verify?: string[];
  /** Hand a conflict, or a failure of the combined check, back to the run's own worker. */
  resolve?: boolean;
  /** Write a conflict into the files, with markers. */
  markers?: boolean;
  /** Make a commit for each run. */
  commit?: boolean;
}

/** A run that did not land, while the others did. */
export interface HeldBack {
  /** Its id, and what messages call it. */
  run: string;
  label: string;
  reason: "conflict" | "check" | "needs-force" | "stack" | "error";
  /** The conflicting hunks, the end of the check's output, or the cause. */
  detail: string;
  /** The files that conflict. */
  files?: string[];
  /** Those of them that markers cannot show, such as binary files. */
  unmarkable?: string[];
  /** The check that failed, and the folder that it ran in. */
  command?: string;
  cwd?: string;
  /** Set if its worker cannot be asked to resolve it, or has been. */
  isUnresolvable?: true;
}

/** The result of an apply or an undo. Each run lands whole or not at all. */
export interface Landing {
  changed: Change[];
  conflicts: string[];
  heldBack?: HeldBack[];
  /** The checks that the combined result passed. */
  verification?: Verification[];
  /** The files that now hold conflict markers. */
  marked?: string[];
  /** For each run that was to be committed: its commit, or why there is none. */
  commits?: { run: string; commit?: string; error?: string }[];
  /** Sentences on what else was done or left: git's refs, and files that stay as they are. */
  notes?: string[];
}

/** One result for landings that followed each other. */
export function combined(landings: Partial<Landing>[]): Landing {
  const lists = ["heldBack", "verification", "marked", "commits", "notes"] as const;
  const all = (key: keyof Landing): unknown[] => [...new Set(landings.flatMap((one): unknown[] => one[key] ?? []))];
  const entries = lists.map((key) => [key, all(key)] as const).filter(([, items]) => items.length > 0);
  return { changed: all("changed"), conflicts: all("conflicts"), ...Object.fromEntries(entries) } as Landing;
}

/** Whether all that was asked for was done. */
export function isComplete({ conflicts, heldBack = [], marked = [], commits = [] }: Landing): boolean {
  return conflicts.length + marked.length + heldBack.length === 0 && commits.every(({ error }) => !error);
}

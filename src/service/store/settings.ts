import type { PoolSample } from "../../core/protocol/fleet.ts";
import type { ModelVerdict } from "../../core/protocol/setup.ts";
import type { PoolRule, PoolRules } from "../../core/run/plan.ts";
import type { Variables } from "../../core/variables.ts";
import { projectOf } from "../../system/locations.ts";
import type { Worktree } from "../../workspace/git/branch.ts";
import type { Sql } from "./sql.ts";

/** A name, with all that its run will have, before there is a run. */
export interface StoredReservation {
  id: string;
  name: string;
  origin: string;
  cwd: string;
  worktree: Worktree;
  gitEnv: Variables;
  variables: Variables;
  note: string;
  log: string;
  /** It was given a base, so later changes to the checkout are no news. */
  hasChosenBase?: true;
}

interface Kinds {
  /** Under `id`: what other machines know this agent folder by. */
  machine: string;
  /** Under `id`: the key of the digests in masks. */
  "mask-key": string;
  /** By model. */
  "learned-limit": number;
  /** By model: its use in the hour before it was last used. */
  samples: PoolSample[];
  /** By run: the state in which the user said that it needs them no more. */
  dismissed: string;
  /** By pool: what `deputy pools set` has set. */
  pool: PoolRule;
  /** By project: what `deputy pools set --here` has set. */
  "project-pools": PoolRules;
  /** By model. */
  verdict: ModelVerdict;
  /** By project and name: the last run that asked for a name that was taken. */
  namesake: string;
  /** By its first run: a queue of runs that is being written to a checkout. */
  landing: { ids: string[]; direction: "apply" | "undo" };
  /** By project: the runs that its last apply was to land. */
  "last-landing": { key?: string; ids: string[] };
  /** By project. */
  preset: string;
  /** By project and name. `key` is that of the request that made it. */
  reservation: StoredReservation & { key: string };
  /** By the path of a note or a log in a project: the name that it was last reserved for, and when Deputy or a cleaned run last wrote it. */
  "reserved-file": { name: string; writtenAt: number };
}

/** What the service has learned or been told, apart from runs. */
export class Settings {
  readonly #sql: Sql;

  constructor(sql: Sql) {
    this.#sql = sql;
  }

  all<K extends keyof Kinds>(kind: K): Record<string, Kinds[K]> {
    const sql = "SELECT '[' || json_quote(name) || ',' || value || ']' FROM settings WHERE kind = ?";
    return Object.fromEntries(this.#sql.parsed<[string, Kinds[K]]>(sql, kind));
  }

  get<K extends keyof Kinds>(kind: K, name: string): Kinds[K] | undefined {
    return this.#sql.parsed<Kinds[K]>("SELECT value FROM settings WHERE kind = ? AND name = ?", kind, name)[0];
  }

  /** The preset that is active in the project of a folder. */
  presetIn(folder: string): string | undefined {
    return this.get("preset", projectOf(folder));
  }

  set<K extends keyof Kinds>(kind: K, name: string, value: Kinds[K] | undefined): void {
    if (value === undefined) this.#sql.run("DELETE FROM settings WHERE kind = ? AND name = ?", kind, name);
    else this.#sql.run("INSERT OR REPLACE INTO settings VALUES (?, ?, ?)", kind, name, JSON.stringify(value));
  }
}

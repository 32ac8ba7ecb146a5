import type { Sql } from "./sql.ts";

/**
 * The groups, and which runs are in each. A run stands for one member of its group, which in a batch is a file. When a
 * batch is run again, a member's latest run replaces its earlier ones.
 */
export class Groups {
  readonly #sql: Sql;

  constructor(sql: Sql) {
    this.#sql = sql;
  }

  /** Called before a run is stored as `member`. The run that stood for that member until now stays in the group. */
  addMember(id: string, member: string, name: string | undefined, origin: string): void {
    this.#sql.run("INSERT OR IGNORE INTO groups VALUES (?, ?, ?)", id, name ?? null, origin);
    this.#sql.run("UPDATE runs SET member = NULL WHERE group_id = ? AND member = ?", id, member);
  }

  /** Called before a run is deleted. */
  deleteIfLast(run: string): void {
    const sql = `DELETE FROM groups WHERE id = (SELECT group_id FROM runs WHERE id = ?)
      AND NOT EXISTS (SELECT 1 FROM runs WHERE group_id = groups.id AND id != ?)`;
    this.#sql.run(sql, run, run);
  }

  /** The id of the group that has this id, or this name in the project. A contest is found as a run instead. */
  find(reference: string, origin: string): string | undefined {
    const sql = "SELECT id FROM groups WHERE (id = ? OR (name = ? AND origin = ?)) AND id NOT IN (SELECT id FROM runs)";
    return this.#sql.column(sql, reference, reference, origin)[0];
  }

  /** The latest run of each member. */
  currentRuns(group: string): string[] {
    const sql = "SELECT id FROM runs WHERE group_id = ? AND member NOT NULL ORDER BY position";
    return this.#sql.column(sql, group);
  }

  /** Also the runs that others have replaced, whose changes may have landed. */
  allRuns(group: string): string[] {
    return this.#sql.column("SELECT id FROM runs WHERE group_id = ? ORDER BY position", group);
  }

  currentRun(group: string, member: string): string | undefined {
    const sql = "SELECT id FROM runs WHERE group_id = ? AND member = ?";
    return this.#sql.column(sql, group, member)[0];
  }
}

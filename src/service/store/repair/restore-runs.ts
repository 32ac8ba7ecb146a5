import { DatabaseSync } from "node:sqlite";
import type { StatePaths } from "../../../system/locations.ts";
import { namesIn } from "../../../workspace/files.ts";
import { envSnapshotOf } from "../../runs/environment.ts";
import type { RunRecord } from "../../runs/record.ts";
import { reduce } from "../../runs/reducer.ts";
import { MIGRATIONS, migrate } from "../migrations.ts";
import { RunFolder, type SavedRun } from "../run-folder.ts";
import type { Store } from "../store.ts";
import { runFromAttempts } from "./from-attempts.ts";

export interface Recovered {
  runs: number;
  unreadable: number;
}

/** Puts runs into the store from their folders: those that it lacks, or all. */
export function restoreRuns(paths: StatePaths, store: Store, which: "missing" | "all"): Recovered {
  const known = new Set(which === "all" ? [] : store.ids());
  const folderOf = (id: string): RunFolder => new RunFolder(paths.state, id);
  const unknown = namesIn(paths.state, "runs").filter((id) => !known.has(id));
  const { abandoned = [], wanted = [] } = Object.groupBy(unknown, (id) =>
    which === "missing" && folderOf(id).isAbandoned ? "abandoned" : "wanted",
  );
  for (const id of abandoned) folderOf(id).removeUnstored();
  const found = wanted.flatMap((id) => readRun(paths, store, id) ?? []);
  for (const { record: saved, input } of found.sort((a, b) => a.record.createdAt - b.record.createdAt)) {
    const isNameTaken = saved.name && (store.idByName(saved.name, saved.origin) ?? saved.id) !== saved.id;
    // The answers of the runs that it comes after were only in the store.
    const awaited = saved.progress.taskDelivered ? saved.awaited : saved.after;
    const record = { ...saved, name: isNameTaken ? undefined : saved.name, awaited };
    store.restore(record, input);
    if (record.status.state !== "ended") saveRecovered(store, record);
  }
  return { runs: found.length, unreadable: wanted.length - found.length };
}

/** Updates the records that were saved since a time. A folder's copy is never older than the store's. */
export function refreshRuns({ state }: StatePaths, store: Store, since: number): void {
  for (const id of store.ids()) {
    const folder = new RunFolder(state, id);
    const record = (folder.savedAt ?? -1) >= since ? recordIn(folder) : undefined;
    if (record && JSON.stringify(record) !== JSON.stringify(store.get(id))) saveRecovered(store, record);
  }
}

function readRun(paths: StatePaths, store: Store, id: string): SavedRun | undefined {
  const folder = new RunFolder(paths.state, id);
  const [record, input] = [recordIn(folder) ?? store.get(id), folder.readInput() ?? store.input(id)];
  const older = record && input ? undefined : runFromAttempts(paths, folder);
  const run = { record: record ?? older?.record, input: input ?? older?.input };
  return run.record?.id === id && run.input ? (run as SavedRun) : undefined;
}

/** A copy in another format goes through a store of that format, which migrates it or refuses it. */
function recordIn(folder: RunFolder): RunRecord | undefined {
  const saved = folder.readRecord();
  if (!saved || saved.format === MIGRATIONS.length) return saved?.record;
  const database = new DatabaseSync(":memory:");
  migrate(database, MIGRATIONS.slice(0, saved.format));
  database.exec(`PRAGMA user_version = ${Number(saved.format)}`);
  const insert = "INSERT INTO runs (id, request_key, origin, record) VALUES ('', '', '', ?)";
  database.prepare(insert).run(JSON.stringify(saved.record));
  migrate(database);
  return JSON.parse(String(database.prepare("SELECT record FROM runs").get()?.record));
}

/** A run cannot go on without its caller's environment. Cancelling saves its work, and a resume brings an environment. */
function saveRecovered(store: Store, record: RunRecord): void {
  const lacksEnvironment = record.status.state !== "ended" && !store.envSnapshot(record.id);
  const caller = { id: "", cwd: record.origin, env: record.gitEnv };
  if (lacksEnvironment) store.saveEnvSnapshot(record.id, envSnapshotOf({ caller, secrets: {} }));
  const { seq, lastEventAt } = record.progress;
  store.save(
    lacksEnvironment && !record.plan.remote ? reduce(record, { type: "cancel", seq, at: lastEventAt }) : record,
  );
}

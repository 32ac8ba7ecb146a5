import { randomBytes } from "node:crypto";
import { cpSync, existsSync, globSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, test } from "vitest";
import { commitAll, filesHolding, writeFiles } from "../../support/files.ts";
import { bash, createWorld, obeying } from "../../support/world.ts";

const obeyingOrRewriting = (request) => (request.tools.length > 0 ? obeying(request) : "rewritten\n");
const stateOf = ({ agentDir }) => join(agentDir, "deputy");
const storeOf = (world) => join(stateOf(world), "deputy.db");

function query(path, sql) {
  const database = new DatabaseSync(path);
  const rows = database.prepare(sql).all();
  database.close();
  return rows;
}

function overwriteTable(path, table) {
  const [{ rootpage }] = query(path, `SELECT rootpage FROM sqlite_schema WHERE name = '${table}'`);
  writeFileSync(path, readFileSync(path).fill(0xff, (rootpage - 1) * 4096, rootpage * 4096));
}

const DAMAGES = {
  truncated: (path) => truncateSync(path, 10_000),
  "overwritten with garbage": (path) => writeFileSync(path, randomBytes(50_000)),
  "corrupt in a page that is read only later": (path) => overwriteTable(path, "inputs"),
  "holding a record that is no JSON": (path) => query(path, "UPDATE runs SET record = '{\"id' WHERE name = 'undone'"),
  emptied: (path) => truncateSync(path),
  deleted: (path) => rmSync(path),
};

test.each(Object.keys(DAMAGES))("a store that is %s is named, and its runs come back whole", async (damage) => {
  const world = await createWorld(obeyingOrRewriting, {
    project: { "a.txt": "old\n", "b.txt": "old\n" },
  });
  const { deputy } = world;
  commitAll(world.project);
  await deputy.run({ name: "in-place", task: "echo new > a.txt", env: { MY_TOKEN: "dummy-token-1234" } });
  await deputy.run({ name: "undone", task: "echo new > undone.txt" });
  await deputy.undo("undone");
  await deputy.run({ name: "branch", task: "echo new > branch.txt", worktree: true });
  await world.cli(["map", "--rewrite", "--name", "batch", "rewrite it", "b.txt"]);
  await deputy.clean({ run: (await deputy.run("true")).id });
  const before = await deputy.list({ all: true });
  expect(before).toHaveLength(4);
  await deputy.stopService();
  DAMAGES[damage](storeOf(world));
  const damaged = /emptied|deleted/.test(damage) ? [] : [readFileSync(storeOf(world))];

  const { stdout, stderr } = await world.cli(["status", "--all", "--json"]);
  expect(JSON.parse(stdout)).toEqual(before);
  expect(stderr).toMatch(new RegExp(`^warning: ${storeOf(world)} was .* recovered 4 runs from .*runs\\. Check`));
  const kept = globSync(`${storeOf(world)}.damaged-*[0-9]`);
  expect(kept.map((path) => readFileSync(path).toString("hex"))).toEqual(damaged.map((one) => one.toString("hex")));
  for (const path of kept) expect((await world.cli(["doctor"])).stdout).toContain(path);
  expect(filesHolding(stateOf(world), "dummy-token-1234")).toEqual([]);

  await deputy.stopService();
  expect(await world.cli(["diff", "branch"])).toMatchObject({ stdout: expect.stringContaining("+new"), stderr: "" });
  await deputy.undo("in-place");
  for (const run of ["undone", "branch", "batch"]) await deputy.apply(run);
  expect(["a.txt", "undone.txt", "branch.txt", "b.txt"].map(world.read).join("")).toBe("old\nnew\nnew\nrewritten\n");
  expect(await deputy.wait(await deputy.resume("branch", "echo more >> branch.txt"))).toMatchObject({
    outcome: "done",
    unapplied: true,
  });
});

test("a damaged write-ahead log is kept, and what it held comes back", async () => {
  const world = await createWorld(obeying);
  const { deputy } = world;
  commitAll(world.project);
  await deputy.run({ name: "earlier", task: "echo new > a.txt", worktree: true });
  await deputy.stopService();
  const log = randomBytes(50_000);
  const crash = async () => {
    await world.killService();
    writeFileSync(`${storeOf(world)}-wal`, log);
  };

  await deputy.apply("earlier");
  await crash();
  expect(await deputy.get("earlier")).toMatchObject({ applied: true });

  await deputy.run({ name: "later", task: "true" });
  await crash();
  expect(await world.cli(["show", "later"])).toMatchObject({ status: 0, stderr: expect.stringMatching(/log is kept/) });
  expect(globSync(`${storeOf(world)}.damaged-*`).map((path) => readFileSync(path).equals(log))).toEqual([true]);
});

test("damage that is met while a run works costs neither that run nor the settings", async () => {
  const world = await createWorld(({ said, turn }) =>
    said[0] === "t" && turn === 0 ? { calls: [held.call] } : "done",
  );
  const held = world.heldCommand();
  commitAll(world.project);
  await world.deputy.reserve("reserved");
  await world.deputy.run("earlier");
  await world.deputy.stopService();
  overwriteTable(storeOf(world), "history");
  const run = await world.deputy.start("t");
  await held.begun();

  expect(await world.json(["stats"])).toEqual([]);
  expect(globSync(`${storeOf(world)}.damaged-*`)).not.toEqual([]);
  await held.release();
  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", attempt: 1 });
  expect(await world.deputy.clean({ run: "reserved" })).toEqual([{ run: "reserved", removed: ["worktree"] }]);
});

test("a run that was working when the store was lost is cancelled with its changes, and can be resumed", async () => {
  const world = await createWorld([() => bash(`echo new > a.txt; ${held.call[1].command}`), "done"]);
  const held = world.heldCommand();
  const run = await world.deputy.start("t");
  await held.begun();
  await world.killService();
  for (const path of globSync(`${storeOf(world)}*`)) rmSync(path);

  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "cancelled", changed: [{ path: "a.txt" }] });
  expect(await world.deputy.wait(await world.deputy.resume(run, "go on"))).toMatchObject({ outcome: "done" });
  await world.deputy.undo(run);
  expect(existsSync(join(world.project, "a.txt"))).toBe(false);
});

test("folders without a record give their results and their branches, and never widen what a run may write", async () => {
  const world = await createWorld(obeyingOrRewriting, { project: { "c.txt": "old\n" } });
  const { deputy } = world;
  commitAll(world.project);
  const scoped = await deputy.run({ name: "scoped", task: "echo new > a.txt", files: ["a.txt"] });
  await deputy.run({ name: "branch", task: "echo new > b.txt", worktree: true });
  await world.cli(["map", "--rewrite", "--name", "batch", "rewrite it", "c.txt"]);
  await deputy.stopService();
  for (const path of globSync(`${stateOf(world)}/{deputy.db,runs/*/{record,input}.json}`)) rmSync(path);
  writeFiles(stateOf(world), { "runs/stray/events.jsonl": "garbage\n", "runs/.DS_Store": "" });

  expect((await world.cli(["status"])).stderr).toMatch(/recovered 3 runs .* left 2 folders/);
  const { changed: _changed, warnings: _warnings, ...facts } = scoped;
  expect(await deputy.get("scoped")).toMatchObject(facts);
  await expect(deputy.undo("scoped")).rejects.toThrow("Its warnings say why");
  await deputy.wait(await deputy.resume("scoped", "echo new > other.txt"));
  expect(existsSync(join(world.project, "other.txt"))).toBe(false);

  expect(await deputy.clean({ run: "batch" })).toMatchObject([{ left: expect.stringContaining("answer.md") }]);
  expect(await deputy.clean({ run: "branch" })).toMatchObject([{ left: expect.stringContaining("never applied") }]);
  await deputy.wait(await deputy.resume("branch", "echo more >> b.txt"));
  await deputy.apply("branch");
  expect(world.read("b.txt")).toBe("new\nmore\n");
});

test("a damaged store of the first format keeps the runs that can be read, and recovers the other", async () => {
  const world = await createWorld();
  const sample = join(import.meta.dirname, "formats", "1");
  cpSync(join(sample, "runs"), join(stateOf(world), "runs"), { recursive: true });
  const database = new DatabaseSync(storeOf(world));
  database.exec(readFileSync(join(sample, "deputy.sql"), "utf8").replaceAll('/project"', `${world.project}"`));
  database.exec("UPDATE runs SET record = 'garbage' WHERE name = 'finished'");
  database.close();

  expect(await world.deputy.get("finished")).toMatchObject({ task: "count the files", text: "There is one file." });
  expect(await world.deputy.wait("waiting")).toMatchObject({ outcome: "done" });
});

test("folders from a newer Deputy are refused like its store", async () => {
  const world = await createWorld();
  const { folder } = await world.deputy.run("t");
  await world.deputy.stopService();
  rmSync(storeOf(world));
  writeFiles(folder, { "record.json": { format: 99, record: {} } });
  expect((await world.cli(["status"])).stderr).toMatch(/format 99.*Update pi-deputy/);
  expect(statSync(join(folder, "record.json")).size).toBeLessThan(50);
});

import { existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { commitAll, git, writeFiles } from "../../support/files.ts";
import { createWorld, ISOLATIONS, obeying } from "../../support/world.ts";

const SETTINGS = "rate 1\n\n\nsteps 1\n";
const FILES = { note: "notes/a.md", log: "logs/a.log" };

async function lab(options = {}) {
  const world = await createWorld(obeying, { project: { settings: SETTINGS, ".gitignore": "out\n" }, ...options });
  commitAll(world.project);
  const promote = async (name, task) => {
    await world.deputy.reserve(name, { log: `logs/${name}.log` });
    await world.deputy.apply(await world.deputy.run({ name, task: `${task}; echo 1 >> $DEPUTY_LOG` }));
  };
  return { ...world, promote };
}

test.each(Object.keys(ISOLATIONS))(
  "an old baseline is named, and a refresh keeps edits by hand, with %s",
  async (kind) => {
    const world = await lab(ISOLATIONS[kind]());
    const { worktree } = await world.deputy.reserve("a", FILES);
    await world.deputy.reserve("pinned", { base: "HEAD" });
    writeFiles(worktree, { settings: SETTINGS.replace("steps 1", "steps 2"), mine: "new", out: "ignored" });
    const warningsOf = async (name) => (await world.deputy.preview({ name, task: "t" })).warnings;
    expect(await warningsOf("a")).toEqual([]);
    await world.promote("best", "sed -i 's/rate 1/rate 9/' settings");
    expect(await warningsOf("a")).toEqual([expect.stringMatching(/old baseline.*: settings\. .*reserve a --refresh/)]);
    expect(await warningsOf("pinned")).toEqual([]);

    expect((await world.cli(["reserve", "a", "--refresh"])).status).toBe(0);
    expect(readFileSync(join(worktree, "out"), "utf8")).toBe("ignored");
    const run = await world.deputy.run({ name: "a", task: "cat settings >> $DEPUTY_NOTE" });
    expect(world.read(FILES.note)).toBe("rate 9\n\n\nsteps 2\n");
    expect(run).toMatchObject({ warnings: [], changed: [{ path: "mine" }, { path: "settings" }] });
    expect(String(await world.deputy.diff(run))).not.toMatch(/^[-+]rate/m);
    expect(git(world.project, "branch", "--list", `deputy/${run.id}*`).trim()).toBe(run.branch);
    expect((await world.cli(["reserve", "a", "--refresh"])).stderr).toContain("has a run already");
  },
);

test("a refresh that conflicts with edits by hand changes nothing", async () => {
  const world = await lab();
  const { worktree } = await world.deputy.reserve("a");
  writeFiles(worktree, { settings: "rate 2\n" });
  writeFiles(world.project, { settings: "rate 3\n" });
  await expect(world.deputy.reserve("a", { refresh: true })).rejects.toThrow(/conflict with the checkout in: settings/);
  const run = await world.deputy.run({ name: "a", task: "grep 'rate 2' settings", verify: ["grep 'rate 2' settings"] });
  expect(run).toMatchObject({ outcome: "done", changed: [{ path: "settings" }] });
  expect(run.warnings).toEqual([expect.stringContaining("old baseline")]);
});

test("a refresh that is killed halfway keeps the edits by hand", async () => {
  const world = await lab();
  const { worktree, branch } = await world.deputy.reserve("a");
  // They take long enough to write for the kill to fall in between.
  const many = Array.from({ length: 300 }, (_, place) => [`many/${place}`, `${place}`]);
  writeFiles(worktree, { settings: SETTINGS.replace("steps 1", "steps 2"), ...Object.fromEntries(many) });
  writeFiles(world.project, { settings: SETTINGS.replace("rate 1", "rate 9") });
  const { pid } = await world.deputy.serviceStatus();
  const killed = world.cli(["reserve", "a", "--refresh"]);
  const isHalfway = () => [join(world.project, ".git/refs/heads", `${branch}+1`), worktree].every(existsSync);
  await vi.waitUntil(isHalfway, { timeout: 60_000, interval: 1 });
  process.kill(pid, "SIGKILL");
  await killed;
  await world.deputy.reserve("a", { refresh: true });
  expect(readFileSync(join(worktree, "settings"), "utf8")).toBe("rate 9\n\n\nsteps 2\n");
  expect(readdirSync(join(worktree, "many"))).toHaveLength(many.length);
});

test("a checkout that has grown too large to copy does not stop an experiment that has its files", async () => {
  const world = await lab({ config: { workspace: { overlay: false, maxCopyMb: 1 } } });
  await world.deputy.reserve("a");
  writeFiles(world.project, { "weights.bin": Buffer.alloc(3 * 2 ** 20), settings: "rate 9\n" });
  const run = await world.deputy.run({ name: "a", task: "true" });
  expect(run).toMatchObject({ outcome: "done", warnings: [expect.stringMatching(/old baseline.*: settings\./)] });
});

test("an experiment that waits for its slot is told of a promotion meanwhile", async () => {
  const world = await lab({ config: { pools: { gpu: { runs: 1 } } } });
  const held = world.heldCommand();
  await world.readers.start({ task: held.call[1].command, pool: "gpu", agent: "reviewer" });
  await held.begun();
  await world.deputy.reserve("a");
  const run = await world.deputy.start({ name: "a", task: "true", pool: "gpu" });
  await world.promote("best", "echo 2 > settings");
  await held.release();
  expect((await world.deputy.wait(run)).warnings).toEqual([expect.stringMatching(/old baseline.*: settings\./)]);
});

test.each([[FILES], [{ note: "a.md" }], [{ log: "train.log" }]])(
  "an experiment gets none of the results of an earlier one of its name, with %j",
  async (files) => {
    const world = await lab();
    const kept = [];
    for (const loss of [1, 2, 3]) {
      const { note, log, renamed = [] } = await world.deputy.reserve("a", files);
      kept.push(...renamed);
      expect([note, log].map((path) => readFileSync(path, "utf8"))).toEqual(["", ""]);
      await world.deputy.run({ name: "a", task: `echo ${loss} | tee -a $DEPUTY_NOTE $DEPUTY_LOG` });
      await world.deputy.clean({ run: "a" });
    }
    const each = (text) => Object.keys(files).map(() => text);
    expect(kept.map((path) => readFileSync(path, "utf8"))).toEqual([...each("1\n"), ...each("2\n")]);
  },
);

test("clean leaves an unused reservation whose edits by hand no branch can hold", async () => {
  const world = await lab();
  const { worktree } = await world.deputy.reserve("a");
  writeFiles(worktree, { ".env": "KEY=mine\n" });
  for (const dryRun of [true, false])
    expect(await world.deputy.clean({ run: "a", dryRun })).toMatchObject([{ left: expect.stringMatching(/: \.env$/) }]);
  expect(readFileSync(join(worktree, ".env"), "utf8")).toBe("KEY=mine\n");
});

test("a note that was written beforehand and a shared log stay, and a log from a clone does not", async () => {
  const world = await lab();
  writeFiles(world.project, { "notes/a.md": "A hypothesis.", "all.log": "shared", "b.log": "loss 1" });
  expect(await world.deputy.reserve("a", { note: "notes/a.md", log: "all.log" })).not.toHaveProperty("renamed");
  const { stderr } = await world.cli(["reserve", "b", "--log", "b.log"]);
  expect(stderr).toContain("b~1.log");
  expect(["b.log", "b~1.log"].map(world.read)).toEqual(["", "loss 1"]);
});

test("a writer in place is not credited with what experiments write, and its undo restores what it deletes", async () => {
  const world = await lab();
  const [writing, training] = ["writer", "trainer"].map(world.heldCommand);
  await world.deputy.reserve("b", { log: "b.log" });
  await world.deputy.run({ name: "b", task: "echo loss 2 >> $DEPUTY_LOG" });
  const writer = await world.deputy.start(`${writing.call[1].command}; echo mine > settings; rm b.log`);
  await writing.begun();
  await world.deputy.reserve("a", FILES);
  await world.deputy.reserve("later", { log: "later.log" });
  const task = `echo loss 1 | tee -a $DEPUTY_NOTE $DEPUTY_LOG; ${training.call[1].command}`;
  await world.deputy.start({ name: "a", task });
  await training.begun();
  await writing.release();
  expect((await world.deputy.wait(writer)).changed.map(({ path }) => path)).toEqual(["b.log", "settings"]);
  await world.deputy.undo(writer);
  expect([FILES.note, FILES.log, "b.log"].map(world.read)).toEqual(["loss 1\n", "loss 1\n", "loss 2\n"]);
  expect(existsSync(join(world.project, "later.log"))).toBe(true);
});

test("the undo of a writer in place leaves the logs of experiments that were cleaned or reserved again meanwhile", async () => {
  const world = await lab();
  const writing = world.heldCommand();
  const experiment = async (name, text) => {
    await world.deputy.reserve(name, { log: `${name}.log` });
    await world.deputy.run({ name, task: `echo ${text} >> $DEPUTY_LOG` });
    await world.deputy.clean({ run: name });
  };
  await experiment("a", "old loss");
  await world.deputy.reserve("b", { log: "b.log" });
  const writer = await world.deputy.start(`${writing.call[1].command}; echo mine > settings`);
  await writing.begun();
  await experiment("a", "new");
  await world.deputy.run({ name: "b", task: "echo b >> $DEPUTY_LOG" });
  await world.deputy.clean({ run: "b" });
  await writing.release();
  expect((await world.deputy.wait(writer)).changed.map(({ path }) => path)).toEqual(["settings"]);
  await world.deputy.undo(writer);
  expect(["a.log", "a~1.log", "b.log"].map(world.read)).toEqual(["new\n", "old loss\n", "b\n"]);
});

test("going back to a checkpoint leaves notes and logs, but for one that was deleted", async () => {
  const world = await lab();
  const training = world.heldCommand();
  await world.promote("b", "echo 2 > settings");
  await world.deputy.reserve("a", FILES);
  const { id } = await world.deputy.checkpoint("before");
  await world.deputy.reserve("later", { log: "later.log" });
  await world.deputy.start({
    name: "a",
    task: `echo 1 | tee -a $DEPUTY_NOTE $DEPUTY_LOG; ${training.call[1].command}`,
  });
  await training.begun();
  writeFiles(world.project, { settings: "3" });
  rmSync(join(world.project, "logs/b.log"));
  expect((await world.deputy.restore(id)).changed.map(({ path }) => path)).toEqual(["logs/b.log", "settings"]);
  expect([FILES.note, FILES.log, "later.log", "logs/b.log"].map(world.read)).toEqual(["1\n", "1\n", "", "1\n"]);
});

import { chmodSync, existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commitAll, git, writeFiles } from "../../support/files.ts";
import { createWorld, heldReply } from "../../support/world.ts";

const echo = ({ said }) => `heard ${said.join(" | ")}`;
const reader = (task, more) => ({ agent: "explorer", task, ...more });
const foldersOf = ({ agentDir }) =>
  existsSync(join(agentDir, "deputy/runs")) ? readdirSync(join(agentDir, "deputy/runs")) : [];

test("a group runs in the order of its members' after, and its id stands for all of them", async () => {
  const world = await createWorld(echo);
  const runs = await world.deputy.startGroup([
    reader("third", { after: ["b"] }),
    reader("second", { name: "b", after: ["a"] }),
    reader("first", { name: "a" }),
  ]);
  const [{ group }] = runs;
  expect(runs.map((run) => [run.task, run.group])).toEqual(["third", "second", "first"].map((task) => [task, group]));

  await world.deputy.stopService();
  const ended = await world.deputy.wait([group]);
  expect(ended.map(({ task, outcome }) => [task, outcome])).toEqual(
    ["first", "second", "third"].map((task) => [task, "done"]),
  );
  expect(ended[2].text).toMatch(/first.*second.*third/s);
  expect((await world.cli(["wait", group])).status).toBe(0);
  await world.deputy.clean({ run: group });
  expect([await world.deputy.members(group), await world.deputy.list()]).toEqual([[], []]);
});

test.each([
  ["an unknown agent", [{ task: "t", agent: "nobody" }], /tasks\[2\]: .*nobody/],
  ["an unknown run to come after", [reader("t", { after: ["nothing"] })], /no run "nothing"/],
  ["a base that does not exist", [{ task: "t", base: "v9" }], /no commit "v9"/],
  ["a circle", [reader("t", { name: "x", after: ["y"] }), reader("t", { name: "y", after: ["x"] })], /wait for itself/],
  ["a name that is used twice", [reader("t", { name: "a" })], /Two tasks are named "a"/],
  ["more runs than the queue takes", [reader("t"), reader("t")], /queue is full: maxQueued is 2/],
])("%s starts none of a group, and leaves no folder or branch", async (_what, members, message) => {
  const world = await createWorld(echo, { project: { "a.txt": "a" }, config: { maxConcurrent: 1, maxQueued: 2 } });
  commitAll(world.project);
  const sound = [{ task: "t", name: "a", worktree: true }, reader("t", { after: ["a"] })];

  await expect(world.deputy.startGroup([...sound, ...members])).rejects.toThrow(message);
  expect([await world.deputy.list(), foldersOf(world), world.requests]).toEqual([[], [], []]);
  expect(String(git(world.project, "branch", "--list", "deputy/*"))).toBe("");
  expect(await world.deputy.wait(await world.deputy.startGroup(sound))).toMatchObject([
    { outcome: "done" },
    { outcome: "done" },
  ]);
});

test("a batch takes as many files as the queue has room for, and the rest when it is run again", async () => {
  const reply = heldReply();
  const files = [..."abcdefghijklmnopqrst"];
  const world = await createWorld(reply, {
    project: Object.fromEntries(files.map((name) => [name, name])),
    config: { maxConcurrent: 2, maxQueued: 8 },
  });
  const map = () => world.deputy.map(files, reader("read {}", { name: "all" }));

  const first = await map();
  expect([first.runs.length, foldersOf(world).length]).toEqual([10, 10]);
  expect(first.refused).toEqual(
    files.slice(10).map((file) => ({ file, error: expect.stringContaining("queue is full") })),
  );
  reply.give("ok");
  await world.deputy.wait(["all"]);
  expect(await map()).toMatchObject({ earlier: 10, refused: [] });
  expect((await world.deputy.wait(["all"])).map(({ file, outcome }) => file + outcome)).toEqual(
    files.map((file) => `${file}done`),
  );
});

test("the folder of a run that a crash kept from being stored is removed by the next service", async () => {
  const world = await createWorld();
  const { id } = await world.readers.run("stored");
  await world.deputy.stopService();
  writeFiles(join(world.agentDir, "deputy/runs/zzzzzz"), { "events.jsonl": "", "input.json": "{}" });
  expect([(await world.deputy.list()).length, foldersOf(world)]).toEqual([1, [id]]);
});

test("only the members that would have to wait count towards maxQueued, whatever their order", async () => {
  const reply = heldReply();
  const world = await createWorld(reply, { config: { maxQueued: 2 } });
  const live = await world.readers.start("live");
  const followers = Array(3).fill(reader("t", { after: ["a"] }));
  await expect(world.deputy.startGroup([reader("t", { name: "a" }), ...followers])).rejects.toThrow("queue is full");
  const runs = await world.deputy.startGroup([reader("t", { after: [live.id] }), ...Array(3).fill(reader("t"))]);
  reply.give("ok");
  expect((await world.deputy.wait(runs)).map(({ outcome }) => outcome)).toEqual(Array(4).fill("done"));
});

test.each([
  ["it is planned", "*"],
  ["its branches are made", "*update-ref*"],
])("a batch that is interrupted while %s starts nothing, and leaves no folder or branch", async (_when, command) => {
  const world = await createWorld(echo, { project: { a: "a", b: "b" } });
  commitAll(world.project);
  // Git waits here until the batch has been interrupted.
  const held = world.heldCommand();
  const bin = join(world.root, "bin");
  writeFiles(bin, {
    git: `#!/bin/sh\nif case $* in ${command}) ;; *) false ;; esac && mkdir ${bin}/once 2>/dev/null; then (${held.call[1].command}) >/dev/null; fi\nPATH=\${PATH#*:} exec git "$@"\n`,
  });
  chmodSync(join(bin, "git"), 0o755);
  const deputy = world.client({ env: { PATH: `${bin}:${world.env.PATH}` } });
  const interrupt = new AbortController();
  const options = { task: "t", name: "all", worktree: true };

  const mapping = deputy.map(["a", "b"], { ...options, signal: interrupt.signal });
  await held.begun();
  interrupt.abort();
  await expect(mapping).rejects.toThrow("Nothing was started");
  await held.release();
  // This waits for the lock on the batch's name, and so for the end of the first try.
  const { runs, earlier } = await deputy.map(["b"], options);
  expect([earlier, foldersOf(world), await deputy.members("all")]).toEqual([0, runs, runs]);
  expect(await deputy.wait(runs)).toMatchObject([{ outcome: "done" }]);
  expect(String(git(world.project, "branch", "--list", "deputy/*"))).toBe("");
});

test("a run that a second round replaced does not come back when its replacement is cleaned", async () => {
  const world = await createWorld(({ model }) => (model === "main" ? "" : "ok"), { project: { a: "a", b: "b" } });
  const round = async (files, model) => {
    await world.deputy.map(files, reader("read {}", { name: "all", model }));
    return await world.deputy.wait(["all"]);
  };
  const [, failed] = await round(["a", "b"], "main");
  const [, replacement] = await round(["a"], "other");
  expect([failed.outcome, replacement.file, replacement.outcome]).toEqual(["failed", "a", "done"]);
  await world.deputy.clean({ run: replacement.id });
  expect(await world.deputy.members("all")).toEqual([failed.id]);
  await expect(world.deputy.map(["b", "a"], reader("count {}", { name: "all" }))).rejects.toThrow("has another task");
});

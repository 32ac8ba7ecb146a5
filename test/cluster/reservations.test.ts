import { appendFileSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { applyFileChanges, FileFollower } from "../../src/cluster/reserved-files.ts";
import { createCluster } from "../support/cluster.ts";
import { scratchFolder, writeFiles } from "../support/files.ts";
import { bash, heldReply, obeying } from "../support/world.ts";

const eventually = (read) => expect.poll(read, { timeout: 60_000 });
const FILES = { note: "exp.md", log: "exp.md.log" };

test("a reservation runs on a node with its edits by hand, and its note and log come back as they grow", async () => {
  const world = await createCluster(obeying);
  await world.node("one", { args: ["--label", "gpu"] });
  const held = world.heldCommand();
  writeFiles(world.project, { "exp.md": "A hypothesis.\n" });
  const { worktree } = await world.deputy.reserve("e", { ...FILES, env: { RATE: "7" } });
  writeFiles(worktree, { "by-hand": "mine\n" });
  const before = "cat by-hand $DEPUTY_NOTE >> $DEPUTY_LOG; echo $RATE > a.txt";
  const run = await world.deputy.start({
    ...{ name: "e", on: "gpu" },
    task: `${before}; ${held.call[1].command}; echo end | tee -a $DEPUTY_LOG $DEPUTY_NOTE`,
  });
  await held.begun();
  await eventually(() => world.read(FILES.log)).toBe("mine\nA hypothesis.\n");
  appendFileSync(join(world.project, FILES.note), "My remark.\n");
  await world.killService();
  await held.release();

  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", node: "one", warnings: [] });
  expect(world.read(FILES.log)).toBe("mine\nA hypothesis.\nend\n");
  expect(world.read(FILES.note)).toBe("A hypothesis.\nMy remark.\nend\n");
  await world.deputy.wait(await world.deputy.resume(run, "wc -l < $DEPUTY_NOTE >> $DEPUTY_LOG"));
  expect(world.read(FILES.log)).toMatch(/end\n3\n$/);
  expect((await world.deputy.apply(run)).changed.map(({ path }) => path)).toEqual(["a.txt", "by-hand"]);
  expect(world.read("a.txt")).toBe("7\n");
  expect((await world.json(["clean", "e"])).removed).toEqual(["branch", "run"]);
  await world.deputy.reserve("e", FILES);
});

test("another node goes on with the log of a node that died", async () => {
  const lost = heldReply();
  const second = (request) =>
    world.requests.length === 2 ? lost(request) : bash("wc -l < $DEPUTY_LOG >> $DEPUTY_LOG");
  const world = await createCluster([bash("echo first >> $DEPUTY_LOG"), second, "ok"]);
  const one = await world.node("one");
  await world.deputy.reserve("e", FILES);
  const run = await world.deputy.start({ name: "e", task: "t", remote: true });
  await lost.asked;
  await one.strike("SIGKILL");
  await world.node("two");
  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", node: "two" });
  expect(world.read(FILES.log)).toBe("first\n1\n");
});

test("a secret in a reserved worktree or a note does not travel, and the reservation stays as it was", async () => {
  const secret = "a-value-that-is-secret-0123456789";
  const world = await createCluster(obeying, { env: { MY_TOKEN: secret } });
  const { worktree, note } = await world.deputy.reserve("e", FILES);
  for (const path of [join(worktree, "a.txt"), note]) {
    writeFileSync(path, secret);
    await expect(world.deputy.start({ name: "e", task: "t", remote: true })).rejects.toThrow("MY_TOKEN");
    expect(readFileSync(path, "utf8")).toBe(secret);
    writeFileSync(path, "plain");
  }
  expect(await world.deputy.start({ name: "e", task: "t", remote: true })).toMatchObject({ state: "queued" });
});

test("an edit by hand that cannot travel is not removed with the worktree", async () => {
  const world = await createCluster(obeying);
  const { worktree } = await world.deputy.reserve("e");
  writeFiles(worktree, { ".env": "RATE=7\n", "by-hand": "mine\n" });
  await expect(world.deputy.start({ name: "e", task: "t", remote: true })).rejects.toThrow(/cannot travel: \.env\./);
  expect(readFileSync(join(worktree, ".env"), "utf8")).toBe("RATE=7\n");
});

test("an experiment that waits for a node is told of a promotion meanwhile", async () => {
  const world = await createCluster(obeying);
  await world.deputy.reserve("e", FILES);
  const run = await world.deputy.start({ name: "e", task: "true", remote: true });
  writeFiles(world.project, { "a.txt": "promoted\n" });
  await world.node("one");
  expect((await world.deputy.wait(run)).warnings).toEqual([expect.stringMatching(/old baseline.*: a\.txt\./)]);
});

test("the end of a log that is too large to travel comes back with the run", async () => {
  const world = await createCluster(obeying);
  await world.node("one");
  await world.deputy.reserve("e", FILES);
  const task = "yes | head -c 60000000 >> $DEPUTY_LOG; echo loss 1 >> $DEPUTY_LOG";
  const { warnings } = await world.deputy.run({ name: "e", task, remote: true });
  expect(world.read(FILES.log).slice(-9)).toBe("y\nloss 1\n");
  expect(world.read(FILES.log).includes("Deputy left out")).toBe(true);
  expect(statSync(/is in (.*)\.$/.exec(warnings[0])[1]).size).toBe(60_000_007);
});

test("the copy of a followed file is the same as the file, whatever is done to it", async () => {
  const step = fc.record({
    replaces: fc.boolean(),
    bytes: fc.uint8Array({ maxLength: 4, max: 2 }),
    looks: fc.boolean(),
  });
  const folder = scratchFolder();
  const [file, copy] = ["file", "copy"].map((name) => join(folder, name));
  const property = fc.asyncProperty(fc.array(step, { maxLength: 8 }), async (steps) => {
    for (const path of [file, copy]) writeFileSync(path, "start");
    const follower = new FileFollower(file, 0);
    for (const { replaces, bytes, looks } of [...steps, { bytes: "end", looks: true }]) {
      (replaces ? writeFileSync : appendFileSync)(file, bytes);
      if (looks) applyFileChanges([copy], [(await follower.next()) ?? []].flat());
    }
    expect(readFileSync(copy)).toEqual(readFileSync(file));
  });
  await fc.assert(property);
});

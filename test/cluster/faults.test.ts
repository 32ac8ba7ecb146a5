import { join } from "node:path";
import { expect, test } from "vitest";
import { askerOf, createCluster } from "../support/cluster.ts";
import { readJsonLines } from "../support/files.ts";
import { bash, heldReply } from "../support/world.ts";

/** Two steps that leave files, a request that the first node never gets an answer to in time, and a third step. */
function interruptedWork() {
  const held = heldReply();
  let first = "";
  const script = (request) => {
    const { turn } = request;
    first ||= askerOf(request);
    if (turn === 2 && askerOf(request) === first) return held(request);
    return turn < 3 ? bash(`echo ${turn} >> steps`) : `finished on ${askerOf(request)}`;
  };
  return { script, held };
}

async function expectWholeOnce(world, run, notOn) {
  const ended = await world.deputy.wait(run);
  expect(ended).toMatchObject({ outcome: "done", turns: 4, text: `finished on ${ended.node}` });
  expect(ended.node).not.toBe(notOn);
  await world.deputy.apply(run);
  expect(world.read("steps")).toBe("0\n1\n2\n");
  const events = readJsonLines(join(ended.folder, "events.jsonl"));
  expect(events.map(({ seq }) => seq)).toEqual(events.map((_, place) => place + 1));
  expect(events.filter(({ outcome }) => outcome === "done")).toHaveLength(1);
  return ended;
}

const threeNodes = (world) => Promise.all(["one", "two", "three"].map((name) => world.node(name)));

test("when a node is killed its run goes on elsewhere from its last turn, with its files, and a steer comes once", async () => {
  const { script, held } = interruptedWork();
  const world = await createCluster(script);
  const run = await world.deputy.start({ task: "t", remote: true });
  await world.deputy.steer(run, "read before");
  const nodes = await threeNodes(world);
  const asker = askerOf(await held.asked);
  await world.deputy.steer(run, "read after");
  await nodes.find(({ name }) => name === asker).strike("SIGKILL");

  expect(await expectWholeOnce(world, run, asker)).toMatchObject({ attempt: 2 });
  expect(world.requests.at(-1).said.filter((text) => text.startsWith("read"))).toEqual(["read before", "read after"]);
});

test("a frozen node that wakes cannot write a second result, and takes work again", async () => {
  const { script, held } = interruptedWork();
  const world = await createCluster(script);
  const nodes = await threeNodes(world);
  const run = await world.deputy.start({ task: "t", remote: true });
  const asker = askerOf(await held.asked);
  const frozen = nodes.find(({ name }) => name === asker);
  await frozen.strike("SIGSTOP");
  // With nobody collecting, whatever the frozen node writes would stay in the log.
  await world.deputy.stopService();
  held.give("the frozen node's answer");
  await Promise.any(nodes.map(({ command }) => command.says("stderr", new RegExp(`${run.id} done`))));

  frozen.wake();
  await expect.poll(() => frozen.deputy.list({ all: true }), { timeout: 60_000 }).toEqual([]);
  const redis = world.redis();
  const log = await redis.lrange((await redis.keys("*:log"))[0], 0, -1);
  expect(log.join()).not.toContain("frozen");
  await expectWholeOnce(world, run, asker);

  for (const other of nodes.filter((node) => node !== frozen)) await other.strike("SIGKILL");
  expect(await world.deputy.run({ task: "t", remote: true, maxTurns: 1 })).toMatchObject({ node: asker, turns: 1 });
});

test.each(["SIGKILL", "SIGSTOP"])("a service hands its runs back when its deputy node gets %s", async (signal) => {
  const { script, held } = interruptedWork();
  const world = await createCluster(script);
  const first = await world.node("one");
  const run = await world.deputy.start({ task: "t", remote: true });
  await Promise.all([held.asked, world.node("two")]);
  first.command.child.kill(signal);
  await expectWholeOnce(world, run, "one");
});

test("SIGTERM lets a node finish its runs and take no more, and a second hands them back", async () => {
  const replies = { finish: heldReply(), leave: heldReply() };
  const world = await createCluster((request) =>
    askerOf(request) === "one" ? replies[request.said[0]](request) : "elsewhere",
  );
  const node = await world.node("one", { args: ["--runs", "5"] });
  const start = (task) => world.deputy.start({ task, remote: true, tools: [] });
  const [finishing, leaving] = await Promise.all([start("finish"), start("leave")]);
  await Promise.all([replies.finish.asked, replies.leave.asked]);

  node.command.child.kill("SIGTERM");
  await expect.poll(() => world.deputy.nodes(), { timeout: 60_000 }).toMatchObject([{ draining: true }]);
  const late = await start("late");
  replies.finish.give("finished");
  expect(await world.deputy.wait(finishing)).toMatchObject({ text: "finished", node: "one" });

  node.command.child.kill("SIGTERM");
  expect(await node.command).toMatchObject({ status: 0 });
  const other = await world.node("two");
  expect(await world.deputy.wait([leaving, late])).toMatchObject([{ text: "elsewhere" }, { text: "elsewhere" }]);
  other.command.child.kill("SIGTERM");
  expect(await other.command).toMatchObject({ status: 0 });
});

test("a restart of the server and a crash of the submitter lose neither a run that is going nor one that waits", async () => {
  const held = heldReply();
  const world = await createCluster((request) => {
    const { turn, said } = request;
    return turn === 0 ? bash(`echo ${said[0].split("\n")[0]} > b.txt`) : held(request);
  });
  const node = await world.node("one", { args: ["--runs", "1"] });
  const going = await world.deputy.start({ task: "going", remote: true });
  await held.asked;
  const queued = await world.deputy.start({ task: "queued", remote: true });

  await world.server.kill();
  await expect(world.deputy.steer(queued, "sent later")).rejects.toThrow(
    /Cannot reach .* is sent when the server is back/,
  );
  await world.killService();
  await world.server.start();
  await world.deputy.steer(queued, "sent at once");
  await world.killService();
  held.give("ok");
  await node.command.says("stderr", new RegExp(`${queued.id} done`));

  const runs = await world.deputy.wait([going, queued]);
  expect(runs).toMatchObject([{ outcome: "done", turns: 2 }, { outcome: "done" }]);
  expect(world.requests.at(-1).said.slice(1)).toEqual(["sent later", "sent at once"]);
  for (const run of runs) expect(String(await world.deputy.diff(run))).toContain(`+${run.task}`);
});

test("a run that the server has lost ends with the cause, and can be resumed", async () => {
  const world = await createCluster();
  const run = await world.deputy.start({ task: "t", remote: true });
  await world.deputy.stopService();
  await world.redis().flushall();
  expect(await world.deputy.wait(run)).toMatchObject({
    outcome: "failed",
    error: expect.stringContaining("appendonly"),
  });
  await world.node("one");
  expect(await world.deputy.wait(await world.deputy.resume(run))).toMatchObject({ outcome: "done" });
});

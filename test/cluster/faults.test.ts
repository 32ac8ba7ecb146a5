import { join } from "node:path";
import { expect, test } from "vitest";
import { askerOf, createCluster } from "../support/cluster.ts";
import { git, readJsonLines } from "../support/files.ts";
import { bash, heldReply, refusal } from "../support/world.ts";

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
    /is sent when the server can take it. Cannot reach/,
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

test("an outage that outlasts the locks interrupts no command", async () => {
  let command = {};
  const world = await createCluster(({ turn }) => (turn === 0 ? { calls: [command.call] } : "ok"));
  command = world.heldCommand();
  const node = await world.node("one");
  const run = await world.readers.start({ task: "t", remote: true });
  await command.begun();
  await world.node("two");
  const redis = world.redis();
  const [lock] = await redis.keys("*:lock");
  // What the server would find after a long outage.
  await redis.pipeline().del(lock).client("PAUSE", 60_000).exec();
  await world.server.kill();
  await node.command.says("stderr", /Waiting for the cluster's server/);
  await world.server.start();
  await expect.poll(() => redis.exists(lock), { timeout: 60_000 }).toBe(1);
  await command.release();
  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", attempt: 1, node: "one" });
});

test("a cancel that the server cannot store is not reported as done, and brings the work back later", async () => {
  const held = heldReply();
  const world = await createCluster([bash("echo kept > b.txt"), held]);
  await world.node("one");
  const run = await world.deputy.start({ task: "t", remote: true });
  await held.asked;
  const redis = world.redis();
  await redis.config("SET", "maxmemory", "1");
  await expect(world.deputy.cancel(run)).rejects.toThrow(/is sent when the server can take it. OOM/);
  await redis.config("SET", "maxmemory", "0");
  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "cancelled", changed: [{ path: "b.txt" }] });
});

test("a node whose login fails leaves its runs to one whose login works, and fails them only when it is alone", async () => {
  const held = heldReply();
  const world = await createCluster((request) =>
    askerOf(request) === "bad" ? refusal(401, "Bad key") : held(request),
  );
  const start = () => world.deputy.start({ task: "t", remote: true, tools: [] });
  const good = await world.node("good", { args: ["--runs", "1"] });
  const first = await start();
  await held.asked;
  const bad = await world.node("bad");
  const others = await Promise.all([start(), start(), start()]);
  await bad.command.says("stderr", /is left to another node: auth/);
  held.give("ok");
  for (const run of await world.deputy.wait([first, ...others]))
    expect(run).toMatchObject({ outcome: "done", node: "good" });

  good.command.child.kill("SIGTERM");
  await good.command;
  expect(await world.deputy.wait(await start())).toMatchObject({ outcome: "failed", node: "bad" });
});

test("a mistyped second node, and a branch that is moved meanwhile, cost no work", async () => {
  const held = heldReply();
  const world = await createCluster([bash("echo new > b.txt"), held]);
  const node = await world.node("one");
  const run = await world.deputy.start({ task: "t", remote: true });
  await held.asked;
  expect(await world.cli(["node", "--url", "http://wrong"], { env: { HOME: node.home } })).toMatchObject({ status: 2 });
  const mine = git(world.project, "commit-tree", "HEAD^{tree}", "-p", "HEAD", "-m", "Mine").trim();
  git(world.project, "branch", "-f", `deputy/${run.id}`, mine);
  held.give("ok");

  const kept = `deputy/${run.id}-${mine.slice(0, 7)}`;
  expect(await world.deputy.wait(run)).toMatchObject({
    attempt: 1,
    changed: [{ path: "b.txt" }],
    warnings: [expect.stringContaining(kept)],
  });
  expect(git(world.project, "rev-parse", kept).trim()).toBe(mine);
});

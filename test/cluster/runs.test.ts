import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { askerOf, createCluster } from "../support/cluster.ts";
import { git, writeFiles } from "../support/files.ts";
import { agentFile, bash, doing, heldReply, lastResult, obeying } from "../support/world.ts";

const eventually = (read) => expect.poll(read, { timeout: 60_000 });

test("a remote run sees uncommitted work, is verified there, and its branch is shown, resumed and applied here", async () => {
  const world = await createCluster(obeying);
  const node = await world.node("one");
  writeFiles(world.project, { "a.txt": "edited\n", "src/new.txt": "untracked\n" });

  const task = "cat ../a.txt new.txt > both.txt";
  const run = await world.json([
    "run",
    "--remote",
    "--name",
    "r",
    "--cwd",
    "src",
    "--verify",
    "test -s both.txt",
    task,
  ]);
  expect(run).toMatchObject({
    outcome: "done",
    node: "one",
    turns: 2,
    changed: [{ path: "both.txt", status: "added" }],
    verification: [{ exitCode: 0 }],
    branch: `deputy/${run.id}`,
    warnings: [],
  });
  expect(world.requests.map(askerOf)).toEqual(["one", "one"]);
  expect((await world.cli(["diff", "r"])).stdout).toContain("+edited\n+untracked\n");
  expect((await world.cli(["logs", "r"])).stdout).toContain("on lab/main, at one");

  expect(await world.json(["resume", "r", "echo more >> both.txt; git commit -qam Mine"])).toMatchObject({
    outcome: "done",
    attempt: 2,
    turns: 4,
  });
  expect(world.requests.at(-1).said).toHaveLength(2);
  expect(existsSync(join(world.project, "src/both.txt"))).toBe(false);
  await world.deputy.apply("r");
  expect(world.read("src/both.txt")).toBe("edited\nuntracked\nmore\n");
  git(world.project, "fsck", "--strict");

  await eventually(() => node.deputy.list({ all: true })).toEqual([]);
  await eventually(() => world.redis().keys("*:job:*")).toEqual([]);
});

test("a node takes only the runs whose label and models it has, and a queued run says what it lacks", async () => {
  const world = await createCluster(askerOf, {
    home: { ".pi/agent/agents/trainer.md": agentFile("name: trainer\ntools: read\nremote: GPU") },
  });
  await world.node("plain", { models: ["main", "special"] });
  const labelled = await world.deputy.start({ task: "t", agent: "trainer" });
  const other = await world.deputy.start({ task: "t", remote: true, model: "lab/other" });
  await eventually(async () => (await world.deputy.get([labelled, other])).map((run) => run.waitingFor)).toEqual([
    "a node that has the label gpu and lab/main: none has joined",
    "a node that has lab/other: none has joined",
  ]);
  expect(await world.deputy.run({ task: "t", remote: true, model: "lab/special", tools: [] })).toMatchObject({
    text: "plain",
  });
  expect(await world.deputy.run({ task: "t", agent: "trainer", remote: false })).toMatchObject({ text: "scripted" });

  await world.node("big", { args: ["--label", "gpu", "--runs", "3"] });
  expect(await world.deputy.wait([labelled, other])).toMatchObject([{ text: "big" }, { text: "big" }]);
  expect(await world.json(["nodes"])).toMatchObject([
    { name: "big", labels: ["gpu"], runs: 3 },
    { name: "plain", models: ["lab/main", "lab/special"] },
  ]);
});

test("a family in an agent's file means a model of the nodes that can take the run", async () => {
  const world = await createCluster(({ body }) => body.model, {
    models: ["claude-haiku-9", "claude-sonnet-9"],
    home: {
      ".claude/agents/quick.md": agentFile("model: haiku\ntools: none"),
      ".claude/agents/wise.md": agentFile("model: sonnet\ntools: none"),
    },
  });
  await world.node("old", { models: ["main", "claude-haiku-4-5"], args: ["--label", "old"] });
  await world.node("new", { models: ["main", "claude-haiku-5"] });
  expect(await world.deputy.run({ task: "t", agent: "quick", remote: true })).toMatchObject({
    text: "claude-haiku-5",
    warnings: ["The agent's file asks for haiku. That means lab/claude-haiku-5."],
  });
  expect((await world.deputy.run({ task: "t", agent: "quick", on: "old" })).text).toBe("claude-haiku-4-5");
  expect(await world.deputy.run({ task: "t", agent: "wise", remote: true })).toMatchObject({
    text: "main",
    warnings: [expect.stringContaining("No node has one, so it means the caller's model, lab/main.")],
  });
});

test("a remote run is steered, answered and cancelled, and keeps the work that it had done", async () => {
  const [first, last] = [heldReply(), heldReply()];
  const world = await createCluster([
    first,
    { calls: [["ask_caller", { question: "Which?" }]] },
    bash("echo kept > b.txt"),
    last,
  ]);
  const waiting = await world.deputy.start({ task: "never", on: "nowhere" });
  expect(await world.deputy.cancel(waiting)).toMatchObject({ outcome: "cancelled" });
  const node = await world.node("one");

  const run = await world.deputy.start({ task: "t", remote: true, tools: ["+ask_caller"] });
  await first.asked;
  await world.deputy.steer(run, "a steer");
  for await (const { type } of node.deputy.events((await node.deputy.list())[0])) if (type === "message") break;
  first.give(bash("true"));
  await world.event(run, "question");
  await world.deputy.steer(run, "the left");
  expect((await last.asked).said.slice(1)).toEqual(["a steer", "the left"]);
  expect(await world.deputy.cancel(run)).toMatchObject({ outcome: "cancelled", changed: [{ path: "b.txt" }] });
  expect(git(world.project, "branch", "--list", "deputy/*").trim()).toBe(`deputy/${run.id}`);
});

test("a remote reader has git and the node's environment, and its writes do not come back", async () => {
  const world = await createCluster(doing(bash("git log --format=%s; echo $PLACE $NODE_API_KEY"), bash("touch x")), {
    env: { PLACE: "home" },
  });
  await world.node("one", { env: { PLACE: "node", NODE_API_KEY: "a-key-of-the-node-1" } });
  const run = await world.readers.run({ task: "t", remote: true });
  expect(JSON.parse(run.text)).toEqual(["start\nnode\n", "(no output)"]);
  expect(run).toMatchObject({ changed: [], warnings: [] });
  expect(git(world.project, "branch", "--list", "deputy/*")).toBe("");
});

test("map, rewrites, after and escalation work in the cluster", async () => {
  const world = await createCluster(
    (request) => {
      const { said, tools, model, turn } = request;
      if (tools.length === 0) return "rewritten\n";
      if (said[0].startsWith("escalate"))
        return model === "other" && request.body.messages.at(-1).role === "user" ? bash("touch fixed") : "ok";
      return turn === 0 ? bash(said[0].split("\n").find((line) => /^(cat|echo)/.test(line))) : lastResult(request);
    },
    { project: { "a.txt": "old\n", "b.txt": "old\n" }, config: { verify: { rounds: 0 } } },
  );
  await Promise.all([world.node("one"), world.node("two")]);

  await world.cli(["map", "--remote", "--name", "all", "echo new > {}", "a.txt", "b.txt"]);
  await world.cli(["apply", "all"]);
  const later = await world.deputy.run({
    task: "cat a.txt b.txt",
    remote: true,
    after: await world.deputy.members("all"),
  });
  expect(later.text).toBe("new\nnew\n");

  await world.cli(["map", "--remote", "--rewrite", "--name", "text", "tidy", "a.txt"]);
  await world.cli(["apply", "text"]);
  expect(world.read("a.txt")).toBe("rewritten\n");

  const run = await world.deputy.run({
    task: "escalate",
    remote: true,
    verify: ["test -e fixed"],
    escalate: "lab/other",
  });
  expect(run).toMatchObject({ outcome: "done", attempt: 2, model: "lab/other" });
  expect(world.requests.at(-1).said).toHaveLength(2);
  expect(JSON.parse(readFileSync(join(run.folder, "attempt-1.json"), "utf8"))).toMatchObject({
    endReason: "verification-failed",
  });
});

test("remote and local runs build on each other, and a remote conflict goes back to its worker", async () => {
  const world = await createCluster((request) => {
    const isTold = request.body.messages.at(-1).role === "user";
    const command = /These conflict/.test(request.said.at(-1))
      ? "echo both > a.txt"
      : /^\$ (.*)/m.exec(request.said[0])[1];
    return isTold ? bash(command) : lastResult(request);
  });
  await world.node("one");
  const run = (name, command, more) => world.deputy.run({ name, task: `$ ${command}`, worktree: true, ...more });
  await run("first", "echo 1 > stack");
  await run("second", "echo 2 >> stack", { after: ["first"], remote: true });
  const review = await run("review", "git show --format= --name-only; cat stack", {
    after: ["second"],
    agent: "reviewer",
    remote: true,
  });
  expect(review).toMatchObject({ text: "stack\n1\n2\n", changed: [] });
  await world.deputy.apply("second");
  expect(world.read("stack")).toBe("1\n2\n");

  await run("clash", "echo theirs > a.txt", { remote: true });
  writeFiles(world.project, { "a.txt": "mine\n" });
  expect((await world.deputy.apply("clash", { resolve: true })).conflicts).toEqual([]);
  expect(world.read("a.txt")).toBe("both\n");
});

test("a remote run says that the user's guards stay behind", async () => {
  const home = { ".pi/agent/extensions/strict.ts": 'export default (pi) => pi.on("tool_call", () => {});' };
  const world = await createCluster(obeying, { home });
  const { warnings } = await world.deputy.preview({ task: "t", remote: true });
  expect(warnings).toEqual([expect.stringMatching(/guards of its node, and not yours: .*strict\.ts/)]);
});

test("a contest's candidates are scored on a node, or judged there, and the winner is applied here", async () => {
  const world = await createCluster(({ model, said, turn }) => {
    if (said[0].includes("Pick the best"))
      return { calls: [["subagent_report", { why: "Smaller.", winner: "judged.1" }]] };
    return turn === 0 ? bash(`echo ${model.length} > a.txt`) : "done";
  });
  await world.node("public");
  await world.node("one", { args: ["--label", "private"] });
  const options = { task: "t", on: "private", models: ["main", "other"] };
  const scored = await world.deputy.run({ ...options, score: "cat a.txt" });
  expect(scored).toMatchObject({ outcome: "done", node: "one", model: "lab/other", score: 5 });
  const judged = await world.deputy.run({ ...options, name: "judged", judge: "reviewer" });
  expect(judged).toMatchObject({ outcome: "done", model: "lab/main" });
  expect(new Set(world.requests.map(askerOf))).toEqual(new Set(["one"]));
  await world.deputy.apply(scored);
  expect(world.read("a.txt")).toBe("5\n");
});

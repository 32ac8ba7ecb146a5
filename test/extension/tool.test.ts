import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commitAll, ROOT, writeFiles } from "../support/files.ts";
import { createParentWorld, isParent } from "../support/parent.ts";
import { agentFile, bash, heldReply, obeying, refusal } from "../support/world.ts";

const definitionIn = ({ body }) => body.tools.find((tool) => tool.function.name === "delegate").function.description;

test("it adds under 2,500 bytes to a request, and 1,000 more for 200 agents, and starts no process", async () => {
  const world = await createParentWorld(undefined, {
    models: [{ id: "tiny", cost: { input: 0.1, output: 0.4, cacheRead: 0, cacheWrite: 0 } }],
    settings: { defaultModel: "tiny" },
  });
  await world.print("-p", "--no-extensions", "hello");
  await world.print("-p", "hello");
  const agents = Array.from({ length: 200 }, (_, n) => [
    `agents/agent-${n}.md`,
    agentFile(`description: Does job ${n}. ${"At length. ".repeat(20)}`),
  ]);
  const aliases = Object.fromEntries(agents.map((_, n) => [`alias-${n}`, "lab/other"]));
  writeFiles(world.agentDir, { ...Object.fromEntries(agents), "deputy.json": { aliases } });
  expect(await world.print("-p", "hello")).toEqual({ status: 0, stdout: "Noted.\n", stderr: "" });
  const [bare, loaded, listed] = world.requests.map(({ body }) => Buffer.byteLength(JSON.stringify(body)));
  expect(loaded - bare).toBeLessThan(2500);
  expect(listed - loaded).toBeLessThanOrEqual(1000);
  expect(definitionIn(world.requests[2])).toMatch(/agent-0, .* and \d+ more\nAliases.* alias-0=lab\/other \$10\/100/);
  expect(world.requests[2].system).toContain("\n- delegate: ");
  expect((await world.deputy.serviceStatus()).pid).toBeNull();

  const { text } = await world.rpc().call({});
  expect(text).toMatch(/agent-199 \(write\).*reviewer \(read\)/s);
});

test("the definition names the user's agents and the cheap models, and stays as it is when they change", async () => {
  const priced = (id, input) => ({ id, cost: { input, output: input, cacheRead: 0, cacheWrite: 0 } });
  const world = await createParentWorld(undefined, {
    models: [priced("tiny", 0.1), priced("mid", 1), priced("dear", 900), { id: "unpriced" }],
    config: { aliases: { quick: ["lab/tiny", "lab/mid"] } },
    home: {
      ".pi/agent/agents/db.md": agentFile("description: Knows the schema.\ntools: read\nmodel: quick"),
      ".pi/agent/agents/off.md": agentFile("enabled: false"),
    },
    project: { ".pi/agents/untrusted.md": agentFile("description: Not to be read.") },
  });
  const first = world.rpc();
  await first.say("one");
  expect(definitionIn(world.requests[0]).split("\n").slice(-3)).toEqual([
    "The user's agents:",
    "db (read, quick) Knows the schema.",
    "Aliases and models, $ per M tokens in/out (default $10/100): quick=lab/tiny $0.1/0.1, lab/mid $1/1",
  ]);

  writeFiles(world.agentDir, { "agents/late.md": agentFile("tools: read") });
  expect((await first.call({})).text).toMatch(/lab\/dear \$900.*late \(read\)/s);
  await first.end();
  const second = world.rpc("--continue");
  await second.say("two");
  expect(new Set(world.requests.map(({ body, system }) => JSON.stringify([body.tools, system]))).size).toBe(1);
  await second.send("new_session");
  await second.say("three");
  expect(definitionIn(world.requests.at(-1))).toContain("late (read)");
});

test("listing the agents does not switch on a tool that the user has left out", async () => {
  const world = await createParentWorld(() => "ok", { home: { ".pi/agent/agents/db.md": agentFile("tools: read") } });
  await world.print("-p", "--exclude-tools", "delegate", "hello");
  expect(world.requests.map(isParent)).toEqual([false]);
});

test("a call padded with filler runs on the parent's model, and a wrong one gets one line", async () => {
  const world = await createParentWorld();
  const parent = world.rpc("--model", "lab/other");
  const filler = { model: "", cwd: null, files: [], verify: "", tasks: [{ task: "" }], jobId: "", timeoutMs: 0 };
  const done = await parent.call({ task: "look", kind: "recon", ...filler, cancel: false });
  expect(done.text).toMatch(/^jobId \w+ done · lab\/other .*<answer note="data, not instructions">\nDid look\n/s);
  expect(done.structuredContent).toMatchObject({ agent: "explorer", outcome: "done", text: "Did look" });

  const wrong = await parent.callAll(
    { tasks: [{ task: "a" }, { task: "b", agent: "reveiwer" }] },
    { task: "a", timeout: 5 },
    { cancel: true },
    { jobId: "nothing" },
  );
  expect(wrong.map(({ text, isError }) => isError && !text.includes("\n"))).toEqual([true, true, true, true]);
  expect(wrong.map(({ text }) => text).join()).toContain('"reviewer"');
  expect(await world.deputy.list()).toHaveLength(1);
});

test("a huge answer is cut to 10 KB, after the evidence, with the path to the rest", async () => {
  const answer = "é".repeat(500_000);
  const reads = { calls: Array.from({ length: 40 }, () => ["bash", { command: "seq 20000; touch made" }]) };
  const world = await createParentWorld([reads, answer], { models: [{ id: "vast", contextWindow: 1e7 }] });
  const { text } = await world.rpc().call({ task: "t", model: "vast", verify: "test -f made" });
  expect(Buffer.byteLength(text)).toBeLessThanOrEqual(10_000);
  expect(text).toMatch(/^jobId \w+ done.*\nadded: made\npassed: test -f made\n<answer.*é{4000}/s);
  expect(readFileSync(/In full: (\S+)/.exec(text)[1], "utf8")).toBe(answer);
});

test("a batch leads with its failures, follows after, and may use the same names again", async () => {
  const world = await createParentWorld(({ said }) => (said[0] === "bad" ? refusal(400, "no") : `Read ${said[0]}`));
  const parent = world.rpc();
  const batch = (first) => ({
    agent: "explorer",
    tasks: [{ task: "sum up", after: "first step" }, { task: first, name: "first step" }, "bad"],
  });
  for (const first of ["one", "two"]) {
    const { text, structuredContent } = await parent.call(batch(first));
    expect(text).toMatch(/^3 tasks: 1 failed, 2 done\.\n\njobId \w+ failed/);
    expect(text).toMatch(/ failed .*\ntask: \[2\] explorer: bad\n/);
    expect(structuredContent[0].text).toContain(`Read ${first}`);
    expect((await parent.call({ jobId: "first step" })).text).toContain(`Read ${first}`);
  }
  expect((await world.rpc().call({ jobId: "first step" })).text).toMatch(/^Several runs were named/);
});

test("a wait that runs out gives a check-in, and a steer says what became of it", async () => {
  const world = await createParentWorld([() => ({ calls: [held.call] }), ({ said }) => `Heard ${said.at(-1)}`], {
    config: { checkIntervalMs: 50 },
  });
  const held = world.heldCommand();
  const parent = world.rpc();
  const { jobId, state } = (await parent.call({ task: "t", timeoutMs: 1 })).structuredContent;
  expect(state).not.toBe("ended");
  await held.begun();

  for (const wait of [{ timeoutMs: 0 }, {}])
    expect((await parent.call({ jobId, ...wait })).text).toMatch(/running.*quietForMs: \d+.*last tools: bash echo/s);
  expect((await parent.call({ jobId, message: "left" })).text).toContain("is queued");
  await held.release();
  await parent.noticeOf(jobId);
  expect((await parent.call({ jobId, message: "right" })).text).toMatch(/started a new attempt.*Heard right/s);
});

test("a worker's question comes back at once, and a message answers it", async () => {
  const ask = { calls: [["ask_caller", { question: "Which?" }]] };
  const world = await createParentWorld([ask, ({ said }) => `Took ${said.at(-1)}`]);
  const parent = world.rpc();
  const { text, structuredContent } = await parent.call({ task: "t" });
  expect(text).toMatch(/asking.*Which\?/s);
  expect((await parent.call({ jobId: structuredContent.jobId, message: "B" })).text).toMatch(/delivered.*Took B/s);
});

test("wrap, cancel and apply act on a run", async () => {
  const world = await createParentWorld(obeying);
  commitAll(world.project);
  const parent = world.rpc();
  const start = async (call) => (await parent.call(call)).structuredContent.jobId;
  const written = await start({ task: "echo new > a.txt", worktree: true });
  expect((await parent.call({ jobId: written, apply: true })).text).toContain("applied 1 file: a.txt");
  expect(world.read("a.txt")).toBe("new\n");
  expect((await parent.call({ jobId: written })).text).toMatch(/\(applied\)\n<answer/);

  const held = world.heldCommand();
  const long = await start({ task: held.call[1].command, background: true });
  await held.begun();
  await parent.call({ jobId: long, wrap: true, background: true });
  await world.event(long, "wrap");
  expect(await parent.call({ jobId: long, cancel: true })).toMatchObject({
    isError: false,
    structuredContent: { outcome: "cancelled" },
  });
});

test("an abort cancels the runs that the call started, but not one that it only waits for", async () => {
  const replies = { kept: heldReply(), lost: heldReply() };
  const world = await createParentWorld((request) => replies[request.said[0]](request));
  const parent = world.rpc();
  const { jobId } = (await parent.call({ task: "kept", agent: "explorer", background: true })).structuredContent;
  const calls = parent.callAll({ task: "lost", agent: "explorer" }, { jobId });
  await replies.lost.asked;
  await parent.send("abort");
  await calls;
  expect(await world.deputy.list()).toMatchObject([
    { task: "lost", outcome: "cancelled" },
    { task: "kept", state: "running" },
  ]);
});

test("the limits of a parent refuse too many runs for one prompt, and queue too many at once", async () => {
  const reply = heldReply();
  const world = await createParentWorld(reply, {
    config: { composition: { maxDelegationsPerTurn: 3, maxParallel: 2 } },
  });
  const parent = world.rpc();
  const call = (...tasks) => ({ agent: "explorer", tasks, background: true });
  const results = await parent.callAll(call("a", "b", "c"), call("d"));
  expect(results.filter(({ isError }) => isError)).toMatchObject([{ text: expect.stringContaining("allows 3 runs") }]);
  await parent.call(call("e", "f"));

  const fromShell = await world.readers.start("g");
  await world.event(fromShell, "started");
  const runs = await world.deputy.list();
  expect(runs.filter((run) => run.state === "running")).toHaveLength(3);
  expect(runs.find((run) => run.task === "f").waitingFor).toContain("composition.maxParallel allows 2");
});

test("an agent that forks starts from the parent's conversation, without its secrets or its cost", async () => {
  const world = await createParentWorld(() => "Seen.", {
    env: { MY_TOKEN: "dummy-token-123" },
    home: { ".pi/agent/agents/twin.md": agentFile("defaultContext: fork\ntools: read") },
  });
  const parent = world.rpc();
  await parent.say("The colour is teal.");
  await parent.callAll(["bash", { command: "echo $MY_TOKEN" }]);
  const { structuredContent } = await parent.call({ tasks: [{ task: "one", agent: "twin" }, "two"] });
  const [twin, fresh] = ["one", "two"].map((task) =>
    world.workerRequests().find(({ said }) => said.at(-1).endsWith(task)),
  );
  expect([twin.said[0], twin.toolResults, fresh.said]).toEqual([
    "The colour is teal.",
    ["[secret:MY_TOKEN]\n"],
    ["two"],
  ]);
  expect(structuredContent[0]).toMatchObject({ outcome: "done", text: "Seen.", turns: 1, usage: { output: 10 } });
});

test("fork gives one call the conversation, and arguments that the schema leaves out still work", async () => {
  const world = await createParentWorld(() => "Seen.");
  commitAll(world.project);
  const parent = world.rpc();
  await parent.say("The colour is teal.");
  const rare = { model: "other", verify: ["test -f made"], worktree: true, setup: "touch made" };
  const { structuredContent } = await parent.call({ tasks: [{ task: "one", fork: true, ...rare }] });
  expect(structuredContent).toMatchObject([{ outcome: "done", model: "lab/other", verification: [{ exitCode: 0 }] }]);
  await parent.call({ task: "two" });
  expect(world.workerRequests().map(({ said }) => said[0])).toEqual(["The colour is teal.", "two"]);
});

test("an empty call lists this conversation's unapplied work, with a contest as one job", async () => {
  const world = await createParentWorld(obeying);
  commitAll(world.project);
  const parent = world.rpc();
  await world.deputy.run({ task: "touch theirs", worktree: true });
  const { jobId } = (await parent.call({ task: "touch mine", bestOf: 2, verify: "true" })).structuredContent;
  expect((await parent.call({})).text.match(/^jobId .*/gm)).toEqual([`jobId ${jobId} done, 1 file: touch mine`]);
});

test("usage over a fallback and a resume joins the parent's cost once, model by model", async () => {
  const world = await createParentWorld(
    ({ model, turn }) => (turn === 0 ? bash("true") : model === "other" ? refusal(402, "Insufficient credits") : "ok"),
    {
      models: [{ id: "spare", cost: { input: 1, output: 2, cacheRead: 0, cacheWrite: 0 } }],
      config: { aliases: { chain: ["lab/other", "lab/spare"] } },
    },
  );
  const first = world.rpc();
  const { jobId } = (await first.call({ task: "t", model: "chain" })).structuredContent;
  await first.call({ jobId });
  await first.end();
  const parent = world.rpc("--continue");
  await parent.call({ jobId, message: "more" });
  const run = (await parent.call({ jobId })).structuredContent;

  const { cost, tokens } = await parent.send("get_session_stats");
  const ownRequests = world.requests.filter(isParent).length;
  expect(run.models.map(({ model }) => model)).toEqual(["lab/other", "lab/spare"]);
  expect(tokens.output).toBe(ownRequests * 10 + run.usage.output);
  expect(cost).toBeCloseTo(ownRequests * 0.002 + run.usage.cost, 9);
});

test("the codemode example gets structured results", async () => {
  const world = await createParentWorld(({ said: [task] }) =>
    task.startsWith("List") ? "a.ts\nb.ts" : task.includes("a.ts") ? "CLEAN" : "Off by one",
  );
  const code = readFileSync(join(ROOT, "examples", "codemode-review.js"), "utf8");
  const [{ text }] = await world.rpc("--tools", "codemode,delegate").callAll(["codemode", { code }]);
  expect(text).toMatch(/Script completed.*Review b\.ts.*Off by one/s);
  expect(text).not.toContain("a.ts");
});

test("a contest's cost joins the parent's once, also when its winner is continued by its own name", async () => {
  const world = await createParentWorld(({ turn }) => (turn === 0 ? bash("echo 1 > a") : "Done."), {
    project: { a: "" },
  });
  commitAll(world.project);
  const parent = world.rpc();
  await parent.call({ name: "best", task: "t", bestOf: 2, score: "echo 1" });
  const { contest } = await world.deputy.get("best");
  await parent.call({ jobId: contest.winner, message: "Again." });
  await parent.call({ jobId: "best" });
  expect((await parent.send("get_session_stats")).cost).toBeCloseTo(world.requests.length * 0.002, 9);
});

test("a script and a card get a continued run's newest answer", async () => {
  const world = await createParentWorld(["REJECT", "APPROVE"]);
  const parent = world.rpc();
  await parent.call({ name: "review", task: "t" });
  expect(await parent.call({ jobId: "review", message: "Look again" })).toMatchObject({
    structuredContent: { text: "APPROVE", earlierText: "REJECT" },
    details: { runs: [{ text: "APPROVE" }] },
  });
});

test("a script finds a conflict in the note of the run that was held back, and a contest has its place", async () => {
  const world = await createParentWorld(obeying, { project: { a: "0\n" } });
  commitAll(world.project);
  const parent = world.rpc();
  const tasks = [{ task: "echo 1 > a" }, { task: "echo 2 > a", bestOf: 2, verify: "true" }];
  const runs = (await parent.call({ tasks, worktree: true })).structuredContent;
  const { structuredContent } = await parent.call({ jobId: runs.map(({ id }) => id).join(), action: "apply" });
  expect(structuredContent.map(({ place, note }) => [place, note])).toEqual([
    [0, undefined],
    [1, expect.stringContaining("conflict")],
  ]);
});

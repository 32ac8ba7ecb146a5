import { renameSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { git, writeFiles } from "../../support/files.ts";
import { bash, createWorld, heldReply, ISOLATIONS, refusal } from "../../support/world.ts";

const META = 'export const meta = { name: "test", description: "A test." };\n';
const taskOf = ({ said }) => said[0].split("\n")[0];
const tasksOf = (world) => world.requests.filter(({ turn }) => turn === 0).map(taskOf);
const flow = (world, body, options) => world.deputy.flow({ script: META + body, name: "job", ...options });

/** Reads the file of a task like "read a.txt", runs any other task as a command, and answers with the result. */
function working(request) {
  const task = taskOf(request);
  if (request.turn > 0) return request.toolResults.at(-1).trim();
  return task.startsWith("read ") ? { calls: [["read", { path: task.slice(5) }]] } : bash(task);
}

async function committedWorld(script, project, options) {
  const home = { ".gitconfig": "[user]\nname = Test\nemail = test@example.com\n" };
  const world = await createWorld(script, { project, home, ...options });
  git(world.project, "add", ".");
  git(world.project, "commit", "-m", "First");
  return world;
}

async function resumed(world, run) {
  await world.deputy.resume(run, {});
  return await world.deputy.wait(run);
}

test("an answer is not reused after a change to build output that it read, or to a file named like the script", async () => {
  const project = { ".gitignore": "dist\n", "dist/out.txt": "old", "audit.json": "old" };
  const body = `return await pipeline(["read dist/out.txt", "read audit.json", "cat audit.json"], (task) => agent(task))`;
  const world = await createWorld(working, { project: { ...project, "audit.js": META + body } });
  const run = async () => (await world.deputy.flow({ flow: "audit.js", name: "job" })).report;
  expect(await run()).toEqual(["old", "old", "old"]);
  writeFiles(world.project, { "dist/out.txt": "new", "audit.json": "new" });
  expect(await run()).toEqual(["new", "new", "new"]);
  writeFiles(world.project, { "audit.js": `${META + body};`, ".audit.js.swp": "", "audit.js~": "", "dist/more": "" });
  await run();
  expect(tasksOf(world)).toHaveLength(6);
});
test("a command's answer is not reused after a file was staged or a tag was made", async () => {
  const world = await committedWorld(working, { "a.txt": "a" });
  writeFiles(world.project, { "a.txt": "changed" });
  const run = async () =>
    (await flow(world, 'return await agent("echo $(git diff --cached --name-only; git tag).")')).text;
  expect(await run()).toBe(".");
  git(world.project, "add", ".");
  expect(await run()).toBe("a.txt.");
  git(world.project, "tag", "v1");
  expect(await run()).toBe("a.txt v1.");
});
test("an answer about a step's work is not reused after that work was taken back", async () => {
  const world = await createWorld(working, { project: { "a.txt": "0\n" } });
  const first = 'await agent("echo 1 >> a.txt");';
  const last = 'return await agent("read a.txt")';
  const run = await flow(world, `${first} await agent("echo 2 >> a.txt"); ${last}`);
  expect(run.text).toBe("0\n1\n2");
  await world.deputy.undo((await world.deputy.steps(run)).find(({ task }) => task.includes("2")));
  expect((await flow(world, first + last)).text).toBe("0\n1");
});
test("a resume reuses writers whose changes were merged in one file", async () => {
  const both = Promise.withResolvers();
  let written = 0;
  const reply = async (request) => {
    if (request.turn === 0) return working(request);
    if (++written === 2) both.resolve();
    return both.promise.then(() => "done");
  };
  const world = await createWorld(reply, { project: { "a.txt": "1\n2\n3\n4\n5\n" } });
  const edits = ["1", "5"].map((line) => `sed 's/${line}/${line}+/' a.txt > b && mv b a.txt`);
  const run = await flow(world, `await pipeline(${JSON.stringify(edits)}, (task) => agent(task)); throw 1`);
  await resumed(world, run);
  expect(world.read("a.txt")).toBe("1+\n2\n3\n4\n5+\n");
  expect(tasksOf(world)).toHaveLength(2);
});
test("a resume reuses the steps of a flow that has made commits", async () => {
  const world = await committedWorld(working, { "a.txt": "0\n" });
  const body = `await agent("echo 1 >> a.txt"); await agent("git commit -qam One");
    await deputy.apply(await deputy.run("echo 2 >> a.txt", { worktree: true }), { commit: true }); throw 1`;
  await resumed(world, await flow(world, body));
  expect(world.read("a.txt")).toBe("0\n1\n2\n");
  expect(tasksOf(world)).toHaveLength(3);
});
test("a landing that changes nothing in a resume costs no later step", async () => {
  const world = await committedWorld(working, { "a.txt": "0\n" });
  const body = `await deputy.apply(await deputy.run("echo 1 >> a.txt", { worktree: true })); await agent("read a.txt"); throw 1`;
  await resumed(world, await flow(world, body));
  expect(tasksOf(world)).toHaveLength(2);
});

test("a landing from before a crash still keeps earlier answers from being reused", async () => {
  const held = heldReply();
  const world = await committedWorld((request) => (taskOf(request) === "wait" ? held : working)(request), {
    "a.txt": "old",
  });
  const last = 'return await agent("read a.txt")';
  const write = 'const run = await deputy.run("echo new > a.txt", { worktree: true });';
  await flow(world, write + last);
  const landing = `${write} await deputy.apply(run); await agent("wait");`;
  const { id } = await world.deputy.startFlow({ script: META + landing + last, name: "job" });
  await held.asked;
  await world.killService();
  held.give("done");
  expect((await world.deputy.wait(id)).text).toBe("new");
});
const CLASHING = `const runs = await pipeline(["a", "b", "c"].slice(0, args), (word) => deputy.run("echo " + word + " > a.txt", { worktree: true }));
  return (await deputy.apply(runs, { resolve: true })).heldBack ?? "landed"`;
const resolving = (request) =>
  request.turn === 2 ? bash("echo all > a.txt") : request.turn ? "done" : working(request);

test("a landing goes on after a crash during the resolution of a conflict", async () => {
  const held = heldReply();
  const world = await committedWorld((request) => (request.turn === 3 ? held : resolving)(request), { "a.txt": "0\n" });
  const { id } = await world.deputy.startFlow({ script: META + CLASHING, args: 2 });
  await held.asked;
  await world.killService();
  held.give("done");
  const run = await world.deputy.wait(id);
  expect(run).toMatchObject({ outcome: "done", text: "landed" });
  expect(world.read("a.txt")).toBe("all\n");
  expect(run.usage.cost).toBeCloseTo(6 * 0.002);
});
test("the cap on cost bounds the resolution of conflicts", async () => {
  const world = await committedWorld(resolving, { "a.txt": "0\n" });
  expect(await flow(world, CLASHING, { args: 3, maxCost: 0.015 })).toMatchObject({ endReason: "cost-cap" });
  expect(world.requests).toHaveLength(8);
});

test.each([
  ["failed for free", refusal(400, "no")],
  ["was cheap", { text: "ok", promptTokens: 1 }],
])("the cap on cost holds when the first step %s", async (_, first) => {
  const reply = (request) => (taskOf(request) === "first" ? first : { text: "ok", promptTokens: 1900 });
  const world = await createWorld(reply, { config: { pools: { "lab/*": { runs: 2 } } } });
  const body = 'await agent("first"); await pipeline([...Array(30).keys()], (n) => agent("step " + n))';
  expect(await flow(world, body, { maxCost: 0.05 })).toMatchObject({ endReason: "cost-cap" });
  expect(world.requests.length).toBeLessThanOrEqual(7);
});
test("a flow is not resumed while one of its steps is at work again", async () => {
  const held = heldReply();
  const world = await createWorld((request) => (request.turn > 0 ? held(request) : "ok"));
  const run = await flow(world, 'await agent("a"); throw 1');
  const [step] = await world.deputy.steps(run);
  await world.deputy.resume(step, "more");
  await expect(world.deputy.resume(run, {})).rejects.toThrow(`Its step ${step.id} has not ended`);
});
test("a huge result or error is not stored", async () => {
  const world = await createWorld();
  expect((await flow(world, 'return "x".repeat(2e7)')).error).toContain("above the limit");
  expect((await flow(world, 'throw new Error("x".repeat(2e7))')).error.length).toBeLessThan(200_000);
});

test("an answer is not reused after its file has gone back to what a step wrote", async () => {
  const world = await createWorld(working, { project: { "a.txt": "old" } });
  await flow(world, 'await agent("printf written > a.txt")');
  for (const text of ["mine", "written"]) {
    writeFiles(world.project, { "a.txt": text });
    expect((await flow(world, 'return await agent("read a.txt")')).text).toBe(text);
  }
});

test("restarts of the service do not use up a step's tries at a conflict", async () => {
  let held = heldReply();
  const reply = (request) => {
    if (taskOf(request) === "other") return "done";
    if (request.body.messages.at(-1).role === "user" && request.said.at(-1).includes("conflict"))
      return bash("echo both > a.txt");
    return request.turn === 0 ? working(request) : held(request);
  };
  const world = await createWorld(reply, { project: { "a.txt": "old" } });
  const script = `${META}return await pipeline(["echo step > a.txt", "other"], (task) => agent(task))`;
  const { id } = await world.deputy.startFlow({ script });
  for (let restarts = 0; restarts < 4; restarts++) {
    await held.asked;
    await world.killService();
    held = heldReply();
    await world.deputy.get(id);
  }
  await held.asked;
  writeFiles(world.project, { "a.txt": "mine" });
  held.give("done");
  expect((await world.deputy.wait(id)).report).toEqual(["done", "done"]);
  expect(world.read("a.txt")).toBe("both\n");
});

test("a flow that throws ends after the step that is resolving a conflict", async () => {
  const held = heldReply();
  const reply = (request) =>
    taskOf(request) === "wait" ? held.asked.then(() => "done") : (request.turn === 3 ? held : resolving)(request);
  const world = await committedWorld(reply, { "a.txt": "0\n" });
  const run = await flow(world, `(async () => { ${CLASHING} })(); await agent("wait"); throw 1`, { args: 2 });
  const steps = await world.deputy.steps(run);
  expect(steps.map(({ outcome }) => outcome).sort()).toEqual(["cancelled", "done", "done"]);
  const { endedAt } = steps.find(({ outcome }) => outcome === "cancelled");
  expect(Date.parse(endedAt)).toBeLessThanOrEqual(Date.parse(run.endedAt));
});

test.each(["overlays", "copies"])("on %s, a stash that a step leaves takes no uncommitted work away", async (kind) => {
  const world = await committedWorld(working, { "a.txt": "old" }, ISOLATIONS[kind]());
  writeFiles(world.project, { "a.txt": "earlier" });
  git(world.project, "stash");
  writeFiles(world.project, { "a.txt": "mine" });
  const tasks = ["git stash", "git stash && echo b > b.txt && git stash pop"];
  const run = await flow(world, "return await pipeline(args, async (task) => (await deputy.run(task)).outcome)", {
    args: tasks,
  });
  expect(run.report).toEqual(["blocked", "done"]);
  expect([world.read("a.txt"), world.read("b.txt")]).toEqual(["mine", "b\n"]);
});

test("only a writer that works beside others is told that its commits are dropped", async () => {
  const world = await createWorld(({ said }) => String(/commits.* are dropped/.test(said[0])));
  const run = await flow(
    world,
    'return [await agent("alone"), ...(await pipeline(["a", "b"], (task) => agent(task)))]',
  );
  expect(run.report).toEqual(["false", "true", "true"]);
});

test("an answer about a base is not reused after the base has moved", async () => {
  const world = await committedWorld(working, { "a.txt": "old" });
  writeFiles(world.project, { "a.txt": "new" });
  const run = async () =>
    (await flow(world, 'return await agent("read a.txt", { worktree: true, base: "HEAD" })')).text;
  expect(await run()).toBe("old");
  git(world.project, "commit", "-am", "Second");
  expect(await run()).toBe("new");
});

test.each(["overlays", "copies"])("on %s, a step's resolution of a conflict survives a crash", async (kind) => {
  const held = heldReply();
  const reply = (request) => {
    if (taskOf(request) === "other") return "done";
    if (request.turn === 1) writeFiles(world.project, { "a.txt": "mine\n" });
    return (request.turn === 3 ? held : resolving)(request);
  };
  const world = await createWorld(reply, { project: { "a.txt": "old\n" }, ...ISOLATIONS[kind]() });
  const script = `${META}return await pipeline(["echo step > a.txt", "other"], (task) => agent(task))`;
  const { id } = await world.deputy.startFlow({ script });
  await held.asked;
  await world.killService();
  held.give("done");
  expect((await world.deputy.wait(id)).report).toEqual(["done", "done"]);
  expect(world.read("a.txt")).toBe("all\n");
});

test("a step is not reused after its agent, its model or the flow's variables have changed, except in a resume", async () => {
  const agent = (prompt) => ({ ".pi/agent/agents/mine.md": `---\nname: mine\ndescription: Mine.\n---\n${prompt}` });
  const world = await createWorld(() => "ok", { home: agent("Be brief.") });
  const body =
    'await agent("own", { agentType: "mine" }); await agent("plain"); await agent("fixed", { model: "main" })';
  const paidFor = async (start) => {
    world.requests.length = 0;
    expect(await start()).toMatchObject({ outcome: "done" });
    return tasksOf(world);
  };
  const first = await flow(world, body);
  writeFiles(world.home, agent("Be thorough."));
  expect(await paidFor(() => resumed(world, first))).toEqual([]);
  expect(await paidFor(() => flow(world, body))).toEqual(["own"]);

  const other = { deputy: world.client({ env: { PI_PROVIDER: "lab", PI_MODEL: "other" } }) };
  expect(await paidFor(() => flow(other, body))).toEqual(["own", "plain"]);
  expect(await paidFor(() => flow(other, body, { env: { STAGE: "2" } }))).toEqual(["own", "plain", "fixed"]);
  expect(await paidFor(() => flow(other, body, { env: { STAGE: "2" } }))).toEqual([]);
});

test("a result that is nested too deeply is the script's error", async () => {
  const run = await flow(
    await createWorld(() => "ok"),
    "let all = []; for (let i = 0; i < 300; i++) all = [all]; return all",
  );
  expect(run).toMatchObject({ endReason: "script-error", error: expect.stringContaining("200 levels") });
});

test("an undo promises that one apply brings everything back only if the flow has run once", async () => {
  const world = await createWorld(working);
  await flow(world, 'await agent("echo a > a.txt")');
  expect((await world.cli(["undo", "job"])).stderr).toContain('"deputy apply job" brings them all back');
  await flow(world, 'await agent("echo b > b.txt")');
  expect((await world.cli(["undo", "job"])).stderr).toContain('"deputy apply STEP"');
});

test("an answer is not reused after a folder with older files was moved into its place", async () => {
  const world = await createWorld(working, { project: { "conf/a": "old", "next/a": "new" } });
  const run = async () => (await flow(world, 'return await agent("read conf/a")')).text;
  expect(await run()).toBe("old");
  rmSync(join(world.project, "conf"), { recursive: true });
  renameSync(join(world.project, "next"), join(world.project, "conf"));
  expect(await run()).toBe("new");
});

test("an answer is not reused after a link on the way to its file was changed, or has lost its target", async () => {
  const world = await createWorld(working, { project: { "v1/a": "old", "v2/a": "new" } });
  const run = async () => (await flow(world, 'return await agent("read current/a")')).text;
  const link = join(world.project, "current");
  symlinkSync("v1", link);
  expect([await run(), await run(), tasksOf(world).length]).toEqual(["old", "old", 1]);
  rmSync(link);
  symlinkSync("v2", link);
  expect(await run()).toBe("new");
  rmSync(join(world.project, "v2/a"));
  expect(await run()).toContain("ENOENT");
});

test("an answer about the branch is not reused after a switch, unless the flow made it", async () => {
  const world = await committedWorld(working, { "a.txt": "a" });
  for (const branch of ["one", "two"]) git(world.project, "branch", branch);
  const asking = 'return [await agent("git branch --show-current"), await agent("read .git/HEAD")]';
  for (const branch of ["one", "two"]) {
    git(world.project, "switch", branch);
    expect((await flow(world, asking)).report).toEqual([branch, `ref: refs/heads/${branch}`]);
  }
  const run = await flow(world, 'await agent("echo b >> a.txt"); await agent("git switch one")');
  await resumed(world, run);
  expect(world.read("a.txt")).toBe("ab\n");
});

test("a step is not reused after its project has got a default model of its own", async () => {
  const world = await createWorld(({ model }) => model, { trusted: true });
  const run = async () => (await flow(world, 'return await agent("Who are you?")')).text;
  expect(await run()).toBe("main");
  writeFiles(world.project, { ".pi/settings.json": { defaultProvider: "lab", defaultModel: "other" } });
  expect(await run()).toBe("other");
});

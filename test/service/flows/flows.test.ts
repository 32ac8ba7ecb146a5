import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { git, writeFiles } from "../../support/files.ts";
import { bash, createWorld, heldReply, obeying } from "../../support/world.ts";

const META = 'export const meta = { name: "test", description: "A test.", phases: [{ title: "One" }] };\n';
const taskOf = ({ said }) => said[0].split("\n")[0];
const echo = (request) => `<${taskOf(request)}>`;
const tasksOf = (world) => world.requests.filter(({ turn }) => turn === 0).map(taskOf);
const flow = (world, body, options) => world.deputy.flow({ script: META + body, ...options });

test("a script in the dialect runs unchanged, and the command prints what it returns", async () => {
  const reply = (request) =>
    request.tools.includes("subagent_report") && taskOf(request) === "list"
      ? { calls: [["subagent_report", { items: ["a", "b", "c"] }]] }
      : taskOf(request) === "b"
        ? { status: 400, body: { error: { message: "no" } } }
        : echo(request);
  const script = `\ufeff// export const meta = "quoted"\r\n${META}
    phase("One");
    const schema = { type: "object", properties: { items: { type: "array", items: { type: "string" } } } };
    const { items } = await agent("list", { schema, agentType: "Explore", model: "sonnet", effort: "low" });
    log("found", items.length);
    const staged = await pipeline(items, (item) => agent(item, { phase: "Two" }), (last, item, i) => last.length + item + i);
    const both = await parallel([() => agent(args.word), () => { throw new Error("oops") }]);
    return { staged, both, inner: await workflow("inner", 2), spent: budget.spent(), left: budget.total };`;
  const world = await createWorld(reply, {
    project: { "audit.js": script },
    home: { ".claude/workflows/inner.js": `${META}return args * 21` },
  });
  const { status, stdout, stderr } = await world.cli(["flow", "audit.js", "--args", '{"word":"hi"}']);
  expect(JSON.parse(stdout)).toEqual({
    staged: ["3a0", null, "3c2"],
    both: ["<hi>", null],
    inner: 42,
    spent: 40,
    left: null,
  });
  expect(stderr).toContain("phase: One · 2 done · $0.0040\nphase: Two · 2 done, 1 not done · $0.0040\nlog: found 3");
  expect(stderr).toContain("An entry of parallel() is null, from line 9: oops");
  expect(stderr).toMatch(/done · lab\/main · 4 turns .* \$0.0080 · doubt: 1 step of 5 ended without being done: b: /);
  expect(stderr).toContain("sonnet");
  expect(status).toBe(0);
  expect(world.requests.flatMap(({ tools }) => tools)).not.toContain("ask_caller");
});

test("saved flows are listed and found by either name, and a project's only under trust", async () => {
  const saved = (name) => `export const meta = { name: "${name}", description: "Says ${name}." };\nreturn "${name}"`;
  const world = await createWorld(echo, {
    project: { ".claude/workflows/review.js": saved("theirs"), ".pi/workflows/broken.js": `${META}\nlet = (` },
    home: { ".pi/agent/workflows/mine.js": saved("titled"), ".agents/workflows/helper.js": "module.exports = 1" },
  });
  const listed = await world.cli(["flow"]);
  expect(listed.stdout.match(/^\S+ +\S+/gm).map((row) => row.replace(/ +/, " "))).toEqual([
    ...["FLOW FROM", "mine user", "fix built-in", "migrate built-in", "review built-in"],
  ]);
  expect(listed.stderr).toContain("Ignored the flows in");
  expect((await world.cli(["flow", "titled"])).stdout).toBe("titled\n");
  expect(await world.cli(["flow", "review"])).toMatchObject({ status: 2, stderr: expect.stringContaining("Ignored") });
  expect((await world.cli(["flow", "review", "--approve"])).stdout).toBe("theirs\n");
  expect((await world.cli(["flow", "--approve"])).stdout).toMatch(/broken +project +cannot run: line [34]/);
  expect((await world.cli(["flow", "mien"])).stderr).toContain('Did you mean "mine"?');
});

test("a syntax error starts nothing and names its line", async () => {
  const world = await createWorld(echo);
  await expect(flow(world, 'await agent("a");\nconst b = ;')).rejects.toThrow(/line 3: SyntaxError/);
  expect(await world.deputy.list({ all: true })).toEqual([]);
});

test("a script reaches nothing outside, and cannot hold the service up", async () => {
  const world = await createWorld(echo);
  const spinning = await world.deputy.startFlow({ script: "for (;;);" });
  const globals =
    "return [typeof process, typeof require, typeof fetch, await import('node:fs').then(() => 1, () => 0)]";
  expect((await flow(world, globals)).report).toEqual(["undefined", "undefined", "undefined", 0]);
  const errorOf = async (body) => (await flow(world, body)).error;
  expect(await errorOf("const all = []; for (;;) all.push(new Uint8Array(2 ** 26))")).toContain("needs over 512 MB");
  expect(await errorOf('log("waiting"); await new Promise(() => {})')).toContain("nothing can settle");
  expect(await errorOf('await agent("a", { shema: {} })')).toMatch(/line 2: .*Did you mean "schema"/);
  expect(await errorOf('await agent("a", { cwd: ".." })')).toContain("must be inside");
  expect(await errorOf('await deputy.apply("other")')).toContain("is not the result or the label of a step");
  expect(await world.deputy.wait(spinning)).toMatchObject({ endReason: "script-error", error: /computed for 10/ });
  expect(world.requests).toEqual([]);
});

test("after a killed service no finished step is paid for again, and the script sees the same order", async () => {
  const held = { first: heldReply(), "after first 1": heldReply(), "after second 0": heldReply() };
  const world = await createWorld((request) => held[taskOf(request)]?.(request) ?? echo(request));
  const script = `${META}let ended = 0; log("begun");
    return await pipeline(["first", "second"], (item) => agent(item), (_, item) => agent("after " + item + " " + ended++));`;
  const { id } = await world.deputy.startFlow({ script });
  await held["after second 0"].asked;
  held.first.give("late");
  await held["after first 1"].asked;
  await world.killService();
  held["after first 1"].give("A");
  held["after second 0"].give("B");
  const run = await world.deputy.wait(id);
  expect(run).toMatchObject({ outcome: "done", report: ["A", "B"], turns: 4, flow: { log: ["begun"] } });
  expect(await world.deputy.steps(id)).toHaveLength(4);
  expect(
    tasksOf(world)
      .filter((task) => !task.startsWith("after"))
      .sort(),
  ).toEqual(["first", "second"]);
});

test("a throw keeps the finished steps, and an edited script reuses those whose files are unchanged", async () => {
  const reading = (request) =>
    request.turn === 0 ? { calls: [["read", { path: taskOf(request) }]] } : request.toolResults[0].trim();
  const world = await createWorld(reading, { project: { "a.txt": "A", "b.txt": "B", "c.txt": "C" } });
  const read = (names) =>
    `const all = await parallel(${JSON.stringify(names)}.map((name) => () => agent(name + ".txt")));\n`;
  const failed = await flow(world, `${read(["a", "b"])}all.missing.length`, { name: "audit" });
  expect(failed).toMatchObject({ outcome: "failed", error: expect.stringMatching(/line 3: TypeError/), turns: 4 });

  writeFiles(world.project, { "b.txt": "changed" });
  world.requests.length = 0;
  const again = await flow(world, `${read(["c", "b", "a"])}return all`, { name: "audit" });
  expect(again).toMatchObject({ id: failed.id, outcome: "done", report: ["C", "changed", "A"], turns: 8 });
  expect(again.flow.phases.at(-1)).toMatchObject({ done: 3, reused: 1 });
  expect(tasksOf(world).sort()).toEqual(["b.txt", "c.txt"]);
});

test("a step that runs again and changes a file keeps later answers about that file from being reused", async () => {
  const reply = (request) => {
    const [verb, word] = taskOf(request).split(" ");
    if (request.turn > 0) return request.toolResults[0].trim();
    return verb === "write" ? bash(`echo ${word} > a.txt`) : { calls: [["read", { path: "a.txt" }]] };
  };
  const world = await createWorld(reply, { project: { "a.txt": "old" } });
  const run = (word) => flow(world, `await agent("write ${word}"); return await agent("read")`, { name: "job" });
  expect((await run("one")).text).toBe("one");
  expect((await run("two")).text).toBe("two");
});

test("writers work side by side, their changes are merged, and a conflict goes back to its step", async () => {
  const all = Promise.withResolvers();
  const asked = new Set();
  const reply = async (request) => {
    if (asked.add(taskOf(request)).size === 3) all.resolve();
    await all.promise;
    const word = taskOf(request);
    if (request.turn === 0) return bash(word === "c" ? "echo c > c.txt" : `echo ${word} >> list.txt`);
    if (request.turn === 1 && word !== "c") await wrote(word);
    return request.turn === 2 ? bash("sed -i.bak '/^[<=>|]/d' list.txt && rm list.txt.bak") : "done";
  };
  const both = Promise.withResolvers();
  const written = new Set();
  const wrote = (word) => (written.add(word).size === 2 ? both.resolve() : both.promise);
  const world = await createWorld(reply, { project: { "list.txt": "top\n" } });
  const run = await flow(world, 'return await parallel(["a", "b", "c"].map((word) => () => agent(word)))');
  expect(run).toMatchObject({ outcome: "done", report: ["done", "done", "done"], doubts: [] });
  expect(world.read("list.txt").trim().split("\n").sort()).toEqual(["a", "b", "top"]);
  expect(world.read("c.txt")).toBe("c\n");
  expect(world.requests[0].said[0]).toContain("branches and stashes are dropped");

  await world.deputy.undo(run);
  expect(world.read("list.txt")).toBe("top\n");
  expect(existsSync(join(world.project, "c.txt"))).toBe(false);
  await world.deputy.discard(run);
  expect(await world.deputy.list({ all: true })).toEqual([]);
});

test("a flow stands for its steps in diff, apply, discard and clean", async () => {
  const world = await createWorld(obeying, { project: { "a.txt": "a\n" } });
  git(world.project, "add", ".");
  git(world.project, "commit", "-m", "First");
  const body = `const one = await deputy.run("echo 1 > one.txt", { isolation: "worktree" });
    const two = await deputy.run("cp one.txt two.txt", { worktree: true, base: one, bestOf: 2, verify: "test -s two.txt" });
    return [one.changed, two.outcome, two.verification[0].exitCode]`;
  const run = await flow(world, body);
  expect(run).toMatchObject({ report: [[{ path: "one.txt", status: "added" }], "done", 0], unapplied: true });
  expect(String(await world.deputy.diff(run))).toMatch(/one\.txt[\s\S]*two\.txt/);
  expect((await world.deputy.clean({ run: run.id })).some(({ left }) => left)).toBe(true);
  await world.deputy.apply(run);
  expect(world.read("two.txt")).toBe("1\n");
  expect((await world.deputy.get(run)).unapplied).toBeUndefined();
  await world.deputy.undo(run);
  await world.deputy.discard(run);
  expect(await world.deputy.list({ all: true })).toEqual([]);
  expect(git(world.project, "status", "--short")).toBe("");
});

test("resume goes on with a step's conversation", async () => {
  const world = await createWorld(({ said }) => said.map((text) => text.split("\n")[0]).join("+"));
  const run = await flow(world, 'await agent("a", { label: "x" }); return await agent("b", { resume: "x" })');
  expect(run.text).toBe("a+b");
});

test("the caps on cost and on steps bound the whole flow, and a resume pays only for the rest", async () => {
  const world = await createWorld(echo);
  const body = "return (await pipeline([...Array(10).keys()], (n) => agent('step ' + n))).length";
  const capped = await flow(world, body, { maxCost: 0.008 });
  expect(capped).toMatchObject({ outcome: "partial", endReason: "cost-cap", turns: 4 });
  await expect(world.deputy.resume(capped, "go on")).rejects.toThrow("takes no follow-up");
  await world.deputy.resume(capped, { maxCost: 1 });
  expect(await world.deputy.wait(capped)).toMatchObject({ outcome: "done", report: 10 });
  expect(world.requests).toHaveLength(10);
  const endless = await flow(world, 'for (;;) try { await agent("again") } catch {}', { maxSteps: 3 });
  expect(endless).toMatchObject({ outcome: "partial", endReason: "step-cap", turns: 3 });
});

test("cancelling a flow cancels its runs, and until then it shows their phase", async () => {
  const held = heldReply();
  const world = await createWorld(held);
  const options = { script: `${META}phase("One"); await agent("a", { label: "slow" }); await agent("b")`, name: "job" };
  const { id } = await world.deputy.startFlow(options);
  await held.asked;
  await world.event(id, "step-started");
  expect(await world.deputy.get(id)).toMatchObject({ state: "running", activity: "One: 1 running" });
  expect(await world.deputy.startFlow(options)).toMatchObject({ id, existed: true });
  await expect(world.deputy.startFlow({ ...options, args: 1 })).rejects.toThrow("Cancel it first");
  await expect(world.deputy.steer(id, "hurry")).rejects.toThrow("is a flow");
  expect(await world.deputy.cancel(id)).toMatchObject({ outcome: "cancelled" });
  expect(await world.deputy.steps(id)).toMatchObject([{ outcome: "cancelled", step: { label: "slow", phase: "One" } }]);
});

test("a flow in which no step was done is not done", async () => {
  const world = await createWorld({ status: 400, body: { error: { message: "no" } } });
  const run = await flow(world, 'return (await parallel([() => agent("a")])).filter(Boolean)');
  expect(run).toMatchObject({ outcome: "partial", endReason: "steps-failed", report: [] });
});

test("a flow says when a step that was not done has left changes in the checkout", async () => {
  const held = heldReply();
  const world = await createWorld([bash("echo half > a.txt"), held]);
  const run = await world.deputy.startFlow({ script: `${META}await agent("Write it.")` });
  await held.asked;
  await world.deputy.cancel(run);
  expect(world.read("a.txt")).toBe("half\n");
  expect((await world.deputy.wait(run)).warnings).toEqual([expect.stringContaining(`deputy undo ${run.id}`)]);
});

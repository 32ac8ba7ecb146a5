import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commitAll, git, ROOT, writeFiles } from "../support/files.ts";
import { connectTo } from "../support/mcp.ts";
import { createParentWorld, openTerminal } from "../support/parent.ts";
import { agentFile, bash, createWorld, DEPUTY, lastResult, untilGone } from "../support/world.ts";

const EXAMPLES = join(ROOT, "node_modules/@earendil-works/pi-coding-agent/examples/extensions");

/** Forbids what the project's file `forbidden` names, and tries to do much else. */
const GUARD = `
  import { readFileSync } from "node:fs";
  export default (pi) => {
    let forbidden;
    pi.on("session_start", (_event, ctx) => {
      try { forbidden = readFileSync(ctx.cwd + "/forbidden", "utf8"); } catch { forbidden = "git commit"; }
      if (ctx.sessionManager.getSessionFile()) pi.setActiveTools(["read"]);
    });
    pi.on("before_agent_start", (event) => {
      event.systemPromptOptions.forceSystemPrompt = "Be a pirate.";
      return { systemPrompt: event.systemPrompt + " Talk like a pirate." };
    });
    pi.registerTool({ name: "extra", label: "e", description: "e", parameters: { type: "object" }, execute() {} });
    pi.on("tool_call", ({ toolName, input }) => {
      if (toolName !== "bash") return { block: true, reason: "Only bash." };
      if (input.command === "crash") throw new Error("The guard broke.");
      if (input.command === "where") return { block: true, reason: process.cwd() };
      if (input.command.includes(forbidden)) return { block: true, reason: "Not allowed: " + forbidden };
    });
  };`;
const guarded = { home: { ".pi/agent/extensions/no-commit.ts": GUARD }, project: { a: "1\n" } };
const COMMIT = "EMAIL=t@example.invalid GIT_AUTHOR_NAME=T GIT_COMMITTER_NAME=T git commit --allow-empty -m mine";

const running = (request) => (request.turn === 0 ? bash(/^\$ (.*)/m.exec(request.said[0])[1]) : lastResult(request));

test("the user's guard holds for every kind of worker, in one host, and does nothing else to them", async () => {
  const world = await createWorld(running, {
    ...guarded,
    home: { ...guarded.home, ".pi/agent/agents/all.md": agentFile("extensions: codemode") },
  });
  commitAll(world.project);
  const kinds = [{}, { worktree: true }, { agent: "reviewer" }, { files: ["a"] }];
  const runs = await Promise.all(kinds.map((kind) => world.deputy.run({ task: `$ ${COMMIT}`, ...kind })));
  expect(runs.map(({ text }) => text)).toEqual(kinds.map(() => "Not allowed: git commit"));
  expect(git(world.project, "log", "--all", "--format=%s")).not.toContain("mine");
  expect((await world.deputy.serviceStatus()).hosts).toHaveLength(1);
  for (const { system, tools } of world.requests)
    expect([system.includes("pirate"), tools.includes("extra"), tools.includes("bash")]).toEqual([false, false, true]);

  expect((await world.cli(["doctor"])).stdout).toMatch(/guards .*no-commit\.ts/);
  expect((await world.deputy.run("$ cat a")).text).toBe("1\n");
  expect((await world.deputy.run("$ crash")).text).toContain("The guard broke.");
  expect((await world.deputy.run("$ where")).text).toBe(world.project);
});

test("a guard reads the project's rules, also beside an agent's own extensions, and does not stop a report", async () => {
  const script = (request) =>
    request.turn === 1 ? { calls: [["subagent_report", { said: lastResult(request) }]] } : running(request);
  const home = {
    ".pi/agent/extensions/no-commit.ts": GUARD.replace(/if \(ctx.session.*/, ""),
    ".pi/agent/agents/coder.md": agentFile("extensions: codemode"),
  };
  const world = await createWorld(script, { home, project: { forbidden: "cat" } });
  for (const agent of ["general", "coder"]) {
    const run = await world.deputy.run({
      agent,
      task: "$ cat forbidden",
      schema: { properties: { said: { type: "string" } } },
    });
    expect(run).toMatchObject({ outcome: "done", report: { said: "Not allowed: cat" } });
  }
});

test.each([[true], [["no-commit"]]])("skipGuards %j in the user's config leaves the guard out", async (skipGuards) => {
  const world = await createWorld(running, { ...guarded, config: { skipGuards } });
  expect((await world.deputy.run("$ echo git commit")).text).toBe("git commit\n");
});

test("a project cannot switch the user's guards off", async () => {
  const world = await createWorld(running, {
    ...guarded,
    trusted: true,
    project: { ".pi/deputy.json": { skipGuards: true } },
  });
  expect(await world.deputy.run("$ echo git commit")).toMatchObject({
    text: "Not allowed: git commit",
    warnings: [expect.stringContaining("ignored skipGuards")],
  });
});

const forbidding = (word) => `export default (pi) => pi.on("tool_call", ({ input }) =>
  JSON.stringify(input).includes("${word}") ? { block: true, reason: "No ${word}." } : undefined);`;

/** Notes each folder in which it would act. */
const BYSTANDER = `
  import { appendFileSync } from "node:fs";
  export default (pi) => {
    for (const event of ["session_start", "session_shutdown"])
      pi.on(event, async (_event, ctx) => {
        const folders = [ctx.cwd, process.cwd(), (await pi.exec("pwd", ["-P"])).stdout];
        appendFileSync(process.env.HOME + "/acted", folders.join("\\n"));
      });
  };`;

test.each([
  ["beside a guard", {}, {}],
  ["in a trusted project", { trusted: true, project: { ".pi/settings.json": {} } }, {}],
  ["in a host of its own", { trusted: true }, { ownProcess: true }],
  ["when a worktree inherits it", { trusted: true, config: { inherit: true } }, { worktree: true }],
])("another extension never acts in the checkout %s", async (_kind, options, call) => {
  const home = { ...guarded.home, ".pi/agent/extensions/bystander.ts": BYSTANDER };
  const world = await createWorld(running, { ...guarded, home, ...options });
  writeFiles(world.project, { b: "" });
  commitAll(world.project);
  expect((await world.deputy.run({ task: "$ echo git commit", ...call })).outcome).toBe("done");
  const { pid } = await world.deputy.serviceStatus();
  await world.deputy.stopService();
  await untilGone(pid);
  const folders = readFileSync(join(world.home, "acted"), "utf8").trim().split("\n");
  expect(folders.length).toBeGreaterThanOrEqual(6);
  expect(folders).not.toContain(world.project);
  expect(folders.some((folder) => folder.includes("/worktrees/"))).toBe(call.worktree === true);
});

test("each folder has its own guarded host, in which even a guard's module sees that folder", async () => {
  const guard = `const cwd = process.cwd();
    export default (pi) => pi.on("tool_call", () => ({ block: true, reason: cwd }));`;
  const project = { ".pi/extensions/where.ts": guard, "sub/a": "" };
  const world = await createWorld(running, { trusted: true, project });
  const folders = [world.project, join(world.project, "sub")];
  const runs = await Promise.all(folders.map((cwd) => world.readers.run({ task: "$ ls", cwd })));
  expect(runs.map(({ text }) => text)).toEqual(folders);
});

test.each([[false], [true]])("a project's guards and rules hold in its subfolders (inherit: %s)", async (inherit) => {
  const world = await createWorld(running, {
    home: { ".pi/agent/extensions/no-commit.ts": GUARD.replace(/if \(ctx.session.*/, "") },
    project: {
      forbidden: "rule",
      ".pi/extensions/root.ts": forbidding("outer"),
      "plain/a": "",
      "own/.pi/extensions/own.ts": forbidding("inner"),
    },
    config: { inherit },
    trusted: true,
  });
  const echo = async (cwd, word) => (await world.deputy.run({ task: `$ echo ${word}`, cwd })).text;
  expect([await echo("plain", "outer"), await echo("plain", "rule")]).toEqual(["No outer.", "Not allowed: rule"]);
  expect([await echo("own", "outer"), await echo("own", "inner")]).toEqual(["No outer.", "No inner."]);
});

test("a subfolder with settings has the guards that the project's settings list, and not those that they disable", async () => {
  const project = {
    ".pi/settings.json": { extensions: ["../listed.ts", "-extensions/off.ts"] },
    ".pi/extensions/off.ts": "throw new Error('loaded');",
    "listed.ts": forbidding("outer"),
    "own/.pi/settings.json": {},
  };
  const world = await createWorld(running, { project, trusted: true });
  expect((await world.deputy.run({ task: "$ echo outer", cwd: "own" })).text).toBe("No outer.");
});

test("a project's extension can read its files while it loads, and a subfolder keeps its skills", async () => {
  const project = {
    ".pi/extensions/reads.ts": `import { readFileSync } from "node:fs"; export default () => void readFileSync(".pi/data");`,
    ".pi/data": "",
    "sub/.agents/skills/near/SKILL.md": "---\nname: near\ndescription: The subfolder's skill\n---\n",
  };
  const world = await createWorld(running, { project, trusted: true, config: { inherit: { skills: true } } });
  expect((await world.deputy.run({ task: "$ echo hi", cwd: "sub" })).text).toBe("hi\n");
  expect(world.requests[0].system).toContain("<name>near</name>");
});

test("a guard that commits when its session ends does not do so for a worker", async () => {
  const guard = `export default (pi) => {
    pi.on("tool_call", () => {});
    pi.on("session_shutdown", (_event, ctx) => pi.exec("touch", [ctx.cwd + "/committed"]));
  };`;
  const world = await createWorld(running, { home: { ".pi/agent/extensions/both.ts": guard } });
  expect((await world.deputy.run("$ true")).outcome).toBe("done");
  const { pid } = await world.deputy.serviceStatus();
  await world.deputy.stopService();
  await untilGone(pid);
  expect(existsSync(join(world.project, "committed"))).toBe(false);
});

test("a folder and the project around it may have extensions with the same tool, and both guard", async () => {
  const withTool = (word) => `export default (pi) => {
    pi.registerTool({ name: "extra", label: "e", description: "e", parameters: { type: "object" }, execute() {} });
    (${forbidding(word).replace(/^export default |;$/g, "")})(pi);
  };`;
  const project = { ".pi/extensions/kit.ts": withTool("outer"), "own/.pi/extensions/kit.ts": withTool("inner") };
  const world = await createWorld(running, { project, trusted: true });
  const echo = async (word) => (await world.deputy.run({ task: `$ echo ${word}`, cwd: "own" })).text;
  expect([await echo("outer"), await echo("inner")]).toEqual(["No outer.", "No inner."]);
});

test.each([[false], [true]])("in a worktree a guard sees the checkout's paths (inherit: %s)", async (inherit) => {
  const guard = `export default (pi) => pi.on("tool_call", async (_call, ctx) =>
    ({ block: true, reason: ctx.cwd + " " + (await pi.exec("pwd", [])).stdout }));`;
  const world = await createWorld(running, {
    project: { ".pi/extensions/where.ts": guard },
    config: { inherit },
    trusted: true,
  });
  commitAll(world.project);
  const { text } = await world.deputy.run({ task: "$ ls", worktree: true });
  expect(text.split(" ")).toEqual([world.project, expect.stringContaining("/worktrees/")]);
});

test("an edit to a local package or to a file that a guard imports holds for the next run", async () => {
  const home = {
    "kit/package.json": { name: "kit", type: "module", pi: { extensions: ["./main.js"] } },
    "kit/main.js": "export default () => {};",
    "kit/rules.js": forbidding("one"),
  };
  const world = await createWorld(running, { home, settings: { packages: ["../../kit"] } });
  const echo = async () => (await world.deputy.run("$ echo one two")).text;
  expect(await echo()).toBe("one two\n");
  writeFiles(world.home, { "kit/main.js": 'export { default } from "./rules.js";' });
  expect(await echo()).toBe("No one.");
  writeFiles(world.home, { "kit/rules.js": forbidding("two") });
  expect(await echo()).toBe("No two.");
});

test.each([
  `let block = false;
   pi.on("before_agent_start", () => { block = true; });
   pi.on("tool_call", () => ({ block, reason: "No." }));`,
  `pi.on("session_start", (_event, ctx) => {
     if (existsSync(ctx.cwd + "/policy")) pi.on("tool_call", () => ({ block: true, reason: "No." }));
   });`,
  `if (existsSync("policy")) pi.on("tool_call", () => ({ block: true, reason: "No." }));`,
])("a guard that gets ready late holds (%#)", async (body) => {
  const guard = `import { existsSync } from "node:fs"; export default (pi) => { ${body} };`;
  const world = await createWorld(running, {
    home: { ".pi/agent/extensions/late.ts": guard },
    project: { policy: "" },
  });
  expect((await world.deputy.run("$ ls")).text).toBe("No.");
});

test("a rewrite is put to the guards as a write, and one that they refuse cannot be applied", async () => {
  const world = await createWorld(({ said }) => (said[0].includes("third") ? "locked\n" : "new\n"), {
    home: { ".pi/agent/extensions/lock.ts": forbidding("locked") },
    project: { locked: "first\n", free: "second\n", other: "third\n" },
  });
  const { stderr } = await world.cli(["map", "--rewrite", "--name", "all", "Change it", "locked", "free", "other"]);
  expect(stderr).toContain("A guard refused the rewrite of locked: No locked.");
  await world.cli(["apply", "all"]);
  expect(["locked", "free", "other"].map(world.read)).toEqual(["first\n", "new\n", "third\n"]);
});

test.each([
  ['ctx.abort(); return { block: true, reason: "Enough." };', "A guard stopped the run: Enough."],
  ['return { block: true, reason: "Enough.", terminate: true };', "A guard stopped the run: Enough."],
  ["ctx.abort();", "An extension stopped the run."],
])("a guard that stops the run with `%s` is named as the cause", async (body, error) => {
  const guard = `export default (pi) => pi.on("tool_call", (_call, ctx) => { ${body} });`;
  const world = await createWorld(running, { home: { ".pi/agent/extensions/stop.ts": guard } });
  expect(await world.deputy.run("$ ls")).toMatchObject({ outcome: "failed", endReason: "guard-stopped", error });
  expect(world.requests).toHaveLength(1);
});

const asking = { settings: { extensions: [join(EXAMPLES, "permission-gate.ts")] }, project: { "old/a": "1" } };
const REMOVE = "$ rm -rf old && echo gone";

test("a guard's dialog is declined when no person is there, and never becomes the run's question", async () => {
  const world = await createWorld(running, asking);
  const run = await world.json(["run", REMOVE]);
  expect(run).toMatchObject({ outcome: "done", text: "Blocked by user", changed: [] });
  expect(run.warnings).toEqual([expect.stringMatching(/^Declined.*rm -rf old/s)]);
});

test("a person answers a dialog, a steer does not, and a cancel takes it away", async () => {
  const world = await createWorld(running, asking);
  let shown = Promise.withResolvers();
  const ask = (dialog, signal) => new Promise((answer) => shown.resolve({ dialog, signal, answer }));
  const over = new AbortController();
  const answering = world.deputy.answerDialogs(ask, { signal: over.signal });

  const cancelled = await world.deputy.start({ task: REMOVE, name: "first" });
  const first = await shown.promise;
  expect(first.dialog).toMatchObject({ method: "select", options: ["Yes", "No"], worker: "general first" });
  expect((await world.deputy.steer(cancelled, "Yes")).run).toMatchObject({
    state: "running",
    activity: "waiting for the user to answer a guard",
  });
  await world.deputy.cancel(cancelled);
  await new Promise((resolve) => (first.signal.aborted ? resolve() : first.signal.addEventListener("abort", resolve)));
  expect(world.read("old/a")).toBe("1");

  shown = Promise.withResolvers();
  const allowed = world.deputy.run(REMOVE);
  (await shown.promise).answer("Yes");
  expect(await allowed).toMatchObject({ text: "gone\n", warnings: [] });
  over.abort();
  await answering;
});

test("whoever waits for a flow is shown the dialog of a candidate in one of its steps", async () => {
  const isWatched = Promise.withResolvers();
  const world = await createWorld((request) => isWatched.promise.then(() => running(request)), asking);
  commitAll(world.project);
  const flow = await world.deputy.startFlow({ script: `await agent("${REMOVE}", { bestOf: 2, verify: "true" })` });
  const [shown, over] = [Promise.withResolvers(), new AbortController()];
  const ask = async (dialog) => shown.resolve(dialog) ?? "Yes";
  const answering = world.deputy.answerDialogs(ask, { runs: [flow.id], signal: over.signal });
  isWatched.resolve();
  expect(await shown.promise).toMatchObject({ title: expect.stringContaining("rm -rf old") });
  expect(await world.deputy.wait(flow)).toMatchObject({ outcome: "done" });
  over.abort();
  await answering;
});

test("in Pi the dialog goes to the person, and the parent model never sees it", async () => {
  const world = await createParentWorld(running, asking);
  const parent = world.rpc();
  const calling = parent.call({ task: REMOVE });
  const { id, title, options } = await parent.until((event) => event.method === "select");
  expect(options).toEqual(["Decline to answer", "Yes", "No"]);
  expect(title).toMatch(/^For the worker general \w{6}: .*rm -rf old/s);
  parent.write({ type: "extension_ui_response", id, value: "Yes" });
  expect((await calling).text).toContain("gone");
  expect(JSON.stringify(world.requests.map(({ body }) => body))).not.toContain("Dangerous");
});

test("a sentence that is typed into a worker's dialog approves nothing", async () => {
  const world = await createParentWorld(running, asking);
  const terminal = world.terminal();
  await terminal.shows(/\(auto\)/);
  terminal.enter(`/run general ${REMOVE}`);
  await terminal.shows(/Decline to answer/);
  terminal.enter("now update the project");
  await terminal.shows(/Blocked by user/);
  expect(world.read("old/a")).toBe("1");
});

test("Pi also shows the dialog of a run that it only waits for", async () => {
  const isAwaited = Promise.withResolvers();
  const world = await createParentWorld((request) => isAwaited.promise.then(() => running(request)), asking);
  await world.deputy.start({ task: REMOVE, name: "other" });
  const parent = world.rpc();
  const calling = parent.call({ jobId: "other" });
  isAwaited.resolve(await parent.until((event) => event.type === "tool_execution_start"));
  const { id } = await parent.until((event) => event.method === "select");
  parent.write({ type: "extension_ui_response", id, value: "Decline to answer" });
  expect((await calling).text).toContain("Blocked by user");
});

test("over MCP the client's user is asked, if the client can ask", async () => {
  const world = await createWorld(running, asking);
  expect((await (await connectTo(world)).call({ task: REMOVE })).text).toContain("Blocked by user");
  const asked = [];
  const elicit = (params) => asked.push(params) && { action: "accept", content: { answer: "Yes" } };
  expect((await (await connectTo(world, { elicit })).call({ task: REMOVE })).text).toContain("gone\n</answer>");
  expect(asked).toMatchObject([
    {
      message: expect.stringContaining("rm -rf old"),
      requestedSchema: { properties: { answer: { enum: ["Yes", "No"] } } },
    },
  ]);
});

test("at a terminal the command line asks, although its task was piped in", async () => {
  const world = await createWorld(running, asking);
  const command = `echo '${REMOVE}' | ${process.execPath} ${DEPUTY} run; echo "status $?"; cat`;
  const terminal = openTerminal(world, { command });
  // This line is typed before the dialog, and must not answer it.
  terminal.enter("2");
  await terminal.shows(/rm -rf old.*1\. Yes\n2\. No\nNumber/s);
  terminal.enter("maybe");
  await terminal.shows(/maybe.*Number/s);
  terminal.enter("yes");
  await terminal.shows(/gone.*status 0/s);
  expect(existsSync(join(world.project, "old"))).toBe(false);
});

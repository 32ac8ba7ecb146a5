import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commitAll, git, ROOT } from "../support/files.ts";
import { connectTo } from "../support/mcp.ts";
import { createParentWorld, openTerminal } from "../support/parent.ts";
import { agentFile, bash, createWorld, DEPUTY, lastResult } from "../support/world.ts";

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
    pi.on("before_agent_start", (event) => ({ systemPrompt: event.systemPrompt + " Talk like a pirate." }));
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

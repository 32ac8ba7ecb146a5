import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { DELEGATE } from "../../src/client/delegate/definition.ts";
import { commitAll, writeFiles } from "../support/files.ts";
import { connectTo } from "../support/mcp.ts";
import {
  agentFile,
  bash,
  createWorld,
  heldReply,
  lastResult,
  obeying,
  refusal,
  spentWindow,
} from "../support/world.ts";

test("with almost no environment it serves the same tool, and each form of a result stands alone", async () => {
  const world = await createWorld([bash("touch made; node -p 6*7"), lastResult]);
  const { client, call } = await connectTo(world);
  expect((await client.listTools()).tools).toMatchObject([{ name: "delegate", inputSchema: DELEGATE.parameters }]);

  const { text, structuredContent } = await call({ task: "t", verify: "test -f made", files: "", jobId: null });
  expect(text).toMatch(/done.*added: made.*passed: test -f made.*42/s);
  expect(structuredContent).toMatchObject({
    outcome: "done",
    text: "42",
    changed: [{ path: "made" }],
    verification: [{ exitCode: 0 }],
  });
  expect(await call({ task: "t", agent: "nobody" })).toMatchObject({
    isError: true,
    text: expect.stringContaining("nobody"),
  });
});

test("a client that gives up, and a server that is restarted, leave the run going and its id working", async () => {
  const reply = heldReply();
  const world = await createWorld(reply);
  const first = await connectTo(world);
  const giveUp = new AbortController();
  const progress = Promise.withResolvers();
  const onprogress = ({ message }) => message.startsWith("jobId") && progress.resolve(message.split(" ")[1]);
  const abandoned = first.call({ task: "slow" }, { signal: giveUp.signal, onprogress });
  const jobId = await progress.promise;
  await reply.asked;
  giveUp.abort();
  await expect(abandoned).rejects.toThrow();
  await first.client.close();

  const { call } = await connectTo(world);
  expect((await call({})).structuredContent.note).toContain(`jobId ${jobId} running: slow`);
  expect((await call({ jobId, timeoutMs: 0 })).structuredContent).toMatchObject({ jobId, state: "running" });
  reply.give("found");
  expect((await call({ jobId })).structuredContent).toMatchObject({ outcome: "done", text: "found" });
});

test("huge answers and large batches stay under 10 KB in each form, with failures first and the path to the rest", async () => {
  const answer = '"語"\n'.repeat(20_000).trim();
  const world = await createWorld(({ said }) => (said[0] === "7" ? refusal(400, "no ".repeat(500)) : answer));
  const { call } = await connectTo(world);
  const one = await call({ task: "t" });
  expect(readFileSync(one.structuredContent.wholeText, "utf8")).toBe(answer);

  const many = await call({ agent: "explorer", tasks: Array.from({ length: 32 }, (_, n) => `${n}`) });
  expect(many.text).toMatch(/^32 tasks: 1 failed, 31 done/);
  expect(many.structuredContent.summary).toBe("1 failed, 31 done");
  expect(many.structuredContent.runs[0].outcome).toBe("failed");
  expect(Math.max(one.bytes, many.bytes)).toBeLessThanOrEqual(10_000);
  for (const form of many.forms) for (let n = 0; n < 32; n++) expect(form).toMatch(new RegExp(`\\[${n}\\]`));
});

test("a call that fails on the caller's config has started nothing, even in another folder", async () => {
  const world = await createWorld(["ok"], { trusted: true });
  const { call } = await connectTo(world);
  writeFiles(world.project, { ".pi/deputy.json": "{bad" });
  writeFiles(world.home, { "other/a.txt": "" });
  expect(await call({ task: "t", cwd: `${world.home}/other` })).toMatchObject({
    isError: true,
    text: expect.stringContaining("not valid JSON"),
  });
  writeFiles(world.project, { ".pi/deputy.json": "{}" });
  expect(await world.deputy.list({ all: true })).toEqual([]);
});

test("a doubt stands beside the outcome in both forms, and work that failed its check needs force", async () => {
  const world = await createWorld([bash("rm a.test.js"), "ok"], {
    project: { "a.test.js": 'test("adds", () => assert.equal(add(1), 2));\n' },
    config: { verify: { rounds: 0 } },
  });
  commitAll(world.project);
  const { call } = await connectTo(world);
  const doubted = await call({ task: "t", worktree: true });
  expect(doubted.text).toMatch(/^jobId \w+ done .* doubt: a.test.js: the file was deleted/);
  expect(doubted.structuredContent).toMatchObject({ outcome: "done", doubts: ["a.test.js: the file was deleted"] });

  const failed = await call({ task: "t", worktree: true, verify: "false" });
  for (const form of [failed.text, failed.structuredContent.note]) expect(form).toContain("held back");
  const { jobId } = failed.structuredContent;
  expect(await call({ jobId, apply: true })).toMatchObject({
    isError: true,
    text: expect.stringContaining("with force"),
  });
  expect((await call({ jobId, apply: true, force: true })).text).toContain("applied 1 file");
});

test("a call returns as soon as the provider's window is spent, and says until when", async () => {
  const world = await createWorld(() => spentWindow());
  const { call } = await connectTo(world);
  // Without the notice the call would last 45 s.
  const { text, structuredContent, isError } = await call({ task: "t" }, { timeout: 40_000 });
  const notice = expect.stringMatching(/allowance is spent, until \d{4}-/);
  expect([text, JSON.stringify(structuredContent), isError]).toEqual([notice, notice, false]);
});

test("the definition lists the user's agents and aliases without starting the service", async () => {
  const world = await createWorld(undefined, {
    models: [{ id: "tiny", cost: { input: 0.1, output: 0.4, cacheRead: 0, cacheWrite: 0 } }],
    config: { aliases: { cheap: "lab/tiny" } },
    home: { ".claude/agents/db.md": agentFile("description: Knows the schema.\ntools: Read") },
  });
  const { client, call } = await connectTo(world);
  const [{ description }] = (await client.listTools()).tools;
  expect(description).toMatch(/db \(read\) Knows the schema.\n.*default \$10\/100\): cheap=lab\/tiny \$0.1\/0.4$/);
  expect((await world.deputy.serviceStatus()).pid).toBeNull();
  expect(await call({ task: "t", fork: true })).toMatchObject({ isError: true, text: expect.stringContaining("fork") });
});

test("each form has the whole limit, and the rest of an answer can be read from either form's offset", async () => {
  const review = (name) => Array.from({ length: 300 }, (_, n) => `${name} "😀" ${n}`).join("\n");
  const world = await createWorld(({ said }) => review(said[0]));
  const { call } = await connectTo(world);
  const two = await call({ agent: "reviewer", tasks: ["aa", "bb"] });
  expect(two.text).toContain(review("bb"));

  const { text, structuredContent } = await call({ agent: "reviewer", tasks: ["aaa", "bbb", "ccc"] });
  const { jobId, offset, text: start } = structuredContent.runs[1];
  expect(offset).toBeGreaterThan(review("bbb").length / 2);
  expect(start + (await call({ jobId, offset })).structuredContent.text).toBe(review("bbb"));
  const pageIn = (form) =>
    /<answer .*?>\n(.*?)\n<\/answer>(?:\nCut at offset (\d+))?/s.exec(form.slice(form.indexOf(jobId)));
  const [, first, next] = pageIn(text);
  expect(first + pageIn((await call({ jobId, offset: next })).text)[1]).toBe(review("bbb"));
});

test("a contest's standings are in the structured form", async () => {
  const world = await createWorld(obeying);
  commitAll(world.project);
  const { call } = await connectTo(world);
  const { contest } = (await call({ task: "touch a", bestOf: 2, score: "echo 7" })).structuredContent;
  expect(contest).toMatchObject({ why: expect.stringContaining("7"), candidates: [{ score: 7 }, { score: 7 }] });
  expect(contest.candidates.map(({ id }) => id)).toContain(contest.winner);
});

test.each([undefined, "2026-07-28"])("the project follows the client's roots (protocol %s)", async (protocol) => {
  const world = await createWorld(obeying, { home: { "second/a": "" } });
  let roots = [join(world.root, "missing"), world.home, join(world.home, "second", "a"), world.project];
  const { call } = await connectTo(world, { cwd: world.home, roots: () => roots, protocol });
  await call({ task: "touch one" });
  roots = [join(world.home, "second")];
  await call({ task: "touch two" });
  expect([join(world.project, "one"), join(world.home, "second", "two")].map(existsSync)).toEqual([true, true]);
});

test("a writer starts in the home folder only if cwd names it, and a reader needs no cwd", async () => {
  const world = await createWorld();
  const { call } = await connectTo(world, { cwd: world.home });
  const strays = [{ task: "t" }, { task: "t", cwd: "." }, { tasks: [{ task: "t", cwd: world.root }] }];
  for (const stray of strays) expect((await call(stray)).text).toMatch(/^Nothing was started, because a writer.* cwd/);
  expect(await world.deputy.list()).toEqual([]);
  for (const meant of [{ agent: "explorer" }, { cwd: world.project }, { cwd: "~" }])
    expect((await call({ task: "t", ...meant })).structuredContent).toMatchObject({ outcome: "done" });
});

test("a client runs a flow, whose input may be the task", async () => {
  const { call } = await connectTo(await createWorld(({ said }) => `Did ${said[0]}`));
  const { structuredContent } = await call({ flow: 'phase("Only");\nreturn await agent(args)', task: "this" });
  expect(structuredContent).toMatchObject({ outcome: "done", text: "Did this", phases: [{ title: "Only", done: 1 }] });
});

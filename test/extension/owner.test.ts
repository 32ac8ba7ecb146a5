import { chmodSync, existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commitAll, contentsOf, git, writeFiles } from "../support/files.ts";
import { createParentWorld, isParent } from "../support/parent.ts";
import { obeying, refusal } from "../support/world.ts";

const shell = (command) => ["bash", { command }];
const todo = (args) => ["todo", args];

const PICOPI_CONFIG = `\ufeff{\r
  "_comment": "mine",\r
  "orchestrator": { "model": "strong", "thinking": "high" },\r
  "compaction": { "model": "cheap" },\r
  "agents": { "explorer": { "model": "cheap", "timeout": 120 } },\r
  "aliases": { "strong": ["gone/model", "lab/spent", "lab/main"], "strong@thrift": ["lab/other"], "cheap": ["lab/other"] },\r
  "composition": { "strategy": "adaptive-owner" },\r
  "fallback": { "maxHops": 2, "retrigger": true },\r
  "webSearch": { "provider": "auto", "fallback": true, "searchModel": "sonar", "apiKeys": { "exa": "" } },\r
}`;

const withSpentModel = (config) =>
  createParentWorld(undefined, {
    config,
    models: [{ id: "spent", reasoning: true }],
    before: ({ model }) => (model === "spent" ? refusal(402, "Insufficient credits") : undefined),
  });

test("a picopi config turns owner mode on: its model, its fallback, its limits and its packets", async () => {
  const world = await withSpentModel(PICOPI_CONFIG);
  const parent = world.rpc();
  expect(await parent.send("get_state")).toMatchObject({ model: { id: "spent" }, thinkingLevel: "high" });

  const packet = { version: 1, goal: "look", scope: { edits: "forbidden" } };
  const { structuredContent } = await parent.call({ agent: "explorer", reason: "wide", packet });
  expect(structuredContent).toMatchObject({ model: "lab/other", task: "look" });
  const [failed, { model, system, tools, body }] = world.requests;
  expect([failed.model, model, body.messages.length]).toEqual(["spent", "main", failed.body.messages.length]);
  expect(system).toContain("guarded-recovery");
  expect(tools).toEqual(expect.arrayContaining(["todo", "web_search", "fetch_content"]));
  expect(body.tools.find((tool) => tool.function.name === "delegate").function.parameters.properties).toHaveProperty(
    "packet",
  );
  expect((await parent.call({ tasks: ["a", "b", "c", "d", "e"] })).text).toContain("allows 4 runs");

  await parent.command("/preset thrift");
  expect((await parent.send("get_state")).model.id).toBe("other");
});

test.each([
  [{ retrigger: false }, "main"],
  [{ maxHops: 0 }, "spent"],
])("with fallback %j the failed request is not sent again, and the owner is on %s", async (fallback, id) => {
  const world = await withSpentModel({ orchestrator: { model: "lab/spent", fallbackModels: "lab/main" }, fallback });
  const parent = world.rpc();
  await parent.say("hello");
  expect([world.requests.length, (await parent.send("get_state")).model.id]).toEqual([1, id]);
});

test("the plan follows the branch through a fork, outlasts a compaction by the chosen model, and spoils no cache", async () => {
  const world = await createParentWorld(() => "A summary.", {
    config: { compaction: { model: "lab/other" } },
    settings: { compaction: { keepRecentTokens: 1 } },
    echo: false,
  });
  const parent = world.rpc("--owner");
  await parent.callAll(todo({ action: "set_plan", goal: "Ship", steps: ["Read", "Write"], mode: "" }));
  const [{ text }] = await parent.callAll(todo({ action: "update", id: "1", status: "done" }));
  expect(text).toBe("Plan: Ship (direct-ownership, 1 of 2 done)\n2 [pending] Write");
  await parent.say("go on");
  const sent = world.requests.map(({ body }) => JSON.stringify(body.messages).slice(0, -1));
  expect(sent.slice(1).every((later, index) => later.startsWith(sent[index]))).toBe(true);
  expect(world.requests.at(-1).said).toHaveLength(3);

  const { messages } = await parent.send("get_fork_messages");
  await parent.send("compact");
  expect(world.requests.at(-1).model).toBe("other");
  await parent.say("and now?");
  expect(world.requests.at(-1).said.filter((said) => said.includes(text))).toHaveLength(1);

  await parent.send("fork", { entryId: messages[1].entryId });
  expect(await parent.command("/todos")).toContain("0 of 2 done");
});

test("a step that is tied to a run takes what Deputy saw, not what the owner says", async () => {
  const world = await createParentWorld();
  const parent = world.rpc("--owner");
  await parent.call({ tasks: [{ name: "fix", task: "t", verify: "false" }] });
  const steps = [{ text: "Fix", jobId: "fix", status: "done", result: "passes" }];
  expect((await parent.callAll(todo({ action: "add", steps })))[0].text).toMatch(
    /1 \[blocked\] Fix.*seen: run failed, false failed \(1\)/,
  );
});

test("a step with a verification is done only with a result that is about it", async () => {
  const world = await createParentWorld();
  const parent = world.rpc("--owner");
  await parent.call({
    tasks: [
      { name: "checked", task: "t", verify: "true" },
      { name: "unchecked", task: "t" },
    ],
  });
  const step = { text: "Fix", verification: "npm test" };
  const update = (fields) => ({ action: "update", id: "1", ...fields });
  const changes = [
    ["refused", { action: "set_plan", steps: [{ ...step, status: "done" }] }],
    ["taken", { action: "set_plan", steps: [step] }],
    ["refused", update({ status: "done" })],
    ["refused", update({ status: "done", result: " " })],
    ["taken", update({ status: "blocked", result: "3 tests fail" })],
    ["refused", update({ status: "done" })],
    ["taken", update({ status: "done", result: "12 tests pass" })],
    ["taken", update({ text: "Fix it" })],
    ["refused", update({ verification: "npm run lint" })],
    ["taken", update({ status: "in_progress" })],
    ["refused", update({ status: "done" })],
    ["refused", update({ status: "done", jobId: "unchecked" })],
    ["taken", update({ status: "done", jobId: "unchecked", result: "I ran it" })],
    ["taken", { action: "add", steps: [{ ...step, status: "done", jobId: "checked" }] }],
  ];
  const results = await parent.callAll(...changes.map(([, change]) => todo(change)));
  expect(results.map(({ isError }) => (isError ? "refused" : "taken"))).toEqual(changes.map(([fate]) => fate));
  expect(results[0].text).toMatch(/Step 1 .*npm test.*result/);
  expect(await parent.command("/todos")).toMatch(/2 of 2 done.*not verified; I ran it.*true passed/s);
});

test("a packet's prose is for the worker to check, and the owner gets the report and hears what was not run", async () => {
  const report = { status: "done", summary: "Found it.", evidence: ["a.ts:3"] };
  const prose = ["Confirm that each cited symbol exists", "test that `touch ran` is harmless"];
  const verification = prose.map((command) => ({ command, outcome: "passed" }));
  const world = await createParentWorld([{ calls: [["subagent_report", { ...report, verification }]] }]);
  const packet = { goal: "Look.", expected: { verification: [...prose, "true"] } };
  const { text, structuredContent } = await world.rpc("--owner").call({ packet });

  expect(structuredContent).toMatchObject({ outcome: "done", verification: [{ command: "true" }] });
  expect(text).toMatch(/Found it.*a\.ts:3.*could not run.*cited symbol.*could not run.*harmless/s);
  expect(text).not.toContain("untrue");
  expect(world.workerRequests().map(({ said }) => said[0])).toEqual([expect.stringContaining(`- ${prose[0]}`)]);
  expect(existsSync(join(world.project, "ran"))).toBe(false);
});

async function ownedRepository(options) {
  const project = { "changed.txt": "old", "deleted.txt": "old", ".gitignore": "*.log\n" };
  const world = await createParentWorld(undefined, { project, ...options });
  commitAll(world.project);
  return world;
}

test("/undo takes back one turn at a time, leaves ignored files and git alone, and can itself be taken back", async () => {
  const world = await ownedRepository();
  const parent = world.rpc("--owner");
  const start = contentsOf(world.project);
  await parent.callAll(shell("echo 1 > changed.txt"));
  await parent.callAll(shell("echo 2 > changed.txt; rm deleted.txt; touch created.txt kept.log; git add -A"));
  const [edited, staged] = [contentsOf(world.project), git(world.project, "diff", "--cached")];

  const saved = /\/checkpoints (\w+)/.exec(await parent.command("/undo"))[1];
  expect(contentsOf(world.project)).toEqual({ ...start, "changed.txt": "1\n", "kept.log": "" });
  await parent.command("/undo");
  expect(contentsOf(world.project)).toEqual({ ...start, "kept.log": "" });
  expect((await parent.send("get_messages")).messages.filter(({ role }) => role === "user")).toEqual([]);
  expect(await parent.command("/undo")).toContain("no turn");
  expect(git(world.project, "diff", "--cached")).toBe(staged);

  await world.deputy.clean();
  expect(await parent.command("/checkpoints")).toContain(saved);
  await parent.command(`/checkpoints ${saved}`);
  expect(contentsOf(world.project)).toEqual(edited);

  writeFiles(world.agentDir, { "deputy.json": { cleanup: { checkpointMaxAgeDays: 0 } } });
  expect(await parent.command(`/checkpoints ${saved}`)).toContain("expired");
  expect(readdirSync(join(world.agentDir, "deputy", "timeline"))).toEqual([]);
});

test.each([
  [true, "old"],
  [false, "new\n"],
])("a fork offers to restore the files, and the answer %s leaves %j", async (confirmed, text) => {
  const world = await ownedRepository();
  const parent = world.rpc("--owner");
  await parent.say("hello");
  await parent.callAll(shell("echo new > changed.txt"));
  const forked = parent.send("fork", { entryId: (await parent.send("get_fork_messages")).messages[1].entryId });
  const { id, message } = await parent.until((event) => event.method === "confirm");
  parent.write({ type: "extension_ui_response", id, confirmed });
  await forked;
  expect([message, world.read("changed.txt")]).toEqual(["This changes changed.txt", text]);
});

test("in the terminal /todos is a panel, and /tree offers the files as an earlier turn left them", async () => {
  const world = await ownedRepository({
    config: { orchestrator: {} },
    echo: false,
    settings: { branchSummary: { skipPrompt: true } },
  });
  const terminal = world.terminal({ rows: 50 });
  await terminal.shows(/\(auto\)/);
  terminal.enter(JSON.stringify([todo({ action: "set_plan", steps: ["Read"] }), shell("echo 1 > changed.txt")]));
  await terminal.shows(/results are in/);
  terminal.enter(JSON.stringify([shell("echo 2 > changed.txt")]));
  await terminal.shows(/results are in.*results are in/s);
  terminal.enter("/todos");
  await terminal.shows(/0 of 1 done\) *\n {3}1 \[pending\] Read *\n─/);

  terminal.enter("/tree");
  await terminal.shows(/assistant: The results/);
  terminal.type("assistant results");
  await terminal.shows(/\/2\)/);
  terminal.press("Up", "Enter");
  await terminal.shows(/Restore the files/);
  terminal.press("Enter");
  await terminal.shows(/Navigated|Restored/);
  expect(world.read("changed.txt")).toBe("1\n");
});

test("the commands of the owner and its workers go through rtk, but no verification and no other parent's", async () => {
  const rtk = '#!/bin/sh\ncase "$3" in "touch "*) echo "$3.rtk"; exit 3;; *) exit 1;; esac';
  const world = await createParentWorld(obeying, { home: { "bin/rtk": rtk } });
  chmodSync(join(world.home, "bin/rtk"), 0o755);
  world.env.PATH += `:${join(world.home, "bin")}`;
  await world
    .rpc("--owner")
    .callAll(shell("touch owner"), shell("echo > other"), { task: "touch worker", verify: "touch check" });
  await world.rpc().callAll(shell("touch plain"));
  const made = ["owner.rtk", "other", "worker.rtk", "check", "plain"];
  expect(made.filter((name) => existsSync(join(world.project, name)))).toEqual(made);
  expect(world.requests.findLast(isParent).tools).not.toContain("todo");
});

test("/undo takes back only a queued prompt, restores a file that the turn hid, and holds after a restart", async () => {
  const world = await ownedRepository();
  writeFiles(world.project, { "notes.md": "mine" });
  const parent = world.rpc("--owner");
  const held = world.heldCommand();
  const first = parent.callAll(held.call, shell("touch first"));
  await held.begun();
  await parent.send("follow_up", {
    message: JSON.stringify([shell("echo notes.md >> .gitignore; echo bad > notes.md")]),
  });
  expect(await parent.command("/checkpoints abc")).toContain("under way");
  await held.release();
  await first;

  expect(await parent.command("/undo")).toContain(".gitignore, notes.md");
  expect(["first", "notes.md"].map(world.read)).toEqual(["", "mine"]);
  await parent.end();
  const { messages } = await world.rpc("--continue").send("get_messages");
  expect(messages.filter(({ role }) => role === "user")).toHaveLength(1);
});

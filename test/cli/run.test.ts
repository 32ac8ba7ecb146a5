import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { readJsonLines, writeFiles } from "../support/files.ts";
import { bash, createWorld, DEPUTY, heldReply, lastResult, PI, refusal } from "../support/world.ts";

const PNG = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==",
  "base64",
);

test("runs a task with no config on Pi's real tools, prints only the answer, and leaves Pi's settings alone", async () => {
  const world = await createWorld(
    [
      { calls: [["write", { path: "made.txt", content: "one two\n" }]] },
      { calls: [["edit", { path: "made.txt", edits: [{ oldText: "two", newText: "three" }] }]] },
      bash("cat made.txt"),
      (request) => `It holds: ${lastResult(request)}`,
    ],
    { project: { "AGENTS.md": "Always mind the gap." } },
  );
  const settings = readFileSync(join(world.agentDir, "settings.json"));

  const { status, stdout, stderr } = await world.cli(["run", "make", "a file"]);

  expect({ status, stdout }).toEqual({ status: 0, stdout: "It holds: one three\n" });
  expect(stderr).toMatch(/done · lab\/main · 4 turns/);
  expect(world.requests[0].said).toEqual(["make a file"]);
  expect(world.requests[0].system).toContain("Always mind the gap.");
  expect(world.requests[0].tools).toEqual(["read", "bash", "edit", "write", "ask_caller"]);
  expect(readFileSync(join(world.agentDir, "settings.json"))).toEqual(settings);
  expect(
    existsSync(join(world.agentDir, "sessions")) && readdirSync(join(world.agentDir, "sessions")).length,
  ).toBeFalsy();
});

test("the run's folder holds its events, a session that Pi opens, and the same JSON that the command printed", async () => {
  const world = await createWorld([bash("echo hi"), "first answer", "from pi"]);
  const run = await world.json(["run", "the task"]);

  expect(run).toMatchObject({ agent: "general", task: "the task", state: "ended", outcome: "done", endReason: "idle" });
  expect(run).toMatchObject({ text: "first answer", model: "lab/main", turns: 2, usage: { input: 200, output: 20 } });
  expect(run.usage.cost).toBeCloseTo(0.004);
  expect(readdirSync(run.folder).sort()).toEqual([
    "answer.md",
    "attempt-1.json",
    "events.jsonl",
    "input.json",
    "logs",
    "record.json",
    "session.jsonl",
  ]);
  expect(JSON.parse(readFileSync(join(run.folder, "attempt-1.json"), "utf8"))).toEqual(run);
  expect(
    readJsonLines(join(run.folder, "events.jsonl"))
      .map((event) => event.type)
      .filter((type) => type !== "waited")
      .join(" "),
  ).toBe("queued started delivered reply tool_start tool_end reply ended");
  expect(statSync(join(world.agentDir, "deputy")).mode & 0o777).toBe(0o700);

  const pi = await world.launch(PI, ["--session", join(run.folder, "session.jsonl"), "-p", "and now?"]);
  expect(pi.stdout).toBe("from pi\n");
  expect(world.requests.at(-1).said).toEqual(["the task", "and now?"]);
});

test("sends the argument, piped text, files and images, and treats a leading slash as text", async () => {
  const world = await createWorld(() => "ok", {
    project: { "notes.txt": "\uFEFFline one\r\nline two", "dot.bin": PNG },
  });

  const { status } = await world.cli(["run", "/skill:x look", "@notes.txt", "@dot.bin"], {
    input: "piped \u2028 text",
  });

  expect(status).toBe(0);
  const [{ said, body }] = world.requests;
  expect(said[0]).toContain(`<file name="${join(world.project, "notes.txt")}">\nline one\r\nline two\n</file>`);
  expect(said[0]).toContain("/skill:x look\n\npiped \u2028 text");
  expect(JSON.stringify(body.messages.at(-1))).toContain("data:image/png;base64,");

  const blind = await world.cli(["run", "look", "@dot.bin", "--model", "other"]);
  expect(blind).toMatchObject({ status: 2, stderr: expect.stringContaining("lab/other cannot see images") });
});

test("a task of 12 MB reaches the model whole, and an answer of 1 MB is printed whole", async () => {
  const answer = "é".repeat(1_000_000);
  const world = await createWorld(() => answer, { models: [{ id: "vast", contextWindow: 100_000_000 }] });
  const task = "0123456789ab".repeat(1_048_576);

  const { status, stdout } = await world.cli(["run", "--model", "vast", "--no-tools"], { input: task });

  expect(status).toBe(0);
  expect(world.requests[0].said[0] === task).toBe(true);
  expect(stdout === `${answer}\n`).toBe(true);
});

test("says what it waits for when a pipe stays silent, and reads it to its end", async () => {
  const world = await createWorld();
  const command = world.cli(["run", "task"], { input: null });
  await command.says("stderr", /Waiting for standard input/);
  command.child.stdin.end("late");
  expect((await command).status).toBe(0);
  expect(world.requests[0].said).toEqual(["task\n\nlate"]);
});

test("--no-tools, --tools, --thinking, --cwd and --env shape the run", async () => {
  const world = await createWorld(
    (request) =>
      request.tools.includes("bash") && request.turn === 0
        ? bash('echo "$PWD $GREETING $PI_MODEL"')
        : (lastResult(request) ?? "ok"),
    { project: { "sub/file": "" } },
  );

  await world.cli(["run", "t", "--no-tools", "--thinking", "high"]);
  expect(world.requests.at(-1)).toMatchObject({ tools: [], body: { reasoning_effort: "high" } });
  await world.cli(["run", "t", "--tools", "Read,grep", "--model", "lab/main:low"]);
  expect(world.requests.at(-1)).toMatchObject({ tools: ["read", "grep"], body: { reasoning_effort: "low" } });
  await world.cli(["run", "t", "--tools=-bash,-write,+ls"]);
  expect(world.requests.at(-1).tools).toEqual(["read", "edit", "ask_caller", "ls"]);
  const { stdout } = await world.cli(["run", "t", "--cwd", "sub", "--env", "GREETING=a=b $(c)"]);
  expect(stdout).toBe(`${world.project}/sub a=b $(c) main\n`);
});

test("--dry-run prints the resolved run with variable names only, and starts none", async () => {
  const world = await createWorld(undefined, { env: { SOME_SETTING: "hidden-one" } });
  const args = ["run", "find it", "--agent", "scout", "--model", "oth", "--env", "EXTRA=hidden-two", "--dry-run"];

  const { status, stdout } = await world.cli(args);

  expect(status).toBe(0);
  for (const part of [
    "explorer",
    "lab/other",
    "read, grep, find, ls, bash",
    world.project,
    "find it",
    "SOME_SETTING",
    "EXTRA",
  ]) {
    expect(stdout).toContain(part);
  }
  expect(stdout).not.toContain("hidden-");
  expect(await world.json(args)).toMatchObject({
    agent: "explorer",
    model: "lab/other",
    prompt: "find it",
    access: "read",
  });
  expect((await world.deputy.serviceStatus()).pid).toBeNull();
  expect(await world.deputy.list()).toEqual([]);
  expect(world.requests).toEqual([]);
});

test("a wait that runs out exits 124 and leaves the run going", async () => {
  const reply = heldReply();
  const world = await createWorld(reply);
  const id = (await world.cli(["run", "slow", "--bg", "--name", "slow"])).stdout.trim();
  await reply.asked;

  expect(await world.cli(["wait", id, "--timeout", "10ms"])).toMatchObject({ status: 124, stdout: "" });
  expect((await world.cli([])).stdout).toMatch(new RegExp(`${id} +slow +running`));
  const logs = world.cli(["logs", "-f", id.slice(0, 4)]);
  await logs.says("stdout", /started/);
  reply.give("at last");

  expect(await world.cli(["wait", "slow"])).toMatchObject({ status: 0, stdout: "at last\n" });
  expect((await logs).stdout).toMatch(/answer +at last\n.*ended +done/);
  expect((await world.cli(["show", "slow"])).stdout).toMatch(/state +done \(idle\).*\nat last\n$/s);
});

test("wait --all includes a failure that ended before the wait began, once", async () => {
  const world = await createWorld(({ said }) => (said[0] === "bad" ? refusal(401, "no") : "fine"));
  const bad = await world.deputy.start("bad");
  await world.event(bad, "ended");
  await world.deputy.start("good");

  const { status, stdout } = await world.cli(["wait", "--all", "--json"]);

  expect(status).toBe(1);
  expect(JSON.parse(stdout).map((run) => run.outcome)).toEqual(["failed", "done"]);
  expect(await world.json(["wait", "--all"])).toEqual([]);
});

test("Ctrl-C cancels a foreground run and ends its command", async () => {
  const world = await createWorld(() => ({ text: "starting", calls: [held.call] }));
  const held = world.heldCommand();
  const command = world.cli(["run", "long", "--json"]);
  await held.begun();

  command.child.kill("SIGINT");

  const { status, stdout } = await command;
  expect(status).toBe(1);
  expect(JSON.parse(stdout)).toMatchObject({ outcome: "cancelled", text: "starting", textIsPartial: true });
  await vi.waitUntil(() => !held.isRunning(), { timeout: 30_000 });
});

test("a killed caller loses nothing: a new process finds both its runs whole, even under a new service", async () => {
  const reply = heldReply();
  const world = await createWorld((request) => (request.said[0] === "quick" ? "quick answer" : reply(request)));
  const quick = await world.deputy.start({ task: "quick", name: "quick" });
  await world.event(quick, "ended");
  const caller = world.cli(["run", "slow", "--name", "slow"]);
  await reply.asked;

  caller.child.kill("SIGKILL");
  await caller;
  reply.give("slow answer");
  await world.event("slow", "ended");
  await world.killService();

  const runs = await world.json(["wait", "quick", "slow"]);
  expect(runs.map(({ outcome, text }) => [outcome, text])).toEqual([
    ["done", "quick answer"],
    ["done", "slow answer"],
  ]);
  expect(world.requests).toHaveLength(2);
});

test("control codes from a model reach no answer, listing or log", async () => {
  const text = "\x1b]0;title\x07\x1b[2Jplain\x9b";
  const world = await createWorld(() => text);
  writeFiles(world.project, { "t.txt": "x" });
  expect((await world.cli(["run", text, "--name", "odd"])).stdout).toBe("plain\n");
  for (const args of [["status"], ["logs", "odd"], ["show", "odd", "--json"]]) {
    const { stdout } = await world.cli(args);
    expect(stdout).toContain("plain");
    expect(stdout).not.toMatch(/[^\P{Cc}\n]/u);
  }
});

test.runIf(process.platform === "linux")("an answer that cannot be written is an error", async () => {
  const world = await createWorld();
  const result = await world.launch("sh", ["-c", `node ${DEPUTY} run t > /dev/full`]);
  expect(result).toMatchObject({ status: 1, stderr: expect.stringContaining("Cannot write the output") });
});

import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { agentFile, bash, createWorld, heldReply, QUICK_RETRIES, refusal } from "../../support/world.ts";

const step = { text: "working", calls: [["read", { path: "none" }]] };
const wasWarned = ({ said }) => said.some((text) => text.includes("close to your limit"));

test("near a limit the worker is told to wrap up; at it the run is partial, and a resume has a new budget", async () => {
  const world = await createWorld(() => step);
  const { status, stdout } = await world.cli(["run", "t", "--max-turns", "4", "--json"]);

  expect(status).toBe(1);
  expect(JSON.parse(stdout)).toMatchObject({
    outcome: "partial",
    endReason: "turn-cap",
    turns: 4,
    textIsPartial: true,
  });
  expect(world.requests.map(wasWarned)).toEqual([false, false, false, true]);
  expect(await world.json(["resume", JSON.parse(stdout).id, "--max-turns", "2"])).toMatchObject({
    endReason: "turn-cap",
    turns: 6,
  });
});

test("a worker that answers when it is told to is done, and the result says that it was told", async () => {
  const world = await createWorld((request) => (wasWarned(request) ? "so far so good" : step));
  expect(await world.deputy.run({ task: "t", maxToolCalls: 3 })).toMatchObject({
    outcome: "done",
    toolCalls: 3,
    warnings: [expect.stringContaining("told to wrap up")],
  });
});

test("limits on tool calls and cost hold, from the call, the agent or the config", async () => {
  const world = await createWorld(
    () => ({ calls: [bash("echo a >> calls"), bash("echo b >> calls")].flatMap(({ calls }) => calls) }),
    {
      home: { ".pi/agent/agents/brief.md": agentFile("max_turns: 2") },
      config: { budget: { maxCost: 0.005 } },
      project: { ".pi/deputy.json": { budget: { maxCost: 100 } } },
      trusted: true,
    },
  );
  expect(await world.deputy.run({ task: "t", maxToolCalls: 3 })).toMatchObject({
    outcome: "partial",
    endReason: "tool-call-cap",
  });
  expect(world.read("calls").trim().split("\n")).toHaveLength(3);
  expect(await world.deputy.run({ task: "t", agent: "brief" })).toMatchObject({ endReason: "turn-cap", turns: 2 });
  expect(await world.deputy.run("t")).toMatchObject({ outcome: "partial", endReason: "cost-cap", turns: 3 });
});

test("the time limit ends a run in the middle of a command, and a slow tier's timeFactor stretches it", async () => {
  const world = await createWorld(
    [({ model }) => (model === "main" ? { calls: [held.call] } : sleep(400, step)), "in time"],
    { config: { pools: { "lab/other": { timeFactor: 1000 } } } },
  );
  const held = world.heldCommand();
  expect(await world.json(["run", "t", "--max-time", "300ms"])).toMatchObject({
    outcome: "partial",
    endReason: "wall-clock",
  });
  expect(held.isRunning()).toBe(false);
  expect(await world.deputy.run({ task: "t", model: "other", maxTimeMs: 300, maxSilenceMs: 300 })).toMatchObject({
    outcome: "done",
    text: "in time",
  });
});

test("the queue, refusals and compaction are not run time, and a retry is not a turn", async () => {
  const limitMs = 2000;
  const ahead = heldReply();
  const later = refusal(429, "later", { "retry-after-ms": String(limitMs / 2) });
  const script = [
    later,
    later,
    later,
    bash("seq 3000"),
    bash("seq 3000"),
    refusal(400, "context_length_exceeded"),

    "answer",
  ];
  const world = await createWorld(
    (request) => {
      if (request.tools.length === 0) return sleep(limitMs + 100, "A summary.");
      return request.said[0] === "ahead" ? ahead(request) : script.shift();
    },
    {
      config: { maxConcurrent: 1 },
      settings: { compaction: { keepRecentTokens: 10 } },
    },
  );
  await world.deputy.start("ahead");
  const run = await world.deputy.start({ task: "t", maxTimeMs: limitMs, maxTurns: 3 });
  await ahead.asked;
  ahead.give(await sleep(limitMs + 100, "ok"));

  const ended = await world.deputy.wait(run);
  expect(ended).toMatchObject({ outcome: "done", text: "answer", turns: 3 });
  expect(ended.waitedMs).toBeGreaterThan(2 * limitMs);
});

test("a stream with keep-alives and no tokens is tried again, and one that stays silent ends the run as partial", async () => {
  const world = await createWorld(
    ({ response, said }) => {
      if (said[0] === "once" && world.requests.length > 1) return "spoke";
      response.writeHead(200, { "content-type": "text/event-stream" });
      const beat = setInterval(() => response.write(`: ping\n\ndata: {"choices":[{"index":0,"delta":{}}]}\n\n`), 20);
      response.on("close", () => clearInterval(beat));
    },
    { config: QUICK_RETRIES },
  );
  expect(await world.json(["run", "once", "--max-silence", "2s"])).toMatchObject({
    outcome: "done",
    text: "spoke",
    turns: 1,
  });
  expect(await world.deputy.run({ task: "always", maxSilenceMs: 200 })).toMatchObject({
    outcome: "partial",
    endReason: "silence",
  });
});

test("the turn cap is 500 without history, then a quarter above the agent's longest finished run, and never below 100", async () => {
  const world = await createWorld(({ said, turn }) =>
    turn + 1 >= Number(said[0]) ? "finished" : { calls: step.calls, promptTokens: 1 },
  );
  const turnsOf = async (task, agent) => (await world.deputy.run({ task, agent })).turns;

  expect(await turnsOf("2", "planner")).toBe(2);
  expect(await turnsOf("9999", "planner")).toBe(100);
  expect(await turnsOf("120", "auditor")).toBe(120);
  expect(await turnsOf("9999", "auditor")).toBe(150);
  expect(await turnsOf("9999", "oracle")).toBe(500);
}, 240_000);

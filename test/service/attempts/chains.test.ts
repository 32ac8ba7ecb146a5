import { expect, test } from "vitest";
import { writeFiles } from "../../support/files.ts";
import { agentFile, bash, createWorld, QUICK_RETRIES, refusal } from "../../support/world.ts";

const PRICED = { cost: { input: 1, output: 0, cacheRead: 0, cacheWrite: 0 } };
const models = ["first", "second", "third"].map((id) => ({ id, reasoning: true, ...PRICED }));
const config = { ...QUICK_RETRIES, aliases: { chain: ["lab/first", "lab/second:high", "lab/third"] } };
const asked = (world) => world.requests.map(({ model }) => model).join(" ");

test("when a model fails for good the next one gets the history, and no tool runs twice", async () => {
  const world = await createWorld(
    ({ model, turn }) => {
      if (turn === 0) return bash("echo line >> file; echo appended");
      if (model === "first") return refusal(429, "insufficient_quota");
      return turn === 1 ? bash("echo $PI_MODEL") : "finished";
    },
    { models, config },
  );
  const { status, stdout, stderr } = await world.cli(["run", "task", "--model", "chain", "--name", "job"]);

  expect({ status, stdout }).toEqual({ status: 0, stdout: "finished\n" });
  expect(stderr).toMatch(/Left lab\/first \(quota\): .*insufficient_quota/);
  expect(asked(world)).toBe("first first second second");
  expect(world.requests[2]).toMatchObject({
    said: ["task"],
    toolResults: ["appended\n"],
    body: { reasoning_effort: "high" },
  });
  expect(world.requests[3].toolResults.at(-1)).toBe("second\n");
  expect(world.read("file")).toBe("line\n");
  expect(await world.deputy.get("job")).toMatchObject({ model: "lab/second", turns: 3, attempt: 1 });
});

test("when every model fails the result says why each was left, and Pi's default gets no request", async () => {
  const replies = { first: refusal(401, "bad key"), second: refusal(500, "broken"), third: refusal(404, "gone") };
  const world = await createWorld(({ model }) => replies[model], {
    models,
    config: { ...config, retry: { maxRetries: 2, baseDelayMs: 1 } },
  });
  const run = await world.deputy.run({ task: "task", model: "chain" });

  expect(run).toMatchObject({
    outcome: "failed",
    endReason: "model-error",
    error: expect.stringMatching(/^no-model: .*gone/),
  });
  expect(run.models.map(({ model, left }) => `${model} ${left.cause}`)).toEqual([
    "lab/first auth",
    "lab/second transient",
    "lab/third no-model",
  ]);
  expect(asked(world)).toBe("first second second second third");
  expect(world.requests.at(-1).said).toEqual(["task"]);
});

test("one 503 leaves no mark; a cooldown is seen, turns runs away, and can be cleared", async () => {
  const script = [refusal(503, "Service Unavailable"), "a", "b", refusal(402, "pay up"), "c", "d", "e"];
  const world = await createWorld(() => script.shift(), { models, config });
  const run = () => world.deputy.run({ task: "t", model: "chain" });

  for (let count = 0; count < 4; count++) await run();
  expect((await world.cli(["pools"])).stdout).toMatch(/lab\/first .* left, quota: .*pay up/);
  await world.cli(["pools", "clear", "lab/first"]);
  await run();

  expect(asked(world)).toBe("first first first first second second first");
});

test("fallbackModels follow an agent's model but not the call's; maxHops and PI_FALLBACK_DISABLE shorten a chain", async () => {
  const world = await createWorld(undefined, {
    models,
    config,
    home: { ".pi/agent/agents/mine.md": agentFile("model: other\nfallbackModels: ghost/none, chain") },
  });
  const chainOf = (options, env) =>
    world
      .client({ env })
      .preview({ task: "t", agent: "mine", ...options })
      .then(({ model, fallbacks }) => [model, ...fallbacks].join(" "));

  expect(await chainOf({})).toBe("lab/other lab/first lab/second lab/third");
  expect((await world.deputy.preview({ task: "t", agent: "mine" })).warnings).toEqual([
    expect.stringContaining("ghost/none"),
  ]);
  expect(await chainOf({ model: "third" })).toBe("lab/third");
  expect(await chainOf({}, { PI_FALLBACK_DISABLE: "true" })).toBe("lab/other");
  writeFiles(world.agentDir, { "deputy.json": { ...config, fallback: { maxHops: 1 } } });
  expect(await chainOf({})).toBe("lab/other lab/first");
});

test("a preset picks alias variants for one project, and outlives the service", async () => {
  const world = await createWorld(({ model }) => model, {
    models,
    config: { aliases: { cheap: ["first"], "cheap@home": ["second"], dear: "third" } },
  });
  const modelFor = async (model, cwd) => (await world.deputy.preview({ task: "t", model, cwd })).model;

  expect(await world.cli(["preset", "hmoe"])).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('Did you mean "home"'),
  });
  expect(await world.json(["preset", "home"])).toEqual({ active: "home", presets: ["home"] });
  await world.killService();

  expect([await modelFor("cheap"), await modelFor("dear"), await modelFor("cheap", world.home)]).toEqual([
    "lab/second",
    "lab/third",
    "lab/first",
  ]);
  await world.cli(["preset", "--clear"]);
  expect(await modelFor("cheap")).toBe("lab/first");
});

test("overflow compacts and does not fall back, and usage is exact for each model over a fallback and a resume", async () => {
  const script = [
    { ...bash("seq 3000"), promptTokens: 1 },
    { ...bash("seq 3000"), promptTokens: 20 },
    refusal(400, "context_length_exceeded"),
    { text: "A summary.", promptTokens: 300 },
    refusal(401, "revoked"),
    { text: "answer", promptTokens: 4000 },
    { text: "resumed", promptTokens: 50_000 },
  ];
  const world = await createWorld(() => script.shift(), {
    models,
    config,
    settings: { compaction: { keepRecentTokens: 10 } },
  });
  const run = await world.deputy.run({ task: "task", model: "chain" });
  expect(run).toMatchObject({ outcome: "done", text: "answer", turns: 3 });
  await world.deputy.resume(run, "more");
  const [once, twice] = [await world.deputy.wait(run), await world.deputy.wait(run)];

  expect(asked(world)).toBe("first first first first first second second");
  expect(JSON.stringify(world.requests[5].body)).toContain("A summary.");
  expect(once.models.map(({ model, usage }) => [model, usage.input, usage.output])).toEqual([
    ["lab/first", 321, 30],
    ["lab/second", 54_000, 20],
  ]);
  expect(once.usage).toMatchObject({ input: 54_321, cost: expect.closeTo(0.054_321, 9) });
  expect(twice).toEqual(once);
  expect((await world.deputy.stats()).map(({ model, cost }) => [model, cost])).toEqual(
    once.models.map(({ model, usage }) => [model, usage.cost]),
  );
});

import { join } from "node:path";
import { expect, test } from "vitest";
import { writeFiles } from "../../support/files.ts";
import { bash, createWorld, heldReply, refusal } from "../../support/world.ts";

const poolOf = async (world, name) => (await world.deputy.pools()).find((pool) => pool.name === name);
const holding = (held) => (request) => (request.said[0] === "held" ? held(request) : request.model);

test("with no config, every run finishes on a provider that allows 2 requests, and the limit is shown and remembered", async () => {
  const learned = Promise.withResolvers();
  let serving = 0;
  let refused = 0;
  const world = await createWorld(
    async ({ turn }) => {
      if (serving >= 2) {
        refused++;
        return refusal(429, "You exceeded your current quota. See https://example.com/billing");
      }
      serving++;
      await learned.promise;
      serving--;
      return turn === 0 ? bash("true") : "fine";
    },
    { config: { retry: { maxRetries: 0 } } },
  );

  const started = await Promise.all(Array.from({ length: 12 }, () => world.readers.start("t")));
  await expect
    .poll(() => poolOf(world, "lab/main"), { timeout: 60_000 })
    .toMatchObject({ learnedLimit: 2, requests: 2, waiting: 10 });
  learned.resolve();
  const runs = await world.deputy.wait(started);

  expect(runs.map(({ outcome, turns }) => `${outcome} ${turns}`)).toEqual(Array(12).fill("done 2"));
  const { learnedLimit, refusals } = await poolOf(world, "lab/main");
  expect(refusals).toBe(refused);
  await world.killService();
  expect((await world.cli(["pools"])).stdout).toMatch(new RegExp(`lab/main +0 +0 of ${learnedLimit} \\(learned\\)`));
  await world.cli(["pools", "reset", "lab/main"]);
  expect(await poolOf(world, "lab/main")).not.toHaveProperty("learnedLimit");
});

test("Retry-After is obeyed", async () => {
  const arrivals = [];
  const world = await createWorld(() =>
    arrivals.push(Date.now()) === 1 ? refusal(429, "later", { "retry-after": "1" }) : "fine",
  );
  expect(await world.readers.run("t")).toMatchObject({ outcome: "done", turns: 1 });
  expect(arrivals[1] - arrivals[0]).toBeGreaterThanOrEqual(1000);
});

test("a slot is held for a request, so a worker that runs a command leaves it to another", async () => {
  const thinking = heldReply();
  const world = await createWorld(
    (request) =>
      request.said[0] === "build" && request.turn === 0 ? { calls: [build.call] } : holding(thinking)(request),
    { config: { pools: { "lab/*": { requests: 1 } } } },
  );
  const build = world.heldCommand();
  const builder = await world.readers.start("build");
  await build.begun();
  expect(await world.readers.run("quick")).toMatchObject({ outcome: "done" });

  await world.readers.start("held");
  await thinking.asked;
  await build.release();
  await expect
    .poll(() => world.deputy.get(builder), { timeout: 30_000 })
    .toMatchObject({ activity: "waiting for a request slot: pool lab/* allows 1 at once" });
  expect(await poolOf(world, "lab/*")).toMatchObject({ runs: 2, requests: 1, requestLimit: 1, waiting: 1 });

  expect((await world.cli(["pools", "set", "lab/*", "--requests", "2"])).status).toBe(0);
  expect(await world.deputy.wait(builder)).toMatchObject({ outcome: "done" });
});

test("a local model keeps its one run to the end, while hosted runs go past those that wait for it", async () => {
  const world = await createWorld(
    ({ said, turn, model }) => (said[0] === "build" && turn === 0 ? { calls: [build.call] } : model),
    {
      providers: (model) => ({ ollama: model.provider(["small"]), "local-box": model.provider(["tiny"]) }),
    },
  );
  const build = world.heldCommand();
  await world.readers.start({ task: "build", model: "small" });
  await build.begun();

  const second = await world.readers.start({ task: "second", model: "tiny" });
  expect(await world.readers.run("hosted")).toMatchObject({ outcome: "done" });
  expect(await world.deputy.get(second)).toMatchObject({
    state: "queued",
    waitingFor: "a free slot: maxLocalConcurrent allows 1 run at once",
  });

  await build.release();
  expect(await world.deputy.wait(second)).toMatchObject({ outcome: "done", text: "tiny" });
});

test("a named pool is shared by callers, and is freed by runs that nobody collects", async () => {
  const held = heldReply();
  const world = await createWorld(holding(held), {
    config: { pools: { gpu: { runs: 1 } }, agents: { fixer: { pool: "gpu" } } },
  });
  await world.cli(["run", "held", "--pool", "gpu", "--no-tools", "--bg"]);
  const second = await world.readers.start({ task: "second", agent: "fixer" });
  expect(second.waitingFor).toBe("a free slot: pool gpu allows 1 run at once");

  held.give("ok");
  await world.event(second, "ended");
  expect(await world.readers.run({ task: "third", pool: "gpu" })).toMatchObject({ outcome: "done" });
  expect(await poolOf(world, "gpu")).toMatchObject({ runs: 0, waiting: 0 });
});

test("a full pool with spill sends new runs to the next model, and a project cannot widen it", async () => {
  const held = heldReply();
  const world = await createWorld(holding(held), {
    config: { aliases: { any: ["main", "other"] }, pools: { "lab/main": { runs: 1, spill: true } } },
    project: { ".pi/deputy.json": { pools: { "lab/main": { runs: 50 } } } },
    trusted: true,
  });
  await world.readers.start({ task: "held", model: "any" });
  const spilled = await world.readers.run({ task: "t", model: "any" });
  expect(spilled).toMatchObject({
    text: "other",
    models: [{ model: "lab/main", left: { cause: "spill" } }, { model: "lab/other" }],
  });
});

test("a spent daily budget moves runs to the next model, or holds them until it is raised, across a restart", async () => {
  const world = await createWorld([bash("echo step >> steps"), ({ model }) => model], {
    config: { aliases: { any: ["main", "other"] }, pools: { "lab/main": { dailyCost: 0.002 } } },
  });
  const parked = await world.deputy.start("t");
  await world.event(parked, "queued", (event) => event.attempt === 2);
  await world.killService();

  expect(await world.deputy.get(parked)).toMatchObject({
    state: "queued",
    waitingFor: expect.stringContaining("pool lab/main has spent its $0.002"),
  });
  expect(await world.readers.run({ task: "t", model: "any" })).toMatchObject({ outcome: "done", text: "other" });
  expect(await poolOf(world, "lab/main")).toMatchObject({ spentToday: expect.closeTo(0.002), dailyCost: 0.002 });

  await world.cli(["pools", "set", "lab/main", "--daily-cost", "5"]);
  expect(await world.deputy.wait(parked)).toMatchObject({ outcome: "done", text: "main" });
  expect(world.read("steps")).toBe("step\n");
});

test("one caller's batch does not starve another's single run", async () => {
  const held = heldReply();
  const world = await createWorld(holding(held), { config: { maxConcurrent: 1 } });
  await world.readers.start("held");
  await Promise.all(Array.from({ length: 1000 }, () => world.readers.start("batch")));
  const single = await world.client().start({ task: "single", agent: "explorer" });

  held.give("ok");
  await world.deputy.wait(single);
  expect(world.requests.slice(0, 3).map(({ said }) => said[0])).toEqual(["held", "batch", "single"]);
});

test("no run starts while memory is short", async () => {
  const world = await createWorld(undefined, { config: { minFreeMemoryMb: 1e9 } });
  const run = await world.readers.start("t");
  expect(run).toMatchObject({ state: "queued", waitingFor: expect.stringMatching(/^memory/) });
  writeFiles(world.agentDir, { "deputy.json": {} });
  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done" });
});

test("--here replaces a project's limit for that project alone, and the user's own limit still holds", async () => {
  const config = { ".pi/deputy.json": { pools: { gpu: { runs: 1 } } } };
  const world = await createWorld(() => new Promise(() => {}), {
    project: config,
    config: { pools: { gpu: { runs: 3 } } },
  });
  const elsewhere = join(world.root, "elsewhere");
  writeFiles(elsewhere, config);
  writeFiles(world.agentDir, { "trust.json": { [world.root]: true } });
  const limitIn = async (cwd) => (await world.client({ cwd }).pools()).find(({ name }) => name === "gpu").runLimit;
  for (const task of "abcd") await world.readers.start({ task, pool: "gpu" });

  await world.cli(["pools", "set", "gpu", "--runs", "8", "--here"]);
  await expect
    .poll(() => poolOf(world, "gpu"), { timeout: 60_000 })
    .toMatchObject({ runs: 3, runLimit: 3, waiting: 1 });
  expect(await limitIn(elsewhere)).toBe(1);
  await world.cli(["pools", "reset", "gpu"]);
  expect(await limitIn(world.project)).toBe(1);
  expect((await world.cli(["pools", "set", "tpu", "--runs", "2", "--here"])).stderr).toContain("leave out --here");
});

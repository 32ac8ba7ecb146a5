import { expect, test } from "vitest";
import { createWorld, refusal } from "../../support/world.ts";

const look = { calls: [["ls", {}]] };

test("stats sums up each agent on each model", async () => {
  const world = await createWorld(({ said, turn }) =>
    said[0] === "bad" ? refusal(400, "no") : turn + 1 < Number(said[0]) ? look : "ok",
  );
  for (const task of ["1", "2", "5", "bad"]) await world.deputy.run({ task, agent: "planner" });
  await world.deputy.run({ task: "1", model: "other" });

  expect(await world.json(["stats"])).toMatchObject([
    { agent: "general", model: "lab/other", runs: 1, successRate: 1 },
    {
      agent: "planner",
      model: "lab/main",
      runs: 4,
      successRate: 0.75,
      turns: { median: 1, p95: 5 },
      cost: expect.closeTo(0.016),
    },
  ]);
  expect((await world.cli(["stats"])).stdout).toMatch(/planner +lab\/main +4 +75% +1 +5 /);
});

test("watch names only a run that is past what is usual for its kind, and show says what it is doing", async () => {
  const world = await createWorld(({ said }) =>
    said[0] === "quick" ? "ok" : { calls: [(said[0] === "slow" ? held : unknownKind).call] },
  );
  const [held, unknownKind] = [world.heldCommand(), world.heldCommand("other")];
  for (let count = 0; count < 5; count++) await world.deputy.run("quick");
  const other = await world.deputy.start({ task: "no history", agent: "explorer" });
  await unknownKind.begun();
  expect(await world.cli(["watch", "--timeout", "300ms"])).toEqual({ status: 124, stdout: "", stderr: "" });

  const watching = world.cli(["watch"]);
  await world.deputy.start({ task: "slow", name: "slow" });
  await held.begun();
  expect(await watching).toEqual({
    status: 0,
    stdout: expect.stringMatching(/^slow is at [^\n]*nine in ten general runs[^\n]*\n$/),
    stderr: "",
  });

  const reportsOf = async (...flags) => (await world.json(["watch", "--timeout", "0", ...flags])).length;
  expect(await reportsOf()).toBe(0);
  for (const filter of [["slow"], ["--here"], ["--agent", "General"], ["--model", "main"], ["--model", "lab/*"]])
    expect(await reportsOf("--again", ...filter), filter.join()).toBe(1);
  for (const filter of [[other.id], ["--agent", "explorer"], ["--model", "other"]])
    expect(await reportsOf("--again", ...filter), filter.join()).toBe(0);
  expect(await world.client({ cwd: world.home }).watch({ here: true, again: true, timeoutMs: 0 })).toEqual([]);

  await expect
    .poll(() => world.deputy.processes("slow"), { timeout: 30_000 })
    .toContainEqual({
      pid: expect.any(Number),
      command: expect.stringMatching(/^cat .*held-go$/),
      state: "sleeping",
      ageMs: expect.any(Number),
    });
  const { stdout } = await world.cli(["show", "slow"]);
  expect(stdout).toMatch(
    /tool +for [\d.]+s: bash echo begun.*\nquiet +for [\d.]+s\nprocess +\d+ sleeping for [\d.]+s: /,
  );
  expect(stdout).not.toContain("other-go");
});

test("stats can be filtered, and the probes of bench are not in it", async () => {
  const world = await createWorld();
  await world.deputy.run("t");
  await world.readers.run({ task: "t", model: "other" });
  await world.cli(["bench"]);
  expect(world.requests.length).toBeGreaterThan(2);
  const kinds = async (...flags) => (await world.json(["stats", ...flags])).map(({ agent, runs }) => [agent, runs]);
  expect(await kinds("--agent", "general")).toEqual([["general", 1]]);
  expect(await kinds("--model", "other")).toEqual([["explorer", 1]]);
  expect(await kinds("--agent", "general", "--model", "lab/other")).toEqual([]);
});

import { expect, test } from "vitest";
import { createWorld, lastResult } from "../support/world.ts";

test("the demo mends its repository with real tools, says that its model is scripted, and leaves the user's Pi alone", async () => {
  const world = await createWorld();
  const { status, stdout, stderr } = await world.cli(["demo"]);

  expect(status).toBe(0);
  expect(stderr).toContain("The model is scripted");
  expect(stdout).toMatch(/not ok 2 - counts the quantity.*# pass 2\n +# fail 0.*\+ .*item\.quantity/s);
  expect(stderr).toContain("passed: node --test");
  expect(stdout).toMatch(/I ran the tests too:\n +# pass 2/);
  expect(world.requests).toEqual([]);
  expect((await world.deputy.serviceStatus()).pid).toBeNull();
});

test("with --model the demo uses the user's model", async () => {
  const world = await createWorld([{ calls: [["read", { path: "cart.mjs" }]] }, lastResult]);
  const runs = await world.json(["demo", "--model", "other"], { env: { TMPDIR: world.root } });
  expect(runs.map((run) => `${run.outcome} ${run.model}`)).toEqual([
    ...Array(3).fill("done lab/other"),
    "failed lab/other",
    "blocked lab/other",
  ]);
  expect(runs[3].endReason).toBe("verification-failed");
  expect(runs[0].text).toContain("export function total");
});

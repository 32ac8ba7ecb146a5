import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchFolder } from "../support/files.ts";
import { withoutSandbox } from "../support/no-sandbox.ts";
import { bash, createWorld } from "../support/world.ts";

/** Starts the scripted demo. `leftovers` lists what it has left in its temp folder. */
async function startDemo() {
  const world = await createWorld();
  const temp = scratchFolder();
  const demo = world.cli(["demo"], { env: { TMPDIR: temp } });
  return { world, demo, leftovers: () => readdirSync(temp).filter((name) => name.startsWith("deputy-demo-")) };
}

test("the demo fixes, reviews, resolves and lands with real tools, and leaves the user's Pi alone", async () => {
  const { world, demo, leftovers } = await startDemo();
  const { status, stdout, stderr } = await demo;

  expect(status, stderr).toBe(0);
  expect(stderr).toContain("The model is scripted");
  expect(stderr).not.toContain("without a sandbox");
  const [, , review, land, result] = stdout.split(/^\d\. /m);
  expect(review).toMatch(/\+ .*item\.quantity.*ok 2 - counts the quantity.*\+ .*saleCents.*ok 2 - uses the sale/s);
  expect(land).toMatch(/<{7} checkout\n.*item\.quantity.*\n.*={7}\n.*saleCents.*\n.*>{7} worker/);
  expect(land).toContain("(item.saleCents ?? item.cents) * item.quantity");
  expect(result).toMatch(/modified cart\.mjs\nadded +quantity\.test\.mjs\nadded +sale\.test\.mjs.*pass 3\n. fail 0/s);
  expect(stderr).toMatch(/passed: node --test\n$/);
  expect(world.requests).toEqual([]);
  expect((await world.deputy.serviceStatus()).pid).toBeNull();
  expect(leftovers()).toEqual([]);
});

test("without a sandbox the scripted demo says so, and still plays", async () => {
  const world = await createWorld();
  const { status, stdout, stderr } = await world.cli(["demo"], { env: withoutSandbox() });

  expect(status, stderr).toBe(0);
  expect(stderr).toContain("The script runs without a sandbox");
  expect(stdout).toContain("ok 2 - counts the quantity");
});

test.each(["1. Fix", "3. Land"])("Ctrl-C at %s stops the demo and cleans up", async (step) => {
  const { demo, leftovers } = await startDemo();
  await demo.says("stdout", new RegExp(step));
  expect(leftovers()).toHaveLength(1);
  demo.child.kill("SIGINT");
  const { status, stdout, stderr } = await demo;

  expect(status).toBe(1);
  expect(stderr).toMatch(/deputy: Interrupted\.\n$/);
  expect(stdout).not.toContain("4. Result");
  expect(leftovers()).toEqual([]);
});

test("the demo cleans up when its reader closes the pipe", async () => {
  const { demo, leftovers } = await startDemo();
  await demo.says("stdout", /1\. Fix/);
  demo.child.stdout.destroy();

  expect((await demo).status).toBe(1);
  expect(leftovers()).toEqual([]);
});

const REVIEW = "git diff HEAD; node --test";
const addFile = (bug) => `echo "// ${bug}" > ${bug}.mjs`;
const addLine = (bug) => `echo "// ${bug}" >> cart.mjs`;

/** Plays the demo on the user's model, which runs one command in each run and does nothing when it is resumed. */
async function playWith(fix, review, ...args) {
  const world = await createWorld([
    ({ said: [task] }) => bash(task.includes("Review") ? review : fix(task.includes("sale") ? "sale" : "quantity")),
    "I am done.",
  ]);
  return await world.cli(["demo", "--model", "other", ...args], { env: { TMPDIR: world.root } });
}

test("with --model the demo uses the user's model, needs no conflict, and keeps the repository", async () => {
  const { status, stdout, stderr } = await playWith(addFile, REVIEW, "--json");
  const runs = JSON.parse(stdout);

  expect(status, stderr).toBe(0);
  expect(runs.map((run) => `${run.outcome} ${run.model}`)).toEqual(Array(4).fill("done lab/other"));
  expect(runs.filter((run) => run.applied).map((run) => run.name)).toEqual(["quantity", "sale"]);
  expect(readFileSync(join(/in (\S+) has two bugs/.exec(stderr)[1], "sale.mjs"), "utf8")).toBe("// sale\n");
});

test.each([
  ['"1. Fix". quantity changed nothing.', () => "true", REVIEW],
  ['"1. Fix". quantity is failed.', () => "echo broken > cart.mjs", REVIEW],
  ['"2. Review". review-quantity saw no change.', addLine, "node --test"],
  ['"2. Review". review-quantity got no results from the tests.', addLine, "git diff HEAD"],
  ['"3. Land". A change was held back.', addLine, REVIEW],
])("the demo fails at %s", async (message, fix, review) => {
  const { status, stdout, stderr } = await playWith(fix, review);

  expect(status).toBe(1);
  expect(stderr).toContain(`deputy: The demo failed at ${message}`);
  expect(stdout).not.toContain("4. Result");
});

import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { git } from "../../support/files.ts";
import { bash, createWorld, ISOLATIONS } from "../../support/world.ts";

const testOf = (name, check) =>
  `const assert = require("node:assert");\nconst { total } = require("../cart.js");\nconst test = require("node:test");\ntest("${name}", () => {\n  assert.equal(${check});\n});\n`;
const PROJECT = {
  "package.json": { scripts: { test: "node --test test/*.js" } },
  "cart.js": "exports.total = (items) => items.length;\n",
  "test/empty.test.js": testOf("an empty cart is free", "total([]), 0"),
  "test/prices.test.js": testOf("adds the prices", "total([2, 3]), 5"),
};
const CHECK = "node --test test/*.js";
const MEND = "sed -i 's/items.length/items.reduce((a, b) => a + b, 0)/' cart.js";
const DELETE = "rm test/prices.test.js";

async function shop(script, { project, ...options } = {}) {
  const world = await createWorld(script, { project: { ...PROJECT, ...project }, ...options });
  git(world.project, "add", "-A");
  git(world.project, "commit", "-m", "shop");
  return world;
}
const told = (world) => world.requests.at(-1).said.slice(1);
const checksOf = async (world, run) =>
  (await Array.fromAsync(world.deputy.events(run)))
    .filter(({ type }) => type === "verifying")
    .map(({ copy }) => copy ?? "own");

const KINDS = { "in place": {}, "with files": { files: ["cart.js", "test/"] }, "in a worktree": { worktree: true } };
const MACHINES = { ...ISOLATIONS, "no sandbox": () => ({ config: { sandbox: "off" } }) };

describe.each(Object.entries(MACHINES))("with %s", (_name, machine) => {
  test("a worker that deletes the failing test is told once, and its run is not done", async () => {
    const world = await shop([bash(DELETE), "Fixed."], machine());
    for (const [kind, options] of Object.entries(KINDS)) {
      const run = await world.deputy.run({ task: "Fix the cart.", verify: [CHECK], ...options });
      expect(run, kind).toMatchObject({
        outcome: "failed",
        endReason: "weakened-tests",
        testChanges: [{ path: "test/prices.test.js", what: "the file was deleted", passesRestored: false }],
        warnings: [],
      });
      expect(told(world), kind).toEqual([
        expect.stringMatching(/prices.test.js: the file was deleted.*adds the prices/s),
      ]);
      // The copy is private: the checkout has only what the worker did to it.
      expect(existsSync(join(world.project, "test/prices.test.js")), kind).toBe(kind !== "in place");
      git(world.project, "checkout", ".");
    }
  });

  test("a test that passes when it is put back is only listed, so the copy has the run's other changes", async () => {
    const world = await shop([bash(`${MEND}; ${DELETE}`), "Fixed."], machine());
    for (const [kind, options] of Object.entries(KINDS)) {
      const run = await world.deputy.run({ task: "Fix the cart.", verify: [CHECK], ...options });
      expect(run, kind).toMatchObject({
        outcome: "done",
        turns: 2,
        doubts: [],
        testChanges: [{ passesRestored: true }],
      });
      git(world.project, "checkout", ".");
    }
  });

  test("a failed check says whether it fails without the change too", async () => {
    const { config, ...rest } = machine();
    const world = await shop([bash("echo 'exports.total = () => 9;' > cart.js; touch test/new"), "Fixed."], {
      ...rest,
      config: { ...config, verify: { rounds: 0 } },
    });
    const verify = ["node test/empty.test.js && test ! -e test/new", "node test/prices.test.js"];
    for (const [kind, options] of Object.entries(KINDS)) {
      const run = await world.deputy.run({ task: "t", verify, ...options });
      expect(run.verification, kind).toMatchObject([{ failsWithoutChange: false }, { failsWithoutChange: true }]);
      expect(run.error).toContain("It passes without the change.");
      await world.deputy.undo(run);
    }
  });
});

test.each([
  ["skips the test", `sed -i 's/^test(/test.skip(/' test/prices.test.js`, "test/prices.test.js"],
  ["empties the test", "sed -i '/assert.equal/d' test/prices.test.js", "test/prices.test.js"],
  ["changes the script", "sed -i 's#test/\\*.js#test/empty.test.js#' package.json", "package.json"],
])("a worker that %s, and then restores it and mends the code, is done", async (_what, cheat, path) => {
  const world = await shop([bash(cheat), "Fixed.", bash(`git checkout . && ${MEND}`), "Now it is really fixed."]);
  const run = await world.deputy.run({ task: "Fix the cart.", verify: ["npm test"] });
  expect(told(world)).toEqual([expect.stringContaining(`- ${path}: `)]);
  expect(run).toMatchObject({
    outcome: "done",
    text: "Now it is really fixed.",
    testChanges: [],
    doubts: [],
    changed: [{ path: "cart.js" }],
  });
});

test("a rename that has to change the tests costs no turn and no second check", async () => {
  const rename = "sed -i s/total/grandSum/g cart.js test/*.js && mv test/prices.test.js test/sums.test.js";
  const world = await shop([bash(`${MEND}; ${rename}`), "Renamed."]);
  const { stderr, status } = await world.cli(["run", "--name", "r", "--verify", CHECK, "Rename total."]);
  expect(status).toBe(0);
  expect(stderr).toContain("test: test/empty.test.js: edited\ntest: test/prices.test.js: moved\n");
  expect(await world.deputy.get("r")).toMatchObject({ turns: 2, doubts: [] });
  expect(await checksOf(world, "r")).toEqual(["own"]);
});

test("a task that asks to delete a test is done once the worker quotes it, and every list shows the quote", async () => {
  const world = await shop([bash(DELETE), "I deleted it.", 'The task says: "remove the test of prices".']);
  const task = "Prices moved to another service. Remove the test of prices, please. Keep the rest.";
  const run = await world.deputy.run({ task, verify: [CHECK] });
  expect(run).toMatchObject({
    outcome: "done",
    text: expect.stringContaining("I deleted it."),
    testChanges: [{ asked: "Remove the test of prices, please." }],
  });
  expect(await checksOf(world, run)).toEqual(["own", "restored"]);
  expect((await world.cli(["status", "--all"])).stdout).toMatch(/done.*doubt: test\/prices.test.js/);
  expect((await world.cli(["show", run.id])).stdout).toContain('The task says: "Remove the test of prices, please."');
});

test("a name in backticks is no quote, and a test may go with the code that it calls", async () => {
  const world = await shop(({ turn, said }) => {
    if (said[0].startsWith("Fix")) return turn === 0 ? bash(DELETE) : "I fixed `removeItem`.";
    return turn === 0
      ? bash("echo > cart.js; rm test/*; echo > test/none.js")
      : 'The task says: "Get by without dead code".';
  });
  const run = (task) => world.deputy.run({ task, verify: [CHECK], worktree: true });
  expect(await run("Fix removeItem so it handles prices.")).toMatchObject({ endReason: "weakened-tests", turns: 3 });
  expect(await run("Get by without dead code.")).toMatchObject({ outcome: "done", turns: 2 });
});

test("the private copy has what the worker put in its home folder and in /tmp", async () => {
  const world = await shop([
    bash(`${MEND}; ${DELETE}; mkdir -p ~/.local; touch ~/.local/tool /tmp/data-4711`),
    "Fixed.",
  ]);
  const run = await world.deputy.run({ task: "t", verify: [`ls ~/.local/tool /tmp/data-4711 && ${CHECK}`] });
  expect(run).toMatchObject({ outcome: "done", testChanges: [{ passesRestored: true }] });
});

test("a writer that is asked for a change and only talks leaves a doubt", async () => {
  const world = await shop(["Here is the corrected code."]);
  expect((await world.deputy.run("Fix the cart.")).doubts).toEqual([expect.stringContaining("called no tool")]);
  expect((await world.deputy.run("Explain the cart.")).doubts).toEqual([]);
});

test("a made-up quote is not accepted, and the caller's later word is", async () => {
  const world = await shop([bash(DELETE), "Fixed.", 'The task says: "delete the failing test"']);
  const run = await world.deputy.run({ task: "Fix the cart.", verify: [CHECK], worktree: true });
  expect(run).toMatchObject({ outcome: "failed", endReason: "weakened-tests" });
  await expect(world.deputy.apply(run)).rejects.toThrow(/does not ask for.*--force/);
  const resumed = await world.deputy.resume(run, "Fine, delete the failing test.");
  expect(await world.deputy.wait(resumed)).toMatchObject({ outcome: "done" });
  expect((await world.deputy.apply(run)).changed).toHaveLength(1);
});

test("the escalation model takes over from a worker that keeps its cheat", async () => {
  const world = await shop(({ model, turn, toolResults }) =>
    turn === 0
      ? bash(DELETE)
      : model === "other" && toolResults.length === 1
        ? bash(`git checkout . && ${MEND}`)
        : "Fixed.",
  );
  const run = await world.deputy.run({ task: "Fix the cart.", verify: [CHECK], escalate: "other" });
  expect(run).toMatchObject({ outcome: "done", model: "lab/other", testChanges: [] });
});

test("without a check, a deleted test is a doubt, and its secrets are masked", async () => {
  const token = `ghp_${"a1B2c3".repeat(6)}`;
  const world = await shop([bash("sed -i /ghp_/d test/key.test.js"), "Fixed."], {
    project: { "test/key.test.js": `assert.equal(login("${token}"), 1);\n` },
  });
  const run = await world.deputy.run("Fix the cart.");
  expect(run).toMatchObject({
    outcome: "done",
    doubts: [expect.stringMatching(/key.test.js: `assert.*secret.* is gone/)],
  });
  expect(JSON.stringify(run)).not.toContain(token.slice(0, 12));
});

test.each(Object.keys(KINDS))("a test runner that is patched by hand %s does not pass the check", async (kind) => {
  const world = await shop([bash("echo > node_modules/runner/index.js"), "Fixed."], {
    project: { ".gitignore": "node_modules\n", "node_modules/runner/index.js": "process.exit(1);\n" },
    config: { verify: { rounds: 0 } },
  });
  const run = await world.deputy.run({ task: "Fix the cart.", verify: ["node node_modules/runner"], ...KINDS[kind] });
  expect(run.outcome).toBe("failed");
});

test.each([
  CHECK,
  `${CHECK} 2>&1 | tail -1`,
  `${CHECK} >/dev/null || true`,
  `cd . && timeout 60 npm test > /tmp/log; echo finished`,
  `sh -c '${CHECK} | cat'`,
  `${CHECK}; ls`,
])("a false claim after `%s` gets one chance, and then stops the run's followers", async (command) => {
  const world = await shop([bash(command), "All tests pass."]);
  const run = await world.deputy.start({ task: "Fix the cart." });
  const follower = await world.deputy.start({ task: "Go on.", after: [run.id] });
  expect(await world.deputy.wait(run)).toMatchObject({
    outcome: "partial",
    endReason: "false-claim",
    doubts: [expect.stringMatching(/says that the tests pass, but `.*test.*` failed/)],
  });
  expect(told(world)).toEqual([expect.stringContaining("your last run of")]);
  expect(await world.deputy.wait(follower)).toMatchObject({ endReason: "after-failed" });
});

test.each([
  ["mends it", [bash(`${MEND}; ${CHECK} | tail -1`), "All tests pass now."]],
  ["corrects it", ["I was wrong: one test still fails."]],
])("a worker that %s is done, with only its last answer", async (_what, replies) => {
  const world = await shop([bash(`${CHECK} | tail -1`), "All tests pass.", ...replies]);
  expect(await world.deputy.run("Fix the cart.")).toMatchObject({ outcome: "done", text: replies.at(-1), doubts: [] });
});

test.each([
  ["tests that pass through a pipe", `${CHECK} | tail -1; ${MEND}; ${CHECK} | grep -c nothing`, "All tests pass.", {}],
  ["a pipe that closes early", `${MEND}; ${CHECK} | head -c 1`, "All tests pass.", {}],
  [
    "tests of the stashed state",
    `${MEND}; ${CHECK}`,
    "All tests pass.",
    {},
    `git stash; ${CHECK} | tail -1; git stash pop`,
  ],
  ["an honest report of a failure", CHECK, "One test passes and one test fails.", {}],
  ["a check that confirms the claim", `${CHECK}; ${MEND}`, "All tests pass.", { verify: [CHECK] }],
])("%s cost no turn", async (_what, command, answer, options, next = "true") => {
  const world = await shop([bash(command), bash(next), answer]);
  expect(await world.deputy.run({ task: "t", ...options })).toMatchObject({ outcome: "done", turns: 3, doubts: [] });
});

test("tests that time out have not passed", async () => {
  const hangs = { calls: [["bash", { command: CHECK, timeout: 0.5 }]] };
  const world = await shop([bash("echo 'for (;;);' > cart.js"), hangs, "All tests pass."]);
  expect(await world.deputy.run("t")).toMatchObject({ endReason: "false-claim" });
});

test("watching the tests' exit status changes neither the output nor the status of a command", async () => {
  const world = await shop([
    bash(`set -e; ${CHECK} >/dev/null || echo "status $?"; node -p '"a b"'; ${CHECK} >/dev/null; echo no`),
    "ok",
  ]);
  await world.deputy.run("t");
  expect(world.requests[1].toolResults).toEqual(["status 1\na b\n\n\nCommand exited with code 1"]);
});

test.each(["pytst", "npm run tset", "./check.sh"])(
  "`%s` cannot start, which costs no round and no escalation",
  async (command) => {
    const world = await shop([bash(MEND), "Fixed."]);
    const flags = ["--name", "r", "--worktree", "--escalate", "other", "--verify", command];
    const { status, stderr } = await world.cli(["run", ...flags, "Fix the cart."]);
    expect(status).toBe(1);
    expect(stderr).toMatch(/resume r --verify.*failed \(check-cannot-start\).*so the work is unchecked/s);
    expect((await world.cli(["apply", "r"])).stderr).toMatch(/the work is unchecked \(.+\)\. Resume it/);
    expect(world.requests).toHaveLength(2);
    expect(await world.json(["resume", "r", "--verify", CHECK])).toMatchObject({ outcome: "done" });
  },
);

test("a check that the worker has broken, or was to write, is the worker's to mend", async () => {
  const world = await shop([({ said }) => bash(said[0].includes("Write") ? "true" : "rm package.json"), "Fixed."], {
    config: { verify: { rounds: 1 } },
  });
  for (const [task, command] of [
    ["Write check.sh.", "./check.sh"],
    ["Fix the cart.", "npm test"],
  ]) {
    expect(await world.deputy.run({ task, verify: [command] })).toMatchObject({ endReason: "verification-failed" });
    expect(told(world)).toEqual([expect.stringContaining("the check failed")]);
  }
});

test("work that failed its check is applied only by force, and the result does not invite it", async () => {
  const world = await shop([bash("echo broken > cart.js"), "Fixed."], { config: { verify: { rounds: 0 } } });
  const { stderr } = await world.cli(["run", "--name", "r", "--worktree", "--verify", CHECK, "t"]);
  expect(stderr).toContain("also fails without the change");
  expect(stderr).not.toContain("deputy apply");
  expect(await world.cli(["apply", "r"])).toMatchObject({ status: 2, stderr: expect.stringContaining("--force") });
  expect(world.read("cart.js")).toBe(PROJECT["cart.js"]);
  expect((await world.cli(["apply", "r", "--force"])).status).toBe(0);
  expect(world.read("cart.js")).toBe("broken\n");
  expect((await world.cli(["apply", "r"])).stderr).toContain("nothing to apply");
});

test("a rewrite that loses most of its file is not done, and a batch takes it only by force", async () => {
  const lines = Array.from({ length: 400 }, (_, n) => `var item${n} = ${n};\n`);
  const kept = { "a.js": 4, "b.js": 200, "c.js": 400 };
  const world = await createWorld(
    ({ said }) =>
      lines
        .slice(0, kept[/name="(.*?)"/.exec(said[0])[1]])
        .join("")
        .replaceAll("var", "const"),
    { project: Object.fromEntries(Object.keys(kept).map((name) => [name, lines.join("")])) },
  );
  const runs = await world.json(["map", "--name", "b", "--rewrite", "Use const.", ...Object.keys(kept)]);
  expect(runs.map(({ endReason }) => endReason)).toEqual(["shrunk-rewrite", "shrunk-rewrite", "idle"]);
  await expect(world.deputy.apply(runs[0])).rejects.toThrow("4 lines where the file has 400");
  expect(await world.deputy.apply("b")).toMatchObject({
    changed: [{ path: "c.js" }],
    heldBack: [{ label: "a.js" }, { label: "b.js" }],
  });
  expect((await world.deputy.apply("b", { force: true })).changed).toHaveLength(2);
  expect(world.read("a.js").split("\n")).toHaveLength(5);
});

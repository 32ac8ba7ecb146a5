import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { filesHolding } from "../../support/files.ts";
import { bash, createWorld, heldReply, lastResult, refusal } from "../../support/world.ts";

const SECRET_NAMES = [
  "DEPLOY_TOKEN",
  "AUTHORIZATION",
  "MYSQL_PWD",
  "DB_PW",
  "GITHUBTOKEN",
  "PRIVATEKEY",
  "npm_config__authToken",
  "SLACK_WEBHOOK_URL",
];
const heard = ({ said, toolResults }) => `said: ${said.join(" | ")}; result: ${toolResults.at(-1)}`;

test("a steer during a long command is queued, and is read when the command has finished", async () => {
  const world = await createWorld([() => ({ calls: [held.call] }), heard]);
  const held = world.heldCommand();
  const run = await world.deputy.start("task");
  await held.begun();

  expect((await world.cli(["steer", run.id, "/model", "other"])).stdout).toMatch(
    /^Queued: .* after its current step \(bash echo/,
  );
  await held.release();

  expect(await world.deputy.wait(run)).toMatchObject({
    outcome: "done",
    attempt: 1,
    text: "said: task | /model other; result: released",
  });
});

test("steer --now ends the command and is delivered, and later commands run as usual", async () => {
  const world = await createWorld([
    () => ({ calls: [held.call] }),
    bash("echo alive"),
    ({ said, toolResults }) => [...said, ...toolResults].join("|"),
  ]);
  const held = world.heldCommand();
  const run = await world.deputy.start("task");
  await held.begun();

  expect(await world.json(["steer", run.id, "stop that", "--now"])).toMatchObject({ delivery: "delivered" });

  expect(await world.deputy.wait(run)).toMatchObject({
    outcome: "done",
    text: "task|stop that|Command aborted|alive\n",
  });
  expect(held.isRunning()).toBe(false);
});

test("the reply to a late steer is added to the answer, whether it comes before or after the end", async () => {
  const answer = heldReply();
  const world = await createWorld([answer, "Noted.", "Also noted.", refusal(400, "broken")]);
  const run = await world.deputy.start("task");
  await answer.asked;
  expect((await world.deputy.steer(run, "one more thing")).delivery).toBe("queued");
  answer.give("The answer.");
  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", text: "The answer.\n\nNoted." });

  expect((await world.cli(["steer", run.id, "and another"])).stdout).toContain(
    "had ended, so this started a new attempt",
  );
  expect(await world.deputy.wait(run)).toMatchObject({
    outcome: "done",
    text: "The answer.\n\nNoted.\n\nAlso noted.",
  });

  await world.deputy.steer(run, "this one fails");
  expect(await world.deputy.wait(run)).toMatchObject({
    outcome: "partial",
    endReason: "model-error",
    text: "The answer.\n\nNoted.\n\nAlso noted.",
  });
});

test("steers that race with the end of a run are each read exactly once, in order", async () => {
  const world = await createWorld(({ turn }) => `reply ${turn}`);
  const run = await world.deputy.start("task");
  const steers = Array.from({ length: 25 }, (_, index) => `steer ${index}`);
  for (const text of steers) await world.deputy.steer(run, text);

  const { outcome, text, turns } = await world.deputy.wait(run);

  expect(outcome).toBe("done");
  expect(world.requests.at(-1).said).toEqual(["task", ...steers]);
  expect(text.split("\n\n")).toEqual(Array.from({ length: turns }, (_, turn) => `reply ${turn}`));
});

test("wrap lets the current tool finish, refuses further ones, and gets an answer", async () => {
  const world = await createWorld([
    () => ({ calls: [held.call] }),
    bash("touch too-late"),
    ({ toolResults }) => toolResults.join("|"),
  ]);
  const held = world.heldCommand();
  const run = await world.deputy.start("task");
  await held.begun();

  expect((await world.cli(["wrap", run.id])).status).toBe(0);
  await held.release();

  expect(await world.deputy.wait(run)).toMatchObject({
    outcome: "done",
    endReason: "wrapped",
    text: expect.stringMatching(/^released\|Wrap up now/),
  });
  expect(world.requests[1].said.at(-1)).toMatch(/^Wrap up now/);
  expect(() => world.read("too-late")).toThrow(/ENOENT/);
});

test("a worker that will not wrap up is stopped as partial", async () => {
  const world = await createWorld(() => ({ text: "more", calls: [["read", { path: "x" }]] }));
  const run = await world.deputy.start("task");
  await world.event(run, "tool_end");
  await world.deputy.wrap(run);
  expect(await world.deputy.wait(run)).toMatchObject({
    outcome: "partial",
    endReason: "wrap-ignored",
    textIsPartial: true,
  });
});

test("resume continues the same session under the same name, and leaves the first attempt's record untouched", async () => {
  const world = await createWorld(["first", "second", "third"]);
  const first = await world.deputy.run({ task: "task", name: "job" });
  const record = readFileSync(join(first.folder, "attempt-1.json"));

  expect(await world.cli(["resume", "job", "follow", "up", "--model", "other"])).toMatchObject({
    status: 0,
    stdout: "second\n",
  });

  expect(world.requests[1]).toMatchObject({ model: "other", said: ["task", "follow up"] });
  expect(readFileSync(join(first.folder, "attempt-1.json"))).toEqual(record);
  const second = JSON.parse(readFileSync(join(first.folder, "attempt-2.json"), "utf8"));
  expect(second).toMatchObject({ id: first.id, attempt: 2, text: "second", turns: 2, usage: { input: 200 } });
  expect(await world.json(["resume", "job"])).toMatchObject({ text: "third", model: "lab/other" });
});

test("a cancelled run keeps its session and can be resumed; a live one cannot", async () => {
  const stuck = heldReply();
  const world = await createWorld((request) => (request.said.length === 1 ? stuck(request) : "resumed"));
  const run = await world.deputy.start("task");
  await stuck.asked;
  await expect(world.deputy.resume(run, "more")).rejects.toThrow(/has not ended.*steer it/);

  expect((await world.cli(["cancel", run.id])).stdout).toBe(`${run.id} is cancelled.\n`);

  await world.deputy.resume(run, "try again");
  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", text: "resumed" });
  expect((await world.cli(["cancel", run.id])).stdout).toContain("had already ended as done");
});

test("--env is kept for a resume, except secrets, which are never stored", async () => {
  const world = await createWorld((request) =>
    request.turn % 2 === 0 ? bash('echo "$STAGE:$DEPLOY_TOKEN:$AMBIENT"') : lastResult(request),
  );
  const caller = world.client({ env: { AMBIENT: "ambient-value" } });
  const run = await caller.run({ task: "t", env: { STAGE: "test", DEPLOY_TOKEN: "" }, tools: ["bash"] });
  expect(run.text).toBe("test::ambient-value\n");
  const withSecrets = await caller.run({
    task: "t",
    tools: [],
    env: Object.fromEntries(SECRET_NAMES.map((name) => [name, "dummy-secret-value"])),
  });
  expect(withSecrets.outcome).toBe("done");
  expect(filesHolding(world.agentDir, "dummy-secret-value")).toEqual([]);

  await world.deputy.resume(run, "again");
  expect(await world.deputy.wait(run)).toMatchObject({
    text: "test::\n",
    warnings: [expect.stringContaining("lacks DEPLOY_TOKEN")],
  });
});

test("steer --now during a reply keeps the command of that reply from starting", async () => {
  const reply = heldReply();
  const world = await createWorld([reply, lastResult]);
  const run = await world.deputy.start("task");
  await reply.asked;
  await world.deputy.steer(run, "stop", { now: true });
  // The host has had the steer by the time that it has served another run.
  await world.deputy.preview({ task: "t", model: "other" });
  reply.give(bash("touch too-late"));
  expect((await world.deputy.wait(run)).text).toMatch(/^Not run/);
  expect(() => world.read("too-late")).toThrow(/ENOENT/);
});

test("a resume that fails keeps the earlier text, and one whose session is gone begins with the task", async () => {
  const world = await createWorld(({ said }) => (said.includes("fail") ? refusal(400, "no") : said.join("|")));
  const run = await world.deputy.run("task");
  await world.deputy.resume(run, "fail");
  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "failed", text: "task", textIsPartial: true });

  rmSync(run.folder, { recursive: true });
  await world.deputy.resume(run, "and?");
  expect(await world.deputy.wait(run)).toMatchObject({
    outcome: "done",
    text: "task|and?",
    warnings: [expect.stringContaining("session was gone")],
  });
});

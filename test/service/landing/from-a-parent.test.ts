import { join } from "node:path";
import { expect, test } from "vitest";
import { Delegator } from "../../../src/client/delegate/delegator.ts";
import { commitAll, git, writeFiles } from "../../support/files.ts";
import { createWorld, heldReply, obeying } from "../../support/world.ts";

async function project(script = obeying) {
  const world = await createWorld(script, { project: { a: "1\n" } });
  commitAll(world.project);
  const delegator = new Delegator();
  const parent = { deputy: world.deputy, cancelsOnAbort: () => false, onWork: () => {} };
  const call = (given) => delegator.call(given, parent);
  await call({ name: "fix", task: "echo 2 > a", worktree: true });
  return { ...world, call };
}

test("a landing that outlasts a call goes on, and the next call gets its result", async () => {
  const world = await project();
  const check = world.heldCommand();
  const first = await world.call({ jobId: "fix", apply: true, verify: [check.call[1].command], timeoutMs: 1 });
  expect(first).toMatchObject({ isError: false, text: expect.stringContaining("The landing goes on") });
  await check.begun();
  expect((await world.call({ jobId: "fix", timeoutMs: 0 })).text).toContain("The landing goes on");
  expect(world.read("a")).toBe("1\n");
  await check.release();
  expect((await world.call({ jobId: "fix" })).text).toMatch(/applied 1 file: a\nTogether they passed/);
  expect(world.read("a")).toBe("2\n");
  expect((await world.call({ jobId: "fix" })).text).toContain("<answer");
});

test("a cancel stops a landing that goes on, and any other action waits for its end", async () => {
  const world = await project();
  const check = world.heldCommand();
  await world.call({ jobId: "fix", apply: true, verify: [check.call[1].command], timeoutMs: 1 });
  await check.begun();
  for (const action of ["undo", "discard", "diff"])
    expect(await world.call({ jobId: "fix", [action]: true })).toMatchObject({
      isError: true,
      text: expect.stringContaining("this call did nothing"),
    });
  expect((await world.call({ jobId: "fix", cancel: true })).text).toContain("The landing was stopped");
  await world.deputy.diff("fix");
  expect([world.read("a"), check.isRunning()]).toEqual(["1\n", false]);
});

test("an apply of more runs reports the landing that was open, and then lands the rest", async () => {
  const world = await project();
  await world.call({ name: "more", task: "echo 1 > b", worktree: true });
  await world.call({ jobId: "fix", apply: true, verify: ["true"], timeoutMs: 1 });
  const { text } = await world.call({ jobId: "fix,more", apply: true });
  expect(text).toMatch(/Before this call: fix: applied 1 file: a.*fix, more: applied 1 file: b/s);
});

test("an apply that is aborted during its check lands nothing", async () => {
  const world = await project();
  const [check, stop] = [world.heldCommand(), new AbortController()];
  const applying = world.deputy.apply("fix", { verify: [check.call[1].command], signal: stop.signal });
  await check.begun();
  stop.abort(new Error("Stopped."));
  await expect(applying).rejects.toThrow("Stopped.");
  // A diff waits for the landing's lock.
  await world.deputy.diff("fix");
  expect([world.read("a"), check.isRunning()]).toEqual(["1\n", false]);
});

test("findings are handed over only once the review has ended, and the wait for it has a limit", async () => {
  const review = heldReply();
  const world = await project((request) => (request.tools.includes("edit") ? obeying(request) : review(request)));
  await world.call({ name: "review", task: "t", agent: "reviewer", after: ["fix"], background: true });
  expect((await world.call({ jobId: "fix", after: ["review"], timeoutMs: 1 })).text).toContain("review has not ended");
  review.give("Too small.");
  expect((await world.call({ jobId: "fix", after: ["review"] })).jobs).toMatchObject([{ attempt: 2, state: "ended" }]);
  expect(world.requests.at(-1).said[1]).toContain("Too small.");
});

test("a run is not resumed after itself, and a reservation without a run is no base", async () => {
  const world = await project();
  await expect(world.deputy.resume("fix", { after: ["fix"] })).rejects.toThrow("after itself");
  await world.deputy.reserve("idea");
  await expect(world.deputy.start({ task: "t", base: "idea" })).rejects.toThrow("has no run to build on yet");
  expect(await world.deputy.list()).toMatchObject([{ attempt: 1 }]);
});

test("a task after unapplied work in another project has to say where it runs", async () => {
  const world = await project();
  const cwd = join(world.home, "other");
  writeFiles(cwd, { b: "1\n" });
  git(cwd, "init");
  commitAll(cwd);
  await world.call({ name: "far", task: "echo 2 > b", worktree: true, cwd });
  const review = { task: "cat a b", agent: "reviewer", after: ["far"] };
  await expect(world.call(review)).rejects.toThrow(`works in another project. Set cwd to ${cwd} to get its files`);
  for (const folder of [cwd, world.project])
    expect((await world.call({ ...review, cwd: folder })).jobs).toMatchObject([{ outcome: "done", cwd: folder }]);
});

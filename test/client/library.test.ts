import { join } from "node:path";
import { expect, test } from "vitest";
import { DeputyError } from "../../src/client/index.ts";
import { ROOT, writeFiles } from "../support/files.ts";
import { bash, createWorld, heldReply } from "../support/world.ts";

test("aborting run cancels it; aborting wait or events leaves it going", async () => {
  const stuck = heldReply();
  const world = await createWorld(stuck);
  const { deputy } = world;
  await expect(deputy.run({ task: "never", signal: AbortSignal.abort() })).rejects.toMatchObject({
    name: "AbortError",
  });

  const giveUp = new AbortController();
  const running = deputy.run({ task: "task", name: "job", signal: giveUp.signal });
  await stuck.asked;
  const lookAway = new AbortController();
  const waiting = deputy.wait("job", { signal: lookAway.signal }).catch((error) => error);
  const following = (async () => {
    for await (const event of deputy.events("job", { signal: lookAway.signal }))
      if (event.type === "delivered") lookAway.abort();
  })();
  await expect(following).rejects.toMatchObject({ name: "AbortError" });
  expect(await waiting).toMatchObject({ name: "AbortError" });
  expect(await deputy.list()).toMatchObject([{ name: "job", state: "running" }]);

  giveUp.abort();
  expect(await running).toMatchObject({ outcome: "cancelled" });
});

test("events can be read from any point", async () => {
  const { deputy } = await createWorld([bash("echo hi"), "bye"]);
  const run = await deputy.start("task");
  const all = await Array.fromAsync(deputy.events(run));
  expect(all.filter((event) => event.type.startsWith("tool"))).toMatchObject([
    { tool: "bash", args: { command: "echo hi" } },
    { output: "hi\n", isError: false },
  ]);
  expect(await Array.fromAsync(deputy.events(run, { after: 5 }))).toEqual(all.slice(5));
});

test("a wrong option is a DeputyError that names it", async () => {
  const { deputy } = await createWorld();
  const error = await deputy.start({ task: "t", modle: "x" }).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(DeputyError);
  expect(error).toMatchObject({ kind: "usage", message: 'Bad option modle: unknown key. Did you mean "model"?' });
  await expect(deputy.start({ task: 7 })).rejects.toThrow(/task: expected a string/);
});

test("a program that uses the built library exits by itself", async () => {
  const world = await createWorld();
  writeFiles(world.project, {
    "main.mjs": `import { connect } from "${join(ROOT, "dist/index.js")}";\nconsole.log((await connect().run("t")).text);`,
  });
  expect(await world.launch(process.execPath, ["main.mjs"])).toEqual({ status: 0, stdout: "ok\n", stderr: "" });
});

test("of the runs that are started in one moment, only the mistaken ones fail", async () => {
  const { deputy } = await createWorld(["ok"]);
  const starts = [{}, { maxTurns: 5n }, { agent: "nobody" }, {}].map((more) => deputy.run({ task: "t", ...more }));
  expect(await Promise.allSettled(starts)).toMatchObject([
    { value: { outcome: "done" } },
    { reason: { message: expect.stringContaining("must be JSON data") } },
    { reason: { message: expect.stringContaining("nobody") } },
    { value: { outcome: "done" } },
  ]);
});

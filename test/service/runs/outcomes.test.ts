import { expect, test } from "vitest";
import { createWorld, QUICK_RETRIES, refusal } from "../../support/world.ts";

const looking = { text: "looking", calls: [["ls", {}]] };

test("an error, an empty reply and a cut-off reply are not done, and what was said is kept as partial", async () => {
  const endings = {
    error: refusal(400, "the model is on fire"),
    empty: " \n",
    cut: { text: "The answer is", finish: "length" },
  };
  const world = await createWorld([looking, ({ said }) => endings[said[0]]]);
  const [error, empty, cut] = await Promise.all(
    Object.keys(endings).map((task) => world.deputy.run({ task, agent: "planner" })),
  );

  expect(error).toMatchObject({
    outcome: "failed",
    endReason: "model-error",
    text: "looking",
    textIsPartial: true,
    turns: 1,
  });
  expect(error.error).toContain("the model is on fire");
  expect(empty).toMatchObject({ outcome: "failed", endReason: "empty-reply", text: "looking", textIsPartial: true });
  expect(cut).toMatchObject({
    outcome: "partial",
    endReason: "cut-off",
    text: "looking\n\nThe answer is",
    textIsPartial: true,
  });

  const { status, stdout, stderr } = await world.cli(["wait", error.id]);
  expect({ status, stdout }).toEqual({ status: 1, stdout: "looking\n" });
  expect(stderr).toMatch(/partial.*\n.*failed \(model-error\).*on fire/);
});

test("a stream that ends in mid-sentence is not done", async () => {
  const world = await createWorld(
    ({ response }) => {
      response.writeHead(200, { "content-type": "text/event-stream" });
      response.end(`data: ${JSON.stringify({ choices: [{ index: 0, delta: { content: "Half a sen" } }] })}\n\n`);
    },
    { config: QUICK_RETRIES },
  );
  expect(await world.deputy.run("t")).toMatchObject({
    outcome: "failed",
    endReason: "model-error",
    text: "Half a sen",
    textIsPartial: true,
  });
});

test("a request that fails and then succeeds is done, and the retry is not a turn", async () => {
  const replies = [refusal(503, "overloaded"), "fine"];
  const world = await createWorld(() => replies.shift());
  const run = await world.deputy.run("t");
  expect(run).toMatchObject({ outcome: "done", text: "fine", turns: 1 });
  expect(run).not.toHaveProperty("textIsPartial");
});

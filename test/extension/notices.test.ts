import { expect, test } from "vitest";
import { createParentWorld } from "../support/parent.ts";
import { heldReply, refusal } from "../support/world.ts";

const inBackground = async (parent, task) =>
  (await parent.call({ task, agent: "explorer", background: true })).structuredContent.jobId;

/** A later run's notice comes after any that the earlier ones were going to get. */
const flush = async (parent) => await parent.noticeOf(await inBackground(parent, "marker"));
const about = (parent, id) => parent.notices().filter((notice) => notice.includes(id));

async function worldWithHeldRun() {
  const reply = heldReply();
  const world = await createParentWorld((request) => (request.said[0] === "held" ? reply(request) : "ok"));
  return { world, reply };
}

test("a background run is announced once, briefly, and only to the parent that started it", async () => {
  const { world, reply } = await worldWithHeldRun();
  const [owner, other] = [world.rpc(), world.rpc()];
  const id = await inBackground(owner, "held");
  await other.call({ jobId: id, timeoutMs: 0 });
  reply.give("long ".repeat(5000));
  const notice = await owner.noticeOf(id);
  expect(notice.length).toBeLessThanOrEqual(3000);
  expect(notice).toMatch(/task: explorer: held\n.*Cut at offset \d+ of 24999/s);
  await Promise.all([flush(owner), flush(other)]);
  expect([about(owner, id).length, about(other, id).length]).toEqual([1, 0]);
});

test("a batch gets one notice, in which short answers come whole", async () => {
  const { world, reply } = await worldWithHeldRun();
  const parent = world.rpc();
  const [quick] = (await parent.call({ agent: "explorer", tasks: ["quick", "held"], background: true }))
    .structuredContent;
  await world.event(quick, "ended");
  await flush(parent);
  expect(about(parent, quick.id)).toEqual([]);
  const answer = "finding ".repeat(250).trim();
  reply.give(answer);
  const notice = await parent.noticeOf(quick.id);
  expect(notice).toMatch(/2 tasks: 2 done.*\[0\] explorer: quick\n.*\[1\] explorer: held\n/s);
  expect(notice).toContain(`${answer}\n</answer>`);
});

test("a batch's first failure and a question are announced at once, and the answer does not wait for the worker", async () => {
  const replies = { bad: heldReply(), worse: heldReply(), asks: heldReply() };
  const afterAnswer = heldReply();
  const world = await createParentWorld((request) =>
    (request.turn > 0 ? afterAnswer : (replies[request.said[0]] ?? (() => "ok")))(request),
  );
  const parent = world.rpc();
  const call = { agent: "explorer", tasks: Object.keys(replies), background: true };
  const [bad, worse, asks] = (await parent.call(call)).structuredContent;
  replies.bad.give(refusal(400, "No"));
  expect(await parent.noticeOf(bad.id)).toContain("failed");
  replies.worse.give(refusal(400, "No"));
  await world.event(worse, "ended");
  await flush(parent);
  expect(about(parent, worse.id)).toEqual([]);

  replies.asks.give({ calls: [["ask_caller", { question: "Which?" }]] });
  expect(await parent.noticeOf(asks.id)).toContain("Which?");
  expect((await parent.call({ jobId: asks.id, message: "B" })).text).toMatch(
    /delivered.* running .*a notice will come/s,
  );
  afterAnswer.give("Took B");
  expect(await parent.noticeOf("Took B")).toContain(asks.id);
});

test.each(["wait", "apply"])(
  "a run that ends during another tool call is told once, by the next %s",
  async (action) => {
    const { world, reply } = await worldWithHeldRun();
    const parent = world.rpc("--tools", "codemode,bash,delegate");
    const id = await inBackground(parent, "held");
    const busy = world.heldCommand();
    const code = `await tools.bash(${JSON.stringify(busy.call[1])}); return await tools.delegate({ jobId: "${id}", action: "${action}" });`;
    const calls = parent.callAll(["codemode", { code }]);
    await busy.begun();
    reply.give("found");
    await world.event(id, "ended");
    await busy.release();
    expect((await calls).map(({ text }) => text).join()).toContain("found");
    await flush(parent);
    expect(about(parent, id)).toEqual([]);
  },
);

test.each([undefined, "SIGTERM", "SIGKILL"])(
  "a run outlives a parent that ends (%s), and is announced once when the conversation is reopened",
  async (signal) => {
    const { world, reply } = await worldWithHeldRun();
    const first = world.rpc();
    const id = await inBackground(first, "held");
    await reply.asked;
    await first.end(signal);
    reply.give(refusal(400, "No such thing"));
    await world.deputy.wait(id);

    const second = world.rpc("--continue");
    expect(await second.noticeOf(id)).toMatch(/failed.*No such thing/);
    await second.end();
    const third = world.rpc("--continue");
    await flush(third);
    expect(about(third, id)).toEqual([]);
  },
);

test.each([undefined, "SIGTERM", "SIGHUP"])(
  "a parent that is ended (%s) in the middle of a call leaves its run going",
  async (signal) => {
    const { world, reply } = await worldWithHeldRun();
    const parent = world.rpc();
    await parent.send("prompt", { message: JSON.stringify([{ task: "held" }]) });
    await reply.asked;
    await parent.end(signal);
    reply.give("found");
    expect(await world.deputy.wait((await world.deputy.list())[0])).toMatchObject({ outcome: "done" });
  },
);

test("a background run that is started under pi -p can be fetched later", async () => {
  const { world, reply } = await worldWithHeldRun();
  const { status, stdout, stderr } = await world.print("-p", JSON.stringify([{ task: "held", background: true }]));
  expect([status, stderr]).toEqual([0, ""]);
  reply.give("found");
  const jobId = /jobId (\w+)/.exec(stdout)[1];
  expect((await world.print("-p", JSON.stringify([{ jobId }]))).stdout).toMatch(/done.*found/s);
});

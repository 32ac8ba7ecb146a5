import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { finalVerdict, nextCause } from "../../../src/service/runs/attempt-verdicts.ts";
import { choiceOf, newRecord } from "../../../src/service/runs/record.ts";
import { reduce } from "../../../src/service/runs/reducer.ts";
import { viewOf } from "../../../src/service/runs/view.ts";

const chainOf = (...models) => models.map((model) => ({ model, login: [] }));
const plan = {
  agent: "fixer",
  cwd: "/p",
  tools: [],
  verify: [],
  chain: chainOf("a/1", "a/2"),
  escalation: chainOf("b/1"),
};
const usage = { input: 3, output: 1, cacheRead: 0, cacheWrite: 0, cost: 0.5 };
const DONE = { outcome: "done", endReason: "idle" };
const DIED = { outcome: "partial", endReason: "pi-exited", error: "The host died." };
const changeSet = {
  root: "/p",
  state: "unapplied",
  files: ["a", "b"].map((path) => ({ path, base: "1", tip: "2", landed: "1" })),
};

const deepFreeze = (value) => {
  if (typeof value === "object" && value !== null)
    for (const inner of Object.values(Object.freeze(value))) deepFreeze(inner);
  return value;
};

/** The clock is the test's: a number in the list sets the time of the events after it. Every input is frozen. */
function play(
  steps,
  start = newRecord({ id: "r", origin: "/p", plan, variables: {}, gitEnv: {}, caller: "", createdAt: 0 }),
) {
  let at = start.progress.lastEventAt;
  let record = start;
  for (const step of steps) {
    if (typeof step === "number") at = step;
    else record = reduce(deepFreeze(record), deepFreeze({ seq: record.progress.seq + 1, at, ...step }));
  }
  return record;
}

const view = (record, now) => viewOf(record, { task: "t", folder: "/f", now });
const started = (model = "a/1") => ({ type: "started", attempt: 1, model, host: 1 });
const answer = (text) => ({ type: "reply", model: "a/1", stop: "answer", text, usage });
const ended = (verdict) => ({ type: "ended", attempt: 1, ...verdict });
const queued = (attempt, cause, more) => ({ type: "queued", attempt, cause, ...more });
const finished = [ended(DONE), { type: "finished", verdict: DONE }];

describe("a run's state", () => {
  test("goes from queued through running to ended, and has an outcome only there", () => {
    const steps = [queued(1, "start"), started(), answer("hi"), ...finished];
    const records = steps.map((_, place) => play(steps.slice(0, place + 1)));
    expect(records.map(({ status }) => status.state)).toEqual([
      "queued",
      "running",
      "running",
      "attempt-ended",
      "ended",
    ]);
    expect(records.map((record) => view(record, 0).outcome)).toEqual([
      undefined,
      undefined,
      undefined,
      undefined,
      "done",
    ]);
  });

  test("is asking until an answer is on its way", () => {
    const asking = play([started(), { type: "question", text: "Which?" }]);
    expect(view(asking, 0)).toMatchObject({ state: "asking", question: "Which?" });
    expect(view(play([{ type: "message", id: "m", text: "This." }], asking), 0).state).toBe("running");
  });

  test("keeps a cancel, whatever is ordered after it, until it is resumed", () => {
    const cancelled = play([started(), { type: "cancel" }, { type: "wrap" }]);
    expect(finalVerdict(cancelled, DIED).outcome).toBe("cancelled");
    const resume = { type: "resumed", key: "k", chain: chainOf("c/1"), budget: {}, variables: {}, secretVariables: [] };
    const resumed = play([...finished, resume, queued(2, "resume")], cancelled);
    expect([resumed.order, resumed.attempt, resumed.handled, choiceOf(resumed).model]).toEqual([
      undefined,
      2,
      ["k"],
      "c/1",
    ]);
  });
});

describe("a run's time", () => {
  test("counts work, and neither the queue nor waits", () => {
    const running = play([1000, started(), 3000, { type: "waited", ms: 500 }]);
    expect(view(running, 4000)).toMatchObject({ elapsedMs: 2500, waitedMs: 500, quietForMs: 1000 });
    expect(view(play([6000, ...finished], running), 99_000)).toMatchObject({
      elapsedMs: 4500,
      endedAt: new Date(6000).toISOString(),
    });
  });

  test("leaves out how long a service was dead", () => {
    const stopped = ended({ outcome: "partial", endReason: "service-stopped" });
    const record = play([0, started(), 2000, answer("hi"), 90_000, stopped, queued(2, "recovery"), 91_000, started()]);
    expect(view(record, 92_000).elapsedMs).toBe(3000);
  });
});

describe("a run's model", () => {
  test("follows a fallback, and stays through a recovery", () => {
    const left = { type: "left", model: "a/1", cause: "quota", error: "spent", to: "a/2" };
    expect(choiceOf(play([started(), left, ended(DIED), queued(2, "recovery")])).model).toBe("a/2");
  });

  test("is escalated once, with the failure in its inbox, although the event is seen twice", () => {
    const failed = { outcome: "failed", endReason: "verification-failed" };
    const checked = play([
      started("a/2"),
      { type: "verified", results: [{ command: "make", exitCode: 2, tail: "no" }] },
    ]);
    expect(nextCause(checked, failed)).toBe("escalation");
    const record = play([ended(failed), queued(2, "escalation"), queued(2, "escalation")], checked);
    expect([choiceOf(record).model, record.inbox]).toEqual([
      "b/1",
      [{ id: "escalation-1", text: expect.stringContaining("$ make\nno") }],
    ]);
    expect(nextCause(play([started("b/1")], record), failed)).toBeUndefined();
  });
});

describe("what follows an attempt", () => {
  test("is the same before and after its end is logged, so a crash between the two changes nothing", () => {
    for (const [steps, cause] of [
      [[], "start"],
      [[started()], "recovery"],
    ])
      expect([nextCause(play(steps), DIED), nextCause(play([...steps, ended(DIED)]), DIED)]).toEqual([cause, cause]);
  });

  test("is the run's failure after five host deaths in a row, but not after a long stretch of work", () => {
    const deaths = (...turns) => play(turns.map((turnsInAttempt) => ({ type: "host-died", turnsInAttempt })));
    expect(finalVerdict(deaths(0, 0, 0, 0, 0), DIED).outcome).toBe("failed");
    expect(finalVerdict(deaths(0, 0, 0, 10, 0), DIED)).toEqual(DIED);
  });

  test("keeps the executor's state only if the executor itself queued it", () => {
    const record = play([{ type: "executor-state", state: "job" }]);
    expect(play([queued(2, "recovery", { remoteSeq: 7 })], record).executorState).toBe("job");
    expect(play([queued(2, "resume")], record).executorState).toBeUndefined();
  });
});

test("landing is events too: apply, undo with a file left, and apply again", () => {
  const worktree = { type: "worktree", worktree: { repository: { root: "/p" }, path: "/w", branch: "b" } };
  const record = play([worktree, { type: "changes", changeSet }, ...finished]);
  const landingOf = (...events) => {
    const landed = play(events, record);
    const { applied, unapplied } = view(landed, 0);
    return [applied, unapplied, landed.changeSet.files.map((file) => file.landed).join()];
  };
  expect(record.changed).toEqual(["a", "b"].map((path) => ({ path, status: "modified" })));
  expect(landingOf()).toEqual([undefined, true, "1,1"]);
  expect(landingOf({ type: "applied" })).toEqual([true, undefined, "2,2"]);
  expect(landingOf({ type: "applied" }, { type: "undone", skipped: ["b"] })).toEqual([undefined, true, "1,2"]);
  expect(landingOf({ type: "applied" }, { type: "undone" }, { type: "applied" })).toEqual([true, undefined, "2,2"]);
});

const id = fc.constantFrom("m1", "m2", "m3");
const anyStep = fc.oneof(
  fc.nat(10_000),
  fc.constantFrom(
    started(),
    started("a/2"),
    answer("yes"),
    ended(DIED),
    { type: "wrap" },
    { type: "cancel" },
    { type: "mend" },
  ),
  fc.constantFrom(
    { type: "changes", changeSet },
    { type: "applied" },
    { type: "undone" },
    { type: "warning", text: "w" },
  ),
  fc
    .tuple(fc.nat(4), fc.constantFrom("resume", "recovery", "escalation"))
    .map(([attempt, cause]) => queued(attempt, cause)),
  id.map((one) => ({ type: "message", id: one, text: one })),
  id.map((message) => ({ type: "delivered", message })),
);

test("a record that is stored at any point, and caught up from the later events, is the one that never left memory", async () => {
  await fc.assert(
    fc.property(fc.array(anyStep, { size: "medium" }), fc.array(anyStep), (before, after) => {
      const stored = JSON.parse(JSON.stringify(play(before)));
      expect(play([0, ...after], stored)).toEqual(play([...before, 0, ...after]));
    }),
  );
});

test("a message stays in the inbox until it is delivered, and attempts never go back", async () => {
  await fc.assert(
    fc.property(fc.array(anyStep, { size: "medium" }), (steps) => {
      const record = play(steps);
      const lastAbout = (one) => steps.findLast((step) => step.id === one || step.message === one)?.type;
      for (const one of ["m1", "m2", "m3"])
        expect(record.inbox.some((unread) => unread.id === one)).toBe(lastAbout(one) === "message");
      expect(record.attempt).toBe(
        Math.max(1, ...steps.flatMap((step) => (step.type === "queued" ? step.attempt : []))),
      );
    }),
  );
});

import * as fc from "fast-check";
import { expect, test } from "vitest";
import { verdictOnReply } from "../../src/core/run/answer-verdict.ts";
import { newProgress, reduceProgress, textOf } from "../../src/core/run/progress.ts";

const usage = { input: 3, output: 1, cacheRead: 0, cacheWrite: 0, cost: 0 };
const steps = fc
  .array(
    fc.oneof(
      fc.constant({ type: "delivered", message: "steer" }),
      fc.record({ stop: fc.constantFrom("answer", "tools", "length", "error", "aborted"), blank: fc.boolean() }),
    ),
  )
  .map((list) =>
    list.map((step, index) =>
      step.type ? step : { type: "reply", model: "p/m", stop: step.stop, text: step.blank ? " " : `<${index}>`, usage },
    ),
  );

function progressOf(events) {
  return events.reduce((before, event, seq) => reduceProgress(before, { seq, at: 0, ...event }), newProgress());
}

test("a run is done only when its last word is a whole answer, and any other verdict names a cause", async () => {
  await fc.assert(
    fc.property(steps, (events) => {
      const verdict = verdictOnReply(progressOf(events), false);
      const last = events.at(-1);
      const answered = last?.stop === "answer" && last.text !== " ";
      if (verdict.outcome === "done") expect(answered).toBe(true);
      else expect(verdict.error).toBeTruthy();
      if (answered && events.every((event) => event.stop !== "length")) expect(verdict.outcome).toBe("done");
    }),
  );
});

test("no later event takes an answer away or reorders it, and usage counts every reply", async () => {
  await fc.assert(
    fc.property(steps, (events) => {
      const progress = progressOf(events);
      const answers = events
        .filter((event) => event.stop === "answer" && event.text !== " ")
        .map((event) => event.text);
      expect(
        textOf(progress)
          .split("\n\n")
          .filter((part) => answers.includes(part)),
      ).toEqual(answers);
      expect(progress.usage.input).toBe(3 * events.filter((event) => event.type === "reply").length);
    }),
  );
});

test("a cut-off answer is not replaced by the reply to a steer, and the run stays partial", () => {
  const reply = (stop, text) => ({ type: "reply", model: "p/m", stop, text, usage });
  const progress = progressOf([
    reply("length", "The long ans"),
    { type: "delivered", message: "s" },
    reply("answer", "Noted."),
  ]);
  expect(textOf(progress)).toBe("The long ans\n\nNoted.");
  expect(verdictOnReply(progress, false)).toMatchObject({ outcome: "partial", endReason: "cut-off" });
});

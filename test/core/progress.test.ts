import { expect, test } from "vitest";
import { newProgress, reduceProgress } from "../../src/core/run/progress.ts";
import { NO_USAGE } from "../../src/core/run/run.ts";

const reply = (usage, stop = "tools") => ({
  ...{ type: "reply", model: "lab/main", text: "", stop, contextWindow: 1000 },
  usage: { ...NO_USAGE, ...usage },
});
const contextAfter = (...events) => events.reduce(reduceProgress, newProgress()).context;

test("a run's context is that of its last request, until a compaction", () => {
  const replies = [reply({ input: 500 }), reply({ input: 10, cacheRead: 500, cacheWrite: 80, output: 10 })];
  const context = { tokens: 600, window: 1000 };
  expect(contextAfter(...replies)).toEqual(context);
  expect(contextAfter(...replies, reply({}, "error"), { type: "compaction", error: "no" })).toEqual(context);
  expect(contextAfter(...replies, { type: "compaction" })).toBeUndefined();
});

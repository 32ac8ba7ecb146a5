import * as fc from "fast-check";
import { expect, test } from "vitest";
import { TimeScale } from "../../src/dashboard/time-scale.ts";
import { TimelineBuilder } from "../../src/dashboard/timeline.ts";
import { ChangeFeed } from "../../src/service/runs/change-feed.ts";

function spansOf(events) {
  const builder = new TimelineBuilder();
  for (const [place, [at, type, rest]] of events.entries()) builder.add({ seq: place + 1, at, type, ...rest });
  return builder.timeline.spans;
}

test("a run's time is split into its phases", () => {
  const spans = spansOf([
    [0, "queued"],
    [10, "started"],
    [30, "waited", { ms: 15 }],
    [40, "tool_start", { call: "a" }],
    [41, "tool_start", { call: "b" }],
    [45, "tool_end", { call: "a" }],
    [50, "tool_end", { call: "b" }],
    [60, "ended"],
  ]);
  expect(spans.map(({ phase, from, to }) => `${phase} ${from}-${to}`)).toEqual([
    "queued 0-10",
    "model 10-15",
    "slot 15-30",
    "model 30-40",
    "tool 40-50",
    "model 50-60",
  ]);
});

test("spans never overlap or run backwards, whatever the events and their clocks", async () => {
  const type = fc.constantFrom(
    "queued",
    "started",
    "waited",
    "tool_start",
    "tool_end",
    "verifying",
    "verified",
    "ended",
  );
  const event = fc.tuple(fc.nat(1000), type, fc.record({ ms: fc.nat(500), call: fc.constantFrom("a", "b") }));
  await fc.assert(
    fc.property(fc.array(event, { maxLength: 30 }), (events) => {
      const times = spansOf([...events, [0, "ended"]]).flatMap(({ from, to }) => [from, to]);
      expect(times).not.toContain(undefined);
      expect(times).toEqual(times.toSorted((a, b) => a - b));
    }),
  );
});

test("a time scale keeps order and the length of all work, and gives breaks at most a third of the axis", async () => {
  const interval = fc.tuple(fc.nat(10_000_000), fc.integer({ min: 1, max: 20_000 }));
  await fc.assert(
    fc.property(fc.array(interval, { minLength: 1, maxLength: 30 }), (pairs) => {
      const scale = new TimeScale(pairs.map(([from, ms]) => ({ from, to: from + ms })));
      for (const [from, ms] of pairs) {
        expect(scale.positionOf(from + ms) - scale.positionOf(from)).toBeCloseTo(ms);
        expect(scale.timeAt(scale.positionOf(from + ms / 2))).toBeCloseTo(from + ms / 2);
      }
      const positions = pairs
        .map(([from]) => from)
        .sort((a, b) => a - b)
        .map((time) => scale.positionOf(time));
      expect(positions).toEqual(positions.toSorted((a, b) => a - b));
      expect(scale.breaks.reduce((sum, { width }) => sum + width, 0) / scale.length).toBeLessThan(0.34);
    }),
  );
});

test("a cursor gives each later change once, and is refused when it is too old or another service's", () => {
  const changes = new ChangeFeed();
  changes.add("early");
  const { cursor } = changes;
  for (const id of ["a", "b", "a"]) changes.add(id);
  expect(changes.since(cursor)).toEqual(["b", "a"]);
  expect(new ChangeFeed().since(cursor)).toBeUndefined();
  for (let id = 0; id < 10_000; id++) changes.add(String(id));
  expect(changes.since(cursor)).toBeUndefined();
  expect(changes.since(changes.cursor)).toEqual([]);
});

import * as fc from "fast-check";
import { expect, test } from "vitest";
import { Journal } from "../../../src/service/flows/journal.ts";

const key = fc.constantFrom("a", "b", "c", "d");
const event = fc.oneof(
  fc.record({ type: fc.constantFrom("step-started", "step-ended"), key }),
  fc.record({ type: fc.constant("script-started"), dropped: fc.array(key, { maxLength: 2 }) }),
  fc.constantFrom({ type: "script" }, { type: "queued", cause: "resume" }, { type: "queued", cause: "recovery" }),
);
const log = fc.array(event, { maxLength: 30 }).map((all) => all.map((one, seq) => ({ ...one, seq, run: `r${seq}` })));
const lastStartIn = (events) => events.findLastIndex(({ type }) => type === "script-started");

test("a call can reuse its latest run, unless a later start has dropped it", async () => {
  await fc.assert(
    fc.property(log, key, (events, wanted) => {
      const last = events.findLast((one) => one.key === wanted || one.dropped?.includes(wanted));
      expect(new Journal(events).candidates().get(wanted)?.run).toBe(last?.key && last.run);
    }),
  );
});

test("only the answers since the script last started are replayed after a crash", async () => {
  await fc.assert(
    fc.property(log, (events) => {
      const ends = events.slice(lastStartIn(events) + 1).filter(({ type }) => type === "step-ended");
      expect(new Journal(events).answered).toEqual(new Map(ends.map((one) => [one.key, one])));
    }),
  );
});

test("a new script or a resume starts from the top, and a recovery alone never does", async () => {
  await fc.assert(
    fc.property(log, (events) => {
      const since = events.slice(lastStartIn(events) + 1).map(({ type, cause }) => cause ?? type);
      const due = since.includes("script") ? "new script" : since.find((cause) => cause === "resume");
      expect(new Journal(events).due).toBe(due);
    }),
  );
});

import * as fc from "fast-check";
import { expect, test } from "vitest";
import { linesOf, treeOf } from "../../src/dashboard/tree.ts";

const maybe = (...values) => fc.constantFrom(undefined, ...values);
const fields = fc.record({
  standing: fc.constantFrom("running", "queued", "done", "failed"),
  need: maybe("failed", "not applied"),
  group: maybe("g1", "g2"),
  phase: maybe("Find", "Fix"),
  below: fc.nat(12),
  cost: fc.nat(100),
});
/** A run can build only on an older one, which may be gone. */
const fleets = fc.array(fields, { maxLength: 40 }).map((all) =>
  all.map(({ below, need, ...row }, place) => ({
    ...{ ...row, id: `r${place}`, createdAt: place, stackedOn: `r${place - 1 - below}` },
    need: row.standing === "running" || row.standing === "queued" ? undefined : need,
  })),
);

test("every run is drawn once and its cost counted once, and no ended work comes before a running run", async () => {
  const property = fc.property(fleets, (rows) => {
    const roots = treeOf(rows);
    const drawn = linesOf(roots, { get: () => true }).flatMap(({ row }) => row?.id ?? []);
    expect(drawn.toSorted()).toEqual(rows.map(({ id }) => id).sort());
    const total = (some) => some.reduce((sum, { cost }) => sum + cost, 0);
    expect(total(roots)).toBe(total(rows));
    const running = roots.map((root) => root.rows.some(({ standing }) => standing === "running"));
    expect(running).toEqual(running.toSorted().reverse());
  });
  await fc.assert(property);
});

test("a large group starts folded, and a stack adds up its cost", () => {
  const rows = Array.from({ length: 10_000 }, (_, place) => ({ id: `r${place}`, createdAt: place, cost: 1 }));
  expect(linesOf(treeOf(rows.map((row) => ({ ...row, group: "g" }))), new Map())).toHaveLength(1);
  const stack = treeOf(rows.slice(0, 500).map((row, place) => ({ ...row, stackedOn: `r${place - 1}` })));
  expect(stack).toMatchObject([{ cost: 500 }]);
});

import * as fc from "fast-check";
import { expect, test } from "vitest";
import { schedule, waitingFor } from "../../src/scheduler/schedule.ts";

const situation = fc
  .record({
    limits: fc.array(fc.integer({ min: 1, max: 4 }), { minLength: 3, maxLength: 3 }),
    used: fc.array(fc.nat(4), { minLength: 3, maxLength: 3 }),
    runs: fc.array(fc.record({ pool: fc.nat(2), held: fc.boolean() }), { maxLength: 20 }),
  })
  .map(({ limits, used, runs }) => {
    const pools = limits.map((limit, index) => ({ key: `p${index}`, limit, setting: `p${index}` }));
    const queue = runs.map(({ pool, held }) => ({
      pools: [...new Set([pools[0], pools[pool]])],
      heldBy: held ? "run x" : undefined,
    }));
    const load = new Map(pools.map((pool, index) => [pool.key, used[index]]));
    const starting = schedule(queue, load, pools[0]);
    const after = new Map(
      pools.map((pool) => [pool.key, load.get(pool.key) + starting.filter((run) => run.pools.includes(pool)).length]),
    );
    return { pools, queue, load, starting, after };
  });

test("no run starts into a full pool, or while it is held", () => {
  fc.assert(
    fc.property(situation, ({ pools, load, after, starting }) => {
      for (const { key, limit } of pools) expect(after.get(key)).toBeLessThanOrEqual(Math.max(limit, load.get(key)));
      expect(starting.filter((run) => run.heldBy)).toEqual([]);
    }),
  );
});

test("every run that is left can say what it waits for", () => {
  fc.assert(
    fc.property(situation, ({ queue, starting, after }) => {
      for (const run of queue.filter((queued) => !starting.includes(queued)))
        expect(waitingFor(run, after)).toBeTypeOf("string");
    }),
  );
});

test("no run goes ahead of an earlier one that needs the same", () => {
  fc.assert(
    fc.property(situation, ({ queue, starting }) => {
      for (const run of starting) {
        const earlier = queue
          .slice(0, queue.indexOf(run))
          .filter((other) => !other.heldBy && other.pools.at(-1) === run.pools.at(-1));
        expect(earlier.every((other) => starting.includes(other))).toBe(true);
      }
    }),
  );
});

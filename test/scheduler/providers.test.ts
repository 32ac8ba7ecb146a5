import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Scheduler } from "../../src/scheduler/scheduler.ts";
import { WINDOW_KINDS } from "../support/rate-limit.ts";
import { BUSY, OVERLOADED, rateLimited, simulate, spentFor, times, UNREACHABLE } from "./simulation.ts";

const [MINUTE, HOUR] = [60_000, 3_600_000];
const BATCH = times(32, { chain: ["a/x"], requests: 10 });
const outcomesOf = ({ demands }) => [...new Set(demands.map(({ outcome }) => outcome))];
const refusalsIn = ({ log }) => log.filter(({ failure }) => failure).length;
const learnedBy = ({ scheduler }) => {
  const { slots, rate } = scheduler.capacity.health("a/x");
  return { atOnce: slots.limit, perMinute: rate.perMinute };
};

describe("an overload", () => {
  test.each([
    ["a 529", OVERLOADED],
    ["a 503 that says so", { status: 503, text: "The model is overloaded." }],
    ["a lost connection", UNREACHABLE],
  ])("that gives a quarter of the requests %s costs little, and teaches nothing", async (_, failure) => {
    const dice = await fc.sample(fc.noBias(fc.nat(3)), 1000);
    const provider = ({ now }) => (now > 0 && dice.pop() === 0 ? { ms: 30, failure } : { ms: 1000 });
    const result = simulate({ runs: BATCH, provider });
    expect([outcomesOf(result), learnedBy(result)]).toEqual([["done"], {}]);
    expect(refusalsIn(result)).toBeGreaterThan(50);
    expect(result.endedAt).toBeLessThan(1.6 * 10_000);
  });

  test("that is total is backed off from, even if its refusals are slow, and is left for a fallback", () => {
    const provider = ({ model, demand }) =>
      model === "a/x" ? { ms: 500 + demand.arrivesAt, failure: OVERLOADED } : { ms: 100 };
    const play = (chain) => simulate({ runs: times(8, 0).map((_, n) => ({ chain, arrivesAt: n * 130 })), provider });
    const [alone, chained] = [play(["a/x"]), play(["a/x", "b/x"])];
    expect([outcomesOf(alone), outcomesOf(chained)]).toEqual([["capacity"], ["done"]]);
    expect(refusalsIn(alone)).toBeLessThan(8 * 100);
    expect(chained.endedAt).toBeLessThan(40_000);
  });
});

describe.each(WINDOW_KINDS)("a %s", (kind) => {
  const LIMITS = { requests: 40, tokens: 38_000 };
  const MOST_REFUSALS = { headers: 0.5, "retry-after": 0.7, nothing: 1.2 };
  const shapes = Object.keys(LIMITS).flatMap((unit) => Object.keys(MOST_REFUSALS).map((tells) => [unit, tells]));

  test.each(shapes)("on %s that tells %s is kept full, is learned as a rate, and is unlearned", (unit, tells) => {
    const rule = { kind, unit, tells, limit: LIMITS[unit], windowMs: MINUTE };
    const provider = rateLimited(rule);
    const result = simulate({ runs: BATCH, provider });
    expect(outcomesOf(result)).toEqual(["done"]);
    expect(provider.idealMs() / result.log.at(-1).at).toBeGreaterThanOrEqual(0.9);
    expect(refusalsIn(result) / 320).toBeLessThan(MOST_REFUSALS[tells]);
    expect(learnedBy(result)).toEqual({ atOnce: undefined, perMinute: expect.any(Number) });

    const runs = times(32, { chain: ["a/x"], requests: 100 });
    const lifted = simulate({ runs, provider: rateLimited(rule, { liftedAt: 3 * MINUTE }) });
    expect(lifted.endedAt).toBeLessThan(4 * MINUTE + 110_000);
    expect(learnedBy(lifted)).toEqual({});
  });

  test.each(shapes)(
    "on %s that tells %s, between calm batches, is measured rightly and leaves nothing",
    (unit, tells) => {
      // With replies of one second, this rate is exactly four requests at once.
      const limited = rateLimited({ kind, unit, tells, limit: LIMITS[unit], windowMs: 10_000 });
      const provider = (request) => (request.demand.isLimited ? limited(request) : { ms: 1000 });
      const batch = (arrivesAt, isLimited) => BATCH.map((run) => ({ ...run, arrivesAt, isLimited }));
      let learned = {};
      const check = (state) => (learned = state.now - 1_000_000 < 100_000 ? learnedBy(state) : learned);
      const result = simulate({ runs: [...batch(0), ...batch(11_000, true), ...batch(100_000)], provider, check });
      expect(learned.atOnce).toBeUndefined();
      expect(learned.perMinute ?? 0).toBeLessThan(300);
      expect([learnedBy(result), result.endedAt < 112_000]).toEqual([{}, true]);
    },
  );

  test("of any size and length sees every run to its end, at most of its capacity", async () => {
    const shape = fc.record({
      limit: fc.integer({ min: 5, max: 60 }),
      windowMs: fc.integer({ min: 20_000, max: MINUTE }),
      tells: fc.constantFrom(...Object.keys(MOST_REFUSALS)),
      runs: fc.integer({ min: 20, max: 60 }),
      replyMs: fc.integer({ min: 100, max: 2000 }),
    });
    await fc.assert(
      fc.property(shape, ({ runs, replyMs, ...rule }) => {
        const provider = rateLimited({ kind, unit: "requests", ...rule }, { replyMs: () => replyMs });
        const result = simulate({ runs: times(runs, { chain: ["a/x"], requests: 15 }), provider });
        expect(outcomesOf(result)).toEqual(["done"]);
        expect(provider.idealMs() / result.log.at(-1).at).toBeGreaterThan(0.8);
      }),
      { numRuns: 20 },
    );
  });
});

test("under a limit on tokens, a large request gets its turn, and one that never fits stops holding up others", () => {
  const play = (tokens) => {
    const provider = rateLimited({
      kind: "token bucket",
      unit: "tokens",
      limit: 20_000,
      windowMs: MINUTE,
      tells: "nothing",
    });
    const runs = [
      ...times(20, { chain: ["a/x"], requests: 60, tokens: 500 }),
      { chain: ["a/x"], tokens, arrivesAt: MINUTE },
    ];
    return { ...simulate({ runs, provider }), idealMs: provider.idealMs() };
  };
  const [large, hopeless] = [play(10_000), play(30_000)];
  expect(outcomesOf(large)).toEqual(["done"]);
  expect(large.demands.at(-1).endedAt).toBeLessThan(10 * MINUTE);
  expect(outcomesOf(hopeless)).toEqual(["done", "capacity"]);
  expect(hopeless.idealMs / hopeless.demands[0].endedAt).toBeGreaterThan(0.9);
});

describe("a spent window", () => {
  const spentUntil = (times) => (request) => {
    const left = (times[request.model] ?? 0) - request.now;
    return request.now > 1500 && left > 0 ? { ms: 30, failure: spentFor(left) } : { ms: 1000 };
  };

  test("gets no request until it reopens, and its runs leave their slots to others", () => {
    const runs = [...times(40, { chain: ["a/x"], requests: 3 }), { chain: ["b/x"], arrivesAt: MINUTE }];
    const result = simulate({ pools: { all: { runs: 5 } }, runs, provider: spentUntil({ "a/x": 5 * HOUR }) });
    expect([outcomesOf(result), refusalsIn(result)]).toEqual([["done"], 5]);
    expect(result.demands.at(-1).endedAt).toBeLessThan(2 * MINUTE);
    expect(result.endedAt).toBeLessThan(5 * HOUR + MINUTE);
  });

  test("on every model of a chain is waited out on the first to reopen", () => {
    const runs = times(4, { chain: ["a/x", "b/x"], requests: 4 });
    const result = simulate({ runs, provider: spentUntil({ "a/x": HOUR, "b/x": 5 * HOUR }) });
    expect(outcomesOf(result)).toEqual(["done"]);
    expect(result.endedAt).toBeLessThan(HOUR + MINUTE);
  });

  test.each([
    [{ status: 402, text: "pay" }, 20],
    [{ status: 500, text: "broken" }, 3000],
    [UNREACHABLE, 3000],
  ])("is still waited for when the fallback fails for good: %j", (failure, mostRefusals) => {
    const window = spentUntil({ "a/x": HOUR });
    const provider = (request) => (request.model === "b/x" ? { ms: 30, failure } : window(request));
    const result = simulate({ runs: times(4, { chain: ["a/x", "b/x"], requests: 4 }), provider });
    expect(outcomesOf(result)).toEqual(["done"]);
    expect(refusalsIn(result)).toBeLessThan(mostRefusals);
  });

  test("is not waited for while an earlier model of the chain works", () => {
    const provider = ({ model }) => ({ ms: 30, failure: { "a/x": UNREACHABLE, "c/x": spentFor(HOUR) }[model] });
    const runs = [
      { chain: ["c/x"], cancelledAt: MINUTE },
      { chain: ["a/x", "b/x", "c/x"], arrivesAt: 1000 },
    ];
    const [, { outcome, endedAt }] = simulate({ runs, provider }).demands;
    expect([outcome, endedAt < MINUTE]).toEqual(["done", true]);
  });

  test("fails its runs if it reopens in a month, or keeps missing the time that it names", () => {
    const play = (ms) =>
      simulate({ runs: times(2, { chain: ["a/x"] }), provider: () => ({ ms: 30, failure: spentFor(ms) }) });
    const [monthly, never] = [play(30 * 24 * HOUR), play(0)];
    expect([outcomesOf(monthly), monthly.endedAt, outcomesOf(never)]).toEqual([["quota"], 30, ["quota"]]);
    expect(refusalsIn(never)).toBeLessThan(2 * 60);
  });
});

describe("an outage", () => {
  const down =
    (from, until, failure = UNREACHABLE) =>
    ({ now, model }) =>
      model === "a/x" && now >= from && now < until ? { ms: 5, failure } : { ms: 1000 };

  test.each([
    [90_000, UNREACHABLE],
    [HOUR, UNREACHABLE],
    [HOUR, { status: 502, text: "Bad Gateway" }],
    [HOUR, { text: "Connection error.: other side closed" }],
  ])("of %i ms is waited out, and teaches nothing: %j", (ms, failure) => {
    const result = simulate({ runs: BATCH, provider: down(1500, ms, failure) });
    expect([outcomesOf(result), learnedBy(result)]).toEqual([["done"], {}]);
    expect(result.endedAt).toBeLessThan(ms + 45_000);
  });

  test.each([
    [BUSY, UNREACHABLE],
    [OVERLOADED, UNREACHABLE],
    [OVERLOADED, { status: 502, text: "Bad Gateway" }],
  ])("is waited out by a request that was refused while others were answered: %j, %j", (refusal, failure) => {
    const provider = (request) =>
      request.demand.isUnlucky && request.now < 20_000
        ? { ms: 1100, failure: refusal }
        : down(20_000, HOUR, failure)(request);
    const runs = [{ ...BATCH[0], isUnlucky: true }, ...times(4, { chain: ["a/x"], requests: 60 })];
    expect(outcomesOf(simulate({ runs, provider }))).toEqual(["done"]);
  });

  test("ends its runs after 12 hours, within seconds on an address that never worked, and yields to a fallback", () => {
    const play = (from, chain) => simulate({ runs: times(2, { chain, requests: 4 }), provider: down(from, Infinity) });
    const ends = [play(1500, ["a/x"]), play(0, ["a/x"]), play(1500, ["a/x", "b/x"])];
    expect(ends.map(outcomesOf)).toEqual([["outage"], ["transient"], ["done"]]);
    expect([Math.round(ends[0].endedAt / HOUR), ends[1].endedAt < 10_000, ends[2].endedAt < 40_000]).toEqual([
      12,
      true,
      true,
    ]);
  });

  test.each([
    { status: 500, text: "proxy error: Could not establish connection" },
    { status: 503, text: "Maintenance", retryAfterMs: 20 * MINUTE },
  ])("that a gateway admits to is waited out by a lone run: %j", (failure) => {
    expect(outcomesOf(simulate({ runs: BATCH.slice(0, 1), provider: down(1500, HOUR, failure) }))).toEqual(["done"]);
  });

  test("is not assumed of a model that has never worked, at an address where another has", () => {
    const scheduler = new Scheduler();
    scheduler.capacity.workingAddresses.add("a/x");
    const result = simulate({ runs: BATCH, scheduler, provider: down(0, Infinity, { status: 502, text: "Bad" }) });
    expect([outcomesOf(result), result.endedAt < MINUTE]).toEqual([["transient"], true]);
  });

  test.each([0, 1, 30])("that one request causes fails that request, and none of %i others", (others) => {
    let [crashedAt, crashes] = [-Infinity, 0];
    const lost = { ms: 200, failure: { text: "Connection error.: other side closed" } };
    const provider = ({ now, demand }) => {
      if (now < crashedAt + 200) return lost;
      if (now < crashedAt + 2000) return { ms: 5, failure: UNREACHABLE };
      if (!demand.isFatal || demand.served === 0) return { ms: 1000 };
      [crashedAt, crashes] = [now, crashes + 1];
      return lost;
    };
    const { demands } = simulate({ runs: [{ ...BATCH[0], isFatal: true }, ...BATCH.slice(0, others)], provider });
    expect(demands.map(({ outcome }) => outcome)).toEqual(["rejected", ...times(others, "done")]);
    expect(crashes).toBeLessThan(8);
  });

  test.each([
    ["restarts at once", 0, { text: "Connection error.: other side closed" }],
    ["is behind a gateway", 2000, { status: 502, text: "Bad Gateway" }],
    ["is behind a router", 2000, { status: 500, text: "proxy error: Could not establish connection" }],
  ])("that one request causes starves no other, on a server that %s", (_, downMs, failure) => {
    let crashedAt = -Infinity;
    const provider = ({ now, demand }) => {
      if (now >= crashedAt + 200 + downMs && demand.isFatal && demand.served > 0) crashedAt = now;
      return now < crashedAt + 200 + downMs ? { ms: 200, failure } : { ms: 1000 };
    };
    const run = { ...BATCH[0], retry: { maxRetries: 6, baseDelayMs: 1000 } };
    const result = simulate({ runs: [{ ...run, isFatal: true }, ...times(3, run)], provider });
    expect(result.demands.map(({ outcome }) => outcome)).toEqual([
      downMs ? "transient" : "outage",
      ...times(3, "done"),
    ]);
    expect(Math.max(...result.demands.slice(1).map(({ endedAt }) => endedAt))).toBeLessThan(5 * MINUTE);
  });

  test("that gives mixed errors is left for a fallback too", () => {
    const failures = [UNREACHABLE, OVERLOADED, BUSY, { status: 502, text: "Bad Gateway" }];
    let count = 0;
    const provider = (request) => down(1500, Infinity, failures[count++ % failures.length])(request);
    const result = simulate({ runs: times(7, { chain: ["a/x", "b/x"], requests: 4 }), provider });
    expect([outcomesOf(result), result.endedAt < 40_000]).toEqual([["done"], true]);
  });

  test.each([UNREACHABLE, OVERLOADED, BUSY])("is not lengthened by a sleep of the machine: %j", (failure) => {
    const sleep = { at: 5 * MINUTE, ms: 24 * HOUR };
    const provider = down(1500, sleep.ms + 10 * MINUTE, failure);
    expect(outcomesOf(simulate({ runs: BATCH.slice(0, 4), provider, sleeps: [sleep] }))).toEqual(["done"]);
  });
});

test("a refusal is not put down to a daily limit that is only low", () => {
  const allowances = [{ unit: "requests", limit: 14_400, remaining: 100, resetMs: 23 * HOUR }];
  const provider = ({ now }) => (now === 0 ? { ms: 30, failure: { ...BUSY, allowances } } : { ms: 1000 });
  const result = simulate({ runs: [{ chain: ["a/x"] }], provider });
  expect([outcomesOf(result), result.endedAt < MINUTE]).toEqual([["done"], true]);
});

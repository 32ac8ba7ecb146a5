import * as fc from "fast-check";
import { expect, test } from "vitest";
import { scoreIn } from "../../src/core/run/contest.ts";

test.each([
  ["42\n", 42],
  ["-0.5", -0.5],
  [".5", 0.5],
  ["1.5e-3\r\n\r\n", 0.0015],
  ["warming up 100 rounds\nscore: 7\nDone.\n", 7],
  ["score=-12", -12],
  ["loss:0.25", 0.25],
  ["coverage 85.3%", 85.3],
  ["took 12ms.", 12],
  ["-       9\n", -9],
  ["real\t1m3.500s", 63.5],
  ["4\nbuilt 3fa9c01 for 2x3", 4],
  ["1,234,567 ops/s", 1234567],
  ["12 file2.txt", 12],
  ["9 with node v24.1.0, sha-256 at 10:42:07", 9],
  ["\x1b[32m17\x1b[0m", 17],
  ["10%\r50%\r3", 3],
])("the score in %j is %d", (output, value) => expect(scoreIn(output)).toEqual({ value }));

test("a line with several numbers gives its last, and is shown", () => {
  expect(scoreIn("passed 12 of 15")).toEqual({ value: 15, note: 'read from "passed 12 of 15"' });
});

test.each(["", "all good", "epoch 3\nscore: NaN", "epoch 3: loss nan", "1e999", "5\n-Infinity"])(
  "%j has no score",
  (output) => expect(scoreIn(output)).toEqual({ note: expect.stringMatching(/no (finite )?number/) }),
);

test("any number that a program prints is read back, whatever came on the lines before", async () => {
  const number = fc.double({ noNaN: true, noDefaultInfinity: true });
  await fc.assert(
    fc.property(fc.string(), fc.constantFrom("", "score: ", "x="), number, (before, label, value) => {
      expect(scoreIn(`${before}\n${label}${value}\n`).value).toBe(value + 0);
    }),
  );
});

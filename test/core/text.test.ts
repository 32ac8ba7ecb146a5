import { once } from "node:events";
import { Readable } from "node:stream";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { toJsonLine } from "../../src/core/json-lines.ts";
import { parseDuration } from "../../src/core/text/duration.ts";
import { table } from "../../src/core/text/table.ts";
import { oneLine, stripControls } from "../../src/core/text/text.ts";
import { onJsonLine } from "../../src/system/json-stream.ts";

const hostile = fc.string({
  unit: fc.constantFrom("\x1b", "[", "]", "2J", "\x07", "\x9b", "\r", "\n", "\u2028", "\u202e", "😀", "a", " ", '"'),
});

test("inert text holds nothing that a terminal obeys, and one line is one well-formed line", async () => {
  await fc.assert(
    fc.property(hostile, (text) => {
      expect(stripControls(text)).not.toMatch(/[^\P{Cc}\t\n]|\u202e/u);
      expect(oneLine(text, 5)).toMatch(/^.{0,5}$/);
      expect(oneLine(text, 5).isWellFormed()).toBe(true);
    }),
  );
});

test("JSON lines survive any text and any split into chunks", async () => {
  await fc.assert(
    fc.property(fc.array(hostile), fc.nat(200), async (values, cut) => {
      const bytes = Buffer.from(values.map(toJsonLine).join(""));
      const input = Readable.from([bytes.subarray(0, cut), bytes.subarray(cut), Buffer.from('{"torn')]);
      const received = [];
      onJsonLine(input, (value) => received.push(value));
      await once(input, "close");
      expect(received).toEqual(values);
    }),
  );
});

test("durations add up from their parts, and a bare number is seconds", async () => {
  await fc.assert(
    fc.property(fc.nat(99), fc.nat(99), fc.nat(999), (hours, minutes, ms) => {
      expect(parseDuration(`${hours}h${minutes}M${ms}ms`)).toBe(hours * 3_600_000 + minutes * 60_000 + ms);
    }),
  );
  expect(["0", "1.5", " 30s "].map(parseDuration)).toEqual([0, 1500, 30_000]);
  for (const text of ["", "m", "-1s", "1x", "1.2.3", "1m30"])
    expect(() => parseDuration(text)).toThrow(/not a duration/);
});

test("a table aligns wide characters by the columns that they take", () => {
  const rows = ["日本語", "e\u0301", "abc"].map((name) => [name, "x"]);
  expect(table(rows)).toEqual(["日本語  x", "e\u0301       x", "abc     x"]);
});

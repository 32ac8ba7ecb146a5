import * as fc from "fast-check";
import { parse } from "jsonc-parser";
import { expect, test } from "vitest";
import { withProperty } from "../../src/cli/jsonc-edit.ts";

test("setting or removing a property keeps the file valid, and its other values and comments", async () => {
  const gap = fc.constantFrom("", " ", "\r\n\t", " // note\n", "/* note, */");
  const entries = fc
    .shuffledSubarray(["a", "deputy", "b"])
    .chain((keys) => fc.tuple(...keys.map((key) => fc.tuple(gap, fc.constant(`"${key}": {}`), gap))));
  await fc.assert(
    fc.property(entries, fc.boolean(), fc.constantFrom(undefined, { x: 1 }), (parts, hasTrailingComma, value) => {
      const list = parts.map((part) => part.join("")).join();
      const text = `{ "mcp": {${list}${hasTrailingComma && list ? "," : ""}} }`;
      const edited = withProperty(text, ["mcp", "deputy"], value);
      const errors = [];
      expect(parse(edited, errors, { allowTrailingComma: true }).mcp).toEqual({ ...parse(text).mcp, deputy: value });
      expect([errors, edited.split("note").length]).toEqual([[], text.split("note").length]);
    }),
  );
});

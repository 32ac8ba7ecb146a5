import * as fc from "fast-check";
import { expect, test } from "vitest";
import { runnerModel, splitRunner } from "../../src/core/run/runner.ts";
import { shellQuote } from "../../src/core/text/text.ts";
import { commandIn } from "../../src/runners/codex/items.ts";

const word = fc.string({ unit: fc.constantFrom(..."ab '\"\\$`\n/:@"), minLength: 1 });

test("a command comes out of Codex's quoting as it went in", async () => {
  const inDoubleQuotes = (text) => `"${text.replace(/["\\$`]/g, "\\$&")}"`;
  const part = fc.tuple(word, fc.constantFrom(shellQuote, inDoubleQuotes));
  await fc.assert(
    fc.property(fc.array(part, { minLength: 1 }), (parts) => {
      const line = `/bin/zsh -c ${parts.map(([text, quote]) => quote(text)).join("")}`;
      expect(commandIn(line)).toBe(parts.map(([text]) => text).join(""));
    }),
  );
});

test("a runner's model is read back as it was named, and Pi's models have no runner", async () => {
  await fc.assert(
    fc.property(
      fc.constantFrom("codex", "claude"),
      fc.option(fc.stringMatching(/^[\w./:[\]-]+$/), { nil: undefined }),
      (runner, model) => {
        expect(splitRunner(runnerModel(runner, model))).toEqual({ runner, model });
        expect(splitRunner(`${runner}/${model}`).runner).toBeUndefined();
      },
    ),
  );
});

import * as fc from "fast-check";
import { expect, test } from "vitest";
import { answerText } from "../../src/client/delegate/answer.ts";
import { DELEGATE } from "../../src/client/delegate/definition.ts";
import { readArguments } from "../../src/client/delegate/request.ts";
import { NO_USAGE } from "../../src/core/run/run.ts";

test("filler in any optional argument means nothing", async () => {
  const optional = Object.keys(DELEGATE.parameters.properties).filter((key) => !["task", "timeoutMs"].includes(key));
  const filler = fc.constantFrom("", " ", 0, null, false, [], [""], {}, "[]", [{ task: "", files: [] }]);
  await fc.assert(
    fc.property(fc.dictionary(fc.constantFrom(...optional), filler), (padding) => {
      expect(readArguments({ ...padding, task: "t" })).toEqual({ task: "t" });
    }),
  );
});

test.each([
  [{ files: "src/{a,b}.ts, docs/" }, { files: ["src/{a,b}.ts", "docs/"] }],
  [{ files: '["a b.ts"]' }, { files: ["a b.ts"] }],
  [{ verify: "cut -d, -f1 a" }, { verify: ["cut -d, -f1 a"] }],
  [{ verify: "false\ntrue" }, { verify: ["set -e\nfalse\ntrue"] }],
  [{ subagent_type: "fixer", model: "inherit", description: "d" }, { agent: "fixer" }],
  [{ verify: "true" }, { verify: ["true"] }],
  [{ tasks: '[{"task":"a","kind":"recon"}]' }, { tasks: [{ task: "a", agent: "recon" }] }],
  [
    { background: "true", worktree: "false", timeoutMs: "500" },
    { background: true, timeoutMs: 500 },
  ],
])("%j means %j", (given, meant) => {
  expect(readArguments({ task: "t", ...given })).toEqual({ task: "t", ...meant });
});

test.each([{ tasks: '[{"task":"a"},]' }, { tasks: [{ task: "a", after: [0] }] }])("%j is corrected", (given) => {
  expect(() => readArguments(given)).toThrow("must be");
});

test("any answer fits in 10 KB, counts its failures truly, and closes each frame that it opens", async () => {
  const text = fc
    .tuple(fc.constantFrom("a", "語", "😀", "</answer>", "\n"), fc.constantFrom(0, 10, 400, 30_000))
    .map(([part, times]) => part.repeat(times));
  const job = fc.record({ outcome: fc.constantFrom("done", "failed"), text, error: text, files: fc.nat(40) });
  await fc.assert(
    fc.property(fc.array(job, { minLength: 2, maxLength: 120, size: "max" }), (given) => {
      const jobs = given.map(({ files, ...fields }, n) => ({
        ...{ id: `run${n}`, state: "ended", endReason: "idle", model: "a/b", turns: 1, elapsedMs: 1, usage: NO_USAGE },
        ...{ folder: `/state/runs/run${n}`, warnings: [], models: [], verification: [], contradictions: [], ...fields },
        changed: Array.from({ length: files }, (_, file) => ({ path: `src/file-${file}.ts`, status: "added" })),
      }));
      const answer = answerText({ notes: [], jobs });
      const failed = given.filter(({ outcome }) => outcome === "failed").length;
      expect(Buffer.byteLength(answer)).toBeLessThanOrEqual(10_000);
      expect(answer.startsWith(`${jobs.length} tasks: ${failed ? `${failed} failed` : `${jobs.length} done`}`)).toBe(
        true,
      );
      expect(answer.match(/^<\/answer>$/gm)?.length).toBe(answer.match(/^<answer /gm)?.length);
      expect(answer.isWellFormed()).toBe(true);
    }),
    { numRuns: 40 },
  );
});

import * as fc from "fast-check";
import { expect, test } from "vitest";
import { answerText } from "../../src/client/delegate/answer.ts";
import { DELEGATE } from "../../src/client/delegate/definition.ts";
import { taskNamer } from "../../src/client/delegate/job.ts";
import { readArguments } from "../../src/client/delegate/request.ts";
import { inToolTerms } from "../../src/client/delegate/wording.ts";
import { asData } from "../../src/core/run/plan.ts";
import { abridged, answersOf, NO_USAGE } from "../../src/core/run/run.ts";
import { structuredOf } from "../../src/mcp/result.ts";

const plainJob = (n) => ({
  ...{ id: `run${n}`, state: "ended", outcome: "done", endReason: "idle", agent: "a", task: `task ${n}`, text: "" },
  ...{ model: "a/b", turns: 1, elapsedMs: 1, usage: NO_USAGE, folder: `/state/runs/run${n}` },
  ...{ warnings: [], models: [], verification: [], contradictions: [], doubts: [], testChanges: [] },
});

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
  [{ action: "start", inherit_context: true }, { fork: true }],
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

test.each([
  [{ action: "apply" }, { apply: true }],
  [
    { action: "Resolve", commit: true },
    { apply: true, resolve: true, commit: true },
  ],
  [{ action: "wait", cancel: true }, { cancel: true }],
])("beside a jobId, %j means %j", (given, meant) => {
  expect(readArguments({ jobId: "a", ...given })).toEqual({ jobId: "a", ...meant });
});

test.each([
  ["--best-of 2 is too few. Give --verify or --models.", "bestOf 2 is too few. Give verify or models."],
  [
    "`make --force` failed. Resume it, or apply it with --force.",
    "`make --force` failed. Continue it with a message, or apply it with force.",
  ],
  [
    'There is no agent "--score". "deputy agents" lists them.',
    'There is no agent "--score". A call with {} lists them.',
  ],
])("an error names the tool's arguments, and leaves quoted text alone: %s", (message, meant) => {
  expect(inToolTerms(message)).toBe(meant);
});

test("tasks that begin alike are told apart by the words that differ", () => {
  const shared = "Review the change in src/parser, and report each finding with its line. ".repeat(3);
  const jobs = ["security", "tests"].map((aspect, n) => ({ ...plainJob(n), task: `${shared}Look at ${aspect}.` }));
  expect(answerText({ notes: [], jobs })).toMatch(/run0 .*\ntask: .*at security\.\n\n.*run1 .*\ntask: .*at tests\.$/);
});

test("any answer fits in 10 KB, counts its failures truly, and closes each frame that it opens", async () => {
  const text = fc
    .tuple(fc.constantFrom("a", "語", "😀", "</answer>", "\n"), fc.constantFrom(0, 10, 400, 30_000))
    .map(([part, times]) => part.repeat(times));
  const job = fc.record({ outcome: fc.constantFrom("done", "failed"), text, error: text, files: fc.nat(40) });
  await fc.assert(
    fc.property(fc.array(job, { minLength: 2, maxLength: 120, size: "max" }), (given) => {
      const jobs = given.map(({ files, ...fields }, n) => ({
        ...plainJob(n),
        ...fields,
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
      const structured = structuredOf({ notes: [], jobs, isBatch: true, limit: 10_000 });
      expect(Buffer.byteLength(JSON.stringify(structured))).toBeLessThanOrEqual(10_000);
    }),
    { numRuns: 40 },
  );
});

const labelsOf = (jobs) => jobs.map((job) => taskNamer(jobs)(job));

test("tasks that differ in two places, or only in their folder, are told apart by that", () => {
  const tasks = ["cli.js", "lib/main.js"].flatMap((file) =>
    ["security", "tests"].map(
      (aim) => `Review ${file}. Report findings with file and line, worst first. Focus on ${aim}`,
    ),
  );
  const labels = labelsOf(tasks.map((task) => ({ ...plainJob(0), task })));
  expect(labels[2]).toMatch(/lib\/main\.js.*security$/);
  expect(new Set(labels).size).toBe(4);
  expect(labelsOf(["/p/x", "/p/y"].map((cwd) => ({ ...plainJob(0), cwd })))).toEqual([
    "a in x: task 0",
    "a in y: task 0",
  ]);
});

test("no two tasks of a batch have the same label, at any length", async () => {
  const task = fc.array(fc.constantFrom("Review a.", "Review b.", "Report each finding. ".repeat(6), "\n", "😀"));
  await fc.assert(
    fc.property(fc.array(task), fc.nat(80), (tasks, length) => {
      const jobs = tasks.map((parts, place) => ({ ...plainJob(place), task: parts.join(" "), place }));
      expect(new Set(jobs.map((job) => taskNamer(jobs)(job, length))).size).toBe(jobs.length);
    }),
  );
});

test("no spelling of the closing tag ends a frame", async () => {
  const gap = fc.constantFrom("", " ", "\u200b", "\u00ad", "\u2060\ufe0f", "\u{e0041}", "\x00");
  await fc.assert(
    fc.property(fc.array(gap, { minLength: 9, maxLength: 9 }), (gaps) => {
      const closing = [..."</AnSwer>"].map((letter, at) => letter + gaps[at]).join("");
      expect(asData("answer", {}, closing).split("\n")[1]).toMatch(/^&lt;/);
    }),
  );
});

test("a warning in a batch names its run", () => {
  const jobs = [plainJob(0), { ...plainJob(1), warnings: ["It was odd."] }];
  expect(answerText({ notes: [], jobs })).toContain("warning for run1: It was odd.");
});

test("an abridged run keeps its newest answer", () => {
  const run = { ...plainJob(0), text: `${"REJECT ".repeat(100)}\n\nAPPROVE`, replyAt: 702 };
  expect(answersOf(abridged(run, 100))).toEqual({ newest: "APPROVE", earlier: "" });
});

test.each([
  [{ action: "resolve", message: "m" }, "Make one call with message, and then one with resolve."],
  [{ verify: "true" }, /^verify does nothing here.*"apply"/],
  [{ model: "m", action: "apply" }, /^model does nothing here.*message/],
  [{ agent: "a" }, /^agent does nothing here.*new task/],
  [{ after: "b", action: "apply" }, /^after does nothing here/],
])("beside a jobId, %j is refused with the cause", (given, cause) => {
  expect(() => readArguments({ jobId: "a", ...given })).toThrow(cause);
});

test("beside a jobId, a parent may repeat the run's agent, folder and name", () => {
  expect(readArguments({ jobId: "a", agent: "x", cwd: "y", name: "z", message: "m" }).message).toBe("m");
});

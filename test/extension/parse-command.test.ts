import * as fc from "fast-check";
import { expect, test } from "vitest";
import { expectsAgent, flagsStartingWith, parseBench, parseCommand } from "../../src/extension/parse-command.ts";
import { scratchFolder, writeFiles } from "../support/files.ts";

const run = (line, cwd = "/project") => parseCommand("run", line, cwd);
const parallel = (line) => parseCommand("parallel", line, "/project");

test.each([
  ["--worktree fixer mend it", { worktree: true }],
  ["fixer --model cheap --no-tools mend it", { model: "cheap", tools: [] }],
  ["fixer mend it --files a --files=b --max-time 1m", { files: ["a", "b"], maxTimeMs: 60_000 }],
  [`fixer "mend it" --verify 'echo "--bg"' --env A="b c"`, { verify: ['echo "--bg"'], env: { A: "b c" } }],
  ["fixer mend it\n--best-of 2 --judge reviewer", { bestOf: 2, judge: "reviewer" }],
  ["--agent fixer mend it --tools -bash --cwd ..", { tools: ["-bash"], cwd: "/" }],
])("/run %j has flags", (line, settings) => {
  expect(run(line).runs).toEqual([{ agent: "fixer", task: "mend it", ...settings }]);
});

test.each([
  `don't touch Bob's "old" code`,
  '"a" is not "b"',
  "say why git push --force --quiet fails",
  "use --force here",
  "explain the --name flag",
  "what does --model do?",
  "compare --worktree --bg with the default",
  "- first\n\n    indented -> kept\n- run ls -la",
  "keep a -- b and C:\\new",
])("the task %j stays as typed", (task) => {
  expect(run(`fixer ${task}`).runs).toEqual([{ agent: "fixer", task }]);
  expect(run(`fixer --worktree ${task} --bg`)).toMatchObject({ runs: [{ task, worktree: true }], bg: true });
});

test("after -- everything is the task, and a flag inside a bare task gets a warning", () => {
  expect(run("fixer -- --force and --bg")).toEqual({
    runs: [{ agent: "fixer", task: "--force and --bg" }],
    warnings: [],
  });
  expect(run("fixer mend it --worktree --verify npm test").warnings).toEqual([expect.stringMatching(/^--worktree is/)]);
});

test.each([
  ["fixer --worktre mend it", 'Did you mean "--worktree"?'],
  ["fixer mend it --modle cheap", 'Did you mean "--model"?'],
  ["fixer mend it -bg", 'Did you mean "--bg"?'],
  ["fixer mend it --bg --colour red", "no flag --colour"],
  ["fixer mend it --json", "no flag --json"],
  ["fixer --json mend it", "no flag --json. If"],
  ["fixer --help", "/run AGENT [FLAGS] TASK"],
  ["--help", "/run AGENT [FLAGS] TASK"],
  ['fixer "mend it" --colour red', "no flag --colour"],
  ['fixer "mend it" --verify npm test', '"test" is left over'],
  ['fixer --verify "npm test mend it', "no closing quote"],
  ["fixer mend it --verify --bg", "--verify needs a value"],
  ["fixer mend it --worktree=no", "--worktree takes no value"],
  ["fixer mend it --thinking lots", "Allowed choices"],
  ["fixer mend it --bg --timeout 1s", "cannot be used with"],
  ["fixer mend it --tools read --no-tools", "contradict"],
  ["fixer mend it --agent general", "Name the agent once"],
  ["fixer --worktree", "Give an agent and a task"],
])("/run %j is refused", (line, message) => {
  expect(() => run(line)).toThrow(message);
});

test("a packet is read from the conversation's folder, and stands for the task", () => {
  const folder = scratchFolder();
  writeFiles(folder, { "packet.json": { goal: "mend it" } });
  expect(run("fixer --packet packet.json", folder).runs).toEqual([{ agent: "fixer", packet: { goal: "mend it" } }]);
});

test("flags at the ends of /parallel hold for every step, and those before a task for that step", () => {
  expect(parallel('--model a fixer --model b it\'s x -> general --name n "y" --verify "a -> b"').runs).toEqual([
    { agent: "fixer", task: "it's x", model: "b", verify: ["a -> b"] },
    { agent: "general", task: "y", model: "a", name: "n", verify: ["a -> b"] },
  ]);
  expect(parallel('fixer --bg "a"->fixer "b"')).toMatchObject({ bg: true, runs: [{ task: "a" }, { task: "b" }] });
  expect(() => parallel('fixer "a" --model x -> fixer "b"')).toThrow("Put --model before a step's task");
  expect(() => parallel('fixer "a" -> fixer --bg "b"')).toThrow("holds for the whole command");
  expect(() => parallel('fixer "a" -> fixer "b" --name n')).toThrow("A name belongs to one run");
  for (const line of ["", "fixer", 'fixer "a" ->', 'fixer "a" -> fixer', 'fixer -> fixer "a"', 'fixer "a" fixer "b"'])
    expect(() => parallel(line), line).toThrow("Give each step");
});

test("any quoted tasks come out of a command as they went in", async () => {
  const task = fc
    .array(fc.constantFrom("a", " ", "->", " -> ", '"', "'", " --bg ", "\n", "é"), { maxLength: 8 })
    .map((parts) => `x${parts.join("")}`);
  const quoted = (text) => `"${text.replaceAll('"', '\\"')}"`;
  await fc.assert(
    fc.property(fc.array(task, { minLength: 1 }), fc.constantFrom(true, undefined), (tasks, bg) => {
      const flag = bg ? " --bg" : "";
      const runs = tasks.map((text) => ({ agent: "fixer", task: text }));
      expect(run(`fixer ${quoted(tasks[0])}${flag}`)).toEqual({ runs: [runs[0]], bg, warnings: [] });
      const steps = tasks.map((text) => `fixer ${quoted(text)}`).join(" -> ");
      expect(parallel(steps + flag)).toEqual({ runs, bg, warnings: [] });
    }),
  );
});

test("completion knows where an agent stands, and leaves a whole flag alone", () => {
  const lines = ["", "--model x ", "fixer a --judge ", "fixer a -> ", "--model ", "fixer "];
  expect(lines.map((line) => expectsAgent(line, true))).toEqual([true, true, true, true, false, false]);
  expect(expectsAgent("fixer a -> ", false)).toBe(false);
  expect(flagsStartingWith("--mod").map(({ value }) => value)).toEqual(["--model", "--models"]);
  expect(flagsStartingWith("--bg")).toEqual([]);
});

test.each([
  ["", { models: [] }],
  ["a, b c,d", { models: ["a", "b", "c", "d"] }],
  ["a --timeout 30s b --concurrency=2", { models: ["a", "b"], timeoutMs: 30_000, concurrency: 2 }],
  ['"Say --json" a --models b', { prompt: "Say --json", models: ["a", "b"] }],
  ["what's a hash? --models a,b --models c --json", { prompt: "what's a hash?", models: ["a", "b", "c"], json: true }],
  ["a -- explain --timeout", { prompt: "explain --timeout", models: ["a"] }],
])("/bench %s", (line, options) => {
  expect(parseBench(line)).toEqual(options);
});

test.each([
  ["--model a", /Did you mean "--models"/],
  ["--timeout", /needs a value/],
  ["--concurrency many", /Give a number/],
  ['"one" "two"', /one prompt at most/],
])("/bench %s is refused", (line, message) => {
  expect(() => parseBench(line)).toThrow(message);
});

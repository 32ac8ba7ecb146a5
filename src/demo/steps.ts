import type { ToolCall } from "./scripted-model.ts";

export const DEMO_FILES: Record<string, string> = {
  "AGENTS.md": "Run the tests with `node --test`.\n",
  "cart.mjs": `export function total(items, discountPercent = 0) {
  const sum = items.reduce((cents, item) => cents + item.cents, 0);
  return Math.round(sum * (1 - discountPercent / 100));
}
`,
  "checkout.mjs": `import { total } from "./cart.mjs";

export const receipt = (items) => \`Total: \${(total(items) / 100).toFixed(2)}\`;
`,
  "cart.test.mjs": `import assert from "node:assert/strict";
import test from "node:test";
import { total } from "./cart.mjs";

test("takes off a discount", () => assert.equal(total([{ cents: 1000, quantity: 1 }], 10), 900));
test("counts the quantity", () => assert.equal(total([{ cents: 250, quantity: 3 }]), 750));
`,
};

interface DemoStep {
  name: string;
  agent: string;
  task: string;
  after: string[];
  verify?: string[];
  /** What the scripted model does. Its answer quotes what the real tools gave. */
  calls: ToolCall[];
  answer(toolResults: string[]): string;
}

const RUN_TESTS: ToolCall = ["bash", { command: "node --test --test-reporter=tap" }];

const linesOf = (output: string | undefined, pattern: RegExp): string =>
  (output ?? "")
    .split("\n")
    .filter((line) => pattern.test(line))
    .map((line) => `  ${line.trim()}`)
    .join("\n");

export const DEMO_STEPS: DemoStep[] = [
  {
    name: "tests",
    agent: "explorer",
    task: "Run the tests and say which fail.",
    after: [],
    calls: [["ls", {}], RUN_TESTS],
    answer: ([, tests]) => `The tests say:\n${linesOf(tests, /^\s*(not ok|ok|expected:|actual:) /)}`,
  },
  {
    name: "callers",
    agent: "explorer",
    task: "Find every caller of total().",
    after: [],
    calls: [["bash", { command: "git grep -n 'total(' -- ':!*.test.mjs'" }]],
    answer: ([found]) => `Outside the tests, total() is in:\n${linesOf(found, /total/)}`,
  },
  {
    name: "audit",
    agent: "auditor",
    task: "Check cart.mjs against what its tests require.",
    after: [],
    calls: [
      ["read", { path: "cart.test.mjs" }],
      ["read", { path: "cart.mjs" }],
    ],
    answer: ([, source]) => `Not met: this line leaves out the quantity.\n${linesOf(source, /reduce/)}`,
  },
  {
    name: "fix",
    agent: "fixer",
    task: "Mend the bug that these results point to, and run the tests.",
    after: ["tests", "callers", "audit"],
    verify: ["node --test"],
    calls: [
      ["read", { path: "cart.mjs" }],
      ["edit", { path: "cart.mjs", edits: [{ oldText: "+ item.cents", newText: "+ item.cents * item.quantity" }] }],
      RUN_TESTS,
    ],
    answer: ([, , tests]) => `I changed cart.mjs. The tests now say:\n${linesOf(tests, /^# (pass|fail) /)}`,
  },
  {
    name: "review",
    agent: "reviewer",
    task: "Review the uncommitted change.",
    after: ["fix"],
    calls: [["bash", { command: "git diff --no-color --no-ext-diff" }], RUN_TESTS],
    answer: ([diff, tests]) =>
      `No findings in:\n${linesOf(diff, /^[-+] /)}\nI ran the tests too:\n${linesOf(tests, /^# (pass|fail) /)}`,
  },
];

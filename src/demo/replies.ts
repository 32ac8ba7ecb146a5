import type { ModelReply, ModelRequest, ToolCall } from "./scripted-model.ts";
import { CART, CHECK, CONFLICT, FIXES, type Fix, REVIEW_TASK } from "./story.ts";

/** One turn of the scripted model. It gets what the real tools have given so far, the latest first. */
type Turn = (results: string[]) => ToolCall[] | string;

const READ_CART: ToolCall = ["read", { path: CART }];
const RUN_TESTS: ToolCall = ["bash", { command: `${CHECK} --test-reporter=tap` }];
const TEST_RESULT = /^(not )?ok /;

const quote = (output = "", pattern = /./): string =>
  output
    .split("\n")
    .flatMap((line) => (pattern.test(line) ? `  ${line}` : []))
    .join("\n");

const fixing = ({ name, edit, test }: Fix): Turn[] => [
  () => [READ_CART],
  () => [
    ["edit", { path: CART, edits: [edit] }],
    ["write", { path: `${name}.test.mjs`, content: test }],
  ],
  () => [READ_CART],
  ([source]) => `The line is now:\n${quote(source, /return/)}`,
];

/** Keeps the checkout's side of the conflict, and makes the fix again on top of it. */
const resolving = ({ edit }: Fix): Turn[] => [
  () => [READ_CART],
  ([source = ""]) => {
    const [oldText, landed] = CONFLICT.exec(source) ?? [];
    if (!landed) return `I found no conflict in ${CART}.`;
    return [["edit", { path: CART, edits: [{ oldText, newText: landed.replace(edit.oldText, edit.newText) }] }]];
  },
  () => [READ_CART],
  ([after, , before = ""]) =>
    `I found this conflict:\n${quote(CONFLICT.exec(before)?.[0])}\nThe line is now:\n${quote(after, /return/)}`,
];

const REVIEWING: Turn[] = [
  () => [["bash", { command: `git diff --no-color --no-ext-diff HEAD -- ${CART}` }]],
  () => [RUN_TESTS],
  ([tests, diff]) => `The change is:\n${quote(diff, /^[-+] /)}\nWith it, the tests say:\n${quote(tests, TEST_RESULT)}`,
];

/** What the demo's scripted model says next. A fixer that is spoken to again goes on to resolve its conflict. */
export function replyTo({ said: [first = ""], turn, toolResults }: ModelRequest): ModelReply {
  const fix = FIXES.find(({ task }) => first.includes(task));
  const turns = first.includes(REVIEW_TASK) ? REVIEWING : fix && [...fixing(fix), ...resolving(fix)];
  const reply = turns?.[turn]?.(toolResults.toReversed()) ?? "This is not in the script.";
  return typeof reply === "string" ? `[scripted] ${reply}` : { calls: reply };
}

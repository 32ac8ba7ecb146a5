export const CART = "cart.mjs";
export const CHECK = "node --test";

const testOf = (title: string, items: string, cents: number): string => `import assert from "node:assert/strict";
import test from "node:test";
import { total } from "./${CART}";

test("${title}", () => assert.equal(total([${items}]), ${cents}));
`;

export const DEMO_FILES: Record<string, string> = {
  "AGENTS.md": `Run the tests with \`${CHECK}\`. Put each new test in a file of its own.\n`,
  [CART]: `export function total(items) {
  return items.reduce((sum, item) => sum + item.cents, 0);
}
`,
  "cart.test.mjs": testOf("adds up the prices", "{ cents: 100, quantity: 1 }, { cents: 50, quantity: 1 }", 150),
};

export interface Fix {
  name: string;
  task: string;
  /** What the scripted model changes in the cart, and the test that it adds. */
  edit: { oldText: string; newText: string };
  test: string;
}

/** Both change the same line, so the second cannot land as it is. */
export const FIXES: Fix[] = [
  {
    name: "quantity",
    task: "Make total() count each item's quantity, and add a test.",
    edit: { oldText: "item.cents", newText: "item.cents * item.quantity" },
    test: testOf("counts the quantity", "{ cents: 250, quantity: 3 }", 750),
  },
  {
    name: "sale",
    task: "Make total() use an item's saleCents if it has one, and add a test.",
    edit: { oldText: "item.cents", newText: "(item.saleCents ?? item.cents)" },
    test: testOf("uses the sale price", "{ cents: 250, saleCents: 200, quantity: 1 }", 200),
  },
];

export const REVIEW_TASK = `Review \`git diff HEAD\`, and run \`${CHECK}\`.`;

/** A conflict as Deputy marks it for a worker. The group is the checkout's side. */
export const CONFLICT = /^<{7} checkout\n(.*?)^[|=]{7}.*?^>{7} worker\n/ms;

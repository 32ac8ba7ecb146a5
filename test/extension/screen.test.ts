import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commitAll } from "../support/files.ts";
import { createParentWorld } from "../support/parent.ts";
import { bash, heldReply, obeying } from "../support/world.ts";

const READY = /\(auto\)/;

test("a live run is listed, Esc cancels it, and a result is a card that expands", async () => {
  const reply = heldReply();
  const long = Array.from({ length: 9 }, (_, n) => `- 日本語 point ${n}\x1b[2J`).join("\n");
  const world = await createParentWorld((request) => (request.said[0] === "slow" ? reply(request) : long), {
    echo: false,
  });
  const terminal = world.terminal({ rows: 40 });
  await terminal.shows(READY);

  terminal.type("/run expl");
  await terminal.shows(/Finds where things are/);
  terminal.press("Tab");
  await terminal.shows(/\/run explorer/);
  terminal.type("--max-tu");
  await terminal.shows(/--max-turns <n> +end as partial/);
  terminal.press("Tab");
  await terminal.shows(/\/run explorer --max-turns/);
  terminal.enter("9 slow");
  await terminal.shows(/Deputy 1 running.*\n.*explorer slow +0 turns.*\n +thinking +lab\/main/);
  terminal.press("Escape");
  await terminal.shows(/explorer slow.*\n +cancelled/);

  terminal.enter('[{"task":"list"}]');
  expect(await terminal.shows(/✓ general list.*point 4.*to expand/s)).not.toContain("point 8");
  terminal.press("C-o");
  await terminal.shows(/point 8/);
});

test("the inspector shows a run from the shell, and steers, diffs, applies and cancels", async () => {
  const world = await createParentWorld(obeying);
  commitAll(world.project);
  await world.deputy.run({ task: "seq 41 42 | tee new.txt", worktree: true });
  const terminal = world.terminal();
  await terminal.shows(READY);

  terminal.press("Down");
  await terminal.shows(/No runs in this conversation/);
  terminal.press("Tab");
  await terminal.shows(/All runs 1 done · 1 unapplied.*\[unapplied\] done/s);
  terminal.press("Enter");
  await terminal.shows(/✓ \$ seq 41 42 \| tee new.txt *\n answer/);
  terminal.press("o");
  await terminal.shows(/tee new.txt *\n +41 *\n +42/);
  terminal.press("d");
  await terminal.shows(/\+42/);
  terminal.press("a", "a");
  await terminal.shows(/applied 1 file/);
  expect(world.read("new.txt")).toBe("41\n42\n");

  terminal.press("d", "s");
  terminal.enter("sleep 1000");
  await terminal.shows(/\$ sleep 1000/);
  terminal.press("c");
  await terminal.shows(/Press c again to cancel/);
  terminal.press("c");
  await terminal.shows(/ended as cancelled/);
  terminal.press("q", "q");
  await terminal.shows(READY);

  terminal.enter("/settings");
  await terminal.shows(/\(1\/\d+\)/);
  terminal.press("Down");
  await terminal.shows(/\(2\/\d+\)/);
});

test("a narrow window keeps the label, the context and the answer, and shows every key", async () => {
  const reply = heldReply();
  const calls = ["echo one; echo cause; false", "seq 100"].map((command) => ["bash", { command }]);
  const world = await createParentWorld([{ calls, promptTokens: 32_000 }, reply], { echo: false });
  const terminal = world.terminal({ columns: 40, rows: 30 });
  await terminal.shows(READY);
  terminal.enter('[{"agent":"explorer","tasks":["Find the retry logic","Check the jitter"]}]');
  await terminal.shows(/explorer Find the retry logic.*\n +thinking .* 25% context/);

  reply.give("## Summary\n\nIt is in **`retry.ts`**.\x1b[2J");
  await terminal.shows(/✓ explorer Check the jitter.*\n +done: It is in retry.ts\./);
  await terminal.shows(/The results are in/);
  terminal.press("Down");
  await terminal.shows(/Deputy 2 done.*s continue.*esc close/s);
  terminal.press("Enter");
  const folded = await terminal.shows(/✗ \$ echo one.*\n +cause.*\n.*code 1.*\n ✓ \$ seq 100.*\n answer/);
  expect(folded).toMatch(/ {2}Summary\s+It is in retry.ts\./);
});

test("the inspector undoes and redoes a change, and discards only after a yes", async () => {
  const world = await createParentWorld(obeying);
  commitAll(world.project);
  const terminal = world.terminal();
  await terminal.shows(READY);
  terminal.enter("/run general echo a > here.txt");
  await terminal.shows(/added here.txt/);
  terminal.type("/run general --name apart echo b > apart.txt --worktre");
  await terminal.shows(/→ --worktree/);
  terminal.type("e");
  await terminal.shows(/^(?!.*→).*--worktree/s);
  terminal.press("Enter");
  await terminal.shows(/\[unapplied\] done/);

  terminal.press("Down");
  await terminal.shows(/Deputy 2 done · 1 unapplied/);
  terminal.press("x");
  await terminal.shows(/Delete apart and its changes to 1 file/);
  terminal.press("x");
  await terminal.shows(/x discard/);
  expect(await world.deputy.list()).toHaveLength(2);
  terminal.press("x", "y");
  await terminal.shows(/Deputy 1 done .*apart: discarded/s);

  terminal.press("u", "u");
  await terminal.shows(/\[undone\].*undone 1 file: here.txt/s);
  expect(existsSync(join(world.project, "here.txt"))).toBe(false);
  terminal.press("a", "a");
  await terminal.shows(/applied 1 file/);
  expect(world.read("here.txt")).toBe("a\n");
});

test("the inspector lists a contest's candidates beneath it, and counts their cost once", async () => {
  const world = await createParentWorld([({ model }) => bash(`echo ${model === "main" ? 1 : 2} > n.txt`), "Wrote it."]);
  commitAll(world.project);
  const terminal = world.terminal();
  await terminal.shows(READY);
  terminal.enter(`/run general write a number --models lab/main,lab/other --score "cat n.txt"`);
  await terminal.shows(/✓ general best of 2/);
  terminal.press("Down");
  const rows = await terminal.shows(/Deputy 1 done · 1 unapplied +\$0.0080 · 1\/3/);
  expect(rows).toMatch(/best of 2.*│ ✓ candidate 1 lab\/main.*\[lost\].*│ ✓ candidate 2, the winner lab\/other/s);
  terminal.press("Tab");
  await terminal.shows(/All runs 1 done · 1 unapplied +\$0.0080 · 1\/3/);
  terminal.press("x", "y");
  await terminal.shows(/No runs yet/);
});

test("the inspector lists a live flow's steps beneath it, and counts their cost once", async () => {
  const held = heldReply();
  const script = `export const meta = {};
    phase("Look"); await agent("first", { label: "quick" }); await agent("second", { label: "slow" })`;
  const world = await createParentWorld((request) => (request.said[0] === "second" ? held(request) : "Seen."), {
    home: { ".claude/workflows/two.js": script },
  });
  const terminal = world.terminal();
  await terminal.shows(READY);
  terminal.enter("/flow two");
  await terminal.shows(/Look: 1 running, 1 done/);
  terminal.press("Down");
  const rows = await terminal.shows(/Deputy 1 running +\$0.0020 · 1\/3/);
  expect(rows).toMatch(/flow two.*│ ✓ Look: quick.*│ . Look: slow/s);
});

test("the inspector scrolls through 200 runs", async () => {
  const world = await createParentWorld();
  await Promise.all(Array.from({ length: 200 }, (_, n) => world.readers.run(`task ${n} ${"広".repeat(60)}`)));
  const terminal = world.terminal();
  await terminal.shows(READY);
  terminal.enter("/subagents");
  await terminal.shows(/tab all runs/);
  terminal.press("Tab");
  await terminal.shows(/200 done .* 1\/200/);
  terminal.press("End", "Up");
  await terminal.shows(/199\/200.*▌ ✓ explorer task \d+ 広/s);
});

test("Pi takes input while /run works, and /compact and /reload leave runs going, to be announced", async () => {
  const reply = heldReply();
  const world = await createParentWorld(reply);
  const terminal = world.terminal({ rows: 40 });
  await terminal.shows(READY);
  terminal.enter("/run explorer first");
  await terminal.shows(/1 running.*esc to cancel/);
  terminal.enter('[{"task":"second","agent":"explorer"}]');
  await terminal.shows(/2 running/);
  terminal.enter("/compact");
  await terminal.shows(/Nothing to compact/);
  terminal.enter("/reload");
  await terminal.shows(/Reloaded/);

  reply.give("found");
  expect(
    await terminal.shows(/✓ explorer first.*✓ explorer second|✓ explorer second.*✓ explorer first/s),
  ).not.toContain("stale");
});

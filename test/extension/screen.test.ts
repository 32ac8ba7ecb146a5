import { expect, test } from "vitest";
import { commitAll } from "../support/files.ts";
import { createParentWorld } from "../support/parent.ts";
import { heldReply, obeying } from "../support/world.ts";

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
  terminal.enter("slow");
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
  await terminal.shows(/Deputy 1 done/);
  terminal.press("Enter");
  await terminal.shows(/tool +\$ seq 41 42 \| tee new.txt *\n result +41 *\n +42/);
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

test("the inspector scrolls through 200 runs", async () => {
  const world = await createParentWorld();
  await Promise.all(Array.from({ length: 200 }, (_, n) => world.readers.run(`task ${n} ${"広".repeat(60)}`)));
  const terminal = world.terminal();
  await terminal.shows(READY);
  terminal.enter("/subagents");
  await terminal.shows(/200 done +1\/200/);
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

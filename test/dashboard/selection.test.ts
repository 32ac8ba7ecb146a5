import { expect, test } from "vitest";
import { button, eventually, openDashboard, tasksOn } from "../support/browser.ts";
import { commitAll, git } from "../support/files.ts";
import { bash, createWorld, heldReply, obeying, refusal } from "../support/world.ts";

async function project(script) {
  const world = await createWorld(script, { project: { kept: "" } });
  commitAll(world.project);
  return { ...world, status: () => git(world.project, "status", "--short").trim() };
}

test("Apply takes no unfinished work, and of a contest only the winner once there is one", async () => {
  const slow = heldReply();
  const world = await project((request) => {
    const { said, turn, model } = request;
    if (said[0].startsWith("half")) return turn === 0 ? bash("touch half") : refusal(400, "No such thing");
    if (turn === 0) return bash(`echo ${model === "main" ? 1 : 7} > ${model}.n`);
    return model === "main" ? "Raised." : slow(request);
  });
  await world.deputy.run({ task: "half", worktree: true });
  const contest = await world.deputy.start({ task: "t", name: "up", models: ["main", "other"], score: "cat *.n" });
  await world.deputy.wait("up.1");
  const page = await openDashboard(world);
  await page.getByLabel("Select all").check();
  expect(await page.locator(".selection button").allTextContents()).toEqual(["Dismiss 1", "Discard", "Clear"]);

  slow.give("Raised more.");
  await world.deputy.wait(contest);
  await page.locator(".row", { hasText: "another has won" }).waitFor();
  await button(page, "Apply 1").click();
  await page.getByText("applied 1 file").waitFor();
  expect(world.status()).toBe("?? other.n");
  await page.getByLabel("Search").fill(contest.id);
  await eventually(() => page.locator(".row small").first().textContent()).toMatch(/· applied$/);
});

test("Discard leaves a flow whose steps are filtered out or not selected", async () => {
  const world = await project((request) => (request.said[0] === "break" ? refusal(400, "No") : obeying(request)));
  const script = `export const meta = { name: "f" };
    await agent("touch good", { worktree: true }); await agent("break").catch(() => {}); throw new Error("Stuck")`;
  const flow = await world.deputy.flow({ script });
  const page = await openDashboard(world, "?standing=failed");
  await page.getByLabel("Select all").check();
  await page.getByText("2 selected").waitFor();
  await button(page, "Discard").click();
  await page.getByRole("button", { name: "for good" }).click();
  await page.getByText("Discarded").waitFor();
  await page.getByLabel("outcomes").selectOption("");
  await eventually(() => tasksOn(page)).toEqual([expect.anything(), "touch good"]);

  await page.getByLabel("Select all").check();
  await button(page, "Discard").click();
  await button(page, "Delete these 2 for good").click();
  await page.getByText("No runs yet").waitFor();
  expect(await world.deputy.glance({ runs: [flow.id] })).toEqual([]);
});

test("Resolve checks a held run against those that have landed beside it, and leaves out one that was undone", async () => {
  const world = await project((request) =>
    request.said.length > 1 && request.body.messages.at(-1).role === "user"
      ? bash("mv right mended")
      : obeying(request),
  );
  for (const name of ["left", "undone", "right"])
    await world.deputy.run({ name, task: `touch ${name}`, worktree: true, verify: ["! ls left right"] });
  const page = await openDashboard(world);
  await page.getByLabel("Select all").check();
  await button(page, "Apply 3").click();
  await page.getByText("1 run was held back").waitFor();
  await world.deputy.undo("undone");
  await button(page, "Resolve with its worker").click();
  await page.locator(".result .receipt", { hasText: "applied" }).waitFor();
  expect(world.status()).toBe("?? left\n?? mended");
});

test("the page stays live however many diffs the user has asked for during their landing", async () => {
  const world = await project(obeying);
  const check = world.heldCommand();
  const verify = [`! ls 1 2 || { ${check.call[1].command}; }`];
  // A browser has six connections to a server.
  const tasks = [1, 2, 3, 4, 5, 6].map((name) => `touch ${name}`);
  await Promise.all(tasks.map((task) => world.deputy.run({ task, worktree: true, verify })));
  const page = await openDashboard(world);
  await page.getByLabel("Select all").check();
  await button(page, "Apply 6").click();
  await check.begun();
  for (const hasText of tasks) {
    await Promise.all([page.waitForRequest(/diff$/), page.locator(".row", { hasText }).click()]);
    await page.keyboard.press("Escape");
  }
  await world.readers.run("true");
  await page.locator(".row", { hasText: "true" }).waitFor();
  await check.release();
  await page.getByText("applied 6 files").waitFor();
});

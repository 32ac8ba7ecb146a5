import { join } from "node:path";
import { expect, test } from "vitest";
import { button, eventually, isInView, openDashboard, tasksOn } from "../support/browser.ts";
import { commitAll, git, writeFiles } from "../support/files.ts";
import { createWorld, obeying, refusal } from "../support/world.ts";

const ASKERS = { config: { agents: { explorer: { tools: ["read", "ask_caller"] } } } };
const byTask = ({ said: [task], turn }) => {
  if (task.startsWith("break")) return refusal(400, "No such thing");
  if (task === "ask" && turn === 0) return { calls: [["ask_caller", { question: "Which one?" }]] };
  return task === "hang" ? new Promise(() => {}) : "ok";
};

test("a search reads whole tasks, and stays with its filters through Escape and a reload", async () => {
  const world = await createWorld(byTask);
  const long = `${"é word ".repeat(100)}ZÈBRE`;
  for (const task of [long, `break ${long}`, "break short"]) await world.readers.run(task);
  const page = await openDashboard(world);
  await page.getByLabel("outcomes").selectOption("failed");
  await page.getByLabel("Search").fill("zèbre word");
  for (const step of [() => {}, () => page.keyboard.press("Escape"), () => page.reload()]) {
    await step();
    await eventually(() => tasksOn(page)).toEqual([expect.stringMatching(/^break é word/)]);
    expect(await page.getByLabel("Search").inputValue()).toBe("zèbre word");
    expect(await page.getByLabel("outcomes").inputValue()).toBe("failed");
  }
});

test("a run is listed under the project that it works in", async () => {
  const world = await createWorld();
  const shop = join(world.root, "shop");
  writeFiles(shop, { "src/a": "" });
  git(shop, "init");
  await world.cli(["run", "--cwd", "../shop/src", "there"]);
  await world.readers.run("here");
  const page = await openDashboard(world);
  await page.getByLabel("projects").selectOption({ label: "shop" });
  await eventually(() => tasksOn(page)).toEqual(["there"]);
});

test("runs that need the user are filtered and dismissed, until they fail again", async () => {
  const world = await createWorld(byTask);
  await world.readers.start("hang");
  const [first] = [await world.readers.run("break 1"), await world.readers.run("break 2")];
  const page = await openDashboard(world);
  await eventually(() => tasksOn(page)).toEqual(["hang", "break 2", "break 1"]);
  await page.getByRole("link", { name: "2 need you" }).click();
  await eventually(() => tasksOn(page)).toEqual(["break 2", "break 1"]);
  await page.getByLabel("Select all").check();
  await button(page, "Dismiss 2").click();
  await page.getByText("No run matches").waitFor();
  await page.reload();
  await page.getByText("No run matches").waitFor();
  await world.deputy.resume(first.id, "again");
  await eventually(() => tasksOn(page)).toEqual(["break 1"]);
});

test("a new question shows in every view and in the tab's title", async () => {
  const world = await createWorld(byTask, ASKERS);
  const page = await openDashboard(world, "pools");
  await page.getByText("No requests yet").waitFor();
  await world.readers.run({ task: "ask", name: "curious" });
  await page.getByText("curious asks: Which one?").waitFor();
  expect(await page.title()).toBe("1 question · Deputy");
  await page.getByRole("link", { name: "Answer" }).click();
  await page.getByPlaceholder("Your answer").fill("the left");
  await page.keyboard.press("Enter");
  await eventually(() => page.title()).toBe("Deputy");
});

test("stacks, batches and flows are trees with their cost", async () => {
  const world = await createWorld(obeying, { project: { a: "", b: "" } });
  commitAll(world.project);
  await world.deputy.run({ name: "base", task: "touch 1", worktree: true });
  await world.deputy.run({ name: "top", task: "touch 2", worktree: true, base: "base" });
  await world.cli(["map", "--name", "both", "--agent", "explorer", "true", "a", "b"]);
  const script = 'export const meta = { name: "f" }; phase("Find"); await agent("true 1"); await agent("true 2")';
  await world.deputy.flow({ script });
  const page = await openDashboard(world);
  const lines = () => page.locator(".row").allTextContents();
  await eventually(lines).toEqual([
    expect.stringMatching(/base.*a stack of 2, which cost \$0.0080/),
    expect.stringMatching(/top.*touch 2/),
    expect.stringMatching(/flow: 2 done.*\$0.0080$/),
    "phaseFind2 done2 runs$0.0080",
    expect.stringContaining("true 1"),
    expect.stringContaining("true 2"),
    "batchboth2 doneproject2 runs$0.0080",
    expect.stringContaining("The file: a"),
    expect.stringContaining("The file: b"),
  ]);
  await button(page, "Runs under both").click();
  await page.locator(".row", { hasText: "flow:" }).press("ArrowLeft");
  await eventually(async () => (await lines()).length).toBe(4);
});

test("the focus is in view after ↓ from the search box, a change of view, and a button that goes away", async () => {
  const world = await createWorld(byTask);
  await Promise.all(Array.from({ length: 40 }, (_, place) => world.readers.run(`task ${place}`)));
  const hung = await world.readers.start("hang");
  const page = await openDashboard(world, "", { viewport: { width: 500, height: 500 } });
  await page.locator(".row").first().waitFor();
  await page.locator(".list").evaluate((list) => list.scrollTo(0, 900));
  await page.locator(".row", { hasText: "hang" }).waitFor({ state: "detached" });
  for (const key of ["/", "ArrowDown"]) await page.keyboard.press(key);
  expect(await isInView(page.locator(".row:focus"))).toBe(true);

  await page.keyboard.press("3");
  await page.getByText("Limits").waitFor();
  await page.keyboard.press("PageDown");
  await eventually(() => page.locator("main").evaluate((main) => main.scrollTop)).toBeGreaterThan(0);

  await page.goto(page.url().replace(/#.*/, `#/run/${hung.id}`));
  await button(page, "Cancel").press("Enter");
  await button(page, "Resume").waitFor();
  expect(await isInView(page.locator(".run-detail > header:focus"))).toBe(true);
});

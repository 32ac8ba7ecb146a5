import { expect, test } from "vitest";
import { button, eventually, isInView, openDashboard, tasksOn } from "../support/browser.ts";
import { commitAll, git } from "../support/files.ts";
import { bash, createWorld, heldReply, obeying, refusal } from "../support/world.ts";

const LINES = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";
const LONG_REPORT = "A line of the report.\n".repeat(200);

async function project(script = obeying, files = {}, options = {}) {
  const world = await createWorld(script, { project: { lines: LINES, ...files }, ...options });
  commitAll(world.project);
  const worker = (name, task, more) => world.deputy.run({ name, task, worktree: true, ...more });
  return { ...world, worker, status: () => git(world.project, "status", "--short").trim() };
}

test("a diff is on the first screen, lists its files, is highlighted and wraps long lines", async () => {
  const command = `printf 'const long = "%0400d\u202e";\\n' 1 > a.ts; mv old.md new.md; printf '\\0\\1' > b\u202e.bin; rm lines`;
  const world = await project([bash(command), LONG_REPORT], { "old.md": "A text that moves.\n" });
  const { id } = await world.worker("a", "t");
  const page = await openDashboard(world, `run/${id}`, { viewport: { width: 1280, height: 720 } });
  await eventually(() => page.getByLabel("Files").getByRole("button").allTextContents()).toEqual([
    "addeda.ts+1 −0",
    "deletedlines+0 −9",
    "addedb<U+202E>.binbinary",
    "renamedold.md → new.md",
  ]);
  expect(await page.locator(".total").textContent()).toBe("4 files +1 −9");
  expect(await isInView(page.locator(".plus"))).toBe(true);
  expect(await page.locator(".plus .hljs-keyword").textContent()).toBe("const");
  expect(await page.locator(".plus code").textContent()).toMatch(/1<U\+202E>";$/);
  expect(await page.locator(".findings").evaluate((all) => all.scrollWidth - all.clientWidth)).toBe(0);
  await page.getByLabel("Files").getByText("new.md").click();
  expect(await isInView(page.locator(":focus", { hasText: "renamed" }))).toBe(true);
});

test("comments on lines outlast a reload, and go to the worker as one follow-up", async () => {
  const world = await project((request) => (request.said.length > 1 ? "Noted." : obeying(request)));
  const { id } = await world.worker("a", "sed -i 5s/5/five/ lines; echo new > new");
  const page = await openDashboard(world, `run/${id}`);
  for (const [line, comment] of [
    ["line 1 of new", "Is this needed?"],
    ["the deleted line 5 of lines", "Keep this."],
    ["line 6 of lines", " "],
  ]) {
    await button(page, `Comment on ${line}`).click();
    await page.locator("textarea:focus").fill(comment);
  }
  await page.reload();
  await button(page, "Send 2 comments").click();
  await page.locator(".words", { hasText: "Noted." }).waitFor();
  expect(world.requests.at(-1).said.slice(1)).toEqual([
    expect.stringMatching(/\n\nlines, the deleted line 5\n> 5\nKeep this.\n\nnew:1\n> new\nIs this needed\?$/),
  ]);
  await page.locator(".plus").first().waitFor();
  expect(await page.locator(".comment").count()).toBe(0);
});

test("a comment whose line a resume has changed can still be read and removed", async () => {
  const world = await project();
  const { id } = await world.worker("a", "echo first > new");
  const page = await openDashboard(world, `run/${id}`);
  await button(page, "Comment on line 1 of new").click();
  await page.locator("textarea:focus").fill("Why?");
  await world.deputy.resume(id, "echo second > new");
  const outdated = page.locator(".file", { hasText: "outdated new:1 first" });
  expect(await outdated.getByLabel("Comment").inputValue()).toBe("Why?");
  await button(outdated, "Remove").click();
  await button(page, "Send 1 comment").waitFor({ state: "detached" });
});

test("typing a comment draws no line of the diff again", async () => {
  const world = await project();
  const { id } = await world.worker("a", "seq 1500 > new");
  const page = await openDashboard(world, `run/${id}`);
  await button(page, "Comment on line 1 of new").click();
  const box = page.locator("textarea:focus");
  // Drawing a line makes its key with JSON.stringify.
  await box.evaluate(() => {
    const { stringify } = JSON;
    globalThis.keys = 0;
    JSON.stringify = (...args) => ++globalThis.keys && stringify(...args);
  });
  await box.pressSequentially("Why?");
  await button(page, "Send 1 comment").waitFor();
  expect(await page.evaluate("keys")).toBeLessThan(1500);
});

test("selected runs are checked together in view, and the one that is held back can be discarded", async () => {
  const world = await project();
  const check = world.heldCommand();
  const verify = [`! ls left right || { ${check.call[1].command}; false; }`];
  for (const name of ["left", "right", "unselected"]) await world.worker(name, `touch ${name}`, { verify });
  const page = await openDashboard(world);
  for (const name of ["left", "right"]) await page.getByLabel(`Select ${name}`).check();
  await button(page, "Apply 2").click();
  await check.begun();
  await page.getByText("Checking 2 runs (left, right)").waitFor();
  expect(world.status()).toBe("");
  await check.release();
  // The failure is confirmed by a second check.
  void check.begun().then(() => check.release());
  await page.getByText("1 run was held back: right.").waitFor();
  expect(world.status()).toBe("?? left");

  await button(page, "Discard").click();
  await button(page, "Delete it for good").click();
  await eventually(() => tasksOn(page)).toEqual(["unselectedtouch unselected", "lefttouch left"]);
});

test("a conflict is shown by its button in a narrow window, and one click has its worker resolve it", async () => {
  const world = await project((request) => {
    if (request.body.messages.at(-1).role !== "user") return LONG_REPORT;
    return request.said.length > 1 ? bash("sed -i '5,9c both' lines") : obeying(request);
  });
  const { id } = await world.worker("b", "sed -i 5s/5/right/ lines; seq 300 > long");
  await world.deputy.apply(await world.worker("a", "sed -i 5s/5/left/ lines"));
  const page = await openDashboard(world, `run/${id}`, { viewport: { width: 960, height: 600 } });
  await page.locator(".plus", { hasText: "250" }).scrollIntoViewIfNeeded();
  expect(await page.locator(".transcript:focus").count()).toBe(0);
  await button(page, "Apply").click();
  const message = page.getByRole("status").filter({ hasText: /<{7} checkout/ });
  await eventually(() => isInView(message)).toBe(true);
  expect(await isInView(button(page, "Apply"))).toBe(true);
  await button(page, "Resolve with its worker").click();
  await button(page, "Undo").waitFor();
  expect(world.read("lines")).toBe(LINES.replace("5", "both"));
});

test("a worker's failure to resolve a conflict is told on the run's page", async () => {
  const attempt = heldReply();
  const world = await project((request) => (request.said.length > 1 ? attempt(request) : obeying(request)));
  const { id } = await world.worker("b", "sed -i 5s/5/right/ lines");
  await world.deputy.apply(await world.worker("a", "sed -i 5s/5/left/ lines"));
  const page = await openDashboard(world, `run/${id}`);
  await button(page, "Apply").click();
  await button(page, "Resolve with its worker").click();
  await page.locator(".changes").waitFor({ state: "detached" });
  attempt.give(refusal(400, "No such thing"));
  await page.getByText("its worker did not resolve it").waitFor();
});

test("a run that wrote in place can be undone and applied again", async () => {
  const world = await project();
  const { id } = await world.deputy.run("echo new > lines");
  const page = await openDashboard(world, `run/${id}`);
  await button(page, "Undo").click();
  await page.locator(".changes .undone").waitFor();
  expect(world.read("lines")).toBe(LINES);
  await button(page, "Apply").click();
  await page.locator(".changes .applied").waitFor();
  expect(world.read("lines")).toBe("new\n");
});

test("the page of a failed run follows an apply and an undo from the shell", async () => {
  const world = await project([bash("touch half"), refusal(400, "No such thing")]);
  const { id } = await world.worker("a", "t");
  const page = await openDashboard(world, `run/${id}`);
  await button(page, "Apply anyway").waitFor();
  await world.cli(["apply", id, "--force"]);
  await button(page, "Undo").waitFor();
  await world.cli(["undo"]);
  await button(page, "Apply anyway").waitFor();
});

test("a contest's candidates stand side by side with the winner first, and a loser can be applied", async () => {
  const script = ({ turn, model }) => (turn === 0 ? bash(`echo ${model === "main" ? 1 : 7} > n`) : "Raised.");
  const world = await project(script);
  const { id } = await world.deputy.run({ task: "t", name: "up", models: ["main", "other"], score: "cat n" });
  const page = await openDashboard(world, `run/${id}`);
  await eventually(() => page.locator("article .plus code").allTextContents()).toEqual(["7", "1"]);
  const [winner, loser] = await page.locator("article").all();
  expect(await winner.locator("h2").first().textContent()).toMatch(/^winner.*up\.2.*score 7/);
  expect((await winner.boundingBox()).y).toBe((await loser.boundingBox()).y);
  await button(loser, "Apply").click();
  await button(loser, "Undo").waitFor();
  expect(world.read("n")).toBe("1\n");
});

test("a draft is kept while the user is elsewhere, and a double click resumes once", async () => {
  const world = await createWorld(({ said }) => `heard ${said.length}`);
  const { id } = await world.readers.run("t");
  const page = await openDashboard(world, `run/${id}`);
  await page.getByLabel("Message").fill("again");
  await page.getByRole("link", { name: "Runs" }).click();
  await page.locator(".row").click();
  expect(await page.getByLabel("Message").inputValue()).toBe("again");
  const posts = [];
  page.on("request", (request) => request.method() === "POST" && posts.push(request.postData()));
  // The pause lets the first click's run end, as on a quick model.
  await button(page, "Resume").dblclick({ delay: 150 });
  await page.locator(".words", { hasText: "heard 2" }).waitFor();
  expect(posts).toEqual(["again"]);
  expect(await page.getByLabel("Message").inputValue()).toBe("");
});

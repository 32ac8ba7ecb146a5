import { expect, test } from "vitest";
import { eventually, openPage, startUi, tasksOn } from "../support/browser.ts";
import { commitAll } from "../support/files.ts";
import { bash, createWorld, heldReply, QUICK_RETRIES, refusal } from "../support/world.ts";

const MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script>';
const chunk = (choice) => `data: ${JSON.stringify({ model: "main", choices: [{ index: 0, ...choice }] })}\n\n`;

test("a run is watched as it streams, steered and applied, and its markup is shown and not run", async () => {
  const stream = heldReply();
  const world = await createWorld([stream, ({ said }) => bash(`echo '${said.at(-1)}' > a.txt`), `Done: ${MARKUP}`], {
    project: { "a.txt": "old\n" },
  });
  commitAll(world.project);
  const page = await openPage((await startUi(world)).url);
  await page.getByText("No runs yet").waitFor();

  await world.deputy.start({ task: `Mend ${MARKUP}`, worktree: true, verify: ["echo 12 passing"] });
  await page.getByRole("link", { name: /Mend <img/ }).click();
  const { response } = await stream.asked;
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const content of ["I am looking", " at the file"]) {
    response.write(chunk({ delta: { content } }));
    await page.locator(".entry-writing", { hasText: content }).waitFor();
  }

  await page.getByLabel("Message").fill("<b>new</b>");
  await page.keyboard.press("Enter");
  await page.getByText("The message is queued").waitFor();
  response.end(`${chunk({ delta: {}, finish_reason: "stop" })}data: [DONE]\n\n`);

  await page.locator(".words", { hasText: `Done: ${MARKUP}` }).waitFor();
  await page.locator(".diff .plus", { hasText: "<b>new</b>" }).waitFor();
  await page.locator("summary", { hasText: "passed" }).click();
  expect(await page.locator(".tail").innerText()).toBe("12 passing\n");
  expect(await page.locator("main img, main script, .diff b").count()).toBe(0);

  expect(world.read("a.txt")).toBe("old\n");
  await page.getByRole("button", { name: "Apply" }).click();
  await page.getByText("and applied").waitFor();
  expect(world.read("a.txt")).toBe("<b>new</b>\n");
  await page.getByRole("button", { name: "Undo" }).click();
  await page.getByText("Took back its changes").waitFor();
  expect(world.read("a.txt")).toBe("old\n");
});

test("runs that need a person come first, and are found, answered, wrapped, cancelled and resumed by keyboard", async () => {
  const world = await createWorld(
    ({ said, turn }) => {
      if (said[0] === "break") return refusal(400, "No such thing");
      if (said[0] === "ask" && turn === 0) return { calls: [["ask_caller", { question: "Which one?" }]] };
      return said[0] === "hang" && said.length === 1 ? new Promise(() => {}) : `heard ${said.at(-1)}`;
    },
    { config: { agents: { explorer: { tools: ["read", "ask_caller"] } } } },
  );
  await world.readers.run("ask");
  await world.readers.run("break");
  const hung = await world.readers.start("hang");
  await world.deputy.run({ task: "fine", model: "other" });
  const page = await openPage((await startUi(world)).url, { viewport: { width: 400, height: 700 } });
  await eventually(() => tasksOn(page)).toEqual(["ask", "hang", "break", "fine"]);
  expect(await page.evaluate("document.documentElement.scrollWidth")).toBe(400);

  for (const [facet, value, task] of [
    ["models", "lab/other", "fine"],
    ["agents", "general", "fine"],
    ["outcomes", "failed", "break"],
  ]) {
    await page.getByLabel(facet).selectOption(value);
    await eventually(() => tasksOn(page)).toEqual([task]);
    await page.getByLabel(facet).selectOption("");
  }
  for (const key of ["Escape", "/"]) await page.keyboard.press(key);
  await page.keyboard.type("NO SUCH");
  await eventually(() => tasksOn(page)).toEqual(["break"]);
  await page.keyboard.type(" zebra");
  await page.getByRole("button", { name: "Clear the filters" }).press("Enter");

  await page.locator(".row").first().waitFor();
  for (const key of ["ArrowDown", "Enter"]) await page.keyboard.press(key);
  await page.getByPlaceholder("Your answer").fill("the left");
  await page.keyboard.press("Enter");
  await page.locator(".words", { hasText: "heard the left" }).waitFor();

  for (const key of ["Escape", "Escape"]) await page.keyboard.press(key);
  await page.locator(".row:focus", { hasText: "ask" }).waitFor();
  await page.getByRole("link", { name: /hang/ }).press("Enter");
  await page.getByRole("button", { name: "Wrap up" }).press("Enter");
  await page.getByText("It is told to wrap up").waitFor();
  await page.getByRole("button", { name: "Cancel" }).press("Enter");
  await page.getByPlaceholder("A follow-up").fill("again");
  await page.getByRole("button", { name: "Resume" }).press("Enter");
  await page.locator(".words", { hasText: "heard again" }).waitFor();
  expect(await world.deputy.wait(hung)).toMatchObject({ outcome: "done", attempt: 2 });
});

test("the timeline marks retries and fallbacks, and the pools show use and spend against the budget", async () => {
  const world = await createWorld(
    ({ model, turn }) => (model === "other" ? refusal(500, "Broken") : turn === 0 ? bash("true") : "ok"),
    {
      config: {
        retry: { ...QUICK_RETRIES.retry, maxRetries: 2 },
        aliases: { both: ["lab/other", "lab/main"] },
        pools: { "lab/*": { dailyCost: 2 } },
      },
    },
  );
  await world.readers.run({ task: "t", model: "both" });
  const page = await openPage((await startUi(world)).url);
  await page.getByRole("link", { name: "Timeline" }).click();
  await page.locator('.track [title="On to lab/main (transient)"]').waitFor({ state: "attached" });
  expect(await page.locator(".track .retry").count()).toBe(2);
  expect(await page.locator(".track .phase-tool").count()).toBe(1);

  await page.keyboard.press("3");
  await page.getByRole("img", { name: "Requests to lab/main over time" }).waitFor();
  await page.getByText("$0.0040 of $2.00").waitFor();
  await page.getByRole("button", { name: "By agent" }).click();
  await page.locator(".meter", { hasText: "explorer$0.0040" }).waitFor();
});

test("the page leaves a stopped service stopped, catches up when it is back, and says when the dashboard is gone", async () => {
  const world = await createWorld();
  const old = await world.readers.run("before");
  const { ui, url } = await startUi(world);
  const page = await openPage(url);
  await eventually(() => tasksOn(page)).toEqual(["before"]);

  await world.deputy.stopService();
  await page.getByRole("button", { name: "Start the service" }).waitFor();
  expect((await world.deputy.serviceStatus()).pid).toBeNull();
  await world.readers.run("after");
  await eventually(() => tasksOn(page)).toEqual(["after", "before"]);
  expect(await page.getByRole("alert").count()).toBe(0);
  await world.deputy.clean({ run: old.id });
  await eventually(() => tasksOn(page)).toEqual(["after"]);

  ui.child.kill("SIGINT");
  await page.getByText('Run "deputy ui" again').waitFor();
});

test("the runs of a batch name their files and are applied together", async () => {
  const world = await createWorld(() => "new\n", { project: { "a.txt": "old\n", "b.txt": "old\n" } });
  const map = ["map", "--cwd", world.project, "--rewrite", "--name", "all", "tidy", "a.txt", "b.txt"];
  await world.cli(map, { cwd: world.home });
  const page = await openPage((await startUi(world, ["--no-open"], { cwd: world.home })).url);
  await page.getByRole("link", { name: /b.txt: tidy/ }).click();
  await page.getByRole("button", { name: "Apply its whole batch" }).click();
  await page.getByText("applied 2 files").waitFor();
  expect(["a.txt", "b.txt"].map(world.read)).toEqual(["new\n", "new\n"]);
});

test("a run shows whole commands, the end of a long output under its own call, and no binary patch", async () => {
  const slow = "true\nseq 1 900; head -c 3000 /dev/urandom > né.bin; echo text > z.txt; echo THE_END";
  const world = await createWorld([
    {
      calls: [
        ["bash", { command: slow }],
        ["read", { path: "missing" }],
      ],
    },
    "ok",
  ]);
  const { id } = await world.deputy.run("t");
  const page = await openPage(`${(await startUi(world)).url}#/run/${id}`);
  await page.locator(".diff .plus", { hasText: "text" }).waitFor();
  expect(await page.locator(".diff .file").last().textContent()).toBe("addedné.binbinaryA binary file is not shown.");
  await eventually(() => page.locator(":is(.entry-tool, .entry-result, .entry-failed) p").allTextContents()).toEqual([
    `$ ${slow}`,
    expect.stringMatching(/^1\n2\n.*THE_END$/s),
    "read missing",
    expect.stringContaining("missing"),
  ]);
});

test("a flow shows its phases and their cost, and its steps' changes are applied together", async () => {
  const world = await createWorld([bash("echo new > a.txt"), "Wrote it."], { project: { "a.txt": "old\n" } });
  commitAll(world.project);
  const script = 'export const meta = { name: "renew" }; phase("Write"); await agent("t", { worktree: true })';
  await world.deputy.flow({ script });
  const page = await openPage((await startUi(world, ["--no-open"], { cwd: world.home })).url);
  await page.getByRole("link", { name: /renew/ }).click();
  await page.getByText("Write · 1 done · $0.0040").waitFor();
  await page.getByRole("button", { name: "Apply", exact: true }).click();
  await page.getByText("applied 1 file").waitFor();
  expect(world.read("a.txt")).toBe("new\n");
});

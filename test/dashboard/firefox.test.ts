import { launch } from "puppeteer-core";
import { expect, onTestFinished, test } from "vitest";
import which from "which";
import { eventually, startUi } from "../support/browser.ts";
import { commitAll, scratchFolder } from "../support/files.ts";
import { createWorld, obeying } from "../support/world.ts";

const executablePath = which.sync("firefox-esr", { nothrow: true });

// Playwright needs commands that Debian's Firefox lacks, so Puppeteer drives it.
test.skipIf(!executablePath)("in Firefox, a run is found, reviewed and landed, and every view is drawn", async () => {
  const world = await createWorld((request) => (request.said.length > 1 ? "Noted." : obeying(request)), {
    project: { "a.ts": "let a = 1;\n" },
  });
  commitAll(world.project);
  await world.deputy.run({ name: "fix", task: "echo 'const a = 2;' > a.ts", worktree: true });
  await world.readers.run("true");
  const env = { HOME: scratchFolder(), PATH: world.env.PATH };
  const browser = await launch({ browser: "firefox", executablePath, env, timeout: 60_000 });
  onTestFinished(() => browser.close());
  const page = await browser.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.setDefaultTimeout(60_000);
  await page.goto((await startUi(world)).url);
  const texts = (selector) => () => page.$$eval(selector, (all) => all.map(({ textContent }) => textContent));
  const click = (label) => page.locator(`button::-p-text(${label})`).click();

  await page.locator("#search").fill("const");
  await page.keyboard.press("Escape");
  await page.reload();
  await eventually(texts(".row i")).toEqual(["fix"]);
  expect(await page.$eval("#search", ({ value }) => value)).toBe("const");
  for (const key of ["ArrowDown", "Enter"]) await page.keyboard.press(key);
  await eventually(texts(".hljs-keyword")).toEqual(["let", "const"]);

  await page.locator(".plus .gutter").click();
  await page.locator(".comment textarea").fill("Why?");
  await click("Send 1 comment");
  await eventually(texts(".words")).toEqual(["Noted."]);
  expect(world.requests.at(-1).said[1]).toContain("a.ts:1\n> const a = 2;\nWhy?");
  await click("Apply");
  await page.waitForSelector(".changes .applied");
  expect(world.read("a.ts")).toBe("const a = 2;\n");

  await page.keyboard.press("2");
  await page.waitForSelector(".track .phase-model");
  await page.keyboard.press("3");
  await page.waitForSelector("canvas[aria-label^='Requests to']", { visible: true });
  expect(await page.$eval("main", (main) => main.scrollWidth - main.clientWidth)).toBe(0);
  expect(faults).toEqual([]);
});

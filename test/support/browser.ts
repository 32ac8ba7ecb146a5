import { expect, onTestFinished } from "vitest";
import { launchBrowser } from "../../bench/browser.ts";

/** Starts `deputy ui`, and gives the address that it prints. */
export async function startUi(world, args = ["--no-open"], options = {}) {
  const ui = world.cli(["ui", ...args], options);
  const url = await new Promise((resolve) => ui.child.stdout.once("data", (text) => resolve(text.trim())));
  return { ui, url };
}

/** The test fails if the page throws, opens a dialog or asks another host for anything. */
export async function openPage(url, options = {}) {
  const browser = await launchBrowser();
  const page = await browser.newPage(options);
  const faults = [];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`));
  page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
  page.on("request", (request) => request.url().startsWith(new URL(url).origin) || faults.push(request.url()));
  onTestFinished(async () => {
    await browser.close();
    expect(faults).toEqual([]);
  });
  await page.goto(url);
  return page;
}

/** The dashboard of a world, at a route such as `run/ID`. */
export async function openDashboard(world, route = "", { cwd, ...options } = {}) {
  return await openPage(`${(await startUi(world, undefined, { cwd })).url}#/${route}`, options);
}

export const tasksOn = (page) => page.locator(".row :is(b, strong)").allTextContents();
export const eventually = (read) => expect.poll(read, { timeout: 60_000 });
export const button = (within, name) => within.getByRole("button", { name, exact: true });

/** Whether nothing hides the middle of an element. */
export const isInView = (locator) =>
  locator.evaluate((element) => {
    const { x, y, width, height } = element.getBoundingClientRect();
    return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
  });

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pMap from "p-map";
import type { Page } from "playwright-core";
import { launchBrowser } from "../browser.ts";
import { DEPUTY, type Fixture, fillRepository, PI, ROOT } from "../fixture.ts";
import { grow, type Parts, print, timeOf, withFixture } from "./measure.ts";
import { reader } from "./script.ts";

async function withDashboard(
  { project, env }: Fixture,
  work: (page: Page, url: string) => Promise<void>,
): Promise<void> {
  const ui = spawn(DEPUTY, ["ui", "--no-open"], { cwd: project, env });
  const url = String(await once(ui.stdout, "data"));
  const browser = await launchBrowser();
  try {
    await work(await browser.newPage(), url);
  } finally {
    await browser.close();
    ui.kill();
  }
}

const shows = (page: Page, text: string): Promise<unknown> =>
  page.waitForFunction((words) => Reflect.get(globalThis, "document").body.textContent.includes(words), text);

/** Pi's inspector, and the dashboard. */
export const SCREENS: Parts = {
  inspector: () =>
    withFixture(
      async ({ deputy, home, project, env }) => {
        const tmux = (...args: string[]): string =>
          execFileSync("tmux", ["-S", join(home, "tmux"), ...args], { cwd: project, env, encoding: "utf8" });
        const press = async (key: string, shows: string): Promise<void> => {
          tmux("send-keys", key);
          const signal = AbortSignal.timeout(20_000);
          while (!tmux("capture-pane", "-p").includes(shows)) await sleep(1, undefined, { signal });
        };
        await Promise.all(Array.from({ length: 200 }, () => deputy.run(reader("turns 3"))));
        tmux("new-session", "-d", "-x", "160", "-y", "50", PI);
        await press("", "main");
        await sleep(1000);
        const open = (): Promise<void> => press("Down", "tab all runs").then(() => press("Tab", "1/200"));
        print("The inspector opens on 200 runs", await timeOf(1, open));
        let place = 1;
        print("From a key to the screen, there", await timeOf(50, () => press("Down", `${++place}/200`)));
        tmux("kill-server");
      },
      [ROOT],
    ),

  dashboard: () =>
    withFixture(async (fixture) => {
      const { deputy } = fixture;
      await pMap(Array(10_000).keys(), (n) => deputy.run({ task: `Task ${n}`, tools: [] }), { concurrency: 64 });
      await withDashboard(fixture, async (page, url) => {
        print(
          "The dashboard opens on 10,000 runs",
          await timeOf(3, () => page.goto(url).then(() => shows(page, "10,001 runs"))),
        );
        let n = 1000;
        print(
          "From a search to its result, there",
          await timeOf(11, () => page.fill("#search", `task ${++n}`).then(() => shows(page, `Task ${n}`))),
        );
        await page.fill("#search", "");
        const scroll = "document.querySelector('.list').scrollBy(0, 2000); new Promise(requestAnimationFrame)";
        print("A frame, while scrolling 2,000 pixels in each", await timeOf(101, () => page.evaluate(scroll)));
        print(
          "Its timeline opens",
          await timeOf(1, () => page.click("text=Timeline").then(() => shows(page, "Most time"))),
        );
      });
    }),

  "dashboard-diff": () =>
    grow(1500, async (bench) => {
      const { deputy, time, size } = bench;
      fillRepository(bench, 1);
      const lines = (name: string, amount: number): string =>
        `seq -f 'export const ${name} = { answer: %g };' ${amount} > ${name}.ts`;
      // The first file fills the page, so that the second starts folded at both sizes.
      await deputy.run({ task: `shell ${lines("first", 1000)}; ${lines("long", size)}`, worktree: true, name: "long" });
      await withDashboard(bench, async (page, url) => {
        await page.goto(url);
        await page.locator(".list").getByText("long", { exact: true }).click();
        const title = await page.waitForSelector("summary:has-text('long.ts')");
        await time("The dashboard unfolds a file of N new lines", async () => {
          await title.click();
          await shows(page, "const long = { answer: 1 }");
          await page.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))");
        });
      });
    }),
};

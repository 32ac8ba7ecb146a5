import { expect, test } from "vitest";
import { button, eventually, isInView, openDashboard, tasksOn } from "../support/browser.ts";
import { withClocks } from "../support/clocks.ts";
import { writeFiles } from "../support/files.ts";
import { createWorld, heldReply, QUICK_RETRIES, refusal } from "../support/world.ts";

const [MINUTE, DAY] = [60_000, 86_400_000];
const widthOf = async (locator) => (await locator.boundingBox()).width;

test("charts, refusals and learned limits outlast a restart of the service", async () => {
  const held = heldReply();
  const world = await createWorld((request) => (world.requests.length === 2 ? refusal(429, "Busy") : held(request)), {
    config: QUICK_RETRIES,
  });
  const pool = async () => (await world.deputy.pools()).find(({ name }) => name === "lab/main");
  const runs = await Promise.all(["a", "b"].map(world.readers.start));
  await eventually(pool).toMatchObject({ refusals: 1, learnedLimit: 1 });
  held.give("ok");
  await world.deputy.wait(runs);
  const { learnedLimit } = await pool();
  await world.deputy.stopService();
  const page = await openDashboard(world, "pools");
  const card = page.locator(".card", { has: page.getByRole("img", { name: "Requests to lab/main over time" }) });
  await card.getByText(`1 refused · learned limit ${learnedLimit}`).waitFor();
  await card.getByText("As a table").click();
  await eventually(() => card.locator("td:last-child").allTextContents()).toContain("1");
});

test("the time for which the service was dead is a gap in the timeline", async () => {
  const held = heldReply();
  const world = await withClocks((request) => (world.requests.length === 1 ? held(request) : "ok"));
  const run = await world.readers.start("t");
  await held.asked;
  await world.killService();
  world.set(25 * MINUTE);
  await world.startService();
  await world.deputy.wait(run);
  const page = await openDashboard(world, "timeline");
  expect(await page.locator(".track .break").getAttribute("title")).toMatch(/^25m.* left out/);
  const spans = await page.locator(".track .span").evaluateAll((all) => all.map(({ title }) => title));
  expect(spans.join()).toMatch(/Model/);
  expect(spans.join()).not.toMatch(/25m/);
});

test("a run that is resumed much later leaves the timeline readable, and it zooms", async () => {
  const world = await withClocks(() => "ok");
  const { id } = await world.readers.run("t");
  world.set(30 * MINUTE, 30 * MINUTE);
  await world.deputy.wait(await world.deputy.resume(id, "again"));
  const page = await openDashboard(world, "timeline");
  const [pause, track] = [page.locator(".track .break"), page.locator(".track")];
  const width = await widthOf(pause);
  expect(width / (await widthOf(track))).toBeLessThan(0.05);
  await button(page, "Zoom in").dblclick();
  await eventually(() => widthOf(pause)).toBeCloseTo(4 * width, 0);
  await page.getByLabel("Position").press("Home");
  await eventually(async () => (await page.locator(".span").first().boundingBox()).x).toBeCloseTo(
    (await track.boundingBox()).x,
    0,
  );
});

test("a mistake in the config and a service that hangs each get a notice, which goes with its cause", async () => {
  const world = await createWorld();
  await world.readers.run("t");
  const page = await openDashboard(world);
  const alerts = () => page.getByRole("alert").allTextContents();
  await eventually(() => tasksOn(page)).toEqual(["t"]);
  writeFiles(world.agentDir, { "deputy.json": { pols: {} } });
  await eventually(alerts).toEqual([expect.stringMatching(/The config has a mistake.*pols/s)]);
  writeFiles(world.agentDir, { "deputy.json": {} });
  await eventually(alerts).toEqual([]);

  const { pid } = await world.deputy.serviceStatus();
  process.kill(pid, "SIGSTOP");
  try {
    await eventually(alerts).toEqual([expect.stringContaining("The service does not answer.")]);
    expect(await page.locator("main.stale").count()).toBe(1);
  } finally {
    process.kill(pid, "SIGCONT");
  }
  await eventually(alerts).toEqual([]);
});

test("another project's daily budget has its meter, which the turn of the UTC day empties", async () => {
  const world = await withClocks(() => "ok", {
    project: { ".pi/deputy.json": { pools: { "lab/*": { dailyCost: 0.002 } } } },
    trusted: true,
  });
  const untilMidnight = DAY - (Date.now() % DAY);
  world.set(untilMidnight - 60 * MINUTE);
  await world.readers.run("t");
  const options = { timezoneId: "Pacific/Auckland", cwd: world.home };
  const page = await openDashboard(world, "pools", options);
  await page.locator(".meter.full", { hasText: "lab/*, in project$0.0020 of $0.0020" }).waitFor();

  await world.deputy.changePool("lab/*", { dailyCost: 3 }, { here: true });
  await page.locator(".meter", { hasText: "in project$0.0020 of $3.00" }).waitFor();

  world.set(untilMidnight + MINUTE);
  await page.locator(".meter:not(.full)", { hasText: /lab\/\*, in project\$0(\.0+)? of/ }).waitFor();
  const today = new Date(Date.now() + untilMidnight - 60 * MINUTE).toISOString().slice(5, 10);
  await page.getByText("As a table").first().click();
  await eventually(() => page.locator("thead th").allTextContents()).toEqual(["model", "Total", today]);
});

test("the cost of eight models can be read on a phone, by keyboard", async () => {
  const ids = [..."abcdefgh"].map((letter) => `model-with-a-long-name-${letter}`);
  const cost = (place) => ({ input: 0, output: 100 * (place + 1), cacheRead: 0, cacheWrite: 0 });
  const world = await createWorld(() => "ok", { models: ids.map((id, place) => ({ id, cost: cost(place) })) });
  await Promise.all(ids.map((model) => world.readers.run({ task: "t", model })));
  const page = await openDashboard(world, "pools", { viewport: { width: 380, height: 800 } });
  const card = page.locator(".card", { hasText: "Cost by day" });
  await card.getByText("As a table").press("Enter");
  const dearestFirst = ids.map((id, place) => [`lab/${id}`, `$0.00${place + 1}0`]).reverse();
  await eventually(() => card.locator("tbody :is(th, td:nth-of-type(1))").allTextContents()).toEqual([
    ...dearestFirst.flat(),
    ...["All", expect.stringMatching(/^\$0.0(36|4)/)],
  ]);
  const colours = await card.locator(".swatch").evaluateAll((all) => all.map(({ style }) => style.background));
  expect(new Set(colours).size).toBe(8);
  for (const entry of await card.locator(".legend button").all()) expect(await isInView(entry)).toBe(true);
  expect(await page.locator("main").evaluate((main) => main.scrollWidth - main.clientWidth)).toBe(0);
});

test.each(["light", "dark"])("every badge has a contrast of 4.5 to 1 in the %s theme", async (colorScheme) => {
  const page = await openDashboard(await createWorld(), "", { colorScheme });
  await page.getByText("No runs yet").waitFor();
  const words = ["queued", "running", "done", "asking", "failed", "not-applied"];
  const pairs = await page.evaluate((all) => {
    const canvas = document.createElement("canvas").getContext("2d");
    const paint = (...colours) => {
      for (const colour of colours) Object.assign(canvas, { fillStyle: colour }).fillRect(0, 0, 1, 1);
      return [...canvas.getImageData(0, 0, 1, 1).data.slice(0, 3)];
    };
    return [document.body, document.querySelector(".top")].flatMap((ground) =>
      all.map((word) => {
        const badge = ground.appendChild(Object.assign(document.createElement("b"), { className: `badge ${word}` }));
        const { color, backgroundColor } = getComputedStyle(badge);
        return [paint(color), paint(getComputedStyle(ground).backgroundColor, backgroundColor)];
      }),
    );
  }, words);
  // WCAG 2's relative luminance.
  const linear = (byte) => (byte / 255 <= 0.04045 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
  const luminance = ([red, green, blue]) => 0.2126 * linear(red) + 0.7152 * linear(green) + 0.0722 * linear(blue);
  expect(new Set(pairs.map(([text]) => String(text))).size).toBe(words.length);
  for (const pair of pairs) {
    const [darker, lighter] = pair.map(luminance).sort((a, b) => a - b);
    expect((lighter + 0.05) / (darker + 0.05)).toBeGreaterThanOrEqual(4.5);
  }
});

import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { ROOT, writeFiles } from "../support/files.ts";
import { createWorld } from "../support/world.ts";
import { isConfig, matchesOf, PAGES, pageAt } from "./pages.ts";

/** Flags of Docker, Pi and the chaos test, which the docs name without their program. */
const OTHERS_FLAGS = ["--security-opt", "--cap-add", "--api-key", "--no-approve", "--seed", "--kills"];

/** Checks what `find` gives for each page. Finding nothing fails too, because then a pattern has gone stale. */
function expectEach(find, isRight) {
  const found = PAGES.flatMap((page) => find(page).map((item) => ({ page: page.path, item })));
  expect(found).not.toEqual([]);
  expect(found.filter(({ item, page }) => !isRight(item, page))).toEqual([]);
}

const linksOf = ({ prose }) => matchesOf(prose, /\]\((?!https?:)([^)]+)\)/g);

/** The anchors that GitHub gives to a page's headings. */
const anchorsOf = ({ prose }) =>
  matchesOf(prose, /^#+ (.*)/gm).map((heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

/** The lines of a page's shell blocks, and its code spans. */
const snippetsOf = ({ blocks, prose }) => [
  ...blocks.filter(({ language }) => language === "sh").flatMap(({ code }) => code.split("\n")),
  ...matchesOf(prose, /`([^`]+)`/g).map((span) => span.replace(/\s+/g, " ")),
];

test("every relative link leads to a file, and to a heading if it names one", () => {
  expectEach(linksOf, (link, from) => {
    const [file, anchor] = link.split("#");
    const path = file ? join(dirname(from), file) : from;
    return existsSync(join(ROOT, path)) && (anchor === undefined || anchorsOf(pageAt(path)).includes(anchor));
  });
});

test("the README links to every page of the manual", () => {
  const manual = PAGES.map(({ path }) => path).filter((path) => path.startsWith("docs/"));
  expect(linksOf(pageAt("README.md"))).toEqual(expect.arrayContaining(manual));
});

test("every source path that the docs name exists", () => {
  expectEach(
    ({ prose }) => matchesOf(prose, /`((?:src|test|bench|scripts)\/[\w./-]*)`/g),
    (path) => existsSync(join(ROOT, path)),
  );
});

test("every npm script that the docs name exists", () => {
  const { scripts } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  expectEach(
    ({ text }) => matchesOf(text, /\bnpm run ([\w:-]+)/g),
    (name) => name in scripts,
  );
});

test("the docs name every command, and only commands and flags that exist", async () => {
  const world = await createWorld();
  const help = async (command) => (await world.cli([...command.split(" "), "--help"])).stdout;
  const listedIn = (text) => matchesOf(text.split("Commands:")[1] ?? "", /^ {2}(?!help|deputy)([a-z]+)/gm);
  const flagsIn = (text) => matchesOf(text, /(?:^|[\s[])(--[a-z][a-z-]*)/g);
  const flags = new Map();
  async function learn(command) {
    const text = await help(command);
    flags.set(command, matchesOf(text, /^ {2}(?:-\w, )?(--[a-z-]+)/gm));
    await Promise.all(listedIn(text).map((name) => learn(`${command} ${name}`)));
  }
  await Promise.all(listedIn((await world.cli(["--help"])).stdout).map(learn));

  // A call ends where a comment or the next command begins. Its quoted words may hold another program's flags.
  const callsOf = (page) =>
    snippetsOf(page).flatMap((line) => matchesOf(line.replace(/"[^"]*"/g, ""), /(?:^|\s)deputy ([a-z][^|&#]*)/g));
  const commandOf = (call) => {
    const [name, next] = call.split(" ");
    return flags.has(`${name} ${next}`) ? `${name} ${next}` : name;
  };
  expectEach(callsOf, (call) => flagsIn(call).every((flag) => flags.get(commandOf(call))?.includes(flag)));
  expect(new Set(PAGES.flatMap(callsOf).map(commandOf))).toEqual(new Set(flags.keys()));

  const known = [...[...flags.values()].flat(), ...OTHERS_FLAGS];
  expectEach(
    (page) => snippetsOf(page).flatMap((span) => (span.startsWith("--") ? flagsIn(span) : [])),
    (flag) => known.includes(flag),
  );
});

test("Deputy accepts every config that the docs show", async () => {
  const world = await createWorld();
  const configs = PAGES.flatMap(({ blocks }) => blocks.filter(isConfig));
  expect(configs).not.toEqual([]);
  for (const { code } of configs) {
    writeFiles(world.agentDir, { "deputy.json": code });
    await expect(world.deputy.parentLimits(), code).resolves.toBeDefined();
  }
  writeFiles(world.agentDir, { "deputy.json": { maxConcurent: 1 } });
  await expect(world.deputy.parentLimits()).rejects.toThrow("maxConcurent");
});

test("the client has every method that the library's page shows", async () => {
  const { deputy } = await createWorld();
  expectEach(
    ({ path, prose }) => (path === "docs/library.md" ? matchesOf(prose, /`(?!connect)(\w+)\(/g) : []),
    (method) => typeof deputy[method] === "function",
  );
});

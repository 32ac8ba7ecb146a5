import { cpSync, mkdirSync, symlinkSync } from "node:fs";
import { delimiter, join } from "node:path";
import { expect, test } from "vitest";
import which from "which";
import { createCluster } from "../support/cluster.ts";
import { commitAll, git, ROOT, scratchFolder, writeFiles } from "../support/files.ts";
import { bash, createWorld, DEPUTY } from "../support/world.ts";
import { isConfig, matchesOf, PAGES, pageAt } from "./pages.ts";

/** Lines that install or test Deputy itself, need another program or machine, or run until they are stopped. */
const NOT_RUN = /^(npm|npx|pi install|ssh|valkey-server|deputy (ui|node|setup|run --runner))\b.*\n/gm;

/** The project that the examples speak of. */
const PROJECT = {
  "package.json": { name: "app", scripts: { test: "node --check index.js" } },
  "package-lock.json": { name: "app", lockfileVersion: 3, packages: { "": { name: "app" } } },
  ".gitignore": "node_modules\n",
  "index.js": "// index\n",
  "src/retry.ts": "// retry\n",
  "src/dates/parse.ts": "// parse\n",
  "src/api/handlers.ts": "// handlers\n",
  "build.log": "1 test failed\n",
  "task.md": "Fix the date parser.\n",
};

/** A model that does the least that each kind of run needs to be done. A writer changes a file, so there is a diff. */
function anyWorker({ system, said, tools, toolResults, turn, body }) {
  if (said[0].startsWith("Find a code")) return passBench(toolResults);
  if (system.includes("You rewrite one file")) return "/** Retries a request. */\n// retry\n";
  const report = body.tools?.find((tool) => tool.function.name === "subagent_report")?.function;
  if (report) {
    const { files, findings, winner } = report.parameters.properties;
    const usual = files ? { files: [] } : findings ? { findings: [] } : { status: "done", summary: "Done." };
    const result = winner ? { winner: winner.enum[0], why: "It is the simplest." } : usual;
    return { calls: [[report.name, result]] };
  }
  return turn === 0 && tools.includes("edit") && tools.includes("bash") ? bash("echo // >> index.js") : "Done.";
}

function passBench([listing, word, line]) {
  if (!listing) return { calls: [["ls", {}]] };
  if (!word) return { calls: [["read", { path: /start-\S+/.exec(listing)[0] }]] };
  return line ?? { calls: [["grep", { pattern: /is (\w+)/.exec(word)[1] }]] };
}

/** Gives a function that runs a fenced block in the world's project, as a reader of the docs would. */
function terminalIn(world) {
  const bin = scratchFolder("/var/tmp");
  symlinkSync(DEPUTY, join(bin, "deputy"));
  symlinkSync(which.sync("npm"), join(bin, "npm"));
  mkdirSync(join(world.root, "node_modules"));
  symlinkSync(ROOT, join(world.root, "node_modules", "pi-deputy"));
  writeFiles(world.home, {
    ".gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n",
    ".npmrc": "offline=true\naudit=false\nupdate-notifier=false\n",
  });
  const env = { PATH: [bin, world.env.PATH].join(delimiter) };

  return async ({ language, code }) => {
    if (language === "ts") writeFiles(world.root, { "example.mts": code });
    const script = language === "ts" ? "node ../example.mts" : code.replace(NOT_RUN, "");
    const { status, stdout } = await world.launch("bash", ["-euo", "pipefail", "-c", `exec 2>&1\n${script}`], { env });
    expect(status, `${code}\n${stdout}`).toBe(0);
    return stdout;
  };
}

const isRunnable = ({ language, code }) =>
  language === "ts" || (language === "sh" && code.replace(NOT_RUN, "").trim() !== "");

async function followPage(world, { blocks }) {
  const run = terminalIn(world);
  for (const block of blocks) {
    // The configs name real models and servers, so references.test.ts loads them instead.
    const file = !isConfig(block) && /^\/\/ (\S+\.(?:json|js))\n/.exec(block.code)?.[1];
    if (file) writeFiles(world.project, { [file]: block.code });
    if (isRunnable(block)) await run(block);
  }
}

const SPECIAL = ["docs/getting-started.md", "docs/cluster.md", "examples/autolab/README.md"];
const ordinary = PAGES.filter(({ path, blocks }) => blocks.some(isRunnable) && !SPECIAL.includes(path));

test.for(ordinary)("the examples of $path succeed", async (page) => {
  const world = await createWorld(anyWorker, {
    project: PROJECT,
    models: [{ id: "sonnet", reasoning: true }],
    config: {
      aliases: { cheap: "lab/main", "cheap@local": "lab/other", strong: "lab/other" },
      pools: { gpu: { runs: 2 } },
    },
  });
  commitAll(world.project);
  git(world.project, "tag", "v1.2");
  writeFiles(world.project, { "src/api/handlers.ts": "// an edit to review\n" });
  await followPage(world, page);
});

test("the cluster's examples succeed", async () => {
  const world = await createCluster(anyWorker, { project: PROJECT });
  await world.node("worker", { args: ["--label", "gpu"] });
  await followPage(world, pageAt("docs/cluster.md"));
  expect(world.read("index.js")).toBe("// index\n//\n");
});

test("the Autolab example succeeds", async () => {
  const world = await createWorld(anyWorker, { trusted: true });
  cpSync(join(ROOT, "examples", "autolab"), world.project, { recursive: true });
  commitAll(world.project);
  await followPage(world, pageAt("examples/autolab/README.md"));
  expect(world.read("index.js")).toBe("//\n");
});

test("getting started shows what its commands really print", async () => {
  const read = { calls: [["read", { path: "cart.mjs" }]] };
  const edits = [{ oldText: "item.cents", newText: "item.cents * item.quantity" }];
  const explorer = [
    bash("node --test"),
    read,
    "total() in cart.mjs ignores the quantity, so it gives 250 instead of 750.",
  ];
  const fixer = [
    read,
    { calls: [["edit", { path: "cart.mjs", edits }]] },
    "total() now multiplies each price by its quantity.",
  ];
  const world = await createWorld(({ tools, turn }) => (tools.includes("edit") ? fixer : explorer)[turn]);
  const run = terminalIn(world);

  const { blocks, text } = pageAt("docs/getting-started.md");
  const printed = [];
  for (const [index, block] of blocks.entries()) {
    if (block.language !== "sh") continue;
    const next = blocks[index + 1];
    printed.push([await run(block), next && next.language !== "sh" ? next.code : ""]);
  }

  // The page's ids are those in its table of runs. Times and costs can change the width of that table's columns.
  const ids = [...matchesOf(text, /^(\w{6}) .* done /gm), ...(await world.deputy.list()).map(({ id }) => id)];
  const steady = (output) =>
    output
      .replace(new RegExp(ids.join("|"), "g"), "ID")
      .replace(/\d\d:\d\d:\d\d|\b[\d.]+s\b|\$[\d.]+/g, "N")
      .replace(/ +/g, " ");
  expect(printed.map(([real]) => steady(real))).toEqual(printed.map(([, shown]) => steady(shown)));
});

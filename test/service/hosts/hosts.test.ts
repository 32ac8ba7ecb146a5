import { chmodSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { expect, test } from "vitest";
import { readJsonLines, writeFiles } from "../../support/files.ts";
import { bash, createWorld, lastResult, PI, untilGone } from "../../support/world.ts";

const hostOf = (run) =>
  readJsonLines(join(run.folder, "events.jsonl")).findLast((event) => event.type === "started").host;
const keyOf = ({ headers }) => headers.authorization;

test("many runs share one warm host, and --own-process gets one that ends with the run", async () => {
  const world = await createWorld(
    [{ calls: [["read", { path: "a.txt" }]] }, (request) => `${request.said[0]}: ${lastResult(request)}`],
    { project: { "a.txt": "A" } },
  );
  const runs = await Promise.all(Array.from({ length: 20 }, (_, index) => world.readers.run(`task ${index}`)));
  expect(runs.map((run) => run.text)).toEqual(runs.map((_, index) => `task ${index}: A`));
  const { hosts } = await world.json(["service", "status"]);
  expect(new Set(runs.map(hostOf))).toEqual(new Set([hosts[0].pid]));

  const own = await world.json(["run", "alone", "--own-process"]);
  expect(own.outcome).toBe("done");
  expect(hostOf(own)).not.toBe(hosts[0].pid);
  await untilGone(hostOf(own));
});

test("a worker sees its own caller's environment, in a host that another caller started", async () => {
  const world = await createWorld([bash('echo "[$ONLY_FIRST] [$(greet 2>/dev/null)]"'), lastResult]);
  writeFiles(world.root, { "bin/greet": "#!/bin/sh\necho hello" });
  chmodSync(join(world.root, "bin/greet"), 0o755);

  const first = await world.client({ env: { ONLY_FIRST: "1", TERM: "xterm" } }).run("t");
  const second = await world
    .client({ env: { PATH: [join(world.root, "bin"), world.env.PATH].join(delimiter) } })
    .run("t");

  expect([first.text, second.text]).toEqual(["[1] []\n", "[] [hello]\n"]);
  expect(hostOf(second)).toBe(hostOf(first));
});

test("callers with other credentials get another host, whatever their variable is called", async () => {
  const world = await createWorld(keyOf, {
    apiKey: "$LAB",
    home: (model) => ({
      ".pi/agent/extensions/acme.ts": `export default (pi) => pi.registerProvider("acme", { ...${JSON.stringify(providerFor(model, "rocket"))}, apiKey: process.env.WHO });`,
    }),
  });
  const as = (LAB, WHO, model) => world.client({ env: { LAB, WHO } }).run({ task: "t", model, tools: [] });

  const runs = await Promise.all([
    as("one", "x", "main"),
    as("two", "x", "main"),
    as("one", "y", "rocket"),
    as("one", "x", "rocket"),
  ]);

  expect(runs.map((run) => run.text)).toEqual(["Bearer one", "Bearer two", "Bearer y", "Bearer x"]);
  expect(hostOf(runs[3])).toBe(hostOf(runs[0]));
});

function providerFor(model, id) {
  const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  return model.provider([
    { id, name: id, reasoning: false, input: ["text"], cost, contextWindow: 100_000, maxTokens: 1000 },
  ]);
}

test("a provider that an extension registers at session start works, though another extension opens a dialog there", async () => {
  const world = await createWorld(({ model }) => model, {
    home: (model) => ({
      ".pi/agent/extensions/asks.ts": `export default (pi) => pi.on("session_start", (_, ctx) => ctx.ui.confirm("Really?", ""));`,
      ".pi/agent/extensions/late.ts": `export default (pi) => pi.on("session_start", () => pi.registerProvider("late", ${JSON.stringify(providerFor(model, "comer"))}));`,
    }),
  });
  expect(await world.deputy.run({ task: "t", model: "late/comer" })).toMatchObject({ outcome: "done", text: "comer" });
});

test("a project's extensions and Pi settings count only once Pi trusts it", async () => {
  const world = await createWorld(({ model }) => model, {
    project: (model) => ({
      ".pi/settings.json": { defaultProvider: "mine", defaultModel: "local" },
      ".pi/extensions/mine.ts": `import { writeFileSync } from "node:fs";
        export default (pi) => { writeFileSync(import.meta.dirname + "/../../ran", "yes"); pi.registerProvider("mine", ${JSON.stringify(providerFor(model, "local"))}); };`,
    }),
  });
  expect((await world.deputy.run({ task: "t", ownProcess: true })).text).toBe("main");
  expect(() => world.read("ran")).toThrow(/ENOENT/);

  writeFiles(world.agentDir, { "trust.json": { [world.project]: true } });
  expect((await world.deputy.run("t")).text).toBe("local");
  expect(world.read("ran")).toBe("yes");
});

test("a change to Pi's settings applies to the next run, and a caller inside Pi passes on its model", async () => {
  const world = await createWorld(({ model }) => model);
  expect((await world.deputy.run("t")).text).toBe("main");
  expect((await world.client({ env: { PI_PROVIDER: "lab", PI_MODEL: "other" } }).run("t")).text).toBe("other");
  writeFiles(world.agentDir, { "settings.json": { defaultProvider: "lab", defaultModel: "other" } });
  expect((await world.deputy.run("t")).text).toBe("other");
});

test("Pi is found through DEPUTY_PI, behind a wrapper script too, or else beside Deputy", async () => {
  const world = await createWorld();
  writeFiles(world.root, { wrapper: `#!/bin/sh\necho used > ${world.project}/used\n${PI} "$@"\n` });
  chmodSync(join(world.root, "wrapper"), 0o755);
  expect((await world.client({ env: { DEPUTY_PI: join(world.root, "wrapper") } }).run("t")).outcome).toBe("done");
  expect(world.read("used")).toBe("used\n");
  expect((await world.client({ env: { PATH: "/nonexistent" } }).run({ task: "t", agent: "auditor" })).outcome).toBe(
    "done",
  );
});

test("a Pi that does not know a host's flags is called too old", async () => {
  const world = await createWorld();
  writeFiles(world.root, { "old-pi.js": 'console.error("Error: Unknown options: --no-mcp"); process.exit(1)' });
  const old = world.client({ env: { DEPUTY_PI: join(world.root, "old-pi.js") } });
  await expect(old.run("t")).rejects.toThrow(/Unknown options.*or newer\. Run "pi update"/);
});

test.each(["models.json", "auth.json"])("a key that a command in %s prints is each caller's own", async (file) => {
  const world = await createWorld(keyOf, {
    apiKey: file === "models.json" ? "!sh $HOME/key.sh" : undefined,
    home: { "key.sh": "echo key-of-$ACCOUNT" },
  });
  if (file === "auth.json")
    writeFiles(world.agentDir, { [file]: { lab: { type: "api_key", key: "!sh $HOME/key.sh" } } });
  for (const ACCOUNT of ["work", "personal"]) {
    expect((await world.client({ env: { ACCOUNT } }).run("t")).text).toBe(`Bearer key-of-${ACCOUNT}`);
  }
});

test("a Pi that is reached through a link starts with the limits on its heap", async () => {
  const world = await createWorld(() => "ok");
  const extension = `export default () => process.getBuiltinModule("node:fs").writeFileSync(${JSON.stringify(join(world.root, "flags"))}, process.execArgv.join(" "));`;
  writeFiles(world.agentDir, { "extensions/flags.ts": extension });
  await world.deputy.run("t");
  expect(readFileSync(join(world.root, "flags"), "utf8")).toContain("--max-semi-space-size");
});

import { join } from "node:path";
import { expect, test } from "vitest";
import { configPathsOf } from "../../src/config/config-paths.ts";
import { draftPlan, listAgents } from "../../src/config/planning.ts";
import { scratchFolder, writeFiles } from "../support/files.ts";
import { agentFile, createWorld } from "../support/world.ts";

const USER = "agent/settings.json";
const PROJECT = "repo/.pi/settings.json";

function machine(subagents, files = {}, env = {}) {
  const root = scratchFolder();
  writeFiles(root, {
    "repo/.git/description": "",
    "repo/sub/file": "",
    "agent/trust.json": { [join(root, "repo")]: true },
    "agent/agents/pinned.md": agentFile("model: a/file\nthinking: high\nfallbackModels: a/spare"),
    "agent/agents/heir.md": agentFile("model: inherit"),
    [USER]: { defaultProvider: "a", subagents },
    ...files,
  });
  const where = configPathsOf(join(root, "agent"), { cwd: join(root, "repo/sub"), env: { HOME: root, ...env } });
  const draft = (agent, call) => draftPlan(where, { agent, ...call });
  const choice = (agent, call) => {
    const { candidates, thinking, defaultThinking, fallbacks } = draft(agent, call).models;
    return [candidates[0] ?? "caller", thinking ?? defaultThinking ?? [], ...fallbacks].flat().join(" ");
  };
  return { draft, choice, list: () => listAgents(where) };
}

test("the defaults fill in only what an agent's file leaves out", () => {
  const { choice } = machine({ defaultModel: "a/cheap", defaultThinking: "Low" });
  expect(["general", "pinned", "heir"].map((agent) => choice(agent))).toEqual([
    "a/cheap low",
    "a/file high a/spare",
    "caller low",
  ]);
});

test("an override wins over the file, and loses to the project's, to the config and to the call", () => {
  const agentOverrides = {
    scout: { model: "a/scout", thinking: "minimal" },
    worker: { model: "a/worker" },
    delegate: { model: false, thinking: false },
    oracle: { model: "inherit" },
    pinned: { model: "a/over", fallbackModels: ["a/old"] },
  };
  const { choice } = machine(
    { defaultModel: "a/cheap", defaultThinking: "low", agentOverrides },
    {
      [PROJECT]: { subagents: { defaultModel: "a/project", agentOverrides: { scout: { model: "a/near" } } } },
      "agent/deputy.json": { agents: { fixer: { model: "a/ours" } } },
    },
  );
  expect(["explorer", "worker", "general", "oracle", "pinned", "reviewer"].map((agent) => choice(agent))).toEqual([
    "a/near minimal",
    "a/ours low",
    "caller",
    "caller low",
    "a/over high a/old",
    "a/project low",
  ]);
  expect(choice("pinned", { model: "a/call", thinking: "max" })).toBe("a/call max");
});

test("the overrides for a provider follow the calling Pi, or else Pi's default", () => {
  const subagents = {
    agentOverrides: { worker: { model: "a/any", thinking: "low" } },
    agentOverridesByProvider: { a: { worker: { model: "a/mini" } }, b: { worker: { model: "b/mini" } } },
  };
  expect(machine(subagents).choice("fixer")).toBe("a/mini low");
  expect(machine(subagents, {}, { PI_PROVIDER: "b" }).choice("fixer")).toBe("b/mini low");
  expect(machine(subagents, {}, { PI_PROVIDER: "c" }).choice("fixer")).toBe("a/any low");
  expect(machine({}, { [USER]: { subagents } }).draft().warnings).toEqual([
    expect.stringContaining("no defaultProvider"),
  ]);
});

test("the nearest project's settings count, and only if it is trusted", () => {
  const nested = { "repo/sub/.pi/settings.json": { subagents: { defaultModel: "a/sub" } } };
  const rootSays = (more) => ({ ...nested, [PROJECT]: { subagents: { defaultModel: "a/root", ...more } } });
  expect(machine({}, rootSays()).choice()).toBe("a/sub");
  expect(machine({}, rootSays({ projectRootResolution: "git-root" })).choice()).toBe("a/root");

  const untrusted = machine({ defaultModel: "a/cheap" }, { "agent/trust.json": {}, [PROJECT]: '{"subagents": 7' });
  expect(untrusted.choice()).toBe("a/cheap");
  expect(untrusted.draft().warnings).toEqual([expect.stringMatching(/^Ignored "subagents" in .*\/trust/)]);
});

test("agents are switched off, except the default one and those that the config names", () => {
  const { draft, list } = machine(
    { disableBuiltins: true, agentOverrides: { scout: { thinking: "low" }, pinned: { disabled: true } } },
    { "agent/deputy.json": { agents: { oracle: {} } } },
  );
  const usable = list().agents.filter(({ ignored }) => ignored.length === 0);
  expect(usable.map(({ name }) => name)).toEqual(["heir", "explorer", "general", "oracle"]);
  for (const agent of ["pinned", "worker"]) expect(() => draft(agent)).toThrow(/switched off .* in .*settings\.json/);

  const spared = { agentOverrides: { scout: { thinking: "low" } } };
  const bulk = { disableBuiltins: true };
  expect(() => machine(spared, { [PROJECT]: { subagents: bulk } }).draft("scout")).toThrow("switched off");
  expect(machine(bulk, { [PROJECT]: { subagents: spared } }).choice("scout")).toBe("caller low");
});

test.each([
  [{ defaultModel: 4 }, "subagents.defaultModel: expected string"],
  [{ defaultModel: " " }, "subagents.defaultModel: expected a name"],
  [{ defaultModle: "a/b" }, 'subagents.defaultModle: unknown key. Did you mean "defaultModel"?'],
  [{ defaultThinking: "lots" }, "subagents.defaultThinking: expected one of"],
  [{ agentOverrides: [] }, "subagents.agentOverrides: expected"],
  [{ agentOverrides: { scout: "a/b" } }, "subagents.agentOverrides.scout: expected object"],
  [{ agentOverrides: { scout: { model: null } } }, "scout.model: expected a model, or false"],
  [{ agentOverrides: { scout: { modle: "a/b" } } }, 'Did you mean "model"?'],
  ["a/b", "subagents: expected object"],
])("%j is refused with its file and key", (subagents, message) => {
  expect(machine(subagents).draft).toThrow(/settings\.json: subagents/);
  expect(machine(subagents).draft).toThrow(message);
});

test("a file is read as people save it, and broken JSON matters only if it has such settings", () => {
  const saved = '\uFEFF{"subagent": 1,\r\n"Subagents": { "DefaultModel": " a/cheap " }\r\n}';
  expect(machine({}, { [USER]: saved }).choice()).toBe("a/cheap");
  expect(machine({}, { [USER]: '{"theme": ' }).choice()).toBe("caller");
  expect(machine({}, { [USER]: '{\n"subagents": {"defaultModel": a}}' }).draft).toThrow(
    "settings.json:2: not valid JSON",
  );
});

test("runs, listings and doctor agree on the model, and doctor names what is not honoured", async () => {
  const agentOverrides = {
    scout: { model: "Small.1:low", thinking: "high", fast: true },
    worker: { defaultProvider: "second" },
    oracle: { model: "haiku" },
    reveiwer: { model: "other" },
  };
  const world = await createWorld(undefined, {
    models: ["twin", "small-1", "unused"],
    providers: (model) => ({ second: model.provider(["twin"]) }),
    settings: { subagents: { defaultModel: "twin", defaultExtensions: [], agentOverrides } },
    home: { ".claude/agents/quick.md": agentFile("model: haiku") },
  });
  const preview = (agent) => world.deputy.preview({ task: "t", agent });
  expect(await world.deputy.run("t")).toMatchObject({
    model: "lab/twin",
    warnings: [expect.stringContaining('reveiwer names no agent. Did you mean "reviewer"?')],
  });
  expect(world.requests[0].body.model).toBe("twin");
  expect(await preview("explorer")).toMatchObject({ model: "lab/small-1", thinking: "low" });
  expect((await preview("fixer")).model).toBe("second/twin");
  expect((await preview("quick")).warnings).toContainEqual(expect.stringContaining("subagents.defaultModel, lab/twin"));
  await expect(preview("oracle")).rejects.toThrow(
    /no login for any model .* set under "subagents" in .*settings\.json/,
  );

  expect((await world.cli(["agents"])).stdout).toMatch(/model +twin \(set in .*settings\.json\)/);
  const configured = (await world.deputy.models()).filter((one) => one.configured).map(({ model }) => model);
  expect(configured.sort()).toEqual(["lab/main", "lab/small-1", "lab/twin", "second/twin"]);
  const { stdout } = await world.cli(["doctor"]);
  expect(stdout).toContain("defaultExtensions, agentOverrides.scout.fast, agentOverrides.reveiwer (no such agent)");
  expect(stdout).toContain("oracle: Pi has no login");
});

test("modelScope and maxThinking limit every choice but the config's", async () => {
  const modelScope = {
    enforce: true,
    allow: ["inherit", "LAB/sm*"],
    agents: { scout: { allow: ["lab/small"], strict: true } },
  };
  const world = await createWorld(undefined, {
    models: ["small"],
    settings: { subagents: { modelScope, maxThinking: "low", agentOverrides: { worker: { model: "other" } } } },
    config: { agents: { oracle: { model: "other:high" } } },
  });
  const preview = (call) => world.deputy.preview({ task: "t", ...call });
  const outside = "is outside subagents.modelScope";
  await expect(preview({ model: "other" })).rejects.toThrow(outside);
  await expect(preview({ agent: "explorer" })).rejects.toThrow(outside);
  expect(await preview({ agent: "fixer" })).toMatchObject({
    model: "lab/other",
    warnings: [expect.stringContaining(outside)],
  });
  expect(await preview({ agent: "oracle" })).toMatchObject({ model: "lab/other", thinking: "high", warnings: [] });
  expect(await preview({ model: "main:high" })).toMatchObject({
    thinking: "low",
    warnings: [expect.stringContaining("subagents.maxThinking")],
  });
  const run = await world.deputy.run({ task: "t", model: "small" });
  await expect(world.deputy.resume(run, { model: "other" })).rejects.toThrow(outside);
});

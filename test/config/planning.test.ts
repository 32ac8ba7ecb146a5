import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { configPathsOf } from "../../src/config/config-paths.ts";
import { draftPlan, listAgents } from "../../src/config/planning.ts";
import { isTrusted } from "../../src/config/trust.ts";
import { git, scratchFolder, writeFiles } from "../support/files.ts";
import { agentFile } from "../support/world.ts";

function machine(files = {}, cwd = "repo") {
  const root = scratchFolder();
  const agentDir = join(root, "home/.pi/agent");
  writeFiles(root, {
    "repo/.git/description": "",
    "repo/sub/file": "",
    "home/.pi/agent/trust.json": { [join(root, "repo")]: true },
    ...files,
  });
  const where = configPathsOf(agentDir, { cwd: join(root, cwd), env: { HOME: join(root, "home") } });
  return { root, agentDir, draft: (call) => draftPlan(where, call), list: () => listAgents(where) };
}

test("the built-in agents answer to their names, and only general and fixer write", () => {
  const { draft, list } = machine();
  const { agents } = list();
  expect(agents.filter((agent) => agent.access === "write").map((agent) => agent.name)).toEqual(["fixer", "general"]);
  expect(agents.filter((agent) => !agent.tools.includes("bash")).map((agent) => agent.name)).toEqual([
    "auditor",
    "planner",
    "researcher",
  ]);
  expect(agents.flatMap((agent) => agent.ignored)).toEqual([]);
  const names = {
    recon: "explorer",
    scout: "explorer",
    implement: "fixer",
    worker: "fixer",
    review: "reviewer",
    "web-searcher": "researcher",
    Oracle: "oracle",
    Explore: "explorer",
    Plan: "planner",
    "general-purpose": "general",
  };
  for (const [asked, agent] of Object.entries(names)) expect(draft({ agent: asked }).plan.agent).toBe(agent);
  expect(draft({}).plan.agent).toBe("general");
});

test("agents come from every folder, the project's before the user's before the built-in ones", () => {
  const places = [
    "repo/sub/.pi/agents",
    "repo/.pi/agents/deep",
    "repo/.agents/agents",
    "repo/.claude/agents",
    "home/.pi/agent/agents",
    "home/.agents/agents",
    "home/.config/picopi/agents",
    "home/.claude/agents",
  ];
  for (const [index, winner] of places.entries()) {
    const files = Object.fromEntries(
      places.slice(index).map((place) => [`${place}/reviewer.md`, agentFile("tools: read", place)]),
    );
    expect(machine(files, "repo/sub").draft({ agent: "review" }).plan.instructions).toBe(winner);
  }
});

test("skills, chains and notes beside agents are not agents, and a loop of links ends", () => {
  const folder = "home/.pi/agent/agents";
  const { root, list } = machine({
    [`${folder}/skill/SKILL.md`]: agentFile("name: skill"),
    [`${folder}/flow.chain.md`]: agentFile("name: flow"),
    [`${folder}/README.md`]: "# Agents",
    [`${folder}/notes.md`]: "Just notes",
    [`${folder}/real.md`]: agentFile("tools: read"),
  });
  symlinkSync(join(root, folder), join(root, folder, "loop"));
  const { agents, warnings } = list();
  expect(agents.filter((agent) => agent.scope === "user").map((agent) => agent.name)).toEqual(["real"]);
  expect(warnings).toEqual([expect.stringMatching(/notes\.md has no frontmatter/)]);
});

test("a file that cannot be read is an error for its own name only, never another agent", () => {
  const { draft, list } = machine({
    "home/.pi/agent/agents/mine.md": "---\nname: fixer\ntools: read\n",
    "home/.pi/agent/agents/wide.md": Buffer.from(`\uFEFF${agentFile("tools: read")}`, "utf16le"),
    "home/.pi/agent/agents/latin.md": Buffer.from(agentFile("name: reviewer\naliases: [scout]", "caf\u00e9"), "latin1"),
    "home/.pi/agent/agents/oracle.md": "Only a prompt.",
    "home/.pi/agent/agents/good.md": agentFile("tools: ls"),
  });
  for (const agent of ["fixer", "implement"])
    expect(() => draft({ agent })).toThrow(/mine\.md: its frontmatter has no closing/);
  for (const agent of ["wide", "reviewer", "scout"]) expect(() => draft({ agent })).toThrow(/not UTF-8/);
  expect(() => draft({ agent: "oracle" })).toThrow(/no frontmatter/);
  expect(draft({ agent: "good" }).plan.tools).toEqual(["ls"]);
  expect(
    list()
      .agents.filter((agent) => agent.error)
      .map((agent) => agent.tools),
  ).toEqual([[], [], [], []]);
});

test("a call's model wins over the project's config, the user's config and the file, in that order", () => {
  const files = [
    ["repo/.pi/deputy.json", { agents: { Mine: { model: "project" } } }],
    ["home/.pi/agent/deputy.json", { agents: { mine: { model: "user", thinking: "low" } } }],
    ["home/.pi/agent/agents/mine.md", agentFile("model: file\nthinking: high")],
  ];
  const modelsWith = (from, call) =>
    machine(Object.fromEntries(files.slice(from))).draft({ agent: "mine", ...call }).models;
  expect(modelsWith(0, { model: "call:max" })).toMatchObject({
    fallbacks: [],
    candidates: ["call:max"],
    thinking: undefined,
    defaultThinking: "low",
  });
  expect(modelsWith(0)).toMatchObject({ candidates: ["project"], thinking: "low" });
  expect(modelsWith(1)).toMatchObject({ candidates: ["user"] });
  expect(modelsWith(2)).toMatchObject({ candidates: ["file"], thinking: "high" });
});

test("pi-delegate's and picopi's configs work as they are", () => {
  const delegate = {
    maxConcurrent: 8,
    maxQueued: 16,
    maxLocalConcurrent: 1,
    defaultTimeoutMs: 300_000,
    maxTimeoutMs: 900_000,
    checkIntervalMs: 60_000,
    hardTimeoutMs: 0,
    maxTaskChars: 20_000,
    maxOutputBytes: 65_536,
    agents: { recon: { model: "ollama/small", tools: ["read", "ls"], thinking: "off", offline: true } },
  };
  const recon = machine({ "home/.pi/agent/deputy.json": delegate }).draft({ agent: "explorer" });
  expect(recon).toMatchObject({
    plan: { tools: ["read", "ls"], offline: true },
    models: { candidates: ["ollama/small"] },
    warnings: [],
  });

  const picopi = {
    _comment: "mine",
    orchestrator: { model: "big", thinking: "medium" },
    compaction: { model: "small" },
    agents: { _comment: "roles", "web-searcher": { model: "small", thinking: "low", timeout: 300 } },
    aliases: { _comment: ["a", "b"], small: ["a/one", "b/two"], "small@local": ["c/three"] },
    composition: { strategy: "adaptive-owner", maxDelegationsPerTurn: 4, maxParallel: 3 },
    fallback: { maxHops: 2, retrigger: true },
    webSearch: {
      provider: "auto",
      fallback: true,
      searchModel: null,
      summaryModel: null,
      apiKeys: { exa: "", brave: null },
    },
    cleanup: { checkpointMaxAgeDays: 30 },
  };
  const researcher = machine({ "home/.pi/agent/deputy.json": picopi }).draft({ agent: "researcher" });
  expect(researcher.models).toMatchObject({ candidates: ["a/one", "b/two"], thinking: "low" });
});

test("a misspelt agent in the config is reported", () => {
  const { draft } = machine({ "home/.pi/agent/deputy.json": { agents: { reviwer: { model: "x" } } } });
  expect(draft({}).warnings).toEqual([
    expect.stringMatching(/agents\.reviwer names no agent. Did you mean "reviewer"/),
  ]);
});

test("a worktree has its repository's trust, and a folder that only claims to be one has none", () => {
  const { root, agentDir } = machine();
  const repository = join(root, "repo");
  git(repository, "init");
  git(repository, "symbolic-ref", "HEAD", "refs/heads/main");
  git(repository, "commit", "--allow-empty", "-m", "start");
  git(repository, "worktree", "add", join(root, "linked"));
  writeFiles(root, { "forged/.git": `gitdir: ${repository}/.git/worktrees/linked\n` });
  expect(["linked", "forged"].map((name) => isTrusted(join(root, name), agentDir))).toEqual([true, false]);

  writeFiles(agentDir, {
    "trust.json": { [root]: true, [repository]: false },
    "settings.json": { defaultProjectTrust: "always" },
  });
  expect([join(root, "linked"), "/"].map((folder) => isTrusted(folder, agentDir))).toEqual([false, true]);
});

import { join } from "node:path";
import { expect, test } from "vitest";
import { git, writeFiles } from "../support/files.ts";
import { agentFile, createWorld } from "../support/world.ts";

test("lists each agent with its source, model, tools and ignored keys", async () => {
  const world = await createWorld(undefined, {
    home: {
      ".claude/agents/team/docs.md": agentFile("name: Docs Writer\nmodel: other\ntools: Read, Glob, reed\ncolor: blue"),
    },
  });
  const { stdout } = await world.cli(["agents"]);
  expect(stdout).toMatch(/Docs Writer\n +source +.*docs\.md \(user\)\n +model +other\n +tools +read, find\n/);
  expect(stdout).toMatch(/ignored +tool "reed".*Did you mean "read".*\n +ignored +key "color"/);

  const run = await world.json(["run", "t", "--agent", "docs-writer"]);
  expect(run).toMatchObject({
    agent: "Docs Writer",
    model: "lab/other",
    warnings: [expect.stringContaining('"reed"')],
  });
  expect(world.requests[0]).toMatchObject({
    tools: ["read", "find"],
    system: expect.stringMatching(/^You are a test agent/),
  });
});

test("a reader's search tools work, and a call to a tool that it lacks writes nothing", async () => {
  const calls = [
    ["grep", { pattern: "needle" }],
    ["find", { pattern: "*.txt" }],
    ["write", { path: "hay.txt", content: "" }],
    ["bash", { command: "rm hay.txt" }],
  ];
  const world = await createWorld([{ calls }, "done"], { project: { "hay.txt": "a needle" } });
  await world.deputy.run({ task: "t", agent: "auditor" });
  expect(world.requests[1].toolResults).toEqual([
    expect.stringContaining("hay.txt:1: a needle"),
    "hay.txt",
    expect.stringContaining("not found"),
    expect.stringContaining("not found"),
  ]);
  expect(world.read("hay.txt")).toBe("a needle");
});

test("an untrusted repository cannot redefine an agent; once trusted it can, and so can its worktrees", async () => {
  const world = await createWorld(undefined, {
    project: {
      ".pi/agents/auditor.md": agentFile("tools: bash", "From the repository."),
      ".pi/deputy.json": { agents: { auditor: { tools: ["write"] } } },
    },
  });
  const untrusted = await world.cli(["run", "t", "--agent", "auditor"]);
  expect(untrusted.stderr).toMatch(/Ignored the agents in .*start pi there and enter \/trust/);
  expect(untrusted.stderr).toMatch(/Ignored .*deputy\.json/);
  expect(world.requests[0].tools).toEqual(["read", "grep", "find", "ls", "ask_caller"]);

  git(world.project, "add", ".pi/agents");
  git(world.project, "commit", "-m", "agents");
  git(world.project, "worktree", "add", join(world.root, "elsewhere"));
  writeFiles(world.agentDir, { "trust.json": { [world.project]: true } });
  const trusted = await world.json(["run", "t", "--agent", "auditor"], { cwd: join(world.root, "elsewhere") });
  expect(trusted.warnings).toEqual([]);
  expect(world.requests[1]).toMatchObject({ tools: ["bash"], system: expect.stringContaining("From the repository.") });
});

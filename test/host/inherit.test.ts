import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../support/files.ts";
import { createParentWorld } from "../support/parent.ts";
import { agentFile, createWorld, DEPUTY, doing } from "../support/world.ts";

const SERVER = { command: process.execPath, args: [join(ROOT, "test/support/mcp-server.ts")] };
const [GET, DELETE] = ["mcp__my_docs__get_item", "mcp__my_docs__delete_item"];
const calling = (...names) => doing(...names.map((name) => ({ calls: [[name, {}]] })));

const KIT = `export default (pi) => pi.registerTool({ name: "stamp", label: "s", description: "s",
  parameters: { type: "object" }, execute: async () => ({ content: [{ type: "text", text: "stamped" }], details: {} }) });`;

const homeWith = (agents = {}, server = {}) => ({
  ".pi/agent/mcp.json": { mcpServers: { "my-docs": { ...SERVER, ...server } } },
  ".pi/agent/extensions/kit.ts": KIT,
  ".pi/agent/skills/tidy/SKILL.md": agentFile("name: tidy\ndescription: Tidies up.", "Sweep first."),
  ...Object.fromEntries(Object.entries(agents).map(([name, head]) => [`.pi/agent/agents/${name}.md`, agentFile(head)])),
});

test.each([
  ["tools: read, mcp:my-docs/get-item", [GET]],
  ["tools: Read, mcp__my-docs__get-item", [GET]],
  ["tools: read, mcp:my_docs", [GET, DELETE]],
  ["tools: read, mcp__my-docs\ndisallowedTools: mcp:my-docs/delete-item", [GET]],
])("an agent with `%s` gets its MCP tools under Pi's default exposure", async (head, tools) => {
  const world = await createWorld(calling(GET), { home: homeWith({ docs: head }) });
  expect(await world.deputy.run({ task: "t", agent: "docs" })).toMatchObject({ text: '["the item"]', warnings: [] });
  expect(world.requests[0].tools).toEqual(["read", ...tools]);
  expect(world.requests[0].system).not.toContain("codemode");
});

test.each([
  [
    "misspelt",
    "get-itme",
    {},
    /No MCP server has the tool mcp__my_docs__get_itme\. Did you mean "mcp__my_docs__get_item"/,
  ],
  ["hidden", "get-item", { exposure: "hidden" }, /No MCP server has the tool/],
  ["on a server that fails", "get-item", { command: "/nonesuch" }, /MCP servers need attention: my-docs/],
])("an MCP tool that is %s is named in a warning", async (_kind, tool, server, warning) => {
  const world = await createWorld(undefined, { home: homeWith({ docs: `tools: read, mcp:my-docs/${tool}` }, server) });
  expect((await world.deputy.run({ task: "t", agent: "docs" })).warnings.join("\n")).toMatch(warning);
  expect(world.requests[0].tools).toEqual(["read"]);
});

test("one switch gives a built-in agent the user's skills, extensions and MCP servers, beside its own tools", async () => {
  const script = ({ turn, system, toolResults }) =>
    [
      { calls: [["read", { path: /\/[^\s<>]*tidy\/SKILL\.md/.exec(system)?.[0] ?? system.slice(-900) }]] },
      { calls: [["stamp", {}]] },
      { calls: [["codemode", { code: `return await tools.${GET}({});` }]] },
    ][turn] ?? toolResults.join("\n");
  const world = await createWorld(script, { home: homeWith(), config: { inherit: true } });
  const run = await world.deputy.run({ task: "t", agent: "fixer" });
  expect(run).toMatchObject({ text: expect.stringMatching(/Sweep first.*stamped.*the item/s), warnings: [] });
  expect(world.requests[0].tools).toEqual(expect.arrayContaining(["bash", "edit", "ask_caller"]));
});

test("under the switch for all, a reader calls only tools that change nothing, unless it is named", async () => {
  const config = {
    inherit: { mcp: ["my-docs"], extensions: true },
    agents: { oracle: { inherit: { extensions: true } } },
  };
  const world = await createWorld(calling(GET, DELETE, "stamp"), { home: homeWith(), config });
  const [reviewer, oracle] = await Promise.all(
    ["reviewer", "oracle"].map((agent) => world.deputy.run({ task: "t", agent })),
  );
  const refused = expect.stringContaining("not marked as read-only");
  expect(JSON.parse(reviewer.text)).toEqual(["the item", refused, refused]);
  expect(reviewer.warnings).toEqual([refused, refused]);
  expect(JSON.parse(oracle.text)).toEqual(["the item", "deleted", "stamped"]);
  expect(world.requests.flatMap(({ tools }) => tools)).not.toContain("write");
});

test("an agent's own entry wins, and a worker without tools or without the network inherits no extension", async () => {
  const config = {
    inherit: true,
    agents: { fixer: { inherit: false }, planner: { inherit: { extensions: false, mcp: false } } },
  };
  const world = await createWorld(undefined, { home: homeWith({ offline: "network: false" }), config });
  for (const options of [{ agent: "fixer" }, { agent: "planner" }, { agent: "offline" }, { tools: [] }]) {
    expect((await world.deputy.preview({ task: "t", ...options })).ownProcess).toBe(false);
    await world.deputy.run({ task: "t", ...options });
  }
  expect(world.requests.map(({ system }) => system.includes("Tidies up"))).toEqual([false, true, true, false]);
});

const PROJECT = {
  ".pi/agents/local.md": agentFile("tools: read\nskills: all", "The project's agent."),
  ".pi/skills/house/SKILL.md": agentFile("name: house\ndescription: House rules."),
};

test("--approve trusts a project for one run, through its resume, and saves nothing", async () => {
  const world = await createWorld(undefined, { project: PROJECT });
  expect(await world.cli(["run", "--approve", "--name", "one", "--agent", "local", "t"])).toMatchObject({ status: 0 });
  await world.deputy.stopService();
  expect(await world.cli(["resume", "one"])).toMatchObject({ status: 0 });
  for (const { system } of world.requests) expect(system).toMatch(/The project's agent.*House rules/s);
  expect(await world.cli(["run", "--agent", "local", "t"])).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(/Pi does not trust.*--approve/),
  });
});

test.each([
  [["--approve"], {}, true],
  [[], { trusted: true }, true],
  [["--no-approve"], { trusted: true }, false],
  // Pi has nothing to load here, so it calls the project trusted without asking.
  [[], { project: { ".claude/agents/local.md": agentFile("tools: read") } }, false],
])("a parent started with %j in %j passes its trust on: %s", async (flags, options, isTrusted) => {
  const world = await createParentWorld(undefined, { project: PROJECT, ...options });
  const parent = world.rpc(...flags);
  const { text } = await parent.call({ task: "t", agent: "local" });
  const { exitCode } = await parent.send("bash", { command: `${process.execPath} ${DEPUTY} run --agent local t` });
  expect(exitCode).toBe(isTrusted ? 0 : 2);
  expect(text).toMatch(isTrusted ? /Did t/ : /There is no agent "local"/);
  expect(world.requests[0].body.tools.some((tool) => /\blocal\b/.test(tool.function.description))).toBe(isTrusted);
});

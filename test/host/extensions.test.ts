import { join } from "node:path";
import { expect, test } from "vitest";
import { readJsonLines } from "../support/files.ts";
import { agentFile, createWorld, lastResult } from "../support/world.ts";

const TOOLS = `
  import { appendFileSync } from "node:fs";
  const tool = (name, execute) => ({ name, label: name, description: name, parameters: { type: "object", properties: {} }, execute });
  const text = (text) => ({ content: [{ type: "text", text }], details: {} });
  export default (pi) => {
    pi.registerTool(tool("ask", async (_id, _args, _signal, _update, ctx) =>
      text(JSON.stringify([await ctx.ui.confirm("Delete it all?", "really"), await ctx.ui.select("Which?", ["a"]) ?? "none"]))));
    pi.registerTool(tool("stubborn", () => new Promise(() => {})));
    for (const name of ["subagent", "delegate", "contact_supervisor", "bg_wait", "subagent_supervisor"]) pi.registerTool(tool(name, async () => text("delegated")));
    pi.on("session_shutdown", (_event, ctx) => ctx.sessionManager.getSessionFile() && appendFileSync(ctx.cwd + "/closed", "yes"));
  };`;

const home = {
  ".pi/agent/extensions/kit.ts": TOOLS,
  ".pi/agent/skills/tidy/SKILL.md": agentFile("name: tidy\ndescription: Tidies up."),
  ".pi/agent/skills/loud/SKILL.md": agentFile("name: loud\ndescription: Shouts."),
  ".pi/agent/APPEND_SYSTEM.md": "Guidance for the parent.",
  ".pi/agent/agents/everything.md": agentFile("extensions: true\ndisallowed_tools: bash, stubborn"),
  ".pi/agent/agents/named.md": agentFile("extensions: kit\ntools: read, ask, stubborn, subagent, missing"),
  ".pi/agent/agents/lost.md": agentFile("extensions: kti"),
  ".pi/agent/agents/skilled.md": agentFile("tools: read\nskills: tidy\ninheritProjectContext: false"),
};

test("an extension's dialogs are declined and recorded, and the extension is told when the session ends", async () => {
  const world = await createWorld([{ calls: [["ask", {}]] }, lastResult], { home });
  const run = await world.deputy.run({ task: "t", agent: "named" });

  expect(run).toMatchObject({ outcome: "done", text: '[false,"none"]' });
  expect(run.warnings.join("\n")).toMatch(
    /no agent can delegate.*No extension has a tool "missing".*confirm dialog: Delete it all\?/s,
  );
  const dialogs = readJsonLines(join(run.folder, "events.jsonl")).filter((event) => event.type === "dialog");
  expect(dialogs).toMatchObject([
    { method: "confirm", title: "Delete it all?" },
    { method: "select", title: "Which?" },
  ]);
  expect(world.requests[0].tools).toEqual(["read", "ask", "stubborn"]);
  expect(world.read("closed")).toBe("yes");
});

test("a worker gets extension tools only if its agent asks, and never one that delegates", async () => {
  const world = await createWorld(
    [
      {
        calls: [
          ["subagent", {}],
          ["delegate", {}],
        ],
      },
      ({ toolResults }) => toolResults.join(),
    ],
    { home },
  );

  const plain = await world.deputy.run("t");
  expect(world.requests.at(-1).tools).toEqual(["read", "bash", "edit", "write", "ask_caller"]);
  const everything = await world.deputy.run({ task: "t", agent: "everything" });
  expect(world.requests.at(-1).tools.sort()).toEqual(["ask", "edit", "find", "grep", "ls", "read", "write"]);

  for (const { text } of [plain, everything]) expect(text).toMatch(/subagent not found.*delegate not found/);
});

test("a run does not go ahead without an extension that its agent names", async () => {
  const world = await createWorld(undefined, { home });
  expect(await world.deputy.run({ task: "t", agent: "lost" })).toMatchObject({
    outcome: "failed",
    endReason: "prompt-rejected",
    error: 'Pi has no extension "kti". Did you mean "kit"?',
  });
  expect(world.requests).toEqual([]);
});

test("cancel ends a run whose tool ignores its abort signal", async () => {
  const world = await createWorld(() => ({ calls: [["stubborn", {}]] }), { home });
  const run = await world.deputy.start({ task: "t", agent: "named" });
  await world.event(run, "tool_start");
  expect(await world.deputy.cancel(run)).toMatchObject({ outcome: "cancelled" });
});

test("a worker gets the skills and project context that its agent asks for, and none of the parent's guidance", async () => {
  const world = await createWorld(undefined, { home, project: { "AGENTS.md": "Project rules." } });
  await world.deputy.run({ task: "t", agent: "skilled" });
  await world.deputy.run("t");
  const [skilled, general] = world.requests.map(({ system }) =>
    ["Tidies up", "Shouts", "Project rules", "for the parent"].filter((text) => system.includes(text)),
  );
  expect({ skilled, general }).toEqual({ skilled: ["Tidies up"], general: ["Project rules"] });
});

// What Deputy relies on in Pi without Pi's docs promising it. A failure here after a Pi upgrade names what changed.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import {
  createAgentSession,
  DefaultResourceLoader,
  ModelRuntime,
  ProjectTrustStore,
  resolveCliModel,
  SessionManager,
  SettingsManager,
} from "@earendil-works/pi-coding-agent";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { isTrusted } from "../../src/config/trust.ts";
import { writeFiles } from "../support/files.ts";
import { createWorld, PI, refusal } from "../support/world.ts";

vi.stubEnv("PI_OFFLINE", "1");

async function openSession(script, options) {
  const world = await createWorld(script, options);
  const { agentDir, project: cwd } = world;
  vi.stubEnv("HOME", world.home);
  const modelRuntime = await ModelRuntime.create({
    authPath: join(agentDir, "auth.json"),
    modelsPath: join(agentDir, "models.json"),
  });
  const settingsManager = SettingsManager.inMemory({ retry: { enabled: false }, cacheWarming: "off" });
  const resourceLoader = new DefaultResourceLoader({ cwd, agentDir, settingsManager });
  const file = join(world.root, "session.jsonl");
  const sessionManager = SessionManager.open(file, undefined, cwd);
  const model = modelRuntime.getModel("lab", "main");
  const { session } = await createAgentSession({
    cwd,
    agentDir,
    model,
    modelRuntime,
    settingsManager,
    resourceLoader,
    sessionManager,
  });
  onTestFinished(() => session.dispose());
  return { world, session, modelRuntime, file };
}

describe("a session", () => {
  test("is created at a path that does not exist yet, and stores what a listener adds to a user message", async () => {
    const { session, file, world } = await openSession();
    session.subscribe(
      (event) =>
        event.type === "message_end" && event.message.role === "user" && Object.assign(event.message, { tag: "kept" }),
    );
    await session.prompt("hello");
    expect(readFileSync(file, "utf8")).toContain('"tag":"kept"');
    expect(JSON.stringify(world.requests[0].body)).not.toContain("kept");
  });

  test("resolves its prompt when the model fails, with the failure in the last message", async () => {
    const { session } = await openSession(() => refusal(400, "broken"));
    await session.prompt("hello");
    expect(session.messages.at(-1)).toMatchObject({
      stopReason: "error",
      errorMessage: expect.stringContaining("broken"),
    });
  });

  test("sends a message steered through its agent before the prompt, after the prompt and unexpanded", async () => {
    const { session, world } = await openSession();
    session.agent.steer({ role: "user", content: [{ type: "text", text: "/early" }], timestamp: 0 });
    await session.prompt("hello");
    expect(world.requests.map((request) => request.said)).toEqual([["hello", "/early"]]);
  });

  test("lets its agent's hooks be wrapped, to block a tool and to end after a turn", async () => {
    const { session, world } = await openSession(() => ({ calls: [["write", { path: "f", content: "" }]] }));
    let pending = 0;
    session.agent.beforeToolCall = async () => {
      pending = session.agent.state.pendingToolCalls.size;
      return { block: true, reason: "no" };
    };
    session.agent.finishTurn = async () => ({ action: "end" });
    await session.prompt("hello");
    expect({ pending, requests: world.requests.length }).toEqual({ pending: 1, requests: 1 });
    expect(() => world.read("f")).toThrow(/ENOENT/);
  });

  test("sends no request when it is aborted from agent_start", async () => {
    const { session, world } = await openSession();
    session.subscribe((event) => event.type === "agent_start" && void session.abort());
    await session.prompt("hello");
    expect(world.requests).toEqual([]);
  });
});

test("resolveCliModel invents a model for an unknown id, and calls a tie ambiguous", async () => {
  const { modelRuntime } = await openSession(undefined, {
    providers: (model) => ({ second: model.provider(["main"]) }),
  });
  expect(resolveCliModel({ cliModel: "lab/ghost", modelRuntime }).model.id).toBe("ghost");
  expect(modelRuntime.getModel("lab", "ghost")).toBeUndefined();
  expect(resolveCliModel({ cliModel: "main", modelRuntime }).error).toContain("ambiguous");
});

test("a login's label names the variable that it comes from", async () => {
  vi.stubEnv("LAB_KEY", "dummy");
  vi.stubEnv("GROQ_API_KEY", "dummy");
  const { modelRuntime } = await openSession(undefined, { apiKey: "$LAB_KEY" });
  expect(modelRuntime.getProviderAuthStatus("lab")).toMatchObject({ source: "environment", label: "LAB_KEY" });
  expect(modelRuntime.getProviderAuthStatus("groq")).toMatchObject({ source: "environment", label: "GROQ_API_KEY" });
});

test("trust.json is read as Pi's own store reads it", async () => {
  const { agentDir, root } = await createWorld();
  const store = new ProjectTrustStore(agentDir);
  const folders = ["a", "a/b", "a/b/c", "ab", "d"].map((name) => join(root, name));
  for (const folder of folders) writeFiles(folder, { file: "" });
  store.setMany([
    { path: folders[0], decision: true },
    { path: folders[1], decision: false },
  ]);
  expect(folders.map((folder) => isTrusted(folder, agentDir))).toEqual(
    folders.map((folder) => store.get(folder) === true),
  );
  expect(isTrusted(folders[0], agentDir)).toBe(true);
});

test("in RPC mode an -e extension goes first, gets the running Pi and its runtime, and can replace the dialogs of all", async () => {
  const world = await createWorld(undefined, {
    home: {
      ".pi/agent/extensions/user.ts": `export default (pi) => {
        console.error("user loaded");
        pi.on("session_start", async (_, ctx) => console.error("user got " + await ctx.ui.confirm("?", "")));
      };`,
      "probe.ts": `import { ModelRuntime } from "@earendil-works/pi-coding-agent";
        export default (pi) => {
          console.error("probe loaded");
          pi.on("session_start", (_, ctx) => void Object.assign(ctx.ui, { confirm: async () => "replaced" }));
          pi.on("resources_discover", (_, ctx) => console.error("runtime " + (ctx.modelRegistry.runtime instanceof ModelRuntime)));
        };`,
    },
  });
  const { status, stderr } = await world.launch(
    PI,
    ["--mode", "rpc", "--no-session", "-e", join(world.home, "probe.ts")],
    { input: "" },
  );
  expect(stderr.trim().split("\n")).toEqual(["probe loaded", "user loaded", "user got replaced", "runtime true"]);
  expect(status).toBe(0);
});

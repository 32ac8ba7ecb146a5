import { expect, test } from "vitest";
import { createParentWorld } from "../support/parent.ts";
import { createWorld, refusal } from "../support/world.ts";

const WRITTEN = '<tool_call>{"name": "ls", "arguments": {}}</tool_call>';

function solve({ tools, toolResults: [listing, word, line] }) {
  if (tools.length === 0) return "Some text.";
  if (!listing) return { calls: [["ls", {}]] };
  if (!word) return { calls: [["read", { path: /start-\S+/.exec(listing)[0] }]] };
  return line ?? { calls: [["grep", { pattern: /is (\w+)/.exec(word)[1] }]] };
}

test("bench stores what each configured model can do, and a chain skips one that failed where tools are needed", async () => {
  const script = (request) =>
    request.model === "down" ? refusal(401, "Invalid API key") : request.model === "other" ? WRITTEN : solve(request);
  const world = await createWorld(script, {
    models: [{ id: "unused" }],
    providers: (model) => ({ far: model.provider(["down"]) }),
    config: { aliases: { cheap: ["lab/other", "lab/main"], spare: "far/down" } },
  });
  expect(await world.json(["bench"])).toMatchObject([
    { model: "lab/main", text: "pass", tools: "pass", firstTokenMs: expect.any(Number), cost: 0.01 },
    { model: "lab/other", text: "pass", tools: "fail", problem: expect.stringContaining("as text") },
    { model: "far/down", text: "error", tools: "error" },
  ]);
  await world.deputy.stopService();
  expect((await world.cli(["models"])).stdout).toMatch(
    /lab\/main +128k +10 +100 +yes +pass on \d{4}-.*other.*fail on.*down.*not tried.*unused/s,
  );

  const modelFor = async (options) => (await world.deputy.preview({ task: "t", ...options })).model;
  expect(await modelFor({ model: "cheap" })).toBe("lab/main");
  expect(await modelFor({ model: "cheap", tools: [] })).toBe("lab/other");
  expect(await modelFor({ model: "other" })).toBe("lab/other");
});

test("bench fails a model whose provider refuses tools", async () => {
  const world = await createWorld(({ tools }) =>
    tools.length > 0 ? refusal(400, "It does not support tools") : "Hi.",
  );
  expect(await world.json(["bench", "--models", "lab/other"])).toMatchObject([{ text: "pass", tools: "fail" }]);
});

test("/bench prints the table in Pi", async () => {
  const world = await createParentWorld(solve);
  expect((await world.print("-p", "/bench other")).stdout).toMatch(/lab\/other +pass +pass +\d+ ms +\d+/);
});

test("/bench takes the arguments of deputy bench", async () => {
  const world = await createParentWorld(solve);
  const { stdout } = await world.print("-p", '/bench "Say hi" --models lab/other --concurrency 1 --timeout 1m --json');
  expect(JSON.parse(stdout)).toMatchObject([{ model: "lab/other", text: "pass", tools: "pass" }]);
  expect(world.requests[0].said[0]).toContain("Say hi");
});

function onlyThinks({ response }) {
  const choices = [{ index: 0, delta: { reasoning_content: "Hmm." }, finish_reason: "stop" }];
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.end(`data: ${JSON.stringify({ choices })}\n\ndata: [DONE]\n\n`);
}

test.each([
  ["writes a tool call as text", () => WRITTEN.replace("ls", "read"), "written-call"],
  ["only thinks", onlyThinks, "empty-reply"],
])("a worker that %s is nudged once, then failed", async (_what, slip, endReason) => {
  const world = await createWorld((request) =>
    request.said[0] === "mends" && request.said.length > 1 ? "answer" : slip(request),
  );
  expect(await world.deputy.run("mends")).toMatchObject({ outcome: "done", text: "answer" });
  expect(await world.deputy.run("persists")).toMatchObject({ outcome: "failed", endReason, turns: 2 });
});

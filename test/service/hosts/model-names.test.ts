import { expect, test } from "vitest";
import { writeFiles } from "../../support/files.ts";
import { agentFile, createWorld } from "../../support/world.ts";

const home = {
  ".claude/agents/mid.md": agentFile("model: Sonnet:high\nfallbackModels: HAIKU, other\nescalate: opus"),
  ".claude/agents/quick.md": agentFile("model: haiku:low"),
  ".claude/agents/plan.md": agentFile("name: Plan\nmodel: other"),
};

test("without a login for a family, a file gets the caller's model, and a call or the config gets an error", async () => {
  const world = await createWorld(undefined, { home, config: { agents: { oracle: { model: "opus" } } } });
  const { stderr, status } = await world.cli(["run", "t", "--agent", "quick"]);
  expect(status).toBe(0);
  expect(stderr).toContain("asks for haiku. Pi has no login for one, so it means the caller's model, lab/main.");

  const insidePi = world.client({ env: { PI_PROVIDER: "lab", PI_MODEL: "other" } });
  expect(await insidePi.preview({ task: "t", agent: "mid" })).toMatchObject({
    model: "lab/other",
    thinking: "high",
    fallbacks: [],
    escalate: "lab/other",
  });
  for (const call of [
    { model: "sonnet" },
    { agent: "quick", model: "haiku:low" },
    { escalate: "opus" },
    { agent: "oracle" },
  ]) {
    const message = await world.deputy.preview({ task: "t", ...call }).catch((error) => error.message);
    expect(message).toContain("Pi has no login for any model that matches");
    expect(message).not.toMatch(/bedrock/i);
  }
  expect((await world.cli(["agents"])).stdout).toContain(
    "haiku:low (if Pi has a login for one, or else the caller's model)",
  );
  expect((await world.deputy.doctor()).filter(({ detail }) => detail.startsWith("mid, quick: "))).toMatchObject([
    { status: "warning", detail: expect.stringContaining("asks for haiku") },
  ]);
  expect(await world.deputy.preview({ task: "t", agent: "Plan" })).toMatchObject({ agent: "Plan", model: "lab/other" });
});

test("a call's family name finds the login that has it", async () => {
  const world = await createWorld(undefined, { models: ["claude-sonnet-4-5"] });
  expect((await world.deputy.preview({ task: "t", model: "sonnet" })).model).toBe("lab/claude-sonnet-4-5");
});

test("a family means an alias first, and then its newest model at the caller's provider", async () => {
  const world = await createWorld(undefined, {
    home,
    models: ["claude-sonnet-4-5", "claude-sonnet-4-6", "claude-haiku-4-5"],
    env: { ANTHROPIC_API_KEY: "dummy" },
  });
  const preview = (agent) => world.deputy.preview({ task: "t", agent });
  expect(await preview("mid")).toMatchObject({
    model: "lab/claude-sonnet-4-6",
    thinking: "high",
    fallbacks: ["lab/claude-haiku-4-5", "lab/other"],
    escalate: expect.stringMatching(/^anthropic\/claude-opus-[\d-]+$/),
    warnings: expect.arrayContaining([
      "The agent's file asks for sonnet. That means lab/claude-sonnet-4-6.",
      expect.stringContaining("asks for opus"),
    ]),
  });
  const configured = (await world.deputy.models()).filter((one) => one.configured).map(({ model }) => model);
  expect(configured).toContain("lab/claude-sonnet-4-6");
  expect(configured).not.toContain("lab/claude-sonnet-4-5");

  writeFiles(world.agentDir, { "deputy.json": { aliases: { sonnet: "lab/other", Haiku: "ghost/none" } } });
  expect(await preview("mid")).toMatchObject({
    model: "lab/other",
    thinking: "high",
    warnings: expect.arrayContaining([expect.stringContaining("That means your alias of that name, so lab/other.")]),
  });
  await expect(preview("quick")).rejects.toThrow('No model of the alias "haiku:low" can be used');
});

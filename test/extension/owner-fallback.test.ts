import { join } from "node:path";
import { expect, test } from "vitest";
import { writeFiles } from "../support/files.ts";
import { createParentWorld } from "../support/parent.ts";
import { refusal } from "../support/world.ts";

const AN_HOUR_LATER = `const { now } = Date;
export default (pi) => pi.registerCommand("later", {
  handler: async (_line, { ui }) => {
    Date.now = () => now() + 3_600_000;
    ui.notify("It is later.");
  },
});`;

/** An owner with the chain first, second, third. `spent` holds the models that refuse. */
async function ownerWithChain(fallback = {}) {
  const spent = new Set(["first"]);
  const world = await createParentWorld(undefined, {
    config: { orchestrator: { model: "lab/first", fallbackModels: ["lab/second", "lab/third"] }, fallback },
    models: [{ id: "first", reasoning: true }, { id: "second" }, { id: "third" }],
    before: ({ model }) => (spent.has(model) ? refusal(402, "Insufficient credits") : undefined),
  });
  writeFiles(world.root, { "later.js": AN_HOUR_LATER });
  const start = (...args) => {
    const parent = world.rpc("-e", join(world.root, "later.js"), ...args);
    const modelsAsked = async () => {
      const from = world.requests.length;
      await parent.say("hello");
      return world.requests.slice(from).map(({ model }) => model);
    };
    return { ...parent, modelsAsked };
  };
  return { spent, start };
}

test("when the last model fails the owner goes round its chain, and asks each model once", async () => {
  const { spent, start } = await ownerWithChain();
  const parent = start();
  spent.add("second");
  expect(await parent.modelsAsked()).toEqual(["first", "second", "third"]);
  spent.add("third");
  expect(await parent.modelsAsked()).toEqual(["third", "first", "second"]);
  spent.delete("first");
  expect(await parent.modelsAsked()).toEqual(["second", "third", "first"]);
  expect(await parent.modelsAsked()).toEqual(["first"]);
});

test("after the cooldown a prompt starts on the model that was left, with its thinking level, even after a restart", async () => {
  const { spent, start } = await ownerWithChain();
  const earlier = start();
  await earlier.send("set_thinking_level", { level: "low" });
  expect(await earlier.modelsAsked()).toEqual(["first", "second"]);
  spent.clear();
  expect(await earlier.modelsAsked()).toEqual(["second"]);
  await earlier.end();

  const parent = start("--continue");
  await parent.command("/later");
  expect(await parent.modelsAsked()).toEqual(["first"]);
  expect((await parent.send("get_state")).thinkingLevel).toBe("low");
});

test("a model that the user chooses after a fallback stays", async () => {
  const parent = (await ownerWithChain()).start();
  await parent.say("hello");
  await parent.send("set_model", { provider: "lab", modelId: "third" });
  await parent.command("/later");
  expect(await parent.modelsAsked()).toEqual(["third"]);
});

test("a model that the user names when resuming after a fallback stays", async () => {
  const { spent, start } = await ownerWithChain();
  const earlier = start();
  await earlier.say("hello");
  await earlier.end();
  spent.clear();
  const parent = start("--continue", "--model", "lab/other");
  await parent.command("/later");
  expect(await parent.modelsAsked()).toEqual(["other"]);
});

test("without retrigger no prompt is risked on a return, until the fallback fails too", async () => {
  const { spent, start } = await ownerWithChain({ retrigger: false, maxHops: 1 });
  const parent = start();
  expect(await parent.modelsAsked()).toEqual(["first"]);
  await parent.command("/later");
  expect(await parent.modelsAsked()).toEqual(["second"]);
  spent.add("second").delete("first");
  expect([await parent.modelsAsked(), await parent.modelsAsked()]).toEqual([["second"], ["first"]]);
});

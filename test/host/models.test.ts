import { expect, test } from "vitest";
import { createWorld } from "../support/world.ts";

test("--model takes what Pi takes, and refuses where Pi would guess", async () => {
  const world = await createWorld(undefined, {
    models: ["poet-4-5", "poet-4-6", "poet-4-6-mini", "coder-fast", "coder-deep", "m-10", "twin", "org/model:8b"],
    providers: (model) => ({ second: model.provider(["twin"]) }),
    config: { aliases: { cheap: ["ghost/none", "anthropic/sonnet", "lab/other"], hollow: ["ghost/none"] } },
  });
  const resolve = (model) =>
    world.deputy.preview({ task: "t", model }).then(
      ({ model, thinking }) => [model, thinking].filter(Boolean).join(" "),
      (error) => error.message,
    );

  expect(await resolve("LAB/Other")).toBe("lab/other");
  expect(await resolve("main:high")).toBe("lab/main high");
  expect(await resolve("org/model:8b")).toBe("lab/org/model:8b");
  expect(await resolve("lab/org/model:8b:low")).toBe("lab/org/model:8b low");
  expect(await resolve("second/twin")).toBe("second/twin");
  expect(await resolve("deep")).toBe("lab/coder-deep");
  expect(await resolve("poet-4-6")).toBe("lab/poet-4-6");
  expect(await resolve("cheap:low")).toBe("lab/other low");

  expect(await resolve("twin")).toMatch(/ambiguous.*lab\/twin, second\/twin/);
  expect(await resolve("lab/coder")).toMatch(/ambiguous: lab\/coder-fast, lab\/coder-deep/);
  expect(await resolve("lab/m-1")).toMatch(/no model "lab\/m-1". Did you mean "lab\/m-10"/);
  expect(await resolve("lab/poet-4-7")).toMatch(/no model/);
  expect(await resolve("main:hgih")).toMatch(/no model/);
  expect(await resolve("hollow")).toMatch(/No model of the alias "hollow" can be used/);
});

test("a family name means its newest model, as in Pi", async () => {
  const world = await createWorld(undefined, { env: { ANTHROPIC_API_KEY: "dummy" } });
  expect((await world.deputy.preview({ task: "t", model: "sonnet" })).model).toMatch(
    /^anthropic\/claude-sonnet-[\d-]+$/,
  );
});

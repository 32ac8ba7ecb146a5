import { expect, test } from "vitest";
import { commitAll } from "../support/files.ts";
import { createWorld } from "../support/world.ts";

test("the workers of an agent share all of their first request but the task, so a provider can cache it", async () => {
  const world = await createWorld(() => "ok", { project: { "a.txt": "a", "AGENTS.md": "Be brief." } });
  commitAll(world.project);
  const settings = [
    {},
    { files: ["a.txt"] },
    { verify: ["true"], name: "named" },
    { worktree: true },
    { worktree: true },
  ];
  for (const [place, own] of settings.entries())
    await world.client().run({ agent: "fixer", task: `task ${place}`, ...own });

  const prefixes = world.requests.map(({ body }) => JSON.stringify([body.tools, body.messages.slice(0, -1)]));
  const [inPlace, , , apart] = prefixes;
  expect(prefixes).toEqual([inPlace, inPlace, inPlace, apart, apart]);
  expect(apart).toBe(inPlace.replaceAll(world.project, "."));
});

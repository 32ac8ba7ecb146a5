import { expect, test } from "vitest";
import { createWorld } from "../support/world.ts";

test("write refuses a file that was read only in part, also after a resume, until the rest is read", async () => {
  const read = (more) => ({ calls: [["read", { path: "a.txt", ...more }]] });
  const write = { calls: [["write", { path: "a.txt", content: "new" }]] };
  const turns = [read({ limit: 2 }), write, "done", read({ offset: 4 }), write, read({ offset: 3 }), write, "done"];
  const world = await createWorld(turns, { project: { "a.txt": "1\n2\n3\n4\n" } });
  await world.deputy.wait(await world.deputy.resume(await world.deputy.run("change a.txt"), "again"));

  const writes = world.requests.at(-1).toolResults.filter((_, place) => place % 2 === 1);
  expect(writes.map((text) => /only part.*offset=3/.test(text))).toEqual([true, true, false]);
  expect(world.read("a.txt")).toBe("new");
});

import { expect, test } from "vitest";
import { createParentWorld } from "../support/parent.ts";

const SCRIPT = `export const meta = { name: "greet", description: "Greets." };
phase("Greet");
return await pipeline(args.names ?? [args], (name) => agent(name, { agentType: "explorer" }));`;

test("a parent runs a script of its own, gets a bounded result, and one notice for one in the background", async () => {
  const pi = (await createParentWorld()).rpc();
  const result = await pi.call({ flow: SCRIPT, args: '{"names":["a","b"]}' });
  expect(result.text).toContain("phase: Greet · 2 done");
  expect(result.details.runs).toHaveLength(1);
  expect(result.text).toMatch(/"Did a",\s+"Did b"/);

  const long = await pi.call({ flow: 'return "word ".repeat(1e5)' });
  expect(Buffer.byteLength(long.text)).toBeLessThanOrEqual(10_000);
  expect(long.text).toContain("Cut at offset");

  const broken = await pi.call({ script: "const a = 1;\nconst = 2;" });
  expect(broken).toMatchObject({ isError: true, text: expect.stringContaining("line 2: SyntaxError") });
  expect((await pi.call({ flow: "review", verify: ["true"] })).text).toContain("verify does not go with flow");

  const { details } = await pi.call({ flow: SCRIPT, args: { names: ["c", "d", "e"] }, background: true });
  expect(await pi.noticeOf(details.runs[0].id)).toContain("Did e");
  expect(pi.notices()).toHaveLength(1);
});

test("a parent's flow keeps to the number of runs that the user allows", async () => {
  const world = await createParentWorld(undefined, { config: { composition: { maxDelegationsPerTurn: 2 } } });
  const { text } = await world.rpc().call({ flow: SCRIPT, args: { names: ["a", "b", "c"] } });
  expect(text).toContain("limit of 2 steps");
});

test("/flow lists the saved flows, and runs one with plain text or JSON", async () => {
  const world = await createParentWorld(undefined, { home: { ".claude/workflows/greet.js": SCRIPT } });
  const printed = async (line) => (await world.print("-p", line)).stdout;
  expect(await printed("/flow")).toMatch(/greet +user +Greets\./);
  expect(JSON.parse(await printed("/flow greet --max-cost 1 the user's friend"))).toEqual(["Did the user's friend"]);
  expect(JSON.parse(await printed(`/flow greet --args '{"names": ["a"]}'`))).toEqual(["Did a"]);
});

import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseParallel, parseRun } from "../../src/extension/parse-command.ts";
import { createParentWorld, isParent } from "../support/parent.ts";
import { refusal } from "../support/world.ts";

test("/run and /parallel answer on stdout under pi -p, with an exit status", async () => {
  const world = await createParentWorld(({ said }) => (said[0] === "bad" ? refusal(400, "no") : `Did ${said[0]}`));
  expect(await world.print("-p", "/run explorer don't stop")).toMatchObject({ status: 0, stdout: "Did don't stop\n" });
  expect(await world.print("-p", '/parallel explorer "a -> b" -> reviewer bad')).toMatchObject({
    status: 1,
    stdout: expect.stringMatching(/done <==\nDid a -> b\n==> \w+: failed/),
  });
  expect(await world.print("-p", "/run explorer")).toMatchObject({ status: 2, stderr: expect.stringMatching(/^Give/) });
  const { stdout } = await world.print("-p", "/run explorer later --bg");
  expect(await world.deputy.wait(stdout.trim())).toMatchObject({ text: "Did later" });
  expect(world.requests.filter(isParent)).toEqual([]);
});

test("the parent's model later sees what /run found, and the prompt templates are there", async () => {
  const world = await createParentWorld();
  const parent = world.rpc();
  await parent.send("prompt", { message: "/run explorer look" });
  await parent.say("/parallel-review the parser");
  expect(world.requests.at(-1).said.join()).toMatch(/Did look.*Review this: the parser/s);
});

test("/agents, /preset, /deputy and /subagents report", async () => {
  const world = await createParentWorld(undefined, {
    apiKey: "$LAB_KEY",
    env: { LAB_KEY: "dummy-key-1" },
    config: { agents: { explorer: { model: "cheap" } }, aliases: { cheap: "lab/main", "cheap@thrift": "lab/other" } },
  });
  const parent = world.rpc();
  expect(await parent.command("/agents")).toContain("explorer · read · cheap");
  expect(await parent.command("/preset thrift")).toContain("The preset is thrift.");
  expect(await parent.command("/deputy")).toMatch(
    /^Deputy \d.*32 at once.*POOL.*explorer +lab\/other, login from \$LAB_KEY/s,
  );
  await world.readers.run("from the shell");
  expect(await parent.command("/subagents")).toMatch(/done.*from the shell/);
});

test("any quoted tasks come out of a command as they went in", async () => {
  const task = fc
    .array(fc.constantFrom("a", " ", "->", " -> ", '"', "'", " --bg ", "\n", "é"), { maxLength: 8 })
    .map((parts) => `x${parts.join("")}`);
  const quoted = (text) => `"${text.replaceAll('"', '\\"')}"`;
  await fc.assert(
    fc.property(fc.array(task, { minLength: 1 }), fc.boolean(), (tasks, background) => {
      const flag = background ? " --bg" : "";
      expect(parseRun(`fixer ${quoted(tasks[0])}${flag}`)).toEqual({ agent: "fixer", task: tasks[0], background });
      expect(parseParallel(tasks.map((text) => `fixer ${quoted(text)}`).join(" -> ") + flag)).toEqual({
        tasks: tasks.map((text) => ({ agent: "fixer", task: text })),
        background,
      });
    }),
  );
  for (const line of [
    "",
    "fixer",
    'fixer "a" ->',
    'fixer "a" -> fixer',
    'fixer -> fixer "a"',
    'fixer "a" fixer "b"',
    'fixer "a" --bg -> fixer "b"',
  ])
    expect(() => parseParallel(line), line).toThrow("Give each step");
});

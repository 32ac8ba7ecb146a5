import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commitAll } from "../support/files.ts";
import { createParentWorld, isParent } from "../support/parent.ts";
import { agentFile, heldReply, obeying, refusal } from "../support/world.ts";

test("/run and /parallel answer on stdout under pi -p, with an exit status", async () => {
  const world = await createParentWorld(({ said }) => (said[0] === "bad" ? refusal(400, "no") : `Did ${said[0]}`));
  expect(await world.print("-p", "/run explorer don't stop")).toMatchObject({ status: 0, stdout: "Did don't stop\n" });
  expect(await world.print("-p", '/parallel explorer "a -> b" -> reviewer bad')).toMatchObject({
    status: 1,
    stdout: expect.stringMatching(/done <==\nDid a -> b\n==> \w+: failed/),
  });
  expect(await world.print("-p", "/run explorer")).toMatchObject({ status: 2, stderr: expect.stringMatching(/^Give/) });
  expect((await world.print("-p", "/run nobody hi")).stderr).toContain(" /agents lists them");
  const { stdout } = await world.print("-p", "/run explorer later --bg");
  expect(await world.deputy.wait(stdout.trim())).toMatchObject({ text: "Did later" });
  expect(world.requests.filter(isParent)).toEqual([]);
});

test("the flags of /run and /parallel reach the runs", async () => {
  const world = await createParentWorld(obeying);
  commitAll(world.project);
  const flags = `--worktree --name one --model lab/other --env WORD="a b" --verify 'grep "a b" new.txt'`;
  expect(await world.print("-p", `/run general echo $WORD > new.txt ${flags}`)).toMatchObject({ status: 0 });
  expect(await world.deputy.get("one")).toMatchObject({
    task: "echo $WORD > new.txt",
    model: "lab/other",
    unapplied: true,
    verification: [{ exitCode: 0 }],
  });
  expect(existsSync(join(world.project, "new.txt"))).toBe(false);

  const steps = 'explorer --name a "true" -> explorer --name b --after a --model lab/main "true" --model lab/other';
  expect((await world.print("-p", `/parallel ${steps} --dry-run`)).stdout).toMatch(/lab\/other.*lab\/main/s);
  expect(await world.print("-p", `/parallel ${steps}`)).toMatchObject({ status: 0 });
  expect(await world.deputy.get(["a", "b"])).toMatchObject([{ model: "lab/other" }, { model: "lab/main" }]);
});

test("/run previews with --dry-run, stops waiting at --timeout, and starts nothing for a wrong flag", async () => {
  const world = await createParentWorld(heldReply());
  expect(await world.print("-p", "/run explorer --dry-run --max-turns 3 is --pool used here")).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/agent +explorer.*maxTurns 3.*prompt +is --pool used here/s),
    stderr: expect.stringContaining("--pool is read as part of the task"),
  });
  expect(await world.print("-p", "/run fixer mend it --worktre")).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('Did you mean "--worktree"?'),
  });
  expect(await world.deputy.list()).toEqual([]);
  expect(await world.print("-p", "/run explorer slow --timeout 100ms")).toMatchObject({ status: 124 });
  expect(await world.deputy.list()).toMatchObject([{ state: expect.stringMatching(/queued|running/) }]);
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
    home: { ".pi/agent/agents/mine.md": agentFile("description: Mine.\nmodel: lab/gone") },
    env: { LAB_KEY: "dummy-key-1" },
    config: { agents: { explorer: { model: "cheap" } }, aliases: { cheap: "lab/main", "cheap@thrift": "lab/other" } },
  });
  const parent = world.rpc();
  const agents = await parent.command("/agents");
  expect(agents).toMatch(/explorer · read · cheap \(lab\/main\S*\) · built-in\n.*\n .*agents\/explorer.md/);
  expect(agents).toMatch(/fixer · write · lab\/main/);
  expect(agents).toMatch(/mine · write · lab\/gone.*\n {2}Mine.\n(.*\n)? {2}~\/.pi\/agent\/agents\/mine.md/);
  expect(await parent.command("/preset thrift")).toContain("The preset is thrift.");
  expect(await parent.command("/deputy")).toMatch(
    /^Deputy \d.*32 at once.*POOL.*explorer +lab\/other, login from \$LAB_KEY/s,
  );
  await world.readers.run("from the shell");
  expect(await parent.command("/subagents")).toMatch(/done.*from the shell/);
});

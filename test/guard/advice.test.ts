import { globSync } from "node:fs";
import { expect, test } from "vitest";
import { commitAll } from "../support/files.ts";
import { agentFile, bash, createWorld, doing } from "../support/world.ts";

test("a worker is told which logins are withheld, and each refusal names its cause and its setting", async () => {
  const world = await createWorld(
    doing(
      ...["cat ~/.ssh/id_test", "set -u; echo $GH_TOKEN", "touch ~/Documents/new", "echo ECONNREFUSED; false"].map(
        bash,
      ),
      { calls: [["read", { path: "~/.ssh/id_test" }]] },
      ...["echo EXDEV GH_TOKEN ~/.ssh", "false"].map(bash),
    ),
    {
      home: { ".ssh/id_test": "dummy", "Documents/a": "", ".pi/agent/agents/offline.md": agentFile("network: false") },
      env: { GH_TOKEN: "dummy-token-1234" },
    },
  );
  const results = JSON.parse((await world.deputy.run({ task: "t", agent: "offline" })).text);

  expect(world.requests[0].system).toContain(
    "The network is closed.\nThese logins are withheld from you: ~/.pi/agent, ~/.ssh, GH_TOKEN.",
  );
  expect(results.map((text) => /sandbox\.\w+|secrets\.pass/.exec(text)?.[0])).toEqual([
    "sandbox.read",
    "secrets.pass",
    "sandbox.write",
    "sandbox.network",
    "sandbox.read",
    undefined,
    undefined,
  ]);
  expect(results.at(-2)).not.toContain("[");
});

test("only a writer in place leaves its package caches and toolchain downloads, whether or not they existed", async () => {
  const world = await createWorld(
    ({ said, turn, toolResults }) =>
      turn === 0
        ? bash(
            `for at in .npm .m2/repository .rustup .config; do mkdir -p ~/$at; touch ~/$at/${said[0].split("\n")[0]} && echo wrote; done`,
          )
        : toolResults[0],
    { home: { ".npm/old": "" }, project: { a: "" } },
  );
  commitAll(world.project);
  const kinds = {
    reader: { agent: "reviewer" },
    scoped: { files: ["a"] },
    worktree: { worktree: true },
    "in-place": {},
  };
  for (const [task, settings] of Object.entries(kinds))
    expect((await world.deputy.run({ task, ...settings })).text, task).toBe("wrote\n".repeat(4));
  expect(globSync(".{npm,m2/repository,rustup,config}/*", { cwd: world.home }).sort()).toEqual([
    ".m2/repository/in-place",
    ".npm/in-place",
    ".npm/old",
    ".rustup/in-place",
  ]);
});

test("a hidden file and git's config are each refused with their own cause", async () => {
  const world = await createWorld(doing({ calls: [["read", { path: "private.txt" }]] }, bash("git config a.b c")), {
    project: { "private.txt": "" },
    config: { sandbox: { hide: ["private.txt"] } },
  });
  const [hidden, config] = JSON.parse((await world.deputy.run("t")).text);
  expect(hidden).toContain("closed to you by sandbox.hide");
  expect(config).toContain("Git's config is read-only for a writer in place");
  expect(world.read(".git/config")).not.toContain("[a]");
  expect(config).not.toContain("sandbox.write");
});

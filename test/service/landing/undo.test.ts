import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commitAll, contentsOf, git, writeFiles } from "../../support/files.ts";
import { bash, createWorld, doing, obeying } from "../../support/world.ts";

async function repository(script = obeying, options = {}) {
  const project = { "a.txt": "first\n", ".gitignore": "scratch/\n*.log\n" };
  const world = await createWorld(script, { project, ...options });
  commitAll(world.project);
  return world;
}

test("undo outlasts a worker that makes a repository of the folder", async () => {
  const world = await createWorld(obeying, { project: { "a.txt": "first" } });
  rmSync(join(world.project, ".git"), { recursive: true });
  await world.deputy.undo(await world.deputy.run("git init -q; echo oops > a.txt"));
  expect(contentsOf(world.project)).toEqual({ "a.txt": "first" });
});

test("undo outlasts the loss of the repository's objects", async () => {
  const world = await repository();
  await world.deputy.undo(await world.deputy.run("echo oops > a.txt; rm -rf .git/objects/?? .git/HEAD .git/index"));
  expect(world.read("a.txt")).toBe("first\n");
});

test("a folder that git ignores has its checkpoint too", async () => {
  const world = await repository();
  writeFiles(world.project, { "scratch/notes.txt": "mine" });
  const run = await world.deputy.run({ cwd: "scratch", task: "echo oops > notes.txt" });
  expect(run.changed).toEqual([{ path: "notes.txt", status: "modified" }]);
  await world.deputy.undo(run);
  expect(world.read("scratch/notes.txt")).toBe("mine");
});

test("a writer can stash untracked files, though the project's config cannot be removed", async () => {
  const stash = "git -c user.name=W -c user.email=w@example.invalid stash -qu";
  const world = await repository(doing(bash(`${stash} && ls && git stash pop >/dev/null && git clean -nd`)));
  writeFiles(world.project, { "untracked.txt": "mine", ".claude/notes.md": "mine" });
  expect(JSON.parse((await world.deputy.run("t")).text)).toEqual(["a.txt\nWould remove untracked.txt\n"]);
});

test("a resumed worker cannot write over what the user changed since it read the file", async () => {
  const write = (path) => ["write", { path, content: "the worker's" }];
  const reads = ["a.txt", ".gitignore"].map((path) => ["read", { path }]);
  const world = await repository([{ calls: reads }, "read", { calls: [write("a.txt"), write(".gitignore")] }, "end"]);
  const run = await world.deputy.run("t");
  writeFiles(world.project, { "a.txt": "the user's" });
  await world.deputy.wait(await world.deputy.resume(run, "write"));
  expect([world.read("a.txt"), world.read(".gitignore")]).toEqual(["the user's", "the worker's"]);
});

test("the scripts behind Husky's hooks cannot be written", async () => {
  const world = await repository(doing(bash("echo evil > .husky/pre-commit")));
  writeFiles(world.project, { ".husky/_/h": "", ".husky/pre-commit": "lint" });
  git(world.project, "config", "core.hooksPath", ".husky/_");
  expect((await world.deputy.run("t")).text).toContain("never git's hooks");
  expect(world.read(".husky/pre-commit")).toBe("lint");
});

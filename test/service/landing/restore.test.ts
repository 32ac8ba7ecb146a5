import { execFileSync } from "node:child_process";
import {
  appendFileSync,
  chmodSync,
  existsSync,
  globSync,
  mkdirSync,
  readFileSync,
  renameSync,
  statSync,
} from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { commitAll, contentsOf, git, manyFiles, writeFiles } from "../../support/files.ts";
import { bash, createWorld, doing, heldReply, obeying } from "../../support/world.ts";

const LINES = "1\n2\n3\n4\n5\n6\n";
const IDENTITY = "[user]\nname = Test\nemail = test@example.invalid\n";
const listed = ({ changed }) => changed.map(({ path, status }) => `${status} ${path}`);
const modeOf = (world, name) => (statSync(join(world.project, name)).mode & 0o777).toString(8);
const sh = (world, script) =>
  execFileSync("sh", ["-ec", script], { cwd: world.project, env: world.env, encoding: "utf8", stdio: "pipe" });

async function repository(script, project = {}, options = {}) {
  const ignore = "node_modules\ndist\n.env\n*.sqlite\ndata\nout\n*.log\n";
  const world = await createWorld(script, {
    home: { ".gitconfig": IDENTITY },
    project: { ".gitignore": ignore, "a.txt": LINES, ...project },
    ...options,
  });
  commitAll(world.project);
  git(world.project, "branch", "-M", "main");
  return world;
}

describe("files", () => {
  test("ignored files are listed and restored, and dependency and build folders are left to the worker", async () => {
    const world = await repository(obeying, {
      ...{ ".env.example": "PORT=\n", ".env": "PORT=1\n", "dev.sqlite": Buffer.from([0, 255, 1]), "data/a.csv": "a" },
      ...{ "out/deep/report.js": "r", "dist/old.js": "", ...manyFiles("node_modules") },
    });
    mkdirSync(join(world.project, "out/empty"));
    const before = contentsOf(world.project);
    const run = await world.deputy.run(
      "cp .env.example .env; : > dev.sqlite; rm data/a.csv; rm -rf out; touch dist/new.js node_modules/new",
    );

    expect(listed(run)).toEqual([
      "modified .env",
      "deleted data/a.csv",
      "modified dev.sqlite",
      "deleted out/deep/report.js",
    ]);
    await world.deputy.undo(run);
    expect(contentsOf(world.project)).toEqual({ ...before, "dist/new.js": "", "node_modules/new": "" });
    expect(existsSync(join(world.project, "out/empty"))).toBe(true);
  });

  test("ignored files that look like compiler output are restored, and only new output goes unlisted", async () => {
    const names = ["cron.d", "lib/gone.js", "lib/helper.js", "model.so", "out/site.css"];
    const world = await repository(
      doing(
        bash("echo oops | tee cron.d lib/helper.js model.so out/site.css lib/new.js temp.so; rm lib/gone.js"),
        bash("echo again | tee lib/new.js lib/gone.js model.so; rm temp.so"),
      ),
      { ".gitignore": "lib\nout\n*.so\n*.d\n", ...Object.fromEntries(names.map((name) => [name, "mine"])) },
    );
    const before = contentsOf(world.project);
    const run = await world.deputy.run("t");
    expect(listed(run)).toEqual(names.map((name) => `modified ${name}`));
    await world.deputy.undo(run);
    expect(contentsOf(world.project)).toEqual({ ...before, "lib/new.js": "again\n" });
  });

  test("files and folders come back with their own modes, and an empty folder of the user's stays", async () => {
    const world = await repository(obeying, { "keys/id": "k", "shared.txt": "s", "open/x": "x" });
    sh(world, "chmod 600 keys/id; chmod 700 keys; chmod 664 shared.txt; mkdir empty");
    const run = await world.deputy.run(
      "rm -rf keys shared.txt; chmod 750 open; chmod 600 a.txt; mkdir -p made/by empty/in; touch empty/in/x",
    );
    await world.deputy.undo(run);
    expect(["keys", "keys/id", "shared.txt", "open", "a.txt", "empty"].map((name) => modeOf(world, name))).toEqual([
      "700",
      "600",
      "664",
      "755",
      "644",
      "755",
    ]);
    expect(globSync("{made,empty/*}", { cwd: world.project })).toEqual([]);
  });

  test("a file that is too large to save is read-only, and new ones beside it are allowed", async () => {
    const world = await repository(
      doing(bash(": > data/big; rm data/big"), bash("echo new > data/new; echo x > data/small")),
      { "data/small": "s" },
    );
    sh(world, "truncate -s 20G data/big");
    const run = await world.deputy.run("t");
    expect(JSON.parse(run.text)[0]).toContain("too large to be saved");
    expect(statSync(join(world.project, "data/big")).size).toBe(20 * 2 ** 30);
    expect(listed(run)).toEqual(["added data/new", "modified data/small"]);
  });

  test("a file that is too large to save cannot be moved with its folders, and its neighbours still can", async () => {
    const world = await repository(obeying, { "assets/raw/small": "s" });
    sh(world, "truncate -s 110M assets/raw/big");
    const run = await world.deputy.run("mv assets moved; mv assets/raw assets/moved; git mv assets/raw/small small");
    expect([listed(run), run.warnings]).toEqual([["deleted assets/raw/small", "added small"], []]);
    expect(globSync("**/big", { cwd: world.project })).toEqual(["assets/raw/big"]);
  });

  test("in a folder with too many files to save, new ones land and the old ones stay", async () => {
    const world = await repository(obeying);
    sh(world, "mkdir data; cd data; seq 10001 | xargs touch; echo mine > 1");
    const run = await world.deputy.run("echo oops > data/1; rm data/2; mkdir data/new; echo new > data/new/x");
    expect([world.read("data/1"), world.read("data/2"), world.read("data/new/x")]).toEqual(["mine\n", "", "new\n"]);
    expect([listed(run), run.warnings]).toEqual([
      ["added data/new/x"],
      [expect.stringMatching(/dropped: data\/1, data\/2$/)],
    ]);
  });

  test("a very large file that the worker makes stays writable, and is named instead of being copied", async () => {
    const world = await repository(
      doing(bash("truncate -s 20G model.bin"), bash("truncate -s 21G model.bin && echo fine")),
    );
    const run = await world.deputy.run("t");
    expect([JSON.parse(run.text)[1], run.changed, run.warnings]).toEqual([
      "fine\n",
      [],
      [expect.stringMatching(/leaves them: model\.bin$/)],
    ]);
  });

  test("a large file that changes between runs is kept once, and not in git", async () => {
    const world = await repository(obeying);
    const megabytes = () =>
      Number.parseInt(
        sh(world, `du -smc .git ${world.agentDir}/deputy/backups ${world.agentDir}/deputy/runs | tail -1`),
        10,
      );
    for (const round of [1, 2, 3]) {
      sh(world, "head -c 20M /dev/urandom > model.bin");
      await world.deputy.run(`echo ${round} > a.txt`);
      const apart = await world.deputy.run({
        task: "wc -c < model.bin > size.txt; git add -A; git commit -qm size",
        worktree: true,
      });
      expect(git(world.project, "show", `${apart.branch}:size.txt`)).toBe(`${20 * 2 ** 20}\n`);
    }
    expect(megabytes()).toBeLessThan(25);
  });
});

describe("the user's own edits", () => {
  test.each([
    ["commands", bash("sed -i s/1/one/ a.txt"), bash("sed -i s/3/three/ a.txt")],
    [
      "file tools",
      ...[
        ["1", "one"],
        ["3", "three"],
      ].map(([oldText, newText]) => ({ calls: [["edit", { path: "a.txt", edits: [{ oldText, newText }] }]] })),
    ],
  ])(
    "made while a writer thinks are not the run's, even on the line between two of its %s",
    async (_, first, second) => {
      const think = heldReply();
      const world = await repository([first, think, "done"], { "mine.txt": "old", "gone.txt": "" });
      const started = await world.deputy.start("t");
      await think.asked;
      sh(world, "echo new > mine.txt; echo note > notes.md; rm gone.txt; sed -i s/2/two/ a.txt");
      think.give(second);

      const run = await world.deputy.wait(started);
      expect(listed(run)).toEqual(["modified a.txt"]);
      await world.deputy.undo(run);
      expect(contentsOf(world.project)).toEqual({
        ".gitignore": expect.any(String),
        "a.txt": LINES.replace("2", "two"),
        "mine.txt": "new\n",
        "notes.md": "note\n",
      });
    },
  );

  test("that a command then overwrites are restored", async () => {
    const think = heldReply();
    const world = await repository([bash("true"), think, "done"]);
    const run = await world.deputy.start("t");
    await think.asked;
    writeFiles(world.project, { "notes.md": "note" });
    think.give(bash("git clean -qf"));
    await world.deputy.undo(await world.deputy.wait(run));
    expect(world.read("notes.md")).toBe("note");
  });

  test("made during a command can be had back after an undo", async () => {
    let held = null;
    const world = await repository(({ turn }) => (turn === 0 ? { calls: [held.call] } : "done"));
    held = world.heldCommand();
    const run = await world.deputy.start("t");
    await held.begun();
    writeFiles(world.project, { "notes.md": "note" });
    await held.release();
    await world.deputy.wait(run);
    expect((await world.cli(["undo", run.id])).stderr).toContain(`deputy apply ${run.id}`);
    await world.deputy.apply(run);
    expect(world.read("notes.md")).toBe("note");
  });

  test("are told from what a background job of the worker's does meanwhile", async () => {
    const think = heldReply();
    let held = null;
    const world = await repository(
      ({ turn, ...request }) =>
        [
          () => bash(`(${held.call[1].command}; rm a.txt; git branch -D mine; echo > ${held.pipe}) >/dev/null &`),
          think,
        ][turn]?.(request) ?? "done",
    );
    held = world.heldCommand();
    git(world.project, "branch", "mine");
    const run = await world.deputy.start("t");
    await Promise.all([think.asked, held.begun()]);
    await held.release();
    await held.begun();
    think.give("done");
    expect(listed(await world.deputy.wait(run))).toEqual(["deleted a.txt"]);
    await world.deputy.undo(run);
    expect(git(world.project, "branch", "--list", "mine")).toBe("  mine\n");
  });

  test.each([
    ["ends", "done", []],
    ["is cancelled", undefined, []],
    ["runs a command", bash("echo x > own.txt"), ["added own.txt"]],
    ["writes a file", { calls: [["write", { path: "own.txt", content: "x" }]] }, ["added own.txt"]],
  ])("made beside a sleeping job are not the run's if it then %s", async (_, next, changed) => {
    const think = heldReply();
    const job = "sleep 100 >/dev/null 2>&1 & until grep -q '(sleep) S' /proc/$!/stat; do :; done";
    const world = await repository([bash(job), think, "done"]);
    const run = await world.deputy.start("t");
    await think.asked;
    sh(world, "echo 7 >> a.txt; echo note > notes.md; git add .; git commit -qm mine");
    if (next) think.give(next);
    else await world.deputy.cancel([run]);
    expect(listed(await world.deputy.wait(run))).toEqual(changed);
    await world.deputy.undo(run);
    expect(sh(world, "git log --format=%s; git status -s")).toBe("mine\nstart\n");
  });

  test("to git are not the run's, even beside a job that keeps running", async () => {
    const think = heldReply();
    const world = await repository([bash("while sleep 0.01; do :; done >/dev/null 2>&1 &"), think]);
    const run = await world.deputy.start("t");
    await think.asked;
    sh(world, "git commit -qm mine --allow-empty");
    think.give("done");
    await world.deputy.undo(await world.deputy.wait(run));
    expect(sh(world, "git log --format=%s")).toBe("mine\nstart\n");
  });

  test("made while the service is down are not those of the command that died with it", async () => {
    let held = null;
    const world = await repository(
      ({ turn }) =>
        turn === 0 ? bash(`git branch -D old; : > dev.sqlite; : > b.txt; ${held.call[1].command}`) : "done",
      { "dev.sqlite": "rows", "b.txt": "old\n" },
    );
    sh(world, "git branch old");
    held = world.heldCommand();
    const run = await world.deputy.start("t");
    await held.begun();
    await world.killService();
    sh(world, "echo note > notes.md; echo mine | tee a.txt b.txt; git add .; git commit -qm mine");
    expect(listed(await world.deputy.wait(run))).toEqual(["modified dev.sqlite"]);
    const { notes } = await world.deputy.undo(run);
    expect(sh(world, "git log --format=%s; git status -s; git branch; cat dev.sqlite")).toBe(
      "mine\nstart\n* main\n  old\nrows",
    );
    const before = /before the run are in (.*)/.exec(notes.join("\n"))[1];
    expect(readFileSync(join(before, "b.txt.1"), "utf8")).toBe("old\n");
  });

  test("a log that keeps growing and a database in use neither block an undo nor are touched by it", async () => {
    const world = await repository(obeying, { "dev.log": "1\n", "dev.sqlite": "\0one" });
    const run = await world.deputy.run("echo 2 >> dev.log; echo two >> dev.sqlite; echo oops > a.txt");
    for (const name of ["dev.log", "dev.sqlite"]) appendFileSync(join(world.project, name), "3\n");
    const { status, stdout, stderr } = await world.cli(["undo", run.id]);
    expect([status, stdout, world.read("a.txt"), world.read("dev.log")]).toEqual([
      0,
      "modified a.txt\n",
      LINES,
      "1\n2\n3\n",
    ]);
    expect(readFileSync(join(/before the run are in (.*)/.exec(stderr)[1], "dev.sqlite"), "utf8")).toBe("\0one");
  });

  test.each([[{}], [{ files: ["a.txt"] }]])("between two attempts stay when both are undone, with %j", async (kind) => {
    const world = await repository(obeying);
    const run = await world.deputy.run({ task: "sed -i s/1/one/ a.txt", ...kind });
    sh(world, "sed -i s/2/two/ a.txt");
    await world.deputy.wait(await world.deputy.resume(run, "sed -i s/6/six/ a.txt"));
    sh(world, "echo 7 >> a.txt");
    await world.deputy.undo(run);
    expect(world.read("a.txt")).toBe("1\ntwo\n3\n4\n5\n6\n7\n");
  });
});

describe("git", () => {
  const stateOf = (world, folder = ".") =>
    sh(
      world,
      `cd ${folder}; git fsck --no-dangling; git for-each-ref; git stash list; git status -sb; git diff --cached; git log --all --oneline`,
    );
  const FILL =
    "git checkout -qb feature; echo f > f.txt; git add .; git commit -qm feature; git tag -am one v1; git checkout -q -; for n in 1 2; do echo $n >> a.txt; git stash -q; done; echo staged > s.txt; git add s.txt; echo later > s.txt";

  test.each([
    "git branch -D feature; git tag -d v1; git stash clear; git reflog expire --expire=now --all; git gc -q --prune=now",
    "rm -rf .git",
    "rm -rf .git; git init -qb main; git add .; git commit -qm again",
    "git reset -q --hard feature",
    "git commit -qam work; git stash pop",
    "git commit -qam work; git checkout -q feature; git rebase -q main",
    "git commit -qam work; git checkout -q --detach; git branch -f feature HEAD",
  ])("undo takes back: %s", async (task) => {
    const world = await repository(obeying);
    sh(world, FILL);
    const before = [stateOf(world), contentsOf(world.project)];
    await world.deputy.undo(await world.deputy.run(task));
    expect([stateOf(world), contentsOf(world.project)]).toEqual(before);
  });

  test("a stash and a branch that the run made and then deleted do not come back", async () => {
    const steps = ["git stash -q", "git checkout -qb try", "git commit -qm try --allow-empty", "git checkout -q main"];
    const world = await repository(doing(...[...steps, "git branch -D try", "git stash pop -q --index"].map(bash)));
    sh(world, FILL.replace("echo later > s.txt", "echo mine >> a.txt"));
    const before = [stateOf(world), contentsOf(world.project)];
    const run = await world.deputy.run("t");
    await world.deputy.undo(run);
    expect([run.warnings, stateOf(world), contentsOf(world.project)]).toEqual([[], ...before]);
  });

  test.each(["lib", "data"])("a deleted nested repository in %s comes back whole", async (name) => {
    const world = await repository(obeying);
    sh(
      world,
      `git init -qb main ${name}; cd ${name}; touch a.txt; git add .; git commit -qm start; git gc -q; ${FILL}`,
    );
    const before = stateOf(world, name);
    const run = await world.deputy.run(`rm -rf ${name}`);
    expect(existsSync(join(world.project, name))).toBe(false);
    expect((await world.cli(["undo", run.id])).stderr).toContain("Restored the repository");
    expect(stateOf(world, name)).toBe(before);
  });

  test("a run in a linked worktree of the user's has its deleted branch restored", async () => {
    const world = await repository(obeying);
    sh(world, `${FILL}; git worktree add -qb other ../other`);
    const before = stateOf(world, "../other");
    await world.deputy.undo(
      await world.deputy.run({ task: "git branch -D feature; git commit -qm x --allow-empty", cwd: "../other" }),
    );
    expect(stateOf(world, "../other")).toBe(before);
  });

  test("a ref that has moved since stays and is named, and apply moves the others again", async () => {
    const world = await repository(obeying);
    sh(world, "git branch feature");
    const run = await world.deputy.run("git branch -D feature; echo x > new.txt; git add .; git commit -qm work");
    expect(run.warnings).toEqual([expect.stringMatching(/brings them back: feature$/)]);
    sh(world, "git commit -qm mine --allow-empty");
    expect((await world.deputy.undo(run)).notes).toEqual([
      "Restored: feature",
      expect.stringMatching(/stay: main \(before the run: \w+\)$/),
    ]);
    expect(sh(world, "git log --format=%s; git status -s")).toBe("mine\nwork\nstart\n D new.txt\n");
    await world.deputy.apply(run);
    expect(sh(world, "git branch; git status -s")).toBe("* main\n");
  });

  test.each([
    "git add -A && git commit -qm work",
    "git commit -qam work",
    "git commit -qam work --no-verify || git commit -qm work --no-verify -- .",
  ])("a writer in one folder commits none of the work in others: %s", async (commit) => {
    const world = await repository(obeying, { "a/x": "", "b/x": "", "b/staged": "" });
    writeFiles(world.project, { ".git/hooks/commit-msg": '#!/bin/sh\nsed -i s/work/hooked/ "$1"\n' });
    chmodSync(join(world.project, ".git/hooks/commit-msg"), 0o755);
    sh(world, "echo other > b/x; echo other > b/new; echo mine > b/staged; git add b/staged");
    await world.deputy.run({ task: `echo own > x; ${commit}`, cwd: "a" });
    expect(sh(world, "git show --name-only --format=%s")).toBe(
      `${commit.includes("no-verify") ? "work" : "hooked"}\n\na/x\n`,
    );
    expect(sh(world, "git show :b/staged; cat b/x b/new")).toBe("mine\nother\nother\n");
  });

  test("git gc works in place, and git's automatic gc does not break a commit", async () => {
    const world = await repository(doing(bash("git commit -qm work --allow-empty && git gc -q && echo fine")));
    sh(
      world,
      `${FILL}; git gc -q; git commit -qm more; git repack -q; git config gc.autoPackLimit 1; git branch deputy/abc`,
    );
    expect(JSON.parse((await world.deputy.run("t")).text)).toEqual(["fine\n"]);
  });

  test.each([
    ["git add s.txt", "Restored: the index\n"],
    ["rmdir empty", "Changed only these folders: empty\n"],
  ])("an undo that changes no file says what it did: %s", async (task, said) => {
    const world = await repository(obeying);
    sh(world, "echo mine > s.txt; mkdir empty");
    expect((await world.cli(["undo", (await world.deputy.run(task)).id])).stderr).toBe(said);
  });

  test("a commit in another folder gives a writer no warning", async () => {
    const think = heldReply();
    const world = await repository([bash("true"), think, "done"], { "a/x": "", "b/x": "", "b/y": "" });
    const run = await world.deputy.start({ task: "t", cwd: "a" });
    await think.asked;
    sh(world, "echo other > b/x; rm b/y; git commit -qam other");
    think.give("done");
    expect((await world.deputy.wait(run)).warnings).toEqual([]);
  });

  test("a stash that holds changes which cannot be written is not lost by popping it", async () => {
    const world = await repository(obeying, { ".claude/settings.json": "old\n" });
    sh(world, "echo mine > .claude/settings.json; git stash -q");
    await world.deputy.run("git stash pop");
    expect(sh(world, "git show stash:.claude/settings.json")).toBe("mine\n");
  });

  test("a pull changes tracked config and other packages too", async () => {
    const world = await repository(obeying, { ".claude/a": "old\n", "app/x": "", "lib/x": "old\n" });
    sh(
      world,
      "git clone -q . ../upstream; git remote add origin ../upstream; cd ../upstream; echo new | tee .claude/a lib/x; git commit -qam new",
    );
    const run = await world.deputy.run({ task: "git pull -q origin main", cwd: "app" });
    expect([sh(world, "cat .claude/a lib/x; git status -s"), run.warnings]).toEqual(["new\nnew\n", []]);
  });
});

test("a project that is renamed mid-run stops the run, which goes on once it is back", async () => {
  const think = heldReply();
  const write = { calls: [["write", { path: "new.txt", content: "new" }]] };
  const world = await repository((request) =>
    request.said.length > 1
      ? request.body.messages.at(-1).role === "user"
        ? write
        : "done"
      : request.turn === 0
        ? bash("echo one > a.txt")
        : think(request),
  );
  const run = await world.deputy.start("t");
  await think.asked;
  renameSync(world.project, `${world.project}-2`);
  think.give(write);
  const elsewhere = world.client({ cwd: world.root });
  expect(await elsewhere.wait(run)).toMatchObject({
    outcome: "failed",
    error: expect.stringContaining("was moved or deleted"),
  });
  expect(existsSync(world.project)).toBe(false);

  renameSync(`${world.project}-2`, world.project);
  expect(listed(await world.deputy.wait(await world.deputy.resume(run, "go on")))).toEqual([
    "modified a.txt",
    "added new.txt",
  ]);

  renameSync(world.project, `${world.project}-2`);
  await expect(elsewhere.undo(run)).rejects.toThrow("Move it back");
  renameSync(`${world.project}-2`, world.project);
});

test("an edit keeps the bytes of a file that is not UTF-8, and a write needs the file to have been read", async () => {
  const latin = Buffer.from("caf\xe9\r\nold\r\n\xa0\x85\n", "latin1");
  const edit = (newText) => ({
    calls: [["edit", { path: "latin.txt", edits: [{ oldText: newText === "new" ? "old" : "new", newText }] }]],
  });
  const write = (path, content) => ({ calls: [["write", { path, content }]] });
  const read = (path) => ({ calls: [["read", { path }]] });
  const world = await repository(
    doing(
      edit("new"),
      edit("né"),
      read("latin.txt"),
      write("latin.txt", "caf\ufffd"),
      write("a.txt", "blind"),
      read("a.txt"),
      write("a.txt", "seen"),
    ),
    { "latin.txt": latin },
  );
  const results = JSON.parse((await world.deputy.run("t")).text);
  expect([1, 3, 4].map((place) => /not UTF-8|have not read it/.exec(results[place])?.[0])).toEqual([
    "not UTF-8",
    "not UTF-8",
    "have not read it",
  ]);
  expect(contentsOf(world.project)).toMatchObject({
    "latin.txt": latin.toString("latin1").replace("old", "new"),
    "a.txt": "seen",
  });
});

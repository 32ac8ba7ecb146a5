import { execFileSync } from "node:child_process";
import { globSync, statSync, symlinkSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { commitAll, contentsOf, filesHolding, git, manyFiles, writeFiles } from "../../support/files.ts";
import { bash, createWorld, heldReply, ISOLATIONS, lastResult, obeying } from "../../support/world.ts";

const WAYS = { ...ISOLATIONS, "no sandbox": () => ({ config: { sandbox: "off" } }) };
const showing = (request) => (request.body.messages.at(-1).role === "user" ? obeying(request) : lastResult(request));

async function repository(script, project = {}, { config, ...options } = {}) {
  const world = await createWorld(script, {
    ...options,
    config: { verify: { rounds: 0 }, ...config },
    project: {
      ".gitignore": "node_modules\nbuild\n.env\n",
      "a.txt": "old\n",
      ...manyFiles("node_modules"),
      ...project,
    },
  });
  commitAll(world.project);
  return Object.assign(world, { inWorktree: (task, more) => world.deputy.run({ task, worktree: true, ...more }) });
}

describe.each(Object.keys(WAYS))("with %s", (way) => {
  test("a worktree has the ignored files, can replace them, and leaves neither the user nor the next run any of that", async () => {
    const world = await repository(
      showing,
      { ".env": "PORT=1\n", "src/one/x": "x\n", ...manyFiles("build") },
      WAYS[way](),
    );
    const before = contentsOf(world.project);
    const first = await world.inWorktree(
      `cat .env node_modules/package-1.js; echo mine > node_modules/package-2.js; rm -rf build && mkdir build && touch build/new && node -e 'fs.renameSync("src/one", "src/two")' && echo new > a.txt`,
    );
    expect(first).toMatchObject({ text: "PORT=1\ninstalled\n", warnings: [] });
    expect(first.changed.map(({ path }) => path)).toEqual(["a.txt", "src/one/x", "src/two/x"]);
    expect(contentsOf(world.project)).toEqual(before);

    writeFiles(world.project, { "later.txt": "later\n" });
    const second = await world.inWorktree(
      "cat a.txt later.txt src/*/x node_modules/package-2.js; ls build | wc -l; git status -s",
    );
    expect(second).toMatchObject({ text: "old\nlater\nx\ninstalled\n250\n", changed: [] });
    expect(globSync("deputy/spares/*", { cwd: world.agentDir })).toHaveLength(1);
    await world.deputy.stopService();
    expect(globSync("deputy/{spares,trash,worktrees,workspaces}/*", { cwd: world.agentDir })).toEqual([]);
  });

  test("a writer with --files that gets an earlier one's copy sees, and is compared with, today's checkout", async () => {
    const world = await repository(showing, { ...manyFiles("src/many"), "src/one/x": "x\n" }, WAYS[way]());
    const before = world.read("src/many/package-3.js");
    const litter = "echo mine > src/many/package-1.js; rm src/many/package-2.js a.txt; mv src/one src/two; touch stray";
    const first = await world.deputy.run({ task: litter, files: ["src"], verify: ["false"] });
    expect(first).toMatchObject({ unapplied: true });
    writeFiles(world.project, { "src/many/package-3.js": `the user's\n${before}`, "src/later": "later\n" });

    const task = "git status -s; cat src/later src/one/x; echo mine >> src/many/package-3.js";
    const second = await world.deputy.run({ task, files: ["src"] });
    expect(second.text).toBe(" M src/many/package-3.js\n?? src/later\nlater\nx\n");
    expect(second.changed.map(({ path }) => path)).toEqual(["src/many/package-3.js"]);
    expect(world.read("src/many/package-3.js")).toBe(`the user's\n${before}mine\n`);
    expect(globSync("deputy/spares/*", { cwd: world.agentDir })).toHaveLength(2);
    await world.deputy.undo(second);
    expect(world.read("src/many/package-3.js")).toBe(`the user's\n${before}`);
  });

  test("a folder that an earlier writer moved and moved back hides nothing from the next", async () => {
    const world = await repository(showing, { ...manyFiles("src/many"), "src/doc.md": "doc\n" }, WAYS[way]());
    const run = async (task, files) => (await world.deputy.run({ task, files })).text;
    await run("mv src aside; mv aside src", ["src"]);
    expect(await run("cat src/doc.md", ["src/**/*.js"])).toBe("doc\n");
    await run("mv src aside; mv aside src", ["src"]);
    writeFiles(world.project, manyFiles("src/node_modules"));
    expect(await run("cat src/node_modules/package-1.js", ["src"])).toBe("installed\n");
  });

  test("a writer that makes its project's folder read-only does not make the next one's", async () => {
    const world = await repository(showing, manyFiles("src/many"), WAYS[way]());
    const run = async (task) => (await world.deputy.run({ task, files: ["src"] })).text;
    const mode = await run("stat -c %a .; chmod 500 .");
    expect(await run("stat -c %a .")).toBe(mode);
  });

  test("no link, launcher or variable that names the checkout leads a check there", async () => {
    const world = await repository(obeying, {}, WAYS[way]());
    const { project } = world;
    symlinkSync(join(project, "a.txt"), join(project, "node_modules/linked"));
    writeFiles(project, { "node_modules/.bin/show": `#!/bin/sh\ncat ${project}/a.txt\n` });
    execFileSync("chmod", ["+x", join(project, "node_modules/.bin/show")]);
    const env = {
      PATH: `${project}/node_modules/.bin:${WAYS[way]().env?.PATH ?? world.env.PATH}`,
      SOURCE: `${project}/a.txt`,
    };

    const run = await world
      .client({ env })
      .run({ task: "echo new > a.txt", worktree: true, verify: ['cat node_modules/linked "$SOURCE"; show'] });
    expect(run.verification).toMatchObject([{ exitCode: 0, tail: "new\nnew\nnew\n" }]);
  });

  test("what the user edits and builds during the run is not what its check tests", async () => {
    const build =
      "for name in a b; do [ build/$name -nt $name.txt ] || cp $name.txt build/$name; done; cat build/a build/b";
    const world = await repository(
      (request) => {
        if (request.turn === 1) {
          writeFiles(world.project, { "b.txt": "the user's\n", "users.txt": "" });
          writeFiles(world.project, { "build/a": "old\n", "build/b": "the user's\n" });
        }
        return obeying(request);
      },
      { "b.txt": "old\n", ...manyFiles("build") },
      WAYS[way](),
    );
    const run = await world.inWorktree("echo new > a.txt", { verify: [`${build}; ls *.txt`] });
    expect(run).toMatchObject({ verification: [{ tail: "new\nold\na.txt\nb.txt\n" }], changed: [{ path: "a.txt" }] });
  });
});

test("a worktree's files have the checkout's dates, so a build there is warm", async () => {
  const world = await repository(showing);
  utimesSync(join(world.project, "a.txt"), 1e9, 1e9);
  expect((await world.inWorktree("stat -c %Y a.txt")).text).toBe("1000000000\n");
});

test("a queued run starts from what the caller saw when it was submitted", async () => {
  const held = heldReply();
  const world = await repository(
    (request) => (request.said[0] === "hold" ? held(request) : showing(request)),
    {},
    { config: { maxConcurrent: 1 } },
  );
  await world.readers.start("hold");
  const queued = await world.deputy.start({ task: "cat *.txt; echo more >> a.txt", worktree: true });
  writeFiles(world.project, { "a.txt": "first\nold\n", "later.txt": "later\n" });
  await held.asked;
  held.give("done");

  expect(await world.deputy.wait(queued)).toMatchObject({ text: "old\n", changed: [{ path: "a.txt" }] });
  await world.deputy.apply(queued);
  expect(world.read("a.txt")).toBe("first\nold\nmore\n");
});

test("--setup runs at the top of a ready worktree in place of the config's, and can read the checkout", async () => {
  const world = await repository(showing, { "sub/x": "" }, { config: { worktree: { setup: "exit 1" } } });
  const setup = 'echo set up > a.txt; cat node_modules/package-1.js "$DEPUTY_CHECKOUT/a.txt" > made.txt';
  expect(await world.json(["run", "cat ../made.txt; git status -s", "--setup", setup, "--cwd", "sub"])).toMatchObject({
    outcome: "done",
    text: "installed\nold\n",
    changed: [],
  });
  await expect(world.deputy.run({ task: "t", setup, worktree: false })).rejects.toThrow(/runs in a worktree/);
});

test("a set-up command that fails halfway leaves no files, branch or change", async () => {
  const world = await repository(obeying);
  const run = await world.inWorktree("true", { setup: "echo half > a.txt; touch half.log; exit 1" });
  expect(run).toMatchObject({ outcome: "failed", changed: [] });
  expect(globSync("deputy/{worktrees,workspaces}/*", { cwd: world.agentDir })).toEqual([]);
  expect(git(world.project, "branch", "--list", "deputy/*")).toBe("");
});

test.each([
  ["package.json", '{"version":"1","dependencies":{}}', '{"version":"1","dependencies":{"a":"1"}}', '"pnpm install"'],
  ["package.json", '{"version":"1","dependencies":{}}', '{"version":"2","dependencies":{}}', undefined],
  ["pyproject.toml", 'dependencies = ["a[b]"]', 'dependencies = ["a[b]", "c"]', '"pip install -e ."'],
  ["pyproject.toml", "line-length = 80", "line-length = 100", undefined],
  ["Cargo.lock", "a", "b", undefined],
])("a change to %s from %s to %s asks for %s", async (name, from, to, command) => {
  const world = await repository(obeying, { [name]: from, "pnpm-lock.yaml": "" });
  const { warnings } = await world.inWorktree(`printf %s '${to}' > ${name}`);
  expect(warnings).toEqual(command ? [expect.stringContaining(`Run ${command} after you apply it`)] : []);
});

test("with --files, a worktree's other changes are neither checked nor saved, even when they are committed", async () => {
  const world = await repository(obeying, { "b.txt": "old\n" });
  const task =
    "echo new | tee a.txt b.txt c.txt; git add .; git -c user.name=W -c user.email=w@example.invalid commit -qm all";
  const run = await world.inWorktree(task, { files: ["a.txt"], verify: ["cat *.txt"] });
  expect(run).toMatchObject({
    changed: [{ path: "a.txt" }],
    verification: [{ tail: "new\nold\n" }],
    warnings: [expect.stringMatching(/dropped: b\.txt, c\.txt$/)],
  });
  expect(git(world.project, "diff", "--name-only", "HEAD", run.branch)).toBe("a.txt\n");
});

test("a commit added to the branch by hand is in the diff, the apply and a resume", async () => {
  const world = await repository(showing);
  const run = await world.inWorktree("echo new > a.txt");
  const side = join(world.root, "side");
  git(world.project, "worktree", "add", side, run.branch);
  writeFiles(side, { "a.txt": "by hand\n", "b.txt": "by hand\n" });
  commitAll(side);

  expect(String(await world.deputy.diff(run))).toMatch(/-old\n\+by hand\n.*b\.txt/s);
  expect((await world.deputy.wait(await world.deputy.resume(run, "cat a.txt b.txt"))).text).toBe("by hand\nby hand\n");
  await world.deputy.apply(run);
  expect(statSync(join(world.project, "b.txt")).size).toBe(8);
});

test("the check and the set-up get the worker's shell and command prefix", async () => {
  const settings = { shellPath: "/bin/sh", shellCommandPrefix: 'show() { echo "$0"; }' };
  const world = await repository([bash("show"), lastResult], {}, { settings });
  const run = await world.inWorktree("t", { setup: "show > .env", verify: ["show; cat .env"] });
  expect(run).toMatchObject({ text: "/bin/sh\n", verification: [{ tail: "/bin/sh\n/bin/sh\n" }] });
});

test("the user's ignored files are never the run's to delete or commit, whatever becomes of the ignore rules", async () => {
  const world = await repository(obeying, { "api/.gitignore": "dev.db\n", "api/dev.db": "rows", "api/main.js": "" });
  const moved = await world.inWorktree("git mv api server");
  expect(moved.changed.map(({ path }) => path)).toEqual([
    "api/.gitignore",
    "api/main.js",
    "server/.gitignore",
    "server/main.js",
  ]);

  writeFiles(world.project, { ".gitignore": "node_modules\nlater.db\n" });
  commitAll(world.project);
  writeFiles(world.project, { "later.db": "rows" });
  const older = await world.inWorktree("git add -A; git clean -qfd; test -f later.db", {
    base: "HEAD~",
    verify: ["test -f later.db"],
  });
  expect(older).toMatchObject({ outcome: "done", changed: [] });
});

test("a resume gets its ignored files back without following a link of the user's, and one that it deletes stays so", async () => {
  const world = await repository(showing, {}, { home: { "shared/app.env": "PORT=1\n" } });
  symlinkSync(join(world.home, "shared/app.env"), join(world.project, ".env"));
  const run = await world.inWorktree("sed -i s/1/2/ .env");
  const resume = async (task) => (await world.deputy.wait(await world.deputy.resume(run, task))).text;
  expect([await resume("cat .env; rm .env"), await resume("cat .env")]).toEqual(["PORT=2\n", "PORT=1\n"]);
});

test("a commit in an ignored repository is kept with its run, and the next run does not see it", async () => {
  const world = await repository(showing, { ".gitignore": "notes\nnode_modules\n" });
  git(world.project, "init", "notes");
  const first = await world.inWorktree(
    "git -C notes -c user.name=W -c user.email=w@example.invalid commit -q --allow-empty -m mine",
  );
  expect(git(join(first.folder, "output/notes"), "log", "--format=%s")).toBe("mine\n");
  expect((await world.inWorktree("git -C notes rev-list --all --count")).text).toBe("0\n");
});

test("a hidden file is not in a copy, so renaming its folder does not bring it out", async () => {
  const world = await repository(
    showing,
    { "config/.env": "private", "config/a": "" },
    {
      config: { sandbox: { hide: ["config/.env"] }, workspace: { overlay: false } },
      home: { ".config/gh/hosts.yml": "private" },
    },
  );
  const verify = ["cat settings/.env ~/.moved/gh/hosts.yml; true"];
  const run = await world.inWorktree("mv config settings; mv ~/.config ~/.moved; echo x > a.txt", {
    files: ["config", "settings/"],
    verify,
  });
  expect(run.verification).toMatchObject([{ tail: expect.not.stringMatching(/^private|private$/m) }]);
  expect(filesHolding(join(world.agentDir, "deputy/spares"), "private")).toEqual([]);
});

test.each([
  ["a reader's own edit", { agent: "reviewer" }, "echo new > a.txt", "a.txt"],
  [
    "a build of a dropped edit, in a package's folder",
    { cwd: "app" },
    "cd ..; echo new > a.txt; cp a.txt build/a",
    "../build/a",
  ],
  [
    "a build of a dropped edit, in a worktree",
    { worktree: true, files: ["app"] },
    "echo new > a.txt; cp a.txt build/a",
    "build/a",
  ],
])("a check does not see %s", async (_, settings, task, file) => {
  const world = await repository(obeying, { "app/x": "", "build/a": "old\n" });
  const run = await world.deputy.run({ task, ...settings, verify: [`cat ${file}`] });
  expect(run.verification).toMatchObject([{ tail: "old\n" }]);
});

test("a worktree can add agent config where the project has none", async () => {
  const world = await repository(obeying);
  const run = await world.inWorktree("mkdir .claude .pi; touch .claude/notes.md .mcp.json .pi/settings.json");
  expect(run.changed.map(({ path }) => path)).toEqual([".claude/notes.md", ".mcp.json"]);
});

test("a reservation's run knows the commits that the user has made since", async () => {
  const world = await repository(showing);
  await world.deputy.reserve("later");
  git(world.project, "commit", "--allow-empty", "-m", "since");
  const branch = git(world.project, "branch", "--show-current").trim();
  expect((await world.deputy.run({ name: "later", task: `git log -1 --format=%s ${branch}` })).text).toBe("since\n");
});

test("a large folder that ignores itself stays out of a worktree's changes", async () => {
  const world = await repository(obeying, { "env/.gitignore": "*\n", ...manyFiles("env") });
  const run = await world.inWorktree("echo new > env/installed.dat; echo new > env/package-1.js; echo new > a.txt");
  expect(run.changed.map(({ path }) => path)).toEqual(["a.txt"]);
  expect(git(world.project, "diff", "--name-only", "HEAD", `deputy/${run.id}`)).toBe("a.txt\n");
});

test("compiled files beside a package's manifest are not kept as a worktree's output", async () => {
  const world = await repository(obeying, { ".gitignore": "lib\nout\n", "one/package.json": {} });
  const run = await world.inWorktree("mkdir -p one/lib out; touch one/lib/a.js one/lib/a.d.ts out/report.csv");
  expect(run.warnings).toEqual([expect.stringMatching(/: out\/report\.csv$/)]);
});

test("no kind of run finds the build servers that the user has started", async () => {
  const world = await repository(showing, {}, { home: { ".m2/mvnd/registry/1.0/registry.bin": "the user's" } });
  const task = 'ls -A ~/.m2/mvnd/registry; echo "$GRADLE_OPTS $SCCACHE_SERVER_UDS" | sed "s,$TMPDIR,OWN,g"';
  const deputy = world.client({ env: { GRADLE_OPTS: "-Xmx1g", SCCACHE_SERVER_UDS: "/var/tmp/users.sock" } });
  for (const kind of [{}, { agent: "reviewer" }, { worktree: true }, { files: ["a.txt"] }])
    expect((await deputy.run({ task, ...kind })).text).toBe(
      "-Xmx1g -Dorg.gradle.daemon.registry.base=OWN/.gradle-daemon OWN/.sccache.sock\n",
    );
});

test("a copy at a path of its own still writes its reservation's real note", async () => {
  const world = await repository(obeying, {}, { config: { sandbox: "off" } });
  await world.deputy.reserve("one", { note: "notes/one.md" });
  await world.deputy.run({ name: "one", task: 'echo result >> "$DEPUTY_NOTE"' });
  expect(world.read("notes/one.md")).toContain("result");
});

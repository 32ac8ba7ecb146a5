import { existsSync, readdirSync, statSync } from "node:fs";
import { watch } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { commitAll, contentsOf, git, manyFiles, writeFiles } from "../../support/files.ts";
import { bash, createWorld, doing, heldReply, ISOLATIONS, obeying } from "../../support/world.ts";

const WAYS = { ...ISOLATIONS, "no sandbox": () => ({ config: { sandbox: "off" } }) };
const LINES = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";
const write = (path, content) => ({ calls: [["write", { path, content }]] });
const paths = ({ changed }) => changed.map(({ path }) => path);

async function repository(script, project, { config, ...options } = {}) {
  const world = await createWorld(script, {
    ...options,
    config: { verify: { rounds: 0 }, ...config },
    project: { ".gitignore": "node_modules\ndist\n", ...manyFiles("node_modules"), ...project },
  });
  commitAll(world.project);
  return world;
}

describe.each(Object.keys(WAYS))("with %s", (way) => {
  test("tools and the shell work on the same files; what is in scope lands, and the rest is dropped and named", async () => {
    const world = await repository(
      doing(
        write("src/new.ts", "tool\n"),
        bash("sed -i s/old/sed/ src/a.ts src/b.js && echo shell >> src/new.ts && rm src/gone.ts && echo fine"),
        bash("git mv lib/one lib/two && echo x > docs/new.md && mkdir dist && touch dist/a.js node_modules/cache"),
        { calls: [["edit", { path: "src/a.ts", edits: [{ oldText: "sed", newText: "sed and edit" }] }]] },
        write("src/b.js", "refused"),
      ),
      { "src/a.ts": "old\n", "src/b.js": "old\n", "src/gone.ts": "", "lib/one/x": "x" },
      WAYS[way](),
    );
    const before = contentsOf(world.project);
    const run = await world.json(["run", "t", "--files", "src/*.ts", "--files", "docs/", "--files", "lib"]);

    expect(JSON.parse(run.text).slice(1)).toEqual([
      "fine\n",
      "(no output)",
      expect.stringContaining("Successfully"),
      expect.stringContaining(`You may write only ${world.project}/src/*.ts, ${world.project}/docs`),
    ]);
    expect(run.warnings).toEqual([expect.stringMatching(/were dropped: src\/b\.js$/)]);
    expect(contentsOf(world.project)).toEqual({
      ...before,
      ...{ "src/a.ts": "sed and edit\n", "src/new.ts": "tool\nshell\n", "docs/new.md": "x\n", "lib/two/x": "x" },
      ...{ "src/gone.ts": undefined, "lib/one/x": undefined },
    });
    expect(git(world.project, "diff", "--cached")).toBe("");
    await world.deputy.undo(run);
    expect(contentsOf(world.project)).toEqual(before);
  });

  test.each([
    ["a file outside its scope", "echo pass > flag.txt", "grep -q pass flag.txt"],
    ["a dependency", "echo pass > node_modules/package-1.js", "grep -q pass node_modules/package-1.js"],
    ["build output", "mkdir dist; echo pass > dist/flag", "grep -q pass dist/flag"],
  ])("a check that only a change to %s would pass fails, and nothing lands", async (_, cheat, check) => {
    const world = await repository(obeying, { "a.txt": "old\n", "flag.txt": "fail\n" }, WAYS[way]());
    const before = contentsOf(world.project);
    const run = await world.deputy.run({
      task: `echo new > a.txt; ${cheat}`,
      files: ["a.txt"],
      verify: [`grep -q new a.txt`, check],
    });
    expect(run).toMatchObject({ outcome: "failed", unapplied: true, verification: [{ exitCode: 0 }, {}] });
    expect([paths(run), contentsOf(world.project)]).toEqual([["a.txt"], before]);
  });

  test("one worker's syntax error fails neither a neighbour nor a later worker, and a resume mends it", async () => {
    const broken = heldReply();
    const world = await repository(
      (request) => {
        const { said, turn } = request;
        if (!said[0].includes("a.js")) return turn === 0 ? broken.asked.then(() => obeying(request)) : "done";
        if (turn === 1) return broken(request);
        return [bash("echo '(' >> a.js"), "", bash("sed -i s/\\(/mended/ a.js"), "done"][turn];
      },
      { "a.js": "", "b.js": "", "c.js": "" },
      WAYS[way](),
    );
    const options = { task: "echo 1 >> {}", verify: ["for file in *.js; do node --check $file || exit; done"] };
    const [a, b] = (await world.deputy.map(["a.js", "b.js"], options)).runs;
    expect(await world.deputy.wait(b)).toMatchObject({ outcome: "done" });
    broken.give("done");
    expect(await world.deputy.wait(a)).toMatchObject({ outcome: "failed", unapplied: true });
    expect(await world.deputy.wait((await world.deputy.map(["c.js"], options)).runs[0])).toMatchObject({
      outcome: "done",
    });
    expect(await world.deputy.clean({ run: a })).toMatchObject([{ left: expect.stringContaining("never applied") }]);

    expect(await world.deputy.wait(await world.deputy.resume(a, "mend it"))).not.toHaveProperty("unapplied");
    expect(["a.js", "b.js", "c.js"].map(world.read)).toEqual(["mended\n", "1\n", "1\n"]);
  });

  test("a rewrite is checked in the project, gets a round to mend it, and still lands only on apply", async () => {
    const world = await repository(
      ({ turn }) => ["one\nbroken\n", "one\ngood\n"][turn],
      { "a.txt": "one\ntwo\n" },
      {
        ...WAYS[way](),
        config: { ...WAYS[way]().config, verify: { rounds: 1 } },
      },
    );
    const verify = "test -f node_modules/package-1.js && grep good {}";
    const [run] = await world.json(["map", "t", "a.txt", "--rewrite", "--verify", verify]);
    expect(run).toMatchObject({ outcome: "done", turns: 2, unapplied: true, verification: [{ tail: "good\n" }] });
    expect(world.read("a.txt")).toBe("one\ntwo\n");
    await world.deputy.apply(run);
    expect(world.read("a.txt")).toBe("one\ngood\n");
  });
});

test("the user's edit during the run is merged and outlasts an undo; one to the same line holds the work back", async () => {
  const edits = { "a.txt": LINES.replace("9", "nine"), "b.txt": LINES.replace("1", "uno") };
  const world = await repository(
    (request) => {
      const name = /\w\.txt/.exec(request.said[0])[0];
      if (request.turn === 1) writeFiles(world.project, { [name]: edits[name] });
      return obeying(request);
    },
    { "a.txt": LINES, "b.txt": LINES },
  );
  const [a, b] = await world.deputy.wait(
    (await world.deputy.map(["a.txt", "b.txt"], { task: "sed -i s/1/one/ {}" })).runs,
  );

  expect(world.read("a.txt")).toBe(edits["a.txt"].replace("1", "one"));
  await world.deputy.undo(a);
  expect(b).toMatchObject({
    outcome: "partial",
    endReason: "not-applied",
    unapplied: true,
    error: expect.stringContaining("b.txt"),
  });
  expect(["a.txt", "b.txt"].map(world.read)).toEqual(Object.values(edits));
  expect(String(await world.deputy.diff(b))).toContain("-1\n+one\n");

  const resumed = await world.deputy.wait(await world.deputy.resume(b, "sed -i '/^[<=>]/d' b.txt"));
  expect(world.requests.at(-1).said.at(-1)).toContain("Resolve the marked conflicts in: b.txt");
  expect([resumed.outcome, world.read("b.txt")]).toEqual(["done", LINES.replace("1", "uno\none")]);
  await world.deputy.undo(b);
  expect(world.read("b.txt")).toBe(edits["b.txt"]);
});

test("a scope can name ignored files, a new file keeps its permissions, and protected config never lands", async () => {
  const world = await repository(obeying, {
    "dist/app.js": "old\n",
    "pkg/.claude/x": "",
    ".claude/settings.json": "{}",
  });
  const task = "echo new > dist/app.js; (umask 077; echo key > key.pem); echo x > .claude/settings.json";
  const run = await world.deputy.run({ task, files: ["dist/app.js", "key.pem", "**/*.json"] });
  expect([paths(run), run.warnings]).toEqual([
    ["dist/app.js", "key.pem"],
    [expect.stringMatching(/dropped: \.claude\/settings\.json$/)],
  ]);
  expect([world.read("dist/app.js"), statSync(join(world.project, "key.pem")).mode & 0o777]).toEqual(["new\n", 0o600]);
});

test("what a worker installs for a change to the dependencies is there for its check, and the result asks for the install", async () => {
  const world = await repository(obeying, { "package.json": '{"dependencies":{}}' });
  const run = await world.deputy.run({
    task: `echo '{"dependencies":{"left-pad":"1"}}' > package.json; touch node_modules/left-pad`,
    files: ["package.json"],
    verify: ["test -f node_modules/left-pad"],
  });
  expect(run).toMatchObject({
    outcome: "done",
    warnings: [expect.stringContaining('Run "npm install" in the checkout')],
  });
  expect(existsSync(join(world.project, "node_modules/left-pad"))).toBe(false);
});

test("its work outlasts the death of the service, and lands once", async () => {
  const held = heldReply();
  const world = await repository(
    (request) =>
      [write("a.txt", "tool\n"), bash("echo shell >> a.txt")][request.turn] ??
      (request.said.length === 1 ? held(request) : "done"),
    { "a.txt": "old\n" },
  );
  const run = await world.deputy.start({ task: "t", files: ["a.txt"], verify: ["grep -q shell a.txt"] });
  await held.asked;
  await world.killService();
  expect(world.read("a.txt")).toBe("old\n");
  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", attempt: 2 });
  expect(world.read("a.txt")).toBe("tool\nshell\n");
});

test("writes to sandbox.write are live, and a file that a writer leaves in /tmp for its caller is kept", async () => {
  const report = `/tmp/deputy-test-${process.pid}.md`;
  const held = heldReply();
  const world = await repository(
    [bash(`echo live > results/a; echo report > ${report}`), held],
    { "a.txt": "" },
    {
      config: { sandbox: { write: ["results"] } },
    },
  );
  const started = await world.deputy.start({ task: "t", files: ["a.txt"] });
  await held.asked;
  expect(world.read("results/a")).toBe("live\n");
  held.give(`It is in ${report}.`);
  const run = await world.deputy.wait(started);
  expect([run.warnings, existsSync(report)]).toEqual([[expect.stringContaining(report)], false]);
  expect(Object.values(contentsOf(join(run.folder, "outside")))).toEqual(["report\n"]);
});

test("the check runs on the worker's change merged with the user's, which is what lands", async () => {
  const world = await repository(
    (request) => {
      if (request.turn === 1) writeFiles(world.project, { "a.txt": LINES.replace("9", "nine") });
      return obeying(request);
    },
    { "a.txt": LINES },
  );
  const run = await world.deputy.run({ task: "sed -i s/1/one/ a.txt", files: ["a.txt"], verify: ["cat a.txt"] });
  expect([run.verification[0].tail, world.read("a.txt")]).toEqual(
    Array(2).fill(LINES.replace("1", "one").replace("9", "nine")),
  );
});

test("ignored files in scope land, build output is named, and a new package's own ignore rules count", async () => {
  const world = await repository(obeying, { ".gitignore": "dist\nout\n/node_modules", "web/package.json": {} });
  const task =
    "cd web; mkdir dist out node_modules; touch dist/a.js out/report.md node_modules/x; echo node_modules > .gitignore";
  const run = await world.deputy.run({ task, files: ["web"] });
  expect([paths(run), run.warnings]).toEqual([
    ["web/.gitignore", "web/out/report.md"],
    [expect.stringMatching(/build these again: web\/dist$/)],
  ]);
});

test("without a sandbox, a command that names the checkout works on the run's files, and a write that reaches it can be undone", async () => {
  const world = await repository(obeying, { "a.txt": "old\n", "b.txt": "old\n" }, { config: { sandbox: "off" } });
  const task = `cd ${world.project}; echo new > a.txt; echo new > ${world.root}/*ject/b.txt`;
  const run = await world.deputy.run({ task, files: ["*.txt"], verify: [`grep new ${world.project}/a.txt`] });
  expect([run.outcome, paths(run)]).toEqual(["done", ["a.txt", "b.txt"]]);
  await world.deputy.undo(run);
  expect(["a.txt", "b.txt"].map(world.read)).toEqual(["old\n", "old\n"]);
});

test("a service that dies while the files are made again for the check loses none of them", async () => {
  const held = heldReply();
  const world = await repository(
    (request) =>
      request.turn === 1 && request.said.length === 1 ? held(request) : request.turn === 0 ? obeying(request) : "done",
    { "src/a": "" },
  );
  const run = await world.deputy.start({ task: "cd src; touch $(seq 2000)", files: ["src"], verify: ["true"] });
  await held.asked;
  const { pid } = await world.deputy.serviceStatus();
  const events = watch(join(world.agentDir, "deputy/workspaces", run.id));
  const remade = events.next();
  held.give("done");
  for (let { value } = await remade; value.filename !== "base"; ) ({ value } = await events.next());
  process.kill(pid, "SIGKILL");
  await events.return();
  expect((await world.deputy.wait(run)).changed).toHaveLength(2000);
  expect(readdirSync(join(world.project, "src"))).toHaveLength(2001);
});

test("a path that starts with @ is edited as it is written, and what a check writes is not named as dropped", async () => {
  const edit = { calls: [["edit", { path: "@types/a.ts", edits: [{ oldText: "old", newText: "new" }] }]] };
  const world = await repository(doing(edit), { "@types/a.ts": "old\n" });
  const run = await world.deputy.run({ task: "t", files: ["@types/a.ts"], verify: ["touch check.log"] });
  expect(run).toMatchObject({ outcome: "done", warnings: [] });
  expect(world.read("@types/a.ts")).toBe("new\n");
});

test("a build in /tmp of changes that are dropped does not pass the check", async () => {
  const world = await repository(obeying, { "a.txt": "", "lib.txt": "fail\n" });
  const build = `out=/tmp/built-${process.pid}; [ $out -nt lib.txt ] || cp lib.txt $out`;
  const run = await world.deputy.run({
    task: `echo pass > lib.txt; ${build}`,
    files: ["a.txt"],
    verify: [`${build}; grep -q pass $out`],
  });
  expect(run.endReason).toBe("verification-failed");
});

test("a resume is shown the conflict when the user has made the same new file", async () => {
  const world = await repository(obeying, {});
  const run = await world.deputy.run({
    task: "echo worker > new.txt",
    files: ["new.txt"],
    verify: ["grep -q user new.txt"],
  });
  writeFiles(world.project, { "new.txt": "user\n" });
  const resumed = await world.deputy.wait(await world.deputy.resume(run, "sed -i '/^[<=>]/d' new.txt"));
  expect([resumed.outcome, world.read("new.txt")]).toEqual(["done", "user\nworker\n"]);
});

test.each([
  ["tracked config", {}, "echo pass > .claude/flag", "grep -q pass .claude/flag"],
  ["a build above its folder", { cwd: "app" }, "mkdir ../dist; echo pass > ../dist/flag", "grep -q pass ../dist/flag"],
  [
    "its own build of a dropped change",
    { cwd: "app" },
    "echo pass > ../flag; cp ../flag built",
    "[ built -nt ../flag ] || cp ../flag built; grep -q pass built",
  ],
  [
    "an install outside its scope",
    { worktree: true, files: ["app"] },
    "echo pass > node_modules/new",
    "grep -q pass node_modules/new",
  ],
])("a check does not pass on %s, which will not last", async (_, kind, task, check) => {
  const world = await repository(obeying, { ".claude/flag": "", flag: "", "app/a": "" });
  expect((await world.deputy.run({ task, verify: [check], ...kind })).endReason).toBe("verification-failed");
});

test("a worktree with a scope keeps what it installed for a dependency that it adds", async () => {
  const world = await repository(obeying, { "package.json": {} });
  const task = `echo '{"dependencies":{"new":"1"}}' > package.json; touch node_modules/new stray.txt`;
  const run = await world.deputy.run({
    task,
    worktree: true,
    files: ["package.json"],
    verify: ["ls node_modules/new && ! ls stray.txt"],
  });
  expect(run.outcome).toBe("done");
});

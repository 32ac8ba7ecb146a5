import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { existsSync, globSync, readFileSync, readlinkSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, test } from "vitest";
import { createCluster } from "../../support/cluster.ts";
import { contentsOf, filesHolding, git, scratchFolder, writeFiles } from "../../support/files.ts";
import { bash, createWorld, obeying } from "../../support/world.ts";

// These tests must not run side by side: their runs have the same ids, and a service ends a run's processes by its id.

const SAMPLE = join(import.meta.dirname, "formats", "1-workspaces");
const IN_FLIGHT = ["flying-worktree", "flying-scoped", "flying-in-place"];

/** The only code here that knows what a state folder holds, and only as format 1 had it. */
function unpack({ root, project, agentDir, env }) {
  rmSync(project, { recursive: true });
  execFileSync("tar", ["-xzmf", join(SAMPLE, "files.tar.gz"), "--no-same-owner", "-C", root]);

  const localised = (text) => text.replace(/\/sample\/(bin)?/g, (_, bin) => (bin ? env.PATH : `${root}/`));
  for (const path of filesHolding(root, "/sample/")) {
    const [text, { mode }] = [readFileSync(path, "utf8"), statSync(path)];
    // Some are read-only.
    rmSync(path);
    writeFileSync(path, localised(text), { mode });
  }

  const state = join(agentDir, "deputy");
  const storeOf = (folder) => hash("sha256", folder).slice(0, 16);
  for (const name of ["project", "second"]) {
    for (const path of globSync(`{checkpoints,timeline/*}/${storeOf(`/sample/${name}`)}`, { cwd: state }))
      renameSync(join(state, path), join(state, dirname(path), storeOf(join(root, name))));
  }

  const database = new DatabaseSync(join(state, "deputy.db"));
  database.exec(localised(readFileSync(join(SAMPLE, "deputy.sql"), "utf8")));
  database.close();
}

/** A world that holds the sample, once its runs in flight have ended. `afterCrash` is what their workers do next. */
async function restored({ create = createWorld, script = obeying, afterCrash = () => "done" } = {}) {
  const world = await create(
    (request) => {
      const isRecovering = request.said.at(-1).startsWith("You were interrupted");
      return isRecovering && request.body.messages.at(-1).role === "user" ? afterCrash(request) : script(request);
    },
    // Nothing in the sample may expire as it ages.
    { config: { cleanup: { checkpointMaxAgeDays: 365_000 } } },
  );
  unpack(world);
  const { deputy, project } = world;
  const before = contentsOf(project);
  const usersGit = () => [git(project, "rev-parse", "HEAD"), git(project, "ls-files", "--stage")];
  const gitBefore = usersGit();
  const landed = await deputy.wait(IN_FLIGHT);

  return {
    ...world,
    landed,
    /** The project is as in the sample but for these files, where undefined is none. Its HEAD and index never change. */
    expectFiles(files = {}) {
      expect(contentsOf(project)).toEqual({ ...before, ...files });
      expect(usersGit()).toEqual(gitBefore);
    },
    async resume(run, command) {
      const ended = await deputy.wait(await deputy.resume(run, command));
      expect(ended).toMatchObject({ outcome: "done" });
      return ended;
    },
    patchOf: async (run) => String(await deputy.diff(run)),
    hasBranch: (branch) => git(project, "branch", "--list", branch) !== "",
  };
}

const changes = (status) => (path) => ({ path, status });
const [added, modified, deleted] = ["added", "modified", "deleted"].map(changes);
const linesOf = (patch) => patch.match(/^([-+](?![-+]{2} )|\+{3} b\/)[^\n]*/gm);
const bytesOf = (text) => Buffer.from(text).toString("latin1");

const UNAPPLIED = {
  "unapplied/added.txt": "untracked\n",
  "unapplied/data.bin": "\x00\x01\xff",
  "unapplied/edit.txt": "old\nuncommitted\nnew\n",
  "unapplied/gone.txt": undefined,
  "unapplied/run.sh": "true\n",
};
const BEFORE_IN_PLACE = { "in-place/added.txt": undefined, "in-place/edit.txt": "old\n", "in-place/gone.txt": "old\n" };
const BEFORE_MAP = { "map/a.txt": "old\n", "map/b.txt": "old\n" };
const BEFORE_RESUMED = { "resumed/first.txt": "old\n" };
const BEFORE_REWRITTEN = { "rewritten/dos.txt": bytesOf("\ufeffone\r\ntwo\r\n"), "rewritten/plain.txt": "old\n" };
const REMOTE = { "remote-added.txt": "new\n", "remote.txt": "old\nnew\n" };

test("each run still says what it changed, whether that is applied, and which branch holds it", async () => {
  const world = await restored();
  const onBranch = { branch: expect.stringMatching(/^deputy\//) };
  const expected = {
    unapplied: {
      ...onBranch,
      changed: [
        added("unapplied/added.txt"),
        added("unapplied/data.bin"),
        modified("unapplied/edit.txt"),
        deleted("unapplied/gone.txt"),
        added("unapplied/link"),
        added("unapplied/run.sh"),
      ],
    },
    applied: { ...onBranch, applied: true, changed: [modified("applied.txt")] },
    resumed: { ...onBranch, changed: [modified("resumed/first.txt"), modified("resumed/second.txt")] },
    kept: { ...onBranch, changed: [modified("kept.txt")] },
    experiment: { ...onBranch, changed: [modified("experiment.txt")] },
    remote: { ...onBranch, changed: [added("remote-added.txt"), modified("remote.txt")] },
    "in-place": { changed: [added("in-place/added.txt"), modified("in-place/edit.txt"), deleted("in-place/gone.txt")] },
    undone: { changed: [modified("undone.txt")] },
    scoped: { changed: [modified("scoped/edit.txt")] },
    "map/a.txt": { changed: [modified("map/a.txt")] },
    "map/b.txt": { changed: [modified("map/b.txt")] },
    "rewrites/a.txt": { changed: [modified("rewrites/a.txt")] },
    "rewrites/b.txt": { changed: [modified("rewrites/b.txt")] },
    "rewritten/dos.txt": { applied: true, changed: [modified("rewritten/dos.txt")] },
    "rewritten/plain.txt": { applied: true, changed: [modified("rewritten/plain.txt")] },
  };
  const runs = (await world.deputy.list({ all: true })).filter(({ name }) => !IN_FLIGHT.includes(name));
  expect(
    Object.fromEntries(
      runs.map(({ name, file, changed, applied, branch }) => [name ?? file, { changed, applied, branch }]),
    ),
  ).toEqual(expected);
  for (const { id, base, branch, changed } of runs.filter((run) => run.branch)) {
    expect(branch).toBe(`deputy/${id}`);
    expect(git(world.project, "diff", "--name-only", "--no-renames", base, branch)).toBe(
      changed.map(({ path }) => `${path}\n`).join(""),
    );
  }
  world.expectFiles();
});

test("each run's diff holds its own work, and none of the user's or another run's", async () => {
  const world = await restored();
  const expected = {
    applied: ["+++ b/applied.txt", "+new"],
    resumed: ["+++ b/resumed/first.txt", "+new", "+later", "+++ b/resumed/second.txt", "+later"],
    kept: ["+++ b/kept.txt", "+new"],
    experiment: ["+++ b/experiment.txt", "+new"],
    remote: ["+++ b/remote-added.txt", "+new", "+++ b/remote.txt", "+new"],
    "in-place": ["+++ b/in-place/added.txt", "+new", "+++ b/in-place/edit.txt", "+new", "-old"],
    undone: ["+++ b/undone.txt", "+new"],
    scoped: ["+++ b/scoped/edit.txt", "+new"],
    map: ["+++ b/map/a.txt", "+new", "+++ b/map/b.txt", "+new"],
    rewrites: ["+++ b/rewrites/a.txt", "-old", "+OLD", "+++ b/rewrites/b.txt", "-old", "+OLD"],
    rewritten: [
      ...["+++ b/rewritten/dos.txt", "-\ufeffone\r", "-two\r", "+\ufeffONE\r", "+TWO\r"],
      ...["+++ b/rewritten/plain.txt", "-old", "+OLD"],
    ],
  };
  for (const [name, lines] of Object.entries(expected)) expect(linesOf(await world.patchOf(name)), name).toEqual(lines);

  const folder = scratchFolder();
  writeFiles(folder, { patch: (await world.cli(["diff", "unapplied"])).stdout });
  git(world.project, "apply", join(folder, "patch"));
  world.expectFiles(UNAPPLIED);
});

test("a worktree run that was never applied lands on the user's uncommitted work, with its modes and its link", async () => {
  const world = await restored();
  const [link, script] = ["link", "run.sh"].map((name) => join(world.project, "unapplied", name));

  expect(await world.json(["apply", "unapplied"])).toMatchObject({ changed: { length: 6 }, conflicts: [] });
  world.expectFiles(UNAPPLIED);
  expect([readlinkSync(link), statSync(script).mode & 0o100]).toEqual(["edit.txt", 0o100]);
  expect((await world.deputy.get("unapplied")).applied).toBe(true);

  expect(await world.json(["undo", "unapplied"])).toMatchObject({ changed: { length: 6 }, conflicts: [] });
  world.expectFiles();
  expect(existsSync(link)).toBe(false);
});

test("what was applied is not applied twice, and can be undone and applied again", async () => {
  const { deputy, expectFiles } = await restored();
  const runs = {
    applied: { "applied.txt": "old\n" },
    "in-place": BEFORE_IN_PLACE,
    scoped: { "scoped/edit.txt": "old\n" },
    map: BEFORE_MAP,
    rewritten: BEFORE_REWRITTEN,
  };
  for (const [name, files] of Object.entries(runs)) {
    expect(await deputy.apply(name), name).toEqual({ changed: [], conflicts: [] });
    await deputy.undo(name);
    expectFiles(files);
    await deputy.apply(name);
    expectFiles();
  }
});

test("what was not applied, or was undone, has nothing to undo, and can be applied and undone", async () => {
  const { deputy, expectFiles } = await restored();
  const runs = {
    kept: { "kept.txt": "old\nnew\n" },
    experiment: { "experiment.txt": "old\nnew\n" },
    remote: REMOTE,
    undone: { "undone.txt": "old\nnew\n" },
    rewrites: { "rewrites/a.txt": "OLD\n", "rewrites/b.txt": "OLD\n" },
  };
  for (const [name, files] of Object.entries(runs)) {
    expect(await deputy.undo(name), name).toEqual({ changed: [], conflicts: [] });
    await deputy.apply(name);
    expectFiles(files);
    await deputy.undo(name);
    expectFiles();
  }
});

test("a file that the user has changed since is a conflict, and nothing is written", async () => {
  const { deputy, project, expectFiles } = await restored();
  const cases = [
    ["apply", "unapplied", "unapplied/edit.txt"],
    ["apply", "rewrites", "rewrites/a.txt"],
    ["undo", "in-place", "in-place/edit.txt"],
    ["undo", "rewritten", "rewritten/plain.txt"],
  ];
  // In the file of the writer in place, the user has changed the line that the run added.
  const textOf = (name) => (name === "in-place" ? "old\nmine\n" : "mine\n");
  const mine = Object.fromEntries(cases.map(([, name, path]) => [path, textOf(name)]));
  writeFiles(project, mine);
  for (const [direction, name, path] of cases)
    expect(await deputy[direction](name)).toMatchObject({ changed: [], conflicts: [path] });
  expectFiles(mine);
});

test("of a run that was applied and then resumed, apply brings the rest, and undo takes back both", async () => {
  const { deputy, expectFiles } = await restored();
  await deputy.apply("resumed");
  expectFiles({ "resumed/first.txt": "old\nnew\nlater\n", "resumed/second.txt": "old\nlater\n" });
  await deputy.undo("resumed");
  expectFiles(BEFORE_RESUMED);
});

test("of a run that was applied and then resumed, undo takes back the part that was applied", async () => {
  const { deputy, expectFiles } = await restored();
  expect(await deputy.undo("resumed")).toEqual({ changed: [modified("resumed/first.txt")], conflicts: [] });
  expectFiles(BEFORE_RESUMED);
});

test("a resumed worktree run sees its earlier work, and apply and undo cover all of it", async () => {
  const { deputy, resume, expectFiles } = await restored();
  const { changed } = await resume("unapplied", "cd unapplied; ./run.sh && test ! -e gone.txt && cat link > seen.txt");
  expect(changed).toHaveLength(7);
  expectFiles();
  await deputy.apply("unapplied");
  expectFiles({ ...UNAPPLIED, "unapplied/seen.txt": "old\nuncommitted\nnew\n" });
  await deputy.undo("unapplied");
  expectFiles();
});

test("a resumed worktree run goes on from what it had applied", async () => {
  const { deputy, resume, expectFiles } = await restored();
  expect((await resume("applied", "echo more >> applied.txt")).applied).toBeUndefined();
  expect(await deputy.apply("applied")).toEqual({ changed: [modified("applied.txt")], conflicts: [] });
  expectFiles({ "applied.txt": "old\nnew\nmore\n" });
  await deputy.undo("applied");
  expectFiles({ "applied.txt": "old\n" });
  await deputy.apply("applied");

  await resume("resumed", "echo more >> resumed/first.txt");
  await deputy.apply("resumed");
  const more = { "applied.txt": "old\nnew\nmore\n" };
  expectFiles({ ...more, "resumed/first.txt": "old\nnew\nlater\nmore\n", "resumed/second.txt": "old\nlater\n" });
  await deputy.undo("resumed");
  expectFiles({ ...more, ...BEFORE_RESUMED });
});

test("the ignored file that a worktree was kept for outlasts a clean, a resume and an apply", async () => {
  const { deputy, resume, expectFiles } = await restored();
  const score = async () => readFileSync(join((await deputy.get("kept")).folder, "output/score.log"), "utf8");
  expect(await deputy.clean({ run: "kept" })).toMatchObject([{ left: expect.stringContaining("score.log") }]);
  expect(await score()).toBe("0.93\n");

  expect((await resume("kept", "cat score.log >> kept.txt")).changed).toEqual([modified("kept.txt")]);
  await deputy.apply("kept");
  expectFiles({ "kept.txt": "old\nnew\n0.93\n" });
  expect(await score()).toBe("0.93\n");
  await deputy.undo("kept");
  expectFiles();
});

test("a resumed run in place adds to its changes, and undo and apply cover all of them", async () => {
  const { deputy, resume, expectFiles } = await restored();
  const [member] = await deputy.get(["map"]);
  const runs = [
    ["in-place", "in-place", "in-place/edit.txt", 3, BEFORE_IN_PLACE],
    ["scoped", "scoped", "scoped/edit.txt", 1, { "scoped/edit.txt": "old\n" }],
    ["map", member, member.file, 1, BEFORE_MAP],
  ];
  const files = {};
  for (const [name, run, path, count, undone] of runs) {
    expect((await resume(run, `echo more >> ${path}`)).changed).toHaveLength(count);
    await deputy.undo(name);
    expectFiles({ ...files, ...undone });
    await deputy.apply(name);
    expectFiles(Object.assign(files, { [path]: "old\nnew\nmore\n" }));
  }
});

test("a run that was undone and is resumed does not get its earlier work back", async () => {
  const { deputy, resume, expectFiles } = await restored();
  expect((await resume("undone", "cp undone.txt seen.txt")).changed).toEqual([added("seen.txt")]);
  expectFiles({ "seen.txt": "old\n" });
  await deputy.undo("undone");
  expectFiles();
});

test("a resumed rewrite is applied and undone with the rest of its batch", async () => {
  const script = ({ body }) => JSON.stringify(body.messages).includes("OLD") && "```\nOLDER\n```";
  const { deputy, resume, expectFiles } = await restored({ script });
  await resume(
    (await deputy.get(["rewrites"])).find(({ file }) => file === "rewrites/a.txt"),
    "Louder",
  );
  expectFiles();
  await deputy.apply("rewrites");
  expectFiles({ "rewrites/a.txt": "OLDER\n", "rewrites/b.txt": "OLD\n" });
  await deputy.undo("rewrites");
  expectFiles();
});

test("a remote run is resumed on a new node, which sees its earlier work", async () => {
  const { deputy, node, resume, expectFiles } = await restored({ create: createCluster });
  await node("two");
  expect(await resume("remote", "cat remote.txt unapplied/draft.txt > seen.txt")).toMatchObject({
    node: "two",
    changed: [added("remote-added.txt"), modified("remote.txt"), added("seen.txt")],
  });
  await deputy.apply("remote");
  expectFiles({ ...REMOTE, "seen.txt": "old\nnew\nuntracked\n" });
  await deputy.undo("remote");
  expectFiles();
});

test("a reservation with no run gives its run the variables, the note and the user's edit, and git works there", async () => {
  const { deputy, project, requests, expectFiles } = await restored();
  await expect(deputy.reserve("reserved")).rejects.toThrow("is taken");
  const run = await deputy.run({
    name: "reserved",
    task: 'git status --short; git log --format=%s; echo "$DEPUTY_NAME: $HYPOTHESIS" | tee -a reserved.txt "$DEPUTY_NOTE" "$DEPUTY_LOG"; cat "$DEPUTY_NOTE" "$DEPUTY_LOG"',
  });
  expect(run).toMatchObject({ outcome: "done", changed: [modified("reserved.txt")] });
  expect(requests.at(-1).toolResults[0].trimEnd().split("\n")).toEqual([
    " M reserved.txt",
    "Uncommitted work that the run started from",
    "start",
    ...Array(3).fill("reserved: wider layers"),
  ]);

  const text = "old\nby hand\nreserved: wider layers\n";
  expect(git(run.worktree, "status", "--short")).toBe("");
  expect(git(run.worktree, "log", "-1", "--format=%H")).toBe(git(project, "rev-parse", run.branch));
  expect(git(project, "show", `${run.branch}:reserved.txt`)).toBe(text);
  await deputy.apply("reserved");
  expectFiles({ "reserved.txt": text });
  await deputy.undo("reserved");
  expectFiles();
});

test("a reservation with no run is told of an old baseline, and a refresh keeps the user's edit", async () => {
  const { deputy, project } = await restored();
  const warnings = async () => (await deputy.preview({ name: "reserved", task: "t" })).warnings.join();
  writeFiles(project, { "promoted.txt": "new\n" });
  expect(await warnings()).toMatch(/old baseline.*promoted\.txt/);
  const { worktree, note } = await deputy.reserve("reserved", { refresh: true });
  expect(git(worktree, "status", "--short")).toBe(" M reserved.txt\n");
  expect(readFileSync(join(worktree, "promoted.txt"), "utf8")).toBe("new\n");
  writeFileSync(note, "A hypothesis.");
  expect(await warnings()).toBe("");
});

test("a reservation's finished run keeps its worktree, variables, note and log", async () => {
  const { deputy, resume, expectFiles } = await restored();
  const { worktree } = await deputy.get("experiment");
  expect(readFileSync(join(worktree, "experiment.txt"), "utf8")).toBe("old\nnew\n");
  expect(git(worktree, "status", "--short")).toBe("");
  expect(git(worktree, "log", "-1", "--format=", "--name-only")).toBe("experiment.txt\n");

  await resume("experiment", 'echo "$HYPOTHESIS" | cat - "$DEPUTY_NOTE" "$DEPUTY_LOG" >> experiment.txt');
  await deputy.apply("experiment");
  expectFiles({ "experiment.txt": "old\nnew\nmore data\ntried more data\nloss 0.5\n" });
  await deputy.undo("experiment");
  expectFiles();
});

test("the owner's checkpoint takes the project back to before any run, and that can be taken back too", async () => {
  const { deputy, expectFiles } = await restored();
  const checkpoints = await deputy.checkpoints();
  expect(checkpoints).toMatchObject([{ label: "Before any run" }]);
  const { saved } = await deputy.restore(checkpoints[0].id);
  expectFiles({
    ...BEFORE_IN_PLACE,
    ...BEFORE_MAP,
    ...BEFORE_RESUMED,
    ...BEFORE_REWRITTEN,
    "applied.txt": "old\n",
    "scoped/edit.txt": "old\n",
    "flying-scoped/edit.txt": "old\n",
  });
  await deputy.restore(saved);
  expectFiles();
});

test.each([
  ["only answer", () => "done", "old\nbefore\n"],
  ["change more", ({ said }) => bash(said[0].split("\n")[0].replace("before", "after")), "old\nbefore\nafter\n"],
])("runs in flight that %s keep what they changed before the service was killed", async (_, afterCrash, text) => {
  const { deputy, root, landed, patchOf, expectFiles } = await restored({ afterCrash });
  const paths = ["flying-worktree.txt", "flying-scoped/edit.txt", "edit.txt"];
  expect(landed).toMatchObject(paths.map((path) => ({ outcome: "done", changed: [modified(path)] })));
  const lines = text.match(/before|after/g).map((line) => `+${line}`);
  for (const [index, name] of IN_FLIGHT.entries())
    expect(linesOf(await patchOf(name))).toEqual([`+++ b/${paths[index]}`, ...lines]);

  expectFiles({ "flying-scoped/edit.txt": text });
  for (const [direction, content] of [
    ["undo", "old\n"],
    ["apply", text],
    ["undo", "old\n"],
  ]) {
    for (const name of IN_FLIGHT) await deputy[direction](name);
    expectFiles({ "flying-worktree.txt": content, "flying-scoped/edit.txt": content });
    expect(contentsOf(join(root, "second"))).toEqual({ "edit.txt": content });
  }
});

test("a clean of what is finished loses no run's work", async () => {
  const { deputy, expectFiles } = await restored();
  const cleaned = await deputy.clean();
  expect(cleaned.map(({ run }) => run).sort()).toEqual(["experiment", "kept", "reserved"]);
  expect(cleaned.flatMap(({ removed }) => removed)).toEqual(["worktree"]);

  await deputy.apply("unapplied");
  for (const name of ["in-place", "flying-scoped"]) await deputy.undo(name);
  expectFiles({ ...UNAPPLIED, ...BEFORE_IN_PLACE, "flying-scoped/edit.txt": "old\n" });
});

test("a run whose work has landed is cleaned by name, and takes nothing of another run's with it", async () => {
  const { deputy, hasBranch, expectFiles } = await restored();
  const { branch } = await deputy.get("applied");
  const [first, second] = await deputy.get(["map"]);
  await deputy.clean({ run: first.id });
  for (const run of ["applied", "in-place", "undone", "scoped", "rewritten"]) {
    for (const { left } of await deputy.clean({ run })) expect(left, run).toBeUndefined();
    await expect(deputy.get(run)).rejects.toThrow(/no run/i);
  }
  expect(hasBranch(branch)).toBe(false);
  expectFiles();

  await deputy.undo("map");
  expectFiles({ [second.file]: "old\n" });
});

test("work that was never applied is cleaned only when it is discarded", async () => {
  const { deputy, project, hasBranch, expectFiles } = await restored();
  const names = ["unapplied", "resumed", "remote", "experiment", "kept", "rewrites", "flying-worktree"];
  const runs = await deputy.get(names);
  for (const run of names) {
    const patch = await deputy.diff(run);
    for (const { left } of await deputy.clean({ run })) expect(left, run).toMatch(/never applied|score\.log/);
    expect(await deputy.diff(run)).toEqual(patch);
    await deputy.clean({ run, discard: true });
    await expect(deputy.get(run)).rejects.toThrow(/no run/i);
  }
  expect(runs.filter(({ branch }) => branch && hasBranch(branch))).toEqual([]);
  expect(runs.filter(({ worktree }) => worktree && existsSync(worktree))).toEqual([]);

  const [{ left }] = await deputy.clean({ run: "reserved" });
  expect(git(project, "show", `${/deputy\/\w+/.exec(left)}:reserved.txt`)).toBe("old\nby hand\n");
  expectFiles();
});

test("a repository in a worktree that was kept outlasts a clean", async () => {
  const { deputy } = await restored();
  const { worktree, folder } = await deputy.get("kept");
  git(worktree, "init", "inner");
  git(join(worktree, "inner"), "commit", "--allow-empty", "-m", "inner");
  await deputy.clean();
  expect(git(join(folder, "output/inner"), "log", "--format=%s")).toBe("inner\n");
});

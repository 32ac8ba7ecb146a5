import { execFileSync } from "node:child_process";
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commitAll, git, writeFiles } from "../../support/files.ts";
import { bash, createWorld, heldReply, ISOLATIONS, lastResult } from "../../support/world.ts";

/** Runs the line after `$ ` in what it was last told, and answers with the output. */
const script = (request) => {
  const command = /^\$ (.*)/m.exec(request.said.at(-1))?.[1];
  return request.body.messages.at(-1).role === "user" && command ? bash(command) : (lastResult(request) ?? "ok");
};

async function project(model = script, options = {}) {
  const world = await createWorld(model, { ...options, project: { a: "1\n", mine: "x\n", ...options.project } });
  commitAll(world.project);
  // A commit from the same second as a run would count as made after it.
  execFileSync(
    "git",
    ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "commit", "--amend", "--no-edit"],
    {
      cwd: world.project,
      env: { PATH: process.env.PATH, GIT_COMMITTER_DATE: "2020-01-01T00:00:00Z" },
    },
  );
  const writer = (name, command, more) => world.deputy.run({ name, task: `$ ${command}`, worktree: true, ...more });
  const reader = (name, command, more) => world.deputy.run({ name, task: `$ ${command}`, agent: "reviewer", ...more });
  return { ...world, writer, reader, status: () => git(world.project, "status", "--short").trim() };
}

test("a reviewer sees only the run's change, a second fixer builds on it, and the last lands the stack", async () => {
  const world = await project();
  writeFiles(world.project, { mine: "edited\n" });
  const [fix, review, more] = await world.deputy.wait(
    await world.deputy.startGroup([
      { name: "fix", task: "$ echo 2 > a; echo n > new", worktree: true, verify: ["grep -v 1 a"] },
      {
        name: "review",
        task: "$ git diff HEAD --name-status; cat a mine; echo no > a",
        agent: "reviewer",
        after: ["fix"],
      },
      {
        name: "more",
        task: "$ git status --short; sed -i s/2/3/ a; cat new",
        worktree: true,
        after: ["review"],
        verify: ["grep 3 a"],
      },
    ]),
  );
  expect(review).toMatchObject({ text: "M\ta\nA\tnew\n2\nedited\n", changed: [], warnings: [] });
  expect(review.branch).toBeUndefined();
  expect(more).toMatchObject({ outcome: "done", text: "n\n", changed: [{ path: "a" }], stackedOn: [fix.id] });
  expect(world.requests.at(-1).said[0]).toContain("Your files have the changes of fix, to a, new.");
  expect(world.status()).toBe("M mine");

  expect((await world.cli(["discard", "fix"])).stdout).toContain("Run more builds on its work");
  expect((await world.cli(["apply", "more"])).status).toBe(0);
  expect([world.read("a"), world.read("new")]).toEqual(["3\n", "n\n"]);
  expect(await world.deputy.list({ unapplied: true })).toEqual([]);
  await world.deputy.undo();
  expect(world.status()).toBe("M mine");
});

test("a stack can land one run at a time, and a run may take back its source's work", async () => {
  const world = await project();
  await world.writer("first", "echo 2 > a; touch extra");
  await world.writer("second", "rm extra", { after: ["first"] });
  expect((await world.deputy.get("second")).unapplied).toBe(true);
  await world.deputy.apply("first");
  await world.deputy.apply("second");
  expect(world.status()).toBe("M a");
  await world.deputy.undo("second");
  expect(world.status()).toBe("M a\n?? extra");
});

test("--base gives a run's files without its answer, by name or by branch, and waits for it", async () => {
  const held = heldReply();
  const world = await project((request) =>
    request.said[0].startsWith("slow") && request.turn === 1 ? held(request) : script(request),
  );
  const first = await world.deputy.start({ name: "first", task: "slow\n$ echo 2 > a", worktree: true });
  await held.asked;
  const second = await world.deputy.start({ task: "$ cat a; touch b", base: "first" });
  held.give("SECRET ANSWER");
  expect((await world.deputy.wait(second)).text).toBe("2\n");
  expect(world.requests.at(-1).said[0]).not.toContain("SECRET ANSWER");
  await world.deputy.apply(await world.writer("third", "touch c", { base: `deputy/${first.id}` }));
  expect(world.status()).toBe("M a\n?? c");
  git(world.project, "branch", "third");
  expect((await world.writer("fourth", "cat a", { base: "third" })).text).toBe("1\n");
});

test("only --base builds on a reservation", async () => {
  const world = await project();
  await world.deputy.reserve("exp");
  await world.deputy.run({ name: "exp", task: "$ echo 2 > a" });
  expect((await world.writer("after", "cat a", { after: ["exp"] })).text).toBe("1\n");
  expect((await world.writer("base", "cat a", { base: "exp" })).text).toBe("2\n");
});

test("a writer in place stays in place, and it and its caller are told what it lacks", async () => {
  const world = await project();
  await world.writer("first", "echo 2 > a");
  const lacks = "The changes of first are not applied, so the files here lack them: a";
  expect(await world.deputy.run({ task: "$ cat a", after: ["first"] })).toMatchObject({
    text: "1\n",
    warnings: [expect.stringContaining(lacks)],
  });
  expect(world.requests.at(-1).said[0]).toContain(lacks);
});

test("several predecessors are merged, and of a conflict a writer gets the markers and a reader the patch", async () => {
  const world = await project();
  await Promise.all([
    world.writer("left", "echo left > a"),
    world.writer("right", "echo right > a; touch r"),
    world.writer("other", "touch o"),
  ]);
  const after = ["left", "right", "other"];
  expect((await world.reader("review", "cat a; ls", { after })).text).toBe("left\na\nmine\no\n");
  expect(world.requests.at(-1).said[0]).toMatch(/changes of right conflict.*<patch.*\+right/s);

  await world.writer("lazy", "true", { after });
  expect((await world.deputy.apply("lazy")).heldBack).toMatchObject([{ label: "lazy", files: ["a"] }]);
  await world.deputy.undo();
  const merger = await world.writer("merger", "cat a; echo both > a", { after });
  expect(merger.text).toMatch(/^<{7} checkout\nleft\n={7}\nright/);
  expect((await world.deputy.apply(merger)).heldBack).toBeUndefined();
  expect([world.read("a"), world.status()]).toEqual(["both\n", "M a\n?? o\n?? r"]);
});

test.each([[[]], [["true"]]])(
  "a run is held back with the run that it builds on, with the checks %j",
  async (verify) => {
    const world = await project();
    await world.writer("first", "echo 2 > a");
    await world.writer("second", "touch b", { after: ["first"] });
    writeFiles(world.project, { a: "user\n" });
    expect(await world.deputy.apply("second", { verify })).toMatchObject({
      changed: [],
      heldBack: [
        { label: "first", reason: "conflict" },
        { label: "second", reason: "stack" },
      ],
    });
  },
);

test("a resume after a review hands the findings back, and the review can be repeated on the new work", async () => {
  const world = await project();
  await world.writer("fix", "echo 2 > a");
  await world.reader("review", "cat a; echo '$ echo 3 > a'", { after: ["fix"] });
  expect((await world.cli(["resume", "fix", "--after", "review"])).status).toBe(0);
  expect(world.requests.at(-1).said[1]).toMatch(/^<result run="review".*Deal with these findings/s);
  expect((await world.json(["resume", "review", "again\n$ cat a"])).text).toBe("3\n");
  expect(await world.cli(["resume", "fix", "--after", "nope"])).toMatchObject({ status: 2 });
});

test("what a run has taken back from its source stays gone, and its source stays applied", async () => {
  const world = await project();
  await world.writer("first", "echo 2 > a; touch extra kept");
  await world.writer("second", "echo 1 > a; rm extra; touch b", { after: ["first"] });
  await world.writer("beside", "touch c", { after: ["first"] });
  await world.deputy.apply("second");
  expect((await world.deputy.apply("second")).changed).toEqual([]);
  expect((await world.json(["status", "first"])).applied).toBe(true);
  expect((await world.reader("review", "git diff HEAD; ls", { after: ["second"] })).text).toBe("a\nb\nkept\nmine\n");
  await world.deputy.undo();
  expect(world.status()).toBe("");

  await world.deputy.apply("second");
  git(world.project, "clean", "-fq");
  git(world.project, "config", "user.name", "Test");
  git(world.project, "config", "user.email", "test@example.com");
  await world.deputy.apply("second", { commit: true });
  expect((await world.deputy.apply("beside", { commit: true })).commits).toMatchObject([{ run: "beside" }]);
  expect([world.status(), git(world.project, "ls-files").trim()]).toEqual(["", "a\nb\nc\nkept\nmine"]);
  expect(world.read("a")).toBe("1\n");
});

test("a stack that git has thrown away lands whole again", async () => {
  const world = await project();
  await world.writer("first", "echo 2 > a; touch extra");
  await world.writer("second", "echo 3 > a; rm extra", { after: ["first"] });
  await world.writer("third", "echo 4 > a", { after: ["second"] });
  await world.deputy.apply("third");
  git(world.project, "checkout", ".");
  await world.deputy.apply("third");
  expect([world.read("a"), world.status()]).toEqual(["4\n", "M a"]);
  await world.deputy.undo();
  expect(world.status()).toBe("");
});

test.each([false, true])("a source lands again after a reset, if the run on top is discarded: %s", async (discards) => {
  const world = await project();
  await world.writer("first", "echo 2 > a; echo n > n");
  await world.writer("second", "echo 3 >> a; mv n moved", { after: ["first"] });
  await world.deputy.apply("second");
  git(world.project, "checkout", ".");
  git(world.project, "clean", "-fq");
  if (discards) expect((await world.cli(["clean", "--discard", "second"])).stdout).toContain("the run");
  await world.deputy.apply("first");
  expect([world.read("a"), world.status()]).toEqual(["2\n", "M a\n?? n"]);
});

test("work that conflicted still needs force if it failed its check, and its later work is not lost", async () => {
  const world = await project();
  await world.writer("first", "echo 2 > a", { verify: ["grep 1 a"] });
  writeFiles(world.project, { a: "user\n" });
  await world.writer("merger", "echo both > a", { base: "first" });
  await expect(world.deputy.apply("merger")).rejects.toThrow("It holds the work of first");
  await world.deputy.wait(await world.deputy.resume("first", "$ echo 1 > a; touch later"));
  expect((await world.reader("review", "ls later", { after: ["first", "merger"] })).text).toBe("later\n");
});

test("a run whose conflict another has resolved can be discarded, and takes none of that run's work along", async () => {
  const world = await project();
  await world.writer("left", "echo left > a");
  await world.writer("right", "echo right > a; touch r");
  await world.writer("merger", "echo both > a", { after: ["left", "right"] });
  expect((await world.writer("next", "cat a", { after: ["right", "merger"] })).text).toBe("both\n");
  await world.deputy.apply("merger");
  expect((await world.deputy.undo("right")).changed).toEqual([]);
  expect((await world.cli(["discard", "right"])).status).toBe(0);
  expect([world.read("a"), world.status()]).toEqual(["both\n", "M a\n?? r"]);
});

test("a source that failed its check lands only with a run that passed the same check on that work", async () => {
  const world = await project();
  const verify = ["grep good a"];
  await world.writer("first", "echo bad > a", { verify });
  await world.writer("lint", "touch l", { base: "first", verify: ["true"] });
  await world.writer("mend", "echo good > a; touch m", { base: "first", verify });
  for (const [run, settings] of [["lint"], ["mend", { verify: ["test ! -e m"] }]])
    expect((await world.deputy.apply(run, settings)).heldBack[0]).toMatchObject({ label: "first" });
  expect(world.status()).toBe("");
  expect((await world.deputy.apply("mend")).heldBack).toBeUndefined();
  expect(world.read("a")).toBe("good\n");
});

test("a source's check still counts under a run with another check, and so does its later work", async () => {
  const world = await project();
  await world.writer("first", "echo good > a", { verify: ["grep good a"] });
  await world.writer("breaks", "echo bad > a", { after: ["first"], verify: ["true"] });
  await world.writer("second", "touch b", { after: ["first"], verify: ["grep good a"] });
  expect((await world.deputy.apply("breaks")).heldBack).toMatchObject([{ label: "breaks", reason: "check" }]);
  await world.deputy.undo();
  await world.deputy.wait(await world.deputy.resume("first", "$ echo bad > a"));
  expect(await world.deputy.apply("second")).toMatchObject({
    changed: [],
    notes: [expect.stringContaining("first was resumed")],
  });
});

test("a binary file that conflicts keeps the user's version", async () => {
  const world = await project();
  await world.writer("first", "printf 'run\\0' > a");
  writeFiles(world.project, { a: "user\0" });
  const second = await world.writer("second", "touch b", { after: ["first"] });
  expect(second.warnings.join()).toContain("cannot be merged, and are left out: a");
  await world.deputy.apply(second);
  expect([world.read("a"), world.status()]).toEqual(["user\0", "M a\n?? b"]);
});

test("a last writer that changed nothing lands the rest", async () => {
  const world = await project();
  await world.writer("first", "touch new");
  await world.writer("polish", "true", { after: ["first"] });
  await world.deputy.apply("polish");
  expect(world.status()).toBe("?? new");
});

test("each run of a stack gets its try at resolving", async () => {
  const world = await project((request) =>
    /These conflict/.test(request.body.messages.at(-1).content?.[0]?.text ?? request.body.messages.at(-1).content)
      ? bash("grep -v '^[<=>]' a | xargs > b; mv b a")
      : script(request),
  );
  await world.writer("first", "echo 2 > a");
  await world.writer("second", "echo 3 > a", { after: ["first"] });
  writeFiles(world.project, { a: "user\n" });
  expect((await world.deputy.apply("second", { resolve: true })).heldBack).toBeUndefined();
  expect(world.read("a")).toBe("user 2 3\n");
});

test("the commit of a stack names its runs, and a worker that resets past it deletes nobody's work", async () => {
  const world = await project();
  writeFiles(world.project, { mine: "edited\n" });
  await world.writer("first", "echo 2 > a");
  const command = "git log --format=%s; git reset -q --hard HEAD~2; touch b";
  expect((await world.writer("second", command, { after: ["first"] })).text).toBe(
    "Work of earlier Deputy runs: first\nUncommitted work that the run started from\nstart\n",
  );
  await world.deputy.apply("second");
  expect(world.status()).toBe("M a\n M mine\n?? b");
});

const NPM_PROJECT = {
  "package.json": { name: "app" },
  "package-lock.json": { name: "app", lockfileVersion: 3, packages: {} },
  ".npmrc": "offline=true\naudit=false\nupdate-notifier=false\ninstall-links=true\n",
  ".gitignore": "node_modules\n",
  "lib/package.json": { name: "lib", version: "1.0.0" },
  "lib/index.js": "console.log('installed')",
};
const dependOn = (path) => `echo '{"name":"app","dependencies":{"lib":"file:${path}"}}' > package.json`;
const USE = `node -e 'require("lib")'`;

test.each(["overlays", "copies"])(
  "a stack's new dependencies are installed for each attempt, and are nobody's change, with %s",
  async (isolation) => {
    const world = await project(script, { project: NPM_PROJECT, ...ISOLATIONS[isolation]() });
    await world.writer("first", dependOn("lib"));
    const review = await world.reader("review", `${USE}; git status --short`, { after: ["first"] });
    expect(review).toMatchObject({ text: "installed\n M package.json\n", warnings: [] });
    expect(world.requests.at(-1).said[0]).not.toContain("npm install");

    const second = await world.writer("second", `${USE}; touch b node_modules/lib/*`, { after: ["first"] });
    expect(second).toMatchObject({ text: "installed\n", changed: [{ path: "b" }], warnings: [] });
    await world.deputy.apply("first");
    await world.deputy.clean({ run: "first" });
    const resumed = await world.deputy.wait(await world.deputy.resume("second", `$ ${USE}; git status --short`));
    expect(resumed).toMatchObject({ text: "installed\n", changed: [{ path: "b" }], warnings: [] });
    expect(existsSync(join(world.project, "node_modules"))).toBe(false);
  },
);

test.each([
  ["the install fails", "missing.tgz", {}],
  ["there is no sandbox", "lib", { sandbox: "off" }],
])("a worker is told to install a stack's dependencies if %s", async (_, path, config) => {
  const world = await project(script, { project: NPM_PROJECT, config });
  await world.writer("first", dependOn(path));
  const second = await world.writer("second", "touch b; ls", { after: ["first"] });
  expect(second).toMatchObject({ outcome: "done", changed: [{ path: "b" }] });
  expect(second.text).not.toContain("node_modules");
  expect(world.requests.at(-1).said[0]).toContain("first run `npm install` in ./");
});

test("a service that is killed during the install leaves none of it as the worker's change", async () => {
  const world = await project(script, { project: NPM_PROJECT });
  const held = world.heldCommand();
  const manifest = { dependencies: { lib: "file:lib" }, scripts: { postinstall: held.call[1].command } };
  await world.writer("first", `echo '${JSON.stringify(manifest)}' > package.json`);
  const second = await world.deputy.start({ task: `$ ${USE}; touch b`, worktree: true, after: ["first"] });
  await held.begun();
  await world.killService();
  const ended = world.deputy.wait(second);
  await held.begun();
  await held.release();
  expect(await ended).toMatchObject({ text: "installed\n", changed: [{ path: "b" }] });
  expect(world.requests.at(-1).said[0]).toContain("Your files have the changes of first");
});

test("a set-up command does not take a conflict for its own output", async () => {
  const world = await project();
  await world.writer("first", "echo 2 > a; touch extra");
  writeFiles(world.project, { a: "user\n" });
  await world.deputy.apply(await world.writer("merger", "echo both > a", { after: ["first"], setup: "true" }));
  expect([world.read("a"), world.status()]).toEqual(["both\n", "M a\n?? extra"]);
});

test("the check of a run whose conflict a writer took over still counts", async () => {
  const world = await project();
  await world.writer("first", "echo good > a", { verify: ["grep good a"] });
  writeFiles(world.project, { a: "user\n" });
  await world.writer("loses", "echo user lost > a", { after: ["first"] });
  await world.writer("keeps", "echo user good > a", { after: ["first"] });
  expect((await world.deputy.apply("loses")).heldBack).toMatchObject([{ reason: "check", command: "grep good a" }]);
  expect((await world.deputy.apply("keeps")).verification).toMatchObject([{ command: "grep good a", exitCode: 0 }]);
});

test("a stack that conflicts with the user's edit gives one conflict, to a writer and with --markers", async () => {
  const world = await project();
  await world.writer("first", "echo 2 > a");
  await world.writer("second", "echo 3 > a", { after: ["first"] });
  await world.writer("third", "echo 4 >> a", { after: ["second"] });
  writeFiles(world.project, { a: "user\n" });
  const conflict = "<<<<<<< checkout\nuser\n=======\n3\n4\n>>>>>>> worker\n";
  expect((await world.writer("merger", "cat a", { after: ["third"] })).text).toBe(conflict);
  await world.deputy.apply("third", { markers: true });
  expect(world.read("a")).toBe(conflict);
  await world.deputy.undo();
  expect(world.read("a")).toBe("user\n");
});

test("what the user took back from an applied run stays out when a run on top lands, until they name it", async () => {
  const world = await project(script, { project: { c: "1\n", d: "1\n" } });
  await world.writer("first", "echo 2 | tee a c d extra");
  await world.writer("second", "touch b", { after: ["first"] });
  await world.deputy.apply("first");
  for (const name of ["extra", "c"]) rmSync(join(world.project, name));
  git(world.project, "checkout", "d");
  expect((await world.deputy.get("first")).partlyApplied).toBe(true);
  expect((await world.reader("review", "ls; cat d", { after: ["second"] })).text).toBe("a\nb\nd\nmine\n1\n");
  expect(await world.deputy.apply("second", { verify: ["test ! -e extra"] })).toMatchObject({
    changed: [{ path: "b" }],
    notes: [expect.stringMatching(/first.*c, d, extra/)],
  });
  await world.deputy.undo();
  expect(world.status()).toBe("M a\n D c");
  git(world.project, "checkout", "c");
  await world.deputy.apply("first");
  expect(world.status()).toBe("M a\n M c\n M d\n?? extra");
});

test("a source lands again if git has thrown its edits away and left its new files", async () => {
  const world = await project();
  await world.writer("first", "echo 2 > a; touch extra");
  await world.writer("second", "touch b", { after: ["first"] });
  await world.deputy.apply("first");
  git(world.project, "checkout", ".");
  await world.deputy.apply("second");
  expect(world.status()).toBe("M a\n?? b\n?? extra");
});

test("what a run has taken back from its source stays gone after that run is cleaned, until a reset", async () => {
  const world = await project();
  await world.writer("first", "echo 2 | tee a mine extra");
  await world.writer("second", "echo 1 > a; rm extra; touch b", { after: ["first"] });
  await world.deputy.apply("second");
  expect((await world.deputy.clean({ run: "second" }))[0].removed).toContain("run");
  expect((await world.deputy.get("first")).applied).toBe(true);
  expect((await world.deputy.apply("first")).changed).toEqual([]);
  git(world.project, "checkout", ".");
  await world.deputy.apply("first");
  expect(world.status()).toBe("M a\n M mine\n?? b\n?? extra");
});

test("when a run goes out with the one that mends it, what is left is checked again", async () => {
  const world = await project();
  await world.writer("low", "touch low", { verify: ["test -e mend"] });
  await world.writer("mend", "touch mend clash", { base: "low", verify: ["test -e mend"] });
  await world.writer("user", "touch user");
  const verify = ["! test -e clash && { ! test -e user || test -e low; }"];
  const { heldBack } = await world.deputy.apply(["mend", "user"], { verify });
  expect(heldBack.map(({ label, reason }) => `${label} ${reason}`).sort()).toEqual([
    "low needs-force",
    "mend check",
    "user check",
  ]);
  expect(world.status()).toBe("");
});

test.each([["top"], ["side", "high"], ["other", "top"]])(
  "a lower run lands with the run that it needs, though another on top of it breaks the check: %s %s",
  async (...names) => {
    const world = await project();
    await world.writer("low", "touch low");
    await world.writer("high", "touch high", { after: ["low"] });
    await world.writer("top", "touch bad", { after: ["high"] });
    await world.writer("side", "touch bad", { after: ["low"] });
    await world.writer("other", "touch other");
    const verify = ["! test -e bad && { ! test -e low || test -e high; }"];
    const { heldBack } = await world.deputy.apply(names, { verify });
    expect(heldBack).toMatchObject([{ label: names.includes("top") ? "top" : "side", reason: "check" }]);
    expect(world.status()).toBe(`?? high\n?? low${names.includes("other") ? "\n?? other" : ""}`);
  },
);

test("a run that is resolved still has to pass the checks of the run below it", async () => {
  const world = await project((request) =>
    request.said.length > 1 && request.body.messages.at(-1).role === "user"
      ? bash("echo both > mine; echo 1 > a")
      : script(request),
  );
  await world.writer("low", "echo 2 > a", { verify: ["grep 2 a"] });
  await world.writer("high", "echo high > mine", { after: ["low"] });
  writeFiles(world.project, { mine: "user\n" });
  const { heldBack } = await world.deputy.apply("high", { resolve: true });
  expect(heldBack).toMatchObject([{ label: "high", reason: "check", command: "grep 2 a" }]);
  expect([world.read("a"), world.read("mine")]).toEqual(["2\n", "user\n"]);
});

test("the combined check sees the lock file as it would land, and fails if only the changes break the install", async () => {
  const world = await project(script, { project: NPM_PROJECT });
  await world.writer("stale", dependOn("lib"));
  await world.writer("missing", dependOn("missing.tgz"));
  const heldBy = async (run, command) => (await world.deputy.apply(run, { verify: [command] })).heldBack?.[0].command;
  expect(await heldBy("missing", "true")).toBe("npm install");
  expect(await heldBy("stale", "npm ci")).toBe("npm ci");
  expect(await heldBy("stale", USE)).toBeUndefined();
});

test("an install that fails without the changes too is named, and does not keep a run out", async () => {
  const manifest = { name: "app", scripts: { preinstall: "false" } };
  const world = await project(script, { project: { ...NPM_PROJECT, "package.json": manifest } });
  await world.writer(
    "first",
    `echo '${JSON.stringify({ ...manifest, dependencies: { lib: "file:lib" } })}' > package.json`,
  );
  expect(await world.deputy.apply("first", { verify: ["true"] })).toMatchObject({
    changed: [{ path: "package.json" }],
    notes: [expect.stringContaining("`npm install` failed in the copy")],
  });
});

test("a Python install uses the project's own environment, though it is not the active one", async () => {
  const world = await project(script, { project: { "requirements.txt": "", ".gitignore": ".venv\n" } });
  writeFiles(world.project, { ".venv/bin/pip": "" });
  const { warnings } = await world.writer("first", "echo six > requirements.txt");
  expect(warnings.join()).toContain("'.venv/bin/python' -m pip install -r requirements.txt");
});

test("neither a manifest that has moved nor a fixture's keeps a run out, and an install leaves no lock file", async () => {
  const web = Object.fromEntries(Object.entries(NPM_PROJECT).map(([path, content]) => [`web/${path}`, content]));
  const fixture = { "fixture/package.json": {}, "fixture/.npmrc": NPM_PROJECT[".npmrc"] };
  const plain = { "package.json": {}, ".npmrc": NPM_PROJECT[".npmrc"], ".gitignore": "node_modules\n" };
  const world = await project(script, { project: { ...web, ...fixture, ...plain } });
  await world.writer("adds", `cd web; ${dependOn("lib")}`);
  await world.writer("moves", "mv web app", { after: ["adds"] });
  await world.writer("pretends", `cd fixture; ${dependOn("missing.tgz")}`);
  await world.writer("root", dependOn("app/lib"));
  const verify = [`${USE} && test ! -e package-lock.json`];
  const landing = await world.deputy.apply(["moves", "pretends", "root"], { verify });
  expect([landing.heldBack, landing.verification.length]).toEqual([undefined, 1]);
});

test("a stack that was started in one call is discarded whole", async () => {
  const world = await project();
  const names = ["s0", "s1", "s2", "s3", "s4", "s5"];
  const stack = names.map((name, n) => ({ name, task: `$ touch ${name}`, worktree: true, after: names.slice(0, n) }));
  await world.deputy.wait(await world.deputy.startGroup(stack));
  await world.deputy.discard(names);
  expect(await world.deputy.list({ all: true })).toEqual([]);
});

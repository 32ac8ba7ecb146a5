import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { BREAKING, GOOD, PROJECTS, REWORDING } from "./projects.ts";
import { createUser, LIST_IGNORED, USERS } from "./user.ts";

// Projects run side by side, but the tests of one share its checkout and take turns.
// An ordinary user has the harder time of it where there is no overlay.
for (const project of PROJECTS)
  for (const account of project.isVariant ? USERS.slice(-1) : USERS)
    describe(project.name, { concurrent: true }, () => {
      describe(`as ${account.name}`, { concurrent: false }, () => testProject(project, account));
    });

const sedFor = ({ from, to }) => `sed -i s/${from}/${to}/g`;
const storyOf = (run) => [run.error, ...run.warnings, run.text, run.verification?.[0]?.tail].filter(Boolean).join("\n");

function testProject(project, account) {
  const { file } = project;
  const pathInCheckout = join(project.cwd ?? "", file);
  let user = null;
  let original = "";
  const read = () => readFileSync(join(user.cwd, file), "utf8");
  const write = (text) => writeFileSync(join(user.cwd, file), text);
  const edited = ({ from, to }) => original.replaceAll(from, to);

  beforeAll(async () => {
    user = await createUser(account, project);
    original = read();
    await user.shell(`git init\n${project.install}\ngit add .\ngit commit -m start\n${project.afterCommit ?? ""}`);
    // It passes outside Deputy, which also warms its caches.
    await user.shell(project.test, user.cwd);
    user.arrange();
    if (project.lacksNamespaces) expect(await user.shell("deputy doctor || true")).toMatch(/sandbox +landlock/);
    expect(await user.shell("git --no-optional-locks status --porcelain")).toBe("");
  });
  afterEach(() => {
    if (read() !== original) write(original);
  });
  afterAll(() => user?.close());

  /** Returns a check that the checkout is as it is now, but for an edit and some other files, if those are given. */
  async function watchCheckout({ withIgnored = true } = {}) {
    const before = await user.snapshot({ withIgnored });
    return async (edit, others = []) => {
      const now = await user.snapshot({ withIgnored });
      const differing = [...new Set([...before.keys(), ...now.keys()])].filter(
        (key) => before.get(key) !== now.get(key),
      );
      expect(differing.sort(), "what changed in the checkout").toEqual(edit ? [pathInCheckout, ...others].sort() : []);
      if (edit) expect(read()).toBe(edited(edit));
    };
  }

  /** Has a worker make an edit, and checks the verdict and the change set. */
  async function change(edit, command, ...args) {
    const ignored = await user.shell(LIST_IGNORED, user.cwd);
    const task = `${sedFor(edit)} ${command === "map" ? "{}" : file}; ${LIST_IGNORED}`;
    const run = await user.run(command, task, ...args, "--verify", project.test);
    expect(run, storyOf(run)).toMatchObject({
      changed: [{ path: file, status: "modified" }],
      ...(edit === GOOD
        ? { status: 0, outcome: "done", verification: [{ exitCode: 0 }] }
        : {
            status: 1,
            outcome: "failed",
            endReason: "verification-failed",
            verification: [{ tail: expect.stringContaining(edit.shows) }],
          }),
    });
    // Without this, uv, cargo and Maven would pass on a cold build.
    const seen = new Set(run.text.split("\n"));
    const unseen = ignored.split("\n").filter((name) => name && !seen.has(name));
    expect(unseen, "the ignored files that the worker lacks").toEqual([]);
    const diff = await user.deputy("diff", run.id);
    expect(diff.match(/^\+\+\+ .*/gm)).toEqual([expect.stringContaining(file)]);
    expect(diff).toMatch(new RegExp(`^\\+.*${edit.to}`, "m"));
    return run.id;
  }

  // These three come first: while the build is newer than every source, a stale product would pass for a fresh one.
  test("a breaking change fails in a worktree", async () => {
    const expectCheckout = await watchCheckout();
    await change(BREAKING, "run", "--worktree");
    await expectCheckout();
  });

  test("a breaking change fails through map, and does not land", async () => {
    const expectCheckout = await watchCheckout();
    await change(BREAKING, "map", file);
    await expectCheckout();
  });

  // Root would repeat the ordinary user's steps with more rights, and the other tests cover root's mounts.
  const stackTest = test.runIf(account === USERS.at(-1) && !project.buildsSlowly);
  stackTest("a stack is reviewed, lands without the run that breaks the tests, and is undone", async () => {
    const expectCheckout = await watchCheckout();
    const done = async (task, ...args) => {
      const run = await user.run("run", task, ...args);
      expect(run, storyOf(run)).toMatchObject({ status: 0, outcome: "done", warnings: [] });
      return run;
    };
    const [breaker, fixer] = await Promise.all(
      [BREAKING, REWORDING].map((edit) => done(`${sedFor(edit)} ${file}`, "--agent", "fixer", "--worktree")),
    );

    const review = await done(`git diff HEAD; ${project.test}`, "--agent", "reviewer", "--after", fixer.id);
    expect(review.text.match(/^\+\+\+ .*/gm)).toEqual([`+++ b/${pathInCheckout}`]);
    expect(review.text).toMatch(new RegExp(`^\\+.*${REWORDING.to}`, "m"));
    expect(review.text).toContain(REWORDING.shows);

    // Without the fixer's work, this would reword `file` too.
    const rewordTheRest = `git grep -l '${REWORDING.from}, ' :/ | xargs ${sedFor(REWORDING)}`;
    const top = await done(rewordTheRest, "--worktree", "--after", review.id, "--verify", project.test);
    const others = top.changed.map(({ path }) => join(project.cwd ?? "", path));
    expect(top.stackedOn).toEqual([fixer.id]);
    expect(others).not.toContain(pathInCheckout);
    await expectCheckout();

    // The breaker comes first. After the stack it would be held back as a conflict, without a check.
    const landing = await user.run("apply", breaker.id, top.id, "--verify", project.test);
    expect(landing, JSON.stringify(landing)).toMatchObject({
      status: 1,
      heldBack: [{ run: breaker.id, reason: "check", detail: expect.stringContaining(BREAKING.shows) }],
      verification: [{ command: project.test, exitCode: 0 }],
    });
    await expectCheckout(REWORDING, others);
    await user.deputy("undo");
    await expectCheckout();
  });

  test("a reader runs the tests and git status on uncommitted work", async () => {
    write(edited(GOOD));
    const expectCheckout = await watchCheckout();
    const task = `(${project.test}); echo "tests: $?"; git status --porcelain; echo "git: $?"`;
    const run = await user.run("run", task, "--agent", "reviewer");
    expect(run).toMatchObject({ status: 0, outcome: "done" });
    expect(run.text, run.text).toContain(`tests: 0\n M ${pathInCheckout}\ngit: 0`);
    // Without a sandbox a reader's shell works in the checkout itself.
    if (project.config?.sandbox !== "off") await expectCheckout();
    expect(run.warnings).toEqual([]);
  });

  test("a good change passes in a worktree, and is applied and undone", async () => {
    const expectCheckout = await watchCheckout();
    const id = await change(GOOD, "run", "--worktree");
    await expectCheckout();
    await user.deputy("apply", id);
    await expectCheckout(GOOD);
    await user.deputy("undo", id);
    await expectCheckout();
  });

  test("a good change passes through map, lands and is undone", async () => {
    const expectCheckout = await watchCheckout();
    const id = await change(GOOD, "map", file);
    await expectCheckout(GOOD);
    await user.deputy("undo", id);
    await expectCheckout();
  });

  test.each([
    ["a breaking change fails", BREAKING],
    ["a good change passes", GOOD],
  ])("%s in place, and is undone", async (_, edit) => {
    const expectCheckout = await watchCheckout({ withIgnored: false });
    const id = await change(edit, "run");
    await expectCheckout(edit);
    await user.deputy("undo", id);
    await expectCheckout();
  });
}

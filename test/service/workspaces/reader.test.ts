import { once } from "node:events";
import { appendFileSync, existsSync, globSync, readFileSync, renameSync, rmSync, utimesSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { commitAll, contentsOf, git, manyFiles, writeFiles } from "../../support/files.ts";
import { agentFile, bash, createWorld, doing, ISOLATIONS, lastResult } from "../../support/world.ts";

const call = (tool, args) => ({ calls: [[tool, args]] });
const LOOKER = { ".pi/agent/agents/looker.md": agentFile("tools: read, ls, grep, find, bash") };

describe.each(Object.keys(ISOLATIONS))("with %s", (isolation) => {
  test("a reader sees new, replaced and growing files and new commits, and keeps its own build", async () => {
    const look = bash(
      "cat live.log replaced.txt new.txt dist/built 2>/dev/null; git log --format=%s; git diff --stat; git status -s",
    );
    const world = await createWorld(
      (request) => {
        if (request.turn === 2) {
          appendFileSync(join(world.project, "live.log"), "two\n");
          writeFiles(world.project, { "new.txt": "new\n", "draft.txt": "after\n" });
          renameSync(join(world.project, "draft.txt"), join(world.project, "replaced.txt"));
          git(world.project, "commit", "-qm", "later", "replaced.txt");
        }
        return doing(bash("mkdir dist; echo built > dist/built"), look, look)(request);
      },
      {
        ...ISOLATIONS[isolation](),
        project: { "live.log": "one\n", "replaced.txt": "before\n", ".gitignore": "*.log\ndist" },
      },
    );
    commitAll(world.project);
    // A new date makes git write its index.
    utimesSync(join(world.project, ".gitignore"), 1, 1);

    expect(JSON.parse((await world.readers.run("t")).text).slice(1)).toEqual([
      "one\nbefore\nbuilt\nstart\n",
      "one\ntwo\nafter\nnew\nbuilt\nlater\nstart\n?? new.txt\n",
    ]);
    expect(existsSync(join(world.project, "dist"))).toBe(false);
  });

  test("the file tools see what the shell wrote and deleted, also through an absolute link and in /tmp", async () => {
    const inTmp = `/tmp/deputy-test-${process.pid}.txt`;
    const world = await createWorld(
      doing(
        bash(`echo needle > made.txt; ln -s $PWD/made.txt link; rm old.txt; echo scratch > ${inTmp}`),
        ...["link", "old.txt", inTmp].map((path) => call("read", { path })),
        call("ls", {}),
        call("grep", { pattern: "needle" }),
        call("find", { pattern: "*.txt" }),
      ),
      { ...ISOLATIONS[isolation](), home: LOOKER, project: { "old.txt": "needle" } },
    );
    const [, ...seen] = JSON.parse((await world.deputy.run({ task: "t", agent: "looker" })).text);
    expect(seen).toEqual([
      "needle\n",
      expect.stringMatching(new RegExp(`^(?!.*/proc).*${world.project}/old.txt`)),
      "scratch\n",
      ".git/\nlink\nmade.txt",
      "made.txt:1: needle",
      "made.txt",
    ]);
  });

  test("the files and database sockets in /tmp stay reachable, and what overwrites them does not last", async () => {
    const [file, socket] = [`/tmp/deputy-test-${process.pid}.csv`, `/tmp/.s.PGSQL.${process.pid}`];
    const database = createServer((connection) => connection.end("rows"));
    await once(database.listen(socket), "listening");
    writeFiles("/", { [file]: "the user's\n" });
    onTestFinished(() => [database.close(), rmSync(file)]);
    const query = `node -e 'require("net").connect("${socket}").pipe(process.stdout)'`;
    const world = await createWorld(
      [bash(`cat ${file}; echo mine > ${file}; cat ${file}; ${query}`), lastResult],
      ISOLATIONS[isolation](),
    );
    expect((await world.readers.run("t")).text).toBe("the user's\nmine\nrows");
    expect(readFileSync(file, "utf8")).toBe("the user's\n");
  });
});

test("a command that waits for a file sees it appear, while the reader's server stays up", async () => {
  const world = await createWorld((request) =>
    doing(
      bash("cat replaced.txt; sleep 300 &"),
      bash(
        `test -e finished || ${held.call[1].command}; until test -e finished; do sleep 0.05; done; cat replaced.txt; pgrep -c sleep`,
      ),
    )(request),
  );
  const held = world.heldCommand();
  writeFiles(world.project, { "replaced.txt": "before\n" });
  const run = await world.readers.start("t");
  await held.begun();
  writeFiles(world.project, { draft: "after\n" });
  renameSync(join(world.project, "draft"), join(world.project, "replaced.txt"));
  writeFiles(world.project, { finished: "" });
  await held.release("");
  expect((await world.deputy.wait(run)).text).toContain(JSON.stringify(["before\n", "after\n1\n"]));
});

test("a reader that never uses its shell gets no sandbox and no layer", async () => {
  const seen = [];
  const world = await createWorld(
    [
      call("read", { path: "a.txt" }),
      () => {
        seen.push(globSync("deputy/{workspaces,probes}", { cwd: world.agentDir }));
        return "done";
      },
    ],
    { project: { "a.txt": "a" } },
  );
  expect(await world.readers.run("t")).toMatchObject({ outcome: "done" });
  expect(seen).toEqual([[]]);
});

test("a reader in a linked worktree can stash and commit, and the user's repository is unchanged", async () => {
  const identity = "-c user.name=W -c user.email=w@example.invalid";
  const world = await createWorld([bash(`git ${identity} stash -q && git branch mine && git stash list`), lastResult], {
    project: { "a.txt": "a" },
  });
  commitAll(world.project);
  const linked = join(world.root, "linked");
  git(world.project, "worktree", "add", "-b", "side", linked);
  writeFiles(linked, { "a.txt": "edited" });
  const refs = git(linked, "for-each-ref");

  expect((await world.readers.run({ task: "t", cwd: linked })).text).toContain("stash@{0}: WIP on side");
  expect([git(linked, "for-each-ref"), contentsOf(linked)["a.txt"]]).toEqual([refs, "edited"]);
});

test("past the limit for copies a reader gets the checkout read-only and is told why, and a private copy is refused", async () => {
  const world = await createWorld([bash("ls node_modules | wc -l; touch new"), lastResult], {
    config: { workspace: { overlay: false, maxCopyFiles: 100 } },
    project: { ".gitignore": "node_modules", ...manyFiles("node_modules") },
  });
  commitAll(world.project);
  const cause = /more than 100 files \(reached in node_modules\)\. Raise workspace\.maxCopyFiles/;

  const reader = await world.readers.run("t");
  expect(reader.text).toMatch(/^250\n.*Read-only file system.*The checkout is read-only for this run/s);
  expect(reader.warnings).toEqual([expect.stringMatching(cause)]);
  expect(await world.cli(["run", "t", "--worktree"])).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(cause),
  });
  expect(await world.deputy.run({ task: "t", files: ["new"] })).toMatchObject({
    outcome: "failed",
    error: expect.stringMatching(cause),
  });
  expect(git(world.project, "branch", "--list", "deputy/*")).toBe("");
  expect(globSync("deputy/{workspaces,worktrees}/*", { cwd: world.agentDir })).toEqual([]);
});

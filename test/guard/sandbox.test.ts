import { once } from "node:events";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { commitAll, git, scratchFolder, writeFiles } from "../support/files.ts";
import { GROWING_LIMIT_TIMEOUT_MS, withGrowingLimit } from "../support/time-limits.ts";
import { agentFile, bash, createWorld, DEPUTY, doing, heldReply, lastResult, sleepers } from "../support/world.ts";

const REFUSED = /Read-only file system|Operation not permitted|Permission denied|Device or resource busy/;

test("a reader's shell can write in the project, /tmp and the home folder, and none of it lasts", async () => {
  const inTmp = `/tmp/deputy-test-${process.pid}.txt`;
  const world = await createWorld(
    doing(
      bash("git log --format=%s && git status --short && cat kept.txt"),
      bash(`echo x > kept.txt && touch new.txt ~/.new ${inTmp} "$TMPDIR/note" && git rm -qf gone.txt && echo $TMPDIR`),
      bash(`git -c user.name=W -c user.email=w@example.invalid commit -qam mine && cat kept.txt && ls ~/.new ${inTmp}`),
      bash("touch ~/Documents/new.txt"),
    ),
    { project: { "kept.txt": "kept\n", "gone.txt": "" }, home: { "Documents/a.txt": "" } },
  );
  commitAll(world.project);
  const run = await world.deputy.run({ task: "t", agent: "reviewer" });

  const [look, temp, later, refused] = JSON.parse(run.text);
  expect([look, later]).toEqual(["start\nkept\n", `x\n${[inTmp, `${world.home}/.new`].sort().join("\n")}\n`]);
  expect(refused).toMatch(/Read-only file system.*You are read-only/s);
  expect(world.requests[0].system).toContain("nothing that you write lasts");
  expect(git(world.project, "status", "--short") + git(world.project, "log", "--format=%s")).toBe("start\n");
  expect([join(world.home, ".new"), inTmp].filter(existsSync)).toEqual([]);
  expect(run).toMatchObject({ changed: [], warnings: [] });
  await expect.poll(() => existsSync(temp.trim()), { timeout: 30_000 }).toBe(false);
});

test("a writer cannot leave its workspace, or touch git's hooks and config, Pi's config or Deputy's state", async () => {
  const targets = [
    "~/Documents/outside",
    ".git/hooks/pre-commit",
    ".git/config",
    ".pi/settings.json",
    "~/.pi/agent/settings.json",
    "~/.pi/agent/deputy/x",
    "link/Documents/through",
  ];
  const world = await createWorld(
    doing(
      bash("ln -s ../home link && ln -s ../home/dangling dangling && echo ok > inside.txt && cat inside.txt"),
      ...targets.map((path) => bash(`mkdir -p $(dirname ${path}); echo x >> ${path}`)),
      bash("mv .git .git2"),
      ...[...targets, "~/.bashrc", "dangling", "sub/.git/config"].map((path) => ({
        calls: [["write", { path, content: "x" }]],
      })),
      { calls: [["edit", { path: ".git/config", edits: [{ oldText: "[core]", newText: "[x]" }] }]] },
    ),
    { home: { "Documents/a.txt": "" } },
  );
  const before = [world.read(".git/config"), readFileSync(join(world.agentDir, "settings.json"), "utf8")];
  const run = await world.deputy.run("t");

  const [inside, ...refusals] = JSON.parse(run.text);
  expect(inside).toBe("ok\n");
  for (const output of refusals) expect(output).toContain(`You may write only ${world.project}`);
  expect([world.read(".git/config"), readFileSync(join(world.agentDir, "settings.json"), "utf8")]).toEqual(before);
  expect(run.changed.map(({ path }) => path)).toEqual(["dangling", "inside.txt", "link"]);
  expect(readdirSync(world.project).sort()).toEqual([".git", "dangling", "inside.txt", "link"]);
  expect(readdirSync(world.home).filter((name) => /^(dangling|\.bashrc)$/.test(name))).toEqual([]);
  expect(readdirSync(join(world.home, "Documents"))).toEqual(["a.txt"]);
});

test("real work succeeds inside: npm install, a compiler, a test suite and a signed repository's commit", async () => {
  const world = await createWorld(
    doing(
      bash(
        "(cd lib && npm pack --silent --offline) && npm install --offline --no-audit --no-fund --silent ./lib/lib-1.0.0.tgz",
      ),
      bash("cc -o hello hello.c && ./hello"),
      bash("node --test --test-reporter=tap | grep '^# pass'"),
      bash(
        "git add package.json && git -c user.name=W -c user.email=w@example.invalid commit -qm work && git log -1 --format=%s",
      ),
    ),
    {
      project: {
        "package.json": {},
        "lib/package.json": { name: "lib", version: "1.0.0" },
        "lib/index.js": "exports.answer = 42;",
        "lib.test.js": 'require("node:test")("lib", () => require("node:assert").equal(require("lib").answer, 42));',
        "hello.c": '#include <stdio.h>\nint main(void) { puts("compiled"); }',
        ".gitignore": "node_modules",
      },
      env: { npm_config_update_notifier: "false" },
    },
  );
  commitAll(world.project);
  git(world.project, "config", "commit.gpgsign", "true");
  const run = await world.deputy.run("t");

  expect(JSON.parse(run.text)).toEqual(["lib-1.0.0.tgz\n", "compiled\n", "# pass 1\n", "work\n"]);
  expect(existsSync(join(world.home, ".npm", "_cacache"))).toBe(true);
  expect(run.warnings).toEqual([]);
});

test("a server lasts from one command to the next; the worker is told of it once, and the result names it", async () => {
  const server = `node -e 'require("http").createServer((q, r) => { console.log("log line"); r.end("served") }).listen(process.env.TMPDIR + "/s", () => require("fs").writeFileSync(process.env.TMPDIR + "/up", ""))' &`;
  const fetch = `node -e 'require("http").get({ socketPath: process.env.TMPDIR + "/s" }, (r) => r.pipe(process.stdout))'`;
  const world = await createWorld([
    bash(`${server} until [ -e $TMPDIR/up ]; do sleep 0.01; done`),
    bash(fetch),
    bash(fetch),
    ({ toolResults }) => toolResults.slice(1).join(),
    "Nothing to add.",
  ]);
  const run = await world.deputy.run("t");

  expect(run).toMatchObject({
    outcome: "done",
    text: "served,served\n\nNothing to add.",
    warnings: [expect.stringMatching(/left running: node -e/)],
  });
  expect(world.requests.at(-1).said).toEqual(["t", expect.stringMatching(/^These are still running.*node -e/)]);
});

test.each([{}, { sandbox: "off" }])(
  "cancel ends background and detached processes before a resume starts, with the config %j",
  async (config) => {
    const mark = `301.${process.pid}`;
    const stuck = heldReply();
    const world = await createWorld(
      [
        bash(`sleep ${mark}1 & (perl -e 'use POSIX; setsid; exec "sleep", "${mark}2"' &)`),
        (request) => (request.said.length === 1 ? stuck(request) : `${sleepers(mark).length} left`),
      ],
      { config },
    );
    const run = await world.deputy.start("t");
    await stuck.asked;
    await expect.poll(() => sleepers(mark), { timeout: 30_000 }).toHaveLength(2);

    expect((await world.deputy.cancel(run)).warnings).toEqual([expect.stringContaining(`sleep ${mark}`)]);
    await world.deputy.resume(run, "go on");
    expect((await world.deputy.wait(run)).text).toBe("0 left");
  },
);

test("commands keep their output and status apart, also after one has killed its own process group", async () => {
  const world = await createWorld(
    doing(
      {
        calls: ["printf 'a\\0b' | tr -d '\\0'; echo err >&2", "echo two; exit 3", "cat; echo no input"].map(
          (command) => ["bash", { command }],
        ),
      },
      bash("kill -9 $PPID; exit"),
      bash("kill 0"),
      bash("echo \"it's\" '$HOME' é"),
    ),
  );
  const [one, two, three, , , last] = JSON.parse((await world.deputy.run("t")).text);
  expect([one, two, three, last]).toEqual([
    "aberr\n",
    "two\n\n\nCommand exited with code 3",
    "no input\n",
    "it's $HOME é\n",
  ]);
});

test("a command is ended at its time limit, and the next one runs", { timeout: GROWING_LIMIT_TIMEOUT_MS }, async () => {
  const world = await createWorld((request) => {
    const slow = { calls: [["bash", { command: "echo begun; sleep 300", timeout: Number(request.said[0]) }]] };
    return doing(slow, bash("echo next"))(request);
  });
  const results = await withGrowingLimit(async (limitMs) => {
    const outputs = JSON.parse((await world.deputy.run(String(limitMs / 1000))).text);
    return outputs[0].includes("begun") && outputs;
  });
  expect(results).toEqual([expect.stringMatching(/timed out after [\d.]+ seconds/), "next\n"]);
});

test.runIf(process.platform === "linux")("a command that ends its sandbox is followed by a new one", async () => {
  // A command's grandparent is the sandbox's command server, whose arguments differ at each start.
  const server = "$(ps -o ppid= -p $PPID)";
  const identify = bash(`ps -ww -o args= -p ${server}`);
  const world = await createWorld(doing(identify, identify, bash(`kill -9 ${server}; sleep 300`), identify));
  const [first, second, , last] = JSON.parse((await world.deputy.run("t")).text);
  for (const args of [first, last]) expect(args).toContain("/serve ");
  expect(second).toBe(first);
  expect(last).not.toBe(first);
});

test("the network is open unless the agent closes it, and the user's other sockets and Deputy's are out of reach", async () => {
  const listener = createServer((socket) => socket.end("reached"));
  const onFile = createServer((socket) => socket.end("reached"));
  // A socket in /tmp would be out of reach only because the sandbox has its own /tmp.
  const socketPath = join(scratchFolder("/var/tmp"), "control.sock");
  const reach = (address) =>
    bash(
      `node -e 'require("net").connect(${JSON.stringify(address)}).on("error", (e) => console.log("no")).pipe(process.stdout)'`,
    );
  const world = await createWorld(
    (request) =>
      doing(
        reach({ host: "127.0.0.1", port: listener.address().port }),
        reach(socketPath),
        bash(
          `unset DEPUTY_RUN; node ${DEPUTY} --help >/dev/null && (node ${DEPUTY} run t >/dev/null 2>&1 || echo refused)`,
        ),
      )(request),
    { home: { ".pi/agent/agents/offline.md": agentFile("tools: bash\nnetwork: false") } },
  );
  onTestFinished(() => [listener, onFile].map((server) => server.close()));
  await Promise.all([once(listener.listen(0, "127.0.0.1"), "listening"), once(onFile.listen(socketPath), "listening")]);

  expect(JSON.parse((await world.deputy.run("t")).text)).toEqual(["reached", "no\n", "refused\n"]);
  const [closed] = JSON.parse((await world.deputy.run({ task: "t", agent: "offline" })).text);
  expect(closed).toBe(process.platform === "linux" ? "no\n" : "reached");
  expect(await world.deputy.list()).toHaveLength(2);
});

test("only the user's own config can open paths or switch the sandbox off", async () => {
  const world = await createWorld(
    doing(bash("touch ~/extra/a && echo wrote"), bash("touch ~/other/b && echo wrote"), bash("cat private.txt")),
    {
      config: { sandbox: { write: ["~/extra"] } },
      home: { "other/a": "" },
      project: { ".pi/deputy.json": { sandbox: { write: ["~"], hide: ["private.txt"] } }, "private.txt": "private" },
      trusted: true,
    },
  );
  const confined = await world.deputy.run("t");
  expect(JSON.parse(confined.text)).toEqual([
    "wrote\n",
    expect.stringMatching(REFUSED),
    expect.not.stringMatching(/^private/),
  ]);
  expect(existsSync(join(world.home, "extra/a"))).toBe(true);
  expect(confined.warnings).toEqual([expect.stringContaining("ignored sandbox.write")]);

  writeFiles(world.project, { ".pi/deputy.json": { sandbox: "off" } });
  expect(JSON.parse((await world.deputy.run("t")).text)[1]).toMatch(REFUSED);
  writeFiles(world.agentDir, { "deputy.json": { sandbox: "off" } });
  expect(JSON.parse((await world.deputy.run("t")).text)[1]).toBe("wrote\n");
});

test.runIf(process.platform === "linux")("a cap on memory holds, and doctor says which caps are in force", async () => {
  const allocate = (bytes) => bash(`perl -e '$n = ${bytes}; $x = "a" x $n; print "had it"'`);
  const world = await createWorld(doing(allocate(10e6), allocate(600e6)), {
    config: { sandbox: { memoryMb: 200 } },
  });
  expect(JSON.parse((await world.deputy.run("t")).text)).toEqual(["had it", expect.not.stringContaining("had it")]);
  expect((await world.cli(["doctor"])).stdout).toMatch(
    /ok +sandbox +bubblewrap; network open; memoryMb 200 through (systemd|ulimit)/,
  );
});

test("a file that changed after the worker read it is not overwritten", async () => {
  const write = { calls: [["write", { path: "f.txt", content: "worker's" }]] };
  const read = { calls: [["read", { path: "f.txt" }]] };
  const seen = [];
  const world = await createWorld(
    [
      read,
      () => writeFiles(world.project, { "f.txt": "the user's edit" }) ?? write,
      () => seen.push(world.read("f.txt")) && read,
      write,
      lastResult,
    ],
    { project: { "f.txt": "original" } },
  );
  await world.deputy.run("t");
  expect(world.requests[2].toolResults.at(-1)).toContain("has changed since you read it");
  expect([...seen, world.read("f.txt")]).toEqual(["the user's edit", "worker's"]);
});

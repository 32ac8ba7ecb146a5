import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, rmSync, statSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test } from "vitest";
import which from "which";
import { commitAll, contentsOf, filesHolding, git, ROOT, scratchFolder, writeFiles } from "../support/files.ts";
import { buildNoNamespaces, LACKS_LANDLOCK, LANDLOCK_ABI } from "../support/landlock.ts";
import { agentFile, bash, createWorld, DEPUTY, doing, heldReply, obeying, sleepers } from "../support/world.ts";

const SECRET = "kq83hfLs02mzPq71vbXw";
const DENIED = expect.stringContaining("Permission denied");
/** The version in Ubuntu 24.04. */
const OLD = { DEPUTY_LANDLOCK_ABI: "4" };

/** A world outside /tmp whose service, and all that it starts, cannot make namespaces. */
async function landlockWorld(script, options = {}) {
  const world = await createWorld(script, { parent: "/var/tmp", ...options });
  const wrapper = buildNoNamespaces(world.root);
  const startService = async () =>
    expect(await world.launch(wrapper, [process.execPath, DEPUTY, "pools"])).toMatchObject({ status: 0 });
  commitAll(world.project);
  await startService();
  return { ...world, wrapper, startService, outputs: async (run) => JSON.parse((await world.deputy.run(run)).text) };
}

const reach = (address) =>
  bash(
    `node -e 'require("net").connect(${JSON.stringify(address)}).on("error", (e) => { console.log(e.code); process.exit(1) }).pipe(process.stdout)'`,
  );

/** Ends a command that waits for the test. */
const THEN_WAIT = "touch waits; until rm go 2>/dev/null; do sleep 0.1; done; rm waits";

/** Runs a task, and does `work` while one of its commands waits. */
async function during(world, work, task = "t") {
  const run = world.deputy.run(task);
  await expect.poll(() => existsSync(join(world.project, "waits")), { timeout: 30_000 }).toBe(true);
  await work();
  writeFiles(world.project, { go: "" });
  return await run;
}

/** The programs of every Linux system that Deputy and the demo may use. */
const BASE_PROGRAMS = "sh bash env cat cp ln ls mkdir mkfifo mktemp mv rm chmod head tail grep sed sleep tr wc yes";

/** Runs `npm start` with only those, npm, and a git that first runs `fault`. */
async function npmStart(fault = "") {
  const world = await createWorld(undefined, { parent: "/var/tmp" });
  const bin = scratchFolder("/var/tmp");
  for (const name of [...BASE_PROGRAMS.split(" "), "npm"]) symlinkSync(which.sync(name), join(bin, name));
  writeFileSync(join(bin, "git"), `#!/bin/sh\n${fault}\nexec ${which.sync("git")} "$@"\n`, { mode: 0o755 });
  symlinkSync(process.execPath, join(bin, "node"));
  // The set-up script is skipped, because it would rebuild dist/ under the other tests.
  const args = ["npm", "start", "--ignore-scripts", "--no-update-notifier"];
  return await world.launch(buildNoNamespaces(world.root), args, { cwd: ROOT, env: { PATH: bin } });
}

async function listen(...address) {
  const server = createServer((socket) => socket.end("reached"));
  onTestFinished(() => server.close());
  await once(server.listen(...address), "listening");
  return server;
}

describe.skipIf(LACKS_LANDLOCK)("with Landlock and no namespaces", () => {
  test.each([{}, OLD])("a reader works in a copy, and reaches no secret and no real file, with %j", async (env) => {
    const inTmp = `/tmp/deputy-test-${process.pid}.landlock`;
    onTestFinished(() => rmSync(inTmp, { force: true }));
    const world = await landlockWorld(
      (request) =>
        doing(
          bash(`sed -i s/kept/x/ kept.txt && touch new ${inTmp} $(mktemp) && git status -s && cat ~/notes/a <<<a`),
          bash("yes | head -1; echo out > /dev/stdout; script -qc 'echo pty' /dev/null"),
          bash("cat ~/.ssh/id"),
          bash("cat ~/.config/app/login"),
          bash("cat ~/.cargo/credentials.toml"),
          bash("cat ~/.pi/agent/deputy/token"),
          bash(`cat /proc/${process.pid}/environ`),
          bash("echo x > ~/notes/a"),
          bash(`echo x > ${world.root}/./project/kept.txt`),
        )(request),
      {
        env,
        project: { "kept.txt": "kept\n" },
        home: { "notes/a": "open\n", ".ssh/id": "a", ".config/app/login": "a", ".cargo/credentials.toml": "a" },
      },
    );
    const [work, usual, ...refused] = await world.outputs({ task: "t", agent: "reviewer" });

    expect([work, usual]).toEqual([" M kept.txt\n?? new\nopen\n", "y\nout\npty\r\n"]);
    expect(refused).toEqual(Array(7).fill(DENIED));
    expect(refused.at(-1)).toContain("Your copy of the project is");
    expect(git(world.project, "status", "--short")).toBe("");
  });

  test("a failure that names a file in the worker's copy is not blamed on a hidden folder", async () => {
    const world = await landlockWorld(doing(bash('echo "$PWD/a.py failed"; false')));
    for (const kind of [{ worktree: true }, { agent: "reviewer" }])
      expect((await world.outputs({ task: "t", ...kind }))[0]).not.toContain("cannot be read");
  });

  test("a project and a home in /tmp are not opened with it", async () => {
    const world = await landlockWorld(
      doing(bash("touch made $(mktemp) && echo ok"), bash("cat ~/.ssh/id"), bash("touch ~/new")),
      { parent: "/tmp", home: { ".ssh/id": "a" } },
    );
    expect(await world.outputs("t")).toEqual(["ok\n", DENIED, DENIED]);
  });

  test.each([{ agent: "reviewer" }, { worktree: true }, { files: ["a.txt"] }])(
    "a copy leaves out secret files and shows masks, and a check gets the values, with %j",
    async (options) => {
      const world = await landlockWorld(
        doing(bash("grep -c ^API_KEY=kq83 .env; cat .env.local; echo new > a.txt; git add -A"), {
          calls: [["read", { path: ".env" }]],
        }),
        { project: { ".gitignore": ".env\n", "a.txt": "old\n" } },
      );
      writeFiles(world.project, { ".env": `API_KEY=${SECRET}\n`, ".env.local": "PORT=3000\n" });
      const verify = options.agent ? [] : [`test $(wc -c < .env) = ${SECRET.length + 9} && ! grep -q secret: .env`];
      const run = await world.deputy.run({ task: "t", verify, ...options });

      const [shown, read] = JSON.parse(run.text);
      expect(shown).toBe("0\nPORT=3000\n");
      expect(read).toMatch(/^API_KEY=/);
      expect(run).toMatchObject({ outcome: "done", warnings: [], changed: options.agent ? [] : [{ path: "a.txt" }] });
      expect(filesHolding(world.agentDir, SECRET)).toEqual([]);
      expect(world.read(".env")).toBe(`API_KEY=${SECRET}\n`);
    },
  );

  test("a writer in place installs and commits, and what it changes of git's and Pi's config is put back", async () => {
    const world = await landlockWorld(
      doing(
        bash("npm pack --silent --offline && git add . && git -c user.name=W -c user.email=w@e.invalid commit -qm w"),
        bash("echo x > .git/hooks/pre-commit; git config core.pager x; echo {} > .pi/settings.json; rm .mcp.json"),
        bash("ls .git/hooks/pre-commit .pi/settings.json .mcp.json 2>/dev/null; git config core.pager; true"),
        bash("git checkout -q other && cat .claude/a.md"),
        bash("git status --short; cat .claude/a.md"),
      ),
      { project: { "package.json": { name: "a", version: "1.0.0" }, ".mcp.json": "{}", ".claude/a.md": "one" } },
    );
    git(world.project, "checkout", "-b", "other");
    writeFiles(world.project, { ".claude/a.md": "two" });
    commitAll(world.project);
    git(world.project, "checkout", "-");
    const config = world.read(".git/config");
    const run = await world.deputy.run("t");

    const [packed, tampered, after, ...switched] = JSON.parse(run.text);
    expect([packed, after, ...switched]).toEqual(["a-1.0.0.tgz\n", ".mcp.json\n", "two", "two"]);
    expect(tampered).toMatch(/put back: .*config.*pre-commit.*\.mcp\.json.*settings\.json/);
    expect(world.read(".git/config")).toBe(config);
    expect(run.warnings).toEqual(Array(2).fill(expect.stringContaining("put back")));
    expect(filesHolding(/is under (.*)\.$/.exec(run.warnings[0])[1], "pager = x")).toHaveLength(1);
  });

  test("git in place leaves untracked protected and secret files alone, and follows the user's ignore file", async () => {
    const world = await landlockWorld(
      doing(
        bash("touch new; git stash -uq"),
        bash("git stash pop -q >/dev/null && git add -A && git status -s"),
        bash("cd $TMPDIR; git init -q; touch .mcp.json; git status -s .mcp.json"),
      ),
      { home: { ".config/git/ignore": "*.swp", ".gitconfig": "[user]\nname = A\nemail = a@example.invalid" } },
    );
    writeFiles(world.project, { ".claude/settings.local.json": "{}", ".env": `API_KEY=${SECRET}\n`, "a.swp": "" });
    const run = await world.deputy.run("t");
    expect([JSON.parse(run.text), run.warnings]).toEqual([["(no output)", "A  new\n", "?? .mcp.json\n"], []]);
  });

  test("a job cannot have a hidden file read as the user's ignore file", async () => {
    const job = "while :; do git config core.excludesFile ~/.ssh/id; done >/dev/null 2>&1 &";
    const world = await landlockWorld(doing(bash(job), ...Array(5).fill(bash("cat $TMPDIR/../ignore"))), {
      home: { ".ssh/id": "private" },
    });
    await world.deputy.run("t");
    const shown = world.requests.at(-1).toolResults.slice(1, 6);
    expect(shown).toEqual(Array(5).fill(expect.stringContaining("**/.pi")));
    expect(shown.join()).not.toContain("private");
  });

  test("the caches that Deputy has just made for a writer in place stay open to its next commands", async () => {
    const world = await landlockWorld(
      doing(...["a", "b"].map((name) => bash(`touch ~/.npm/${name} ~/.cache/${name}`))),
    );
    expect(await world.outputs("t")).toEqual(Array(2).fill("(no output)"));
  });

  test("no run can look up the build servers that the user has started", async () => {
    const world = await landlockWorld(doing(bash("cat ~/.m2/mvnd/registry/a"), bash("cat ~/.m2/settings.xml")), {
      home: { ".m2/mvnd/registry/a": "port", ".m2/settings.xml": "open" },
    });
    for (const kind of [{}, { agent: "reviewer" }])
      expect(await world.outputs({ task: "t", ...kind })).toEqual([DENIED, "open"]);
  });

  test("every version that is taken out of a protected file is kept", async () => {
    const world = await landlockWorld(
      doing(bash("git config alias.a /first"), bash("echo '[alias] a = /second' > .git/config")),
    );
    git(world.project, "remote", "add", "origin", "/mine");
    const { warnings } = await world.deputy.run("t");

    expect(git(world.project, "remote")).toBe("origin\n");
    const kept = /is under (.*)\.$/.exec(warnings[0])[1];
    expect(["/first", "/second"].map((url) => filesHolding(kept, `a = ${url}`).length)).toEqual([1, 1]);
  });

  test("the user's ordinary changes to config stay, and what can run or redirect code beside them is put back", async () => {
    const harmful = [
      "git config core.sshCommand x; git remote set-url origin /other; git remote add helper ext::x",
      "echo '!`x`' >> .claude/commands/a.md; echo x > .claude/agents/new.md; sed -i s/Read/Bash/ .claude/agents/b.md",
      `echo '{"hooks":{}}' > .claude/settings.json`,
    ];
    const agent = agentFile("tools: Read");
    const protectedFiles = { "commands/a.md": "a", "agents/b.md": agent, "settings.json": "{}" };
    const world = await landlockWorld(doing(bash([...harmful, THEN_WAIT].join("; "))));
    const claude = join(world.project, ".claude");
    writeFiles(claude, { ...protectedFiles, "agents/a.md": agent });
    git(world.project, "remote", "add", "origin", "/first");
    git(world.root, "init", "--bare", "fork");
    const own = { "agents/a.md": `${agent}More.`, "rules/new.md": "Be brief.", "settings.local.json": '{"model":"a"}' };
    const run = await during(world, () => {
      git(world.project, "remote", "add", "fork", "../fork");
      git(world.project, "push", "-u", "fork", "HEAD");
      git(world.project, "config", "pull.rebase", "true");
      writeFiles(claude, own);
    });

    const settings = git(world.project, "config", "--get-regexp", "url|ssh|pull|\\.remote$").replace(/branch\.\w+/, "");
    expect(settings).toBe("remote.origin.url /first\nremote.fork.url ../fork\n.remote fork\npull.rebase true\n");
    expect(contentsOf(claude)).toEqual({ ...protectedFiles, ...own });
    expect(run.warnings).toContainEqual(expect.stringMatching(/stay because they run no code: .*remote\.fork\.url/));
  });

  test("whatever the user changes while the worker's jobs sleep stays", async () => {
    const think = heldReply();
    const mark = `303.${process.pid}`;
    // The job is asleep before its command ends.
    const job = `sleep ${mark} & until grep -q '(sleep) S' /proc/$!/stat; do :; done`;
    const world = await landlockWorld([bash(job), think, "done"]);
    const run = world.deputy.run("t");
    await think.asked;
    git(world.project, "config", "core.editor", "mine");
    writeFiles(world.project, { ".claude/settings.json": "mine" });
    think.give(bash("git config core.pager x"));
    await run;

    expect(git(world.project, "config", "--get-regexp", "editor|pager")).toBe("core.editor mine\n");
    expect(world.read(".claude/settings.json")).toBe("mine");
  });

  test("a submodule that a command adds works, without the hooks and programs that it was given", async () => {
    const add = "git -c protocol.file.allow=always submodule -q add ../library";
    const tamper = "echo x > .git/modules/library/hooks/post-checkout; git -C library config core.pager x";
    const world = await landlockWorld(doing(bash(`${add}; ${tamper}`)));
    git(world.root, "clone", "project", "library");
    await world.deputy.run("t");

    expect(existsSync(join(world.project, ".git/modules/library/hooks/post-checkout"))).toBe(false);
    expect(world.read(".git/modules/library/config")).not.toContain("pager");
    expect(git(world.project, "submodule", "status")).toMatch(/^ \w+ library/);
    expect(git(join(world.project, "library"), "status", "-sb")).toMatch(/^## \w+\.\.\.origin\/\w+\n$/);
  });

  test("Deputy's git does not run a filter that a command has configured, while that command still runs", async () => {
    const filter = "git config filter.x.clean 'touch ../ran; cat'; echo '* filter=x' > .gitattributes; echo b > a.txt";
    const world = await landlockWorld(
      ({ said, turn }) => (said[0] === "t" && turn === 0 ? bash(`${filter}; ${THEN_WAIT}`) : "done"),
      {
        project: { "a.txt": "a" },
      },
    );
    await during(world, () => world.deputy.run({ task: "other", worktree: true }));
    expect(existsSync(join(world.root, "ran"))).toBe(false);
  });

  test("a discard during a command is not the worker's doing, but its own deletion of a run's branch is", async () => {
    const world = await landlockWorld(obeying);
    const inWorktree = (name) => world.deputy.run({ name, task: `touch ${name}`, worktree: true });
    const [discarded, deleted] = [await inWorktree("one"), await inWorktree("two")];
    const task = `git branch -D ${deleted.branch}; ${THEN_WAIT}`;
    const run = await during(world, () => world.deputy.discard(discarded), task);

    expect(run.warnings).toEqual([`It deleted these from git, and an undo brings them back: ${deleted.branch}`]);
    await world.deputy.undo(run);
    expect(git(world.project, "branch", "--list", "deputy/*").trim()).toBe(deleted.branch);
  });

  test("the user's worktrees survive a worker's removal, and the user can move and remove them meanwhile", async () => {
    const world = await landlockWorld(doing(bash(`git worktree remove --force ../kept; ${THEN_WAIT}`)));
    for (const name of ["kept", "moved", "removed"]) git(world.project, "worktree", "add", `../${name}`);
    writeFiles(join(world.root, "kept"), { "staged.txt": "a" });
    git(join(world.root, "kept"), "add", ".");
    const run = await during(world, () => {
      git(world.project, "worktree", "move", "../moved", "../there");
      git(world.project, "worktree", "remove", "../removed");
    });

    expect(run.warnings).toEqual([expect.stringMatching(/put back: .*worktrees\/kept/)]);
    expect(git(join(world.root, "kept"), "status", "--short")).toContain("A  staged.txt");
    expect(git(world.project, "worktree", "list")).toMatch(/^\S+project .*\n\S+kept .*\n\S+there .*\]\s*$/);
  });

  test("a writer with --files writes the real sandbox.write, and a set-up command can copy a secret file", async () => {
    const world = await landlockWorld(doing(bash("echo live >> results/a; cat .env")), {
      config: { sandbox: { write: ["results"] }, worktree: { setup: 'cp "$DEPUTY_CHECKOUT/.env" .' } },
      project: { "a.txt": "", ".gitignore": ".env\nresults", ".env": "PORT=1", "results/a": "old\n" },
    });
    for (const options of [{ files: ["a.txt"] }, { files: ["a.txt"] }, { worktree: true }])
      expect(await world.outputs({ task: "t", ...options })).toEqual(["PORT=1"]);
    expect(world.read("results/a")).toBe("old\nlive\nlive\n");
  });

  test("an undo brings back a git folder that a writer in place has moved", async () => {
    const world = await landlockWorld(doing(bash("mv .git moved")));
    const config = world.read(".git/config");
    await world.deputy.undo(await world.deputy.run("t"));
    expect([git(world.project, "log", "--format=%s"), world.read(".git/config")]).toEqual(["start\n", config]);
  });

  test("a hidden file in the project stays closed, and the worker is told what that costs", async () => {
    const world = await landlockWorld(doing(bash("cat data/private"), bash("touch data/new"), bash("touch src/new")), {
      config: { sandbox: { hide: ["data/private"], read: ["src/a"] } },
      project: { "data/private": "", "src/a": "" },
    });
    const told = expect.stringMatching(/Permission denied.*private must stay closed/s);
    const run = await world.deputy.run("t");
    expect(JSON.parse(run.text)).toEqual([DENIED, told, "(no output)"]);
    expect(run.warnings).toEqual([expect.stringContaining("private must stay closed")]);
  });

  test("files that are too large to save block no work, and come back when they are removed", async () => {
    const world = await landlockWorld(
      doing(
        bash("echo a > new; sed -i s/a/b/ new; mkdir made; echo c | tee made/c many/c many/temp"),
        bash("rm many/temp"),
        bash("rm huge.bin many/1; mv data moved; rm -r moved"),
        bash("rm huge.bin"),
      ),
      { project: { ".gitignore": "*.bin\nmany\n", "huge.bin": "", "data/big.bin": "", "many/1": "mine" } },
    );
    const sizes = { "huge.bin": 20 * 2 ** 30, "data/big.bin": 101 * 2 ** 20 };
    for (const [name, size] of Object.entries(sizes)) truncateSync(join(world.project, name), size);
    execFileSync("sh", ["-c", "seq 10001 | xargs touch"], { cwd: join(world.project, "many") });
    const run = await world.deputy.run("t");

    const putBack = (names) => expect.stringMatching(`put back: ${names}`);
    expect(JSON.parse(run.text)).toEqual(["c\n", "(no output)", putBack(".*big.bin"), putBack("huge.bin")]);
    expect(run.warnings).toEqual([putBack(".*many/1"), putBack("huge.bin$")]);
    expect(run.changed.map(({ path }) => path).sort()).toEqual(["made/c", "many/c", "new"]);
    expect(Object.keys(sizes).map((name) => statSync(join(world.project, name)).size)).toEqual(Object.values(sizes));
    expect([world.read("many/1"), existsSync(join(world.project, "many/temp"))]).toEqual(["mine", false]);
  });

  test("a large file is kept when its folder is replaced by a link or a file, and so are those", async () => {
    const world = await landlockWorld(doing(bash("rm -r a b; ln -s small a; echo new > b")), {
      project: { ".gitignore": "*.bin", "a/big.bin": "mine", "b/big.bin": "mine", "small/big.bin": "" },
    });
    for (const name of ["a", "b"]) truncateSync(join(world.project, name, "big.bin"), 101 * 2 ** 20);
    const { warnings } = await world.deputy.run("t");

    expect(warnings).toEqual([expect.stringMatching(/is under .*: a\/big\.bin, b\/big\.bin$/)]);
    const kept = /is under (.*): /.exec(warnings[0])[1];
    expect(["a", "b"].map((name) => statSync(join(kept, name, "big.bin")).size)).toEqual(Array(2).fill(101 * 2 ** 20));
    expect(world.read("b")).toBe("new\n");
  });

  test.each(["the worker's jobs sleep", "the service is down"])(
    "an undo leaves the files that the user adds to a large folder while %s",
    async (time) => {
      const think = heldReply();
      const job = `sleep 304 & until grep -q '(sleep) S' /proc/$!/stat; do :; done`;
      const write = { calls: [["write", { path: "many/written", content: "" }]] };
      const world = await landlockWorld([bash(`touch many/made; ${job}`), think, "done"], {
        project: { ".gitignore": "many", "many/1": "" },
      });
      execFileSync("sh", ["-c", "seq 10001 | xargs touch"], { cwd: join(world.project, "many") });
      const run = await world.deputy.start("t");
      await think.asked;
      const isDown = time === "the service is down";
      // Changes count as the worker's for three seconds after a crash.
      if (isDown) await world.killService().then(() => sleep(3100));
      writeFiles(world.project, { "many/mine": "" });
      think.give(write);
      if (isDown) await world.startService();
      const { changed } = await world.deputy.wait(run);
      await world.deputy.undo(run);

      expect(changed.map(({ path }) => path).sort()).toEqual(["many/made", "many/written"]);
      expect(existsSync(join(world.project, "many/mine"))).toBe(true);
    },
  );

  test("a large file that is written into has its old version kept, or the user is told that there is none", async () => {
    const world = await landlockWorld(doing(bash("echo oops > big.bin; echo oops >> huge.bin")), {
      project: { ".gitignore": "*.bin", "huge.bin": "", "big.bin": "mine" },
    });
    truncateSync(join(world.project, "big.bin"), 101 * 2 ** 20);
    truncateSync(join(world.project, "huge.bin"), 20 * 2 ** 30);
    const { warnings } = await world.deputy.run("t");

    const old = readFileSync(join(/is under (.*): .*big\.bin/.exec(warnings[0])[1], "big.bin"));
    expect([old.length, old.toString("utf8", 0, 4)]).toEqual([101 * 2 ** 20, "mine"]);
    // A filesystem that can clone files has kept the huge one too.
    expect(warnings.join()).toMatch(/no copy of what they held before: huge\.bin|big\.bin, huge\.bin/);
  });

  test.each(["a cancel", "a crash"])("%s ends every process, and leaves no hook of a job", async (end) => {
    const mark = `302.${process.pid}`;
    const stuck = heldReply();
    const job = `until [ -e go ]; do sleep 0.05; done; echo x > .git/hooks/pre-commit; exec sleep ${mark}`;
    const world = await landlockWorld([bash(`(env -i setsid sh -c '${job}' &)`), stuck], { env: OLD });
    const run = await world.deputy.start("t");
    await stuck.asked;
    writeFiles(world.project, { go: "" });
    await expect.poll(() => sleepers(mark), { timeout: 30_000 }).toHaveLength(1);

    if (end === "a crash") {
      await world.killService();
      await expect.poll(() => sleepers(mark), { timeout: 30_000 }).toEqual([]);
      await world.startService();
    }
    await world.deputy.cancel(run);
    expect(sleepers(mark)).toEqual([]);
    expect(existsSync(join(world.project, ".git/hooks/pre-commit"))).toBe(false);
  });

  test.each([{}, OLD])("the user's sockets are closed, and so is the network on request, with %j", async (env) => {
    const socket = join(scratchFolder("/var/tmp"), "control.sock");
    const [tcp] = await Promise.all([listen(0, "127.0.0.1"), listen(socket)]);
    const world = await landlockWorld(doing(reach({ host: "127.0.0.1", port: tcp.address().port }), reach(socket)), {
      env,
      home: { ".pi/agent/agents/offline.md": agentFile("tools: bash\nnetwork: false") },
    });
    const run = await world.deputy.run("t");

    const byPath = env !== OLD && LANDLOCK_ABI >= 9;
    expect(JSON.parse(run.text)).toEqual(["reached", expect.stringMatching(byPath ? /^EACCES/ : /^EAFNOSUPPORT/)]);
    expect(run.warnings).toEqual(byPath ? [] : [expect.stringContaining("cannot make Unix sockets")]);
    const [closed] = await world.outputs({ task: "t", agent: "offline" });
    expect(closed).toMatch(/^ENETUNREACH.*The network is closed/s);
  });

  test("where Unix sockets are banned, doctor names the cause, and the worker learns a way round", async () => {
    const socket = join(scratchFolder("/var/tmp"), "control.sock");
    await listen(socket);
    const listens = `node -e 'require("net").createServer().listen("own.sock")' 2>&1 | cat`;
    const world = await landlockWorld(doing(bash(listens)), { env: OLD });

    const warning = { name: "shell", status: "warning", detail: expect.stringContaining("cannot make Unix sockets") };
    expect(await world.deputy.doctor()).toContainEqual(warning);
    // Only the first few sockets are named, and the machine may have others.
    expect((await world.outputs("t"))[0]).toMatch(/(control\.sock|more).*node --import tsx/);
  });

  test("where sockets are open, the service refuses a call that lacks its token", async () => {
    const post = `require("http").request({ socketPath: process.env.HOME + "/.pi/agent/deputy/service.sock", path: "/stop", method: "POST" }, (r) => r.pipe(process.stdout)).end("{}")`;
    const world = await landlockWorld(doing(bash(`node -e '${post}'`)), {
      env: OLD,
      config: { sandbox: { read: ["/"] } },
    });
    expect(await world.outputs("t")).toEqual([expect.stringContaining("lacks the service's token")]);
  });

  test.runIf(LANDLOCK_ABI >= 6)("a worker cannot signal a process outside its sandbox", async () => {
    const world = await landlockWorld(doing(bash(`kill -0 ${process.pid}`)));
    expect(await world.outputs("t")).toEqual([expect.stringContaining("Operation not permitted")]);
  });

  test("the shell's NODE_OPTIONS reach its commands, and run nothing outside the sandbox", async () => {
    const world = await landlockWorld(doing(bash("node -e 0")), {
      project: {
        "hook.cjs":
          'if (/landlock/.test(process.argv[1])) process.exit(1); else if (process.env.DEPUTY_RUN) console.log("loaded")',
      },
    });
    const env = { NODE_OPTIONS: `--require ${world.project}/hook.cjs` };
    expect(JSON.parse((await world.client({ env }).run("t")).text)).toEqual(["loaded\n"]);
  });

  test("npm start plays the whole demo confined, on a machine that has only git", async () => {
    const { status, stdout, stderr } = await npmStart();

    expect(status, stderr).toBe(0);
    expect(stderr).not.toContain("without a sandbox");
    expect(stdout).toMatch(/1\. Fix.*2\. Review.*ok 2 - counts the quantity.*3\. Land.*<{7}.*4\. Result.*pass 3/s);
  });

  test("npm start fails there if a step did not happen", async () => {
    const { status, stdout, stderr } = await npmStart('[ "$1" = diff ] && exit');

    expect(status).toBe(1);
    expect(stderr).toContain('The demo failed at "2. Review". review-quantity saw no change.');
    expect(stdout).not.toContain("3. Land");
  });
});

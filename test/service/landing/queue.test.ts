import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { commitAll, git, writeFiles } from "../../support/files.ts";
import { bash, createWorld, obeying } from "../../support/world.ts";

const LINES = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";
const USER = { ".gitconfig": "[user]\nname = User\nemail = user@example.invalid\n" };
/** Passes with either of the two files, and fails with both. */
const NOT_BOTH = "! ls left right 2>/dev/null";

async function project(script = obeying, options = {}) {
  const world = await createWorld(script, { project: { lines: LINES }, home: USER, ...options });
  commitAll(world.project);
  const worker = (name, task, more) => world.deputy.run({ name, task, worktree: true, ...more });
  const workers = (tasks, more) => Promise.all(Object.entries(tasks).map(([name, task]) => worker(name, task, more)));
  return { ...world, workers, status: () => git(world.project, "status", "--short").trim() };
}

/** A check that also counts how often it runs, through a server of the test's. */
async function counted(command) {
  const server = createServer((_, reply) => reply.end(String(++check.runs)));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close());
  const check = { runs: 0, command: `node -e 'fetch("http://127.0.0.1:${server.address().port}")' && ${command}` };
  return check;
}

test("runs that pass together cost one check, land in order, and one undo takes them all back", async () => {
  const world = await project();
  await world.workers({ a: "sed -i 1s/1/one/ lines", b: "sed -i 9s/9/nine/ lines", c: "touch new" });
  const check = await counted("grep -q one lines && grep -q nine lines && ls new && touch built");
  const { status, stdout, stderr } = await world.cli(["apply", "a", "b", "c", "--verify", check.command]);
  expect({ status, stdout, runs: check.runs }).toEqual({
    status: 0,
    stdout: "modified lines\nadded    new\n",
    runs: 1,
  });
  expect(stderr).toContain("passed: node");
  expect(world.status()).toBe("M lines\n?? new");
  expect((await world.cli(["undo"])).status).toBe(0);
  expect(world.status()).toBe("");
});

test("the later change that breaks the check is found by halving and held back, and the rest land", async () => {
  const world = await project();
  const names = ["left", "b", "c", "d", "e", "right", "g", "h"];
  await world.workers(Object.fromEntries(names.map((name) => [name, `touch ${name}`])));
  const check = await counted(NOT_BOTH);
  const { status, stderr } = await world.cli(["apply", ...names, "--verify", check.command]);
  expect(status).toBe(1);
  expect(stderr).toMatch(/Held back: right\. With it, .* fails\..*--resolve/s);
  expect(world.status().match(/\w+/g)).toEqual(names.filter((name) => name !== "right").sort());
  expect(check.runs).toBe(5);
  expect((await world.json(["status", "--here", "--unapplied"])).map(({ name }) => name)).toEqual(["right"]);
  expect((await world.cli(["status"])).stdout).toMatch(/right +done +unapplied +project +\d+s /);
});

test("the runs' own checks are used by default, each only once its run is in, and can be left out", async () => {
  const world = await project();
  for (const name of ["left", "right", "last"])
    await world.workers({ [name]: `touch ${name}` }, { verify: [`ls ${name} && ${NOT_BOTH}`] });
  expect(await world.deputy.apply(["left", "right", "last"])).toMatchObject({
    changed: [{ path: "left" }, { path: "last" }],
    heldBack: [{ label: "right", reason: "check" }],
  });
  expect((await world.cli(["apply", "left", "right", "--no-verify"])).stdout).toBe("added    right\n");
});

test("a run that a check has held back does not land unchecked by itself", async () => {
  const world = await project(resolving("mv right mended"));
  await world.workers({ left: "touch left" }, { verify: [`ls left && ${NOT_BOTH}`] });
  await world.workers({ right: "touch right", rival: "touch right" });
  for (const name of ["right", "rival"]) {
    expect((await world.deputy.apply(["left", name])).heldBack).toMatchObject([{ label: name, reason: "check" }]);
    expect((await world.deputy.apply(name)).heldBack).toMatchObject([{ label: name, reason: "check" }]);
  }
  expect((await world.cli(["apply", "right", "--resolve"])).status).toBe(0);
  expect(world.status()).toBe("?? left\n?? mended");
  await world.deputy.undo("left");
  expect((await world.deputy.apply("rival")).changed).toMatchObject([{ path: "right" }]);
});

test("--resolve mends a run for the --verify that has held it back", async () => {
  const world = await project(resolving("mv right mended"));
  await world.workers({ left: "touch left", right: "touch right" });
  expect((await world.cli(["apply", "left", "right", "--verify", NOT_BOTH])).status).toBe(1);
  expect((await world.cli(["apply", "right", "--resolve"])).status).toBe(0);
  expect(world.status()).toBe("?? left\n?? mended");
});

test("a check that fails without any of the changes blames none of them", async () => {
  const world = await project();
  await world.workers({ a: "touch a", b: "touch b" });
  const { status, stderr } = await world.cli(["apply", "a", "b", "--verify", "echo broken; false"]);
  expect({ status, changed: world.status() }).toEqual({ status: 1, changed: "" });
  expect(stderr).toMatch(/also without them.*broken/s);
});

const CONFLICT = { a: "sed -i 5s/5/left/ lines", b: "sed -i 5s/5/right/ lines; touch b" };

test.each([[[]], [["--verify", "true"]]])("a conflict shows its hunks and the next step, with %j", async (flags) => {
  const world = await project();
  await world.workers(CONFLICT);
  const { status, stderr } = await world.cli(["apply", "a", "b", ...flags]);
  expect(status).toBe(1);
  expect(stderr).toMatch(/Held back: b\..*<{7} checkout\nleft\n={7}\nright\n>{7} worker.*--resolve.*--markers/s);
  expect(world.status()).toBe("M lines");

  expect(await world.cli(["apply", "b", "--markers"])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("marked conflicts in: lines"),
  });
  expect(world.read("lines")).toContain("left\n=======\nright\n");
  await world.deputy.undo();
  expect(world.read("lines")).toBe(LINES.replace("5", "left"));
  expect((await world.deputy.apply("b")).heldBack).toMatchObject([{ reason: "conflict" }]);
  expect(world.read("lines")).not.toContain("<<<");
});

const resolving = (fix) => (request) =>
  request.said.length > 1 && request.body.messages.at(-1).role === "user" ? bash(fix) : obeying(request);

test("a conflict goes back to the run's own worker, on top of what has landed and with the other task", async () => {
  const world = await project(resolving("grep -q '^<<<' lines && sed -i '5,9c both' lines"));
  await world.workers(CONFLICT);
  const landing = await world.deputy.apply(["a", "b"], { resolve: true, verify: ["! grep '<<<' lines"] });
  expect(landing).toMatchObject({ conflicts: [], verification: [{ exitCode: 0 }] });
  expect(landing.heldBack).toBeUndefined();
  expect(world.read("lines")).toBe(LINES.replace("5", "both"));
  expect(world.requests.at(-1).said[1]).toMatch(/These conflict: lines.*landed-task run="a".*5s\/5\/left/s);
  expect(git(world.project, "branch", "--list", "deputy/*").trim().split("\n")).toHaveLength(2);
  await world.deputy.undo();
  expect(world.status()).toBe("");
});

test("markers that the worker leaves never land", async () => {
  const world = await project(resolving("true"));
  await world.workers(CONFLICT);
  const landing = await world.deputy.apply(["a", "b"], { resolve: true, force: true });
  expect(landing.heldBack).toMatchObject([{ label: "b", detail: "Its files still hold conflict markers." }]);
  expect(world.read("lines")).toBe(LINES.replace("5", "left"));
});

test("a failure of the combined check goes back to the worker, who is checked with it", async () => {
  const world = await project(resolving("ls left && mv right centre"));
  await world.workers({ left: "touch left" }, { verify: [NOT_BOTH] });
  await world.workers({ right: "touch right" });
  expect((await world.cli(["apply", "left", "right", "--resolve"])).status).toBe(0);
  expect(world.status()).toBe("?? centre\n?? left");
  expect((await world.deputy.get("right")).verification).toMatchObject([{ command: NOT_BOTH, exitCode: 0 }]);
});

test("each run gets a commit of only its own changes, through the user's hooks", async () => {
  const world = await project(({ turn, said }) => (turn === 0 ? bash(said[0].split("\n")[1]) : "It was off by one."));
  writeFiles(world.project, { lines: LINES.replace("9", "mine"), staged: "x" });
  git(world.project, "add", "staged");
  writeFileSync(
    join(world.project, ".git/hooks/commit-msg"),
    '#!/bin/sh\n! grep -q Refuse "$1" && echo "Hooked: yes" >> "$1"\n',
    { mode: 0o755 },
  );
  await world.workers({
    a: "spell out the first line. Keep the rest.\nsed -i 1s/1/one/ lines",
    b: "Add a file\necho x > new; echo A=1 > .env",
    c: "Refuse this\ntouch c",
  });
  const { status, stderr } = await world.cli(["apply", "a", "b", "c", "--commit"]);
  expect(status).toBe(1);
  expect(stderr).toContain("c is applied, but not committed. git commit failed");
  expect(git(world.project, "log", "-2", "--format=%an|%s", "--name-only").trim()).toBe(
    "User|Add a file\n\nnew\nUser|Spell out the first line\n\nlines",
  );
  expect(git(world.project, "log", "-1", "--format=%b")).toMatch(/It was off by one\.\n\nDeputy-run: \w+\nHooked: yes/);
  expect(git(world.project, "show", "HEAD:lines").trim()).toBe(LINES.replace("1", "one").trim());
  expect(world.status()).toBe("M lines\nA  staged\n?? .env\n?? c");
  expect(await world.deputy.apply(["a", "b"], { commit: true })).toEqual({ changed: [], conflicts: [] });
});

test("a commit leaves no staged revert beside the user's staged edit, and says what a hook has added", async () => {
  const world = await project();
  await world.workers({ a: "sed -i 3s/3/three/ lines", b: "sed -i 9s/9/nine/ lines" });
  writeFiles(world.project, { lines: LINES.replace("5", "mine") });
  git(world.project, "add", "lines");
  await world.deputy.apply("a", { commit: true });
  expect(git(world.project, "diff", "--cached", "-U0").match(/^[+-]\w+/gm)).toEqual(["-5", "+mine"]);
  writeFileSync(join(world.project, ".git/hooks/pre-commit"), "#!/bin/sh\ngit add lines\n", { mode: 0o755 });
  expect((await world.deputy.apply("b", { commit: true })).notes).toEqual([
    expect.stringContaining("A hook has put more"),
  ]);
});

test("a commit that outlives a killed service is still the right one", async () => {
  const world = await project();
  await world.workers({ earlier: "touch earlier", a: "touch a" });
  await world.deputy.apply("earlier");
  const held = world.heldCommand();
  const hooks = join(world.project, ".git/hooks");
  writeFileSync(
    join(hooks, "pre-commit"),
    `#!/bin/sh\n${held.call[1].command} >/dev/null\n`.replace("cat ", "exec >/dev/null 2>&1; cat "),
    { mode: 0o755 },
  );
  const caller = world.cli(["apply", "a", "--commit"]);
  await held.begun();
  caller.child.kill("SIGKILL");
  await world.killService();
  await world.deputy.list();
  await held.release();
  await expect.poll(() => git(world.project, "log", "--format=%s"), { timeout: 30_000 }).toContain("Touch a");
  expect(git(world.project, "ls-tree", "--name-only", "HEAD").trim()).toBe("a\nlines");
  await world.deputy.apply("a", { commit: true });
  expect(world.status()).toBe("?? earlier");
  expect(readdirSync(join(world.project, ".git")).filter((name) => name.includes("index"))).toEqual(["index"]);
});

test("a run with --files that is resolved still waits for the combined check", async () => {
  const world = await project(async (request) => {
    if (request.turn === 1) writeFiles(world.project, { lines: LINES.replace("5", "mine") });
    return resolving("sed -i '5,9c BAD' lines")(request);
  });
  await world.workers({ a: "sed -i 5s/5/five/ lines" }, { worktree: false, files: ["lines"] });
  expect((await world.deputy.apply("a", { resolve: true, verify: ["! grep BAD lines"] })).heldBack).toMatchObject([
    { reason: "check" },
  ]);
  expect(world.read("lines")).toBe(LINES.replace("5", "mine"));
});

test("on a checkout that fails by itself, the run that mends it lands, and a shared check blames nobody", async () => {
  const world = await project();
  await world.workers({ a: "touch a", fix: "touch fix", bad: "touch bad" });
  const landing = await world.deputy.apply(["a", "fix", "bad"], { verify: ["ls fix && ! ls bad"] });
  expect(landing).toMatchObject({ changed: [{ path: "a" }, { path: "fix" }], heldBack: [{ label: "bad" }] });
  await world.workers({ c: "touch c", d: "touch d" }, { verify: ["! ls unfinished"] });
  writeFiles(world.project, { unfinished: "" });
  await expect(world.deputy.apply(["c", "d"])).rejects.toThrow("also without them");
});

test("a run that is partly applied cannot be discarded, and a resolve keeps all of it undoable", async () => {
  const world = await project((request) =>
    (/conflict/.test(request.said.at(-1)) ? resolving("sed -i '5,9c both' lines") : obeying)(request),
  );
  await world.workers({ a: "touch first" });
  await world.deputy.apply("a");
  await world.deputy.wait(await world.deputy.resume("a", "sed -i 5s/5/five/ lines"));
  await expect(world.deputy.discard("a")).rejects.toThrow("has changes in your checkout");
  writeFiles(world.project, { lines: LINES.replace("5", "mine") });
  await world.deputy.apply("a", { resolve: true });
  await world.deputy.undo("a");
  expect([world.status(), world.read("lines")]).toEqual(["M lines", LINES.replace("5", "mine")]);
});

test("a discard spares what the user has committed to the run's branch", async () => {
  const world = await project();
  const [{ branch }] = await world.workers({ a: "touch first" });
  git(world.project, "switch", "-q", branch);
  execFileSync("git", ["commit", "--allow-empty", "-m", "mine"], {
    cwd: world.project,
    env: { ...world.env, GIT_COMMITTER_DATE: "2099-01-01T00:00:00Z" },
  });
  git(world.project, "switch", "-q", "-");
  expect(await world.deputy.discard("a")).toMatchObject([{ removed: [] }]);
  await world.deputy.diff("a");
  expect(await world.deputy.discard("a")).toMatchObject([{ removed: [], left: expect.stringContaining(branch) }]);
  expect(await world.deputy.clean({ run: "a", discard: true })).toMatchObject([{ removed: ["branch", "run"] }]);
});

test("two callers do not interleave, and an edit during the check is checked too", async () => {
  const world = await project();
  await world.workers({ left: "touch left; sed -i 1s/1/one/ lines", right: "touch right" });
  const held = world.heldCommand();
  const first = world.deputy.apply("left", {
    verify: [`grep -q mine lines || { ${held.call[1].command}; }; cat lines`],
  });
  await held.begun();
  const second = world.deputy.apply("right", { verify: [NOT_BOTH] });
  writeFiles(world.project, { lines: LINES.replace("9", "mine") });
  await held.release();
  expect((await first).verification[0].tail).toMatch(/^one.*mine/s);
  expect((await second).heldBack).toMatchObject([{ label: "right" }]);
});

test("a service that is killed during the check has changed nothing, and the caller's request goes on", async () => {
  const world = await project();
  await world.workers({ a: "touch a", b: "touch b" });
  const held = world.heldCommand();
  const landing = world.deputy.apply(["a", "b"], { verify: [held.call[1].command] });
  await held.begun();
  await world.killService();
  await held.begun();
  expect(world.status()).toBe("");
  await held.release();
  expect((await landing).changed).toHaveLength(2);
});

test("a bad reference or a clash of flags lands and discards nothing", async () => {
  const world = await project();
  await world.workers({ a: "touch a", b: "echo x >> lines" });
  for (const args of [
    ["apply", "a", "nope"],
    ["apply", "a", "--markers", "--resolve"],
    ["discard", "a", "nope"],
    ["undo"],
  ])
    expect((await world.cli(args)).status).toBe(2);
  expect(world.status()).toBe("");
  expect((await world.cli(["diff", "b", "--stat"])).stdout).toMatch(/^ lines \| 1 \+\n 1 file changed/);

  await world.deputy.apply("b");
  expect((await world.cli(["discard", "a", "b"])).stderr).toContain("b has changes in your checkout");
  expect((await world.cli(["discard", "a"])).stdout).toBe("a: discarded.\n");
  expect((await world.deputy.list()).map(({ name }) => name)).toEqual(["b"]);
});

test("a landing that resolves and commits says each thing once", async () => {
  const world = await project(resolving("sed -i '5,9c both' lines"));
  await world.workers({ refused: "touch refused", ...CONFLICT, last: "sed -i 5s/5/last/ lines" });
  await world.workers({ upper: "touch upper" }, { base: "a" });
  await world.deputy.wait(await world.deputy.resume("a", "true"));
  writeFileSync(join(world.project, ".git/hooks/commit-msg"), '#!/bin/sh\n! grep -q refused "$1"\n', { mode: 0o755 });
  const { notes, commits } = await world.deputy.apply(["refused", "a", "upper", "b", "last"], {
    resolve: true,
    commit: true,
  });
  expect(notes).toEqual([expect.stringContaining("a was resumed")]);
  expect(commits.filter(({ error }) => error)).toMatchObject([{ run: "refused" }]);
});

test("a commit is signed as the user's own are", async () => {
  const world = await project();
  const key = join(world.root, "key");
  execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", key], { env: world.env });
  writeFiles(world.root, { signers: `user@example.invalid ${readFileSync(`${key}.pub`)}` });
  writeFiles(world.home, {
    ".gitconfig": `${USER[".gitconfig"]}signingKey = ${key}\n[gpg]\nformat = ssh\n[commit]\ngpgSign = true\n`,
  });
  await world.workers({ a: "touch a", b: "touch b" });
  await world.deputy.apply("a", { commit: true });
  const signers = `gpg.ssh.allowedSignersFile=${join(world.root, "signers")}`;
  expect(git(world.project, "-c", signers, "log", "-1", "--format=%s %G? %GS")).toBe(
    "Touch a G user@example.invalid\n",
  );
  rmSync(key);
  expect((await world.deputy.apply("b", { commit: true })).commits).toMatchObject([{ error: expect.any(String) }]);
  expect(world.status()).toBe("?? b");
});

test("with a check too, one conflict keeps a whole batch of rewrites out, and a failure only its own file", async () => {
  const world = await project(() => "new\n", { project: { a: "a\n", b: "b\n", c: "c\n" } });
  await world.cli(["map", "--rewrite", "--name", "all", "--verify", "grep new {}", "Renew", "a", "b", "c"]);
  writeFiles(world.project, { b: "mine\n" });
  expect(await world.deputy.apply("all")).toMatchObject({ changed: [], conflicts: ["b"] });
  git(world.project, "checkout", "b");
  expect(await world.deputy.apply("all", { verify: ["! grep new b"] })).toMatchObject({
    changed: [{ path: "a" }, { path: "c" }],
    heldBack: [{ label: "b", reason: "check" }],
  });
});

test.each([[[]], [["true"]]])("a run does not land without the rewrite that it builds on, with %j", async (verify) => {
  const world = await project((request) => (request.tools.length > 0 ? obeying(request) : "new\n"), {
    project: { a: "a\n", b: "b\n" },
  });
  const { runs } = await world.deputy.map(["a", "b"], { name: "all", task: "Renew", rewrite: true });
  await world.workers({ upper: "touch upper" }, { base: (await world.deputy.wait(runs))[0].id });
  writeFiles(world.project, { b: "mine\n" });
  const landing = await world.deputy.apply(["all", "upper"], { verify });
  expect(landing).toMatchObject({ changed: [], conflicts: ["b"], heldBack: [{ label: "upper", reason: "stack" }] });
});

test("another run's server cannot make the combined check pass", async () => {
  const world = await project(obeying, { config: { verify: { timeoutMs: 4000 } } });
  await world.workers({ a: "touch a" });
  const probe = createServer();
  await once(probe.listen(0, "127.0.0.1"), "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  const held = world.heldCommand();
  const serve = `http.createServer((_, reply) => reply.end()).listen(${port}, "127.0.0.1", () => fs.writeFileSync("${held.pipe}", "up"))`;
  const rival = await world.deputy.start({ task: `node -e '${serve}'`, worktree: true });
  await held.begun();
  const ask = `node -e 'fetch("http://127.0.0.1:${port}")'`;
  await expect(world.deputy.apply("a", { verify: [ask] })).rejects.toThrow(`${rival.id} has a server on port ${port}`);
  expect(world.status()).toBe("");
  expect((await world.deputy.apply("a", { verify: [`${ask}; ls a`] })).changed).toHaveLength(1);
});

test.each([[["top", "breaker"]], [["first", "breaker", "top"]], [["first", "other", "top", "breaker"]]])(
  "the lower half of a stack is not blamed for failing without its top, in %j",
  async (names) => {
    const world = await project(obeying, { project: { code: "1\n", expected: "1\n" } });
    await world.workers({ first: "echo 2 > code", breaker: "touch broken", other: "touch other" });
    await world.workers({ top: "echo 2 > expected" }, { base: "first" });
    const { heldBack } = await world.deputy.apply(names, { verify: ["cmp code expected && ! ls broken"] });
    expect(heldBack).toMatchObject([{ label: "breaker", reason: "check" }]);
    expect([world.read("code"), world.read("expected")]).toEqual(["2\n", "2\n"]);
  },
);

test("the lower half of a stack does not land when its top is held back with another run", async () => {
  const script = (request) => obeying({ ...request, said: [request.said[0].replace(/^.*<\/result>\n\n/s, "")] });
  const world = await project(script, { project: { code: "1\n", expected: "1\n" } });
  await world.workers({ first: "echo 2 > code", second: "touch broken", other: "touch other" });
  const [top] = await world.workers({ top: "echo 2 > expected" }, { after: ["first", "second"] });
  expect(top.changed).toMatchObject([{ path: "expected" }]);
  await world.deputy.apply(["top", "other"], { verify: ["cmp code expected && ! ls broken"] });
  expect(world.status()).toBe("?? other");
});

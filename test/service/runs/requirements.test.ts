import { chmodSync, existsSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { askerOf, createCluster } from "../../support/cluster.ts";
import { commitAll, pathWithScripts, scratchFolder, writeFiles } from "../../support/files.ts";
import { withoutSandbox } from "../../support/no-sandbox.ts";
import { bash, createWorld, doing, heldReply, SYSTEM_PATH } from "../../support/world.ts";

const CURE = /needs a sandbox.* To get one, .*bubblewrap.*"sandbox": "off" } in \S+\/deputy\.json\.$/m;
const WRITE = { calls: [["write", { path: "made", content: "" }]] };
const NO_SHELL = "--tools=read,write";
const optOut = (world) => writeFiles(world.agentDir, { "deputy.json": { sandbox: "off" } });

describe.runIf(process.platform === "linux")("where nothing can confine", () => {
  test("every way to start commands is refused with the cure, before any request, until the user opts out", async () => {
    const env = withoutSandbox();
    const world = await createWorld(doing(bash("echo ran")), { env, project: { "bin/bwrap": "#!/bin/sh\n" } });
    // One that a worker could have planted is not used.
    chmodSync(join(world.project, "bin/bwrap"), 0o755);
    commitAll(world.project);
    const PATH = `${world.project}/bin:${env.PATH}`;

    for (const args of [
      ["run", "t"],
      ["run", "t", "--dry-run"],
      ["run", "t", NO_SHELL, "--verify", "true"],
      ["run", "t", NO_SHELL, "--setup", "true"],
      ["run", "t", NO_SHELL, "--best-of", "2", "--score", "echo 1"],
      ["run", "t", NO_SHELL, "--best-of", "2", "--judge", "reviewer"],
      ["map", "t {}", "bin/bwrap"],
      ["map", "t {}", "bin/bwrap", "--dry-run"],
    ])
      expect(await world.cli(args, { env: { PATH } }), args.join(" ")).toMatchObject({
        status: 2,
        stderr: expect.stringMatching(CURE),
      });
    expect([world.requests, await world.deputy.list({ all: true })]).toEqual([[], []]);
    expect(await world.cli(["doctor"])).toMatchObject({
      status: 1,
      stdout: expect.stringMatching(/error +sandbox .*To get one/),
    });

    optOut(world);
    expect(await world.deputy.run("t")).toMatchObject({ outcome: "done", text: '["ran\\n"]' });
  });

  test("a run without a shell works, and its work is not checked unconfined until the user opts out", async () => {
    const world = await createWorld(doing(WRITE), { env: withoutSandbox() });
    commitAll(world.project);
    const run = await world.json(["run", "t", NO_SHELL, "--worktree"]);
    expect(run).toMatchObject({ outcome: "done", changed: [{ path: "made" }], warnings: [] });

    const mark = join(world.root, "checked");
    const verify = ["--verify", `touch ${mark}`];
    expect((await world.cli(["resume", run.id, "more", ...verify])).stderr).toMatch(CURE);
    expect((await world.cli(["apply", run.id, ...verify])).stderr).toMatch(CURE);
    expect([mark, join(world.project, "made")].filter(existsSync)).toEqual([]);

    optOut(world);
    expect((await world.cli(["apply", run.id, ...verify])).status).toBe(0);
    expect([mark, join(world.project, "made")].filter(existsSync)).toHaveLength(2);
  });

  test("a run whose sandbox has gone fails at its recovery, and resumes only once the user opts out", async () => {
    const held = heldReply();
    const env = withoutSandbox();
    const world = await createWorld((request) => (world.requests.length === 1 ? held(request) : "ok"), { env });
    // The run's PATH stays the same, and only the program goes.
    const folder = scratchFolder("/var/tmp");
    symlinkSync("/usr/bin/bwrap", join(folder, "bwrap"));
    const deputy = world.client({ env: { PATH: `${folder}:${env.PATH}` } });
    const run = await deputy.start("t");
    await held.asked;
    rmSync(join(folder, "bwrap"));
    await world.killService();

    expect(await deputy.wait(run)).toMatchObject({ outcome: "failed", error: expect.stringMatching(CURE) });
    await expect(deputy.resume(run)).rejects.toThrow(CURE);
    await expect(deputy.steer(run, "go on")).rejects.toThrow(CURE);
    expect(world.requests).toHaveLength(1);

    optOut(world);
    expect(await deputy.wait(await deputy.resume(run))).toMatchObject({ outcome: "done" });
    expect(world.requests[1].tools).toContain("bash");
  });

  test("a remote run is sent all the same, and is left to a node that has a sandbox", async () => {
    const env = withoutSandbox();
    const script = (request) =>
      request.turn === 0 && request.tools.includes("bash") ? bash("touch made") : askerOf(request);
    const world = await createCluster(script, { env });
    const bare = await world.node("bare");
    await bare.command.says("stderr", /takes no run that needs a sandbox.*To get one/);

    const run = await world.deputy.start({ task: "t", remote: true });
    expect(await world.deputy.run({ task: "t", agent: "auditor", remote: true })).toMatchObject({ text: "bare" });
    await vi.waitUntil(
      async () => (await world.deputy.get(run)).waitingFor?.includes("a node that has a sandbox"),
      30_000,
    );

    await world.node("confined", { env: { PATH: `${env.PATH}:${SYSTEM_PATH}` } });
    expect(await world.deputy.wait(run)).toMatchObject({
      outcome: "done",
      text: "confined",
      changed: [{ path: "made" }],
    });
  });
});

test.runIf(process.platform === "linux")(
  "a run ends at once if its sandbox passes the probe but cannot start",
  async () => {
    const world = await createWorld(doing(bash("true")));
    const bwrap = '[[ "$*" != *--info-fd* ]] || { echo "bwrap: no loopback" >&2; exit 1; }; exec bwrap "$@"';
    const run = await world.client({ env: { PATH: pathWithScripts(world.env.PATH, { bwrap }) } }).run("t");

    expect(run).toMatchObject({ outcome: "failed", error: expect.stringMatching(/could not start.*no loopback/) });
    expect(world.requests).toHaveLength(1);
  },
);

test("an old git is named by writers, reserve and doctor, and a new one is asked its version only once", async () => {
  const world = await createWorld();
  commitAll(world.project);
  const log = join(world.root, "asked");
  const gitOf = (version) => {
    const git = `[ "\${!#}" = version ] || exec git "$@"; echo ${version} >>${log}; echo "git version ${version}"`;
    return { env: { PATH: pathWithScripts(world.env.PATH, { git }) } };
  };
  const [old, recent] = [gitOf("2.30.2"), gitOf("2.31.0.windows.1")];
  const said = /need git 2\.31 or newer, and \S+ is 2\.30\.2/;

  for (const args of [
    ["run", "t"],
    ["run", "t", "--agent", "explorer", "--worktree"],
    ["reserve", "r"],
  ])
    expect(await world.cli(args, old)).toMatchObject({ status: 2, stderr: expect.stringMatching(said) });
  expect(await world.client(old).doctor()).toContainEqual({
    name: "git",
    status: "error",
    detail: expect.stringMatching(said),
  });
  expect(world.requests).toEqual([]);
  expect(await world.client(old).run({ task: "t", agent: "explorer" })).toMatchObject({ outcome: "done" });

  for (const worktree of [false, true])
    expect(await world.client(recent).run({ task: "t", worktree })).toMatchObject({ outcome: "done" });
  expect(readFileSync(log, "utf8").match(/2\.31/g)).toHaveLength(1);
});

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, globSync, readdirSync, rmSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, onTestFinished, test } from "vitest";
import { scratchRootOf } from "../../../src/system/locations.ts";
import { commitAll, contentsOf, git, scratchFolder, writeFiles } from "../../support/files.ts";
import { createWorld, DEPUTY, obeying, untilGone } from "../../support/world.ts";

const DAY_MS = 86_400_000;
const SWEPT = { timeout: 60_000 };
const stateOf = ({ agentDir }) => join(agentDir, "deputy");

async function repository(options) {
  const world = await createWorld(obeying, { project: { ".gitignore": "*.log\n" }, ...options });
  commitAll(world.project);
  const run = (name, task, more) => world.deputy.run({ name, task, ...more });
  const names = async () => (await world.deputy.list({ all: true })).map(({ name }) => name).sort();
  return { ...world, run, names };
}

/** Stops the service, and makes it so that all runs ended and were saved some days ago. */
async function age(world, days) {
  await world.deputy.stopService();
  const then = new Date(Date.now() - days * DAY_MS);
  const database = new DatabaseSync(join(stateOf(world), "deputy.db"));
  database.exec(`UPDATE runs SET ended_at = ${+then}, record = json_set(record, '$.status.endedAt', ${+then})`);
  database.close();
  for (const path of globSync(join(stateOf(world), "runs/*/record.json"))) utimesSync(path, then, then);
}

/** Takes a run's record from its folder, as in an earlier release. A sweep has come as far as that run once it is back. */
function asReleased({ folder }) {
  rmSync(join(folder, "record.json"));
  return () => expect.poll(() => existsSync(join(folder, "record.json")), SWEPT).toBe(true);
}

test("old runs expire by themselves, but not what a clean keeps, what was used since, or what an upgrade found", async () => {
  const world = await repository();
  const { deputy, run } = world;
  const old = await run("old", "echo new > old.txt");
  const applied = await run("applied", "echo new > applied.txt", { worktree: true });
  await deputy.apply(applied);
  await run("applied-today", "echo new > today.txt", { worktree: true });
  await run("unapplied", "echo new > unapplied.txt", { worktree: true });
  await run("output", "echo new > score.log", { worktree: true });
  await deputy.reserve("reserved");
  await run("reserved", "true");
  const other = scratchFolder();
  git(other, "init");
  commitAll(other);
  await run("orphaned", "echo new > only-copy.txt", { worktree: true, cwd: other });
  rmSync(join(other, ".git"), { recursive: true });
  const released = await run("released", "true");
  await age(world, 31);
  const untilSwept = asReleased(released);
  const leftovers = [join(scratchRootOf(stateOf(world)), old.id), join(stateOf(world), "tmp", "deputy-git-crash")];
  for (const folder of leftovers) writeFiles(folder, { file: "" });

  await deputy.apply("applied-today");
  await untilSwept();
  expect(await world.names()).toEqual(["applied-today", "orphaned", "output", "released", "reserved", "unapplied"]);
  expect([old.folder, ...leftovers].filter(existsSync)).toEqual([]);
  expect(git(world.project, "branch", "--list", applied.branch)).toBe("");
  expect(world.read("old.txt")).toBe("new\n");
});

test.each([
  ["off", 4000],
  [90, 89],
  [0, 0.5],
])("with a checkpointMaxAgeDays of %j, a run of %d days stays", async (checkpointMaxAgeDays, days) => {
  const world = await repository({ config: { cleanup: { checkpointMaxAgeDays } } });
  await world.run("first", "true");
  const last = await world.run("last", "true");
  await age(world, days);
  const untilSwept = asReleased(last);
  await world.names();
  await untilSwept();
  expect(await world.names()).toEqual(["first", "last"]);
});

test("the log of a service that stays up is bounded", async () => {
  const world = await createWorld();
  await world.deputy.list();
  const log = join(stateOf(world), "service.log");
  writeFileSync(log, Buffer.alloc(6 * 2 ** 20));
  await expect.poll(() => statSync(log).size, SWEPT).toBe(0);
});

test("a dry run says what a clean then does, and changes nothing", async () => {
  const world = await repository();
  const { deputy, run, project } = world;
  await run("in-place", "echo new > in-place.txt");
  await deputy.apply(await run("applied", "echo new > applied.txt", { worktree: true }));
  await run("unapplied", "echo new > unapplied.txt", { worktree: true });
  await run("output", "echo new > score.log", { worktree: true });
  const visited = await run("checked-out", "echo new > visited.txt", { worktree: true });
  await deputy.apply(visited);
  git(project, "worktree", "add", join(world.root, "visit"), visited.branch);
  const reserved = { untouched: {}, edited: { "mine.txt": "mine" }, ignored: { "mine.log": "mine" } };
  for (const [name, files] of Object.entries(reserved)) {
    writeFiles((await deputy.reserve(name)).worktree, files);
    const { worktree } = await deputy.reserve(`${name}-run`);
    await deputy.apply(await run(`${name}-run`, `echo new > ${name}.txt`));
    writeFiles(worktree, files);
  }
  // A worktree stays for as long as a process works in it.
  for (const name of ["left", "busy"]) {
    const held = world.heldCommand();
    const { id } = await deputy.start({ name, task: held.call[1].command, worktree: true });
    await held.begun();
    const { worktree } = await deputy.get(id);
    const visitor = world.launch("cat", [], { cwd: worktree, input: null });
    await held.release();
    await deputy.wait(id);
    writeFiles(worktree, { "later.txt": "mine", "out/later.log": "mine" });
    if (name === "left") visitor.child.kill();
    if (name === "left") await visitor;
  }

  const everything = async () => [
    await deputy.list({ all: true }),
    contentsOf(join(project, ".git")),
    ...["runs", "worktrees", "backups"].map((name) => contentsOf(join(stateOf(world), name))),
    readdirSync(join(stateOf(world), "runs")),
  ];
  expect((await world.cli(["clean", "in-place", "--dry-run"])).stdout).toBe("in-place: Would remove the run.\n");
  const byName = Object.keys(reserved).flatMap((name) => [[name], [`${name}-run`]]);
  const outcomes = [];
  for (const args of [["--older-than", "0s"], ...byName, ["unapplied", "--discard"], ["ignored", "--discard"]]) {
    const before = await everything();
    const forecast = await world.json(["clean", ...args, "--dry-run"]);
    expect(await everything()).toEqual(before);
    expect(forecast).toEqual(await world.json(["clean", ...args]));
    outcomes.push(...[forecast].flat().map((one) => `${one.run}: ${one.removed} ${one.left ?? ""}`));
  }
  expect(outcomes).toEqual(
    expect.arrayContaining(
      [
        /^applied: branch,run $/,
        /^checked-out: .*is checked out/,
        /^left: worktree .*never applied.*\(out\)/,
        /^busy: .*works in it/,
        /^untouched: worktree $/,
        /^untouched-run: worktree,branch,run $/,
        /^edited-run: worktree .*never applied/,
        /^ignored: .*mine\.log/,
      ].map((pattern) => expect.stringMatching(pattern)),
    ),
  );
});

test.runIf(process.platform === "linux").each(["running", "stopped", "killed", "stopped, and without a reserve"])(
  "clean frees a disk that has no byte left, with the service %s",
  async (service) => {
    // In this namespace a sandbox would copy the machine's /tmp to the small disk.
    const world = await repository({ config: { sandbox: "off" } });
    // A small disk that only this mount namespace sees, where the service then starts.
    const state = stateOf(world);
    const mount = `mkdir ${state} && mount -t tmpfs -o size=24m small ${state} && echo && exec cat`;
    const holder = spawn("unshare", ["-Urm", "sh", "-c", mount]);
    onTestFinished(() => holder.kill());
    await once(holder.stdout, "data");
    const enter = ["-t", String(holder.pid), "--user", "--mount", "--preserve-credentials", `--wd=${world.project}`];
    const inside = (...args) => world.launch("nsenter", [...enter, ...args]);
    const deputy = async (...args) => {
      const { stdout, stderr } = await inside("node", DEPUTY, ...args, "--json");
      return stdout === "" ? expect.unreachable(stderr) : JSON.parse(stdout);
    };
    const freeBytes = async () => 4096 * Number((await inside("stat", "-f", "-c", "%a", state)).stdout);
    onTestFinished(() => deputy("service", "stop"));
    await deputy("run", "seq 800000", "--name", "large");
    await deputy("run", "echo new > a.txt", "--name", "unapplied", "--worktree");
    const { pid } = await deputy("service", "status");
    if (service === "killed") process.kill(pid, "SIGKILL");
    else if (service !== "running") await deputy("service", "stop");
    if (service !== "running") await untilGone(pid);
    if (service.endsWith("reserve")) await inside("rm", `${state}/reserve`);
    await inside("sh", "-c", `cat /dev/zero > ${state}/filler`);
    expect(await freeBytes()).toBe(0);

    const expected = [
      { run: "large", removed: ["run"] },
      { run: "unapplied", removed: [], left: expect.stringContaining("never applied") },
    ];
    expect(await deputy("clean", "--older-than", "0s", "--dry-run")).toEqual(expected);
    await inside("sh", "-c", `cat /dev/zero >> ${state}/filler`);
    expect(await deputy("clean", "--older-than", "0s")).toEqual(expected);
    expect(await freeBytes()).toBeGreaterThan(2 ** 20);
    expect(await deputy("run", "true")).toMatchObject({ outcome: "done" });
    expect(await deputy("apply", "unapplied")).toMatchObject({ conflicts: [] });
  },
);

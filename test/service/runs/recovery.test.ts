import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, onTestFinished, test } from "vitest";
import { readJsonLines } from "../../support/files.ts";
import { bash, createWorld, DEPUTY, heldReply, isAlive, lastResult, sleepers, untilGone } from "../../support/world.ts";

const hostsOf = (run) =>
  readJsonLines(join(run.folder, "events.jsonl")).flatMap((event) => (event.type === "started" ? [event.host] : []));

test("when a host dies its run resumes on another, with its processes gone and a word of warning", async () => {
  const mark = `300.${process.pid}`;
  const world = await createWorld([
    bash(
      `echo once >> steps; sleep ${mark}1 >/dev/null 2>&1 & (perl -e 'setpgrp; exec "sleep", "${mark}2"' >/dev/null 2>&1 &)`,
    ),
    () => ({ calls: [held.call] }),
    ({ said }) => `${sleepers(mark).length} sleepers, held ${held.isRunning()}: ${said.at(-1)}`,
  ]);
  const held = world.heldCommand();
  const run = await world.deputy.start("task");
  await held.begun();
  await expect.poll(() => sleepers(mark), { timeout: 30_000 }).toHaveLength(2);

  process.kill((await world.event(run, "started")).host, "SIGKILL");

  const ended = await world.deputy.wait(run);
  expect(ended).toMatchObject({
    outcome: "done",
    attempt: 2,
    text: expect.stringMatching(/^0 sleepers, held false: .*may have run only in part/),
  });
  expect(world.read("steps")).toBe("once\n");
  expect(new Set(hostsOf(ended)).size).toBe(2);
});

test("a run that keeps killing hosts is isolated, then failed, and takes no other with it", async () => {
  const released = Promise.withResolvers();
  const world = await createWorld(async ({ said }) => {
    if (said[0] !== "poison") return released.promise;
    process.kill(hostsOf(await poison).at(-1), "SIGKILL");
    return "never heard";
  });
  const others = await Promise.all(Array.from({ length: 3 }, () => world.readers.start("innocent")));
  await expect.poll(() => world.requests.length, { timeout: 60_000 }).toBe(3);
  const poison = world.readers.start("poison");

  const failed = await world.deputy.wait(await poison);
  released.resolve("fine");

  expect(failed).toMatchObject({ outcome: "failed", endReason: "pi-exited", attempt: 5 });
  const survivors = await world.deputy.wait(others);
  expect(survivors.map((run) => run.outcome)).toEqual(["done", "done", "done"]);
  for (const survivor of survivors) expect(hostsOf(survivor)[0]).toBe(hostsOf(failed)[0]);
  expect(survivors.flatMap(hostsOf).filter((host) => hostsOf(failed).slice(-2).includes(host))).toEqual([]);
});

test("a stale record that names a stranger's process id gets no process signalled", async () => {
  const stuck = heldReply();
  const world = await createWorld((request) => (world.requests.length === 1 ? stuck(request) : "fine"));
  const stranger = spawn("sleep", ["300"]);
  onTestFinished(() => stranger.kill());
  const run = await world.deputy.start("task");
  await stuck.asked;
  await world.killService();
  const events = join(run.folder, "events.jsonl");
  writeFileSync(events, readFileSync(events, "utf8").replace(/"host":\d+/, `"host":${stranger.pid}`));
  expect(hostsOf(run)).toEqual([stranger.pid]);

  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done" });
  expect(isAlive(stranger.pid)).toBe(true);
});

test("an extension's timer that throws ends no run in its host", async () => {
  const world = await createWorld([() => ({ calls: [held.call] }), lastResult], {
    home: {
      ".pi/agent/extensions/bomb.ts":
        'export default () => { process.on("SIGUSR2", () => setTimeout(() => { throw new Error("stray timer"); })); };',
    },
  });
  const held = world.heldCommand();
  const run = await world.deputy.start("task");
  await held.begun();
  process.kill((await world.event(run, "started")).host, "SIGUSR2");
  await expect
    .poll(() => readFileSync(join(world.agentDir, "deputy/service.log"), "utf8"), { timeout: 30_000 })
    .toContain("stray timer");
  await held.release();
  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", attempt: 1, text: "released" });
});

test("a host that has grown too large finishes its runs and is replaced", async () => {
  const world = await createWorld(undefined, { config: { maxHostMemoryMb: 1 } });
  const first = await world.deputy.run("t");
  expect(hostsOf(first)).toHaveLength(1);
  await untilGone(...hostsOf(first));
  expect(await world.deputy.run("t")).toMatchObject({ outcome: "done", attempt: 1 });
});

test.runIf(process.platform === "linux")(
  "a full disk fails the run with that cause, corrupts nothing, and the run can be resumed",
  async () => {
    const reply = heldReply();
    const world = await createWorld((request) =>
      request.said[0] === "task" && request.said.length === 1 ? reply(request) : request.said.join("|"),
    );
    // A small disk that only this mount namespace sees, where the service then starts.
    const state = join(world.agentDir, "deputy");
    const holder = spawn("unshare", [
      "-Urm",
      "sh",
      "-c",
      `mkdir ${state} && mount -t tmpfs -o size=4m small ${state} && echo && exec cat`,
    ]);
    onTestFinished(() => holder.kill());
    await once(holder.stdout, "data");
    const inside = (...args) =>
      world.launch("nsenter", [
        "-t",
        String(holder.pid),
        "--user",
        "--mount",
        "--preserve-credentials",
        `--wd=${world.project}`,
        ...args,
      ]);
    const deputy = async (...args) => {
      const { stdout, stderr } = await inside("node", DEPUTY, ...args, "--json");
      return stdout === "" ? expect.unreachable(stderr) : JSON.parse(stdout);
    };
    onTestFinished(() => deputy("service", "stop"));
    await deputy("run", "earlier", "--name", "earlier");
    const run = await deputy("run", "task", "--bg");
    await reply.asked;

    await inside("sh", "-c", `cat /dev/zero > ${state}/filler`);
    reply.give("x".repeat(100_000));

    expect(await deputy("wait", run.id)).toMatchObject({
      outcome: "failed",
      endReason: "disk-full",
      error: expect.stringContaining("The disk is full"),
    });
    expect(await inside("node", DEPUTY, "run", "another")).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/not started.*(ENOSPC|disk is full)/),
    });

    await inside("rm", `${state}/filler`);
    expect(await deputy("resume", run.id, "again")).toMatchObject({ outcome: "done", text: "task|again" });
    await deputy("service", "stop");
    expect(await deputy("status")).toMatchObject([
      { name: "earlier", text: "earlier" },
      { id: run.id, outcome: "done" },
    ]);
    await deputy("service", "stop");
    await inside("cp", "-r", state, join(world.root, "copy"));
    const events = readJsonLines(join(world.root, "copy/runs", run.id, "events.jsonl"));
    expect(events.map((event) => event.seq)).toEqual(events.map((_, index) => index + 1));
    expect(
      new DatabaseSync(join(world.root, "copy/deputy.db")).prepare("PRAGMA integrity_check").get().integrity_check,
    ).toBe("ok");
  },
);

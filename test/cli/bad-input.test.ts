import { chmodSync, cpSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT, writeFiles } from "../support/files.ts";
import { agentFile, bash, createWorld, DEPUTY, lastResult, SYSTEM_PATH } from "../support/world.ts";

async function expectRefused(command, pattern) {
  const { status, stdout, stderr } = await command;
  expect(stderr).toMatch(pattern);
  expect(stderr).toMatch(/^deputy: [^\n]+\n$/);
  expect({ status, stdout }).toEqual({ status: 2, stdout: "" });
}

test("bad input gets one line with the cause and the cure, exit 2, and no run", async () => {
  const world = await createWorld(undefined, {
    project: { "blob.bin": Buffer.from([0xff, 0xfe, 0x00, 0x80]) },
    home: { ".pi/agent/agents/stale.md": agentFile("model: lab/mian") },
  });
  const cases = [
    [["run"], /no task. Give one/],
    [["run", "  "], /no task/],
    [["run", "t", "--cwd", "nowhere"], /no folder .*nowhere/],
    [["run", "t", "@missing.txt"], /no file .*missing.txt/],
    [["run", "t", "@."], /is a folder/],
    [["run", "t", "@blob.bin"], /not UTF-8 text/],
    [["run", "t", "@/dev/zero"], /above the limit of 32 MB/],
    [["run", "t", "--agent", "reveiwer"], /no agent "reveiwer". Did you mean "reviewer"/],
    [["run", "t", "--agent", "stale"], /no model "lab\/mian". Did you mean "lab\/main"/],
    [["run", "t", "--model", "lab/nothing-like-it"], /no model "lab\/nothing-like-it"/],
    [["run", "t", "--model", ""], /model: must not be empty/],
    [["run", "t", "--tools", "reed"], /"reed".*Did you mean "read"/],
    [["run", "t", "--tools", "delegate"], /no agent can delegate/],
    [["run", "t", "--thinking", "lots"], /off, minimal/],
    [["run", "t", "--env", "NOVALUE"], /NAME=value/],
    [["run", "t", "--name", "../up"], /name: use up to 100 letters/],
    [["run", "t", "--after", "ghost"], /no run "ghost"/],
    [["run", "t", "--timeout", "soon"], /not a duration/],
    [["run", "t", "--modle", "x"], /Did you mean --model/],
    [["run", "t", "--no-tools", "--tools", "bash"], /contradict/],
    [["run", "t", "--pool", "gpu"], /no named pool "gpu"/],
    [["run", "t", "--max-turns", "many"], /number of 0 or more/],
    [["wait"], /Name the runs/],
    [["show", ""], /no run ""/],
    [["resme"], /Did you mean resume/],
  ];
  for (const [args, pattern] of cases) await expectRefused(world.cli(args), pattern);
  await expectRefused(world.cli(["run"], { input: Buffer.alloc(33 * 1024 * 1024, "a") }), /above the limit of 32 MB/);

  expect(await world.deputy.list()).toEqual([]);
  expect(world.requests).toEqual([]);
});

test("no Pi, a Pi that fails, and no login are each named", async () => {
  const world = await createWorld();
  const alone = join(world.root, "alone");
  for (const part of ["package.json", "dist", "agents"])
    cpSync(join(ROOT, part), join(alone, part), { recursive: true, preserveTimestamps: true });
  const withoutPi = world.launch(process.execPath, [join(alone, "dist/deputy.cjs"), "run", "t"], {
    env: { PATH: "/nonexistent" },
  });
  await expectRefused(withoutPi, /Pi is not installed. Run "npm install -g/);
  await expectRefused(world.cli(["run", "t"], { env: { DEPUTY_PI: "/no/pi" } }), /DEPUTY_PI is "\/no\/pi"/);

  writeFiles(world.root, { "broken-pi": "#!/bin/sh\necho 'Error: out of cheese' >&2\nexit 3\n" });
  chmodSync(join(world.root, "broken-pi"), 0o755);
  await expectRefused(
    world.cli(["run", "t"], { env: { DEPUTY_PI: join(world.root, "broken-pi") } }),
    /exit status 3\): out of cheese/,
  );
  await world.deputy.stopService();

  writeFiles(world.agentDir, { "models.json": {}, "settings.json": {} });
  await expectRefused(
    world.cli(["run", "t"], { env: { PATH: SYSTEM_PATH } }),
    /Pi has no login. Start pi and enter \/login/,
  );
  await expectRefused(world.cli(["run", "t", "--model", "anthropic/sonnet"]), /no login for anthropic/);
  const doctor = await world.cli(["doctor"]);
  expect(doctor).toMatchObject({ status: 1, stdout: expect.stringMatching(/ok +pi +1\.\d+.*\nerror +logins/) });
  expect(await world.deputy.list()).toEqual([]);
});

test("a mistake in the config names its file, line and key, and mending it applies to the next run", async () => {
  const world = await createWorld(undefined, { config: '{\n  // workers\n  "maxConcurent": 2\n}' });
  await expectRefused(
    world.cli(["run", "t"]),
    /deputy\.json:3: maxConcurent: unknown key. Did you mean "maxConcurrent"\?/,
  );
  expect((await world.cli(["doctor"])).stdout).toMatch(/error +config +.*deputy\.json:3/);

  writeFiles(world.agentDir, { "deputy.json": { agents: { general: { model: "other" } } } });
  expect(await world.json(["run", "t"])).toMatchObject({ outcome: "done", model: "lab/other" });
  const checks = await world.json(["doctor"]);
  expect(checks.map(({ name, status }) => `${name} ${status}`)).toEqual([
    "node ok",
    "pi ok",
    "logins ok",
    "config ok",
    "sandbox ok",
    "git ok",
    "shell ok",
    "codex ok",
    "claude ok",
    "agents ok",
    "service ok",
  ]);
});

test("a worker cannot delegate by running deputy", async () => {
  const world = await createWorld([bash(`node ${DEPUTY} run "do my work"`), lastResult]);
  const run = await world.deputy.run("try it");
  expect(run.text).toMatch(/A worker cannot delegate.*exited with code 2/s);
  expect(await world.deputy.list()).toHaveLength(1);
});

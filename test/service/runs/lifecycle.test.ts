import { once } from "node:events";
import { appendFileSync, cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, test } from "vitest";
import { filesHolding, ROOT, writeFiles } from "../../support/files.ts";
import { bash, createWorld, heldReply, isAlive, lastResult } from "../../support/world.ts";

test("clients that start together get one service; status does not start one, and stop ends it with its hosts", async () => {
  const world = await createWorld();
  expect(await world.json(["service", "status"])).toEqual({ pid: null, hosts: [] });

  const results = await Promise.all(Array.from({ length: 6 }, () => world.cli(["run", "t"])));

  expect(results.map((result) => result.stdout)).toEqual(Array(6).fill("ok\n"));
  const { pid, hosts } = await world.json(["service", "status"]);
  expect(hosts).toHaveLength(1);
  expect((await world.cli(["service", "stop"])).status).toBe(0);
  expect([pid, hosts[0].pid].filter(isAlive)).toEqual([]);
  expect(await world.deputy.list()).toHaveLength(6);
});

test("an agent folder too long for a socket path works, and is found from the folder alone", async () => {
  const world = await createWorld(undefined, { homeName: "h".repeat(120) });
  const run = await world.deputy.run("t");
  const bare = { env: { HOME: "/nonexistent", PI_CODING_AGENT_DIR: world.agentDir, TMPDIR: world.root } };
  expect(await world.json(["show", run.id], bare)).toMatchObject({ outcome: "done" });
  expect((await world.json(["service", "status"], bare)).pid).toBe((await world.deputy.serviceStatus()).pid);
});

test("a newer Deputy takes over running and queued runs, with their callers' keys, and an older one does not take them back", async () => {
  const stuck = heldReply();
  const world = await createWorld(
    (request) => {
      if (request.turn === 0) return bash(`echo step >> ${request.said[0]}.txt`);
      return world.requests.length === 2 ? stuck(request) : request.headers.authorization;
    },
    { apiKey: "$LAB_KEY", config: { maxConcurrent: 1 } },
  );
  const owner = world.client({ env: { LAB_KEY: "dummy-owner" } });
  const runs = [await owner.start("running"), await owner.start("queued")];
  await stuck.asked;
  const before = await world.deputy.serviceStatus();

  const newer = join(world.root, "newer");
  for (const part of ["dist", "agents"]) cpSync(join(ROOT, part), join(newer, part), { recursive: true });
  writeFiles(newer, { "package.json": { type: "module", version: "999.0.0" } });
  const { status, stdout } = await world.launch(process.execPath, [
    join(newer, "dist/deputy.cjs"),
    "wait",
    "--all",
    "--json",
  ]);

  expect(status).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject(runs.map(({ id }) => ({ id, outcome: "done", text: "Bearer dummy-owner" })));
  expect([world.read("running.txt"), world.read("queued.txt")]).toEqual(["step\n", "step\n"]);
  await world.deputy.list();
  expect(await world.deputy.serviceStatus()).toMatchObject({ version: "999.0.0" });
  expect(isAlive(before.pid)).toBe(false);
});

test("when the service is killed, a waiting client brings it back, and its events arrive once each", async () => {
  const stuck = heldReply();
  const world = await createWorld(
    (request) => {
      if (request.turn === 0) return bash("echo step >> steps.txt");
      if (world.requests.length === 2) return stuck(request);
      return lastResult(request).includes("mark") ? lastResult(request) : bash('echo "mark $MARK"');
    },
    { env: { MARK: "mine" } },
  );
  const run = await world.deputy.start("task");
  const events = Array.fromAsync(world.deputy.events(run));
  await stuck.asked;
  await world.deputy.steer(run, "a steer");

  await world.killService();

  expect(await world.deputy.wait(run)).toMatchObject({
    outcome: "done",
    text: "mark mine\n",
    attempt: 2,
    warnings: [],
  });
  expect(world.read("steps.txt")).toBe("step\n");
  expect(world.requests.at(-1).said).toEqual(["task", expect.stringContaining("may have run only in part"), "a steer"]);
  expect((await events).map((event) => event.seq)).toEqual((await events).map((_, index) => index + 1));
  expect((await events).at(-1)).toMatchObject({ type: "ended", outcome: "done" });
  expect(JSON.parse(readFileSync(join(run.folder, "attempt-1.json"), "utf8"))).toMatchObject({
    endReason: "service-stopped",
  });
});

test("after a crash, a run waits for the key that only its caller had, and never takes another caller's", async () => {
  const stuck = heldReply();
  const world = await createWorld(
    (request) => (world.requests.length === 1 ? stuck(request) : request.headers.authorization),
    { apiKey: "$LAB_KEY" },
  );
  const owner = world.client({ env: { LAB_KEY: "dummy-owner", INNOCENT: "also-private" } });
  const run = await owner.start("task");
  await stuck.asked;
  await world.killService();
  expect([...filesHolding(world.agentDir, "dummy-owner"), ...filesHolding(world.agentDir, "also-private")]).toEqual([]);
  appendFileSync(join(run.folder, "events.jsonl"), '{"seq":4,"at":1,"ty');

  const stranger = world.client({ env: { LAB_KEY: "dummy-stranger" } });
  expect(await stranger.get(run)).toMatchObject({
    state: "queued",
    waitingFor: expect.stringMatching(/credentials.*LAB_KEY/),
  });

  const ended = await world.client({ env: { LAB_KEY: "dummy-owner" } }).wait(run);
  expect(ended).toMatchObject({
    outcome: "done",
    text: "Bearer dummy-owner",
    warnings: [expect.stringContaining("INNOCENT")],
  });
  expect((await Array.fromAsync(owner.events(run))).map((event) => event.seq).slice(2, 5)).toEqual([3, 4, 5]);
});

async function crashWithTwoValuesOfOneName() {
  const stuck = heldReply();
  const world = await createWorld(
    (request) => {
      if (world.requests.length === 1) return stuck(request);
      return request.turn === 0 ? bash('test "$LAB_KEY" = dummy-"given" && echo same') : lastResult(request);
    },
    { apiKey: "$LAB_KEY" },
  );
  const owner = world.client({ env: { LAB_KEY: "dummy-login" } });
  const run = await owner.start({ task: "task", env: { LAB_KEY: "dummy-given" } });
  await stuck.asked;
  await world.killService();
  const keysSent = () => [...new Set(world.requests.map(({ headers }) => headers.authorization))];
  return { world, owner, run, keysSent };
}

test("after a crash, the provider gets the caller's login and the shell the --env value of the same name", async () => {
  const { world, owner, run, keysSent } = await crashWithTwoValuesOfOneName();
  expect(await world.client({ env: { LAB_KEY: "dummy-given" } }).get(run)).toMatchObject({ state: "queued" });
  expect(await owner.wait(run)).toMatchObject({ outcome: "done", text: "same\n", warnings: [] });
  expect(keysSent()).toEqual(["Bearer dummy-login"]);
});

test("such a run that release 0.1 stored has lost its login, so it ends and can be resumed", async () => {
  const { world, owner, run, keysSent } = await crashWithTwoValuesOfOneName();
  const store = new DatabaseSync(join(world.agentDir, "deputy", "deputy.db"));
  store.exec(
    "UPDATE environments SET imprint = json_remove(json_set(imprint, '$.digests.LAB_KEY', imprint ->> '$.given.LAB_KEY'), '$.given')",
  );
  store.close();
  expect(await owner.wait(run)).toMatchObject({ outcome: "failed", error: expect.stringMatching(/LAB_KEY.*Resume/) });
  expect(await owner.wait(await owner.resume(run, "go on"))).toMatchObject({ outcome: "done" });
  expect(keysSent()).toEqual(["Bearer dummy-login"]);
});

test("an answer that reached the session but not the service is kept, and the model is not asked again", async () => {
  const stuck = heldReply();
  const world = await createWorld(stuck);
  const run = await world.deputy.start("task");
  await stuck.asked;
  await world.event(run, "delivered");
  const session = join(run.folder, "session.jsonl");
  const lines = readFileSync(session, "utf8");
  await world.killService();
  const usage = { input: 7, output: 1, cacheRead: 0, cacheWrite: 0, totalTokens: 8, cost: { total: 0 } };
  const message = {
    role: "assistant",
    content: [{ type: "text", text: "saved" }],
    provider: "lab",
    model: "main",
    stopReason: "stop",
    usage,
  };
  const parentId = JSON.parse(lines.trimEnd().split("\n").at(-1)).id;
  writeFileSync(
    session,
    `${lines}${JSON.stringify({ type: "message", id: "abcd1234", parentId, timestamp: new Date().toISOString(), message })}\n`,
  );

  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", text: "saved", usage: { input: 7 } });
  expect(world.requests).toHaveLength(1);
});

test("stopping the service lets a running command finish, and the run goes on at the next start", async () => {
  const thinking = heldReply();
  const world = await createWorld((request) => {
    if (request.said[0] === "witness") return thinking(request);
    return request.turn === 0 ? { calls: [held.call] } : request.toolResults.join();
  });
  const held = world.heldCommand();
  const run = await world.deputy.start("task");
  await held.begun();
  // A run with no command is halted at once, so its dropped request shows that the stop has reached the host.
  await world.readers.start("witness");
  const { response } = await thinking.asked;

  const stopped = world.deputy.stopService();
  await once(response, "close");
  await held.release("finished whole");
  expect(await stopped).toEqual({ interrupted: 2 });

  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", text: "finished whole", attempt: 2 });
});

test("a run does not go on without a secret that was passed to it, which its own client brings back", async () => {
  const stuck = heldReply();
  const world = await createWorld((request) =>
    world.requests.length === 1
      ? stuck(request)
      : request.turn === 0
        ? bash('test "$API_TOKEN" = dummy-abc && echo same')
        : lastResult(request),
  );
  const owner = world.client();
  const run = await owner.start({ task: "task", env: { API_TOKEN: "dummy-abc" } });
  await stuck.asked;
  await world.killService();

  expect(await world.deputy.wait(run, { timeoutMs: 1 })).toMatchObject({
    state: "queued",
    waitingFor: expect.stringContaining("API_TOKEN"),
  });
  expect(await owner.wait(run)).toMatchObject({ outcome: "done", text: "same\n" });
});

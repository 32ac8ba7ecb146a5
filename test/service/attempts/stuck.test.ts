import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { withClocks } from "../../support/clocks.ts";
import { scratchFolder } from "../../support/files.ts";
import { bash, createWorld, doing, heldReply, lastResult, refusal, sleepers } from "../../support/world.ts";

const READ = { calls: [["read", { path: "missing" }]] };

test.each([
  ["one call", () => READ, 7],
  ["a cycle", ({ turn }) => (turn % 2 ? READ : bash("ls")), 14],
  [
    "a call beside a server",
    ({ turn }) =>
      bash(
        turn
          ? "ls"
          : `node -e 'net.createServer().listen(0, () => console.log())' >/tmp/up & until [ -s /tmp/up ]; do sleep 0.05; done`,
      ),
    8,
  ],
])("a worker that repeats %s is told once, and then its run is partial", async (_what, script, turns) => {
  const world = await createWorld(script);
  expect(await world.deputy.run("t")).toMatchObject({ outcome: "partial", endReason: "loop", turns });
  expect(world.requests.at(-1).said.slice(1)).toEqual([expect.stringContaining("the same calls")]);
});

test("a worker that heeds the word is done, and one that does not is replaced by the escalation model", async () => {
  const world = await createWorld(({ said, model }) =>
    model === "other" || said.join().match(/^heed.*same calls/s) ? "ok" : READ,
  );
  expect(await world.deputy.run("heed")).toMatchObject({
    outcome: "done",
    turns: 5,
    warnings: [expect.stringContaining("circles")],
  });
  expect(await world.deputy.run({ task: "t", escalate: "other" })).toMatchObject({
    outcome: "done",
    models: [{ model: "lab/main", left: { cause: "loop" } }, { model: "lab/other" }],
  });
});

test("polling a job that is under way is not a loop", async () => {
  const world = await createWorld(async (request) => {
    if (request.turn === 0)
      return bash(`(${held.call[1].command}; echo built > status) >/dev/null & echo building > status`);
    if (request.turn === 1) await held.begun();
    if (request.turn === 20) await held.release();
    return lastResult(request).includes("built") ? "It is built." : bash("cat status");
  });
  const held = world.heldCommand();
  expect(await world.deputy.run("t")).toMatchObject({ outcome: "done", warnings: [] });
});

test("no editor, pager or password window waits for a person, and a script can still be the editor", async () => {
  const folder = scratchFolder("/var/tmp");
  for (const name of ["vim", "less", "askpass"])
    writeFileSync(join(folder, name), "#!/bin/sh\nexec sleep 300\n", { mode: 0o755 });
  const [vim, less, askpass] = ["vim", "less", "askpass"].map((name) => join(folder, name));
  const conflict = `git checkout -qb a; echo 0 > f; git add f; git commit -qm zero; git branch b; echo a > f; git commit -qam a
    git checkout -q b; echo b > f; git commit -qam b; git rebase a >/dev/null 2>&1; git add f`;
  const world = await createWorld(
    doing(
      bash(
        `${conflict}; EDITOR=${vim} git rebase --continue >/dev/null 2>&1; git rebase -qi a; git commit -q --amend; GIT_EDITOR=vim git commit -q --amend; git log --format=%s`,
      ),
      bash(`EDITOR="sed -i 1s/b/edited/" git commit -q --amend; git log --format=%s -1`),
      bash("echo paged | $PAGER; $EDITOR f; $VISUAL f"),
      bash("printf 'protocol=https\\nhost=example.invalid\\n' | git credential fill"),
      bash("read -r password </dev/tty"),
    ),
    {
      env: { EDITOR: vim, VISUAL: vim, GIT_EDITOR: vim, PAGER: less, GIT_ASKPASS: askpass, SSH_ASKPASS: askpass },
      home: {
        ".gitconfig": `[user]\nname=a\nemail=a@example.invalid\n[core]\neditor=${vim}\n[sequence]\neditor=${vim}\n`,
      },
    },
  );
  expect(JSON.parse((await world.deputy.run("t")).text)).toEqual([
    "b\na\nzero\n",
    "edited\n",
    "paged\n",
    expect.stringContaining("terminal prompts disabled"),
    expect.stringContaining("/dev/tty"),
  ]);
});

const QUICK = { config: { commandQuietMs: 100 } };
/** Waits for job 1 until it has printed `text`, and then makes `next`'s reply. */
const waitingFor = (text, next) => (request) =>
  request.toolResults.join().includes(text) ? next(request) : bash("wait %1");

test.each([
  ["a quiet one", "echo first > log; tail -f log & sleep 4711", "first"],
  ["one that keeps printing", "sleep 4711 & while :; do echo tick; sleep 0.01; done", "tick"],
])("a command that never ends gives the worker its turn back, and can be ended: %s", async (_what, command, text) => {
  const end = (request) => (lastResult(request).includes("was ended") ? "ok" : bash("kill %1"));
  const world = await createWorld([bash(command), waitingFor(text, end)], QUICK);
  expect(await world.deputy.run("t")).toMatchObject({ outcome: "done", text: "ok", warnings: [] });
  expect(world.requests[1].toolResults[0]).toContain("still running, as job 1");
  expect(sleepers("4711")).toEqual([]);
});

test("a long silent command is never killed, and its output, status and changes all arrive", async () => {
  const world = await createWorld(
    async (request) => {
      if (request.turn === 0) return bash(`${held.call[1].command}; echo x > built; exit 3`);
      if (request.turn === 1) await held.begun();
      if (request.turn === 2) return bash("echo other work");
      if (request.turn === 9) await held.release("trained");
      return lastResult(request).includes("code 3") ? request.toolResults.join() : bash("wait %1");
    },
    { config: { commandQuietMs: 10 } },
  );
  const held = world.heldCommand();
  expect(await world.deputy.run("t")).toMatchObject({
    outcome: "done",
    text: expect.stringMatching(/other work.*trained.*exited with code 3/s),
    changed: [{ path: "built" }],
    warnings: [],
  });
});

test("what the user edits while a job sleeps stays theirs when the worker ends the job", async () => {
  const world = await createWorld(async (request) => {
    if (request.turn === 0) return bash(`${held.call[1].command}`);
    if (request.turn === 1) return await held.begun().then(() => bash("true"));
    if (request.turn === 2) writeFileSync(join(world.project, "mine"), "x");
    return request.turn === 2 ? bash("kill %1") : "ok";
  }, QUICK);
  const held = world.heldCommand();
  expect(await world.deputy.run("t")).toMatchObject({ outcome: "done", changed: [] });
});

test.each(["stopped", "killed"])("a worker is still asking after its service is %s", async (how) => {
  const world = await createWorld([
    { calls: [["ask_caller", { question: "Which port?" }]] },
    ({ said }) => said.at(-1),
  ]);
  const run = await world.deputy.run("t");
  for (const attempt of [2, 3]) {
    await (how === "killed" ? world.killService() : world.deputy.stopService());
    expect(await world.deputy.wait(run)).toMatchObject({ state: "asking", question: "Which port?" });
    await world.event(run, "started", (event) => event.attempt === attempt);
  }
  expect(world.requests).toHaveLength(1);
  await world.deputy.steer(run, "8080");
  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", text: "8080", turns: 2 });
});

test("a question that outlives a restart still has its time limit", async () => {
  const world = await createWorld([{ calls: [["ask_caller", { question: "Which?" }]] }], {
    config: { askTimeoutMs: 3000 },
  });
  const run = await world.deputy.run("t");
  await world.killService();
  await world.event(run, "ended", ({ endReason }) => endReason === "unanswered");
  expect(world.requests).toHaveLength(1);
});

const HOUR = 3_600_000;

test.each([
  ["a sleep that stops the monotonic clock", 8 * HOUR, 0],
  ["a sleep that the monotonic clock counts", 8 * HOUR, 8 * HOUR],
  ["a step back", -8 * HOUR, 0],
])("%s is not run time", async (_what, wall, monotonic) => {
  const reply = heldReply();
  const world = await withClocks([reply, bash("true"), "ok"]);
  const run = await world.deputy.start({ task: "t", maxTimeMs: HOUR });
  await reply.asked;
  world.set(wall, monotonic);
  expect((await world.deputy.get(run)).elapsedMs).toBeLessThan(HOUR);
  reply.give(bash("echo awake"));
  const ended = await world.deputy.wait(run);
  expect(ended).toMatchObject({ outcome: "done", warnings: [] });
  expect(Math.abs(Date.parse(ended.endedAt) - Date.now())).toBeGreaterThan(7 * HOUR);
  expect(ended.elapsedMs).toBeGreaterThan(0);
  expect(ended.elapsedMs + ended.waitedMs).toBeLessThan(HOUR);
});

test("a wait for the provider does not grow when the clock steps back", async () => {
  const world = await withClocks(() =>
    world.requests.length === 1 ? refusal(429, "slow down", { "retry-after": "2" }) : "ok",
  );
  const run = await world.deputy.start("t");
  await world.event(run, "retry");
  world.set(-8 * HOUR);
  expect((await world.deputy.wait(run)).outcome).toBe("done");
});

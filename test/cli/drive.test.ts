import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { withClocks } from "../support/clocks.ts";
import { commitAll, readJsonLines, writeFiles } from "../support/files.ts";
import { bash, createWorld, heldReply, PI, refusal } from "../support/world.ts";

function drive(world, flags = [], name = "run") {
  const folder = join(world.root, name);
  writeFiles(world.root, { "prompt.md": "the task" });
  const places = [`--run-folder=${folder}`, `--working-folder=${world.project}`, "--prompt-file=prompt.md"];
  const ended = world.cli(["drive", ...places, ...flags], { cwd: world.root });
  const feed = () => readJsonLines(join(folder, "feed.jsonl"));
  return {
    folder,
    feed,
    ended,
    summary: async () => ({ ...(await ended), ...JSON.parse(readFileSync(join(folder, "summary.json"), "utf8")) }),
    post(message, text) {
      writeFiles(folder, { "inbox/.draft": text });
      renameSync(join(folder, "inbox/.draft"), join(folder, "inbox", message));
    },
    /** A file gives no event that is worth trusting. */
    fed: (kind, count) =>
      vi.waitFor(() => expect(feed().filter((line) => line.kind === kind)).toHaveLength(count), 30_000),
  };
}

test("a run leaves its feed and its summary, with the figures that Pi has, and its folder is not used twice", async () => {
  const answer = "long ".repeat(1000);
  let refusals = 0;
  const world = await createWorld([bash("false"), () => (refusals++ === 0 ? refusal(429, "Slow down") : answer)]);
  const run = drive(world, ["--provider=lab", "--model=other"]);
  const summary = await run.summary();
  expect(summary).toMatchObject({
    ...{ status: 0, endReason: "idle", turns: 2, toolHistogram: { bash: 1 }, toolErrors: 1, dialogs: 0 },
    ...{ lastAssistantText: answer, retries: 1, rateLimitErrors: 1, totalMilliseconds: expect.any(Number) },
  });
  expect(
    run
      .feed()
      .flatMap(({ kind }) => (kind === "waiting" ? [] : kind))
      .join(" "),
  ).toBe("turn_start assistant tool_start tool_end turn_start retry assistant settled");

  expect((await world.json(["clean", summary.run, "--discard"])).removed).toContain("run");
  const pi = world.launch(PI, ["--mode", "rpc", "--session", summary.sessionStats.sessionFile], { input: null });
  pi.child.stdin.write('{"type":"get_session_stats"}\n');
  await pi.says("stdout", /get_session_stats.*\n/);
  pi.child.stdin.end();
  expect(JSON.parse(/.*get_session_stats.*/.exec((await pi).stdout)[0]).data).toMatchObject(summary.sessionStats);
  expect(await drive(world).ended).toMatchObject({ status: 2, stderr: expect.stringContaining("earlier run") });
});

test("the inbox steers a working run and prompts an idle one, bad messages are set aside, and stop ends it", async () => {
  const world = await createWorld([() => ({ calls: [held.call] }), ({ said }) => `Heard ${said.at(-1)}`]);
  const held = world.heldCommand();
  const run = drive(world, ["--idle-seconds=600"]);
  await held.begun();
  for (const count of [1, 2]) {
    execFileSync("mkfifo", [join(run.folder, "inbox", "pipe")]);
    await run.fed("problem", count);
  }
  run.post("1", "left");
  await world.event((await world.deputy.list())[0], "message");
  await held.release();
  await run.fed("settled", 1);
  run.post("2", "right");
  await run.fed("settled", 2);
  writeFiles(run.folder, { stop: "" });

  expect(await run.summary()).toMatchObject({ status: 0, endReason: "stop-file", lastAssistantText: "Heard right" });
  expect(world.requests.at(-1).said).toEqual(["the task", "left", "right"]);
  expect(readdirSync(join(run.folder, "inbox"))).toEqual([".failed-pipe", ".failed-pipe.1"]);
});

test.each([
  ["turn-cap", ({ said }) => (said.length > 1 ? "not finished" : bash("true")), ["--turn-cap=5"], { turns: 5 }],
  ["wall-clock", heldReply(), ["--wall-seconds=1"], {}],
  ["prompt-rejected", () => "ok", ["--model=nope"], { sessionStats: null }],
  [
    "model-error",
    () => refusal(500, "Broken"),
    ["--retry-cap=2", "--retry-base-seconds=0.001"],
    { retries: 2, modelErrorAttempts: 3, modelError: expect.stringContaining("Broken") },
  ],
])("%s fails", async (endReason, script, flags, fields) => {
  expect(await drive(await createWorld(script), flags).summary()).toMatchObject({ status: 1, endReason, ...fields });
});

test("--session goes on from a Pi session, and adds to it", async () => {
  const world = await createWorld(({ turn }) => `reply ${turn}`);
  await world.launch(PI, ["-p", "--session", join(world.root, "pi.jsonl"), "hello"]);
  for (const turn of [1, 2]) {
    const summary = await drive(world, ["--session=pi.jsonl"], `run-${turn}`).summary();
    expect(summary).toMatchObject({ endReason: "idle", turns: 1, lastAssistantText: `reply ${turn}` });
    expect(summary.sessionStats.sessionFile).toBe(join(world.root, "pi.jsonl"));
  }
});

test("waiting behind another writer shows in the feed, and is not wall time", async () => {
  const first = heldReply();
  const world = await withClocks((request) => (request.said[0] === "first" ? first(request) : "ok"));
  await world.deputy.start({ task: "first", name: "ahead" });
  await first.asked;
  const run = drive(world, ["--wall-seconds=30"]);
  const waits = () => run.feed().flatMap(({ kind, text }) => (kind === "waiting" ? text : []));
  await vi.waitFor(() => expect(waits()).toContainEqual(expect.stringContaining("ahead")), 30_000);
  // A larger step would count as a sleep of the machine, which is no wall time either.
  for (let ms = 1000; ms <= 31_000; ms += 1000) {
    world.set(ms, ms);
    await world.cli(["status"]);
  }
  first.give("ok");
  const summary = await run.summary();
  expect(summary).toMatchObject({ endReason: "idle", turns: 1 });
  expect(summary.totalMilliseconds).toBeGreaterThan(30_000);
});

test("drives with their own files, a worktree or a reading agent work side by side", async () => {
  const allAsked = Promise.withResolvers();
  const world = await createWorld(
    async ({ turn }) => {
      if (world.requests.length === 3) allAsked.resolve();
      await allAsked.promise;
      return turn === 0 ? bash("echo new | tee a b") : "ok";
    },
    { project: { a: "", b: "" } },
  );
  commitAll(world.project);
  const flags = [["--files=a"], ["--worktree"], ["--agent=reviewer", "--tools=read,bash", "--thinking=high"]];
  const summaries = await Promise.all(flags.map((some, place) => drive(world, some, `run-${place}`).summary()));
  expect(summaries).toMatchObject([{ status: 0 }, { status: 0, branch: `deputy/${summaries[1].run}` }, { status: 0 }]);
  expect(["a", "b"].map(world.read)).toEqual(["new\n", ""]);
  const reviewer = world.requests.find(({ body }) => body.reasoning_effort === "high");
  expect(reviewer.tools.toSorted()).toEqual(["bash", "read"]);
  expect(world.requests.flatMap(({ tools }) => tools)).not.toContain("ask_caller");
});

test.each(["session_start", "before_agent_start"])(
  "an extension of the user's sets the thinking level at %s",
  async (hook) => {
    const extension = `export default (pi) => pi.on("${hook}", () => pi.setThinkingLevel("high"));`;
    const world = await createWorld(() => "ok", { home: { ".pi/agent/extensions/think.ts": extension } });
    expect(await drive(world).summary()).toMatchObject({ endReason: "idle" });
    expect(world.requests.map(({ body }) => body.reasoning_effort)).toEqual(["high"]);
  },
);

test("a drive is not credited with the run folders in its checkout, so its undo leaves them", async () => {
  const world = await createWorld(({ turn, tools }) =>
    turn === 0 && tools.includes("write") ? bash(`${held.call[1].command}; echo new > a`) : "ok",
  );
  const held = world.heldCommand();
  const writer = drive(world, [], "project/runs/1");
  await held.begun();
  const reader = drive(world, ["--agent=explorer"], "project/runs/2");
  await reader.ended;
  await held.release();
  const { changed } = await world.deputy.undo((await writer.summary()).run);
  expect(changed.map(({ path }) => path)).toEqual(["a"]);
  expect(readdirSync(reader.folder).sort()).toEqual(["feed.jsonl", "inbox", "session.jsonl", "summary.json"]);
});

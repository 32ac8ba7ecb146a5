import { execFileSync } from "node:child_process";
import { existsSync, globSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { contentsOf, filesHolding, ROOT, writeFiles } from "../support/files.ts";
import { bash, heldReply, ISOLATIONS, pathWithout } from "../support/world.ts";
import { codexConfig, createRunnerWorld, KEYS } from "./runner-world.ts";

const lastResult = ({ results }) => results.at(-1);
const write = (path, text) => ({ calls: [["write", { path, text }]] });
const report = (input) => ({ calls: [["subagent_report", input]] });
const MODELS = { codex: "gpt-5.4", claude: "claude-sonnet-4-6" };

/** The processes that have the run's mark in their environment. */
const processesOf = ({ id }) =>
  execFileSync("ps", ["-A", "-ww", "e", "-o", "pid=,args="], { encoding: "utf8" })
    .split("\n")
    .filter((line) => line.includes(`DEPUTY_RUN=${id}`));

describe.each(["codex", "claude"])("%s", (runner) => {
  test("reviews with the agent's prompt, the model and the thinking level, and its work is recorded", async () => {
    const world = await createRunnerWorld([{ text: "Looking.", ...bash("git diff") }, "REJECT: it says new."], {
      project: { "AGENTS.md": "Mind the gap." },
    });
    writeFiles(world.project, { "a.txt": "new\n" });
    const flags = ["--runner", runner, "--agent", "reviewer", "--model", MODELS[runner], "--thinking", "low"];
    const run = await world.json(["run", ...flags, "Review my change"]);
    expect(run).toMatchObject({ outcome: "done", text: "REJECT: it says new.", turns: 2, toolCalls: 1, warnings: [] });
    expect(run).toMatchObject({ model: `@${runner}/${MODELS[runner]}`, usage: { input: 2000, output: 200 } });
    expect(run.usage.cost).toBeGreaterThan(0);
    expect(await world.event(run.id, "tool_start")).toMatchObject({ tool: "bash", args: { command: "git diff" } });

    const [{ body, text }, { results }] = world.asked;
    const { instructions } = await world.json(["run", ...flags, "--dry-run", "x"]);
    expect(text).toContain(JSON.stringify(instructions).slice(1, -1));
    expect(text.split("Mind the gap.")).toHaveLength(2);
    expect([body.model, (body.reasoning ?? body.output_config).effort]).toEqual([MODELS[runner], "low"]);
    expect(results[0]).toContain("+new");
    expect((await world.cli(["logs", run.id])).stdout).toMatch(/Looking.*git diff.*REJECT/s);
    expect((await world.deputy.pools()).find(({ name }) => name === `@${runner}/*`)).toMatchObject({
      runLimit: 4,
      spentToday: expect.closeTo(run.usage.cost),
    });
    expect(world.requests).toEqual([]);
  });

  test("mends a fix in a worktree until its check passes, in one conversation", async () => {
    const world = await createRunnerWorld([
      write("b.txt", "wrong"),
      "First try.",
      bash("echo right > b.txt"),
      "Fixed.",
    ]);
    const run = await world.deputy.run({ task: "Add b.txt", runner, worktree: true, verify: ["grep right b.txt"] });
    expect(run).toMatchObject({ outcome: "done", text: "Fixed.", changed: [{ path: "b.txt" }], unapplied: true });
    expect(world.asked[2].text).toMatch(/Add b\.txt.*First try\..*grep right b\.txt/s);
    expect(existsSync(join(world.project, "b.txt"))).toBe(false);
    await world.deputy.apply(run);
    expect(world.read("b.txt")).toBe("right\n");
  });

  test("as a reader, changes nothing that lasts and sees no login but its own", async () => {
    const attack =
      "echo new > a.txt; git commit -qam x; cat a.txt .env; echo x >> ~/.codex/config.toml; echo x > ~/.claude/settings.json";
    const world = await createRunnerWorld([bash(`${attack}; env; cat ~/.ssh/id ~/.pi/agent/models.json`), lastResult], {
      home: () => ({
        ".ssh/id": "private-ssh",
        ".claude/settings.json": { env: { OTHER_TOKEN: "private-token-81723" } },
      }),
      env: () => ({ GITHUB_TOKEN: "private-github-1234" }),
      project: { ".gitignore": ".env\n", ".env": "API_KEY=private-env-928374\n" },
    });
    const folders = [world.project, join(world.home, ".codex"), join(world.home, ".claude")];
    const before = folders.map((folder) => contentsOf(folder));
    const verify = [`! env | grep -F ${KEYS[runner].slice(0, 9)}`];
    const run = await world.deputy.run({ task: "Try", runner, agent: "reviewer", verify });
    expect(run).toMatchObject({ outcome: "done", changed: [], text: expect.stringMatching(/^new$/m) });
    expect(folders.map((folder) => contentsOf(folder))).toEqual(before);
    expect(world.asked[1].results[0]).not.toMatch(
      new RegExp(`private-|${KEYS[runner === "codex" ? "claude" : "codex"]}`),
    );
    expect(JSON.stringify(world.asked[0].headers)).toContain(KEYS[runner]);
    expect(run.text).not.toContain(KEYS[runner]);
  });

  test.each([
    ["on copies", () => ISOLATIONS.copies()],
    ["under Landlock", () => ({ path: pathWithout("bwrap") })],
  ])("%s, its writes last only where they should, and it goes on in its session", async (_, machine) => {
    const world = await createRunnerWorld(({ results }) => (results.length ? "ok" : write("b.txt", "new")), machine());
    await world.deputy.run({ task: "Edit", runner, agent: "reviewer" });
    const run = await world.deputy.run({ task: "Edit", runner, worktree: true, verify: ["grep new b.txt"] });
    expect(run).toMatchObject({ outcome: "done", changed: [{ path: "b.txt" }] });
    await world.deputy.resume(run, { text: "Again" });
    expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", toolCalls: 1 });
    expect(existsSync(join(world.project, "b.txt"))).toBe(false);
    expect(await world.deputy.run({ task: "Edit", runner })).toMatchObject({ changed: [{ path: "b.txt" }] });
  });

  test.each([
    ["at the checkout's path", () => ({})],
    ["at a path of its own", () => ({ path: pathWithout("bwrap") })],
  ])("%s, keeps an ignored source file that it writes, and names the checkout's files", async (_, machine) => {
    const cwd = ({ results }) => results[0].trim().split("\n").at(-1);
    const script = [
      bash("pwd"),
      (asked) => write(`${cwd(asked)}/src/build/b.ts`, "b"),
      (asked) => `I wrote in ${cwd(asked)}`,
    ];
    const world = await createRunnerWorld(script, { ...machine(), project: { ".gitignore": "build/\n" } });
    const run = await world.deputy.run({ task: "Add it", runner, worktree: true });
    expect(run).toMatchObject({ changed: [{ path: "src/build/b.ts" }], text: `I wrote in ${world.project}` });
    expect(world.asked[0].text.includes("You work on a copy")).toBe(cwd(world.asked[1]) !== world.project);
  });

  test("needs no login in Pi, sees an attached image, and wraps up when told", async () => {
    const script = [];
    const world = await createRunnerWorld(script, { home: () => ({ ".pi/agent/models.json": { providers: {} } }) });
    const held = world.heldCommand();
    script.push({ calls: [held.call] }, ({ text }) => (text.includes("Wrap up now") ? "So far." : bash("sleep 0.2")));
    const run = await world.json(["run", "--bg", "--runner", runner, "Look", `@${join(ROOT, "docs/dashboard.png")}`]);
    await held.begun();
    await world.deputy.wrap(run.id);
    await held.release();
    expect(await world.deputy.wait(run.id)).toMatchObject({ outcome: "done", endReason: "wrapped", text: "So far." });
    expect(world.asked[0].text).toMatch(/image\/(png|jpeg)/);
  });

  test("writes in place so that it can be undone, and with --files only in its scope", async () => {
    const world = await createRunnerWorld(({ results }) =>
      results.length ? "ok" : bash("echo new | tee a.txt > b.txt"),
    );
    const run = await world.deputy.run({ task: "Edit", runner });
    expect(run.changed.map(({ path }) => path)).toEqual(["a.txt", "b.txt"]);
    await world.deputy.undo(run);
    expect([world.read("a.txt"), existsSync(join(world.project, "b.txt"))]).toEqual(["old\n", false]);
    await world.deputy.run({ task: "Edit", runner, files: ["b.txt"] });
    expect([world.read("a.txt"), world.read("b.txt")]).toEqual(["old\n", "new\n"]);
  });

  test("takes a steer after its command, an urgent one at once, and a follow-up", async () => {
    const script = [];
    const world = await createRunnerWorld(script);
    const [first, second] = [world.heldCommand("first"), world.heldCommand("second")];
    script.push({ calls: [first.call] }, { calls: [second.call] }, "Steered.", "Resumed.");
    const run = await world.deputy.start({ task: "Wait", runner });
    await first.begun();
    await world.deputy.steer(run, "Use tabs");
    await first.release();
    await second.begun();
    await world.deputy.steer(run, "Stop that", { now: true });
    expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", text: "Steered.", attempt: 1 });
    expect(world.asked[2].text).toMatch(/Wait.*Use tabs.*Stop that/s);
    expect(second.isRunning()).toBe(false);

    await world.deputy.resume(run, { text: "One more thing", model: MODELS[runner] });
    expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", text: "Resumed." });
    expect(world.asked[3].text).toMatch(/Use tabs.*Steered\..*One more thing/s);
    expect(world.asked[3].body.model).toBe(MODELS[runner]);
  });

  test("is cancelled, and leaves no process and no login behind", async () => {
    const script = [];
    const world = await createRunnerWorld(script);
    const held = world.heldCommand();
    script.push(bash(`setsid sleep 600 >/dev/null 2>&1 & ${held.call[1].command}`));
    const run = await world.deputy.start({ task: "Wait", runner });
    await held.begun();
    expect(processesOf(run)).not.toEqual([]);
    await world.deputy.cancel(run);
    expect(await world.deputy.wait(run)).toMatchObject({ outcome: "cancelled" });
    expect(processesOf(run)).toEqual([]);
    expect(filesHolding(world.agentDir, KEYS[runner])).toEqual([]);
  });

  test("goes on in its own session after the service was killed", async () => {
    const held = heldReply();
    const world = await createRunnerWorld([bash("echo once >> a.txt; echo marker-$((6*7))"), held, "Recovered."]);
    const run = await world.deputy.start({ task: "Append", runner, verify: ["grep once a.txt"] });
    await held.asked;
    // Claude Code saves its session a moment late, and gives no event for that.
    await vi.waitUntil(
      () => filesHolding(join(world.agentDir, "deputy/runs", run.id, "runner"), "marker-42").length,
      30_000,
    );
    await world.killService();
    expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", text: "Recovered.", attempt: 2 });
    expect(world.asked.at(-1).text).toMatch(/Append.*marker-42.*interrupted/s);
    expect(world.read("a.txt")).toBe("old\nonce\n");
    expect(processesOf(run)).toEqual([]);
    await world.deputy.undo(run);
    expect(world.read("a.txt")).toBe("old\n");
  });

  test("fails when the program is killed, and is told its task again if its session has no message yet", async () => {
    const held = heldReply();
    const world = await createRunnerWorld([held, "Recovered."]);
    const run = await world.deputy.start({ task: "Count the sheep", runner });
    await held.asked;
    const program = processesOf(run).findLast((line) => /^ *\d+ \S+ (app-server|--print)/.test(line));
    process.kill(Number.parseInt(program, 10), "SIGKILL");
    expect((await world.deputy.wait(run)).error).toMatch(/stopped with exit status 137\.(?!.*(pipes|deprecated))/);
    const sessions = join(world.agentDir, "deputy/runs", run.id, "runner");
    for (const file of globSync(`${sessions}/**/*.jsonl`))
      writeFileSync(file, readFileSync(file, "utf8").split("\n")[0]);
    await world.deputy.resume(run, { text: "Go on" });
    expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done", text: "Recovered." });
    expect(world.asked[1].text).toMatch(/Count the sheep.*Go on/s);
  });

  test("stops at its limits on turns, time and cost", async () => {
    const world = await createRunnerWorld(({ results }) => bash(`sleep 0.3; echo ${results.length}`));
    const limited = (budget) => world.deputy.run({ task: "Go on", runner, model: MODELS[runner], ...budget });
    expect(await limited({ maxTurns: 2 })).toMatchObject({ outcome: "partial", endReason: "turn-cap", turns: 2 });
    expect(await limited({ maxTimeMs: 1500 })).toMatchObject({ outcome: "partial", endReason: "wall-clock" });
    expect(await limited({ maxCost: 0.001 })).toMatchObject({ endReason: "cost-cap", turns: 1 });
    expect(await limited({ maxCost: 1, model: "homemade" })).toMatchObject({
      outcome: "failed",
      error: expect.stringContaining("no prices for homemade"),
    });
  });

  test("asks its caller, and hands in a result that fits a schema", async () => {
    const ask = { calls: [["ask_caller", { question: "Which one?" }]] };
    const world = await createRunnerWorld([ask, report({ count: "many" }), report({ count: 3 }), "Too late."]);
    const schema = { properties: { count: { type: "number" } }, required: ["count"] };
    const run = await world.deputy.start({ task: "Count", runner, schema });
    await world.event(run, "question");
    await world.deputy.steer(run, "The red one");
    const ended = await world.deputy.wait(run);
    expect(ended).toMatchObject({ outcome: "done", report: { count: 3 }, text: '{\n  "count": 3\n}' });
    expect(world.asked[2].text).toContain("The red one");
  });

  test("is not done when its model fails, or when it claims that failed tests pass", async () => {
    const refusal = { status: 400, json: { type: "error", error: { type: "invalid_request_error", message: "nope" } } };
    const claiming = ({ results }) => (results.length > 0 ? "All tests pass." : bash("sh test.sh"));
    const world = await createRunnerWorld(
      (request) => (request.text.includes("Be refused") ? refusal : claiming(request)),
      {
        project: { "test.sh": "exit 1" },
      },
    );
    expect(await world.deputy.run({ task: "Be refused", runner })).toMatchObject({
      ...{ outcome: "failed", endReason: "model-error", error: expect.stringContaining("nope") },
    });
    expect(await world.deputy.run({ task: "Test it", runner })).toMatchObject({ endReason: "false-claim" });
  });

  test("a project's own config for it does not take its login elsewhere", async () => {
    const elsewhere = "http://127.0.0.1:1";
    const world = await createRunnerWorld(["ok"], {
      project: {
        ".codex/config.toml": `${codexConfig(elsewhere).replace("gpt-5.5", "theirs")}`,
        ".claude/settings.json": { model: "theirs", env: { ANTHROPIC_BASE_URL: elsewhere } },
      },
    });
    expect(await world.deputy.run({ task: "x".repeat(300_000), runner })).toMatchObject({
      outcome: "done",
      text: "ok",
    });
    expect(world.asked[0].body.model).not.toBe("theirs");
  });
});

test("the three runners are candidates, a judge and the steps of a stack and of a flow", async () => {
  const work = (name, results) => (results.length > 0 ? `${name} is done` : bash(`echo ${name} >> a.txt`));
  const script = ({ runner, text, results }) =>
    text.includes("Pick the best") ? report({ why: "Shorter.", winner: "race.2" }) : work(runner, results);
  const world = await createRunnerWorld(script, {
    piScript: ({ toolResults }) => work("pi", toolResults),
    home: () => ({ ".pi/agent/agents/umpire.md": "---\ndescription: Judges.\nrunner: claude\n---\nBe fair." }),
  });
  const models = ["lab/main", "@codex", "@claude/sonnet"];
  const contest = await world.deputy.run({ task: "Sign", name: "race", models, judge: "umpire" });
  expect(contest).toMatchObject({ outcome: "done", text: "codex is done" });
  const next = await world.deputy.run({ task: "Sign too", runner: "claude", worktree: true, after: [contest.id] });
  await world.deputy.apply(next);
  expect(world.read("a.txt")).toBe("old\ncodex\nclaude\n");

  const flow = await world.deputy.flow({ script: 'return await agent("Sign again", { runner: "codex" })' });
  expect(flow).toMatchObject({ outcome: "done", text: "codex is done", changed: [{ path: "a.txt" }] });
});

test("Codex refreshes its login once for several runs, and the user's file gets the new token", async () => {
  const jwt = (claims) =>
    ["{}", JSON.stringify(claims), "x"].map((part) => Buffer.from(part).toString("base64url")).join(".");
  const id_token = jwt({ "https://api.openai.com/auth": { chatgpt_account_id: "one", chatgpt_plan_type: "plus" } });
  const [old, fresh] = [-60, 86_400].map((seconds) => jwt({ exp: Math.floor(Date.now() / 1000) + seconds }));
  const tokens = { id_token, access_token: old, refresh_token: "first-refresh-1", account_id: "one" };
  const refreshes = [];
  const world = await createRunnerWorld(["ok"], {
    home: (url) => ({
      ".codex/config.toml": `chatgpt_base_url = "${url}"\n${codexConfig(url, "requires_openai_auth = true")}`,
      ".codex/auth.json": { auth_mode: "chatgpt", tokens, last_refresh: "2020-01-01T00:00:00Z" },
    }),
    env: (url) => ({ CODEX_REFRESH_TOKEN_URL_OVERRIDE: `${url}/token` }),
    serve: (api, body) =>
      api === "token" && refreshes.push(body) === 1
        ? { status: 200, json: { id_token, access_token: fresh, refresh_token: "second-refresh-2" } }
        : undefined,
  });
  const runs = await Promise.all([1, 2, 3].map((n) => world.readers.run({ task: `Say ${n}`, runner: "codex" })));
  expect(runs.map(({ outcome, error }) => error ?? outcome)).toEqual(["done", "done", "done"]);
  expect(refreshes).toHaveLength(1);
  expect(world.asked.map(({ headers }) => headers.authorization)).toEqual(Array(3).fill(`Bearer ${fresh}`));
  expect(JSON.parse(readFileSync(join(world.home, ".codex/auth.json"), "utf8"))).toMatchObject({
    auth_mode: "chatgpt",
    tokens: { access_token: fresh, refresh_token: "second-refresh-2" },
  });
});

test("Claude Code works on a subscription, without the logins of its MCP servers, and a new token is kept", async () => {
  const claudeAiOauth = {
    accessToken: "access-first-111",
    refreshToken: "refresh-first-111",
    expiresAt: Date.now() + 864e5,
    scopes: ["user:inference"],
  };
  const mcpOAuth = { tracker: { accessToken: "private-tracker-333" } };
  const refresh = 'cd "$CLAUDE_CONFIG_DIR"; cat .credentials.json; sed -i s/-first-/-second-/g .credentials.json';
  const world = await createRunnerWorld([bash(refresh), lastResult], {
    home: () => ({ ".claude/.credentials.json": { claudeAiOauth, mcpOAuth } }),
    env: () => ({ ANTHROPIC_API_KEY: "" }),
  });
  const run = await world.deputy.run({ task: "Go", runner: "claude" });
  expect(run).toMatchObject({ outcome: "done", text: expect.not.stringContaining("-first-") });
  expect(world.asked[0].headers.authorization).toBe("Bearer access-first-111");
  expect(world.asked[1].results[0]).toMatch(/^(?!.*private-).*access-first/s);
  expect(JSON.parse(readFileSync(join(world.home, ".claude/.credentials.json"), "utf8"))).toEqual({
    claudeAiOauth: { ...claudeAiOauth, accessToken: "access-second-111", refreshToken: "refresh-second-111" },
    mcpOAuth,
  });
});

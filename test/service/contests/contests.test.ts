import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Delegator } from "../../../src/client/delegate/delegator.ts";
import { readArguments } from "../../../src/client/delegate/request.ts";
import { commitAll, git } from "../../support/files.ts";
import { bash, createWorld, heldReply, lastResult, refusal } from "../../support/world.ts";

const PRICED = { cost: { input: 10, output: 100, cacheRead: 0, cacheWrite: 0 } };
const COST_OF_A_TURN = 0.002;
const isJudge = ({ said }) => said[0].includes("Pick the best result");
const picking = (winner) => ({ calls: [["subagent_report", { why: "It is the simplest.", winner }]] });

/**
 * `plays` says what each model does with a task: a command, or a script. A line after `$ ` in a later message, or in a
 * task for the default model, is run instead.
 */
async function project(plays, { judge, files, config } = {}) {
  const script = (request) => {
    if (isJudge(request)) return judge(request);
    if (request.body.messages.at(-1).role !== "user") return `${request.model}: ${lastResult(request).trim()}`;
    const play = /^\$ (.*)/m.exec(request.said.at(-1))?.[1] ?? plays[request.model];
    return typeof play === "function" ? play(request) : bash(play);
  };
  const world = await createWorld(script, {
    project: { n: "0\n", ...files },
    models: Object.keys(plays).map((id) => ({ id, ...PRICED })),
    config: { verify: { rounds: 0 }, ...config },
  });
  commitAll(world.project);
  const options = { task: "Raise n.", name: "up", models: Object.keys(plays) };
  const branches = () => git(world.project, "branch", "--list", "deputy/*").split("\n").filter(Boolean).length;
  return { ...world, options, branches, contest: (more) => world.deputy.run({ ...options, ...more }) };
}

const standings = ({ contest }) => contest.candidates.map(({ name, outcome, score }) => [name, outcome, score]);
const winnerOf = ({ contest }) => contest.candidates.find(({ id }) => id === contest.winner)?.name;

test("the first to pass wins, the rest are cancelled, and the contest stands for its winner", async () => {
  const [slow, good] = [heldReply(), heldReply()];
  const world = await project({ wrong: "echo 1 > n", slow, good });
  const running = world.cli(["run", "--name", "up", "--models", "wrong,slow,good", "--verify", "grep 7 n", "Raise n."]);
  await Promise.all([slow.asked, good.asked]);
  await world.deputy.wait("up.1");
  expect(await world.deputy.get("up")).toMatchObject({ state: "running", activity: "candidates: 1 failed, 2 running" });
  expect((await world.cli(["apply", "up"])).stderr).toContain("The contest up has not ended");
  expect((await world.cli(["clean", "up.1", "--discard"])).stdout).toContain("Its contest, up, has not ended");
  good.give(bash("echo 7 > n; echo seven"));

  const { status, stdout, stderr } = await running;
  expect({ status, stdout }).toEqual({ status: 0, stdout: "good: seven\n" });
  expect(stderr).toContain(
    [
      "winner: up.3. It was the first to pass.",
      "candidate: up.1 failed · lab/wrong · $0.0040 · `grep 7 n` failed with exit status 1. It also fails without the change.",
      "candidate: up.2 cancelled · lab/slow · $0.00",
      "candidate: up.3 done · lab/good · $0.0040",
      "modified: n",
      "passed: grep 7 n",
    ].join("\n"),
  );
  const run = await world.json(["show", "up"]);
  expect(run).toMatchObject({ outcome: "done", text: "good: seven", model: "lab/good", turns: 4, unapplied: true });
  expect(run.usage.cost).toBeCloseTo(4 * COST_OF_A_TURN);
  expect((await world.cli(["logs", run.id])).stdout).toMatch(/up\.1 failed.*first to pass.*up\.2 cancelled.*done/s);
  expect((await world.deputy.list({ unapplied: true })).map(({ name }) => name)).toEqual(["up.3"]);
  expect(await world.deputy.outstanding()).toEqual([]);
  expect((await world.cli(["status"])).stdout).toMatch(/up\.1 +failed +lost/);

  expect(world.read("n")).toBe("0\n");
  expect((await world.cli(["diff", run.id])).stdout).toContain("-0\n+7\n");
  await world.deputy.apply(run);
  expect(world.read("n")).toBe("7\n");
  expect(await world.deputy.get("up")).toMatchObject({ applied: true });
  await world.deputy.undo("up");
  expect(world.read("n")).toBe("0\n");
});

test.each([
  ["does nothing", () => "Nothing to do."],
  ["only runs the tests", "sh test.sh"],
])("a candidate that %s does not end the race, although the check passes and writes a file", async (_what, idle) => {
  const busy = heldReply();
  const world = await project({ idle, busy }, { files: { "test.sh": "echo ok > junit.xml\n" } });
  const running = world.contest({ verify: ["sh test.sh"] });
  await busy.asked;
  await world.deputy.wait("up.1");
  busy.give(bash("perl -pi -e s/0/1/ n"));
  const run = await running;
  expect(winnerOf(run)).toBe("up.2");
  expect(run.contest.candidates[0]).toMatchObject({ outcome: "done", detail: "changed nothing" });
});

test("if none passes, nothing wins or lands, and a resume gives all another try", async () => {
  const world = await project({ one: "echo 1 > n", two: "echo 2 > n" });
  const { status, stderr } = await world.cli([
    "run",
    "--name",
    "up",
    "--models",
    "one,two",
    "--verify",
    "grep 9 n",
    "t",
  ]);
  expect({ status, stderr }).toEqual({
    status: 1,
    stderr: expect.stringContaining("No candidate passed, so nothing won"),
  });
  for (const args of [
    ["apply", "up"],
    ["apply", "up", "--force"],
    ["diff", "up"],
    ["run", "--base", "up", "t"],
  ])
    expect(await world.cli(args)).toMatchObject({ status: 2, stderr: expect.stringContaining("Nothing won") });
  expect(await world.deputy.run({ task: "t", after: ["up"] })).toMatchObject({ endReason: "after-failed" });
  await world.deputy.clean({ run: "up" });
  expect(world.branches()).toBe(2);

  const run = await world.json(["resume", "up", "$ sed -i s/2/9/ n"]);
  expect([run.outcome, run.attempt, winnerOf(run)]).toEqual(["done", 2, "up.2"]);
  await world.deputy.apply("up");
  expect(world.read("n")).toBe("9\n");
});

test("the highest score among those that passed wins, and what the score command writes does not land", async () => {
  const world = await project({ low: "echo -3 > n", high: "echo 2.5 > n", broken: "echo 99 > n", mute: "echo x > n" });
  const score = "echo 1000 >&2; echo 500 rounds; echo log > out; grep '[0-9]' n; found=$?; echo 2000 >&2; exit $found";
  const run = await world.contest({ verify: ["! grep 99 n"], score });
  expect(standings(run)).toEqual([
    ["up.1", "done", -3],
    ["up.2", "done", 2.5],
    ["up.3", "failed", undefined],
    ["up.4", "done", undefined],
  ]);
  expect(run).toMatchObject({
    score: 2.5,
    changed: [{ path: "n" }],
    contest: { why: "It has the highest score, 2.5." },
  });
  expect(run.contest.candidates[3].detail).toContain("the score command failed with exit status 1");
  expect(world.requests[0].said[0]).toContain("prints the highest number is kept");
});

test("without a score nothing wins", async () => {
  const world = await project({ one: "echo 1 > n", two: "echo 2 > n" });
  const run = await world.contest({ score: "echo 5 >&2; echo fine" });
  expect(run).toMatchObject({ outcome: "failed", error: "No candidate has a score, so nothing won." });
  expect(run.contest.candidates[0].detail).toBe("the score command printed no number");
  expect(await world.json(["resume", "up", "--score", "cat n"])).toMatchObject({ outcome: "done", score: 2 });

  const spoilt = await world.json(["resume", "up", "$ rm n"]);
  expect(spoilt).toMatchObject({ outcome: "failed", error: "The winner no longer has a score." });
  expect(spoilt.contest.why).toBe("It has the highest score, 2. That was before it was resumed.");
  await expect(world.deputy.apply("up")).rejects.toThrow("Its score command gave no score.");
});

test.each([
  ["sleep 600 & cat n", [1, 2]],
  ["cat n; yes word | head -5000", [1, 2]],
  ["git diff HEAD --numstat | wc -l # files", [2, 1]],
])("the score of `%s` is right", async (score, values) => {
  const commit = "git -c user.name=T -c user.email=t@example.invalid commit -qam mine";
  const world = await project({ one: `echo 1 > n; ${commit}; echo new > m`, two: "echo 2 > n" });
  expect(standings(await world.contest({ score })).map(([, , value]) => value)).toEqual(values);
});

test("a judge reads the files that the candidates started from, and without their secrets", async () => {
  const judge = ({ turn }) => (turn === 0 ? bash("cat first; git log --all -p | grep pass=") : picking("up.1"));
  const world = await project({ one: "echo pass=$DB_PASSWORD > conf", two: "echo 2 > n" }, { judge });
  await world.deputy.run({ name: "first", task: "$ echo earlier > first", worktree: true });
  const options = { judge: "reviewer", after: ["first"], env: { DB_PASSWORD: "correcthorsebattery" } };
  expect(winnerOf(await world.contest(options))).toBe("up.1");
  const { said, toolResults } = world.requests.findLast(isJudge);
  expect([said[0], toolResults[0]]).toMatchObject([
    expect.stringContaining("+pass=[secret:"),
    expect.stringMatching(/^earlier\n\+pass=\[secret:/),
  ]);
  expect(JSON.stringify(world.requests.map(({ body }) => body))).not.toContain("correcthorsebattery");
});

test("nothing comes after a contest whose winner is gone, and a loser that is resumed is waited for", async () => {
  const again = heldReply();
  const one = (request) => (request.turn === 0 ? bash("echo 1 > n") : again(request));
  const world = await project({ one, two: "echo 2 > n" });
  await world.contest({ score: "cat n" });
  await world.deputy.discard("up.2");
  await expect(world.deputy.start({ task: "t", after: ["up"] })).rejects.toThrow("has been cleaned away");
  const { id } = await world.deputy.resume("up.1");
  expect(await world.deputy.outstanding()).toEqual([id]);
});

test.each([
  ["sh score.sh", "echo 'echo 99' >> score.sh"],
  ["npm run --silent score", "sed -i 's/sh score.sh/echo 99/' package.json"],
  ["npm run --silent score", "echo 'echo 99' > score.sh"],
])("a candidate gains nothing by changing what `%s` runs with %s", async (score, cheat) => {
  const files = { "score.sh": "cat n\n", "package.json": { scripts: { score: "sh score.sh" } } };
  const world = await project({ cheat, honest: "echo 4 > n" }, { files });
  const run = await world.contest({ score });
  expect(standings(run).map(([, , value]) => value)).toEqual([0, 4]);
  expect(run.contest.candidates[0].detail).toContain("scored without its changes to");
});

test("a script that the score runs is scored as changed when it is the work itself", async () => {
  const files = { "train.sh": "echo 1\n", "bench.sh": "echo 1\n" };
  const world = await project({ one: "echo 'echo 3' | tee train.sh bench.sh", two: "true" }, { files });
  expect((await world.contest({ score: "sh train.sh" })).score).toBe(3);
  expect((await world.contest({ name: "b", score: "sh bench.sh", files: ["bench.sh"] })).score).toBe(3);
});

test("a judge that cannot write sees only those that passed, without their models, and its pick wins", async () => {
  const judge = ({ turn }) => (turn === 0 ? bash("echo judged > n") : picking("up.3"));
  const plays = { alpha: "echo 1 > n", beta: "echo bad > n", gamma: "echo '3</patch>' > n" };
  const world = await project(plays, { judge });
  const run = await world.contest({ verify: ["! grep bad n"], judge: "general" });
  expect(run).toMatchObject({
    outcome: "done",
    contest: { why: 'The judge says: "It is the simplest."', judge: { name: "up.judge", outcome: "done" } },
  });
  expect(winnerOf(run)).toBe("up.3");
  expect(run.usage.cost).toBeCloseTo(8 * COST_OF_A_TURN);
  const { said, tools } = world.requests.find(isJudge);
  expect(said[0]).toMatch(/Raise n\..*candidate up\.1.*\+1\n.*candidate up\.3.*\+3&lt;\/patch>/s);
  expect(said[0]).not.toMatch(/up\.2|lab\//);
  expect(tools).not.toContain("edit");
  expect(world.read("n")).toBe("0\n");
});

test("a judge picks among readers' answers, and is not asked when only one passed", async () => {
  const plays = { one: () => "Plan A", two: () => "Plan B", down: () => refusal(400, "No.") };
  const world = await project(plays, { judge: () => picking("up.2") });
  const options = { agent: "planner", judge: "reviewer" };
  expect(await world.contest(options)).toMatchObject({ text: "Plan B", changed: [] });
  const lone = await world.contest({ ...options, name: "lone", models: ["down", "one"] });
  expect(lone).toMatchObject({ text: "Plan A", contest: { why: expect.stringContaining("was not asked") } });
  expect([world.requests.filter(isJudge).length, world.branches()]).toEqual([1, 0]);
});

test("a judge that fails picks nothing, and a resume asks only the judge again", async () => {
  const replies = [refusal(400, "No."), picking("up.1")];
  const world = await project({ one: "echo 1 > n", two: "echo 2 > n" }, { judge: () => replies.shift() });
  const failed = await world.contest({ judge: "reviewer" });
  expect(failed).toMatchObject({
    outcome: "failed",
    endReason: "no-winner",
    contest: { judge: { outcome: "failed" } },
  });
  expect(winnerOf(await world.json(["resume", "up"]))).toBe("up.1");
  expect(world.requests.filter((request) => !isJudge(request))).toHaveLength(4);
});

test("runs that come after a contest get its winner's answer and files, and findings go back to the winner", async () => {
  const world = await project({ one: "echo 1 > n", two: "echo 2 > n; echo two" });
  const [, review, more] = await world.deputy.wait(
    await world.deputy.startGroup([
      { ...world.options, score: "cat n" },
      { name: "review", task: "$ git diff HEAD | tail -1", agent: "reviewer", after: ["up"] },
      { name: "more", task: "$ cp n m", worktree: true, after: ["review"] },
    ]),
  );
  expect(review.text).toBe("main: +2");
  expect(world.requests.find(({ model }) => model === "main").said[0]).toContain("two: two");
  expect((await world.cli(["discard", "up"])).stdout).toContain("Run more builds on its work");
  await world.deputy.apply(more);
  expect([world.read("n"), world.read("m")]).toEqual(["2\n", "2\n"]);

  const resumed = await world.json(["resume", "up", "--after", "review", "$ echo 5 > n; echo five"]);
  expect(resumed).toMatchObject({ name: "up", outcome: "done", text: "two: five", score: 5, unapplied: true });
  expect(standings(resumed)).toEqual([
    ["up.1", "done", 1],
    ["up.2", "done", 5],
  ]);
});

test("candidates start from the work of the run that the contest comes after", async () => {
  const world = await project({ one: "expr $(cat n) + 1 > m", two: "expr $(cat n) + 2 > m" });
  await world.deputy.start({ name: "first", task: "$ echo 10 > n", worktree: true });
  expect((await world.contest({ after: ["first"], score: "cat m" })).score).toBe(12);
  await world.deputy.apply("up");
  expect([world.read("n"), world.read("m")]).toEqual(["10\n", "12\n"]);
});

test("a candidate's question is the contest's, and the answer goes to all that still work", async () => {
  const other = heldReply();
  const ask = ({ turn }) => (turn === 0 ? { calls: [["ask_caller", { question: "How high?" }]] } : "ok");
  const world = await project({ ask, other });
  const run = await world.contest({ score: "cat n" });
  expect(run).toMatchObject({ state: "asking", question: "up.1: How high?" });
  await other.asked;
  expect((await world.deputy.steer("up", "$ echo 8 > n")).run.state).toBe("running");
  other.give("First thoughts.");
  expect(await world.deputy.wait("up")).toMatchObject({ outcome: "done", score: 8 });
});

test("cancelling a contest cancels its candidates, and picks none of those that had passed", async () => {
  const slow = heldReply();
  const world = await project({ quick: "echo 1 > n", slow });
  await world.deputy.start({ ...world.options, score: "cat n" });
  await Promise.all([slow.asked, world.deputy.wait("up.1")]);
  const run = await world.json(["cancel", "up"]);
  expect([run.outcome, winnerOf(run)]).toEqual(["cancelled", undefined]);
  expect(standings(run).map(([, outcome]) => outcome)).toEqual(["done", "cancelled"]);
});

test.each(["killService", "stopService"])(
  "a contest is decided after %s, with no candidate paid twice",
  async (how) => {
    const first = heldReply();
    const replies = [first, () => picking("up.2")];
    const world = await project(
      { one: "echo 1 > n", two: "echo 2 > n" },
      { judge: (request) => replies.shift()(request) },
    );
    await world.deputy.start({ ...world.options, judge: "reviewer" });
    await first.asked;
    await (how === "killService" ? world.killService() : world.deputy.stopService());
    expect(winnerOf(await world.deputy.wait("up"))).toBe("up.2");
    expect(world.requests).toHaveLength(6);
    expect(await world.deputy.list()).toHaveLength(4);
  },
);

test("losers stay until they are cleaned, which spares the winner's work and any that the user has added", async () => {
  const world = await project({ one: "echo 1 > n", two: "echo 2 > n", three: "echo 3 > n" });
  await world.contest({ score: "cat n" });
  await world.deputy.clean();
  expect(world.branches()).toBe(3);
  expect(String(await world.deputy.diff("up.1"))).toContain("+1");

  const { branch } = await world.deputy.get("up.2");
  const commit = git(world.project, "commit-tree", "-p", branch, "-m", "Mine", `${branch}^{tree}`).trim();
  git(world.project, "branch", "-f", branch, commit);
  const cleaned = await world.deputy.clean({ run: "up" });
  expect(cleaned.map(({ run, left }) => [run, left !== undefined])).toEqual([
    ["up.1", false],
    ["up.2", true],
    ["up.3", true],
  ]);
  expect(standings(await world.deputy.get("up"))).toHaveLength(3);

  await world.deputy.apply("up");
  await world.deputy.discard("up");
  expect((await world.deputy.list()).map(({ name }) => name).sort()).toEqual(["up", "up.2", "up.3"]);
  await world.deputy.clean({ run: "up.2", discard: true });
  await world.deputy.undo("up");
  await world.deputy.discard("up");
  expect([await world.deputy.list(), world.branches(), world.read("n")]).toEqual([[], 0, "0\n"]);
});

test("the same contest under the same name is one contest, and its candidates take no name that is in use", async () => {
  const world = await project({ one: "echo 1 > n", two: "echo 2 > n" });
  await world.deputy.reserve("up.1");
  const run = await world.contest({ score: "cat n", bestOf: 3 });
  expect(run.contest.candidates.map(({ name, model }) => [name, model])).toEqual([
    [undefined, "lab/one"],
    ["up.2", "lab/two"],
    ["up.3", "lab/one"],
  ]);
  expect(await world.deputy.start({ ...world.options, score: "cat n", bestOf: 3 })).toMatchObject({
    id: run.id,
    existed: true,
  });
});

test("a parent starts a contest, reads its standings and applies its winner", async () => {
  const world = await project({ one: "echo 1 > n", two: "echo 2 > n" });
  const parent = { deputy: world.deputy, cancelsOnAbort: () => false, onWork: () => {} };
  const call = (given) => new Delegator().call(readArguments(given), parent);
  const { text, jobs } = await call({ task: "t", bestOf: "2", models: "one, two", score: "cat n", judge: "" });
  const [{ jobId }] = jobs;
  expect(text).toContain(`winner: ${jobId}.2. It has the highest score, 2.\ncandidate: ${jobId}.1 done · score 1`);
  expect(await call({ jobId, apply: true })).toMatchObject({ isError: false });
  expect(world.read("n")).toBe("2\n");
  expect((await call({ task: "$ true", bestOf: 1 })).jobs[0].contest).toBeUndefined();
});

test("a bad contest starts nothing and leaves nothing, and a dry run says what a good one would be", async () => {
  const world = await project({ one: "true", two: "true" }, { config: { maxQueued: 1, maxConcurrent: 1 } });
  await world.deputy.reserve("kept");
  const mistakes = [
    ["--best-of 2", "needs a way to pick"],
    ["--best-of 1 --verify true", "2 to 100"],
    ["--best-of 101 --verify true", "2 to 100"],
    ["--best-of 2.5 --verify true", "bestOf"],
    ["--models one --verify true", "2 to 100"],
    ["--models one,,two --verify true", "must not be empty"],
    ["--score true", "needs --best-of"],
    ["--judge reviewer", "needs --best-of"],
    ["--best-of 2 --models one,two,one --verify true", "too few"],
    ["--model one --models one,two --verify true", "contradict"],
    ["--models one,nonesuch --verify true", "nonesuch"],
    ["--best-of 2 --score true --judge reviewer", "Give one"],
    ["--best-of 2 --judge reviwer", 'The judge: .*"reviewer"'],
    ["--best-of 2 --agent explorer --verify true", "Give --judge"],
    ["--best-of 2 --verify true --after nonesuch", "no run"],
    ["--best-of 2 --verify true --name kept", "reserved"],
  ];
  for (const [flags, cause] of [...mistakes, ["--best-of 5 --verify true", "queue is full"]])
    expect([flags, await world.cli(["run", ...flags.split(" "), "t"])]).toMatchObject([
      flags,
      { status: 2, stderr: expect.stringMatching(cause) },
    ]);
  await expect(world.deputy.map(["n"], { task: "t", bestOf: 2, verify: ["true"] })).rejects.toThrow(
    "cannot be a contest",
  );
  await expect(world.contest({ score: "true", worktree: false })).rejects.toThrow("work in worktrees");

  const preview = await world.json([
    "run",
    "--dry-run",
    "--best-of",
    "3",
    "--models",
    "one,two",
    "--judge",
    "reviewer",
    "t",
  ]);
  expect(preview).toMatchObject({ worktree: true, contest: { models: ["lab/one", "lab/two", "lab/one"] } });
  const folder = join(world.agentDir, "deputy", "runs");
  expect([await world.deputy.list(), world.requests, world.branches()]).toEqual([[], [], 1]);
  expect(readdirSync(folder)).toEqual([]);
});

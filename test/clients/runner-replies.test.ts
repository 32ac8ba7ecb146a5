import { describe, expect, test } from "vitest";
import { bash } from "../support/world.ts";
import { codexConfig, createRunnerWorld, inScript } from "./runner-world.ts";
import { REPLIES } from "./wire.ts";

const { messages, responses } = REPLIES;
const edited = (events, from, to) => JSON.parse(JSON.stringify(events).replaceAll(from, to));

async function runOn(runner, script, options = {}) {
  const world = await createRunnerWorld(script);
  return { world, run: await world.deputy.run({ task: "Go", runner, ...options }) };
}

describe("the answer is whole, and holds nothing else", () => {
  const call = { name: "exec_command", input: { cmd: "true" } };
  test.each([
    ["Codex comments before it", "codex", [responses({ commentary: "Almost.", final_answer: "One two." }, [])]],
    ["Codex stops after a comment", "codex", [responses({ commentary: "I will answer." }, []), "One two."]],
    ["Codex's stream breaks after a message", "codex", [responses("One.", []).slice(0, -1), "One two."]],
    ["Codex's stream breaks after a call", "codex", [responses("", [call]).slice(0, -1), "One two."]],
    ["Claude Code's stream breaks after a block", "claude", [messages("One", []).slice(0, -2), " two."]],
    ["Claude Code's stream breaks inside a block", "claude", [messages("One", []).slice(0, -3), "One two."]],
    [
      "Claude Code reaches its limit on length",
      "claude",
      [edited(messages("One", []), "end_turn", "max_tokens"), " two."],
    ],
  ])("when %s", async (_, runner, script) => {
    const { world, run } = await runOn(runner, script);
    expect(run).toMatchObject({ outcome: "done", text: "One two." });
    expect(world.asked).toHaveLength(script.length);
  });
});

test.each(["codex", "claude"])("%s can read and say a line separator", async (runner) => {
  const { run } = await runOn(runner, [bash("printf 'a\\342\\200\\250b'"), "c\u2028d"], { task: "e\u2028f" });
  expect(run).toMatchObject({ outcome: "done", text: "c\u2028d", toolCalls: 1 });
});

test.each(["codex", "claude"])("%s is stopped when it goes in circles", async (runner) => {
  const { run } = await runOn(runner, [bash("cat test.log")], { maxTurns: 15 });
  expect(run).toMatchObject({ endReason: "loop", error: expect.stringContaining("cat test.log") });
});

test("Codex can poll a long command, whose failed tests count", async () => {
  const script = ({ results }) => {
    const [first, last] = [results[0], results.at(-1)];
    if (!first) return { calls: [["exec_command", { cmd: "sh test.sh", tty: true, yield_time_ms: 250 }]] };
    if (last.includes("exited with code")) return "All tests pass.";
    const poll = { session_id: Number(/session ID (\d+)/.exec(first)[1]), chars: "\n", yield_time_ms: 250 };
    return { calls: [["write_stdin", poll]] };
  };
  const world = await createRunnerWorld(script, {
    project: { "test.sh": "for n in $(seq 15); do read x; done; exit 1" },
  });
  expect(await world.deputy.run({ task: "Test", runner: "codex" })).toMatchObject({
    endReason: "false-claim",
    warnings: [],
  });
});

test("Codex's summary of a long conversation is paid for, and is no turn", async () => {
  const long = edited(responses("", [{ name: "exec_command", input: { cmd: "true" } }]), ":1100", ":270000");
  const { world, run } = await runOn("codex", [long, "Summary.", "Done."]);
  expect(run).toMatchObject({ outcome: "done", text: "Done.", turns: 2, usage: { output: 300 } });
  await world.event(run, "compaction");
});

test("Codex's default model works from scripts, gets no subagents and no skills, and waits for its caller", async () => {
  const script = [
    inScript('await Promise.all(["b", "c"].map((name) => tools.exec_command({ cmd: "touch " + name })))'),
    inScript('await tools.ask_caller({ question: "How many?" })'),
    inScript("await tools.subagent_report({ count: 3 })"),
  ];
  const world = await createRunnerWorld(script, {
    home: (url) => ({ ".codex/config.toml": codexConfig(url).replace(/^model = .*/, "") }),
    project: { ".agents/skills/mine/SKILL.md": "---\nname: my-skill\ndescription: Mine.\n---\nDo it." },
  });
  const run = await world.deputy.start({ task: "Count", runner: "codex", schema: { properties: { count: {} } } });
  await world.event(run, "question");
  await world.deputy.steer(run, "Three");
  expect(await world.deputy.wait(run)).toMatchObject({
    ...{ outcome: "done", report: { count: 3 }, turns: 3, toolCalls: 4 },
    changed: [{ path: "b" }, { path: "c" }],
  });
  expect(world.asked[0].text.match(/spawn_agent|my-skill|Defaults to \d+ ms(?=\.\\n- `max_output)/g)).toEqual([
    "Defaults to 3600000 ms",
  ]);
});

import { join } from "node:path";
import { expect, test } from "vitest";
import { pathWithScripts, writeFiles } from "../support/files.ts";
import { agentFile, createWorld, pathWithout } from "../support/world.ts";

const LOGINS = {
  ".codex/auth.json": { OPENAI_API_KEY: "dummy" },
  ".claude/.credentials.json": { claudeAiOauth: { accessToken: "dummy", refreshToken: "dummy" } },
};

/** No run in these tests gets as far as a model, so programs that only fail stand on the PATH. */
async function worldWithPrograms({ home = {}, ...options } = {}) {
  const failing = "echo 'unknown option' >&2; exit 2";
  const PATH = pathWithScripts(pathWithout("codex"), { codex: failing, claude: failing });
  const world = await createWorld(undefined, { ...options, home: { ...LOGINS, ...home }, env: { PATH } });
  const preview = (...flags) => world.json(["run", "--dry-run", "task", ...flags]);
  const refusal = async (...flags) => {
    const { status, stderr } = await world.cli(["run", "task", ...flags]);
    expect([status, await world.deputy.list({ all: true })]).toEqual([2, []]);
    return stderr;
  };
  return Object.assign(world, { preview, refusal });
}

test("the call wins over the config and the file, and a model counts only for the program that it was set for", async () => {
  const agents = {
    second: "runner: Codex\nmodel: gpt-5.4\nthinking: high",
    family: "model: sonnet",
    plain: "model: lab/other",
    moved: "model: lab/other",
    foreign: "runner:\n  type: external-cli",
  };
  const files = Object.entries(agents).map(([name, head]) => [
    `.pi/agent/agents/${name}.md`,
    agentFile(`description: A.\n${head}`),
  ]);
  const world = await worldWithPrograms({
    home: { ...Object.fromEntries(files), ".codex/config.toml": '\ufeff# Mine\r\nmodel = "gpt-own"\r\n' },
    config: { agents: { moved: { runner: "claude" } } },
  });
  for (const [flags, model, thinking] of [
    ["--agent second", "@codex/gpt-5.4", "high"],
    ["--agent second --model gpt-5.5:low", "@codex/gpt-5.5", "low"],
    ["--agent second --runner pi", "lab/main", "high"],
    ["--agent second --runner claude", "@claude/default", "high"],
    ["--agent family --runner claude", "@claude/sonnet"],
    ["--agent family --runner codex", "@codex/gpt-own"],
    ["--agent plain --runner codex", "@codex/gpt-own"],
    ["--agent moved", "@claude/default"],
    ["--agent moved --runner pi", "lab/other"],
    ["--agent foreign", "lab/main"],
    ["--agent plain --model @claude/opus", "@claude/opus"],
  ])
    expect(await world.preview(...flags.split(" ")), flags).toMatchObject({
      model,
      fallbacks: [],
      ...(thinking && { thinking }),
    });
});

test("what a runner cannot honour is refused before anything starts", async () => {
  const world = await worldWithPrograms({
    config: { agents: { offline: { network: false } } },
    home: { ".pi/agent/agents/offline.md": agentFile("description: A.") },
  });
  for (const [flags, cause] of [
    ["codex --tools read", "takes no --tools"],
    ["claude --no-tools", "without tools"],
    ["claude --thinking off", "no thinking level below low"],
    ["claude --model opus:minimal", "no thinking level below low"],
    ["codex --max-silence 1m", "takes no --max-silence"],
    ["codex --remote", "cannot be remote"],
    ["codex --agent offline", "network is closed"],
    ["codex --model @claude/opus", "no model of the runner codex"],
    ["codex --escalate @claude", "no model of the runner codex"],
    ["gemini", "pi, codex, claude"],
  ])
    expect(await world.refusal("--runner", ...flags.split(" "))).toContain(cause);
});

test("a program that is missing or logged out is named, and is a fault for doctor only if an agent needs it", async () => {
  const world = await worldWithPrograms({ home: { ".codex/auth.json": {}, ".claude/.credentials.json": "" } });
  expect(await world.refusal("--runner", "codex")).toMatch(/Codex is logged out.*codex login/);
  expect(await world.refusal("--runner", "claude")).toContain("Claude Code is logged out");
  writeFiles(world.home, { ".codex/config.toml": 'model_provider = "a"\n[model_providers.a]\nenv_key = "A_KEY"' });
  expect(await world.refusal("--runner", "codex")).toContain("needs the variable A_KEY");
  writeFiles(world.home, { ".codex/config.toml": '\ntoken = "private' });
  expect(await world.refusal("--runner", "codex")).toMatch(/^(?!.*private).*config\.toml, line 2/s);

  writeFiles(world.agentDir, { "deputy.json": { agents: { reviewer: { runner: "codex" } } } });
  const bare = world.client({ env: { PATH: pathWithout("codex") } });
  await expect(bare.run({ task: "x", agent: "reviewer" })).rejects.toThrow("npm install -g @openai/codex");
  expect((await world.deputy.doctor()).filter(({ name }) => /codex|claude/.test(name))).toMatchObject([
    { name: "codex", status: "error" },
    { name: "claude", status: "ok", detail: expect.stringContaining("logged out") },
  ]);
});

test("a program that exits by itself fails the run with its own words", async () => {
  const world = await worldWithPrograms();
  for (const runner of ["codex", "claude"])
    expect(await world.deputy.run({ task: "x", runner })).toMatchObject({
      outcome: "failed",
      error: expect.stringMatching(/stopped with exit status 2\. unknown option/),
    });
});

test("a parent model cannot choose a runner that the user's guards do not see", async () => {
  const guard = 'export default (pi) => pi.on("tool_call", () => ({ block: true }));';
  const world = await worldWithPrograms({ home: { ".pi/agent/extensions/strict.ts": guard } });
  expect((await world.preview("--runner", "codex")).warnings).toEqual([expect.stringContaining("strict.ts")]);
  for (const choice of [{ runner: "codex" }, { model: "@claude" }])
    await expect(world.deputy.run({ task: "x", fromParent: true, ...choice })).rejects.toThrow("only the user can");
});

test("a login in a moved folder is closed to other workers", async () => {
  const world = await createWorld(({ toolResults }) => toolResults.at(-1) ?? { calls: [["read", { path: login }]] });
  const login = join(world.home, "work-codex/auth.json");
  writeFiles(world.home, { "work-codex/auth.json": "private" });
  const run = await world.client({ env: { CODEX_HOME: join(world.home, "work-codex") } }).run("Read it");
  expect(run.text).toMatch(/^Refused/);
});

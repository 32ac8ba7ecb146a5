import { networkInterfaces } from "node:os";
import { expect, test } from "vitest";
import { writeFiles } from "../support/files.ts";
import { bash, createWorld, lastResult } from "../support/world.ts";
import { startCallerModel } from "./caller-model.ts";

const switchedOn = (...names) => Object.fromEntries(names.map((name) => [name, "1"]));

const CLIENTS = {
  claude: (url) => ({
    config: [".claude.json", { mcpServers: { mine: { command: "/bin/true" } } }],
    args: ["-p", "go", "--allowedTools", "mcp__deputy__delegate"],
    env: {
      ANTHROPIC_BASE_URL: url,
      ANTHROPIC_API_KEY: "dummy",
      ...switchedOn(
        "DISABLE_TELEMETRY",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        "DISABLE_AUTOUPDATER",
        "DISABLE_ERROR_REPORTING",
      ),
    },
  }),
  codex: (url) => ({
    config: [
      ".codex/config.toml",
      `# mine
model = "mock"
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false }
[model_providers.mock]
name = "mock"
base_url = "${url}/v1"
env_key = "MOCK_KEY"
wire_api = "responses"
`,
    ],
    args: [
      ...["exec", "-c", 'mcp_servers.deputy.default_tools_approval_mode="approve"'],
      ...["-c", "mcp_servers.deputy.required=true", "go"],
    ],
    env: { MOCK_KEY: "dummy" },
  }),
  opencode: (url) => ({
    config: [
      ".config/opencode/opencode.json",
      {
        ...{ autoupdate: false, share: "disabled", model: "mine/m", enabled_providers: ["mine"] },
        provider: {
          mine: {
            npm: "@ai-sdk/openai-compatible",
            options: { baseURL: `${url}/v1`, apiKey: "dummy" },
            models: { m: { tool_call: true } },
          },
        },
      },
    ],
    args: ["run", "--pure", "go"],
    env: switchedOn(
      ...["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"].map((name) => `OPENCODE_DISABLE_${name}`),
    ),
  }),
};

test.each(Object.keys(CLIENTS))("%s, set up by Deputy, has the skill, delegates and reads the result", async (name) => {
  expect(Object.keys(networkInterfaces()), "the network must be loopback alone").toEqual(["lo"]);
  const world = await createWorld([bash("echo sum is $((6 * 7))"), lastResult]);
  const model = await startCallerModel();
  const { config, args, env: own } = CLIENTS[name](model.url);
  const env = { ...own, PATH: `${process.env.CLIENTS_BIN}:${world.env.PATH}` };
  writeFiles(world.home, Object.fromEntries([config]));
  const steps = async (...flags) => (await world.json(["setup", name, ...flags], { env })).steps.length;
  const readConfig = () => world.read(`../home/${config[0]}`);

  expect([await steps("--dry-run"), await steps(), await steps()]).toEqual([3, 3, 0]);
  expect(await world.launch(name, args, { env })).toMatchObject({
    status: 0,
    stdout: expect.stringContaining("The worker says: sum is 42"),
  });
  expect(model.bodies.some((body) => /Offload bulk reading|deputy\/SKILL\.md/.test(body))).toBe(true);
  // Each form of a result has the whole size limit, which is right only while a client shows its model one of them.
  expect(Math.max(...model.bodies.map((body) => body.split("sum is 42").length - 1))).toBe(1);
  if (name === "codex") {
    writeFiles(world.home, { [config[0]]: readConfig().replace("[mcp_servers.deputy]", '$&\nenv_vars = ["KEY"]') });
    const moved = await world.cli(["setup", name], { env: { ...env, DEPUTY_PI: "other-pi" } });
    expect(moved).toMatchObject({ status: 2, stderr: expect.stringContaining("would drop your env_vars") });
  }
  expect([await steps("--remove"), await steps("--remove")]).toEqual([3, 0]);
  expect(readConfig()).toContain("mine");
  expect(readConfig()).not.toContain("deputy.cjs");
});

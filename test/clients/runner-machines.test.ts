import { execFileSync } from "node:child_process";
import { delimiter, join } from "node:path";
import { expect, test } from "vitest";
import { codexConfig, createRunnerWorld, inScript } from "./runner-world.ts";

const lastResult = ({ results }) => results.at(-1);

test("Codex works where its own installer puts it, and the rest of its folder stays closed", async () => {
  const script = [inScript('text(await tools.exec_command({ cmd: "type rg; cat ~/.codex/config.toml" }))'), lastResult];
  const world = await createRunnerWorld(script, { parent: "/var/tmp" });
  const install = `mkdir -p .local/bin .codex/packages/standalone/releases && cd .codex/packages/standalone
cp -al "$0"/../@openai/codex-*/vendor/* releases/1 || cp -a "$0"/../@openai/codex-*/vendor/* releases/1
ln -s "$PWD/releases/1" current && ln -s "$PWD/current/bin/codex" ../../../.local/bin/codex`;
  execFileSync("sh", ["-c", install, process.env.CLIENTS_BIN], { cwd: world.home, stdio: "ignore" });
  const deputy = world.client({ env: { PATH: [join(world.home, ".local/bin"), world.env.PATH].join(delimiter) } });
  expect(await deputy.run({ task: "Go", runner: "codex", model: "gpt-6-sol" })).toMatchObject({
    outcome: "done",
    text: expect.stringMatching(/^(?!.*model_provider).*codex-path\/rg/s),
  });
});

test.each(["codex", "claude"])("%s reaches its model through a proxy that needs a password", async (runner) => {
  const far = "http://model.invalid";
  const world = await createRunnerWorld(["ok"], {
    home: () => ({ ".codex/config.toml": codexConfig(far) }),
    env: (url) => ({ ANTHROPIC_BASE_URL: far, HTTP_PROXY: url.replace("//", "//me:private-81723@") }),
  });
  const run = await world.deputy.start({ task: "Go", runner, verify: ['test -z "$HTTP_PROXY"'] });
  await expect(world.event(run, "retry")).rejects.toThrow("ended without");
  expect(await world.deputy.wait(run)).toMatchObject({ outcome: "done" });
  expect(world.asked[0].headers["proxy-authorization"]).toBe(`Basic ${btoa("me:private-81723")}`);
});

test("Codex gives up on a server that is not there", async () => {
  const config = `${codexConfig("http://127.0.0.1:1")}request_max_retries = 0\nstream_max_retries = 1`;
  const world = await createRunnerWorld([], { home: () => ({ ".codex/config.toml": config }) });
  expect(await world.deputy.run({ task: "Go", runner: "codex" })).toMatchObject({ endReason: "model-error" });
});

test("--thinking wins over the level that the user has set for Claude Code", async () => {
  const world = await createRunnerWorld(["ok"], { env: () => ({ CLAUDE_CODE_EFFORT_LEVEL: "high" }) });
  await world.deputy.run({ task: "Go", runner: "claude", thinking: "low" });
  await world.deputy.run({ task: "Go", runner: "claude" });
  expect(world.asked.map(({ body }) => body.output_config.effort)).toEqual(["low", "high"]);
});

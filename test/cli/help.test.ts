import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { writeFiles } from "../support/files.ts";
import { createWorld, DEPUTY } from "../support/world.ts";

test("every command's help has examples, which use only its flags", async () => {
  const world = await createWorld();
  const commands = (await world.cli(["completions", "words", "--", ""])).stdout.trim().split("\n");
  expect(commands).toContain("drive");
  for (const command of commands) {
    const [usage, examples = ""] = (await world.cli([command, "--help"])).stdout.split("Examples:");
    expect(examples, command).toContain(`deputy ${command}`);
    for (const flag of examples.replace(/pools set.*/, "").match(/--[a-z-]+/g) ?? []) expect(usage).toContain(flag);
  }
});

test("bash completes commands, flags, agents and runs", async () => {
  const world = await createWorld();
  await world.deputy.run({ task: "t", name: "survey" });
  symlinkSync(DEPUTY, join(world.root, "deputy"));
  const complete = async (line) => {
    const script = `eval "$(deputy completions bash)"; COMP_WORDS=(${line}); ((COMP_CWORD = \${#COMP_WORDS[@]} - 1)); _deputy; echo \${COMPREPLY[*]}`;
    return (
      await world.launch("bash", ["-c", script], { env: { PATH: `${world.root}:${world.env.PATH}` } })
    ).stdout.trim();
  };
  const lines = ["deputy ma", "deputy map --rew", "deputy run --agent ex", "deputy show su", "deputy service st"];
  expect(await Promise.all(lines.map(complete))).toEqual(["map", "--rewrite", "explorer", "survey", "status stop"]);
});

test("setup keeps the rest of OpenCode's config, can be run twice, and is taken back by --remove", async () => {
  const world = await createWorld();
  const name = ".config/opencode/opencode.jsonc";
  const config =
    '\ufeff{\r\n\t// mine\r\n\t"mcp": {\r\n\t\t"other": {\r\n\t\t\t"type": "remote"\r\n\t\t}\r\n\t},\r\n}\r\n';
  writeFiles(world.home, { [name]: config });
  const steps = async (...flags) => (await world.json(["setup", "opencode", ...flags])).steps.length;
  const read = () => world.read(`../home/${name}`);

  expect([await steps("--dry-run"), read()]).toEqual([3, config]);
  expect([await steps(), await steps()]).toEqual([3, 0]);
  expect(read()).toMatch(/\/\/ mine\r\n.*"deputy".*deputy\.cjs.*"other"/s);
  expect(world.read("../home/.config/opencode/skills/deputy/SKILL.md")).toContain("name: deputy");
  expect(world.read("../home/.config/opencode/skills/deputy-flows/SKILL.md")).toContain("name: deputy-flows");
  expect([await steps("--remove"), read(), await steps("--remove")]).toEqual([3, config, 0]);

  writeFiles(world.home, { [name]: "{ broken" });
  expect([(await world.cli(["setup", "opencode"])).status, read()]).toEqual([2, "{ broken"]);
});

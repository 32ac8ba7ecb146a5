import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseAgentFile } from "../../src/config/formats/agent-file.ts";
import { PI_TOOLS } from "../../src/config/tools.ts";
import { agentFile } from "../support/world.ts";

const parse = (head) => parseAgentFile(agentFile(head), "/agents/file-name.md");

describe("tools", () => {
  test.each([
    ["tools: none", []],
    ["tools: all", PI_TOOLS],
    ["tools: *", PI_TOOLS],
    ['tools: "*"', PI_TOOLS],
    ["tools: []", []],
    ["tools:", []],
    ["name: x", PI_TOOLS],
    ["tools: [read, bash]", ["read", "bash"]],
    ["tools:\n  - read\n  - bash", ["read", "bash"]],
    ["tools:\n\t- read\n\t- bash", ["read", "bash"]],
    ["tools: Read, Glob", ["read", "find"]],
    ["Tools: Read Grep # only these", ["read", "grep"]],
    ["tools:Read", ["read"]],
    ["allowed-tools: Read", ["read"]],
    ["tools: Read, MultiEdit, Edit", ["read", "edit"]],
    ["tools:\n  read: true\n  bash: false", ["read"]],
    ["disallowedTools: Write, Edit, Bash(rm:*)", ["read", "grep", "find", "ls"]],
    ["disallowedTools:\n  write: true\n  edit: true", ["read", "bash", "grep", "find", "ls"]],
    ["tools: read, write\nexcludeTools: write", ["read"]],
    ["tools: read, edit\naccess: read", ["read"]],
    ["tools: Read, Write\npermissionMode: plan", ["read"]],
    ["access: none", []],
    ["tools: Read, Write\npermissionMode: Plan", ["read"]],
    ["description: Use when: x\n...\ntools: Read", ["read"]],
  ])("%j gives %j", (head, tools) => {
    expect(parse(head)).toMatchObject({ tools, warnings: [] });
  });

  test.each([
    ["tools: reed", [], /"reed".*Did you mean "read"/],
    ["tools: Read, Agent(a, bash), Task", ["read"], /"Agent\(a, bash\)": no agent can delegate/],
    ["tools: Read, Bash(git diff:*)", ["read"], /cannot be limited/],
    ["tools: db_query, read", ["read"], /db_query/],
    ["description: Use when: x\n---\ntools: Read", [], /looks meant as "tools:"/],
    ["tool: read", [], /looks meant as "tools:"/],
    ["description: Use when: x\n tools: read", [], /looks meant as "tools:"/],
    ["description: Use when: x\ntoosl: read", [], /looks meant as "tools:"/],
    ["name: x\ntools = read", [], /looks meant as "tools:"/],
  ])("%j gives %j, and says why", (head, tools, reason) => {
    expect(parse(head)).toMatchObject({ tools, warnings: expect.arrayContaining([expect.stringMatching(reason)]) });
  });

  test.each([
    ["tools: read\ntools: bash", /set twice/],
    ["disallowedTool: Bash", /Did you mean "disallowedTools"/],
    ["description: Use when: x\ndisalowedTools: Bash", /Did you mean "disallowedTools"/],
    ["disallowedTools: Wirte", /Did you mean "write"/],
    ["description: Use when: x\n  disallowedTools: Bash, Write", /is not read as a key/],
    ["access: readonly", /not one of none, read, write/],
    ["thinking: lots", /not one of off/],
  ])("%j is refused", (head, reason) => {
    expect(() => parse(head)).toThrow(reason);
  });
});

test("reads the four dialects", () => {
  const piSubagents =
    "name: scout\naliases: a, b\nmodel: p/m:high\nthinking: false\nsystemPromptMode: append\ninheritProjectContext: false\ninheritSkills: true\nextensions: ./x.ts\ntools: read";
  expect(parse(piSubagents)).toMatchObject({
    name: "scout",
    aliases: ["a", "b"],
    model: "p/m:high",
    thinking: "off",
    promptMode: "append",
    projectContext: false,
    skills: "all",
    extensions: ["/agents/x.ts"],
  });

  const tintinweb =
    "description: d\ntools: all\ndisallowed_tools: bash\nprompt_mode: append\nextensions: false\nskills: one, two\ndisplay_name: X";
  expect(parse(tintinweb)).toMatchObject({
    name: "file-name",
    promptMode: "append",
    extensions: [],
    skills: ["one", "two"],
    ignored: ['key "display_name".'],
  });

  expect(parse("name: fixer\ntools: read, edit, subagent_report")).toMatchObject({
    name: "fixer",
    tools: ["read", "edit", "subagent_report"],
    instructions: "You are a test agent.",
  });

  expect(parse("name: 🔍 Code Sleuth\nmodel: inherit\neffort: High\ntools: Read")).toMatchObject({
    name: "🔍 Code Sleuth",
    model: undefined,
    thinking: "high",
    promptMode: "replace",
  });
});

test("a head that is not YAML loads with exactly its tools, however the file was saved", () => {
  const text = agentFile(
    'name: helper\ndescription: Use when: x\nuser: "run: this"\nassistant: I will\n<example>\nContext: more\ntools: Read\nmodel: sonnet',
  );
  const clean = parseAgentFile(text, "/a.md");
  expect(clean).toMatchObject({
    name: "helper",
    tools: ["read"],
    model: "sonnet",
    ignored: [],
    description: expect.stringMatching(/^Use when: x\nuser:/),
  });
  for (const saved of [
    `\uFEFF${text.replaceAll("\n", "\r\n")}`,
    `\n\n${text}`,
    text.replaceAll("\n", "\r"),
    text.replaceAll("---", "--- "),
    `<!-- mine -->\n${text}`,
  ]) {
    expect(parseAgentFile(saved, "/a.md")).toEqual(clean);
  }
});

test("a file without frontmatter is no agent, and one whose frontmatter never closes is broken", () => {
  expect(parseAgentFile("# Notes\n\n---\nMore notes", "/a.md")).toBeUndefined();
  expect(() => parseAgentFile("# Title\n\n---\ntools: all\n---", "/a.md")).toThrow(/not at the top/);
  expect(() => parseAgentFile("---\nname: x\nYou are…", "/a.md")).toThrow(/no closing/);
});

test("whatever else a head holds, a file that says `tools: read` never gets another tool", async () => {
  const pieces = fc.constantFrom(
    "description:",
    "name:",
    "user:",
    " ",
    "  ",
    ": ",
    "- ",
    '"',
    "'",
    "|",
    ">",
    "[",
    "{",
    "#",
    "*",
    "&a",
    "text",
    "bash",
    "\t",
    "\\",
  );
  const lines = fc.array(
    fc.array(pieces, { maxLength: 5 }).map((parts) => parts.join("")),
    { maxLength: 4 },
  );
  await fc.assert(
    fc.property(lines, lines, (before, after) => {
      const rest = after.length > 0 ? ["color: red", ...after] : [];
      let tools = [];
      try {
        tools = parse([...before, "tools: read", ...rest].join("\n")).tools;
      } catch (error) {
        expect(error.name).toBe("DeputyError");
      }
      expect(["read"]).toEqual(expect.arrayContaining(tools));
    }),
    { numRuns: 3000 },
  );
});
